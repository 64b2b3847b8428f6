"""Carries out a planned job on an open device."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clgpu_ops.errors import DeviceError
from clgpu_ops.job import Job, Step
from clgpu_ops.options import Options
from clgpu_ops.report import Report, quantile, timed
from clgpu_ops.runtime.limits import Limits
from clgpu_ops.runtime.queue import Call, DeviceMemory, Queue
from clgpu_ops.tensors.dtypes import for_upload
from clgpu_ops.tensors.launch import Launch
from clgpu_ops.tensors.types import Tensor
from clgpu_ops.tensors.worksize import size3
from clgpu_ops.tuning import builtin
from clgpu_ops.tuning.search import DEFAULT_BUDGET
from clgpu_ops.tuning.store import Store

_WARM_UP_MS = 20


class Execution:
    """`resident` holds the tensors that are on the device already. They are only read."""

    def __init__(
        self,
        job: Job,
        queue: Queue,
        limits: Limits,
        options: Options,
        report: Report,
        resident: Mapping[Tensor, DeviceMemory],
        on_progress: Callable[[float], None],
    ) -> None:
        self._job, self._queue, self._limits, self._options, self._report = job, queue, limits, options, report
        self._resident, self._on_progress = resident, on_progress
        self._store = Store(options.get("tuning_file"), report.warnings)
        self._kernels = [step for step in job.steps if step.phase == "kernel"]
        self._uses_store = self._kernels and not any(options.get(name) for name in ("local", "tune", "no_tuned"))
        self.memory = dict(resident)
        self.arrays: dict[Tensor, NDArray[Any]] = {}  # What was uploaded or downloaded.
        self.samples = np.zeros(1)  # The operators' device time in each repetition.
        self.stage_ms = [0.0] * len(job.stages)

    def run(self, keep: bool) -> None:
        """With `keep`, the job's results stay in `memory`."""
        job, timings = self._job, self._report.timings_ms
        with timed(timings, "build"):
            calls = [self._prepare(step) for step in job.steps]
        if self._uses_store:
            self._report.notes += self._store.notes(any(call.tuned for call in calls))
        kept = {*map(job.owner, job.results if keep else ()), *self._resident}
        waiting = {job.owner(plain): spec for spec, plain in job.downloads.items()}
        for (step, used, ended), call in zip(job.schedule(), calls, strict=True):
            for spec in used:
                self._provide(spec, borrow=spec not in kept)
            memory = {spec: self.memory[job.owner(spec)] for spec in step.launch.tensors.values()}
            if step.phase == "kernel":
                self._launch(step, call, memory)
            else:
                timings[step.phase] += self._queue.run(call, memory)[0]
            for spec in ended:
                if spec in waiting:
                    self._download(waiting.pop(spec), borrow=spec not in kept)
                if spec not in kept:
                    self.memory.pop(spec).release()
        # What no step touches: a plain tensor that is only uploaded or downloaded.
        for spec in kept & job.uploads.keys():
            self._provide(spec, borrow=False)
        for spec in waiting.values():
            self._download(spec, borrow=False)

    def _provide(self, spec: Tensor, borrow: bool) -> None:
        job, queue, report = self._job, self._queue, self._report
        if spec in self.memory:
            return
        if spec not in job.uploads:
            self.memory[spec] = queue.allocate(spec)
            if self._options.get("verify") or "expect" in self._options:
                # Reused memory may still hold the right answer, and hide what a kernel never wrote.
                queue.fill(spec, self.memory[spec], np.nan)
            return
        name = "the input" if len(job.uploads) == 1 else f"input {list(job.uploads).index(spec) + 1}"
        precision: Any = report.precision
        with timed(report.timings_ms, "load"):
            array = for_upload(job.uploads[spec], precision, name, report.notes, report.warnings)
        with timed(report.timings_ms, "upload"):
            self.memory[spec] = queue.upload(spec, array, borrow)

    def _download(self, spec: Tensor, borrow: bool) -> None:
        plain = self._job.downloads[spec]
        with timed(self._report.timings_ms, "download"):
            self.arrays[spec] = self._queue.read(plain, self.memory[self._job.owner(plain)], borrow).reshape(spec.shape)

    def array(self, spec: Tensor) -> NDArray[Any]:
        return self.arrays[spec] if spec.size else np.empty(spec.shape, spec.dtype)

    def _prepare(self, step: Step) -> Call:
        options, queue = self._options, self._queue
        if step.phase != "kernel":
            return queue.prepare(step.launch, self._limits)
        if local := options.get("local"):
            return queue.prepare(step.launch, self._limits, size3(local))
        wanted = self._uses_store and self._store.entries()
        if wanted and (stored := self._store.find(builtin.identify(step.launch, queue, self._limits)[0])):
            with suppress(DeviceError):  # The file may have been edited.
                return builtin.prepare(step.launch, stored, queue, self._limits)._replace(tuned=True)
        return queue.prepare(step.launch, self._limits)

    def _tuned(self, step: Step, default: Call, memory: Mapping[Tensor, DeviceMemory]) -> Call:
        launch, count, done = step.launch, len(self._kernels), len(self._report.launches)
        budget = (self._options.get("tune_budget") or DEFAULT_BUDGET) / count
        key, about = builtin.identify(launch, self._queue, self._limits)
        outcome = builtin.tune(
            launch,
            default,
            self._queue,
            self._limits,
            memory,
            budget,
            lambda share: self._on_progress((done + share) / count),
            self._store.holder(key),
        )
        self._store.save(key, outcome.winner, about)
        self._report.tuning.append({"kernel": _name(launch), **outcome.facts})
        if outcome.winner is None:
            return default
        return builtin.prepare(launch, outcome.winner, self._queue, self._limits)._replace(tuned=True)

    def _launch(self, step: Step, call: Call, memory: Mapping[Tensor, DeviceMemory]) -> None:
        if self._options.get("tune"):
            call = self._tuned(step, call, memory)
        times = self._queue.run(call, memory)
        if repeat := self._options.get("repeat"):
            warm_up = min(32, int(_WARM_UP_MS / max(times[0], 1e-3)))
            times = self._queue.run(call, memory, warm_up + repeat)[warm_up:]
        self.samples = self.samples + times
        ms = quantile(times, 0.5)
        self.stage_ms[step.stage] += ms
        sizes = {"global": list(call.global_size), "local": call.local_size and list(call.local_size)}
        choice = {"variant": call.launch.variant_name, "tuned": call.tuned}
        self._report.launches.append({"kernel": _name(call.launch), **sizes, "ms": ms, **choice})


def _name(launch: Launch) -> str:
    return launch.label or launch.kernel
