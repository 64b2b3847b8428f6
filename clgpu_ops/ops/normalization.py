"""Batch, layer and instance normalization."""

from abc import abstractmethod
from dataclasses import replace
from math import prod
from typing import Self

from clgpu_ops.errors import InputError, NotSupported, keyword
from clgpu_ops.ops.base import Arrays, Operator, Tensors, Types, largest
from clgpu_ops.ops.elementwise import Function, apply_functions
from clgpu_ops.ops.fields import normal_axis, option
from clgpu_ops.ops.launches import per_texel
from clgpu_ops.ops.lines import line_launches
from clgpu_ops.ops.tree_reduction import reduction
from clgpu_ops.plan.launch import Launch
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import Shape, plural, show_shape
from clgpu_ops.tensors.types import TensorType


class BatchNorm(Operator):
    """(X - MEAN) / sqrt(VAR + epsilon) * SCALE + B, with one value of each for every channel."""

    name = "batch-norm"
    family = "reductions"
    follows_framework = True
    inputs = ("X", "SCALE", "B", "MEAN", "VAR")
    exact = False
    examples = ("x.npy scale.npy bias.npy mean.npy var.npy",)

    epsilon: float = option(1e-5, "Added to the variance.", "E")
    axis: int | None = option(None, "The channels' axis. Default: 1, or the last under --order nhwc.", "A")
    training_mode: bool = option(False, "Not supported.")

    def resolved(self, inputs: Types) -> Self:
        if self.training_mode:
            raise NotSupported("training mode is not supported; batch-norm uses the MEAN and VAR that it is given.")
        x, *vectors = inputs
        default = 1 if x.order == "nchw" and len(x.shape) > 1 else -1
        axis = normal_axis(default if self.axis is None else self.axis, len(x.shape), "axis")
        for name, vector in zip(self.inputs[1:], vectors, strict=True):
            if vector.size != x.shape[axis] or max(vector.shape, default=1) != vector.size:
                raise InputError(
                    f"{name} is {show_shape(vector.shape)}, and axis {axis} of X ({show_shape(x.shape)}) needs "
                    f"{plural(x.shape[axis], 'value')}. Check {keyword('order', 'axis')}."
                )
        return replace(self, axis=axis)

    def _vector_shape(self, shape: Shape) -> Shape:
        return tuple(size if axis == self.axis else 1 for axis, size in enumerate(shape))

    def operand_types(self, inputs: Types) -> list[TensorType]:
        x, *vectors = inputs
        # All work-items read the same few values, which a buffer serves faster.
        return [x, *(replace(vector, view=self._vector_shape(x.shape), mem="buffer") for vector in vectors)]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        x, scale, bias, mean, variance, out = *operands, *outputs
        factor = replace(scale.type, dtype="float32").new()
        to_factor = [Function("affine", None, (1.0, self.epsilon)), Function("rsqrt"), Function("mul", scale)]
        steps = [Function("sub", mean), Function("mul", factor), Function("add", bias)]
        return [*apply_functions(variance, to_factor, factor, "factor"), *apply_functions(x, steps, out, self.name)]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        x, *vectors = inputs
        scale, bias, mean, variance = (vector.reshape(self._vector_shape(x.shape)) for vector in vectors)
        return [(x - mean) / (variance + self.epsilon) ** 0.5 * scale + bias]

    def magnitude(self, inputs: Arrays) -> float:
        return largest(inputs[2]) / 10 + 1e-6


class Normalization(Operator):
    """Standardizes X by its own mean and variance along some axes, then multiplies by SCALE and adds B."""

    family = "reductions"
    inputs = ("X", "SCALE", "[B]")
    examples = ("x.npy scale.npy bias.npy",)
    exact = False

    epsilon: float = option(1e-5, "Added to the variance.", "E")

    @abstractmethod
    def _geometry(self, shape: Shape) -> tuple[tuple[int, ...], Shape]:
        """The axes of the statistics, and the shape in which SCALE and B broadcast to X."""

    def _check_vectors(self, inputs: Types, option: str) -> None:
        x, *vectors = inputs
        wanted = [size for size in self._geometry(x.shape)[1] if size != 1]
        for name, vector in zip(("SCALE", "B"), vectors, strict=False):
            if [size for size in vector.shape if size != 1] != wanted:
                raise InputError(
                    f"{name} is {show_shape(vector.shape)}, and X ({show_shape(x.shape)}) needs "
                    f"{show_shape(wanted or [1])}. Check {keyword(option)}."
                )

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        x, scale, *bias = inputs
        if not x.size:
            return [x]
        shape = self._geometry(x.shape)[1]
        return [self._standardized(x) * scale.reshape(shape) + (bias[0].reshape(shape) if bias else 0)]

    def _standardized(self, x: Array) -> Array:
        axes = self._geometry(x.shape)[0]
        x = x - x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]  # So that a constant gives 0.
        return np.asarray((x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + self.epsilon))

    def magnitude(self, inputs: Arrays) -> float:
        """The kernels sum about an origin among the values, so the mean errs by a rounding of the largest deviation."""
        x, scale, *bias = inputs
        peak = largest(self._standardized(x)) if x.size else 0.0
        return (largest(scale) * max(1.0, peak / 8) + sum(map(largest, bias))) / 10

    def magnitude_for_any_kernel(self, inputs: Arrays) -> float:
        """The error of a plainly summed mean grows by the size of the values over their deviation."""
        x, scale, *bias = inputs
        axes = self._geometry(x.shape)[0]
        growth = largest(np.abs(x).mean(axes) / np.sqrt(x.var(axes) + self.epsilon)) if x.size else 0.0
        return (largest(scale) * max(1.0, growth) + sum(map(largest, bias))) / 10


class LayerNorm(Normalization):
    """(X - mean) / sqrt(variance + epsilon) * SCALE + B, with the statistics of the axes from --axis on.

    SCALE and B have the shape of those axes, which fill the lanes whatever --order says.
    """

    name = "layer-norm"

    axis: int = option(-1, "The first axis of the statistics.", "A")

    def resolved(self, inputs: Types) -> Self:
        op = replace(self, axis=normal_axis(self.axis, len(inputs[0].shape), "axis"))
        op._check_vectors(inputs, "axis")
        return op

    def _geometry(self, shape: Shape) -> tuple[tuple[int, ...], Shape]:
        return tuple(range(self.axis, len(shape))), shape[self.axis :]

    def operand_types(self, inputs: Types) -> list[TensorType]:
        x, *vectors = inputs
        *batch, rows = x.shape[: self.axis] or (1,)
        columns = prod(x.shape[self.axis :])
        vectors = [replace(each, order="nhwc", view=(1, 1, 1, columns), mem="buffer") for each in vectors]
        return [replace(x, order="nhwc", view=(prod(batch), rows, 1, columns)), *vectors]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x, *vectors), (out,) = operands, outputs
        named = dict(zip(("scale", "bias"), vectors, strict=False))
        return line_launches("LAYER_NORM", x, "c", out, self.name, named, self.epsilon)


class InstanceNorm(Normalization):
    """(X - mean) / sqrt(variance + epsilon) * SCALE + B, with the statistics of each channel of each image.

    SCALE and B have one value for every channel.
    """

    name = "instance-norm"

    axis: int | None = option(None, "The channels' axis, 1 or the last. Default: the last under --order nhwc.", "A")

    def resolved(self, inputs: Types) -> Self:
        if (rank := len(inputs[0].shape)) < 3:
            raise InputError(f"{self.name} takes a batch, channels and pixels, and the input has rank {rank}.")
        default = 1 if inputs[0].order == "nchw" else -1
        op = replace(self, axis=normal_axis(default if self.axis is None else self.axis, rank, "axis"))
        if op.axis not in (1, rank - 1):
            raise InputError(f"{keyword(axis=self.axis)} is neither axis 1 nor the last.")
        op._check_vectors(inputs, "order")
        return op

    def _geometry(self, shape: Shape) -> tuple[tuple[int, ...], Shape]:
        axes = tuple(axis for axis in range(1, len(shape)) if axis != self.axis)
        return axes, tuple(size if axis == self.axis else 1 for axis, size in enumerate(shape))

    def operand_types(self, inputs: Types) -> list[TensorType]:
        x, *vectors = inputs
        axes, shape = self._geometry(x.shape)
        x = replace(x, order="nchw" if self.axis == 1 else "nhwc")
        *rows, columns = (x.shape[axis] for axis in axes)
        sizes = {"n": x.shape[0], "c": prod(shape), "h": prod(rows), "w": columns}
        vectors = [replace(each, order="nchw", view=(1, sizes["c"], 1, 1), mem="buffer") for each in vectors]
        return [x if len(x.shape) == 4 else replace(x, view=tuple(sizes[axis] for axis in x.order)), *vectors]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x, scale, *bias), (out,) = operands, outputs
        origin, mean, variance = (x.scratch(h=1, w=1).new() for _ in range(3))
        count = float(x.size // mean.size)
        steps = [Function("sub", origin), Function("sub", mean), Function("standardize", variance, (self.epsilon,))]
        steps += [Function("mul", scale), *(Function("add", each) for each in bias)]
        return [
            per_texel("origin", origin, {"x": x, "out": origin}),
            *reduction(x, "hw", "SUM", mean, count, origin=origin),
            *reduction(x, "hw", "SUM", variance, count, origin=origin, mean=mean),
            *apply_functions(x, steps, out, self.name),
        ]
