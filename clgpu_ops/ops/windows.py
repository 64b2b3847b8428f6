"""The geometry of a sliding window, shared by pooling and convolution."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, Literal, NamedTuple

from clgpu_ops.errors import InputError, NotSupported, keyword
from clgpu_ops.ops.base import Operator, Types
from clgpu_ops.ops.fields import of_length, option
from clgpu_ops.ops.launches import Defines, Named, divisor, launch, per_texel, tensor_struct
from clgpu_ops.plan.launch import Launch, Scalar, first_of
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order, axis_names
from clgpu_ops.tensors.shapes import ceil_div, show_shape, with_rank
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tensors.worksize import gpu_group

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
_LARGEST = 2**28  # Keeps the kernels' index arithmetic within an int.
_TILE_SIDE, _TILE_ITEMS = 32, 128


class Window(NamedTuple):
    """A sliding window along one axis. It mirrors the struct in cl/window.h."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0
    pad_end: int = 0

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: int, ceil_mode: bool = False) -> int:
        """How many windows fit. With `ceil_mode` a last one may stick out, if it starts before the end padding."""
        room = length + self.pad + self.pad_end - self.reach
        count = (ceil_div(room, self.stride) if ceil_mode else room // self.stride) + 1
        count -= ceil_mode and (count - 1) * self.stride >= length + self.pad
        if count < 1:
            raise InputError(
                f"a window that reaches over {self.reach} does not fit a size of {length} with padding "
                f"{self.pad},{self.pad_end}. Add {keyword('pads')}, or check {keyword('order')}."
            )
        return count

    def padded(self, total: int, auto_pad: str) -> Window:
        pad = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(pad=pad, pad_end=total - pad)


class WindowOperator(Operator):
    """The options that pooling and convolution share."""

    strides: Sequence[int] | None = option(None, "Default: 1.", "H,W")
    pads: Sequence[int] | None = option(None, "Top, left, bottom, right. Default: 0.", "T,L,B,R")
    dilations: Sequence[int] | None = option(None, "The step between taps. Default: 1.", "H,W")
    auto_pad: AutoPad = option("NOTSET", "Work out --pads.")

    @abstractmethod
    def windows_on(self, operands: Types) -> list[Window]:
        """The windows down and across, with any automatic padding worked out."""

    def share_read(self, operands: Types, outputs: Types) -> float:
        """A stride that is longer than the window skips pixels."""
        sizes, counts = operands[0].extents, outputs[0].extents
        windows = zip(self.windows_on(operands), "hw", strict=True)
        return prod(min(1.0, window.size * counts[axis] / sizes[axis]) for window, axis in windows)

    def _given_windows(self, kernel: Sequence[int]) -> list[Window]:
        """The window down and across, before `auto_pad`. A 1-D window moves across."""
        rank = len(kernel)
        if rank not in (1, 2):
            raise NotSupported(f"{rank}-D windows are not supported; {self.name} takes 1-D and 2-D ones.")
        if self.pads is not None and self.auto_pad != "NOTSET":
            raise InputError(f"{keyword('pads', 'auto_pad')} exclude one another. Keep one.")
        strides = of_length(self.strides, rank, "strides", 1)
        dilations = of_length(self.dilations, rank, "dilations", 1)
        pads = of_length(self.pads, 2 * rank, "pads", 0)
        windows = [Window(*each) for each in zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)]
        if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0 or any(max(*s, s.reach) > _LARGEST for s in windows):
            raise InputError("window sizes, strides and dilations must be 1 or more, pads 0 or more, all below 2^28.")
        return [Window()] * (2 - rank) + windows

    def _windows(self, kernel: Sequence[int], lengths: Sequence[int]) -> list[Window]:
        windows = self._given_windows(kernel)
        if not self.auto_pad.startswith("SAME"):
            return windows
        totals = [(ceil_div(n, s.stride) - 1) * s.stride + s.reach - n for s, n in zip(windows, lengths, strict=True)]
        return [window.padded(max(total, 0), self.auto_pad) for window, total in zip(windows, totals, strict=True)]


def as_image(tensor: TensorType, window_rank: int) -> TensorType:
    """`tensor`, viewed with one row if it is the (N, C, L) or (N, L, C) input of a 1-D window."""
    if window_rank != 1:
        return tensor
    if len(tensor.shape) != 3:
        raise InputError(
            f"a 1-D window takes an input of rank 3, not {show_shape(tensor.shape)}. Give two sizes, as 3,3."
        )
    row = tensor.order.index("h")
    return replace(tensor, view=(*tensor.shape[:row], 1, *tensor.shape[row:]))


def with_sizes(x: TensorType, **sizes: int) -> TensorType:
    """A result of `as_image` with other sizes for some of c, h and w, and of the same rank."""
    rank = max(len(x.shape), 3 if x.order == "nchw" and "c" in sizes else 0, 2 + (x.order == "nhwc"))
    shape = with_rank(x.view or x.shape, rank)
    new = tuple(sizes.get(name, size) for name, size in zip(axis_names(len(shape), x.order), shape, strict=True))
    if x.view is None:
        return replace(x, shape=new)
    row = x.order.index("h")
    return replace(x, shape=new[:row] + new[row + 1 :], view=new)


def to_nchw(array: Array, order: Order, window_rank: int) -> tuple[TensorType, Array]:
    tensor = as_image(TensorType(array.shape, order), window_rank)
    return tensor, array.reshape([tensor.extents[a] for a in order]).transpose([order.index(a) for a in "nchw"])


def from_nchw(array: Array, x: TensorType) -> Array:
    _, c, h, w = array.shape
    sizes = {"h": h, "w": w} | ({"c": c} if c != x.extents["c"] else {})
    return array.transpose(["nchw".index(axis) for axis in x.order]).reshape(with_sizes(x, **sizes).shape)


def window_view(x: Array, windows: Sequence[Window], counts: Sequence[int], padding: float) -> Any:
    """NumPy's view of the windows of NCHW `x`: (N, C, out rows, out columns, window rows, window columns)."""
    down, across = windows
    padded = np.pad(x, [(0, 0), (0, 0), *((s.pad, s.pad_end + s.stride) for s in windows)], constant_values=padding)
    view = np.lib.stride_tricks.sliding_window_view(padded, (down.reach, across.reach), (2, 3))
    strided = view[:, :, :: down.stride, :: across.stride, :: down.dilation, :: across.dilation]
    return strided[:, :, : counts[0], : counts[1]]


def window_launch(
    mode: str, tensors: Named, windows: Sequence[Window], *scalars: Scalar, label: str, **more: int | str
) -> Launch:
    """A launch of cl/pool.cl or cl/pool_tile.cl. `more` are further macros."""
    out, (down, across) = tensors["out"], windows
    flags: Defines = {**more, "MODE": mode, "BIAS": int("bias" in tensors)}

    def variant(columns: int, unrolled: bool = True) -> Launch:
        grid = out.resized(w=ceil_div(out.extents["w"], columns))
        defines = {**flags, "COLUMNS": columns}
        defines |= {"KH": down.size, "KW": across.size, "SW": across.stride * (columns > 1)} if unrolled else {}
        arguments = tensor_struct(grid), down, across, *scalars
        suits, tag = ("gpu", f"columns={columns}") if unrolled else ("any", "")
        made = per_texel("pool", grid, tensors, *arguments, defines=defines, suits=suits, tag=tag, label=label)
        width = 1 if out.precision == "fp32" and columns > 2 else 2
        return replace(made, group=gpu_group(grid, made.grid, width)) if unrolled else made

    general = variant(1, unrolled=False)
    if max(down.size, across.size) > 7:
        return general
    if across.stride > 3 or across.dilation > 1:
        return first_of(variant(1), general)
    # A small tensor needs all the work-items that it can give. A large one gains most where windows overlap most.
    large = out.size >= 1 << 20
    if large and (across.stride == 1 or across.size > 3):
        widths = 4, 2, 1
    else:
        widths = (2, 4, 1) if out.size >= 1 << 18 else (1, 2, 4)
    by_rows = [*map(variant, widths), general]
    if out.precision != "fp16" or any(window[:3] != (3, 1, 1) for window in windows):
        return first_of(*by_rows)
    n, s, h, w = (out.extents[axis] for axis in "nshw")
    rows, columns = ceil_div(h, _TILE_SIDE), ceil_div(w, _TILE_SIDE)
    tiled = launch(
        "pool_tile",
        tensors,
        (columns, s, n * rows),
        (_TILE_ITEMS, 1, 1),
        *(divisor(rows), down, across, *scalars),
        defines={**flags, "SIDE": _TILE_SIDE, "ITEMS": _TILE_ITEMS},
        sizing="fixed",
        suits="gpu",
        label=label,
    )
    well_filled = h * w >= 0.75 * rows * columns * _TILE_SIDE**2
    return first_of(tiled, *by_rows) if large and well_filled and out.mem == "image" else first_of(*by_rows, tiled)
