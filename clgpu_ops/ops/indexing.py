"""Operators that take or give indexes. Those are stored in fp32 whatever the precision, so they are exact."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import ClassVar, Self

from clgpu_ops.errors import InputError, NotSupported
from clgpu_ops.ops.axes import axis_name, with_axis_apart
from clgpu_ops.ops.base import Arrays, Operator, Tensors, Types
from clgpu_ops.ops.fields import normal_axis, option
from clgpu_ops.ops.launches import per_texel, reshape
from clgpu_ops.plan.launch import Launch
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import Shape, check_shape
from clgpu_ops.tensors.types import TensorType

EXACT_INTEGERS = 2**24  # fp32 holds every integer up to here.


def _indexed_axis(axis: int, shape: Shape) -> int:
    axis = normal_axis(axis, len(shape), "axis")
    if not 0 < shape[axis] < EXACT_INTEGERS:
        raise NotSupported(f"axis {axis} has size {shape[axis]:,}. To be indexed it needs 1 to {EXACT_INTEGERS - 1:,}.")
    return axis


class Gather(Operator):
    """Take the entries of X along an axis that INDICES name, as np.take. Negative ones count from the end."""

    name = "gather"
    family = "movement"
    inputs = ("X", "INDICES")
    examples = ("table.npy ids.npy", "x.npy channels.npy --axis 1")

    axis: int = option(0, "The axis that is indexed.", "A")

    def resolved(self, inputs: Types) -> Self:
        return replace(self, axis=_indexed_axis(self.axis, inputs[0].shape))

    def check_values(self, inputs: Types, arrays: Sequence[Array | None]) -> None:
        length, indices = inputs[0].shape[self.axis], arrays[1]
        if indices is not None and (bad := indices[~_names_an_entry(indices, length)]).size:
            raise InputError(
                f"INDICES holds {bad[0]}, and axis {self.axis} takes whole numbers from 0 to {length - 1}."
            )

    def operand_types(self, inputs: Types) -> list[TensorType]:
        x, indices = inputs
        view = prod(x.shape[: self.axis]), x.shape[self.axis], 1, prod(x.shape[self.axis + 1 :])
        return [replace(x, order="nhwc", view=view), replace(indices.as_plain(), dtype="float32")]

    def output_types(self, operands: Types) -> list[TensorType]:
        x, indices = operands
        check_shape(shape := x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :])
        return [replace(x, shape=shape, view=(x.extents["n"], indices.size, 1, x.extents["c"]))]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x, indices), (out,) = operands, outputs
        return [per_texel("take", out, {"x": x, "indexes": indices, "out": out}, label=self.name)]

    def share_read(self, operands: Types, outputs: Types) -> float:
        return outputs[0].size / operands[0].size

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        x, indices = inputs
        present = _names_an_entry(indices, x.shape[self.axis])
        y = x.take(np.where(present, indices, 0).astype(np.int64), self.axis)
        return [np.where(present.reshape(present.shape + (1,) * (x.ndim - 1 - self.axis)), y, np.nan)]


def _names_an_entry(indices: Array, length: int) -> Array:
    values = indices.astype(np.float64)
    return np.asarray((-length <= values) & (values < length) & (values == np.trunc(values)))


class ArgExtreme(Operator):
    family = "reductions"
    follows_framework = True
    examples = ("logits.npy --axis 1",)
    sign: ClassVar[float]

    axis: int = option(0, "The axis.", "A")
    keepdims: bool = option(False, "Keep that axis, with size 1.")
    select_last_index: bool = option(False, "Among equals take the last, not the first.")

    def resolved(self, inputs: Types) -> Self:
        return replace(self, axis=_indexed_axis(self.axis, inputs[0].shape))

    def operand_types(self, inputs: Types) -> list[TensorType]:
        return [with_axis_apart(inputs[0], self.axis)]

    def output_types(self, operands: Types) -> list[TensorType]:
        (x,) = operands
        shape = x.shape[: self.axis] + (1,) * self.keepdims + x.shape[self.axis + 1 :]
        return [replace(x, shape=shape, view=x.view and x.resized(h=1).shape, dtype="float32")]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x,), (out,) = operands, outputs
        name = axis_name(x, self.axis)
        result = x.scratch(**{name: 1}).new()
        target = out if result.same_elements(out) else result
        scalars = x.shape[self.axis], self.sign, self.select_last_index
        defines = {"AXIS": name.replace("c", "s"), "CHANNELS": int(name == "c")}
        scan = per_texel("argmax", target, {"x": x, "out": target}, *scalars, defines=defines, label=self.name)
        return [scan] if target is out else [scan, reshape(result, out)]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        x = inputs[0] * self.sign
        if not self.select_last_index:
            return [np.asarray(x.argmax(self.axis, keepdims=self.keepdims), x.dtype)]
        from_the_end = np.flip(x, self.axis).argmax(self.axis, keepdims=self.keepdims)
        return [np.asarray(x.shape[self.axis] - 1 - from_the_end, x.dtype)]


class ArgMax(ArgExtreme):
    """The index of the largest value along an axis, in float32. NaN wins."""

    name = "argmax"
    sign = 1.0


class ArgMin(ArgExtreme):
    """The index of the smallest value along an axis, in float32. NaN wins."""

    name = "argmin"
    sign = -1.0
