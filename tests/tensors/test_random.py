"""The keys of `random:`."""

import numpy as np
import pytest
from helpers import assert_same, cli, kernel, normal, on_buffers

from clgpu_ops import Kernel

pytestmark = pytest.mark.usefixtures("folder")


def values(source):
    cli("scale", source, "-o", "y.npy").succeeds()
    return np.load("y.npy")


def as_the_kernel_gets_them(keys, type):
    kernel(on_buffers("y[i] = x[i];", type), f"--in x=random:4000{keys} --out y=y.npy").succeeds()
    return np.load("y.npy")


def test_floats():
    assert_same(values("random:2x50:scale=0.1:seed=3"), normal(2, 50, seed=3) * 0.1)
    assert_same(values("random:99:low=-1:high=2.5"), np.random.default_rng(0).uniform(-1, 2.5, 99).astype(np.float32))
    assert_same(values("random:9:low=0.1:high=0.1"), np.full(9, 0.1, np.float32))
    assert_same(values("random:9:scale=0"), np.zeros(9, np.float32))
    assert_same(values("random:9:scale=10:dtype=float16"), (normal(9) * 10).astype(np.float16))
    factors = values("random:999:spread=1e3") / normal(999)
    assert 1e-3 <= factors.min() < 2e-3 < 500 < factors.max() <= 1e3


def test_integers():
    assert set(values("random:99:low=-1:high=2:dtype=int32")) == {-1, 0, 1}
    assert_same(as_the_kernel_gets_them("", "uchar"), np.rint(4 * abs(normal(4000))).astype(np.uint8))
    assert set(as_the_kernel_gets_them(":low=0:high=256", "uchar")) == set(range(256))
    assert_same(as_the_kernel_gets_them(":scale=8", "uchar"), np.rint(8 * abs(normal(4000))).astype(np.uint8))
    assert_same(as_the_kernel_gets_them(":scale=8", "long"), np.rint(8 * normal(4000)).astype(np.int64))
    assert set(as_the_kernel_gets_them(f":low={2**62}:high={2**62}+2", "long").tolist()) == {2**62, 2**62 + 1}
    copy = on_buffers("y[i] = x[i];", "uchar")
    kernel(copy, "--in x=random:9:low=0:high=257 --out y").fails(2, "do not fit uint8")
    kernel(copy, "--in x=random:9:scale=1e4 --out y").fails(2, "do not fit uint8")
    kernel(copy, "--in x=random:9:low=0.2:high=0.8 --out y").fails(2, "no whole number")


def test_keys_in_python_and_as_arithmetic(runner, folder):
    (folder / "k.cl").write_text(
        """__kernel void k(__global const float *x, __global const int *at, __global float *y) {
            y[get_global_id(0)] = x[at[get_global_id(0)]]; }"""
    )
    inputs = {"x": {"data": "random:3", "scale": 1e-8}, "at": "random:99:low=0:high=x.size"}
    assert set(runner.launch(Kernel("k.cl"), inputs, {"y": 99}).array) == set(normal(3) * 1e-8)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("random:9:low=0", "need both ends"),
        ("random:9:low=2:high=1", "is above high"),
        ("random:9:scale=2:low=0:high=1", "are for normal values"),
        ("random:9:scale=-1", "0 or more"),
        ("random:9:spread=0.5", "1 or more"),
        ("random:9:scale=nan", "takes a finite number"),
        ("random:9:scale=ten", "takes a finite number"),
        ("random:9:scale=1e300", "past the range of float32"),
        ("random:9:low=-1e308:high=1e308", "too far apart"),
        ("random:9:size=2", ":scale="),
        ("random:9:scale=2:size=2", ":scale="),
        ("x.npy:scale=2", "only random: values take a scale"),
    ],
)
def test_bad_keys(source, words):
    cli("info", source).fails(2, words)
    kernel(on_buffers("y[i] = x[i];"), f"--in x={source} --out y").fails(2, words)
