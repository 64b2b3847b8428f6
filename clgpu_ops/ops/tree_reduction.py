"""The launches of cl/reduce.cl. cl/reduction.h explains its tiles, boxes and partial results."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from math import prod

from clgpu_ops.ops.launches import Defines, divisor, launch
from clgpu_ops.plan.launch import Launch
from clgpu_ops.tensors.shapes import ceil_div
from clgpu_ops.tensors.types import Tensor, TensorType
from clgpu_ops.tensors.worksize import grid_axes, power_of_two

Sizes = dict[str, int]  # Along n, s, h and w.

ITEMS = 256  # The most partial results in a work-group.
_MOST_SERIAL = 128  # Texels that one partial sums in a row. More would cost accuracy.
_ENOUGH_TILES = 1024  # To keep a large GPU busy.


def grown_box(x: TensorType, growth: Sequence[tuple[str, int]]) -> Sizes:
    """The partials along each axis. Each pair in `growth` lets the box grow along some axes, up to a total size."""
    box = dict.fromkeys("nshw", 1)
    for axes, limit in growth:
        for axis in axes:
            box[axis] = min(power_of_two(x.extents[axis]), box[axis] * max(1, limit // prod(box.values())))
    return box


def memory_order(x: TensorType) -> tuple[str, str, int]:
    """Axes across and down, fastest first, and how many neighbours across make a full memory access."""
    if x.mem == "buffer":
        return grid_axes(x), "", 32
    return x.layout.across[::-1], x.layout.down[::-1], 8


def tiling_struct(x: TensorType, reduced: str, box: Sizes, tile: Sizes, axes: str) -> tuple[tuple[int, ...], Sizes]:
    """The kernel's `Tiling` struct, and the number of tiles along each axis. Partials count along `axes` in turn."""
    shift = dict(zip(axes, accumulate((box[axis].bit_length() - 1 for axis in axes), initial=0), strict=False))
    mask = {axis: size - 1 for axis, size in box.items()}
    tiles = {axis: ceil_div(x.extents[axis], tile[axis]) for axis in "nshw"}
    fields = [table[axis] for table in (shift, mask, tile) for axis in "nshw"]
    reduced_bits = sum(mask[axis] << shift[axis] for axis in reduced)
    divisors = (word for axis in "whs" for word in divisor(tiles[axis]))
    return (*fields, *divisors, reduced_bits, prod(box.values())), tiles


def reduction(x: Tensor, names: str, mode: str, out: Tensor, divide_by: float = 1.0, **centers: Tensor) -> list[Launch]:
    """Reduces `x` along those of n, c, h and w that are in `names`, in as many passes as that takes.

    `centers` are the kernel's `origin` for a first moment, and with it the `mean` for a second.
    """
    reduced = names.replace("c", "s")
    across, down, width = memory_order(x)
    kept = "".join(axis for axis in down + across if axis not in reduced)
    tall = down[0] if down and down[0] in reduced and x.extents[down[0]] >= 64 else ""
    box = grown_box(x, [(across, width), (tall, ITEMS), (kept, ITEMS), (down + across, ITEMS)])
    boxes = {axis: ceil_div(x.extents[axis], box[axis]) for axis in "nshw"}
    # Rows of an image lie next to each other in memory, so the inner loop runs down where it can.
    loops = sorted(down + across, key=lambda axis: (axis not in reduced, boxes[axis] < 4))
    serial = max(16, min(_MOST_SERIAL, prod(boxes.values()) // _ENOUGH_TILES))
    if prod(boxes[axis] for axis in reduced) <= 2 * serial:
        serial *= 2  # That saves a pass.
    tile = dict(box)
    for axis in filter(reduced.__contains__, loops):
        count = ceil_div(boxes[axis], ceil_div(boxes[axis], serial))
        tile[axis], serial = count * box[axis], serial // count
    struct, tiles = tiling_struct(x, reduced, box, tile, grid_axes(x))

    last = all(tiles[axis] == 1 for axis in reduced)
    left = {name: 4 * tiles["s"] if name == "c" else tiles[name] for name in names}
    target = out if last else replace(x.scratch(**left), format="nhc4w4").new()
    scalars = struct, tuple(axis in reduced for axis in "nshw"), last and "c" in names, divide_by if last else 1.0
    order = dict(zip(("INNER", "OUTER2", "OUTER1", "OUTER0"), loops, strict=True))
    defines: Defines = {"MODE": mode, "MOMENT": len(centers), "ITEMS": ITEMS, **order}
    tensors, grid = {"x": x, **centers, "out": target}, (prod(tiles.values()), 1, 1)
    first = launch("reduce", tensors, grid, (ITEMS, 1, 1), *scalars, defines=defines, sizing="groups")
    return [first] if last else [first, *reduction(target, names, mode, out, divide_by)]
