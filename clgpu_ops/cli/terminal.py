"""Labelled rows: coloured and wrapped on a terminal, plain and whole anywhere else."""

import shutil
import textwrap
from collections.abc import Sequence
from typing import NamedTuple, TextIO

from clgpu_ops.tensors.shapes import show_shape


class Styled(NamedTuple):
    text: str
    style: str


# A label, then the pieces of its text. No text is ever read as markup.
Row = tuple[str, *tuple[str | Styled, ...]]

BLANK: Row = ("",)


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file's name cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def wrapped(line: str, stream: TextIO) -> str:
    """On a terminal, `line` broken between words rather than inside them."""
    if not is_terminal(stream):
        return line
    width = shutil.get_terminal_size().columns
    return textwrap.fill(line, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def verdict(ok: bool) -> Styled:
    return Styled("ok", "bold green") if ok else Styled("FAILED", "bold red")


def columns(lines: Sequence[Sequence[str]], right: bool = False) -> list[str]:
    """Each line's cells, padded to line up."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pad = str.rjust if right else str.ljust
    return ["  ".join(pad(cell, width) for cell, width in zip(line, widths, strict=True)) for line in lines]


def show_size(size: Sequence[int] | None) -> str:
    return "" if size is None else show_shape(size)


def write_rows(rows: Sequence[Row], stream: TextIO) -> None:
    styled = [
        (
            printable(label),
            [Styled(printable(p), "") if isinstance(p, str) else Styled(printable(p[0]), p[1]) for p in pieces],
        )
        for label, *pieces in rows
    ]
    if not is_terminal(stream):
        width = max((len(label) for label, _ in styled), default=0)
        for label, pieces in styled:
            print(f"{label:{width}}  {''.join(piece.text for piece in pieces)}".rstrip(), file=stream)
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", no_wrap=True)
    table.add_column(overflow="fold")
    for label, pieces in styled:
        table.add_row(Text(label), Text.assemble(*pieces))
    # Through `stream` itself, since a progress bar may be standing in for the real one.
    console = Console(file=stream)
    with console.capture() as captured:
        console.print(table)
    stream.write("".join(line.rstrip(" ") + "\n" for line in captured.get().splitlines()))
