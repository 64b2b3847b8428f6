"""Folds neighbouring layers into one operator: a convolution's batch normalization, x * sigmoid(x), and shuffles."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from math import prod

import numpy as np

from clgpu_ops.graph.network import Call, Layer, Network
from clgpu_ops.graph.shuffles import with_shuffles
from clgpu_ops.ops.activations import HardSigmoid, HardSwish, Sigmoid, Swish
from clgpu_ops.ops.arithmetic import Add, Mul
from clgpu_ops.ops.convolution import Conv2d, Convolution
from clgpu_ops.ops.normalization import BatchNorm
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import with_rank

_FOLDING = Convolution, BatchNorm, Add, Mul, Sigmoid, HardSigmoid  # The operators that have a part in any fold.


def folded_layers(network: Network, apart: Collection[str], dtype: str) -> list[Layer]:
    """One for each of the network's, to whose constants the new weights are added. Those named `apart` stay.

    A layer that takes in an earlier one reads that one's input. The earlier one is still listed, and nothing needs it.
    Nothing is folded into weights that `dtype` could then not hold.
    """
    readers = Counter([*network.outputs, *(name for layer in network.layers for name in layer.inputs)])
    producers, layers = dict[str, Layer](), []
    for layer in network.layers:
        if len(layer.calls) == 1 and isinstance(layer.calls[0].op, _FOLDING) and layer.name not in apart:
            for name in layer.calls[0].inputs:
                earlier = producers.get(name) if readers[name] == 1 else None
                if earlier and (call := _folded(earlier.calls[0], layer.calls[0], network, dtype)):
                    layer = replace(layer, calls=(call,), folds=(*earlier.folds, earlier.name))
                    break
            producers[layer.outputs[0]] = layer
        layers.append(layer)
    return with_shuffles(network, layers, apart)


def _folded(earlier: Call, later: Call, network: Network, dtype: str) -> Call | None:
    """One call that gives the result of `later`, which alone reads that of `earlier`."""
    others = [name for name in later.inputs if name != earlier.outputs[0]]
    if isinstance(earlier.op, Convolution):
        return _into_convolution(earlier, later, others, network, dtype)
    if isinstance(later.op, Mul) and others == list(earlier.inputs):
        if isinstance(earlier.op, Sigmoid):
            return Call(Swish(), earlier.inputs, later.outputs)
        if isinstance(op := earlier.op, HardSigmoid) and math.isclose(op.alpha, 1 / 6, rel_tol=1e-6) and op.beta == 0.5:
            return Call(HardSwish(), earlier.inputs, later.outputs)
    return None


def _into_convolution(conv: Call, later: Call, others: list[str], network: Network, dtype: str) -> Call | None:
    """`later` may be a batch normalization, or the addition of a bias."""
    constants, shape = network.constants, network.tensors[conv.outputs[0]].shape
    if not all(name in constants for name in (*conv.inputs[1:], *others)):
        return None
    weights, *own_bias = (constants[name] for name in conv.inputs[1:])
    bias = own_bias[0].astype(np.float64).reshape(-1) if own_bias else np.zeros(shape[1])
    with np.errstate(all="ignore"):
        if isinstance(later.op, BatchNorm) and later.inputs[0] == conv.outputs[0]:
            scale, shift, mean, variance = (constants[name].astype(np.float64).reshape(-1) for name in others)
            factor = scale / np.sqrt(variance + later.op.epsilon)
            weights, bias = _scaled(conv, weights, factor), (bias - mean) * factor + shift
        elif isinstance(later.op, Add) and _is_per_channel(constants[others[0]], shape):
            bias = bias + constants[others[0]].reshape(-1)
        else:
            return None
        arrays = {"weights": weights.astype(np.float32, copy=False), "bias": bias.astype(np.float32)}
    if not all(np.abs(each).max() <= np.finfo(dtype).max for each in arrays.values()):
        return None
    names = [network.add_constant(f"{later.outputs[0]} {role}", array) for role, array in arrays.items()]
    return conv._replace(inputs=(conv.inputs[0], *names), outputs=later.outputs)


def _is_per_channel(array: Array, shape: tuple[int, ...]) -> bool:
    return array.ndim <= len(shape) and array.size == with_rank(array.shape, len(shape))[1] == shape[1]


def _scaled(conv: Call, weights: Array, factor: Array) -> Array:
    """The filter with each output channel multiplied by its factor."""
    assert isinstance(conv.op, Convolution)
    taps = prod(weights.shape[2:])
    if isinstance(conv.op, Conv2d):
        return (weights.reshape(len(weights), -1) * factor[:, None]).reshape(weights.shape)
    by_group = weights.reshape(conv.op.group, -1, weights.shape[1], taps)  # A transposed filter is (C, O / group).
    return (by_group * factor.reshape(conv.op.group, 1, -1, 1)).reshape(weights.shape)
