"""In a tensor too large to test whole, patterns are found from a sample, in bounded memory."""

import tracemalloc

import numpy as np
import pytest
from helpers import normal
from planting import patterns, sampled

from clgpu_ops.tensors.packing import pack
from clgpu_ops.tensors.types import TensorType

FAULTS = {
    "zeros": lambda e: np.maximum(e, 0),
    "channel-order": lambda e: e[:, np.random.default_rng(0).permutation(e.shape[1])],
    "packed": lambda e: pack(e, TensorType(e.shape)).ravel(),
    "half-texel": sampled,
}


@pytest.mark.full
@pytest.mark.parametrize("kind", FAULTS)
def test_a_large_tensor(kind):
    e = normal(2, 70, 150, 131)
    a = FAULTS[kind](e)
    tracemalloc.start()
    named = patterns(a, e)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (list(named), peak < 32 * 2**20) == ([kind], True)
