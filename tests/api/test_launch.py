"""A user's kernel from Python: `Kernel`, `Runner.launch`, `Result.check` and `compare`."""

import gc
import re
import shutil
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from helpers import AT, IMAGES, ROOT, SAMPLER, ar, assert_same, normal, on_buffers

import clgpu_ops as c
from clgpu_ops import InputError, Kernel, KernelFault, compare

pytestmark = pytest.mark.usefixtures("folder")

X = normal(2, 5, 3, 7)
RELU = ROOT / "examples/kernels/relu.cl"
RELU_CALL = {"outputs": ["y"], "args": {"channels": "x.c", "width": "x.w"}, "global_size": "blocks"}


def saved(source, name="k.cl", **options):
    Path(name).write_text(source)
    return Kernel(name, **options)


def on_images(texel):
    """A kernel that writes `texel`, an expression in the input's texel v."""
    body = f"{AT} float4 v = read_imagef(x, S, at); write_imagef(y, at, {texel});"
    return saved(f"{SAMPLER}__kernel void k({IMAGES}) {{ {body} }}", "image.cl")


@pytest.fixture
def cpu():
    """Crashes are tried on the CPU only."""
    return c.Runner(device="cpu")


def test_check_gives_the_result_of_a_right_kernel(runner):
    kernel = Kernel(RELU, name="relu", defines={"MENDED": 1})
    result = runner.launch(kernel, inputs={"x": X}, **RELU_CALL, reference=lambda x: np.maximum(x, 0))
    assert result.check() is result
    assert_same(result.array, np.maximum(X, 0))
    assert [check["name"] for check in result.report.checks] == ["reference"]


def test_check_raises_the_diagnosis_of_a_wrong_one(runner):
    result = runner.launch(Kernel(RELU), {"x": X}, **RELU_CALL, expect=np.maximum(X, 0))
    with pytest.raises(AssertionError, match=r"(?s)42 of 210 elements of y never written.*last-channel-block"):
        result.check()


def test_check_serves_operators_too(runner):
    with pytest.raises(AssertionError, match="actual is expected \\* 2"):
        runner.run(c.Scale(scale=2), X, expect=X).check()


def test_compare(runner):
    assert compare(X, X + 1e-7).ok
    assert compare(runner.upload(X), X)
    wrong = compare(X, X + 1e-3)
    assert (bool(wrong), wrong.ok, wrong.mismatches, wrong.patterns[0]["kind"]) == (False, False, X.size, "affine")
    assert "FAILED" in repr(wrong)
    assert compare(X, X + 1e-3, atol=2e-3).ok
    assert not compare(X, X[:1]).ok


def test_outputs_by_shape_or_description(runner):
    kernel = saved("__kernel void k(__global int *a, __global float *b, int n) { a[0] = n; b[get_global_id(0)] = n; }")
    outputs = {"b": (2, 3), "a": {"shape": 1, "dtype": np.int32}}
    b, a = runner.launch(kernel, outputs=outputs, args={"n": np.int64(7)}).check().arrays
    assert_same(b, np.full((2, 3), 7, np.float32)), assert_same(a, np.int32([7]))


def test_a_ufunc_is_a_reference(runner):
    kernel = saved(on_buffers("y[i] = -x[i];"))
    assert runner.launch(kernel, {"x": X}, "y", reference=np.negative).report.ok
    assert not runner.launch(kernel, {"x": X}, "y", reference=np.abs).report.ok


def test_what_a_kernel_prints_is_in_the_result(runner):
    kernel = saved(on_buffers('y[i] = x[i]; printf("item %d\\n", i);'))
    assert runner.launch(kernel, {"x": [1.0]}, "y").printed == "item 0\n"


def test_kernels_and_operators_follow_one_another_on_the_device(runner):
    doubled = runner.launch(on_images("2 * v"), {"x": runner.upload(X)}, "y", keep=True).check().tensor
    positive = runner.run(c.Relu(), doubled, keep=True)
    again = runner.launch(on_images("2 * v"), {"x": positive.tensor}, "y", reference=lambda x: 2 * x).check()
    assert_same(again.array, 4 * np.maximum(X, 0))
    assert positive.report.timings_ms["upload"] == again.report.timings_ms["upload"] == 0
    flat = runner.launch(saved(on_buffers("y[i] = x[i] + 1;")), {"x": doubled}, "y").check()
    assert_same(flat.array, 2 * X + 1)


def test_garbage_that_a_kernel_leaves_in_unused_lanes_reaches_no_operator(runner):
    result = runner.launch(on_images("v + 100"), {"x": ar(1, 5, 2, 2)}, "y", keep=True)
    assert "unused lanes not zero" in result.report.warnings[0]
    assert_same(runner.run(c.Reduce(axes=(1,)), result.tensor).array, (ar(1, 5, 2, 2) + 100).sum(1))


def test_an_update_in_place_leaves_the_given_tensor_alone(runner):
    kernel = saved("__kernel void k(__global float *x) { x[get_global_id(0)] += 1; }")
    first = runner.launch(kernel, {"x": X}, "x", keep=True).tensor
    assert_same(runner.launch(kernel, {"x": first}, "x", repeat=3).array, X + 1 + 1)
    assert_same(first.numpy(), X + 1)


def test_a_write_through_a_const_pointer_leaves_a_kept_tensor_alone(runner):
    kept = runner.launch(saved(on_buffers("y[i] = x[i];")), {"x": X}, "y", keep=True).tensor
    rude = saved(on_buffers("y[i] = x[i]; ((__global float *)x)[i] = 7;"), "rude.cl")
    runner.launch(rude, {"x": kept}, "y", expect=X, repeat=2).check()
    assert_same(kept.numpy(), X)


def test_a_device_tensor_that_overflows_fp16_is_warned_of(runner):
    result = runner.launch(on_images("v"), {"x": runner.upload(X * 1e6)}, "y", precision="fp16")
    assert "65504" in result.report.warnings[0]


@pytest.mark.parametrize("include", ['#include "{}"', '#define HEADER "{}"\n#include HEADER'])
def test_an_edited_header_is_seen(runner, include):
    header = Path("factor.h").resolve()
    kernel = saved(f"{include.format(header)}\n{on_buffers('y[i] = FACTOR * x[i];')}")
    for factor in (2, 3):
        header.write_text(f"#define FACTOR {factor}\n")
        assert_same(runner.launch(kernel, {"x": X}, "y").array, factor * X)


def test_a_kernel_that_is_built_at_each_launch_holds_one_build():
    Path("empty.h").touch()
    kernel = saved(f'#define HEADER "{Path("empty.h").resolve()}"\n#include HEADER\n{on_buffers("y[i] = x[i];")}')
    runner = c.Runner()
    for _ in range(3):
        runner.launch(kernel, {"x": X}, "y", expect=X).check()
    assert len(runner._child._built) == 1


def test_a_macro_to_tune_may_have_one_value(runner):
    kernel = saved(on_buffers("y[i] = A * B * x[i];"))
    assert_same(runner.launch(kernel, {"x": X}, "y", tune_define={"A": 3, "B": [None, 2]}).array, 3 * X)


@pytest.mark.local
def test_the_child_ends_with_its_runner():
    gc.disable()
    try:
        runner = c.Runner()
        runner.launch(saved(on_buffers("y[i] = x[i];")), {"x": X}, "y", reference=lambda x: x, repeat=2).check()
        child, process = weakref.ref(runner._child), runner._child._process
        del runner
        assert (child(), process.poll() is None) == (None, False)
    finally:
        gc.enable()


def test_a_path_is_no_kernel(runner):
    with pytest.raises(TypeError, match=r"such as Kernel\("):
        runner.launch(str(RELU), {"x": X}, "y")


def test_one_tensor_as_two_inputs(runner):
    source = "__kernel void k(__global const float *a, __global const float *b, __global float *y) {"
    kernel, x = saved(source + "int i = get_global_id(0); y[i] = a[i] + b[i]; }"), runner.upload(X)
    assert_same(runner.launch(kernel, {"a": x, "b": x}, "y").check().array, X + X)


@pytest.mark.parametrize(("real", "dtype"), [("int", np.int32), ("half", np.float16)])
def test_other_types_stay_between_kernels(runner, real, dtype):
    kernel = saved("#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n" + on_buffers("y[i] = x[i] + x[i];", real))
    x = ar(2, 5).astype(dtype)
    twice = runner.launch(kernel, {"x": x}, "y", keep=True).tensor
    assert_same(twice.numpy(), 2 * x)
    assert_same(runner.launch(kernel, {"x": twice}, "y").check().array, 4 * x)
    np.testing.assert_array_equal(runner.run(c.Neg(), twice).array, -2 * x)


def test_an_isolated_runner_does_all_in_the_child():
    runner = c.Runner(isolate=True)
    assert_same(runner.chain(runner.upload(X), c.Relu(), c.Transpose(perm=(3, 2, 1, 0))).array, np.maximum(X, 0).T)


def test_the_child_outlives_the_thread_that_started_it():
    runner, kernel, kept = c.Runner(), saved(on_buffers("y[i] = 2 * x[i];")), []
    thread = threading.Thread(target=lambda: kept.append(runner.launch(kernel, {"x": X}, "y", keep=True).tensor))
    thread.start(), thread.join()
    assert_same(runner.launch(kernel, {"x": kept[0]}, "y").array, 4 * X)


@pytest.mark.local
def test_a_crash_loses_only_the_childs_tensors(cpu):
    good, bad = saved(on_buffers("y[i] = x[i];")), saved(on_buffers("y[i + (1L << 44)] = 1;"), "bad.cl")
    here, there = cpu.upload(X), cpu.launch(good, {"x": X}, "y", keep=True).tensor
    with pytest.raises(KernelFault, match=r"crashed.*`sanitize=True` finds the line"):
        cpu.launch(bad, {"x": here}, "y")
    assert_same(cpu.launch(good, {"x": here}, "y").array, X)
    with pytest.raises(c.DeviceError, match="lost"):
        there.numpy()


def test_tuning_on_a_device_tensor_survives_a_crashing_candidate(cpu):
    x = cpu.launch(saved(on_buffers("y[i] = x[i];"), "copy.cl"), {"x": X}, "y", keep=True).tensor
    kernel = saved(on_buffers("y[i + ((long)FAR << 44)] = x[i];"))
    options = {"tune_define": {"FAR": [0, 1]}, "local": 1, "tuning_file": "tuned.json"}
    result = cpu.launch(kernel, {"x": x}, "y", tune=True, **options, expect=X).check()
    assert [each["status"] for each in result.report.tuning[0]["rejected"]] == ["crashed"]


def test_a_sweep_finds_the_smallest_failing_shape(runner):
    report = runner.launch(Kernel(RELU), {"x": X}, **RELU_CALL, sweep=True).report
    assert (report.ok, report.sweep["failing_shape"]) == (False, [1, 1, 1, 1])


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")
def test_a_sanitized_output_goes_on_to_the_real_device(runner):
    y = runner.launch(saved(on_buffers("y[i] = x[i];")), {"x": X}, "y", sanitize=True, keep=True).check().tensor
    result = runner.run(c.Neg(), y)
    assert_same(result.array, -X)
    assert result.report.device["name"] == runner.device.name


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"args": {}}, "no value for channels, width. Add, for example: `args="),
        ({"outputs": ["x"]}, "takes `inputs`, not `outputs`"),
        ({"local": (4, 4, 4)}, "add `round_global=True`"),
        ({"rtol": 0.1}, "Add `expect` or `reference`"),
        ({"tune_budget": 1}, "Add `tune`"),
        ({"global_size": (1, 1, 1, 1)}, "`global_size` takes"),
        ({"outputs": {"y": {"size": 3}}}, "unknown key 'size'"),
        ({"reference": lambda x: None}, "it returned nothing"),
        ({"inputs": [X]}, "`inputs` takes a mapping"),
    ],
)
def test_errors_name_keywords_and_no_flag(runner, changes, words):
    with pytest.raises(InputError, match=re.escape(words)) as caught:
        runner.launch(Kernel(RELU), **{"inputs": {"x": X}, **RELU_CALL, **changes})
    assert not re.search(r"(?<!\w)--?[a-zA-Z]", str(caught.value))


def test_an_image_past_the_limit_is_named(runner):
    with pytest.raises(c.DeviceError, match="the argument x's nhc4w4 image is 14x6"):
        runner.launch(Kernel(RELU), {"x": X}, **RELU_CALL, max_image=(8, 8))
