"""Tolerances, figures, and each pattern planted at many shapes."""

import tracemalloc
from itertools import permutations

import numpy as np
import pytest
from helpers import FORMATS, ar, assert_same, cli, clops, normal
from PIL import Image

from clgpu_ops import Scale, compare
from clgpu_ops.checks.compare import compare as check
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.tensors.packing import pack, unpack
from clgpu_ops.tensors.types import TensorType

pytestmark = pytest.mark.usefixtures("folder")

SHAPES = [(2, 5, 3, 7), (3, 6, 4, 4), (2, 7, 9, 5), (4, 13, 6, 3), (2, 35, 17, 19), (2, 9, 150, 131)]


def outcome(actual, expected, order="nchw", **tolerance):
    return compare(actual, expected, order=order, **tolerance).to_dict()


def patterns(actual, expected, order="nchw", **tolerance):
    return {each["kind"]: each["message"] for each in outcome(actual, expected, order, **tolerance)["patterns"]}


def spoiled(e, *regions):
    a = e.copy()
    for region in regions:
        a[region] = normal(*e.shape, seed=9)[region] + 9
    return a


def truncated(e):
    return (e.view(np.uint32) & 0xFFFFE000).view(np.float32).astype(np.float16).astype(np.float32)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("order", ["nchw", "nhwc"])
class TestPlanted:
    @pytest.fixture
    def e(self, shape):
        return normal(*shape)

    @pytest.fixture
    def found(self, e, order):
        axes = (0, 1, 2, 3) if order == "nchw" else (0, 2, 3, 1)
        return lambda a, e=e: patterns(a.transpose(axes), e.transpose(axes), order)

    def test_last_channel_block(self, e, found):
        assert list(found(spoiled(e, np.s_[:, e.shape[1] // 4 * 4 :]))) == ["last-channel-block"]

    def test_lane(self, e, found):
        for lane in range(4):
            ((kind, message),) = found(spoiled(e, np.s_[:, lane::4])).items()
            assert (kind, f"lane {lane}" in message) == ("lane", True)

    def test_batch(self, e, found):
        assert list(found(np.broadcast_to(e[:1], e.shape))) == ["batch"]

    def test_border(self, e, found):
        sides = np.s_[..., 0, :], np.s_[..., -1, :], np.s_[..., 0], np.s_[..., -1]
        assert list(found(spoiled(e, *sides))) == ["border"]
        for side, name in zip(sides, ["(top row)", "(bottom row)", "(left column)", "(right column)"], strict=True):
            assert name in found(spoiled(e, side))["border"]
        assert found(spoiled(e, np.s_[..., 1, 1])) == {}

    def test_shifted(self, e, found):
        assert list(found(np.roll(e, 1, 2))) == ["shifted"]
        assert "1 row down" in found(np.roll(e, 1, 2))["shifted"]
        assert "1 column left" in found(np.pad(e[..., 1:], [(0, 0)] * 3 + [(0, 1)]))["shifted"]

    def test_affine(self, e, found):
        for a, words in [
            (e * 2, "* 2."),
            (e + 0.25, "expected + 0.25."),
            (e / 4 - 3, "* 0.25 - 3."),
            (e * 1.0004, "1.0004"),
        ]:
            ((kind, message),) = found(a).items()
            assert (kind, words in message) == ("affine", True)
        assert "affine" in found((e * 1.5).astype(np.float16))
        assert list(found(np.zeros_like(e))) == ["zeros"]

    def test_wrong_format(self, e, found):
        for packed, read in permutations(FORMATS, 2) if e.size < 9999 else [("nhwc4", "nhc4w4")]:
            spec = TensorType(e.shape, format=read)
            a = unpack(pack(e, TensorType(e.shape, format=packed)).reshape(*spec.image[::-1], 4), spec)
            if {packed, read} != {"nhwc4", "nhw-c4"}:  # Those two have the same bytes.
                message = found(a)["wrong-format"]
                assert message.index(packed) < message.rindex(read)

    def test_fp16_rounding(self, e, found):
        nearest, toward_zero = (
            found(e.astype(np.float16).astype(np.float32)),
            found(truncated(e + np.sign(e)), e + np.sign(e)),
        )
        assert list(nearest) == list(toward_zero) == ["fp16-rounding"]
        assert "toward zero" not in nearest["fp16-rounding"]
        assert "toward zero" in toward_zero["fp16-rounding"]

    def test_fp16_overflow(self, e, found):
        with np.errstate(over="ignore"):
            overflowed = (e * 50000).astype(np.float16)
        assert list(found(overflowed, e * 50000)) == ["fp16-overflow"]
        assert list(found(np.clip(overflowed, -65504, 65504), overflowed)) == ["fp16-overflow"]


@pytest.mark.parametrize("shape", [*SHAPES, (4, 4, 4, 4), (5, 3, 7), (6, 9)], ids=str)
def test_permuted(shape):
    e = normal(*shape)
    for perm in list(permutations(range(e.ndim)))[1 :: 1 if e.size < 9999 else 7]:
        words = f"transpose({','.join(map(str, perm))})"
        assert words in patterns(e.transpose(perm), e)["permuted"]
        assert "permuted" in patterns(e.transpose(perm).reshape(shape), e)
        assert "permuted" in patterns(e, e.transpose(perm).reshape(shape))


def test_random_errors_get_no_pattern():
    random = np.random.default_rng(0)
    for seed in range(400):
        e = normal(*random.integers([1, 1, 2, 2], [4, 14, 9, 9]), seed=seed)
        share, size = random.choice([0.01, 0.05, 0.3, 0.9, 1]), random.choice([1e-4, 0.01, 1])
        noise = (random.random(e.shape) < share) * random.standard_normal(e.shape) * size
        assert patterns((e + noise).astype(np.float32), e) == {}, seed


def test_an_offset_on_a_ramp_is_not_a_shift():
    assert list(patterns(ar(2, 5, 3, 7) + 1, ar(2, 5, 3, 7))) == ["affine"]


def test_figures():
    found = outcome(np.float32([1, 2.5, 0.001, np.nan, -4]), np.float32([1, 2, 0, 3, -4]))
    assert (found["ok"], found["mismatches"], found["max_abs_error"], found["max_rel_error"]) == (False, 3, 0.5, 0.25)
    assert found["max_ulp_error"] == np.float32(0.001).view(np.int32)
    assert found["cosine_similarity"] == pytest.approx(22 / (23.25 * 21) ** 0.5)
    assert {each["up_to"]: each["count"] for each in found["histogram"] if each["count"]} == {
        0: 2,
        1e-3: 1,
        1: 1,
        "nan": 1,
    }
    assert [(each["index"], each["actual"]) for each in found["worst"][:2]] == [([3], "nan"), ([1], 2.5)]


def test_nan_and_infinities_match_only_themselves():
    values = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 0])
    for i, j in np.ndindex(6, 6):
        loose = outcome(values[i], values[j], rtol=1e-3, atol=1e30, ulp=2**22)
        assert loose["ok"] == (i == j)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_ulps(dtype):
    e = np.array([1, -1, 0, np.finfo(dtype).smallest_subnormal, 1000], dtype)
    a = np.nextafter(np.nextafter(e, dtype(-2000)), dtype(-2000))
    for expected in (e, e.astype(np.float64)):
        assert outcome(a, expected, ulp=2)["ok"]
        assert outcome(a, expected, ulp=1)["mismatches"] == 5
    assert outcome(a, e)["max_ulp_error"] == 2


def test_default_tolerances():
    e = normal(99)
    assert outcome(e.astype(np.float16), e)["ok"]
    assert outcome(e.astype(np.float16), e, ulp=0)["ok"]
    assert outcome(e + 5e-6, e)["ok"]
    assert not outcome(e + 5e-6, e, rtol=1e-6)["ok"]
    assert not outcome(e + 1e-4, e)["ok"]
    assert not outcome([2**60 + 1], [2**60])["ok"]


def test_slack_is_added_to_the_tolerance_of_each_element():
    def mismatches(slack):
        return check("x", e + 1, e, Tolerance(atol=0.25), TensorType(e.shape), slack)["mismatches"]

    e = ar(3, 200, 300)
    slack = np.full(e.shape, 0.75)
    slack[2, 199, 297:] = 0.7, np.nan, 0
    assert [mismatches(each) for each in (None, slack, slack[2, 199])] == [e.size, 3, 3 * 600]


def test_shapes_are_never_broadcast():
    found = outcome(np.ones((3, 1)), np.ones((3, 4)))
    assert (found["ok"], found["patterns"]) == (False, [])
    assert "3x1, and 3x4" in found["message"]
    assert outcome(np.ones((0, 2)), np.ones((0, 2)))["ok"]


def test_memory_does_not_grow_with_the_tensors():
    e = normal(4, 16, 512, 512)
    a = np.asfortranarray(e * 2)
    tracemalloc.start()
    assert list(patterns(a, e)) == ["affine"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < e.nbytes / 2


@pytest.mark.parametrize("name", FORMATS)
def test_the_command_gives_the_texel_of_the_worst_element(name):
    e = ar(3, 2, 6, 3, 7)
    a = e.copy()
    a[2, 1, 5, 1, 4] = np.inf
    np.save("a.npy", a), np.save("e.npy", e)
    result = cli("compare", "a.npy", "e.npy", "--format", name, "--json")
    (worst,) = result.json["worst"]
    assert (result.status, worst["index"]) == (1, [2, 1, 5, 1, 4])
    assert (
        pack(a, TensorType(a.shape, format=name))[worst["texel"]["y"], worst["texel"]["x"], worst["texel"]["lane"]]
        == np.inf
    )
    assert "1 of 756 elements wrong" in result.err


def test_the_command_needs_no_device():
    np.save("e.npy", normal(2, 3))
    outcome = clops("compare", "random:2x3", "e.npy", env={"PYTHONPROFILEIMPORTTIME": "1"}).succeeds()
    assert "pyopencl" not in outcome.err
    assert "PIL" not in outcome.err
    cli("compare", "e.npy", "e.npy", "--rtol", "nan").fails(2, "--rtol")
    cli("compare", "e.npy", "e.npy", "--heatmap", "e.npy").fails(2, "would replace")


@pytest.mark.parametrize("shape", [(), (9,), (1, 3, 700, 900), (2, 256, 7, 7), (1, 2050, 1, 1)], ids=str)
def test_a_heat_map_shows_even_one_bad_element(shape):
    def magenta():
        pixels = np.asarray(Image.open("map.png"))
        return np.count_nonzero((pixels == (200, 0, 220)).all(-1))

    e = np.asarray(normal(*shape))
    np.save("e.npy", e)
    cli("compare", "e.npy", "e.npy", "--heatmap", "map.png").succeeds()
    in_the_legend = magenta()
    e.flat[-1] = np.nan
    np.save("a.npy", e)
    assert cli("compare", "a.npy", "e.npy", "--heatmap", "map.png").status == 1
    assert magenta() > in_the_legend


def test_expect_on_an_operator():
    x = ar(2, 5, 3, 7)
    np.save("in.npy", x), np.save("in.scale.npy", x * 2)
    cli("scale", "in.npy", "--scale", 2, "--expect", "in.scale.npy").succeeds()
    failure = cli("scale", "in.npy", "--scale", 3, "--expect", "in.scale.npy")
    assert (failure.status, "affine: actual is expected * 1.5" in failure.out) == (1, True)
    cli("scale", "in.npy", "--scale", 3, "--expect", "in.scale.npy", "--rtol", 0.6).succeeds()
    cli("scale", "in.npy", "--expect", "in.scale.npy", "-o", "in.scale.npy").fails(2, "would replace")
    cli("scale", "in.npy", "--atol", 1).fails(2, "--verify or --expect")
    assert_same(np.load("in.scale.npy"), x * 2)


def test_checks_in_the_api(runner):
    report = runner.run(Scale(scale=1000), np.float16([1, 99]), verify=True, expect=np.float32([1e3, 99e3])).report
    assert [(check["name"], check["ok"]) for check in report.checks] == [("verify", True), ("expect", False)]
    assert report.checks[1]["patterns"][0]["kind"] == "fp16-overflow"
    assert "fp16 overflow" in report.warnings[0]
