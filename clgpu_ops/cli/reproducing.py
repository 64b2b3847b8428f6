"""Rewrites a sweep's command line into one that runs a single case."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import click

from clgpu_ops.cli.kernel_params import build_options, call_options
from clgpu_ops.kernels.operator_call import RIVAL_SETTINGS, STEP_SETTINGS, names_an_operator, operator_call
from clgpu_ops.tensors.sources import (
    KERNEL_INPUT_KEYS,
    KEYS,
    names_a_tensor,
    show_keys,
    split_keys,
    split_name,
    split_words,
)


@dataclass
class _Argument:
    """An option with its value, a flag, or a positional word."""

    option: str | None
    value: str | None

    @property
    def words(self) -> list[str]:
        return [word for word in (self.option, self.value) if word is not None]


class _Swap(NamedTuple):
    """One of the user's inputs, and the text that takes its place."""

    name: str | None
    old: str
    new: str | None  # None if it stays.


def one_case(
    words: Sequence[str],
    params: Sequence[click.Parameter],
    sources: Sequence[str | None],
    variables: Mapping[str, float],
    dropped: Sequence[str],
) -> list[str]:
    """`words` are those after `clops`, and `params` their command's. `dropped` are flags to leave out.

    `sources` has a text for each input from outside, in the order that they are written, or None to keep that one.
    """
    arguments = [each for each in _arguments(words, params) if each.option not in dropped]
    command, first, *steps = [each for each in arguments if each.option is None]
    inputs = _Inputs(sources)
    if command.value == "chain":
        inputs.replace(first, is_named=False)
        for step in steps:
            step.value = inputs.in_step(str(step.value))
    for each in arguments:
        if each.option == "--in":
            inputs.replace(each, is_named=True)
    for each in arguments:
        if each.option in ("--reference", "--versus"):
            each.value = inputs.followed(str(each.value))
        elif each.option == "--vary" and (name := str(each.value).partition("=")[0].strip()) in variables:
            each.value = f"{name}={variables[name]}"
    return [word for each in arguments for word in each.words]


class _Inputs:
    """Gives the inputs their new texts, one after another."""

    def __init__(self, sources: Sequence[str | None]) -> None:
        self._sources, self._swaps = iter(sources), list[_Swap]()

    def replace(self, argument: _Argument, is_named: bool) -> None:
        name, old = split_name(str(argument.value)) if is_named else (None, str(argument.value))
        self._swaps.append(_Swap(name, old, new := next(self._sources, None)))
        if new is not None:
            argument.value = f"{name}=" * bool(name) + new

    def in_step(self, text: str) -> str:
        arguments, inputs = _inner_line(text)
        for each in inputs:
            if not names_a_tensor(split_name(str(each.value))[1]):
                self.replace(each, is_named=each.option is not None)
        return _joined(arguments, text)

    def followed(self, text: str) -> str:
        """A reference or a rival shares an input by repeating its text, so it must go on repeating it."""
        if not (names_an_operator(text) or "--in" in text):
            return text
        arguments, inputs = _inner_line(text)
        free = list(self._swaps)
        for each in inputs:
            name, old = split_name(str(each.value)) if each.option else (None, str(each.value))
            same = [swap for swap in free if _parts(swap.old)[0] == _parts(old)[0]]
            if not (swap := min(same, key=lambda swap: name is None or swap.name != name, default=None)):
                continue
            if not each.option:  # An operator takes each input once.
                free.remove(swap)
            if swap.new is not None:
                (path, keys), _ = _parts(swap.new)
                each.value = f"{name}=" * bool(name) + path + show_keys(keys | _parts(old)[1])
        return _joined(arguments, text)


def _parts(text: str) -> tuple[tuple[str, dict[str, str]], dict[str, str]]:
    """Where an input's values come from, as a path with keys, and the keys that tell how a kernel stores them."""
    path, keys = split_keys(text, KERNEL_INPUT_KEYS)
    source = {key: value for key, value in keys.items() if key in KEYS}
    return (path, source), {key: value for key, value in keys.items() if key not in source}


def _inner_line(text: str) -> tuple[list[_Argument], list[_Argument]]:
    """The arguments of a step, a reference or a rival, and those among them that are inputs."""
    words = split_words(text)
    if not names_an_operator(text):
        arguments = list(_arguments(words, [*call_options(), *build_options()]))
        return arguments, [each for each in arguments if each.option == "--in"]
    arguments = [_Argument(None, word) for word in words]
    remaining = iter(arguments[1:])
    inputs = operator_call(text, {*STEP_SETTINGS, *RIVAL_SETTINGS}).inputs
    return arguments, [next(each for each in remaining if each.value == word) for word in inputs]


def _arguments(words: Sequence[str], params: Sequence[click.Parameter]) -> Iterator[_Argument]:
    with_values = {name for each in params if isinstance(each, click.Option) and not each.is_flag for name in each.opts}
    remaining = iter(words)
    for word in remaining:
        option, has_value, value = word.partition("=")
        if word in with_values:
            yield _Argument(word, next(remaining))
        elif has_value and option.startswith("--") and option in with_values:
            yield _Argument(option, value)
        elif word == "--":
            yield from (_Argument(word, None), *(_Argument(None, each) for each in remaining))
        elif word.startswith("-") and word != "-" and not word.startswith("-:"):
            yield _Argument(word, None)
        else:
            yield _Argument(None, word)


def _joined(arguments: Sequence[_Argument], original: str) -> str:
    """The text that `split_words` takes apart into those. It has few quotes, since the shell's go around it."""
    words = [word for each in arguments for word in each.words]
    if words == split_words(original):
        return original
    return " ".join(shlex.quote(word) if re.search(r"""[\s'"]|^$""", word) else word for word in words)
