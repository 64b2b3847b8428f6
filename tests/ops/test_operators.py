"""Each operator against NumPy, in every format, storage and precision."""

from itertools import permutations

import numpy as np
import pytest
from helpers import DTYPES, FORMATS, ar, assert_same, full, normal, run
from hypothesis import given, settings
from hypothesis import strategies as st

from clgpu_ops import Expand, Scale, Transpose

PLACES = [(name, mem) for name in FORMATS for mem in ("image", "buffer")] + [("plain", "buffer")]
SHAPES = [(), (7,), (5, 6), (5, 3, 7), (2, 5, 3, 7), (3, 8, 4, 4), (1, 1, 1, 1), (2, 3, 6, 2, 5), (2, 1, 3, 5, 2, 3)]


def with_precision(layout, mem, precision):
    """Each storage and precision costs compiles of its own, and a format none."""
    quick = layout != "plain" and (mem, precision) == ("image", "fp32")
    return (pytest.param if quick else full)((layout, mem, precision), id=f"{layout}-{mem}-{precision}")


@pytest.fixture(params=[with_precision(*place, precision) for place in PLACES for precision in DTYPES])
def options(request):
    return dict(zip(("format", "mem", "precision"), request.param, strict=True))


def cases(options):
    """Inputs as given and as stored, with the options for each axis order."""
    for shape in SHAPES:
        x = np.asarray(normal(*shape) * 4)
        for order in ("nchw", "nhwc"):
            yield x, x.astype(DTYPES[options["precision"]]), {**options, "order": order}


def repeated(x, times):
    for axis, count in enumerate(times):
        x = np.repeat(x, count, axis)
    return x


def test_scale(runner, options):
    s, b = np.float32(1.7), np.float32(0.3)
    for x, stored, placed in cases(options):
        wide = stored.astype(np.float32)
        for extra, expected in [
            ({}, wide * s + b),
            ({"bias_before_scale": True}, (wide + b) * s),
            ({"activation": "relu"}, np.maximum(wide * s + b, 0)),
            ({"activation": "relu6"}, np.clip(wide * s + b, 0, 6)),
        ]:
            assert_same(run(runner, Scale(scale=1.7, bias=0.3, **extra), x, **placed), expected.astype(stored.dtype))


def test_expand(runner, options):
    for x, stored, placed in cases(options):
        for pattern in [(1, 1, 1, 1, 2, 2), (2, 3, 2, 3, 1, 2), (1, 1, 2, 1, 3, 1), (1, 1, 1, 2, 1, 1)]:
            times = pattern[6 - x.ndim :]
            assert_same(run(runner, Expand(times=times), x, **placed), np.tile(stored, times))
            assert_same(run(runner, Expand(times=times, mode="repeat"), x, **placed), repeated(stored, times))


def test_broadcast(runner, options):
    for shape, target in [((1, 4, 1, 64), (1, 4, 8, 64)), ((), (2, 5, 3)), ((3, 1), (2, 1, 5, 3, 6)), ((1,), (0,))]:
        x = (ar(*shape) + 1).astype(DTYPES[options["precision"]])
        assert_same(run(runner, Expand(to=target), x, **options), np.broadcast_to(x, target))


def test_transpose(runner, options):
    to_nchw = [(), (0,), (1, 0), (2, 0, 1), (0, 3, 1, 2), (0, 1, 4, 2, 3), (0, 1, 2, 5, 3, 4)]
    to_nhwc = [(), (0,), (1, 0), (1, 2, 0), (0, 2, 3, 1), (0, 1, 3, 4, 2), (0, 1, 2, 4, 5, 3)]
    for out_mem in ["buffer"] if options["format"] == "plain" else ["buffer", "image"]:
        for x, stored, placed in cases(options):
            default = (to_nchw if placed["order"] == "nhwc" else to_nhwc)[x.ndim]
            assert_same(run(runner, Transpose(out_mem=out_mem), x, **placed), stored.transpose(default))
            backwards = Transpose(perm=range(-1, -x.ndim - 1, -1), out_mem=out_mem)
            assert_same(run(runner, backwards, x, **placed), stored.T)


@pytest.mark.parametrize("out_mem", ["buffer", "image"])
@pytest.mark.parametrize("order", ["nchw", "nhwc"])
def test_all_24_permutations(runner, order, out_mem):
    x = ar(2, 3, 4, 5)
    for perm in permutations(range(4)):
        assert_same(run(runner, Transpose(perm=perm, out_mem=out_mem), x, order=order), x.transpose(perm))


@pytest.mark.parametrize("shape", [(2, 37, 41, 35), (1, 1, 2051, 3), (2, 3, 1, 519), (1, 32, 64, 8), (3, 7, 7, 70)])
def test_transposes_that_span_many_tiles(runner, options, shape):
    x = normal(*shape).astype(DTYPES[options["precision"]])
    assert_same(run(runner, Transpose(), x, **options), x.transpose(0, 3, 1, 2))


def special_values(precision):
    if precision == "fp16":
        return np.arange(65536, dtype=np.uint16).view(np.float16).reshape(2, 8, 64, 64)
    bits = np.random.default_rng(1).integers(0, 2**32, 65536, np.uint32)
    bits[:8] = [0, 0x80000000, 0x7F800000, 0xFF800000, 1, 0x807FFFFF, 0x7FC00000, 0x7F7FFFFF]
    return bits.view(np.float32).reshape(2, 8, 64, 64)


def test_movement_keeps_every_value(runner, options):
    x = special_values(options["precision"])
    for times in [(1, 1, 2, 1), (1, 2, 1, 1)]:
        assert_same(run(runner, Expand(times=times, mode="repeat"), x, **options), repeated(x, times))
    for perm in [(0, 3, 1, 2), (3, 2, 1, 0)]:
        assert_same(run(runner, Transpose(perm=perm), x, **options), x.transpose(perm))


@pytest.mark.parametrize(("scale", "bias"), [(1.0000001, -1.0), (0.94580078125, 0.0), (3e-39, 1e-45), (-700.3, -0.0)])
@pytest.mark.parametrize("activation", [None, "relu6"])
def test_scale_is_bit_exact_on_every_kind_of_value(runner, options, scale, bias, activation):
    x = special_values(options["precision"])
    with np.errstate(all="ignore"):
        y = x.astype(np.float32) * np.float32(scale) + np.float32(bias)
        expected = (np.where(y <= 0, 0, np.where(y > 6, 6, y)) if activation else y).astype(x.dtype)
    assert_same(run(runner, Scale(scale=scale, bias=bias, activation=activation), x, **options), expected)


def test_fp16_storage_rounds_to_nearest_even(runner, options):
    """Every midpoint between two fp16 values, with its float32 neighbours."""
    halves = np.append(np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32), np.float32(65536))
    middle = (halves[:-1] + halves[1:]) / 2
    x = np.stack([np.nextafter(middle, np.float32(0)), middle, np.nextafter(middle, np.float32("inf"))])
    x = np.concatenate([x, -x]).reshape(1, 48, 62, 64)
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16)
    assert_same(run(runner, Expand(times=(1, 1, 1, 1)), x, **{**options, "precision": "fp16"}), expected)


@pytest.mark.parametrize("shape", [(0,), (2, 0, 3, 4), (0, 5, 3, 4), (3, 0)])
def test_empty_tensors(runner, shape):
    x, twos = np.zeros(shape, np.float32), (2,) * len(shape)
    assert_same(run(runner, Scale(scale=2), x), x)
    assert_same(run(runner, Expand(times=twos), x), np.tile(x, twos))
    assert_same(run(runner, Transpose(perm=range(x.ndim)[::-1]), x), x.T)


def test_times_of_zero_and_more_counts_than_axes(runner):
    x = ar(3, 5)
    assert_same(run(runner, Expand(times=(2, 0)), x), np.tile(x, (2, 0)))
    assert_same(run(runner, Expand(times=(2, 3, 1, 2, 1)), x), np.tile(x, (2, 3, 1, 2, 1)))
    assert_same(run(runner, Expand(times=(3, 1, 2), mode="repeat"), x), repeated(x[None], (3, 1, 2)))


@pytest.mark.parametrize("shape", [(70001, 1, 3, 1), (1, 1, 1, 70001), (1, 280003, 1, 2), (1, 2, 70001, 1)])
@pytest.mark.parametrize("local", [None, (1, 1, 1)])
def test_grids_past_65535_groups(runner, shape, local):
    x = normal(*shape)
    assert_same(run(runner, Scale(scale=2), x, local=local), x * 2)
    assert_same(run(runner, Transpose(), x, local=local), x.transpose(0, 3, 1, 2))


@st.composite
def jobs(draw):
    rank = draw(st.integers(0, 6))
    sizes = st.sampled_from([1, 2, 3, 4, 5, 8, 13, 17] if rank <= 4 else [1, 2, 3, 4, 5])
    layout, mem = draw(st.sampled_from(PLACES[:-1]))
    precision = draw(st.sampled_from(list(DTYPES)))
    options = {
        "format": layout,
        "mem": "auto" if mem == "image" else mem,
        "order": draw(st.sampled_from(["nchw", "nhwc"])),
        "local": draw(st.none() | st.tuples(st.integers(1, 7), st.integers(1, 5), st.integers(1, 4))),
        "max_image": draw(st.sampled_from([None, None, (24, 48)])),
    }
    return np.asarray(normal(*(draw(sizes) for _ in range(rank))), DTYPES[precision]), options


@settings(max_examples=200)
@given(jobs())
def test_scale_on_any_shape(runner, job):
    x, options = job
    expected = (x.astype(np.float32) * np.float32(-0.3) + np.float32(5)).astype(x.dtype)
    assert_same(run(runner, Scale(scale=-0.3, bias=5), x, **options), expected)


@pytest.mark.full
@settings(max_examples=300)
@given(jobs(), st.lists(st.sampled_from([1, 1, 2, 3]), min_size=6, max_size=6), st.sampled_from(["tile", "repeat"]))
def test_expand_on_any_shape(runner, job, counts, mode):
    x, options = job
    times = counts[: x.ndim]
    expected = np.tile(x, times) if mode == "tile" else repeated(x, times)
    assert_same(run(runner, Expand(times=times, mode=mode), x, **options), expected)


@pytest.mark.full
@settings(max_examples=300)
@given(jobs(), st.permutations(range(6)), st.sampled_from(["buffer", "image"]))
def test_transpose_on_any_shape(runner, job, axes, out_mem):
    x, options = job
    perm = [axis for axis in axes if axis < x.ndim]
    assert_same(run(runner, Transpose(perm=perm, out_mem=out_mem), x, **options), x.transpose(perm))


@settings(max_examples=100)
@given(jobs())
def test_channels_first_on_any_shape_and_work_group(runner, job):
    x, options = job
    expected = np.moveaxis(x, -1, -3) if x.ndim >= 3 else x.T
    assert_same(run(runner, Transpose(), x, **{**options, "order": "nhwc"}), expected)
