"""One kernel launch as data, and the bytes of its arguments. The structs mirror those in cl/clops.h."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from clgpu_ops.tensors.layout import PLAIN, strides
from clgpu_ops.tensors.shapes import ceil_div, round_up
from clgpu_ops.tensors.types import Tensor, TensorType
from clgpu_ops.tensors.worksize import Size3, cpu_group, gpu_group, grid_axes, size3, texel_grid

# An int, a float, or a struct or vector of them.
Scalar = int | float | tuple[int | float, ...]

_CPU_RUN = 256


@dataclass(frozen=True, eq=False)
class Launch:
    """A call of `kernel`, from the file of that name in cl/. Its arguments are `tensors`, `tables`, `scalars`."""

    kernel: str
    tensors: Mapping[str, Tensor]
    grid: Size3
    gpu_group: Size3
    scalars: tuple[Scalar, ...] = ()
    defines: Mapping[str, int | str] = field(default_factory=dict)
    # Small arrays of indexes or weights, passed as buffers.
    tables: tuple[Any, ...] = ()
    # "shared": `grid` counts work-groups, which may have any size. "fixed": the same, but only `gpu_group` works.
    groups: Literal["free", "shared", "fixed"] = "free"
    # The kind of device on which this is the default, if not any. Every variant is right on every device.
    suits: Literal["gpu", "cpu", "any"] = "any"
    # Other ways to do the same work. The first that suits the device is the default, and the tuner tries all.
    others: tuple["Launch", ...] = ()
    # What tells it from its other variants, and the name under which it is reported if not the kernel's.
    tag: str = ""
    label: str | None = None

    @property
    def variants(self) -> tuple["Launch", ...]:
        return self, *self.others

    @property
    def variant_name(self) -> str:
        return f"{self.kernel} {self.tag}".strip()

    def global_size(self, group: Size3) -> Size3:
        if self.groups != "free":
            return size3([count * size for count, size in zip(self.grid, group, strict=True)])
        return size3([round_up(count, size) for count, size in zip(self.grid, group, strict=True)])

    @property
    def cpu_group(self) -> Size3:
        if self.suits == "cpu":
            return self.gpu_group
        return {"free": cpu_group(self.grid), "shared": (1, 1, 1), "fixed": self.gpu_group}[self.groups]

    @property
    def build_options(self) -> tuple[str, ...]:
        defines = dict(self.defines)
        for name, spec in self.tensors.items():
            defines[f"{name}_STORAGE"] = PLAIN if spec.format == PLAIN else spec.mem
            defines[f"{name}_HALF"] = int(spec.precision == "fp16")
        return tuple(f"-D{name}={value}" for name, value in sorted(defines.items()))


def first_of(*launches: Launch) -> Launch:
    """The first, with the rest as its other variants."""
    first, *others = (variant for launch in launches for variant in launch.variants)
    return replace(first, others=tuple(replace(other, others=()) for other in others))


def per_texel(kernel: str, owner: TensorType, tensors: Mapping[str, Tensor], *scalars: Scalar, **more: Any) -> Launch:
    """A launch with one work-item for each texel of `owner`, for `owns`."""
    grid = texel_grid(owner)
    return Launch(kernel, tensors, grid, gpu_group(owner, grid), scalars, **more)


def per_pair(kernel: str, owner: TensorType, tensors: Mapping[str, Tensor], *scalars: Scalar, **more: Any) -> Launch:
    """A launch with one work-item for every two texels of `owner`, for `owns_pair`."""
    x, y, z = texel_grid(owner)
    grid = x, y, ceil_div(z, 2)
    return Launch(kernel, tensors, grid, gpu_group(owner, grid), scalars, **more)


def per_run(
    kernel: str, owner: TensorType, tensors: Mapping[str, Tensor], *scalars: Scalar, **defines: int | str
) -> Launch:
    """A launch for `FOR_OWNED`."""
    single = per_texel(kernel, owner, tensors, *scalars, defines={**defines, "RUN": 1}, suits="gpu")
    grid = ceil_div(single.grid[0], _CPU_RUN), *single.grid[1:]
    runs = replace(
        single, grid=grid, gpu_group=cpu_group(grid, 64), defines={**defines, "RUN": _CPU_RUN}, suits="cpu", tag="runs"
    )
    return first_of(single, runs)


def convert(source: Tensor, target: Tensor) -> Launch:
    """Copy a tensor into another format, storage or precision. Both have the same sizes of n, c, h and w."""
    packed = source if target.format == PLAIN else target
    tensors, owner = {"x": source, "out": target}, "x" if packed is source else "out"
    singly = per_run("convert", packed, tensors, OWNER=owner)
    # A plain buffer that is touched element by element wants longer rows than an image does.
    if any(t.format == PLAIN and (t.axes[-1] != "c" or t.extents["c"] % 4) for t in (source, target)):
        return replace(singly, gpu_group=gpu_group(packed, singly.grid, 32))
    if packed.precision != "fp16":
        return singly
    pairs = per_pair("convert", packed, tensors, defines={"OWNER": owner, "PAIR": 1}, suits="gpu", tag="pairs")
    return first_of(pairs, singly)


def reshape(source: Tensor, target: Tensor) -> Launch:
    """Copy the elements, in their file's order, into any tensor of the same size."""
    if source.same_elements(target):
        return convert(source, target)
    steps = [strides(spec.axes, spec.extents) for spec in (source, target)]
    channels = source.extents["c"], target.extents["c"]
    # Channels that lie next to each other stay together in fours.
    whole = steps[0]["c"] == steps[1]["c"] and (channels[0] == channels[1] or channels[0] % 4 == channels[1] % 4 == 0)
    sizes = (divisor(source.extents[axis]) for axis in source.axes[1:])
    scalars = tuple(steps[1][axis] for axis in "nchw"), *sizes
    order = {f"AXIS{index}": axis.replace("c", "s") for index, axis in enumerate(source.axes)}
    return per_pair("reshape", target, {"x": source, "out": target}, *scalars, defines={**order, "WHOLE": int(whole)})


def fill(out: Tensor, value: float) -> Launch:
    return per_texel("fill", out, {"out": out}, value)


def divisor(value: int) -> tuple[int, int, int]:
    """A `Divisor`: with these, a multiplication and a shift divide any number below 2^31 by `value`."""
    shift = (value - 1).bit_length()
    return value, ((1 << 32) * ((1 << shift) - value)) // value + 1, shift


def tensor_struct(spec: TensorType) -> tuple[int, ...]:
    """The `Tensor` that tells a kernel the shape and layout of `spec`."""
    extents, layout, axes = spec.extents, spec.layout, grid_axes(spec)
    down: dict[str, int] = {}
    if spec.format == PLAIN:
        across = strides(layout.across, {**extents, "s": extents["c"]})
    elif spec.mem == "buffer":
        across = strides(layout.down + layout.across, extents)
    else:
        across, down = strides(layout.across, extents), strides(layout.down, extents)
    moves = {axis: extents[size] > 1 for axis, size in zip("nshw", "nchw", strict=True)}
    return (
        *(extents[axis] for axis in "nchw"),
        *(across.get(axis, 0) * moves[axis] for axis in "nshw"),
        *(down.get(axis, 0) * moves[axis] for axis in "nshw"),
        *(axes.index(axis) for axis in "nshw"),
        *texel_grid(spec),
        *divisor(extents[axes[2]]),
    )


def scalar_bytes(value: Scalar) -> bytes:
    words = value if isinstance(value, tuple) else (value,)
    form = "".join("f" if isinstance(word, float) else "I" for word in words)
    return struct.pack(f"={form}", *(word if isinstance(word, float) else word & 0xFFFFFFFF for word in words))
