"""Turns a `Source` into an array: tells what a file is by its content, and says what is wrong with it."""

import io
import mmap
import os
import re
import stat
from math import prod
from typing import IO

import numpy as np

from clgpu_ops.errors import ClopsError, InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import dtype_name, parse_dtype
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.npy import MAGIC, as_array, parse_npy
from clgpu_ops.tensors.output import STANDARD_STREAM
from clgpu_ops.tensors.shapes import show_shape
from clgpu_ops.tensors.sources import KEYS, Source

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_LFS = b"version https://git-lfs"
_BLOCK = 1 << 24


def load(source: Source, warnings: list[str]) -> Array:
    """The array as stored: any numeric type, byte order and memory order. It may be read-only."""
    if source.path is None:
        return _random(source)
    name = source.name
    data = _read(source, source.path)
    head = bytes(data[:64])
    if head.startswith(_LFS):
        raise InputError(f"{name} is a Git LFS pointer, not the tensor. Run 'git lfs pull' to fetch it.")
    if not data and (source.shape is None or 0 not in source.shape):
        raise InputError(f"{name} is empty (0 bytes). Check the step that writes it.")
    if head.startswith(_ZIP):
        data = _member(data, source)
    elif source.key is not None:
        raise InputError(f"{source.path} is not an .npz archive, so it has no members. Remove ':key='.")
    elif not head.startswith(MAGIC):
        return _raw(data, source)
    array = parse_npy(data, name, warnings)
    dtype = dtype_name(array.dtype if source.dtype is None else parse_dtype(source.dtype))
    if source.shape not in (None, array.shape) or dtype != dtype_name(array.dtype):
        raise InputError(
            f"{name} says that it is {show_shape(array.shape)} {dtype_name(array.dtype)}. "
            "Remove ':dtype=' and ':shape=', which describe raw dumps."
        )
    return array


def _random(source: Source) -> Array:
    shape, dtype = source.shape or (), parse_dtype(source.dtype or "float32")
    if dtype.kind != "f" and not (dtype.kind in "iu" and source.distribution.keys):
        raise InputError(
            f"{source.name}: random values are float16, float32 or float64, not {source.dtype}. "
            "For integers, add ':low=' and ':high='."
        )
    working = 16 if source.distribution.keys else 0 if dtype == np.float32 else 4
    require_host_memory(prod(shape) * (working + dtype.itemsize), source.name)
    values = source.distribution.draw(source.seed or 0, prod(shape), dtype, source.name)
    return as_array(values.view(np.uint8).data, dtype, shape, source.name)


def _read(source: Source, path: str) -> memoryview:
    try:
        if path == STANDARD_STREAM and os.isatty(0):
            raise InputError("standard input is a terminal. Pipe a tensor in, or give a file.")
        with open(0 if path == STANDARD_STREAM else path, "rb", closefd=path != STANDARD_STREAM) as stream:
            status = os.fstat(stream.fileno())
            # A map costs no copy, and lets a job be refused unread. Windows cannot replace a mapped file.
            if stat.S_ISREG(status.st_mode) and status.st_size > _BLOCK and os.name == "posix":
                return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))[stream.tell() :]
            return _drain(stream, source.name)
    except FileNotFoundError:
        keys = f" After a name, the known keys are {', '.join(KEYS)}." if re.search(r":\w+=", path) else ""
        raise InputError(f"{path}: no such file.{keys}") from None
    except OSError as error:
        raise InputError(f"cannot read {source.name}: {error.strerror or error}.") from error


def _drain(stream: IO[bytes], name: str) -> memoryview:
    data = bytearray()
    while block := stream.read(_BLOCK):
        data += block
        if len(data) % (8 * _BLOCK) == 0:
            require_host_memory(len(data) // 4, f"reading more of {name}")
    return memoryview(data)


def _member(data: memoryview, source: Source) -> memoryview:
    import zipfile

    try:
        path = source.path or ""
        with zipfile.ZipFile(path if source.file else io.BytesIO(data)) as archive:
            members = {
                info.filename.removesuffix(".npy"): info
                for info in archive.infolist()
                if info.filename.endswith(".npy") and not info.filename.startswith("__MACOSX/")
            }
            if not members:
                raise InputError(f"{path} is a zip archive with no .npy member. Save the tensor with np.save.")
            key = next(iter(members)) if source.key is None and len(members) == 1 else source.key
            if key is None or (member := members.get(key) or members.get(key.removesuffix(".npy"))) is None:
                cause = f"has {len(members)} members" if key is None else f"has no member {key!r}"
                raise InputError(f"{path} {cause}. Add ':key=' and one of: {', '.join(members)}.")
            require_host_memory(member.file_size, source.name)
            with archive.open(member) as stream:
                return _drain(stream, source.name)
    except (ClopsError, MemoryError):
        raise
    except Exception as error:  # Each decompressor has errors of its own.
        raise InputError(f"{source.name} is a truncated or damaged .npz ({error}). Save or copy it again.") from error


def _raw(data: memoryview, source: Source) -> Array:
    name = source.name
    if source.dtype is None and source.shape is None:
        if MAGIC.startswith(bytes(data[: len(MAGIC)])):
            raise InputError(f"{name} is truncated inside its .npy header. Save or copy it again.")
        raise InputError(
            f"{name} is not a .npy or .npz file. If it is a raw dump ({len(data):,} bytes), "
            "describe it, as in dump.bin:dtype=float32:shape=2x5x3x7."
        )
    dtype = parse_dtype(source.dtype or "float32")
    shape = (len(data) // dtype.itemsize,) if source.shape is None else source.shape
    needed = prod(shape) * dtype.itemsize
    # Unlike a header, a typed description can be wrong, so spare bytes are an error.
    if needed != len(data):
        raise InputError(
            f"{name} holds {len(data):,} bytes, and {show_shape(shape)} {dtype_name(dtype)} takes {needed:,}. "
            "Check ':dtype=' and ':shape=', and that the dump is not truncated."
        )
    return as_array(data, dtype, shape, name)
