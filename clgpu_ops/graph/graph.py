"""`Graph`: operators and the values between them, each with its layout. Building one needs only shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from clgpu_ops.errors import ImageLimitError, keyword
from clgpu_ops.ops.base import Operator
from clgpu_ops.plan.limits import Limits
from clgpu_ops.plan.memory import Resident
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import FRAMEWORKS, Order
from clgpu_ops.tensors.shapes import Shape, check_shape
from clgpu_ops.tensors.types import TensorType


@dataclass(eq=False)
class Value:
    """A tensor that enters a graph, or that a node makes. Any number of later nodes may read it."""

    type: TensorType
    stated_order: Order | None = None  # The axis order that the user gave. Without one, each operator takes its own.
    name: str | None = None


@dataclass(eq=False)
class Node:
    op: Operator
    order: Order
    inputs: list[Value]
    operands: list[TensorType]  # The layout in which its kernels read each input.
    outputs: list[Value]


@dataclass
class Graph:
    """Nodes are added in an order in which they can run. Bad shapes and exceeded limits are refused at once."""

    name: str
    limits: Limits
    default_type: TensorType  # The format, element type and storage of a value, unless an operator wants another.
    insist_on_images: bool = False  # Otherwise a tensor that is too large for an image goes into a buffer.
    by_step: bool = False  # Whether its report has a row for each node.
    # Whether only its outputs matter. Then reshapes are views where they can be, producers take in the elementwise
    # nodes after them, and tensors share memory. Otherwise every operator has a launch and a time of its own.
    optimize: bool = False
    inputs: dict[Value, Array | Resident] = field(default_factory=dict)
    constants: dict[Value, Array] = field(default_factory=dict)  # Such as weights. The host packs them, once.
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def frameworks(self) -> set[str]:
        """The names of those whose layouts its values have."""
        types = [self.default_type, *(value.type for value in self.outputs)]
        types += [operand for node in self.nodes for operand in node.operands]
        return {each.given_format for each in types} & FRAMEWORKS.keys()

    def add_input(self, data: Array | Resident, order: Order | None = None, name: str | None = None) -> Value:
        """An array on the host, or a tensor that is on a device already."""
        type = (
            data.tensor.type if isinstance(data, Resident) else _shaped(self.default_type, data.shape, order or "nchw")
        )
        value = Value(type, order, name)
        self.inputs[value] = data
        return value

    def add_constant(self, array: Array) -> Value:
        value = Value(_shaped(self.default_type, array.shape, "nchw"))
        self.constants[value] = array
        return value

    def add(
        self,
        op: Operator,
        inputs: Sequence[Value],
        order: Order | None = None,
        like: TensorType | None = None,
        outputs_like: TensorType | None = None,
    ) -> list[Value]:
        """Adds a node, and returns its outputs. `order` overrides the axis order of its first input.

        `like` takes the place of `default_type`. `outputs_like` is for an operator that can write any layout.
        """
        stated = order or (inputs[0].stated_order if inputs else None)
        natural = [_shaped(like or self.default_type, value.type.shape, stated or op.default_order) for value in inputs]
        if not op.follows_framework:
            natural = [replace(each, axes_of=None) for each in natural]
        op = op.resolved(natural)
        given = map(self.inputs.get, inputs)
        op.check_values(natural, [None if isinstance(each, Resident) else each for each in given])
        wanted = op.operand_types(natural)
        results = op.output_types(wanted)
        results = [replace(outputs_like, shape=each.shape) for each in results] if outputs_like else results
        operands = [
            self.place(replace(each, mem="buffer") if self._suits_a_buffer(value) else each, "input", op.trusted)
            for value, each in zip(inputs, wanted, strict=True)
        ]
        outputs = [
            Value(self.place(each, "output", op.trusted), stated and op.output_order(natural[0])) for each in results
        ]
        self.nodes.append(Node(op, stated or op.default_order, list(inputs), operands, outputs))
        return outputs

    def _suits_a_buffer(self, value: Value) -> bool:
        """A CPU emulates images, and a convolution reads four texels of weights for each one of its input."""
        is_free = not (self.insist_on_images or self.limits.max_image)
        return value in self.constants and self.limits.device.type == "cpu" and is_free

    def place(self, type: TensorType, role: str, movable: bool = True) -> TensorType:
        """`type` within the device's limits: an image that does not fit becomes a buffer, if it is `movable`."""
        self.limits.check_kind(type, role)
        if type.mem == "image" and type.size and (problem := self.limits.image_problem(type, role)):
            if self.insist_on_images or not movable:
                remedy = keyword(mem="auto") if movable else "a smaller tensor"
                raise ImageLimitError(f"{problem}. Use {remedy} or another {keyword('format')}.")
            if (warning := f"{problem}; a buffer is used instead.") not in self.warnings:
                self.warnings.append(warning)
            type = replace(type, mem="buffer")
        self.limits.check_object(type, role)
        return type


def _shaped(like: TensorType, shape: Shape, order: Order) -> TensorType:
    check_shape(shape)
    return replace(like, shape=shape, order=order)
