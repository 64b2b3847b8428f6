"""Tiling, repeating and broadcasting."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Literal, Self

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.ops.base import Arrays, Operator, Tensors, Types, sample_shape
from clgpu_ops.ops.fields import option
from clgpu_ops.ops.gather import gather
from clgpu_ops.ops.launches import per_pair, per_run, tensor_struct
from clgpu_ops.plan.launch import Launch, first_of
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import MAX_RANK, Shape, check_shape, plural, show_ints, show_shape, with_rank
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tensors.worksize import gpu_group

# With more copies than this for each work-item, a small input would leave most of the device idle.
_MOST_COPIES = 16


class Expand(Operator):
    """Tile, repeat or broadcast a tensor.

    --times is np.tile, or np.repeat along each axis with --mode repeat. --to is np.broadcast_to.
    --times takes one count for each axis. Fewer is an error, since frameworks disagree on which end to fill;
    with more, the input gains leading axes.
    """

    name = "expand"
    family = "movement"
    follows_framework = True
    examples = (
        "in.npy --times 1,3,2,2",
        "in.npy --times 1,1,2,2 --mode repeat",
        "random:1x4x1x64 --to 1x4x8x64 --verify",
    )

    times: Sequence[int] | None = option(None, "Copies along each axis.", "T,...")
    mode: Literal["tile", "repeat"] = option("tile", "Copy the whole axis, or each element.")
    to: Sequence[int] | None = option(None, "Broadcast to this shape.", "SHAPE")

    def output_types(self, operands: Types) -> list[TensorType]:
        (x,) = operands
        if (self.times is None) == (self.to is None):
            raise InputError(f"expand takes one of {keyword('times', 'to')}, such as {keyword(times=(1, 1, 2, 2))}.")
        shape = self._tiled_shape(x.shape) if self.to is None else _broadcast_shape(x.shape, tuple(self.to))
        return [replace(x, shape=shape)]

    def _tiled_shape(self, shape: Shape) -> Shape:
        times = tuple(self.times or ())
        if len(times) < len(shape):
            raise InputError(
                f"{keyword('times')} has {plural(len(times), 'count')}, and the input ({show_shape(shape)}) has rank "
                f"{len(shape)}. Give one count per axis, such as {show_ints(with_rank(times, len(shape)))}."
            )
        if len(times) > MAX_RANK or min(times, default=0) < 0:
            raise InputError(f"{keyword(times=times)} must have at most {MAX_RANK} counts, none negative.")
        return tuple(size * count for size, count in zip(with_rank(shape, len(times)), times, strict=True))

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x,), (out,) = operands, outputs
        rank, repeat = len(out.shape), self.mode == "repeat"
        times = [big // small for big, small in zip(out.shape, with_rank(x.shape, rank), strict=True)]
        copies = {axis: out.extents[axis] // x.extents[axis] for axis in "nchw"}
        lanes_stay = copies["c"] == 1 or (x.extents["c"] % 4 == 0 and not repeat)
        # The kernel copies along n, c, h and w, so each axis that grows must have its letter to itself.
        names = out.axis_names
        by_letter = names.endswith(x.axis_names) and all(copies[name] == 1 or names.count(name) == 1 for name in names)
        channels = x.extents["c"], out.extents["c"]
        few_channels = not lanes_stay and channels[0] <= 8 and channels[1] <= 32
        if not ((lanes_stay or few_channels) and by_letter and prod(times) <= _MOST_COPIES):
            sources = [np.arange(size) for size in with_rank(x.shape, rank)]
            indexes = [
                (np.repeat if repeat else np.tile)(each, count) for each, count in zip(sources, times, strict=True)
            ]
            return [gather(x, out, [{axis - rank: each} for axis, each in enumerate(indexes)])]
        copies["c"] = 1 if few_channels else copies["c"]
        counts, sizes = tuple(copies.values()), tuple(x.extents[axis] for axis in "nshw")
        spread, step = (counts, (1, 1, 1, 1)) if repeat else ((1, 1, 1, 1), sizes)
        grid = x.resized(c=1) if few_channels else x
        flags = {"IN": channels[0], "OUT": channels[1], "REPEAT": int(repeat)} if few_channels else {"IN": 0}
        tensors, scalars = {"x": x, "out": out}, (tensor_struct(grid), counts, spread, step)
        singly = per_run("expand", grid, tensors, *scalars, **flags)
        # Where every copy is aligned, fp16 does best with a patch that is narrower still.
        narrow = x.precision == "fp16" and x.extents["w"] % 4 == 0
        singly = replace(singly, group=gpu_group(grid, singly.grid, 4)) if narrow else singly
        if few_channels:
            return [singly]
        pairs = per_pair("expand", x, tensors, *scalars, defines={"PAIR": 1}, suits="gpu", tag="pairs")
        return [first_of(replace(pairs, group=gpu_group(x, pairs.grid, 2)) if narrow else pairs, singly)]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        (x,) = inputs
        if self.times is None:
            return [np.broadcast_to(x, tuple(self.to or ()))]
        if self.mode == "tile":
            return [np.tile(x, self.times)]
        x = x.reshape(with_rank(x.shape, len(self.times)))
        for axis, count in enumerate(self.times):
            x = np.repeat(x, count, axis)
        return [x]

    def sample(self) -> tuple[Self, Shape]:
        if self.to is not None:
            check_shape(tuple(self.to))
            return self, tuple(1 if axis % 2 == 0 else size for axis, size in enumerate(self.to))
        if self.times is not None:
            return self, sample_shape(len(self.times))
        return replace(self, times=(1, 1, 2, 2)), sample_shape(4)


def _broadcast_shape(shape: Shape, target: Shape) -> Shape:
    check_shape(target)
    padded = with_rank(shape, len(target))
    if len(shape) > len(target) or any(old not in (1, new) for old, new in zip(padded, target, strict=True)):
        raise InputError(
            f"cannot broadcast {show_shape(shape)} to {show_shape(target)}: counting from the end, each axis "
            f"must keep its size or grow from 1. Use {keyword('times')} to tile."
        )
    return target
