"""The launch of cl/gather.cl, which moves data for any operator that treats each output axis on its own."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from clgpu_ops.ops.launches import Defines, fill, per_pair
from clgpu_ops.plan.launch import Launch
from clgpu_ops.tensors.arrays import np
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.shapes import MAX_RANK, with_rank
from clgpu_ops.tensors.types import Tensor

# Where the elements along one output axis come from. A key is an input axis, counted from the end. Its list gives,
# for each output index, what that adds to the input's index, or -1 for the padding value. So {-1: [2, 1, 0]}
# reverses a last axis of size 3.
Sources = Mapping[int, Any]


def gather(x: Tensor, out: Tensor, axes: Sequence[Sources], padding: float = 0.0) -> Launch:
    """Fills `out` with elements of `x`. `axes` says, for each output axis, where they come from."""
    if not x.size:
        return fill(out, padding)
    require_host_memory(64 * sum(out.extents.values()), "the table of indexes")
    x_shape, x_names = with_rank(x.shape, MAX_RANK), x.axis_names.rjust(MAX_RANK, "n")
    # Several axes may be folded into one of n, c, h and w. This is each one's step within that.
    steps = [
        prod(x_shape[later] for later in range(axis + 1, MAX_RANK) if x_names[later] == name)
        for axis, name in enumerate(x_names)
    ]
    tables = {name: np.zeros((1, 4), np.int32) for name in "nchw"}
    for name, size, sources in zip(out.axis_names, out.shape, axes, strict=True):
        entries, outside = np.zeros((size, 4), np.int32), np.zeros(size, bool)
        for axis, indexes in sources.items():
            entries[:, "nchw".index(x_names[axis])] += np.asarray(indexes) * steps[axis]
            outside |= np.asarray(indexes) < 0
        # Axes that share a letter fold into one table.
        outside = ((tables[name][:, None, 0] < 0) | outside).reshape(-1)
        tables[name] = (tables[name][:, None] + entries).reshape(-1, 4)
        tables[name][outside] = -1, 0, 0, 0
    lanes, tables["c"] = _channel_table(tables)
    defines: Defines = {"LANES": lanes}
    if lanes == "CHANNELS":
        blocks = np.maximum(tables["c"], 0).reshape(-1, 4) // 4
        ends = (blocks == blocks.min(1, keepdims=True)) | (blocks == blocks.max(1, keepdims=True))
        shifted = any((tables[name][:, 1] % 4).any() for name in "nhw")
        defines["SPAN"] = 4 if shifted or not ends.all() else 2 if np.ptp(blocks, 1).any() else 1
    own = {name: np.where(tables[name][:, 0] < 0, -1, tables[name][:, "nchw".index(name)]) for name in "nhw"}
    defines["SEPARATE"] = int(all(np.array_equal(own[name], tables[name].sum(1)) for name in "nhw"))
    tables |= own if defines["SEPARATE"] else {}
    return per_pair("gather", out, {"x": x, "out": out}, padding, defines=defines, tables=tuple(tables.values()))


def _channel_table(tables: dict[str, Any]) -> tuple[str, Any]:
    """The quickest way to fetch an output texel's lanes, and its table."""
    channels = tables["c"]
    lanes = np.arange(len(channels)) % 4
    firsts = channels[np.arange(len(channels)) - lanes]
    aligned = not any((table[:, 1] % 4).any() for table in (tables["n"], firsts, tables["h"], tables["w"]))
    if aligned and np.array_equal(channels, firsts + np.outer(lanes * (firsts[:, 0] >= 0), [0, 1, 0, 0])):
        return "WHOLE", channels[::4].copy()
    padded = np.pad(channels, [(0, -len(channels) % 4), (0, 0)], "edge")
    if channels[:, 0].max() <= 0 and not channels[:, 2:].any():
        return "CHANNELS", padded[:, 0] + padded[:, 1]
    return "APART", padded
