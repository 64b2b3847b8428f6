"""`rounding` is named for right arithmetic in another order, and never for a fault."""

import re

import numpy as np
import pytest
from helpers import cli, normal

from clgpu_ops import compare


def running_sum(x):
    return np.cumsum(x, axis=1, dtype=x.dtype)[:, -1]


def kinds(actual, expected, **tolerance):
    found = compare(actual, expected, **tolerance).to_dict()
    assert not found["ok"]
    return [each["kind"] for each in found["patterns"]]


def test_a_right_sum_still_fails_and_is_told_what_would_pass(folder):
    x = normal(512, 1152)
    np.save("a.npy", running_sum(x)), np.save("e.npy", x.sum(1))
    for command in (("compare", "a.npy", "e.npy"), ("scale", "a.npy", "--expect", "e.npy")):
        result = cli(*command)
        assert (result.status, "rounding: " in result.out) == (1, True)
        cli(*command, "--atol", re.search(r"--atol (\S+)", result.out)[1]).succeeds()


@pytest.mark.parametrize("size", [1e-3, 1, 1e4])
@pytest.mark.parametrize("shape", [(512, 1152), (32, 20000), (20000, 64)], ids=str)
@pytest.mark.parametrize("positive", [False, True])
def test_sums(shape, size, positive):
    x = size * (np.abs(normal(*shape)) if positive else normal(*shape))
    right, e = running_sum(x), x.sum(1, np.float64)
    assert kinds(right, e, atol=0) == kinds(right, e.astype(np.float32), atol=0) == ["rounding"]
    short = running_sum(x[:, :-1])
    one_row_short = np.where(np.arange(len(x)) == np.abs(x[:, -1]).argmax(), short, right)
    with_a_nan = np.where(np.arange(len(x)) == 3, np.float32("nan"), right)
    for wrong in (short, one_row_short, with_a_nan, right * np.float32(1.00002)):
        assert "rounding" not in kinds(wrong, e, atol=0)


def test_a_huge_value_hides_no_fault():
    x = normal(512, 1152)
    x[:20] *= 1e7
    assert "rounding" not in kinds(running_sum(x[:, :-1]), x.sum(1))


@pytest.mark.parametrize("terms", [27, 1152, 50000])
def test_a_term_short_in_half(terms):
    x = normal(64, terms)
    assert "rounding" not in kinds(x[:, :-1].sum(1).astype(np.float16), x.sum(1))


def test_a_short_sum_in_half():
    x = normal(512, 27).astype(np.float16)
    assert kinds(running_sum(x), x.sum(1, np.float32)) == ["rounding"]


def test_the_last_place_of_a_few_elements():
    e = normal(99)
    a = e.copy()
    a[5] = np.nextafter(e[5], np.float32(9))
    assert kinds(a, e, atol=0) == ["rounding"]
    assert kinds(np.int32([2**30 + 1]), np.float32([2**30]), atol=0) == []
