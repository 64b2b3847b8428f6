"""`Versus`: runs the first kernel and its rivals, checks each, and times those that are right."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from clgpu_ops.api.kernel_call import BoundCall
from clgpu_ops.api.launching import Launcher
from clgpu_ops.api.subject import Case, Trial
from clgpu_ops.api.trusted_run import TrustedRun
from clgpu_ops.api.verdicts import Verdicts
from clgpu_ops.api.versus.rivals import BoundRival, First, Rival, make_rival
from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.report import Check, Report, VersusRecord, timed
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.device.served import ServedDevice
from clgpu_ops.engine.job import JobResult
from clgpu_ops.engine.judge import Judge, SweepRules
from clgpu_ops.engine.sensitivity import ByName
from clgpu_ops.engine.settings import Speed
from clgpu_ops.errors import KernelFault, keyword, naming
from clgpu_ops.kernels.bound_case import BoundCase, stored_values
from clgpu_ops.kernels.call import Call
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.plan.memory import Resident, restart_keeping_tensors
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tuning.race import race, speedup
from clgpu_ops.tuning.search import Candidate
from clgpu_ops.tuning.timer import Contender, quantile


@dataclass(frozen=True)
class _FirstRun(TrustedRun):
    """What the first kernel got and gave, as the measure for a rival."""

    tolerance: Tolerance | None


@dataclass(frozen=True)
class _Judging:
    """Holds a rival's outputs to the user's own checks, and those that they leave out to the first kernel's."""

    rival: BoundRival
    users: Verdicts
    first: _FirstRun

    def __call__(self, outputs: ByName, launch: Candidate | None) -> list[Check]:
        checks = self.users(outputs, launch)
        if not (left := [name for name in outputs if all(each["output"] != name for each in checks)]):
            return checks
        first, types = self.first, self.rival.facts.outputs
        if first.tolerance or all(np.array_equal(outputs[name], first.outputs[name], equal_nan=True) for name in left):
            found = [
                compare("versus", outputs[name], first.outputs[name], first.tolerance, types[name]) | {"output": name}
                for name in left
            ]
        else:
            found = Verdicts(self.rival.facts, self.rival.rerunner, {}, self._judge, None)(outputs, launch)
        return checks + [each | {"name": "versus"} for each in found if each["output"] in left]

    @cached_property
    def _judge(self) -> Judge:
        """The first kernel as a reference, on the inputs as the rival stores them."""
        first, own, inputs = self.first, self.first.judge, stored_values(self.rival.facts.inputs)
        is_same = all(np.array_equal(inputs[name], array, equal_nan=True) for name, array in first.inputs.items())
        return Judge(own.function, inputs, own.expected if is_same else own.function(inputs), None, first.rules)


def _half_faults(first: _FirstRun, facts: BoundCase, done: list[Check]) -> list[Check]:
    """Rivals are held to the first kernel's float build, so the first itself must agree with that."""
    left = first.outputs.keys() - {each.get("output") for each in done if each["name"] in ("reference", "expect")}
    if first.tolerance or not (left and first.in_float):
        return []
    return [
        check | {"message": f"against its own float build: {check['message']}"}
        for check in Verdicts(facts, first.rerunner, {}, first.in_float, None)(first.outputs)
        if check["output"] in left and not check["ok"]
    ]


def _is_right(report: Report) -> bool:
    return all(check["ok"] for check in report.checks if check["name"] != "baseline")


class Versus(Launcher):
    def __init__(
        self,
        kernel: Kernel,
        call: Call,
        device: ServedDevice,
        options: Mapping[str, Any],
        data_of: Callable[[Any], Array | Resident],
    ) -> None:
        super().__init__(kernel, call, device, options)
        first, given = First(self._kernel, self._offer, options, self.first_values), options["versus"]
        self._rivals = [make_rival(each, first, data_of) for each in (given if isinstance(given, list) else [given])]

    @property
    def has_oracle(self) -> bool:
        return True

    @property
    def words(self) -> set[str]:
        return super().words.union(*(each.words for each in self._rivals))

    def _run_trial(self, case: Case, trial: Trial) -> JobResult:
        contest, winners = partial(self._contest, case, trial), trial.speed.pending
        return winners.until_settled(contest) if winners else contest()  # A rival may share the first kernel's winner.

    def _contest(self, case: Case, trial: Trial) -> JobResult:
        bound, entries = self._bind(case), list[BoundRival]()
        for rival in self._rivals:  # So that a mistake in any is refused before the first runs.
            with naming(f"{keyword('versus')} {rival.name}"):
                entries.append(rival.bind(bound.binding, case.variables))
        result = self._run_bound(bound, case, trial)
        report = result.report
        report.versus = [_record(rival.name) for rival in self._rivals]
        first = self._first_run(bound, result, trial.rules)
        assert result.timed is not None
        if _is_right(report):
            for data in (*result.kept.values(), *result.timed.inputs.values()):
                if isinstance(data, Resident):  # A rival may crash.
                    data.back_up()
            report.checks += _half_faults(first, BoundCase.of(bound.binding, case.variables), report.checks)
        if not _is_right(report):
            report.notes.append("the first kernel fails a check, so nothing is compared with it.")
            return result
        goldens = self._goldens(bound, trial.expect, [])
        right: list[tuple[VersusRecord, Contender]] = []
        for rival, entry, record in zip(self._rivals, entries, report.versus, strict=True):
            judge = self.reference.judge(entry.facts, self._tolerance, trial.rules) if self.reference else None
            judging = _Judging(entry, Verdicts(entry.facts, entry.rerunner, goldens, judge, self._tolerance), first)
            if contender := self._run_rival(
                rival, partial(entry.run, _for_rivals(trial.speed), judging), record, report
            ):
                right.append((record, contender))
        if right and trial.is_final:
            self._time(result.timed, right, trial.speed, report)
        return result

    def _first_run(self, bound: BoundCall, result: JobResult, rules: SweepRules) -> _FirstRun:
        launch = result.report.launches[0]
        used = Candidate(launch["variant"], tuple(launch["local"] or ()) or None)
        outputs = {str(value.name): result.arrays[value] for value in result.outputs}
        rerunner = self._kernel.rerunner(bound).with_launch(used)
        return _FirstRun(stored_values(bound.binding.inputs), outputs, rerunner, rules, self._tolerance)

    def _run_rival(
        self, rival: Rival, run: Callable[[], JobResult], record: VersusRecord, report: Report
    ) -> Contender | None:
        """Adds a rival's findings to the report. It can be timed only if it is right."""
        if self._kernel.device.has_leftovers(local_memory=True):  # They might make a faulty rival look right.
            restart_keeping_tensors(self._kernel.device)
        try:
            with naming(f"{keyword('versus')} {rival.name}"):
                result = run()
        except KernelFault as fault:
            report.checks.append(
                {"name": "versus", "ok": False, "message": str(fault).removeprefix(keyword("versus") + " ")}
            )
            return None
        own = result.report
        record["ok"], record["launches"], record["tuning"] = own.ok, own.launches, own.tuning
        report.checks += [_as_a_rivals(check, rival.name) for check in own.checks]
        report.notes += [f"{rival.name}: {each}" for each in own.notes if each not in report.notes]
        report.warnings += [f"{rival.name}: {each}" for each in own.warnings if each not in report.warnings]
        report.add_times({phase: own.timings_ms[phase] for phase in ("build", "total")})
        return result.timed if own.ok and own.launches else None

    def _time(
        self, first: Contender, right: list[tuple[VersusRecord, Contender]], speed: Speed, report: Report
    ) -> None:
        if self.options.get("sanitize"):
            report.notes.append(f"times in Oclgrind mean nothing, so there is no speed-up under {keyword('sanitize')}.")
            return
        with timed(report.timings_ms, "total"):
            own, *others = race([first, *(each for _, each in right)], speed.repeat or 1, speed.on_progress)
        for (record, _), times in zip(right, others, strict=True):
            record["ms"], record["first_ms"] = quantile(times, 0.5), quantile(own, 0.5)
            if found := speedup(own, times):
                record["speedup"], record["interval"] = found.ratio, [found.low, found.high]
                record["significant"] = found.is_significant
            else:
                report.warnings.append(f"the driver gave a time of 0, so {record['name']} has no speed-up.")


def _record(name: str) -> VersusRecord:
    return VersusRecord(
        name=name,
        ok=False,
        speedup=None,
        interval=None,
        significant=None,
        ms=None,
        first_ms=None,
        launches=[],
        tuning=[],
    )


def _for_rivals(speed: Speed) -> Speed:
    """Their times come from the race, and the baseline is the first's."""
    return speed._replace(repeat=None, baseline=None)


def _as_a_rivals(check: Check, name: str) -> Check:
    """Every check of a rival is named versus, so that none can be taken for the first kernel's."""
    against = {"versus": "the first kernel", "reference": "the reference", "expect": "the expected tensor"}
    what = f", against {against[check['name']]}" if check["name"] in against else ""
    return check | {"name": "versus", "message": f"{name}{what}: {check['message']}"}
