"""`unwritten` finds a result that depends on an output's old content, and blames nothing else for one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import AT, SAMPLER, assert_same, full, in_opencl_2, kernel, on_buffers

from clgpu_ops import Kernel, Runner

pytestmark = pytest.mark.usefixtures("folder")

X = np.float32([1, 2, 3, 4])
HALF = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"


def saved(source):
    Path("k.cl").write_text(source)
    return Kernel("k.cl")


def failures(result):
    return [check for check in result.report.checks if not check["ok"]]


def assert_stale(result, output="y"):
    check = failures(result)[0]
    assert (check["name"], check["output"]) == ("unwritten", output)
    assert "own unwritten content" in check["message"]


@pytest.mark.parametrize(
    ("real", "body"),
    [
        ("int", "y[i] += x[i];"),
        ("float", "y[i] = fmax(y[i], x[i]);"),
        full("float", "y[i] += x[i];"),
        full("float", "y[i] = fmin(y[i], x[i]);"),
        full("float", "y[i] *= x[i];"),
        full("float", "y[i] = x[i] + 0 * y[i];"),
        full("float", "y[i] = y[i] > 0 ? 0 : x[i];"),
        full("float", "y[i] = y[i] == 0 ? 0 : x[i];"),
        full("float", "if (x[i] > y[i]) y[i] = x[i];"),
        full("double", "y[i] = fmin(y[i], x[i]);"),
        full("half", "y[i] = y[i] < -9 ? y[i] : x[i];"),
        full("uchar", "y[i] |= x[i];"),
        full("char", "y[i] &= x[i];"),
        full("ushort", "y[i] = min(y[i], x[i]);"),
        full("short", "y[i] = max(y[i], x[i]);"),
        full("long", "y[i] *= x[i];"),
        full("ulong", "y[i] ^= x[i];"),
        full("int", "atomic_add(y + i, x[i]);"),
        full("int", "atomic_max(y + i, x[i]);"),
        full("uint", "atomic_min(y + i, x[i]);"),
        # No fill with one value throughout shows these two.
        full("int", "y[i] = y[i] == 1 ? 0 : x[i];"),
        full("int", "if (i == 0) for (int j = 0; j < 64; j++) y[j] = x[j] + y[j] - y[63];"),
    ],
)
def test_a_result_that_depends_on_old_content(runner, real, body):
    if real == "double" and runner.device.type != "cpu":
        pytest.skip("many GPUs have no doubles")
    source, x = saved(HALF * (real == "half") + on_buffers(body, real)), np.tile(X, 16)
    assert_stale(runner.launch(source, {"x": x}, "y"))
    assert_stale(runner.launch(source, {"x": x}, "y", allow_unwritten=True))
    runner.launch(source, {"x": x, "y": x}, "y").check()


def test_the_message_says_how_to_give_a_starting_value():
    np.save("x.npy", X)
    source = on_buffers("y[i] += x[i];", "int")
    outcome = kernel(source, "--in x=x.npy --out y=y.npy --json")
    (check,) = outcome.json["checks"]
    assert (outcome.status, check["count"], check["index"]) == (1, 4, [0])
    assert check["message"].endswith("If y needs a starting value, also give --in y=FILE.")
    kernel(source, "--in x=x.npy --in y=x.npy --out y=y.npy").succeeds()
    assert_same(np.load("y.npy"), np.int32([2, 4, 6, 8]))


@pytest.mark.full
def test_one_output_from_the_old_content_of_another(runner):
    source = "__kernel void k(__global int *y, __global int *z) { int i = get_global_id(0); z[i] = y[i]; y[i] = 1; }"
    assert_stale(runner.launch(saved(source), outputs={"y": 9, "z": 9}), "z")


@pytest.mark.full
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_read_write_images(precision):
    source = f"""{SAMPLER} __kernel void k(__read_only image2d_t x, __read_write image2d_t y) {{
      {AT} write_imagef(y, at, fmax(read_imagef(y, at), read_imagef(x, S, at))); }}"""
    runner = Runner(platform="pocl", device="cpu")
    assert_stale(runner.launch(in_opencl_2(runner, source), {"x": "random:1x3x2x2"}, "y", precision=precision))


def test_an_output_may_be_read_once_it_is_written(runner):
    source = saved(on_buffers("if (i != 2) { y[i] = 0; for (int j = 0; j < 3; j++) y[i] += x[i]; }", "int"))
    (check,) = failures(runner.launch(source, {"x": X}, "y"))
    assert (check["count"], check["index"], "never written" in check["message"]) == (1, [2], True)
    assert_same(runner.launch(source, {"x": X}, "y", allow_unwritten=True).check().array, np.int32([3, 6, 0, 12]))


@pytest.mark.full
def test_old_content_may_stay_in_unused_lanes(runner):
    source = "__kernel void k(__global float4 *y) { int i = get_global_id(0); y[i] = (float4)(1, 2, 3, y[i].w + 1); }"
    outputs = {"y": {"shape": (1, 3, 2, 2), "format": "nhc4w4"}}
    assert runner.launch(saved(source), outputs=outputs, global_size=4).report.ok


# A variable that outlasts the launch makes every run differ, as a race may, but on any machine.
UNSTEADY = """__global uint runs = 0;
__kernel void k(__global const float4 *x, __global int *y, int adds) {
  uint state = ++runs * 2654435761u;
  for (int i = 0; i < 4096; i++) {
    state = (state ^ state >> 15) * 2246822519u + i;
    y[i] = (adds && i == 7 ? y[i] : 0) + (i % 2 ? state >> 31 : state >> 24) + (i == 0 ? runs : 0);
  }
}"""


@pytest.mark.full
def test_results_that_differ_from_run_to_run_are_not_blamed_on_the_fill_or_the_padding():
    runner, x = Runner(platform="pocl", device="cpu"), {"x": "random:1x3x2x2:format=nhc4w4"}
    source = in_opencl_2(runner, UNSTEADY)
    report = runner.launch(source, x, {"y": 4096}, {"adds": 0}, global_size=1, check_padding=True).check().report
    assert "y differs from run to run" in report.warnings[0]
    (check,) = failures(runner.launch(source, x, {"y": 4096}, {"adds": 1}, global_size=1))
    assert (check["name"], check["count"], check["index"]) == ("unwritten", 1, [7])


FLOAT_ATOMICS = """__kernel void k(__global const float *x, __global float *sum, __global float *y) {
  int i = get_global_id(0), old;
  volatile __global int *bits = (volatile __global int *)sum;
  do old = *bits; while (atomic_cmpxchg(bits, old, as_int(as_float(old) + x[i])) != old);
  y[i] = x[i];
}"""


@pytest.mark.full
def test_float_atomics(runner):
    source, x, size = saved(FLOAT_ATOMICS), {"x": "random:8192"}, {"global_size": 8192, "local": 32}
    runner.launch(source, {**x, "sum": np.float32([0])}, ["sum", "y"], **size).check()
    assert_stale(runner.launch(source, x, {"sum": 1, "y": None}, **size), "sum")


@pytest.mark.full
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y[(long)(y[0] > 9) << 44] = 1;", "crashed"),
        ("while (((volatile __global int *)y)[0] == 0); y[0] = 1;", "time limit"),
        ("if (y[0] == 0) y[1] = 1; y[0] = 1;", "wrote outside y"),
    ],
)
def test_a_fault_that_only_another_fill_brings_out(body, words):
    runner = Runner(platform="pocl", device="cpu")
    result = runner.launch(saved(on_buffers(body, "int")), {"x": X[:1]}, "y", timeout=0.5, keep=True)
    assert_stale(result)
    assert words in failures(result)[0]["message"]
    assert_same(result.tensor.numpy(), np.int32([1]))


def test_further_runs_leave_no_trace(runner):
    source = saved(on_buffers('y[i] = 1; printf("once\\n");'))
    for _ in range(2):
        result = runner.launch(source, {"x": X[:1]}, "y").check()
        assert (result.printed, len(result.report.launches)) == ("once\n", 1)


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")
def test_the_sanitizer_counts_one_run(runner):
    result = runner.launch(saved(on_buffers("y[i] = x[i + 1];")), {"x": X}, "y", sanitize=True)
    (check,) = failures(result)
    assert [each["count"] for each in check["findings"]] == [1]
