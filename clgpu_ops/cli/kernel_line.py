"""Reads a kernel's command line, whether it is that of `clops run`, of a chain's step or of a rival."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import click

from clgpu_ops import Kernel
from clgpu_ops.api.options import OWN_OPTIONS
from clgpu_ops.cli import kernel_params
from clgpu_ops.cli.files import HEADER, KERNEL
from clgpu_ops.cli.session import Session
from clgpu_ops.errors import InputError, naming
from clgpu_ops.kernels.built import is_compiled
from clgpu_ops.kernels.includes import named_headers
from clgpu_ops.kernels.operator_call import RIVAL_SETTINGS, OperatorCall, names_an_operator, operator_call
from clgpu_ops.tensors.sources import (
    KERNEL_INPUT_KEYS,
    KERNEL_OUTPUT_KEYS,
    RANDOM,
    names_a_tensor,
    split_keys,
    split_name,
    split_words,
)

Values = dict[str, Any]  # Options, by their names in Python.


class WrittenCall(NamedTuple):
    """--in, --out and --arg, as `Runner.launch` takes them."""

    inputs: list[tuple[str | None, str]]
    outputs: list[tuple[str | None, dict[str, str]]]
    args: list[tuple[str, str]]
    paths: list[str | None]  # Of the outputs.

    @property
    def files(self) -> list[str]:
        """Those that the inputs come from."""
        return input_files([text for _, text in self.inputs])


def read_call(values: Values) -> WrittenCall:
    if nameless := [text for text in values["args"] if "=" not in text]:
        raise InputError(f"--arg {nameless[0]} is not NAME=VALUE.")
    outputs = list(map(parse_output, values["outputs"]))
    return WrittenCall(
        list(map(split_name, values["inputs"])),
        [(name, keys) for name, _, keys in outputs],
        [(name, value) for name, _, value in (text.partition("=") for text in values["args"])],
        [path for _, path, _ in outputs],
    )


def make_kernel(values: Values) -> Kernel:
    return Kernel(values["file"], values.get("name"), **{key: values[key] for key in kernel_params.BUILDING})


def input_files(texts: Sequence[str]) -> list[str]:
    """The file of each input that has one, with its member, and without the keys that may hold arithmetic."""
    found = [split_keys(text, KERNEL_INPUT_KEYS) for text in texts if not text.startswith(RANDOM)]
    return [f"{path}:key={keys['key']}" if "key" in keys else path for path, keys in found if not names_a_tensor(path)]


def operator_files(call: OperatorCall) -> list[str]:
    """As `input_files`, where a bare word may also name one of the kernel's inputs."""
    return input_files([text for text in call.inputs if not text.isidentifier() or os.path.lexists(text)])


def parse_output(text: str) -> tuple[str | None, str | None, dict[str, str]]:
    """The name, file and keys of `[NAME=]FILE[:key=value...]` or `NAME[:key=value...]`."""
    fileless = re.fullmatch(r"(\w+)(:.*|)", text, re.S)
    name, rest = (fileless[1], fileless[2]) if fileless else split_name(text)
    # The stand-in lets keys follow an empty path.
    path, keys = split_keys("?" + rest if rest.startswith(":") else rest, KERNEL_OUTPUT_KEYS)
    if unknown := re.search(r":(\w+)=", path):
        raise InputError(f"--out {text}: unknown key {unknown[1]!r}. The keys are {', '.join(KERNEL_OUTPUT_KEYS)}.")
    return name, None if rest.startswith(":") else path or None, keys


def protect_source(session: Session, values: Values) -> None:
    """A compiled file has a role of its own, since an earlier case of a suite may write it."""
    path, is_source = values["file"], _is_source(values["file"])
    session.files.reads(KERNEL if is_source else "the kernel's file", path)
    session.files.reads(HEADER, *(named_headers(path, values["include"]) if is_source else ()))


def _is_source(path: str) -> bool:
    if os.path.isfile(path):  # A pipe can be read only once.
        with suppress(OSError), open(path, "rb") as stream:
            return not is_compiled(stream.read(256))
    return False


def parse_inner_line(words: Sequence[str], outer: Mapping[str, Any], advice: str) -> Values:
    """A step's or a rival's options, with the build options of the `outer` command as its defaults."""
    options = [
        click.Argument(["file"], required="file" not in outer),
        click.Option(["-U", "undefined"], multiple=True),
        *kernel_params.call_options(),
        *kernel_params.fault_options(),
        kernel_params.tune_define_option(),
        *kernel_params.build_options(),
        *kernel_params.layout_options(),
    ]
    try:
        own = click.Command("run", params=options, add_help_option=False).make_context("run", list(words)).params
    except click.UsageError as error:
        raise InputError(f"{error.format_message()} {advice}") from error
    own["file"] = own["file"] or outer["file"]
    if os.path.isfile(own["file"]) and not _is_source(own["file"]):
        return own  # It was built with options of its own.
    redefined = {text.partition("=")[0] for text in (*own["defines"], *own["undefined"])}
    own["defines"] = (*(text for text in outer["defines"] if text.partition("=")[0] not in redefined), *own["defines"])
    own["include"] += outer["include"]
    own["build_options"] = outer["build_options"] + own["build_options"]
    return own | {name: own[name] or outer[name] for name in ("preset", "fix_samplers", "half")}


def launch_keywords(values: Values, call: WrittenCall) -> Values:
    """What a step or a rival states for itself."""
    stated = {
        name: values[name] for name in OWN_OPTIONS if values[name] not in (None, ()) and values[name] is not False
    }
    return {"inputs": call.inputs, "outputs": call.outputs, "args": call.args, **stated}


class WrittenRival(NamedTuple):
    given: tuple[Kernel | OperatorCall, Values]  # As `Runner.launch` takes it.
    files: list[str]  # Of inputs.
    values: Values | None = None  # A kernel's options.

    @property
    def files_read(self) -> set[str]:
        """By its builds so far."""
        return self.given[0].files_read if isinstance(self.given[0], Kernel) else set()


def read_rivals(first: Values) -> list[WrittenRival]:
    """Each --versus. A kernel goes by its file and --kernel where those tell it apart, or else by its whole line."""
    rivals = [_read_rival(text, first) for text in first["versus"]]
    names = [each.values and _what_differs(each.values, first) for each in rivals]
    for rival, name in zip(rivals, names, strict=True):
        if name and names.count(name) == 1:
            rival.given[1]["name"] = name
    return rivals


def _what_differs(rival: Values, first: Values) -> str:
    if rival["file"] == first["file"]:
        return "" if rival["name"] in (None, first["name"]) else str(rival["name"])
    return ":".join(filter(None, [rival["file"], rival["name"]]))


def _read_rival(text: str, first: Values) -> WrittenRival:
    """A kernel with no file is in the first's."""
    with naming(f"--versus {text}"):
        words = [text] if os.path.isfile(text) and not names_an_operator(text) else split_words(text)
        if not words:
            raise InputError("it is empty. Give a kernel's file, options that differ, or an operator.")
        if names_an_operator(text):
            operator = operator_call(text, RIVAL_SETTINGS)
            return WrittenRival((operator, {"name": text}), operator_files(operator))
        advice = "A rival takes the options that build and call a kernel."
        values = parse_inner_line(words[words[0] == "run" :], first, advice)
        if any((call := read_call(values)).paths):
            raise InputError("only the first kernel's outputs are saved. Leave the file out of its --out.")
        return WrittenRival((make_kernel(values), launch_keywords(values, call) | {"name": text}), call.files, values)
