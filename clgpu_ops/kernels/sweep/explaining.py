"""Tells a sweep's failures apart, and finds when each shows. A guess is put to the test on further cases."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from random import Random
from typing import NamedTuple

from clgpu_ops.kernels.expressions import evaluate
from clgpu_ops.kernels.sweep.cases import random_case
from clgpu_ops.kernels.sweep.rules import Facts, Feature, Rule, exact_rule, shared_rule
from clgpu_ops.kernels.sweep.shrinking import shrunk
from clgpu_ops.kernels.sweep.space import Point, Space
from clgpu_ops.kernels.sweep.steering import Steering
from clgpu_ops.kernels.sweep.trials import Trials

_MAX_RULES = 4
_MAX_GUESSES = 6  # For one rule.
_INSIDE, _OUTSIDE = 5, 2  # The cases that test a guess: those that meet it, and those that just miss each clause.
_MAX_TESTS = 100  # Such cases in all.
_LEAST_SUPPORT = 3  # Fewer failing cases than that say little, if there could be more.
_LONG = 3  # The clauses of a rule that may have been bent around a few cases.
_EXCEPTION_COST = 0.4  # Of a passing case that meets a rule. The plainest clause costs 1.


class Failure(NamedTuple):
    """The failing cases that meet one rule. With no rule, it is those that are left over."""

    rule: Rule | None
    own: Sequence[Point]  # From small to large. If some of the cases meet no other rule, it is only those.
    failed: int
    passed: int  # Cases that meet the rule too.

    @property
    def smallest(self) -> Point:
        return self.own[0]


class Explainer:
    """`outputs` are the names of the tensors, beside the first input, whose sizes a rule may use."""

    def __init__(self, space: Space, trials: Trials, outputs: Sequence[str] = ()) -> None:
        self._space, self._trials, self._random = space, trials, Random(0)
        self._features, self._tests_left = list(_features(space, outputs)), _MAX_TESTS
        self._known_facts: dict[Point, Facts] = {}
        self._rules: list[Rule] = []

    def failures(self) -> list[Failure]:
        """Every failing case is in at least one of them."""
        trials = self._trials
        if len(trials.passing) < _LEAST_SUPPORT:
            self._try_round_shapes()
        while (left := self._unexplained()) and len(self._rules) < _MAX_RULES:
            seed = shrunk(self._space, left[0], self._conditions(), trials.fails)
            if not (trials.passing and (rule := self._tested_rule(seed))):
                break
            self._rules.append(rule)
        for rule in list(self._rules):
            self._simplify(rule)
        for rule in list(self._rules):
            self._widen(rule)
        if (left := self._unexplained()) and (shared := self._shared_rule(trials.failing)):
            return [self._failure(shared, trials.failing)]
        failures = [self._failure(rule, self._meeting(rule, trials.failing)) for rule in self._rules]
        return [*failures, self._failure(self._shared_rule(left), left)] if left else failures

    def _conditions(self) -> list[str]:
        """The user's, and the opposite of each rule so far, so that one fault is not taken for another."""
        return [*self._space.conditions, *(rule.opposite for rule in self._rules)]

    def _unexplained(self, but_by: Rule | None = None) -> list[Point]:
        return self._outside([each for each in self._rules if each is not but_by], self._trials.failing)

    def _outside(self, rules: Sequence[Rule], points: Sequence[Point]) -> list[Point]:
        return [point for point in points if not any(rule.holds(self._facts(point)) for rule in rules)]

    def _simplify(self, rule: Rule) -> None:
        """An early rule may have been bent to take in cases that later ones explain."""
        own = [self._facts(point) for point in self._meeting(rule, self._unexplained(but_by=rule))]
        if not own:
            self._rules.remove(rule)
            return
        other = exact_rule(self._features, own[0], own, list(map(self._facts, self._trials.passing)))
        if other and other.cost < rule.cost and len(other.clauses) >= len(rule.clauses) and all(map(other.holds, own)):
            self._rules[self._rules.index(rule)] = other

    def _widen(self, rule: Rule) -> None:
        """A few cases that pass by luck can split one fault into long rules. One short rule then tells it better."""
        if rule not in self._rules or len(rule.clauses) < _LONG:
            return
        choices, failing, left = [self._rules], self._trials.failing, len(self._unexplained())
        for wider in map(Rule, combinations(rule.clauses, len(rule.clauses) - 1)):
            rules = [wider if each is rule else each for each in self._rules]
            for spare in [each for each in rules if each is not wider]:
                rest = [each for each in rules if each is not spare]
                rules = rest if self._outside(rest, failing) == self._outside(rules, failing) else rules
            if len(rules) < len(self._rules) or len(self._outside(rules, failing)) < left:
                choices.append(rules)
        self._rules = min(choices, key=self._length)

    def _length(self, rules: Sequence[Rule]) -> float:
        """What it takes to describe the results by those rules, with the cases that they get wrong."""
        passing, left = self._trials.passing, self._outside(rules, self._trials.failing)
        exceptions = len(passing) - len(self._outside(rules, passing))
        return sum(each.cost for each in rules) + _EXCEPTION_COST * exceptions + len(left)

    def _tested_rule(self, seed: Point) -> Rule | None:
        """A rule for `seed` that still stands after new cases on both sides of it."""
        rule = self._guess(seed)
        for _ in range(_MAX_GUESSES):
            if rule is None:
                return None
            could_test = self._tests_left > 0 and not self._trials.is_spent
            found_more = self._test(rule) if could_test else True
            before, rule = rule, self._guess(seed)
            if rule and rule.text == before.text:
                is_supported = len(self._meeting(rule, self._unexplained())) >= _LEAST_SUPPORT or not found_more
                return rule if is_supported and (could_test or len(rule.clauses) == 1) else None
        return None

    def _guess(self, seed: Point) -> Rule | None:
        failing, passing = (list(map(self._facts, each)) for each in (self._unexplained(), self._trials.passing))
        return exact_rule(self._features, self._facts(seed), failing, passing)

    def _test(self, rule: Rule) -> bool:
        """Runs the cases that are likeliest to refute the rule. Tells whether any new one met it."""
        texts, examples = [each.text for each in rule.clauses], self._meeting(rule, self._unexplained())
        anywhere = [random_case(self._space, self._random) for _ in range(2 * _INSIDE)]
        passing = self._random.sample(self._trials.passing, min(len(self._trials.passing), _INSIDE // 2))
        inside = self._run_near([*passing, *anywhere], texts, _INSIDE)
        for clause in rule.clauses:
            others = [text for text in texts if text != clause.text]
            self._run_near([*examples[-1:], *anywhere[::-1]], [*others, clause.opposite], _OUTSIDE)
        return inside > 0

    def _run_near(self, starts: Sequence[Point], conditions: Sequence[str], count: int) -> int:
        steering = Steering(self._space, [*self._conditions(), *conditions], self._random)
        new = (point for point in map(steering.nearest, starts) if point and not self._trials.has_tried(point))
        before = self._tests_left
        for point in islice(new, count):
            self._trials.fails(point)
            self._tests_left -= 1
        return before - self._tests_left

    def _try_round_shapes(self) -> None:
        """A kernel that fails nearly everywhere may have been written for multiples of some power of two."""
        space, axes = self._space, self._space.type.axis_names
        shapes = [{axis: 1 if axes[axis] == "n" else size for axis in space.free_axes} for size in (8, 16, 32, 64)]
        starts = [space.moved(space.own, sizes) for sizes in shapes]
        self._run_near(starts, [], len(starts))
        if len(self._trials.passing) < _LEAST_SUPPORT:  # It may be the outputs' sizes that matter.
            sizes = [each.text for each in self._features if each.kind == "size" and not each.text.endswith(".n")]
            for name in sizes:
                self._run_near(starts, [f"{name} % 8 == 0"], _OUTSIDE)

    def _shared_rule(self, failing: Sequence[Point]) -> Rule | None:
        """For failures that come and go, as those that depend on the values: what they need, if not all it takes."""
        if len(failing) < 2 * _LEAST_SUPPORT:
            return None
        return shared_rule(self._features, *(list(map(self._facts, each)) for each in (failing, self._trials.passing)))

    def _failure(self, rule: Rule | None, failing: Sequence[Point]) -> Failure:
        alone = self._meeting(rule, self._unexplained(but_by=rule)) if rule and rule in self._rules else []
        passed = len(self._meeting(rule, self._trials.passing)) if rule else 0
        return Failure(rule, alone or failing, len(failing), passed)

    def _meeting(self, rule: Rule, points: Sequence[Point]) -> list[Point]:
        return [point for point in points if rule.holds(self._facts(point))]

    def _facts(self, point: Point) -> Facts:
        if point not in self._known_facts:
            scope = self._space.scopes[point]
            self._known_facts[point] = {each.text: evaluate(each.text, scope) for each in self._features}
        return self._known_facts[point]


def _features(space: Space, outputs: Sequence[str]) -> Iterator[Feature]:
    name, axes = space.name, [axis for axis in "nchw" if axis in space.type.axis_names]
    # A filter's sizes are named as they are written, whichever of them fills the lanes.
    yield from (Feature(f"{name}.{axis}", "size") for axis in ("nchw" if space.type.filter else axes))
    yield from (Feature(variable, "variable") for variable in space.variables)
    for output in outputs[:2]:
        yield from (Feature(f"{output}.{axis}", "size", 0.6) for axis in "nchw" if output != name)
    if "h" in axes and "w" in axes:
        yield Feature(f"{name}.h * {name}.w", "product", 1)
    yield Feature(f"{name}.size", "product", 0.8 if len(axes) > 1 else -0.05)
