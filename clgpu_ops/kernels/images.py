"""How a kernel's image holds a tensor: its channels, element type and layout, for each type of image."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

from clgpu_ops.device.base import CHANNEL_TYPES
from clgpu_ops.errors import InputError
from clgpu_ops.kernels.element_types import require_suitable_call
from clgpu_ops.kernels.signature import Parameter
from clgpu_ops.tensors.layout import CHANNELS, LAYOUTS, NORMALIZED, PLAIN, TEXELS, ImageKind, Order, is_for_buffers
from clgpu_ops.tensors.shapes import Shape, show_shape
from clgpu_ops.tensors.types import TensorType

# By the image's number of axes: the format of one that states none, unless it is 2-D, and the axes of its texels.
_DEFAULT_FORMATS = {1: PLAIN, 3: "nc4hw4"}
_TEXEL_AXES = {1: "width", 2: "height, width", 3: "depth or layers, height, width"}


def image_type(
    parameter: Parameter, keys: Mapping[str, Any], shape: Shape, order: Order, format: str, dtype: str
) -> TensorType:
    """`format` is the one in `keys`, or else the default for a 2-D image."""
    name, channels = parameter.name, keys.get("channels", "rgba").lower()
    if channels not in CHANNELS:
        raise InputError(f"the channels of {name} are r, rg or rgba, not {channels!r}.")
    if dtype not in CHANNEL_TYPES:
        raise InputError(f"{name} cannot hold {dtype}. Use one of {', '.join(CHANNEL_TYPES)}.")
    require_suitable_call(parameter, dtype)
    kind = ImageKind(parameter.image_type, channels, dtype in NORMALIZED)
    if format == TEXELS:
        kind, order = _kind_of_texels(name, shape, kind, "channels" in keys)
    elif "format" not in keys:
        if channels == "r" and len(shape) == 2 and kind.rank > 1:  # A matrix lies as it is, under any preset.
            format, order = "nhc4w4", "nchw"
        format = _DEFAULT_FORMATS.get(kind.rank, format)
    if kind.rank == 2 and is_for_buffers(format):
        raise InputError(f"{name} is an image, and {format} is a buffer's format. Choose another.")
    # Where a framework uses another type of image, that has the layout of its buffers.
    laid_out = TensorType(shape, order, format, NORMALIZED.get(dtype, dtype), "image" if kind.rank == 2 else "buffer")
    if kind.rank == 3 and not laid_out.layout.down.endswith("h"):
        usable = ", ".join(each for each, layout in LAYOUTS.items() if layout.down.endswith("h"))
        raise InputError(f"{name} is an {kind.type}, and {format} has no layers. Use {usable} or {TEXELS}.")
    return replace(laid_out, mem="image", dirty_lanes=True, kind=kind)


def _kind_of_texels(name: str, shape: Shape, kind: ImageKind, has_channels: bool) -> tuple[ImageKind, Order]:
    """For an array that is the image itself. Its last axis gives the channels, and in nchw it has no such axis."""
    if kind.channels == "r" and len(shape) == kind.rank:
        return kind, "nchw"
    allowed = {kind.lanes: kind.channels} if has_channels else {lanes: each for each, lanes in CHANNELS.items()}
    # Further axes of size 1 may come first, as a picture's batch does.
    if len(shape) <= kind.rank or shape[-1] not in allowed or prod(shape[: -kind.rank - 1]) > 1:
        raise InputError(
            f"{name} is an {kind.type}, so its texels have the shape ({_TEXEL_AXES[kind.rank]}, "
            f"{' or '.join(map(str, allowed))}), not {show_shape(shape)}. Only ':channels=r' needs no last axis."
        )
    return kind._replace(channels=allowed[shape[-1]]), "nhwc"
