"""A kernel file as one text, with a map back to the user's files and lines.

Includes are resolved here because PoCL fails on an -I path with a space. Lines are mapped here because
Oclgrind ignores #line in errors, and every compiler ignores one inside a false #if.
"""

import codecs
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from clgpu_ops.errors import InputError, keyword

_COMMENT_OR_LITERAL = re.compile(r"""//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.S)
_INCLUDE = re.compile(r'\s*#\s*include\s*(?:"([^"]+)"|<([^>]+)>)')
_ONCE = re.compile(r"^\s*#\s*pragma\s+once\b", re.M)
_NAME = "clops-input.cl"


class Line(NamedTuple):
    text: str
    file: str = "<options>"
    number: int = 1


@dataclass(frozen=True)
class Text:
    """The lines that go to the compiler. Each knows where it came from."""

    lines: tuple[Line, ...]

    @property
    def code(self) -> str:
        return "\n".join([f'#line 2 "{_NAME}"', *(line.text for line in self.lines), ""])

    def line(self, number: int) -> Line:
        """The line that a compiler gives this number."""
        return self.lines[min(max(number - 2, 0), len(self.lines) - 1)]

    def place(self, number: int) -> str:
        return "{0.file}:{0.number}".format(self.line(number))

    def relocated(self, log: str) -> str:
        """A build log with the user's files and lines."""
        pattern = rf"(?:{re.escape(_NAME)}|\binput\.cl|<kernel>|<source>):(\d+)"
        return re.sub(pattern, lambda found: self.place(int(found[1])), log)


def read_bytes(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error


def flatten(path: str, data: bytes, folders: Sequence[str]) -> tuple[Line, ...]:
    """The lines of the file that holds `data`, without comments, and with its includes in place."""
    for folder in folders:
        if not os.path.isdir(folder):
            raise InputError(f"{keyword(include=folder)} is not a folder.")
    return tuple(_lines(Path(path), data, [Path(folder) for folder in folders], ()))


def _lines(path: Path, data: bytes, folders: list[Path], open_files: tuple[Path, ...]) -> Iterator[Line]:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = re.sub(r"\r\n?", "\n", data.decode("utf-16" if wide else "utf-8-sig", "replace"))
    if "\0" in text:
        raise InputError(f"{path} is neither OpenCL C, SPIR-V nor a whole file from 'clops compile'.")
    text = _COMMENT_OR_LITERAL.sub(_without_comment, text)
    name, real = str(path), path.resolve()
    guard = f"CLOPS_ONCE_{bytes(real).hex()}" if _ONCE.search(text) else None
    if guard:
        yield from (Line(f"#ifndef {guard}", name), Line(f"#define {guard}", name))
    for number, line in enumerate(text.split("\n"), start=1):
        if not (include := _INCLUDE.match(line)):
            yield Line("" if _ONCE.match(line) else line, name, number)
            continue
        wanted = (include[1] or include[2]).replace("\\", "/")
        found = next((each / wanted for each in (path.parent, *folders) if (each / wanted).is_file()), None)
        if found is None:
            # Left to the compiler, since the include may stand in a false #if.
            yield Line(f'#error "{wanted}" is not found. Add its folder with {keyword("include")}.', name, number)
        elif found.resolve() not in (*open_files, real):
            yield from _lines(found, read_bytes(found), folders, (*open_files, real))
    if guard:
        yield Line("#endif", name)


def _without_comment(found: re.Match[str]) -> str:
    """Columns and lines stay where they were, and a comment's lines stay one logical line."""
    return re.sub(r"[^\n]", " ", found[0]).replace("\n", "\\\n") if found[0].startswith("/") else found[0]


def parse_defines(texts: Sequence[str]) -> dict[str, str]:
    defines = {}
    for text in texts:
        found = re.fullmatch(r"([A-Za-z_]\w*(?:\([\w\s,.]*\))?)(?:=([^\r\n]*(?<!\\)))?", text, re.ASCII)
        if not found:
            raise InputError(f"{keyword('defines')} {text!r} is not NAME or NAME=VALUE on one line.")
        defines[found[1]] = "1" if found[2] is None else found[2]
    return defines


def define_lines(defines: dict[str, str]) -> tuple[Line, ...]:
    """As source lines, since drivers split build options at spaces."""
    return tuple(
        Line(text, f"<-D {name}>")
        for name, value in defines.items()
        for text in (f"#undef {name.partition('(')[0]}", f"#define {name} {value}")
    )
