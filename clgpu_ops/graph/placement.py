"""The front end for a model's layers: chooses each tensor's layout and each call's precision, and adds the nodes."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np

from clgpu_ops.errors import naming
from clgpu_ops.graph.graph import Graph, Value
from clgpu_ops.graph.network import Call, Layer, Network
from clgpu_ops.ops.arithmetic import Add, Mul, Sum
from clgpu_ops.ops.elementwise import Elementwise
from clgpu_ops.ops.indexing import ArgExtreme
from clgpu_ops.ops.matmul import MatMul
from clgpu_ops.ops.reductions import Reduce
from clgpu_ops.ops.reshaping import Reshape
from clgpu_ops.ops.resize import Resize
from clgpu_ops.ops.transpose import Transpose
from clgpu_ops.tensors.layout import ROWS, Order
from clgpu_ops.tensors.types import TensorType

Orders = Mapping[str, Order]  # Of the tensors that are images. Every other one is laid out as rows of matrices.

# The transposes that only move the channels, by their permutation and the order of their input.
_MOVED: dict[tuple[tuple[int, ...], Order], Order] = {((0, 2, 3, 1), "nchw"): "nhwc", ((0, 3, 1, 2), "nhwc"): "nchw"}


def image_orders(network: Network, layers: Sequence[Layer]) -> Orders:
    """Finds the images: the tensors of rank 4 that a window slides over, and those that keep their axes."""
    calls = [call for layer in layers for call in layer.calls]
    candidates = {name for name, info in network.tensors.items() if len(info.shape) == 4} - network.constants.keys()
    for op, inputs, outputs, _ in calls:  # What follows a matrix product stays in its layout, so that the two can fuse.
        is_matrix = inputs[0] not in candidates and inputs[0] not in network.constants
        if isinstance(op, MatMul) or (
            isinstance(op, Elementwise) and is_matrix and _keeps_shape(network, inputs, outputs)
        ):
            candidates -= set(outputs)
    links: defaultdict[tuple[str, Order], list[tuple[str, Order]]] = defaultdict(list)
    for call in calls:
        for one, other in _linked(call, network):
            links[one].append(other)
            links[other].append(one)
    orders: dict[str, Order] = {}
    waiting = deque((name, call.order) for call in calls if call.order for name in (call.inputs[0], *call.outputs))
    while waiting:
        name, order = found = waiting.popleft()
        if name in candidates and name not in orders:
            orders[name] = order
            waiting += links[found]
    return orders


def _keeps_shape(network: Network, inputs: Sequence[str], outputs: Sequence[str]) -> bool:
    return network.tensors[inputs[0]].shape == network.tensors[outputs[0]].shape


def _linked(call: Call, network: Network) -> list[tuple[tuple[str, Order], tuple[str, Order]]]:
    """Pairs of a tensor with an order, and another tensor with the order that then suits it."""
    op, inputs, outputs, _ = call
    if isinstance(op, Transpose):
        moves = [(old, new) for (perm, old), new in _MOVED.items() if perm == op.perm]
        return [((inputs[0], old), (outputs[0], new)) for old, new in moves]
    keeps_axes = _keeps_shape(network, inputs, outputs) if isinstance(op, Reshape) else op.follows_framework
    if call.order or not (keeps_axes or isinstance(op, Resize)):
        return []
    return [((name, order), (outputs[0], order)) for name in (*inputs, *outputs[1:]) for order in get_args(Order)]


class Placed(NamedTuple):
    """Where a model's tensors and layers are in a graph."""

    values: dict[str, Value]
    owners: list[Layer]  # Of each node.


def add_layers(
    graph: Graph, network: Network, layers: Sequence[Layer], orders: Orders, fp32: Collection[str]
) -> Placed:
    """What the layers read and do not make becomes the graph's inputs and constants. `fp32` names some layers."""
    values, owners = dict[str, Value](), list[Layer]()
    readers = Counter(name for layer in layers for call in layer.calls for name in call.inputs)
    made_at: dict[str, int] = {}
    for layer in layers:
        for call in layer.calls:
            for name in call.inputs:
                if name in network.constants and name not in values:
                    values[name] = graph.add_constant(network.constants[name])
                elif name not in values:  # Each run supplies its own array.
                    stand_in = np.broadcast_to(np.float32(0), network.tensors[name].shape)
                    values[name] = graph.add_input(stand_in, name=name)
            inputs = list(call.inputs)
            if isinstance(call.op, Add | Mul | Sum) and len(inputs) == 2:
                # A node can join only the producer of its first input.
                inputs.sort(key=lambda name: made_at.get(name, -1) if readers[name] == 1 else -1, reverse=True)
            dtype = "float32" if layer.name in fp32 or network.needs_fp32(call) else graph.default_type.dtype
            like, outputs_like = _layouts(call, replace(graph.default_type, dtype=dtype), orders)
            with naming(layer.title):
                outputs = graph.add(call.op, [values[name] for name in inputs], like.order, like, outputs_like)
            values.update(zip(call.outputs, outputs, strict=True))
            made_at.update(dict.fromkeys(call.outputs, len(owners)))
            owners.append(layer)
    return Placed(values, owners)


def with_layout(default: TensorType, order: Order | None) -> TensorType:
    """`default` as an image in that order, or with None, as rows of matrices. A framework has its own way."""
    if order or default.axes_of:
        return replace(default, order=order or "nchw")
    return replace(default, order="nhwc", axes_of=ROWS)


def _layouts(call: Call, default: TensorType, orders: Orders) -> tuple[TensorType, TensorType | None]:
    """The type in which a call reads, and for an operator that can write any layout, that of its outputs."""
    read, written = orders.get(call.inputs[0]), orders.get(call.outputs[0])
    if isinstance(call.op, Reshape | Transpose | Reduce):
        return with_layout(default, read), with_layout(default, written)
    return with_layout(default, call.order or (read if isinstance(call.op, ArgExtreme) else written)), None
