"""Settles a launch's variant, work-group and global size for one device."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from clgpu_ops.device.base import KernelInfo
from clgpu_ops.errors import DeviceError, InputError, keyword
from clgpu_ops.plan.launch import Launch
from clgpu_ops.plan.limits import Limits
from clgpu_ops.tensors.shapes import Shape, round_up, show_bytes, show_ints
from clgpu_ops.tensors.worksize import cpu_group, dividing_group, fit_group, size3


class SizedLaunch(NamedTuple):
    launch: Launch
    global_size: Shape
    local_size: Shape | None  # None leaves it to the driver.


class LocalMemoryError(DeviceError):
    """A built-in kernel has more local memory than the device."""


def preferred_variants(launch: Launch, limits: Limits) -> Iterator[Launch]:
    """The variants that may be the default on this device, best first."""
    kind = "cpu" if limits.device.type == "cpu" else "gpu"
    return (each for each in launch.variants() if each.suits in (kind, "any") and is_allowed(each, limits))


def is_allowed(launch: Launch, limits: Limits) -> bool:
    """False for a variant whose fixed work-group is too large, or not the one demanded."""
    group = launch.group or ()
    return launch.sizing != "fixed" or (prod(group) <= limits.most_items() and launch.local in (None, group))


def default_group(launch: Launch, limits: Limits, most: int) -> Shape | None:
    """The work-group of up to `most` items that suits the kind of device, or None for the driver's choice."""
    group, sizes = launch.group, limits.device.max_work_items
    if group is None:
        # The driver knows nothing of a limit that the user lowered.
        return dividing_group(launch.grid, most, sizes) if limits.max_work_group else None
    if launch.sizing == "fixed":
        return group
    if limits.device.type == "cpu" and launch.suits != "cpu":
        group = (1, 1, 1) if launch.sizing == "groups" else cpu_group(launch.grid)
    return fit_group(group, most, sizes)


def size_launch(launch: Launch, kernel: KernelInfo, limits: Limits) -> SizedLaunch:
    """Raises a `ClopsError` if the built kernel cannot have the work-group that it needs or is given."""
    # A user's kernel has been held to this as it was bound, with its arguments.
    if launch.program.kind == "source" and kernel.local_bytes > limits.device.local_memory:
        raise LocalMemoryError(
            f"kernel {launch.entry} needs {show_bytes(kernel.local_bytes)} of local memory, and {limits.device.name} "
            f"has {show_bytes(limits.device.local_memory)}. Choose another {keyword('device')}."
        )
    most, sizes, rank = limits.most_items(kernel.max_group), limits.device.max_work_items, len(launch.grid)
    required = tuple(kernel.required_group) if any(kernel.required_group) else None
    local = launch.local or (required[:rank] if required else default_group(launch, limits, most))
    if local is None:
        return SizedLaunch(launch, launch.grid, None)
    counts_groups, axes = launch.sizing in ("groups", "fixed"), zip(launch.grid, local, strict=True)
    total = tuple(count * size if counts_groups else round_up(count, size) for count, size in axes)
    if required and size3(local) != required:
        raise InputError(
            f"kernel {launch.entry} requires a local size of {show_ints(required)}, not {show_ints(local)}."
        )
    if launch.sizing == "exact" and total != launch.grid:
        given = keyword(local=local) if launch.local else f"the local size {show_ints(local)}, which it requires,"
        raise InputError(
            f"{given} does not divide the global size {show_ints(launch.grid)} of kernel {launch.entry}. If that has "
            f"a bounds guard, add {keyword(round_global=True)} to launch {show_ints(total)}."
        )
    if fit_group(local, most, sizes) != size3(local):
        raise DeviceError(
            f"{keyword(local=local)} is {prod(local)} work-items, and kernel {launch.entry} takes at most {most} "
            f"here, and {show_ints(sizes)} along the axes. Use a smaller size."
        )
    return SizedLaunch(launch, total, local)
