"""A built-in operator as the reference: its NumPy form gives the values, and its declaration the shapes."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from clgpu_ops.checks.compare import clamped_to_minus_one
from clgpu_ops.checks.pair import FLOAT64_GAPS
from clgpu_ops.checks.tolerance import FLOAT64, Tolerance
from clgpu_ops.engine.accuracy import reference_tolerance
from clgpu_ops.engine.judge import NO_SWEEP, Judge, SweepRules
from clgpu_ops.engine.sensitivity import ByName
from clgpu_ops.errors import InputError, keyword, naming
from clgpu_ops.kernels.bound_case import BoundCase, stored_values
from clgpu_ops.kernels.call import TensorArgument
from clgpu_ops.kernels.expressions import Scope
from clgpu_ops.kernels.input_files import find_input, load_array, tensor_argument
from clgpu_ops.kernels.operator_call import OperatorCall, operator_call
from clgpu_ops.kernels.references.base import Offer, Reference
from clgpu_ops.ops.base import Operator
from clgpu_ops.plan.memory import on_host
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import numeric
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import Shape, plural
from clgpu_ops.tensors.types import TensorType


class Resolved(NamedTuple):
    """An operator, checked against the shapes of one case."""

    op: Operator
    order: Order
    operands: list[str | Array]  # Each is the name of one of the case's inputs, or values of the operator's own.
    shapes: list[Shape]  # Of its outputs.

    def arrays(self, inputs: ByName) -> list[Array]:
        return [inputs[each] if isinstance(each, str) else each for each in self.operands]


class OperatorReference(Reference):
    """Its inputs are those that `call` names, or else all that are offered, in order. `role` names it in errors."""

    def __init__(self, call: OperatorCall, offer: Offer, role: str = "the reference") -> None:
        self._call, self._offer, self._title = call, offer, f"{role} {call.kind.name}"
        self.words, names = call.words, [str(each.name) for each in offer.inputs]
        self._operands: list[str | TensorArgument] = [] if call.inputs else list(names)
        with naming(self._title):
            for word in call.inputs:
                self._operands.append(self._operand(word))
            if call.inputs and names and self._leaves_out_the_first(names[0]):
                self._operands.insert(0, names[0])
            try:
                call.kind.check_input_count(len(self._operands))
            except InputError as error:
                example = " ".join([call.kind.name, *names[: len(call.kind.inputs)]])
                advice = f" Name those that it takes, as in '{example}'." if len(names) > len(call.kind.inputs) else ""
                raise InputError(f"{error} The inputs are {', '.join(names) or 'none'}.{advice}") from None
        self.fixed_inputs = [name for name in names if name not in self._operands]

    def output_shapes(self, inputs: Mapping[str, TensorType], scope: Scope) -> Sequence[Shape]:
        return self.resolved(inputs, scope).shapes

    def resolved(self, inputs: Mapping[str, TensorType], scope: Scope) -> Resolved:
        with naming(self._title):
            op, first = self._call.operator(scope), self._operands[0]
            order = self._order(inputs[first] if isinstance(first, str) else None)
            operands = [
                each if isinstance(each, str) else numeric(on_host(load_array(each, scope, self._offer.load, order)[0]))
                for each in self._operands
            ]
            types = [TensorType((inputs[each] if isinstance(each, str) else each).shape, order) for each in operands]
            op = op.resolved(types)
            return Resolved(op, order, operands, [each.shape for each in op.output_types(op.operand_types(types))])

    def judge(self, case: BoundCase, tolerance: Tolerance | None = None, sweep: SweepRules = NO_SWEEP) -> Judge:
        resolved = self.resolved({name: each.type for name, each in case.inputs.items()}, case.scope)
        if len(resolved.shapes) > len(case.outputs):
            given, there = plural(len(resolved.shapes), "output"), ", ".join(case.outputs)
            raise InputError(f"{self._title} gives {given}, and there is only {there} to hold to them.")
        if not self._offer.is_pipeline and any(case.inputs[name].type.dtype == "float16" for name in self.fixed_inputs):
            # The kernel has the same values in another form, such as a filter that is packed already.
            resolved = resolved._replace(operands=list(map(_rounded_to_half, resolved.operands)))
        inputs = stored_values({name: each for name, each in case.inputs.items() if name not in self.fixed_inputs})
        for name in inputs:
            if (type := case.inputs[name].type).kind.normalized:
                inputs[name] = clamped_to_minus_one(inputs[name], type.dtype)
        function = partial(_compute, resolved, case.outputs)
        expected, operands = function(inputs), _operands(resolved, inputs)
        if tolerance is None:
            self._require_exact_integers(expected, case.outputs)
        own = {
            name: reference_tolerance(resolved.op, operands, case.outputs[name], expected[name]) for name in expected
        }
        return Judge(function, inputs, expected, tolerance, sweep, own)

    def _require_exact_integers(self, expected: ByName, outputs: Mapping[str, TensorType]) -> None:
        for name, array in expected.items():
            if "int64" in outputs[name].dtype and (np.abs(array) >= FLOAT64_GAPS).any():
                raise InputError(
                    f"{self._title} computes in float64, which is not exact for integers as large as those of {name}. "
                    f"Give a function as the {keyword('reference')}."
                )

    def _leaves_out_the_first(self, first: str) -> bool:
        """Whether the inputs are written as in a chain's step, where 'conv2d w.npy' has the first input before w."""
        declared, count, head = self._call.kind.inputs, len(self._operands), self._call.inputs[0]
        has_room = count < len(declared) or declared[-1].endswith("...")
        is_by_name = isinstance(head, str) and head.removeprefix("@") == self._operands[0]
        is_too_few = count < sum(not name.startswith("[") for name in declared)
        return first not in self._operands and has_room and (is_too_few or not is_by_name)

    def _operand(self, given: object) -> str | TensorArgument:
        """One of the offered inputs, by its name or as it was written. Anything else is the operator's own."""
        names = {str(each.name): str(each.name) for each in self._offer.inputs}
        if isinstance(given, str):
            known = {**self._offer.aliases, **names}
            if name := known.get(given) or (given.startswith("@") and known.get(given[1:])):
                return name
            if given.removeprefix("@").isidentifier() and not os.path.lexists(given):
                raise InputError(f"{given} is neither a file nor one of the inputs, which are {', '.join(names)}.")
        own = tensor_argument(self._call.kind.name, given)
        return find_input(own, [each for each in self._offer.inputs if each.name not in self._operands]) or own

    def _order(self, first: TensorType | None) -> Order:
        """Its own, or else that of its first input. Where nobody chose one, the operator's default."""
        if own := self._call.settings.get("order"):
            if own not in ("nchw", "nhwc"):
                raise InputError(f"{keyword('order')} takes nchw or nhwc, not {own!r}.")
            return "nchw" if own == "nchw" else "nhwc"
        keys = next((each.keys for each in self._offer.inputs if each.name == self._operands[0]), {})
        if first and (self._offer.order or "order" in keys or first.order != "nchw"):
            return first.order
        return self._offer.order or self._call.kind.default_order


def parse_reference(given: object) -> OperatorCall:
    """`given` is an operator, its command line, or a tuple of one and its inputs."""
    with naming(keyword("reference")):
        return operator_call(given, ["order"])


def _rounded_to_half(operand: str | Array) -> str | Array:
    with np.errstate(over="ignore"):
        return operand if isinstance(operand, str) else operand.astype(np.float16).astype(np.float32)


def _operands(resolved: Resolved, inputs: ByName) -> list[Array]:
    """An exact operator is defined in float32, unless that cannot hold the values."""
    arrays = resolved.arrays(inputs)
    is_narrow = resolved.op.exact and all(each.dtype == np.float32 for each in arrays)
    return [each.astype(np.float32 if is_narrow else np.float64, copy=False) for each in arrays]


def _compute(resolved: Resolved, outputs: Mapping[str, TensorType], inputs: ByName) -> dict[str, Array]:
    with np.errstate(all="ignore"):
        results = resolved.op.reference(_operands(resolved, inputs), resolved.order)
        pairs = zip(outputs.items(), map(np.asarray, results), strict=False)
        return {name: _as_written(result, type) for (name, type), result in pairs}


def _as_written(result: Array, type: TensorType) -> Array:
    """A normalized image saturates. Other integers are expected as integers, so that no float's tolerance applies."""
    if "int" not in type.dtype:
        return result
    if type.kind.normalized:
        return np.asarray(np.clip(result, np.iinfo(type.dtype).min, np.iinfo(type.dtype).max))
    whole = np.rint(result)
    is_whole = np.isclose(result, whole, rtol=FLOAT64.rtol, atol=FLOAT64.atol) & (np.abs(whole) < FLOAT64_GAPS)
    return np.asarray(whole, np.int64) if is_whole.all() else result
