"""The device's ceilings: for a kernel that is bound by memory, and for one bound by arithmetic."""

import numpy as np

from clgpu_ops.runtime.limits import Limits
from clgpu_ops.runtime.queue import Queue
from clgpu_ops.tensors.host_memory import available_memory
from clgpu_ops.tensors.launch import convert, per_texel
from clgpu_ops.tensors.shapes import gigabytes_per_second
from clgpu_ops.tensors.types import TensorType

_MIB = 1 << 20


def copy_bandwidth(queue: Queue) -> float | None:
    """GB/s read plus written, by the quicker of the driver's copy and a kernel's, on data past any cache."""
    device = queue.device
    size = min(1024 * _MIB, device.max_allocation, device.global_memory // 8)
    if device.shares_host_memory:
        size = min(size, 256 * _MIB, available_memory() // 8)
    source = TensorType((1, 4, max(1, size // (16 * 4096)), 4096), mem="buffer").new()
    target = source.new()
    memory = {spec: queue.allocate(spec) for spec in (source, target)}
    queue.fill(source, memory[source], np.pi)
    by_kernel = queue.run(queue.prepare(convert(source, target), Limits(device)), memory, 6)
    by_driver = [queue.copy(memory[target], memory[source]) for _ in range(4 if device.type == "cpu" else 6)]
    return gigabytes_per_second(2 * source.nbytes, float(min(np.median(by_kernel[1:]), np.median(by_driver[1:]))))


def arithmetic_peak(queue: Queue) -> float | None:
    """GFLOP/s of float32 multiply-adds."""
    device = queue.device
    out, rounds = (
        TensorType((1, 4, device.compute_units, 512 if device.type == "cpu" else 8192), mem="buffer").new(),
        4096,
    )
    call = queue.prepare(per_texel("peak", out, {"out": out}, rounds, 0.5), Limits(device))
    ms = float(np.median(queue.run(call, {out: queue.allocate(out)}, 4)[1:]))
    return out.size // 4 * rounds * 128 / ms / 1e6 if ms > 1e-3 else None
