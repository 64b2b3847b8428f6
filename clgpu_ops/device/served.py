"""What the child process and a remote agent share: each call of `Device` as a request of their protocol."""

import math
import os
import struct
import threading
import time
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import count
from typing import Any

from clgpu_ops.device import protocol
from clgpu_ops.device.base import (
    Built,
    Copy,
    Device,
    Fill,
    KernelInfo,
    LocalMemory,
    Memory,
    Pending,
    Program,
    Sampler,
)
from clgpu_ops.device.protocol import Frame, Request
from clgpu_ops.errors import BuildError, DeviceError
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.shapes import Shape

MOST_OUTPUT = 1 << 16  # Bytes that are kept of what kernels print.
_SPIRV_SECONDS, _SPIRV_BYTES_A_SECOND = 20, 4096  # The time for building a module, and more for its size.
_numbers = count(1)


class Numbered:
    """A handle: the number of something in the server. Any thread may drop it, so the next request is what frees it."""

    kernels: dict[str, KernelInfo]  # Of a program.

    def __init__(self, freed: list[int]) -> None:
        self.number = next(_numbers)
        weakref.finalize(self, freed.append, self.number)


class ServedDevice(Device):
    """A device in another process, the server, which starts at the first request and is replaced after a fault."""

    def __init__(self) -> None:
        self._freed: list[int] = []
        self._forget_server()

    @abstractmethod
    def _send(self, request: Frame) -> Pending[Frame]:
        """Gives the reply, or raises the error that it holds. A reply that nobody asks for has its error raised too."""

    @abstractmethod
    def _build(self, program: Program) -> Built: ...

    @abstractmethod
    def _killer(self) -> Callable[[], None]:
        """Starts the server if need be, and gives a function with which another thread can end it."""

    def _forget_server(self) -> None:
        self._built: dict[Program, Built] = {}
        self._suspect = False  # Whether a kernel that may be faulty has run since the last build.
        self._has_variables = self._used_local_memory = False  # Of the kernels that were bound in this server.

    def _request(self, code: Request, numbers: Sequence[int], *blobs: Any) -> Pending[Frame]:
        if self._freed:
            self._send(Frame(Request.FREE, [self._freed.pop() for _ in range(len(self._freed))]))
        return self._send(Frame(code, numbers, blobs))

    def build(self, program: Program, rebuild: bool = False) -> Built:
        if rebuild or program not in self._built:
            with self._watching_spirv(len(program.code)) if program.kind == "spirv" else nullcontext():
                built = self._build(program)
            self._built[program], built.handle.kernels = built, built.kernels
        return self._built[program]

    def _request_build(self, program: Program) -> tuple[Numbered, Pending[Frame]]:
        handle, self._suspect = Numbered(self._freed), False
        numbers = handle.number, protocol.PROGRAMS.index(program.kind)
        return handle, self._request(Request.BUILD, numbers, program.code, *map(os.fsencode, program.options))

    @contextmanager
    def _watching_spirv(self, nbytes: int) -> Iterator[None]:
        """Drivers trust a SPIR-V module. On a damaged one they may crash or never return, which is a `BuildError`."""
        seconds = _SPIRV_SECONDS + nbytes / _SPIRV_BYTES_A_SECOND
        watchdog = threading.Timer(seconds, self._killer())
        begun, generation = time.monotonic(), self.generation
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

    def binary(self, program: Numbered) -> bytes:
        return bytes(self._request(Request.BINARY, [program.number])().blobs[0])

    def allocate(self, memory: Memory) -> Numbered:
        handle = Numbered(self._freed)
        self._request(Request.ALLOCATE, [handle.number, *memory])
        return handle

    def write(self, memory: Numbered, data: Array, offset: int = 0) -> None:
        self._request(Request.WRITE, [memory.number, offset], data.reshape(-1).view(np.uint8))

    def read(self, memory: Numbered, nbytes: int, offset: int = 0, borrow: bool = False) -> Array:
        return self.start_read(memory, nbytes, offset)()

    def start_read(self, memory: Numbered, nbytes: int, offset: int = 0, borrow: bool = False) -> Pending[Array]:
        reply = self._request(Request.READ, [memory.number, nbytes, offset])
        return lambda: np.frombuffer(reply().blobs[0], np.uint8)

    def checksum(self, memory: Numbered, nbytes: int, offset: int = 0) -> int:
        return self.start_checksum(memory, nbytes, offset)()

    def start_checksum(self, memory: Numbered, nbytes: int, offset: int = 0) -> Pending[int]:
        reply = self._request(Request.CHECKSUM, [memory.number, nbytes, offset])
        return lambda: reply().numbers[0]

    def bind(
        self,
        program: Numbered,
        entry: str,
        arguments: Sequence[Any],
        grid: Shape,
        group: Shape | None,
        offset: Shape | None = None,
    ) -> Numbered:
        handle, (kinds, blobs) = Numbered(self._freed), zip(*map(_encode_argument, arguments), strict=True)
        sizes = (size for each in (grid, group, offset) for size in each or [0] * len(grid))
        self._request(Request.BIND, [handle.number, program.number, len(grid), *sizes, *kinds], entry.encode(), *blobs)
        self._has_variables |= program.kernels[entry].may_have_variables
        self._used_local_memory |= program.kernels[entry].uses_local_memory or protocol.LOCAL_MEMORY in kinds
        return handle

    def launch(self, commands: Sequence[Fill | Copy | Numbered], timeout: float | None = None) -> list[float]:
        return self.start_launch(commands, timeout)()

    def start_launch(
        self, commands: Sequence[Fill | Copy | Numbered], timeout: float | None = None
    ) -> Pending[list[float]]:
        self._suspect |= timeout is not None
        words = [word for command in commands for word in _encode_command(command)]
        reply = self._request(Request.LAUNCH, [min(math.ceil((timeout or 0) * 1e6), 2**50), *words])
        return lambda: [ns / 1e6 for ns in reply().numbers]

    def has_leftovers(self, local_memory: bool) -> bool:
        return self._has_variables or (local_memory and self._used_local_memory)

    def take_sanitizer_log(self) -> str:
        """What Oclgrind has found since the last call, if the server runs in it."""
        return ""


def _encode_argument(argument: Numbered | LocalMemory | Sampler | bytes) -> tuple[int, bytes]:
    if isinstance(argument, bytes):
        return protocol.VALUE, argument
    if isinstance(argument, Numbered):
        return protocol.MEMORY, struct.pack("<q", argument.number)
    kind = protocol.LOCAL_MEMORY if isinstance(argument, LocalMemory) else protocol.SAMPLER
    return kind, struct.pack(f"<{len(argument)}q", *argument)


def _encode_command(command: Fill | Copy | Numbered) -> tuple[int, int, int, int]:
    if isinstance(command, Fill):
        return protocol.FILL, command.target.number, command.size, (command.bits + 2**63) % 2**64 - 2**63
    if isinstance(command, Copy):
        return protocol.COPY, command.target.number, command.source.number, 0
    return protocol.KERNEL, command.number, 0, 0
