"""`Winners`: holds the results of one command's searches until all of its checks are done, and then stores them."""

import os
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import NamedTuple, TypeVar

from clgpu_ops.checks.report import Check, Json, Report, TuningRecord
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.tuning.search import Candidate, SearchResult
from clgpu_ops.tuning.store import Changes, Store, tolerance_field

T = TypeVar("T")

# The checks that a wrong rival fails: its own, and a sweep's summaries.
_FAILED_BY_RIVALS = ("versus", "sweep", "sweep-values")


class _Search(NamedTuple):
    result: SearchResult
    about: Json  # The other fields of its entry.


class Winners:
    """Steps with one key will share one entry in the tuning file, so they share one search and one record here."""

    def __init__(self) -> None:
        self._searches: dict[str, _Search] = {}
        self._withdrawals: list[str] = []  # A warning for each time that winners were withdrawn.
        # The records of rivals' winners that were withdrawn, each with what it held before.
        self._blamed_rivals: list[tuple[TuningRecord, TuningRecord]] = []

    def was_searched(self, key: str) -> bool:
        return key in self._searches

    def add(self, key: str, result: SearchResult, about: Json) -> None:
        self._searches[key] = _Search(result, dict(about))

    def restrict_to(self, key: str, tolerance: Tolerance) -> None:
        """Keeps a winner from the runs that do not have this tolerance."""
        self._searches[key].about["tolerance"] = tolerance_field(tolerance)

    def record(self, key: str) -> TuningRecord:
        return self._searches[key].result.record

    def winner(self, key: str) -> Candidate | None:
        """None if nothing beat the default, or if what did has been withdrawn."""
        winner, record = self._searches[key].result
        return winner if record["winner"] else None

    @property
    def changes(self) -> Changes:
        """To the tuning file. A search with no winner removes the older entry."""
        return {
            key: {**search.about, **winner._asdict()} if (winner := self.winner(key)) else None
            for key, search in self._searches.items()
        }

    def save(self, tuning_file: str | os.PathLike[str] | None, report: Report) -> None:
        """`report` is the command's last. If that fails, other than by a rival, withdrawn entries are only removed."""
        self.withdraw_failed(report)
        report.warnings += dict.fromkeys(self._withdrawals)
        store, changes = Store(tuning_file, report.warnings), self.changes
        if fails_itself(report):
            if any(changes.values()):
                report.warnings.append("the tuned launches are not stored, since the job fails a check.")
            changes = {key: None for key, entry in changes.items() if self._searches[key].result.winner and not entry}
        if self._withdrawals:  # No file is made just to hold nothing.
            changes = {key: entry for key, entry in changes.items() if entry or store.stored_winner(key)}
        store.save(changes)

    def until_settled(self, run: Callable[[], T]) -> T:
        """Repeats a pass through several steps if it withdrew a winner, since an earlier step may have used that."""
        while True:
            before, result = len(self._withdrawals), run()
            if len(self._withdrawals) == before:
                return result

    def withdraw_for_later_step(self, key: str, status: str, reason: str) -> None:
        _reject_winner(record := self.record(key), status, f"in a later step, {reason}")
        self._withdrawals.append(
            f"the quickest launch of {record['kernel']} fails in a later step with the same shapes and options, so it "
            "is neither stored nor used."
        )

    def withdraw_failed(self, searched: Report, later: Report | None = None) -> bool:
        """Withdraws the winners in `searched` that may have made it fail, or a `later` run. False if there are none."""
        verdict = later or searched
        if not (failed := _failures(verdict)):
            return False
        suspects = _with_winners(searched.tuning) if fails_itself(verdict) else self._blame(searched, verdict)
        return self.withdraw(suspects, failed[0])

    def withdraw(self, records: Iterable[TuningRecord], check: Check) -> bool:
        """Withdraws the winners of `records`, with which `check` failed. False if they have none."""
        if not (won := _with_winners(records)):
            return False
        subject = "the winners together fail" if len(won) > 1 else "it was the quickest, but fails"
        reason = f"{subject} the check {check['name']}: {check['message'].splitlines()[0]}"
        for record in won:
            _reject_winner(record, "wrong", reason)
        self._withdrawals.append(
            f"the quickest launch fails the check {check['name']}, so it is neither stored nor used."
        )
        return True

    def _blame(self, searched: Report, verdict: Report) -> list[TuningRecord]:
        """The records to withdraw when only rivals fail: first their own.

        A rival may be held to the first kernel's output. So if one that passed in the search still fails without its
        winners, the first kernel's are the wrong ones, and the rival gets its own back.
        """
        wrong = [before for before, now in zip(searched.versus, verdict.versus, strict=True) if not now["ok"]]
        if theirs := _with_winners(record for rival in wrong for record in rival["tuning"]):
            self._blamed_rivals += [(record, deepcopy(record)) for record in theirs]
            return theirs
        if not (any(rival["ok"] for rival in wrong) and _with_winners(searched.tuning)):
            return []
        for record, before in self._blamed_rivals:
            record.update(before)
        return searched.tuning


def fails_itself(report: Report) -> bool:
    """Whether a job's outputs fail a check. A wrong rival or a slow run does not count."""
    return any(not (report.versus and each["name"] in _FAILED_BY_RIVALS) for each in _failures(report))


def _failures(report: Report) -> list[Check]:
    return [each for each in report.checks if not each["ok"] and each["name"] != "baseline"]


def _with_winners(records: Iterable[TuningRecord]) -> list[TuningRecord]:
    """Each of them once."""
    return list({id(each): each for each in records if each["winner"]}.values())


def _reject_winner(record: TuningRecord, status: str, reason: str) -> None:
    record["rejected"].insert(0, {**(record["winner"] or {}), "status": status, "reason": reason})
    record["winner"], record["gain_over_default"], record["gain_over_driver"] = None, 1.0, None
    record["finalists"] = [each for each in record["finalists"] if each["default"]]  # The rest missed that check.
