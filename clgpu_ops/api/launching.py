"""Carries out `Runner.launch`: runs a user's kernel, and holds it to its reference and golden tensors."""

from collections.abc import Mapping
from typing import Any

from clgpu_ops.api.kernel_call import BoundCall, KernelCall
from clgpu_ops.api.settings import goldens_by_name
from clgpu_ops.api.subject import Case, Subject, Trial
from clgpu_ops.api.verdicts import Verdicts
from clgpu_ops.checks.report import Report
from clgpu_ops.device.served import ServedDevice
from clgpu_ops.engine.job import JobResult
from clgpu_ops.kernels.bound_case import BoundCase
from clgpu_ops.kernels.call import Call
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.references.base import Offer
from clgpu_ops.tensors.arrays import Array


class Launcher(Subject):
    """One call of a user's kernel, with its options."""

    def __init__(self, kernel: Kernel, call: Call, device: ServedDevice, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._kernel = KernelCall(kernel, call, device, options, self.files, self.first_values)
        self._tolerance = self._kernel.tolerance
        self.own_case = Case(inputs := self._kernel.call.inputs, self.first_values)
        aliases = {alias: str(each.name) for each in inputs[:1] for alias in ("@", "@input")}
        self._offer = Offer(inputs, aliases, call.order, self.files)
        self.reference = self._make_reference(self._offer)

    @property
    def words(self) -> set[str]:
        return self._kernel.words

    def bind(self, case: Case) -> BoundCase:
        return BoundCase.of(self._bind(case).binding, case.variables)

    def empty_report(self) -> Report:
        binder, remarks = self._kernel.binder, self.files.remarks
        report = Report("run", binder.built.precision, self._kernel.device.info.summary, [], [])
        report.clear_bandwidth()
        report.notes = [*remarks.notes, *binder.built.notes]
        report.warnings = [*remarks.warnings, *filter(None, [binder.signature.warning])]
        return report

    def _bind(self, case: Case) -> BoundCall:
        shapes = self.reference.output_shapes if self.reference else None
        return self._kernel.bind(case.variables, inputs=case.inputs, output_shapes=shapes)

    def _run_trial(self, case: Case, trial: Trial) -> JobResult:
        return self._run_bound(self._bind(case), case, trial)

    def _run_bound(self, bound: BoundCall, case: Case, trial: Trial) -> JobResult:
        facts, notes = BoundCase.of(bound.binding, case.variables), list[str]()
        goldens = self._goldens(bound, trial.expect, notes)
        judge = self.reference.judge(facts, self._tolerance, trial.rules) if self.reference else None
        verdicts = Verdicts(facts, self._kernel.rerunner(bound), goldens, judge, self._tolerance)
        finite = trial.rules.awkward_values and not self.has_oracle
        result = self._kernel.run(bound, trial.speed, trial.keep, trial.rules, judge=verdicts, finite=finite)
        result.report.notes += notes
        result.report.warnings += verdicts.warnings()
        return result

    def _goldens(self, bound: BoundCall, expect: Any, notes: list[str]) -> dict[str, Array]:
        if isinstance(expect, Mapping):  # A name may be a parameter's position.
            find = bound.binding.signature.find
            expect = [(None if name is None else find(str(name)).name, each) for name, each in expect.items()]
            expect = dict(expect) if len(dict(expect)) == len(expect) else {}
        return goldens_by_name(bound.binding.outputs, expect, self._tolerance is not None, notes)
