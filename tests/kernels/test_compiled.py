"""Kernels that are built ahead of time: files from `clops compile`, and SPIR-V."""

import os
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, assert_same, cli, clops, on_buffers

from clgpu_ops.kernels.spirv import signatures

pytestmark = pytest.mark.usefixtures("folder")


class TestCompiled:
    ARGS = "--in", "x=x.npy", "--out", "y=y.npy", "--arg", "k=2"

    @pytest.fixture(autouse=True)
    def compiled(self, folder):
        np.save("x.npy", np.float32([1, 2, 3]))
        Path("k.cl").write_text(on_buffers("y[i] = x[i] * k;", "FLOAT").replace("*y", "*y, FLOAT k"))
        cli("compile", "k.cl", "--preset", "tnn", "--precision", "fp16", "-o", "k.bin").succeeds()
        os.remove("k.cl")

    def test_runs_without_source(self):
        clops("run", "k.bin", *self.ARGS).succeeds()
        assert_same(np.load("y.npy"), np.float16([2, 4, 6]))
        cli("run", "k.bin", *self.ARGS, "--precision", "fp32").fails(2, "compiled with")
        cli("run", "k.bin", *self.ARGS, "-D", "A").fails(2, "need source")

    def test_damage_is_refused(self):
        data = Path("k.bin").read_bytes()
        flipped = [data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :] for i in (3, 23, 40, 200, len(data) - 9)]
        for damaged in [data[:-1], data[:50], *flipped]:
            Path("k.bin").write_bytes(damaged)
            cli("run", "k.bin", *self.ARGS).fails(2, "damaged")
        Path("k.bin").write_bytes(data.replace(b"kernel 2\n", b"kernel 1\n", 1))
        cli("run", "k.bin", *self.ARGS).fails(2, "damaged")
        Path("k.bin").write_bytes(data.replace(b"kernel 2\n", b"kernel 3\n", 1))
        cli("run", "k.bin", *self.ARGS).fails(2, "Upgrade")


def test_spirv_runs_or_is_refused():
    module = DATA / "values.spv"
    (signature,) = signatures(module.read_bytes(), "x")
    assert [each.declaration for each in signature.parameters[:3]] == ["__global float*", "__global float*", "int2"]
    assert signature.parameters[3].scalars == ((0, "int32"), (4, "int32"), (8, "float32"))
    np.save("x.npy", np.float32([1, 2]))
    args = "--in 0=x.npy --out 1=y.npy --arg 2=1,2 --arg 3=3,4,0.5 --arg 4=8 --local 2"
    outcome = cli("run", module, *args.split())
    if outcome.status == 3:
        outcome.fails(3, "does not take SPIR-V")
    else:
        assert_same(np.load("y.npy"), np.float32([6.5, 8.5]))
