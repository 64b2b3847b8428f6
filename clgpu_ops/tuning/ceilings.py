"""A device's ceilings: for a kernel that is bound by memory, and for one bound by arithmetic."""

import math
import weakref
from collections.abc import Callable

from clgpu_ops.device.base import OCLGRIND, Copy, Device
from clgpu_ops.ops.launches import convert, per_texel
from clgpu_ops.plan.executor import Executor
from clgpu_ops.plan.limits import Limits
from clgpu_ops.plan.plan import Plan, Step
from clgpu_ops.tensors.host_memory import available_memory
from clgpu_ops.tensors.shapes import gigabytes_per_second
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tuning.timer import quantile, start_timing, time_plan

_MIB = 1 << 20

Measure = Callable[[Device], float | None]


def _once_for_each_device(measure: Measure) -> Measure:
    known = weakref.WeakKeyDictionary[Device, float | None]()
    return lambda device: known[device] if device in known else known.setdefault(device, measure(device))


def _copying(device: Device) -> Executor:
    """A plan that copies more than any cache holds."""
    info = device.info
    size = min(1024 * _MIB, info.max_allocation, info.global_memory // 8)
    if info.shares_host_memory:
        size = min(size, 256 * _MIB, available_memory() // 8)
    source = TensorType((1, 4, max(1, size // (16 * 4096)), 4096), mem="buffer").new()
    return Executor(Plan([Step(convert(source, source.new()))]), device, Limits(info))


def expect_copy_bandwidth(device: Device) -> None:
    """Has a remote device build the kernel for `copy_bandwidth` along with other work, which saves a round trip."""
    if device.info.remote:
        device.start_builds(_copying(device).default_programs())


@_once_for_each_device
def copy_bandwidth(device: Device) -> float | None:
    """GB/s read plus written, by the quicker of the driver's copy and a kernel's, on data past any cache."""
    if (info := device.info).platform == OCLGRIND:
        return None
    executor = _copying(device)
    source, target = executor.plan.steps[0].launch.tensors
    executor.build()
    executor.start_launch([executor.fill(source, math.pi)])
    by_kernel = start_timing(executor, executor.launches[0], 5, warm_up=2 if info.shares_host_memory else 24)
    by_driver = executor.launch([Copy(executor.memory(target), executor.memory(source))] * 5)[1:]
    return gigabytes_per_second(2 * source.nbytes, min(quantile(by_kernel(), 0.5), quantile(by_driver, 0.5)))


@_once_for_each_device
def arithmetic_peak(device: Device) -> float | None:
    """GFLOP/s of float32 multiply-adds."""
    info, rounds = device.info, 4096
    out = TensorType((1, 4, info.compute_units, 512 if info.type == "cpu" else 8192), mem="buffer").new()
    executor = Executor(Plan([Step(per_texel("peak", out, {"out": out}, rounds, 0.5))]), device, Limits(info))
    ms = quantile(time_plan(executor, {}, 3, executor.run({}).step_ms)[0], 0.5)
    return out.size // 4 * rounds * 128 / ms / 1e6 if ms > 1e-3 else None
