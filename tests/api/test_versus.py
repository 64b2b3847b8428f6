"""`versus`: rivals are held to the first kernel, and only right ones are timed."""

import shlex
import shutil

import numpy as np
import pytest
from helpers import DATA, assert_same, cli, normal

from clgpu_ops import InputError, Kernel, Runner, Scale

pytestmark = pytest.mark.usefixtures("folder")

X = normal(2, 5, 3, 7)
STEPS = DATA / "steps.cl"
TIMES, FLAT = Kernel(STEPS, "times"), Kernel(STEPS, "flat")


def against(runner, *rivals, by=2, **options):
    return runner.launch(TIMES, {"x": X}, ["y"], {"by": by}, versus=list(rivals), **options)


def command(line):
    shutil.copy(STEPS, "k.cl")
    return cli("run", *shlex.split(f"k.cl --kernel times --in x=random:2x5x3x7 --out y --arg by=2 {line}"))


def test_right_rivals_are_timed(runner):
    rivals = [
        Kernel(STEPS, "renamed"),
        (FLAT, {"args": {"rounds": 0, "zero": 0}, "name": "on buffers"}),
        (TIMES, {"format": "nhwc4"}),
        (TIMES, {"precision": "fp16"}),
        Scale(scale=2),
        "scale --scale x.n --mem buffer",
    ]
    result = against(runner, *rivals).check()
    assert_same(result.array, 2 * X)
    assert [each["name"] for each in result.report.versus[:2]] == ["steps.cl:renamed", "on buffers"]
    assert [each["name"] for each in result.report.checks] == ["versus"] * len(rivals)
    for each in result.report.versus:
        assert each["ok"]
        assert each["interval"][0] < each["speedup"] < each["interval"][1]
        assert each["significant"] == (not each["interval"][0] <= 1 <= each["interval"][1])


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ((TIMES, {"args": {"by": 2.01}}), "against the first kernel"),
        ((TIMES, {"global_size": (2, 2)}), "never written"),
        ((TIMES, {"inputs": {"x": X[::-1]}}), "against the first kernel"),
        ("scale --scale 3", "against the first kernel"),
        ("transpose", "shape"),
    ],
)
def test_a_wrong_rival_fails_and_has_no_speedup(runner, wrong, words):
    report = against(runner, wrong, TIMES).report
    assert not report.ok
    assert words in " ".join(each["message"] for each in report.checks if not each["ok"])
    assert [(each["ok"], each["speedup"] is None) for each in report.versus] == [(False, True), (True, False)]


def test_a_reference_judges_every_kernel(runner):
    report = against(runner, (TIMES, {"args": {"by": 3}}), reference="scale --scale 2").report
    assert [(each["name"], each["ok"]) for each in report.checks] == [("reference", True), ("versus", False)]
    assert "against the reference" in report.checks[1]["message"]


def test_nothing_is_compared_with_a_wrong_first_kernel(runner):
    report = against(runner, TIMES, by=3, reference=Scale(scale=2)).report
    assert not report.ok
    assert [(each["ok"], each["speedup"]) for each in report.versus] == [(False, None)]


def test_a_crash_costs_only_its_own_row():
    crashing = (Kernel(STEPS, "shifted"), {"args": {"to": 2**45}})
    report = against(Runner(device="cpu"), crashing, TIMES).report
    assert [each["ok"] for each in report.versus] == [False, True]
    assert not report.ok
    assert report.versus[1]["speedup"]


def test_each_is_tuned(runner):
    report = against(runner, Kernel(STEPS, "renamed"), tune=True, tune_budget=0.3, tuning_file="t.json").check().report
    assert report.tuning
    assert report.versus[0]["tuning"]
    assert report.versus[0]["launches"][0]["kernel"] == "renamed"


@pytest.mark.parametrize(
    ("rival", "words"),
    [
        (3, "neither an operator nor a kernel"),
        (FLAT, "rounds"),
        ((TIMES, {"inputs": {"x": "@w"}}), "there is no @w"),
        ((TIMES, {"repeat": 3}), "cannot have its own `repeat`"),
        ("add", "add takes A B"),
    ],
)
def test_mistakes_are_named(runner, rival, words):
    with pytest.raises(InputError, match=words):
        against(runner, rival)


def test_the_table():
    outcome = command("-o y.npy --versus '--kernel renamed --global image' --versus '--arg by=3'")
    right, wrong = outcome.out.splitlines()[-2:]
    assert outcome.status == 1
    assert np.load("y.npy").shape == X.shape
    assert right.endswith(" renamed")
    assert " to " in right
    assert wrong.endswith("--arg by=3")
    assert "wrong, so no speed-up" in wrong


def test_the_json():
    (rival,) = command("--versus k.cl --json").succeeds().json["versus"]
    assert (rival["name"], rival["ok"], len(rival["interval"])) == ("k.cl", True, 2)


def test_a_rivals_file_is_not_written_over():
    shutil.copy(STEPS, "fast.cl")
    command("--versus fast.cl -o fast.cl").fails(2, "fast.cl")
    command("--versus 'fast.cl --out y=y.npy'").fails(2, "only the first kernel's outputs are saved")


SPOILING = """
__kernel void k(__global float *x, __global float *y) {
  const int i = get_global_id(0);
  if (x[i] == 77) printf("stale\\n");
  y[i] = 2 * x[i];
  if (SPOILS) x[i] = 77;
}"""


@pytest.mark.parametrize("outputs", [["y"], ["y", "x"]], ids=["undeclared", "in place"])
def test_every_timed_launch_has_the_inputs_that_were_checked(runner, tmp_path, monkeypatch, outputs):
    (path := tmp_path / "spoiling.cl").write_text(SPOILING)
    printed, take = [], type(runner._child).take_output
    monkeypatch.setattr(type(runner._child), "take_output", lambda self: printed.append(take(self)) or printed[-1])
    kernel = Kernel(path, defines={"SPOILS": 1})
    report = runner.launch(kernel, {"x": "random:2"}, outputs, versus=kernel, repeat=3).check().report
    clean = runner.launch(Kernel(path, defines={"SPOILS": 0}), {"x": "random:2"}, ["y"]).report
    assert report.versus[0]["speedup"]
    assert printed
    assert not any(printed)
    assert any("writes to its input x" in each for each in report.warnings) == (outputs == ["y"])
    assert not clean.warnings


def test_a_rival_may_declare_another_type_for_a_buffer(runner, tmp_path):
    body = "vstore_half(2 * vload_half(get_global_id(0), x), get_global_id(0), y);"
    (path := tmp_path / "half.cl").write_text(f"kernel void k(global const half *x, global half *y) {{ {body} }}")
    args = {"by": 2, "rounds": 0, "zero": 0}
    report = runner.launch(FLAT, {"x": "random:16"}, ["y"], args, versus=Kernel(path), sweep_values=True).check().report
    assert report.sweep["values_passed"] > 20


def test_several_rivals_in_a_tuple_are_refused(runner):
    with pytest.raises(InputError, match="Put several rivals in a list"):
        against(runner, (Scale(scale=2), TIMES))


HALF_SUM = """#pragma OPENCL EXTENSION cl_khr_fp16 : enable
kernel void k(global const half *x, global half *y, int n) {
  SUM sum = 0;
  for (int j = 0; j < n; j++) sum += x[j];
  y[0] = sum;
}"""


@pytest.mark.parametrize(("terms", "is_right"), [(64, True), (8192, False)])
def test_a_first_kernel_that_half_ruins_does_not_agree_with_a_right_rival(runner, tmp_path, terms, is_right):
    (path := tmp_path / "sum.cl").write_text(HALF_SUM)
    first, rival = (Kernel(path, defines={"SUM": type}) for type in ("half", "float"))
    report = runner.launch(first, {"x": f"random:{terms}:low=0:high=1"}, {"y": 1}, {"n": terms}, versus=rival).report
    assert report.ok == is_right
    assert (report.versus[0]["speedup"] is not None) == is_right
    assert any("against its own float build" in each["message"] for each in report.checks) != is_right
