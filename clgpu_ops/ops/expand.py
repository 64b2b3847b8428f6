"""Tiling, repeating and broadcasting."""

from collections.abc import Sequence
from dataclasses import replace
from math import gcd, prod
from typing import Literal, Self

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.ops.base import Arrays, Operator, Tensors, Types, sample_shape
from clgpu_ops.ops.fields import option
from clgpu_ops.ops.gather import gather
from clgpu_ops.ops.launches import divisor, launch, per_cpu_run, per_pair, per_run, tensor_struct
from clgpu_ops.plan.launch import Launch, first_of
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import PLAIN, Order, strides
from clgpu_ops.tensors.shapes import MAX_RANK, Shape, check_shape, plural, show_ints, show_shape, with_rank
from clgpu_ops.tensors.types import Tensor, TensorType
from clgpu_ops.tensors.worksize import GPU_GROUP, fill_group, gpu_group

# With more copies than this for each work-item, a small input would leave most of the device idle.
_MOST_COPIES = 16
# The rows and columns that a plane needs for its copies to be lined up with an image's sectors, and with its larger
# patches. With fewer, too many work-items would be idle.
_SMALL_PLANE = 7
_LARGE_PLANE = 48

_Copies = tuple[tuple[int, ...], ...]  # The `times`, `spread` and `step` of cl/expand.cl.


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
        if few_channels:
            return [_by_texel(x, out, (counts, spread, step), IN=channels[0], OUT=channels[1], REPEAT=int(repeat))]
        return [_whole_texels(x, out, (counts, spread, step), repeat)]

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


def _is_narrow(x: Tensor) -> bool:
    """Where every copy is aligned, fp16 does best with a work-group that is narrower than usual."""
    return x.precision == "fp16" and x.extents["w"] % 4 == 0


def _by_texel(x: Tensor, out: Tensor, copies: _Copies, **channels: int) -> Launch:
    """The variants that suit any tensors. Given numbers of `channels`, a work-item has a whole pixel."""
    grid, defines = x.resized(c=1) if channels else x, channels or {"IN": 0}
    singly = per_run("expand", grid, {"x": x, "out": out}, tensor_struct(grid), *copies, METHOD="TEXELS", **defines)
    return replace(singly, group=gpu_group(grid, singly.grid, 4)) if _is_narrow(x) else singly


def _whole_texels(x: Tensor, out: Tensor, copies: _Copies, repeat: bool) -> Launch:
    """The variants for copies in which every channel keeps its lane."""
    tensors, scalars = {"x": x, "out": out}, (tensor_struct(x.type), *copies)
    pairs = per_pair("expand", x, tensors, *scalars, defines={"METHOD": "PAIRS"}, suits="gpu", tag="pairs")
    pairs = replace(pairs, group=gpu_group(x, pairs.grid, 2)) if _is_narrow(x) else pairs
    variants = [pairs, _by_texel(x, out, copies)]
    if x.mem == out.mem == "buffer" and x.format != PLAIN:
        bits = per_cpu_run("expand", x, tensors, *scalars, METHOD="BITS")
        return first_of(replace(bits, variant="expand bits"), *variants)
    if x.mem == out.mem == "image" and not repeat and (x.layout.down[-1], x.layout.across[-1]) == ("h", "w"):
        times = copies[0]
        variants.insert(0 if _aligning_pays(x, times) else len(variants), _aligned(x, out, times))
    return first_of(*variants)


def _aligning_pays(x: Tensor, times: tuple[int, ...]) -> bool:
    """It does where planes grow, unless they are tiny, or in fp16 every copy starts at a whole sector anyway."""
    height, width = x.extents["h"], x.extents["w"]
    whole_sectors = x.precision == "fp16" and height % 2 == width % 2 == 0
    return times[2:] != (1, 1) and min(height, width) >= _SMALL_PLANE and not whole_sectors


def _aligned(x: Tensor, out: Tensor, times: tuple[int, ...]) -> Launch:
    """The variant that lines its writes up with the patches of an image."""
    sizes, texel_bytes = x.extents, 8 if x.precision == "fp16" else 16
    # NVIDIA's patches are 64 bytes by 8 rows, and are made of sectors of 16 bytes by 2 rows.
    is_large = min(sizes["h"], sizes["w"]) >= _LARGE_PLANE
    patch = (64 // texel_bytes, 8) if is_large else (16 // texel_bytes, 2)
    # A copy starts at a multiple of the plane's size, and so at most this far into a patch.
    width, height = (sizes[axis] + side - gcd(side, sizes[axis]) for axis, side in zip("wh", patch, strict=True))
    grid = width, height, sizes["n"] * sizes["s"]
    across, down = (strides(axes, out.extents) for axes in (out.layout.across, out.layout.down))
    steps = [(across.get(axis, 0) * sizes[axis], down.get(axis, 0) * sizes[axis]) for axis in "nshw"]
    copies = (np.array(list(np.ndindex(times))) @ steps).astype(np.int32)
    return launch(
        "expand",
        {"x": x, "out": out},
        grid,
        fill_group(grid, GPU_GROUP, (4, 64, 1)),
        *(len(copies), patch, divisor(sizes["s"])),
        defines={"METHOD": "ALIGNED"},
        tables=[copies.reshape(-1)],
        suits="gpu",
        tag="aligned",
    )


def _broadcast_shape(shape: Shape, target: Shape) -> Shape:
    check_shape(target)
    padded = with_rank(shape, len(target))
    if len(shape) > len(target) or any(old not in (1, new) for old, new in zip(padded, target, strict=True)):
        raise InputError(
            f"cannot broadcast {show_shape(shape)} to {show_shape(target)}: counting from the end, each axis "
            f"must keep its size or grow from 1. Use {keyword('times')} to tile."
        )
    return target
