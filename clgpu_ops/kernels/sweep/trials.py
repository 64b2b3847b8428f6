"""`Trials`: runs each case of a sweep at most once, keeps the results, and bounds what crashes and hangs may cost."""

import time
from collections.abc import Callable

from clgpu_ops.errors import DeviceError, InputError, KernelFault
from clgpu_ops.kernels.sweep.space import Point

# A sweep runs nothing more after that many crashes and hangs, or once those after the first have taken that long.
MAX_CRASHES, MAX_CRASH_SECONDS = 24, 30.0


class Trials:
    """`passes` runs one case. It raises `InputError` if it cannot, and `KernelFault` for a crash or a hang."""

    def __init__(self, passes: Callable[[Point], bool]) -> None:
        self._passes = passes
        self.results: dict[Point, bool] = {}
        self.refusals: dict[Point, str] = {}
        self.crash_seconds: list[float] = []
        self.was_cut_short = False  # Whether a case was left out because of the crashes.

    @property
    def passing(self) -> list[Point]:
        return [point for point, passed in self.results.items() if passed]

    @property
    def failing(self) -> list[Point]:
        """From small to large."""
        return sorted((point for point, passed in self.results.items() if not passed), key=lambda point: point.bulk)

    @property
    def is_spent(self) -> bool:
        return len(self.crash_seconds) >= MAX_CRASHES or sum(self.crash_seconds[1:]) >= MAX_CRASH_SECONDS

    def has_tried(self, point: Point) -> bool:
        return point in self.results or point in self.refusals

    def fails(self, point: Point) -> bool:
        """False also for a case that was not run."""
        if not self.has_tried(point):
            if self.is_spent:
                self.was_cut_short = True
            else:
                self._run(point)
        return self.results.get(point) is False

    def _run(self, point: Point) -> None:
        start = time.monotonic()
        try:
            self.results[point] = self._passes(point)
        except KernelFault:
            self.results[point] = False
            self.crash_seconds.append(time.monotonic() - start)
        except InputError as error:
            self.refusals[point] = str(error)
        except DeviceError as error:
            if not self.failing:  # A failure that has been found matters more.
                raise
            self.refusals[point] = str(error)
