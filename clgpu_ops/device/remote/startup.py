"""Turns a shell on the target into the agent, which it first builds and copies there if need be.

That is a short talk with start.sh, over the link that the agent then takes over. So there is only one login.
"""

import hashlib
import os
import secrets
import shlex
import threading
from contextlib import suppress
from pathlib import Path

from clgpu_ops.device.remote import libraries
from clgpu_ops.device.remote.link import Link
from clgpu_ops.device.remote.toolchain import TARGETS, agent_for, cached_agent
from clgpu_ops.errors import InputError, LinkFailure

AGENT_PATIENCE_SECONDS = 30  # It ends after so long with no sign of us, as when a cable is pulled.
_LOGIN_SECONDS, _STEP_SECONDS = 120, 30  # A login may wait for a password.
_MOST_BANNER = 1 << 18
_CANNOT_EXECUTE = 126  # A shell's exit status.
_ANOTHER_FOLDER = "Give another folder there in CLOPS_REMOTE_DIR."


def start_agent(link: Link) -> None:
    """After this the link carries the agent's packets."""
    shell = _Shell(link)
    word, detail = shell.ask(_script(shell.token), _LOGIN_SECONDS)
    if target := next((each for each in TARGETS if (word, detail) == ("missing", each.name)), None):
        agent = agent_for(target)
        word, detail = shell.ask(f"start {_hash(agent)}; install {_hash(agent)} {len(agent)}\n".encode())
        if word == "send":
            word, detail = shell.ask(agent)
    if word != "running":
        raise LinkFailure(_explained(link, word, detail))


def _explained(link: Link, word: str, detail: str) -> str:
    if word == "unsupported":
        return f"{link.name} is {detail}. Use a target with Android or glibc Linux, on arm64 or x86-64."
    if word == "no-folder":
        cause = link.ending().said or "it is not yours"
        return f"{link.name} cannot have the folder {detail} ({cause}). {_ANOTHER_FOLDER}"
    if word == "not-copied":
        cause = link.ending().said or "the disk is full, or dd or sha1sum is missing"
        return f"the agent did not arrive whole in {detail} on {link.name} ({cause}). {_ANOTHER_FOLDER}"
    status, said = link.ending()
    if status == _CANNOT_EXECUTE:
        return f"{link.name} cannot execute programs in the agent's folder ({said}). {_ANOTHER_FOLDER}"
    return link.why_not_started()


def _hash(agent: bytes) -> str:
    return hashlib.sha1(agent, usedforsecurity=False).hexdigest()  # Android 7 has no sha256sum.


def _script(token: str) -> bytes:
    """start.sh with its settings. The braces have the shell read it all before any of it runs."""
    base = os.environ.get("CLOPS_REMOTE_DIR", "")
    if base and not base.startswith("/"):
        raise InputError(f"CLOPS_REMOTE_DIR is {base!r}. Give a whole path on the target, starting with /.")
    tests = [
        shlex.join(["is_target", each.name, each.cpu, each.loader, _hash(agent) if agent else ""])
        for each, agent in zip(TARGETS, map(cached_agent, TARGETS), strict=True)
    ]
    arguments = f'"$token running" {AGENT_PATIENCE_SECONDS} "$folder" {shlex.join(libraries.candidates())}'
    lines = [
        "{",
        f"token={token} base={shlex.quote(base)}",
        f"find_target() {{ {'; '.join(tests)}; }}",
        f'run_agent() {{ exec "$1" {arguments}; }}',
        Path(__file__).with_name("start.sh").read_text("utf-8"),
        "begin; }\n",
    ]
    return os.fsencode("\n".join(lines))


class _Shell:
    def __init__(self, link: Link) -> None:
        self._link, self.token = link, f"clops-{secrets.token_hex(8)}"

    def ask(self, data: bytes, seconds: float = _STEP_SECONDS) -> tuple[str, str]:
        """Sends `data`, and gives the first word and the rest of the next message. Both are empty if the link ends."""
        is_late = threading.Event()

        def give_up() -> None:
            is_late.set()
            self._link.close()

        watchdog = threading.Timer(seconds, give_up)
        watchdog.start()
        try:
            with suppress(OSError):  # Then its last words are still to be read.
                self._link.write(data)
            message = self._next_message()
            if is_late.is_set():
                raise LinkFailure(f"{self._link.name} did not answer in {seconds} s. Check that it gives a shell.")
        finally:
            watchdog.cancel()
        word, _, rest = message.partition(" ")
        return word, rest

    def _next_message(self) -> str:
        """It reads byte by byte, since what follows the last message is not text."""
        line, start = bytearray(), f"{self.token} ".encode()
        for _ in range(_MOST_BANNER):
            if not (byte := self._link.read(1)):
                return ""
            if byte != b"\n":
                line += byte
            elif line.startswith(start):
                return line[len(start) :].decode(errors="replace")
            else:
                line.clear()
        raise LinkFailure(f"{self._link.name} prints without end at login. Have its start-up files keep quiet.")
