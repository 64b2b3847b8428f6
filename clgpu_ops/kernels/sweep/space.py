"""`Space`: the cases that a sweep may run. Each is a shape of the first input and a value of each variable."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from math import isfinite, prod
from typing import NamedTuple, cast

from clgpu_ops.errors import ClopsError, DeviceError, InputError
from clgpu_ops.kernels.expressions import Number, Scope, holds, names_in, numbers_in, sizes
from clgpu_ops.kernels.tensors import size_names
from clgpu_ops.kernels.variables import Variables, show_values
from clgpu_ops.tensors.shapes import Shape, show_shape
from clgpu_ops.tensors.types import TensorType

MAX_ELEMENTS = 1 << 22  # In the first input, unless the user's own is near that or larger.
_USUAL_SIZES = {*range(1, 73), *(2**power + step for power in range(7, 13) for step in (-1, 0, 1))}
# Effort is counted in tests of a condition. A binding costs more, since it draws the inputs' values.
_SIZES_EFFORT, _BINDING_EFFORT, _ELEMENTS_PER_EFFORT = 3, 40, 1000


class Point(NamedTuple):
    """One case. Its coordinates are numbered through the axes, and then through the variables."""

    shape: Shape
    values: tuple[Number, ...] = ()

    @property
    def coordinates(self) -> tuple[Number, ...]:
        return (*self.shape, *self.values)

    @property
    def bulk(self) -> tuple[object, ...]:
        """The key that sorts cases from small to large."""
        return prod(self.shape), self.shape, [(abs(value), value < 0) for value in self.values]


class Space:
    """`name` and `type` are those of the user's own first input.

    `bind` gives every name that a condition may use, or raises if the case cannot be run. `formulas` are the axes
    that are not free, each with its size as arithmetic over the variables.
    """

    def __init__(
        self,
        name: str,
        type: TensorType,
        variables: Variables,
        conditions: Sequence[str],
        bind: Callable[[Point], Scope],
        formulas: Mapping[int, str] | None = None,
    ) -> None:
        self.name, self.type, self.variables, self.conditions = name, type, variables, conditions
        self._bind, self._formulas = bind, formulas or {}
        self.own = Point(type.shape, tuple(values[0] for values in variables.values()))
        self.rank, self.max_elements = len(type.shape), max(MAX_ELEMENTS, 2 * type.size)
        self.free_axes = [axis for axis in range(self.rank) if axis not in self._formulas]
        self.choices = dict(enumerate(variables.values(), start=self.rank))  # Each variable's values, by coordinate.
        self.effort = 0
        self.scopes: dict[Point, Scope] = {}  # Of the cases that have been bound.
        self.refusals: dict[Point, ClopsError] = {}  # Why the others could not be.
        self._sizes = lru_cache(maxsize=4096)(self._size_names)
        self._own_scope = self.scope(self.own) or {}
        self._early_names = {*self._sizes(type.shape), *variables}

    def named(self, point: Point) -> dict[str, Number]:
        return dict(zip(self.variables, point.values, strict=True))

    def show(self, point: Point) -> str:
        return show_shape(point.shape) + f" with {show_values(self.named(point))}" * bool(self.variables)

    def moved(self, point: Point, changes: Mapping[int, Number]) -> Point:
        """`point` with other values for some coordinates."""
        both = [changes.get(index, value) for index, value in enumerate(point.coordinates)]
        if self._formulas:
            scope = {**self._own_scope, **dict(zip(self.variables, both[self.rank :], strict=True))}
            for axis, formula in self._formulas.items():
                both[axis] = self.own.shape[axis]
                with suppress(InputError):  # That is for `bind` to report.
                    both[axis] = sizes(formula, scope, "a size")[0]
        return Point(cast(Shape, tuple(both[: self.rank])), tuple(both[self.rank :]))

    def scope(self, point: Point) -> Scope | None:
        """All the names of a case, or None if it cannot be bound."""
        if point not in self.scopes and point not in self.refusals:
            self.effort += _BINDING_EFFORT + prod(point.shape) // _ELEMENTS_PER_EFFORT
            try:
                self.scopes[point] = {**self._sizes(point.shape), **self._bind(point)}
            except (InputError, DeviceError) as error:
                self.refusals[point] = type(error)(str(error))  # A traceback would keep the inputs' values alive.
        return self.scopes.get(point)

    def is_early(self, condition: str) -> bool:
        """Whether it names only the first input and the variables, so that it needs no binding."""
        return names_in(condition) <= self._early_names

    def scope_for(self, point: Point, condition: str) -> Scope | None:
        """Enough names to test `condition`, or None if the case is too large or cannot be bound."""
        self.effort += 1
        if prod(point.shape) > self.max_elements:
            return None
        if self.is_early(condition) and (known := self._sizes(point.shape)):
            return {**known, **self.named(point)}
        return self.scope(point)

    def meets(self, point: Point, condition: str) -> bool:
        scope = self.scope_for(point, condition)
        return scope is not None and holds(condition, scope)

    def may_admit(self, point: Point, conditions: Iterable[str]) -> bool:
        """As much of `admits` as can be told without a binding."""
        early = filter(self.is_early, conditions)
        return prod(point.shape) <= self.max_elements and all(self.meets(point, each) for each in early)

    def admits(self, point: Point, conditions: Sequence[str]) -> bool:
        """Whether the case can be bound, and meets the conditions."""
        scope = self.scope(point) if self.may_admit(point, conditions) else None
        return scope is not None and all(holds(each, scope) for each in conditions)

    def likely_sizes(self, conditions: Iterable[str]) -> set[int]:
        """The sizes worth trying for an axis: small ones, and those near multiples of the conditions' numbers."""
        hints: list[object] = []
        for condition in conditions:
            hints += numbers_in(condition)
            for name in names_in(condition):
                hints += self.variables.get(name, [self._own_scope.get(name)])[:8]
        found = set(_USUAL_SIZES)
        for hint in {int(abs(each)) for each in hints if isinstance(each, int | float) and _is_a_size(each)}:
            found.update(hint * times + step for times in range(1, 5) for step in range(-2, 8))
            found.update(hint * times for times in range(5, 49) if hint > 1)
        return {size for size in found if 1 <= size <= self.max_elements}

    def _size_names(self, shape: Shape) -> Scope:
        self.effort += _SIZES_EFFORT
        try:
            return size_names(self.name, replace(self.type, shape=shape))
        except InputError:  # A filter's format takes only some shapes.
            return {}


def _is_a_size(number: Number) -> bool:
    return abs(number) < 2**31 and isfinite(number)
