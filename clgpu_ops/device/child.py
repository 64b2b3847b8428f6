"""The device in a child process, so that a kernel that crashes or hangs cannot take clops with it."""

import json
import math
import os
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from clgpu_ops.device import protocol
from clgpu_ops.device.base import (
    OCLGRIND,
    Built,
    Copy,
    Device,
    DeviceInfo,
    Fill,
    KernelInfo,
    LocalMemory,
    Memory,
    Program,
    Sampler,
)
from clgpu_ops.device.cache import scratch_folder
from clgpu_ops.device.processes import AFTER_FORK, describe_exit, python_command
from clgpu_ops.device.protocol import Frame, Request
from clgpu_ops.errors import BuildError, DeviceError, KernelFault, keyword
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.shapes import Shape

_MOST_OUTPUT = 1 << 16
_SPIRV_SECONDS, _SPIRV_BYTES_A_SECOND = 20, 4096  # The time for building a module, and more for its size.
_numbers = count(1)


class _Handle:
    """The number of something in the child. Any thread may drop it, so the next request is what frees it."""

    def __init__(self, freed: list[int]) -> None:
        self.number = next(_numbers)
        weakref.finalize(self, freed.append, self.number)


class _ProgramHandle(_Handle):
    kernels: dict[str, KernelInfo]


class ChildDevice(Device):
    """The child starts at the first request, and is replaced after a fault. With `sanitize` it runs in Oclgrind."""

    def __init__(self, platform: str, device: str, sanitize: bool = False) -> None:
        self._choice, self._sanitize = (OCLGRIND, "0") if sanitize else (platform, device), sanitize
        self._process: subprocess.Popen[bytes] | None = None
        self._built: dict[Program, Built] = {}
        self._freed: list[int] = []
        self._suspect = False  # Whether a kernel that may be faulty has run since the last build.
        self._has_variables = self._used_local_memory = False  # Of the kernels that were bound in this child.

    @cached_property
    def info(self) -> DeviceInfo:
        return self._start()

    def build(self, program: Program, rebuild: bool = False) -> Built:
        if rebuild or program not in self._built:
            handle, self._suspect = _ProgramHandle(self._freed), False
            numbers = handle.number, protocol.PROGRAMS.index(program.kind)
            with self._watching_spirv(len(program.code)) if program.kind == "spirv" else nullcontext():
                reply = self._ask(Request.BUILD, numbers, program.code, *map(os.fsencode, program.options))
            handle.kernels = {name: KernelInfo(*facts) for name, facts in json.loads(reply.blobs[0]).items()}
            self._built[program] = Built(handle, handle.kernels)
        return self._built[program]

    @contextmanager
    def _watching_spirv(self, nbytes: int) -> Iterator[None]:
        """Drivers trust a SPIR-V module. On a damaged one they may crash or never return, which is a `BuildError`."""
        if self._process is None:
            self.info = self._start()
        seconds, generation = _SPIRV_SECONDS + nbytes / _SPIRV_BYTES_A_SECOND, self.generation
        begun, watchdog = time.monotonic(), threading.Timer(seconds, _kill, [self._process])
        watchdog.start()
        try:
            yield
        except DeviceError as error:
            if self.generation == generation:
                raise
            is_late = time.monotonic() - begun >= seconds
            cause = f"the driver passed the limit of {seconds:.0f} s." if is_late else str(error)
            raise BuildError(f"{cause} The SPIR-V may be damaged: check it with spirv-val.") from None
        finally:
            watchdog.cancel()

    def binary(self, program: _Handle) -> bytes:
        return bytes(self._ask(Request.BINARY, [program.number]).blobs[0])

    def allocate(self, memory: Memory) -> _Handle:
        handle = _Handle(self._freed)
        self._ask(Request.ALLOCATE, [handle.number, *memory])
        return handle

    def write(self, memory: _Handle, data: Array, offset: int = 0) -> None:
        self._ask(Request.WRITE, [memory.number, offset], data.reshape(-1).view(np.uint8))

    def read(self, memory: _Handle, nbytes: int, offset: int = 0, borrow: bool = False) -> Array:
        return np.frombuffer(self._ask(Request.READ, [memory.number, nbytes, offset]).blobs[0], np.uint8)

    def checksum(self, memory: _Handle, nbytes: int, offset: int = 0) -> int:
        return self._ask(Request.CHECKSUM, [memory.number, nbytes, offset]).numbers[0]

    def bind(
        self, program: _ProgramHandle, entry: str, arguments: Sequence[Any], grid: Shape, group: Shape | None
    ) -> _Handle:
        handle, (kinds, blobs) = _Handle(self._freed), zip(*map(_encode_argument, arguments), strict=True)
        numbers = handle.number, program.number, len(grid), *grid, *(group or [0] * len(grid)), *kinds
        self._ask(Request.BIND, numbers, entry.encode(), *blobs)
        self._has_variables |= program.kernels[entry].may_have_variables
        self._used_local_memory |= program.kernels[entry].uses_local_memory or protocol.LOCAL_MEMORY in kinds
        return handle

    def launch(self, commands: Sequence[Fill | Copy | _Handle], timeout: float | None = None) -> list[float]:
        self._suspect |= timeout is not None
        words = [word for command in commands for word in _encode_command(command)]
        return [ns / 1e6 for ns in self._ask(Request.LAUNCH, [math.ceil((timeout or 0) * 1e6), *words]).numbers]

    def has_leftovers(self, local_memory: bool) -> bool:
        # Oclgrind counts its errors for the whole process, and is silent once they reach its limit.
        has_findings = False
        with suppress(OSError):
            has_findings = bool(self._process and self._sanitize and (self._folder / "findings").stat().st_size)
        return has_findings or self._has_variables or (local_memory and self._used_local_memory)

    def take_output(self) -> str:
        return self._take("output", _MOST_OUTPUT)

    def take_sanitizer_log(self) -> str:
        return self._take("findings", -1)

    def restart(self) -> None:
        if self._process:
            self._stop()
            self._process, self._built, self._suspect = None, {}, False
            self._has_variables = self._used_local_memory = False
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
        reply = self._ask(Request.HELLO, [protocol.VERSION], *map(os.fsencode, self._choice))
        return DeviceInfo(**json.loads(reply.blobs[0]))

    def _ask(self, request: Request, numbers: Sequence[int], *blobs: Any) -> Frame:
        """Sends a request and returns its reply, or raises the error that the reply holds."""
        if self._process is None:
            self.info = self._start()
        if os.getpid() != self._owner:
            raise DeviceError(AFTER_FORK)
        if self._freed and request not in (Request.FREE, Request.HELLO):
            self._ask(Request.FREE, [self._freed.pop() for _ in range(len(self._freed))])
        process: Any = self._process
        try:
            protocol.send(process.stdin, Frame(request, numbers, blobs))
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
            return reply
        error = protocol.ERRORS[reply.code - 1](os.fsdecode(bytes(reply.blobs[0])))
        if isinstance(error, KernelFault) or request == Request.HELLO:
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


def _encode_argument(argument: _Handle | LocalMemory | Sampler | bytes) -> tuple[int, bytes]:
    if isinstance(argument, bytes):
        return protocol.VALUE, argument
    if isinstance(argument, _Handle):
        return protocol.MEMORY, struct.pack("<q", argument.number)
    kind = protocol.LOCAL_MEMORY if isinstance(argument, LocalMemory) else protocol.SAMPLER
    return kind, struct.pack(f"<{len(argument)}q", *argument)


def _encode_command(command: Fill | Copy | _Handle) -> tuple[int, int, int, int]:
    if isinstance(command, Fill):
        return protocol.FILL, command.target.number, command.size, (command.bits + 2**63) % 2**64 - 2**63
    if isinstance(command, Copy):
        return protocol.COPY, command.target.number, command.source.number, 0
    return protocol.KERNEL, command.number, 0, 0
