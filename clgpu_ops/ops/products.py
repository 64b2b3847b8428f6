"""The launches of cl/conv.cl and cl/gemm.cl, for convolutions and matrix products."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from clgpu_ops.ops.epilogue import ProducerArguments
from clgpu_ops.ops.launches import divisor, launch, per_texel
from clgpu_ops.ops.windows import Window
from clgpu_ops.plan.launch import Launch, Scalar, first_of
from clgpu_ops.tensors.shapes import ceil_div, show_shape

# Beyond this many terms, the blocked kernel's plain running sum would lose accuracy.
_MOST_TERMS = 16384
_COMPUTE_UNITS = 132  # An H100's, on which the tiles' speeds were measured.


class _Tile(NamedTuple):
    """A tile size of cl/gemm.cl: a work-group of columns x rows items, each with pixels x blocks output texels."""

    columns: int
    rows: int
    pixels: int
    blocks: int
    speed: float  # Relative to the best tile, on a GPU that is full.

    def counts(self, pixels: int, blocks: int) -> tuple[int, int]:
        return ceil_div(blocks, self.rows * self.blocks), ceil_div(pixels, self.columns * self.pixels)

    def cost(self, pixels: int, blocks: int, batches: int, terms: int) -> float:
        """The estimated time on a large GPU, in any unit. Starting costs a round; short sums favour small tiles."""
        rounds = ceil_div(prod(self.counts(pixels, blocks)) * batches, _COMPUTE_UNITS)
        texels = self.pixels * self.blocks
        return (rounds + 1) * self.columns * self.rows * texels * (1 + 2 * texels / terms) / self.speed


_TILES = (
    _Tile(16, 16, 8, 2, 1.0),
    _Tile(16, 8, 8, 2, 0.95),
    _Tile(16, 8, 4, 2, 0.88),
    _Tile(16, 16, 4, 1, 0.75),
    _Tile(8, 16, 4, 1, 0.72),
)


def product_launch(
    arguments: ProducerArguments,
    windows: Sequence[Window],
    label: str,
    *,
    groups: int = 1,
    transposed: bool = False,
    batches: Any = None,
) -> Launch:
    """A convolution, or given the table `batches` of cl/product.h, a matrix product."""
    tensors, finishing, defines = arguments
    x, out, (down, across) = tensors["x"], tensors["out"], windows
    ins, outs = x.extents["c"] // groups, out.extents["c"] // groups
    defines = {**defines, "MATMUL": int(batches is not None), "BIAS": int("bias" in tensors)}
    shared: Any = {"tables": () if batches is None else (batches,), "label": label}
    flags = {**defines, "TRANSPOSED": int(transposed), "ALIGNED": int(groups == 1 or ins % 4 == outs % 4 == 0)}
    general = per_texel("conv", out, tensors, down, across, *finishing, ins, outs, defines=flags, **shared)
    terms = ins * down.size * across.size
    if groups > 1 or transposed or terms > _MOST_TERMS:
        return general

    sizes = out.extents
    count = 1 if batches is None else sizes["n"]
    pixels = sizes["n"] * sizes["h"] * sizes["w"] // count
    divisors = map(divisor, (sizes["w"], sizes["h"], x.extents["s"], across.size))
    scalars: tuple[Scalar, ...] = (down, across, *finishing, pixels, *divisors)
    blocked = [
        launch(
            "gemm",
            tensors,
            (*tile.counts(pixels, sizes["s"]), count),
            (tile.columns * tile.rows, 1, 1),
            *scalars,
            defines={
                **defines,
                **dict(zip(("COLUMNS", "ROWS", "PIXELS", "BLOCKS"), tile[:4], strict=True)),
                "POINTWISE": int(down.size * across.size == 1),
            },
            sizing="fixed",
            suits="gpu",
            tag=f"tile={show_shape(tile[:4])}",
            **shared,
        )
        for tile in sorted(_TILES, key=lambda tile: tile.cost(pixels, sizes["s"], count, terms))
    ]
    # A tile would be mostly empty for many tiny matrices.
    return first_of(general, *blocked) if pixels * sizes["s"] < 64 and count > 1 else first_of(*blocked, general)
