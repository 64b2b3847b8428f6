"""Turns a graph into a plan: gives each value memory, converts layouts between nodes, and collects the launches."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import cast

from clgpu_ops.errors import InputError
from clgpu_ops.graph.fusion import fused_groups
from clgpu_ops.graph.graph import Graph, Node, Value
from clgpu_ops.ops.base import Operator
from clgpu_ops.ops.elementwise import Elementwise, apply_functions, fused_functions
from clgpu_ops.ops.epilogue import Producer
from clgpu_ops.ops.launches import convert, reshape
from clgpu_ops.plan.launch import Launch, first_of
from clgpu_ops.plan.memory import Resident
from clgpu_ops.plan.pieces import in_pieces
from clgpu_ops.plan.plan import Plan, Step
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import upload_dtype
from clgpu_ops.tensors.layout import PLAIN
from clgpu_ops.tensors.shapes import Shape
from clgpu_ops.tensors.types import Tensor, TensorType
from clgpu_ops.tensors.worksize import size3

# The largest tensor that the host packs and unpacks for a CPU device. Past it, a kernel on many cores is the quicker.
MOST_HOST_PACKED_BYTES = 2 << 20


class Lowering:
    """A graph's steps, and which tensor of them holds which value.

    The values in `read` come back to the host, and those in `keep` stay on the device. `local` is the work-group
    of every operator's kernel.
    """

    def __init__(
        self, graph: Graph, read: Collection[Value], keep: Collection[Value], fuse: bool, local: Shape | None
    ) -> None:
        self.graph, self._local = graph, local
        self.steps: list[Step] = []
        self.tensors = {value: data.tensor for value, data in graph.inputs.items() if isinstance(data, Resident)}
        self.inputs = {tensor: value for value, tensor in self.tensors.items()}
        self.constants: dict[Tensor, Array] = {}
        self.downloads: dict[Value, Tensor] = {}
        self.fused: set[Node] = set()  # Those whose work an earlier node's launch does.
        # By `Step.node`, the operators whose work its launches do, each with its operands. Fused ones share the first.
        self.calls: dict[int, list[tuple[Operator, list[Tensor]]]] = {}
        self._operands: dict[tuple[Value, TensorType], Tensor] = {}
        self._number = 0  # That of the node whose steps are being added.
        numbers = {node: number for number, node in enumerate(graph.nodes)}

        for group in fused_groups(graph, {*read, *keep}) if fuse else [[node] for node in graph.nodes]:
            self._number = numbers[group[0]]
            self._add_group(group)
            # At once, so that a long chain need not hold every value on the device.
            self._download(value for value in group[-1].outputs if value in read)
        for value in filter(graph.inputs.__contains__, [*read, *keep]):
            self.tensors[value] = self._operand(value, value.type)
        self._download(filter(graph.inputs.__contains__, read))
        self.kept = {value: self.tensors[value] for value in keep if value.type.size}

    def plan(self, poisoned: bool, timeout: float | None) -> Plan:
        """With a `timeout`, kernels may be faulty. Looking for faults takes several runs, so that plan is reusable."""
        for step in self.steps:
            for tensor in step.launch.tensors:
                self.graph.limits.check_object(tensor, "intermediate tensor")
        inputs = {tensor for tensor in self.inputs if tensor.size}
        downloads, kept = set(self.downloads.values()), set(self.kept.values())
        reusable = timeout is not None or self.graph.optimize
        return Plan(self.steps, inputs, downloads, kept, poisoned, reusable, timeout, self.constants)

    def layouts_of(self, value: Value) -> list[TensorType]:
        """Those in which kernels read a value."""
        return [type for each, type in self._operands if each is value]

    def _add_group(self, group: list[Node]) -> None:
        first, last = group[0], group[-1]
        operands = [self._operands_of(first, 0), *(self._operands_of(node, 1) for node in group[1:])]
        is_view = self.graph.optimize and first.op.is_view(first.operands[0], first.outputs[0].type)
        outputs = [value.type.new(operands[0][0].id if is_view else None) for value in last.outputs]
        self.tensors.update(zip(last.outputs, outputs, strict=True))
        self.fused.update(group[1:])
        calls = [(first.op, operands[0])]
        calls += [(node.op, [operands[0][0], *others]) for node, others in zip(group[1:], operands[1:], strict=True)]
        self.calls[self._number] = calls
        if is_view or not any(tensor.size for tensor in outputs):
            return
        elementwise = [(op, tensors[1:]) for op, tensors in calls if isinstance(op, Elementwise)]
        label = "+".join(op.name for op, _ in calls)
        if len(group) == 1:
            launches = first.op.launches(operands[0], outputs)
        elif isinstance(first.op, Producer):
            launches = first.op.launches_with(operands[0], outputs[0], fused_functions(elementwise))
        else:
            launches = apply_functions(operands[0][0], fused_functions(elementwise), outputs[0], label)
        if first.op.trusted and (device := self.graph.limits.device).is_mobile:
            operations = first.op.operations(first.operands, [value.type for value in first.outputs])
            launches = [in_pieces(launch, operations, device) for launch in launches]
        self.steps += [Step(self._with_local(launch), "kernel", self._number) for launch in launches]

    def _with_local(self, launch: Launch) -> Launch:
        if self._local is None:
            return launch
        return first_of(*(replace(variant, local=size3(self._local), others={}) for variant in launch.variants()))

    def _operands_of(self, node: Node, start: int) -> list[Tensor]:
        pairs = list(zip(node.inputs, node.operands, strict=True))[start:]
        return [self._operand(value, wanted, node.op.trusted) for value, wanted in pairs]

    def _operand(self, value: Value, wanted: TensorType, trusted: bool = True) -> Tensor:
        """`value` on the device in the layout `wanted`. It is converted once, however many nodes read it so."""
        if (value, wanted) not in self._operands:
            self._operands[value, wanted] = self._convert(value, wanted, trusted) if wanted.size else wanted.new()
        return self._operands[value, wanted]

    def _convert(self, value: Value, wanted: TensorType, trusted: bool) -> Tensor:
        if value in self.graph.constants:
            self.constants[tensor := wanted.new()] = self.graph.constants[value]
            return tensor
        source = self.tensors.get(value)
        if source is None:
            # As a rule an array travels as it is, and a kernel packs it and converts its element type. But no kernel
            # of ours takes part in the verdict on a user's, so for that one the host always packs.
            dtype = upload_dtype(cast(Array, self.graph.inputs[value]).dtype, wanted.dtype)
            host_packs = not trusted or (dtype == wanted.dtype and self._suits_host_packing(wanted))
            source = wanted.new() if host_packs else replace(wanted.as_plain(), dtype=dtype).new()
            self.graph.limits.check_object(source, "input")
            self.inputs[source] = value
            if host_packs:
                return source
        if not source.converts_to(wanted):
            raise InputError(f"a {source.storage} cannot become a {wanted.storage} on the device.")
        needs_cleaning = source.dirty_lanes and source.has_unused_lanes and not wanted.dirty_lanes
        is_view = source.same_bytes(wanted) or (self.graph.optimize and source.is_reshaped(wanted))
        if is_view and not needs_cleaning:
            return replace(wanted, guarded=source.guarded).new(source.id)
        # Within an optimized graph, a conversion is part of the work of the node that needs it.
        is_inner = self.graph.optimize and value not in self.graph.inputs
        self.steps.append(Step(reshape(source, target := wanted.new()), "kernel" if is_inner else "pack", self._number))
        return target

    def _download(self, values: Iterable[Value]) -> None:
        """A kernel unpacks each into a plain buffer, unless the host does. It always does a user's kernel's output."""
        for value in (value for value in values if value.type.size):
            tensor = self.downloads[value] = self.tensors[value]
            if tensor.format != PLAIN and not (tensor.dirty_lanes or self._suits_host_packing(tensor)):
                self.downloads[value] = tensor.as_plain().new()
                self.steps.append(Step(convert(tensor, self.downloads[value]), "unpack"))

    def _suits_host_packing(self, tensor: TensorType) -> bool:
        """Whether NumPy should do the work of cl/convert.cl, which a CPU's driver takes long to compile and load.

        An optimized graph is built once and then called on plain arrays, so it keeps its kernels.
        """
        is_cpu = self.graph.limits.device.type == "cpu"
        return is_cpu and tensor.nbytes <= MOST_HOST_PACKED_BYTES and not self.graph.optimize
