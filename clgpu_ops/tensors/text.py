"""Reads numbers in text: a framework's dump, the output of np.savetxt, or CSV.

The text is first cut down to numbers and separators, with every line left in its place, so that a message can name
one. `TextTable` then finds the rows, and `np.loadtxt` reads the numbers.
"""

import io
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from math import isinf, prod
from typing import Any

import numpy as np

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import dtype_name, is_bfloat16, numeric, parse_dtype, to_bfloat16
from clgpu_ops.tensors.file_bytes import FileBytes
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.kinds import decode
from clgpu_ops.tensors.loaded import Remarks
from clgpu_ops.tensors.shapes import Shape, plural, show_shape
from clgpu_ops.tensors.text_doubts import check_table
from clgpu_ops.tensors.text_limits import shortened
from clgpu_ops.tensors.text_table import CELL, TextTable

_BLOCK = 1 << 16  # Bytes for one call of np.loadtxt.
_WORKING_BYTES = 12  # For each byte of the file: the copies of the text, and the values.
_MAX_TITLE_LINES = 20
_CELLS_SAMPLED = 1000

_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity)", re.ASCII | re.IGNORECASE)
_ROW = re.compile(f"^.*?{CELL.pattern}.*", re.MULTILINE)  # A line that has a cell.
_COMMENT = re.compile(r"#(?<![^\s,;]#).*")  # A # inside a word starts none.
# A spreadsheet writes these in place of a value: #N/A, #NV, #DIV/0! and the like, and #### in a narrow column.
_SHEET_ERROR = re.compile(r"#[A-Z]/[A-Z]|#NV\b|#[A-Z/0]+[!?]|#{3,}[,;\t]|(?<=[,;\t])#{3,}$|(?<=\d\n)#{3,}\n-?\d", re.M)
_LIKE_A_VALUE = re.compile(
    r"[-+]?[\d∞]|[-+]?\.\d|#|(?:[-+]?(?:nan|inf|infinity)|<?n/?a>?|err|none|null|true|false|\.\.\.)$", re.I
)
_STATES_A_SHAPE = re.compile(r"shape|dims|size|\dx\d", re.IGNORECASE)
_EMPTY_LAST_CELL = re.compile(r"[,;\t] *$")
_FRACTION = re.compile(r"\d\.|\.\d")


def read_text(file: FileBytes, dtype: str | None, shape: Shape | None, remarks: Remarks) -> Array:
    """The numbers, in `shape` or else as the rows and columns lie. Without `dtype` they are int64 or float64."""
    require_host_memory(_WORKING_BYTES * file.size, file.name)
    text = _without_title(_plain(decode(bytes(file.read()))), file.name, remarks)
    table = TextTable(text, file.name)
    values = _parse(table)
    check_table(table, values, shape is not None and prod(shape) == values.size, remarks)
    if shape is not None and prod(shape) != values.size:
        raise InputError(
            f"{file.name} holds {plural(values.size, 'number')}, and {show_shape(shape)} takes {prod(shape):,}. "
            "Check ':shape=', and that the dump is not truncated."
        )
    values = _exact(table, values, remarks)
    if dtype is not None:
        values = _as_type(table, values, parse_dtype(dtype), remarks)
    return values.reshape(table.shape if shape is None else shape)


def _plain(text: str) -> str:
    """`text` without comments and quotes, and with one spelling of a line's end, a minus sign, NaN and infinity."""
    text = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
    text = text.replace("\N{MINUS SIGN}", "-").replace("\N{BYTE ORDER MARK}", "").removesuffix("\x1a")
    if "#" in text:  # MSVC's older spellings, such as -1.#IND00, come first, since they are no comments.
        text = re.sub(r"1\.#(INF|IND|QNAN|SNAN)0*(?:e\+0+)?", lambda m: "inf" if m[1] == "INF" else "nan", text)
        text = _COMMENT.sub(lambda m: m[0] if _SHEET_ERROR.match(m.string, m.start()) else "", text)
    if "(" in text:  # As in C's nan(0x400000) and MSVC's -nan(ind).
        text = re.sub(r"\((?<=[nN][aA][nN]\()\w*\)", "", text)
    if '"' in text:
        text = re.sub(r'"(?<![^\s,;]")([^\s",;]+)"(?![^\s,;])', r"\1", text)
        text = re.sub(r'""(?:(?<=[,;\t]"")|(?=[,;\t]))', "", text)  # Alone on a line, it stays to mark an empty cell.
    return text


def _without_title(text: str, name: str, remarks: Remarks) -> str:
    """`text` with the lines of words above its data left empty."""
    rows = list(islice(_ROW.finditer(text), _MAX_TITLE_LINES + 1))
    if not rows:
        raise InputError(f"{name} holds no numbers. Check the step that writes it.")
    numbers = next((row[0] for row in rows if _is_numbers(row[0])), "")
    # A line that may be data stays, and its first bad word is then named.
    count = next((i for i, row in enumerate(rows) if _is_numbers(row[0]) or _may_be_data(row[0], numbers)), 0)
    if not count:
        return text
    title, header, data = rows[0], rows[count - 1], rows[count]
    title_line, header_line, data_line = (text.count("\n", 0, row.start()) + 1 for row in (title, header, data))
    if header[0][0] in ",;\t" and len(_cells(header[0])) < len(_cells(data[0])):
        raise InputError(
            f"{name}, line {header_line}: the header names no first column, so that seems to be an index. "
            "Save the values alone, as with to_csv(index=False)."
        )
    # The header has no separator at its end, so the one at the end of a row stands before an empty cell.
    if _EMPTY_LAST_CELL.search(data[0]) and not _EMPTY_LAST_CELL.search(header[0]):
        separator = data[0].rstrip(" ")[-1]
        if header[0].count(separator) == data[0].count(separator):
            raise InputError(
                f"{name}, line {data_line}: the header's last column has an empty cell. Write a number there, or nan."
            )
    lines = f"line {title_line}" if count == 1 else f"{count} lines from line {title_line}"
    remarks.notes.append(f"{name}: skipped {lines} as a title or header: {shortened(title[0].strip())!r}.")
    return "\n" * (data_line - 1) + text[data.start() :]


def _cells(line: str) -> list[str]:
    """The first cells of a line, which may hold a whole tensor."""
    return [cell[0] for cell in islice(CELL.finditer(line), _CELLS_SAMPLED)]


def _is_numbers(line: str) -> bool:
    return all(map(_NUMBER.fullmatch, _cells(line)))


def _may_be_data(line: str, row_below: str) -> bool:
    """Whether a line with words in it could be a row with a label or a bad value, rather than a title."""
    cells = _cells(re.sub(r'[()=":]', " ", line))
    values = list(filter(_LIKE_A_VALUE.match, cells))
    if 2 * len(values) < len(cells):
        return False
    if _FRACTION.search(" ".join(values)):
        return True
    if _STATES_A_SHAPE.search(line):
        return False
    # One whole number beside a word, as in "layer 3", is no row of a table of fractions.
    return len(values) > 1 or len(cells) == 1 or not _FRACTION.search(row_below)


def _parse(table: TextTable) -> Array:
    values, done = np.empty(table.count), 0
    for block in _blocks(table.words):
        try:
            part = np.loadtxt([block], comments=None, ndmin=1)
        except ValueError:
            index = next(index for index, word in enumerate(block.split()) if not _NUMBER.fullmatch(word))
            raise _bad_word(table, done + index) from None
        values[done : done + part.size] = part
        done += part.size
    return values


def _blocks(words: bytes) -> Iterator[str]:
    start = 0
    while start < len(words):
        end = words.find(b" ", start + _BLOCK) + 1 or len(words)
        if block := words[start:end].decode("ascii").strip():
            yield block
        start = end


def _bad_word(table: TextTable, index: int) -> InputError:
    line, word = table.locate(index)
    if word == "...":
        cause = "is where NumPy's print left values out. Save the tensor with np.save or np.savetxt"
    elif word.startswith("#"):
        cause = "is not a number, and may be a spreadsheet's error. Write a number, or put a space after a comment's #"
    elif word == '""':
        cause = "is an empty cell. Write a number there, or nan"
    elif re.fullmatch(r"""["']?[-+]?\d+|[-+]?\d+(?:\D\d{3})+(?:\.\d*)?""", word):
        cause = "seems to have a decimal comma or a thousands separator. Write numbers like 1234.5"
    else:
        cause = "is not a number. Correct it, or start the line with # if it is not data"
    return InputError(f"{table.name}, line {line}: {shortened(word)!r} {cause}.")


def _exact(table: TextTable, values: Array, remarks: Remarks) -> Array:
    """`values` as integers if all are written so, with every digit. Otherwise there is a warning if one has changed."""
    large = np.flatnonzero(np.abs(values) >= 2.0**53).tolist()  # Below that, float64 holds every integer.
    words = table.words.split() if large else []
    if table.is_whole and not np.signbit(values[values == 0]).any():
        exact = [int(Decimal(words[index].decode())) for index in large if np.isfinite(values[index])]
        for dtype in (np.int64, np.uint64) if len(exact) == len(large) else ():
            if np.iinfo(dtype).min <= min([values.min(), *exact]) and max(exact, default=0) <= np.iinfo(dtype).max:
                values[large] = 0
                integers = values.astype(dtype)
                integers[large] = exact
                return integers
    for written, index in {words[index]: index for index in reversed(large)}.items():
        word = written.decode().lower()
        if "inf" not in word and (isinf(float(word)) or ("e" not in word and Decimal(word) != Decimal(float(word)))):
            change = f"{shortened(word)} became {float(word):.0f}, since float64 cannot hold it"
            remarks.warnings.append(f"{table.name}, line {table.locate(index)[0]}: {change}.")
            break
    return values


def _as_type(table: TextTable, values: Array, dtype: np.dtype[Any], remarks: Remarks) -> Array:
    with np.errstate(all="ignore"):
        result = to_bfloat16(values) if is_bfloat16(dtype) else values.astype(dtype)
        new = numeric(result)
        changed = (new != values) | (new.astype(values.dtype) != values)
    holds_fractions = new.dtype.kind == "f"
    if holds_fractions and values.dtype.kind == "f":  # Rounding a fraction is what was asked for.
        changed = np.isinf(new) & np.isfinite(values)
    if changed.any():
        line, word = table.locate(int(changed.argmax()))
        problem = f"{table.name}, line {line}: {shortened(word)} does not fit {dtype_name(dtype)}"
        if not holds_fractions:
            raise InputError(f"{problem}. Check ':dtype='.")
        remarks.warnings.append(f"{problem}. In all, {plural(int(changed.sum()), 'value')} changed.")
    return result
