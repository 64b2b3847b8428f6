"""Reductions and softmax."""

import math
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import ClassVar, Literal, Self

from clgpu_ops.errors import InputError
from clgpu_ops.ops.axes import axis_name, with_axis_apart
from clgpu_ops.ops.base import Arrays, Operator, Tensors, Types, largest
from clgpu_ops.ops.fields import normal_axes, normal_axis, option
from clgpu_ops.ops.launches import fill, reshape
from clgpu_ops.ops.lines import LineFunction, line_launches
from clgpu_ops.ops.tree_reduction import reduction
from clgpu_ops.plan.launch import Launch
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.types import TensorType

_IF_EMPTY = {"sum": 0.0, "mean": math.nan, "max": -math.inf, "min": math.inf}


class Reduce(Operator):
    """The sum, mean, maximum or minimum along axes."""

    name = "reduce"
    family = "reductions"
    follows_framework = True
    exact = False
    examples = ("x.npy --mode mean --axes 2,3 --keepdims",)

    mode: Literal["sum", "mean", "max", "min"] = option("sum", "What to compute.")
    axes: Sequence[int] | None = option(None, "Default: all.", "A,...")
    keepdims: bool = option(False, "Keep the reduced axes, with size 1.")

    def output_types(self, operands: Types) -> list[TensorType]:
        (x,) = operands
        axes = normal_axes(self.axes, len(x.shape))
        sizes = [1 if axis in axes else size for axis, size in enumerate(x.shape) if self.keepdims or axis not in axes]
        return [replace(x, shape=tuple(sizes))]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x,), (out,) = operands, outputs
        if not x.size:
            return [fill(out, _IF_EMPTY[self.mode])]
        axes = [axis for axis in normal_axes(self.axes, len(x.shape)) if x.shape[axis] > 1]
        mode = "SUM" if self.mode == "mean" else self.mode.upper()
        count = float(x.size // out.size if self.mode == "mean" else 1)
        names, shape, launches = x.axis_names, list(x.shape), []
        # Of the axes that are folded into one letter, some but not all can be reduced only one at a time.
        reduced = {name: prod(shape[axis] for axis in axes if names[axis] == name) for name in names}
        if singly := [axis for axis in axes if reduced[names[axis]] != x.extents[names[axis]]]:
            given = x
            for axis in singly:
                viewed = with_axis_apart(replace(x.scratch(), shape=tuple(shape), axes_of=given.axes_of), axis).new()
                shape[axis], partial = 1, viewed.scratch(h=1).new()
                launches += [reshape(x, viewed), *reduction(viewed, "h", mode, partial)]
                x, axes = partial, [each for each in axes if each != axis]
            whole = replace(x.type, shape=tuple(shape), order=given.order, axes_of=given.axes_of).new()
            launches.append(reshape(x, whole))
            x = whole
        letters = "".join({names[axis]: None for axis in axes})
        result = x.scratch(**dict.fromkeys(letters, 1)).new()
        if result.same_elements(out):
            return launches + reduction(x, letters, mode, out, count)
        return [*launches, *reduction(x, letters, mode, result, count), reshape(result, out)]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        (x,) = inputs
        axes = normal_axes(self.axes, x.ndim)
        function = {"max": x.max, "min": x.min}.get(self.mode, x.sum)
        y = function(axes, keepdims=self.keepdims, initial=0 if self.mode == "mean" else _IF_EMPTY[self.mode])
        return [y / prod(x.shape[axis] for axis in axes) if self.mode == "mean" else y]

    def magnitude(self, inputs: Arrays) -> float:
        (x,) = inputs
        terms = prod(x.shape[axis] for axis in normal_axes(self.axes, x.ndim))
        return largest(x) / 10 * {"sum": math.sqrt(terms), "mean": 1}.get(self.mode, 0)


class GlobalPool(Operator):
    family = "windows"
    follows_framework = True
    reduction: ClassVar[Literal["mean", "max"]]

    def _reduce(self, rank: int, order: Order) -> Reduce:
        if rank < 3:
            raise InputError(f"{self.name} takes a batch, channels and pixels, and the input has rank {rank}.")
        return Reduce(
            mode=self.reduction, axes=range(2, rank) if order == "nchw" else range(1, rank - 1), keepdims=True
        )

    def output_types(self, operands: Types) -> list[TensorType]:
        (x,) = operands
        return self._reduce(len(x.shape), x.order).output_types(operands)

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        return self._reduce(len(operands[0].shape), operands[0].order).launches(operands, outputs)

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        return self._reduce(inputs[0].ndim, order).reference(inputs, order)


class GlobalAvgPool(GlobalPool):
    """The mean of each channel over all axes but the batch, which keep a size of 1."""

    name = "global-avg-pool"
    reduction = "mean"
    exact = False

    def magnitude(self, inputs: Arrays) -> float:
        return largest(inputs[0]) / 10


class GlobalMaxPool(GlobalPool):
    """The largest value of each channel over all axes but the batch, which keep a size of 1. NaN wins."""

    name = "global-max-pool"
    reduction = "max"


class Softmax(Operator):
    """exp(x) over its sum along an axis."""

    name = "softmax"
    family = "reductions"
    follows_framework = True
    exact = False
    examples = ("x.npy --axis 1",)
    function: ClassVar[LineFunction] = "SOFTMAX"

    axis: int = option(-1, "The axis.", "A")

    def resolved(self, inputs: Types) -> Self:
        return replace(self, axis=normal_axis(self.axis, len(inputs[0].shape), "axis"))

    def operand_types(self, inputs: Types) -> list[TensorType]:
        return [with_axis_apart(inputs[0], self.axis)]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x,), (out,) = operands, outputs
        return line_launches(self.function, x, axis_name(x, self.axis), out, self.name, {})

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        (x,) = inputs
        powers = np.exp(x - x.max(self.axis, keepdims=True, initial=-math.inf))
        return [powers / powers.sum(self.axis, keepdims=True)]

    def magnitude(self, inputs: Arrays) -> float:
        return 1e-7


class LogSoftmax(Softmax):
    """The logarithm of softmax, which stays finite where that underflows."""

    name = "log-softmax"
    function = "LOG_SOFTMAX"

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        shifted = inputs[0] - inputs[0].max(self.axis, keepdims=True, initial=-math.inf)
        return [shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True))]

    def magnitude(self, inputs: Arrays) -> float:
        return 0.1
