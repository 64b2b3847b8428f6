"""The tile sizes of cl/gemm.cl and cl/gemv.cl, which cl/product_tile.h explains, and the rule that picks one.

The rule estimates each one's time on a large GPU, from figures that were fitted to 300 layers on an NVIDIA H100.
`--tune` tries the best few on the device at hand.
"""

from functools import lru_cache
from typing import NamedTuple

from clgpu_ops.tensors.shapes import ceil_div

_COMPUTE_UNITS = 132
_LAUNCH_US = 6.3
_TEXELS_PER_US = 190_000  # From memory.
_CACHED_TEXELS = 1_500_000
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
    extra_steps: float  # A work-group's cost of starting and storing, in steps.
    start_us: float  # What a launch costs beyond the least.

    def counts(self, work: Work) -> tuple[int, int]:
        """The tiles along the channels, and along the pixels."""
        size = self.size
        return ceil_div(work.blocks, size.rows * size.blocks), ceil_div(work.pixels, size.columns * size.pixels)

    def microseconds(self, work: Work, splits: int) -> tuple[float, float]:
        """The time, and for a tie between tiles that are bound by memory, the time if they were not."""
        across, down = self.counts(work)
        groups = ceil_div(across * down * work.products * splits, _COMPUTE_UNITS)  # For one compute unit.
        steps = ceil_div(_terms(work, splits), self.size.depth) + self.extra_steps
        computing = self.start_us + steps * (groups * self.busy_us + ceil_div(groups, self.resident) * self.wait_us)
        # A filter that no cache holds is read again for each tile of pixels.
        filter_texels = 4 * work.blocks * work.in_blocks * work.taps
        reading = work.products * filter_texels * down / _TEXELS_PER_US if filter_texels > _CACHED_TEXELS else 0
        return max(computing, reading), computing


TILES = (
    # Many outputs.
    Tile("gemm", Size(16, 8, 1, 8, 2, 4), 0.74, 0.12, 3, 0.0, 1.7),
    # Many pixels, and ever fewer channels.
    Tile("gemm", Size(32, 4, 1, 4, 2, 4), 0.41, 0.12, 4, 0.0, 1.2),
    Tile("gemm", Size(64, 2, 1, 2, 3, 2), 0.16, 0.18, 6, 0.0, 1.1),
    Tile("gemv", Size(128, 1, 1, 2, 1, 2), 0.11, 0.24, 4, 0.85, 1.15),
    # Ever fewer outputs, as at batch 1.
    Tile("gemm", Size(8, 8, 2, 4, 2, 8), 0.36, 0.25, 4, 0.93, 0.35),
    Tile("gemm", Size(8, 8, 2, 4, 1, 8), 0.20, 0.24, 6, 0.81, 0.45),
    Tile("gemm", Size(8, 4, 8, 4, 2, 16), 0.28, 0.49, 2, 1.35, 0.0),
    Tile("gemv", Size(4, 2, 32, 4, 1, 32), 0.16, 0.21, 3, 1.19, 1.05),
    # A vector times a wide or a narrow matrix, and a matrix times a vector.
    Tile("gemv", Size(1, 8, 32, 1, 1, 128), 0.42, 0.73, 12, 0.86, 0.0),
    Tile("gemv", Size(1, 2, 128, 1, 1, 256), 0.24, 0.65, 6, 0.84, 0.0),
    Tile("gemv", Size(4, 1, 64, 4, 1, 128), 0.49, 0.56, 12, 1.02, 0.15),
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
        # The partial sums are written, and partly read back from the cache.
        adding = _LAUNCH_US + 1.5 * partial_texels / _TEXELS_PER_US if splits > 1 else 0
        if times and (total := min(times.values())[0] + adding) < least:
            best, least = (splits, sorted(times, key=times.__getitem__)), total
    return best
