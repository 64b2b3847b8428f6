"""Chains, fusion, and tensors that stay on the device."""

import os

import numpy as np
import pytest
from helpers import assert_same, cli, full, normal

import clgpu_ops as c
from clgpu_ops.device.local import LocalDevice
from clgpu_ops.plan.executor import Executor

pytestmark = pytest.mark.usefixtures("folder")

X = normal(2, 5, 6, 7)


def test_a_chain_equals_its_commands_one_by_one():
    steps = [
        "conv2d 'my w.npy' random:6 --pads 1,1,1,1",
        "relu6",
        "transpose --order nchw",
        "matmul random:6x3",
        "softmax",
    ]
    np.save("my w.npy", normal(6, 5, 3, 3)), np.save("0.npy", X)
    report = cli("chain", "0.npy", *steps, "-o", "y.npy", "--json", "--dump", "steps").succeeds().json
    assert [step["op"] for step in report["steps"]] == [step.split()[0] for step in steps]
    for number, (step, dumped) in enumerate(zip(steps, sorted(os.listdir("steps")), strict=True)):
        name, *words = [word.replace("_", " ") for word in step.replace("'my w.npy'", "my_w.npy").split()]
        cli(name, f"{number}.npy", *words, "-o", f"{number + 1}.npy").succeeds()
        np.testing.assert_allclose(np.load(f"steps/{dumped}"), np.load(f"{number + 1}.npy"), 1e-5, 1e-6)
    np.testing.assert_allclose(np.load("y.npy"), np.load("5.npy"), 1e-5, 1e-6)


@pytest.mark.parametrize("precision", [full("fp32"), "fp16"])
def test_fusing_changes_no_bit(runner, precision):
    pair = c.Scale(scale=1.1, bias=0.3, activation="relu6"), (c.Sub(), normal(5, 1, 1))
    steps = *pair, c.Sigmoid(), *pair, *pair, (c.Add(), normal(3, 1, 1, 1, 1)), c.Sigmoid()
    fused, apart = (runner.chain(X, *steps, precision=precision, no_fuse=no_fuse) for no_fuse in (False, True))
    assert_same(fused.array, apart.array)
    assert [step["fused"] for step in fused.report.steps] == [False, *[True] * 6, False, True]
    assert len(fused.report.launches) < len(apart.report.launches)


def test_verify_names_the_first_step_to_depart(runner):
    class Faulty(c.Relu6):
        def functions(self, others):
            return c.Relu().functions(others)

    report = runner.chain(X * 9, c.Sigmoid(), c.Scale(scale=9), Faulty(), Faulty(), c.Sigmoid(), verify=True).report
    assert [step["ok"] for step in report.steps] == [True, True, False, False, True]
    ((ok, message),) = [(check["ok"], check["message"]) for check in report.checks]
    assert (ok, message.startswith("step 3 (relu6)")) == (False, True)


def test_verify_shows_fp16_error_growing():
    outcome = cli("chain", "random:4x8x16x16", *["scale --scale 1.1"] * 6, "--precision", "fp16", "--verify", "--json")
    errors = [step["error"] for step in outcome.succeeds().json["steps"]]
    assert 1e-4 < errors[0] < errors[2] < errors[5] < 2e-3


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ("scale --bias -2048", "by 1 of its size."),
        ("scale --scale 0 --bias 1", "by 0 of its size, and by 1 at step 2."),
        ("scale --scale 1e6 --bias 7e4", "by inf of its size."),
    ],
)
def test_the_closing_line_gives_the_drift(last, words):
    np.save("x.npy", np.float32([0.25, 0.5]))  # Both are lost beside 2048.
    steps = "scale --bias 2048", *["scale --bias -2048"] * ("-2048" not in last), last
    outcome = cli("chain", "x.npy", *steps, "--precision", "fp16", "--verify", "--no-output").succeeds()
    closing = " ".join(outcome.out[outcome.out.index("every step matches") :].split())
    assert f"drifts from the unrounded chain {words}" in closing


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("add random:9", "step 2 (add): cannot broadcast"),
        ("relu -o y", "step 2 (relu -o y)"),
        ("", "operator"),
        ("add", "takes A B"),
    ],
)
def test_a_bad_step_is_refused_before_any_upload(monkeypatch, step, words):
    monkeypatch.delattr(LocalDevice, "allocate")
    cli("chain", "random:2x3", "relu", step).fails(2, words)


@pytest.mark.parametrize(
    ("args", "orders", "shape"),
    [
        (["transpose", "global-avg-pool", "--order", "nhwc"], ["nhwc", "nchw"], [1, 3, 1, 1]),
        (["relu --order nhwc", "global-avg-pool"], ["nhwc", "nhwc"], [1, 1, 1, 3]),
        (["relu --order nhwc", "global-avg-pool --order nchw"], ["nhwc", "nchw"], [1, 6, 1, 1]),
        (["matmul random:3x2", "global-avg-pool", "--order", "nchw"], ["nchw", "nchw"], [1, 6, 1, 1]),
        (["relu", "transpose"], ["nchw", "nhwc"], [1, 3, 6, 5]),
    ],
)
def test_a_stated_order_goes_with_the_tensor(args, orders, shape):
    steps = cli("chain", "random:1x6x5x3", *args, "--verify", "--json").succeeds().json["steps"]
    assert ([step["order"] for step in steps], steps[-1]["shape"]) == (orders, shape)


def test_a_device_tensor_keeps_its_stated_order(runner):
    x = runner.upload(X, order="nhwc")
    kept = runner.run(c.Relu(), x, keep=True).tensor
    assert runner.run(c.GlobalAvgPool(), kept).array.shape == (2, 1, 1, 7)
    assert runner.run(c.GlobalAvgPool(), kept, order="nchw").array.shape == (2, 5, 1, 1)
    assert_same(np.asarray(x), X)
    assert runner.run(c.Relu(), X, expect=kept).report.ok


def test_slips_in_python_are_named(runner):
    for inputs, words in [
        ([[X, X]], "list of tensors"),
        ([X, None], "None"),
        ([runner.run(c.Relu(), X)], r"\.tensor"),
        ([X, c.Relu()], "step of its own"),
    ]:
        with pytest.raises(c.InputError, match=words):
            runner.run(c.Concat(axis=1), *inputs)


def test_an_unquoted_step_is_told_so():
    cli("chain", "random:3", "scale", "--scale", 2).fails(2, "Quote a step")
    cli("chain", "random:3", "add", "random:3").fails(2, "Quote a step")


def test_dump_spares_what_the_command_reads():
    os.mkdir("steps"), np.save("steps/01-neg.npy", X)
    cli("chain", "random:2x5x6x7", "neg", "--dump", "steps", "--expect", "steps/01-neg.npy").fails(2, "would replace")
    cli("chain", "steps/01-neg.npy", "neg", "--dump", "steps").fails(2, "would replace")
    assert_same(np.load("steps/01-neg.npy"), X)
    assert "another chain" in cli("chain", "random:3", "relu", "--dump", "steps").succeeds().err


def test_intermediates_are_released(runner, monkeypatch):
    held, prepare = [], Executor.prepare

    def counting(self, *given):
        commands = prepare(self, *given)
        held.append(len(self._memory))
        return commands

    monkeypatch.setattr("clgpu_ops.plan.plan._WORTH_FREEING", 1)
    monkeypatch.setattr(Executor, "prepare", counting)
    runner.chain(X, *[c.Sigmoid()] * 9, no_fuse=True)
    assert len(held) >= 9  # Kernels may also pack and unpack.
    assert set(held) == {2}


@pytest.mark.parametrize("layout", ["nhc4w4", "plain"])
def test_tensors_that_stay_on_the_device(runner, layout):
    array = normal(2, 5, 160, 170)
    original = array.copy()
    x = runner.upload(array, format=layout)
    array[:] = 0
    branch = runner.run(c.Scale(scale=2), x, keep=True, format=layout).tensor
    branch.numpy()[:] = 0
    total = runner.run(c.Add(), branch, x, keep=True, verify=True)
    assert total.report.ok
    assert (total.tensor.shape, total.tensor.dtype) == (array.shape, np.float32)
    assert_same(total.array, original * 2 + original)
    assert_same(runner.run(c.Transpose(), x).array, original.transpose(0, 3, 1, 2))
    with pytest.raises(c.InputError, match="another Runner"):
        c.Runner().run(c.Relu(), x)
