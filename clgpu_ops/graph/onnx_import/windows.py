"""Translates ONNX's convolutions, pooling and resizing."""

from typing import Any

from clgpu_ops.graph.onnx_import.node import OnnxNode, translates
from clgpu_ops.graph.onnx_import.standard import Unsupported
from clgpu_ops.ops.convolution import Conv2d, ConvTranspose2d
from clgpu_ops.ops.fields import normal_axes
from clgpu_ops.ops.pooling import AvgPool, MaxPool
from clgpu_ops.ops.resize import Resize

_UP_TO_2D = "1-D and 2-D windows"


def _window(node: OnnxNode, *more: str) -> dict[str, Any]:
    """The options of a window, and `more`. Exporters write pads of 0 beside an auto_pad that overrides them."""
    options = node.attributes("kernel_shape", "strides", "pads", "dilations", "auto_pad", *more)
    return options if options.get("auto_pad", "NOTSET") == "NOTSET" else {**options, "pads": None}


@translates("Conv", note=_UP_TO_2D)
def conv(node: OnnxNode) -> str:
    return node.call(Conv2d(**_window(node, "group")), *filter(None, node.inputs), order="nchw")


@translates("ConvTranspose", note=_UP_TO_2D)
def conv_transpose(node: OnnxNode) -> str:
    op = ConvTranspose2d(**_window(node, "group", "output_padding", "output_shape"))
    return node.call(op, *filter(None, node.inputs), order="nchw")


@translates("MaxPool", note=f"{_UP_TO_2D}, and no indices", on_integers=True)
def max_pool(node: OnnxNode) -> str:
    node.attribute("storage_order")  # Of the indices.
    return node.call(MaxPool(**_window(node, "ceil_mode"), return_indices=node.gives(1)), node.x, order="nchw")


@translates("AveragePool", note=_UP_TO_2D)
def average_pool(node: OnnxNode) -> str:
    return node.call(AvgPool(**_window(node, "ceil_mode", "count_include_pad")), node.x, order="nchw")


@translates("Resize", "Upsample", note="nearest, or linear along two axes; not antialiased", on_integers=True)
def resize(node: OnnxNode) -> str:
    options = _early_resize(node) if node.type == "Upsample" or node.opset < 11 else _resize(node)
    if options.get("mode", "nearest") == "nearest":
        return node.call(Resize(**options), node.x)
    if node.result.is_integer:
        raise Unsupported("linear on integers")
    axes = normal_axes(options.get("axes"), len(node.shape))
    changes = dict(zip(axes, options.get("sizes") or options["scales"] or (), strict=False))
    unchanged = node.shape[1] if options.get("sizes") and len(node.shape) > 1 else 1
    channels_last = len(node.shape) == 4 and changes.get(1, unchanged) != unchanged
    return node.call(Resize(**options), node.x, order="nhwc" if channels_last else "nchw")


def _resize(node: OnnxNode) -> dict[str, Any]:
    node.attributes("cubic_coeff_a", "exclude_outside")  # They change neither nearest nor linear resizing.
    options = node.attributes("mode", "axes", "antialias", "nearest_mode", "extrapolation_value")
    options |= node.attributes("coordinate_transformation_mode", "keep_aspect_ratio_policy")
    if options.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        options["roi"] = node.parameter(1, "roi")
    return options | {"scales": node.parameter(2, "scales") or None, "sizes": node.parameter(3, "sizes") or None}


def _early_resize(node: OnnxNode) -> dict[str, Any]:
    """Before opset 11, nearest rounds down when it enlarges and up when it shrinks."""
    scales, mode = node.parameter(1, "scales"), node.attribute("mode", "nearest").replace("bilinear", "linear")
    if mode == "nearest" and min(scales) < 1 < max(scales):
        raise Unsupported("nearest, both enlarging and shrinking, before opset 11")
    rounding = "ceil" if min(scales) < 1 else "floor"
    return {"scales": scales, "mode": mode, "coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
