"""The launch of cl/gather.cl, which moves data for any operator that only rearranges elements."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from clgpu_ops.tensors.launch import Launch, divisor, per_texel
from clgpu_ops.tensors.layout import Spec, axis_names
from clgpu_ops.tensors.shapes import MAX_RANK, with_rank


@dataclass(frozen=True)
class Walk:
    """Index i along an output axis reads index (i // hold) % size along the input's `axis`.

    `axis` is negative: it counts from the end, so it may name a leading axis of 1 that the input gains.
    """

    axis: int
    hold: int = 1


def gather(x: Spec, out: Spec, walks: Sequence[Walk]) -> Launch:
    """`walks` has one entry for each axis of `out`."""
    x_shape, x_names = with_rank(x.shape, MAX_RANK), axis_names(MAX_RANK, x.order)
    out_shape, out_names = with_rank(out.shape, MAX_RANK), axis_names(MAX_RANK, out.order)
    walks = [*(Walk(axis) for axis in range(-MAX_RANK, -len(walks))), *walks]

    def struct(position: int) -> tuple[int, ...]:
        walk = walks[position]
        name = x_names[walk.axis]
        step = prod(x_shape[walk.axis + 1 : -3]) if name == "n" else 1
        sizes = *divisor(out_shape[position]), *divisor(walk.hold), *divisor(x_shape[walk.axis])
        return *sizes, *(step if axis == name else 0 for axis in "nchw")

    positions = [0, 1, 2, *(out_names.index(name) for name in "chw")]
    channels, x_channels = walks[positions[3]], x.extents["c"]
    whole_texels = (
        x_names[channels.axis] == "c" and channels.hold == 1 and (x_channels % 4 == 0 or x_channels == out.extents["c"])
    )
    return per_texel("gather", out, {"x": x, "out": out}, *map(struct, positions), whole_texels)
