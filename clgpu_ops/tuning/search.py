"""Finds the quickest way to launch a kernel, and says so only when the gain is beyond the noise."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple, Protocol

from clgpu_ops.checks.report import Json, TuningRecord
from clgpu_ops.tensors.worksize import power_of_two
from clgpu_ops.tuning.timer import quantile

_SCREENING_SHARE = 0.7
_FINALISTS = 4
_LEAST_ROUNDS, _MOST_ROUNDS = 7, 41
_LEAST_GAIN = 1.03
_TIE = 1.015


class Candidate(NamedTuple):
    """One kernel variant and work-group size for the tuner to try."""

    variant: str
    local: tuple[int, ...] | None  # None leaves the work-group to the driver, or as the user fixed it.


class Rejected(Exception):
    """A candidate cannot win. The arguments are its status (wrong, illegal or crashed) and the reason."""


class Subject(Protocol):
    """What is being tuned."""

    def check(self, candidate: Candidate) -> float:
        """Launches it once and returns the milliseconds, or raises `Rejected`."""

    def time(self, candidate: Candidate) -> float: ...


class SearchResult(NamedTuple):
    winner: Candidate | None  # None when nothing beats the default significantly.
    record: TuningRecord


def group_sizes(grid: Sequence[int], most: int, least: int, *, dividing: bool = False) -> Iterator[tuple[int, ...]]:
    """Work-groups of `least` to `most` items, or of what a small grid can fill."""
    choices = [
        [n for n in range(1, min(size, most) + 1) if size % n == 0]
        if dividing
        else [1 << bits for bits in range(min(power_of_two(size), most).bit_length())]
        for size in grid
    ]
    groups = [group for group in product(*choices) if math.prod(group) <= most]
    least = min(least, max(map(math.prod, groups)) // 2)
    return (group for group in groups if math.prod(group) >= least)


def _distance(a: Candidate, b: Candidate) -> float:
    pairs = zip(a.local or (), b.local or (), strict=False)
    return 2 * (a.variant != b.variant) + sum(abs(math.log2(x / y)) for x, y in pairs)


def search(
    subject: Subject,
    default: Candidate,
    starts: Sequence[Candidate],
    sizes_of: Callable[[str], Iterable[Candidate]],
    budget: float,
    on_progress: Callable[[float], None],
    stored_winner: Candidate | None = None,
) -> SearchResult:
    """Finds the quickest candidate. It tries `starts`, then the other sizes nearest to the best so far.

    `sizes_of` gives a variant's other sizes. It may build that variant, so it is asked only of those that are tried.
    `stored_winner`, the winner of an earlier search, is a finalist however short the `budget` of seconds.
    """
    begun = time.perf_counter()

    def spent() -> float:
        on_progress(share := min(1.0, (time.perf_counter() - begun) / budget))
        return share

    required = [default, stored_winner or default]
    first = list(dict.fromkeys([*required, *starts]))
    waiting: list[Candidate] = []
    known, variants = set(first), set[str]()
    times: dict[Candidate, float] = {}
    rejected: list[Json] = []
    while (first and first[0] in required) or ((first or waiting) and spent() < _SCREENING_SHARE):
        best = min(times, key=times.__getitem__, default=default)
        candidate = first.pop(0) if first else min(waiting, key=lambda each: _distance(each, best))
        waiting = [each for each in waiting if each != candidate]
        if candidate.variant not in variants:
            variants.add(candidate.variant)
            waiting = sorted({*waiting, *sizes_of(candidate.variant)} - known, key=str)
        try:
            ms = min(subject.check(candidate), subject.time(candidate))
            # One that is far behind gets no more launches.
            times[candidate] = ms if ms > 1.3 * times.get(best, math.inf) else min(ms, subject.time(candidate))
        except Rejected as refusal:
            if candidate == default:
                raise
            rejected.append({**candidate._asdict(), "status": refusal.args[0], "reason": refusal.args[1]})
            # A crash or a hang is costly, so a variant that has never run is given up at its first own size.
            if refusal.args[0] == "crashed" and candidate.local and all(c.variant != candidate.variant for c in times):
                waiting = [each for each in waiting if each.variant != candidate.variant]

    leaders = [*required, *sorted(times, key=times.__getitem__)[:_FINALISTS]]
    drivers = [Candidate(each.variant, None) for each in leaders]
    samples: dict[Candidate, list[float]] = {each: [] for each in leaders + drivers if each in times}
    # In turn, so that a drift in the clock or the load falls on all alike.
    while (rounds := len(samples[default])) < _LEAST_ROUNDS or (rounds < _MOST_ROUNDS and spent() < 1):
        for candidate, found in list(samples.items()):
            try:
                found.append(subject.time(candidate))
            except Rejected as refusal:
                if candidate == default:
                    raise
                rejected.append({**candidate._asdict(), "status": refusal.args[0], "reason": refusal.args[1]})
                del samples[candidate], times[candidate]
    on_progress(1.0)
    return _choose_winner(samples, default, stored_winner, rejected, len(times) + len(rejected), len(first + waiting))


def _choose_winner(
    samples: dict[Candidate, list[float]],
    default: Candidate,
    stored_winner: Candidate | None,
    rejected: list[Json],
    tried: int,
    untried: int,
) -> SearchResult:
    medians = {candidate: max(quantile(found, 0.5), 1e-9) for candidate, found in samples.items()}

    def beats_default(candidate: Candidate) -> bool:
        """By a margin, and in so many rounds that a coin would do it about once in a hundred times."""
        rounds = len(samples[default])
        wins = sum(a < b for a, b in zip(samples[candidate], samples[default], strict=True))
        proven = candidate == stored_winner or wins >= rounds / 2 + 1.2 * math.sqrt(rounds)
        return proven and medians[default] > _LEAST_GAIN * medians[candidate]

    better = [candidate for candidate in samples if beats_default(candidate)]
    # Among equals the stored winner stays, and else a fixed order decides, so that two searches agree.
    equals = [c for c in better if medians[c] <= _TIE * min(map(medians.__getitem__, better))]
    winner = stored_winner if stored_winner in equals else min(equals, key=str, default=None)
    chosen, driver = medians[winner or default], Candidate((winner or default).variant, None)
    driver = driver if driver in medians else Candidate(default.variant, None)
    ranked = sorted(medians, key=medians.__getitem__)
    return SearchResult(
        winner,
        {
            "kernel": "",
            "winner": winner._asdict() if winner else None,
            "gain_over_default": medians[default] / chosen,
            "gain_over_driver": medians[driver] / chosen if driver in medians else None,
            "finalists": [{**c._asdict(), "ms": medians[c], "default": c == default} for c in ranked],
            "rejected": rejected,
            "tried": tried,
            "untried": untried,
        },
    )
