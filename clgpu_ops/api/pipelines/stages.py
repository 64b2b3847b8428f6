"""A pipeline's stages. Each is one job: a user's kernel, or neighbouring operators, which may then be fused."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple, cast

from clgpu_ops.api.kernel_call import BoundCall, KernelCall
from clgpu_ops.api.pipelines.flow import INPUT, Flow, Made, Wiring
from clgpu_ops.api.settings import new_graph, operand
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.device.served import ServedDevice
from clgpu_ops.engine.job import Job, JobResult
from clgpu_ops.engine.judge import SweepRules
from clgpu_ops.engine.settings import Checks, Speed
from clgpu_ops.errors import InputError, keyword, naming
from clgpu_ops.graph.graph import Graph, Value
from clgpu_ops.kernels.binding import BoundInput
from clgpu_ops.kernels.bound_case import BoundCase
from clgpu_ops.kernels.call import Call, TensorArgument, free_tensors
from clgpu_ops.kernels.emulation import NO_ROUNDING
from clgpu_ops.kernels.expressions import Scope
from clgpu_ops.kernels.input_files import tensor_argument
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.operator_call import OperatorCall
from clgpu_ops.kernels.references.base import Reference
from clgpu_ops.kernels.signature import Signature
from clgpu_ops.kernels.tensors import inherited_keys
from clgpu_ops.plan.memory import Resident
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import Shape, plural
from clgpu_ops.tensors.sources import RANDOM, names_a_tensor
from clgpu_ops.tensors.types import TensorType


class BoundStage(NamedTuple):
    """A stage on one case, ready to run."""

    graph: Graph
    reads: Collection[Value | str]  # The identities of the earlier tensors that it reads.
    call: BoundCall | None = None
    warnings: Sequence[str] = ()
    arguments: Mapping[str, Value | str] = MappingProxyType({})  # Which of them each of a kernel's inputs is.

    @property
    def has_unused_lanes(self) -> bool:
        return self.call is not None and any(each.type.has_unused_lanes for each in self.call.binding.inputs.values())


class Wishes(NamedTuple):
    """What one run of a stage is asked for."""

    speed: Speed
    read: Sequence[Value]  # What comes back to the host.
    padding: bool
    finite: bool
    rules: SweepRules


class Stage(ABC):
    number: int  # That of its first step.
    title: str  # As "step 2 (relu)".
    words: set[str]  # The words of its arithmetic, which show the variables that it uses.

    @property
    @abstractmethod
    def default_order(self) -> Order: ...

    @abstractmethod
    def bind(self, flow: Flow, reference: Reference | None) -> BoundStage:
        """Adds its tensors to `flow`. A `reference` sets the default shapes of its outputs."""

    @abstractmethod
    def run(self, bound: BoundStage, wishes: Wishes) -> JobResult:
        """Leaves the graph's outputs on the device."""

    @abstractmethod
    def in_float(self, bound: BoundStage) -> "Stage":
        """The same, with as little rounding to half as it can have."""


class KernelStage(Stage):
    def __init__(
        self,
        number: int,
        kernel: Kernel,
        call: Call,
        make: Callable[[Kernel, Call], KernelCall],
        wiring: Wiring,
        through_host: bool,
    ) -> None:
        """With `through_host` the host packs every input, as it must to put garbage into unused lanes."""
        self.number, self._kernel, self._make, self._through_host = number, kernel, make, through_host
        with naming(f"step {number} ({kernel.name or os.path.basename(kernel.file)})"):
            self.kernel_call = make(kernel, call._replace(completed=_with_implied_tensors))
        self.title = f"step {number} ({self.kernel_call.binder.signature.name})"
        self.words = self.kernel_call.words
        stated, whole = [str(each.name) for each in (*call.inputs, *call.outputs)], self.kernel_call.call
        with naming(self.title):
            self._inputs = [wiring.source(each, number, each.name in stated) for each in whole.inputs]
        wiring.aliases |= {str(each.name): INPUT for each in self._inputs if each.data == INPUT}
        self._output_names = wiring.add_outputs(number, [str(each.name) for each in whole.outputs], stated)

    @property
    def default_order(self) -> Order:
        return self.kernel_call.call.order or self._kernel._preset.order

    def bind(self, flow: Flow, reference: Reference | None) -> BoundStage:
        names = {str(each.name): str(each.data) for each in self._inputs}
        arguments = {name: flow.identity(source) for name, source in names.items()}
        first_reads = {name: source for name, source in names.items() if flow.is_unread_input(source)}

        def output_shapes(own: Mapping[str, TensorType], scope: Scope) -> Sequence[Shape]:
            types = {source: own[name] for name, source in first_reads.items()}
            types |= {name: each.type for name, each in flow.inputs.items()}
            return reference.output_shapes(types, {**scope, **flow.scope}) if reference else ()

        with naming(self.title):
            inputs = [self._input(each, flow) for each in self._inputs]
            outputs = [_following(each, inputs) for each in self.kernel_call.call.outputs]
            changes = {"inputs": inputs, "outputs": outputs, "known": flow.scope, "output_shapes": output_shapes}
            bound = self.kernel_call.bind(flow.variables, **changes)
        binding = bound.binding
        warnings = [
            _conversion_warning(name, made.value.type, binding.inputs[name].type)
            for name, source in names.items()
            if (made := flow.made.get(source)) and made.keys is not None
        ]
        for name, source in first_reads.items():
            if flow.is_unread_input(source):
                flow.add_input(source, binding.inputs[name], self.default_order)
        keys = {each.name: each.keys for each in (*outputs, *inputs)}  # A tensor that is updated has them as an input.
        results = [Made(value, keys[value.name]) for value in bound.graph.outputs]
        flow.add_outputs(self.number, self._output_names, results)
        flow.add_names(binding.scope, BoundCase.of(binding, {}).numbers)
        return BoundStage(bound.graph, arguments.values(), bound, list(filter(None, warnings)), arguments)

    def run(self, bound: BoundStage, wishes: Wishes) -> JobResult:
        assert bound.call is not None
        checks = {"padding": wishes.padding, "finite": wishes.finite}
        result = self.kernel_call.run(bound.call, wishes.speed, keep=True, rules=wishes.rules, **checks)
        result.report.warnings[:0] = bound.warnings
        return result

    def in_float(self, bound: BoundStage) -> Stage:
        assert bound.call is not None
        call, binding, twin = self.kernel_call.call, bound.call.binding, copy(self)
        halves = [name for name, type in binding.outputs.items() if (type.mem, type.dtype) == ("image", "float16")]
        outputs = [
            each._replace(keys=each.keys | {"dtype": "float32"}) if each.name in halves else each
            for each in call.outputs
        ]
        is_source = binding.built.text is not None
        precision = "fp32" if is_source and not self._kernel._preset.precision else binding.built.precision
        kernel = self._kernel._in_float() if binding.built.computes_in_half else self._kernel
        if is_source and binding.built.computes_in_half:
            kernel = kernel._with_defines(kernel.defines | NO_ROUNDING)
        twin.kernel_call = self._make(kernel, call._replace(outputs=outputs, precision=precision))
        return twin

    def _input(self, own: TensorArgument, flow: Flow) -> TensorArgument:
        """The argument whose data is the name of a tensor, with that tensor's values."""
        source = str(own.data)
        if flow.is_unread_input(source):
            given = flow.given[source]
            is_random = isinstance(given.data, str) and given.data.startswith(RANDOM)
            if is_random or not own.keys.keys() & {"dtype", "shape"}:  # Those two could also describe a raw file.
                return self._packed(TensorArgument(own.name, given.keys | own.keys, given.data))
        inherited = self._inherited_keys(own, flow.made[source]) if source in flow.made else {}
        return self._packed(TensorArgument(own.name, inherited | own.keys, flow.values(source, self.default_order)))

    def _packed(self, given: TensorArgument) -> TensorArgument:
        is_fetched = self._through_host and isinstance(given.data, Resident)
        return given._replace(data=cast(Resident, given.data).to_array()) if is_fetched else given

    def _inherited_keys(self, own: TensorArgument, made: Made) -> dict[str, Any]:
        """An earlier output keeps its axis order, and between two images or two buffers, how it is stored."""
        keys = inherited_keys(made.keys or {}, made.value.type, self.kernel_call.binder.signature.find(str(own.name)))
        if made.value.stated_order and not self.kernel_call.call.order:
            keys["order"] = made.value.stated_order
        return keys


def _with_implied_tensors(signature: Signature, call: Call) -> Call:
    """A step that names no output has one all the same, and one that reads no earlier tensor reads the last."""
    call = call._replace(outputs=call.outputs or [TensorArgument(None, {})])
    nameless = sum(each.name is None for each in (*call.inputs, *call.outputs))
    if any(names_a_tensor(each.data) for each in call.inputs) or len(free_tensors(signature, call)) <= nameless:
        return call
    return call._replace(inputs=[TensorArgument(None, {}, "@"), *call.inputs])


def _following(output: TensorArgument, inputs: Sequence[TensorArgument]) -> TensorArgument:
    """An output that has the first input's shape has its axis order too."""
    if "shape" in output.keys or not inputs or output.name in (each.name for each in inputs):
        return output
    return output._replace(keys={key: inputs[0].keys[key] for key in inputs[0].keys.keys() & {"order"}} | output.keys)


def _conversion_warning(name: str, written: TensorType, read: TensorType) -> str | None:
    if written.can_alias(read):
        return None
    was, now = (f"{each.storage} of {list(each.shape)}" for each in (written, read))
    return f"{name} was written as a {was} and is read as a {now}, so clops converts it. An app would not."


class OperatorStep(NamedTuple):
    number: int
    call: OperatorCall
    sources: list[str]  # The names of the tensors that it reads.

    @property
    def title(self) -> str:
        return f"step {self.number} ({self.call.kind.name})"

    @property
    def output_names(self) -> list[str]:
        names = self.call.settings.get("out", [])
        return [names] if isinstance(names, str) else list(names)


def operator_step(number: int, call: OperatorCall, wiring: Wiring) -> OperatorStep:
    """Its first input is the last step's output, unless it gives all its inputs, and an earlier tensor first."""
    kind, given = call.kind, list(call.inputs)
    least = max(sum(not name.startswith("[") for name in kind.inputs), min(len(kind.inputs), 2))
    if len(given) < least or not names_a_tensor(given[0]):
        given.insert(0, "@")
    kind.check_input_count(len(given))
    names = [name.strip("[].").lower() for name in (*kind.inputs, *kind.inputs[-1:] * len(given))]
    arguments = [wiring.source(tensor_argument(*pair), number) for pair in zip(names, given, strict=False)]
    if any(each.keys for each in arguments):
        raise InputError("an operator reads an earlier tensor as it is, with no keys. Add a reshape step.")
    step = OperatorStep(number, call, [str(each.data) for each in arguments])
    if bad := [name for name in step.output_names if not name.isidentifier()]:
        raise InputError(f"{keyword('out')} takes a name for later steps to read, and {bad[0]!r} is none.")
    wiring.add_outputs(number, step.output_names, stated=step.output_names)
    return step


class OperatorStage(Stage):
    """`options` are the chain's."""

    def __init__(self, first: OperatorStep, device: ServedDevice, options: Mapping[str, Any]) -> None:
        self.number, self.title, self.steps = first.number, first.title, [first]
        self.words, self._device, self._options = first.call.words, device, options

    def append(self, step: OperatorStep) -> None:
        self.steps.append(step)
        self.words |= step.call.words
        self.title = f"steps {self.number} to {step.number}"

    @property
    def default_order(self) -> Order:
        return self._stated_order(self.steps[0]) or self.steps[0].call.kind.default_order

    def bind(self, flow: Flow, reference: Reference | None) -> BoundStage:
        first = self.steps[0]
        with naming(first.title):
            data = operand(flow.values(first.sources[0], self.default_order))
        graph = new_graph("chain", self._device, data, first.call.kind.default_format, self._options)
        values: dict[Value | str, Value] = {}  # This graph's value of each earlier output, and of each input by name.
        for step in self.steps:
            with naming(step.title):
                outputs = self._add_step(step, graph, flow, values)
            values |= {each: each for each in outputs}
            flow.add_outputs(step.number, step.output_names, [Made(each, None) for each in outputs])
        made = [value for node in graph.nodes for value in node.outputs]
        graph.outputs = list(
            dict.fromkeys([*outputs, *(each.value for each in flow.made.values() if each.value in made)])
        )
        return BoundStage(graph, values.keys())

    def run(self, bound: BoundStage, wishes: Wishes) -> JobResult:
        options = self._options
        checks = Checks(options.get("verify", False), tolerance=Tolerance.given(options), first_step=self.number)
        speed = wishes.speed._replace(local=options.get("local"))
        return Job(bound.graph, self._device, checks, speed, wishes.read, keep=True).run()

    def in_float(self, bound: BoundStage) -> Stage:
        return self.with_options({**self._options, "precision": "fp32", "verify": False})

    def with_options(self, options: Mapping[str, Any]) -> "OperatorStage":
        twin = copy(self)
        twin._options = options
        return twin

    def _stated_order(self, step: OperatorStep) -> Order | None:
        order: Order | None = step.call.settings.get("order") or self._options.get("order")
        return order

    def _add_step(self, step: OperatorStep, graph: Graph, flow: Flow, values: dict[Value | str, Value]) -> list[Value]:
        op, inputs = step.call.operator(flow.scope), []
        order = self._stated_order(step) or op.default_order
        for name in step.sources:
            made = flow.made.get(name)
            if (key := flow.identity(name)) not in values:
                stated = (made and made.value.stated_order) or self._options.get("order")
                values[key] = graph.add_input(operand(flow.values(name, order)), stated)
            inputs.append(values[key])
        outputs = graph.add(op, inputs, step.call.settings.get("order"))
        if len(step.output_names) > len(outputs):
            raise InputError(f"it has {plural(len(outputs), 'output')}, and {keyword('out')} names more.")
        for name, value, type in zip(step.sources, inputs, graph.nodes[-1].operands, strict=True):
            if flow.is_unread_input(name):
                data = graph.inputs[value]
                as_given = replace(graph.default_type, shape=data.shape, order=type.order)
                flow.add_input(name, BoundInput(type if type.shape == data.shape else as_given, data), order)
        return outputs
