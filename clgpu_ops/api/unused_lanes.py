"""The note that names an option which fills a job's unused lanes."""

from collections.abc import Callable, Mapping
from typing import Any

from clgpu_ops.api.options import ChainOptions, checked
from clgpu_ops.engine.reporting import traffic_of
from clgpu_ops.errors import ClopsError, keyword
from clgpu_ops.graph.graph import Graph, Node
from clgpu_ops.ops.elementwise import Broadcasting
from clgpu_ops.tensors.layout import PLAIN

# Shares of a job's bytes that lie in unused lanes.
_WORTH_A_NOTE = 0.5
_AS_GOOD_AS_FULL = 0.1

# Besides the elementwise ones, the operators whose result for a matrix is the same in either axis order.
_IGNORE_ORDER = {
    *("reduce", "softmax", "log-softmax", "argmax", "argmin", "batch-norm", "layer-norm", "matmul", "gemm"),
    *("concat", "split", "slice", "pad", "expand", "reshape", "transpose", "gather"),
}

# Makes the graph of one job, given its options.
GraphMaker = Callable[[Mapping[str, Any]], Graph]


def unused_lanes_notes(graph: Graph, options: Mapping[str, Any], make_graph: GraphMaker) -> list[str]:
    """One note or none, for a `graph` of built-in operators that `make_graph` made from `options`.

    Each option is tried on the shapes before it is named, so the job is known to accept it and to gain by it.
    """
    unused = _unused_share(graph)
    is_trivial = all(each.size <= each.kind.lanes for each, _ in traffic_of(graph))  # Such as a sum of two scalars.
    if unused <= _WORTH_A_NOTE or is_trivial:
        return []
    changes = [{"format": PLAIN}]
    if all(map(_ignores_order, graph.nodes)):
        changes.append({"order": "nhwc"})
    remedies = [keyword(**change) for change in changes if _fills_lanes(graph, {**options, **change}, make_graph)]
    if not remedies:
        return []
    return [f"{unused:.0%} of the lanes are unused. To fill them, use {' or '.join(remedies)}."]


def _unused_share(graph: Graph) -> float:
    """Of the bytes of the inputs and outputs, so that a small one such as a bias counts for little."""
    traffic = traffic_of(graph)
    nbytes = sum(each.nbytes * share for each, share in traffic)
    return 1 - sum(each.useful_bytes * share for each, share in traffic) / nbytes if nbytes else 0.0


def _ignores_order(node: Node) -> bool:
    """Above rank 2 the order says which axis has the channels, and even how a picture is read."""
    are_matrices = all(len(value.type.shape) <= 2 for value in (*node.inputs, *node.outputs))
    return are_matrices and (isinstance(node.op, Broadcasting) or node.op.name in _IGNORE_ORDER)


def _fills_lanes(graph: Graph, options: Mapping[str, Any], make_graph: GraphMaker) -> bool:
    """Whether the job of `graph` is valid with these other `options`, does the same work, and has its lanes full."""
    try:
        other = make_graph(checked(options, ChainOptions))
    except ClopsError:
        return False
    return _work(other) == _work(graph) and _unused_share(other) <= _AS_GOOD_AS_FULL


def _work(graph: Graph) -> list[object]:
    """Each operator with its inputs' shapes. A chain's arithmetic on sizes can make these depend on the layout."""
    return [(node.op.describe(), [value.type.shape for value in node.inputs]) for node in graph.nodes]
