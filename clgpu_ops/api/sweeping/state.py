"""`Sweep`: what the sweeps of shapes and of values share: the subject, the report so far, and the progress."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from clgpu_ops.api.subject import Case, Subject
from clgpu_ops.checks.report import Check, SweepRecord, VersusRecord
from clgpu_ops.engine.judge import SweepRules
from clgpu_ops.errors import InputError, KernelFault, keyword
from clgpu_ops.kernels.conditions import condition_scope, conditions_of
from clgpu_ops.kernels.expressions import Number, names_in, split_list
from clgpu_ops.kernels.sweep.cases import Setting
from clgpu_ops.kernels.sweep.search import obstacle
from clgpu_ops.kernels.sweep.space import Point, Space
from clgpu_ops.tensors.layout import TEXELS
from clgpu_ops.tensors.shapes import show_ints
from clgpu_ops.tensors.sources import RANDOM
from clgpu_ops.tuning.winners import Winners

_VALUES_NAMED = 8
_CASES_AFTER_A_FAILURE = 20  # A guess at those that will shrink and explain it.


class Outcome(NamedTuple):
    checks: list[Check]
    fault: KernelFault | None = None
    versus: Sequence[VersusRecord] = ()

    @property
    def passed(self) -> bool:
        return all(check["ok"] for check in self.checks)

    @property
    def wrong_rivals(self) -> list[str]:
        """There are none if the first kernel fails, since they are then not run."""
        is_first_right = all(check["ok"] or check["name"] == "versus" for check in self.checks)
        return [each["name"] for each in self.versus if is_first_right and not each["ok"]]


class Sweep:
    def __init__(self, subject: Subject, winners: Winners | None = None) -> None:
        """With `winners` it is a second sweep, which checks those before they are stored, and shows no progress."""
        self.subject, self.own, self._winners = subject, subject.bind(subject.own_case), winners
        self.first = subject.own_case.inputs[0]
        self.first_name = str(self.first.name)
        self.first_type = self.own.inputs[self.first_name].type
        self.variables = subject.variables
        self.conditions = conditions_of(subject.options, condition_scope(self.own))
        self.report = subject.empty_report()
        self.record: SweepRecord = {
            "passed": 0,
            "skipped": 0,
            "failing_shape": None,
            "command": None,
            "own_inputs_ok": None,
            "values_passed": 0,
            "values_skipped": 0,
            "failing_values": None,
            "failing_inputs": None,
            "failing_variables": None,
            "cases": 0,
            "failed": 0,
            "failures": [],
        }
        self.report.sweep = self.record
        self.kernels: set[str] = set()  # The names of those that have been launched.
        self.has_used_winners = False
        self._has_run, self._share = False, 0.0
        self._stage_end, self._cases_left = 0.0, 0

    @property
    def formulas(self) -> dict[int, str]:
        """The axes of the first input that a sweep is not free to change, each with its size."""
        type = self.first_type
        if type.format != TEXELS:
            return self._written_formulas()
        # Of an image's own texels only the image's sizes change: not the channels, nor any ones before the sizes.
        end = len(type.shape) - (type.order == "nhwc")
        fixed = {axis: str(size) for axis, size in enumerate(type.shape) if not end - type.kind.rank <= axis < end}
        return fixed | self._written_formulas()

    def _written_formulas(self) -> dict[int, str]:
        """The axes of the first input whose sizes the user wrote with variables. Those follow the variables."""
        data = self.first.data
        is_random = isinstance(data, str) and data.startswith(RANDOM)
        written = self.first.keys.get("shape", str(data).removeprefix(RANDOM) if is_random else "")
        parts = split_list(show_ints(written) if isinstance(written, list | tuple) else str(written))
        if len(parts) != len(self.first_type.shape) or not self.variables:
            return {}
        return {axis: part for axis, part in enumerate(parts) if self._has_a_variable(part)}

    def _has_a_variable(self, text: str) -> bool:
        try:
            return not names_in(text).isdisjoint(self.variables)
        except InputError:  # Plain sizes such as 2x5.
            return False

    def named(self, point: Point) -> dict[str, Number]:
        return dict(zip(self.variables, point.values, strict=True))

    def begin_stage(self, cases: int, end: float) -> None:
        """About that many more cases will bring the progress to `end`."""
        self._cases_left, self._stage_end = cases, end

    def run(self, case: Case, rules: SweepRules, title: str = "") -> Outcome:
        """Runs one case, and tells the progress. The first case's warnings are kept, since most hold for all."""
        if self._winners:
            self._winners.occasion = f"in the sweep, {title}"
        try:
            report = self.subject.check(case, rules, self._winners)
        except KernelFault as fault:
            outcome = Outcome([{"name": "crash", "ok": False, "message": str(fault)}], fault)
        else:
            outcome = Outcome(report.checks, versus=report.versus)
            launches = [*report.launches, *(each for rival in report.versus for each in rival["launches"])]
            self.kernels.update(each["kernel"] for each in launches)
            self.has_used_winners |= any(each["tuned"] for each in launches)
            if not self._has_run:
                self.report.warnings += [each for each in report.warnings if each not in self.report.warnings]
        self._add_rivals(outcome)
        self._has_run, self._cases_left = True, self._cases_left - 1
        if not outcome.passed:
            self._cases_left = max(self._cases_left, _CASES_AFTER_A_FAILURE)
        self._share += (self._stage_end - self._share) / (max(self._cases_left, 0) + 1)
        if not self._winners:
            self.subject.options.get("on_progress", lambda share: None)(self._share)
        return outcome

    def _add_rivals(self, outcome: Outcome) -> None:
        """A rival is ok only if it has been found right in every case."""
        if not self.report.versus:
            self.report.versus = [each | {"ok": not self._has_run, "launches": []} for each in outcome.versus]
        for place, record in enumerate(self.report.versus):
            record["ok"] &= bool(outcome.versus) and outcome.versus[place]["ok"]

    def success(self, cases: str) -> str:
        """The words for a sweep with no failure. They claim no more than was checked."""
        if self.subject.has_oracle:
            return f"{cases} passed."
        return f"{cases} ran with no fault, but nothing checked the outputs' values. Add a {keyword('reference')}."

    def fail(self, name: str, message: str, outcome: Outcome, sources: Mapping[str, str], case: Case) -> None:
        """`sources` are the texts of the inputs that are not the user's own."""
        if any(check["name"] == "finite" for check in outcome.checks):
            message += f" If NaN or infinity is right there, a {keyword('reference')} can say so."
        self.report.checks += [{"name": name, "ok": False, "message": message}, *outcome.checks]
        self.record["failing_inputs"] = self.in_order(sources)
        self.record["failing_variables"] = dict(case.variables) or None

    def in_order(self, sources: Mapping[str, str]) -> list[str | None]:
        return [sources.get(str(each.name)) for each in self.subject.own_case.inputs]

    def ruled_out(self, space: Space, missing: Sequence[Setting], unrun: Mapping[Point, str]) -> str:
        """A sentence on the values that never ran. One that the conditions allow is an error, lest it seem to pass."""
        for setting in missing:
            if point := obstacle(space, setting, unrun):
                reason = (unrun.get(point) or str(space.refusals[point])).splitlines()[0]
                raise InputError(
                    f"no case with {_show_settings(space, [setting])} could be run, so mend that or leave it out of "
                    f"{keyword('vary')}. At {space.show(point)}: {reason}"
                )
        return (
            f" None with {_show_settings(space, missing)} was found that meets {keyword('where')}." if missing else ""
        )


def _show_settings(space: Space, settings: Collection[Setting]) -> str:
    names = list(space.variables)
    shown = [f"{names[index - space.rank]}={value}" for index, value in settings]
    more = len(shown) - _VALUES_NAMED
    return " or ".join(shown[:_VALUES_NAMED]) + f" or {more} other values" * (more > 0)
