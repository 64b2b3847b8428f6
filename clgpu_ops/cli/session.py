"""What commands share within one process: open devices, and where their words go."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TextIO

from clgpu_ops.cli.terminal import Row, is_terminal, printable, write_rows
from clgpu_ops.errors import ClopsError, DeviceError, InputError
from clgpu_ops.report import SCHEMA

if TYPE_CHECKING:
    from clgpu_ops.runner import Runner

INTERNAL_ERROR = 70


class Session:
    def __init__(self) -> None:
        self.json = False
        self.quiet = False
        self.stdout_taken = False  # By a tensor, which sends the report to standard error.
        self._runners: dict[tuple[str | None, str | None], Runner] = {}

    def runner(self, platform: str | None, device: str | None) -> Runner:
        from clgpu_ops.runner import Runner

        if (platform, device) not in self._runners:
            self._runners[platform, device] = Runner(platform=platform, device=device)
        return self._runners[platform, device]

    def report(self, data: dict[str, Any], rows: Callable[[], Sequence[Row]]) -> None:
        """Print the warnings and notes in `data`, then `data` as JSON, or the rows, or nothing."""
        for note in [] if self.quiet else data.get("notes", []):
            self.say("note", note)
        for warning in data.get("warnings", []):
            self.say("warning", warning)
        with self._report_stream() as stream:
            if self.json:
                print(json.dumps({"schema": SCHEMA, **data}, allow_nan=False), file=stream)
            elif not self.quiet:
                write_rows(rows(), stream)

    def say(self, kind: str, message: str) -> None:
        with suppress(OSError):
            print(f"{kind}: {printable(message)}", file=sys.stderr, flush=True)

    def error(self, message: str, status: int, **more: str) -> None:
        self.say("error", message)
        if self.json:
            with suppress(InputError), self._report_stream() as stream:
                print(
                    json.dumps({"schema": SCHEMA, "error": {"code": status, "message": message, **more}}), file=stream
                )

    def fail(self, error: Exception, input: str | None = None) -> int:
        """Report `error`, about one `input` of many if that is given, and return its exit status."""
        if os.environ.get("CLOPS_DEBUG") == "1":
            import traceback

            traceback.print_exception(error)
        if isinstance(error, MemoryError):
            error = DeviceError(f"the host ran out of memory ({error or 'no size given'}). Use a smaller tensor.")
        if isinstance(error, ClopsError):
            message, status = str(error), error.exit_code
        else:
            message = f"a fault in clops itself: {error!r}. Please report it, with the output of CLOPS_DEBUG=1."
            status = INTERNAL_ERROR
        if input is None:
            self.error(message, status)
        else:
            self.error(message if input in message else f"{input}: {message}", status, input=input)
        return status

    @contextmanager
    def progress(self, title: str, total: int) -> Iterator[Callable[[], None]]:
        """A bar on a terminal. Call what it gives after each of the `total` steps."""
        if self.quiet or total < 2 or not is_terminal(sys.stderr):
            yield lambda: None
            return
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        with Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=is_terminal(sys.stdout),
        ) as bar:
            task = bar.add_task(title, total=total)
            yield lambda: bar.advance(task)

    @contextmanager
    def _report_stream(self) -> Iterator[TextIO]:
        stream = sys.stderr if self.stdout_taken else sys.stdout
        if stream is None:
            raise InputError("cannot write the report: its stream is closed. Use --quiet.")
        try:
            yield stream
            stream.flush()
        except OSError as error:
            # Python would try the same bytes again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            raise InputError(f"cannot write the report: {error.strerror}.") from error
