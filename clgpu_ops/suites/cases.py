"""Reads a suite file into its cases, and picks among them."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from typing import Any

from clgpu_ops.errors import InputError
from clgpu_ops.suites.toml import read_toml
from clgpu_ops.tensors.sources import split_words

VERSION = 1
MAX_CASES = 100_000
MAX_ARGS_TEXT = 200_000  # Characters, in args that are written as one text.
MAX_SUITE_TEXT = 50_000_000  # Characters, in the names and arguments of all the cases.
_PLACEHOLDER = re.compile(r"\{([\w-]+)\}")

# One argument, or several that take the place of a placeholder which stands alone.
MatrixValue = str | list[str]


@dataclass(frozen=True)
class Case:
    name: str
    args: tuple[str, ...]
    exit: int


@dataclass
class SuiteSize:
    """A running count of cases and their characters, which holds a suite to the limits before its cases are made."""

    cases: int = 0
    characters: int = 0

    def add(self, cases: int, characters_each: int) -> None:
        self.cases += cases
        self.characters += cases * characters_each
        if self.cases > MAX_CASES:
            raise SuiteTooLarge(f"the cases pass the limit of {MAX_CASES:,}. Shrink a matrix, or split the suite.")
        if self.characters > MAX_SUITE_TEXT:
            raise SuiteTooLarge(f"the cases pass the limit of {MAX_SUITE_TEXT:,} characters. Split the suite.")


class SuiteTooLarge(InputError):
    """A suite, with the suites that it runs, is past a limit."""


def read_suite(path: str, warnings: list[str], size: SuiteSize) -> list[Case]:
    """The cases of one file. They are added to `size`."""
    table, found = read_toml(path), list[str]()
    try:
        cases = _cases(table, found, size)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    warnings += [f"{path}: {warning}" for warning in found]
    return cases


def _check_keys(table: dict[str, Any], known: tuple[str, ...], where: str) -> None:
    for key in table:
        if key not in known:
            raise InputError(f"unknown key {key!r} {where}. The keys are {', '.join(known)}.")


def _cases(table: dict[str, Any], warnings: list[str], size: SuiteSize) -> list[Case]:
    version = table.get("version")
    if type(version) is not int or version != VERSION:
        found = "no version" if version is None else f"version {version!r}"
        raise InputError(
            f"it has {found}, and this clops reads version {VERSION}. Start it with 'version = {VERSION}'."
        )
    _check_keys(table, ("version", "case"), "at the top")
    entries = table.get("case")
    if not entries or not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError("there is no case. Add a [[case]] with a name and args.")
    cases = []
    for number, entry in enumerate(entries, start=1):
        cases += _expand(entry, f"case {number}", warnings, size)
    name, count = Counter(case.name for case in cases).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} cases are named {name!r}. Give each its own name.")
    return cases


def _expand(entry: dict[str, Any], where: str, warnings: list[str], size: SuiteSize) -> list[Case]:
    """The cases of one [[case]]: one for each combination of its matrix."""
    _check_keys(entry, ("name", "args", "matrix", "exit"), f"in {where}")
    words = _words(entry.get("args"), where)
    name, status, matrix = entry.get("name", " ".join(words)), entry.get("exit", 0), entry.get("matrix", {})
    if not isinstance(name, str) or type(status) is not int:
        raise InputError(f"in {where}, name must be text and exit a whole number.")
    if not isinstance(matrix, dict) or not all(isinstance(values, list) and values for values in matrix.values()):
        raise InputError(f'in {where}, matrix must hold lists that are not empty, as {{ precision = ["fp32"] }}.')
    used = Counter(_PLACEHOLDER.findall(" ".join(words)))
    for key in used:
        if key not in matrix:
            raise InputError(f"{where} uses {{{key}}}, which its matrix lacks. Add it, or mend the name.")
    for key in matrix:
        if key not in used:
            warnings.append(
                f"{where} never uses its matrix key {key!r}, so each value runs the same command. "
                f"Put {{{key}}} in args, or remove the key."
            )
    matrix = {key: [_value(value, where) for value in values] for key, values in matrix.items()}
    count, characters = 1, len(name) + len(" ".join(words))
    for key, values in matrix.items():
        count = min(count * len(values), MAX_CASES + 1)
        characters += len(key) + (1 + used[key]) * max(len(_text(value)) for value in values)
    size.add(count, characters)
    cases = []
    for values in product(*matrix.values()):
        chosen = dict(zip(matrix, values, strict=True))
        label = ",".join(f"{key}={_text(value)}" for key, value in chosen.items())
        args = [_portable(argument) for word in words for argument in _fill(word, chosen)]
        if any("\0" in argument for argument in args):
            raise InputError(f"an argument of {where} holds a NUL character, which no command line can. Remove it.")
        cases.append(Case(f"{name}[{label}]" if chosen else name, tuple(args), status))
    return cases


def _words(args: object, where: str) -> list[str]:
    if isinstance(args, str):
        if len(args) > MAX_ARGS_TEXT:
            raise InputError(
                f"the args of {where} pass the limit of {MAX_ARGS_TEXT:,} characters. Use a list of words."
            )
        args = split_words(args)
    if not isinstance(args, list) or not args or not all(isinstance(word, str) for word in args):
        raise InputError(f'{where} needs args: a command line such as "scale in.npy --verify", or a list of words.')
    return args[1:] if args[0] == "clops" else args


def _value(value: object, where: str) -> MatrixValue:
    if isinstance(value, list):
        return [_text(_value(item, where)) for item in value]
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"the matrix of {where} holds {value!r}. Use text, numbers or lists of them.")
    return str(value)


def _text(value: MatrixValue) -> str:
    return value if isinstance(value, str) else " ".join(value)


def _fill(word: str, chosen: dict[str, MatrixValue]) -> list[str]:
    alone = _PLACEHOLDER.fullmatch(word)
    if alone and isinstance(value := chosen[alone[1]], list):
        return value
    return [_PLACEHOLDER.sub(lambda found: _text(chosen[found[1]]), word)]


def _portable(argument: str) -> str:
    return argument if os.sep == "\\" else argument.replace("\\", "/")


def select(cases: list[Case], pattern: str | None, shard: str | None) -> list[Case]:
    if pattern is not None:
        # Brackets are part of names, so only * and ? are wild.
        glob = f"*{pattern.lower().replace('[', '[[]')}*"
        cases = [case for case in cases if fnmatchcase(case.name.lower(), glob)]
        if not cases:
            raise InputError(f"-k {pattern!r} matches no case. It takes part of a name, with * and ? as wildcards.")
    if shard is None:
        return cases
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", shard)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--shard {shard} is not a part of a whole. Write it like 2/4, counting from 1.")
    return cases[int(found[1]) - 1 :: int(found[2])]
