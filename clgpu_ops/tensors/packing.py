"""Packing on the host. It shares no index arithmetic with the kernels, so each can check the other."""

from collections.abc import Iterator

import numpy as np

from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import PLAIN
from clgpu_ops.tensors.types import TensorType


def pack(array: Array, tensor: TensorType, padding: float = 0) -> Array:
    """The (height, width, lanes) texels of `array`, with `padding` in the unused lanes. A plain buffer is flat."""
    if not tensor.has_texels:
        return np.ascontiguousarray(array).reshape(-1)
    texels = np.full(tensor.stored_shape, padding, array.dtype)
    if tensor.format == PLAIN:
        texels.reshape(-1)[: tensor.size] = array.reshape(-1)
    elif tensor.has_split_axes:
        texels[_positions(tensor)] = array.reshape(tensor.shape)
    else:
        for channels, lane in _lanes(array, texels, tensor):
            lane[...] = channels
    return texels


def unpack(texels: Array, tensor: TensorType) -> Array:
    if tensor.format == PLAIN:
        return (texels.reshape(-1)[: tensor.size] if tensor.has_texels else texels).reshape(tensor.shape)
    texels = texels.reshape(tensor.stored_shape)
    if tensor.has_split_axes:
        return np.ascontiguousarray(texels[_positions(tensor)])
    array = np.empty(tensor.shape, texels.dtype)
    for channels, lane in _lanes(array, texels, tensor):
        channels[...] = lane
    return array


def count_dirty_lanes(texels: Array, array: Array) -> int:
    """How many unused lanes are not zero, given the `array` that `texels` unpack to."""
    return int(np.count_nonzero(texels != 0) - np.count_nonzero(array != 0))


def _positions(tensor: TensorType) -> tuple[Array, Array, Array]:
    """Each element's place among the texels. It suits any layout, and is slower than `_lanes`."""
    x, y, lane = tensor.texel(np.indices(tensor.shape, sparse=True))
    return y, x, lane


def _lanes(array: Array, texels: Array, tensor: TensorType) -> Iterator[tuple[Array, Array]]:
    """For each lane, its elements as an (N, S, H, W) view of `array`, and of `texels`."""
    sizes, (down, across), lanes = tensor.extents, tensor.layout, tensor.kind.lanes
    nchw = array.reshape([sizes[axis] for axis in tensor.axes]).transpose([tensor.axes.index(axis) for axis in "nchw"])
    split = texels.reshape([*(sizes[axis] for axis in down + across), lanes])
    nshw = split.transpose([*((down + across).index(axis) for axis in "nshw"), 4])
    for lane in range(lanes):
        channels = nchw[:, lane::lanes]
        yield channels, nshw[:, : channels.shape[1], ..., lane]
