"""The process that Clang runs in, so that a source can neither hang clops nor take all its memory."""

import faulthandler
import os
import pickle
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from typing import Any

from clgpu_ops.device.processes import describe_exit, python_command
from clgpu_ops.errors import DeviceError, InputError

MOST_SECONDS = 8
MOST_BYTES = 1 << 30


class ClangProcess:
    """It starts when first needed, and again after a failure or a fork. Calls from several threads take turns."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = os.getpid()

    def start(self) -> Any:
        """Returns at once, so that Clang can load while the driver does."""
        with self._lock:
            if self._process is None or self._owner != os.getpid() or self._process.poll() is not None:
                self._owner = os.getpid()
                self._process = subprocess.Popen(
                    python_command(__name__),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,  # Ctrl-C reaches only clops.
                )
                self._stop = weakref.finalize(self, _end, self._process, self._owner)
            return self._process

    def call(self, path: str, function: str, *arguments: object) -> Any:
        """The result of a function of `answers`. `path` names the user's file in an error."""
        with self._lock:
            process = self.start()
            try:
                pickle.dump((os.getcwd(), function, arguments), process.stdin)
                process.stdin.flush()
                result = pickle.load(process.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                result = MemoryError(describe_exit(process.wait()))
            except BaseException:  # Such as Ctrl-C. The next reply would be this request's.
                self._stop()
                raise
            if isinstance(result, Exception):
                self._stop()
        if isinstance(result, MemoryError | RecursionError):
            raise InputError(
                f"{path} passes the limits for reading a kernel, {MOST_SECONDS} s and {MOST_BYTES >> 30} GiB. "
                "Look for a macro, an include or a nesting that grows without end."
            )
        if isinstance(result, Exception):
            raise result
        return result


def _end(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:  # A forked copy of clops leaves it alone.
        with suppress(OSError), process:
            process.kill()


def _limit_memory() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError):  # A lower limit is in force already.
            resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))


def _serve() -> None:
    failure = None
    try:
        from clgpu_ops.kernels.syntax import answers
    except Exception as error:
        failure = DeviceError(f"Clang, which reads kernels, does not load ({error}). Reinstall the libclang package.")
    _limit_memory()
    while True:
        folder, function, arguments = pickle.load(sys.stdin.buffer)
        # This timer needs no help from the interpreter, so it ends the process while Clang is at work.
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
        try:
            os.chdir(folder)
            result = failure or getattr(answers, function)(*arguments)
        except Exception as error:
            result = error
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
