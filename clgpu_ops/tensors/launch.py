"""One kernel launch as data, and the bytes of its arguments. The structs mirror those in cl/clops.h."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from clgpu_ops.tensors.layout import PLAIN, Spec, strides
from clgpu_ops.tensors.shapes import ceil_div, round_up
from clgpu_ops.tensors.worksize import Size3, cpu_group, gpu_group, grid_axes, size3, texel_grid

# An int, a float, or a struct of ints.
Scalar = int | float | tuple[int, ...]


@dataclass(frozen=True)
class Launch:
    """A call of `kernel`, from the file of that name in cl/. Its arguments are `tensors`, then `scalars`."""

    kernel: str
    tensors: Mapping[str, Spec]
    grid: Size3
    gpu_group: Size3
    scalars: tuple[Scalar, ...] = ()
    defines: Mapping[str, int | str] = field(default_factory=dict)
    # Whether `grid` counts work-groups, each of which shares one piece of work among its items.
    cooperative: bool = False

    def global_size(self, group: Size3) -> Size3:
        if self.cooperative:
            return size3([count * size for count, size in zip(self.grid, group, strict=True)])
        return size3([round_up(count, size) for count, size in zip(self.grid, group, strict=True)])

    @property
    def cpu_group(self) -> Size3:
        return (1, 1, 1) if self.cooperative else cpu_group(self.grid)

    @property
    def build_options(self) -> tuple[str, ...]:
        defines = dict(self.defines)
        for name, spec in self.tensors.items():
            defines[f"{name}_STORAGE"] = PLAIN if spec.format == PLAIN else spec.mem
            defines[f"{name}_HALF"] = int(spec.precision == "fp16")
        return tuple(f"-D{name}={value}" for name, value in sorted(defines.items()))


def per_texel(kernel: str, owner: Spec, tensors: Mapping[str, Spec], *scalars: Scalar) -> Launch:
    """A launch with one work-item for each texel of `owner`."""
    grid = texel_grid(owner)
    return Launch(kernel, tensors, grid, gpu_group(owner, grid), scalars)


def per_pair(kernel: str, owner: Spec, tensors: Mapping[str, Spec], *scalars: Scalar) -> Launch:
    """A launch with one work-item for every two texels of `owner`, for `owns_pair`."""
    x, y, z = texel_grid(owner)
    grid = x, y, ceil_div(z, 2)
    return Launch(kernel, tensors, grid, gpu_group(owner, grid), scalars)


def convert(source: Spec, target: Spec) -> Launch:
    """Copy a tensor into another format, storage or precision."""
    packed = source if target.format == PLAIN else target
    launch = per_texel("convert", packed, {"x": source, "out": target})
    return replace(launch, defines={"OWNER": "x" if packed is source else "out"})


def divisor(value: int) -> tuple[int, int, int]:
    """A `Divisor`: with these, a multiplication and a shift divide any number below 2^31 by `value`."""
    shift = (value - 1).bit_length()
    return value, ((1 << 32) * ((1 << shift) - value)) // value + 1, shift


def tensor_struct(spec: Spec) -> tuple[int, ...]:
    """The `Tensor` that tells a kernel the shape and layout of `spec`."""
    extents, layout, axes = spec.extents, spec.layout, grid_axes(spec)
    down: dict[str, int] = {}
    if spec.format == PLAIN:
        across = strides(layout.across, {**extents, "s": extents["c"]})
    elif spec.mem == "buffer":
        across = strides(layout.down + layout.across, extents)
    else:
        across, down = strides(layout.across, extents), strides(layout.down, extents)
    return (
        *(extents[axis] for axis in "nchw"),
        *(across.get(axis, 0) for axis in "nshw"),
        *(down.get(axis, 0) for axis in "nshw"),
        *(axes.index(axis) for axis in "nshw"),
        *texel_grid(spec),
        *divisor(extents[axes[2]]),
    )


def scalar_bytes(value: Scalar) -> bytes:
    if isinstance(value, float):
        return struct.pack("=f", value)
    words = value if isinstance(value, tuple) else (value,)
    return struct.pack(f"={len(words)}I", *(word & 0xFFFFFFFF for word in words))
