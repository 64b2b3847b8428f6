"""Subgroup kernels run where the driver has subgroups. Elsewhere the first line of the error says that it has none."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import DTYPES, assert_same, kernel, on_buffers

from clgpu_ops import InputError, Kernel
from clgpu_ops.device.discovery import select
from clgpu_ops.kernels.features import feature_in_log, has_subgroups

pytestmark = pytest.mark.usefixtures("folder")

NONE = "this device has no subgroups"
# `first` and `lane` tell the test how the driver has cut the work-groups into subgroups.
SOURCE = """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
__kernel void k(__global const REAL *x, __global REAL *sum, __global REAL *so_far, __global REAL *swapped,
                __global int *first, __global int *lane) {
  int i = get_global_id(0);
  sum[i] = sub_group_reduce_add(x[i]);
  so_far[i] = sub_group_scan_inclusive_max(x[i]);
  first[i] = sub_group_broadcast(i, 0);
  lane[i] = get_sub_group_local_id();
#if defined(cl_khr_subgroup_shuffle)
  swapped[i] = sub_group_shuffle_xor(x[i], 1);
#else
  swapped[i] = x[i ^ 1];
#endif
}"""
INTELS = """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
__attribute__((intel_reqd_sub_group_size(8)))
__kernel void k(__global const uint *x, __read_only image2d_t counts, __global uint *y, __global half *next) {
  int i = get_global_id(0);
  y[i] = intel_sub_group_block_read(x + i / 8 * 8) + intel_sub_group_shuffle(read_imageui(counts, (int2)(i, 0)).x, 0);
  next[i] = intel_sub_group_shuffle_down((half)i, (half)-1, 1);
}"""


def with_subgroups(runner, source, **options):
    """A `Kernel` in the language version that has them: some drivers need to be told, and the error says so."""
    Path("k.cl").write_text(source)
    try:
        runner.build(Kernel("k.cl", **options))
    except InputError as error:
        if "-cl-std=CL" not in (line := str(error).splitlines()[0]):
            raise
        options["build_options"] = line[line.index("-cl-std") :][: len("-cl-std=CL3.0")]
    return Kernel("k.cl", **options)


def assert_none(source, args, name):
    line = kernel(source, args).fails(2).err.splitlines()[0]
    assert f"{NONE}, which {name} needs. Install" in line
    assert "pocl" in line


@pytest.fixture(autouse=True)
def _the_right_device(request):
    """With --need-subgroups, no test here can pass by meeting the error."""
    if request.config.getoption("--need-subgroups"):
        assert {"cl_khr_subgroups", "cl_khr_subgroup_shuffle", "cl_intel_subgroups"} <= set(select().extensions)
        assert has_subgroups(select())


@pytest.mark.parametrize(("real", "half"), [("float", None), ("half", "real"), ("half", "wide")])
def test_a_subgroup_kernel(runner, real, half):
    if not has_subgroups(select()):
        assert_none(SOURCE, f"--list -D REAL={real}" + f" --half {half}" * bool(half), "sub_group_reduce_add")
        return
    x = np.random.default_rng(0).integers(-9, 10, 64).astype(DTYPES["fp32" if real == "float" else "fp16"])
    names = ["sum", "so_far", "swapped", "first", "lane"]
    built = with_subgroups(runner, SOURCE, defines={"REAL": real}, half=half)
    total, so_far, swapped, first, lane = runner.launch(built, {"x": x}, names, local=(16,)).check().arrays
    assert lane.tolist() == (np.arange(64) - first).tolist()
    assert lane.max() > 0
    assert_same(total, np.array([x[first == each].sum() for each in first]))
    assert_same(so_far, np.array([x[start : at + 1].max() for at, start in enumerate(first)]))
    assert_same(swapped, x[np.arange(64) ^ 1])


def test_intels_functions(runner):
    """The image is of integers and the file computes in half, and both show only inside such calls."""
    if not has_subgroups(select()):
        assert_none(INTELS, "--list", "intel_sub_group_block_read")
    elif "cl_intel_subgroups" not in select().extensions:
        kernel(INTELS, "--list").fails(2, "needs Intel's subgroups")
    else:
        x, counts = np.arange(16, dtype=np.uint32), np.arange(100, 116, dtype=np.uint32).reshape(1, 1, 1, 16)
        result = runner.launch(with_subgroups(runner, INTELS), {"x": x, "counts": counts}, ["y", "next"], local=(16,))
        y, following = result.check().arrays
        assert y.tolist() == (x + 100 + x // 8 * 8).tolist()
        assert following.tolist() == [-1 if at % 8 == 7 else at + 1 for at in range(16)]
        assert result.report.warnings == []


def test_a_function_that_only_the_linker_misses():
    source = "float __attribute__((overloadable)) sub_group_sum(float);\n" + on_buffers("y[i] = sub_group_sum(x[i]);")
    if has_subgroups(select()):
        kernel(source, "--list").fails(2, "has subgroups, but not sub_group_sum")
    else:
        assert_none(source, "--list", "sub_group_sum")


def test_a_fallback_is_not_blamed():
    body = "\n#ifdef cl_khr_subgroups\ny[i] = sub_group_reduce_add(x[i]);\n#endif\ny[i] = x[index];"
    line = kernel(on_buffers(body), "--list").fails(2).err.splitlines()[0]
    assert "'index'" in line


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")
def test_oclgrind_which_crashes_on_them():
    outcome = kernel(on_buffers("y[i] = sub_group_reduce_add(x[i]);"), "--in x=random:4 --out y --sanitize")
    assert "Oclgrind has no subgroups" in outcome.fails(2).err.splitlines()[0]


def test_a_language_version_that_the_driver_lacks():
    outcome = kernel(on_buffers("y[i] = x[i];"), "--list --build-option=-cl-std=CL2.0")
    if "PoCL 7" in select().platform_version:
        assert "no OpenCL C 2.0" in outcome.fails(2).err.splitlines()[0]
    else:
        outcome.succeeds()


UNDECLARED = "k.cl:2:8: error: implicit declaration of function 'get_sub_group_id' is invalid in OpenCL"


@pytest.mark.parametrize(
    ("extensions", "version", "log", "words"),
    [
        ((), "3.0", "ptxas fatal   : Unresolved extern function '_Z20sub_group_reduce_addf'", NONE),
        ((), "1.2", UNDECLARED, NONE),
        ((), "2.1", UNDECLARED, "-cl-std=CL2.0"),
        (("cl_khr_subgroups",), "3.0", UNDECLARED, "-cl-std=CL3.0"),
        (("cl_khr_subgroups",), "3.0", "no matching function for call to 'sub_group_broadcast'", "extended_types"),
        (("cl_khr_subgroups",), "3.0", "error: use of undeclared identifier '_cl_sub_group_shuffle'", "shuffles"),
    ],
)
def test_the_logs_of_other_drivers(extensions, version, log, words):
    assert words in feature_in_log(log, replace(select(), extensions=extensions, version=f"OpenCL {version} "), ())
