"""The device's copy bandwidth: the ceiling for a kernel that is bound by memory."""

from dataclasses import replace

import numpy as np

from clgpu_ops.runtime.limits import Limits
from clgpu_ops.runtime.queue import Queue
from clgpu_ops.tensors.host_memory import available_memory
from clgpu_ops.tensors.launch import convert
from clgpu_ops.tensors.layout import Spec
from clgpu_ops.tensors.shapes import gigabytes_per_second

_MIB = 1 << 20


def copy_bandwidth(queue: Queue) -> float | None:
    """GB/s read plus written, by the quicker of the driver's copy and a kernel's, on data past any cache."""
    device = queue.device
    size = min(1024 * _MIB, device.max_allocation, device.global_memory // 8)
    if device.shares_host_memory:
        size = min(size, 256 * _MIB, available_memory() // 8)
    source = Spec((1, 4, max(1, size // (16 * 4096)), 4096), mem="buffer")
    target = replace(source)
    memory = {spec: queue.allocate(spec) for spec in (source, target)}
    queue.fill(source, memory[source], np.pi)
    by_kernel = queue.run(queue.prepare(convert(source, target), Limits(device)), memory, 6)
    by_driver = [queue.copy(memory[target], memory[source]) for _ in range(4 if device.type == "cpu" else 6)]
    return gigabytes_per_second(2 * source.nbytes, float(min(np.median(by_kernel[1:]), np.median(by_driver[1:]))))
