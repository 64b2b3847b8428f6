"""The child process's main loop: pickled calls in on standard input, pickled answers out."""

import ctypes
import os
import pickle
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from clgpu_ops.errors import ClopsError


def _outlive_nobody(parent: int) -> None:
    """Ends this process if clops is killed outright while a kernel spins."""
    if sys.platform == "linux":
        import resource

        ctypes.CDLL(None).prctl(1, 9)  # PR_SET_PDEATHSIG, SIGKILL: works even while a driver holds the GIL.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    # Standard output is left to the kernel's printf, which the parent reads with standard error.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _outlive_nobody(os.getppid())

    def send(kind: str, value: Any) -> None:
        pickle.dump((kind, value), answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()

    host = None
    with suppress(EOFError):
        while True:
            choice, method, arguments = pickle.load(sys.stdin.buffer)
            try:
                from clgpu_ops.device.driver import driver_errors
                from clgpu_ops.runtime.user_kernel import Host

                with driver_errors():
                    host = host or Host(choice[0], choice[1], lambda running: send("clock", running))
                    send("result", getattr(host, method)(*arguments))
            except (ClopsError, MemoryError) as error:
                send("error", error if isinstance(error, ClopsError) else MemoryError(str(error)))
            except Exception as error:
                send("error", RuntimeError(f"in the child process: {error!r}"))


if __name__ == "__main__":
    main()
