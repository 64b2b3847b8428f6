"""Permuting the axes."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Literal, Self

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.ops.base import Arrays, Operator, Tensors, Types, sample_shape
from clgpu_ops.ops.fields import normal_axis, option
from clgpu_ops.ops.gather import gather
from clgpu_ops.ops.launches import Defines, convert, divisor, launch
from clgpu_ops.plan.launch import Launch, first_of
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import PLAIN, Order, axis_names
from clgpu_ops.tensors.shapes import Shape, ceil_div, round_up, show_shape
from clgpu_ops.tensors.types import Tensor, TensorType
from clgpu_ops.tensors.worksize import GPU_GROUP, fill_group, grid_axes, power_of_two

# For a tile of cl/planes.cl: the most channel blocks, the usual number of texels for each work-item, and the pixels
# that a plane needs for longer tiles to pay.
_MOST_BLOCKS = 64
_DEPTH = 4
_LONG_PLANE = 2048
_LINES = 4  # In a tile of cl/channels_last.cl.


class Transpose(Operator):
    """Permute the axes, by default NHWC to NCHW.

    The result is np.transpose. With no --perm the channels move: NHWC to NCHW, HWC to CHW, the reverse
    under --order nchw, and a matrix is transposed. If the channels land where the other order keeps
    them, the output has that order.
    """

    name = "transpose"
    family = "movement"
    follows_framework = True
    examples = (
        "--format nhwc4",
        "photo.npy --format nc4hw4 --precision fp16 -o chw.npy",
        "in.npy --order nchw --perm 1,0,3,2 --out-mem image",
    )
    default_order = "nhwc"
    default_format = "nhwc4"

    perm: Sequence[int] | None = option(None, "The input's axis for each output axis.", "P,...")
    out_mem: Literal["buffer", "image"] = option("buffer", "Write a plain buffer, or an image in --format.")

    def resolved(self, inputs: Types) -> Self:
        (x,) = inputs
        rank = len(x.shape)
        if self.perm is None:
            return replace(self, perm=(1, 0) if rank == 2 else _reordering(rank, x.order, _other(x.order)))
        if len(self.perm) == rank:
            perm = tuple(normal_axis(axis, rank, "perm") for axis in self.perm)
            if len(set(perm)) == rank:
                return replace(self, perm=perm)
        raise InputError(
            f"{keyword(perm=self.perm)} does not fit the input ({show_shape(x.shape)}, rank {rank}). "
            "Name each axis once."
        )

    @property
    def _perm(self) -> tuple[int, ...]:
        return tuple(self.perm or ())

    def output_order(self, x: TensorType) -> Order:
        """Channels that land where the other order keeps them are still the channels."""
        rank = len(x.shape)
        moved = "".join(axis_names(rank, x.order)[axis] for axis in self._perm)
        flips = rank >= 3 and moved.index("c") == axis_names(rank, _other(x.order)).index("c")
        return _other(x.order) if flips else x.order

    def output_types(self, operands: Types) -> list[TensorType]:
        (x,) = operands
        shape = tuple(x.shape[axis] for axis in self._perm)
        out = replace(x, shape=shape, order=self.output_order(x), format=x.given_format, mem="image")
        if self.out_mem == "buffer":
            return [out.as_plain()]
        if out.format == PLAIN:
            raise InputError(f"{keyword(out_mem='image')} needs an image format, and plain is not one.")
        return [out]

    def _moved(self, names: str) -> tuple[str, bool]:
        """The letters in the output's order, and whether axes that share one stay side by side and in their order."""
        moved = "".join(names[axis] for axis in self._perm)
        return moved, self._perm == tuple(sorted(range(len(names)), key=lambda axis: moved.index(names[axis])))

    def is_view(self, operand: TensorType, output: TensorType) -> bool:
        is_stored_alike = (operand.format, operand.mem) == (output.format, output.mem) and output.format != PLAIN
        return is_stored_alike and self._moved(operand.axis_names) == (output.axis_names, True)

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (x,), (out,) = operands, outputs
        rank, names = len(x.shape), x.axis_names
        moved, together = self._moved(names)
        letters = "".join(name for name in x.order if name not in names) + "".join(dict.fromkeys(moved))
        if out.format == PLAIN and together and not letters.endswith("c"):
            return [_planes(x, out, letters)]
        if together and moved == out.axis_names:
            return [_channels_last(x, out) if out.format == PLAIN else convert(x, out)]
        return [gather(x, out, [{axis - rank: range(x.shape[axis])} for axis in self._perm])]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        return [inputs[0].transpose(self._perm)]

    def sample(self) -> tuple[Self, Shape]:
        return self, sample_shape(4 if self.perm is None else len(self.perm))


def _other(order: Order) -> Order:
    return "nchw" if order == "nhwc" else "nhwc"


def _reordering(rank: int, source: Order, target: Order) -> tuple[int, ...]:
    """The permutation that puts a file's axes into the `target` order."""
    names = axis_names(rank, source)
    return tuple(sorted(range(rank), key=lambda axis: target.index(names[axis])))


def _planes(x: Tensor, out: Tensor, axes: str) -> Launch:
    """The variants of cl/planes.cl and cl/turn.cl, for a plain output with `axes` in that order."""
    blocks_first = grid_axes(x)[0] == "s"
    # Where a pixel's blocks are neighbours in memory, a tile takes several: eight, unless only four divide them.
    choices = ((4, 8) if x.extents["s"] % 8 == 4 else (8, 4)) if blocks_first else (1,)
    tiled = [_planes_with(x, out, axes, blocks) for blocks in choices]
    sizes, (slowest, middle, fastest) = x.extents, list(axes.replace("c", ""))
    if sizes[fastest] % 4:
        return first_of(*tiled)
    grid = sizes["s"], sizes[fastest] // 4, sizes[slowest] * sizes[middle]
    plane_lines = prod(sizes[axis] for axis in axes.split("c")[1]) // sizes[fastest]
    turn = launch(
        "turn",
        {"x": x, "out": out},
        grid,
        fill_group(grid, GPU_GROUP, (4, 32, 2) if x.precision == "fp16" else (2, 16, 8)),
        *(grid[2], divisor(sizes[middle]), divisor(plane_lines)),
        defines={"SLOWEST": slowest, "MIDDLE": middle, "FASTEST": fastest},
        suits="gpu",
    )
    on_cpu = replace(turn, group=(min(16, grid[0]), min(4, grid[1]), 1), suits="cpu", variant="turn small groups")
    gpu_choices = (turn, *tiled) if blocks_first and middle + fastest == "hw" else (*tiled, turn)
    return first_of(on_cpu, *gpu_choices)


def _planes_with(x: Tensor, out: Tensor, axes: str, most_blocks: int) -> Launch:
    """The variant of cl/planes.cl whose tiles span `most_blocks` channel blocks, or more where planes are small."""
    extents, (slowest, middle, fastest) = x.extents, list(axes.replace("c", ""))
    batches, plane = (prod(extents[axis] for axis in part) for part in axes.split("c"))
    blocks_first, is_half = grid_axes(x)[0] == "s", x.precision == "fp16"
    sector = 16 if is_half else 8  # In elements.
    blocks = min(most_blocks, power_of_two(extents["s"]))
    blocks = min(_MOST_BLOCKS, max(blocks, GPU_GROUP * _DEPTH // power_of_two(plane)))
    # Tiles of misaligned planes overlap, so they are made long. With 24 KiB of texels they still fit a phone.
    is_long = blocks_first and plane % sector and plane >= _LONG_PLANE
    depth = (12 if is_half else 6) if is_long else _DEPTH
    pixel_step = GPU_GROUP // blocks
    overlap = sector if plane % sector and plane > depth * pixel_step else 0
    advance = depth * pixel_step - overlap
    tiles = ceil_div(extents["s"], blocks), ceil_div(plane, advance)
    fast, slow = tiles if blocks_first else tiles[::-1]
    defines: Defines = {"BLOCKS": blocks, "BLOCKS_FIRST": int(blocks_first), "DEPTH": depth, "PIXEL_STEP": pixel_step}
    defines |= {"SLOWEST": slowest, "MIDDLE": middle, "FASTEST": fastest, "PLANE_AXES": len(axes.split("c")[1])}
    return launch(
        "planes",
        {"x": x, "out": out},
        (fast, slow, batches),
        (GPU_GROUP, 1, 1),
        *(plane, advance, overlap, divisor(extents[fastest]), divisor(extents[middle])),
        defines=defines,
        sizing="groups",
        tag=f"blocks={most_blocks}",
    )


def _channels_last(x: Tensor, out: Tensor) -> Launch:
    """The variants of cl/channels_last.cl and cl/convert.cl, for a plain NHWC output."""
    sizes, direct = x.extents, convert(x, out)
    if sizes["c"] % 4 == 0 and grid_axes(x)[0] == "s":  # Whole texels keep their order, and need no tile.
        return direct
    columns = sizes["w"] * sizes["s"]
    tiles = ceil_div(columns, GPU_GROUP)
    advance = round_up(ceil_div(columns, tiles), 8)  # Even shares, which start at one of the image's 64-byte patches.
    tiled = launch(
        "channels_last",
        {"x": x, "out": out},
        (tiles, ceil_div(sizes["n"] * sizes["h"], _LINES), 1),
        (GPU_GROUP, 1, 1),
        *(advance, divisor(sizes["s"]), divisor(sizes["h"])),
        defines={"COLUMNS": GPU_GROUP, "LINES": _LINES},
        sizing="groups",
        suits="gpu",
    )
    fills_tiles = columns >= GPU_GROUP // 4
    return first_of(tiled, direct) if fills_tiles else first_of(direct, tiled)
