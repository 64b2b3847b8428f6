"""`Job`: one graph on one device, from lowering to the report."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.report import Json, Report, timed
from clgpu_ops.device.base import Device
from clgpu_ops.engine.accuracy import variant_tolerances
from clgpu_ops.engine.faults import FaultFinder
from clgpu_ops.engine.finite import not_finite
from clgpu_ops.engine.reporting import new_report, record_launches, traffic_of
from clgpu_ops.engine.reruns import Reruns
from clgpu_ops.engine.searching import StepToTune, search_steps
from clgpu_ops.engine.settings import Checks, Speed
from clgpu_ops.engine.verify import verify
from clgpu_ops.errors import ClopsError, keyword
from clgpu_ops.graph.graph import Graph, Value
from clgpu_ops.graph.lowering import Lowering
from clgpu_ops.plan.executor import Execution, Executor
from clgpu_ops.plan.memory import Resident, as_values, is_poison, memory_for, restart_keeping_tensors
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import for_upload
from clgpu_ops.tensors.packing import pack, unpack
from clgpu_ops.tensors.types import Tensor
from clgpu_ops.tuning.ceilings import expect_copy_bandwidth
from clgpu_ops.tuning.search import Candidate
from clgpu_ops.tuning.store import Store
from clgpu_ops.tuning.timer import Contender, time_plan, warn_of_cache, warn_of_noise
from clgpu_ops.tuning.tuner import identify, size_candidate
from clgpu_ops.tuning.winners import Winners


class JobResult(NamedTuple):
    report: Report
    arrays: dict[Value, Array]
    kept: dict[Value, Resident]
    printed: str  # By the kernels.
    outputs: Sequence[Value] = ()  # The graph's.
    timed: Contender | None = None  # For timing its launches again.
    changed: Sequence[str] = ()  # The inputs that a user's kernel wrote to, though they are not its outputs.


class Job:
    """Runs one graph, and tunes, times and checks it.

    The constructor checks every limit, so a refusal comes before any data moves. The values in `read` come back to
    the host, and with `keep` the graph's outputs stay on the device.
    """

    def __init__(
        self, graph: Graph, device: Device, checks: Checks, speed: Speed, read: Sequence[Value], keep: bool
    ) -> None:
        self._graph, self._device, self._checks, self._speed, self._keep = graph, device, checks, speed, keep
        # The outputs of users' kernels, which are always read back and searched for faults.
        self._untrusted = [value for node in graph.nodes if not node.op.trusted for value in node.outputs]
        verified = [value for node in graph.nodes if checks.verify for value in node.outputs]
        self._read = dict.fromkeys([*read, *self._untrusted, *verified, *(each.value for each in checks.expected)])
        self._lowered = Lowering(graph, self._read, graph.outputs if keep else (), not speed.no_fuse, speed.local)
        plan = self._lowered.plan(bool(self._untrusted or checks.verify or checks.expected), checks.timeout)
        if graph.optimize and not (plan.poisoned or speed.tune):  # The tuner reads what each launch wrote.
            plan = plan.sharing_memory()
        self.peak_bytes, self.constants = plan.peak_bytes(), list(plan.constants)
        graph.limits.check_memory(self.peak_bytes, self._host_bytes())
        self._executor = Executor(plan, device, graph.limits)
        self._kernels = [index for index, step in enumerate(plan.steps) if step.phase == "kernel"]
        self._tuned: set[int] = set()
        self._notes: list[str] = []
        self._warnings = list(graph.warnings)
        self._phase_ms: dict[str, float] = {}
        self._is_built = False

    @property
    def _store(self) -> Store:
        pending = self._speed.pending
        return Store(self._speed.tuning_file, self._warnings, pending.changes if pending else None)

    def build(self, on_progress: Callable[[float], None] | None = None) -> None:
        """Builds the kernels, once. With `on_progress` they are taken to be many, and are built side by side."""
        if self._is_built:
            return
        speed = self._speed
        with timed(self._phase_ms, "build", "total"):
            if self._kernels and not (speed.tune or speed.no_tuned or speed.local):
                self._use_stored_winners()
            if speed.repeat and not self._graph.optimize:
                expect_copy_bandwidth(self._device)
            if on_progress:
                from clgpu_ops.device.parallel_build import build_ahead

                build_ahead(self._device, self._executor.default_programs(), on_progress)
            self._executor.build()
        self._is_built = True

    def call(self, arrays: Mapping[Value, Array]) -> dict[Value, Array]:
        """The values to `read` of an optimized graph, for contiguous inputs of its own types. Nothing is timed."""
        self.build()
        downloads = self._executor.call({tensor: arrays[value] for tensor, value in self._lowered.inputs.items()})
        return self._arrays(Execution(downloads))

    def run(self, **changes: Any) -> JobResult:
        """It may be called again, after the arrays in the graph's `inputs` have changed. `changes` are to its speed."""
        speed = self._speed = self._speed._replace(**changes)
        if speed.baseline:
            speed.baseline.require_device(self._device.info.summary)
        self.build()
        with timed(self._phase_ms, "load", "total"):
            self._inputs = {tensor: self._prepared(value) for tensor, value in self._lowered.inputs.items()}
        result = self._tune() if speed.tune and self._kernels else self._run_and_check(speed.repeat)
        report = result.report
        report.add_times(self._phase_ms)
        self._phase_ms.clear()
        report.notes[:0], report.warnings[:0] = self._notes, self._warnings
        if speed.baseline:
            report.checks.append(speed.baseline.check(report, self._graph.frameworks))
        return result

    def _host_bytes(self) -> int:
        """The host memory that the job has yet to take: converted inputs, outputs, and NumPy's reference."""
        nbytes = sum(tensor.nbytes for tensor in self._lowered.downloads.values())
        for tensor, value in self._lowered.inputs.items():
            data = self._graph.inputs[value]
            if not isinstance(data, Resident) and (data.dtype != tensor.dtype or not data.flags.c_contiguous):
                nbytes += tensor.nbytes
        types = [each for node in self._graph.nodes for each in (*node.operands, *(out.type for out in node.outputs))]
        return nbytes + 8 * sum(each.size for each in types) * self._checks.verify

    def _prepared(self, value: Value) -> Array | Resident:
        """An input, converted to the element type in which it is uploaded."""
        data, values = self._graph.inputs[value], list(self._graph.inputs)
        if isinstance(data, Resident) or value.name:  # A named input is a user's kernel's, which `Binding` converted.
            return data
        name = "the input" if len(values) == 1 else f"input {values.index(value) + 1}"
        # An operator may want fp32 in an fp16 job, as for indexes.
        precision = max(each.precision for each in self._lowered.layouts_of(value))
        return for_upload(data, precision, name, self._notes, self._warnings)

    def _use_stored_winners(self) -> None:
        store, refusals = self._store, list[str]()
        for index in self._kernels if store.entries() else ():
            launch = self._executor.plan.steps[index].launch
            try:
                if winner := store.find(identify(launch, self._graph.limits)[0], self._checks.tolerance):
                    self._use(index, winner)
            except ClopsError as error:  # The file may have been edited, or the winner need another option.
                cause = str(error).splitlines()[0].rstrip(".")
                refusals.append(f"the tuned launch of {launch.label} in {store.path} is not used: {cause}.")
        self._notes += store.notes(bool(self._tuned)) if self._tuned or not refusals else []
        self._notes += dict.fromkeys(refusals)

    def _use(self, index: int, winner: Candidate) -> None:
        self._executor.launches[index] = size_candidate(self._executor, self._executor.plan.steps[index].launch, winner)
        self._tuned.add(index)

    def _use_defaults(self) -> None:
        for index in self._tuned:
            del self._executor.launches[index]
        self._tuned.clear()

    def _tune(self) -> JobResult:
        """Winners are stored only if the job passes its checks both without them and with them."""
        speed, executor, store, winners = self._speed, self._executor, self._store, self._speed.pending or Winners()
        keys = {index: identify(executor.plan.steps[index].launch, self._graph.limits) for index in self._kernels}
        if winners.is_closed:
            keys = {index: each for index, each in keys.items() if winners.was_searched(each[0])}
            if not any(winners.winner(key) for key, _ in keys.values()):
                return self._run_with_winners(keys, winners)
        stored = {index: store.stored_winner(key) for index, (key, _) in keys.items()}
        for data in self._inputs.values():
            if isinstance(data, Resident) and self._untrusted:
                data.back_up()
        self._use_defaults()
        if not (default := self._run_and_check(None)).report.ok:
            self._warnings.append("nothing is tuned, since the default launch fails a check.")
            result = self._run_and_check(speed.repeat) if speed.repeat else default
            result.report.add_failures(default.report, str)  # A race need not fail twice.
            result.report.tuning = [winners.record(key) for key, _ in keys.values() if winners.was_searched(key)]
            return result
        with timed(self._phase_ms, "total"):
            built_in, steps = variant_tolerances(self._lowered, executor, self._inputs), {}
            for index, (key, about) in keys.items():
                checks = (built_in[index], None) if index in built_in else (self._checks.tolerance, self._judge)
                steps[index] = StepToTune(key, about, stored[index], *checks)
            search_steps(executor, self._inputs, steps, speed, winners)
        result = self._run_with_winners(keys, winners)
        if winners.withdraw_failed(result.report):
            result = self._run_with_winners(keys, winners)
        if not speed.pending:
            winners.save(speed.tuning_file, result.report)
        return result

    def _run_with_winners(self, keys: Mapping[int, tuple[str, Json]], winners: Winners) -> JobResult:
        self._use_defaults()
        for index, (key, _) in keys.items():
            if winner := winners.winner(key):
                self._use(index, winner)
        result = self._run_and_check(self._speed.repeat)
        result.report.tuning = [winners.record(key) for key, _ in keys.values()]
        return result

    def _run_and_check(self, repeat: int | None) -> JobResult:
        """The outputs are those of one run. Repeats and further checks run the plan again."""
        checks, executor, report = self._checks, self._executor, new_report(self._graph)
        if self._untrusted and self._device.has_leftovers(local_memory=False):
            restart_keeping_tensors(self._device)
        self._device.take_output()
        with timed(report.timings_ms, "total"):
            run, input_checks = executor.start(self._inputs), executor.ahead(executor.start_input_checks)
            execution = run()
            host_unpacks = self._untrusted or any(tensor.has_texels for tensor in execution.downloads)
            with timed(report.timings_ms, "unpack") if host_unpacks else nullcontext():
                arrays = self._arrays(execution)
            printed = self._device.take_output()
            report.checks += [checks.sanitizer()] if checks.sanitizer else []
            changed = [] if execution.overruns else input_checks()
            executor.renews_copies |= bool(changed)
            repeated = None
            if repeat and not execution.overruns:
                repeated = time_plan(executor, self._inputs, repeat, execution.step_ms)
        report.add_times(execution.phase_ms)
        record_launches(report, self._graph, self._lowered.fused, executor, execution, repeated, self._tuned)
        if repeated and not self._speed.is_part:
            warn_of_noise(report)
            warn_of_cache(report, traffic_of(self._graph), self._device.info.cache_size)

        report.warnings += [
            f"the kernel writes to its input {name}. To check that too, name it in {keyword('outputs')} as well."
            for name in changed
        ]
        if self._untrusted:
            tensors = {value: self._lowered.downloads[value] for value in self._untrusted}
            FaultFinder(self._graph, Reruns(executor, self._inputs, tensors, execution), report).inspect(arrays, checks)
        if execution.overruns:
            self._device.restart()  # The write may have reached past the guard.
        kept = {value: self._hand_over(value, execution, arrays) for value in self._graph.outputs if self._keep}
        arrays = {value: as_values(array, value.type) for value, array in arrays.items()}
        has_faults = not report.ok  # What a fault left in an output says nothing about the values.
        if checks.verify:
            verify(self._graph, arrays, checks, self._device, report)
        if not has_faults:
            self._note_values_not_finite(arrays, report)
        for value, expected, notes in checks.expected:
            report.notes += notes
            report.checks.append(compare("expect", arrays[value], expected, checks.tolerance, value.type))
        if checks.judge:
            launch, _, local = executor.launches[self._kernels[-1]]
            outputs = {str(value.name): arrays[value] for value in self._untrusted}
            report.checks += checks.judge(outputs, Candidate(launch.variant, local))
        return JobResult(report, arrays, kept, printed, self._graph.outputs, Contender(executor, self._inputs), changed)

    def _note_values_not_finite(self, arrays: dict[Value, Array], report: Report) -> None:
        for message in not_finite(self._graph, self._inputs.values(), arrays):
            if self._checks.finite:
                report.checks.append({"name": "finite", "ok": False, "message": message})
            else:
                report.warnings.append(message)

    def _judge(self, stored: Mapping[Tensor, Array], launch: Candidate) -> dict[Tensor, bool]:
        """For the tuner: whether each output of a user's kernel passes the checks that it has."""
        tensors, arrays = {value: self._lowered.downloads[value] for value in self._untrusted}, {}
        for value, tensor in tensors.items():
            array = unpack(stored[tensor], tensor)
            array = np.where(is_poison(array), 0, array) if self._checks.allow_unwritten else array
            arrays[str(value.name)] = as_values(array, value.type)
        found = self._checks.judge(arrays, launch) if self._checks.judge else []
        if self._checks.variant_judge and (unchecked := arrays.keys() - {each.get("output") for each in found}):
            # Its failure is no verdict, since the tuner has a further test for rounding.
            passed = [each for each in self._checks.variant_judge(arrays, launch) if each["ok"]]
            found += [each for each in passed if each["output"] in unchecked]
        own = {
            tensor: [each for each in found if each.get("output") == value.name] for value, tensor in tensors.items()
        }
        return {tensor: all(each["ok"] for each in checks) for tensor, checks in own.items() if checks}

    def _arrays(self, execution: Execution) -> dict[Value, Array]:
        """The values that were read back, in their stored type."""
        arrays = {value: np.empty(value.type.shape, value.type.dtype) for value in self._read if not value.type.size}
        downloads = self._lowered.downloads.items()
        return arrays | {value: unpack(execution.downloads[tensor], tensor) for value, tensor in downloads}

    def _hand_over(self, value: Value, execution: Execution, arrays: dict[Value, Array]) -> Resident:
        handle = execution.kept[self._lowered.kept[value]] if value.type.size else None
        # The host's array has zeros in place of the poison, and outlives a restart.
        is_lost = execution.generation != self._device.generation
        if value in self._untrusted and (self._checks.allow_unwritten or is_lost):
            handle = self._device.upload(memory_for(value.type), pack(arrays[value], value.type))
        return Resident(value.type, self._device, handle)
