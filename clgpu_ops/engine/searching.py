"""Takes the tuner through the kernels of one job's plan."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

from clgpu_ops.checks.report import Json
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.engine.settings import Speed
from clgpu_ops.plan.executor import Executor, Inputs
from clgpu_ops.tuning.search import Candidate
from clgpu_ops.tuning.tuner import Judge, StepTuner
from clgpu_ops.tuning.winners import Winners


class StepToTune(NamedTuple):
    key: str
    about: Json  # The other fields of its entry in the tuning file.
    stored_winner: Candidate | None
    tolerance: Tolerance | None  # A built-in operator's own, or else the user's.
    judge: Judge | None  # Only a user's kernel has one.


def search_steps(
    executor: Executor, inputs: Inputs, steps: Mapping[int, StepToTune], speed: Speed, winners: Winners
) -> None:
    """Adds a search for each new key to `winners`. A user's kernel whose key has one must be right with its winner."""
    count, done = len({step.key for step in steps.values()}), 0
    may_crash = any(step.judge for step in steps.values())
    # One pass through the plan reaches every step, unless a kernel may crash on the way.
    indexes: Iterable[int] = steps if may_crash else executor.walk(inputs)
    for index in filter(steps.__contains__, indexes):
        key, about, stored_winner, tolerance, judge = steps[index]
        tuner = partial(StepTuner, executor, inputs, index, is_reached=not may_crash)
        if not winners.was_searched(key):
            progress = partial(lambda done, share: speed.on_progress((done + share) / count), done)
            winners.add(key, tuner(tolerance, judge).search(speed.tune_budget / count, progress, stored_winner), about)
            done += 1
        elif judge and (winner := winners.winner(key)) and (refusal := tuner(tolerance, judge).rejection(winner)):
            winners.withdraw(key, *refusal.args)
        # A winner that passes only under the user's tolerance must not serve a run without it.
        if judge and tolerance and (winner := winners.winner(key)) and tuner(None).rejection(winner):
            winners.restrict_to(key, tolerance)
