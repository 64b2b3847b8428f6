"""Every kernel in every variant, also those that are not this device's default. CI runs it on a second driver too."""

import os
import shutil
import subprocess
import sys

import pytest
from cases import CASES, run_the_tuners_kernels, verified, verify_every_variant
from helpers import FORMATS, ROOT, environment, full

import clgpu_ops as c
from clgpu_ops.device.local import LocalDevice

KERNELS = {path.stem for path in (ROOT / "cl").glob("*.cl")}


@pytest.mark.full
@pytest.mark.parametrize(("mem", "precision"), [("image", "fp16"), ("image", "fp32"), ("buffer", "fp32")])
@pytest.mark.parametrize("name", CASES)
def test_every_variant(runner, monkeypatch, name, mem, precision):
    verify_every_variant(runner, monkeypatch, name, mem=mem, precision=precision)


@pytest.mark.parametrize("mem", ["image", "buffer"])
def test_the_tuners_kernels(mem):
    assert run_the_tuners_kernels(LocalDevice(), mem) == [0, 1]


def choose_variants(monkeypatch, choose):
    """Makes `choose`, given a launch's variants, pick the default."""
    monkeypatch.setattr("clgpu_ops.plan.executor.preferred_variants", lambda each, _: [choose(list(each.variants()))])


@pytest.mark.parametrize("mem", ["image", full("buffer")])
@pytest.mark.parametrize(
    ("op", "more"),
    [
        (c.MaxPool(kernel_shape=(3, 3), pads=(1, 2, 1, 0)), []),
        (c.AvgPool(kernel_shape=(3, 3), pads=(1, 2, 1, 0)), []),
        (c.AvgPool(kernel_shape=(3, 3), pads=(2, 0, 1, 1), count_include_pad=True), []),
        (c.Conv2d(group=5), [(5, 1, 3, 3)]),
        (c.Conv2d(group=5, pads=(1, 1, 1, 1), activation="relu6"), [(5, 1, 3, 3), (5,)]),
    ],
)
def test_windows_that_span_many_tiles(runner, monkeypatch, op, more, mem):
    def tiled(variants):
        used.extend(found := [each for each in variants if each.entry == "pool_tile"])
        return (found or variants)[0]

    used = []
    choose_variants(monkeypatch, tiled)
    for layout in FORMATS:
        verified(runner, op, [(2, 5, 67, 35), *more], format=layout, mem=mem, precision="fp16")
    assert len(used) == len(FORMATS)


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")
@pytest.mark.parametrize("mem", ["image", "buffer"])
def test_every_kernel_is_clean_under_oclgrind(folder, mem):
    command = ["oclgrind", "--data-races", "--log", "log", sys.executable, ROOT / "tests/ops/under_oclgrind.py", mem]
    env = environment(CLOPS_DEVICE=None, CLOPS_PLATFORM=None, PYTHONPATH=f"{ROOT}{os.pathsep}{ROOT / 'tests'}")
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (folder / "log").read_text()[:3000] == ""
    assert set(done.stdout.split()) == KERNELS
