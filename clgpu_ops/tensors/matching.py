"""Readies a file for a comparison. What it leaves open, its shape or its element type, comes from the other side."""

from math import prod

import numpy as np

from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import chunks
from clgpu_ops.tensors.kinds import Kind
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.loaded import Loaded
from clgpu_ops.tensors.shapes import Shape, show_shape
from clgpu_ops.tensors.types import TensorType


def matched_pair(
    actual: Loaded, expected: Loaded, order: Order, has_tolerance: bool, notes: list[str]
) -> tuple[Array, Array]:
    """Two files' arrays, to be compared. If both shapes are open, the one with more axes holds, or else `actual`'s."""
    a, e = actual.array(order), expected.array(order)
    actual_yields = has_open_shape(actual) and (not has_open_shape(expected) or e.ndim > a.ndim)
    shape = e.shape if actual_yields else a.shape
    return (
        _typed(actual, _shaped(actual, a, shape, notes), e.dtype.name, has_tolerance, notes),
        _typed(expected, _shaped(expected, e, shape, notes), a.dtype.name, has_tolerance, notes),
    )


def matched_golden(golden: Loaded, output: TensorType, has_tolerance: bool, notes: list[str]) -> Array:
    """A file's array, to be compared with an output of that type."""
    array = _shaped(golden, golden.array(output.order), output.shape, notes)
    return _typed(golden, array, output.dtype, has_tolerance, notes)


def _shaped(file: Loaded, array: Array, shape: Shape, notes: list[str]) -> Array:
    if not has_open_shape(file) or array.shape == shape or array.size != prod(shape):
        return array
    own = f"{array.shape[0]:,} rows of {array.shape[1]:,}" if array.ndim == 2 else "one axis"
    notes.append(f"{file.source.name} has {own}, and took the other side's shape, {show_shape(shape)}.")
    return array.reshape(shape)


def _typed(file: Loaded, array: Array, other_dtype: str, has_tolerance: bool, notes: list[str]) -> Array:
    """Text that was printed from float32 becomes that again. `has_tolerance` says whether the user stated one."""
    if file.kind is not Kind.TEXT or file.source.dtype or array.dtype.kind != "f" or "float" not in other_dtype:
        return array
    beside_double = other_dtype not in ("float32", "float16", "bfloat16")
    # Beside doubles, the only gain is a default tolerance that suits six digits. Whole numbers have lost none.
    if beside_double and (has_tolerance or np.array_equal(array, np.rint(array), equal_nan=True)):
        return array
    if not _is_printed_float32(array):
        return array
    if beside_double:
        notes.append(
            f"{file.source.name} may have been printed from float32, and is compared as that. "
            "To compare the numbers as written, state a tolerance or ':dtype=float64'."
        )
    return array.astype(np.float32)


def has_open_shape(file: Loaded) -> bool:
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
