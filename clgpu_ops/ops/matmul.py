"""Matrix products."""

import math
from collections.abc import Sequence
from dataclasses import replace
from math import prod

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.ops.base import Arrays, Tensors, Types, largest
from clgpu_ops.ops.elementwise import Function, apply_functions, broadcast_shape
from clgpu_ops.ops.epilogue import Producer, producer_arguments
from clgpu_ops.ops.fields import option
from clgpu_ops.ops.launches import fill
from clgpu_ops.ops.products import ProductKind, product_launches
from clgpu_ops.ops.windows import Window
from clgpu_ops.plan.launch import Launch
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import Shape, show_shape, with_rank
from clgpu_ops.tensors.types import Tensor, TensorType

_POINTWISE = Window(), Window()


class MatMul(Producer):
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

    def takes_epilogue(self, operands: Types) -> bool:
        return operands[0].size > 0

    def launches_with(self, operands: Tensors, out: Tensor, epilogue: Sequence[Function]) -> list[Launch]:
        a, b = operands
        if not a.size:
            return [fill(out, 0.0)]
        indexes = np.broadcast_arrays(*(np.arange(x.extents["n"]).reshape(x.shape[:-2]) for x in (a, b)))
        batches = np.stack(indexes, -1).astype(np.int32, order="C")
        # With one right matrix, the rows of all the left ones are as one tall matrix.
        kind = ProductKind(matrix=True, batches=batches if b.extents["n"] > 1 else None)
        return product_launches(producer_arguments(operands, out, epilogue), _POINTWISE, self.name, kind)

    def flops(self, operands: Types, outputs: Types) -> int:
        return 2 * outputs[0].size * operands[0].shape[-1]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        a, b = inputs
        return [a @ b]

    def magnitude(self, inputs: Arrays) -> float:
        a, b = inputs
        return largest(a) * largest(b) * math.sqrt(a.shape[-1]) / 10


class Gemm(Producer):
    """alpha * A @ B + beta * C for two matrices, as in a fully connected layer. C broadcasts to the result.

    It runs as a 1x1 convolution, with a row of A as a pixel and B as the filter.
    """

    name = "gemm"
    family = "products"
    inputs = ("A", "B", "[C]")
    exact = False
    examples = ("x.npy w.npy b.npy --trans-b",)

    alpha: float = option(1.0, "The product's factor.", "A")
    beta: float = option(1.0, "C's factor.", "B")
    trans_a: bool = option(False, "Use the transpose of A.")
    trans_b: bool = option(False, "Use the transpose of B.")

    def _sizes(self, a: Shape, b: Shape) -> tuple[int, int, int]:
        """The result's rows, the terms of each sum, and the result's columns."""
        left, right = a[::-1] if self.trans_a else a, b[::-1] if self.trans_b else b
        if len(a) != 2 or len(b) != 2 or left[1] != right[0]:
            raise InputError(
                f"gemm cannot multiply {show_shape(a)} by {show_shape(b)}: it takes two matrices, with as many "
                f"columns in A as rows in B. Check {keyword('trans_a', 'trans_b')}."
            )
        return left[0], left[1], right[1]

    def operand_types(self, inputs: Types) -> list[TensorType]:
        a, b, *addends = inputs
        rows, terms, columns = self._sizes(a.shape, b.shape)
        if addends and broadcast_shape([addends[0].shape, (rows, columns)]) != (rows, columns):
            raise InputError(f"C is {show_shape(addends[0].shape)}, and the product only {rows}x{columns}.")
        left = (
            replace(a, order="nchw", view=(1, terms, rows, 1))
            if self.trans_a
            else replace(a, order="nhwc", view=(1, rows, 1, terms))
        )
        right = replace(b, order="nchw", view=(*b.shape, 1, 1), format="mnn-filter" if self.trans_b else b.format)
        if addends:
            height, width = with_rank(addends[0].shape, 2)
            addends = [replace(addends[0], order="nhwc", view=(1, height, 1, width), mem="buffer")]
        return [left, right, *addends]

    def output_types(self, operands: Types) -> list[TensorType]:
        rows, _, columns = self._sizes(operands[0].shape, operands[1].shape)
        return [replace(operands[0], shape=(rows, columns), order="nhwc", view=(1, rows, 1, columns))]

    def takes_epilogue(self, operands: Types) -> bool:
        """Whether the product needs nothing after it but a bias for each column."""
        a, b, *addends = operands
        bias = 1, 1, 1, self._sizes(a.shape, b.shape)[2]
        return a.size > 0 and self.alpha == 1 and all(self.beta == 1 and each.view == bias for each in addends)

    def launches_with(self, operands: Tensors, out: Tensor, epilogue: Sequence[Function]) -> list[Launch]:
        if self.takes_epilogue(operands):
            return product_launches(producer_arguments(operands, out, epilogue), _POINTWISE, self.name)
        (a, b, *addends), product = operands, out.scratch().new()
        if a.size:
            launches = product_launches(producer_arguments([a, b], product), _POINTWISE, self.name)
        else:
            launches = [fill(product, 0.0)]
        steps = [Function("affine", None, (self.alpha, 0.0))]
        steps += [Function("add_scaled", each, (self.beta,)) for each in addends if self.beta]
        return launches + apply_functions(product, steps, out, "scale")

    def flops(self, operands: Types, outputs: Types) -> int:
        return 2 * prod(self._sizes(operands[0].shape, operands[1].shape))

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        a, b, *addends = inputs
        y = self.alpha * ((a.T if self.trans_a else a) @ (b.T if self.trans_b else b))
        return [y + self.beta * addends[0] if addends and self.beta else y]

    def magnitude(self, inputs: Arrays) -> float:
        a, b, *addends = inputs
        product = largest(a) * largest(b) * math.sqrt(self._sizes(a.shape, b.shape)[1])
        return (abs(self.alpha) * product + abs(self.beta) * sum(map(largest, addends))) / 10
