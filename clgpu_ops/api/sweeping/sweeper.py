"""`Sweeper`: runs the user's own inputs, then other shapes and variables, then other values. Last it may tune."""

from clgpu_ops.api.subject import Subject
from clgpu_ops.api.sweeping.shapes import ShapeSweep
from clgpu_ops.api.sweeping.state import Outcome, Sweep
from clgpu_ops.api.sweeping.values import AWKWARD, ValueSweep
from clgpu_ops.checks.report import Report
from clgpu_ops.engine.judge import NO_SWEEP
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.conditions import broken_condition, condition_scope
from clgpu_ops.kernels.variables import require_use
from clgpu_ops.tuning.store import Store
from clgpu_ops.tuning.winners import Winners


class Sweeper:
    def __init__(self, subject: Subject) -> None:
        self._subject, options = subject, subject.options
        self._shapes, self._values = bool(options.get("sweep")), bool(options.get("sweep_values"))
        if not subject.own_case.inputs or "expect" in options:
            instead = f"{keyword('reference')} in place of {keyword('expect')}"
            raise InputError(f"a sweep varies the first of {keyword('inputs')}, so it needs one, and {instead}.")
        if "baseline" in options:
            gate = keyword("baseline")
            raise InputError(f"a sweep tries many shapes or values, and {gate} is for one case. Run them apart.")
        self._sweep = Sweep(subject)
        require_use(self._sweep.variables, subject.words.union(subject.reference.words if subject.reference else ()))
        if self._values and not any("float" in each.type.dtype for each in self._sweep.own.inputs.values()):
            raise InputError(f"{keyword('sweep_values')} varies float inputs, and this kernel has none. Leave it out.")

    def run(self) -> Report:
        sweep, report = self._sweep, self._sweep.report
        own = self._try_own_inputs()
        own_failure, stand_in = own if own and not own.passed else None, None
        if self._shapes:  # Even if those fail, a smaller shape that fails is the better clue.
            shapes = ShapeSweep(sweep)
            shapes.run(0.5 if self._values else 1, has_failed=own_failure is not None)
            stand_in = None if own else shapes.most_like_own()
        if own_failure and report.ok:
            name = "sweep" if self._shapes else "sweep-values"
            sweep.fail(name, "your own inputs fail.", own_failure, {}, self._subject.own_case)
            if self._shapes:
                sweep.record["failing_shape"] = list(sweep.first_type.shape)
        elif own_failure:
            report.checks[0]["message"] += " Your own inputs fail too."
        elif self._values and report.ok:
            ValueSweep(sweep, stand_in).run()
        options, winners = self._subject.options, Winners()
        if options.get("tune"):
            report = self._tune_own_inputs(winners, were_run=own is not None)
        if not options.get("no_tuned"):
            report.notes += self._notes_on_stored_launches(winners)
        if options.get("repeat"):
            report.notes.append(f"a sweep reports no times, so {keyword('repeat')} is not used.")
        return report

    def _notes_on_stored_launches(self, new: Winners) -> list[str]:
        """Says whether the sweep ran the tuning file's launches, so that its ok is not taken to cover them."""
        sweep, store = self._sweep, Store(self._subject.options.get("tuning_file"), [])
        if sweep.has_used_winners:
            advice = f"{keyword(no_tuned=True)} ignores it"
            return [f"the cases that have a tuned launch use it, as a plain run does; {advice}."]
        older = [entry for key, entry in store.entries().items() if not new.was_searched(key)]
        tuned = {str(each.get("kernel")) for each in older if each.get("device") == sweep.report.device["name"]}
        if not (names := " and ".join(sorted(tuned & sweep.kernels))):
            return []
        advice = f"Sweep those with their own shapes and options, and without {keyword('tune')}."
        return [f"{store.path} has tuned launches of {names} that this sweep did not run. {advice}"]

    def _tune_own_inputs(self, winners: Winners, were_run: bool) -> Report:
        report = self._sweep.report
        if not (report.ok and were_run):
            cause = "your own inputs were not run" if report.ok else "the sweep fails"
            report.warnings.append(f"nothing is tuned, since {cause}.")
            return report
        tuned = self._subject.tune(winners)
        report.tuning = tuned.tuning
        for rival, searched in zip(report.versus, tuned.versus, strict=True):
            rival["tuning"], rival["ok"] = searched["tuning"], searched["ok"]
        report.checks += [each for each in tuned.checks if not each["ok"]]
        report.warnings += [each for each in tuned.warnings if each not in report.warnings]
        if not report.ok:
            return report
        winners.is_closed, sweeps = True, list[Report]()
        winners.until_settled(lambda: sweeps.append(self._sweep_with(winners)))
        # A winner that fails a case is withdrawn there. So a case that still fails does so with the default launches.
        if failed := next((each for each in sweeps if not each.ok), None):
            failed.warnings.append("nothing is stored, since a case that passed before the search now fails.")
            return failed
        winners.save(self._subject.options.get("tuning_file"), report)
        return report

    def _sweep_with(self, winners: Winners) -> Report:
        """Sweeps again, to check the winners. Every case runs, since any may have a step of the tuned shape."""
        again = Sweep(self._subject, winners)
        if not any(winners.changes.values()):
            return again.report
        if self._shapes:
            ShapeSweep(again).run(1, has_failed=False)
        if self._values and again.report.ok:
            ValueSweep(again, None).run()
        return again.report

    def _try_own_inputs(self) -> Outcome | None:
        """None if they do not meet the conditions."""
        sweep = self._sweep
        if broken := broken_condition(sweep.conditions, condition_scope(sweep.own)):
            sweep.report.notes.append(f"your own inputs do not meet {broken}, so they were not run.")
            return None
        # They are judged as in a plain run, but that with no reference a sweep of values takes NaN for a failure.
        needs_finite = self._values and not self._subject.has_oracle
        outcome = sweep.run(self._subject.own_case, AWKWARD if needs_finite else NO_SWEEP)
        sweep.record["own_inputs_ok"] = outcome.passed
        return outcome
