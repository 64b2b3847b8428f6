"""Shows how far a long job has come: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from clgpu_ops.cli.terminal import is_terminal
from clgpu_ops.tensors.shapes import plural

SECONDS_BETWEEN_LINES = 20.0


@contextmanager
def bar(title: str, counts_cases: bool = False) -> Iterator[Callable[[float], None]]:
    """Call what it gives with the share that is done. With `counts_cases`, each call is one case more."""
    from rich.console import Console
    from rich.progress import Progress

    console, calls = Console(stderr=True, soft_wrap=True), count(1)
    with Progress(console=console, transient=True, redirect_stdout=is_terminal(sys.stdout)) as progress:
        task = progress.add_task(title, total=1)

        def show(share: float) -> None:
            cases = f": {plural(next(calls), 'case')} done" * counts_cases
            progress.update(task, completed=share, description=title + cases)

        yield show


def occasional_lines(say: Callable[[str], None], counts_cases: bool = True) -> Callable[[float], None]:
    """Call what it gives after each case, with the share that is done. A short job prints nothing."""
    calls, last = count(1), time.monotonic()

    def show(share: float) -> None:
        nonlocal last
        done = next(calls)
        if time.monotonic() - last >= SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            say(f"{plural(done, 'case')} done, about {share:.0%}." if counts_cases else f"about {share:.0%} done.")

    return show
