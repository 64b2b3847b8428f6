"""A half kernel that misses is told apart: ordinary rounding, a loss or overflow of fp16, or a bug."""

from pathlib import Path

import numpy as np
import pytest
from helpers import cli, full, kernel, normal, on_buffers

from clgpu_ops import Kernel

pytestmark = pytest.mark.usefixtures("folder")

ENABLE = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"
DOT = (
    ENABLE
    + """__kernel void k(__global const half *x, __global const half *w, __global half *y, int n, int skip) {
  int i = get_global_id(0); volatile half sum = 0;
  for (int j = skip; j < n; j++) sum += x[i * n + j] * w[j];
  y[i] = sum; }"""
)


def launch(runner, source, inputs, *more, **options):
    Path("k.cl").write_text(source)
    report = runner.launch(Kernel("k.cl"), inputs, *(more or [["y"]]), precision="fp16", **options).report
    (check,) = report.checks
    return check


def dot(runner, x, w, skip=0, **options):
    options = options if "expect" in options else {"reference": lambda x, w: x @ w, **options}
    return launch(runner, DOT, {"x": x, "w": w}, {"y": len(x)}, {"n": len(w), "skip": skip}, **options)


def kinds(check):
    return [each["kind"] for each in check["patterns"]]


@pytest.mark.parametrize("terms", [45, 1152, 4608])
def test_ordinary_rounding_passes_with_its_error_and_a_missing_term_fails(runner, terms):
    x, w = normal(420, terms), normal(terms, seed=1)
    w[0] = 1
    check = dot(runner, x, w)
    assert (check["ok"], kinds(check), check["fp16"]["overflow"]) == (True, ["fp16-arithmetic"], False)
    assert 0 < check["fp16"]["loss"] < 0.05
    assert check["max_abs_error"] > 0
    short = dot(runner, x, w, skip=1)
    assert not short["ok"]
    assert "fp16-arithmetic" not in kinds(short)
    assert "With float arithmetic" in short["message"]


def test_a_golden_tensor_is_judged_alike_and_a_stated_tolerance_is_final(runner):
    x, w = normal(420, 300).astype(np.float16), normal(300, seed=1).astype(np.float16)
    golden = x.astype(float) @ w.astype(float)
    assert dot(runner, x, w, expect=golden)["ok"]
    check = dot(runner, x, w, expect=golden, rtol=2e-3, atol=1e-3)
    assert (check["ok"], kinds(check)) == (False, ["fp16-arithmetic"])


def test_one_sum_that_is_near_zero_by_chance_passes(runner):
    x, w = normal(1, 1152).astype(np.float16), np.ones(1152, np.float16)
    x[0, -64:] -= np.float16(x.sum(dtype=float) / 64)
    check = dot(runner, x, w)
    assert (check["ok"], kinds(check)) == (True, ["fp16-arithmetic"])


def test_a_sum_that_stalls_fails(runner):
    check = dot(runner, np.ones((2, 4096)), np.ones(4096))
    assert (check["ok"], kinds(check), check["fp16"]) == (False, ["fp16-arithmetic"], {"loss": 0.5, "overflow": False})


@pytest.mark.parametrize(
    ("body", "reference"),
    [("s = v * v; y[i] = v * rsqrt(s);", np.sign), ("s = v * v; y[i] = sqrt(s);", np.abs)],
)
def test_overflow_fails_whether_or_not_it_shows(runner, body, reference):
    source = ENABLE + on_buffers(f"volatile half v = x[i], s; {body}", "half")
    x = np.float32([1, 2, 300, 4] * 50)
    check = launch(runner, source, {"x": x}, reference=reference)
    assert (check["ok"], check["mismatches"], kinds(check)) == (False, 50, ["fp16-arithmetic"])
    assert check["fp16"]["overflow"]
    assert "overflowed" in check["patterns"][0]["message"]


def test_a_kernel_with_no_float_build_says_so(runner):
    source = DOT.replace("y[i] = sum;", "y[i] = as_half(as_ushort(sum));")
    x, w = normal(64, 500), normal(500, seed=1)
    check = launch(runner, source, {"x": x, "w": w}, {"y": 64}, {"n": 500, "skip": 0}, reference=lambda x, w: x @ w)
    assert not check["ok"]
    assert "as_ on a half at k.cl:5" in check["message"]


def test_a_compiled_file_is_judged_as_its_source():
    Path("ref.py").write_text("def f(x, w): return x @ w")
    args = "--in random:64,500 --in random:500:seed=1 --out y:shape=64 --arg n=500 --arg skip=0 --reference ref.py:f"
    assert "ordinary rounding" in kernel(DOT, args).succeeds().out
    cli("compile", "k.cl", "-o", "k.bin").succeeds()
    assert "ordinary rounding" in cli("run", "k.bin", *args.split()).succeeds().out


ROWS = (
    ENABLE
    + """__kernel void k(__global const half *x, __global const half *b, __global half *y) {
  int i = get_global_id(0); volatile half sum = 0;
  for (int j = 0; j < 64; j++) sum += x[i * 64 + j] * x[i * 64 + j];
  y[i] = rsqrt(sum / 64) + b[i]; }"""
)


@pytest.mark.parametrize("bias", [0, 0.5])
def test_an_overflow_fails_though_its_loss_is_small(runner, bias):
    def reference(x, b):
        return 1 / np.sqrt((x * x).mean(1)) + b

    x, b = normal(16, 64), np.full(16, bias)
    assert launch(runner, ROWS, {"x": x, "b": b}, {"y": 16}, reference=reference)["ok"]
    x[3] *= 100
    check = launch(runner, ROWS, {"x": x, "b": b}, {"y": 16}, reference=reference)
    assert (check["ok"], check["mismatches"], check["fp16"]["overflow"]) == (False, 1, True)
    assert check["fp16"]["loss"] < 0.05


@pytest.mark.parametrize(
    ("call", "activation"),
    [
        full("clamp(sum, (half)0, (half)6)", lambda v: np.clip(v, 0, 6)),
        full("tanh(sum)", np.tanh),
        full("fmax(sum + (half)0.5f, (half)0)", lambda v: np.maximum(v + 0.5, 0)),
    ],
)
def test_an_activation_after_a_long_sum_passes(runner, call, activation):
    source, x, w = DOT.replace("= sum;", f"= {call};"), normal(1500, 2304), normal(2304, seed=1)
    for skip in (0, 1):
        given = {"x": x, "w": w}, {"y": len(x)}, {"n": len(w), "skip": skip}
        assert launch(runner, source, *given, reference=lambda x, w: activation(x @ w))["ok"] == (not skip)
