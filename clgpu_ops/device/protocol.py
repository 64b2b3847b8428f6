"""The frames in which a device is served over a pair of byte streams. docs/internals.md defines them."""

import math
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import IO, Any, Final, NamedTuple

from clgpu_ops.errors import BuildError, DeviceError, InputError, KernelFault, KernelTimeout
from clgpu_ops.tensors.arrays import np

VERSION: Final = 2


class Request(IntEnum):
    HELLO, BUILD, BINARY, ALLOCATE, WRITE, READ, BIND, LAUNCH, FREE, CHECKSUM = range(1, 11)
    READ_IF_CHANGED, WRITE_STASHED = range(11, 13)  # These save a link's time, so only the agent has them.


# A reply's code is its error's place in this list, counted from 1. Its one blob is the message.
ERRORS = (KernelTimeout, KernelFault, InputError, BuildError, DeviceError, MemoryError, RuntimeError)
# The kinds of program, of kernel argument and of command.
PROGRAMS: Final = ("source", "binary", "spirv", "own source")
VALUE, MEMORY, LOCAL_MEMORY, SAMPLER = range(4)
KERNEL, FILL, COPY = range(3)

_HEADER = struct.Struct("<III")
_LARGE = 1 << 22


class Frame(NamedTuple):
    code: int
    numbers: Sequence[int] = ()
    blobs: Sequence[Any] = ()  # Bytes, or contiguous arrays.


def write(stream: Any, frame: Frame) -> None:
    counts, lengths = (len(frame.numbers), len(frame.blobs)), [memoryview(blob).nbytes for blob in frame.blobs]
    stream.write(_HEADER.pack(frame.code, *counts) + struct.pack("<{}q{}Q".format(*counts), *frame.numbers, *lengths))
    stream.writelines(frame.blobs)


def send(stream: IO[bytes], frame: Frame) -> None:
    write(stream, frame)
    stream.flush()


def receive(stream: Any, most_bytes: float = math.inf) -> Frame:
    """Raises `EOFError` if the other side has gone, even in mid-frame, and `OverflowError` for too large a frame."""

    def take(nbytes: int) -> Any:
        nonlocal most_bytes
        if (most_bytes := most_bytes - nbytes) < 0:
            raise OverflowError
        # NumPy's memory needs no clearing, and has huge pages.
        data = np.empty(nbytes, np.uint8).data if nbytes >= _LARGE else bytearray(nbytes)
        if stream.readinto(data) != nbytes:
            raise EOFError
        return data

    code, numbers, blobs = _HEADER.unpack(take(_HEADER.size))
    words = struct.unpack(f"<{numbers}q{blobs}Q", take(8 * (numbers + blobs)))
    return Frame(code, words[:numbers], [take(length) for length in words[numbers:]])
