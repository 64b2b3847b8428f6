"""Operators that regroup axes: reshape, depth-to-space and space-to-depth."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Literal, Self

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.ops.base import Arrays, Operator, Tensors, Types, sample_shape
from clgpu_ops.ops.fields import option
from clgpu_ops.ops.gather import gather
from clgpu_ops.ops.launches import reshape
from clgpu_ops.plan.launch import Launch
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import Shape, check_shape, show_shape
from clgpu_ops.tensors.types import TensorType


class Reshape(Operator):
    """Give the elements, in their order, another shape."""

    name = "reshape"
    family = "movement"
    follows_framework = True
    examples = ("x.npy --to 2,-1",)

    to: Sequence[int] | None = option(None, "The shape. One -1 is worked out, and 0 keeps the input's size.", "SHAPE")
    allowzero: bool = option(False, "Take 0 as a size of zero.")

    def resolved(self, inputs: Types) -> Self:
        (x,) = inputs
        if self.to is None:
            raise InputError(f"reshape needs a shape, such as {keyword(to=(2, -1))}.")
        if self.to.count(-1) > 1:
            raise InputError(f"{keyword(to=self.to)}: only one size can be -1.")
        keeps = not self.allowzero
        shape = [x.shape[i] if not size and keeps and i < len(x.shape) else size for i, size in enumerate(self.to)]
        if shape.count(-1) == 1 and (rest := -prod(shape)):
            shape[shape.index(-1)] = x.size // rest
        if prod(shape) != x.size or min(shape, default=0) < 0:
            raise InputError(f"{show_shape(x.shape)} has {x.size:,} elements, which do not fit {keyword(to=self.to)}.")
        check_shape(tuple(shape))
        return replace(self, to=shape, allowzero=True)

    def output_types(self, operands: Types) -> list[TensorType]:
        return [replace(operands[0], shape=tuple(self.to or ()))]

    def is_view(self, operand: TensorType, output: TensorType) -> bool:
        return operand.is_reshaped(output)

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x,), (out,) = operands, outputs
        return [reshape(x, out)]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        return [inputs[0].reshape(tuple(self.to or ()))]

    def sample(self) -> tuple[Self, Shape]:
        if self.to is None:
            return replace(self, to=(3, -1, 5)), sample_shape(4)
        return self, (prod(size if size > 0 else 1 for size in self.to),)


class DepthToSpace(Operator):
    """Move channels into blocks of pixels. The input has rank 4."""

    name = "depth-to-space"
    family = "movement"
    examples = ("x.npy --blocksize 2 --mode CRD",)

    blocksize: int = option(2, "The side of a block.", "N")
    mode: Literal["DCR", "CRD"] = option("DCR", "Channels hold (row, column, depth), or (depth, row, column).")

    def output_types(self, operands: Types) -> list[TensorType]:
        (x,) = operands
        side, sizes = self.blocksize, x.extents
        if len(x.shape) != 4 or side < 1 or sizes["c"] % side**2:
            raise InputError(
                f"depth-to-space takes rank 4, with channels a multiple of {keyword('blocksize')} squared; "
                f"this is {show_shape(x.shape)} ({x.order}) and {side}."
            )
        return [x.resized(c=sizes["c"] // side**2, h=sizes["h"] * side, w=sizes["w"] * side)]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x,), (out,) = operands, outputs
        side, depth = self.blocksize, out.extents["c"]
        steps = {"h": side * depth, "w": depth, "c": 1} if self.mode == "DCR" else {"h": side, "w": 1, "c": side**2}
        axis = {name: x.order.index(name) - 4 for name in "nchw"}
        index = {name: np.arange(out.extents[name]) for name in "nchw"}
        sources = {"n": {axis["n"]: index["n"]}, "c": {axis["c"]: index["c"] * steps["c"]}}
        for name in "hw":
            sources[name] = {axis[name]: index[name] // side, axis["c"]: index[name] % side * steps[name]}
        return [gather(x, out, [sources[name] for name in out.order])]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        (x,) = inputs
        x = x.transpose([order.index(name) for name in "nchw"])
        (n, c, h, w), side = x.shape, self.blocksize
        if self.mode == "DCR":
            y = x.reshape(n, side, side, c // side**2, h, w).transpose(0, 3, 4, 1, 5, 2)
        else:
            y = x.reshape(n, c // side**2, side, side, h, w).transpose(0, 1, 4, 2, 5, 3)
        return [y.reshape(n, c // side**2, h * side, w * side).transpose(["nchw".index(name) for name in order])]

    def sample(self) -> tuple[Self, Shape]:
        return self, (2, 3 * self.blocksize**2, 3, 3 * self.blocksize**2)


class SpaceToDepth(Operator):
    """Move blocks of pixels into channels: the inverse of depth-to-space. The input has rank 4."""

    name = "space-to-depth"
    family = "movement"
    examples = ("x.npy --blocksize 2",)

    blocksize: int = option(2, "The side of a block.", "N")
    mode: Literal["DCR", "CRD"] = option("DCR", "Channels get (row, column, depth), or (depth, row, column).")

    def output_types(self, operands: Types) -> list[TensorType]:
        (x,) = operands
        side, sizes = self.blocksize, x.extents
        if len(x.shape) != 4 or side < 1 or sizes["h"] % side or sizes["w"] % side:
            raise InputError(
                f"space-to-depth takes rank 4, with rows and columns a multiple of {keyword('blocksize')}; "
                f"this is {show_shape(x.shape)} ({x.order}) and {side}."
            )
        return [x.resized(c=sizes["c"] * side**2, h=sizes["h"] // side, w=sizes["w"] // side)]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x,), (out,) = operands, outputs
        side, axis = self.blocksize, {name: x.order.index(name) - 4 for name in "nchw"}
        index = {name: np.arange(out.extents[name]) for name in "nchw"}
        place, depth = divmod(index["c"], x.extents["c"]) if self.mode == "DCR" else divmod(index["c"], side**2)[::-1]
        sources = {name: {axis[name]: index[name] * (side if name in "hw" else 1)} for name in "nhw"}
        sources["c"] = {axis["c"]: depth, axis["h"]: place // side, axis["w"]: place % side}
        return [gather(x, out, [sources[name] for name in out.order])]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        x = inputs[0].transpose([order.index(name) for name in "nchw"])
        (n, c, h, w), side = x.shape, self.blocksize
        blocks = x.reshape(n, c, h // side, side, w // side, side)
        y = blocks.transpose((0, 3, 5, 1, 2, 4) if self.mode == "DCR" else (0, 1, 3, 5, 2, 4))
        return [y.reshape(n, c * side**2, h // side, w // side).transpose(["nchw".index(name) for name in order])]

    def sample(self) -> tuple[Self, Shape]:
        return self, (2, 3 * self.blocksize, 2 * self.blocksize, 5 * self.blocksize)
