"""Translates ONNX's reductions, softmax and normalizations."""

from math import prod
from typing import Any

import numpy as np

from clgpu_ops.graph.onnx_import.node import OnnxNode, translates
from clgpu_ops.graph.onnx_import.standard import Unsupported
from clgpu_ops.ops.activations import Abs, Log, Rsqrt, Scale, Sqrt, Square
from clgpu_ops.ops.arithmetic import Add, Mul, Pow, Sub
from clgpu_ops.ops.fields import normal_axis
from clgpu_ops.ops.indexing import ArgMax, ArgMin
from clgpu_ops.ops.normalization import BatchNorm, InstanceNorm, LayerNorm
from clgpu_ops.ops.pooling import AvgPool
from clgpu_ops.ops.reductions import GlobalAvgPool, GlobalMaxPool, LogSoftmax, Reduce, Softmax

# For each type: what is applied first, the reduction, and what is applied last.
_REDUCTIONS: dict[str, tuple[Any, Any, Any]] = {
    "ReduceSum": (None, "sum", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMax": (None, "max", None),
    "ReduceMin": (None, "min", None),
    "ReduceSumSquare": (Square(), "sum", None),
    "ReduceL1": (Abs(), "sum", None),
    "ReduceL2": (Square(), "sum", Sqrt()),
    "ReduceLogSum": (None, "sum", Log()),
}


@translates("ReduceSum", "ReduceMax", "ReduceMin", "ReduceSumSquare", "ReduceL1", on_integers=True)
@translates("ReduceMean", "ReduceL2", "ReduceLogSum")
def reduce(node: OnnxNode) -> str:
    before, mode, after = _REDUCTIONS[node.type]
    if node.result.dtype.kind != "f" and mode != "sum" and 0 in node.shape:
        raise Unsupported(f"on an empty tensor of {node.result.dtype}")
    axes, keeps_all = node.parameter(1, "axes"), node.attribute("noop_with_empty_axes", 0)
    op = Reduce(mode=mode, axes=axes or (() if keeps_all else None), keepdims=node.attribute("keepdims", 1))
    if node.type == "ReduceSum" and node.result.is_integer:
        node.bound_sums(node.x, op.axes)
    y = node.call(op, node.call(before, node.x) if before else node.x)
    return node.call(after, y) if after else y


@translates("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: OnnxNode) -> str:
    kind = GlobalMaxPool if node.type == "GlobalMaxPool" else GlobalAvgPool
    if len(node.shape) == 4:
        return node.call(kind(), node.x, order="nchw")
    return node.call(Reduce(mode=kind.reduction, axes=range(2, len(node.shape)), keepdims=True), node.x)


@translates("ArgMax", "ArgMin", on_integers=True)
def arg_extreme(node: OnnxNode) -> str:
    kind = ArgMax if node.type == "ArgMax" else ArgMin
    return node.call(
        kind(keepdims=node.attribute("keepdims", 1), **node.attributes("axis", "select_last_index")), node.x
    )


@translates("Softmax", "LogSoftmax")
def softmax(node: OnnxNode) -> str:
    kind, shape = Softmax if node.type == "Softmax" else LogSoftmax, node.shape
    axis = normal_axis(node.attribute("axis", -1 if node.opset >= 13 else 1), len(shape), "axis")
    if node.opset >= 13 or prod(shape[axis + 1 :]) == 1:
        return node.call(kind(axis=axis), node.x)
    # Before opset 13 it spans all the axes from that one on.
    matrix = node.reshaped(node.x, (prod(shape[:axis]), prod(shape[axis:])))
    return node.reshaped(node.call(kind(), matrix), shape)


@translates("BatchNormalization", note="not in training mode")
def batch_norm(node: OnnxNode) -> str:
    node.attribute("momentum")
    if node.attribute("training_mode") or not node.attribute("spatial", 1) or any(node.outputs[1:]):
        raise Unsupported("in training mode")
    return node.call(BatchNorm(axis=min(1, len(node.shape) - 1), **node.attributes("epsilon")), *node.inputs)


@translates("InstanceNormalization")
def instance_norm(node: OnnxNode) -> str:
    return node.call(InstanceNorm(**node.attributes("epsilon")), *node.inputs, order="nchw")


@translates("GroupNormalization")
def group_norm(node: OnnxNode) -> str:
    node.attribute("stash_type")
    groups, (batch, channels, *pixels) = node.attribute("num_groups"), node.shape
    y = node.reshaped(node.x, (batch, groups, -1))
    y = node.call(LayerNorm(**node.attributes("epsilon")), y, np.ones(node.shape_of(y)[-1], np.float32))
    # Before opset 21 the scale and bias have a value for each group, and since then for each channel.
    by_channel = node.shape_of(node.inputs[1]) == (channels,)
    y, vector = (node.reshaped(y, node.shape), (-1, *[1] * len(pixels))) if by_channel else (y, (-1, 1))
    scale, bias = (node.reshaped(name, vector) for name in node.inputs[1:])
    return node.reshaped(node.call(Add(), node.call(Mul(), y, scale), bias), node.shape)


@translates("LayerNormalization")
def layer_norm(node: OnnxNode) -> list[str]:
    node.attribute("stash_type")
    op, vectors = LayerNorm(**node.attributes("axis", "epsilon")), list(filter(None, node.inputs[1:]))
    shape = node.shape[op.axis :]
    if all(
        node.shape_of(each)[-len(shape) :] == shape and prod(node.shape_of(each)) == prod(shape) for each in vectors
    ):
        y = node.call(op, node.x, *vectors)
    else:  # They broadcast.
        y = node.call(Mul(), node.call(op, node.x, np.ones(shape, np.float32)), vectors[0])
        y = node.call(Add(), y, vectors[1]) if vectors[1:] else y
    if not (node.gives(1) or node.gives(2)):
        return [y]
    average = Reduce(mode="mean", axes=range(-len(shape), 0), keepdims=True)
    mean = node.call(average, node.x)
    variance = node.call(average, node.call(Square(), node.call(Sub(), node.x, mean)))
    return [y, mean, node.call(Rsqrt(), node.call(Scale(bias=op.epsilon), variance))]


@translates("LRN")
def local_response_norm(node: OnnxNode) -> str:
    """The window slides down an image whose rows are the channels."""
    size, (batch, channels, *pixels) = node.attribute("size"), node.shape
    squares = node.reshaped(node.call(Square(), node.x), (batch, 1, channels, prod(pixels)))
    window = AvgPool(kernel_shape=(size, 1), pads=((size - 1) // 2, 0, size // 2, 0), count_include_pad=True)
    means = node.reshaped(node.call(window, squares, order="nchw"), node.shape)
    base = node.call(Scale(scale=node.attribute("alpha", 1e-4), bias=node.attribute("bias", 1.0)), means)
    return node.call(Mul(), node.call(Pow(), base, -node.attribute("beta", 0.75)), node.x)
