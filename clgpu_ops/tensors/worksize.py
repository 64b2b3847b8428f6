"""Global and work-group sizes."""

from collections.abc import Sequence
from math import prod

from clgpu_ops.tensors.shapes import ceil_div
from clgpu_ops.tensors.types import TensorType

Size3 = tuple[int, int, int]

GPU_GROUP = 256
CPU_GROUP = 1024


def size3(values: Sequence[int]) -> Size3:
    x, y, z = (*values, 1, 1)[:3]
    return x, y, z


def power_of_two(size: int) -> int:
    """The smallest power of two that is at least `size`."""
    return 1 << (size - 1).bit_length()


def grid_axes(tensor: TensorType) -> str:
    """The axes n, s, h, w from fastest in memory to slowest: grid x, grid y, and two that share grid z."""
    return (tensor.layout.down + tensor.layout.across)[::-1]


def texel_grid(tensor: TensorType) -> Size3:
    """The global size with one work-item per texel."""
    x, y, inner, outer = (tensor.extents[axis] for axis in grid_axes(tensor))
    return x, y, inner * outer


def fill_group(grid: Sequence[int], items: int, wanted: Size3 = (1, 1, 1)) -> Size3:
    """A GPU work-group of up to `items` work-items, in powers of two.

    It starts from `wanted`, shrinks where the grid is smaller, and spends what is left on x, then y, then z.
    """
    room = [power_of_two(size) for size in grid]
    group = [min(pair) for pair in zip(wanted, room, strict=True)]
    for axis in range(3):
        group[axis] = min(room[axis], group[axis] * max(1, items // prod(group)))
    return size3(group)


def gpu_group(tensor: TensorType, grid: Sequence[int], width: int | None = None) -> Size3:
    """A GPU work-group for a grid whose axes are those of `texel_grid(tensor)`.

    GPUs store images in tiles, so a group covers a patch that is tall, and 64 bytes or `width` items
    wide. A buffer wants long rows.
    """
    if tensor.mem == "buffer":
        return fill_group(grid, GPU_GROUP)
    across = len(tensor.layout.across)
    width, height = (width, 64) if width else (8, 16) if tensor.precision == "fp16" else (4, 64)
    items = min(GPU_GROUP, width * height)
    row = fill_group(size3(grid[:across]), width)
    column = fill_group(size3((*[1] * across, *grid[across:])), items // prod(row))
    return fill_group(grid, items, size3([a * b for a, b in zip(row, column, strict=True)]))


def cpu_group(grid: Sequence[int], items: int = CPU_GROUP) -> Size3:
    """A work-group that a CPU core walks in memory order, cut evenly so that few work-items idle."""
    group: list[int] = []
    for size in grid:
        group.append(ceil_div(size, ceil_div(size, items // prod(group))))
    return size3(group)


def fit_group(group: Sequence[int], max_items: int, max_sizes: Sequence[int]) -> Size3:
    """`group`, shrunk until the device takes it."""
    sizes = [min(pair) for pair in zip(size3(group), max_sizes, strict=True)]
    while prod(sizes) > max_items:
        largest = sizes.index(max(sizes))
        sizes[largest] = ceil_div(sizes[largest], 2)
    return size3(sizes)


def dividing_group(grid: Sequence[int], max_items: int, max_sizes: Sequence[int]) -> tuple[int, ...]:
    """A work-group that divides `grid`, for a kernel that may have no bounds guard."""
    group: list[int] = []
    for size, most in zip(grid, max_sizes, strict=False):
        room = min(most, max_items // prod(group), size)
        group.append(next(count for count in range(room, 0, -1) if size % count == 0))
    return tuple(group)
