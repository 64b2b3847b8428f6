"""An open device: its memory objects, transfers and timed launches."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clgpu_ops.device.base import DeviceInfo
from clgpu_ops.device.discovery import driver_device
from clgpu_ops.device.driver import cl
from clgpu_ops.device.transfers import WORTH_STAGING, Staging
from clgpu_ops.errors import DeviceError
from clgpu_ops.runtime.limits import Limits
from clgpu_ops.runtime.programs import Programs
from clgpu_ops.tensors.launch import Launch, first_of, scalar_bytes, tensor_struct
from clgpu_ops.tensors.types import Tensor
from clgpu_ops.tensors.worksize import Size3

DeviceMemory = cl.Buffer | cl.Image

_WORTH_SHARING = 1 << 20
_PAGE = 4096


class Call(NamedTuple):
    """A launch with its kernel built and its work sizes settled."""

    launch: Launch
    kernel: cl.Kernel
    global_size: Size3
    local_size: Size3 | None  # None leaves it to the driver.
    tuned: bool = False


class Queue:
    def __init__(self, device: DeviceInfo) -> None:
        self.device = device
        self.context = cl.Context([driver_device(device)])
        self.commands = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._programs = Programs(self.context, device)

    def prepare(self, launch: Launch, limits: Limits, local: Size3 | None = None) -> Call:
        """The default variant of `launch`, or the next one if the built kernel cannot have its fixed work-group."""
        variant = limits.default_variant(launch, local)
        try:
            return self.prepare_variant(variant, limits, local)
        except DeviceError:
            if variant.groups != "fixed":
                raise
            return self.prepare(
                first_of(*(replace(v, others=()) for v in launch.variants if v is not variant)), limits, local
            )

    def prepare_variant(self, launch: Launch, limits: Limits, local: Size3 | None = None) -> Call:
        kernel = self._programs.kernel(launch.kernel, launch.build_options)
        most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, driver_device(self.device))
        group = limits.work_group(launch, most, local)
        return Call(launch, kernel, launch.global_size(group), group)

    def _shares(self, spec: Tensor) -> bool:
        return self.device.type == "cpu" and spec.nbytes >= _WORTH_SHARING

    def _stages(self, spec: Tensor) -> bool:
        return spec.mem == "buffer" and not self.device.shares_host_memory and spec.nbytes >= WORTH_STAGING

    @cached_property
    def _staging(self) -> Staging:
        return Staging(self.context)

    def allocate(self, spec: Tensor) -> DeviceMemory:
        flags: Any = cl.mem_flags.READ_WRITE
        host = None
        if self._shares(spec):
            # NumPy asks for huge pages, which spares most page faults, and a result needs no copy.
            block = np.empty(spec.nbytes + _PAGE, np.uint8)
            flags, host = flags | cl.mem_flags.USE_HOST_PTR, block[-block.ctypes.data % _PAGE :][: spec.nbytes]
        if spec.mem == "buffer":
            return cl.Buffer(self.context, flags, spec.nbytes, host)
        channels = cl.channel_type.HALF_FLOAT if spec.precision == "fp16" else cl.channel_type.FLOAT
        texels = cl.ImageFormat(cl.channel_order.RGBA, channels)
        return cl.create_image(self.context, flags, texels, shape=spec.image, hostbuf=host)

    def upload(self, spec: Tensor, array: NDArray[Any], borrow: bool = False) -> DeviceMemory:
        """A buffer with the bytes of `array`. With `borrow`, a CPU may read the array itself."""
        if borrow and self._shares(spec) and array.ctypes.data % 16 == 0:
            return cl.Buffer(self.context, cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR, hostbuf=array)
        memory = self.allocate(spec)
        self.write(spec, memory, array)
        return memory

    def fill(self, spec: Tensor, memory: DeviceMemory, value: float) -> None:
        if isinstance(memory, cl.Image):
            color = np.full(4, value, np.float32)
            wait(cl.enqueue_fill_image(self.commands, memory, color, (0, 0), spec.image))
        else:
            wait(cl.enqueue_fill_buffer(self.commands, memory, np.full(1, value, spec.dtype), 0, spec.nbytes))

    def write(self, spec: Tensor, memory: DeviceMemory, array: NDArray[Any]) -> None:
        """Send the bytes of `array`, which is contiguous and already laid out as `spec`."""
        if self._stages(spec) and isinstance(memory, cl.Buffer):
            self._staging.copy(memory, array, upload=True)
        else:
            self._transfer(spec, memory, array.reshape(-1))

    def read(self, spec: Tensor, memory: DeviceMemory, borrow: bool = False) -> NDArray[Any]:
        """The stored values as a flat array, unused lanes included. With `borrow`, it may be `memory` itself."""
        if borrow and self._shares(spec) and isinstance(memory, cl.Buffer):
            # Mapping is what makes the host's copy current.
            mapped: Any = cl.enqueue_map_buffer(
                self.commands, memory, cl.map_flags.READ, 0, (spec.nbytes,), np.dtype("u1")
            )[0]
            mapped.base.release(self.commands).wait()
            return np.asarray(memory.hostbuf).view(spec.dtype)
        array = np.empty(spec.nbytes // np.dtype(spec.dtype).itemsize, spec.dtype)
        if self._stages(spec) and isinstance(memory, cl.Buffer):
            self._staging.copy(memory, array, upload=False)
        else:
            self._transfer(spec, array, memory)
        return array

    def _transfer(self, spec: Tensor, target: Any, source: Any) -> None:
        region: dict[str, Any] = {"origin": (0, 0), "region": spec.image} if spec.mem == "image" else {}
        cl.enqueue_copy(self.commands, target, source, **region)

    def copy(self, target: DeviceMemory, source: DeviceMemory) -> float:
        """The driver's own copy between two buffers; returns milliseconds."""
        assert isinstance(target, cl.Buffer)
        assert isinstance(source, cl.Buffer)
        return self._times([cl.enqueue_copy(self.commands, target, source)])[0]

    def run(self, call: Call, memory: Mapping[Tensor, DeviceMemory], count: int = 1) -> list[float]:
        """Launch `count` times; returns each launch's device time in milliseconds."""
        arguments: list[DeviceMemory | bytes] = []
        for spec in call.launch.tensors.values():
            arguments += [memory[spec], scalar_bytes(tensor_struct(spec))]
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        arguments += [cl.Buffer(self.context, flags, hostbuf=table) for table in call.launch.tables]
        arguments += map(scalar_bytes, call.launch.scalars)
        for index, argument in enumerate(arguments):
            call.kernel.set_arg(index, argument)
        times: list[float] = []
        while len(times) < count:
            # Launches queued together keep the device busy; a bounded batch keeps Ctrl-C prompt.
            events = [
                cl.enqueue_nd_range_kernel(self.commands, call.kernel, call.global_size, call.local_size)
                for _ in range(min(count - len(times), 128))
            ]
            times += self._times(events)
        return times

    def _times(self, events: list[cl.Event]) -> list[float]:
        wait(events[-1])
        return [(event.profile.end - event.profile.start) / 1e6 for event in events]


def wait(event: cl.Event) -> None:
    """Wait by polling, since Python handles no signal inside the driver's own wait."""
    event.command_queue.flush()
    start = time.perf_counter()
    while event.command_execution_status > cl.command_execution_status.COMPLETE:
        time.sleep(min((time.perf_counter() - start) / 20, 0.01))
    event.wait()  # Raises if the command failed.
