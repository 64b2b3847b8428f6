"""`lanes` and `zeros` are named where they are planted, and random errors get no pattern."""

from itertools import combinations

import numpy as np
import pytest
from helpers import cli, normal
from planting import ORDERS, cases, in_order, patterns, values

from clgpu_ops import compare


@cases((2, 5, 6, 7), (1, 4, 8, 8), (13, 6, 9), (2, 2, 8, 5, 6), (2, 6, 7, 9), (1, 35, 17, 19))
class TestPlanted:
    @pytest.fixture
    def e(self, shape, dtype):
        return values(shape, dtype)

    @pytest.fixture
    def found(self, e, order):
        return lambda a, e=e: patterns(in_order(a, order), in_order(e, order), order)

    def test_lanes(self, e, found):
        for lanes in [*combinations(range(4), 2), *combinations(range(4), 3)][e.shape[-1] % 3 :: 3]:
            wrong = np.isin(np.arange(e.shape[-3]) % 4, lanes)[:, None, None]
            ((kind, message),) = found(np.where(wrong, values(e.shape, e.dtype, seed=1), e)).items()
            assert (kind, f".{''.join('xyzw'[lane] for lane in lanes)} " in message) == ("lanes", True)

    def test_zeros(self, e, found):
        a = e.copy()
        a[..., 2:4, 1:5] = 0
        assert "in all of h 2 to 3, w 1 to 4." in found(a)["zeros"]
        assert "all of actual" in found(np.zeros_like(e))["zeros"]
        assert "scattered" in found(np.where(normal(*e.shape, seed=1) > 1, 0, e))["zeros"]

    def test_zeros_in_two_lanes(self, e, found):
        named = found(np.where(np.arange(e.shape[-3])[:, None, None] % 2, 0, e))
        assert (list(named), "in those lanes" in named["zeros"]) == (["lanes", "zeros"], True)


def test_lanes_need_a_right_lane_and_enough_elements():
    assert patterns(normal(2, 2, 5, 5, seed=1), normal(2, 2, 5, 5)) == {}
    e = normal(1, 3, 5, 5)
    assert list(patterns(e * np.float32([2, 3, 1])[:, None, None], e)) == ["lanes"]
    e = normal(1, 4, 1, 1)
    assert patterns(e * np.float32([2, 3, 5, 1])[:, None, None], e) == {}


def test_lanes_are_not_named_beside_an_exact_pattern():
    e = normal(1, 8, 5, 5) * (np.arange(8) % 4 < 2)[:, None, None]
    assert list(patterns(e * 2, e)) == ["affine"]


@pytest.mark.parametrize("shape", [(10,), (7, 9), (2, 5, 3, 7), (3, 200, 301)], ids=str)
def test_a_tail_of_zeros(shape):
    e = normal(*shape)
    a, first = e.copy(), e.size * 3 // 5 + 1
    a.reshape(-1)[first:] = -0.0
    assert f"the last {e.size - first:,} elements in flat order, from {first:,} on" in patterns(a, e)["zeros"]


def test_zeros_come_after_the_place_that_they_fill():
    e = normal(3, 2, 6, 5, 7)
    a = e.copy()
    a[:, :, 4:] = 0
    assert list(patterns(a, e)) == ["last-channel-block", "zeros"]
    a = e.copy()
    a[1] = 0
    assert "all of n (axis 0) 1." in patterns(a, e)["zeros"]
    assert "in that border" in patterns(np.pad(e[..., 1:-1], [(0, 0)] * 4 + [(1, 1)]), e)["zeros"]


def test_zeros_say_which_values_were_lost():
    e = normal(2, 5, 6, 7)
    assert "only where the expected value is negative" in patterns(np.maximum(e, 0), e)["zeros"]
    assert "only where the expected value is positive" in patterns(np.minimum(e, 0), e)["zeros"]
    e[:, :, ::2, ::3] = 1e-40
    assert "tiny (up to 1e-40)" in patterns(np.where(e == e[0, 0, 0, 0], 0, e), e, atol=0)["zeros"]


@pytest.mark.parametrize("e", [np.maximum(normal(2, 5, 6, 7), 0), normal(2, 5, 6, 7) > 0, np.ones((2, 5, 6, 7))])
def test_a_region_of_zeros_counts_where_zeros_are_common(e):
    a = e.copy()
    a[:, 1:3, 2:5] = 0
    assert "c 1 to 2, h 2 to 4" in patterns(a, e)["zeros"]


def test_weak_evidence_of_zeros():
    e = normal(2, 5, 6, 7)
    a = e.copy()
    a[1, 2, 3, 4] = 0
    assert patterns(a, e) == {}
    a[0, :, 2:4], a[1, 1, 1, 1] = 0, 1e-30
    assert patterns(a, e) == {}


def with_errors(kind, shape, random):
    """An actual and an expected tensor that differ at random."""
    x, y = random.standard_normal((2, *shape), np.float32)
    hit = random.random(shape) < random.choice([0.003, 0.02, 0.1, 0.5, 1])
    if kind == "smooth":
        x = np.arange(x.size, dtype=np.float32).reshape(shape) / 7
    a = np.where(hit, x + y * random.choice([0.1, 1, 3]), x).astype(np.float32)
    forms = {
        "smooth": lambda v: v,
        "float16": lambda v: v.astype(np.float16),
        "relu": lambda v: np.maximum(v, 0),
        "sparse": lambda v: np.maximum(v - 1.5, 0),
        "small integers": lambda v: np.rint(v).astype(np.int8),
        "mask": lambda v: v > -1,
        "picture": lambda v: np.clip(v * 60 + 90, 0, 255).astype(np.uint8),
    }
    return (y, x) if kind == "unrelated" else (forms[kind](a), forms[kind](x))


@pytest.mark.parametrize(
    "kind", ["unrelated", "smooth", "float16", "relu", "sparse", "small integers", "mask", "picture"]
)
def test_random_errors_get_none_of_these_patterns(kind):
    random = np.random.default_rng(0)
    for case in range(6):
        shape = tuple(random.integers([1, 1, 2, 3], [4, 14, 9, 9]))[case % 3 :]
        a, e = with_errors(kind, shape, random)
        named = {each["kind"] for each in compare(a, e, order=ORDERS[case % 2]).patterns}
        assert not named & {"lanes", "zeros", "channel-order", "packed", "half-texel"}, case


@pytest.mark.parametrize("shape", [(6, 12), (3, 12, 5), (2, 12, 2, 3, 2)], ids=str)
def test_lanes_follow_a_frameworks_axes(folder, shape):
    e = normal(*shape)
    a = e.copy()
    a[:, 1::4], a[:, 3::4] = 0, 0
    assert list(patterns(a, e, format="mnn"))[:2] == ["lanes", "zeros"]
    np.save("a.npy", a)
    np.save("e.npy", e)
    report = cli("compare", "a.npy", "e.npy", "--format", "mnn", "--heatmap", "map.png", "--json").json
    assert report["heatmap"] == "map.png"
    assert all(each["texel"]["lane"] == each["index"][1] % 4 for each in report["worst"])


def test_a_filters_axes_go_by_their_own_names():
    e = normal(8, 8, 3, 3)
    later_inputs, two_lanes = e.copy(), e.copy()
    later_inputs[:, 2:] = 0
    two_lanes[2::4], two_lanes[3::4] = 7, 9
    ((kind, message),) = patterns(later_inputs, e, format="mnn-filter").items()
    assert (kind, "in all of i 2 to 7" in message) == ("zeros", True)
    assert "(o % 4)" in patterns(two_lanes, e, format="mnn-filter")["lanes"]
