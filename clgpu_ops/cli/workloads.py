"""A typical job for each operator, at a size that is given. `clops bench` times them."""

from typing import Any, NamedTuple

from clgpu_ops.ops import operators
from clgpu_ops.ops.base import Operator
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.shapes import Shape


class Workload(NamedTuple):
    title: str
    op: Operator
    shapes: list[Shape]

    def with_valid_indexes(self, arrays: list[Array]) -> list[Array]:
        """Random values suit every input but a gather's indexes, which become every entry, backwards."""
        return [arrays[0], np.arange(len(arrays[0]) - 1, -1, -1)] if self.op.name == "gather" else arrays


def workloads(batch: int, channels: int, side: int, matrix: int) -> list[Workload]:
    """The largest tensor of a job that is bound by memory is about batch x channels x side x side."""
    x, half = (batch, channels, side, side), (batch, channels, side // 2, side // 2)
    vector, layer = (channels,), (2 * batch, channels, 28, 28)
    three = {"kernel_shape": (3, 3), "pads": (1, 1, 1, 1)}
    special: dict[str, list[tuple[str, dict[str, Any], list[Shape]]]] = {
        "scale": [("", {"scale": 2, "bias": 1}, [x])],
        "clip": [("", {"min": 0.7, "max": 1.2}, [x])],
        "mul": [("", {}, [x, x]), ("by channel", {}, [x, (batch, channels, 1, 1)])],
        "prelu": [("", {}, [x, (channels, 1, 1)])],
        "concat": [
            ("", {"axis": 1}, [(batch, channels // 2, side, side)] * 2),
            ("odd channels", {"axis": 1}, [(batch, channels // 2 + by, side, side) for by in (1, -1)]),
        ],
        "split": [("", {"axis": 1, "num_outputs": 2}, [x])],
        "slice": [("", {"starts": (1, 1), "ends": (-1, -1), "axes": (2, 3)}, [x])],
        "pad": [("", {"pads": (0, 0, 1, 1) * 2}, [x])],
        "reshape": [("", {"to": (batch, channels, side * 2, side // 2)}, [x])],
        "depth-to-space": [("", {}, [x])],
        "expand": [("", {"times": (1, 1, 2, 2)}, [half])],
        "transpose": [("", {}, [(batch, side, side, channels)])],
        "max-pool": [("3x3, stride 2", {**three, "strides": (2, 2)}, [x])],
        "avg-pool": [("3x3", three, [x])],
        "resize": [(mode, {"scales": (1, 1, 2, 2), "mode": mode}, [half]) for mode in ("nearest", "linear")],
        "softmax": [("over C", {"axis": 1}, [x]), ("over W", {}, [x])],
        "reduce": [
            ("sum over C", {"axes": (1,), "keepdims": True}, [x]),
            ("max over W", {"mode": "max", "axes": (3,), "keepdims": True}, [x]),
            ("sum of all", {}, [x]),
        ],
        "batch-norm": [("", {}, [x, *[vector] * 4])],
        "conv2d": [
            ("depthwise 3x3", {"group": channels, "pads": (1, 1, 1, 1)}, [x, (channels, 1, 3, 3), vector]),
            ("1x1", {}, [layer, (channels, channels, 1, 1), vector]),
            ("3x3", {"pads": (1, 1, 1, 1)}, [layer, (channels, channels, 3, 3), vector]),
        ],
        "conv-transpose2d": [("2x2, stride 2", {"strides": (2, 2)}, [layer, (channels, channels, 2, 2)])],
        "matmul": [("", {}, [(matrix, matrix)] * 2)],
        "gemm": [("", {"trans_b": True}, [(matrix, matrix), (matrix, matrix), (matrix,)])],
        "gather": [("rows", {}, [(batch * side * side // 64, 64 * channels), (batch * side * side // 64,)])],
        "layer-norm": [("", {}, [x, (side,), (side,)])],
        "instance-norm": [("", {}, [x, vector, vector])],
        "argmax": [("over C", {"axis": 1, "keepdims": True}, [x])],
        "argmin": [("over C", {"axis": 1, "keepdims": True}, [x])],
    }
    return [
        Workload(f"{name} {detail}".strip(), kind(**options), shapes)
        for name, kind in operators().items()
        for detail, options, shapes in special.get(name, [("", {}, [x] * len(kind.inputs))])
    ]
