"""The entry point: finds the command, and turns every failure into a message and an exit status."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import pairwise
from textwrap import TextWrapper
from typing import NoReturn

import click

from clgpu_ops import __version__
from clgpu_ops.cli.files import Files
from clgpu_ops.cli.help import Command, show_and_exit
from clgpu_ops.cli.operators import operator_command
from clgpu_ops.cli.params import QUOTE_HINT, flag
from clgpu_ops.cli.session import Session
from clgpu_ops.errors import InputError, spelling
from clgpu_ops.ops import find_operator, operators
from clgpu_ops.tensors.sources import STDIN_WITH_KEYS

# Each is the function of that name in the module of cli/ that is given.
_TOOLS = {
    "chain": "chain",
    "run": "run",
    "compile": "run",
    "model": "model",
    "compare": "compare",
    "info": "info",
    "pack": "packing",
    "unpack": "packing",
    "test": "suite",
    "bench": "bench",
    "devices": "devices",
}


class _Root(Command, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*operators(), *_TOOLS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _TOOLS:
            tool: click.Command = getattr(import_module(f"clgpu_ops.cli.{_TOOLS[cmd_name]}"), cmd_name)
            return tool
        if kind := find_operator(cmd_name):
            return operator_command(kind)
        if ctx.resilient_parsing or cmd_name.startswith("-"):
            return None
        from difflib import get_close_matches

        close = get_close_matches(cmd_name, self.list_commands(ctx), 1)
        raise InputError(
            f"no command {cmd_name!r}. " + (f"Did you mean {close[0]}?" if close else "See 'clops --help'.")
        )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        families: dict[str, list[str]] = {}
        for name, kind in operators().items():
            families.setdefault(kind.family, []).append(name)
        with formatter.section("Operators"):
            for family, names in families.items():
                start = f"  {family:12}"
                wrapper = TextWrapper(formatter.width, start, " " * len(start), break_on_hyphens=False)
                formatter.write(wrapper.fill(" ".join(names)) + "\n")
        commands = {name: self.get_command(ctx, name) for name in _TOOLS}
        with formatter.section("Tools"):
            formatter.write_dl([(name, c.get_short_help_str(66)) for name, c in commands.items() if c])
        super().format_options(ctx, formatter)


@click.command(
    "clops",
    cls=_Root,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    examples=(
        "scale in.npy --scale 2 --bias 1",
        "transpose photo.npy --format nc4hw4 --precision fp16 -o chw.npy",
        "run my.cl --in x=random:2x5x3x7 --out y --reference ref.py:f --sweep",
        "scale --help",
    ),
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=show_and_exit(lambda ctx: f"clops {__version__}"),
    help="Show the version and exit.",
)
def root() -> None:
    """Run, time and check OpenCL image kernels on .npy tensors."""


def execute(args: Sequence[str], session: Session) -> int:
    """Run one command line, and return its exit status."""
    # A usage error comes before the options are parsed, and must honour these two.
    session.json = "--json" in args
    session.stdout_taken = "-o-" in args or ("-o", "-") in pairwise(args)
    session.args, session.files = args, Files()
    session.remote = os.environ.get("CLOPS_REMOTE", "") if session.suite_remote is None else session.suite_remote
    # click would take standard input with keys, as in -:shape=2x3, for an option.
    words = [STDIN_WITH_KEYS + word[1:] if word.startswith("-:") else word for word in args]
    in_python = spelling.set(flag)
    try:
        return int(root.main(words, "clops", standalone_mode=False, obj=session) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        session.show_usage(error.format_message())
        return error.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "clops"
        message = " ".join(error.format_message().split())
        message += QUOTE_HINT * (command == "clops chain" and isinstance(error, click.NoSuchOption))
        return session.fail(InputError(f"{message} See '{command} --help'."))
    except click.Abort:
        raise KeyboardInterrupt from None
    except Exception as error:
        return session.fail(error)
    finally:
        spelling.reset(in_python)


class _Terminated(BaseException):
    pass


def _terminate(*_: object) -> None:
    raise _Terminated


def _never_free(runner: object) -> None:
    """Shortens the exit. PoCL would free its compiler piece by piece, where the system reclaims it all at once.

    Exit handlers still run, so child processes and temporary files are cleared away as usual.
    """
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(runner))


def main() -> NoReturn:
    if sys.stderr is None:  # Then print() would fall back on standard output.
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _terminate)
    session = Session()
    try:
        status = execute(sys.argv[1:], session)
        for runner in session.runners.values():
            _never_free(runner)
        sys.exit(status)
    except (KeyboardInterrupt, _Terminated) as stop:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        status = 130 if isinstance(stop, KeyboardInterrupt) else 128 + signal.SIGTERM
        session.error("interrupted", status)
        import_module("clgpu_ops.device.cache").remove_scratch()
        os._exit(status)  # An orderly exit would wait for the kernels still running.
