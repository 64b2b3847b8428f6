"""Looks for the smallest shape on which a kernel fails."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import prod

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.shapes import Shape, show_shape

_AWKWARD = {
    "n": (1, 2, 3),
    "c": (1, 2, 3, 4, 5, 6, 7, 8, 9, 13),
    "h": (1, 2, 3, 5, 7, 8, 11),
    "w": (1, 2, 3, 4, 5, 7, 13, 17),
}
_RANDOM_SHAPES = 24


def awkward_shapes(axes: str) -> list[Shape]:
    """Smallest first: each size of each axis among plain ones, then seeded mixtures."""
    plain = {"n": 1, "c": 4, "h": 4, "w": 4}
    shapes = {(1,) * len(axes)}
    for index, axis in enumerate(axes):
        shapes |= {tuple(size if i == index else plain[a] for i, a in enumerate(axes)) for size in _AWKWARD[axis][::2]}
    choose = random.Random(0).random
    for _ in range(_RANDOM_SHAPES):
        shapes.add(tuple(_AWKWARD[axis][int(choose() * len(_AWKWARD[axis]))] for axis in axes))
    return sorted(shapes, key=lambda shape: (prod(shape), shape))


@dataclass
class ShapeSearch:
    """The search. `passes` runs one shape, and raises `InputError` if the arguments or reference cannot take it."""

    axes: str
    given: Shape
    passes: Callable[[Shape], bool]
    fits: Callable[[Shape], bool]  # Whether the device takes that shape's images.
    results: dict[Shape, bool | None] = field(default_factory=dict)
    refusal: str = ""

    def smallest_failure(self, on_progress: Callable[[float], None]) -> Shape | None:
        shapes = [*map(self._within_limits, awkward_shapes(self.axes)), self.given]
        for done, shape in enumerate(shapes, start=1):
            if self._fails(shape):
                while smaller := next(filter(self._fails, self._smaller(shape)), None):
                    shape = smaller
                return shape
            on_progress(done / len(shapes))
        if (passed := list(self.results.values()).count(True)) < min(3, len(self.results)):
            raise InputError(f"the sweep could run only {passed} of {len(self.results)} shapes. {self.refusal}")
        return None

    def _within_limits(self, shape: Shape) -> Shape:
        """`shape`, or as much of it as fits. The last axes keep their sizes first."""
        if self.fits(shape):
            return shape
        cut = (1,) * len(shape)
        for axis in reversed(range(len(shape))):
            sizes = range(shape[axis], 0, -1)
            cut = next(filter(self.fits, ((*cut[:axis], size, *cut[axis + 1 :]) for size in sizes)), cut)
        return cut

    def _fails(self, shape: Shape) -> bool:
        if shape not in self.results:
            try:
                self.results[shape] = self.passes(shape)
            except InputError as error:
                self.results[shape], self.refusal = None, self.refusal or f"At {show_shape(shape)}: {error}"
        return self.results[shape] is False

    def _smaller(self, shape: Shape) -> Iterator[Shape]:
        for index, size in enumerate(shape):
            yield from ((*shape[:index], less, *shape[index + 1 :]) for less in range(1, min(size, 18)))
