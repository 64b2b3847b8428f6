"""`ShapeSweep`: runs a subject on many shapes and variables, and puts what was found into words."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from math import log, prod

from clgpu_ops.api.subject import Case
from clgpu_ops.api.sweeping.state import Outcome, Sweep
from clgpu_ops.api.sweeping.values import StandIn
from clgpu_ops.checks.report import FailureRecord
from clgpu_ops.engine.judge import SweepRules
from clgpu_ops.errors import DeviceError, InputError, keyword
from clgpu_ops.kernels.call import TensorArgument
from clgpu_ops.kernels.conditions import condition_scope
from clgpu_ops.kernels.expressions import Number
from clgpu_ops.kernels.sweep.explaining import Explainer, Failure
from clgpu_ops.kernels.sweep.search import Search
from clgpu_ops.kernels.sweep.space import Point, Space
from clgpu_ops.tensors.shapes import plural
from clgpu_ops.tensors.sources import RANDOM, random_source, show_keys

_LEAST_CASES = 3  # A sweep that had to skip all but fewer has shown nothing.


class ShapeSweep:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._subject, self._formulas = sweep, sweep.subject, sweep.formulas
        self._keys = {key: value for key, value in sweep.first.keys.items() if key not in ("key", "shape")}
        self._noun = "case" if sweep.variables else "shape"
        self._outcomes: dict[Point, Outcome] = {}
        self._rules = cache(self._rules_for)
        self._space = Space(
            sweep.first_name,
            sweep.first_type,
            sweep.variables,
            sweep.conditions,
            lambda point: condition_scope(self._subject.bind(self._case(point))),
            self._formulas,
        )
        self._search = Search(self._space, self._passes)
        self._trials = self._search.trials

    def run(self, end_of_progress: float, has_failed: bool) -> None:
        """If something else `has_failed`, only a failure is reported."""
        sweep, search, trials = self._sweep, self._search, self._trials
        sweep.begin_stage(len(search.planned), end_of_progress)
        search.run()
        # An operator's output has no sizes in arithmetic, unless it was given a name.
        outputs = [name for name in sweep.own.outputs if f"{name}.size" in sweep.own.scope]
        failures = Explainer(self._space, trials, outputs).failures() if trials.failing else []
        sweep.record["passed"], sweep.record["failed"] = search.passed, len(trials.failing)
        sweep.record["cases"], sweep.record["skipped"] = len(trials.results), len(search.skipped)
        if search.skipped:
            replaced = ", and others took their place" * (len(trials.results) >= len(search.planned) >= search.wanted)
            count = plural(len(search.skipped), self._noun)
            sweep.report.warnings.append(f"{count} could not be run{replaced}. {self._refusal()}")
        if failures:
            self._report_failures(failures)
        elif not has_failed:
            self._report_pass()

    def most_like_own(self) -> StandIn | None:
        """The first input of a case that passed, to stand for the user's own where that breaks the conditions."""
        size = self._sweep.first_type.size
        point = min(self._trials.passing, key=lambda point: abs(log(prod(point.shape) / size)), default=None)
        return StandIn(self._case(point), self._keys) if point else None

    def _case(self, point: Point) -> Case:
        sizes = [self._formulas.get(axis, str(size)) for axis, size in enumerate(point.shape)]
        source = RANDOM + ",".join(sizes) if self._formulas else random_source(point.shape)
        first, *others = self._subject.own_case.inputs
        return Case([TensorArgument(first.name, self._keys, source), *others], self._sweep.named(point))

    def _passes(self, point: Point) -> bool:
        title = f"at {self._space.show(point)}"
        outcome = self._outcomes[point] = self._sweep.run(self._case(point), self._rules(point.values), title)
        if outcome.fault:
            raise outcome.fault
        return outcome.passed

    def _rules_for(self, values: tuple[Number, ...]) -> SweepRules:
        """In a shape of one element, a result may be tiny by chance. So a larger case says what size is usual."""
        largest = self._space.moved(self._search.planned[-1], dict(enumerate(values, start=self._space.rank)))
        for case in (self._subject.own_case._replace(variables=self._space.named(largest)), self._case(largest)):
            with suppress(InputError, DeviceError):
                return SweepRules(least_size=self._subject.expected_size(case))
        return SweepRules()

    def _refusal(self) -> str:
        point, reason = next(iter(self._search.skipped.items()))
        return f"At {self._space.show(point)}: {reason.splitlines()[0]}"

    def _report_pass(self) -> None:
        space, search, passed = self._space, self._search, len(self._trials.passing)
        if search.skipped and passed < (1 if space.conditions else _LEAST_CASES):
            tried = plural(passed + len(search.skipped), self._noun)
            raise InputError(f"the sweep could run only {passed} of {tried}. {self._refusal()}")
        if not passed:
            raise InputError(
                f"no {self._noun} of up to {space.max_elements:,} elements was found that meets {keyword('where')}, so "
                "nothing was checked. Loosen it, or give inputs that meet it."
            )
        message = self._sweep.success(plural(passed, self._noun))
        if passed < search.wanted and (space.conditions or search.skipped):
            message += f" No others were found that {'meet ' + keyword('where') if space.conditions else 'can run'}."
        message += self._sweep.ruled_out(space, search.cases.missing(self._trials.results), self._trials.refusals)
        if search.skipped and (fixed := list(self._unvaried_sizes())):
            message += f" In all of them {' and '.join(fixed)}."
        self._sweep.report.checks.append({"name": "sweep", "ok": True, "message": message})

    def _unvaried_sizes(self) -> Iterator[str]:
        for name in (f"{self._space.name}.{axis}" for axis in dict.fromkeys(self._space.type.axis_names)):
            if len(sizes := {self._space.scopes[point][name] for point in self._trials.passing}) == 1:
                yield f"{name} == {sizes.pop()}"

    def _report_failures(self, failures: Sequence[Failure]) -> None:
        sweep, trials, smallest = self._sweep, self._trials, self._trials.failing[0]
        sweep.record["failing_shape"] = list(smallest.shape)
        sweep.record["failures"] = list(map(self._record_of, failures))
        message = f"the smallest failing shape is {self._space.show(smallest)}. {self._explanation(failures)}"
        sweep.fail("sweep", message, self._outcomes[smallest], self._sources(smallest), self._case(smallest))
        sweep.report.warnings += self._inputs_left_behind(smallest)
        if trials.was_cut_short:
            sweep.report.warnings.append(
                f"the sweep stopped after {len(trials.crash_seconds)} crashes or time-outs, so there may be smaller "
                f"failures, and others. If the kernel hangs, a shorter {keyword('timeout')} lets it go further."
            )

    def _inputs_left_behind(self, point: Point) -> list[str]:
        """An input that had the first one's shape and kept it may be the cause of a failure, and not the kernel."""
        first, own = self._sweep.first_name, self._sweep.first_type.shape
        inputs = self._subject.bind(self._case(point)).inputs if point.shape != own else {}
        return [
            f"{name} keeps its shape while {first}'s changes. If it should follow, give it as {RANDOM}{first}.shape."
            for name, each in inputs.items()
            if each.type.shape == self._sweep.own.inputs[name].type.shape == own
        ]

    def _explanation(self, failures: Sequence[Failure]) -> str:
        """It speaks only of the cases that ran."""
        ran, failed = plural(len(self._trials.results), self._noun), len(self._trials.failing)
        if not self._trials.passing:
            return f"None of {ran} passed{self._blame(failures[0])}."
        if not (rules := [each.rule for each in failures if each.rule]):
            return f"Of {ran}, {failed} failed, and no simple condition sets them apart{self._blame(failures[0])}."
        parts = [f"when {each.rule.text} ({self._counts(each)}{self._blame(each)})" for each in failures if each.rule]
        left = next((each for each in failures if not each.rule), None)
        text = f"In {ran}, it fails {'only ' * (not left)}{', or '.join(parts)}."
        if left:
            text += (
                f" It also fails in {left.failed} more, such as {self._space.show(left.smallest)}{self._blame(left)}."
            )
        return f"{text} To leave those out, add {_exclusion([rule.opposite for rule in rules])}."

    def _counts(self, failure: Failure) -> str:
        if failure.passed:
            return f"{failure.failed} of {failure.failed + failure.passed} such"
        return f"all {failure.failed} such" if failure.failed > 1 else "the 1 such"

    def _wrong_rivals(self, failure: Failure) -> list[str]:
        return list(dict.fromkeys(name for point in failure.own for name in self._outcomes[point].wrong_rivals))

    def _blame(self, failure: Failure) -> str:
        """Which kernels are wrong, where there are several."""
        if not self._subject.options.get("versus"):
            return ""
        is_first = any(not self._outcomes[point].wrong_rivals for point in failure.own)
        names = [*["the first kernel"] * is_first, *map(repr, self._wrong_rivals(failure))]
        return f"; {' or '.join(names)} is wrong"

    def _record_of(self, failure: Failure) -> FailureRecord:
        rule, point = failure.rule, failure.smallest
        return {
            "when": rule.text if rule else None,
            "where": rule.opposite if rule else None,
            "failed": failure.failed,
            "passed": failure.passed,
            "shape": list(point.shape),
            "variables": self._space.named(point),
            "inputs": self._sweep.in_order(self._sources(point)),
            "checks": [check["name"] for check in self._outcomes[point].checks if not check["ok"]],
            "versus": self._wrong_rivals(failure),
            "command": None,
        }

    def _sources(self, point: Point) -> dict[str, str]:
        return {self._sweep.first_name: random_source(point.shape) + show_keys(self._keys)}


def _exclusion(conditions: Sequence[str]) -> str:
    parts = [f"({each})" if " or " in each and len(conditions) > 1 else each for each in conditions]
    return keyword(where=" and ".join(parts))
