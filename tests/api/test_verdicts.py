"""Random inputs that share a seed, and NaN from finite inputs."""

from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, cli, kernel, normal, on_buffers

from clgpu_ops import Add, Kernel, Scale

pytestmark = pytest.mark.usefixtures("folder")

MIXED_UP = """__kernel void k(__global const float *a, __global const float *b, __global float *y, int wrong) {
    int i = get_global_id(0); y[i] = a[i] + (wrong ? a : b)[i]; }"""


def add(a, b, options="--reference ref.py:f", wrong=1):
    Path("ref.py").write_text("def f(a, b): return a + b.reshape(-1)[:a.size]")
    return kernel(MIXED_UP, f"--in a=random:{a} --in b=random:{b} --out y=y.npy --arg wrong={wrong} --json {options}")


@pytest.mark.parametrize(("a", "b"), [("8", "8"), ("8", "3x8"), ("8", "8:seed=0"), ("8:seed=0", "8")])
def test_no_check_passes_because_two_inputs_are_one_stream(a, b):
    assert add(a, b, wrong=0).succeeds().json["warnings"] == []
    outcome = add(a, b)
    (check,) = outcome.json["checks"]
    assert (outcome.status, check["name"]) == (1, "reference")
    assert ":seed=1 on" in check["message"]
    assert_same(np.load("y.npy"), 2 * normal(8))


def test_a_sweep_checks_with_distinct_seeds():
    sweep = add("8", "a.shape", "--reference ref.py:f --sweep").json["sweep"]
    assert (sweep["own_inputs_ok"], sweep["failing_shape"]) == (False, [1])


def test_seeds_that_are_stated_equal_are_the_users():
    assert add("8:seed=3", "8:seed=3").succeeds().json["warnings"] == []
    assert add("8:scale=0", "8:scale=0", "").succeeds().json["warnings"] == []


def test_a_shared_seed_is_a_warning_where_it_cannot_be_checked():
    np.save("golden.npy", 2 * normal(8))
    for options in ("", "--expect golden.npy"):
        assert "Add :seed=1 on b." in add("8", "8", options).succeeds().err
    assert "Add :seed=1 on input 2." in cli("add", "random:8", "random:8", "--expect", "golden.npy").succeeds().err
    add("8", "8", "--expect golden.npy --reference ref.py:f", wrong=0).succeeds()


@pytest.mark.parametrize("command", [["add", "random:8", "random:8"], ["chain", "random:8", "add random:8"]])
def test_verify_checks_with_distinct_seeds(command, monkeypatch):
    assert "seed" not in cli(*command, "--verify", "-o", "y.npy").succeeds().err
    assert_same(np.load("y.npy"), 2 * normal(8))
    monkeypatch.setattr(Add, "reference", lambda self, inputs, order: [inputs[0] + inputs[0]])
    outcome = cli(*command, "--verify", "--quiet")
    assert (outcome.status, ":seed=1 on input 2" in outcome.err) == (1, True)


def test_a_kernel_that_makes_nan_from_finite_inputs_gets_a_warning(runner):
    Path("k.cl").write_text(on_buffers("if (x[i] != 7) y[i] = log(x[i]);"))

    def warnings(*values):
        return runner.launch(Kernel("k.cl"), {"x": np.float32(values)}, ["y"]).report.warnings

    expected = "y has 2 NaN values and 1 infinite value, though every input is finite; the first is [1]."
    assert warnings(1, -1, 0, -2) == [expected]
    assert warnings(1, 2, 3, 4) == warnings(1, -1, 0, np.nan) == warnings(1, 2, 3, 7) == []


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("sign", [1, -1])
def test_so_does_an_operator(runner, dtype, sign):
    x = np.array([1, sign * np.finfo(dtype).max], dtype)
    assert runner.run(Scale(scale=1), x).report.warnings == []
    assert "the output has 1 infinite value" in runner.run(Scale(scale=2), x).report.warnings[-1]
