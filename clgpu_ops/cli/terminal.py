"""Prints rows: coloured and wrapped on a terminal, plain and whole anywhere else."""

import shutil
import textwrap
from collections.abc import Sequence
from typing import TextIO

from clgpu_ops.checks.rows import Row, pieces_of, plain_lines, printable


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def wrapped(line: str, stream: TextIO) -> str:
    """On a terminal, `line` broken between words rather than inside them."""
    if not is_terminal(stream):
        return line
    width = shutil.get_terminal_size().columns
    return textwrap.fill(line, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def write_rows(rows: Sequence[Row], stream: TextIO) -> None:
    if not is_terminal(stream):
        stream.writelines(line + "\n" for line in plain_lines(rows))
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(Text(printable(row[0])), Text.assemble(*pieces_of(row)))
    # Through `stream` itself, since a progress bar may be standing in for the real one.
    console = Console(file=stream)
    with console.capture() as captured:
        console.print(table)
    stream.write("".join(line.rstrip(" ") + "\n" for line in captured.get().splitlines()))
