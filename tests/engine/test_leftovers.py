"""No kernel sees what an earlier one left: between a suite's cases, a sweep's shapes, or calls on one runner."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, cli, in_opencl_2, on_buffers

from clgpu_ops import Kernel, Runner

pytestmark = pytest.mark.usefixtures("folder")
needs_oclgrind = pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")

BAD_READS = """__kernel void k(__global const float *x, __global float *y, int reads) {
  y[0] = 0;
  for (int i = 0; i < reads; i++) y[0] += x[100 + i];
}"""


def suite(*cases):
    Path("s.toml").write_text(
        "version = 1\n"
        + "".join(f"[[case]]\nname = '{n}'\nargs = {json.dumps(args)}\n" for n, args in enumerate(cases))
    )
    return cli("test", "s.toml", "--json", "--platform", "pocl", "--device", "cpu").json["cases"]


@pytest.mark.full
@needs_oclgrind
def test_many_findings_do_not_silence_the_next_case():
    Path("k.cl").write_text(BAD_READS)
    cases = suite(*(f"run k.cl --in x=random:4 --out y:shape=1 --sanitize --arg reads={n}" for n in (3000, 1, 0)))
    assert [each["exit"] for each in cases] == [1, 1, 0]


@pytest.mark.full
@needs_oclgrind
def test_many_findings_neither_silence_nor_fail_the_next_shape(runner):
    """The sweep first fails at 7, and then shrinks to 6, which has one bad read."""
    Path("k.cl").write_text(BAD_READS)
    args = {"reads": "min(1, x.size // 6) + 3000 * min(1, x.size // 7)"}
    report = runner.launch(Kernel("k.cl"), {"x": "random:4"}, {"y": 1}, args, sanitize=True, sweep=True).report
    assert report.sweep["failing_shape"] == [6]
    assert [each["count"] for each in report.checks[1]["findings"]] == [1]


@pytest.mark.full
def test_program_scope_variables_start_anew_and_kept_tensors_stay():
    runner = Runner(platform="pocl", device="cpu")
    counter = in_opencl_2(runner, "__global int launches = 0;\n" + on_buffers("y[i] = x[i] + ++launches;", "int"))
    kept = [np.int32([0])]
    for _ in range(3):
        kept.append(runner.launch(counter, {"x": kept[-1]}, "y", keep=True).tensor)
    assert_same(np.concatenate(kept), np.int32([0, 1, 2, 3]))


@pytest.mark.full
@pytest.mark.parametrize("declared", [True, False])
def test_a_case_cannot_pass_on_the_local_memory_of_the_last(declared):
    argument, variable = ("", "__local volatile float tile[8];") if declared else (", __local float *tile", "")
    Path("k.cl").write_text(f"""__kernel void k(__global const float *x, __global float *y, int loads{argument}) {{
      {variable}
      int i = get_local_id(0);
      if (loads) tile[i] = x[i];
      barrier(CLK_LOCAL_MEM_FENCE);
      y[i] = tile[i];
    }}""")
    args = "run k.cl --in x=random:8 --out y --local 8 --expect random:8" + " --arg tile=32" * (not declared)
    cases = suite(*[f"{args} --arg loads={loads}" for loads in (1, 0) * 2])
    assert [each["exit"] for each in cases] == [0, 1] * 2


def test_the_child_is_replaced_only_when_there_is_cause():
    runner = Runner(isolate=True)
    Path("k.cl").write_text(on_buffers("y[i] = x[i];"))
    kept = runner.launch(Kernel("k.cl"), {"x": np.float32([5])}, "y", keep=True).tensor
    runner.reset()
    assert runner._child.generation == 0
    runner.reset(always=True)
    assert runner._child.generation == 1
    assert_same(kept.numpy(), np.float32([5]))


def test_one_byte_of_local_memory_is_cause():
    runner = Runner(isolate=True)
    body = "__local volatile char one; if (i == 0) one = x[0]; barrier(CLK_LOCAL_MEM_FENCE); y[i] = one;"
    Path("k.cl").write_text(on_buffers(body))
    assert_same(runner.launch(Kernel("k.cl"), {"x": np.float32([5])}, "y").array, np.float32([5]))
    runner.reset()
    assert runner._child.generation == 1


@pytest.mark.full
def test_a_case_has_its_own_printed_text_and_reads_files_anew():
    Path("k.cl").write_text(on_buffers('y[i] = x[i]; printf("saw %d\\n", (int)x[i]);'))
    np.save("x.npy", np.float32([3]))
    run = "run k.cl --in x=x.npy --out y --quiet"
    first, _, second = suite(run, "scale x.npy --scale 2 -o x.npy", run)
    assert (first["output"], second["output"]) == ("saw 3\n", "saw 6\n")
