"""The .npy format, over bytes and streams. `np.load` and `np.save` fail on pipes and misname their errors."""

import io
import re
import warnings
from math import prod
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import check_dtype, dtype_name, parse_dtype
from clgpu_ops.tensors.output import open_output
from clgpu_ops.tensors.shapes import Shape, check_shape, plural, show_shape

MAGIC = b"\x93NUMPY"
_MAX_HEADER = 1 << 17
_MAX_NUMPY_RANK = 64
_WRITE_SIZE = 1 << 24
# The C++ library cnpy writes a question mark for a type that it does not know, such as a half.
_UNNAMED_TYPE = re.compile(rb".{10,12}\{'descr': '([<>])\?[1248]'", re.DOTALL)


def parse_npy(data: memoryview, name: str, warn: list[str], stated: str | None = None) -> Array:
    """The array in `data`, without a copy. `stated` is its element type, for a header that gives only a size."""
    shape, fortran, dtype, start = _header(data, name)
    if unnamed := _UNNAMED_TYPE.match(bytes(data[:32])):
        dtype = _stated_type(stated, dtype.itemsize, unnamed[1].decode(), name)
    check_dtype(dtype, name)
    needed, held = prod(shape) * dtype.itemsize, len(data) - start
    if held < needed:
        raise InputError(
            f"{name} is truncated: its header claims {show_shape(shape)} {dtype_name(dtype)}, {needed:,} bytes, "
            f"and it holds {held:,}. Save or copy it again."
        )
    if held > needed:
        warn.append(f"{name} has {plural(held - needed, 'trailing byte')} after the array, which clops ignores.")
    return as_array(data[start : start + needed], dtype, shape, name, fortran=fortran)


def _stated_type(stated: str | None, itemsize: int, byte_order: str, name: str) -> np.dtype[Any]:
    if stated is None or parse_dtype(stated).itemsize != itemsize:
        likely = "uint8" if itemsize == 1 else f"float{8 * itemsize}"
        raise InputError(
            f"{name} gives its type only as '{byte_order}?{itemsize}', as cnpy does for one that it does not know. "
            f"Add ':dtype={likely}', or another type of that size."
        )
    return parse_dtype(stated).newbyteorder("<" if byte_order == "<" else ">")


def skip_array(stream: BinaryIO, name: str) -> None:
    """Moves from the start of a .npy file to the end of its array, without reading the values."""
    shape, _, dtype, start = _header(memoryview(stream.read(_MAX_HEADER)), name)
    check_shape(shape)
    stream.seek(min(start + prod(shape) * dtype.itemsize, stream.seek(0, io.SEEK_END)))


def as_array(data: memoryview, dtype: np.dtype[Any], shape: Shape, name: str, fortran: bool = False) -> Array:
    try:
        check_shape(shape)
        return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
    except (InputError, ValueError) as error:
        raise InputError(f"{name}: {error}") from error


def _header(data: memoryview, name: str) -> tuple[Shape, bool, np.dtype[Any], int]:
    stream = io.BytesIO(data[:_MAX_HEADER])
    if unnamed := _UNNAMED_TYPE.match(bytes(data[:32])):
        stream.getbuffer()[unnamed.end(1)] = ord("V")  # Opaque bytes, which NumPy's parser accepts.
    try:
        major, minor = npy_format.read_magic(stream)
        if major not in (1, 2, 3):
            raise InputError(f"{name} is .npy version {major}.{minor}; clops reads versions 1 to 3.")
        # Version 3 differs from 2 only in the encoding of field names, and arrays of numbers have none.
        read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy remarks on headers from Python 2.
            shape, fortran, dtype = read(stream, _MAX_HEADER)
    except InputError:
        raise
    except Exception as error:  # The parser raises many kinds, the tokenizer's among them.
        cause = "is truncated inside its" if str(error).startswith("EOF: reading") else "has a damaged"
        raise InputError(f"{name} {cause} .npy header. Save or copy it again.") from error
    if len(shape) > _MAX_NUMPY_RANK or any(abs(size) >= 2**63 for size in shape):
        raise InputError(f"{name} has a damaged .npy header, whose shape no array can have. Save or copy it again.")
    return tuple(map(int, shape)), fortran, dtype, stream.tell()


def save_npy(path: str, array: Array) -> None:
    array = np.asarray(array, order="C")
    data = array.reshape(-1).view(np.uint8).data
    with open_output(path) as stream:
        npy_format.write_array_header_1_0(stream, npy_format.header_data_from_array_1_0(array))
        for start in range(0, len(data), _WRITE_SIZE):  # In pieces, so that Ctrl-C is seen.
            stream.write(data[start : start + _WRITE_SIZE])
