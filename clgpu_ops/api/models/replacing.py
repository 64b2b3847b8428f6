"""`Replacement`: the user's kernel or pipeline in the place of one layer, with all the checks of a chain."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from clgpu_ops.api.models.prepared import Prepared
from clgpu_ops.api.models.segment import LayerWork, StageResult
from clgpu_ops.api.pipelines.pipeline import Pipeline
from clgpu_ops.api.pipelines.steps import KernelStep, read_step
from clgpu_ops.api.results import as_array
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.device.served import ServedDevice
from clgpu_ops.engine.accuracy import reference_tolerance
from clgpu_ops.engine.judge import NO_SWEEP, Judge, SweepRules
from clgpu_ops.engine.sensitivity import ByName
from clgpu_ops.errors import InputError, naming
from clgpu_ops.graph.network import Layer, Network
from clgpu_ops.kernels.bound_case import BoundCase, stored_values
from clgpu_ops.kernels.call import TensorArgument
from clgpu_ops.kernels.expressions import Scope
from clgpu_ops.kernels.operator_call import OperatorCall
from clgpu_ops.kernels.references.base import Reference
from clgpu_ops.kernels.tensors import size_names
from clgpu_ops.ops.fields import option_fields
from clgpu_ops.ops.windows import WindowOperator
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import DTYPES, Order, Precision
from clgpu_ops.tensors.shapes import Shape, show_shape
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tuning.winners import Winners

_FROM_THE_MODEL = (
    "format",
    "mem",
    "max_image",
    "max_work_group",
    "tuning_file",
    "no_tuned",
    "sanitize",
    "check_padding",
)


class Replacement:
    """Its tensors pass through the host, which packs them as the kernel asks."""

    def __init__(
        self, model: Prepared, layer: Layer, precision: Precision, device: ServedDevice, winners: Winners | None
    ) -> None:
        """`winners`, if any, stand in for the tuning file."""
        self.layer, self._network, self._device = layer, model.network, device
        steps = model.replacements[layer.name]
        self._steps = steps if isinstance(steps, list) else [steps]
        order = model.orders.get(layer.inputs[0]) or model.orders.get(layer.outputs[0], "nchw")
        self._options = {name: model.options[name] for name in _FROM_THE_MODEL if name in model.options}
        self._options |= {"precision": precision, "order": order}
        self._options |= {"pending": winners, "no_tuned": False} if winners else {}
        self._known = _names_for_arithmetic(layer, model.network, order)

    def check_call(self) -> None:
        """Builds the kernels and binds their arguments, so that a mistake is refused before the model runs."""
        stand_ins = {name: np.zeros(*self._network.tensors[name]) for name in filter(None, self.layer.inputs)}
        with naming(self.layer.title):
            pipeline = self._pipeline(stand_ins, {})
            given = [each.shape for each in pipeline.bind(pipeline.own_case).outputs.values()]
            wanted = [self._network.tensors[name].shape for name in self.layer.outputs]
            if given[: len(wanted)] != wanted:
                shapes = (" and ".join(map(show_shape, each)) for each in (given, wanted))
                raise InputError("its replacement gives {}, and the model needs {}.".format(*shapes))

    def run(self, tensors: Mapping[str, Array], **options: Any) -> StageResult:
        """`options` are those of a chain, for timing, tuning and the tolerance."""
        with naming(self.layer.title):
            result = self._pipeline(tensors, options).run()
        arrays = {name: result.arrays[value] for name, value in zip(self.layer.outputs, result.outputs, strict=False)}
        report = result.report
        written, usual = {each.dtype.name for each in arrays.values()}, DTYPES[self._options["precision"]]
        for dtype in written.intersection(DTYPES.values()) - {usual}:
            report.notes.append(f"it writes {dtype} in place of {usual}, and has that type's range and tolerance.")
        if report.ok:
            self._network.check_bounds(arrays)
        work = LayerWork(report.timings_ms["kernel"], len(report.launches))
        return StageResult(arrays, report, {self.layer.name: work}, result.printed)

    def _pipeline(self, tensors: Mapping[str, Array], more: Mapping[str, Any]) -> Pipeline:
        layer, options = self.layer, {**self._options, **more}
        arrays = {name: self._operand(name, tensors) for name in (*filter(None, layer.inputs), *layer.reads)}
        steps = [read_step(number, step, options, as_array) for number, step in enumerate(self._steps, start=1)]
        steps = [_with_operands(step, [arrays.get(name) for name in layer.inputs]) for step in steps]
        first = TensorArgument("input", {}, arrays[layer.inputs[0]])
        pipeline = Pipeline(first, steps, self._device, options, self._known)
        read = {
            str(each.name): name for each in pipeline.own_case.inputs for name in arrays if each.data is arrays[name]
        }
        pipeline.reference = _LayerReference(layer, self._network, arrays, read)
        return pipeline

    def _operand(self, name: str, tensors: Mapping[str, Array]) -> Array:
        """An array of its own, so that the pipeline's inputs can be told apart. Integers are integers again."""
        array, dtype = self._network.constants.get(name), self._network.tensors[name].dtype
        return np.array(tensors[name] if array is None else array, np.float32 if dtype.kind == "f" else dtype)


def _with_operands(step: KernelStep | OperatorCall, operands: Sequence[Array | None]) -> KernelStep | OperatorCall:
    """The step, with the layer's further inputs for @1, @2 and so on."""

    def resolved(data: Any) -> Any:
        if not (isinstance(data, str) and re.fullmatch("@[0-9]{1,4}", data)):
            return data
        if (index := int(data[1:])) >= len(operands) or operands[index] is None:
            present = [f"@{place or ''}" for place, each in enumerate(operands) if each is not None]
            raise InputError(f"there is no {data}. Its inputs are {', '.join(present)}.")
        return operands[index] if index else "@input"

    if isinstance(step, OperatorCall):
        return replace(step, inputs=list(map(resolved, step.inputs)))
    inputs = [each._replace(data=resolved(each.data)) for each in step.call.inputs]
    return step._replace(call=step.call._replace(inputs=inputs))


def _names_for_arithmetic(layer: Layer, network: Network, order: Order) -> dict[str, Any]:
    """The sizes of the layer's tensors, and its attributes with their defaults."""
    tensors = {"input": layer.inputs[0], "output": layer.outputs[0]}
    tensors |= {prefix + str(i): name for i, name in enumerate(layer.inputs) if i and name for prefix in ("@", "input")}
    names: dict[str, Any] = {}
    for alias, name in tensors.items():
        names |= size_names(alias, TensorType(network.tensors[name].shape, order))
    attributes = dict(layer.attributes)
    if len(layer.calls) == 1:
        op, inputs = layer.calls[0][:2]
        values = ((each.name, getattr(op, each.name)) for each in option_fields(type(op)))
        attributes |= {name: value for name, value in values if value is not None}
        if isinstance(op, WindowOperator):
            down, across = op.windows_on(op.operand_types([TensorType(network.tensors[each].shape) for each in inputs]))
            for place, name in enumerate(("kernel_shape", "strides", "dilations")):
                attributes[name] = names[f"{name}.h"], names[f"{name}.w"] = down[place], across[place]
            attributes["pads"] = pads = down.pad, across.pad, down.pad_end, across.pad_end
            names |= zip(("pads.top", "pads.left", "pads.bottom", "pads.right"), pads, strict=True)
    for name, value in attributes.items():
        if isinstance(value, Real):
            names[name] = int(value) if isinstance(value, bool) else value
        elif isinstance(value, list | tuple) and all(isinstance(each, Real) for each in value):
            names |= {name: tuple(value), **{f"{name}.{place}": each for place, each in enumerate(value)}}
    return names


class _LayerReference(Reference):
    """The layer's own reference. `read` says which of its `operands` each of the pipeline's inputs is."""

    def __init__(self, layer: Layer, network: Network, operands: Mapping[str, Array], read: Mapping[str, str]) -> None:
        self._layer, self._network, self._operands, self._read = layer, network, operands, read

    def reads(self, name: str, case: BoundCase) -> bool:
        return name in self._read

    def output_shapes(self, inputs: Mapping[str, TensorType], scope: Scope) -> Sequence[Shape]:
        return [self._network.tensors[name].shape for name in self._layer.outputs]

    def judge(self, case: BoundCase, tolerance: Tolerance | None = None, sweep: SweepRules = NO_SWEEP) -> Judge:
        layer = self._layer
        dtype = "float32" if all(call.op.exact for call in layer.calls) else "float64"  # As each is defined.

        def operands(inputs: ByName) -> dict[str, Array]:
            """As the pipeline stored them, where it reads them at all."""
            stored = {own: inputs[name].reshape(self._operands[own].shape) for name, own in self._read.items()}
            return {**self._operands, **stored}

        def function(inputs: ByName) -> dict[str, Array]:
            results = layer.reference(operands(inputs), dtype=dtype).values()
            with np.errstate(over="ignore"):
                return {name: each.astype(np.float32) for name, each in zip(case.outputs, results, strict=False)}

        inputs = stored_values({name: case.inputs[name] for name in self._read})
        expected, own = function(inputs), {}
        if len(layer.calls) == 1:
            op, arrays = layer.calls[0].op, [operands(inputs)[name] for name in layer.calls[0].inputs]
            arrays = [each.astype(np.float64) for each in arrays]
            own = {name: reference_tolerance(op, arrays, case.outputs[name], each) for name, each in expected.items()}
        return Judge(function, inputs, expected, tolerance, sweep, own)
