"""`TensorType` says how a tensor is stored on a device. A `Tensor` is one piece of memory with such a type."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import count
from math import prod
from typing import Any

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.arrays import np
from clgpu_ops.tensors.layout import (
    DTYPES,
    FRAMEWORKS,
    LAYOUTS,
    NORMALIZED,
    PLAIN,
    ROWS,
    SPLITS,
    TEXELS,
    Filter,
    ImageKind,
    Layout,
    Order,
    Precision,
    Storage,
    axis_names,
    find_filter,
    group_count,
    strides,
)
from clgpu_ops.tensors.shapes import Shape, ceil_div, round_up, show_shape, with_rank


@dataclass(frozen=True)
class TensorType:
    """A shape, an element type and a layout. Types are compared by value."""

    shape: Shape
    order: Order = "nchw"
    format: str = "nhc4w4"  # A framework's name becomes the neutral format that it has in `mem`, and `axes_of`.
    dtype: str = "float32"
    mem: Storage = "image"
    # The shape that is laid out, where an operator wants another than the tensor's own, such as 1xCx1x1 for a bias.
    view: Shape | None = None
    # The framework whose `axis_names` it has, or ROWS, or on a plain buffer, the filter format that is packed from it.
    axes_of: str | None = None
    widened: bool = False  # Halves are stored as floats, for a kernel whose half arithmetic is emulated.
    guarded: bool = False  # The buffer has guard regions on both sides, which show a write past its ends.
    dirty_lanes: bool = False  # Unused lanes may hold anything, as after a user's kernel. Otherwise they are zero.
    kind: ImageKind = ImageKind()  # noqa: RUF009

    def __post_init__(self) -> None:
        if self.format in FRAMEWORKS:
            object.__setattr__(self, "axes_of", self.format)
            object.__setattr__(self, "format", FRAMEWORKS[self.format].format(self.mem))
        if filter := find_filter(self.format):
            self._require_shape_of(filter)

    def _require_shape_of(self, filter: Filter) -> None:
        shape, groups = self.view or self.shape, group_count(self.format)
        ones = (size == 1 for size, axis in zip(shape, filter.takes.split(", "), strict=False) if axis == "1")
        if len(shape) not in map(len, filter.names.split()) or not all(ones):
            advice = " For a filter of shape C, 1, KH, KW, use tvm-weight." * (self.format == "mnn-depthwise")
            raise InputError(f"{self.format} takes the shape {filter.takes}, not {show_shape(self.shape)}.{advice}")
        if groups and shape[0] % groups:
            raise InputError(f"{self.format} cannot share the O of {show_shape(self.shape)} among {groups} groups.")

    @cached_property
    def filter(self) -> Filter | None:
        return find_filter(self.format) or find_filter(self.axes_of or "")

    @property
    def given_format(self) -> str:
        """The name that gives this format to a tensor of any shape and storage: its framework's, if it has one."""
        return self.axes_of if self.axes_of in FRAMEWORKS and not self.filter else self.format

    @property
    def axes(self) -> str:
        """The letters n, c, h and w, in the order of the file's axes."""
        return self.filter.axes if self.filter else self.order

    @cached_property
    def axis_names(self) -> str:
        """Which of n, c, h and w each axis of the file, or of `view`, belongs to. Several may share a letter."""
        rank = len(self.view or self.shape)
        if self.filter:
            return next(names for names in self.filter.names.split() if len(names) == rank)
        if self.axes_of == ROWS:
            return axis_names(rank, "nhc")
        own = FRAMEWORKS[self.axes_of].axis_names(rank, self.order) if self.axes_of else None
        return own or axis_names(rank, self.order)

    @cached_property
    def extents(self) -> dict[str, int]:
        """The sizes of n, c, h and w, and s: the number of channel blocks."""
        sizes, groups = dict.fromkeys(self.axes, 1), group_count(self.format) or 1
        for axis, size in zip(self.axis_names, self.view or self.shape, strict=True):
            sizes[axis] *= size
        return {**sizes, "s": groups * ceil_div(sizes["c"] // groups, self.kind.lanes)}

    @property
    def named_shape(self) -> tuple[Shape, str]:
        """A shape for its elements in which c, h and w are one axis each, and that shape's `axis_names`."""
        if self.axis_names == axis_names(len(self.shape), self.axes):
            shape = with_rank(self.shape, 4)
            return shape, axis_names(len(shape), self.axes)
        return tuple(self.extents[axis] for axis in self.axes), self.axes

    def label(self, letter: str) -> str:
        """What a user calls the axis that has that letter. In a filter, the c that fills the lanes may be o."""
        if self.filter is None:
            return letter
        words: list[str] = re.findall(r"\w+", self.filter.takes.lower())
        return dict(zip(self.axis_names, words, strict=False)).get(letter, letter)

    @property
    def layout(self) -> Layout:
        """The image layout. A plain buffer counts as one row, in the file's order."""
        if self.format == PLAIN:
            return Layout("", self.axes.replace("c", "s"))
        if self.format == TEXELS:  # Its last axis is one block of channels, or in nchw it has no such axis.
            return LAYOUTS["nhwc4" if self.order == "nhwc" else "nc4hw4"]
        return self.filter.layout if self.filter else LAYOUTS[self.format]

    @property
    def has_texels(self) -> bool:
        """False for a plain buffer. A plain 1-D image has the same values, cut into texels."""
        return self.format != PLAIN or self.kind.rank == 1

    @property
    def is_usual_kind(self) -> bool:
        """Whether it is a buffer, or a 2-D image as the frameworks have them: RGBA, packed and not normalized."""
        return self.kind == ImageKind() and self.format != TEXELS

    @property
    def has_split_axes(self) -> bool:
        """Whether the layout is more than an order of n, s, h and w, which is all that our kernels can follow."""
        return len("".join(self.layout)) > 4

    @cached_property
    def _layout_extents(self) -> dict[str, int]:
        sizes = dict(self.extents)
        for axis, (blocks, within, size) in SPLITS.items():
            sizes[blocks], sizes[within] = ceil_div(sizes[axis], size), size
        return sizes

    @cached_property
    def image(self) -> tuple[int, int]:
        """The layout's width and height in texels."""
        if self.format == PLAIN and self.has_texels:
            return ceil_div(self.size, self.kind.lanes), 1
        extents = self._layout_extents
        height, width = (prod(extents[axis] for axis in axes) for axes in self.layout)
        return width, height

    @property
    def image_size(self) -> Shape:
        """The size of an image of its `kind` with those texels: width, and as far as it has them, height and depth."""
        (width, rows), height = self.image, self.extents["h"]
        if self.kind.rank == 3:
            return width, height, rows // height
        return (width, rows) if self.kind.rank == 2 else (width * rows,)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def stored_dtype(self) -> str:
        return "float32" if self.widened else self.dtype

    @property
    def given_dtype(self) -> str:
        """The name that gives this element type, such as unorm8 for normalized uint8."""
        names = (name for name, stored in NORMALIZED.items() if stored == self.dtype)
        return next(names) if self.kind.normalized else self.dtype

    @property
    def storage(self) -> str:
        """For a message, as "float32 nhc4w4 image" or "unorm8 nc4hw4 rg image3d_t"."""
        holder = self.mem if self.is_usual_kind else f"{self.kind.channels} {self.kind.type}"
        return f"{self.given_dtype} {self.format} {holder}"

    @property
    def precision(self) -> Precision:
        return "fp16" if self.stored_dtype == "float16" else "fp32"

    @property
    def stored_shape(self) -> Shape:
        """The shape of the values in device memory: rows of texels, or one flat run for a plain buffer."""
        return (*self.image[::-1], self.kind.lanes) if self.has_texels else (self.size,)

    @property
    def nbytes(self) -> int:
        """Bytes on the device, unused lanes included."""
        return prod(self.stored_shape) * np.dtype(self.stored_dtype).itemsize

    @property
    def useful_bytes(self) -> int:
        """Bytes on the device that hold its elements: `nbytes` less the unused lanes."""
        return self.size * np.dtype(self.stored_dtype).itemsize

    @property
    def has_unused_lanes(self) -> bool:
        return prod(self.stored_shape) > self.size

    @property
    def default_work_size(self) -> tuple[int, int, int]:
        """(S, W, N*H), the global size that the mobile runtimes give most kernels."""
        extents = self.extents
        return extents["s"], extents["w"], extents["n"] * extents["h"]

    @property
    def rank_note(self) -> str | None:
        """What to tell a user whose framework has no tensors of this rank."""
        framework, rank = FRAMEWORKS.get(self.given_format), len(self.shape)
        if framework is None or self.format == PLAIN or framework.axis_names(rank, self.order) is not None:
            return None
        return f"{framework.title} has no layout for rank {rank}, so the axes are {self.format}'s: {self.axis_names}."

    def texel(self, index: Sequence[Any]) -> tuple[Any, Any, Any]:
        """The x, y and lane in the layout of the element at `index`, whose parts may be arrays."""
        at: dict[str, Any] = dict.fromkeys("nchw", 0)
        for axis, i, size in zip(self.axis_names, index, self.shape, strict=True):
            at[axis] = at[axis] * size + i
        if groups := group_count(self.format):
            group, within = divmod(at["c"], each := self.extents["c"] // groups)
            at["c"] = group * round_up(each, self.kind.lanes) + within
        at["s"], lane = divmod(at["c"], self.kind.lanes)
        for axis, (blocks, within, size) in SPLITS.items():
            at[blocks], at[within] = divmod(at[axis], size)
        extents = self._layout_extents
        y, x = (sum(at[axis] * step for axis, step in strides(axes, extents).items()) for axes in self.layout)
        return x, y, lane

    def coordinates(self, index: Sequence[int]) -> dict[str, int] | None:
        """Where a kernel finds the element at `index`: x, y, perhaps z, and lane. None in a plain buffer."""
        if not self.has_texels:
            return None
        if self.format == PLAIN:
            x, lane = divmod(int(np.ravel_multi_index(tuple(index), self.shape)), self.kind.lanes)
            return {"x": x, "y": 0, "lane": lane}
        x, y, lane = self.texel(index)
        if self.kind.rank == 3:
            z, y = divmod(y, self.extents["h"])
            return {"x": x, "y": y, "z": z, "lane": lane}
        if self.kind.rank == 1:
            x, y = y * self.image[0] + x, 0
        return {"x": x, "y": y, "lane": lane}

    @property
    def type(self) -> "TensorType":
        return self

    def as_plain(self) -> "TensorType":
        axes_of = self.format if find_filter(self.format) else self.axes_of
        return replace(self.type, format=PLAIN, mem="buffer", axes_of=axes_of, kind=ImageKind())

    def resized(self, **sizes: int) -> "TensorType":
        """A type of rank 4 like this one, with other sizes for some of n, c, h and w."""
        shape = tuple({**self.extents, **sizes}[axis] for axis in self.axes)
        return replace(self.with_four_letters(), shape=shape, view=None)

    def with_four_letters(self) -> "TensorType":
        """This type, ready for a shape or view of rank 4 that has an axis for each of n, c, h and w."""
        return replace(self.type, axes_of=None) if self.axes_of == ROWS else self.type

    def scratch(self, **sizes: int) -> "TensorType":
        """As `resized`, for an intermediate result: a buffer, which has no image's limits, in fp32."""
        return replace(self.resized(**sizes), dtype="float32", mem="buffer")

    def same_elements(self, other: "TensorType") -> bool:
        """Whether each position means the same element in both."""
        return (self.axes, self.extents) == (other.axes, other.extents)

    def same_order(self, other: "TensorType") -> bool:
        """Whether both, of one shape, put its elements in the same order in memory."""
        mine, theirs = (
            (
                [axis for axis in "".join(each.layout) if each._layout_extents[axis] > 1],
                each.format == PLAIN,
                group_count(each.format),
            )
            for each in (self, other)
        )
        return mine == theirs and self.same_elements(other)

    def same_bytes(self, other: "TensorType") -> bool:
        """Whether memory of this type can be read as the other with no conversion."""
        mine, theirs = ((each.format, each.dtype, each.widened, each.mem, each.kind) for each in (self, other))
        return mine == theirs and self.same_elements(other)

    def is_reshaped(self, other: "TensorType") -> bool:
        """Whether memory of this type, read as the other, has the same elements in the same order of the file."""
        mine, theirs = (
            (each.format, each.dtype, each.mem, each.extents, [axis for axis in each.axes if each.extents[axis] > 1])
            for each in (self, other)
        )
        return mine == theirs

    def can_alias(self, other: "TensorType") -> bool:
        """Whether an app could use one memory object for both. An image1d_buffer_t is a view of a buffer."""
        in_buffers = all(each.mem == "buffer" or each.kind.type == "image1d_buffer_t" for each in (self, other))
        mine, theirs = ((each.format, each.stored_dtype, each.nbytes) for each in (self, other))
        is_alike = mine == theirs and (self.format == PLAIN or self.same_elements(other))
        return self.same_bytes(other) or (in_buffers and is_alike)

    @property
    def suits_built_ins(self) -> bool:
        """Whether the built-in kernels can read and write it."""
        return self.dtype in DTYPES.values() and self.is_usual_kind and not (self.has_split_axes or self.widened)

    def converts_to(self, other: "TensorType") -> bool:
        """Whether a tensor of this type can become one of the other without leaving the device."""
        return (self.suits_built_ins and other.suits_built_ins) or (self.same_bytes(other) and not self.widened)

    def new(self, id: int | None = None) -> "Tensor":
        """A tensor of this type in memory of its own, or given another tensor's `id`, in that one's."""
        tensor = Tensor(*(getattr(self, each.name) for each in fields(TensorType)))
        object.__setattr__(tensor, "id", id or next(_ids))
        return tensor


_ids = count(1)


@dataclass(frozen=True, eq=False)
class Tensor(TensorType):
    """A tensor in a plan, made by `TensorType.new`. Two with the same `id` are equal: views of one memory object."""

    id: int = field(init=False)  # Only `new` sets it: no copy shares memory by accident.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and self.id == other.id

    def __hash__(self) -> int:
        return self.id

    @cached_property
    def type(self) -> TensorType:
        return TensorType(*(getattr(self, each.name) for each in fields(TensorType)))
