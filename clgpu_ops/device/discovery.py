"""Finds this machine's platforms and devices."""

import os
from contextlib import suppress
from functools import cache
from typing import Any

from clgpu_ops.device.base import IMAGE_TYPES, DeviceInfo
from clgpu_ops.device.description import access_flags, describe_device, format_names
from clgpu_ops.device.driver import cl, starting_drivers
from clgpu_ops.device.obstacles import no_device_advice, obstacle
from clgpu_ops.device.selection import Platform, choose
from clgpu_ops.errors import DeviceError

_driver_devices: dict[tuple[int, int], cl.Device] = {}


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
    _driver_devices[platform_index, index] = handle
    return describe_device(platform_index, index, handle, cl.Error, obstacle(handle), os.environ)


def image_formats(context: cl.Context, info: DeviceInfo) -> dict[str, list[str]]:
    """For each type of image, those of the driver's formats that clops can bind."""
    found: dict[str, list[str]] = {type: [] for type in info.max_image_sizes}
    for type in found:
        code: Any = IMAGE_TYPES[type]
        with suppress(cl.Error):
            listed = cl.get_supported_image_formats(context, access_flags(info, code), code)
            found[type] = format_names({(int(each.channel_order), int(each.channel_data_type)) for each in listed})
    return found


def driver_device(info: DeviceInfo) -> cl.Device:
    return _driver_devices[info.platform_index, info.index]


def select(platform: str | int | None = None, device: str | int | None = None) -> DeviceInfo:
    """The best device of this machine among those that match."""
    platform = os.environ.get("CLOPS_PLATFORM") if platform is None else platform
    device = os.environ.get("CLOPS_DEVICE") if device is None else device
    if not any(found.devices for found in platforms()):
        raise DeviceError(f"no OpenCL device found. {no_device_advice()}")
    return choose(platforms(), platform, device)
