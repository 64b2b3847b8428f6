"""The pattern `zeros`: every wrong value is exactly 0, as where a kernel skips its writes or reads past an edge."""

from collections.abc import Collection, Iterator
from math import log, prod

import numpy as np

from clgpu_ops.checks.evidence import Evidence, are_whole, finite_floats, values_at
from clgpu_ops.checks.pair import Pair
from clgpu_ops.checks.places import CHANCE, Pattern, box_shape, log_chance_inside
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import chunks
from clgpu_ops.tensors.shapes import plural
from clgpu_ops.tensors.types import TensorType

# The chance that a float which is wrong for another reason happens to be 0, if no expected value is.
_STRAY_ZERO = 1e-3
# With fewer mismatches, one sign for all of them could be luck.
_ENOUGH_FOR_A_SIGN = 8
_LEAST_NORMAL_HALF = 2.0**-14
# Regions that other patterns have named, and that no box describes.
_NAMED_REGIONS = {"lane": "that lane", "lanes": "those lanes", "border": "that border"}


class ZeroEvidence:
    """Where the mismatches lie and what they should be, gathered piece by piece for as long as all are 0."""

    def __init__(self, tensor: TensorType) -> None:
        self._shape, self._names = tensor.named_shape
        self._label = tensor.label
        self._all_zero = True
        self._starts, self._stops = list(self._shape), [0] * len(self._shape)  # The box around them.
        self._first = tensor.size  # The lowest flat index.
        self._least, self._most = np.inf, -np.inf  # The range of the expected values.

    def add(self, pair: Pair, wrong: Array, box: tuple[slice, ...]) -> None:
        """A piece that has mismatches. Its `box` is within the tensor's `named_shape`."""
        self._all_zero = self._all_zero and not (wrong & (pair.a != 0)).any()
        if not self._all_zero:
            return
        offset = int(np.ravel_multi_index([part.start for part in box], self._shape))
        self._first = min(self._first, offset + int(wrong.argmax()))
        lost = pair.e[np.flatnonzero(wrong)]
        self._least, self._most = min(self._least, float(lost.min())), max(self._most, float(lost.max()))
        for axis, part in enumerate(box):
            if all(self._starts[i] <= box[i].start and box[i].stop <= self._stops[i] for i in range(axis, len(box))):
                break
            rows = wrong.reshape(part.stop - part.start, -1)
            first, last = np.flatnonzero(wrong)[[0, -1]] // rows.shape[1] + part.start
            self._starts[axis] = min(self._starts[axis], int(first))
            self._stops[axis] = max(self._stops[axis], int(last) + 1)
            wrong = np.asarray(rows.any(0))

    def patterns(self, evidence: Evidence, mismatches: int, named: Collection[str]) -> Iterator[Pattern]:
        """`named` has the kinds of the patterns found so far."""
        if not self._all_zero:
            return
        expected, size = finite_floats(values_at(evidence.expected, evidence.small_sample)), evidence.actual.size
        luck = mismatches * log(self._chance_of_a_zero(expected))
        if solid := self._solid_region(evidence.actual.reshape(self._shape)):
            count, where = solid
            # A region of nothing but zeros is evidence too, though there are many regions to choose from.
            luck += -size * log(2) if count == size else min(0, log_chance_inside(mismatches, count, size) + log(size))
        else:
            where = self._scattered(expected, mismatches, named)
        if luck < log(CHANCE):
            yield "zeros", f"every wrong value is exactly 0{where}"

    def _chance_of_a_zero(self, expected: Array) -> float:
        """How often an error of another kind would give 0."""
        share = float(np.mean(expected == 0)) if expected.size else 0.0
        if share and expected.min() >= 0:  # After a ReLU, about half of all large errors do.
            share = max(share, 0.5)
        stray = 1 / max(-self._least, self._most, 1) if are_whole(expected) else 0
        return min(1.0, share + max(stray, _STRAY_ZERO))

    def _solid_region(self, actual: Array) -> tuple[int, str] | None:
        """The size of a box or a tail that holds every mismatch and only zeros, and the words for it."""
        box = tuple(map(slice, self._starts, self._stops))
        tail = actual.size - self._first
        last = f"the last {plural(tail, 'element')} in flat order, from {self._first:,} on"
        if _is_zero(actual):
            return actual.size, ", and so is all of actual. Check that the kernel writes, and that its inputs are set."
        if _is_zero(actual[box]):
            count = prod(box_shape(box))
            also = f" ({last})" * (count == tail)
            return count, f", in all of {self._show_box()}{also}. Check the work size and the bounds guard."
        if _is_zero(actual, self._first):
            return tail, f", in {last}. Check the work size and the length of each copy."
        return None

    def _scattered(self, expected: Array, mismatches: int, named: Collection[str]) -> str:
        for kind, region in _NAMED_REGIONS.items():
            if kind in named:
                return f", in {region}."
        where = f", scattered over {self._show_box() or 'the tensor'}"
        if self._least > self._most:  # NaN has no range.
            return f"{where}."
        if (largest := max(-self._least, self._most)) < _LEAST_NORMAL_HALF <= np.abs(expected).max(initial=0):
            return f"{where}, only where the expected value is tiny (up to {largest:.3g}). Check for an underflow."
        if mismatches >= _ENOUGH_FOR_A_SIGN and self._most < 0 < expected.max(initial=0):
            return f"{where}, only where the expected value is negative. Check for a ReLU or a clamp."
        if mismatches >= _ENOUGH_FOR_A_SIGN and self._least > 0 > expected.min(initial=0):
            return f"{where}, only where the expected value is positive. Check for a clamp."
        return f"{where}, where the expected values run from {self._least:.3g} to {self._most:.3g}."

    def _show_box(self) -> str:
        """Such as `n 1, h 4 to 6`. Whole axes are left out."""
        spans = []
        for axis, (name, start, stop) in enumerate(zip(self._names, self._starts, self._stops, strict=True)):
            if stop - start < self._shape[axis]:
                label = self._label(name) if self._names.count(name) == 1 else f"{name} (axis {axis})"
                spans.append(f"{label} {start}" + f" to {stop - 1}" * (stop - start > 1))
        return ", ".join(spans)


def _is_zero(array: Array, first: int = 0) -> bool:
    """Whether all values from the flat index `first` on are 0."""
    return not any((piece[max(first - start, 0) :] != 0).any() for start, piece in chunks(array))
