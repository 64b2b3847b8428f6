"""Starting child processes, and telling how they ended."""

import signal
import sys
from contextlib import suppress
from pathlib import Path

AFTER_FORK = "OpenCL does not survive a fork. Start worker processes with multiprocessing's 'spawn'."


def python_command(module: str) -> list[str]:
    """Runs `module` of this very copy of the package, whatever the current folder holds."""
    start = "import runpy, sys; sys.path.append(sys.argv.pop(1)); runpy.run_module(sys.argv.pop(1), {}, '__main__')"
    return [sys.executable, "-P", "-c", start, str(Path(__file__).parents[2]), module]


def describe_exit(status: int) -> str:
    """How a child process ended."""
    with suppress(ValueError):
        return signal.Signals(-status).name
    return f"exit status {status}"
