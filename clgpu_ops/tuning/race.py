"""Times several plans in turn, and says how sure it is that one is quicker than another.

A kernel's time also depends on where its memory lies and on what ran before it. So the work is cut into blocks, each
with new memory and a new order, and only the ratio within a block counts. The blocks are then independent trials.
"""

import math
import random
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from clgpu_ops.plan.executor import Executor
from clgpu_ops.tuning.timer import Contender, quantile, start_rounds

_LEAST_BLOCKS, _MOST_BLOCKS = 8, 20
_PATIENCE_SECONDS = 10  # After this long, no more than the least number of blocks are run.
_TURNS = 4  # How often each contender has the device in one block.
_TURN_MS, _MOST_IN_A_TURN = 2.0, 32
_SLOW_MS = 20  # A launch this long has one turn in a block, and needs no warm-up.
_RISK = 0.01  # That an interval misses the true ratio.
_LEAST_DIFFERENCE = 1.01  # Equal code may differ by this much in every block, as by its place in memory.


class Speedup(NamedTuple):
    """The first contender's time over another's."""

    ratio: float
    low: float
    high: float

    @property
    def is_significant(self) -> bool:
        return not self.low <= 1 <= self.high


def race(
    contenders: Sequence[Contender], least_launches: int, on_progress: Callable[[float], None]
) -> list[list[float]]:
    """For each contender, its median time in each block, in milliseconds."""
    times, order = [list[float]() for _ in contenders], list(range(len(contenders)))
    start, least_in_a_block = time.monotonic(), math.ceil(least_launches / _LEAST_BLOCKS)
    for block in range(_MOST_BLOCKS):
        if block >= _LEAST_BLOCKS and time.monotonic() - start > _PATIENCE_SECONDS:
            break
        random.shuffle(order)
        for index, ms in zip(order, _block([contenders[index] for index in order], least_in_a_block), strict=True):
            times[index].append(ms)
        on_progress((block + 1) / _MOST_BLOCKS)
    return times


def _block(contenders: Sequence[Contender], least_launches: int) -> list[float]:
    runners = [_Runner(each) for each in contenders]
    turns = 1 if max(each.estimate_ms for each in runners) > _SLOW_MS else _TURNS
    for turn in range(turns):
        for runner in runners[:: -1 if turn % 2 else 1]:  # So that a steady drift favours none.
            runner.take_turn(math.ceil(least_launches / turns))
    return [quantile(each.samples, 0.5) for each in runners]


class _Runner:
    """A contender in memory of its own. The plan must be reusable."""

    def __init__(self, contender: Contender) -> None:
        old = contender.executor
        self._executor = executor = Executor(old.plan, old.device, old.limits)
        executor.launches, executor.renews_copies = dict(old.launches), old.renews_copies
        steps = [index for index in executor.walk(contender.inputs) if old.plan.steps[index].phase == "kernel"]
        self._copies: list[Any] = []
        self._kernels: list[Any] = []
        for index in steps:
            *copies, kernel = executor.prepare(executor.launches[index])
            self._copies += copies
            self._kernels.append(kernel)
        self.samples: list[float] = []
        self.estimate_ms = self._time(1)[0]

    def take_turn(self, least: int) -> None:
        count = max(least, min(_MOST_IN_A_TURN, math.ceil(_TURN_MS / max(self.estimate_ms, 1e-6))))
        warm_up = int(self.estimate_ms < _SLOW_MS)
        for done in range(0, count, _MOST_IN_A_TURN):
            self.samples += self._time(warm_up + min(_MOST_IN_A_TURN, count - done))[warm_up:]

    def _time(self, count: int) -> list[float]:
        return start_rounds(self._executor, self._copies, self._kernels, count)()


def speedup(first: Sequence[float], other: Sequence[float]) -> Speedup | None:
    """The median of the blocks' ratios, with its interval by the sign test. None if the driver gave no times."""
    if min(*first, *other) <= 0:
        return None
    ratios = sorted(a / b for a, b in zip(first, other, strict=True))
    count = len(ratios)
    # The interval leaves out as many ratios at each end as chance would put on one side of the true median.
    tails = [sum(math.comb(count, each) for each in range(out + 1)) / 2**count for out in range(count // 2)]
    left_out = max(0, sum(2 * each <= _RISK for each in tails) - 1)
    low, high = ratios[left_out], ratios[-1 - left_out]
    return Speedup(quantile(ratios, 0.5), low / _LEAST_DIFFERENCE, high * _LEAST_DIFFERENCE)
