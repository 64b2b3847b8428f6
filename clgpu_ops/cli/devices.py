"""`clops devices`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import click

from clgpu_ops.checks.report import Json
from clgpu_ops.checks.rows import BLANK, Row, Styled, verdict
from clgpu_ops.cli.help import Command
from clgpu_ops.cli.params import remote_option, report_options
from clgpu_ops.cli.session import Session
from clgpu_ops.errors import DeviceError
from clgpu_ops.tensors.shapes import plural, show_bytes, show_ints, show_shape

if TYPE_CHECKING:
    from clgpu_ops.device.base import DeviceInfo
    from clgpu_ops.device.selection import Platform


@click.command(
    cls=Command,
    params=[remote_option(), *report_options()],
    examples=("devices", "devices --check --json", "devices --check --remote adb"),
)
@click.option("--check", is_flag=True, help="Build and run a kernel on each device; on a remote one, a self-test.")
@click.pass_obj
def devices(session: Session, check: bool) -> int:
    """List the platforms, devices and their limits.

    The numbers are those that --platform and --device take.
    """
    session.begin_work()
    platforms, select = _machine(session.remote)
    default, warnings = None, []
    try:
        default = select()
    except DeviceError as error:
        if not any(platform.devices for platform in platforms):
            raise
        warnings.append(f"no default device: {error}")
    listing: list[Json] = [
        {**vars(platform), "devices": [_describe(device, device is default, check) for device in platform.devices]}
        for platform in platforms
    ]
    address = next(device.remote for platform in platforms for device in platform.devices)
    remote = {"remote": address} if address else {}
    rows: list[Row] = [*remote.items(), *_rows(listing)]
    session.report({**remote, "platforms": listing, "warnings": warnings}, lambda: rows if remote else rows[1:])
    working = [device["problem"] is None for platform in listing for device in platform["devices"]]
    if default is None or not any(working):
        return DeviceError.exit_code
    return int(check and not all(working))


def _machine(remote: str) -> tuple[Sequence[Platform], Callable[[], DeviceInfo]]:
    """Its platforms, and the function that picks its default device."""
    if not remote:
        from clgpu_ops.device.discovery import platforms, select

        return platforms(), select
    from clgpu_ops.device.remote.device import list_platforms
    from clgpu_ops.device.selection import choose

    found = list_platforms(remote)
    return found, lambda: choose(found, os.environ.get("CLOPS_PLATFORM"), os.environ.get("CLOPS_DEVICE"))


def _describe(device: DeviceInfo, default: bool, check: bool) -> Json:
    from clgpu_ops.device.health import try_device

    names = ("index", "name", "type", "driver", "version", "compute_units")
    limits = ("global_memory", "max_allocation", "max_image", "max_work_group", "max_work_items", "fp16")
    images = ("max_image_sizes", "writes_3d_images")
    facts = {key: getattr(device, key) for key in names + limits + images}
    problem, cases = try_device(device) if check else (device.problem, ())
    facts |= {"self_test": cases} if cases else {}
    passed = problem is None if check else None
    return {**facts, "images": device.max_image is not None, "default": default, "problem": problem, "check": passed}


def _rows(listing: list[Json]) -> Iterator[Row]:
    for platform in listing:
        yield BLANK
        yield f"platform {platform['index']}", Styled(platform["name"], "bold")
        if platform["problem"]:
            yield "  problem", Styled(platform["problem"], "red")
        for device in platform["devices"]:
            default = Styled("  default" if device["default"] else "", "bold green")
            yield f"  device {device['index']}", Styled(device["name"], "bold"), f" ({device['type']})", default
            yield "    driver", f"{device['driver']}, {plural(device['compute_units'], 'compute unit')}"
            yield "    memory", f"{show_bytes(device['global_memory'])}, {show_bytes(device['max_allocation'])} at once"
            yield "    images", f"up to {show_shape(device['max_image'])}" if device["images"] else "none"
            for type, size in device["max_image_sizes"].items():
                if type not in ("image1d_t", "image2d_t"):
                    is_read_only = type == "image3d_t" and not device["writes_3d_images"]
                    yield "", f"{type} up to {show_shape(size)}" + ", read only" * is_read_only
            yield "    groups", f"up to {device['max_work_group']} items; {show_ints(device['max_work_items'])} by axis"
            yield "    fp16", "cl_khr_fp16" if device["fp16"] else "no cl_khr_fp16; clops supplies its built-ins"
            for case in device.get("self_test", ()):
                yield "", verdict(case["ok"]), f"  {case['name']}"
                for line in () if case["ok"] else case["output"].splitlines():
                    yield "", f"  {line}"
            if device["check"] is not None:
                yield "    check", verdict(device["check"])
            if device["problem"]:
                yield "    problem", Styled(device["problem"], "red")
