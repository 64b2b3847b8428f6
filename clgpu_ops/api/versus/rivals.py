"""`Rival`: another kernel or an operator, on the first kernel's inputs and under that one's names."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from clgpu_ops.api.calls import kernel_with_call, make_call
from clgpu_ops.api.kernel_call import KernelCall
from clgpu_ops.api.options import checked
from clgpu_ops.api.rerunning import Rerunner
from clgpu_ops.api.settings import new_graph
from clgpu_ops.api.versus.inheritance import inherit, paired_outputs
from clgpu_ops.checks.report import Check
from clgpu_ops.engine.job import Job, JobResult
from clgpu_ops.engine.sensitivity import ByName
from clgpu_ops.engine.settings import Speed
from clgpu_ops.errors import InputError, keyword, naming
from clgpu_ops.graph.chain import ChainLink, add_chain
from clgpu_ops.graph.graph import Graph
from clgpu_ops.kernels.binding import Binding, BoundInput
from clgpu_ops.kernels.bound_case import BoundCase, stored_values
from clgpu_ops.kernels.call import TensorArgument
from clgpu_ops.kernels.expressions import Number
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.operator_call import RIVAL_SETTINGS, OperatorCall, names_an_operator, operator_call
from clgpu_ops.kernels.references.base import Offer
from clgpu_ops.kernels.references.operator import OperatorReference, Resolved
from clgpu_ops.kernels.tensors import inherited_keys
from clgpu_ops.plan.memory import Resident
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import Shape, parse_ints, plural
from clgpu_ops.tensors.sources import names_a_tensor
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tuning.search import Candidate

# Gives the checks of outputs, which have the first kernel's names, and of the launch that made them.
Judging = Callable[[ByName, Candidate | None], list[Check]]


class BoundRival(NamedTuple):
    """A rival on one case."""

    facts: BoundCase  # How it stores the first kernel's inputs and outputs.
    rerunner: Rerunner
    run: Callable[[Speed, Judging], JobResult]


class Rival(ABC):
    name: str
    words: set[str]  # The words of its arithmetic, which show the variables that it uses.

    @abstractmethod
    def bind(self, first: Binding, variables: Mapping[str, Number]) -> BoundRival: ...


class First(NamedTuple):
    """What rivals take from the first kernel."""

    call: KernelCall
    offer: Offer
    options: Mapping[str, Any]
    variables: Mapping[str, Number]


def make_rival(given: Any, first: First, data_of: Callable[[Any], Array | Resident]) -> Rival:
    """`given` is a kernel or an operator, or a tuple of one and what differs. That may have a `name`."""
    name = None
    if isinstance(given, tuple) and given and isinstance(given[-1], Mapping):
        own = dict(given[-1])
        name, given = own.pop("name", None), (*given[:-1], own)
    head = given[0] if isinstance(given, tuple) and given else given
    name = name or (_kernel_name(head) if isinstance(head, Kernel) else getattr(head, "name", str(head)))
    with naming(f"{keyword('versus')} {name}"):
        if found := kernel_with_call(given, "a rival"):
            return KernelRival(name, *found, first, data_of)
        if not names_an_operator(given):
            raise InputError("it is neither an operator nor a kernel, such as Kernel('fast.cl').")
        return OperatorRival(name, operator_call(given, RIVAL_SETTINGS), first)


def _kernel_name(kernel: Kernel) -> str:
    return os.path.basename(kernel.file) + f":{kernel.name}" * bool(kernel.name)


class KernelRival(Rival):
    def __init__(
        self,
        name: str,
        kernel: Kernel,
        tensors_and_args: tuple[Any, Any, Any],
        own: Mapping[str, Any],
        first: First,
        data_of: Callable[[Any], Array | Resident],
    ) -> None:
        self.name, self._own = name, own
        options: Any = {**first.options, "tune_define": _inherited_macros(first, kernel), **own}
        if not own.get("local", True):
            del options["local"]
        binder = first.call.binder
        call = make_call(*tensors_and_args, options, data_of)._replace(
            default_precision=binder.built.precision,
            completed=partial(inherit, first.call.call, binder.signature),
            likely_kernel=binder.signature.name,
        )
        self._call = KernelCall(kernel, call, first.call.device, options, first.offer.load, first.variables)
        self.words, inputs = self._call.words, self._call.call.inputs
        # The first's name for each input that it shares, and this one's name for each of the first's outputs.
        self._shared = {str(each.name): str(each.data)[1:] for each in inputs if names_a_tensor(each.data)}
        self._outputs = paired_outputs(*([str(each.name) for each in c.call.outputs] for c in (self._call, first.call)))

    def bind(self, first: Binding, variables: Mapping[str, Number]) -> BoundRival:
        call, values = self._call.call, stored_values(first.inputs)
        inputs = [self._input(each, first, values) for each in call.inputs]
        outputs = [self._output(each, first) for each in call.outputs]
        known = {name: value for name, value in first.scope.items() if "." in name}
        bound = self._call.bind(variables, inputs=inputs, outputs=outputs, known=known)
        own, facts = bound.binding, BoundCase.of(first, variables)
        stored = {
            theirs: own.inputs[name]
            for name, theirs in self._shared.items()
            if own.inputs[name].type.shape == first.inputs[theirs].type.shape
        }
        types = {theirs: own.outputs[name] for theirs, name in self._outputs.items()}
        shapes = {name: (theirs, own.inputs[name].type.shape) for name, theirs in self._shared.items()}
        rerunner = _Renamed(self._call.rerunner(bound), shapes, self._outputs, first.outputs)

        def run(speed: Speed, judging: Judging) -> JobResult:
            def judge(arrays: ByName, launch: Candidate) -> list[Check]:
                checks = judging(rerunner.as_the_first(arrays), launch)
                return [check | {"output": self._outputs[check["output"]]} for check in checks]

            return self._call.run(bound, speed, keep=False, judge=judge)

        return BoundRival(facts._replace(inputs={**facts.inputs, **stored}, outputs=types), rerunner, run)

    def _input(self, given: TensorArgument, first: Binding, values: ByName) -> TensorArgument:
        if (theirs := self._shared.get(str(given.name))) is None:
            return given
        keys = next(each.keys for each in first.call.inputs if each.name == theirs)
        return TensorArgument(given.name, self._keys(given, keys, first.inputs[theirs].type), values[theirs])

    def _output(self, given: TensorArgument, first: Binding) -> TensorArgument:
        theirs = next((theirs for theirs, name in self._outputs.items() if name == given.name), None)
        if theirs is None or any(each.name == given.name for each in self._call.call.inputs):
            return given
        keys = next(each.keys for each in (*first.call.inputs, *first.call.outputs) if each.name == theirs)
        type = first.outputs[theirs]
        return given._replace(keys={"shape": type.shape} | self._keys(given, keys, type))

    def _keys(self, given: TensorArgument, theirs: Mapping[str, Any], type: TensorType) -> dict[str, Any]:
        """The first's axis order holds whatever this one's preset is, or the two would mean different tensors."""
        order = {} if "order" in self._own else {"order": type.order}
        return order | inherited_keys(theirs, type, self._call.binder.signature.find(str(given.name))) | given.keys


def _inherited_macros(first: First, kernel: Kernel) -> Any:
    """The first's `tune_define`, less the macros that this kernel fixes."""
    given = first.options.get("tune_define") or ()
    fixed = dict(kernel.defines.items() - first.call.binder.kernel.defines.items())
    if isinstance(given, Mapping):
        return {name: values for name, values in given.items() if name not in fixed}
    return [text for text in given if text.partition("=")[0] not in fixed]


def _like(array: Array, shape: Shape) -> Array:
    """An output in the first kernel's shape, if the two differ only in axes of length 1."""
    is_alike = [size for size in array.shape if size != 1] == [size for size in shape if size != 1]
    return array.reshape(shape) if is_alike else array


@dataclass(frozen=True)
class _Renamed(Rerunner):
    """Runs a kernel under the first kernel's names."""

    inner: Rerunner
    inputs: Mapping[str, tuple[str, Shape]]  # For each that is shared, the first's name and this one's shape.
    names: Mapping[str, str]  # Of the outputs, by the first's.
    types: Mapping[str, TensorType]  # The first's outputs.

    def __call__(self, inputs: ByName) -> tuple[ByName, ByName]:
        shared = {name: (theirs, shape) for name, (theirs, shape) in self.inputs.items() if theirs in inputs}
        stored, outputs = self.inner({name: inputs[theirs].reshape(shape) for name, (theirs, shape) in shared.items()})
        got = {theirs: stored[name].reshape(inputs[theirs].shape) for name, (theirs, _) in shared.items()}
        return {**inputs, **got}, self.as_the_first(outputs)

    def as_the_first(self, outputs: ByName) -> dict[str, Array]:
        return {theirs: _like(outputs[name], self.types[theirs].shape) for theirs, name in self.names.items()}

    def with_launch(self, launch: Candidate) -> Rerunner:
        return replace(self, inner=self.inner.with_launch(launch))

    def in_float(self) -> Rerunner | None:
        inner = self.inner.in_float()
        return inner and replace(self, inner=inner)


class OperatorRival(Rival):
    """It finds its inputs as it would as a reference."""

    def __init__(self, name: str, call: OperatorCall, first: First) -> None:
        self.name, self.words, self._first = name, call.words, first.call
        own = dict(call.settings)
        if isinstance(own.get("local"), str):
            own["local"] = parse_ints(own["local"])
        limits = {name: first.options.get(name) for name in ("max_image", "max_work_group")}
        self._options = checked({"precision": first.call.binder.built.precision, **limits, **own})
        self._operands = OperatorReference(call, first.offer, "the operator")

    def bind(self, first: Binding, variables: Mapping[str, Number]) -> BoundRival:
        resolved = self._operands.resolved({name: each.type for name, each in first.inputs.items()}, first.scope)
        if len(resolved.shapes) != len(first.outputs):
            raise InputError(
                f"it gives {plural(len(resolved.shapes), 'output')}, and the first has {len(first.outputs)}."
            )
        values = stored_values(first.inputs)
        rerunner = _OperatorRerunner(self._first, resolved, values, first.outputs, self._options)
        graph, facts = rerunner.graph(values), BoundCase.of(first, variables)
        types = dict(zip(first.outputs, (value.type for value in graph.outputs), strict=True))

        def run(speed: Speed, judging: Judging) -> JobResult:
            local = self._options.get("local")
            result, outputs = rerunner.run(graph, speed._replace(local=local, tune=speed.tune and not local))
            result.report.checks += judging(outputs, None)
            return result

        return BoundRival(
            facts._replace(inputs={**facts.inputs, **rerunner.stored(values)}, outputs=types), rerunner, run
        )


@dataclass(frozen=True)
class _OperatorRerunner(Rerunner):
    first: KernelCall
    resolved: Resolved
    values: ByName
    types: Mapping[str, TensorType]  # The first's outputs.
    options: Mapping[str, Any]

    def __call__(self, inputs: ByName) -> tuple[ByName, ByName]:
        values = {**self.values, **inputs}
        return values | stored_values(self.stored(values)), self.run(self.graph(values), Speed(no_tuned=True))[1]

    def graph(self, values: ByName) -> Graph:
        op, (x, *more) = self.resolved.op, self.resolved.arrays(values)
        graph = new_graph(op.name, self.first.device, x, op.default_format, self.options)
        add_chain(graph, graph.add_input(x, self.resolved.order), [ChainLink(op, more)])
        return graph

    def stored(self, values: ByName) -> dict[str, BoundInput]:
        """The first's float inputs that the operator reads, in its precision."""
        dtype = "float16" if self.options["precision"] == "fp16" else "float32"
        names = [each for each in self.resolved.operands if isinstance(each, str) and values[each].dtype.kind == "f"]
        types = {name: TensorType(values[name].shape, self.resolved.order, dtype=dtype) for name in names}
        return {name: BoundInput(type, values[name]) for name, type in types.items()}

    def run(self, graph: Graph, speed: Speed) -> tuple[JobResult, dict[str, Array]]:
        result = Job(graph, self.first.device, self.first.unjudged, speed, graph.outputs, keep=False).run()
        pairs = zip(self.types.items(), graph.outputs, strict=True)
        return result, {name: _like(result.arrays[value], type.shape) for (name, type), value in pairs}
