"""Labelled rows of text, in which reports and diagnoses are written."""

from collections.abc import Sequence
from typing import NamedTuple


class Styled(NamedTuple):
    text: str
    style: str


# A label, then the pieces of its text. No text is ever read as markup.
Row = tuple[str, *tuple[str | Styled, ...]]

BLANK: Row = ("",)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file's name cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def verdict(ok: bool) -> Styled:
    return Styled("ok", "bold green") if ok else Styled("FAILED", "bold red")


def columns(lines: Sequence[Sequence[str]], right: bool = False) -> list[str]:
    """Each line's cells, padded to line up."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pad = str.rjust if right else str.ljust
    return ["  ".join(pad(cell, width) for cell, width in zip(line, widths, strict=True)) for line in lines]


def pieces_of(row: Row) -> list[Styled]:
    """The row's text after its label, safe to print."""
    styled = (Styled(piece, "") if isinstance(piece, str) else piece for piece in row[1:])
    return [Styled(printable(text), style) for text, style in styled]


def plain_lines(rows: Sequence[Row]) -> list[str]:
    width = max((len(printable(row[0])) for row in rows), default=0)
    return [f"{printable(row[0]):{width}}  {''.join(text for text, _ in pieces_of(row))}".rstrip() for row in rows]
