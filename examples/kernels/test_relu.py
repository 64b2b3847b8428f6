"""Tests a kernel from pytest. Take MENDED out to see a diagnosis."""

from pathlib import Path

import numpy as np

from clgpu_ops import Kernel, Runner


def test_relu():
    kernel = Kernel(Path(__file__).with_name("relu.cl"), defines={"MENDED": 1})
    x = np.random.default_rng(0).standard_normal((2, 5, 3, 7), np.float32)
    args = {"channels": "x.c", "width": "x.w"}
    Runner().launch(kernel, {"x": x}, ["y"], args, global_size="blocks", expect=np.maximum(x, 0)).check()
