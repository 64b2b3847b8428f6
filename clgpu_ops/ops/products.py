"""The launches of convolutions and matrix products. cl/product.h explains what their kernels have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, prod
from typing import Any, NamedTuple

from clgpu_ops.ops.epilogue import ProducerArguments, producer_arguments
from clgpu_ops.ops.launches import divisor, launch, per_texel
from clgpu_ops.ops.product_tiles import Tile, Work, choose
from clgpu_ops.ops.windows import Window
from clgpu_ops.plan.launch import Launch, first_of
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import ceil_div, show_shape
from clgpu_ops.tensors.types import TensorType

_MOST_TILES = 3  # That the tuner tries.
_STRIP_LINES = 8
_MANY_PRODUCTS = 1024
_SMALL_GROUP = 128


class ProductKind(NamedTuple):
    """The default is a convolution with one group."""

    groups: int = 1
    transposed: bool = False
    matrix: bool = False  # Whether the filter is the right factor of a matrix product.
    batches: Array | None = None  # The table of cl/product.h, if there are several right factors.


@dataclass(frozen=True)
class _Product:
    """The sizes of one convolution or matrix product."""

    x: TensorType
    out: TensorType
    windows: Sequence[Window]
    kind: ProductKind

    @property
    def channels(self) -> tuple[int, int]:
        """The input and output channels of a group."""
        return self.x.extents["c"] // self.kind.groups, self.out.extents["c"] // self.kind.groups

    @property
    def is_aligned(self) -> bool:
        """Whether no texel mixes two groups."""
        return self.kind.groups == 1 or all(count % 4 == 0 for count in self.channels)

    @property
    def is_pointwise(self) -> bool:
        """Whether the window is one tap that never lies in padding."""
        is_one_tap = all((window.size, window.pad, window.pad_end) == (1, 0, 0) for window in self.windows)
        return is_one_tap and not self.kind.transposed

    @property
    def can_be_tiled(self) -> bool:
        """The phases of cl/product_tile.h do not cover a transposed window with both a stride and a dilation."""
        has_both = any(window.stride > 1 and window.dilation > 1 for window in self.windows)
        return self.is_aligned and not (self.kind.transposed and has_both)

    @property
    def matrices(self) -> int:
        """Those with a right factor of their own, whose rows cannot share a tile."""
        return 1 if self.kind.batches is None else self.out.extents["n"]

    @property
    def phases(self) -> list[int]:
        """Down and across."""
        strides = (window.stride if self.kind.transposed else 1 for window in self.windows)
        return [min(stride, self.out.extents[axis]) for stride, axis in zip(strides, "hw", strict=True)]

    @property
    def pixels(self) -> tuple[int, int, int]:
        """The images, rows and columns of one phase of one matrix."""
        sizes, (down, across) = self.out.extents, self.phases
        return sizes["n"] // self.matrices, ceil_div(sizes["h"], down), ceil_div(sizes["w"], across)

    @property
    def work(self) -> Work:
        ins, outs = self.channels
        taps = prod(ceil_div(window.size, count) for window, count in zip(self.windows, self.phases, strict=True))
        products = self.matrices * self.kind.groups * prod(self.phases)
        return Work(products, prod(self.pixels), ceil_div(outs, 4), ceil_div(ins, 4), taps)

    def struct(self, split_ins: int) -> tuple[int, ...]:
        """The `Product` of cl/product.h."""
        (images, height, width), (down, across) = self.pixels, self.windows
        strip = gcd(images * height, _STRIP_LINES) if self.out.mem == "image" else 1
        tiling = images * height * width, strip.bit_length() - 1, prod(self.phases), self.phases[1]
        sizes = width, height, self.matrices * self.kind.groups, down.size * across.size, across.size
        divisors = (word for size in sizes for word in divisor(size))
        return *self.channels, split_ins, *divisor(self.out.extents["n"]), *tiling, *divisors


def product_launches(
    arguments: ProducerArguments,
    windows: Sequence[Window],
    label: str,
    kind: ProductKind = ProductKind(),  # noqa: B008
) -> list[Launch]:
    """One launch, or where the sum is split among work-groups, a second one that adds the parts."""
    tensors, finishing, defines = arguments
    x, out = tensors["x"], tensors["out"]
    product = _Product(x, out, windows, kind)
    splits, tiles = choose(product.work) if product.can_be_tiled else (1, [])
    split_blocks = ceil_div(product.work.in_blocks, splits)
    splits = ceil_div(product.work.in_blocks, split_blocks)  # So that none is empty.
    if splits == 1:
        return [_multiply(product, arguments, tiles, 1, split_blocks, label)]
    partial = out.scratch(n=splits * out.extents["n"]).new()
    first = _multiply(product, producer_arguments([x, tensors["weights"]], partial), tiles, splits, split_blocks, label)
    summed = {name: each for name, each in tensors.items() if name != "weights"} | {"x": partial}
    defines = {**defines, "BIAS": int("bias" in tensors)}
    return [first, per_texel("sum_splits", out, summed, *finishing, defines=defines, label="sum")]


def _multiply(
    product: _Product, arguments: ProducerArguments, tiles: Sequence[Tile], splits: int, split_blocks: int, label: str
) -> Launch:
    """The first few `tiles`, and cl/conv.cl, as variants of one launch."""
    (tensors, finishing, defines), kind, work = arguments, product.kind, product.work
    flags = {"MATRIX": kind.matrix, "BATCHED": kind.batches is not None, "TRANSPOSED": kind.transposed}
    defines = {**defines, "BIAS": int("bias" in tensors), **{name: int(value) for name, value in flags.items()}}
    scalars = *product.windows, product.struct(4 * split_blocks), *finishing
    shared: Any = {"tables": () if kind.batches is None else (kind.batches,), "label": label}
    ins, outs = product.channels
    shortcuts = {"POINTWISE": int(product.is_pointwise), "LANES": min(ins, 4), "ONE_OUTPUT": int(outs == 1)}

    def tiled(tile: Tile) -> Launch:
        size, (across, down) = tile.size, tile.counts(work)
        macros = {name.upper(): value for name, value in size._asdict().items()}
        return launch(
            tile.kernel,
            tensors,
            (across * prod(product.phases), down, product.matrices * kind.groups * splits),
            (size.items, 1, 1),
            *scalars,
            defines={**defines, **macros, **shortcuts},
            sizing="fixed",
            suits="gpu",
            tag=f"tile={show_shape(size)}",
            **shared,
        )

    general_defines = {**defines, "ALIGNED": int(product.is_aligned)}
    general = per_texel("conv", tensors["out"], tensors, *scalars, defines=general_defines, **shared)
    # A phone's driver may allow a kernel with many registers no larger work-group than a small one.
    small = [tile for tile in tiles if tile.size.items <= _SMALL_GROUP]
    variants = list(map(tiled, dict.fromkeys([*tiles[:_MOST_TILES], *small[:1]])))
    # A tile would be mostly empty for many tiny products.
    is_tiny = work.pixels * work.blocks < 64 and work.products > _MANY_PRODUCTS and work.in_blocks * work.taps < 32
    return first_of(general, *variants) if is_tiny else first_of(*variants, general)
