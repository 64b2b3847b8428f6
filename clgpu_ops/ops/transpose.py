from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

from clgpu_ops.errors import InputError
from clgpu_ops.ops.base import Operator, normal_axis, option, sample_shape
from clgpu_ops.ops.gather import Walk, gather
from clgpu_ops.tensors.launch import Launch, convert, divisor
from clgpu_ops.tensors.layout import PLAIN, Order, Spec, axis_names
from clgpu_ops.tensors.shapes import Shape, ceil_div, show_ints, show_shape
from clgpu_ops.tensors.worksize import GPU_GROUP, grid_axes, power_of_two

if TYPE_CHECKING:
    from clgpu_ops.ops.base import Floats

# A tile of cl/planes.cl, in texels, and the most channel blocks that it spans.
_TILE = 1024
_MAX_BLOCKS = 64


@dataclass(frozen=True, kw_only=True)
class Transpose(Operator):
    """Permute the axes, by default NHWC to NCHW.

    The result is np.transpose. With no --perm the channels move: NHWC to NCHW, HWC to CHW, the reverse
    under --order nchw, and a matrix is transposed.
    """

    name = "transpose"
    examples = (
        "--format nhwc4",
        "photo.npy --format nc4hw4 --precision fp16 -o chw.npy",
        "in.npy --order nchw --perm 1,0,3,2 --out-mem image",
    )
    default_order = "nhwc"
    default_format = "nhwc4"

    perm: Sequence[int] | None = option(None, "The input's axis for each output axis.", "P,...")
    out_mem: Literal["buffer", "image"] = option("buffer", "Write a plain buffer, or an image in --format.")

    def _resolved(self, x: Spec) -> Self:
        rank = len(x.shape)
        if self.perm is None:
            return replace(self, perm=(1, 0) if rank == 2 else _reordering(rank, x.order, _other(x.order)))
        if len(self.perm) == rank:
            perm = tuple(normal_axis(axis, rank, "--perm") for axis in self.perm)
            if len(set(perm)) == rank:
                return replace(self, perm=perm)
        raise InputError(
            f"--perm {show_ints(self.perm)} does not fit the input ({show_shape(x.shape)}, rank {rank}). "
            "Name each axis once."
        )

    @property
    def _perm(self) -> tuple[int, ...]:
        return tuple(self.perm or ())

    def _outputs(self, x: Spec) -> list[Spec]:
        rank = len(x.shape)
        # Channels that land where the other order keeps them are still the channels.
        moved = "".join(axis_names(rank, x.order)[axis] for axis in self._perm)
        flips = rank >= 3 and moved.index("c") == axis_names(rank, _other(x.order)).index("c")
        shape = tuple(x.shape[axis] for axis in self._perm)
        out = replace(x, shape=shape, order=_other(x.order) if flips else x.order, mem="image")
        if self.out_mem == "buffer":
            return [out.as_plain()]
        if x.format == PLAIN:
            raise InputError("--out-mem image needs an image format, and plain is not one. Change --format.")
        return [out]

    def _launches(self, x: Spec, out: Spec) -> list[Launch]:
        rank = len(x.shape)
        if out.format == PLAIN and self._perm == _reordering(rank, x.order, "nchw"):
            return [_planes(x, out)]
        if self._perm == _reordering(rank, x.order, out.order):
            return [convert(x, out)]
        return [gather(x, out, [Walk(axis - rank) for axis in self._perm])]

    def _reference(self, x: Floats) -> list[Floats]:
        return [x.transpose(self._perm)]

    def _sample(self) -> tuple[Self, Shape]:
        return self, sample_shape(4 if self.perm is None else len(self.perm))


def _other(order: Order) -> Order:
    return "nchw" if order == "nhwc" else "nhwc"


def _reordering(rank: int, source: Order, target: Order) -> tuple[int, ...]:
    """The permutation that puts a file's axes into the `target` order."""
    names = axis_names(rank, source)
    return tuple(sorted(range(rank), key=lambda axis: target.index(names[axis])))


def _planes(x: Spec, out: Spec) -> Launch:
    extents = x.extents
    plane = extents["h"] * extents["w"]
    # Where a pixel's blocks are neighbours in memory, a tile takes several. A small plane leaves room for more.
    blocks_first = grid_axes(x)[0] == "s"
    blocks = min(8, power_of_two(extents["s"])) if blocks_first else 1
    blocks = min(_MAX_BLOCKS, max(blocks, _TILE // power_of_two(plane)))
    pixels = _TILE // blocks
    tiles = ceil_div(extents["s"], blocks), ceil_div(plane, pixels)
    fast, slow = tiles if blocks_first else tiles[::-1]
    bits = pixels.bit_length() - 1, blocks.bit_length() - 1
    return Launch(
        "planes",
        {"x": x, "out": out},
        (fast, slow, extents["n"]),
        (GPU_GROUP, 1, 1),
        (*bits, blocks_first, divisor(extents["w"]), divisor(pixels // 4 + 1)),
        {"TILE": _TILE, "MAX_BLOCKS": _MAX_BLOCKS},
        cooperative=True,
    )
