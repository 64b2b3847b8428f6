"""Readies a file for a comparison. What it leaves open, its shape or its element type, comes from the other side."""

from math import prod

import numpy as np

from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import chunks
from clgpu_ops.tensors.kinds import Kind
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.loaded import Loaded
from clgpu_ops.tensors.shapes import Shape, show_shape


def matched_pair(actual: Loaded, expected: Loaded, order: Order, notes: list[str]) -> tuple[Array, Array]:
    """Two files' arrays, to be compared. If both shapes are open, the one with more axes holds, or else `actual`'s."""
    a, e = actual.array(order), expected.array(order)
    actual_yields = _has_open_shape(actual) and (not _has_open_shape(expected) or e.ndim > a.ndim)
    shape = e.shape if actual_yields else a.shape
    return _matched(actual, a, shape, e.dtype.name, notes), _matched(expected, e, shape, a.dtype.name, notes)


def matched_golden(golden: Loaded, shape: Shape, dtype: str, order: Order, notes: list[str]) -> Array:
    """A file's array, to be compared with an output of that shape, element type and axis order."""
    return _matched(golden, golden.array(order), shape, dtype, notes)


def _matched(file: Loaded, array: Array, shape: Shape, other_dtype: str, notes: list[str]) -> Array:
    name = file.source.name
    if _has_open_shape(file) and array.shape != shape and array.size == prod(shape):
        own = f"{array.shape[0]:,} rows of {array.shape[1]:,}" if array.ndim == 2 else "one axis"
        notes.append(f"{name} has {own}, and took the other side's shape, {show_shape(shape)}.")
        array = array.reshape(shape)
    # The tolerance of float64 is finer than the six digits of most dumps.
    is_untyped = file.kind is Kind.TEXT and file.source.dtype is None and array.dtype.kind == "f"
    if is_untyped and "float" in other_dtype and _is_printed_float32(array):
        if other_dtype not in ("float32", "float16", "bfloat16"):
            notes.append(f"{name} has only the digits of float32, and is compared as that. ':dtype=' sets its type.")
        return array.astype(np.float32)
    return array


def _has_open_shape(file: Loaded) -> bool:
    is_dump = file.kind is Kind.TEXT or (file.kind is not Kind.RANDOM and file.stored.ndim == 1)
    return is_dump and file.source.shape is None


def _is_printed_float32(array: Array) -> bool:
    """Whether each value is a float32, written in full or rounded to six or more digits."""
    with np.errstate(all="ignore"):
        for _, values in chunks(array):
            error = np.abs(values.astype(np.float32) - values)
            is_subnormal = (np.abs(values) < np.finfo(np.float32).tiny) & (error < np.abs(values))
            left = (error > 1e-15 * np.abs(values)) & ~is_subnormal
            values, error = values[left], error[left]
            first_digit = np.floor(np.log10(np.abs(values)))
            for digits in range(6, 16):
                last_digit = 10.0 ** (first_digit + 1 - digits)
                steps = values / last_digit
                left = (np.abs(steps - np.rint(steps)) > 1e-15 * np.abs(steps)) | (error > 0.501 * last_digit)
                values, error, first_digit = values[left], error[left], first_digit[left]
            if values.size:
                return False
    return True
