"""Plans the work-groups of cl/team.h: the passes of a reduction, and softmax."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from math import prod
from typing import Any, cast

from clgpu_ops.ops.launches import divisor, launch
from clgpu_ops.plan.launch import Launch, first_of
from clgpu_ops.tensors.shapes import ceil_div
from clgpu_ops.tensors.types import Tensor, TensorType
from clgpu_ops.tensors.worksize import grid_axes, power_of_two

ITEMS = 256
_MOST_SERIAL = 128  # Texels that one cell sums in a row. More would cost accuracy.
_ENOUGH_TEAMS = 1024


def _box(x: TensorType, wishes: Sequence[tuple[str, int]]) -> dict[str, int]:
    """Cells along each axis. A wish gives some axes, and the size to which the box may grow along them."""
    box = dict.fromkeys("nshw", 1)
    for axes, limit in wishes:
        for axis in axes:
            box[axis] = min(power_of_two(x.extents[axis]), box[axis] * max(1, limit // prod(box.values())))
    return box


def _memory_order(x: TensorType) -> tuple[str, str, int]:
    """Axes across and down, fastest first, and how many neighbours across make a full memory access."""
    if x.mem == "buffer":
        return grid_axes(x), "", 32
    return x.layout.across[::-1], x.layout.down[::-1], 8


def _team(
    x: TensorType, reduced: str, box: dict[str, int], span: dict[str, int]
) -> tuple[tuple[int, ...], dict[str, int]]:
    """The `Team` struct, and the number of teams along each axis."""
    axes = grid_axes(x)
    shift = dict(zip(axes, accumulate((box[axis].bit_length() - 1 for axis in axes), initial=0), strict=False))
    teams = {axis: ceil_div(x.extents[axis], span[axis]) for axis in "nshw"}
    fields = [table[axis] for table in (shift, {a: size - 1 for a, size in box.items()}, span) for axis in "nshw"]
    bits = sum(box[axis] - 1 << shift[axis] for axis in reduced)
    return (*fields, *(word for axis in "whs" for word in divisor(teams[axis])), bits, prod(box.values())), teams


def reduction(x: Tensor, names: str, mode: str, out: Tensor, divide_by: float = 1.0) -> list[Launch]:
    """Reduces `x` along those of n, c, h and w that are in `names`. `out` has size 1 along them."""
    reduced = names.replace("c", "s")
    across, down, width = _memory_order(x)
    kept = "".join(axis for axis in down + across if axis not in reduced)
    tall = down[0] if down and down[0] in reduced and x.extents[down[0]] >= 64 else ""
    box = _box(x, [(across, width), (tall, ITEMS), (kept, ITEMS), (down + across, ITEMS)])
    boxes = {axis: ceil_div(x.extents[axis], box[axis]) for axis in "nshw"}
    # Rows of an image lie next to each other in memory, so a cell walks down where it can.
    walk = sorted(down + across, key=lambda axis: (axis not in reduced, boxes[axis] < 4))
    serial = max(16, min(_MOST_SERIAL, prod(boxes.values()) // _ENOUGH_TEAMS))
    if prod(boxes[axis] for axis in reduced) <= 2 * serial:
        serial *= 2  # That saves a pass.
    span = dict(box)
    for axis in filter(reduced.__contains__, walk):
        count = ceil_div(boxes[axis], ceil_div(boxes[axis], serial))
        span[axis], serial = count * box[axis], serial // count
    struct, teams = _team(x, reduced, box, span)

    last = all(teams[axis] == 1 for axis in reduced)
    partial = {name: 4 * teams["s"] if name == "c" else teams[name] for name in names}
    target = out if last else replace(x.scratch(**partial), format="nhc4w4").new()
    scalars = struct, tuple(axis in reduced for axis in "nshw"), last and "c" in names, divide_by if last else 1.0
    order = dict(zip(("INNER", "OUTER2", "OUTER1", "OUTER0"), walk, strict=True))
    defines, grid = {"MODE": mode, "ITEMS": ITEMS, **order}, (prod(teams.values()), 1, 1)
    first = launch(
        "reduce", {"x": x, "out": target}, grid, (ITEMS, 1, 1), *scalars, defines=cast(Any, defines), sizing="groups"
    )
    return [first] if last else [first, *reduction(target, names, mode, out, divide_by)]


def softmax_in_one(x: Tensor, name: str, out: Tensor) -> Launch | None:
    """None if the axis is too long for one team."""
    axis = name.replace("c", "s")
    across, down, width = _memory_order(x)
    length = x.extents[axis]
    if length > ITEMS * _MOST_SERIAL:
        return None
    across, down = across.replace(axis, ""), down.replace(axis, "")

    def keeping(most: int, cells: int, own_cell: bool) -> Launch:
        kept = min(most, power_of_two(length)) if own_cell else most
        along = min(cells, power_of_two(ceil_div(length, kept)))
        near = along if axis == grid_axes(x)[0] else 1
        box = _box(x, [(axis, along), (across, min(cells, along * max(1, width // near))), (down + across, cells)])
        struct, teams = _team(x, axis, box, {**box, axis: length})
        direct = min(along, 8 if x.precision == "fp16" else 16)
        flags = {"KEPT": kept, "OWN_CELL": int(own_cell), "DIRECT": direct, "CHANNELS": int(name == "c")}
        shared: Any = {"defines": {**flags, "AXIS": axis, "ITEMS": ITEMS}, "agreement": "sums"}
        fixed: Any = {"sizing": "fixed", "suits": "gpu", "tag": f"{cells}x{most}"} if own_cell else {"sizing": "groups"}
        grid, items = (prod(teams.values()), 1, 1), prod(box.values()) if own_cell else ITEMS
        return launch("softmax", {"x": x, "out": out}, grid, (items, 1, 1), struct, **shared, **fixed)

    small = length <= 1024 and (x.precision == "fp16" or axis == grid_axes(x)[0])
    sizes = dict.fromkeys([(8, 128 if small else ITEMS), (8, ITEMS), (8, 128), (16, 128)])
    return first_of(*(keeping(*size, True) for size in sizes), keeping(4, ITEMS, False))
