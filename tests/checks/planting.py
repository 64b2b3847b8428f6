"""What the tests of patterns share."""

from itertools import cycle

import numpy as np
import pytest
from helpers import normal

from clgpu_ops import compare
from clgpu_ops.tensors.packing import pack, unpack
from clgpu_ops.tensors.types import TensorType

ORDERS = ["nchw", "nhwc"]


def cases(*shapes):
    """Parameters for a test: each of `shapes` once, with the orders and the types in turn."""
    listed = list(zip(shapes, cycle(ORDERS), cycle(["float32", "float16", "uint8"])))
    return pytest.mark.parametrize(("shape", "order", "dtype"), listed, ids=str)


def patterns(actual, expected, order="nchw", **options):
    found = compare(actual, expected, order=order, **options)
    assert not found.ok
    return {each["kind"]: each["message"] for each in found.patterns}


def values(shape, dtype, seed=0):
    """Normal floats, or the bytes of a picture."""
    if dtype == "uint8":
        return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)
    return normal(*shape, seed=seed).astype(dtype)


def in_order(array, order):
    """An array whose last axes are C, H and W, as a file of that order holds it."""
    return array if order == "nchw" else np.moveaxis(array, -3, -1)


def sampled(e, order="nchw", format="nhc4w4", edge="constant", up=0.5, left=0.5):
    """The specification's linear filter, with those weights for the texels above and to the left."""
    tensor = TensorType(e.shape, order, format)
    texels = np.pad(pack(e, tensor).astype(float), [(1, 0), (1, 0), (0, 0)], edge)
    rows = up * texels[:-1] + (1 - up) * texels[1:]
    blend = unpack(left * rows[:, :-1] + (1 - left) * rows[:, 1:], tensor)
    return (np.rint(blend) if e.dtype.kind == "u" else blend).astype(e.dtype)
