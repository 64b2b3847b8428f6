"""The tile sizes of cl/gemm.cl and cl/gemv.cl, and the rule that picks one for a shape. cl/tile.h explains tiles.

The rule estimates each one's time on a large GPU, from figures that were fitted to 300 layers on an NVIDIA H100.
`--tune` tries the best few on the device at hand.
"""

from functools import lru_cache
from typing import NamedTuple

from clgpu_ops.tensors.shapes import ceil_div

_COMPUTE_UNITS = 132
_LAUNCH_US = 6.3
_TEXELS_PER_US = 125_000  # Of partial sums, written and read back.
_SPLITS = 1, 2, 4, 8, 16, 32
_MOST_PARTIAL_TEXELS = 1 << 23  # 128 MiB, which every device can allocate at once.
_MOST_SERIAL_TERMS = 4096  # For one work-item. Beyond that its plain running sum would lose accuracy.


class Work(NamedTuple):
    """The size of a job: that many independent `products`, each with pixels x blocks output texels."""

    products: int
    pixels: int
    blocks: int
    in_blocks: int
    taps: int


class Size(NamedTuple):
    """The kernels' macros of these names."""

    columns: int
    rows: int
    slices: int
    pixels: int
    blocks: int
    depth: int

    @property
    def items(self) -> int:
        return self.columns * self.rows * self.slices


class Tile(NamedTuple):
    kernel: str
    size: Size
    busy_us: float  # For which a work-group's step keeps its compute unit busy.
    wait_us: float  # For which it waits for memory. The work-groups that share a compute unit wait together.
    resident: int  # How many those are.
    extra_steps: float  # The cost of starting and storing, in steps.

    def counts(self, work: Work) -> tuple[int, int]:
        """The tiles along the channels, and along the pixels."""
        size = self.size
        return ceil_div(work.blocks, size.rows * size.blocks), ceil_div(work.pixels, size.columns * size.pixels)

    def microseconds(self, work: Work, splits: int) -> float:
        across, down = self.counts(work)
        groups = ceil_div(across * down * work.products * splits, _COMPUTE_UNITS)  # For one compute unit.
        steps = ceil_div(_terms(work, splits), self.size.depth) + self.extra_steps
        return steps * (groups * self.busy_us + ceil_div(groups, self.resident) * self.wait_us)


TILES = (
    # Many outputs.
    Tile("gemm", Size(16, 16, 1, 8, 2, 4), 1.48, 0.0, 4, 1.05),
    Tile("gemm", Size(16, 8, 1, 8, 2, 4), 0.58, 0.47, 3, 0.72),
    # Many pixels, and few channels.
    Tile("gemm", Size(64, 2, 1, 2, 3, 2), 0.13, 0.33, 6, 1.02),
    Tile("gemv", Size(128, 1, 1, 2, 1, 2), 0.07, 0.36, 4, 1.61),
    # Ever fewer outputs, as at batch 1.
    Tile("gemm", Size(8, 8, 2, 4, 1, 8), 0.18, 0.40, 6, 0.82),
    Tile("gemm", Size(8, 4, 8, 4, 2, 16), 0.31, 0.48, 2, 1.17),
    Tile("gemv", Size(4, 2, 32, 4, 1, 32), 0.19, 0.29, 12, 1.49),
    # A vector times a wide or a narrow matrix, and a matrix times a vector.
    Tile("gemv", Size(1, 8, 32, 1, 1, 128), 0.42, 0.73, 12, 0.86),
    Tile("gemv", Size(1, 2, 128, 1, 1, 256), 0.24, 0.65, 6, 0.84),
    Tile("gemv", Size(4, 1, 64, 2, 1, 128), 0.31, 0.59, 12, 0.51),
)


def _terms(work: Work, splits: int) -> int:
    return ceil_div(work.in_blocks, splits) * work.taps


@lru_cache(maxsize=1024)
def choose(work: Work) -> tuple[int, list[Tile]]:
    """The number of parts into which to split the sum, and the tiles that can then be used, the quickest first."""
    best, least = (1, list[Tile]()), float("inf")
    for splits in _SPLITS:
        partial_texels = splits * work.products * work.pixels * work.blocks
        if splits > 1 and (splits > work.in_blocks or partial_texels > _MOST_PARTIAL_TEXELS):
            break
        accurate = (tile for tile in TILES if _terms(work, splits) <= _MOST_SERIAL_TERMS * tile.size.slices)
        times = {tile: tile.microseconds(work, splits) for tile in accurate}
        adding = _LAUNCH_US + partial_texels / _TEXELS_PER_US if splits > 1 else 0
        if times and (total := min(times.values()) + adding) < least:
            best, least = (splits, sorted(times, key=times.__getitem__)), total
    return best
