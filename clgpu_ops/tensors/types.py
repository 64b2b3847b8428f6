"""`TensorType` says how a tensor is stored on a device. A `Tensor` is one piece of memory with such a type."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import count
from math import prod

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.arrays import np
from clgpu_ops.tensors.layout import (
    DTYPES,
    FILTER_LAYOUTS,
    LAYOUTS,
    PLAIN,
    Layout,
    Order,
    Precision,
    Storage,
    axis_names,
    strides,
)
from clgpu_ops.tensors.shapes import Shape, ceil_div, round_up, show_shape, with_rank


@dataclass(frozen=True)
class TensorType:
    """A shape, an element type and a layout. Types are compared by value."""

    shape: Shape
    order: Order = "nchw"
    format: str = "nhc4w4"
    dtype: str = "float32"
    mem: Storage = "image"
    # The shape that is laid out, where an operator wants another than the tensor's own, such as 1xCx1x1 for a bias.
    view: Shape | None = None
    filter: bool = False  # Set on the plain buffer that a filter is packed from.
    widened: bool = False  # Halves are stored as floats, for a kernel whose half arithmetic is emulated.
    guarded: bool = False  # The buffer has guard regions on both sides, which show a write past its ends.
    dirty_lanes: bool = False  # Unused lanes may hold anything, as after a user's kernel. Otherwise they are zero.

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
    def stored_dtype(self) -> str:
        return "float32" if self.widened else self.dtype

    @property
    def precision(self) -> Precision:
        return "fp16" if self.stored_dtype == "float16" else "fp32"

    @property
    def stored_shape(self) -> Shape:
        """The shape of the values in device memory: rows of texels, or one flat run for a plain buffer."""
        return (self.size,) if self.format == PLAIN else (*self.image[::-1], 4)

    @property
    def nbytes(self) -> int:
        """Bytes on the device, unused lanes included."""
        return prod(self.stored_shape) * np.dtype(self.stored_dtype).itemsize

    @property
    def has_unused_lanes(self) -> bool:
        return prod(self.stored_shape) > self.size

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

    @property
    def type(self) -> "TensorType":
        return self

    def as_plain(self) -> "TensorType":
        return replace(self.type, format=PLAIN, mem="buffer", filter=self.axes == "cnhw")

    def resized(self, **sizes: int) -> "TensorType":
        """A type of rank 4 like this one, with other sizes for some of n, c, h and w."""
        return replace(self.type, shape=tuple({**self.extents, **sizes}[axis] for axis in self.axes), view=None)

    def scratch(self, **sizes: int) -> "TensorType":
        """As `resized`, for an intermediate result: a buffer, which has no image's limits, in fp32."""
        return replace(self.resized(**sizes), dtype="float32", mem="buffer")

    def same_elements(self, other: "TensorType") -> bool:
        """Whether each position means the same element in both."""
        return (self.axes, self.extents) == (other.axes, other.extents)

    def same_bytes(self, other: "TensorType") -> bool:
        """Whether memory of this type can be read as the other with no conversion."""
        mine, theirs = ((each.format, each.dtype, each.widened, each.mem) for each in (self, other))
        return mine == theirs and self.same_elements(other)

    def converts_to(self, other: "TensorType") -> bool:
        """Whether a tensor of this type can become one of the other without leaving the device."""
        floats = all(each.dtype in DTYPES.values() and each.format != "paddle-nblock" for each in (self, other))
        return (floats or self.same_bytes(other)) and not (self.widened or other.widened)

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
