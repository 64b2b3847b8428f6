"""Convolution and its transpose."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from math import prod

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.ops.activations import RANGES, Activation
from clgpu_ops.ops.base import Arrays, Tensors, Types, largest
from clgpu_ops.ops.elementwise import Function
from clgpu_ops.ops.epilogue import Producer, producer_arguments
from clgpu_ops.ops.fields import of_length, option
from clgpu_ops.ops.products import ProductKind, product_launches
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
from clgpu_ops.tensors.shapes import Shape, plural, show_shape, with_rank
from clgpu_ops.tensors.types import Tensor, TensorType


class Convolution(WindowOperator, Producer):
    family = "products"
    inputs = ("X", "W", "[B]")
    exact = False

    group: int = option(1, "The number of channel groups.", "G")
    activation: Activation | None = option(None, "Apply this to the result.")
    kernel_shape: Sequence[int] | None = option(None, "If given, it must be that of W.", "H,W")

    def _channels(self, filter_shape: Shape) -> tuple[int, int]:
        """Input and output channels."""
        return filter_shape[1] * self.group, filter_shape[0]

    def operand_types(self, inputs: Types) -> list[TensorType]:
        x, w, bias = inputs[0], inputs[1], inputs[2] if len(inputs) > 2 else None
        kernel = w.shape[2:]
        self._given_windows(kernel)
        x, (ins, outs) = as_image(x, len(kernel)), self._channels(w.shape)
        if self.kernel_shape not in (None, kernel):
            raise InputError(f"W is {show_shape(w.shape)}, which does not match {keyword('kernel_shape')}.")
        if not w.size or 0 in (x.extents["h"], x.extents["w"]):
            raise InputError(
                f"X is {show_shape(x.shape)} and W {show_shape(w.shape)}. Both need pixels, and W channels."
            )
        if self.group < 1 or x.extents["c"] != ins or w.shape[0] % self.group:
            raise InputError(
                f"X ({show_shape(x.shape)}, {x.order}) has {plural(x.extents['c'], 'channel')}, and W "
                f"({show_shape(w.shape)}) with {keyword(group=self.group)} takes {ins}, in equal groups. "
                f"Check {keyword('group', 'order')}."
            )
        if bias is not None and (bias.size != outs or max(bias.shape, default=1) != outs):
            raise InputError(f"B is {show_shape(bias.shape)}, and there are {outs} output channels.")
        weights = self._filter(replace(w, order="nchw", view=(*w.shape[:2], *with_rank(kernel, 2))))
        constants = [weights, *([replace(bias, order="nchw", view=(1, outs, 1, 1))] if bias else [])]
        # Few values that all work-items read are quicker from a buffer, and leave the texture units to X.
        depthwise = self._is_depthwise(w)
        return [x, *(replace(each, mem="buffer") if each.size == outs or depthwise else each for each in constants)]

    def _is_depthwise(self, w: TensorType) -> bool:
        return False

    def _filter(self, w: TensorType) -> TensorType:
        """Laid out with output channels in the lanes."""
        return replace(w, format="mnn-filter")

    def _finish(self, y: Array, x: TensorType, bias: Arrays) -> list[Array]:
        """Adds the bias, if there is one, applies the activation, and gives `y` the axis order of `x`."""
        y = y + bias[0].reshape(-1, 1, 1) if bias else y
        return [from_nchw(y.clip(*RANGES[self.activation]), x)]

    def magnitude(self, inputs: Arrays) -> float:
        x, w, *bias = inputs
        terms = w.size // self._channels(w.shape)[1]
        return (largest(x) * largest(w) * math.sqrt(terms) + sum(map(largest, bias))) / 10

    @abstractmethod
    def _geometry(self, x: TensorType, filter_shape: Shape) -> tuple[list[Window], list[int]]:
        """The windows down and across, and the output's rows and columns."""

    def windows_on(self, operands: Types) -> list[Window]:
        return self._geometry(operands[0], operands[1].shape)[0]

    def output_types(self, operands: Types) -> list[TensorType]:
        x, w, *_ = operands
        outs, counts = self._channels(w.shape)[1], self._geometry(x, w.shape)[1]
        return [with_sizes(x, h=counts[0], w=counts[1], **{"c": outs} if outs != x.extents["c"] else {})]


class Conv2d(Convolution):
    """Convolve X with the filter W, and add the bias B.

    W is (O, C / group, KH, KW) under either --order. A W of rank 3 convolves an (N, C, L) input.
    """

    name = "conv2d"
    examples = ("x.npy w.npy b.npy --pads 1,1,1,1 --activation relu", "x.npy w.npy --group 32 --strides 2,2")

    def _geometry(self, x: TensorType, filter_shape: Shape) -> tuple[list[Window], list[int]]:
        lengths = x.extents["h"], x.extents["w"]
        windows = self._windows(filter_shape[2:], lengths)
        return windows, [window.count(length) for window, length in zip(windows, lengths, strict=True)]

    def _is_depthwise(self, w: TensorType) -> bool:
        return self.group == w.shape[0] > 1 and w.shape[1] == 1

    def launches_with(self, operands: Tensors, out: Tensor, epilogue: Sequence[Function]) -> list[Launch]:
        windows = self.windows_on(operands)
        tensors, scalars, defines = arguments = producer_arguments(operands, out, epilogue, self.activation)
        if self._is_depthwise(operands[1]):
            return [window_launch("DEPTHWISE", tensors, windows, 0, *scalars, label="depthwise", **defines)]
        return product_launches(arguments, windows, self.name, ProductKind(self.group))

    def flops(self, operands: Types, outputs: Types) -> int:
        return 0 if self._is_depthwise(operands[1]) else self.operations(operands, outputs)

    def operations(self, operands: Types, outputs: Types) -> int:
        return 2 * outputs[0].size * prod(operands[1].shape[1:])

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        x, w, *bias = inputs
        tensor, x = to_nchw(x, order, w.ndim - 2)
        windows, counts = self._geometry(tensor, w.shape)
        taps, n, groups = window_view(x, windows, counts, 0), len(x), self.group
        filters = w.reshape(groups, len(w) // groups, w.shape[1], *taps.shape[4:])
        y = np.zeros((n, groups, len(w) // groups, prod(counts)))
        for tap in np.ndindex(taps.shape[4:]):
            pixels = taps[(..., *tap)].reshape(n, groups, w.shape[1], prod(counts))
            y += np.ascontiguousarray(filters[(..., *tap)]) @ pixels
        return self._finish(y.reshape(n, len(w), *counts), tensor, bias)


class ConvTranspose2d(Convolution):
    """The transpose of a convolution, which enlarges X.

    W is (C, O / group, KH, KW) under either --order. A W of rank 3 works on an (N, C, L) input.
    """

    name = "conv-transpose2d"
    examples = ("x.npy w.npy --strides 2,2 --pads 1,1,1,1 --output-padding 1,1",)

    output_padding: Sequence[int] | None = option(None, "Rows and columns to add at the end.", "H,W")
    output_shape: Sequence[int] | None = option(None, "The output's size, which overrides --pads.", "H,W")

    def _channels(self, filter_shape: Shape) -> tuple[int, int]:
        return filter_shape[0], filter_shape[1] * self.group

    def _filter(self, w: TensorType) -> TensorType:
        return replace(w, format="nhc4w4")

    def _geometry(self, x: TensorType, filter_shape: Shape) -> tuple[list[Window], list[int]]:
        rank, lengths = len(filter_shape) - 2, (x.extents["h"], x.extents["w"])
        extra = (0, *of_length(self.output_padding, rank, "output_padding", 0))[-2:]
        wanted = self.output_shape and with_rank(of_length(self.output_shape, rank, "output_shape"), 2)
        windows, counts = [], []
        for axis, (window, length) in enumerate(zip(self._given_windows(filter_shape[2:]), lengths, strict=True)):
            full = (length - 1) * window.stride + window.reach + extra[axis]
            count = full - window.pad - window.pad_end
            if wanted or self.auto_pad.startswith("SAME"):
                count = wanted[axis] if wanted else length * window.stride
                window = window.padded(max(full - count, 0), self.auto_pad)
            if count < 1 or extra[axis] < 0:
                raise InputError(f"the output would have a size of {count}. Check {keyword('pads', 'output_padding')}.")
            windows.append(window)
            counts.append(count)
        return windows, counts

    def launches_with(self, operands: Tensors, out: Tensor, epilogue: Sequence[Function]) -> list[Launch]:
        windows = self.windows_on(operands)
        arguments = producer_arguments(operands, out, epilogue, self.activation)
        return product_launches(arguments, windows, self.name, ProductKind(self.group, transposed=True))

    def flops(self, operands: Types, outputs: Types) -> int:
        return 2 * operands[0].size * prod(operands[1].shape[1:])

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        x, w, *bias = inputs
        tensor, x = to_nchw(x, order, w.ndim - 2)
        (down, across), counts = self._geometry(tensor, w.shape)
        (n, c, h, width), groups, outs = x.shape, self.group, w.shape[1] * self.group
        filters = w.reshape(groups, c // groups, w.shape[1], down.size, across.size)
        y = np.zeros(
            (n, outs, h * down.stride + down.reach + counts[0], width * across.stride + across.reach + counts[1])
        )
        for ky, kx in np.ndindex(down.size, across.size):
            spread = y[:, :, ky * down.dilation :: down.stride, kx * across.dilation :: across.stride][:, :, :h, :width]
            products = filters[..., ky, kx].swapaxes(1, 2) @ x.reshape(n, groups, c // groups, h * width)
            spread += products.reshape(spread.shape)
        return self._finish(y[:, :, down.pad : down.pad + counts[0], across.pad : across.pad + counts[1]], tensor, bias)
