"""Layer and instance normalization where the mean is hard to get right, and the check that holds them to it."""

import numpy as np
import pytest
from cases import as_on_a_gpu, verified
from helpers import full, normal

import clgpu_ops as c
from clgpu_ops.engine.accuracy import operator_tolerance
from clgpu_ops.tensors.types import TensorType

# Lines that are short, long and in chunks, and planes that take one pass and two.
JOBS = [
    *((c.LayerNorm(), (length,)) for length in (5, 1301, 40001, 140001)),
    *((c.InstanceNorm(), plane) for plane in ((1, 3), (7, 9), (301, 257))),
]


@pytest.fixture(params=["gpu", full("own")])
def variants(request, monkeypatch):
    if request.param == "gpu":
        as_on_a_gpu(monkeypatch)


def standardized(runner, op, rows):
    """Each of `rows` is a line, or a channel's plane."""
    count, format = (rows.shape[-1], "plain") if op.name == "layer-norm" else (len(rows), "nhc4w4")
    scale = np.ones(count, np.float32)
    return verified(runner, op, [rows[None], scale, 0 * scale], format=format).array[0]


@pytest.mark.parametrize(("op", "shape"), JOBS)
def test_a_constant_gives_zero(runner, variants, op, shape):
    rows = np.stack([np.full(shape, value, np.float32) for value in (12345.678, -733.1, 1e20)])
    assert not standardized(runner, op, rows).any()


@pytest.mark.parametrize(("op", "shape"), JOBS)
def test_a_large_mean_costs_no_digits(runner, variants, op, shape):
    steps = np.round(8 * normal(3, *shape)) / 8  # Float32 has these beside a million.
    axes = tuple(range(1, steps.ndim))
    exact = steps.astype(np.float64) - steps.mean(axes, np.float64, keepdims=True)
    exact /= np.sqrt(exact.var(axes, keepdims=True) + 1e-5)
    np.testing.assert_allclose(standardized(runner, op, steps + np.float32(1e6)), exact, 2e-5, 2e-6)


@pytest.mark.parametrize(("op", "shape"), JOBS)
def test_outliers_where_the_origin_is_taken(runner, variants, op, shape):
    rows = normal(3, *shape)
    middle = (shape[0] // 8 * 4,) if op.name == "layer-norm" else (shape[0] // 2, shape[1] // 2)
    rows[(slice(None), *[0] * len(shape))] = 1e4
    rows[(slice(None), *middle)] = 2e4, -2e4, 0.5
    assert np.isfinite(standardized(runner, op, rows)).all()


def test_only_a_users_kernel_may_round_a_large_mean():
    inputs, out = [np.full((2, 768), 12345.678), np.ones(768)], TensorType((2, 768))
    op = c.LayerNorm(axis=1)
    assert operator_tolerance(op, inputs, out).atol < 1e-5
    assert operator_tolerance(op, inputs, out, built_in=False).atol > 0.3
