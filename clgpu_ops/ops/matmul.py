"""The matrix product."""

import math
from dataclasses import replace
from math import prod

from clgpu_ops.errors import InputError
from clgpu_ops.ops.activations import RANGES
from clgpu_ops.ops.base import Operator, largest
from clgpu_ops.ops.elementwise import broadcast_shape
from clgpu_ops.ops.products import product_launch
from clgpu_ops.ops.sliding import Slide
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.launch import Launch, fill
from clgpu_ops.tensors.layout import Order, Spec
from clgpu_ops.tensors.shapes import show_shape, with_rank


class MatMul(Operator):
    """A @ B as np.matmul: batched, with broadcasting.

    Each matrix is laid out with four neighbours of a row in a texel, whatever --order says.
    """

    name = "matmul"
    family = "products"
    inputs = ("A", "B")
    exact = False
    examples = ("a.npy b.npy", "random:8x64x32 random:32x16 --verify")

    def _operands(self, a: Spec, b: Spec) -> list[Spec]:
        left, right = with_rank(a.shape, 2), (*b.shape, 1) if len(b.shape) == 1 else b.shape
        if not a.shape or not b.shape:
            raise InputError("matmul takes no tensor of rank 0. Use mul.")
        if left[-1] != right[-2]:
            raise InputError(
                f"cannot multiply {show_shape(a.shape)} by {show_shape(b.shape)}: "
                f"A's columns ({left[-1]}) must be as many as B's rows ({right[-2]})."
            )
        return [
            replace(spec, order="nhwc", view=(prod(shape[:-2]), shape[-2], 1, shape[-1]))
            for spec, shape in ((a, left), (b, right))
        ]

    def _outputs(self, a: Spec, b: Spec) -> list[Spec]:
        batch, rows, columns = broadcast_shape([a.shape[:-2], b.shape[:-2]]), a.extents["h"], b.extents["c"]
        shape = batch + (rows,) * (len(a.shape) > 1) + (columns,) * (len(b.shape) > 1)
        return [replace(a, shape=shape, view=(prod(batch), rows, 1, columns))]

    def _launches(self, a: Spec, b: Spec, out: Spec) -> list[Launch]:
        if not a.size:
            return [fill(out, 0.0)]
        indexes = np.broadcast_arrays(*(np.arange(x.extents["n"]).reshape(x.shape[:-2]) for x in (a, b)))
        batches = np.stack(indexes, -1).astype(np.int32, order="C")
        tensors = {"x": a, "weights": b, "out": out}
        return [product_launch(tensors, [Slide(), Slide()], RANGES[None], self.name, batches=batches)]

    def _flops(self, a: Spec, b: Spec, out: Spec) -> int:
        return 2 * out.size * a.shape[-1]

    def _reference(self, order: Order, a: Array, b: Array) -> list[Array]:
        return [a @ b]

    def _magnitude(self, a: Array, b: Array) -> float:
        return largest(a) * largest(b) * math.sqrt(a.shape[-1]) / 10
