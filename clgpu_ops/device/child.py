"""The device in a child process, so that a kernel that crashes or hangs cannot take clops with it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from clgpu_ops.device import protocol
from clgpu_ops.device.base import OCLGRIND, Built, DeviceInfo, KernelInfo, Pending, Program, ready
from clgpu_ops.device.cache import scratch_folder
from clgpu_ops.device.processes import AFTER_FORK, describe_exit, python_command
from clgpu_ops.device.protocol import Frame, Request
from clgpu_ops.device.served import MOST_OUTPUT, ServedDevice
from clgpu_ops.errors import DeviceError, KernelFault, keyword


class ChildDevice(ServedDevice):
    """Each request waits for its reply. With `sanitize` the child runs in Oclgrind."""

    def __init__(self, platform: str, device: str, sanitize: bool = False) -> None:
        super().__init__()
        self._choice, self._sanitize = (OCLGRIND, "0") if sanitize else (platform, device), sanitize
        self._process: subprocess.Popen[bytes] | None = None

    @cached_property
    def info(self) -> DeviceInfo:
        return self._start()

    def _build(self, program: Program) -> Built:
        handle, reply = self._request_build(program)
        return Built(handle, {name: KernelInfo(*facts) for name, facts in json.loads(bytes(reply().blobs[0])).items()})

    def _killer(self) -> Callable[[], None]:
        return partial(_kill, self._running())

    def has_leftovers(self, local_memory: bool) -> bool:
        # Oclgrind counts its errors for the whole process, and is silent once they reach its limit.
        has_findings = False
        with suppress(OSError):
            has_findings = bool(self._process and self._sanitize and (self._folder / "findings").stat().st_size)
        return has_findings or super().has_leftovers(local_memory)

    def take_output(self) -> str:
        return self._take("output", MOST_OUTPUT)

    def take_sanitizer_log(self) -> str:
        return self._take("findings", -1)

    def restart(self) -> None:
        if self._process:
            self._stop()
            self._process = None
            self._forget_server()
            self.generation += 1

    def _start(self) -> DeviceInfo:
        command = python_command("clgpu_ops.device.server")
        if self._sanitize and not shutil.which("oclgrind"):
            raise DeviceError(f"{keyword('sanitize')} needs Oclgrind on PATH. Install it: 'apt install oclgrind'.")
        self._folder, self._owner = Path(tempfile.mkdtemp(dir=scratch_folder())), os.getpid()
        self._taken: dict[str, int] = {}
        if self._sanitize:
            limits = ["--global-mem-size", str(1 << 30), "--local-mem-size", str(1 << 20), "--max-errors", "2000"]
            command = ["oclgrind", "--data-races", "--log", str(self._folder / "findings"), *limits, *command]
        with open(self._folder / "output", "wb") as output:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                env={**os.environ, "TMPDIR": str(self._folder)},
                start_new_session=True,  # Ctrl-C reaches only clops, which then stops the child.
            )
        self._stop = weakref.finalize(self, _end_child, self._process, self._folder, self._owner)
        reply = self._send(Frame(Request.HELLO, [protocol.VERSION], list(map(os.fsencode, self._choice))))()
        return DeviceInfo(**json.loads(reply.blobs[0]))

    def _running(self) -> Any:
        if self._process is None:
            self.info = self._start()
        return self._process

    def _send(self, request: Frame) -> Pending[Frame]:
        process = self._running()
        if os.getpid() != self._owner:
            raise DeviceError(AFTER_FORK)
        try:
            protocol.send(process.stdin, request)
            reply = protocol.receive(process.stdout)
        except (EOFError, OSError):
            how, said = describe_exit(process.wait()), self.take_output().strip().splitlines()[:1]
            crash = DeviceError(f"the driver crashed ({': '.join([how, *said])}).")
            fault = KernelFault(f"crashed ({how})") if self._suspect else crash
            self.restart()
            raise fault from None
        except BaseException:  # Such as Ctrl-C. The next reply would be this request's.
            self.restart()
            raise
        if not reply.code:
            return ready(reply)
        error = protocol.ERRORS[reply.code - 1](os.fsdecode(bytes(reply.blobs[0])))
        if isinstance(error, KernelFault) or request.code == Request.HELLO:
            self.restart()
        raise error

    def _take(self, name: str, most: int) -> str:
        """What the child has added to one of its files."""
        with suppress(OSError), open(self._folder / name, "rb") as stream:
            stream.seek(self._taken.get(name, 0))
            text = stream.read(most)
            self._taken[name] = stream.seek(0, os.SEEK_END)
            return text.decode(errors="replace")
        return ""


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """Ends the child with the tools that its driver has started, which are in its process group."""
    if sys.platform == "win32":
        process.kill()
    elif process.returncode is None:  # Once it has been waited for, its number may be another's.
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)


def _end_child(process: "subprocess.Popen[bytes]", folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked copy of clops leaves it alone.
        with suppress(OSError), process:
            _kill(process)
        shutil.rmtree(folder, ignore_errors=True)
