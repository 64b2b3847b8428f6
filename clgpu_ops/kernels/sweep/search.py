"""Runs the cases of a sweep, and tells what could not be run."""

from collections.abc import Callable, Collection, Iterable, Mapping

from clgpu_ops.kernels.sweep.cases import Cases, Setting, cases_for_pairs, settings_of
from clgpu_ops.kernels.sweep.shrinking import shrunk
from clgpu_ops.kernels.sweep.space import Point, Space
from clgpu_ops.kernels.sweep.trials import Trials

# With variables, a sweep has at least the first number of cases, and up to the second to cover pairs of values.
_LEAST_WITH_VARIABLES, _MOST_FOR_PAIRS = 40, 100


class Search:
    """The constructor chooses the cases. `passes` is as for `Trials`."""

    def __init__(self, space: Space, passes: Callable[[Point], bool]) -> None:
        self._space, self.cases, self.trials = space, Cases(space), Trials(passes)
        self.wanted = self.cases.usual_count
        if space.variables:
            self.wanted = max(self.wanted, _LEAST_WITH_VARIABLES, cases_for_pairs(space, _MOST_FOR_PAIRS))
        self.planned = self.cases.first(self.wanted)
        self._passed_at_failure: int | None = None

    def run(self) -> None:
        """Runs every case, also after a failure, and others in place of those that the reference refuses."""
        space, trials = self._space, self.trials
        for point in self.planned:
            is_first = not trials.failing
            if trials.fails(point) and is_first:  # At once, since crashes may use up the sweep's time.
                shrunk(space, point, space.conditions, trials.fails)
                self._passed_at_failure = len(trials.passing)
        while len(trials.results) < len(self.planned) > len(trials.refusals) / 3 and not trials.is_spent:
            if not (other := self.cases.another()):
                break
            trials.fails(other)
        for setting in self.cases.missing(trials.results) if trials.refusals else ():
            for other in self.cases.with_setting(setting):
                if trials.fails(other) or other in trials.results:
                    break

    @property
    def passed(self) -> int:
        """How many cases had passed when the first failure was found and shrunk, or else all that passed."""
        return len(self.trials.passing) if self._passed_at_failure is None else self._passed_at_failure

    @property
    def skipped(self) -> dict[Point, str]:
        """The cases that could not be bound or run, from small to large, each with the reason."""
        return refused_cases(self._space, self.cases.replaced, self.trials.refusals)


def refused_cases(space: Space, unbound: Iterable[Point], unrun: Mapping[Point, str]) -> dict[Point, str]:
    reasons = {**{point: str(space.refusals[point]) for point in unbound}, **unrun}
    return dict(sorted(reasons.items(), key=lambda pair: pair[0].bulk))


def obstacle(space: Space, setting: Setting, unrun: Collection[Point]) -> Point | None:
    """A refused case that shows why a variable's value never ran, or None if the conditions rule that value out.

    `unrun` are the cases that were bound, and then refused.
    """
    refused = [point for point in unrun if setting in settings_of(point)]
    if not refused and not any(setting in settings_of(point) for point in space.scopes):
        unbound = (point for point in space.refusals if setting in settings_of(point))
        refused = [point for point in unbound if space.may_admit(point, space.conditions)]
    return max(refused, key=lambda point: (point.shape == space.own.shape, point.bulk), default=None)
