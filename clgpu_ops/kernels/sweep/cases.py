"""Chooses a sweep's cases: awkward shapes, with every value of each variable, steered to meet the conditions."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, combinations
from math import prod
from random import Random

from clgpu_ops.kernels.expressions import Number
from clgpu_ops.kernels.sweep.space import Point, Space
from clgpu_ops.kernels.sweep.steering import Steering
from clgpu_ops.tensors.shapes import Shape

_AWKWARD = {
    "n": (1, 2, 3),
    "c": (1, 2, 3, 4, 5, 6, 7, 8, 9, 13),
    "h": (1, 2, 3, 5, 7, 8, 11),
    "w": (1, 2, 3, 4, 5, 7, 13, 17),
}
_RANDOM_SHAPES = 24
# The search for one more case ends after so many tries, or so much of the space's effort.
_PATIENCE, _MAX_EFFORT = 200, 60_000
_TRIES_FOR_A_VALUE = 8
_WEAR_OF_A_MISS = 0.5  # Values that were proposed in vain count as that much of a use.

Setting = tuple[int, Number]  # A variable's coordinate, and one of its values.


def awkward_shapes(axes: str) -> list[Shape]:
    """Smallest first: each size of each axis among plain ones, then seeded mixtures."""
    plain = {"n": 1, "c": 4, "h": 4, "w": 4}
    shapes = {(1,) * len(axes)}
    for index, axis in enumerate(axes):
        shapes |= {tuple(size if i == index else plain[a] for i, a in enumerate(axes)) for size in _AWKWARD[axis][::2]}
    choose = Random(0).random
    for _ in range(_RANDOM_SHAPES):
        shapes.add(tuple(_AWKWARD[axis][int(choose() * len(_AWKWARD[axis]))] for axis in axes))
    return sorted(shapes, key=lambda shape: (prod(shape), shape))


def random_case(space: Space, random: Random) -> Point:
    sizes = {axis: random.choice(_AWKWARD[space.type.axis_names[axis]]) for axis in space.free_axes}
    return space.moved(space.own, {**sizes, **{index: random.choice(each) for index, each in space.choices.items()}})


def cases_for_pairs(space: Space, most: int) -> int:
    """Enough cases for every pair of values, up to `most`, and anyway for every value."""
    first, second, *_ = [*sorted(map(len, space.variables.values()), reverse=True), 1, 1]
    return max(first, min(first * second, most))


def settings_of(point: Point) -> list[Setting]:
    return list(enumerate(point.values, start=len(point.shape)))


class Cases:
    """Hands out distinct cases that meet the conditions and can be bound. The order is the same in every run."""

    def __init__(self, space: Space) -> None:
        self._space, self._random = space, Random(0)
        self._steering = Steering(space, space.conditions, self._random)
        shapes = awkward_shapes(space.type.axis_names) if space.free_axes else []
        self._shapes = iter(shapes)
        self.usual_count = len({*shapes, space.own.shape})
        self._found: dict[Point, None] = {}
        self._explored: set[Point] = set()  # Those with no new neighbour.
        self._are_rare = False  # Whether a long search has failed, so that only neighbours are left to try.
        self._uses = defaultdict[object, float](float)  # Of each setting, and each pair of them.

    @property
    def replaced(self) -> set[Point]:
        """The cases that could not be bound."""
        return self._steering.replaced

    def first(self, count: int) -> list[Point]:
        """That many if there are, from small to large. The user's own is among them if it meets the conditions."""
        if self._space.admits(own := self._space.own, self._space.conditions):
            self._add(own)
        while len(self._found) < count and self.another():
            pass
        effort_limit = self._space.effort + 2 * _MAX_EFFORT
        for setting in self.missing(self._found) if self._found else ():
            next(self.with_setting(setting, _TRIES_FOR_A_VALUE if self._space.effort < effort_limit else 0), None)
        return sorted(self._found, key=lambda point: point.bulk)

    def another(self) -> Point | None:
        """One more case, or None if a long search finds none."""
        space, effort_limit = self._space, self._space.effort + _MAX_EFFORT
        for tries in range(0 if self._are_rare else _PATIENCE):
            start, pinned = self._proposal(next(self._shapes, None))
            point = self._steering.nearest(start, pinned) or (self._steering.nearest(start) if pinned else None)
            if point is None or point in self._found or point.values != start.values:
                self._count(start, _WEAR_OF_A_MISS)  # Or else values that are ruled out would come up for ever.
            if point and point not in self._found:
                return self._add(point)
            if (tries % 8 == 7 or (tries and point is None)) and (point := self._neighbour()):
                return self._add(point)
            if space.effort > effort_limit:
                break
        self._are_rare = True
        return self._add(point) if (point := self._neighbour()) else None

    def _neighbour(self) -> Point | None:
        """Where cases are rare, more lie beside those that are known."""
        unexplored = [point for point in self._found if point not in self._explored]
        for known in self._random.sample(unexplored, len(unexplored)):
            if point := self._steering.neighbour(known, self._found):
                return point
            self._explored.add(known)
        return None

    def missing(self, points: Collection[Point]) -> list[Setting]:
        """The variables' values that none of those cases has."""
        present = set(chain.from_iterable(map(settings_of, points)))
        every = [(index, value) for index, values in self._space.choices.items() for value in values]
        return [setting for setting in every if setting not in present]

    def with_setting(self, setting: Setting, tries: int = _TRIES_FOR_A_VALUE) -> Iterator[Point]:
        """A few new cases in which a variable has that value."""
        space, (index, value) = self._space, setting
        for start in (space.own, *(random_case(space, self._random) for _ in range(tries))):
            point = self._steering.nearest(space.moved(start, {index: value}), [index])
            if point and point not in self._found:
                yield self._add(point)

    def _proposal(self, shape: Shape | None) -> tuple[Point, list[int]]:
        """A case with the values and pairs that have been used least, and the coordinate of the rarest value."""
        space, uses, random = self._space, self._uses, self._random
        shape = random_case(space, random).shape if shape is None else shape
        order = random.sample(list(space.choices), len(space.choices))
        order.sort(key=lambda index: min(uses[index, value] for value in space.choices[index]))
        chosen: list[Setting] = []

        def wear(setting: Setting) -> tuple[float, ...]:
            pairs = [uses[min(setting, other), max(setting, other)] for other in chosen]
            return uses[setting] >= 1, sum(min(each, 1) for each in pairs), sum(pairs), uses[setting], random.random()

        for index in order:
            chosen.append(min(((index, value) for value in space.choices[index]), key=wear))
        return space.moved(Point(shape, space.own.values), dict(chosen)), order[:1]

    def _add(self, point: Point) -> Point:
        self._found[point] = None
        self._count(point, 1)
        return point

    def _count(self, point: Point, wear: float) -> None:
        settings = settings_of(point)
        for each in (*settings, *combinations(settings, 2)):
            self._uses[each] += wear
