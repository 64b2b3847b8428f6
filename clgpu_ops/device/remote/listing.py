"""Reads a worker's greeting: the agent's version, and the raw answers of the driver that it has found."""

import os
import struct
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

from clgpu_ops.device import protocol
from clgpu_ops.device.base import DeviceInfo
from clgpu_ops.device.description import describe_device, stated_obstacle
from clgpu_ops.device.protocol import Frame
from clgpu_ops.device.remote.libraries import no_library
from clgpu_ops.device.selection import Platform
from clgpu_ops.errors import LinkFailure

# What a blob is, unless it answers one of the questions below.
_TRIED, _REASON, _PLATFORM, _DEVICE, _VARIABLE = range(1, 6)
_NAME_VERSION = struct.Struct("<I64s")  # OpenCL's cl_name_version.


def text_in(data: bytes) -> str:
    """A C string."""
    return bytes(data).partition(b"\0")[0].decode(errors="replace")


def _number(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _sizes(data: bytes) -> list[int]:
    return [_number(data[start : start + 8]) for start in range(0, len(data), 8)]


def _features(data: bytes) -> list[SimpleNamespace]:
    whole = data[: len(data) - len(data) % _NAME_VERSION.size]
    return [SimpleNamespace(name=text_in(name)) for _, name in _NAME_VERSION.iter_unpack(whole)]


# The questions that agent/loader.c asks, each with pyopencl's name for the answer and the way to read it.
_QUESTIONS: dict[int, tuple[str, Callable[[bytes], Any]]] = {
    0x0901: ("version", text_in),
    0x0902: ("name", text_in),
    0x1000: ("type", _number),
    0x1002: ("max_compute_units", _number),
    0x1004: ("max_work_group_size", _number),
    0x1005: ("max_work_item_sizes", _sizes),
    0x100D: ("address_bits", _number),
    0x1010: ("max_mem_alloc_size", _number),
    0x1011: ("image2d_max_width", _number),
    0x1012: ("image2d_max_height", _number),
    0x1013: ("image3d_max_width", _number),
    0x1014: ("image3d_max_height", _number),
    0x1015: ("image3d_max_depth", _number),
    0x1016: ("image_support", _number),
    0x101E: ("global_mem_cache_size", _number),
    0x101F: ("global_mem_size", _number),
    0x1020: ("max_constant_buffer_size", _number),
    0x1023: ("local_mem_size", _number),
    0x1027: ("available", _number),
    0x1028: ("compiler_available", _number),
    0x102B: ("name", text_in),
    0x102D: ("driver_version", text_in),
    0x102F: ("version", text_in),
    0x1030: ("extensions", text_in),
    0x1035: ("host_unified_memory", _number),
    0x1040: ("image_max_buffer_size", _number),
    0x1041: ("image_max_array_size", _number),
    0x105B: ("il_version", text_in),
    0x106F: ("opencl_c_features", _features),
}


class Listing(NamedTuple):
    platforms: tuple[Platform, ...]
    environment: dict[str, str]  # The agent's.


def read_greeting(greeting: Frame, remote: str) -> Listing:
    version, *kinds = greeting.numbers
    if version != protocol.VERSION:
        raise LinkFailure(f"the agent on {remote} has version {version}, not {protocol.VERSION}. Reinstall clops.")
    texts: dict[int, list[str]] = {_TRIED: [], _REASON: [], _VARIABLE: []}
    found: list[SimpleNamespace] = []
    facts = SimpleNamespace()  # Of the platform or device that the answers are about.
    for kind, blob in zip(kinds, greeting.blobs, strict=False):
        if kind in texts:
            texts[kind].append(os.fsdecode(bytes(blob)))
        elif kind == _PLATFORM:
            found.append(facts := SimpleNamespace(name="unknown", version="unknown", devices=[]))
        elif kind == _DEVICE and found:
            found[-1].devices.append(facts := SimpleNamespace(platform=found[-1]))
        elif kind in _QUESTIONS:
            name, read = _QUESTIONS[kind]
            setattr(facts, name, read(blob))
    if not found:
        raise LinkFailure(no_library(remote, dict(zip(texts[_TRIED], texts[_REASON], strict=False))))
    environment = dict(each.partition("=")[::2] for each in texts[_VARIABLE])
    return Listing(tuple(_platform(index, each, remote, environment) for index, each in enumerate(found)), environment)


def _platform(index: int, facts: SimpleNamespace, remote: str, environment: dict[str, str]) -> Platform:
    def device(place: int, its: SimpleNamespace) -> DeviceInfo:
        info = describe_device(index, place, its, AttributeError, stated_obstacle(its), environment)
        return replace(info, remote=remote)

    name, version = facts.name.strip(), " ".join(facts.version.split())
    try:
        devices = tuple(device(place, each) for place, each in enumerate(facts.devices))
    except AttributeError as error:
        return Platform(index, name, version, (), f"it does not give a device's {error.name}. Update this driver.")
    return Platform(index, name, version, devices, None if devices else "it has no devices.")
