"""Holds each node of a graph to its operator's NumPy reference."""

from collections.abc import Mapping, Sequence

import numpy as np

from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.pair import Pair
from clgpu_ops.checks.report import Check, Report, StepRecord
from clgpu_ops.checks.tolerance import coarser_type
from clgpu_ops.device.base import Device
from clgpu_ops.engine.accuracy import operator_tolerance
from clgpu_ops.engine.flushing import explained_by_flushing, flushes
from clgpu_ops.engine.settings import Checks
from clgpu_ops.graph.graph import Graph, Node, Value
from clgpu_ops.plan.memory import on_host
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import FP16_OVERFLOW, count_beyond_fp16, numeric
from clgpu_ops.tensors.shapes import json_number, plural


def verify(graph: Graph, arrays: Mapping[Value, Array], settings: Checks, device: Device, report: Report) -> None:
    """A node is checked on the inputs that it really had, so the first to fail is at fault."""
    inputs = {value: numeric(on_host(data)) for value, data in (graph.inputs | graph.constants).items()}
    actual, unrounded, verdict = {**inputs, **arrays}, dict[Value, Array](), list[Check]()
    with np.errstate(all="ignore"):
        for index, node in enumerate(graph.nodes):
            if not node.op.trusted:
                continue  # It has no reference but the user's.
            checks = _check_node(node, actual, settings, device, report.warnings)
            if not graph.by_step:
                report.checks += checks
                continue
            exact = [unrounded.get(value, actual[value]).astype(float) for value in node.inputs]
            unrounded.update(zip(node.outputs, map(np.asarray, node.op.reference(exact, node.order)), strict=True))
            failed, step = next((each for each in checks if not each["ok"]), None), report.steps[index]
            step["ok"] = not failed
            step["error"] = drift([actual[each] for each in node.outputs], [unrounded[each] for each in node.outputs])
            if all(each["ok"] for each in verdict):
                number = settings.first_step + index
                where = f"step {number} ({node.op.name}) is the first to depart" if failed else "every step matches"
                shown = [failed] if failed else checks
                verdict = [each | {"step": number, "message": f"{where}: {each['message']}"} for each in shown]
    if verdict and verdict[-1]["ok"]:
        verdict[-1]["message"] += f" {_describe_drift(report.steps)}"
    report.checks += verdict


def _check_node(
    node: Node, actual: Mapping[Value, Array], settings: Checks, device: Device, warnings: list[str]
) -> list[Check]:
    op, checks = node.op, []
    stored = [
        actual[value].astype(type.dtype, copy=False) for value, type in zip(node.inputs, node.operands, strict=True)
    ]
    wide = [each.astype(np.float32 if op.exact else np.float64, copy=False) for each in stored]
    for index, reference in enumerate(map(np.asarray, op.reference(wide, node.order))):
        result, type = actual[node.outputs[index]], node.outputs[index].type
        if op.exact and type.precision == "fp16" and (count := count_beyond_fp16(reference)):
            warnings.append(f"fp16 overflow in {op.name}: {plural(count, 'result')} past 65504 became infinite.")
        expected = reference.astype(type.dtype if op.exact else np.float32, copy=False)
        if settings.allow_overflow and type.precision == "fp16":
            expected = np.where(np.abs(reference) >= FP16_OVERFLOW, reference * np.inf, expected).astype(expected.dtype)
        allowed = settings.tolerance or operator_tolerance(op, wide, type)
        check = compare("verify", result, expected, allowed, type)
        if not check["ok"] and result.shape == expected.shape and _is_flushed(node, device):
            missed = allowed.exceeded(Pair(result, expected), coarser_type(result)).reshape(result.shape)
            excused = missed & explained_by_flushing(node, wide, index, result, allowed)
            if flushed := int(np.count_nonzero(excused)):
                cause = f"this device or build flushes subnormals to zero, which changes {plural(flushed, 'result')}"
                warnings.append(f"{cause} of {op.name}.")
                check = compare("verify", result, np.where(excused, result, expected), allowed, type)
                check |= {"flushed": flushed, "message": f"{check['message']} Besides, {cause}."}
        checks.append(check)
    return checks


def _is_flushed(node: Node, device: Device) -> bool:
    """Whether the device flushes subnormals in any kind of memory that the node uses."""
    types = [*node.operands, *(value.type for value in node.outputs)]
    return any(flushes(device, *each) for each in {(type.dtype, type.mem) for type in types})


def _describe_drift(steps: Sequence[StepRecord]) -> str:
    """Each step can be right on its own input while rounding adds up to a useless result, so the verdict says both."""
    drifts = [float(step.get("error", 0)) for step in steps]
    worst = int(np.argmax(drifts))  # The first NaN, if there is one.
    last, most = f"{drifts[-1]:.2g}", f"{drifts[worst]:.2g}"
    peak = f", and by {most} at step {worst + 1}" if most != last else ""
    return f"The result drifts from the unrounded chain by {last} of its size{peak}."


def drift(outputs: Sequence[Array], unrounded: Sequence[Array]) -> float | str:
    """The norm of the error over that of the values, against a run that never rounds."""
    actual, exact = (np.concatenate(arrays, axis=None) for arrays in (outputs, unrounded))
    finite = np.isfinite(exact)
    actual, exact = actual[finite], exact[finite]
    unit = np.abs(exact).max(initial=0) or 1.0  # So that no square overflows.
    error, size = np.linalg.norm((actual - exact) / unit), np.linalg.norm(exact / unit)
    return json_number(float(error / size if size else error))
