"""Packing on the host. It shares no index arithmetic with the kernels, so each can check the other."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.layout import IMAGE_FORMATS, LAYOUTS, PLAIN
from clgpu_ops.tensors.shapes import show_shape
from clgpu_ops.tensors.types import TensorType


def pack(array: NDArray[Any], spec: TensorType, padding: float = 0) -> NDArray[Any]:
    """The (height, width, 4) texels of `array`, with `padding` in the unused lanes. A plain tensor is flattened."""
    if spec.format == PLAIN:
        return np.ascontiguousarray(array).reshape(-1)
    texels = np.full(spec.stored_shape, padding, array.dtype)
    for channels, lane in _lanes(array, texels, spec):
        lane[...] = channels
    return texels


def unpack(texels: NDArray[Any], spec: TensorType) -> NDArray[Any]:
    if spec.format == PLAIN:
        return texels.reshape(spec.shape)
    texels, array = texels.reshape(spec.stored_shape), np.empty(spec.shape, texels.dtype)
    for channels, lane in _lanes(array, texels, spec):
        channels[...] = lane
    return array


def count_dirty_lanes(texels: NDArray[Any], array: NDArray[Any]) -> int:
    """How many unused lanes are not zero, given the `array` that `texels` unpack to."""
    return int(np.count_nonzero(texels != 0) - np.count_nonzero(array != 0))


def _lanes(array: NDArray[Any], texels: NDArray[Any], spec: TensorType) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """For each lane, its elements as an (N, S, H, W) view of `array`, and of `texels`."""
    sizes, (down, across) = spec.extents, spec.layout
    nchw = array.reshape([sizes[axis] for axis in spec.axes]).transpose([spec.axes.index(axis) for axis in "nchw"])
    used = texels[:, : prod(sizes[axis] for axis in across)]
    split = used.reshape([*(sizes[axis] for axis in down + across), 4])
    nshw = split.transpose([*((down + across).index(axis) for axis in "nshw"), 4])
    for lane in range(4):
        channels = nchw[:, lane::4]
        yield channels, nshw[:, : channels.shape[1], ..., lane]


def as_texels(dump: NDArray[Any], spec: TensorType, row_pitch: int | None, name: str) -> NDArray[Any]:
    """The (height, width, 4) texels in `dump`, whose rows start `row_pitch` bytes apart."""
    width, height = spec.image
    wanted = f"{show_shape(spec.shape)} in {spec.format} is a {width}x{height} image"
    if row_pitch is None:
        if dump.ndim == 3 and dump.shape[2] == 4 and dump.shape != (height, width, 4):
            size = dump.shape[1::-1]
            names = IMAGE_FORMATS if len(spec.shape) == 4 else LAYOUTS
            fitting = [other for other in names if TensorType(spec.shape, spec.order, other).image == size]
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
