"""The launches of cl/reduce.cl and cl/softmax.cl. cl/reduction.h explains their tiles, boxes and partial results."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from math import prod
from typing import Any

from clgpu_ops.ops.launches import Defines, divisor, launch
from clgpu_ops.plan.launch import Launch, first_of
from clgpu_ops.tensors.shapes import ceil_div
from clgpu_ops.tensors.types import Tensor, TensorType
from clgpu_ops.tensors.worksize import grid_axes, power_of_two

Sizes = dict[str, int]  # Along n, s, h and w.

ITEMS = 256  # The most partial results in a work-group.
_MOST_SERIAL = 128  # Texels that one partial sums in a row. More would cost accuracy.
_ENOUGH_TILES = 1024  # To keep a large GPU busy.


def _box(x: TensorType, growth: Sequence[tuple[str, int]]) -> Sizes:
    """The partials along each axis. Each pair in `growth` lets the box grow along some axes, up to a total size."""
    box = dict.fromkeys("nshw", 1)
    for axes, limit in growth:
        for axis in axes:
            box[axis] = min(power_of_two(x.extents[axis]), box[axis] * max(1, limit // prod(box.values())))
    return box


def _memory_order(x: TensorType) -> tuple[str, str, int]:
    """Axes across and down, fastest first, and how many neighbours across make a full memory access."""
    if x.mem == "buffer":
        return grid_axes(x), "", 32
    return x.layout.across[::-1], x.layout.down[::-1], 8


def _tiling(x: TensorType, reduced: str, box: Sizes, tile: Sizes) -> tuple[tuple[int, ...], Sizes]:
    """The kernel's `Tiling` struct, and the number of tiles along each axis."""
    axes = grid_axes(x)
    shift = dict(zip(axes, accumulate((box[axis].bit_length() - 1 for axis in axes), initial=0), strict=False))
    mask = {axis: size - 1 for axis, size in box.items()}
    tiles = {axis: ceil_div(x.extents[axis], tile[axis]) for axis in "nshw"}
    fields = [table[axis] for table in (shift, mask, tile) for axis in "nshw"]
    reduced_bits = sum(mask[axis] << shift[axis] for axis in reduced)
    divisors = (word for axis in "whs" for word in divisor(tiles[axis]))
    return (*fields, *divisors, reduced_bits, prod(box.values())), tiles


def reduction(x: Tensor, names: str, mode: str, out: Tensor, divide_by: float = 1.0) -> list[Launch]:
    """Reduces `x` along those of n, c, h and w that are in `names`, in as many passes as that takes."""
    reduced = names.replace("c", "s")
    across, down, width = _memory_order(x)
    kept = "".join(axis for axis in down + across if axis not in reduced)
    tall = down[0] if down and down[0] in reduced and x.extents[down[0]] >= 64 else ""
    box = _box(x, [(across, width), (tall, ITEMS), (kept, ITEMS), (down + across, ITEMS)])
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
    struct, tiles = _tiling(x, reduced, box, tile)

    last = all(tiles[axis] == 1 for axis in reduced)
    left = {name: 4 * tiles["s"] if name == "c" else tiles[name] for name in names}
    target = out if last else replace(x.scratch(**left), format="nhc4w4").new()
    scalars = struct, tuple(axis in reduced for axis in "nshw"), last and "c" in names, divide_by if last else 1.0
    order = dict(zip(("INNER", "OUTER2", "OUTER1", "OUTER0"), loops, strict=True))
    defines: Defines = {"MODE": mode, "ITEMS": ITEMS, **order}
    grid = prod(tiles.values()), 1, 1
    first = launch("reduce", {"x": x, "out": target}, grid, (ITEMS, 1, 1), *scalars, defines=defines, sizing="groups")
    return [first] if last else [first, *reduction(target, names, mode, out, divide_by)]


def one_pass_softmax(x: Tensor, name: str, out: Tensor, log: bool = False) -> Launch | None:
    """Softmax in a single launch, or None if the axis is too long for one tile."""
    axis = name.replace("c", "s")
    across, down, width = _memory_order(x)
    length = x.extents[axis]
    if length > ITEMS * _MOST_SERIAL:
        return None
    across, down = across.replace(axis, ""), down.replace(axis, "")

    def variant(most_cached: int, partials: int, in_registers: bool) -> Launch:
        cached = min(most_cached, power_of_two(length)) if in_registers else most_cached
        along = min(partials, power_of_two(ceil_div(length, cached)))
        adjacent = along if axis == grid_axes(x)[0] else 1  # Partials that already lie side by side in memory.
        wide = min(partials, along * max(1, width // adjacent))
        box = _box(x, [(axis, along), (across, wide), (down + across, partials)])
        struct, tiles = _tiling(x, axis, box, {**box, axis: length})
        direct = min(along, 8 if x.precision == "fp16" else 16)
        flags = {"CACHED": cached, "IN_REGISTERS": int(in_registers), "DIRECT": direct, "CHANNELS": int(name == "c")}
        more: Any = {"defines": {**flags, "AXIS": axis, "ITEMS": ITEMS, "LOG": int(log)}, "sizing": "groups"}
        if in_registers:
            more |= {"sizing": "fixed", "suits": "gpu", "tag": f"{partials}x{most_cached}"}
        grid, items = (prod(tiles.values()), 1, 1), prod(box.values()) if in_registers else ITEMS
        return launch("softmax", {"x": x, "out": out}, grid, (items, 1, 1), struct, **more)

    small = length <= 1024 and (x.precision == "fp16" or axis == grid_axes(x)[0])
    sizes = dict.fromkeys([(8, 128 if small else ITEMS), (8, ITEMS), (8, 128), (16, 128)])
    return first_of(*(variant(*size, True) for size in sizes), variant(4, ITEMS, False))
