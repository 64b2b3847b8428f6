"""A launch stays within the limits on arguments that every OpenCL 1.2 device has, however many inputs there are."""

import pytest
from cases import verified
from helpers import assert_same, full, normal

import clgpu_ops as c
from clgpu_ops.plan.executor import Executor
from clgpu_ops.plan.launch import scalar_bytes
from clgpu_ops.tensors.types import Tensor

STORAGES = [{"mem": "image"}, full({"mem": "buffer"}), full({"format": "plain"})]
X = (2, 5, 3, 2)


@pytest.fixture(autouse=True)
def within_the_minima(monkeypatch):
    def checked(self, sized, *more, prepare=Executor.prepare):
        launch = sized.launch
        assert sum(8 if isinstance(each, Tensor) else len(scalar_bytes(each)) for each in launch.arguments) <= 1024
        read = [each for each in launch.arguments if isinstance(each, Tensor) and each not in launch.outputs]
        assert len(read) <= 8  # So neither images nor __constant buffers can be more.
        return prepare(self, sized, *more)

    monkeypatch.setattr(Executor, "prepare", checked)


@pytest.mark.parametrize("storage", STORAGES, ids=str)
@pytest.mark.parametrize(("op", "count"), [(c.Max(), 9), full(c.Min(), 140), full(c.Concat(axis=1), 140)], ids=str)
def test_an_operator(runner, op, count, storage):
    verified(runner, op, [X] * count, **storage)


@pytest.mark.full
@pytest.mark.parametrize("storage", STORAGES, ids=str)
def test_a_fused_chain(runner, storage):
    steps = [(c.Add(), normal(*X[seed % 2 :], seed=seed)) for seed in range(16)]
    fused, apart = (runner.chain(normal(*X), *steps, precision="fp16", no_fuse=no, **storage) for no in (False, True))
    assert_same(fused.array, apart.array)
    assert len(fused.report.launches) == 3
