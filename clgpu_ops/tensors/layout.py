"""The formats: how a tensor's elements lie in texels of four values.

A format answers two questions. Which of n, c, h and w is each axis of the file? That is `axis_names`. And which of
those run down and across the image? That is a `Layout`. A neutral format, such as nhc4w4, names only the layout.
"""

import re
from functools import lru_cache
from math import prod
from typing import Literal, NamedTuple

from clgpu_ops.errors import InputError

Order = Literal["nchw", "nhwc"]
Precision = Literal["fp32", "fp16"]
Storage = Literal["image", "buffer"]

PLAIN = "plain"
TEXELS = "texels"  # The format of an array that is the image itself.
# The `axes_of` of a stack of matrices: the last axis fills the lanes, the one before it is h, and all others are n.
ROWS = "rows"
DTYPES: dict[Precision, str] = {"fp32": "float32", "fp16": "float16"}

# The types of image that a user's kernel may take, each with its number of axes.
IMAGE_RANKS = {"image1d_t": 1, "image1d_buffer_t": 1, "image2d_t": 2, "image2d_array_t": 3, "image3d_t": 3}
CHANNELS = {"r": 1, "rg": 2, "rgba": 4}
# The integer types that a kernel sees as fractions of their greatest value, each with the type that is stored.
NORMALIZED = {"unorm8": "uint8", "unorm16": "uint16", "snorm8": "int8", "snorm16": "int16"}


class ImageKind(NamedTuple):
    """What kind of image holds a tensor. The default is the built-in kernels' own, and buffers have it too."""

    type: str = "image2d_t"
    channels: str = "rgba"
    normalized: bool = False

    @property
    def rank(self) -> int:
        return IMAGE_RANKS[self.type]

    @property
    def lanes(self) -> int:
        """The values in a texel."""
        return CHANNELS[self.channels]


class Layout(NamedTuple):
    """The axes that run down and across an image, slowest first. `s` counts blocks of four channels.

    A buffer or a 1-D image holds the rows one after another. An array or 3-D image has H of them in each layer.
    """

    down: str
    across: str


# An axis may be split into blocks, as the channels are. For each: the blocks' letter, the letter of a position
# within a block, and a block's size. Only the host packs the layouts that use these.
SPLITS = {"n": ("N", "m", 4), "s": ("S", "t", 2)}

LAYOUTS = {
    "nhc4w4": Layout("nh", "sw"),
    "nhwc4": Layout("nh", "ws"),
    "nc4hw4": Layout("nsh", "w"),
    "hc4wn4": Layout("hs", "wn"),
    "nhw-c4": Layout("nhw", "s"),
    "c4nhw4": Layout("snh", "w"),
    "c4hwn4": Layout("sh", "wn"),
}


class Framework(NamedTuple):
    """How a framework stores the tensors that pass between its layers."""

    title: str
    order: Order  # Of its plain tensors.
    image: str | None  # A neutral format. None where there are only buffers.
    buffer: str
    # The `axis_names` for a file in each order, at every rank other than 4 that the framework has.
    nchw: str
    nhwc: str
    too_wide: str | None = None  # The format of a tensor whose image would be wider than the device's limit.

    def format(self, mem: Storage) -> str:
        return self.image if self.image and mem == "image" else self.buffer

    def axis_names(self, rank: int, order: str) -> str | None:
        """None at a rank that the framework does not have."""
        known = "", order, *(self.nchw if order == "nchw" else self.nhwc).split()
        return next((names for names in known if len(names) == rank), None)


FRAMEWORKS = {
    "mnn": Framework("MNN", "nchw", "nhc4w4", "c4nhw4", "c nc nch nchww nchwww", "c nc nhw nhwcc nhwccc"),
    "mnn-host": Framework("MNN host", "nchw", None, "c4nhw4", "c nc nch nchww nchwww", "c nc nhc nhwwc nhwwwc"),
    "tnn": Framework("TNN", "nchw", "nhc4w4", PLAIN, "n nc nch nchhw nchhww", "c nc nhc nhhwc nhhwwc"),
    "mace": Framework("MACE", "nhwc", "nhc4w4", PLAIN, "c nc", "c nc"),
    "mindspore": Framework("MindSpore Lite", "nhwc", "nhwc4", "nhwc4", "c nc ncw nchhw", "c nc nwc nhhwc", "nhw-c4"),
    "tflite": Framework("TFLite", "nhwc", "hc4wn4", "c4hwn4", "n nc ncw", "n nc nwc"),
    "paddle-folder": Framework("Paddle-Lite Folder", "nchw", "nhc4w4", "nhc4w4", "c nc chw", "c nc hwc"),
}


class Filter(NamedTuple):
    """A format for weights, or for anything else whose axes come in a fixed order. Its c is what fills the lanes."""

    takes: str  # The file's axes, for people. A 1 among them must be 1.
    names: str  # Their `axis_names`, at each rank that it takes.
    layout: Layout

    @property
    def axes(self) -> str:
        last = self.names.split()[-1]
        return last if len(set(last)) == 4 else "nchw"


_OIHW, _DEPTHWISE, _POINTWISE = "O, I, KH, KW", "1, C, KH, KW", "O, I, 1, 1"
GROUPED = "paddle-nblock-gN"  # N stands for the number of groups, each of which starts a new block of O.
FILTERS = {
    "vector": Filter("L", "c cc ccc cccc", Layout("nh", "sw")),
    "mnn-filter": Filter(_OIHW, "cnhw", Layout("shw", "n")),
    "mnn-depthwise": Filter(_DEPTHWISE, "nchw", Layout("s", "nhw")),
    "mnn-1x1": Filter(_POINTWISE, "nchw", Layout("nhw", "s")),
    "mnn-buffer-filter": Filter(_OIHW, "cnhw", Layout("Nm", "shw")),
    "mnn-buffer-depthwise": Filter(_DEPTHWISE, "nchw", Layout("nhw", "s")),
    "mnn-buffer-1x1": Filter(_POINTWISE, "nchw", Layout("Nhw", "sm")),
    "mace-weight-width": Filter(_OIHW, "nchw", Layout("n", "hws")),
    "mace-weight-height": Filter(_OIHW, "cnhw", Layout("s", "hwn")),
    "mace-in-out-width": Filter("N, H, W[, C]", "nhc nhcw", Layout("nh", "ws")),
    "mace-in-out-height": Filter("N, H, W[, C]", "ncw ncwh", Layout("ns", "hw")),
    "paddle-nblock": Filter(_OIHW, "cnhw", Layout("shw", "Nm")),
    GROUPED: Filter(_OIHW, "cnhw", Layout("shw", "Nm")),
    "paddle-n2block": Filter(_OIHW, "cnhw", Layout("Shw", "Ntm")),
    "paddle-nwblock": Filter(_OIHW, "cnhw", Layout("nh", "sw")),
    "tvm-weight": Filter(_OIHW, "cnhw", Layout("s", "nhw")),
}
ALIASES = {"default": "nhc4w4", "paddle": "nhc4w4", "mace-filter": "mnn-filter", "mace-depthwise": "mnn-depthwise"}

# The names that the operators take, those that `pack` takes, and all.
FORMATS = (*LAYOUTS, PLAIN, *FRAMEWORKS)
PACKED_FORMATS = (*LAYOUTS, *FRAMEWORKS, *FILTERS)
ALL_FORMATS = (*FORMATS, *FILTERS)


def format_name(name: str, known: tuple[str, ...] = FORMATS) -> str:
    """The canonical name of a format given by any of its names, in any letter case."""
    canonical = ALIASES.get(name.lower(), name.lower())
    if (GROUPED if group_count(canonical) else canonical) not in known:
        raise InputError(f"unknown format {name!r}. Use {', '.join(with_aliases(known))}.")
    return canonical


def with_aliases(formats: tuple[str, ...]) -> list[str]:
    return [*formats, *(alias for alias, name in ALIASES.items() if name in formats)]


def is_for_buffers(format: str) -> bool:
    """Whether no image can have the format."""
    return format == PLAIN or (format in FRAMEWORKS and FRAMEWORKS[format].image is None)


@lru_cache(maxsize=64)
def group_count(format: str) -> int | None:
    """The N of paddle-nblock-gN."""
    found = re.fullmatch(GROUPED.replace("N", "([1-9][0-9]{0,8})"), format)
    return int(found[1]) if found else None


def find_filter(format: str) -> Filter | None:
    return FILTERS.get(GROUPED if group_count(format) else format)


def axis_names(rank: int, order: str) -> str:
    """Which of n, c, h and w each axis of a file belongs to in a neutral format: `hwc` at rank 3, `nnchw` at rank 5."""
    return ("n" * rank + order)[len(order) :]


def strides(axes: str, extents: dict[str, int]) -> dict[str, int]:
    """The step of each of `axes`, slowest first, when they are packed with no gap."""
    return {axis: prod(extents[faster] for faster in axes[i + 1 :]) for i, axis in enumerate(axes)}
