"""`OnnxNode`: one node as its translator sees it, and the table of translators."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from clgpu_ops.errors import InputError
from clgpu_ops.graph.network import Bound, Call, Network, TensorInfo
from clgpu_ops.graph.onnx_import.standard import Inferred, Unsupported, attributes_of
from clgpu_ops.ops.activations import Abs
from clgpu_ops.ops.base import Operator
from clgpu_ops.ops.indexing import EXACT_INTEGERS
from clgpu_ops.ops.reductions import Reduce
from clgpu_ops.ops.reshaping import Reshape
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import Shape, check_shape
from clgpu_ops.tensors.types import TensorType

Operand = str | Array | float  # A tensor's name, or the values of a new constant.


class NeedsValues(Exception):
    """The values of a model's input set a shape or an option, and only its shape was given. It holds the name."""


class OnnxNode:
    """A translator reads the node's inputs and attributes here, and makes the calls that compute its outputs.

    `given` has the values of the model's inputs where those are known, and `read` the tensors that something reads.
    """

    def __init__(
        self,
        proto: onnx.NodeProto,
        opset: int,
        network: Network,
        inferred: Mapping[str, Inferred],
        given: Mapping[str, Array],
        read: Collection[str],
    ) -> None:
        self.type, self.opset, self.network = proto.op_type, opset, network
        self.inputs, self.outputs = list[str](proto.input), list[str](proto.output)
        self.result = TensorInfo((), inferred[self.outputs[0]].dtype)  # The element type of its first output.
        self.unread_attributes = attributes_of(proto)
        self.calls: list[Call] = []
        self._given, self._read = given, read

    @property
    def x(self) -> str:
        """The first input."""
        return self.inputs[0]

    @property
    def shape(self) -> Shape:
        """That of the first input."""
        return self.shape_of(self.x)

    def shape_of(self, name: str) -> Shape:
        return self.network.tensors[name].shape

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and bool(self.inputs[index])

    def gives(self, index: int) -> bool:
        """Whether it has that output, and something reads it."""
        return index < len(self.outputs) and self.outputs[index] in self._read

    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute that no translator takes makes the node unsupported, so none can be overlooked."""
        return self.unread_attributes.pop(name, default)

    def attributes(self, *names: str) -> dict[str, Any]:
        """Those of them that it has."""
        return {name: self.attribute(name) for name in names if name in self.unread_attributes}

    def values(self, index: int, role: str) -> Array:
        """Those of an input that must be known before the run. `role` names it."""
        name, network = self.inputs[index], self.network
        if name in network.constants:
            return network.constants[name]
        if name not in network.inputs:
            raise Unsupported(f"its {role} is computed from the model's input")
        if name not in self._given:
            raise NeedsValues(name)
        return network.pinned.setdefault(name, self._given[name].copy())

    def parameter(self, index: int, attribute: str, default: Any = None) -> Any:
        """A list that older opsets give as an attribute and newer ones as an input."""
        if self.has(index):
            return self.values(index, attribute).reshape(-1).tolist()
        return self.attribute(attribute, default)

    def number(self, index: int, attribute: str, default: float) -> float:
        """As `parameter`, for a single value."""
        if (values := np.asarray(self.parameter(index, attribute, default))).size != 1:
            raise InputError(f"its {attribute} is not one value.")
        with np.errstate(over="ignore"):
            return float(np.float32(values.item()))

    def bound_sums(self, name: str, axes: Sequence[int] | None) -> None:
        """For a sum of integers along `axes`: has each run check that no partial sum can leave the exact range."""
        total = self.call(Reduce(axes=axes), self.call(Abs(), name))
        self.network.add_bound(
            total, Bound(0, EXACT_INTEGERS - 1, "clops sums integers only if their magnitudes total")
        )

    def call(self, op: Operator, *inputs: Operand, order: Order | None = None) -> str:
        """Adds a call, and returns its output."""
        return self.call_for_all(op, *inputs, order=order)[0]

    def call_for_all(self, op: Operator, *inputs: Operand, order: Order | None = None) -> list[str]:
        network, stem = self.network, self.outputs[0]
        names = [each if isinstance(each, str) else network.add_constant(stem, np.asarray(each)) for each in inputs]
        op.check_input_count(len(names))
        types = [TensorType(self.shape_of(name), order or "nchw") for name in names]
        op = op.resolved(types)
        op.check_values(types, [network.constants.get(name) for name in names])
        shapes = [each.shape for each in op.output_types(op.operand_types(types))]
        for shape in (*shapes, *(each.shape for each in types)):
            check_shape(shape)
        # Within a node, results are not rounded to float16.
        dtype = np.dtype("float32") if (own := network.tensors[self.x].dtype) == np.float16 else own
        outputs = [network.add_tensor(stem, TensorInfo(shape, dtype)) for shape in shapes]
        self.calls.append(Call(op, tuple(names), tuple(outputs), order))
        return outputs

    def reshaped(self, name: str, shape: Sequence[int]) -> str:
        """The tensor in that shape, which may hold one -1. It makes no call if the tensor has it already."""
        return name if self.shape_of(name) == tuple(shape) else self.call(Reshape(to=shape, allowzero=True), name)


# Returns the node's outputs, as far as they are read: tensors' names, or the values of constants.
Translate = Callable[[OnnxNode], str | Sequence[Operand]]


class Translator(NamedTuple):
    translate: Translate
    note: str  # For the manual: what of the operator is not supported.
    on_integers: bool  # Whether its calls are right for an integer result.


TRANSLATORS: dict[str, Translator] = {}


def translates(*types: str, note: str = "", on_integers: bool = False) -> Callable[[Translate], Translate]:
    """Declares a function as the translator of those types of node."""

    def declare(translate: Translate) -> Translate:
        TRANSLATORS.update(dict.fromkeys(types, Translator(translate, note, on_integers)))
        return translate

    return declare
