"""The bytes of an input file or stream."""

import mmap
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import IO

import numpy as np

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.output import STANDARD_STREAM
from clgpu_ops.tensors.sources import KEYS, Source

HEAD_SIZE = 8192
_BLOCK = 1 << 24


class FileBytes:
    """A file's `head` and `size`, which tell its kind. The rest is read on demand; a stream is read at once."""

    def __init__(self, source: Source) -> None:
        self._path, self._streamed = source.path or "", None
        self.name = "standard input" if self._path == STANDARD_STREAM else self._path
        self.file = source.file  # None for a stream.
        with self._opened() as stream:
            self.size = _regular_size(stream)
            if self.file and self.size:
                self.head = stream.read(HEAD_SIZE)
            else:
                self._streamed = _read_rest(stream, self.name)
                self.head, self.size = bytes(self._streamed[:HEAD_SIZE]), len(self._streamed)

    @property
    def suffix(self) -> str:
        return os.path.splitext(self._path)[1].lower()

    def read(self) -> memoryview:
        if self._streamed is not None:
            return self._streamed
        with self._opened() as stream:
            return _read_rest(stream, self.name)

    @contextmanager
    def _opened(self) -> Iterator[BufferedReader]:
        path = self._path
        try:
            if path == STANDARD_STREAM and os.isatty(0):
                raise InputError("standard input is a terminal. Pipe a tensor in, or give a file.")
            with open(0 if path == STANDARD_STREAM else path, "rb", closefd=path != STANDARD_STREAM) as stream:
                yield stream
        except FileNotFoundError:
            keys = f" After a name, the known keys are {', '.join(KEYS)}." if re.search(r":\w+=", path) else ""
            raise InputError(f"{path}: no such file.{keys}") from None
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror or error}.") from error


def _regular_size(stream: BufferedReader) -> int:
    """0 for a pipe or a device."""
    status = os.fstat(stream.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def _read_rest(stream: BufferedReader, name: str) -> memoryview:
    size = _regular_size(stream)
    # A map costs no copy, and lets a job be refused unread. Windows cannot replace a mapped file.
    if size > _BLOCK and os.name == "posix":
        return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))[stream.tell() :]
    if not size:
        return _drain(stream, name)
    require_host_memory(size, name)
    data = np.empty(size, np.uint8).data
    return data[: stream.readinto(data)]


def read_known_size(stream: IO[bytes], size: int, name: str) -> memoryview:
    """Reads a stream that yields at most `size` bytes, such as a member of a zip archive."""
    require_host_memory(size, name)
    return memoryview(stream.read()) if size <= _BLOCK else _drain(stream, name)


def _drain(stream: IO[bytes], name: str) -> memoryview:
    data = bytearray()
    while block := stream.read(_BLOCK):
        data += block
        if len(data) % (8 * _BLOCK) == 0:
            require_host_memory(len(data) // 4, f"reading more of {name}")
    return memoryview(data)
