"""Packing on the host. It shares no index arithmetic with the kernels, so each can check the other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clgpu_ops.tensors.layout import Spec


def pack(array: NDArray[Any], spec: Spec) -> NDArray[Any]:
    """The (height, width, 4) texels of `array`."""
    sizes, axes = spec.extents, spec.layout.down + spec.layout.across
    nchw = array.reshape([sizes[axis] for axis in spec.order]).transpose([spec.order.index(a) for a in "nchw"])
    texels = np.zeros([*(sizes[axis] for axis in axes), 4], array.dtype)
    nshw = texels.transpose([*(axes.index(axis) for axis in "nshw"), 4])
    for lane in range(4):
        channels = nchw[:, lane::4]
        nshw[:, : channels.shape[1], ..., lane] = channels
    return texels.reshape(*spec.image[::-1], 4)
