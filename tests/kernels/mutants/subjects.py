"""The correct kernels of the mutation test: how each is called, its reference, and the faults to plant in it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from helpers import normal
from numpy.lib.stride_tricks import sliding_window_view


class Fault(NamedTuple):
    """One expression of a kernel, and the mistake that takes its place."""

    name: str
    right: str
    wrong: str
    # What it takes to show, beyond the reference and check_padding: "sweep", "sanitize", or "large" values in fp16.
    needs: str = ""


class Subject(NamedTuple):
    inputs: dict
    output: tuple | str
    args: dict
    options: dict
    reference: Callable
    faults: list[Fault]
    large: Callable | None = None  # Makes the first input's values large enough to overflow a careless half.


def windows(x, filler):
    """The 3x3 window around each pixel, as two more axes."""
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=filler)
    return sliding_window_view(padded, (3, 3), (2, 3))


def scale_shift(x, gain, plane):
    value = x * gain - plane
    return np.where(value > 0, value, value / 8)


def softmax(x):
    powers = np.exp(x.astype(np.float64))
    return powers / powers.sum(1, keepdims=True)


def layer_norm(x, gain, offset):
    x = x.astype(np.float64)
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain + offset


IMAGE = normal(2, 6, 5, 7)
BLOCKS = {"global_size": "blocks"}
SIZES = {"height": "x.h", "width": "x.w"}
BARRIER = "barrier(CLK_LOCAL_MEM_FENCE)"

SUBJECTS = {
    "scale_shift": Subject(
        {"x": IMAGE, "gain": normal(1, 6, 1, 1, seed=1), "plane": normal(1, 1, 5, 7, seed=2)},
        "x.shape",
        {"channels": "x.c", **SIZES},
        BLOCKS,
        scale_shift,
        [
            Fault("guard one column early", "column >= width", "column >= width - 1"),
            Fault("one gain for all blocks", "READ(gain, block, 0)", "READ(gain, 0, 0)"),
            Fault("no broadcast over the batch", "line % height", "line"),
            Fault(
                "no broadcast over lanes",
                "READ(plane, column, line % height).xxxx",
                "READ(plane, column, line % height)",
            ),
            Fault("operands swapped", "scaled - shift", "shift - scaled"),
            Fault("another slope", "0.125f", "0.1f"),
            Fault("last channel cleared", "channels - 4 * block", "channels - 4 * block - 1"),
        ],
    ),
    "max_pool": Subject(
        {"x": normal(2, 5, 6, 6)},
        "x.n, x.c, ceil_div(x.h, 2), ceil_div(x.w, 2)",
        {**SIZES, "out_height": "y.h", "out_width": "y.w"},
        {**BLOCKS, "local": (1, 1, 1)},
        lambda x: windows(x, -np.inf).max((4, 5))[:, :, ::2, ::2],
        [
            Fault("starts from zero", "(FLOAT4)(-INFINITY)", "(FLOAT4)(0)"),
            Fault("step of 1", "2 * out_column - 1", "out_column - 1"),
            Fault("no padding above", "2 * out_row - 1", "2 * out_row"),
            Fault("window two wide", "left + 3", "left + 2"),
            Fault("reads the block to the left", "max(left, 0)", "left"),
            Fault("reads the next batch", "min(top + 3, height)", "top + 3", "sweep"),
            Fault("width as the batch's stride", "batch * height", "batch * width", "sweep"),
        ],
    ),
    "convolution": Subject(
        {"x": IMAGE, "weights": normal(8, 6, 3, 3, seed=1) / 4, "bias": normal(8, seed=2)},
        "x.n, bias.size, x.h, x.w",
        {"channels": "x.c", **SIZES},
        BLOCKS,
        lambda x, weights, bias: np.einsum("nihwyx,oiyx->nohw", windows(x, 0), weights) + bias[:, None, None],
        [
            Fault("last tap dropped", "tap < 9", "tap < 8"),
            Fault("one bias for all blocks", "vload4(out_block, bias)", "vload4(0, bias)"),
            Fault("filter mirrored", "out_column + tap % 3 - 1", "out_column - tap % 3 + 1"),
            Fault("right edge unchecked", "column >= width", "column > width"),
            Fault("partial block dropped", "4 * block < channels", "block < channels / 4"),
            Fault("lane read twice", "texel.w", "texel.z"),
            Fault("unused lanes summed", "min(4, channels - 4 * block)", "4"),
            Fault("one filter used twice", "w[3 * filter_size]", "w[2 * filter_size]"),
        ],
    ),
    "depthwise": Subject(
        {"x": 2 * IMAGE, "weights": normal(1, 6, 3, 3, seed=1)},
        "x.shape",
        SIZES,
        BLOCKS,
        lambda x, weights: (windows(x, 0) * weights[0, :, None, None]).sum((4, 5)).clip(0, 6),
        [
            Fault("last row of taps dropped", "down < 3", "down < 2"),
            Fault("reads the batch above", "row < 0", "line + down - 1 < 0"),
            Fault("reads the next block", "column >= width", "0"),
            Fault(
                "filter transposed",
                "READ(weights, 3 * block + across, down)",
                "READ(weights, 3 * block + down, across)",
            ),
            Fault("filter's stride of 4", "3 * block", "4 * block"),
            Fault("lanes reversed", "READ(x, at_x, at_y)", "READ(x, at_x, at_y).wzyx"),
            Fault("no upper clamp", "(FLOAT)6", "(FLOAT)60"),
        ],
    ),
    "matmul": Subject(
        {"a": normal(5, 19), "b": normal(19, 7, seed=1)},
        "a.h, b.w",
        {"rows": "a.h", "depth": "a.w", "columns": "b.w"},
        {"global_size": "y.w, y.h", "local": (4, 4), "round_global": True},
        lambda a, b: a.astype(np.float64) @ b,
        [
            Fault("adds to the unwritten output", "(FLOAT)0", "y[row * columns + column]"),
            Fault("last term dropped", "k < depth", "k < depth - 1"),
            Fault("left's stride", "row * depth", "row * columns"),
            Fault("one term's stride", "at + 3 * columns", "at + 3 * rows"),
            Fault("vector offset in elements", "vload4(0, left + k)", "vload4(k, left)"),
            Fault("tail subtracted", "left[k]", "-left[k]"),
            Fault("writes past the last row", "row >= rows", "row > rows"),
        ],
    ),
    "softmax": Subject(
        {"x": IMAGE},
        "x.shape",
        {"channels": "x.c", "width": "x.w"},
        {"global_size": "x.w, x.n * x.h"},
        softmax,
        [
            Fault("blocks rounded down", "(channels + 3) / 4", "channels / 4"),
            Fault("unused lanes in the maximum", "first_lanes(texel, channels - 4 * b, -INFINITY)", "texel"),
            Fault("unused lanes in the sum", "first_lanes(powers, channels - 4 * block, 0)", "powers"),
            Fault("lane left out of the sum", "used.w", "(FLOAT)0"),
            Fault(
                "peak added", "READ(x, out * width + column, line) - peak", "READ(x, out * width + column, line) + peak"
            ),
            Fault("peak not subtracted", "fmax(fmax(most.x, most.y), fmax(most.z, most.w))", "(FLOAT)0", "large"),
        ],
        large=lambda x: x + 15,
    ),
    "row_mean": Subject(
        {"x": normal(6, 75) + 1},
        "x.h",
        {"width": "x.w"},
        {"global_size": "16 * x.h", "local": 16},
        lambda x: x.mean(1, dtype=np.float64),
        [
            Fault("tail dropped", "i < width", "i < width / ITEMS * ITEMS"),
            Fault("one element too many", "i < width", "i <= width"),
            Fault("last step dropped", "step > 0", "step > 1"),
            Fault("partner subtracted", "partial[item + step]", "-partial[item + step]"),
            Fault("divides by the padded width", "partial[0] / width", "partial[0] / (width + 5)"),
            Fault(
                "maximum with the unwritten output",
                "(FLOAT)(partial[0] / width)",
                "fmax(y[row], (FLOAT)(partial[0] / width))",
            ),
            Fault("no barrier", BARRIER, "(void)0", "sanitize"),
            Fault("sum in half", "sum + x[row * width + i]", "(float)((FLOAT)sum + x[row * width + i])", "large"),
        ],
        large=lambda x: 1000 * x + 20000,
    ),
    "layer_norm": Subject(
        {"x": normal(4, 24) + 1, "gain": normal(24, seed=1), "offset": normal(24, seed=2)},
        "x.shape",
        {"width": "x.w"},
        {"global_size": "x.h"},
        layer_norm,
        [
            Fault("mean a term short", "i < width", "i < width - 1"),
            Fault("variance about zero", "x[start + j] - mean", "x[start + j]"),
            Fault("sample variance", "squares / width", "squares / (width - 1)"),
            Fault("epsilon too large", "1e-5f", "1e-1f"),
            Fault(
                "gain and offset swapped",
                "(x[start + k] - mean) * factor * gain[k] + offset[k]",
                "(x[start + k] - mean) * factor * offset[k] + gain[k]",
            ),
            Fault("last column unwritten", "k < width", "k < width - 1"),
            Fault("squares in half", "(float)distance * distance", "(float)(distance * distance)", "large"),
        ],
        large=lambda x: 300 * x,
    ),
    "transpose": Subject(
        {"x": normal(6, 6)},
        "x.w, x.h",
        {"rows": "x.h", "columns": "x.w"},
        {"global_size": "x.w, x.h", "local": (4, 4), "round_global": True},
        lambda x: x.T,
        [
            Fault("tile not transposed", "tile[across][down]", "tile[down][across]"),
            Fault("output's stride for the input", "(top + down) * columns", "(top + down) * rows", "sweep"),
            Fault("writes a row too many", "out_row < columns", "out_row <= columns"),
            Fault("reads past the end, unused", "top + down < rows", "1", "sanitize"),
            Fault("no barrier", BARRIER, "(void)0", "sanitize"),
        ],
    ),
}
