"""How far a built-in operator's result may lie from the truth. Every check that uses one goes by this."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.graph.lowering import Lowering
from clgpu_ops.ops.base import Arrays, Operator
from clgpu_ops.plan.executor import Executor, Inputs
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.packing import unpack
from clgpu_ops.tensors.types import Tensor, TensorType

_LEAST_NORMAL = 1.2e-38


def operator_tolerance(op: Operator, inputs: Arrays, output: TensorType, *, built_in: bool = True) -> Tolerance:
    if op.exact:
        return Tolerance()
    rtol, least = (1e-3, 6e-8) if output.precision == "fp16" else (2e-5, 1e-37)
    magnitude = op.magnitude(inputs) if built_in else op.magnitude_for_any_kernel(inputs)
    return Tolerance(rtol, 2e-5 * magnitude + least)


class OwnTolerance(NamedTuple):
    """An operator's tolerance, for a user's kernel that is held to it."""

    tolerance: Tolerance
    rounds: bool  # Whether right kernels may also differ by the order of their operations.


def reference_tolerance(op: Operator, inputs: Arrays, output: TensorType, expected: Array) -> OwnTolerance:
    """As `operator_tolerance`, but that a user's kernel may flush subnormals, and truncate what it stores as half."""
    if not op.exact:
        return OwnTolerance(operator_tolerance(op, inputs, replace(output, widened=False), built_in=False), rounds=True)
    tolerance = Tolerance(0, _LEAST_NORMAL)
    if "float" in output.dtype:
        with np.errstate(over="ignore"):
            if not np.array_equal(expected.astype(output.dtype), expected, equal_nan=True):
                limits = np.finfo(output.dtype)
                tolerance = Tolerance(float(limits.eps), max(float(limits.smallest_subnormal), _LEAST_NORMAL))
    return OwnTolerance(tolerance, op.multiplies_and_adds)


def variant_tolerances(lowered: Lowering, executor: Executor, inputs: Inputs) -> dict[int, Tolerance]:
    """For each step of a built-in operator, how far apart two right variants of its launch may be.

    That is twice the operator's tolerance, since they may err to opposite sides. It depends on the operator's inputs,
    so the plan is run to read those.
    """
    steps, tolerances = executor.plan.steps, dict[int, Tolerance]()
    last_steps = {step.node: index for index, step in enumerate(steps) if step.phase == "kernel"}
    last_steps = {node: index for node, index in last_steps.items() if lowered.graph.nodes[node].op.trusted}
    values: dict[Tensor, Array] = {}  # What the steps of the current node have read so far.
    for index in executor.walk(inputs) if last_steps else ():
        step = steps[index]
        if step.phase != "kernel" or step.node not in last_steps:
            continue
        calls = lowered.calls[step.node]
        wanted = {tensor for op, operands in calls if not op.exact for tensor in operands}
        values |= {tensor: executor.read(tensor) for tensor in wanted.intersection(step.launch.tensors)}
        if index != last_steps[step.node]:
            continue
        for own in (at for at, each in enumerate(steps) if (each.phase, each.node) == ("kernel", step.node)):
            (output,) = steps[own].launch.outputs
            allowed = [operator_tolerance(op, _unpacked(operands, values), output) for op, operands in calls]
            tolerances[own] = Tolerance(2 * max(each.rtol for each in allowed), 2 * max(each.atol for each in allowed))
        values.clear()
    return tolerances


def _unpacked(operands: list[Tensor], values: Mapping[Tensor, Array]) -> list[Array]:
    """An operand that was not read, such as an empty one, counts as zeros."""
    return [unpack(values[each], each) if each in values else np.broadcast_to(0.0, each.shape) for each in operands]
