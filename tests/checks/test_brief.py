"""A row of a folder comparison must say what the full comparison says."""

import numpy as np
import pytest
from helpers import normal

from clgpu_ops import compare
from clgpu_ops.checks.brief import compare_briefly
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.tensors.dtypes import CHUNK

X = normal(3, CHUNK // 2 + 5)  # Several pieces.


def with_values(array, *values):
    array = array.copy()
    array.reshape(-1)[-len(values) :] = values
    return array


PAIRS = {
    "equal": (X, X),
    "rounded": (X * np.float32(1.000001), X),
    "wrong": (X * 2, X),
    "one wrong in the last piece": (with_values(X, 9), X),
    "half": (X.astype(np.float16), X),
    "bfloat16": ((X.view(np.uint32) >> 16).astype("<u2").view("V2"), X),
    "Fortran order, big-endian": (np.asfortranarray(X + 1e-4).astype(">f8"), X),
    "the same NaN and infinity": (with_values(X, np.nan, np.inf), with_values(X, np.nan, np.inf)),
    "NaN on one side": (with_values(X, np.nan), X),
    "an overflowing difference": (np.float32([3e38, 1]), np.float32([-3e38, 1])),
    "large integers": (np.int64([2**62, 5]), np.int64([2**62 + 1, 5])),
    "booleans": (X > 0, X > 0.001),
    "zeros": (np.zeros(4), np.zeros(4)),
    "scalars": (np.array(1.0), np.array(2.0)),
    "empty": (X[:0], X[:0]),
    "other shapes": (X, X.T),
    "other empty shapes": (np.zeros((0, 2)), np.zeros((0, 3))),
}


@pytest.mark.parametrize("limits", [{}, {"ulp": 0}, {"ulp": 20}, {"rtol": 1e-3, "atol": 1e-2}], ids=str)
@pytest.mark.parametrize("name", PAIRS)
def test_the_figures_are_those_of_compare(name, limits):
    brief, whole = compare_briefly(*PAIRS[name], Tolerance.given(limits)), compare(*PAIRS[name], **limits).to_dict()
    assert {"ok", "mismatches", "max_abs_error", "cosine_similarity"} <= brief.keys()
    assert brief == {key: whole[key] for key in brief}
