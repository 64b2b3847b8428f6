"""`verify` passes what a flushing device changes, says so, and passes nothing else."""

import numpy as np
import pytest
from helpers import clops, full, normal

import clgpu_ops as c
from clgpu_ops.device.local import LocalDevice
from clgpu_ops.engine.flushing import flushes

ON_POCL = {"platform": "pocl", "device": "cpu"}
# From subnormal to well above, with both signs.
SMALL = (normal(2, 8, 5, 6) * np.logspace(-42, -34, 480).reshape(2, 8, 5, 6)).astype(np.float32)


@pytest.fixture(scope="module")
def flushing():
    """A runner whose every program is built to flush."""
    runner = c.Runner(**ON_POCL)
    build = runner._operator_device.build
    runner._operator_device.build = lambda each: build(each._replace(options=(*each.options, "-cl-denorms-are-zero")))
    return runner


def test_the_probe(flushing):
    assert flushes(flushing._operator_device, "float32", "image")
    assert not flushes(LocalDevice(**ON_POCL), "float32", "image")


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        (c.Scale(scale=2), [SMALL]),
        (c.Scale(scale=1e30), [SMALL]),
        (c.Scale(scale=1e-3, bias=2e-38), [SMALL]),
        (c.Scale(scale=1e-40), [normal(9) * 1e30]),
        (c.Scale(scale=1e30, bias=-2e-38, bias_before_scale=True), [np.float32([2.5e-38, 1])]),
        full(c.Max(), [SMALL, SMALL[::-1], -SMALL[:, ::-1]]),
        full(c.Greater(), [SMALL, SMALL / 2]),
        full(c.Div(), [SMALL, SMALL / 3]),
        full(c.LeakyRelu(alpha=1e-3), [SMALL]),
        full(c.Rsqrt(), [np.abs(SMALL)]),
        full(c.Reduce(axes=(1,)), [np.full((2, 900), 1e-38, np.float32)]),
        full(c.MatMul(), [np.full((3, 900), 1e-19, np.float32), np.full((900, 2), 1e-19, np.float32)]),
        full(c.Conv2d(), [SMALL / 1e4, normal(4, 8, 3, 3) * 1e30]),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_flushing_passes_and_is_named(flushing, op, inputs):
    report = flushing.run(op, *inputs, verify=True).check().report
    assert report.checks[0]["flushed"] > 0
    assert all("flushes subnormals" in text for text in (report.checks[0]["message"], report.warnings[0]))


class Faulty(c.Scale):
    def functions(self, others):
        return c.Scale(scale=self.scale / 2).functions(others)


def test_a_fault_still_fails_where_the_device_flushes(flushing):
    (check,) = flushing.run(Faulty(scale=2), np.float32([1e-40, 3e-38, 1]), verify=True).report.checks
    assert (check["ok"], check["mismatches"], check["flushed"]) == (False, 2, 1)


def test_lost_subnormals_fail_where_the_device_keeps_them():
    (check,) = c.Runner(**ON_POCL).run(Faulty(scale=2), np.float32([1e-45, 1e-40]), verify=True).report.checks
    assert (check["mismatches"], "flushed" in check) == (2, False)


@pytest.mark.full
def test_a_device_that_flushes_halves():
    runner, rounding = c.Runner(**ON_POCL), b"(float4 v) {\n"
    device, flush = runner._operator_device, b"v = fabs(v) < 0x1p-14f ? 0.0f * v : v;\n"
    build = device.build
    device.build = lambda each: build(
        each._replace(code=each.code.replace(b"to_half" + rounding, b"to_half" + rounding + flush))
    )
    report = runner.run(c.Scale(scale=0.25), np.float16([1e-6, 1e-4, 1]), verify=True).check().report
    assert report.checks[0]["flushed"] == 2


@pytest.mark.full
@pytest.mark.local
def test_a_chain_built_with_the_variable(folder):
    np.save("x.npy", SMALL)
    args = "chain", "x.npy", "scale --scale 2", "relu", "--verify", "--platform", "pocl", "--device", "cpu"
    outcome = clops(*args, env={"PYOPENCL_BUILD_OPTIONS": "-cl-denorms-are-zero"}).succeeds()
    assert "flushes subnormals to zero" in outcome.err
