"""The front end for operators that follow one another. A single operator is a chain of one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from clgpu_ops.errors import ClopsError, InputError
from clgpu_ops.graph.graph import Graph, Value
from clgpu_ops.ops.base import Operator
from clgpu_ops.tensors.layout import Order


class ChainLink(NamedTuple):
    op: Operator
    more: Sequence[Any] = ()  # The data of its inputs after the first.
    order: Order | None = None  # Its own axis order.


def add_chain(graph: Graph, first: Value, links: Sequence[ChainLink]) -> None:
    """Each link reads the output of the one before. The last one's become the graph's."""
    graph.outputs = [first]
    for number, (op, more, order) in enumerate(links, start=1):
        try:
            if number < len(links) and op.output_count > 1:
                raise InputError("it has several outputs, so it can only be the last step.")
            op.check_input_count(1 + len(more))
            graph.outputs = graph.add(op, [graph.outputs[0], *map(graph.add_input, more)], order)
        except ClopsError as error:
            raise error if len(links) == 1 else type(error)(f"step {number} ({op.name}): {error}") from None
