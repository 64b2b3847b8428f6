"""Plans, launches and times an operator: the Python API."""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.errors import InputError
from clgpu_ops.job import Job, plan
from clgpu_ops.ops.base import Operator
from clgpu_ops.options import Options, checked, require_a_check
from clgpu_ops.report import Json, Report, describe_tensor, quantile, record_repeats, record_speed, timed
from clgpu_ops.runtime.bandwidth import copy_bandwidth
from clgpu_ops.runtime.devices import select
from clgpu_ops.runtime.driver import driver_errors
from clgpu_ops.runtime.limits import Limits
from clgpu_ops.runtime.queue import Call, DeviceMemory, Queue
from clgpu_ops.tensors.dtypes import check_dtype, count_beyond_fp16, for_upload
from clgpu_ops.tensors.layout import Spec
from clgpu_ops.tensors.shapes import plural
from clgpu_ops.tensors.worksize import size3


@dataclass(frozen=True)
class Result:
    arrays: tuple[NDArray[Any], ...]
    report: Report

    @property
    def array(self) -> NDArray[Any]:
        """The first output."""
        return self.arrays[0]


class Runner:
    """One device, kept open with its built kernels. Calls from several threads take turns.

    `platform` and `device` are an index or part of a name, and `device` may be "gpu" or "cpu". They default to
    CLOPS_PLATFORM and CLOPS_DEVICE. Of the devices that match, a GPU comes first, then a working CPU device.
    """

    def __init__(self, *, platform: str | int | None = None, device: str | int | None = None) -> None:
        self._device = select(platform, device)
        with driver_errors(self._device.name):
            self._queue = Queue(self._device)
        self._lock = threading.Lock()

    def run(self, op: Operator, /, *inputs: ArrayLike, **options: Unpack[Options]) -> Result:
        """Run `op`. A failed check shows in `report.ok`; all else that goes wrong raises a `ClopsError`."""
        options = checked(options)
        require_a_check(options)
        if not isinstance(op, Operator):
            raise TypeError(f"run() takes an operator such as Scale(scale=2), not {op!r}")
        if len(inputs) != 1:
            raise InputError(f"{op.name} takes 1 input, not {len(inputs)}.")
        arrays = [_as_array(value) for value in inputs]
        max_image = options.get("max_image")
        limits = Limits(self._device, tuple(max_image) if max_image else None, options.get("max_work_group"))
        job = plan(op, arrays, options, limits)
        expected = _expected(job, options)
        report = self._new_report(job)
        with self._lock, driver_errors(self._device.name):
            with timed(report.timings_ms, "total"):
                calls = self._build(job, limits, options, report)
                with timed(report.timings_ms, "load"):
                    precision = job.inputs[0].precision
                    arrays = [for_upload(a, precision, "the input", report.notes, report.warnings) for a in arrays]
                outputs, samples = self._execute(job, calls, arrays, options, report)
            if calls:
                record_speed(report, sum(spec.nbytes for spec in job.inputs + job.outputs), samples)
                if options.get("repeat"):
                    record_repeats(report, samples, self._copy_bandwidth)
        tolerance = Tolerance.given(options)
        if options.get("verify"):
            _verify(job, arrays, outputs, tolerance, report)
        for spec, output, golden in zip(job.outputs, outputs, expected, strict=False):
            report.checks.append({"name": "expect", **compare(output, golden, tolerance, spec)})
        return Result(tuple(outputs), report)

    def _new_report(self, job: Job) -> Report:
        return Report(
            op=job.op.name,
            precision=job.inputs[0].precision,
            device=self._device.summary,
            inputs=[describe_tensor(spec) for spec in job.inputs],
            outputs=[describe_tensor(spec) for spec in job.outputs],
            warnings=list(job.warnings),
        )

    def _build(self, job: Job, limits: Limits, options: Options, report: Report) -> list[Call]:
        local = options.get("local")
        with timed(report.timings_ms, "build"):
            return [
                self._queue.prepare(launch, limits, size3(local) if local and phase == "kernel" else None)
                for phase, launch in job.steps
            ]

    def _execute(
        self, job: Job, calls: list[Call], arrays: list[NDArray[Any]], options: Options, report: Report
    ) -> tuple[list[NDArray[Any]], list[float]]:
        """The outputs, and the operator's device time in each repetition."""
        queue, timings, repeat = self._queue, report.timings_ms, options.get("repeat")
        uploads = dict(zip(job.uploads, arrays, strict=True))
        memory: dict[Spec, DeviceMemory] = {}
        samples = np.zeros(1)
        for ((phase, launch), kept), call in zip(job.schedule(), calls, strict=True):
            for spec in [spec for spec in launch.tensors.values() if spec not in memory]:
                memory[spec] = queue.allocate(spec)
                if spec in uploads:
                    with timed(timings, "upload"):
                        queue.write(spec, memory[spec], uploads[spec])
                elif options.get("verify") or "expect" in options:
                    # Reused memory may still hold the right answer, and hide what a kernel never wrote.
                    queue.fill(spec, memory[spec], np.nan)
            if phase == "kernel":
                times = queue.run(call, memory, 1 + repeat)[1:] if repeat else queue.run(call, memory)
                samples = samples + times
                report.launches.append(_describe_call(call, quantile(times, 0.5)))
            else:
                timings[phase] += queue.run(call, memory)[0]
            for spec in memory.keys() - kept:
                memory.pop(spec).release()
        with timed(timings, "download"):
            flat = [queue.read(s, memory[s]) if s.size else np.empty(0, s.dtype) for s in job.downloads]
        return [array.reshape(spec.shape) for array, spec in zip(flat, job.downloads, strict=True)], samples.tolist()

    @cached_property
    def _copy_bandwidth(self) -> float | None:
        return copy_bandwidth(self._queue)


def _as_array(value: ArrayLike) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"the input is not an array of numbers: {error}") from error
    check_dtype(array.dtype, "the input")
    return array


def _describe_call(call: Call, ms: float) -> Json:
    return {"kernel": call.launch.kernel, "global": list(call.global_size), "local": list(call.local_size), "ms": ms}


def _verify(
    job: Job, arrays: list[NDArray[Any]], outputs: list[NDArray[Any]], tolerance: Tolerance | None, report: Report
) -> None:
    with np.errstate(all="ignore"):
        stored = [a.astype(spec.dtype, copy=False) for a, spec in zip(arrays, job.inputs, strict=True)]
        references = job.op._reference(*(a.astype(np.float32, copy=False) for a in stored))
        for spec, output, reference in zip(job.outputs, outputs, map(np.asarray, references), strict=True):
            if spec.precision == "fp16" and (count := count_beyond_fp16(reference)):
                report.warnings.append(f"fp16 overflow: {plural(count, 'result')} past 65504 became infinite.")
            expected = reference.astype(output.dtype, copy=False)
            report.checks.append({"name": "verify", **compare(output, expected, tolerance or Tolerance(), spec)})


def _expected(job: Job, options: Options) -> list[NDArray[Any]]:
    expect: Any = options.get("expect", ())
    arrays = [_as_array(each) for each in (expect if isinstance(expect, list | tuple) else [expect])]
    if "expect" in options and len(arrays) != len(job.outputs):
        raise InputError(
            f"--expect needs one tensor for each of {plural(len(job.outputs), 'output')}, not {len(arrays)}."
        )
    return arrays
