"""A kernel file as one text, with a map back to the user's files and lines.

Lines are mapped here because Oclgrind ignores #line in errors, and every compiler ignores one inside a false #if.
"""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.tensors.text_limits import read_small_file

_COMMENT_OR_LITERAL = re.compile(r"""//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.S)
_NAME = "clops-input.cl"
_MOST_MEBIBYTES = 512  # A compiled file may be large.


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
        return read_small_file(path, _MOST_MEBIBYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error


def source_text(path: str | Path, data: bytes) -> str:
    """The text of a file of OpenCL C, with blanks in place of its comments."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # A kernel that was dumped from a C string ends in a NUL.
    text = re.sub(r"\r\n?", "\n", data.decode("utf-16" if wide else "utf-8-sig", "replace"))
    if "\0" in text.rstrip("\0\n"):
        raise InputError(f"{path} is neither OpenCL C, SPIR-V nor a whole file from 'clops compile'.")
    return _COMMENT_OR_LITERAL.sub(_without_comment, text.replace("\0", ""))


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
