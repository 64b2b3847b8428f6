"""The image formats: which axes of a tensor run down and across an image."""

from math import prod
from typing import Literal, NamedTuple

from clgpu_ops.errors import InputError

Order = Literal["nchw", "nhwc"]
Precision = Literal["fp32", "fp16"]
Storage = Literal["image", "buffer"]

PLAIN = "plain"
DTYPES: dict[Precision, str] = {"fp32": "float32", "fp16": "float16"}


class Layout(NamedTuple):
    """The axes that run down and across an image, slowest first. `s` counts blocks of four channels."""

    down: str
    across: str


LAYOUTS = {
    "nhc4w4": Layout("nh", "sw"),
    "nhwc4": Layout("nh", "ws"),
    "nc4hw4": Layout("nsh", "w"),
    "hc4wn4": Layout("hs", "wn"),
    "nhw-c4": Layout("nhw", "s"),
}
# A filter (O, I, KH, KW) is packed along O, so here s counts blocks of O, and n is I.
FILTER_LAYOUTS = {
    "mnn-filter": Layout("shw", "n"),
    "paddle-nblock": Layout("shw", "n"),  # With the width rounded up to a multiple of 4.
    "paddle-nwblock": Layout("nh", "sw"),
    "tvm-weight": Layout("s", "nhw"),
}
ALIASES = {
    **dict.fromkeys(["default", "paddle", "mnn", "mace", "tnn"], "nhc4w4"),
    "mindspore": "nhwc4",
    "tflite": "hc4wn4",
}
FORMATS = (*LAYOUTS, PLAIN)
IMAGE_FORMATS = (*LAYOUTS, *FILTER_LAYOUTS)
ALL_FORMATS = (*IMAGE_FORMATS, PLAIN)


def format_name(name: str, known: tuple[str, ...] = FORMATS) -> str:
    """The canonical name of a format given by any of its names, in any letter case."""
    canonical = ALIASES.get(name.lower(), name.lower())
    if canonical not in known:
        raise InputError(f"unknown format {name!r}. Use {', '.join(known)}, or one of {', '.join(ALIASES)}.")
    return canonical


def axis_names(rank: int, order: str) -> str:
    """Which of n, c, h and w each axis of a file belongs to: `hwc` at rank 3, `nnchw` at rank 5."""
    return ("n" * rank + order)[len(order) :]


def strides(axes: str, extents: dict[str, int]) -> dict[str, int]:
    """The step of each of `axes`, slowest first, when they are packed with no gap."""
    return {axis: prod(extents[faster] for faster in axes[i + 1 :]) for i, axis in enumerate(axes)}
