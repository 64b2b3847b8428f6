"""Patterns in where the mismatches lie: some lanes, the last channel block, later batches, the border."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from math import lgamma, log

import numpy as np

from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import plural
from clgpu_ops.tensors.types import TensorType

Pattern = tuple[str, str]

# A pattern is named only if scattered errors would fall into its region less often than this.
CHANCE = 2e-5
# Two or three lanes are so much of a small tensor that even all their elements must be less likely than this.
_CHANCE_OF_WHOLE_LANES = 1e-3
_MAX_MAP = 1 << 24
_SIDES = ("top", "bottom", "left", "right")


def box_shape(box: tuple[slice, ...]) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def project(piece: Array, box: tuple[slice, ...], names: str, keep: str) -> tuple[Array, tuple[slice, ...]]:
    """The maximum of `piece` over the axes that `keep` does not name, and where that lies among the rest."""
    dropped = tuple(axis for axis, name in enumerate(names) if name not in keep)
    return piece.max(dropped), tuple(part for part, name in zip(box, names, strict=True) if name in keep)


class Places:
    """Which batches, channels and pixels hold a mismatch. Boxes are within the `named_shape` of `tensor`."""

    def __init__(self, tensor: TensorType) -> None:
        self._size, (whole, self._names) = tensor.size, tensor.named_shape
        self._maps: dict[str, Array] = {}
        self._channel = tensor.label("c")
        # A filter has no batch, and its rows and columns may not be the last two letters.
        for keep in ("c", *(["hw"] * (tensor.label("h") == "kh"))) if tensor.filter else ("n", "c", "hw"):
            shape = [size for size, name in zip(whole, self._names, strict=True) if name in keep]
            if 1 < np.prod(shape) <= _MAX_MAP:
                self._maps[keep] = np.zeros(shape, bool)

    def add(self, wrong: Array, box: tuple[slice, ...]) -> None:
        for keep, seen in self._maps.items():
            where = tuple(part for part, name in zip(box, self._names, strict=True) if name in keep)
            if not seen[where].all():
                seen[where] |= project(wrong, box, self._names, keep)[0]

    def patterns(self, mismatches: int) -> Iterator[Pattern]:
        finders: dict[str, Callable[[Array], Iterator[tuple[int, Pattern]]]] = {
            "c": partial(_channels, self._channel),
            "n": _batches,
            "hw": _border,
        }
        for keep, seen in self._maps.items():
            for cells, pattern in finders[keep](seen):
                if _beyond_chance(mismatches, self._size // seen.size * cells, self._size):
                    yield pattern

    def lanes(self, mismatches: int) -> Iterator[Pattern]:
        """Whether two or three lanes are wrong, each in most of its channels, and the others right."""
        seen = self._maps.get("c", np.zeros(0, bool))
        lanes = [lane for lane in range(4) if seen[lane::4].any()]
        if not 1 < len(lanes) < min(len(seen), 4) or any(seen[lane::4].mean() <= 0.5 for lane in lanes):
            return
        region = self._size // len(seen) * sum(len(seen[lane::4]) for lane in lanes)
        limit = _CHANCE_OF_WHOLE_LANES if mismatches == region else CHANCE
        if log_chance_inside(mismatches, region, self._size) < log(limit):
            which, swizzle = f"{', '.join(map(str, lanes[:-1]))} and {lanes[-1]}", "".join("xyzw"[i] for i in lanes)
            yield "lanes", f"only lanes {which} are wrong ({self._channel} % 4). Check the .{swizzle} components."


def _beyond_chance(mismatches: int, region: int, size: int) -> bool:
    """Whether it means something that all the mismatches lie in a region of that many elements."""
    if mismatches == region:
        return mismatches > 2 or (mismatches == 2 and size <= 16)
    return log_chance_inside(mismatches, region, size) < log(CHANCE)


def log_chance_inside(mismatches: int, region: int, size: int) -> float:
    """The logarithm of the chance that scattered errors all fall in a region of that many elements."""
    inside = lgamma(region + 1) - lgamma(region - mismatches + 1)
    anywhere = lgamma(size + 1) - lgamma(size - mismatches + 1)
    return inside - anywhere


# Each finder yields a pattern with the number of its map's cells that the pattern covers.


def _channels(axis: str, seen: Array) -> Iterator[tuple[int, Pattern]]:
    count = len(seen)
    first = count - count % 4
    if 0 < first < count and not seen[:first].any():
        span = f"channel {first}" if first == count - 1 else f"channels {first} to {count - 1}"
        message = f"only the last, partly filled channel block is wrong ({span}). Check for C / 4 rounded down."
        yield count - first, ("last-channel-block", message)
    lanes = [lane for lane in range(4) if seen[lane::4].any()]
    if len(lanes) == 1 and seen[lanes[0] :: 4].mean() > 0.5:
        lane = lanes[0]
        message = f"only lane {lane} is wrong ({axis} % 4 == {lane}). Check the .{'xyzw'[lane]} component."
        yield len(seen[lane::4]), ("lane", message)


def _batches(seen: Array) -> Iterator[tuple[int, Pattern]]:
    first, later = seen.flat[0], seen.reshape(-1)[1:]
    if not first and later.mean() > 0.5:
        yield len(later), ("batch", "batch 0 is right and later ones are wrong. Check how n enters the coordinates.")


def _border(seen: Array) -> Iterator[tuple[int, Pattern]]:
    """The smallest frame, up to 3 deep on each side, that holds every wrong pixel and is mostly wrong."""
    height, width = seen.shape
    wrong = int(np.count_nonzero(seen))
    rows, columns = (range(1 + min(3, max(size // 4, size > 1))) for size in seen.shape)
    frames = sorted(
        (seen.size - (height - top - bottom) * (width - left - right), (top, bottom, left, right))
        for top, bottom, left, right in product(rows, rows, columns, columns)
        if top + bottom < height and left + right < width
    )
    for cells, depths in frames:
        top, bottom, left, right = depths
        if wrong <= cells < 2 * wrong and not seen[top : height - bottom, left : width - right].any():
            sides = ", ".join(
                f"{side} {plural(depth, 'row' if side in _SIDES[:2] else 'column').removeprefix('1 ')}"
                for side, depth in zip(_SIDES, depths, strict=True)
                if depth
            )
            yield cells, ("border", f"only the border is wrong ({sides}). Check padding and the bounds guard.")
            return
