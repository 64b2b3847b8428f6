"""`Pair`: actual and expected values of any types, and the errors between them with no digit lost."""

from functools import cached_property
from typing import Any

import numpy as np

from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import numeric
from clgpu_ops.tensors.shapes import json_number

# From here on, float64 no longer holds every integer.
FLOAT64_GAPS = 2.0**53
# No two integers are this far apart.
_BEYOND_INTEGERS = 2.0**65


class Pair:
    """Two arrays of one shape, flattened. `a` and `e` are `actual` and `expected` as floats of one type."""

    def __init__(self, actual: Array, expected: Array) -> None:
        self.actual, self.expected = sides = numeric(actual).reshape(-1), numeric(expected).reshape(-1)
        integers = [side for side in sides if side.dtype.kind != "f"]
        # float32 is twice as quick as float64, so it is used where it holds both sides.
        dtype = np.result_type(*sides, np.float64 if integers else np.float32)
        self.a, self.e = (side.astype(dtype, copy=False) for side in sides)
        # Whether `a` and `e` may be rounded, as 64-bit integers are.
        self.rounded = dtype == np.float64 and any(side.itemsize == 8 for side in integers)

    def is_equal(self) -> bool:
        if self.rounded and "f" not in (self.actual.dtype.kind, self.expected.dtype.kind):
            return not (self.actual != self.expected).any()
        return not (self.error if self.rounded else self.a != self.e).any()

    def difference(self) -> Array:
        """actual - expected, as floats. Integers are subtracted first, and rounded afterwards."""
        if not self.rounded:
            return np.asarray(self.a - self.e)
        (a_high, a_low), (e_high, e_low) = _split(self.actual), _split(self.expected)
        return np.asarray((a_high - e_high) + (a_low - e_low))

    @cached_property
    def error(self) -> Array:
        """|actual - expected|, as floats."""
        return np.asarray(np.abs(self.difference()))

    @cached_property
    def exact_error(self) -> Array:
        """`error`, with Python's integers for those between integers that are too large for a float."""
        if not self.rounded or not (large := (self.error >= FLOAT64_GAPS) & (self.error < _BEYOND_INTEGERS)).any():
            return self.error
        exact = self.error.astype(object)
        sides = zip(self.actual[large].tolist(), self.expected[large].tolist(), strict=True)
        exact[large] = [abs(round(a) - round(e)) for a, e in sides]
        return exact


def _split(values: Array) -> tuple[Array, Array | float]:
    """Two parts that add up to `values`, each of which float64 holds exactly."""
    if values.dtype.kind == "f" or values.itemsize < 8:
        return values.astype(np.float64), 0.0
    low = np.fmod(values, 2048)
    return (values - low).astype(np.float64), low.astype(np.float64)


def reported(value: Any, integers: bool) -> float | str:
    """A number as a report gives it. In a comparison with `integers`, a whole number keeps every digit."""
    if integers and abs(float(value)) < _BEYOND_INTEGERS and value == int(value):
        return int(value)
    beyond_float64 = isinstance(value, np.longdouble) and float(value) in (0, np.inf, -np.inf) and value != float(value)
    return str(value) if beyond_float64 else json_number(float(value))
