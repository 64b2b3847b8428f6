"""Softmax, log-softmax and layer normalization on lines of every length, through the kernels that a GPU takes."""

import numpy as np
import pytest
from cases import as_on_a_gpu, verified
from helpers import assert_same, full, normal

import clgpu_ops as c

# For three rows: a length, and its launches.
LENGTHS = {5: ["short_lines"], 1301: ["short_lines"], 40001: ["long_lines"], 140001: ["long_lines"] * 2}


@pytest.fixture(autouse=True)
def gpu_variants(monkeypatch):
    as_on_a_gpu(monkeypatch)


def kernels(result):
    return [each["variant"].split()[0] for each in result.report.launches]


def run_on_rows(runner, name, x, **options):
    if name == "layer-norm":
        return verified(runner, c.LayerNorm(), [x, x.shape[-1:], x.shape[-1:]], **options)
    return verified(runner, c.Softmax() if name == "softmax" else c.LogSoftmax(), [x], **options)


@pytest.mark.parametrize("precision", ["fp32", full("fp16")])
@pytest.mark.parametrize("name", ["softmax", "layer-norm", full("log-softmax")])
@pytest.mark.parametrize("length", LENGTHS)
def test_rows(runner, name, length, precision):
    x = normal(3, length) * np.float32([[1], [20], [0.01]])
    assert kernels(run_on_rows(runner, name, x, format="plain", precision=precision)) == LENGTHS[length]


@pytest.mark.full
@pytest.mark.parametrize("place", [{}, {"order": "nhwc"}, {"format": "plain"}, {"format": "nhwc4", "order": "nhwc"}])
@pytest.mark.parametrize(("shape", "axis"), [((11, 2052), 1), ((3, 20004), 1), ((2, 9001, 12), 1), ((3, 700, 5, 2), 1)])
def test_layouts(runner, shape, axis, place):
    verified(runner, c.Softmax(axis=axis), [shape], **place)


@pytest.mark.parametrize("name", ["softmax", full("log-softmax")])
@pytest.mark.parametrize("length", LENGTHS)
def test_masks_and_values_that_are_not_finite(runner, name, length):
    x = normal(4, length)
    x[0, :-2], x[1, :], x[2, 3], x[3, -1] = -np.inf, -np.inf, np.nan, np.inf
    y = run_on_rows(runner, name, x, format="plain").array
    assert np.isfinite(y[0, -2:]).all()
    assert np.isnan(y[1:]).all()


@pytest.mark.parametrize("length", LENGTHS)
def test_the_most_negative_float_is_no_mask(runner, length):
    x = np.full((3, length), np.finfo(np.float32).min)
    np.testing.assert_allclose(runner.run(c.Softmax(), x, format="plain").array, 1 / length, 1e-6)


@pytest.mark.parametrize("length", LENGTHS)
def test_a_variance_does_not_cancel(runner, length):
    """The mean of the squares less the square of the mean would have no digit left."""
    x = normal(3, length) + np.float32(4096)
    run_on_rows(runner, "layer-norm", x, format="plain")
    plain = runner.run(c.LayerNorm(), x, np.ones(length, np.float32), np.zeros(length, np.float32), format="plain")
    np.testing.assert_allclose(plain.array.std(1), 1, 1e-3)


def test_a_row_of_one_value(runner):
    assert_same(runner.run(c.Softmax(), normal(7, 1), format="plain").array, np.ones((7, 1), np.float32))
