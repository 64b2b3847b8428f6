import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from helpers import ar, assert_same, cli, run

import clgpu_ops
from clgpu_ops import DeviceError, Expand, InputError, Scale, Transpose
from clgpu_ops.device.discovery import select
from clgpu_ops.device.local import LocalDevice
from clgpu_ops.graph.graph import Graph
from clgpu_ops.ops.launches import convert
from clgpu_ops.plan.limits import Limits
from clgpu_ops.tensors.shapes import gigabytes_per_second
from clgpu_ops.tensors.types import TensorType


def test_every_public_name_loads():
    assert all(callable(getattr(clgpu_ops, name)) for name in clgpu_ops.__all__)
    assert not hasattr(clgpu_ops, "Nothing")


def test_report_counts_each_device_object_once(runner):
    report = runner.run(Scale(), ar(2, 5, 3, 7)).report
    assert report.timings_ms["kernel"] == report.launches[0]["ms"] > 0
    assert report.bandwidth_gbs == pytest.approx(2 * 14 * 6 * 16 / report.timings_ms["kernel"] / 1e6)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["schema"] == 1


def test_repeat_gives_median_spread_and_share(runner):
    report = runner.run(Scale(), ar(2, 5, 3, 7), repeat=40).report
    repeat = report.repeat
    assert repeat["count"] == 40
    assert repeat["min_ms"] <= repeat["median_ms"] == report.timings_ms["kernel"] <= repeat["max_ms"]
    assert repeat["share_of_copy"] == pytest.approx(report.bandwidth_gbs / repeat["copy_gbs"])


def test_an_implausible_time_is_no_bandwidth():
    assert gigabytes_per_second(32, 1e-6) is None
    assert gigabytes_per_second(10**9, 0.001) is None
    assert gigabytes_per_second(10**9, 1) == 1000


def test_views_lists_and_scalars_are_inputs(runner):
    x = ar(4, 6, 8)
    for view in (x[::-1, :, ::2], x.T, np.broadcast_to(x[0], (3, 6, 8))):
        assert_same(run(runner, Scale(scale=2), view), view * 2)
    assert_same(run(runner, Scale(bias=1), [[1, 2]]), np.float32([[2, 3]]))
    assert_same(run(runner, Scale(bias=1), 2.5), np.float32(3.5))


def test_threads_share_a_runner(runner):
    x = ar(2, 5, 3, 7)
    with ThreadPoolExecutor(4) as pool:
        for factor, y in enumerate(pool.map(lambda k: runner.run(Scale(scale=k), x).array, range(40))):
            assert_same(y, x * factor)


def test_each_program_is_built_once():
    device = LocalDevice()
    built = [
        device.build(convert(spec.as_plain().new(), spec.new()).program)
        for spec in (TensorType((2, 5, 3, 7)), TensorType((9,), format="nc4hw4"), TensorType((9,), dtype="float16"))
    ]
    assert built[0] is built[1] is not built[2]


def test_verify_sees_elements_that_were_never_written(runner):
    class HalfDone(Expand):
        def launches(self, operands, outputs):
            (launch,) = super().launches(operands, outputs)
            return [replace(launch, grid=(1, 1, 1), suits="any")]

    runner.run(Scale(), ar(1, 4, 1, 8))
    report = runner.run(HalfDone(times=(1, 1, 1, 1)), ar(1, 4, 1, 8), verify=True, local=(1, 1)).report
    assert not report.ok
    assert report.checks[0]["mismatches"] == 28


@pytest.mark.parametrize("op", [Scale(), Expand(times=(1, 1, 2, 2)), Transpose(), Transpose(perm=(3, 2, 1, 0))])
def test_work_groups_keep_to_a_smaller_devices_limit(runner, op):
    report = runner.run(op, ar(2, 9, 33, 35), max_work_group=6, verify=True).report
    assert report.ok
    assert np.prod(report.launches[0]["local"]) <= 6


def test_only_the_tensor_that_does_not_fit_becomes_a_buffer(runner):
    report = runner.run(Expand(times=(1, 1, 1, 4)), ar(1, 4, 2, 8), max_image=(16, 16), verify=True).report
    assert report.ok
    assert [report.inputs[0]["mem"], report.outputs[0]["mem"]] == ["image", "buffer"]


def test_a_device_without_images_uses_buffers():
    graph = Graph("scale", Limits(replace(select(), max_image=None)), TensorType(()))
    assert graph.place(TensorType((3,)), "input").mem == "buffer"
    assert "supports none" in graph.warnings[0]


def test_2_to_the_31_elements_are_refused_even_where_they_fit():
    limits = Limits(replace(select(), max_allocation=2**40))
    limits.check_object(TensorType((2**31 - 1,)), "input")
    with pytest.raises(DeviceError, match="2,147,483,647 elements"):
        limits.check_object(TensorType((2, 2**30)), "input")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda r: Scale(activation="gelu"), "relu or relu6"),
        (lambda r: Scale(scale="2"), "a number"),
        (lambda r: Scale(scale=1e39), "float32"),
        (lambda r: Expand(times=(1.5,)), "whole numbers"),
        (lambda r: r.run(Scale()), "takes INPUT"),
        (lambda r: r.run(Scale(), [[1], [1, 2]]), "not an array"),
        (lambda r: r.run(Scale(), np.ones(2, complex)), "complex"),
        (lambda r: r.run(Scale(), np.ones((1,) * 7)), "rank 7"),
        (lambda r: r.run(Scale(), [1], precision="fp64"), "fp32 or fp16"),
        (lambda r: r.run(Scale(), [1], repeat=0), "1 or more"),
    ],
)
def test_bad_arguments(runner, call, words):
    with pytest.raises(InputError, match=words):
        call(runner)


@pytest.mark.parametrize(
    ("call", "in_python", "args", "in_a_shell"),
    [
        (lambda r: r.run(Scale(), [1], tune_budget=1), "Add `tune`", "scale --tune-budget 1", "Add --tune."),
        (lambda r: r.run(Expand(times=(-1,)), [1]), "`times=(-1,)`", "expand --times -1", "--times -1 must"),
        (lambda r: r.run(Scale(), [1], max_image=[1]), "`max_image`", "scale --max-image 1", "--max-image takes"),
        (lambda r: r.run(clgpu_ops.Concat(), [1]), "`axis=1`", "concat", "--axis 1."),
    ],
)
def test_errors_name_keywords_in_python_and_flags_in_a_shell(runner, call, in_python, args, in_a_shell):
    cli(*args.split(), "random:1").fails(2, in_a_shell)
    with pytest.raises(InputError) as caught:
        call(runner)
    assert in_python in str(caught.value)
    assert "--" not in str(caught.value)


def test_on_step_cannot_change_the_result(runner):
    x = ar(2, 5)
    result = runner.chain(x, Scale(scale=2), verify=True, on_step=lambda number, op, arrays: arrays[0].fill(0))
    assert_same(result.array, 2 * x)
