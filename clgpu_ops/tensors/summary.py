"""What `clops info` says of a tensor."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import chunks, count_beyond_fp16, dtype_name
from clgpu_ops.tensors.dumps import filter_types, framework_types
from clgpu_ops.tensors.layout import FILTERS, FRAMEWORKS, LAYOUTS, PLAIN, Order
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
        "dumps": [
            _dump("Paddle-Lite", "paddle", TensorType(array.shape, order)),
            *(
                _dump(FRAMEWORKS[each.given_format].title, each.given_format, each)
                for each in framework_types(array.shape, order)
            ),
        ],
        "filters": [
            {"format": each.format, "takes": FILTERS[each.format].takes, "image": list(each.image)}
            for each in filter_types(array.shape)
        ],
    }


def _dump(framework: str, name: str, tensor: TensorType) -> dict[str, Any]:
    """What a dump from a framework's image or buffer holds, and the format's `name` that reads it."""
    axes = tensor.axis_names
    if tensor.format == PLAIN:  # It has the framework's order, whatever this file's is.
        axes = "".join(sorted(axes, key=FRAMEWORKS[name].order.index))
    return {
        "framework": framework,
        "mem": tensor.mem,
        "format": name,
        "layout": tensor.format,
        "axes": axes,
        "image": list(tensor.image) if tensor.mem == "image" else None,
        "values": prod(tensor.stored_shape),
    }


def _format(tensor: TensorType, max_image: Sequence[int] | None) -> dict[str, Any]:
    return {
        "format": tensor.format,
        "image": list(tensor.image),
        "padding": 1 - tensor.size / (4 * prod(tensor.image)) if tensor.size else 0.0,
        "work_size": list(tensor.default_work_size),
        "fits": all(size <= most for size, most in zip(tensor.image, max_image, strict=True)) if max_image else None,
    }
