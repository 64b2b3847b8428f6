"""Patterns that explain a whole tensor: the right data permuted, misread, shifted or rescaled."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import permutations, product
from math import prod

import numpy as np

from clgpu_ops.checks.candidates import candidate_types
from clgpu_ops.checks.evidence import Evidence, Indexes, coordinates, flat_indexes, stored_offsets, values_at
from clgpu_ops.checks.pair import Pair
from clgpu_ops.checks.places import Pattern
from clgpu_ops.checks.tolerance import INTEGER
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import numeric
from clgpu_ops.tensors.shapes import plural, show_ints
from clgpu_ops.tensors.types import TensorType

_ORDERS = {(0, 2, 3, 1): "NCHW to NHWC", (0, 3, 1, 2): "NHWC to NCHW", (1, 2, 0): "CHW to HWC", (2, 0, 1): "HWC to CHW"}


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
        if evidence.confirms(lambda i, moved=moved: (values_at(actual, i), values_at(moved, i))):  # type: ignore[misc]
            reshaped = "" if moved.shape == actual.shape else ", under another shape"
            yield "permuted", f"actual holds expected.transpose({show_ints(perm)}){_named(perm)}{reshaped}."
            return
    for perm in perms if actual.shape == expected.shape else []:
        moved = actual.transpose(perm)
        if evidence.confirms(lambda i, moved=moved: (values_at(moved, i), values_at(expected, i))):  # type: ignore[misc]
            message = f"actual.transpose({show_ints(perm)}){_named(perm)} holds expected's values in order"
            yield "permuted", f"{message}: the data was read under the wrong axis order."
            return


def _named(perm: tuple[int, ...]) -> str:
    return f" ({_ORDERS[perm]})" if perm in _ORDERS else ""


def _same_place(indexes: Indexes, one: TensorType, other: TensorType) -> tuple[Indexes, Array]:
    """The elements of `other` that lie in memory where those of `one` do, and whether each lane is used at all."""
    texel, lane = np.divmod(stored_offsets(one, indexes), 4)
    at = coordinates(texel, "".join(other.layout), other)
    at["c"] = 4 * at["s"] + lane
    return flat_indexes(at, other.axes, other), at["c"] < other.extents["c"]


def _is_misread(evidence: Evidence, packed: TensorType, read: TensorType) -> bool:
    """Whether expected, packed as one type and read as the other, gives actual."""
    actual, expected = evidence.actual, evidence.expected

    def from_actual(indexes: Indexes) -> tuple[Array, Array]:
        there, used = _same_place(indexes, read, packed)
        return values_at(actual, indexes), np.where(used, numeric(values_at(expected, there)), 0)

    def from_expected(indexes: Indexes) -> tuple[Array, Array]:
        there, _ = _same_place(indexes, packed, read)
        return values_at(actual, there), values_at(expected, indexes)

    if prod(packed.stored_shape) != prod(read.stored_shape) or packed.same_order(read):
        return False
    if not packed.has_split_axes:
        return evidence.confirms(from_actual)
    # The way back from a place to its element is known only for a layout with no split axes.
    return not (read.has_split_axes or read.has_unused_lanes) and evidence.confirms(from_expected)


def wrong_format(evidence: Evidence, tensor: TensorType) -> Iterator[Pattern]:
    types = candidate_types(tensor)
    # Names with the same bytes share one type, so that each pair of those is tried once.
    types = {name: next(first for first in types.values() if first.same_order(each)) for name, each in types.items()}
    misread = cache(partial(_is_misread, evidence))
    # On many shapes two formats have the same bytes, so several pairs can fit.
    readers: dict[tuple[str, ...], list[str]] = {}
    for read in types:
        if packers := tuple(packed for packed in types if misread(types[packed], types[read])):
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
            at = coordinates(indexes, tensor.axes, tensor)
            at["h"], at["w"] = at["h"] - down, at["w"] - right
            inside = (at["h"] >= 0) & (at["h"] < height) & (at["w"] >= 0) & (at["w"] < width)
            return indexes[inside], flat_indexes(at, tensor.axes, tensor)[inside]

        def predict(indexes: Indexes) -> tuple[Array, Array]:
            here, there = overlap(indexes)
            return values_at(evidence.actual, here), values_at(evidence.expected, there)

        if 2 * abs(down) > height or 2 * abs(right) > width or not evidence.confirms(predict):
            continue
        here, _ = overlap(evidence.sample)
        values = values_at(evidence.actual, here)
        explained = values[evidence.differ(values, values_at(evidence.expected, here))]
        if len(explained) >= 3 and len(np.unique(explained)) > 1:
            moves = [(down, "row", "down", "up"), (right, "column", "right", "left")]
            how = " and ".join(
                f"{plural(abs(by), unit)} {plus if by > 0 else minus}" for by, unit, plus, minus in moves if by
            )
            yield "shifted", f"the expected data, moved {how}. Check for an offset in the coordinates."
            return


def affine(evidence: Evidence) -> Iterator[Pattern]:
    """Whether the errors are gain * expected + offset. Fitting the errors keeps the low digits of large integers."""
    pair = Pair(values_at(evidence.actual, evidence.sample), values_at(evidence.expected, evidence.sample))
    wrong, finite = evidence.tolerance.exceeded(pair, evidence.kind), np.isfinite(pair.a) & np.isfinite(pair.e)
    if wrong[~finite].any() or np.count_nonzero(wrong) < 3:
        return
    a, e = pair.a[finite].astype(float), pair.e[finite].astype(float)
    if not np.ptp(a) and (np.ptp(e) or not a[0]):  # A blank output is no multiple of anything.
        return
    errors = a - e if pair.a.dtype == np.float32 else pair.difference()[finite].astype(float)
    fits = [(0.0, errors.mean()), (errors @ e / (e @ e), 0.0)]
    if len(np.unique(e)) > 3:
        slope = (errors - errors.mean()) @ (e - e.mean()) / (e.var() * len(e))
        fits.append((slope, errors.mean() - slope * e.mean()))
    integers, tolerance = evidence.kind is INTEGER, evidence.tolerance
    epsilon = 1e-9 if integers else 2.0 ** -min(evidence.kind.mantissa_bits, 23)
    for gain, offset in fits:
        residual, size = np.abs(errors - (gain * e + offset)), np.abs((1 + gain) * e) + abs(offset)
        # Floats are rounded in proportion to their size. With integers only the fit is.
        rounding = epsilon * (np.abs(errors).max() if integers else 4 * size + np.abs(a).mean())
        allowed = tolerance.atol + tolerance.rtol * size + rounding
        if (residual <= allowed).all() and residual.mean() < np.abs(errors).mean() / 8:
            factor = f"{1 + gain:.{9 if abs(gain) < 1e-5 else 6}g}"  # Never a bare 1.
            times = f" * {factor}" if gain else ""
            digits = 15 if integers and not gain else 6
            plus = f" {'+' if offset > 0 else '-'} {abs(offset):.{digits}g}" if offset else ""
            yield "affine", f"actual is expected{times}{plus}. Check the scale, the bias and any divisor."
            return
