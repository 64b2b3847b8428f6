"""Turns checked options into the engine's settings."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from clgpu_ops.api.results import as_array
from clgpu_ops.device.base import Device
from clgpu_ops.engine.settings import Expectation, Speed
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.graph.graph import Value
from clgpu_ops.plan.limits import Limits
from clgpu_ops.tensors.shapes import plural
from clgpu_ops.tuning.baseline import DEFAULT_REPEAT, DEFAULT_SLOWDOWN, Baseline


def limits_of(device: Device, options: Mapping[str, Any]) -> Limits:
    return Limits(device.info, options.get("max_image"), options.get("max_work_group"))


def speed_of(options: Mapping[str, Any]) -> Speed:
    speed = Speed(**{name: options[name] for name in Speed._fields if name in options and name != "baseline"})
    if "baseline" not in options:
        return speed
    baseline = Baseline.read(os.fspath(options["baseline"]), options.get("max_slowdown", DEFAULT_SLOWDOWN))
    return speed._replace(baseline=baseline, repeat=speed.repeat or DEFAULT_REPEAT)


def expectations(outputs: Sequence[Value], expect: Any) -> list[Expectation]:
    """`expect` is None, an array, or one for each output."""
    arrays = [] if expect is None else list(map(as_array, expect if isinstance(expect, list | tuple) else [expect]))
    if expect is not None and len(arrays) != len(outputs):
        count = plural(len(outputs), "output")
        raise InputError(f"{keyword('expect')} needs one tensor for each of {count}, not {len(arrays)}.")
    return [Expectation(*pair) for pair in zip(outputs, arrays, strict=False)]
