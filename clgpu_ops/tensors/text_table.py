"""`TextTable`: finds the cells and rows of a text of numbers, at NumPy's speed."""

import re
from functools import cached_property
from itertools import islice

import numpy as np

from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import Shape

_SPACES, _MARKS = b" \f\v", b"\t\n,;"
_OPENING, _CLOSING = b"[{", b"]}"
_SEPARATORS = _SPACES + _MARKS + _OPENING + _CLOSING
_CELL_MARK = ord("n")
CELL = re.compile(f"[^{re.escape(_SEPARATORS.decode())}]+")


def _outline_byte(byte: int) -> int:
    for members, stand_in in ((_SPACES, " "), (_OPENING, "["), (_CLOSING, "]")):
        if byte in members:
            return ord(stand_in)
    return byte if byte in _MARKS else _CELL_MARK


_TO_OUTLINE = bytes(map(_outline_byte, range(256)))
# Control characters become "?", since np.loadtxt would take some for spaces.
_TO_WORDS = bytes(ord(" ") if byte in _SEPARATORS else max(byte, ord("?") * (byte < 32)) for byte in range(256))


class TextTable:
    """`words` is the text with a space for every separator. `outline` has the separators, and an n for each cell:

    "1.5, -2\\n3,4" has the outline "\\nn, n\\nn,n\\n". Searching that is many times quicker than searching the text.
    """

    def __init__(self, text: str, name: str) -> None:
        self.name, self._text = name, text
        data = text.encode("ascii", "replace")
        self.words = data.translate(_TO_WORDS)
        self.is_whole = not any(letter in data for letter in b".eEnN")
        marks = np.frombuffer(b"\n%b\n" % data.translate(_TO_OUTLINE), np.uint8)
        is_cell = marks == _CELL_MARK
        self.outline = b"\n" + marks[1:].compress(~(is_cell[1:] & is_cell[:-1])).tobytes()
        cells_and_ends = np.frombuffer(self.outline.translate(None, b" \t,;[]"), np.uint8)
        cells_by_line = np.diff(np.flatnonzero(cells_and_ends != _CELL_MARK)) - 1
        self.row_lines = np.flatnonzero(cells_by_line) + 1  # The number of each line that has cells.
        self.widths = cells_by_line[self.row_lines - 1]
        self.count = int(self.widths.sum())

    @property
    def is_regular(self) -> bool:
        return bool((self.widths == self.widths[0]).all())

    @property
    def shape(self) -> Shape:
        """Rows by columns. One row, one column and rows of several lengths have a single axis."""
        rows, columns = len(self.widths), int(self.widths[0])
        return (rows, columns) if self.is_regular and min(rows, columns) > 1 else (self.count,)

    @cached_property
    def _line_ends(self) -> Array:
        return np.flatnonzero(np.frombuffer(b"\n%b\n" % self._text.encode("ascii", "replace"), np.uint8) == ord("\n"))

    def line(self, number: int) -> str:
        return self._text[self._line_ends[number - 1] : self._line_ends[number] - 1]

    def row(self, index: int, most: int = 100) -> list[str]:
        """The first cells of a row, as written."""
        return [cell[0] for cell in islice(CELL.finditer(self.line(int(self.row_lines[index]))), most)]

    def locate(self, index: int) -> tuple[int, str]:
        """The line's number and the text of a cell, given its place among all the cells."""
        ends = np.cumsum(self.widths)
        row = int(np.searchsorted(ends, index, side="right"))
        return int(self.row_lines[row]), self.row(row, index + 1 - int(ends[row] - self.widths[row]))[-1]

    def find(self, *parts: bytes, without: bytes = b" \t") -> int | None:
        """The number of the first line whose outline has one of `parts`, once the marks in `without` are left out."""
        if not (parts := tuple(part for part in parts if all(mark in self.outline for mark in part))):
            return None  # A single byte is found much sooner than several.
        outline = self.outline.translate(None, without)
        places = [place for part in parts if (place := outline.find(part)) >= 0]
        return outline.count(b"\n", 0, min(places) + 1) if places else None
