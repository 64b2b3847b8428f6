"""How a tensor lies in device memory: the image formats, and `Spec`, which applies one to a shape."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.shapes import Shape, ceil_div, round_up, show_shape, with_rank

Order = Literal["nchw", "nhwc"]
Precision = Literal["fp32", "fp16"]
Memory = Literal["image", "buffer"]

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


@dataclass(frozen=True, eq=False)
class Spec:
    """One tensor on the device, without its data. Two specs are the same tensor only if identical."""

    shape: Shape
    order: Order = "nchw"
    format: str = "nhc4w4"
    precision: Precision = "fp32"
    mem: Memory = "image"
    # The shape that is laid out, where an operator wants another than the tensor's own, such as 1xCx1x1 for a bias.
    view: Shape | None = None
    filter: bool = False  # Set on the plain buffer that a filter is packed from.

    def __post_init__(self) -> None:
        if self.format in FILTER_LAYOUTS and len(self.view or self.shape) != 4:
            raise InputError(f"{self.format} takes a filter of shape O, I, KH, KW, not {show_shape(self.shape)}.")

    @property
    def axes(self) -> str:
        """The letters n, c, h and w, in the order of the file's axes."""
        return "cnhw" if self.format in FILTER_LAYOUTS or self.filter else self.order

    @cached_property
    def extents(self) -> dict[str, int]:
        """The sizes of n, c, h and w, and s: the number of channel blocks."""
        *leading, a, b, c = with_rank(self.view or self.shape, 4)
        sizes = dict(zip(self.axes, (prod(leading), a, b, c), strict=True))
        return {**sizes, "s": ceil_div(sizes["c"], 4)}

    @property
    def layout(self) -> Layout:
        """The image layout. A plain buffer counts as one row, in the file's order."""
        if self.format == PLAIN:
            return Layout("", self.axes.replace("c", "s"))
        return LAYOUTS.get(self.format) or FILTER_LAYOUTS[self.format]

    @property
    def image(self) -> tuple[int, int]:
        """Width and height in texels."""
        extents, layout = self.extents, self.layout
        width, height = (prod(extents[axis] for axis in axes) for axes in (layout.across, layout.down))
        return round_up(width, 4 if self.format == "paddle-nblock" else 1), height

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def dtype(self) -> str:
        return DTYPES[self.precision]

    @property
    def nbytes(self) -> int:
        """Bytes on the device, unused lanes included."""
        values = self.size if self.format == PLAIN else 4 * prod(self.image)
        return values * (2 if self.precision == "fp16" else 4)

    @property
    def default_work_size(self) -> tuple[int, int, int]:
        """(S, W, N*H), the global size that the mobile runtimes give most kernels."""
        extents = self.extents
        return extents["s"], extents["w"], extents["n"] * extents["h"]

    def texel(self, index: Shape) -> tuple[int, int, int]:
        """The x, y and lane of the element at `index`."""
        at = dict.fromkeys("nchw", 0)
        for axis, i, size in zip(axis_names(len(self.shape), self.axes), index, self.shape, strict=True):
            at[axis] = at[axis] * size + i
        at["s"], lane = divmod(at["c"], 4)
        y, x = (sum(at[axis] * step for axis, step in strides(axes, self.extents).items()) for axes in self.layout)
        return x, y, lane

    def as_plain(self) -> "Spec":
        return replace(self, format=PLAIN, mem="buffer", filter=self.axes == "cnhw")

    def resized(self, **sizes: int) -> "Spec":
        """A tensor of rank 4 like this one, with other sizes for some of n, c, h and w."""
        return replace(self, shape=tuple({**self.extents, **sizes}[axis] for axis in self.axes), view=None)

    def scratch(self, **sizes: int) -> "Spec":
        """As `resized`, for an intermediate result: a buffer, which has no image's limits, in fp32."""
        return replace(self.resized(**sizes), precision="fp32", mem="buffer")

    def same_elements(self, other: "Spec") -> bool:
        """Whether each position means the same element in both."""
        return (self.axes, self.extents) == (other.axes, other.extents)

    def same_bytes(self, other: "Spec") -> bool:
        storage = [(spec.format, spec.precision, spec.mem) for spec in (self, other)]
        return storage[0] == storage[1] and self.same_elements(other)
