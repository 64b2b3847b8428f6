"""An open device: its memory objects, transfers and timed launches."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clgpu_ops.runtime.devices import Device
from clgpu_ops.runtime.driver import cl
from clgpu_ops.runtime.limits import Limits
from clgpu_ops.runtime.programs import Programs
from clgpu_ops.tensors.launch import Launch, scalar_bytes, tensor_struct
from clgpu_ops.tensors.layout import Spec
from clgpu_ops.tensors.worksize import Size3

DeviceMemory = cl.Buffer | cl.Image


@dataclass(frozen=True)
class Call:
    """A launch with its kernel built and its work sizes settled."""

    launch: Launch
    kernel: cl.Kernel
    global_size: Size3
    local_size: Size3


class Queue:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.context = cl.Context([device.handle])
        self.commands = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._programs = Programs(self.context, device)

    def prepare(self, launch: Launch, limits: Limits, local: Size3 | None = None) -> Call:
        kernel = self._programs.kernel(launch.kernel, launch.build_options)
        most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device.handle)
        group = limits.work_group(launch, most, local)
        return Call(launch, kernel, launch.global_size(group), group)

    def allocate(self, spec: Spec) -> DeviceMemory:
        if spec.mem == "buffer":
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, spec.nbytes)
        channels = cl.channel_type.HALF_FLOAT if spec.precision == "fp16" else cl.channel_type.FLOAT
        texels = cl.ImageFormat(cl.channel_order.RGBA, channels)
        return cl.create_image(self.context, cl.mem_flags.READ_WRITE, texels, shape=spec.image)

    def fill(self, spec: Spec, memory: DeviceMemory, value: float) -> None:
        if isinstance(memory, cl.Image):
            color = np.full(4, value, np.float32)
            wait(cl.enqueue_fill_image(self.commands, memory, color, (0, 0), spec.image))
        else:
            wait(cl.enqueue_fill_buffer(self.commands, memory, np.full(1, value, spec.dtype), 0, spec.nbytes))

    def write(self, spec: Spec, memory: DeviceMemory, array: NDArray[Any]) -> None:
        """Send the bytes of `array`, which is contiguous and already laid out as `spec`."""
        self._transfer(spec, memory, array.reshape(-1))

    def read(self, spec: Spec, memory: DeviceMemory) -> NDArray[Any]:
        """The stored values as a flat array, unused lanes included."""
        array = np.empty(spec.nbytes // np.dtype(spec.dtype).itemsize, spec.dtype)
        self._transfer(spec, array, memory)
        return array

    def _transfer(self, spec: Spec, target: Any, source: Any) -> None:
        region: dict[str, Any] = {"origin": (0, 0), "region": spec.image} if spec.mem == "image" else {}
        cl.enqueue_copy(self.commands, target, source, **region)

    def copy(self, target: DeviceMemory, source: DeviceMemory) -> float:
        """The driver's own copy between two buffers; returns milliseconds."""
        assert isinstance(target, cl.Buffer)
        assert isinstance(source, cl.Buffer)
        return self._times([cl.enqueue_copy(self.commands, target, source)])[0]

    def run(self, call: Call, memory: Mapping[Spec, DeviceMemory], count: int = 1) -> list[float]:
        """Launch `count` times; returns each launch's device time in milliseconds."""
        arguments: list[DeviceMemory | bytes] = []
        for spec in call.launch.tensors.values():
            arguments += [memory[spec], scalar_bytes(tensor_struct(spec))]
        arguments += map(scalar_bytes, call.launch.scalars)
        for index, argument in enumerate(arguments):
            call.kernel.set_arg(index, argument)
        times: list[float] = []
        while len(times) < count:
            # Launches queued together keep the device busy; a bounded batch keeps Ctrl-C prompt.
            events = [
                cl.enqueue_nd_range_kernel(self.commands, call.kernel, call.global_size, call.local_size)
                for _ in range(min(count - len(times), 32))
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
