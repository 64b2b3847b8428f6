"""Tests a prediction of one tensor's values from the other's, and says whether a fit could be luck.

A prediction is tried on a few elements, and then on all of them, or on a fixed sample if the tensor is large.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from clgpu_ops.checks.pair import Pair
from clgpu_ops.checks.tolerance import INTEGER, Tolerance, coarser_type
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import numeric
from clgpu_ops.tensors.shapes import ceil_div
from clgpu_ops.tensors.types import TensorType

Indexes = Array  # Flat, in C order.

SAMPLE = 1 << 18
_SMALL_SAMPLE = 1 << 12
_PIECE = 1 << 14


class Evidence:
    """Two tensors, and the elements on which to test predictions. `known` are some that mismatch.

    If the sizes differ, the indexes are those of the smaller tensor.
    """

    def __init__(self, actual: Array, expected: Array, tolerance: Tolerance, known: list[int]) -> None:
        self.actual, self.expected, self.tolerance, self.known = actual, expected, tolerance, known
        self.kind = coarser_type(actual, expected)
        self._random, self._size = np.random.default_rng(0), min(actual.size, expected.size)
        self.probe = np.append(self._random.integers(0, self._size, 32), known).astype(np.intp)

    @cached_property
    def sample(self) -> Indexes:
        return self._draw(SAMPLE, self._random)

    @cached_property
    def small_sample(self) -> Indexes:
        """Enough elements for an average."""
        return self._draw(_SMALL_SAMPLE, np.random.default_rng(1))

    def _draw(self, count: int, random: "np.random.Generator") -> Indexes:
        if self._size <= count:
            return np.arange(self._size)
        drawn = np.sort(np.append(random.integers(0, self._size, count), self.probe))
        return np.asarray(drawn[np.diff(drawn, prepend=-1) > 0])

    def pieces(self) -> Iterator[Indexes]:
        """The probe, and then the sample in parts that each span the tensor, so that a wrong guess fails early."""
        yield self.probe
        count = ceil_div(len(self.sample), _PIECE)
        yield from (self.sample[start::count] for start in range(count))

    def differ(self, a: Array, e: Array) -> Array:
        return self.tolerance.exceeded(Pair(a, e), self.kind).reshape(a.shape)

    def confirms(self, predict: Callable[[Indexes], tuple[Array, Array]]) -> bool:
        """Whether a prediction holds. For some indexes, `predict` gives the actual values and the predicted ones."""
        return not any(self.differ(*predict(indexes)).any() for indexes in self.pieces())

    def allowed(self, values: Array) -> Array:
        """About how far from each of the float `values` a match may lie."""
        step = 1.0 if self.kind is INTEGER else np.abs(values) * 2.0**-self.kind.mantissa_bits
        tolerance = self.tolerance
        return np.maximum(tolerance.atol + tolerance.rtol * np.abs(values), min(tolerance.ulp or 0, 2**65) * step)

    def log_luck(self, found: Array, among: Array) -> float:
        """The logarithm of the chance that values like those of `among` match all of `found` by accident.

        A match means little if the value is common, as 0 is after a ReLU, or if there are few values to choose from.
        """
        found, among = finite_floats(found), np.sort(finite_floats(among))
        if not among.size:
            return 0.0
        reach = 2 * self.allowed(found)
        others = np.searchsorted(among, found + reach, "right") - np.searchsorted(among, found - reach) - 1
        step = np.maximum(reach, 1.0 if are_whole(among) else np.ptp(among) * 2.0**-self.kind.mantissa_bits)
        return float(np.log(np.fmax(others / among.size, step / (np.ptp(among) + step))).sum())


def finite_floats(values: Array) -> Array:
    floats = numeric(values).astype(float)
    return np.asarray(floats[np.isfinite(floats)])


def are_whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def values_at(array: Array, indexes: Indexes) -> Array:
    if array.flags.c_contiguous:
        return np.asarray(array.reshape(-1)[indexes])
    return np.asarray(array[np.unravel_index(indexes, array.shape)])


def coordinates(indexes: Indexes, axes: str, tensor: TensorType) -> dict[str, Any]:
    """The position along each of `axes`, which are letters of `tensor.extents`, slowest first."""
    return dict(zip(axes, np.unravel_index(indexes, [tensor.extents[axis] for axis in axes]), strict=True))


def flat_indexes(at: dict[str, Any], axes: str, tensor: TensorType) -> Indexes:
    """The reverse of `coordinates`. A position outside the tensor moves to its edge."""
    sizes = [tensor.extents[axis] for axis in axes]
    return np.asarray(np.ravel_multi_index([at[axis] for axis in axes], sizes, mode="clip"))


def stored_offsets(tensor: TensorType, indexes: Indexes) -> Indexes:
    """Where those elements lie among the values of the texels."""
    x, y, lane = tensor.texel(np.unravel_index(indexes, tensor.shape))
    return np.asarray(4 * (y * tensor.image[0] + x) + lane)
