"""Finds a short condition that failing cases meet and passing ones do not, such as `x.c % 4 != 0`."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

from clgpu_ops.kernels.expressions import Number

Facts = Mapping[str, Number]  # The value of each feature in one case.

_SIGNS = {
    "==": (operator.eq, "!="),
    "!=": (operator.ne, "=="),
    ">": (operator.gt, "<="),
    "<": (operator.lt, ">="),
}
_MODULI = {4: 0.0, 2: 0.1, 8: 0.2, 16: 0.3, 32: 0.4, 64: 0.5, 3: 1.0}  # Each with how far-fetched it is.
_MAX_CLAUSES, _BEAM = 3, 120


class Feature(NamedTuple):
    """Arithmetic that a rule may test. Among equal rules, the one of the lowest cost is told."""

    text: str
    kind: Literal["size", "variable", "product"]
    cost: float = 0


class Clause(NamedTuple):
    text: str
    opposite: str
    cost: float
    holds: Callable[[Facts], bool]


class Rule(NamedTuple):
    """Clauses that all hold."""

    clauses: tuple[Clause, ...]

    @property
    def text(self) -> str:
        return " and ".join(each.text for each in self.clauses)

    @property
    def opposite(self) -> str:
        return " or ".join(each.opposite for each in self.clauses)

    @property
    def cost(self) -> float:
        return sum(each.cost for each in self.clauses)

    def holds(self, facts: Facts) -> bool:
        return all(each.holds(facts) for each in self.clauses)


class _Candidate(NamedTuple):
    clauses: tuple[int, ...]
    failing: int  # A bit for each case that meets the clauses.
    passing: int
    cost: float


def exact_rule(
    features: Sequence[Feature], seed: Facts, failing: Sequence[Facts], passing: Sequence[Facts]
) -> Rule | None:
    """The rule that holds for `seed` and for no passing case, and takes in most failing cases for its length."""
    clauses = list(_clauses(features, seed, [*failing, *passing]))
    exact = [each for each in _candidates(clauses, failing, passing) if not each.passing]
    best = max(exact, key=lambda each: each.failing.bit_count() - each.cost, default=None)
    return Rule(tuple(clauses[index] for index in best.clauses)) if best else None


def shared_rule(features: Sequence[Feature], failing: Sequence[Facts], passing: Sequence[Facts]) -> Rule | None:
    """The rule that holds for every failing case, and for as few passing ones as it can: less than half."""
    clauses = [each for each in _clauses(features, failing[0], [*failing, *passing]) if all(map(each.holds, failing))]
    telling = [each for each in _candidates(clauses, failing, passing) if 2 * each.passing.bit_count() < len(passing)]
    best = min(telling, key=lambda each: each.passing.bit_count() + 3 * each.cost, default=None)
    return Rule(tuple(clauses[index] for index in best.clauses)) if best else None


def _candidates(clauses: Sequence[Clause], failing: Sequence[Facts], passing: Sequence[Facts]) -> Iterator[_Candidate]:
    """A beam search: every clause, and then the most promising rules with one clause more."""
    cheapest: dict[tuple[int, int], _Candidate] = {}
    for index, clause in sorted(enumerate(clauses), key=lambda pair: pair[1].cost):
        bits = _bits(clause, failing), _bits(clause, passing)
        if bits[1].bit_count() < len(passing):
            cheapest.setdefault(bits, _Candidate((index,), *bits, clause.cost))
    level = singles = list(cheapest.values())
    for _ in range(_MAX_CLAUSES - 1):
        yield from level
        unfinished = sorted((each for each in level if each.passing), key=_promise, reverse=True)[:_BEAM]
        longer = {
            (both := tuple(sorted(rule.clauses + more.clauses))): _Candidate(
                both, rule.failing & more.failing, rule.passing & more.passing, rule.cost + more.cost
            )
            for rule in unfinished
            for more in singles
            if rule.passing & ~more.passing
        }
        level = list(longer.values())
    yield from level


def _promise(rule: _Candidate) -> float:
    return rule.failing.bit_count() - rule.passing.bit_count() / 2 - rule.cost


def _bits(clause: Clause, cases: Sequence[Facts]) -> int:
    return sum(1 << index for index, facts in enumerate(cases) if clause.holds(facts))


def _clauses(features: Sequence[Feature], seed: Facts, cases: Sequence[Facts]) -> Iterator[Clause]:
    """Every simple test that `seed` meets."""
    for feature in features:
        name, value, cost = feature.text, seed[feature.text], 1 + feature.cost
        seen, is_variable = sorted({facts[name] for facts in cases}), feature.kind == "variable"
        if feature.kind != "product":
            yield _compared(name, "==", value, cost + (0 if is_variable else 0.3 if value == 1 else 0.8))
        for other in sorted(seen, key=lambda other: abs(other - value))[1:25]:
            if other < value:
                more = -0.05 if other == 0 else 0.1 if other == 1 or is_variable else 0.5  # P > 0 before P == 1.
                clause = _compared(name, ">", other, cost + more)
                yield clause._replace(opposite=f"{name} == 1") if other == 1 and not is_variable else clause
            else:
                yield _compared(name, "<", other, cost + (0.1 if is_variable else 0.7))
            if feature.kind != "product":
                yield _compared(name, "!=", other, cost + (0.2 if is_variable else 1.5))
        for modulus, more in _MODULI.items() if all(isinstance(each, int) for each in seen) else ():
            yield _remainder(name, modulus, "!=" if value % modulus else "==", 0, cost + 0.4 + more)
            if value % modulus and modulus in (4, 8):
                yield _remainder(name, modulus, "==", value % modulus, cost + 1.2 + more)
    for one, two in combinations(
        [each for each in features if each.kind != "product" and not each.text.endswith(".n")], 2
    ):
        for sign, (test, _) in _SIGNS.items():
            if test(seed[one.text], seed[two.text]):
                yield _related(one.text, sign, two.text, 2 + one.cost + two.cost + 0.1 * (sign != "!="))


def _compared(name: str, sign: str, value: Number, cost: float) -> Clause:
    test, opposite = _SIGNS[sign]
    return Clause(f"{name} {sign} {value}", f"{name} {opposite} {value}", cost, lambda facts: test(facts[name], value))


def _remainder(name: str, modulus: int, sign: str, value: Number, cost: float) -> Clause:
    clause, test = _compared(f"{name} % {modulus}", sign, value, cost), _SIGNS[sign][0]
    return clause._replace(holds=lambda facts: test(facts[name] % modulus, value))


def _related(one: str, sign: str, two: str, cost: float) -> Clause:
    test, opposite = _SIGNS[sign]
    return Clause(f"{one} {sign} {two}", f"{one} {opposite} {two}", cost, lambda facts: test(facts[one], facts[two]))
