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
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.loaded import Loaded
from clgpu_ops.tensors.matching import matched_golden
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


def expectations(outputs: Sequence[Value], expect: Any, has_tolerance: bool) -> list[Expectation]:
    """`expect` is None, an array or a `Loaded` file, or one for each output."""
    goldens = [] if expect is None else expect if isinstance(expect, list | tuple) else [expect]
    goldens = [each if isinstance(each, Loaded) else as_array(each) for each in goldens]
    if expect is not None and len(goldens) != len(outputs):
        count = plural(len(outputs), "output")
        raise InputError(f"{keyword('expect')} needs one tensor for each of {count}, not {len(goldens)}.")
    return [_expectation(*pair, has_tolerance) for pair in zip(outputs, goldens, strict=False)]


def _expectation(output: Value, golden: Array | Loaded, has_tolerance: bool) -> Expectation:
    """An array is taken as it is. A file may leave its shape or its type to the output."""
    if not isinstance(golden, Loaded):
        return Expectation(output, golden)
    notes: list[str] = []
    return Expectation(output, matched_golden(golden, output.type, has_tolerance, notes), notes)
