"""Translates ONNX's convolutions, pooling and resizing."""

from collections.abc import Sequence
from typing import Any

from clgpu_ops.graph.onnx_import.node import OnnxNode, translates
from clgpu_ops.graph.onnx_import.standard import Unsupported
from clgpu_ops.ops.convolution import Conv2d, ConvTranspose2d
from clgpu_ops.ops.fields import normal_axes
from clgpu_ops.ops.pooling import AvgPool, MaxPool
from clgpu_ops.ops.resize import Resize
from clgpu_ops.tensors.layout import Order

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
    if node.type == "Upsample" or node.opset < 11:
        return _early_resize(node)
    node.attributes("cubic_coeff_a", "exclude_outside")  # They change neither nearest nor linear resizing.
    options = node.attributes("mode", "axes", "antialias", "nearest_mode", "extrapolation_value")
    options |= node.attributes("coordinate_transformation_mode", "keep_aspect_ratio_policy")
    if options.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        options["roi"] = node.parameter(1, "roi")
    op = Resize(**options, scales=node.parameter(2, "scales") or None, sizes=node.parameter(3, "sizes") or None)
    same = node.shape[1] if op.sizes and len(node.shape) > 1 else 1
    return node.call(op, node.x, order=_order(node, op.mode, op.sizes or op.scales or (), op.axes, same))


def _early_resize(node: OnnxNode) -> str:
    """Before opset 11, nearest rounds down when it enlarges and up when it shrinks."""
    scales, mode = node.parameter(1, "scales"), node.attribute("mode", "nearest").replace("bilinear", "linear")
    shared: Any = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    if mode != "nearest" or min(scales) >= 1:
        return node.call(
            Resize(scales=scales, nearest_mode="floor", **shared), node.x, order=_order(node, mode, scales)
        )
    y = node.call(Resize(scales=[min(each, 1) for each in scales], nearest_mode="ceil", **shared), node.x)
    if max(scales) > 1:  # It shrinks some axes, and enlarges others.
        y = node.call(Resize(scales=[max(each, 1) for each in scales], nearest_mode="floor", **shared), y)
    return y


def _order(
    node: OnnxNode, mode: str, changes: Sequence[float], axes: Sequence[int] | None = None, same: float = 1
) -> Order | None:
    """Linear resizing leaves the channels alone. `changes` are the scales, or the sizes with the `same` for axis 1."""
    if mode == "nearest":
        return None
    if node.result.is_integer:
        raise Unsupported("linear on integers")
    by_axis = dict(zip(normal_axes(axes, len(node.shape)), changes, strict=False))
    return "nhwc" if len(node.shape) == 4 and by_axis.get(1, same) != same else "nchw"
