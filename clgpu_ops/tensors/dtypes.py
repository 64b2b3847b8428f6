"""The element types that clops accepts, and their conversion to a storage precision."""

import warnings
from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import DTYPES, Precision
from clgpu_ops.tensors.shapes import Shape, plural

# NumPy has no bfloat16, and saves the types that stand in for it as two opaque bytes.
BFLOAT16 = np.dtype("V2")
# The smallest magnitude that rounds to infinity in fp16.
FP16_OVERFLOW = 65520.0
CHUNK = 1 << 16

_NAMES = {"fp16": "float16", "fp32": "float32", "fp64": "float64", "float": "float32", "bf16": "bfloat16"}
_REFUSED = {
    "c": "complex numbers. Save the real and imaginary parts as floats",
    "O": "Python objects, which clops never unpickles. Save an array of numbers",
    **dict.fromkeys("SUT", "strings. Save an array of numbers"),
    **dict.fromkeys("Mm", "dates or times. Save an array of numbers"),
}


def parse_dtype(text: str) -> np.dtype[Any]:
    name = _NAMES.get(text.lower(), text)
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy remarks on old spellings, such as "a".
            dtype = BFLOAT16 if name == "bfloat16" else np.dtype(name)
    except (TypeError, ValueError, SyntaxError):
        raise InputError(f"unknown dtype {text!r}. Use one such as float32, float16, bfloat16 or uint8.") from None
    check_dtype(dtype, f"dtype {text}")
    return dtype


@lru_cache(maxsize=64)  # A type works out its name anew each time, which is slow.
def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype == BFLOAT16 or dtype.name == "bfloat16"


def dtype_name(dtype: np.dtype[Any]) -> str:
    return "bfloat16" if is_bfloat16(dtype) else dtype.name


def check_dtype(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind not in "fiub" and not is_bfloat16(dtype):
        what = _REFUSED.get(dtype.kind, f"records or raw bytes ({dtype}). Save one array of numbers")
        raise InputError(f"{name} holds {what}.")


def numeric(array: Array) -> Array:
    """`array`, or its exact float32 values if it is bfloat16."""
    if not is_bfloat16(array.dtype):
        return array
    bits = array.view("<u2").astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32)


def to_bfloat16(array: Array) -> Array:
    """The nearest bfloat16 of each value, with ties to even."""
    values = array.astype(np.float64)
    last_place = np.maximum(np.frexp(values)[1], -125) - 8
    rounded = np.ldexp(np.rint(np.ldexp(values, -last_place)), last_place).astype(np.float32)
    return np.asarray(rounded.view(np.uint32) >> 16, "<u2").view(BFLOAT16)


def from_library(array: Array, name: str, notes: list[str]) -> Array:
    """An array from onnx or safetensors, which use ml_dtypes for what NumPy lacks, in a type that clops accepts."""
    if is_bfloat16(array.dtype):
        return array.view(BFLOAT16)
    if array.dtype.type.__module__ == "ml_dtypes":
        wider = "int8" if "int" in array.dtype.name else "float32"
        notes.append(f"{name} is {array.dtype.name}, and was read as {wider}, which holds each value exactly.")
        return array.astype(wider)
    check_dtype(array.dtype, name)
    return array


def boxes(shape: Shape) -> Iterator[tuple[slice, ...]]:
    """Cuts an array into pieces that fit a CPU's cache, in C order. Each piece keeps the array's rank."""
    if 0 in shape:
        return
    whole = len(shape)
    while whole and prod(shape[whole - 1 :]) <= CHUNK:
        whole -= 1
    rest = tuple(slice(0, size) for size in shape[whole:])
    if not whole:
        yield rest
        return
    size, step = shape[whole - 1], CHUNK // prod(shape[whole:])
    for outer in np.ndindex(shape[: whole - 1]):
        for start in range(0, size, step):
            yield *(slice(i, i + 1) for i in outer), slice(start, min(start + step, size)), *rest


def chunks(array: Array) -> Iterator[tuple[int, Array]]:
    """Flat, numeric pieces of `array` in C order with their offsets, so that temporaries stay small."""
    array, start = np.atleast_1d(array), 0
    for box in boxes(array.shape):
        piece = numeric(array[box]).reshape(-1)
        yield start, piece
        start += piece.size


def default_precision(dtype: np.dtype[Any]) -> Precision:
    return "fp16" if dtype.name == "float16" else "fp32"


def upload_dtype(dtype: np.dtype[Any], wanted: str) -> str:
    """The type in which an array travels to the device, which converts between fp32 and fp16 itself.

    Other types go straight to the one `wanted`: passing through float32 would round twice.
    """
    return dtype.name if dtype.name in DTYPES.values() else wanted


def for_upload(array: Array, precision: Precision, name: str, notes: list[str], warnings: list[str]) -> Array:
    """`array` as contiguous, native floats, with a word on each way in which `precision` changes it."""
    stored = DTYPES[precision]
    changed = overflowed = 0
    if array.dtype.name in DTYPES.values():
        result = np.asarray(array, array.dtype.name, order="C")
        if result.dtype == np.float32 and precision == "fp16":
            overflowed = count_beyond_fp16(result)
    else:
        notes.append(f"{name} is {dtype_name(array.dtype)}, and was converted to {stored}.")
        result = np.empty(array.shape, stored)
        for start, old in chunks(array):
            new = result.reshape(-1)[start : start + old.size]
            with np.errstate(all="ignore"):
                new[:] = old
                overflowed += int(np.count_nonzero(np.isinf(new) & np.isfinite(old)))
                if old.dtype.kind in "iu":
                    changed += int(np.count_nonzero(((new != old) | (new.astype(old.dtype) != old)) & ~np.isinf(new)))
    if changed:
        warnings.append(f"{name}: {plural(changed, 'integer')} changed, being too large for {stored} to hold exactly.")
    if overflowed:
        largest = float(np.finfo(stored).max)
        warnings.append(f"{name}: {plural(overflowed, 'finite value')} became infinite; {stored} ends at {largest:g}.")
    return result


def in_precision(array: Array, precision: Precision, name: str, notes: list[str], warnings: list[str]) -> Array:
    """As `for_upload`, but converted all the way on the host."""
    with np.errstate(all="ignore"):
        return for_upload(array, precision, name, notes, warnings).astype(DTYPES[precision], copy=False)


def count_beyond_fp16(array: Array) -> int:
    """How many finite values would round to infinity in fp16."""
    count = 0
    for _, part in chunks(array):
        if not -FP16_OVERFLOW < float(part.min()) <= float(part.max()) < FP16_OVERFLOW:
            with np.errstate(all="ignore"):
                count += int(np.count_nonzero(np.isfinite(part) & (np.abs(part.astype(float)) >= FP16_OVERFLOW)))
    return count
