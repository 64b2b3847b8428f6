"""Makes a failing case as small as it can be, in its shape and its variables, without leaving the conditions."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice

from clgpu_ops.kernels.expressions import Number
from clgpu_ops.kernels.sweep.space import Point, Space

_ONE_BY_ONE = 17  # So many of the lowest values are each tried. Above them the search goes by halves.
_MAX_TRIES = 300


def shrunk(space: Space, point: Point, conditions: Sequence[str], fails: Callable[[Point], bool]) -> Point:
    tried: set[Point] = set()

    def still_fails(other: Point) -> bool:
        if len(tried) >= _MAX_TRIES or not space.admits(other, conditions):
            return False
        tried.add(other)
        return fails(other)

    sizes, before = sorted(space.likely_sizes(conditions).union(range(1, 513))), None
    while point != before:
        before = point
        for group in _groups(space, point):
            lower = _lowered(space, point, group, sizes, conditions)
            admitted = (other for other in lower if space.admits(other, conditions))
            if found := next(filter(still_fails, islice(admitted, _ONE_BY_ONE)), None):
                point = found
            else:
                rest = list(lower)
                point = [*rest, point][bisect_left(rest, True, key=still_fails)]
            if point != before:  # The earlier coordinates may now go lower too.
                break
    return point


def _groups(space: Space, point: Point) -> Iterator[tuple[int, ...]]:
    """The coordinates to lower together: each alone, and then axes of one size, as those of a square image."""
    yield from ((index,) for index in (*space.choices, *space.free_axes))
    for count in (2, 3):
        yield from (axes for axes in combinations(space.free_axes, count) if len({point.shape[i] for i in axes}) == 1)


def _lowered(
    space: Space, point: Point, group: Sequence[int], sizes: Sequence[int], conditions: Sequence[str]
) -> Iterator[Point]:
    """Smaller cases, lowest first. If the change breaks a condition, one other coordinate may go down to mend it."""

    def below(index: int) -> list[Number]:
        now = point.coordinates[index]
        if index in space.choices:
            return sorted((value for value in space.choices[index] if abs(value) < abs(now)), key=abs)
        return [size for size in sizes if size < now]

    others = [index for index in (*space.choices, *space.free_axes) if index not in group]
    mends = [{}, *({index: value} for index in others for value in below(index)[:_ONE_BY_ONE])]
    for place, value in enumerate(below(group[0])):
        for mend in mends if place < _ONE_BY_ONE else mends[:1]:
            other = space.moved(point, dict.fromkeys(group, value) | mend)
            if other.bulk < point.bulk and space.may_admit(other, conditions):
                yield other
                break
