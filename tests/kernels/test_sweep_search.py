"""The search behind a sweep, with a condition in place of a kernel's fault. It needs no device."""

from itertools import combinations, product

import pytest
from helpers import full

from clgpu_ops.errors import InputError, KernelFault
from clgpu_ops.kernels.expressions import check_condition, conjuncts, evaluate, holds
from clgpu_ops.kernels.sweep import trials
from clgpu_ops.kernels.sweep.explaining import Explainer
from clgpu_ops.kernels.sweep.search import Search
from clgpu_ops.kernels.sweep.space import Space
from clgpu_ops.kernels.tensors import size_names
from clgpu_ops.tensors.types import TensorType

WINDOW = {"K": [3, 1, 5], "S": [1, 2], "P": [0, 1, 2]}
SMALL_WINDOW = {"K": [3, 1], "S": [1, 2], "P": [0, 1]}
SCOPE = {"x.c": 6, "in.w": 3, "K": 0}


def space_of(where=None, variables=None, shape=(1, 4, 8, 8)):
    """The cases of a window that slides over x to give y."""

    def bind(point):
        named = dict(zip(variables or {}, point.values, strict=True))
        size, stride, pad = named.get("K", 1), named.get("S", 1), named.get("P", 0)
        out = (*point.shape[:2], *((each + 2 * pad - size) // stride + 1 for each in point.shape[2:]))
        if min(out) < 1:
            raise InputError("the window does not fit.")
        return {**size_names("y", TensorType(out)), **named}

    return Space("x", TensorType(shape), variables or {}, conjuncts(where) if where else [], bind)


def swept(fault, space):
    search = Search(space, lambda point: not holds(fault, space.scopes[point]))
    search.run()
    return search.trials, Explainer(space, search.trials, ["y"]).failures()


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("x.c % 4 != 0 and in.w in (1, 3)", True),
        ("x.c not in (6) or not in.w == 3", False),
        ("1 < in.w < x.c <= 6", True),
        ("x.c>6||!K&&in.w>=3", True),
        ("!x.c == 1", False),  # As in C, it is (!x.c) == 1.
        ("x.c % K == 0", False),
        ("K == 0 or x.c % K == 0", True),
    ],
)
def test_conditions(condition, expected):
    check_condition(condition, SCOPE)
    assert holds(condition, SCOPE) == all(holds(each, SCOPE) for each in conjuncts(condition)) == expected


@pytest.mark.parametrize(
    "text", ["", "K = 0", "K == 0, x.c > 1", "K & 1", "x.c << 1", "~K", "1 or z", "1 or f(K)", "K<"]
)
def test_bad_conditions_are_refused_in_every_part(text):
    with pytest.raises(InputError, match=r"not a condition|not a known number"):
        check_condition(text, SCOPE)


@pytest.mark.parametrize("text", ["1 < 2", "!1", "not 1", "1 and 2"])
def test_arithmetic_takes_no_condition(text):
    with pytest.raises(InputError, match="not arithmetic"):
        evaluate(text, {})


@pytest.mark.parametrize(
    "where",
    [
        "x.c % 16 == 0 and x.w == x.h",
        full("x.h == x.w && x.w > 100"),
        "x.n == 1 and x.c == 64",
        "y.w % 16 == 0",
        full("(x.c == 64 and x.h == 56) or (x.c == 128 and x.h == 28)"),
        "x.w > K",
    ],
)
def test_hard_conditions_get_the_full_number_and_every_pair_of_values(where):
    space = space_of(where, WINDOW)
    cases = Search(space, None).planned
    assert len(set(cases)) == 40
    assert all(holds(where, space.scopes[each]) for each in cases)
    for one, two in combinations(range(3), 2):
        pairs = product(*(list(WINDOW.values())[index] for index in (one, two)))
        assert {(each.values[one], each.values[two]) for each in cases} == set(pairs)


def test_every_value_runs_however_many_there_are():
    assert {each.values for each in Search(space_of(None, {"Q": range(150)}), None).planned} == {
        (q,) for q in range(150)
    }


@pytest.mark.full
def test_where_cases_are_few_all_are_found():
    cases = Search(space_of("x.size <= 4", shape=(9, 9, 9)), None).planned
    assert {each.shape for each in cases} == {(a, b, c) for a, b, c in product(range(1, 5), repeat=3) if a * b * c <= 4}


def test_a_condition_on_the_first_input_costs_no_binding():
    space = space_of("x.c % 32 == 0")
    planned = Search(space, None).planned
    assert set(space.scopes) == {space.own, *planned}


@pytest.mark.parametrize(
    "faults",
    [
        full(["x.h != x.w"]),
        full(["x.w > 11"]),
        ["y.w % 4 != 0"],
        full(["x.c % 32 != 0"]),
        ["x.n > 1 and P > 0"],
        ["x.n > 1", "x.c % 4 != 0"],
        full(["S == 2 and P == 1", "x.n > 1"]),
    ],
)
def test_each_fault_is_named(faults):
    results, failures = swept(" or ".join(faults), space := space_of(None, WINDOW))
    assert sorted(each.rule.text for each in failures) == sorted(faults)
    for each in failures:
        assert [fault for fault in faults if holds(fault, space.scopes[each.smallest])] == [each.rule.text]
        assert all(holds(each.rule.opposite, space.scopes[point]) for point in results.passing)


@pytest.mark.full
def test_a_few_lucky_passes_do_not_split_a_fault():
    fault = "x.c > 4 and P > 0"
    results, (failure,) = swept(
        f"{fault} and not (K == 1 and S == 2 and x.h == 1)", space := space_of(None, SMALL_WINDOW)
    )
    lucky = [point for point in results.passing if holds(fault, space.scopes[point])]
    assert (failure.rule.text, failure.failed, failure.passed) == (fault, len(results.failing), len(lucky))
    assert lucky


def test_faults_are_told_apart_even_if_every_first_case_has_one():
    _, failures = swept("y.w % 4 != 0 or x.c % 4 != 0", space_of(None, SMALL_WINDOW))
    assert sorted(each.rule.text for each in failures) == ["x.c % 4 != 0", "y.w % 4 != 0"]


@pytest.mark.full
def test_no_rule_is_made_up_for_failures_that_follow_none():
    noise = "(x.n * 7 + x.c * 13 + x.h * x.h * 5 + x.w * x.c * 3) % 11"
    assert [each.rule for each in swept(f"{noise} < 3", space_of())[1]] == [None]
    (failure,) = swept(f"x.n > 1 and {noise} < 7", space_of())[1]
    assert (failure.rule.text, failure.passed > 0) == ("x.n > 1", True)


@pytest.mark.parametrize(
    ("where", "fault", "smallest"),
    [
        full("x.h == x.w and x.w > 100", "x.w > 105", "1x1x106x106 with K=1, S=1, P=0"),
        ("x.c % 32 == 0 and P == K // 2", "x.c > 32 and K > 1", "1x64x1x1 with K=3, S=1, P=1"),
    ],
)
def test_a_failure_shrinks_within_the_conditions(where, fault, smallest):
    results, _ = swept(fault, space := space_of(where, WINDOW))
    assert space.show(results.failing[0]) == smallest
    assert all(holds(where, space.scopes[each]) for each in results.results)


@pytest.mark.parametrize(("seconds", "crashes"), [(30, trials.MAX_CRASHES), (1e-9, 2)])
def test_crashes_end_a_sweep(monkeypatch, seconds, crashes):
    def crash(point):
        raise KernelFault("it crashed")

    monkeypatch.setattr(trials, "MAX_CRASH_SECONDS", seconds)
    search = Search(space := space_of(), crash)
    search.run()
    (failure,) = Explainer(space, search.trials).failures()
    assert (failure.failed, failure.rule, search.trials.was_cut_short) == (crashes, None, True)
