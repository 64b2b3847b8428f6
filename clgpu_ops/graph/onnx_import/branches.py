"""Puts the nodes of an If's branch in its place."""

from collections.abc import Container, Mapping

import onnx

from clgpu_ops.errors import InputError
from clgpu_ops.graph.onnx_import.file import subgraphs, weights_of
from clgpu_ops.graph.onnx_import.standard import attributes_of
from clgpu_ops.tensors.arrays import Array


def branch_of(
    node: onnx.NodeProto, condition: bool, taken: Container[str]
) -> tuple[list[onnx.NodeProto], dict[str, Array]]:
    """The branch's nodes, which end in the If's outputs, and its weights. A name of its own that is `taken` changes."""
    given = attributes_of(node).get("then_branch" if condition else "else_branch")
    if not isinstance(given, onnx.GraphProto) or len(given.output) != len(node.output):
        raise InputError(f"node {node.name} (If) lacks a branch that gives its outputs.")
    branch = onnx.GraphProto.FromString(given.SerializeToString())
    own = [*(each.name for each in branch.initializer), *(name for each in branch.node for name in each.output)]
    _rename(branch, {name: f"{node.output[0]}/{name}" for name in own if name and name in taken})
    ends = (onnx.helper.make_node("Identity", [a.name], [b]) for a, b in zip(branch.output, node.output, strict=True))
    return [*branch.node, *ends], weights_of(branch)


def _rename(graph: onnx.GraphProto, new: Mapping[str, str]) -> None:
    for each in (*graph.initializer, *graph.output):
        each.name = new.get(each.name, each.name)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new.get(name, name) for name in names]
        for inner in subgraphs(node):
            _rename(inner, new)
