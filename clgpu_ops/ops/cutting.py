"""Operators that pick indexes along each axis: slice, split and pad."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from math import prod
from typing import Any, Literal, Self

from clgpu_ops.errors import InputError, NotSupported, keyword
from clgpu_ops.ops.base import Arrays, Operator, Tensors, Types, sample_shape
from clgpu_ops.ops.fields import for_axes, normal_axes, normal_axis, of_length, option
from clgpu_ops.ops.gather import gather
from clgpu_ops.plan.launch import Launch
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import Shape, ceil_div, show_ints
from clgpu_ops.tensors.types import Tensor, TensorType


def _pick(x: Tensor, out: Tensor, indexes: Sequence[Any], padding: float = 0.0) -> Launch:
    return gather(x, out, [{axis - len(indexes): each} for axis, each in enumerate(indexes)], padding)


class Slice(Operator):
    """Take x[start:end:step] along some axes."""

    name = "slice"
    family = "movement"
    follows_framework = True
    examples = ("x.npy --starts 1,0 --ends 4,-1 --axes 1,3 --steps 1,2",)

    starts: Sequence[int] | None = option(None, "The first index along each of --axes.", "I,...")
    ends: Sequence[int] | None = option(None, "One past the last; clamped to the axis.", "I,...")
    axes: Sequence[int] | None = option(None, "Default: the first ones.", "A,...")
    steps: Sequence[int] | None = option(None, "Negative to go backwards. Default: 1.", "S,...")

    def _slices(self, shape: Shape) -> list[slice]:
        if self.starts is None:
            raise InputError(f"slice needs {keyword('starts', 'ends')}, such as {keyword(starts=[1], ends=[4])}.")
        count = len(self.starts)
        axes = normal_axes(range(count) if self.axes is None else of_length(self.axes, count, "axes"), len(shape))
        ends, steps = of_length(self.ends, count, "ends"), of_length(self.steps, count, "steps", 1)
        if 0 in steps:
            raise InputError(f"{keyword('steps')} cannot hold 0.")
        slices = [slice(None)] * len(shape)
        for axis, start, end, step in zip(axes, self.starts, ends, steps, strict=True):
            # Going backwards from before the first element, ONNX still takes that one.
            slices[axis] = slice(max(start, -shape[axis]), end, step)
        return slices

    def _ranges(self, shape: Shape) -> list[range]:
        return [range(size)[part] for size, part in zip(shape, self._slices(shape), strict=True)]

    def output_types(self, operands: Types) -> list[TensorType]:
        (x,) = operands
        return [replace(x, shape=tuple(map(len, self._ranges(x.shape))))]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x,), (out,) = operands, outputs
        return [_pick(x, out, self._ranges(x.shape))]

    def share_read(self, operands: Types, outputs: Types) -> float:
        return outputs[0].size / operands[0].size

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        (x,) = inputs
        return [x[tuple(self._slices(x.shape))]]

    def sample(self) -> tuple[Self, Shape]:
        return self if self.starts else replace(self, starts=(1,), ends=(4,), axes=(1,)), sample_shape(4)


class Split(Operator):
    """Cut a tensor into parts along an axis.

    The outputs are numbered: -o y.npy writes y.0.npy, y.1.npy and so on. Or give -o once for each.
    """

    name = "split"
    family = "movement"
    follows_framework = True
    examples = ("x.npy --axis 1 --split 3,2", "x.npy --axis 1 --num-outputs 2 -o a.npy -o b.npy")

    axis: int = option(0, "The axis to cut.", "A")
    split: Sequence[int] | None = option(None, "Each part's size.", "N,...")
    num_outputs: int | None = option(None, "That many equal parts; the last may be smaller.", "N")

    @property
    def output_count(self) -> int:
        count = len(self.split or ()) + (self.num_outputs or 0)
        if (self.split is None) == (self.num_outputs is None) or not 1 <= count <= 4096:
            raise InputError(f"split takes one of {keyword('split', 'num_outputs')}, for 1 to 4096 parts.")
        return count

    def _parts(self, shape: Shape) -> tuple[int, list[range]]:
        axis, count = normal_axis(self.axis, len(shape), "axis"), self.output_count
        each = ceil_div(shape[axis], count)
        sizes = self.split or [each] * (count - 1) + [shape[axis] - each * (count - 1)]
        if min(sizes) < 0 or sum(sizes) != shape[axis]:
            parts = show_ints(sizes) if self.split else f"{count} parts of {each}, with only the last one smaller"
            raise InputError(f"axis {axis} has size {shape[axis]}, which does not split into {parts}.")
        return axis, [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    def output_types(self, operands: Types) -> list[TensorType]:
        (x,) = operands
        axis, parts = self._parts(x.shape)
        return [replace(x, shape=(*x.shape[:axis], len(part), *x.shape[axis + 1 :])) for part in parts]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x,) = operands
        axis, parts = self._parts(x.shape)
        return [
            _pick(x, out, [part if i == axis else range(size) for i, size in enumerate(x.shape)])
            for out, part in zip(outputs, parts, strict=True)
            if out.size
        ]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        (x,) = inputs
        axis, parts = self._parts(x.shape)
        return np.split(x, [part.start for part in parts[1:]], axis)

    def sample(self) -> tuple[Self, Shape]:
        return self if self.split or self.num_outputs else replace(self, num_outputs=2), sample_shape(4)


class Pad(Operator):
    """Add elements at the ends of axes. A negative amount removes them first."""

    name = "pad"
    family = "movement"
    follows_framework = True
    examples = ("x.npy --pads 0,0,1,1,0,0,1,1", "x.npy --axes 2,3 --pads 1,2,1,2 --mode reflect")

    pads: Sequence[int] | None = option(None, "The amounts before each axis, then those after.", "N,...")
    axes: Sequence[int] | None = option(None, "Default: all.", "A,...")
    mode: Literal["constant", "reflect", "edge", "wrap"] = option("constant", "As in np.pad.")
    constant_value: float = option(0.0, "What the constant mode pads with.", "V")

    def _amounts(self, shape: Shape) -> list[tuple[slice, tuple[int, int]]]:
        """For each axis, what is kept and what is added."""
        axes = normal_axes(self.axes, len(shape))
        pads = for_axes(self.pads, self.axes, 2 * len(axes), "pads")
        given = {axis: (pads[i], pads[i + len(axes)]) for i, axis in enumerate(axes)}
        amounts = []
        for axis, size in enumerate(shape):
            before, after = given.get(axis, (0, 0))
            kept, added = slice(max(-before, 0), size + min(after, 0)), (max(before, 0), max(after, 0))
            if kept.stop < kept.start or (kept.stop == kept.start and any(added) and self.mode != "constant"):
                raise NotSupported(f"{keyword(pads=(before, after))} leaves nothing of axis {axis}, of size {size}.")
            amounts.append((kept, added))
        return amounts

    def output_types(self, operands: Types) -> list[TensorType]:
        (x,) = operands
        return [replace(x, shape=tuple(kept.stop - kept.start + sum(added) for kept, added in self._amounts(x.shape)))]

    def _padded(self, array: Array, added: Any, constant: float) -> Array:
        settings: Any = {"constant_values": constant} if self.mode == "constant" else {}
        return np.asarray(np.pad(array, added, self.mode, **settings))

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x,), (out,) = operands, outputs
        indexes = [self._padded(np.arange(kept.start, kept.stop), added, -1) for kept, added in self._amounts(x.shape)]
        return [_pick(x, out, indexes, self.constant_value)]

    def share_read(self, operands: Types, outputs: Types) -> float:
        (x,) = operands
        return prod(kept.stop - kept.start for kept, _ in self._amounts(x.shape)) / x.size

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        (x,) = inputs
        if not x.ndim:
            return [x]
        kept, added = zip(*self._amounts(x.shape), strict=True)
        return [self._padded(x[kept], added, self.constant_value)]

    def sample(self) -> tuple[Self, Shape]:
        return self if self.pads else replace(self, pads=(0, 0, 1, 1) * 2, axes=None), sample_shape(4)
