"""`reference` with the default tolerances: right sums pass, and wrong ones fail."""

import math

import numpy as np
import pytest
from helpers import full, normal

from clgpu_ops import Kernel

# Each work-item reduces one row of n values, and leaves out the last `short` of them.
ROWS = """
#define ROW(name) __kernel void name(__global const float *x, __global float *y, int n, int short_by)
#define START int row = get_global_id(0), m = n - short_by; x += row * n; float s = 0;
ROW(sequential) { START for (int i = 0; i < m; i++) s += x[i]; y[row] = s; }
ROW(tree) {
    START
    float parts[64] = {0};
    for (int i = 0; i < m; i++) parts[i % 64] += x[i];
    for (int step = 32; step; step /= 2) for (int i = 0; i < step; i++) parts[i] += parts[i + step];
    y[row] = parts[0];
}
ROW(mean) { START for (int i = 0; i < m; i++) s += x[i]; y[row] = s / n; }
ROW(squares) { START for (int i = 0; i < m; i++) s = fma(x[i], x[i], s); y[row] = s; }
ROW(variance) {
    START
    float v = 0;
    for (int i = 0; i < n; i++) s += x[i];
    for (int i = 0; i < m; i++) v += (x[i] - s / n) * (x[i] - s / n);
    y[row] = v / n;
}
ROW(softmax) {
    START
    float top = x[0];
    for (int i = 0; i < n; i++) top = fmax(top, x[i]);
    for (int i = 0; i < m; i++) s += exp(x[i] - top);
    for (int i = 0; i < n; i++) y[row * n + i] = exp(x[i] - top) / s;
}
__kernel void matmul(__global const float *x, __global const float *w, __global float *y, int n, int short_by) {
    int row = get_global_id(0), column = get_global_id(1), columns = get_global_size(1);
    float s = 0;
    for (int i = 0; i < n - short_by; i++) s = fma(x[row * n + i], w[i * columns + column], s);
    y[row * columns + column] = fmax(s, 0.0f);
}
#define EACH(name, value) __kernel void name(__global const float *x, __global float *y, float gain) { \\
    int i = get_global_id(0); float v = x[i]; y[i] = value; }
EACH(scaled, v * gain)
EACH(floored, floor(v) * gain)
EACH(residue, sin(v) * sin(v) + cos(v) * cos(v) - gain)
EACH(exp_less_one, exp(v) - gain)
EACH(gelu, 0.5f * v * (gain + erf(v * M_SQRT1_2_F)))
__kernel void gather(__global const float *x, __global const float *at, __global float *y, float gain) {
    y[get_global_id(0)] = x[(int)at[get_global_id(0)]] * gain;
}
"""


def softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


REFERENCES = {
    "sequential": lambda x: x.sum(1),
    "tree": lambda x: x.sum(1, dtype=np.float64),
    "mean": lambda x: x.mean(1),
    "squares": lambda x: (x * x).sum(1),
    "variance": lambda x: x.var(1),
    "softmax": softmax,
}
VALUES = {
    "normal": normal,
    "positive": lambda *shape: np.random.default_rng(0).random(shape, np.float32),
    "constant": lambda *shape: np.full(shape, 0.1, np.float32),
    "large": lambda *shape: normal(*shape) * 1e12,
    "small": lambda *shape: normal(*shape) * 1e-8,
    "sorted": lambda *shape: np.sort(normal(*shape)),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("judge") / "rows.cl"
    path.write_text(ROWS)
    return path


@pytest.fixture
def reduce(runner, source):
    def check(name, x, short_by=0, **options):
        outputs = {"y": x.shape if name == "softmax" else len(x)}
        options = {"reference": REFERENCES[name], "global_size": len(x), "local": 1, **options}
        args = {"n": x.shape[1], "short_by": short_by}
        return runner.launch(Kernel(source, name), {"x": x}, outputs, args, **options).report.checks[-1]

    return check


@pytest.fixture
def apply(runner, source):
    def check(name, reference, gain=1.0, **inputs):
        result = runner.launch(Kernel(source, name), inputs, ["y"], {"gain": gain}, reference=reference, local=1)
        return result.report.checks[-1]

    return check


@pytest.mark.parametrize("shape", [(128, 1152), full((4, 65536))], ids=str)
@pytest.mark.parametrize(
    ("name", "values"),
    [
        *(("sequential", values) for values in VALUES),
        ("tree", "positive"),
        ("mean", "small"),
        ("squares", "positive"),
        ("variance", "normal"),
    ],
)
def test_a_right_sum_passes_and_one_a_term_short_fails(reduce, name, values, shape):
    x = VALUES[values](*shape)
    assert reduce(name, x)["ok"]
    assert not reduce(name, x, short_by=1)["ok"]


@pytest.mark.parametrize("scale", [1e-6, 1, 3])
def test_a_softmax_a_term_short_fails(reduce, scale):
    x = normal(8, 4096) * scale
    assert reduce("softmax", x)["ok"]
    assert not reduce("softmax", x, short_by=1)["ok"]


@pytest.mark.full
def test_a_long_softmax_may_lose_its_smallest_terms(reduce):
    assert reduce("softmax", normal(1, 65536) * 5)["rounding"]["retested"]


def test_a_product_with_a_relu_after_it(runner, source):
    inputs = {"x": normal(64, 4096), "w": normal(4096, 64, seed=1)}
    options = {"reference": lambda x, w: np.maximum(x @ w, 0), "global_size": (64, 64)}
    for short_by in (0, 1):
        args = {"n": 4096, "short_by": short_by}
        report = runner.launch(Kernel(source, "matmul"), inputs, {"y": (64, 64)}, args, **options).report
        assert report.ok == (short_by == 0)


def test_the_report_gives_the_allowance(reduce):
    check = reduce("sequential", normal(512, 1152))
    rounding = check["rounding"]
    assert check["tolerance"] == {"rtol": 1e-5, "atol": 1e-5, "ulp": None}
    assert 600 < rounding["terms"] < 2400
    assert 1e-5 < rounding["allowance"] < 2e-3
    assert not rounding["retested"]
    assert f"Rounding of up to {rounding['allowance']:.2g} was allowed for" in check["message"]


def test_an_error_of_many_terms_is_allowed_only_after_a_retest(reduce):
    x = VALUES["constant"](1, 65536)
    check = reduce("sequential", x)
    assert check["ok"]
    assert check["max_abs_error"] > 4
    assert check["rounding"]["retested"]
    assert not reduce("sequential", x, short_by=1)["ok"]


@pytest.mark.parametrize("change", [lambda x: x.clip(-4, 4), lambda x: x * (abs(x) > 0.02)], ids=["large", "small"])
def test_a_retest_keeps_the_values_that_the_kernel_gets_wrong(reduce, change):
    assert not reduce("sequential", normal(2, 65536), reference=lambda x: change(x).sum(1))["ok"]


def test_a_stated_tolerance_and_a_golden_get_no_allowance(reduce):
    x = normal(512, 1152)
    assert not reduce("sequential", x, rtol=1e-5, atol=1e-5)["ok"]
    assert not reduce("sequential", x, reference=None, expect=x.sum(1))["ok"]


def test_huge_rows_do_not_hide_an_error_in_a_small_one(reduce):
    x = normal(64, 1152) * 1e9
    x[:, -1], x[5] = 0, normal(1152)
    assert reduce("sequential", x)["ok"]
    assert [each["index"] for each in reduce("sequential", x, short_by=1)["worst"]] == [[5]]


@pytest.mark.parametrize("gain", [0, 1.05, -1])
def test_tiny_outputs_must_be_right(apply, gain):
    x = normal(100) * 1e-8
    x[:3] = 1e6
    assert apply("scaled", lambda x: x, x=x)["ok"]
    assert apply("scaled", lambda x: np.where(x == 1e6, x * gain, x), gain, x=x)["mismatches"] > 50
    assert not apply("scaled", lambda x: x * 0, gain or 1, x=x[3:])["ok"]


def test_an_allowance_cannot_hide_the_whole_result(apply):
    assert not apply("scaled", lambda x: x - 1e6, 0, x=np.float32(1e6 + np.arange(64) % 2))["ok"]
    assert not apply("scaled", lambda x: np.log(x), 0, x=np.float32(1 + normal(64) / 3e6))["ok"]


def test_a_tail_that_right_kernels_lose_passes_and_a_tiny_multiple_does_not(apply):
    x = np.linspace(-9, -5, 99, dtype=np.float32)
    gelu = np.vectorize(lambda v: 0.5 * v * math.erfc(-v / math.sqrt(2)))
    assert apply("gelu", lambda x: gelu(x), x=x)["ok"]
    assert not apply("scaled", lambda x: x * 1e-8, 0, x=x)["ok"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_that_cancel_pass(apply, dtype):
    assert apply("residue", lambda x: np.sin(x, dtype=dtype) ** 2 + np.cos(x, dtype=dtype) ** 2 - 1, x=normal(99))["ok"]
    assert apply("residue", lambda x: np.zeros(99, dtype), x=normal(99))["ok"]
    assert apply("exp_less_one", lambda x: np.expm1(x, dtype=dtype), x=normal(99) * 1e-4)["ok"]


def test_jumps_earn_no_allowance(apply):
    whole, at = np.arange(1, 100, dtype=np.float32), np.arange(99, dtype=np.float32)[::-1]
    assert not apply("floored", np.floor, 1.0001, x=whole)["ok"]
    assert not apply("gather", lambda x, at: x[at.astype(int)], 1.0001, x=normal(99), at=at)["ok"]
    assert not apply("gather", lambda x, at: x[at.astype(int)], 0, x=normal(99) * 1e-8, at=at)["ok"]


def test_a_reference_may_refuse_changed_inputs(reduce):
    x = normal(512, 1152).clip(-2, 2)

    def in_range(x):
        assert abs(x).max() <= 2
        return x.sum(1)

    def only_these(**inputs):
        assert np.array_equal(inputs["x"], x)
        return x.sum(1)

    assert reduce("sequential", x, reference=in_range)["ok"]
    assert "wrong" in reduce("sequential", x, short_by=1, reference=only_these)["message"]


def test_a_reference_may_change_its_inputs_and_reuse_its_result(reduce, capsys):
    result, calls = np.empty(512, np.float32), []

    def untidy(x):
        print("called")
        calls.append(x.sum(1, out=result))
        x[:] = 0
        return result

    assert reduce("sequential", normal(512, 1152), reference=untidy)["ok"]
    assert 1 < len(calls) <= 17
    assert capsys.readouterr().out == "called\n"
    assert not reduce("sequential", normal(512, 1152), short_by=1, reference=untidy)["ok"]
