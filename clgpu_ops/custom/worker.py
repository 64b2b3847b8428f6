"""The child process in which users' kernels run, so that a crash or a hang cannot take clops with it.

One child serves many launches, and is replaced after a fault.
"""

import os
import pickle
import queue
import shutil
import subprocess
import tempfile
import threading
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from clgpu_ops.device.cache import scratch_folder
from clgpu_ops.device.processes import describe_exit, python_command
from clgpu_ops.errors import DeviceError, KernelFault
from clgpu_ops.runtime.messages import Built, Code, DeviceFacts, Request, Response

_MOST_OUTPUT = 1 << 16


class Worker:
    def __init__(self, platform: str | None, device: str | None, sanitize: bool) -> None:
        self.sanitize = sanitize
        self._choice = ("Oclgrind", "0") if sanitize else (platform, device)
        self._process: subprocess.Popen[bytes] | None = None
        self._read: dict[str, int] = {}
        self.printed = ""  # By the kernel, in the last launch.
        self.findings = ""  # Oclgrind's log of the last launch.

    def device(self) -> DeviceFacts:
        facts: DeviceFacts = self._call("facts")
        return facts

    def build(self, code: Code) -> Built:
        built: Built = self._call("build", code)
        return built

    def binary(self, code: Code) -> bytes:
        return bytes(self._call("binary", code))

    @cached_property
    def copy_bandwidth(self) -> float | None:
        speed: float | None = None if self.sanitize else self._call("copy_bandwidth")
        return speed

    def launch(self, request: Request, timeout: float) -> Response:
        response: Response = self._call("launch", request, timeout=timeout)
        if response.overruns:
            self.stop()  # The write may have reached past the guard.
        return response

    def stop(self) -> None:
        if self._process is None:
            return
        process, self._process = self._process, None
        process.kill()
        process.wait()
        with suppress(OSError):
            process.stdin.close()  # type: ignore[union-attr]
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self) -> subprocess.Popen[bytes]:
        command = python_command("clgpu_ops.custom.child")
        if self.sanitize and not shutil.which("oclgrind"):
            raise DeviceError("--sanitize needs Oclgrind, which is not on PATH. Install it: 'apt install oclgrind'.")
        self._folder = Path(tempfile.mkdtemp(dir=scratch_folder()))
        self._read = {}
        if self.sanitize:
            limits = ["--global-mem-size", str(1 << 30), "--max-errors", "2000"]
            command = ["oclgrind", "--data-races", "--log", str(self._folder / "findings"), *limits, *command]
        with open(self._folder / "output", "wb") as output:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                env={**os.environ, "TMPDIR": str(self._folder)},
                start_new_session=True,  # Ctrl-C reaches only clops, which then stops the child.
            )
        self._answers: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=_listen, args=(process.stdout, self._answers), daemon=True).start()
        return process

    def _call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        process = self._process = self._process or self._start()
        assert process.stdin is not None
        with suppress(BrokenPipeError):
            pickle.dump((self._choice, method, arguments), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
        value: Any = False
        kind, launched = "clock", False
        while kind == "clock":
            try:
                kind, value = self._answers.get(timeout=timeout if value else None)
                launched |= kind == "clock"
            except queue.Empty:
                kind, value = "error", KernelFault(f"ran past the time limit of {timeout:g} s")
        self.printed, self.findings = self._news("output"), self._news("findings")
        if kind == "result":
            return value
        if kind == "ended":
            how = describe_exit(process.wait())
            said = "".join(f": {line}" for line in self.printed.strip().splitlines()[:1])
            value = KernelFault(f"crashed ({how})") if launched else DeviceError(f"the driver crashed ({how}{said}).")
        if kind == "ended" or launched:
            self.stop()
        raise value

    def _news(self, name: str) -> str:
        """What the child has added to one of its files."""
        with suppress(OSError), open(self._folder / name, "rb") as stream:
            stream.seek(self._read.get(name, 0))
            text = stream.read(_MOST_OUTPUT if name == "output" else -1)
            self._read[name] = stream.seek(0, os.SEEK_END)
            return text.decode(errors="replace")
        return ""


def _listen(stream: IO[bytes], answers: queue.SimpleQueue[tuple[str, Any]]) -> None:
    with stream, suppress(Exception):  # A dying child can leave half a message.
        while True:
            answers.put(pickle.load(stream))
    answers.put(("ended", None))
