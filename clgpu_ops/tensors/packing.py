"""Packing on the host. It shares no index arithmetic with the kernels, so each can check the other."""

from collections.abc import Iterator
from math import prod

import numpy as np

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import IMAGE_FORMATS, LAYOUTS, PLAIN
from clgpu_ops.tensors.shapes import show_shape
from clgpu_ops.tensors.types import TensorType


def pack(array: Array, tensor: TensorType, padding: float = 0) -> Array:
    """The (height, width, 4) texels of `array`, with `padding` in the unused lanes. A plain tensor is flattened."""
    if tensor.format == PLAIN:
        return np.ascontiguousarray(array).reshape(-1)
    texels = np.full(tensor.stored_shape, padding, array.dtype)
    for channels, lane in _lanes(array, texels, tensor):
        lane[...] = channels
    return texels


def unpack(texels: Array, tensor: TensorType) -> Array:
    if tensor.format == PLAIN:
        return texels.reshape(tensor.shape)
    texels, array = texels.reshape(tensor.stored_shape), np.empty(tensor.shape, texels.dtype)
    for channels, lane in _lanes(array, texels, tensor):
        channels[...] = lane
    return array


def count_dirty_lanes(texels: Array, array: Array) -> int:
    """How many unused lanes are not zero, given the `array` that `texels` unpack to."""
    return int(np.count_nonzero(texels != 0) - np.count_nonzero(array != 0))


def _lanes(array: Array, texels: Array, tensor: TensorType) -> Iterator[tuple[Array, Array]]:
    """For each lane, its elements as an (N, S, H, W) view of `array`, and of `texels`."""
    sizes, (down, across) = tensor.extents, tensor.layout
    nchw = array.reshape([sizes[axis] for axis in tensor.axes]).transpose([tensor.axes.index(axis) for axis in "nchw"])
    used = texels[:, : prod(sizes[axis] for axis in across)]
    split = used.reshape([*(sizes[axis] for axis in down + across), 4])
    nshw = split.transpose([*((down + across).index(axis) for axis in "nshw"), 4])
    for lane in range(4):
        channels = nchw[:, lane::4]
        yield channels, nshw[:, : channels.shape[1], ..., lane]


def as_texels(dump: Array, tensor: TensorType, row_pitch: int | None, name: str) -> Array:
    """The (height, width, 4) texels in `dump`, whose rows start `row_pitch` bytes apart."""
    width, height = tensor.image
    wanted = f"{show_shape(tensor.shape)} in {tensor.format} is a {width}x{height} image"
    if row_pitch is None:
        if dump.ndim == 3 and dump.shape[2] == 4 and dump.shape != (height, width, 4):
            size = dump.shape[1::-1]
            names = IMAGE_FORMATS if len(tensor.shape) == 4 else LAYOUTS
            fitting = [other for other in names if TensorType(tensor.shape, tensor.order, other).image == size]
            advice = f"That size fits {', '.join(fitting)}." if fitting else "Check --shape, --order and --format."
            raise InputError(f"{name} is a {show_shape(size)} image, and {wanted}. {advice}")
        if dump.size != 4 * width * height:
            padded = height and dump.size > 4 * width * height and dump.size % height == 0
            advice = f"If rows are padded, add --row-pitch {dump.nbytes // height}." if padded else "Check --shape."
            raise InputError(f"{name} holds {dump.size:,} values, and {wanted} of {4 * width * height:,}. {advice}")
        return dump.reshape(height, width, 4)
    item, row = dump.itemsize, 4 * width * dump.itemsize
    if row_pitch < row or row_pitch % item:
        raise InputError(f"--row-pitch {row_pitch} must be a multiple of {item}, and at least a row's {row} bytes.")
    # The last row may lack its padding.
    if not row_pitch * (height - 1) + row <= dump.nbytes <= row_pitch * height:
        raise InputError(
            f"{name} holds {dump.nbytes:,} bytes, and {wanted}: {row_pitch * height:,} bytes at that pitch. "
            "Check --row-pitch, --shape and ':dtype='."
        )
    flat = np.ascontiguousarray(dump).reshape(-1)
    return np.lib.stride_tricks.as_strided(flat, (height, width, 4), (row_pitch, 4 * item, item), writeable=False)
