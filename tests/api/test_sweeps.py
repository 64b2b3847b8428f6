"""Sweeps of shapes and of values: what they catch, what they let pass, and the commands that they print."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, full, normal, on_buffers

from clgpu_ops import Kernel

pytestmark = pytest.mark.usefixtures("folder")

SOURCE = """
#define EACH(name, value) __kernel void name(__global const float *x, __global float *y, int n) { \\
    int i = get_global_id(0); float v = x[i]; y[i] = value; }
EACH(tanh_from_exp, (exp(2 * v) - 1) / (exp(2 * v) + 1))
EACH(tanh_at_20, (exp(5 * v) - 1) / (exp(5 * v) + 1))
EACH(right_tanh, copysign((1 - exp(-2 * fabs(v))) / (1 + exp(-2 * fabs(v))), v))
EACH(gelu, 0.5f * v * (1 + tanh(0.7978845608f * (v + 0.044715f * v * v * v))))
EACH(exponential, exp(v))
EACH(logarithm, log(v))
EACH(wave, sin(0.1f * v))
__kernel void partly(__global const float *x, __global float *y, int n) {
    int i = get_global_id(0); if (x[i] != 0) y[i] = 1; }

// Each work-item makes one element from the row of n values that it lies in.
#define ROWS(name, start, value) __kernel void name(__global const float *data, __global float *y, int n) { \\
    int i = get_global_id(0); __global const float *x = data + i / n * n; \\
    float v = data[i], top = start, sum = 0, squares = 0, spread = 0, powers = 0, raw_powers = 0; \\
    for (int j = 0; j < n; j++) top = fmax(top, x[j]), sum += x[j], squares += x[j] * x[j]; \\
    float mean = sum * (1.0f / n); \\
    for (int j = 0; j < n; j++) \\
        spread += (x[j] - mean) * (x[j] - mean), powers += exp(x[j] - top), raw_powers += exp(x[j]); \\
    y[i] = value; }
ROWS(softmax, -INFINITY, exp(v - top) / powers)
ROWS(raw_softmax, 0, exp(v) / raw_powers)
ROWS(variance, 0, spread / n)
ROWS(one_pass_variance, 0, squares / n - mean * mean)
ROWS(maximum, -INFINITY, top)
ROWS(maximum_from_zero, 0, top)
ROWS(normalize, 0, v / fmax(sqrt(squares), 1e-12f))
ROWS(unguarded_normalize, 0, v / sqrt(squares))
ROWS(layer_norm, 0, (v - mean) * rsqrt(spread / n + 1e-5f))
ROWS(total, 0, sum)
"""
REFERENCES = """
import numpy as np
def rows(f): return lambda data: np.broadcast_to(f(data.astype(np.float64), axis=-1, keepdims=True), data.shape)
def tanh(x): return np.tanh(x)
def tanh_at_20(x): return np.tanh(2.5 * x)
def gelu(x): return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x.astype(float) ** 3)))
def exponential(x): return np.exp(x.astype(float))
def logarithm(x): return np.log(x)
def wave(x): return np.sin(0.1 * x.astype(float))
maximum, variance, total, mean, norm = map(rows, (np.max, np.var, np.sum, np.mean, np.linalg.norm))
def softmax(data): return np.exp(data - maximum(data)) / total(np.exp(data - maximum(data)))
def normalize(data): return data / np.maximum(norm(data), 1e-12)
def layer_norm(data): return (data - mean(data)) / np.sqrt(variance(data) + 1e-5)
"""


@pytest.fixture(autouse=True)
def files(folder):
    Path("k.cl").write_text(SOURCE)
    Path("ref.py").write_text(REFERENCES)


def run(name, options, x="random:4x100"):
    return cli("run", "k.cl", "--kernel", name, "--in", x, "--out", "y", "--arg", "n=100", "--json", *options.split())


def failures(outcome):
    assert outcome.status == 1, outcome
    return [check for check in outcome.json["checks"] if not check["ok"]]


def reproduced(outcome):
    """The sweep's record, once its command has failed in the same way."""
    sweep = outcome.json["sweep"]
    alone, swept = (failures(each)[-1] for each in (cli(*shlex.split(sweep["command"])[1:]), outcome))
    # A sweep eases the tolerance, so the command may find more elements wrong.
    assert [alone.get(key) for key in ("name", "max_abs_error")] == [
        swept.get(key) for key in ("name", "max_abs_error")
    ]
    return sweep


def test_a_sweep_runs_the_users_own_inputs():
    np.save("x.npy", 20 + normal(2, 3))
    outcome = run("tanh_at_20", "--reference ref.py:tanh_at_20 --sweep", "x.npy")
    sweep = reproduced(outcome)
    assert failures(outcome)[0]["message"] == "your own inputs fail."
    assert (sweep["own_inputs_ok"], sweep["failing_shape"], sweep["failing_inputs"]) == (False, [2, 3], [None])


def test_a_sweep_keeps_the_range_of_its_input():
    sweep = reproduced(run("tanh_at_20", "--reference ref.py:tanh_at_20 --sweep", "random:9:low=19:high=21"))
    assert sweep["failing_inputs"] == ["random:1:high=21:low=19"]


@pytest.mark.parametrize(
    ("name", "reference", "values"),
    [
        ("tanh_from_exp", "tanh", "large values (:scale=100) in x"),
        full("raw_softmax", "softmax", "large values (:scale=100) in data"),
        ("one_pass_variance", "variance", "large values that lie close together"),
        ("maximum_from_zero", "maximum", "negative values"),
        full("unguarded_normalize", "normalize", "zeros"),
    ],
)
def test_a_sweep_of_values_finds_the_mildest_that_fail(name, reference, values):
    sweep = reproduced(run(name, f"--reference ref.py:{reference} --sweep-values"))
    assert sweep["failing_values"].startswith(values)
    assert sweep["own_inputs_ok"]
    assert "--sweep" not in sweep["command"]


@pytest.mark.parametrize(
    "name",
    ["exponential", "layer_norm", "wave", *map(full, ["gelu", "logarithm", "softmax", "variance", "maximum", "total"])],
)
def test_right_kernels_pass_on_every_set_of_values(name):
    sweep = run(name, f"--reference ref.py:{name} --sweep-values").succeeds().json["sweep"]
    assert (sweep["values_passed"], sweep["values_skipped"], sweep["command"]) == (41, 0, None)


def test_a_sweep_of_values_needs_no_reference():
    outcome = run("tanh_from_exp", "--sweep-values")
    assert reproduced(outcome)["failing_values"] == "large values (:scale=100) in x"
    assert failures(outcome)[1]["name"] == "finite"
    outcome = run("partly", "--sweep-values")
    assert (reproduced(outcome)["failing_values"], failures(outcome)[1]["name"]) == (
        "zeros (:scale=0) in x",
        "unwritten",
    )


@pytest.mark.full
def test_both_sweeps_at_once():
    report = run("right_tanh", "--reference ref.py:tanh --sweep --sweep-values").succeeds().json
    assert [check["name"] for check in report["checks"]] == ["sweep", "sweep-values"]
    sweep = reproduced(run("tanh_from_exp", "--reference ref.py:tanh --sweep --sweep-values"))
    assert (sweep["passed"] > 20, sweep["failing_shape"]) == (True, None)


def test_halves_stay_within_their_range_and_indices_as_they_are(runner):
    Path("k.cl").write_text(
        """__kernel void k(__global const half *x, __global const int *at, __global const float *mask,
                           __global half *y) {
            int i = get_global_id(0); float v = vload_half(at[i], x); vstore_half(v * v * mask[i], i, y); }"""
    )
    seen = []

    def square(x, at, mask):
        seen.append((abs(x).max(), at.max(), mask.max()))
        return x[at] ** 2 * mask

    inputs = {"x": normal(50).astype(np.float16), "at": np.arange(50), "mask": np.ones(50, np.float32)}
    report = runner.launch(Kernel("k.cl"), inputs, ["y"], reference=square, sweep_values=True).check().report
    assert 1e4 < max(seen)[0] < 65504
    assert {each[1:] for each in seen} == {(49, 1)}
    assert "mask held only whole numbers" in report.notes[-1]


@pytest.mark.full
def test_a_half_kernel_may_round_beside_results_that_half_cannot_hold(runner):
    Path("k.cl").write_text(
        "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"
        + on_buffers("half s = 0; for (int j = 0; j < 100; j++) s += fabs(x[i]); y[i] = s;", "half")
    )
    inputs = {"x": normal(200).astype(np.float16)}
    runner.launch(Kernel("k.cl"), inputs, ["y"], reference=lambda x: 100 * abs(x), sweep_values=True).check()


def test_each_input_is_varied_and_the_command_keeps_its_keys():
    Path("k.cl").write_text(
        """__kernel void k(__global const float *a, __global const float *b, __global float *y) {
            int i = get_global_id(0); y[i] = a[i] / b[i]; }"""
    )
    Path("ref.py").write_text("import numpy as np\ndef f(a, b): return np.where(b == 0, 0, a / b)")
    normal(8).astype(np.float16).tofile("b.raw")
    args = "run k.cl --in random:8 --in=b=b.raw:dtype=float16 --out y --reference ref.py:f --json --sweep-values"
    assert reproduced(cli(*args.split()))["failing_inputs"] == [None, "random:8:scale=0:seed=2:dtype=float32"]


def test_a_sweep_of_values_needs_a_float_input():
    Path("k.cl").write_text(on_buffers("y[i] = x[i];", "int"))
    cli("run", "k.cl", "--in", "random:8", "--out", "y", "--sweep-values").fails(2, "varies float inputs")


@pytest.mark.full
def test_a_wide_two_pass_layer_norm_passes_on_every_set_of_values():
    args = "--kernel layer_norm --in data=random:8x768 --out y --arg n=768 --reference ref.py:layer_norm --sweep-values"
    assert cli("run", "k.cl", *args.split(), "--json").succeeds().json["sweep"]["values_passed"] == 41
