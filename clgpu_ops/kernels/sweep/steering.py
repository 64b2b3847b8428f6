"""`Steering`: moves a case to a nearby one that meets the conditions and can be bound."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import chain, combinations
from math import prod
from random import Random

from clgpu_ops.errors import ImageLimitError
from clgpu_ops.kernels.expressions import Number, alternatives, conjuncts, names_in
from clgpu_ops.kernels.sweep.space import Point, Space
from clgpu_ops.tensors.shapes import Shape

_MAX_STEPS = 8  # Beyond one for each condition.
_MAX_EFFORT = 12_000  # For one case.
_MAX_REFUSALS = 24  # Along one axis, after which its other sizes are taken to be refused too.


class Steering:
    """A local search: it takes a condition that is not met, and changes one coordinate so that it is."""

    def __init__(self, space: Space, conditions: Sequence[str], random: Random) -> None:
        self._space, self._conditions, self._random = space, conditions, random
        self._sizes = cache(lambda condition: space.likely_sizes([condition]))
        self._goals = list(conditions)  # For the case in hand, with a choice made among alternatives.
        self._remedies = defaultdict[tuple[str, int], list[Number]](list)  # Values that have met a condition.
        self._all_sizes = space.likely_sizes(conditions)
        self._last_found, self._effort_limit = space.own, 0
        self.replaced: set[Point] = set()  # Cases that met the conditions as far as is known, and could not be bound.

    def nearest(self, start: Point, pinned: Collection[int] = ()) -> Point | None:
        """`pinned` are the coordinates that must stay."""
        space, point, refused = self._space, start, None
        self._effort_limit = space.effort + _MAX_EFFORT
        self._goals = [goal for each in self._conditions for goal in self._goals_for(start, each)]
        for _ in range(_MAX_STEPS + len(self._goals)):
            if prod(point.shape) > space.max_elements:
                moved = self._cut_down(point)
            elif unmet := self._unmet(point, early=True):
                moved = self._meeting(point, self._random.choice(unmet), pinned)
            elif space.scope(point) is None:
                if isinstance(space.refusals[point], ImageLimitError):
                    moved = self._cut_down(point)
                else:
                    self.replaced.add(refused := refused or point)
                    moved = self._bindable(point)
            elif unmet := self._unmet(point, early=False):
                moved = self._meeting(point, self._random.choice(unmet), pinned)
            elif space.admits(point, self._conditions):
                self._last_found = point
                return point
            else:
                return None
            if moved is None:
                return None
            point = moved
        return None

    def neighbour(self, point: Point, known: Collection[Point]) -> Point | None:
        """A case that is not yet known, and differs from `point` in one coordinate."""
        self._effort_limit = self._space.effort + _MAX_EFFORT
        for index in self._coordinates(()):
            for other in self._along(point, index, self._all_sizes):
                if other not in known and self._space.admits(other, self._conditions):
                    return other
        return None

    def _goals_for(self, point: Point, condition: str) -> list[str]:
        """Simple conditions that together make that one hold."""
        if len(parts := conjuncts(condition)) > 1:
            return [goal for part in parts for goal in self._goals_for(point, part)]
        if len(choices := alternatives(condition)) > 1 and not self._space.meets(point, condition):
            return self._goals_for(point, self._random.choice(choices))
        return [condition]

    def _unmet(self, point: Point, early: bool) -> list[str]:
        space = self._space
        return [each for each in self._goals if space.is_early(each) == early and not space.meets(point, each)]

    def _coordinates(self, pinned: Collection[int]) -> list[int]:
        """In random order, but axes first, since the variables were chosen to cover their values."""
        groups = self._space.free_axes, list(self._space.choices)
        return [index for group in groups for index in self._random.sample(group, len(group)) if index not in pinned]

    def _meeting(self, point: Point, condition: str, pinned: Collection[int]) -> Point | None:
        """One step towards `condition`, if possible without breaking another."""
        space, breaking = self._space, []
        others = [each for each in self._goals if space.is_early(each) and space.meets(point, each)]
        indices = [index for index in self._coordinates(pinned) if self._affects(point, index, condition)]
        for index in indices:
            remedies = self._remedies[condition, index]
            # Where each try costs a binding, it is mostly best to start with what has worked.
            is_dear = not space.is_early(condition) and index < space.rank and self._random.random() < 0.8
            first = [*self._random.sample(remedies, len(remedies)), *point.shape] * is_dear
            for other in self._along(point, index, self._sizes(condition), first):
                is_harmless = space.may_admit(other, others)
                if (is_harmless or space.is_early(condition)) and space.meets(other, condition):
                    if is_harmless:
                        remedies.append(other.coordinates[index])
                        return other
                    breaking.append(other)
        if breaking:
            return self._random.choice(breaking[:4])
        if len(indices) < 2 or space.effort > self._effort_limit:
            return None
        # No one coordinate is enough, so some jump.
        jumps = [1, 1, 1, 1, 2, 2, 4, 8, 16, 32, *self._last_found.shape]
        some = self._random.sample(indices, self._random.randrange(1, len(indices)))
        return space.moved(point, {index: self._random.choice(space.choices.get(index, jumps)) for index in some})

    def _affects(self, point: Point, index: int, condition: str) -> bool:
        """Whether that coordinate seems to change any name in the condition."""

        def seen(value: Number) -> list[object] | None:
            scope = self._space.scope_for(self._space.moved(point, {index: value}), condition)
            return None if scope is None else [scope[name] for name in names_in(condition)]

        now = point.coordinates[index]
        return any(seen(each) != seen(now) for each in self._space.choices.get(index, [1, 2 * now + 8])[:8])

    def _along(self, point: Point, index: int, sizes: set[int], first: Sequence[Number] = ()) -> Iterator[Point]:
        """The cases that differ in that coordinate. After those that are to be `first`, small sizes tend to lead."""
        space, random, refusals = self._space, self._random, 0
        if choices := space.choices.get(index):
            values = random.sample(choices, len(choices))
        else:
            related = {size * times + step for size in point.shape for times in (1, 2, 4) for step in (0, 1)}
            values = sorted(sorted(sizes | related), key=lambda size: size * 8 ** random.random())
        for value in dict.fromkeys((*first, *values)):
            if refusals > _MAX_REFUSALS or space.effort > self._effort_limit:
                return
            yield (other := space.moved(point, {index: value}))
            refusals += other in space.refusals

    def _bindable(self, point: Point) -> Point | None:
        """Borrows as few sizes as it can from a shape that binds, and then lowers them to the edge of what does."""
        space, own = self._space, self._space.own.shape
        larger = [
            tuple(size if axis == "n" else least for axis, size in zip(space.type.axis_names, own, strict=True))
            for least in (32, 96)
        ]
        for shape in (own, self._last_found.shape, *larger):
            if not self._binds(self._with_sizes(point, shape, space.free_axes)):
                continue
            subsets = chain.from_iterable(combinations(space.free_axes, count + 1) for count in range(space.rank))
            found = next(filter(self._binds, (self._with_sizes(point, shape, axes) for axes in subsets)), point)
            for axis in space.free_axes:
                between = range(point.shape[axis] + 1, found.shape[axis])[:12]
                found = next(filter(self._binds, (space.moved(found, {axis: size}) for size in between)), found)
            return found
        return None

    def _with_sizes(self, point: Point, shape: Shape, axes: Sequence[int]) -> Point:
        return self._space.moved(point, {axis: shape[axis] for axis in axes})

    def _binds(self, point: Point) -> bool:
        return self._space.may_admit(point, self._conditions) and self._space.scope(point) is not None

    def _cut_down(self, point: Point) -> Point | None:
        """As much of the shape as the device's images and the sweep's limit allow. The last axes keep theirs first."""
        space = self._space

        def fits(other: Point) -> bool:
            if prod(other.shape) > space.max_elements:
                return False
            return space.scope(other) is not None or not isinstance(space.refusals[other], ImageLimitError)

        cut = space.moved(point, dict.fromkeys(space.free_axes, 1))
        for axis in reversed(space.free_axes):
            whole = point.shape[axis]
            sizes = [*(whole >> halvings for halvings in range(whole.bit_length() - 5)), *range(min(whole, 32), 0, -1)]
            cut = next(filter(fits, (space.moved(cut, {axis: size}) for size in sizes)), cut)
        return None if cut == point else cut
