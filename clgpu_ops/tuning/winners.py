"""`Winners`: holds the results of one command's searches until all of its checks are done, and then stores them."""

import os
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from clgpu_ops.checks.report import Check, Json, Report, TuningRecord
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.tuning.search import Candidate, SearchResult
from clgpu_ops.tuning.store import Changes, Store, tolerance_field

T = TypeVar("T")


class _Search(NamedTuple):
    result: SearchResult
    about: Json  # The other fields of its entry.


class Winners:
    """Steps with one key will share one entry in the tuning file, so they share one search and one record here."""

    def __init__(self) -> None:
        self._searches: dict[str, _Search] = {}
        self._withdrawals: list[str] = []  # A warning for each time that winners were withdrawn.
        self.is_closed = False  # Whether the searches are over, so that later jobs only check these winners.
        self.occasion = "on other inputs"  # Where they are being checked, for messages.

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
        """The changes to make to the tuning file. A search with no winner removes the older entry."""
        return {
            key: {**search.about, **winner._asdict()} if (winner := self.winner(key)) else None
            for key, search in self._searches.items()
        }

    def save(self, tuning_file: str | os.PathLike[str] | None, report: Report) -> None:
        """Writes the winners to the tuning file, and adds the warnings about them to the command's final `report`.

        A job that fails its own checks stores nothing new. The older entries of withdrawn winners go in any case.
        """
        self.withdraw_failed(report)
        store, changes = Store(tuning_file, report.warnings), self.changes
        if fails_own_checks(report):
            if any(changes.values()):
                report.warnings.append("the tuned launches are not stored, since the job fails a check.")
            changes = {key: None for key, entry in changes.items() if self._searches[key].result.winner and not entry}
        if self._withdrawals:  # No file is made just to hold nothing.
            changes = {key: entry for key, entry in changes.items() if entry or store.stored_winner(key)}
            if not all(changes.values()):
                report.notes.append(f"an older entry is removed from {store.path}, as it may have the same fault.")
        report.warnings += dict.fromkeys(self._withdrawals)
        store.save(changes)

    def until_settled(self, run: Callable[[], T]) -> T:
        """Repeats a pass through several steps if it withdrew a winner, since an earlier step may have used that."""
        while True:
            before, result = len(self._withdrawals), run()
            if len(self._withdrawals) == before:
                return result

    def withdraw(self, key: str, status: str, reason: str) -> None:
        """Withdraws a winner that was found on other inputs, and fails on those of the current job."""
        _reject_winner(record := self.record(key), status, f"{self.occasion}: {reason}")
        self._withdrawals.append(
            f"the quickest launch of {record['kernel']} fails {self.occasion}, so it is neither stored nor used."
        )

    def withdraw_failed(self, report: Report) -> bool:
        """Withdraws the winners with which a job, or one of its rivals, has failed. False if there are none."""
        if not (failed := _failures(report)):
            return False
        rivals = [record for rival in report.versus if not rival["ok"] for record in rival["tuning"]]
        # Steps with one key have one record.
        won = {id(each): each for each in (report.tuning if fails_own_checks(report) else rivals) if each["winner"]}
        subject = "the winners together fail" if len(won) > 1 else "it was the quickest, but fails"
        check = f"the check {failed[0]['name']}"
        for record in won.values():
            _reject_winner(record, "wrong", f"{subject} {check}: {failed[0]['message'].splitlines()[0]}")
        self._withdrawals += [f"the quickest launch fails {check}, so it is neither stored nor used."] * bool(won)
        return bool(won)


def fails_own_checks(report: Report) -> bool:
    """Whether a job's outputs fail a check. A wrong rival or a slow run does not count."""
    return any(not (report.versus and each["name"] == "versus") for each in _failures(report))


def _failures(report: Report) -> list[Check]:
    return [each for each in report.checks if not each["ok"] and each["name"] != "baseline"]


def _reject_winner(record: TuningRecord, status: str, reason: str) -> None:
    record["rejected"].insert(0, {**(record["winner"] or {}), "status": status, "reason": reason})
    record["winner"], record["gain_over_default"], record["gain_over_driver"] = None, 1.0, None
    record["finalists"] = [each for each in record["finalists"] if each["default"]]  # The rest missed that check.
