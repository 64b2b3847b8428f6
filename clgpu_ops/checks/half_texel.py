"""The pattern `half-texel`: the blur that a linear sampler gives at whole coordinates.

A texel's centre is at (x + 0.5, y + 0.5). At (x, y), such a sampler gives the mean of the four texels from
(x - 1, y - 1) to (x, y). Those are neighbours in the image, so at a seam they belong to another channel block or batch.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import log, prod
from typing import NamedTuple

import numpy as np

from clgpu_ops.checks.candidates import both_orders, candidate_types
from clgpu_ops.checks.evidence import Evidence, Indexes, coordinates, flat_indexes, values_at
from clgpu_ops.checks.places import CHANCE, Pattern
from clgpu_ops.checks.tolerance import has_integers
from clgpu_ops.errors import keyword
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import numeric
from clgpu_ops.tensors.layout import Layout
from clgpu_ops.tensors.types import TensorType

# Each texel that may be blended, as its steps up and to the left.
_STEPS = ((0, 0), (0, 1), (1, 0), (1, 1))
# The words for each blend, and which of `_STEPS` it takes.
_BLENDS = {
    "the texels from (x - 1, y - 1) to (x, y)": [0, 1, 2, 3],
    "the texels at x - 1 and x": [0, 1],
    "the texels at y - 1 and y": [0, 2],
}
# With `_ANY_EDGE`, values that take in an edge or an unused lane are not tested. A bias added after the read, for
# one, spoils them.
_CLAMP, _CLAMP_TO_EDGE, _ANY_EDGE = "CLK_ADDRESS_CLAMP", "CLK_ADDRESS_CLAMP_TO_EDGE", ""
# A GPU's weights have 8 bits in each direction, and it may blend in fp16.
_WEIGHT_ERROR, _ROUNDING_ERROR = 2.0**-7, 2.0**-9


@dataclass(frozen=True)
class _Grid:
    """What is sampled: an image, or each H x W plane alone."""

    name: str
    tensor: TensorType
    layout: Layout

    def can_blend(self, texels: list[int]) -> bool:
        """With no neighbour at all, a blend is only a factor."""
        height, width = (prod(self.tensor.extents[axis] for axis in axes) for axes in self.layout)
        return (height > 1 and 2 in texels) or (width > 1 and 1 in texels)


class _Fit(NamedTuple):
    """For some elements: how far actual is from expected and from the blend, and how far it may be from the blend."""

    error: Array
    residual: Array
    allowed: Array

    def holds(self) -> bool:
        return bool((self.residual <= self.allowed).all())

    def explains(self) -> bool:
        """Whether the blend accounts for most of the error, and for more than luck would."""
        scale = self.error.max(initial=0)  # So that no square overflows.
        if not self.holds() or not np.sum((self.residual / scale) ** 2) < np.sum((self.error / scale) ** 2) / 8:
            return False
        beyond = self.error > self.allowed
        return bool(np.log(np.minimum(self.allowed[beyond] / self.error[beyond], 0.5)).sum() < log(CHANCE))


class _Neighbours:
    """Some actual values, and for each the expected ones at `_STEPS`."""

    def __init__(self, evidence: Evidence, grid: _Grid, indexes: Indexes) -> None:
        self._evidence, tensor = evidence, grid.tensor
        at = coordinates(indexes, tensor.axes, tensor)
        at["s"], lane = np.divmod(at["c"], 4)
        self._outside = np.zeros((len(_STEPS), len(indexes)), bool)
        for axes, steps in zip(grid.layout, np.transpose(_STEPS), strict=True):
            position = flat_indexes(at, axes, tensor) - steps[:, None]
            self._outside |= position < 0
            at |= coordinates(np.maximum(position, 0), axes, tensor)
        at["c"] = 4 * at["s"] + lane
        self._unused = np.broadcast_to(at["c"] >= tensor.extents["c"], self._outside.shape)
        values = numeric(values_at(evidence.expected, flat_indexes(at, tensor.axes, tensor))).astype(float)
        self._expected = np.where(self._unused, 0, values)
        self._actual = numeric(values_at(evidence.actual, indexes)).astype(float)

    def fit(self, texels: list[int], edge: str) -> _Fit:
        values = self._expected[texels]
        if edge == _CLAMP:
            values = np.where(self._outside[texels], 0, values)
        blend = values.mean(0)
        tested = np.isfinite(blend)
        if edge == _ANY_EDGE:
            tested &= ~(self._outside | self._unused)[texels].any(0)
        allowed = self._evidence.allowed(blend) + _WEIGHT_ERROR * np.ptp(values, axis=0)
        allowed += _ROUNDING_ERROR * np.abs(values).max(0) + 0.75 * has_integers(self._evidence.actual)
        error, residual = np.abs(self._actual - values[0]), np.abs(self._actual - blend)
        return _Fit(error[tested], residual[tested], allowed[tested])


def half_texel(evidence: Evidence, tensor: TensorType, explained: bool) -> Iterator[Pattern]:
    """On a ramp, an offset looks like a blend. So if another pattern has `explained` the errors, the edges must fit."""
    guesses: list[tuple[_Grid, _Neighbours, str]] = []
    for grid in _grids(tensor):
        probe = _Neighbours(evidence, grid, evidence.probe)
        blends = [
            how for how, texels in _BLENDS.items() if grid.can_blend(texels) and probe.fit(texels, _ANY_EDGE).holds()
        ]
        if blends:
            guesses += product([grid], [_Neighbours(evidence, grid, evidence.small_sample)], blends)
    edges = (_CLAMP, _CLAMP_TO_EDGE) if explained else (_CLAMP, _CLAMP_TO_EDGE, _ANY_EDGE)
    # A guess that fits at the edges too is better than any that does not.
    for edge, (grid, sample, how) in product(edges, guesses):
        fits = (_Neighbours(evidence, grid, piece).fit(_BLENDS[how], edge) for piece in evidence.pieces())
        if sample.fit(_BLENDS[how], edge).explains() and all(fit.holds() for fit in fits):
            order = f" ({keyword(order=grid.tensor.order)})" * (grid.tensor.order != tensor.order)
            sampler = f"CLK_FILTER_LINEAR with {edge}" if edge else "CLK_FILTER_LINEAR"
            found = f"{'' if edge else 'away from the edges, '}each value is the mean of {how} of {grid.name}{order}"
            remedy = "Add 0.5f to them, or use CLK_FILTER_NEAREST."
            yield "half-texel", f"{found}, as {sampler} gives at whole coordinates. {remedy}"
            return


def _grids(tensor: TensorType) -> Iterator[_Grid]:
    for reading in both_orders(tensor):
        tried = set()
        for name, candidate in candidate_types(reading).items():
            image = candidate.layout, *candidate.extents.items()
            if candidate.mem == "image" and not candidate.has_split_axes and image not in tried:
                tried.add(image)
                yield _Grid(f"the {name} image", candidate, candidate.layout)
        yield _Grid("its H x W plane", reading, Layout("h", "w"))
