"""Finds the platforms and devices, and picks one."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast

from clgpu_ops.device.base import CHANNEL_ORDERS, CHANNEL_TYPES, IMAGE_TYPES, DeviceInfo
from clgpu_ops.device.driver import cl, starting_drivers
from clgpu_ops.device.obstacles import no_device_advice, obstacle
from clgpu_ops.errors import DeviceError
from clgpu_ops.tensors.worksize import size3

_TYPES = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU, "accelerator": cl.device_type.ACCELERATOR}
_driver_devices: dict[tuple[int, int], cl.Device] = {}


@dataclass(frozen=True)
class Platform:
    index: int
    name: str
    version: str
    devices: tuple[DeviceInfo, ...]
    problem: str | None = None


@cache
def platforms() -> tuple[Platform, ...]:
    """Every platform, once. One that is empty or broken is listed with its problem."""
    with starting_drivers():
        try:
            handles = cl.get_platforms()
        except cl.Error:
            handles = []
        # Two files that name one driver give the same handle twice.
        return tuple(_platform(i, handle) for i, handle in enumerate(dict.fromkeys(handles)))


def _platform(index: int, handle: cl.Platform) -> Platform:
    name = version = "unknown"
    try:
        name, version = handle.name.strip(), " ".join(handle.version.split())
        devices = tuple(_device(index, i, device) for i, device in enumerate(handle.get_devices()))
    except cl.Error as error:
        return Platform(index, name, version, (), f"{error}. Reinstall or remove this driver.")
    return Platform(index, name, version, devices, None if devices else "it has no devices.")


def _device(platform_index: int, index: int, handle: cl.Device) -> DeviceInfo:
    kind = next((name for name, bit in _TYPES.items() if handle.type & bit), "other")
    _driver_devices[platform_index, index], languages = handle, ""
    with suppress(cl.Error):  # Older drivers do not know the question.
        languages = str(handle.il_version)
    extensions = handle.extensions.split()
    with suppress(cl.Error, AttributeError):
        extensions += [feature.name for feature in cast(Any, handle).opencl_c_features]
    return DeviceInfo(
        platform_index=platform_index,
        index=index,
        name=handle.name.strip(),
        platform=handle.platform.name.strip(),
        platform_version=handle.platform.version,
        type=kind,
        driver=handle.driver_version.strip(),
        version=handle.version.strip(),
        compute_units=handle.max_compute_units,
        global_memory=handle.global_mem_size,
        local_memory=handle.local_mem_size,
        constant_memory=handle.max_constant_buffer_size,
        max_allocation=handle.max_mem_alloc_size,
        shares_host_memory=kind == "cpu" or bool(handle.host_unified_memory),
        # NVIDIA reports its first-level cache. The second has about this much for each compute unit.
        cache_size=max(handle.global_mem_cache_size, (kind == "gpu") * handle.max_compute_units * 384 * 1024),
        max_image=(handle.image2d_max_width, handle.image2d_max_height) if handle.image_support else None,
        max_work_group=handle.max_work_group_size,
        max_work_items=size3(handle.max_work_item_sizes),
        address_bits=handle.address_bits,
        extensions=tuple(dict.fromkeys(extensions)),
        spirv="SPIR-V" in languages,
        problem=obstacle(handle),
        max_image_sizes=_max_image_sizes(handle) if handle.image_support else {},
    )


def _max_image_sizes(handle: cl.Device) -> dict[str, tuple[int, ...]]:
    flat = handle.image2d_max_width, handle.image2d_max_height
    sizes: dict[str, tuple[int, ...]] = {
        "image2d_t": flat,
        "image3d_t": (handle.image3d_max_width, handle.image3d_max_height, handle.image3d_max_depth),
    }
    with suppress(cl.Error):  # OpenCL 1.1 has no others.
        sizes["image2d_array_t"] = *flat, handle.image_max_array_size
        sizes["image1d_buffer_t"], sizes["image1d_t"] = (handle.image_max_buffer_size,), flat[:1]
    return {type: size for type, size in sorted(sizes.items()) if all(size)}


def image_formats(context: cl.Context, info: DeviceInfo) -> dict[str, list[str]]:
    """For each type of image, those of the driver's formats that clops can bind."""
    names = {
        (order, channel_type): f"{channels} {dtype}"
        for channels, order in CHANNEL_ORDERS.items()
        for dtype, channel_type in CHANNEL_TYPES.items()
    }
    found: dict[str, list[str]] = {type: [] for type in info.max_image_sizes}
    for type in found:
        code: Any = IMAGE_TYPES[type]
        with suppress(cl.Error):
            listed = cl.get_supported_image_formats(context, access_flags(info, code), code)
            pairs = {(int(each.channel_order), int(each.channel_data_type)) for each in listed}
            found[type] = [name for pair, name in names.items() if pair in pairs]
    return found


def access_flags(info: DeviceInfo, image_type: int) -> Any:
    """The flags with which clops makes that type of image."""
    is_read_only = image_type == IMAGE_TYPES["image3d_t"] and not info.writes_3d_images
    return cl.mem_flags.READ_ONLY if is_read_only else cl.mem_flags.READ_WRITE


def driver_device(info: DeviceInfo) -> cl.Device:
    return _driver_devices[info.platform_index, info.index]


_Named = TypeVar("_Named", Platform, DeviceInfo)


def _matching(items: Sequence[_Named], wanted: str | int | None, noun: str) -> list[_Named]:
    """The items that `wanted` names: by index, by part of a name, or a device by its type."""
    text = "" if wanted is None else str(wanted).strip().lower()
    if text.isdecimal() and len(text) <= 2:  # "4090" is part of a name.
        found = [item for item in items if item.index == int(text)]
    elif text in _TYPES and noun == "device":
        found = [item for item in items if isinstance(item, DeviceInfo) and item.type == text]
    else:
        found = [item for item in items if text in _search_text(item)]
    if not found:
        listed = ", ".join(f"{item.index} ({item.name})" for item in items) or "none"
        raise DeviceError(f"no {noun} matches {str(wanted)!r}; there is {listed}. See 'clops devices'.")
    return found


def _search_text(item: Platform | DeviceInfo) -> str:
    # PoCL's short name stands only in its version.
    return (f"{item.name} {item.version}" if isinstance(item, Platform) else item.name).lower()


def select(platform: str | int | None = None, device: str | int | None = None) -> DeviceInfo:
    """The best working device among those that match: a GPU, else a CPU, else any."""
    platform = os.environ.get("CLOPS_PLATFORM") if platform is None else platform
    device = os.environ.get("CLOPS_DEVICE") if device is None else device
    if not any(found.devices for found in platforms()):
        raise DeviceError(f"no OpenCL device found. {no_device_advice()}")
    chosen = _matching(platforms(), platform, "platform")
    devices = [found for each in chosen for found in each.devices]
    if not devices:
        raise DeviceError(f"platform {chosen[0].name} cannot be used: {chosen[0].problem} See 'clops devices'.")
    best = min(
        _matching(devices, device, "device"),
        key=lambda found: (found.problem is not None, found.type != "gpu", found.type != "cpu"),
    )
    if best.problem:
        raise DeviceError(f"{best.name} cannot be used: {best.problem}")
    return best
