"""Makes the launches of the kernels in cl/. The structs here mirror those in cl/clops.h."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from clgpu_ops.device.base import Program
from clgpu_ops.ops.sources import kernel_source
from clgpu_ops.plan.launch import Argument, Launch, Scalar, first_of
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import PLAIN, strides
from clgpu_ops.tensors.shapes import ceil_div
from clgpu_ops.tensors.types import Tensor, TensorType
from clgpu_ops.tensors.worksize import Size3, cpu_group, gpu_group, grid_axes, texel_grid

Named = Mapping[str, Tensor]  # By their names in the kernel.
Defines = dict[str, int | str]  # Macros for the compiler.

_CPU_RUN = 256


def launch(
    kernel: str,
    tensors: Named,
    grid: Size3,
    group: Size3,
    *scalars: Scalar,
    defines: Mapping[str, int | str] | None = None,
    tables: Sequence[Array] = (),
    tag: str = "",
    label: str | None = None,
    **more: Any,
) -> Launch:
    """A call of `kernel`, which writes the tensor named "out". `more` are further fields of `Launch`.

    Its arguments are each tensor with its struct, then the int32 `tables`, then `scalars`. `tag` tells it from
    the kernel's other variants.
    """
    macros, arguments = dict(defines or {}), list[Argument]()
    for name, tensor in tensors.items():
        macros[f"{name}_STORAGE"] = PLAIN if tensor.format == PLAIN else tensor.mem
        macros[f"{name}_HALF"] = int(tensor.precision == "fp16")
        arguments += tensor, tensor_struct(tensor.type)
    # Without -w, PoCL counts its warnings on standard error.
    options = *(f"-D{name}={value}" for name, value in sorted(macros.items())), "-w"
    constants = {TensorType((each.size,), format=PLAIN, dtype="int32", mem="buffer").new(): each for each in tables}
    return Launch(
        program=Program("source", kernel_source(kernel), options),
        entry=kernel,
        arguments=(*arguments, *constants, *scalars),
        outputs=(tensors["out"],),
        label=label or kernel,
        grid=grid,
        group=group,
        constants=constants,
        variant=f"{kernel} {tag}".strip(),
        **more,
    )


def per_texel(kernel: str, owner: TensorType, tensors: Named, *scalars: Scalar, **more: Any) -> Launch:
    """A launch with one work-item for each texel of `owner`. The kernel finds its texel with `owns`."""
    grid = texel_grid(owner)
    return launch(kernel, tensors, grid, gpu_group(owner, grid), *scalars, **more)


def per_pair(kernel: str, owner: TensorType, tensors: Named, *scalars: Scalar, **more: Any) -> Launch:
    """A launch with one work-item for every two texels of `owner`. The kernel finds them with `owns_pair`."""
    x, y, z = texel_grid(owner)
    grid = x, y, ceil_div(z, 2)
    return launch(kernel, tensors, grid, gpu_group(owner, grid), *scalars, **more)


def per_run(kernel: str, owner: TensorType, tensors: Named, *scalars: Scalar, **defines: int | str) -> Launch:
    """A launch of a kernel that uses `FOR_OWNED`: a work-item has one texel on a GPU, and a run of them on a CPU."""
    single = per_texel(kernel, owner, tensors, *scalars, defines={**defines, "RUN": 1}, suits="gpu")
    return first_of(single, per_cpu_run(kernel, owner, tensors, *scalars, **defines))


def per_cpu_run(kernel: str, owner: TensorType, tensors: Named, *scalars: Scalar, **defines: int | str) -> Launch:
    """A launch for a CPU, where a work-item has RUN neighbouring texels of `owner`."""
    x, y, z = texel_grid(owner)
    grid, defines["RUN"] = (ceil_div(x, _CPU_RUN), y, z), _CPU_RUN
    return launch(kernel, tensors, grid, cpu_group(grid, 64), *scalars, defines=defines, suits="cpu", tag="runs")


def convert(source: Tensor, target: Tensor) -> Launch:
    """Copy a tensor into another format, storage or precision. Both have the same sizes of n, c, h and w."""
    packed = source if target.format == PLAIN else target
    tensors, owner = {"x": source, "out": target}, "x" if packed is source else "out"
    singly = per_run("convert", packed, tensors, OWNER=owner)
    # A plain buffer that is touched element by element wants longer rows than an image does.
    if any(t.format == PLAIN and (t.axes[-1] != "c" or t.extents["c"] % 4) for t in (source, target)):
        return replace(singly, group=gpu_group(packed, singly.grid, 32))
    if packed.precision != "fp16":
        return singly
    pairs = per_pair("convert", packed, tensors, defines={"OWNER": owner, "PAIR": 1}, suits="gpu", tag="pairs")
    return first_of(pairs, singly)


def reshape(source: Tensor, target: Tensor) -> Launch:
    """Copy the elements, in their file's order, into any tensor of the same size."""
    if source.same_elements(target):
        return convert(source, target)
    steps = [strides(tensor.axes, tensor.extents) for tensor in (source, target)]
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


@lru_cache(maxsize=1024)
def tensor_struct(tensor: TensorType) -> tuple[int, ...]:
    """The `Tensor` that tells a kernel the shape and layout of `tensor`."""
    extents, layout, axes = tensor.extents, tensor.layout, grid_axes(tensor)
    down: dict[str, int] = {}
    if tensor.format == PLAIN:
        across = strides(layout.across, {**extents, "s": extents["c"]})
    elif tensor.mem == "buffer":
        across = strides(layout.down + layout.across, extents)
    else:
        across, down = strides(layout.across, extents), strides(layout.down, extents)
    moves = {axis: extents[size] > 1 for axis, size in zip("nshw", "nchw", strict=True)}
    return (
        *(extents[axis] for axis in "nchw"),
        *(across.get(axis, 0) * moves[axis] for axis in "nshw"),
        *(down.get(axis, 0) * moves[axis] for axis in "nshw"),
        *(axes.index(axis) for axis in "nshw"),
        *texel_grid(tensor),
        *divisor(extents[axes[2]]),
    )
