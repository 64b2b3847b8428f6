"""Checks a job's outputs against each operator's NumPy reference."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.job import Job, Stage, Value
from clgpu_ops.report import Json, Report
from clgpu_ops.tensors.dtypes import count_beyond_fp16, numeric
from clgpu_ops.tensors.layout import PLAIN
from clgpu_ops.tensors.shapes import json_number, plural
from clgpu_ops.tensors.types import Tensor, TensorType

Fetch = Callable[[Tensor], NDArray[Any]]


def check(
    name: str, actual: NDArray[Any], expected: NDArray[Any], tolerance: Tolerance | None, spec: TensorType
) -> Json:
    """A tensor that is laid out under another shape has no texel to name."""
    layout = spec if spec.view is None else replace(spec.type, view=None, format=PLAIN)
    return {"name": name, **compare(actual, expected, tolerance, layout)}


def verify(job: Job, fetch: Fetch, tolerance: Tolerance | None, report: Report) -> None:
    """Each step is held to its reference on the input that it really had, so the first to fail is at fault."""

    def array(value: Value) -> NDArray[Any]:
        return fetch(value) if isinstance(value, Tensor) else numeric(value)

    unrounded: NDArray[Any] | None = None
    with np.errstate(all="ignore"):
        for index, stage in enumerate(job.stages):
            given = [array(value) for value in stage.given]
            stored = [each.astype(stage.inputs[0].dtype, copy=False) for each in given]
            checks = _check_stage(stage, stored, fetch, tolerance, report.warnings)
            if not report.steps:
                report.checks += checks
                continue
            start = given if unrounded is None else [unrounded, *given[1:]]
            unrounded = np.asarray(stage.op.reference([each.astype(float) for each in start], stage.order)[0])
            report.steps[index] |= {
                "ok": all(each["ok"] for each in checks),
                "error": _drift(fetch(stage.outputs[0]), unrounded),
            }
            for each in checks:
                if report.ok and (not each["ok"] or stage is job.stages[-1]):
                    where = (
                        "every step matches"
                        if each["ok"]
                        else f"step {index + 1} ({stage.op.name}) is the first to depart"
                    )
                    report.checks.append({**each, "step": index + 1, "message": f"{where}: {each['message']}"})


def _check_stage(
    stage: Stage, stored: list[NDArray[Any]], fetch: Fetch, tolerance: Tolerance | None, warnings: list[str]
) -> list[Json]:
    op, checks = stage.op, []
    wide = [each.astype(np.float32 if op.exact else np.float64, copy=False) for each in stored]
    for spec, reference in zip(stage.outputs, map(np.asarray, op.reference(wide, stage.order)), strict=True):
        half, own = spec.precision == "fp16", Tolerance()
        if op.exact:
            if half and (count := count_beyond_fp16(reference)):
                warnings.append(f"fp16 overflow in {op.name}: {plural(count, 'result')} past 65504 became infinite.")
            expected = reference.astype(spec.dtype, copy=False)
        else:
            expected = reference.astype(np.float32)
            own = Tolerance(1e-3 if half else 2e-5, 2e-5 * op.magnitude(wide) + (6e-8 if half else 1e-37))
        checks.append(check("verify", fetch(spec), expected, tolerance or own, spec))
    return checks


def _drift(actual: NDArray[Any], exact: NDArray[Any]) -> float | str:
    """The norm of the error over that of the values, against a chain that never rounds."""
    finite = np.isfinite(exact)
    actual, exact = actual[finite], exact[finite]
    unit = np.abs(exact).max(initial=0) or 1.0  # So that no square overflows.
    error, size = np.linalg.norm((actual - exact) / unit), np.linalg.norm(exact / unit)
    return json_number(float(error / size if size else error))
