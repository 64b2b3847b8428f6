"""Integers and longdouble are compared with no digit lost."""

import numpy as np
import pytest
from helpers import cli
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from clgpu_ops import compare

BIG = 2**62
WIDE_LONGDOUBLE = pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="longdouble is float64 here")


def outcome(actual, expected, **tolerance):
    return compare(actual, expected, **tolerance).to_dict()


def patterns(actual, expected, **tolerance):
    return {each["kind"]: each["message"] for each in outcome(actual, expected, **tolerance)["patterns"]}


@pytest.mark.parametrize("dtype", ["i8", ">u8", "f8", "f4", pytest.param("g", marks=WIDE_LONGDOUBLE)])
def test_a_small_error_in_a_large_integer(folder, dtype):
    a, e = np.int64([BIG + 500, 3]), np.array([BIG, 3], dtype)
    for sides in ((a, e), (e, a)):
        found = outcome(*sides, atol=1)
        assert (found["mismatches"], found["max_abs_error"], found["patterns"]) == (1, 500, [])
        assert {found["worst"][0]["actual"], found["worst"][0]["expected"]} == {BIG, BIG + 500}
        assert [outcome(*sides, atol=atol)["ok"] for atol in (499, 500)] == [False, True]
        assert [outcome(*sides, rtol=rtol)["ok"] for rtol in (1e-16, 1.1e-16)] == [False, True]
    np.save("a.npy", a), np.save("e.npy", e)
    result = cli("compare", "a.npy", "e.npy", "--atol", 1)
    assert (result.status, "absolute 500," in result.out, f"{BIG + 500}  {BIG}" in result.out) == (1, True, True)


@given(st.integers(0, 2**64 - 1), st.integers(-(2**63), 2**63 - 1))
def test_any_two_integers(a, e):
    error, sides = abs(a - e), (np.uint64([a]), np.int64([e]))
    found = outcome(*sides)
    assert (found["ok"], found["max_abs_error"], found["max_ulp_error"]) == (a == e, error, error)
    assert outcome(*sides, ulp=error)["ok"]
    assert outcome(*sides, ulp=max(error - 1, 0))["ok"] == (a == e)
    assert outcome(*sides, atol=float(error))["ok"] == (error <= float(error))


def test_the_extremes():
    found = outcome(np.uint64([2**64 - 2, 2**64 - 1]), np.int64([-(2**63)] * 2))
    assert (found["max_abs_error"], found["worst"][0]["index"]) == (2**64 - 1 + 2**63, [1])
    assert outcome(np.uint64([2**64 - 1]), np.float64([2**64]), atol=0)["max_abs_error"] == 1
    assert [outcome(np.int64([BIG + BIG // 2 + more]), np.int64([BIG]), rtol=0.5)["ok"] for more in (0, 1)] == [1, 0]
    found = outcome(np.int64([BIG + 1, BIG + 1, 5, -1]), np.float64([np.nan, 0, np.inf, -1 - 2**-52]), atol=0)
    assert (found["mismatches"], found["max_abs_error"]) == (4, BIG + 1)
    assert not outcome(np.int8([1]), np.int8([2]), atol=1 - 1e-9)["ok"]


@WIDE_LONGDOUBLE
def test_longdouble():
    one, huge = np.ones(1, np.longdouble), np.array(["1e400"], np.longdouble)
    assert outcome(one + 2.0**-60, one, atol=0)["max_abs_error"] == 2.0**-60
    found = outcome(2 * huge, huge)
    assert (found["ok"], found["worst"][0]["expected"]) == (False, "1e+400")
    assert outcome(huge, huge)["ok"]


def test_patterns_in_large_integers():
    random = np.random.default_rng(0)
    e = BIG + random.integers(0, 400, (2, 5, 6, 6))
    assert list(patterns(e + 500, e, atol=1)) == ["affine"]
    assert "expected + 1234567." in patterns(e + 1234567, e)["affine"]
    assert list(patterns(np.roll(e, 1, 2), e)) == ["shifted"]
    assert list(patterns(e.swapaxes(2, 3), e)) == ["permuted"]
    assert patterns(e + random.integers(490, 510, e.shape), e) == {}


def test_the_heat_map_is_that_of_small_integers(folder):
    maps = []
    for base in (0, BIG):
        np.save("a.npy", base + np.int64([0, 1, 20, 500])), np.save("e.npy", np.full(4, base))
        assert cli("compare", "a.npy", "e.npy", "--atol", 1, "--heatmap", "map.png").status == 1
        maps.append(np.asarray(Image.open("map.png")))
    np.testing.assert_array_equal(*maps)


def test_no_units_in_the_last_place_means_equal():
    assert not compare(np.int32([2**24 + 1]), np.float32([2**24]), ulp=0)
    assert compare(np.int32([2**24]), np.float32([2**24]), ulp=0)
