"""Picks a device from a machine's platforms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from clgpu_ops.device.base import DeviceInfo
from clgpu_ops.device.description import DEVICE_TYPES
from clgpu_ops.errors import DeviceError


@dataclass(frozen=True)
class Platform:
    index: int
    name: str
    version: str
    devices: tuple[DeviceInfo, ...]
    problem: str | None = None


_Named = TypeVar("_Named", Platform, DeviceInfo)


def _matching(items: Sequence[_Named], wanted: str | int | None, noun: str, advice: str) -> list[_Named]:
    """The items that `wanted` names: by index, by part of a name, or a device by its type."""
    text = "" if wanted is None else str(wanted).strip().lower()
    if text.isdecimal() and len(text) <= 2:  # "4090" is part of a name.
        found = [item for item in items if item.index == int(text)]
    elif text in DEVICE_TYPES and noun == "device":
        found = [item for item in items if isinstance(item, DeviceInfo) and item.type == text]
    else:
        found = [item for item in items if text in _search_text(item)]
    if not found:
        listed = ", ".join(f"{item.index} ({item.name})" for item in items) or "none"
        raise DeviceError(f"no {noun} matches {str(wanted)!r}; there is {listed}. {advice}")
    return found


def _search_text(item: Platform | DeviceInfo) -> str:
    # PoCL's short name stands only in its version.
    return (f"{item.name} {item.version}" if isinstance(item, Platform) else item.name).lower()


def choose(platforms: Sequence[Platform], platform: str | int | None, device: str | int | None) -> DeviceInfo:
    """The best working device among those that match: a GPU, else a CPU, else any."""
    remote = next((found.remote for each in platforms for found in each.devices), None)
    advice = f"See 'clops devices --remote {remote}'." if remote else "See 'clops devices'."
    chosen = _matching(platforms, platform, "platform", advice)
    devices = [found for each in chosen for found in each.devices]
    if not devices:
        raise DeviceError(f"platform {chosen[0].name} cannot be used: {chosen[0].problem} {advice}")
    best = min(
        _matching(devices, device, "device", advice),
        key=lambda found: (found.problem is not None, found.type != "gpu", found.type != "cpu"),
    )
    if best.problem:
        raise DeviceError(f"{best.name} cannot be used: {best.problem}")
    return best
