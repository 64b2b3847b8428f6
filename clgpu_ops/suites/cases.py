"""Reads a suite file into its cases, and picks among them."""

import codecs
import os
import re
import tomllib
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Any

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.sources import split_words

VERSION = 1
_PLACEHOLDER = re.compile(r"\{([\w-]+)\}")

# One argument, or several that take the place of a placeholder which stands alone.
MatrixValue = str | list[str]


@dataclass(frozen=True)
class Case:
    name: str
    args: tuple[str, ...]
    exit: int


def read_suite(path: str) -> list[Case]:
    try:
        table = tomllib.loads(_decode(Path(path).read_bytes()))
        cases = _cases(table)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        escape = re.search(r"\\|hex value|scalar value", str(error))
        advice = " Put text with backslashes in single quotes, or use / in paths." if escape else ""
        raise InputError(f"{path} is not valid TOML: {error}.{advice}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return cases


def _decode(data: bytes) -> str:
    # Windows PowerShell redirects text as UTF-16.
    return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")


def _check_keys(table: dict[str, Any], known: tuple[str, ...], where: str) -> None:
    for key in table:
        if key not in known:
            raise InputError(f"unknown key {key!r} {where}. The keys are {', '.join(known)}.")


def _cases(table: dict[str, Any]) -> list[Case]:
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
    cases = [case for number, entry in enumerate(entries, start=1) for case in _expand(entry, f"case {number}")]
    name, count = Counter(case.name for case in cases).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} cases are named {name!r}. Give each its own name.")
    return cases


def _expand(entry: dict[str, Any], where: str) -> list[Case]:
    _check_keys(entry, ("name", "args", "matrix", "exit"), f"in {where}")
    words = _words(entry.get("args"), where)
    name, status, matrix = entry.get("name", " ".join(words)), entry.get("exit", 0), entry.get("matrix", {})
    if not isinstance(name, str) or type(status) is not int:
        raise InputError(f"in {where}, name must be text and exit a whole number.")
    if not isinstance(matrix, dict) or not all(isinstance(values, list) and values for values in matrix.values()):
        raise InputError(f'in {where}, matrix must hold lists that are not empty, as {{ precision = ["fp32"] }}.')
    for key in _PLACEHOLDER.findall(" ".join(words)):
        if key not in matrix:
            raise InputError(f"{where} uses {{{key}}}, which its matrix lacks. Add it, or mend the name.")
    cases = []
    for values in product(*([_value(value, where) for value in values] for values in matrix.values())):
        chosen = dict(zip(matrix, values, strict=True))
        label = ",".join(f"{key}={_text(value)}" for key, value in chosen.items())
        args = (_portable(argument) for word in words for argument in _fill(word, chosen))
        cases.append(Case(f"{name}[{label}]" if chosen else name, tuple(args), status))
    return cases


def _words(args: object, where: str) -> list[str]:
    if isinstance(args, str):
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
