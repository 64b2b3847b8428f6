"""The matrix product."""

import math
from dataclasses import replace
from math import prod

from clgpu_ops.errors import InputError
from clgpu_ops.ops.activations import RANGES
from clgpu_ops.ops.base import Arrays, Operator, Tensors, Types, largest
from clgpu_ops.ops.elementwise import broadcast_shape
from clgpu_ops.ops.launches import fill
from clgpu_ops.ops.products import product_launch
from clgpu_ops.ops.windows import Window
from clgpu_ops.plan.launch import Launch
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import show_shape, with_rank
from clgpu_ops.tensors.types import TensorType


class MatMul(Operator):
    """A @ B as np.matmul: batched, with broadcasting.

    Each matrix is laid out with four neighbours of a row in a texel, whatever --order says.
    """

    name = "matmul"
    family = "products"
    inputs = ("A", "B")
    exact = False
    examples = ("a.npy b.npy", "random:8x64x32 random:32x16 --verify")

    def operand_types(self, inputs: Types) -> list[TensorType]:
        a, b = inputs
        left, right = with_rank(a.shape, 2), (*b.shape, 1) if len(b.shape) == 1 else b.shape
        if not a.shape or not b.shape:
            raise InputError("matmul takes no tensor of rank 0. Use mul.")
        if left[-1] != right[-2]:
            raise InputError(
                f"cannot multiply {show_shape(a.shape)} by {show_shape(b.shape)}: "
                f"A's columns ({left[-1]}) must be as many as B's rows ({right[-2]})."
            )
        return [
            replace(tensor, order="nhwc", view=(prod(shape[:-2]), shape[-2], 1, shape[-1]))
            for tensor, shape in ((a, left), (b, right))
        ]

    def output_types(self, operands: Types) -> list[TensorType]:
        a, b = operands
        batch, rows, columns = broadcast_shape([a.shape[:-2], b.shape[:-2]]), a.extents["h"], b.extents["c"]
        shape = batch + (rows,) * (len(a.shape) > 1) + (columns,) * (len(b.shape) > 1)
        return [replace(a, shape=shape, view=(prod(batch), rows, 1, columns))]

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        a, b, out = *operands, *outputs
        if not a.size:
            return [fill(out, 0.0)]
        indexes = np.broadcast_arrays(*(np.arange(x.extents["n"]).reshape(x.shape[:-2]) for x in (a, b)))
        batches = np.stack(indexes, -1).astype(np.int32, order="C")
        tensors = {"x": a, "weights": b, "out": out}
        return [product_launch(tensors, [Window(), Window()], RANGES[None], self.name, batches=batches)]

    def flops(self, operands: Types, outputs: Types) -> int:
        return 2 * outputs[0].size * operands[0].shape[-1]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        a, b = inputs
        return [a @ b]

    def magnitude(self, inputs: Arrays) -> float:
        a, b = inputs
        return largest(a) * largest(b) * math.sqrt(a.shape[-1]) / 10
