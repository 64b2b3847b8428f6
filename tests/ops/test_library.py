"""The operator library, over format, storage, precision and work-group."""

import os
from dataclasses import replace

import numpy as np
import pytest
from cases import CASES, verified
from helpers import DTYPES, FORMATS, ar, assert_same, cli, full, normal
from hypothesis import given, settings
from hypothesis import strategies as st

import clgpu_ops as c
from clgpu_ops.ops import operators

# Each pair is a compile for every kernel.
STORAGE = [("image", "fp16"), full("buffer", "fp32"), full("image", "fp32"), full("buffer", "fp16")]


@pytest.mark.parametrize(("mem", "precision"), STORAGE)
@pytest.mark.parametrize("name", CASES)
def test_every_format(runner, name, mem, precision):
    op, shapes = CASES[name]
    plain = ["plain"] * (mem == "buffer" and getattr(op, "out_mem", None) != "image")
    for layout in FORMATS + plain:
        verified(runner, op, shapes, format=layout, mem=mem, precision=precision)


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_channels_last(runner, name):
    op, (first, *others) = CASES[name]
    if isinstance(op, c.Conv2d | c.ConvTranspose2d | c.BatchNorm | c.InstanceNorm | c.DepthToSpace):  # By channels.
        first = (first[0], *first[2:], first[1])
    if name == "linear":  # It takes only H and W.
        op = replace(op, axes=(1, 2))
    verified(runner, op, [first, *others], order="nhwc", precision="fp16")


def test_pow_in_fp16_over_its_whole_range(runner):
    edges = [0, 0.5, 1, 1.001, 0.9995, 2, 3, 2047, 6e-8, 65504, np.inf, np.nan]
    values = np.concatenate([edges, np.exp(normal(100) * 3).clip(max=6e4), np.arange(4, 30)]).astype(np.float16)
    a, b = np.meshgrid(*[np.append(values, -values)] * 2)
    with np.errstate(all="ignore"):
        expected = np.power(a.astype(np.float64), b.astype(np.float64)).astype(np.float16)
    actual = runner.run(c.Pow(), a, b).array
    np.testing.assert_allclose(actual, expected, rtol=2**-10, atol=2**-24)
    assert np.array_equal(*(np.signbit(each[~np.isnan(each)]) for each in (actual, expected)))


@pytest.mark.parametrize(("mem", "precision"), STORAGE[:3])
@pytest.mark.parametrize("name", CASES)
def test_any_work_group(runner, name, mem, precision):
    verified(runner, *CASES[name], mem=mem, precision=precision, local=(3, 2, 2))
    verified(runner, *CASES[name], mem=mem, precision=precision, max_work_group=5)


@pytest.mark.parametrize("name", [name if name in ("conv", "softmax over channels") else full(name) for name in CASES])
def test_sizes_left_out_of_a_work_group_are_one(runner, name):
    for short, whole in [((4,), (4, 1, 1)), ((2, 2), (2, 2, 1))]:
        launches = verified(runner, *CASES[name], precision="fp16", local=short).report.launches
        assert {tuple(each["local"]) for each in launches} == {whole}


def elementwise_cases():
    """Every function in both precisions. All share the code for storage, so on buffers three stand for the rest."""
    for name in (name for name, kind in operators().items() if kind.family in ("one input", "two inputs")):
        yield from [(name, "image", "fp16"), full(name, "image", "fp32")]
        if name in ("relu", "sigmoid", "div"):
            yield from (full(name, "buffer", precision) for precision in DTYPES)


@pytest.mark.parametrize(("name", "mem", "precision"), list(elementwise_cases()))
def test_elementwise_on_special_values(runner, name, mem, precision):
    values = np.append(normal(45) * 3, [0, -0.0, 1, -1, 2, 10, -20, 1e-4, np.inf, -np.inf, np.nan]).astype(
        DTYPES[precision]
    )
    kind = operators()[name]
    grids = [np.clip(each, -4, 4) if name == "pow" else each for each in np.meshgrid(values, values)]
    grids[0] = np.where(np.abs(grids[0]) < 0.1, 0, grids[0]) if name == "pow" else grids[0]
    grids[1] = np.where(np.abs(grids[1]) < 1e-3, 0, grids[1])
    inputs = [each.reshape(2, 7, 14, 16) for each in [*grids, grids[0].T][: len(kind.inputs)]]
    report = runner.run(kind(), *inputs, mem=mem, verify=True).report
    assert report.ok, report.checks


@pytest.mark.parametrize("name", [name for name, kind in operators().items() if len(kind.inputs) == 1])
def test_each_sample_passes(name):
    cli(name, "--precision", "fp16").succeeds()


@pytest.mark.parametrize(
    ("op", "more"),
    [
        (c.MaxPool(kernel_shape=(3, 3), strides=(2, 2), pads=(1, 0, 1, 1)), []),
        (c.GlobalAvgPool(), []),
        (c.DepthToSpace(), []),
        (c.BatchNorm(epsilon=9), [(12,)] * 4),
        (c.Conv2d(group=3), [(12, 4, 2, 3), (12,)]),
        (c.ConvTranspose2d(group=4), [(12, 2, 2, 3), (8,)]),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_channels_last_gives_the_same_numbers(runner, op, more):
    x, rest = normal(2, 12, 5, 7), [normal(*shape, seed=1) for shape in more]
    last = runner.run(op, x.transpose(0, 2, 3, 1), *rest, order="nhwc", verify=True)
    assert last.report.ok
    np.testing.assert_allclose(last.array.transpose(0, 3, 1, 2), runner.run(op, x, *rest).array, 1e-5, 1e-6)


shapes = st.lists(st.sampled_from([1, 2, 3, 5, 8, 9]), min_size=1, max_size=6).map(tuple)
places = st.fixed_dictionaries(
    {"format": st.sampled_from([*FORMATS, "mnn", "tnn", "tflite"]), "order": st.sampled_from(["nchw", "nhwc"])}
)


@pytest.mark.full
@settings(max_examples=120)
@given(shapes, places, st.data())
def test_axis_operators_on_any_shape(runner, shape, place, data):
    axes = data.draw(st.lists(st.integers(0, len(shape) - 1), unique=True, min_size=1))
    axis = axes[0]
    other = (*shape[:axis], 3, *shape[axis + 1 :])
    verified(runner, c.Reduce(mode="mean", axes=axes, keepdims=data.draw(st.booleans())), [shape], **place)
    verified(runner, c.Softmax(axis=axis), [shape], **place)
    verified(runner, c.Concat(axis=axis), [shape, other, shape], **place)
    verified(runner, c.Pad(axes=axes, pads=[1] * len(axes) + [0] * len(axes), constant_value=2), [shape], **place)
    verified(runner, c.Reshape(to=data.draw(st.permutations(shape))), [shape], **place)
    verified(runner, c.Sub(), [tuple(1 if i in axes else n for i, n in enumerate(shape)), shape[axis:]], **place)


@pytest.mark.parametrize("order", ["nchw", "nhwc"])
@pytest.mark.parametrize("shape", [(7,), (6, 7), (5, 6, 7), (2, 2, 5, 6, 7)], ids=str)
def test_windows_at_other_ranks(runner, shape, order):
    channels = ((1, 1, 1, *shape)[-3:])[order.index("c") - 1]
    verified(runner, c.MaxPool(kernel_shape=(3, 3), strides=(2, 2), pads=(2, 1, 2, 1)), [shape], order=order)
    verified(runner, c.Conv2d(pads=(2, 1, 2, 1)), [shape, (3, channels, 3, 3), (3,)], order=order)


def test_gelu_by_tanh_reaches_zero(runner):
    x = np.float32([-20, -1e4, -1e20, 1e20])
    assert_same(runner.run(c.Gelu(approximate="tanh"), x).array, np.float32([-0.0, -0.0, -0.0, 1e20]))


def test_nearest_at_an_exact_boundary(runner):
    symmetric = c.Resize(scales=[0.5], nearest_mode="ceil", coordinate_transformation_mode="half_pixel_symmetric")
    assert runner.run(symmetric, ar(9)).array.tolist() == [1, 3, 5, 7]
    assert runner.run(c.Resize(scales=[0.7]), ar(10)).array.tolist() == [0, 2, 3, 4, 6, 7, 9]


def test_rounding_a_later_input_to_fp16_is_noted(runner):
    half, single = np.ones(3, np.float16), np.ones(3, np.float32)
    assert "rounded" in runner.run(c.Sub(), half, single).report.notes[0]
    assert runner.run(c.Sub(), half, single, precision="fp16").report.notes == []


def test_softmax_leaves_unused_lanes_out(runner):
    x = -ar(1, 5, 2, 2) / 8
    np.testing.assert_allclose(runner.run(c.Softmax(axis=1), x).array, np.exp(x) / np.exp(x).sum(1), 1e-6)
    assert_same(runner.run(c.Reduce(mode="max", axes=(1,)), x - 1).array, (x - 1).max(1))


def test_a_product_by_batch_and_channel(runner):
    x, s = ar(2, 6, 3, 3), 1 + ar(2, 6, 1, 1)
    assert_same(runner.run(c.Mul(), x, s).array, x * s)


def test_a_sum_beyond_fp16(runner):
    x, op = np.full((1, 4, 112, 112), 6, np.float32), c.Reduce(axes=(2, 3))
    assert_same(runner.run(op, x).array, np.full((1, 4), 75264, np.float32))
    result = runner.run(op, x, precision="fp16", verify=True)
    assert np.isposinf(result.array).all()
    assert result.report.checks[0]["patterns"][0]["kind"] == "fp16-overflow"
    assert_same(runner.run(replace(op, mode="mean"), x, precision="fp16").array, np.full((1, 4), 6, np.float16))


def test_sums_of_millions_stay_accurate(runner):
    x = np.full(4_000_000, 0.1, np.float32)
    exact = 4e6 * float(x[0])
    assert runner.run(c.Reduce(), x).array == pytest.approx(exact, 2e-6)
    assert runner.run(c.MatMul(), x, np.ones_like(x)).array == pytest.approx(exact, 2e-6)
    np.testing.assert_allclose(runner.run(c.Softmax(), x).array, 1 / 4e6, 2e-6)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("add random:2x3", "takes A B"),
        ("add random:2x3 random:4", "cannot broadcast 2x3 with 4"),
        ("concat random:2x3 random:3x2 --axis 0", "other axes"),
        ("concat random:2x3", "--axis"),
        ("split random:5 --split 2,2", "does not split"),
        ("slice random:5 --starts 0 --ends 3 --steps 0", "cannot hold 0"),
        ("pad random:5 --pads 1", "2 values"),
        ("pad random:5 --pads -3,-3", "leaves nothing"),
        ("reshape random:2x3 --to 4,-1", "6 elements"),
        ("depth-to-space random:1x3x2x2", "multiple"),
        ("max-pool random:1x1x2x2 --kernel-shape 3,3", "does not fit"),
        ("max-pool random:1x1x2x2x2 --kernel-shape 1,1,1", "not supported"),
        ("avg-pool random:1x1x2x2 --kernel-shape 1,1 --strides 0,1", "1 or more"),
        ("resize random:1x2x2x2 --scales 1,2,1,1 --mode linear", "not supported"),
        ("resize random:2 --scales x", "--scales"),
        ("reduce random:2x2 --axes 1,-1", "twice"),
        ("softmax random:2x2 --axis 2", "rank 2"),
        ("batch-norm random:1x3x2x2 random:2 random:3 random:3 random:3", "SCALE is 2"),
        ("conv2d random:1x3x4x4 random:2x4x1x1", "3 channels"),
        ("conv2d random:1x3x4x4 random:2x3x1x1 random:3", "2 output channels"),
        ("conv2d random:1x3x4x4 random:3", "not supported"),
        ("matmul random:2x3 random:2x3", "columns"),
    ],
)
def test_refusals(args, words):
    cli(*args.split()).fails(2, words)


def test_split_names_its_outputs(folder):
    np.save("x.npy", ar(5))
    cli("split", "x.npy", "--split", "2,3").succeeds()
    cli("split", "x.npy", "--num-outputs", 2, "-o", "a", "-o", "b").succeeds()
    assert sorted(os.listdir()) == ["a", "b", "x.npy", "x.split.0.npy", "x.split.1.npy"]
    assert_same(np.load("b"), ar(5)[3:])


def test_indexes_stay_exact_in_fp16(runner):
    table = np.arange(70_000, dtype=np.float32) % 1000
    table[69_001] = 2000
    result = runner.run(c.Gather(), table, np.array([2049, 69_001, -1]), precision="fp16", verify=True).check()
    assert (result.array.tolist(), result.report.warnings[1:]) == ([49, 2000, 999], [])
    assert runner.run(c.ArgMax(), table, precision="fp16").array == 69_001


@pytest.mark.parametrize("index", [3, -4, 0.5, np.nan])
def test_gather_refuses_what_is_no_index(runner, index):
    with pytest.raises(c.InputError, match="takes whole numbers from 0 to 2"):
        runner.run(c.Gather(), ar(3, 2), np.array([0, index]))


@pytest.mark.parametrize("kind", [c.ArgMax, c.ArgMin])
@pytest.mark.parametrize("last", [False, True])
def test_arg_extremes_on_ties_and_special_values(runner, kind, last):
    x = np.random.default_rng(0).choice(
        [-np.inf, -1, 0, -0.0, np.inf, np.nan], (2, 6, 9, 3), p=[0.4, *[0.14] * 4, 0.04]
    )
    for axis in (1, 2):
        runner.run(kind(axis=axis, select_last_index=last), x.astype(np.float16), verify=True).check()


@pytest.mark.parametrize("length", [9001, full(40_000)])
def test_log_softmax_stays_finite_on_long_rows(runner, length):
    result = runner.run(c.LogSoftmax(), normal(1, 2, 1, length) * 50, verify=True).check()
    assert -1e3 < result.array.min() < -200
