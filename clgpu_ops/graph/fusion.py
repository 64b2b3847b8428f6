"""Finds the nodes that can share one launch."""

from collections import Counter
from collections.abc import Collection

from clgpu_ops.graph.graph import Graph, Node, Value
from clgpu_ops.ops.elementwise import MOST_STEPS, Elementwise
from clgpu_ops.ops.epilogue import MOST_OPERATORS, Producer


def fused_groups(graph: Graph, needed: Collection[Value]) -> list[list[Node]]:
    """Every node, in groups that can run in this order. The values `needed` must exist in memory.

    An elementwise node joins the group before it if it alone reads that group's output, as its first input. A group
    starts with an elementwise node, or in an optimized graph also with a producer, such as a convolution.
    """
    readers = Counter([*needed, *(value for node in graph.nodes for value in node.inputs)])
    groups: dict[Value, list[Node]] = {}  # By the first output of the last node.
    for node in graph.nodes:
        earlier = groups.get(node.inputs[0]) if node.inputs else None
        joins = earlier and readers[node.inputs[0]] == 1 and _can_join(earlier, node, graph.optimize)
        # A group moves to its last node's place, where every operand is ready.
        group = groups[node.outputs[0]] = groups.pop(node.inputs[0]) if joins else []
        group.append(node)
    return list(groups.values())


def _can_join(group: list[Node], node: Node, optimize: bool) -> bool:
    first, passed, result = group[0], group[-1].outputs[0].type, node.outputs[0].type
    is_alike = (passed.shape, passed.dtype) == (result.shape, result.dtype) and passed.same_elements(result)
    if not (isinstance(node.op, Elementwise) and passed.size and is_alike):
        return False
    if isinstance(first.op, Elementwise):
        return not optimize or len(group) < MOST_STEPS  # Past that, only a scratch buffer could join the launches.
    if not (optimize and isinstance(first.op, Producer) and first.op.takes_epilogue(first.operands)):
        return False
    broadcasts = all(each.extents[axis] in (1, result.extents[axis]) for each in node.operands for axis in "nchw")
    return len(group) <= MOST_OPERATORS and len(node.inputs) <= 2 and broadcasts
