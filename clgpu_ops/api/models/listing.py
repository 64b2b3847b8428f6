"""A model's layers and their images, worked out with no device."""

from dataclasses import fields
from typing import Any

from clgpu_ops.api.models.prepared import Prepared
from clgpu_ops.checks.report import Json, describe_tensor
from clgpu_ops.device.base import DeviceInfo
from clgpu_ops.graph.graph import Graph
from clgpu_ops.graph.network import Layer
from clgpu_ops.graph.placement import add_layers
from clgpu_ops.plan.limits import MAX_ELEMENTS, Limits
from clgpu_ops.tensors.types import TensorType


def _limits(max_image: Any = None) -> Limits:
    """Those of a device that has none of its own."""
    unknown: Any = dict.fromkeys(each.name for each in fields(DeviceInfo))
    largest = {"name": "a device", "max_image": (MAX_ELEMENTS, MAX_ELEMENTS), "max_allocation": 2**63}
    return Limits(DeviceInfo(**unknown | largest), max_image)


def list_layers(model: Prepared) -> list[Json]:
    limits = _limits(model.options.get("max_image"))
    return [_listed(model, layer, limits) for layer in model.network.layers]


def _listed(model: Prepared, layer: Layer, limits: Limits) -> Json:
    graph = Graph("model", _limits(), model.default)
    values = add_layers(graph, model.network, [layer], model.orders, model.keep_fp32).values
    tensors: list[tuple[str, TensorType]] = []
    for node in graph.nodes:
        roles = ("weights" if value in graph.constants else "input" for value in node.inputs)
        tensors += [*zip(roles, node.operands, strict=True), *(("output", value.type) for value in node.outputs)]
    too_large = [
        {"role": role, "image": list(type.image_size)}
        for role, type in tensors
        if type.mem == "image" and type.size and limits.image_problem(type, role)
    ]
    info = model.network.tensors.get(layer.outputs[0]) if layer.outputs else None
    output = describe_tensor(values[layer.outputs[0]].type) if layer.calls else None
    return {
        "name": layer.name,
        "type": layer.type,
        "outputs": list(layer.outputs),
        "shape": list(info.shape) if info else None,
        "image": output["image"] if output else None,
        "supported": layer.problem is None,
        "reason": layer.problem or None,
        "fits": not too_large if layer.calls else None,
        "too_large": too_large,
    }
