"""Chains, fusion, and tensors that stay on the device."""

import os

import numpy as np
import pytest
from helpers import assert_same, cli, normal

import clgpu_ops as c
from clgpu_ops.runtime.queue import Queue
from clgpu_ops.runtime.transfers import Staging
from clgpu_ops.tensors.layout import Spec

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


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_fusing_changes_no_bit(runner, precision):
    pair = c.Scale(scale=1.1, bias=0.3, activation="relu6"), (c.Sub(), normal(5, 1, 1))
    steps = *pair, c.Sigmoid(), *pair, *pair, (c.Add(), normal(3, 1, 1, 1, 1)), c.Sigmoid()
    fused, apart = (runner.chain(X, *steps, precision=precision, no_fuse=no_fuse) for no_fuse in (False, True))
    assert_same(fused.array, apart.array)
    assert [step["fused"] for step in fused.report.steps] == [False, *[True] * 6, False, True]
    assert len(fused.report.launches) < len(apart.report.launches)


def test_verify_names_the_first_step_to_depart(runner):
    class Faulty(c.Relu6):
        def _steps(self):
            return c.Relu()._steps()

    report = runner.chain(X * 9, c.Sigmoid(), c.Scale(scale=9), Faulty(), Faulty(), c.Sigmoid(), verify=True).report
    assert [step["ok"] for step in report.steps] == [True, True, False, False, True]
    ((ok, message),) = [(check["ok"], check["message"]) for check in report.checks]
    assert (ok, message.startswith("step 3 (relu6)")) == (False, True)


def test_verify_shows_fp16_error_growing():
    outcome = cli("chain", "random:4x8x16x16", *["scale --scale 1.1"] * 6, "--precision", "fp16", "--verify", "--json")
    errors = [step["error"] for step in outcome.succeeds().json["steps"]]
    assert 1e-4 < errors[0] < errors[2] < errors[5] < 2e-3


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
    monkeypatch.delattr(Queue, "upload")
    cli("chain", "random:2x3", "relu", step).fails(2, words)


def test_intermediates_are_released(runner, monkeypatch):
    held, run = [], Queue.run
    monkeypatch.setattr(
        "clgpu_ops.execution.Execution._launch",
        lambda self, step, call, memory: (held.append(len(self.memory)), run(self._queue, call, memory)),
    )
    runner.chain(X, *[c.Sigmoid()] * 9, no_fuse=True)
    assert held == [2] * 9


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


def test_staged_transfers(runner):

    queue, x = runner._queue, normal(100_003)
    spec, staging, back = Spec(x.shape, format="plain", mem="buffer"), Staging(queue.context, 4096), np.zeros_like(x)
    memory = queue.allocate(spec)
    staging.copy(memory, x, upload=True)
    assert_same(queue.read(spec, memory), x)
    staging.copy(memory, back, upload=False)
    assert_same(back, x)
