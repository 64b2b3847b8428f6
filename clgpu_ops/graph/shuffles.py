"""Folds a channel shuffle into one operator, with the concat before it and the slices or split after it.

ONNX has no such operator. ShuffleNet and its kin spell it as a reshape, a transpose and a reshape back, which with
their neighbours would pass over the tensor five times.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from clgpu_ops.graph.network import Call, Layer, Network
from clgpu_ops.ops.concat import Concat
from clgpu_ops.ops.cutting import Slice, Split
from clgpu_ops.ops.reshaping import Reshape
from clgpu_ops.ops.shuffle import ChannelShuffle
from clgpu_ops.ops.transpose import Transpose

Producers = Mapping[str, Layer]  # The layers with a single call, by their outputs.


def with_shuffles(network: Network, layers: Sequence[Layer], apart: Collection[str]) -> list[Layer]:
    """One for each of `layers`, as `folded_layers` gives. Those named `apart` stay."""
    producers, result = dict[str, Layer](), []
    for layer in layers:
        if len(layer.calls) == 1 and layer.name not in apart:
            layer = _as_shuffle(layer, producers, network) or _as_parts(layer, producers, network) or layer
            producers |= dict.fromkeys(layer.outputs if len(layer.calls) == 1 else (), layer)
        result.append(layer)
    return result


def _before(layer: Layer | None, kind: type, producers: Producers) -> Layer | None:
    """The layer that makes the first input of `layer`, if its operator is of that kind."""
    earlier = producers.get(layer.calls[0].inputs[0]) if layer else None
    return earlier if earlier and isinstance(earlier.calls[0].op, kind) else None


def _as_shuffle(last: Layer, producers: Producers, network: Network) -> Layer | None:
    """`last` as a shuffle, if it is the reshape that ends one."""
    swap = _before(last, Transpose, producers) if isinstance(last.calls[0].op, Reshape) else None
    if not (swap and (first := _before(swap, Reshape, producers))):
        return None
    inputs, outputs, op = first.calls[0].inputs, last.calls[0].outputs, swap.calls[0].op
    shape, grouped, result = (network.tensors[names[0]].shape for names in (inputs, first.calls[0].outputs, outputs))
    if len(shape) != 4 or len(grouped) < 4 or result != shape or 0 in shape:
        return None
    assert isinstance(op, Transpose)
    groups, swaps_groups = grouped[1], tuple(op.perm or ()) == (0, 2, 1, *range(3, len(grouped)))
    if not swaps_groups or (grouped[0], groups * grouped[2]) != shape[:2]:
        return None
    folds = [first.name, swap.name]
    if groups == 2 and (concat := _before(first, Concat, producers)):
        halves = concat.calls[0].inputs
        if [network.tensors[name].shape for name in halves] == [(shape[0], grouped[2], *shape[2:])] * 2:
            inputs, folds = halves, [concat.name, *folds]
    call = Call(ChannelShuffle(groups=groups, count=shape[1]), inputs, outputs, "nchw")
    return replace(last, calls=(call,), folds=tuple(folds))


def _as_parts(cut: Layer, producers: Producers, network: Network) -> Layer | None:
    """`cut` as a shuffle for each of its outputs, if it takes runs of channels from the result of one."""
    op, inputs, outputs, _ = cut.calls[0]
    takes_runs = isinstance(op, Split) or (isinstance(op, Slice) and set(op.steps or ()) <= {1})
    if not (takes_runs and (earlier := _before(cut, ChannelShuffle, producers))):
        return None
    whole, shape = earlier.calls[0], network.tensors[inputs[0]].shape
    assert isinstance(whole.op, ChannelShuffle)
    channels = np.broadcast_to(whole.op.first + np.arange(shape[1]).reshape(-1, 1, 1), shape)
    calls = []
    for name, part in zip(outputs, op.reference([channels], "nchw"), strict=True):
        if not part.size or (part.shape[0], *part.shape[2:]) != (shape[0], *shape[2:]):
            return None
        kept = replace(whole.op, first=int(part[0, 0, 0, 0]), count=part.shape[1])
        calls.append(whole._replace(op=kept, outputs=(name,)))
    return replace(cut, calls=tuple(calls), folds=(*earlier.folds, earlier.name))
