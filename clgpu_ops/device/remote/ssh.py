"""A link through the user's own ssh, with their configuration, keys and host checking."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any

from clgpu_ops.device.remote.link import Ending, Link, last_words
from clgpu_ops.errors import LinkFailure

_EXIT_SECONDS = 2  # For a process whose output has ended.


class ProcessLink(Link):
    """The streams of a process on this machine. It keeps our terminal, on which ssh asks for a password."""

    def __init__(self, name: str, command: Sequence[str]) -> None:
        self.name = name
        self._errors: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        # Ctrl-C is for clops to act on. At Python's prompt it must not cut the link.
        deafen = None if sys.platform == "win32" else partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
        self._process: Any = subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors, preexec_fn=deafen
        )

    def read(self, count: int) -> bytes:
        parts = []
        while count and (part := os.read(self._process.stdout.fileno(), count)):
            parts.append(part)
            count -= len(part)
        return b"".join(parts)

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._process.stdin.fileno(), rest) :]

    def close(self) -> None:
        self._process.terminate()  # Not a kill, so that ssh restores the terminal if it is at a prompt.
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()

    def ending(self) -> Ending:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        return Ending(self._process.returncode, last_words(self._standard_error()))

    def why_not_started(self) -> str:
        return f"the agent does not start on {self.name} ({self.ending()})."

    def _standard_error(self) -> bytes:
        self._errors.seek(0)
        return self._errors.read()


class SshLink(ProcessLink):
    def __init__(self, name: str, user: str | None, host: str, port: str | None) -> None:
        self._options = [*(["-l", user] if user else []), *(["-p", port] if port else [])]
        self._host = host
        try:
            # The login shell may be of any kind, so it is given one plain word. The script comes on standard input.
            super().__init__(name, ["ssh", "-T", *self._options, "--", host, "sh"])
        except OSError as error:
            raise LinkFailure(f"{name} needs ssh on PATH ({error.strerror}). Install OpenSSH's client.") from error

    def why_not_started(self) -> str:
        (status, said), login = self.ending(), shlex.join(["ssh", *self._options, self._host])
        if "Permission denied" in said or "authentication failures" in said:
            return f"{self.name} refused the login ({said}). Check the user and key, until '{login}' logs in."
        if "Host key verification failed" in said:
            return f"ssh does not trust {self.name} ({said}). Check its key with '{login}'."
        if status == 255:
            return f"ssh cannot reach {self.name} ({said or 'it said nothing'}). Check that '{login}' logs in."
        return f"{super().why_not_started()} Check that '{login} sh' starts a shell."
