"""Finds the ways in which a text of numbers could be misread, and names the line."""

import re
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.loaded import Remarks
from clgpu_ops.tensors.shapes import MAX_RANK, plural
from clgpu_ops.tensors.text_limits import shortened
from clgpu_ops.tensors.text_table import TextTable

_EMPTY_CELL = "has an empty cell. Write a number there, or nan."
_PLAIN_NUMBERS = "Write numbers like 1234.5."
# Every line is a number with a decimal comma, or every line is one with thousands separators.
_COMMA_NUMBERS = r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?", r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"
_ROWS_SAMPLED = 50


class _Doubt(NamedTuple):
    line: int
    problem: str  # With its remedy.
    is_likely: bool = True  # Then it is an error, and otherwise a warning.


def check_table(table: TextTable, values: Array, count_is_stated: bool, remarks: Remarks) -> None:
    """Refuses or warns of what is ambiguous. Every misreading changes the count, so a stated shape settles it."""
    if line := table.find(b",,n", b";;n", b"\n,n", b"\n;n", without=b" \t[]"):
        raise InputError(_message(table, line, _EMPTY_CELL))
    if count_is_stated:
        return
    searches = _brackets(table), _separators(table), _header(table, values), _index(table, values), _rows(table)
    doubts = [doubt for search in searches for doubt in search]
    for line, problem, is_likely in sorted(doubts, key=lambda doubt: not doubt.is_likely):
        message = f"{_message(table, line, problem)} If each is a value, say so with ':shape='."
        if is_likely:
            raise InputError(message)
        remarks.warnings.append(message)
    if not doubts and not table.is_regular:
        remarks.notes.append(f"{table.name} has rows of several lengths, so its {table.count:,} numbers are one axis.")
    has_tabs = b"n\tn" in table.outline
    if line := table.find(b"\n,", b"\n;") or (has_tabs and table.find(b"\n\t\n", b"\n\t\t\n", without=b" ")):
        remarks.notes.append(f"{table.name}: skipped line {line}, and any other that has only empty cells.")


def _message(table: TextTable, line: int, problem: str) -> str:
    return f"{table.name}, line {line}: {shortened(table.line(line).strip())!r} {problem}"


def _has_commas(table: TextTable) -> bool:
    """Whether the cells are those of CSV, with commas or semicolons between them."""
    return b"," in table.outline or b";" in table.outline


def _brackets(table: TextTable) -> Iterator[_Doubt]:
    """Brackets may go around the numbers, as a printed array's do. Around only some, they hold a shape or an index."""
    if b"[" in table.outline or b"]" in table.outline:
        marks = np.frombuffer(table.outline, np.uint8)
        depth = np.cumsum((marks == ord("[")).astype(np.int32) - (marks == ord("]")), dtype=np.int32)
        if (outside := (marks == ord("n")) & (depth < 1)).any():
            line = table.outline.count(b"\n", 0, outside.argmax())
            yield _Doubt(line, "has numbers outside brackets, so those inside may be a shape or an index. Remove it.")
        elif depth[-1]:
            yield _Doubt(int(table.row_lines[-1]), "leaves a bracket open. Check that the text is not truncated.")


def _separators(table: TextTable) -> Iterator[_Doubt]:
    """A comma or a space that may be inside a number, and tabs that may stand for an empty cell."""
    outline, inside_a_number = table.outline, f"may have a decimal comma or a thousands separator. {_PLAIN_NUMBERS}"
    if _has_commas(table) and (line := table.find(b"nn")):
        yield _Doubt(table.find(b"n,n") or line, inside_a_number)
    elif b"n;" in outline and (line := table.find(b"n,n")):
        yield _Doubt(line, inside_a_number)
    elif b"n,n" in outline:
        yield from _commas(table, inside_a_number)
    elif b"n\tn" in outline:
        if (line := table.find(b"n n", without=b"")) and re.search(r"\d \d{3}\b", table.line(line)):
            yield _Doubt(line, inside_a_number)
        # Where every row has as many numbers, a tab at the start is only an indent.
        gaps = (b"n\t\tn", b"n\t\t\tn") if table.is_regular else (b"\n\tn", b"\t\tn")
        if line := table.find(*gaps, without=b" "):
            yield _Doubt(line, _EMPTY_CELL)


def _commas(table: TextTable, problem: str) -> Iterator[_Doubt]:
    """Commas with no other separator, as in a column of 1,5 and 2,25. The first rows stand for all."""
    lines = {int(number): table.line(int(number)).strip() for number in table.row_lines[:_ROWS_SAMPLED]}
    lines = {number: line for number, line in lines.items() if "," in line}
    if padded := [number for number, line in lines.items() if re.search(r"(?<![^,])[-+]?[1-9]?\d*,0\d", line[:999])]:
        yield _Doubt(padded[0], problem)
    elif lines and any(all(re.fullmatch(form, line) for line in lines.values()) for form in _COMMA_NUMBERS):
        yield _Doubt(next(iter(lines)), problem, is_likely=not table.is_regular)


def _is_whole(cells: list[str]) -> bool:
    return all(map(str.isdigit, cells))


def _has_points(cells: list[str]) -> bool:
    return any("." in cell for cell in cells)


def _header(table: TextTable, values: Array) -> Iterator[_Doubt]:
    """A first row that numbers the columns, as pandas does, or that gives the shape or the count."""
    if len(table.widths) < 2 or not _is_whole(table.row(0)):
        return
    line, (width, next_width) = int(table.row_lines[0]), map(int, table.widths[:2])
    first, rest, looks_different = values[:width], values[width:], _has_points(table.row(1))
    if width <= MAX_RANK and prod(first.tolist()) == rest.size > 2 and (width != next_width or looks_different):
        yield _Doubt(line, "seems to be the shape or the count. Remove it, or start it with #.")
    elif np.array_equal(first, np.arange(width)) and rest[0] != width:
        problem = "seems to number the columns. Save the values alone, as with to_csv(header=False, index=False)."
        is_csv = _has_commas(table) or table.name.lower().endswith((".csv", ".tsv"))
        if width > 1 and looks_different and (is_csv or max(width, next_width) > 2):
            yield _Doubt(line, problem)
        elif is_csv:
            yield _Doubt(line, problem, is_likely=False)


def _index(table: TextTable, values: Array) -> Iterator[_Doubt]:
    """A first column that numbers the rows from 0 or 1."""
    rows, width, start = len(table.widths), int(table.widths[0]), values[0]
    if width < 2 or not table.is_regular or start not in (0, 1) or rows < 2 + start:
        return
    first, second = table.row(0), table.row(1)
    if np.array_equal(values[::width], start + np.arange(rows)) and _is_whole([first[0], second[0]]):
        problem = "starts a column that seems to number the rows. Save the values alone, as with to_csv(index=False)."
        if _has_points(first + second) or (_has_commas(table) and rows > 2):
            yield _Doubt(int(table.row_lines[0]), problem, is_likely=_has_points(first + second))


def _rows(table: TextTable) -> Iterator[_Doubt]:
    """Rows of several lengths. A dump with N values to a line ends on a short one, and a printed array wraps."""
    widths = table.widths
    if table.is_regular or b"[" in table.outline:
        return
    row = int(np.argmax(widths != widths[0]))
    first, line = table.line(int(table.row_lines[0])), int(table.row_lines[row])
    if row == len(widths) - 1 and widths[row] < widths[0]:
        if table.line(line).rstrip(" ").endswith(tuple(",;\t")) and not first.rstrip(" ").endswith(tuple(",;\t")):
            yield _Doubt(line, _EMPTY_CELL)
        return
    problem = f"has {plural(int(widths[row]), 'number')}, and the rows above have {widths[0]:,}."
    has_header = row == 1 and _is_whole(table.row(0)) and _has_points(table.row(1))
    remedy = "Look for a missing value, or a header of numbers."
    yield _Doubt(line, f"{problem} {remedy}", is_likely=_has_commas(table) or has_header)
