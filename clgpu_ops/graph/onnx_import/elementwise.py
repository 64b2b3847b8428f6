"""Translates ONNX's elementwise operators."""

import math

import numpy as np

from clgpu_ops.graph.onnx_import.node import OnnxNode, Operand, translates
from clgpu_ops.graph.onnx_import.standard import Unsupported
from clgpu_ops.ops import operators
from clgpu_ops.ops.activations import Abs, Clip, Scale, Square
from clgpu_ops.ops.arithmetic import Max, Min, Pow, Sum
from clgpu_ops.ops.base import largest
from clgpu_ops.ops.comparisons import Equal
from clgpu_ops.ops.fields import option_fields
from clgpu_ops.ops.indexing import EXACT_INTEGERS
from clgpu_ops.ops.rounding import Cast

_CLASSES = {kind.__name__: kind for kind in operators().values()}


@translates("Abs", "Add", "Max", "Min", "Mul", "Neg", "PRelu", "Relu", "Sub", "Sum", "Where", on_integers=True)
@translates("Ceil", "Cos", "Div", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log")
@translates("Reciprocal", "Round", "Sigmoid", "Sin", "Softplus", "Sqrt", "Swish", "Tanh")
@translates("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def namesake(node: OnnxNode) -> str:
    """The built-in operator of the same name has the same inputs, and the attributes as its options."""
    kind, constants = _CLASSES[node.type], [node.network.constants.get(name, np.zeros(())) for name in node.inputs]
    # With any other operator, a rounded constant either changes nothing or gives a result that is itself refused.
    if (
        node.type in ("Add", "Sub")
        and node.result.is_integer
        and largest(*(each.astype(float) for each in constants)) > EXACT_INTEGERS
    ):
        raise Unsupported("with an integer past 2^24")
    return node.call(kind(**node.attributes(*(each.name for each in option_fields(kind)))), *node.inputs)


@translates("Pow")
def power(node: OnnxNode) -> str:
    exponent = node.network.constants.get(node.inputs[1])
    if exponent is not None and exponent.size == 1 and exponent.ndim <= len(node.shape) and exponent.item() == 2:
        return node.call(Square(), node.x)
    return node.call(Pow(), *node.inputs)


@translates("Mean")
def mean(node: OnnxNode) -> str:
    return node.call(Scale(scale=1 / len(node.inputs)), node.call(Sum(), *node.inputs))


@translates("Clip", on_integers=True)
def clip(node: OnnxNode) -> str:
    if not any(name and name not in node.network.constants for name in node.inputs[1:]):
        return node.call(Clip(min=node.number(1, "min", -math.inf), max=node.number(2, "max", math.inf)), node.x)
    y = node.call(Max(), node.x, node.inputs[1]) if node.has(1) else node.x
    return node.call(Min(), y, node.inputs[2]) if node.has(2) else y


@translates("Cast", "CastLike", on_integers=True)
def cast(node: OnnxNode) -> str:
    node.attributes("to", "saturate", "round_mode")  # The last two are for types of eight bits.
    old, new = node.network.tensors[node.x].dtype, node.result.dtype
    if old == new or old.kind == "b":
        return node.x
    if new.kind == "b":
        return node.call(Cast(to="bool"), node.x)
    # From an integer too, which may be -0 on the device.
    y = node.call(Cast(to="int64"), node.x) if (old.kind == "f") != (new.kind == "f") else node.x
    return node.call(Cast(to="float16"), y) if new == np.float16 else y


@translates("Dropout", note="not in training mode")
def dropout(node: OnnxNode) -> list[Operand]:
    node.attributes("seed", "ratio")
    if node.number(2, "training_mode", 0) and node.number(1, "ratio", 0.5):
        raise Unsupported("in training mode")
    return [node.x, np.ones(node.shape, bool)] if node.gives(1) else [node.x]


def _negated(node: OnnxNode, name: str) -> str:
    return node.call(Scale(scale=-1, bias=1), name)


@translates("Not", "And", "Or", "Xor")
def logic(node: OnnxNode) -> str:
    if node.type in ("And", "Or"):
        return node.call(Min() if node.type == "And" else Max(), *node.inputs)
    return _negated(node, node.x if node.type == "Not" else node.call(Equal(), *node.inputs))


@translates("IsNaN")
def is_nan(node: OnnxNode) -> str:
    return _negated(node, node.call(Equal(), node.x, node.x))


@translates("IsInf")
def is_inf(node: OnnxNode) -> str:
    positive, negative = node.attribute("detect_positive", 1), node.attribute("detect_negative", 1)
    if positive and negative:
        return node.call(Equal(), node.call(Abs(), node.x), math.inf)
    return node.call(Equal(), node.x, math.inf if positive else -math.inf if negative else math.nan)
