"""How the tuner treats the values of --tune-define: which are wrong, and when they are built."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, delay, kernel, normal, on_buffers

from clgpu_ops import Kernel, Runner
from clgpu_ops.device.child import ChildDevice

pytestmark = pytest.mark.usefixtures("folder")

SEARCH = {"tune": True, "tune_budget": 600, "tuning_file": "t.json", "local": 1}
ROW_SUMS = """__kernel void k(__global const float *x, __global float *y, int width) {
  __global const float *row = x + get_global_id(0) * width;
  float parts[4] = {0, 0, 0, 0};
  for (int i = 0; i < width - (WAY == 2); i++) parts[WAY ? i % 4 : 0] += row[i];
  float sum = parts[0] + parts[1] + parts[2] + parts[3];
  if (WAY == 3) sum = as_float(as_int(sum) + 0x1000 & ~0x1fff);
  y[get_global_id(0)] = sum;
}"""


def wrong_variants(report):
    assert report.ok, report.checks
    assert {each["status"] for each in report.tuning[0]["rejected"]} <= {"wrong"}
    return [each["variant"] for each in report.tuning[0]["rejected"]]


@pytest.mark.full
def test_a_sum_in_another_order_is_right_and_one_that_is_short_or_coarse_is_wrong(runner):
    Path("k.cl").write_text(ROW_SUMS)
    call = Kernel("k.cl"), {"x": normal(256, 4096)}, {"y": 256}, {"width": 4096}
    options = {**SEARCH, "tune_define": {"WAY": [0, 1, 2, 3]}}
    assert wrong_variants(runner.launch(*call, **options).report) == ["WAY=2", "WAY=3"]
    assert wrong_variants(runner.launch(*call, **options, rtol=1e-7).report) == ["WAY=1", "WAY=2", "WAY=3"]


@pytest.mark.full
def test_a_variant_that_passes_the_reference_is_right(runner):
    Path("k.cl").write_text(on_buffers("y[i] = x[i] + 0.08f * SIDE;"))
    options = {**SEARCH, "tune_define": {"SIDE": [1, -1, -2]}, "reference": lambda x: x, "atol": 0.1}
    assert wrong_variants(runner.launch(Kernel("k.cl"), {"x": normal(8)}, "y", **options).report) == ["SIDE=-2"]


@pytest.mark.full
def test_a_tolerance_needs_no_reference():
    slow = "float v = x[i]; for (int j = 0; j < !STEP * 20000; j++) v = sin(v);"
    source = on_buffers(slow + " y[i] = x[i] * (1 + STEP * 1e-4f) + (v > 9);")
    args = "--in random:8 --out y --local 1 --tune-define STEP=0,5,50 --tuning-file t.json --rtol 1e-3 --json"
    (tuning,) = kernel(source, args + " --tune --tune-budget 600").succeeds().json["tuning"]
    assert (tuning["winner"]["variant"], [each["variant"] for each in tuning["rejected"]]) == ("STEP=5", ["STEP=50"])
    assert kernel(source, args).succeeds().json["launches"][0]["variant"] == "STEP=5"
    kernel(source, "--in random:8 --out y -D STEP=0 --rtol 1e-3").fails(2, "a tolerance needs a check")


@pytest.mark.full
def test_a_variant_cannot_pass_on_the_local_memory_of_the_last():
    Path("k.cl").write_text(
        on_buffers("""__local volatile float tile[8];
          if (LOADS) tile[i] = x[i];
          barrier(CLK_LOCAL_MEM_FENCE);
          y[i] = tile[i];""")
    )
    options = {**SEARCH, "local": 8, "tune_define": {"LOADS": [1, 0]}}
    result = Runner(platform="pocl", device="cpu").launch(Kernel("k.cl"), {"x": normal(8)}, "y", **options)
    assert wrong_variants(result.report) == ["LOADS=0"]


def test_variants_past_the_budget_are_not_built(runner, monkeypatch):
    programs, build = set(), ChildDevice.build

    def counted(device, program, rebuild=False):
        programs.add(program)
        return build(device, program, rebuild)

    Path("k.cl").write_text(on_buffers("y[i] = x[i] + 0 * N;"))
    monkeypatch.setattr(ChildDevice, "build", counted)
    options = {"tune": True, "tune_budget": 1e-6, "tuning_file": "t.json", "tune_define": {"N": range(500)}}
    (tuning,) = runner.launch(Kernel("k.cl"), {"x": np.float32([1, 2])}, "y", **options).report.tuning
    assert (tuning["tried"], tuning["untried"] >= 499, len(programs) < 5) == (1, True, True)


@pytest.mark.full
@pytest.mark.parametrize(("right", "wrong"), [("x[i] + w[i]", "x[i] + x[i]"), ("(x[i] + w[i]) * 1e-6f", "0")])
def test_neither_equal_inputs_nor_tiny_outputs_let_a_wrong_variant_pass(right, wrong):
    source = on_buffers(f"y[i] = WRONG ? {wrong} : {right};").replace("*x,", "*x, __global const float *w,")
    args = "--in random:8 --in random:8 --out y --local 1 --tune-define WRONG=0,1 --tuning-file t.json --json"
    (tuning,) = kernel(source, args + " --tune --tune-budget 600").succeeds().json["tuning"]
    assert [(each["variant"], each["status"]) for each in tuning["rejected"]] == [("WRONG=1", "wrong")]


def test_nothing_is_tuned_if_inputs_with_one_seed_miss_their_golden_tensor():
    source = on_buffers("y[i] = x[i] + w[i];").replace("*x,", "*x, __global const float *w,")
    args = "--in random:8 --in random:8 --out y --expect random:8 --tune --tuning-file t.json --json"
    outcome = kernel(source, args)
    assert (outcome.status, outcome.json["tuning"], Path("t.json").exists()) == (1, [], False)


@pytest.mark.parametrize("condition", ["x.size % TILE == 0", "tiles * 2 >= x.size"])
@pytest.mark.parametrize("command", ["run k.cl --in x=random:8 {}", "chain random:8 relu 'run k.cl --in x=@ {}'"])
def test_a_value_that_breaks_a_condition_neither_wins_nor_is_used(command, condition):
    source = on_buffers(delay("(TILE != 3) * 5000") + "y[i] = x[i];")
    Path("k.cl").write_text(source.replace("*y)", "*y, int tiles)"))
    args = shlex.split(command.format("--out y --arg tiles=x.size//TILE --local 1 --tune-define TILE=1,2,3"))
    args += "--tuning-file", "t.json", "--no-output", "--json"
    tune, where = ("--tune", "--tune-budget", "600"), ("--where", condition)

    def variant_used(*more):
        return cli(*args, *more).succeeds().json["launches"][-1]["variant"]

    assert (variant_used(*tune), variant_used(), variant_used(*where)) == ("TILE=3", "TILE=3", "TILE=1")
    (rejected,) = cli(*args, *tune, *where).succeeds().json["tuning"][-1]["rejected"]
    assert (rejected["variant"], rejected["status"], condition in rejected["reason"]) == ("TILE=3", "illegal", True)
    assert variant_used() != "TILE=3"


def test_a_value_is_illegal_if_its_step_cannot_tell_that_it_meets_a_condition():
    Path("k.cl").write_text(on_buffers("y[i] = x[i];"))
    steps = "run k.cl --in @ --out y --local 1 --tune-define TILE=1,2", "relu"
    options = "--where", "@step2.size % TILE == 0", "--tune", "--tune-budget", "600", "--tuning-file", "t.json"
    (rejected,) = cli("chain", "random:7", *steps, *options, "--json").succeeds().json["tuning"][0]["rejected"]
    assert (rejected["status"], "@step2.size is unknown here" in rejected["reason"]) == ("illegal", True)


@pytest.mark.full
def test_a_sum_in_another_order_stays_right_on_swept_values(runner):
    """On equal values its errors all have one sign, and so do not look like rounding."""
    Path("k.cl").write_text(
        ROW_SUMS.replace("  float parts", f"  {{ int i = 0; {delay('5000 * !WAY')} }}\n  float parts")
    )
    call = Kernel("k.cl"), {"x": normal(16, 1024)}, {"y": 16}, {"width": 1024}
    report = runner.launch(*call, **SEARCH, tune_define={"WAY": [0, 1, 2, 3]}, sweep_values=True).report
    assert (wrong_variants(report), report.tuning[0]["winner"]["variant"]) == (["WAY=2", "WAY=3"], "WAY=1")


@pytest.mark.full
def test_a_half_sum_that_is_kept_in_float_is_right_and_a_short_one_is_wrong(runner):
    Path("k.cl").write_text("""#pragma OPENCL EXTENSION cl_khr_fp16 : enable
    __kernel void k(__global const half *x, __global half *y) {
      half narrow = 0;
      float wide = 0;
      x += get_global_id(0) * 512;
      for (int i = 0; i < 512 - (WAY == 2); i++) narrow += x[i], wide += x[i];
      y[get_global_id(0)] = WAY ? (half)wide : narrow;
    }""")
    call = Kernel("k.cl"), {"x": normal(128, 512).astype(np.float16)}, {"y": 128}
    assert wrong_variants(runner.launch(*call, **SEARCH, tune_define={"WAY": [0, 1, 2]}).report) == ["WAY=2"]
