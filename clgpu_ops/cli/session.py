"""What commands share within one process: open devices, and where their words go."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, TextIO

import click

from clgpu_ops.checks.report import SCHEMA, Check
from clgpu_ops.checks.rows import Row, printable
from clgpu_ops.cli.files import GOLDEN, INPUT, Files
from clgpu_ops.cli.terminal import is_terminal, wrapped, write_rows
from clgpu_ops.errors import ClopsError, DeviceError, InputError, LinkError, LinkFailure
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.output import STANDARD_STREAM, check_writable, is_stdout
from clgpu_ops.tensors.sources import Source, parse_source

if TYPE_CHECKING:
    from clgpu_ops import Runner
    from clgpu_ops.tensors.archives import Archive
    from clgpu_ops.tensors.loaded import Loaded

INTERNAL_ERROR = 70


@dataclass
class Session:
    json: bool = False
    quiet: bool = False
    stdout_taken: bool = False  # By a tensor, which sends the report to standard error.
    args: Sequence[str] = ()
    suites: tuple[str, ...] = ()  # Those that this command is a case of, outermost first.
    files: Files = field(default_factory=Files)  # Those that this command reads and writes.
    listing_files: bool = False  # Whether a suite runs this command only to learn its files.
    default_device: tuple[str | None, str | None] = (None, None)
    suite_remote: str | None = None  # That of the suite that this command is a case of.
    remote: str = ""  # This command's.
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    archives: dict[str, Archive | None] = field(default_factory=dict)  # Open ones, by path.
    runners: dict[tuple[str | None, str | None, bool, str], Runner] = field(default_factory=dict)

    def runner(self, platform: str | None, device: str | None, isolate: bool = False) -> Runner:
        """With `isolate`, this process need not load a driver that only the child will use."""
        from clgpu_ops import Runner

        if (platform, device) == (None, None):
            platform, device = self.default_device
        key = platform, device, isolate and not self.remote, self.remote  # All kinds of work share one connection.
        if key not in self.runners:
            self.runners[key] = Runner(platform=platform, device=device, isolate=isolate, remote=self.remote)
        return self.runners[key]

    def sources(self, *inputs: str, goldens: Sequence[str] = ()) -> list[Source]:
        """All the tensors that one command reads, with the goldens last. They are added to `files`."""
        sources = [parse_source(text) for text in (*inputs, *goldens)]
        self.files.reads(INPUT, *sources[: len(inputs)])
        self.files.reads(GOLDEN, *sources[len(inputs) :])
        streams = sum(source.path == STANDARD_STREAM for source in sources)
        if streams and self.suites:
            raise InputError("a case of a suite has no standard input. Give a file in place of '-'.")
        if streams > 1:
            raise InputError("standard input can be read only once. Give '-' once.")
        return sources

    def add_speed_files(self, options: Mapping[str, Any]) -> None:
        """Adds the baseline and the tuning file to `files`."""
        from clgpu_ops.device.cache import default_tuning_file

        self.files.reads("the baseline", options.get("baseline"))
        # To the tuner, a file named - is no stream.
        tuning_file = os.path.abspath(options.get("tuning_file") or default_tuning_file())
        if options.get("tune"):
            self.files.writes("the tuning file", tuning_file, f"{os.path.realpath(tuning_file)}.lock")
        else:
            self.files.reads("the tuning file", tuning_file)

    def begin_work(self) -> None:
        """Every command calls this once it has listed its files, and before it loads, runs or writes anything."""
        if self.listing_files:
            raise click.exceptions.Exit
        self.notes, self.archives = [], {}

    def read(self, source: Source) -> Loaded:
        """A tensor with what is known of its file. Notes and warnings about the file join the next report."""
        from clgpu_ops.tensors.loading import load

        loaded = load(source, self._archive_of(source))
        self.notes += loaded.remarks.notes
        self.warnings += loaded.remarks.warnings
        return loaded

    def load(self, source: Source, order: Order = "nchw") -> Array:
        """The tensor as stored. A picture comes in that axis order."""
        return self.read(source).array(order)

    def load_pair(self, actual: Source, expected: Source, options: Mapping[str, Any]) -> tuple[Array, Array]:
        """Two tensors to compare under `options`. A flat or text dump takes the other's shape, with a note."""
        from clgpu_ops.checks.tolerance import Tolerance
        from clgpu_ops.tensors.matching import matched_pair

        has_tolerance = Tolerance.given(options) is not None
        return matched_pair(self.read(actual), self.read(expected), options["order"], has_tolerance, self.notes)

    def _archive_of(self, source: Source) -> Archive | None:
        """The open archive that `source` is a member of. The last two stay open, so that no index is read twice."""
        from clgpu_ops.tensors.archives import open_archive
        from clgpu_ops.tensors.file_bytes import FileBytes

        if source.key is None or source.file is None:  # A look at a stream would use it up.
            return None
        archive = self.archives.pop(source.file, None) or open_archive(FileBytes(source))
        self.archives = dict([*self.archives.items(), (source.file, archive)][-2:])
        return archive

    def claim(self, path: str | None) -> None:
        """Check that the command can write `path`, and make way if that is standard output."""
        if path is None:
            return
        if is_stdout(path):
            if self.suites:
                raise InputError("a case of a suite cannot write to standard output. Give a file.")
            self.stdout_taken = True
        check_writable(path)

    def verdict(self, checks: Sequence[Check], prefix: str = "") -> int:
        """The exit status for `checks`. A failure that no text report shows gets a line of its own."""
        failed = [check for check in checks if not check["ok"]]
        for check in failed if self.quiet or self.json else []:
            self.say("failed", f"{prefix}{check['name']}: {check['message']}")
        return int(bool(failed))

    def report(self, data: dict[str, Any], rows: Callable[[], Sequence[Row]]) -> None:
        """Print the warnings and notes in `data`, then `data` as JSON, or the rows, or nothing."""
        data = {**data, "warnings": self.warnings + data.get("warnings", [])}
        if self.notes:
            data["notes"] = self.notes + data.get("notes", [])
        self.warnings, self.notes = [], []
        for note in [] if self.quiet else data.get("notes", []):
            self.say("note", note)
        for warning in data["warnings"]:
            self.say("warning", warning)
        with self._report_stream() as stream:
            if self.json:
                print(json.dumps({"schema": SCHEMA, **data}, allow_nan=False), file=stream)
            elif not self.quiet:
                write_rows(rows(), stream)

    def text(self, lines: str) -> None:
        """Print a part of the text report that is not a table."""
        if not (self.json or self.quiet):
            with self._report_stream() as stream:
                print(lines, file=stream)

    def show(self, text: str) -> None:
        """Print the help or the version, which no option silences."""
        with _writing(sys.stdout, "to standard output") as stream:
            print(text, file=stream)

    def show_usage(self, text: str) -> None:
        """Print the help as an error, for a command line with nothing on it."""
        with suppress(InputError), _writing(sys.stderr, "the usage") as stream:
            print(text, file=stream)

    def say(self, kind: str, message: str) -> None:
        with suppress(InputError), _writing(sys.stderr, "a message") as stream:
            first, *rest = map(printable, message.split("\n"))
            print(wrapped(f"{kind}: {first}", stream), *rest, sep="\n", file=stream)

    def error(self, message: str, status: int, **more: str) -> None:
        self.warnings, self.notes = [], []
        self.say("error", message)
        if self.json:
            with suppress(InputError), self._report_stream() as stream:
                print(
                    json.dumps({"schema": SCHEMA, "error": {"code": status, "message": message, **more}}), file=stream
                )

    def fail(self, error: Exception, input: str | None = None) -> int:
        """Report `error`, about one `input` of many if that is given, and return its exit status."""
        if isinstance(error, LinkFailure | LinkError):
            error = LinkError(str(error))
            # The other inputs would fail too, and no case of a suite may pass for having expected status 3.
            if input is not None or self.suites:
                raise error
        if os.environ.get("CLOPS_DEBUG") == "1":
            import traceback

            traceback.print_exception(error)
        if isinstance(error, MemoryError):
            error = DeviceError(f"the host ran out of memory ({str(error) or 'at start-up or in a copy'}). Free some.")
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
        steps = count(1)
        with self.progress_bar(title, total > 1) as show:
            yield lambda: show(next(steps) / total)

    @contextmanager
    def progress_bar(self, title: str, wanted: bool) -> Iterator[Callable[[float], None]]:
        """A bar on a terminal. Call what it gives with the share that is done."""
        if self.quiet or not wanted or not is_terminal(sys.stderr):
            yield lambda share: None
            return
        from clgpu_ops.cli.progress import bar

        with bar(title) as show:
            yield show

    def phase_progress(self, title: str) -> AbstractContextManager[Callable[[float], None]]:
        """Call what it gives with the share that is done. Off a terminal it prints a line at times."""
        from clgpu_ops.cli.progress import occasional_lines

        if self.quiet or is_terminal(sys.stderr):
            return self.progress_bar(title, True)
        return nullcontext(occasional_lines(lambda line: self.say(title, line), counts_cases=False))

    def sweep_progress(self) -> AbstractContextManager[Callable[[float], None]]:
        """Call what it gives after each case, with the share that is done. Off a terminal it prints a line at times."""
        from clgpu_ops.cli.progress import bar, occasional_lines

        if self.quiet:
            return nullcontext(lambda share: None)
        if is_terminal(sys.stderr):
            return bar("sweep", counts_cases=True)
        return nullcontext(occasional_lines(lambda line: self.say("sweep", line)))

    def _report_stream(self) -> AbstractContextManager[TextIO]:
        return _writing(sys.stderr if self.stdout_taken else sys.stdout, "the report", "Use --quiet.")


@contextmanager
def _writing(stream: TextIO | None, what: str, if_closed: str = "Open it.") -> Iterator[TextIO]:
    """A standard stream, whose failures become an `InputError` about `what`."""
    if stream is None:
        raise InputError(f"cannot write {what}: the stream is closed. {if_closed}")
    try:
        yield stream
        stream.flush()
    except OSError as error:
        # Python would try the same bytes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise InputError(f"cannot write {what}: {error.strerror}.") from error
