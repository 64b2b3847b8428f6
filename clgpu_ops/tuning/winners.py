"""`Winners`: holds the results of one command's searches until all of its checks are done, and then stores them."""

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from clgpu_ops.checks.report import Json, Report, TuningRecord
from clgpu_ops.tuning.search import Candidate, SearchResult
from clgpu_ops.tuning.store import Changes, Store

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
        self._warnings: list[str] = []  # One for each time that winners were withdrawn.

    def was_searched(self, key: str) -> bool:
        return key in self._searches

    def add(self, key: str, result: SearchResult, about: Json) -> None:
        self._searches[key] = _Search(result, about)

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

    def save(self, tuning_file: str | os.PathLike[str] | None, warnings: list[str]) -> None:
        store, changes = Store(tuning_file, warnings), self.changes
        if self._warnings:  # With all winners withdrawn, and no older entry to remove, the file is left alone.
            changes = {key: entry for key, entry in changes.items() if entry or store.stored_winner(key)}
        warnings += dict.fromkeys(self._warnings)
        store.save(changes)

    def until_settled(self, run: Callable[[], T]) -> T:
        """Repeats a pass through several steps if it withdrew a winner, since an earlier step may have used that."""
        while True:
            before, result = len(self._warnings), run()
            if len(self._warnings) == before:
                return result

    def withdraw_for_later_step(self, key: str, status: str, reason: str) -> None:
        _reject_winner(record := self.record(key), status, f"in a later step, {reason}")
        self._warnings.append(
            f"the quickest launch of {record['kernel']} fails in a later step with the same shapes and options, so it "
            "is neither stored nor used."
        )

    def withdraw_failed(self, searched: Report, verdict: Report) -> bool:
        """Withdraws the winners in `searched` that may have made `verdict` fail. False if there are none."""
        failed = [each for each in verdict.checks if not each["ok"] and each["name"] != "baseline"]
        suspects = _with_winners(searched.tuning) if failed else []
        if failed and searched.versus and all(each["name"] in _FAILED_BY_RIVALS for each in failed):
            rivals = zip(searched.versus, verdict.versus, strict=True)
            newly_wrong = [before for before, now in rivals if before["ok"] and not now["ok"]]
            # A rival may be held to the first kernel. So if it has no winner itself, the first's may be the wrong one.
            theirs = _with_winners(record for rival in newly_wrong for record in rival["tuning"])
            suspects = theirs or (suspects if newly_wrong else [])
        if not suspects:
            return False
        check = failed[0]
        subject = "the winners together fail" if len(suspects) > 1 else "it was the quickest, but fails"
        for record in suspects:
            _reject_winner(record, "wrong", f"{subject} the check {check['name']}: {check['message'].splitlines()[0]}")
        self._warnings.append(f"the quickest launch fails the check {check['name']}, so it is neither stored nor used.")
        return True


def _with_winners(records: Iterable[TuningRecord]) -> list[TuningRecord]:
    """Each of them once."""
    return list({id(each): each for each in records if each["winner"]}.values())


def _reject_winner(record: TuningRecord, status: str, reason: str) -> None:
    record["rejected"].insert(0, {**(record["winner"] or {}), "status": status, "reason": reason})
    record["winner"], record["gain_over_default"], record["gain_over_driver"] = None, 1.0, None
    record["finalists"] = [each for each in record["finalists"] if each["default"]]  # The rest missed that check.
