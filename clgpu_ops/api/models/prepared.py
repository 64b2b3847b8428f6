"""`Prepared`: all that is settled about a model before a device is opened."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clgpu_ops.api.settings import default_type
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.graph.folding import folded_layers
from clgpu_ops.graph.network import Layer, Network
from clgpu_ops.graph.onnx_import.file import ModelFile, read_model
from clgpu_ops.graph.onnx_import.importer import import_network
from clgpu_ops.graph.onnx_import.node import NeedsValues
from clgpu_ops.graph.placement import Orders, image_orders, with_layout
from clgpu_ops.ops.base import Operator
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import Shape
from clgpu_ops.tensors.types import TensorType

__all__ = ["MissingValues", "ModelFile", "Prepared", "import_for", "prepare", "read_model", "require_support"]


class MissingValues(InputError):
    """The model cannot be planned from its inputs' shapes alone."""


@dataclass(frozen=True)
class Prepared:
    file: ModelFile
    network: Network
    options: Mapping[str, Any]  # Those for loading.
    default: TensorType
    layers: list[Layer]  # As they run: one for each of the network's, with some folded into later ones.
    orders: Orders
    replacements: Mapping[str, Any]  # The steps for each layer that is replaced, by its name.
    keep_fp32: list[str]

    def suits(self, arrays: Mapping[str, Array]) -> bool:
        """Whether it was prepared for inputs like these."""
        network = self.network
        same_shapes = all(each.shape == network.tensors[name].shape for name, each in arrays.items())
        return same_shapes and all(
            np.array_equal(arrays[name], each, equal_nan=True) for name, each in network.pinned.items()
        )

    def layout_of(self, name: str) -> TensorType:
        """How a tensor lies between layers, if it fits the device."""
        return replace(with_layout(self.default, self.orders.get(name)), shape=self.network.tensors[name].shape)

    def with_folded(self, names: Collection[str]) -> set[str]:
        """Those layers, and the ones that are one operator with any of them."""
        given = set(names)
        groups = ({layer.name, *layer.folds} for layer in self.layers if layer.folds)
        return given.union(*(group for group in groups if group & given))


def import_for(file: ModelFile, shapes: Mapping[str, Shape], arrays: Mapping[str, Array]) -> Network:
    """`arrays` is empty if only the shapes are known."""
    try:
        return import_network(file, shapes, arrays)
    except NeedsValues as name:
        raise MissingValues(f"the values of the input {name} set a shape or an option. Give that input.") from None


def require_support(file: ModelFile, network: Network) -> None:
    if problems := network.unsupported():
        raise InputError(f"{file.path} has operators that clops does not support: {', '.join(problems)}.")


def prepare(file: ModelFile, network: Network, options: Mapping[str, Any], in_fp16: bool = False) -> Prepared:
    """`in_fp16` sets the default precision, which is otherwise the one that each tensor is declared with."""
    computed = (*network.inputs, *(name for layer in network.layers for name in layer.outputs))
    has_halves = any(name in network.tensors and network.tensors[name].dtype == np.float16 for name in computed)
    network.keeps_types = has_halves and not (in_fp16 or "precision" in options)
    default = default_type(Operator.default_format, "fp16" if in_fp16 or has_halves else "fp32", options)
    replacements: dict[str, Any] = {}
    for pattern, steps in options.get("replace", {}).items():
        if isinstance(steps, list) and not steps:
            raise InputError(f"{keyword('replace')} has no step for {pattern!r}.")
        for layer in network.matching(pattern, keyword("replace")):
            if layer.name in replacements:
                raise InputError(f"{keyword('replace')} matches {layer.title} twice. Narrow {pattern!r}, or the other.")
            replacements[layer.name] = steps
    if not replacements and (idle := [name for name in ("sanitize", "check_padding") if options.get(name)]):
        raise InputError(f"{keyword(idle[0])} is for your own kernels. Add {keyword('replace')}.")
    patterns = options.get("keep_fp32", ())
    patterns = [patterns] if isinstance(patterns, str) else patterns
    kept = [layer.name for pattern in patterns for layer in network.matching(pattern, keyword("keep_fp32"))]
    if kept and default.precision != "fp16":
        raise InputError(f"{keyword('keep_fp32')} is for a run in fp16. Add {keyword(precision='fp16')}.")
    layers = network.layers if options.get("no_fuse") else folded_layers(network, replacements, default.dtype)
    orders = image_orders(network, network.layers)
    return Prepared(file, network, options, default, layers, orders, replacements, list(dict.fromkeys(kept)))
