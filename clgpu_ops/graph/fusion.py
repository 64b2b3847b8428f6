"""Finds the elementwise nodes that can share one launch."""

from collections import Counter
from collections.abc import Collection

from clgpu_ops.graph.graph import Graph, Node, Value
from clgpu_ops.ops.elementwise import Elementwise


def fused_groups(graph: Graph, needed: Collection[Value]) -> list[list[Node]]:
    """Every node, in groups that can run in this order. The values `needed` must exist in memory.

    A node joins the one before it if both are elementwise, and it alone reads that one's output, as its first input.
    """
    readers = Counter([*needed, *(value for node in graph.nodes for value in node.inputs)])
    groups: dict[Value, list[Node]] = {}  # By the first output of the last node.
    for node in graph.nodes:
        earlier = groups.get(node.inputs[0]) if node.inputs else None
        if earlier and readers[node.inputs[0]] == 1 and _can_follow(earlier[-1], node):
            # The group moves to its last node's place, where every operand is ready.
            groups[node.outputs[0]] = [*groups.pop(node.inputs[0]), node]
        else:
            groups[node.outputs[0]] = [node]
    return list(groups.values())


def _can_follow(earlier: Node, later: Node) -> bool:
    passed, result = earlier.outputs[0].type, later.outputs[0].type
    elementwise = isinstance(earlier.op, Elementwise) and isinstance(later.op, Elementwise)
    return elementwise and passed.size > 0 and (passed.order, passed.shape) == (later.order, result.shape)
