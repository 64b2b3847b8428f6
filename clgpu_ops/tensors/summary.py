"""What `clops info` says of a tensor."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import chunks, count_beyond_fp16, dtype_name
from clgpu_ops.tensors.layout import LAYOUTS, Order
from clgpu_ops.tensors.types import TensorType


def summarize(array: Array, order: Order, max_image: Sequence[int] | None) -> dict[str, Any]:
    nans = infinities = vanishing = 0
    ends: list[Any] = []
    for _, part in chunks(array):
        if part.dtype.kind == "f":
            finite = np.isfinite(part)
            if not finite.all():
                nans += int(np.count_nonzero(np.isnan(part)))
                infinities += int(np.count_nonzero(np.isinf(part)))
                part = part[finite]
            if part.itemsize > 2:
                vanishing += int(np.count_nonzero((np.abs(part) <= 2.0**-25) & (part != 0)))
        if part.size:
            ends += part.min(), part.max()
    number = float if ends and ends[0].dtype.kind == "f" else int
    overflowing = count_beyond_fp16(array)
    return {
        "shape": list(array.shape),
        "dtype": dtype_name(array.dtype),
        "order": order,
        "min": number(min(ends)) if ends else None,
        "max": number(max(ends)) if ends else None,
        "nan": nans,
        "inf": infinities,
        "fits_fp16": not overflowing,
        "fp16_overflows": overflowing,
        "fp16_underflows": vanishing,
        "formats": [_format(TensorType(array.shape, order, name), max_image) for name in LAYOUTS],
    }


def _format(tensor: TensorType, max_image: Sequence[int] | None) -> dict[str, Any]:
    return {
        "format": tensor.format,
        "image": list(tensor.image),
        "padding": 1 - tensor.size / (4 * prod(tensor.image)) if tensor.size else 0.0,
        "work_size": list(tensor.default_work_size),
        "fits": all(size <= most for size, most in zip(tensor.image, max_image, strict=True)) if max_image else None,
    }
