"""Turns checked options into the engine's settings."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from clgpu_ops.api.results import as_array
from clgpu_ops.device.base import Device
from clgpu_ops.engine.settings import Expectation, Speed
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.graph.graph import Graph, Value
from clgpu_ops.plan.limits import Limits
from clgpu_ops.plan.memory import Resident
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import default_precision
from clgpu_ops.tensors.layout import DTYPES, LAYOUTS, Precision, Storage, is_for_buffers
from clgpu_ops.tensors.loaded import Loaded
from clgpu_ops.tensors.matching import matched_golden
from clgpu_ops.tensors.shapes import plural
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tuning.baseline import DEFAULT_REPEAT, DEFAULT_SLOWDOWN, Baseline


def limits_of(device: Device, options: Mapping[str, Any]) -> Limits:
    return Limits(device.info, options.get("max_image"), options.get("max_work_group"))


def new_graph(name: str, device: Device, first: Array | Resident, layout: str, options: Mapping[str, Any]) -> Graph:
    """For operators. The first input sets the default precision, and if it is on the device, the default format."""
    if isinstance(first, Resident) and first.tensor.format in LAYOUTS:
        layout = first.tensor.given_format
    default = default_type(layout, default_precision(first.dtype), options)
    return Graph(name, limits_of(device, options), default, options.get("mem") == "image", by_step=name == "chain")


def default_type(layout: str, precision: Precision, options: Mapping[str, Any]) -> TensorType:
    """How a graph stores its values. `layout` and `precision` hold unless the options have their own."""
    layout = options.get("format") or layout
    mem: Storage = "buffer" if is_for_buffers(layout) or options.get("mem") == "buffer" else "image"
    return TensorType((), "nchw", layout, DTYPES[options.get("precision") or precision], mem)


def operand(data: Array | Resident) -> Array | Resident:
    """An operator's input. A device tensor that no built-in kernel can read, such as integers, is fetched."""
    return data.to_array() if isinstance(data, Resident) and not data.tensor.converts_to(TensorType(())) else data


def speed_of(options: Mapping[str, Any]) -> Speed:
    speed = Speed(**{name: options[name] for name in Speed._fields if name in options and name != "baseline"})
    if "baseline" not in options:
        return speed
    baseline = Baseline.read(os.fspath(options["baseline"]), options.get("max_slowdown", DEFAULT_SLOWDOWN))
    return speed._replace(baseline=baseline, repeat=speed.repeat or DEFAULT_REPEAT)


def expectations(outputs: Sequence[Value], expect: Any, has_tolerance: bool) -> list[Expectation]:
    """`expect` is None, an array or a `Loaded` file, or one for each output."""
    found = []
    for output, golden in zip(outputs, _one_for_each(expect, len(outputs)), strict=False):
        notes: list[str] = []
        found.append(Expectation(output, _fitted(golden, output.type, has_tolerance, notes), notes))
    return found


def goldens_by_name(
    outputs: Mapping[str, TensorType], expect: Any, has_tolerance: bool, notes: list[str]
) -> dict[str, Array]:
    """As `expectations`, for named outputs. `expect` may also map some of the names, where None is the first."""
    names = list(outputs)
    if isinstance(expect, Mapping):
        names, expect = [names[0] if name is None else name for name in expect], list(expect.values())
        if not names or len(outputs.keys() & names) < len(names):
            unknown = "".join(f" {name!r} is none." for name in names if name not in outputs)
            raise InputError(
                f"{keyword('expect')} takes one tensor for any of the outputs: {', '.join(outputs)}.{unknown}"
            )
    goldens = zip(names, _one_for_each(expect, len(names)), strict=False)
    return {name: _fitted(golden, outputs[name], has_tolerance, notes) for name, golden in goldens}


def _one_for_each(expect: Any, count: int) -> list[Array | Loaded]:
    goldens = [] if expect is None else expect if isinstance(expect, list | tuple) else [expect]
    if expect is not None and len(goldens) != count:
        outputs = plural(count, "output")
        raise InputError(f"{keyword('expect')} needs one tensor for each of {outputs}, not {len(goldens)}.")
    return [each if isinstance(each, Loaded) else as_array(each) for each in goldens]


def _fitted(golden: Array | Loaded, output: TensorType, has_tolerance: bool, notes: list[str]) -> Array:
    """An array is taken as it is. A file may leave its shape or its type to the output."""
    return matched_golden(golden, output, has_tolerance, notes) if isinstance(golden, Loaded) else golden
