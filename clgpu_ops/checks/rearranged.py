"""Patterns that explain a whole tensor: the right data permuted, misread, shifted or rescaled.

Each is a prediction of the actual values. It is tried on a few elements, and then on all of them, or on a
fixed sample if the tensor is large.
"""

from collections.abc import Callable, Iterator
from itertools import permutations, product
from typing import Any

import numpy as np

from clgpu_ops.checks.places import Pattern
from clgpu_ops.checks.tolerance import INTEGER, Tolerance, as_floats, coarser_type
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import LAYOUTS
from clgpu_ops.tensors.shapes import plural, show_ints
from clgpu_ops.tensors.types import TensorType

Indexes = Array

SAMPLE = 1 << 18
_ORDERS = {(0, 2, 3, 1): "NCHW to NHWC", (0, 3, 1, 2): "NHWC to NCHW", (1, 2, 0): "CHW to HWC", (2, 0, 1): "HWC to CHW"}


class Evidence:
    """Tests predictions on two tensors of one size. Indexes are flat, in C order; `known` are some that mismatch."""

    def __init__(self, actual: Array, expected: Array, tolerance: Tolerance, known: list[int]) -> None:
        self.actual, self.expected, self.tolerance = actual, expected, tolerance
        self.kind = coarser_type(actual, expected)
        random, size = np.random.default_rng(0), actual.size
        self.probe = np.append(random.integers(0, size, 32), known).astype(np.intp)
        self.sample = np.arange(size) if size <= SAMPLE else np.union1d(random.integers(0, size, SAMPLE), self.probe)

    def differ(self, a: Array, e: Array) -> Array:
        return self.tolerance.exceeded(*as_floats(a, e), self.kind)

    def confirms(self, predict: Callable[[Indexes], tuple[Array, Array]]) -> bool:
        """Whether a prediction holds. For some indexes, `predict` gives the actual values and the predicted ones."""
        return not any(self.differ(*predict(indexes)).any() for indexes in (self.probe, self.sample))


def _at(array: Array, indexes: Indexes) -> Array:
    return np.asarray(array[np.unravel_index(indexes, array.shape)])


def permuted(evidence: Evidence) -> Iterator[Pattern]:
    actual, expected = evidence.actual, evidence.expected
    perms = list(permutations(range(expected.ndim)))[1:]
    # Best is a permutation that also gives the actual shape, and then one with a name.
    perms.sort(key=lambda perm: (expected.transpose(perm).shape != actual.shape, perm not in _ORDERS))
    for perm in perms:
        moved = expected.transpose(perm)
        in_place = [axis for axis in perm if expected.shape[axis] > 1]
        if moved.shape != actual.shape and in_place == sorted(in_place):
            continue
        if evidence.confirms(lambda i, moved=moved: (_at(actual, i), _at(moved, i))):  # type: ignore[misc]
            reshaped = "" if moved.shape == actual.shape else ", under another shape"
            yield "permuted", f"actual holds expected.transpose({show_ints(perm)}){_named(perm)}{reshaped}."
            return
    for perm in perms if actual.shape == expected.shape else []:
        moved = actual.transpose(perm)
        if evidence.confirms(lambda i, moved=moved: (_at(moved, i), _at(expected, i))):  # type: ignore[misc]
            message = f"actual.transpose({show_ints(perm)}){_named(perm)} holds expected's values in order"
            yield "permuted", f"{message}: the data was read under the wrong axis order."
            return


def _named(perm: tuple[int, ...]) -> str:
    return f" ({_ORDERS[perm]})" if perm in _ORDERS else ""


def _coordinates(indexes: Indexes, axes: str, tensor: TensorType) -> dict[str, Any]:
    return dict(zip(axes, np.unravel_index(indexes, [tensor.extents[axis] for axis in axes]), strict=True))


def _flat(at: dict[str, Any], axes: str, tensor: TensorType) -> Indexes:
    sizes = [tensor.extents[axis] for axis in axes]
    return np.asarray(np.ravel_multi_index([at[axis] for axis in axes], sizes, mode="clip"))


def wrong_format(evidence: Evidence, tensor: TensorType) -> Iterator[Pattern]:
    def misread(packed: str, read: str) -> bool:
        def predict(indexes: Indexes) -> tuple[Array, Array]:
            at = _coordinates(indexes, tensor.axes, tensor)
            at["s"], lane = np.divmod(at["c"], 4)
            source = _coordinates(_flat(at, "".join(LAYOUTS[read]), tensor), "".join(LAYOUTS[packed]), tensor)
            source["c"] = 4 * source["s"] + lane
            a, e = as_floats(_at(evidence.actual, indexes), _at(evidence.expected, _flat(source, tensor.axes, tensor)))
            return a, np.where(source["c"] < tensor.extents["c"], e, 0)

        return evidence.confirms(predict)

    names = sorted(LAYOUTS, key=lambda name: name != tensor.format)
    # On many shapes two formats have the same bytes, so several pairs can fit.
    readers: dict[tuple[str, ...], list[str]] = {}
    for read in names:
        if packers := tuple(packed for packed in names if packed != read and misread(packed, read)):
            readers.setdefault(packers, []).append(read)
    if readers:
        ways = [
            f"packed as {' or '.join(packers)} and read as {' or '.join(read)}" for packers, read in readers.items()
        ]
        yield "wrong-format", f"the expected data, {'; or '.join(ways)}."


def shifted(evidence: Evidence, tensor: TensorType) -> Iterator[Pattern]:
    """Whether the data has moved by a pixel or two. The edge that this uncovers may hold anything."""
    height, width = tensor.extents["h"], tensor.extents["w"]
    for down, right in sorted(product(range(-2, 3), repeat=2), key=lambda move: abs(move[0]) + abs(move[1]))[1:]:

        def overlap(indexes: Indexes, down: int = down, right: int = right) -> tuple[Indexes, Indexes]:
            at = _coordinates(indexes, tensor.axes, tensor)
            at["h"], at["w"] = at["h"] - down, at["w"] - right
            inside = (at["h"] >= 0) & (at["h"] < height) & (at["w"] >= 0) & (at["w"] < width)
            return indexes[inside], _flat(at, tensor.axes, tensor)[inside]

        def predict(indexes: Indexes) -> tuple[Array, Array]:
            here, there = overlap(indexes)
            return _at(evidence.actual, here), _at(evidence.expected, there)

        if 2 * abs(down) > height or 2 * abs(right) > width or not evidence.confirms(predict):
            continue
        here, _ = overlap(evidence.sample)
        values = _at(evidence.actual, here)
        explained = values[evidence.differ(values, _at(evidence.expected, here))]
        if len(explained) >= 3 and len(np.unique(explained)) > 1:
            moves = [(down, "row", "down", "up"), (right, "column", "right", "left")]
            how = " and ".join(
                f"{plural(abs(by), unit)} {plus if by > 0 else minus}" for by, unit, plus, minus in moves if by
            )
            yield "shifted", f"the expected data, moved {how}. Check for an offset in the coordinates."
            return


def affine(evidence: Evidence) -> Iterator[Pattern]:
    a, e = as_floats(_at(evidence.actual, evidence.sample), _at(evidence.expected, evidence.sample))
    wrong, finite = evidence.differ(a, e), np.isfinite(a) & np.isfinite(e)
    if wrong[~finite].any() or np.count_nonzero(wrong) < 3:
        return
    a, e = a[finite].astype(float), e[finite].astype(float)
    if not np.ptp(a) and (np.ptp(e) or not a[0]):  # A blank output is no multiple of anything.
        return
    fits = [(1.0, (a - e).mean()), (a @ e / (e @ e), 0.0)]
    if len(np.unique(e)) > 3:
        slope = (a - a.mean()) @ (e - e.mean()) / (e.var() * len(e))
        fits.append((slope, a.mean() - slope * e.mean()))
    epsilon = 1e-9 if evidence.kind is INTEGER else 2.0 ** -min(evidence.kind.mantissa_bits, 23)
    for factor, offset in fits:
        residual = np.abs(a - (factor * e + offset))
        rounding = evidence.tolerance.atol + (4 * epsilon + evidence.tolerance.rtol) * (
            np.abs(factor * e) + abs(offset)
        )
        if (residual <= rounding + epsilon * np.abs(a).mean()).all() and residual.mean() < np.abs(a - e).mean() / 8:
            times = "" if factor == 1 else f" * {factor:.6g}"
            plus = f" {'+' if offset > 0 else '-'} {abs(offset):.6g}" if offset else ""
            yield "affine", f"actual is expected{times}{plus}. Check the scale, the bias and any divisor."
            return
