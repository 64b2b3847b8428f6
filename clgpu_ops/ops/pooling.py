"""Max and average pooling."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from clgpu_ops.errors import InputError, NotSupported, keyword
from clgpu_ops.ops.base import Arrays, Tensors, Types, largest
from clgpu_ops.ops.fields import option
from clgpu_ops.ops.windows import (
    Window,
    WindowOperator,
    as_image,
    from_nchw,
    to_nchw,
    window_launch,
    window_view,
    with_sizes,
)
from clgpu_ops.plan.launch import Launch
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import Shape, show_shape
from clgpu_ops.tensors.types import TensorType


class Pool(WindowOperator):
    family = "windows"
    examples = ("x.npy --kernel-shape 3,3 --strides 2,2 --pads 1,1,1,1",)

    kernel_shape: Sequence[int] | None = option(None, "The window. One size pools an (N, C, L) input.", "H,W")
    ceil_mode: bool = option(False, "Round the output's size up.")

    @property
    def _kernel(self) -> Sequence[int]:
        if self.kernel_shape is None:
            raise InputError(f"{self.name} needs a window, such as {keyword(kernel_shape=(2, 2))}.")
        return self.kernel_shape

    def _geometry(self, x: TensorType) -> tuple[list[Window], list[int]]:
        lengths = x.extents["h"], x.extents["w"]
        windows, ceil_mode = self._windows(self._kernel, lengths), self.ceil_mode and self.auto_pad == "NOTSET"
        if 0 in lengths:
            raise InputError(f"{self.name} has no pixel to pool in {show_shape(x.shape)}.")
        return windows, [window.count(length, ceil_mode) for window, length in zip(windows, lengths, strict=True)]

    def windows_on(self, operands: Types) -> list[Window]:
        return self._geometry(operands[0])[0]

    def operand_types(self, inputs: Types) -> list[TensorType]:
        return [as_image(inputs[0], len(self._kernel))]

    def output_types(self, operands: Types) -> list[TensorType]:
        (x,) = operands
        _, (h, w) = self._geometry(x)
        return [with_sizes(x, h=h, w=w)]

    def operations(self, operands: Types, outputs: Types) -> int:
        return outputs[0].size * math.prod(self._kernel)

    def sample(self) -> tuple[Self, Shape]:
        op = self if self.kernel_shape else replace(self, kernel_shape=(2, 2))
        return op, (2, 9, 11, 13)[-2 - len(op._kernel) :]


class MaxPool(Pool):
    """The largest value in each window. NaN wins."""

    name = "max-pool"

    return_indices: bool = option(False, "Not supported.")

    def resolved(self, inputs: Types) -> Self:
        if self.return_indices:
            raise NotSupported("the indices of the maxima are not supported; max-pool gives only the values.")
        return self

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x,), (out,) = operands, outputs
        return [window_launch("MAX", {"x": x, "out": out}, self.windows_on(operands), 0, 0.0, 0.0, label=self.name)]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        (x,) = inputs
        tensor, x = to_nchw(x, order, len(self._kernel))
        return [from_nchw(window_view(x, *self._geometry(tensor), -math.inf).max((4, 5)), tensor)]


class AvgPool(Pool):
    """The mean of each window."""

    name = "avg-pool"
    exact = False

    count_include_pad: bool = option(False, "Count padding in the divisor.")

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x,), (out,) = operands, outputs
        scalars = self.count_include_pad, 0.0, 0.0
        return [window_launch("AVERAGE", {"x": x, "out": out}, self.windows_on(operands), *scalars, label=self.name)]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        (x,) = inputs
        tensor, x = to_nchw(x, order, len(self._kernel))
        windows, counts = self._geometry(tensor)
        edges = [(0, 0), (0, 0), *((window.pad, window.pad_end) for window in windows)]
        counted = np.pad(np.ones((1, 1, *x.shape[2:])), edges, constant_values=self.count_include_pad)
        unpadded = [window._replace(pad=0, pad_end=0) for window in windows]
        divisors = window_view(counted, unpadded, counts, 0).sum((4, 5))
        return [from_nchw(window_view(x, windows, counts, 0).sum((4, 5)) / divisors, tensor)]

    def magnitude(self, inputs: Arrays) -> float:
        return largest(inputs[0]) / 10
