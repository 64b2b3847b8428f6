"""The child process: serves this machine's device on standard input and output."""

import ctypes
import json
import os
import signal
import struct
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from clgpu_ops.device import protocol
from clgpu_ops.device.base import Copy, Device, Fill, Handle, LocalMemory, Memory, Program, Sampler
from clgpu_ops.device.protocol import Frame, Request
from clgpu_ops.errors import DeviceError
from clgpu_ops.tensors.arrays import np

_C_LIBRARY = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)


class DeviceServer:
    """Answers each request by calling the `Device` method of the same name."""

    def __init__(self) -> None:
        self._handles: dict[int, Handle] = {}

    def answer(self, request: Frame) -> Frame:
        handles, blobs = self._handles, request.blobs
        match request.code, *request.numbers:
            case Request.HELLO, protocol.VERSION:
                from clgpu_ops.device.local import LocalDevice  # Here, so that a failure to load becomes a reply.

                self._device: Device = LocalDevice(*(os.fsdecode(bytes(blob)) for blob in blobs))
                return Frame(0, [protocol.VERSION], [json.dumps(asdict(self._device.info)).encode()])
            case Request.BUILD, new, kind:
                options = tuple(os.fsdecode(bytes(blob)) for blob in blobs[1:])
                program = Program(protocol.PROGRAMS[kind], bytes(blobs[0]), options)
                handles[new], kernels = self._device.build(program, rebuild=True)  # The client has the cache.
                return Frame(0, [], [json.dumps(kernels).encode()])
            case Request.BINARY, handle:
                return Frame(0, [], [self._device.binary(handles[handle])])
            case Request.ALLOCATE, new, *memory:
                handles[new] = self._device.allocate(Memory(*memory))
            case Request.WRITE, handle, offset:
                self._device.write(handles[handle], np.frombuffer(blobs[0], np.uint8), offset)
            case Request.READ, handle, nbytes, offset:
                return Frame(0, [], [self._device.read(handles[handle], nbytes, offset, borrow=True)])
            case Request.CHECKSUM, handle, nbytes, offset:
                return Frame(0, [self._device.checksum(handles[handle], nbytes, offset)])
            case Request.BIND, new, built, rank, *rest:
                grid, *others = (tuple(rest[start : start + rank]) for start in range(0, 3 * rank, rank))
                group, first = (each if any(each) else None for each in others)
                arguments = list(map(self._argument, rest[3 * rank :], blobs[1:]))
                handles[new] = self._device.bind(handles[built], blobs[0].decode(), arguments, grid, group, first)
            case Request.LAUNCH, timeout_us, *words:
                commands = [self._command(*words[start : start + 4]) for start in range(0, len(words), 4)]
                times = self._device.launch(commands, timeout_us / 1e6 or None)
                _flush_printf()
                return Frame(0, [round(ms * 1e6) for ms in times])
            case Request.FREE, *freed:
                for handle in freed:
                    handles.pop(handle, None)
            case _:
                raise DeviceError(f"the child process does not know request {request.code}. Reinstall clops.")
        return Frame(0)

    def _argument(self, kind: int, data: bytearray) -> Any:
        if kind == protocol.VALUE:
            return bytes(data)
        words = struct.unpack(f"<{len(data) // 8}q", data)
        if kind == protocol.MEMORY:
            return self._handles[words[0]]
        return LocalMemory(*words) if kind == protocol.LOCAL_MEMORY else Sampler(*words)

    def _command(self, kind: int, handle: int, first: int, second: int) -> Any:
        if kind == protocol.FILL:
            return Fill(self._handles[handle], first, second % 2**64)
        return Copy(self._handles[handle], self._handles[first]) if kind == protocol.COPY else self._handles[handle]


def _flush_printf() -> None:
    """Intel's runtime prints through C's standard output, which holds text back when that is a file."""
    _C_LIBRARY.fflush(None)


def _exit_with_parent(parent: int) -> None:
    """Ends this process if clops is killed while a kernel spins. It watches the process, not the starting thread."""
    while os.getppid() == parent:
        time.sleep(0.2)
    if sys.platform != "win32" and os.getsid(0) == os.getpid():
        os.killpg(0, signal.SIGKILL)  # With the tools that the driver has started.
    os._exit(1)


def main() -> None:
    # Standard output is left to the kernel's printf, which the parent reads with standard error.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    server = DeviceServer()
    with suppress(EOFError, BrokenPipeError):
        while True:
            request = protocol.receive(sys.stdin.buffer)
            try:
                reply = server.answer(request)
            except Exception as error:
                known = error if isinstance(error, protocol.ERRORS) else RuntimeError(f"in the child: {error!r}")
                code = next(code for code, kind in enumerate(protocol.ERRORS, 1) if isinstance(known, kind))
                reply = Frame(code, [], [os.fsencode(str(known))])
            protocol.send(replies, reply)
    os._exit(0)  # An orderly exit would wait for a kernel that still runs.


if __name__ == "__main__":
    main()
