"""The device in this process, through pyopencl."""

import threading
import time
import weakref
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, cast

from clgpu_ops.device.base import (
    IMAGE_TYPES,
    Built,
    Copy,
    Device,
    DeviceInfo,
    Fill,
    Handle,
    LocalMemory,
    Memory,
    Program,
    Sampler,
)
from clgpu_ops.device.description import access_flags
from clgpu_ops.device.discovery import driver_device, image_formats, select
from clgpu_ops.device.driver import cl, driver_errors
from clgpu_ops.device.programs import build_program, describe_kernel
from clgpu_ops.device.transfers import WORTH_STAGING, Staging, copy_to_image, read_image, write_image
from clgpu_ops.errors import InputError, KernelFault, KernelTimeout
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.shapes import Shape

_WORTH_SHARING = 1 << 20
_PAGE = 4096
_CHECKSUM_PIECE = 1 << 20


class _Memory(NamedTuple):
    request: Memory
    whole: Any  # With the guards. For an image1d_buffer_t it is the buffer behind the image.
    argument: Any  # What a kernel gets.

    @property
    def is_image(self) -> bool:
        return isinstance(self.whole, cl.Image)


class _Program(NamedTuple):
    program: cl.Program
    spare_kernels: dict[str, list[cl.Kernel]]  # Making one takes pyopencl longer than a small launch.


class _ReadyKernel:
    """A kernel object with its arguments set, which it keeps alive. The object is used again once this is freed."""

    def __init__(self, program: _Program, entry: str, arguments: list[Any], sizes: tuple[Any, ...]) -> None:
        self.arguments, self.sizes, self._spares = arguments, sizes, program.spare_kernels[entry]
        self.kernel = self._spares.pop() if self._spares else cl.Kernel(program.program, entry)
        weakref.finalize(self, self._spares.append, self.kernel)


class LocalDevice(Device):
    """The quickest way to a device. A kernel that crashes takes this process with it."""

    @driver_errors()
    def __init__(self, platform: str | int | None = None, device: str | int | None = None) -> None:
        self._info = select(platform, device)
        self._device = driver_device(self._info)
        self.context = cl.Context([self._device])
        self.queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._built: dict[Program, Built] = {}
        self._info = replace(self._info, image_formats=image_formats(self.context, self._info))

    @property
    def info(self) -> DeviceInfo:
        return self._info

    @driver_errors()
    def build(self, program: Program, rebuild: bool = False) -> Built:
        if rebuild or program not in self._built:
            built, kernels = build_program(self.context, self.info, program)
            handle = _Program(built, {each.function_name: [each] for each in kernels})
            described = {
                each.function_name: describe_kernel(each, self._device, self.info, program) for each in kernels
            }
            self._built[program] = Built(handle, described)
        return self._built[program]

    @driver_errors()
    def binary(self, program: _Program) -> bytes:
        return bytes(program.program.binaries[0])

    def _shares(self, memory: Memory) -> bool:
        """Whether the memory is NumPy's own, whose huge pages spare most page faults, and which needs no copy."""
        is_simple = memory.image_type == IMAGE_TYPES["image2d_t"] and not memory.guard
        return self.info.type == "cpu" and memory.nbytes >= _WORTH_SHARING and is_simple

    def _stages(self, memory: Memory) -> bool:
        return not (self.info.shares_host_memory or memory.width or memory.guard) and memory.nbytes >= WORTH_STAGING

    @cached_property
    def _staging(self) -> Staging:
        return Staging(self.context)

    @driver_errors()
    def allocate(self, memory: Memory) -> _Memory:
        flags, host = access_flags(self.info, memory.image_type), None
        if self._shares(memory):
            block = np.empty(memory.nbytes + _PAGE, np.uint8)
            flags, host = flags | cl.mem_flags.USE_HOST_PTR, block[-block.ctypes.data % _PAGE :][: memory.nbytes]
        if memory.width:
            return self._image(memory, flags, host)
        buffer = cl.Buffer(self.context, flags, memory.nbytes + 2 * memory.guard, host)
        return _Memory(memory, buffer, buffer.get_sub_region(memory.guard, memory.nbytes) if memory.guard else buffer)

    def _image(self, memory: Memory, flags: Any, host: Array | None) -> _Memory:
        texels = cl.ImageFormat(cast(Any, memory.channel_order), cast(Any, memory.channel_type))
        has_buffer = memory.image_type == IMAGE_TYPES["image1d_buffer_t"]
        is_array = memory.image_type == IMAGE_TYPES["image2d_array_t"]
        buffer = cl.Buffer(self.context, flags, memory.nbytes) if has_buffer else None
        image = cl.create_image(self.context, flags, texels, memory.image_size, None, host, is_array, buffer)
        return _Memory(memory, buffer if has_buffer else image, image)

    @driver_errors()
    def upload(self, memory: Memory, data: Array, borrow: bool = False) -> Handle:
        if not (borrow and self._shares(memory) and not memory.width and data.ctypes.data % 16 == 0):
            return super().upload(memory, data)
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR, hostbuf=data)
        return _Memory(memory, buffer, buffer)

    @driver_errors()
    def write(self, memory: _Memory, data: Array, offset: int = 0) -> None:
        if self._stages(memory.request):
            self._staging.copy(memory.whole, data, upload=True)
        elif memory.is_image:
            write_image(self.queue, memory.whole, memory.request, data.reshape(-1))
        else:
            cl.enqueue_copy(self.queue, memory.whole, data.reshape(-1), dst_offset=memory.request.guard + offset)

    @driver_errors()
    def read(self, memory: _Memory, nbytes: int, offset: int = 0, borrow: bool = False) -> Array:
        if borrow and self._shares(memory.request) and not memory.request.width:
            # Mapping is what makes the host's copy current.
            mapped: Any = cl.enqueue_map_buffer(
                self.queue, memory.whole, cl.map_flags.READ, 0, (nbytes,), np.dtype("u1")
            )
            mapped[0].base.release(self.queue).wait()
            return np.asarray(memory.whole.hostbuf)
        data = np.empty(nbytes, np.uint8)
        if self._stages(memory.request) and not offset:
            self._staging.copy(memory.whole, data, upload=False)
        elif memory.is_image:
            read_image(self.queue, memory.whole, memory.request, data)
        else:
            cl.enqueue_copy(self.queue, data, memory.whole, src_offset=memory.request.guard + offset)
        return data

    def checksum(self, memory: _Memory, nbytes: int, offset: int = 0) -> int:
        """A buffer is read in pieces, since fresh pages for all of it would take longer than the sum."""
        piece, total = nbytes if memory.is_image else _CHECKSUM_PIECE, 0
        for start in range(0, nbytes, piece):
            total = zlib.crc32(self.read(memory, min(piece, nbytes - start), offset + start).data, total)
        return total

    @driver_errors()
    def bind(
        self,
        program: _Program,
        entry: str,
        arguments: Sequence[Any],
        grid: Shape,
        group: Shape | None,
        offset: Shape | None = None,
    ) -> Handle:
        bound = _ReadyKernel(program, entry, list(map(self._argument, arguments)), (grid, group, offset))
        for index, argument in enumerate(bound.arguments):
            try:
                bound.kernel.set_arg(index, argument)
            except cl.Error as error:
                raise InputError(f"the driver refuses argument {index} of {entry}: {error}.") from error
        return bound

    def _argument(self, argument: _Memory | LocalMemory | Sampler | bytes) -> Any:
        if isinstance(argument, LocalMemory):
            return cl.LocalMemory(argument.nbytes)
        if isinstance(argument, Sampler):
            return cl.Sampler(self.context, bool(argument.normalized), *cast(Any, argument[1:]))
        return argument.argument if isinstance(argument, _Memory) else argument

    @driver_errors()
    def launch(self, commands: Sequence[Fill | Copy | _ReadyKernel], timeout: float | None = None) -> list[float]:
        most = self.info.most_queued
        parts = (commands[start : start + most] for start in range(0, len(commands), most))
        return [ms for part in parts for ms in self._launch_together(part, timeout)]

    def _launch_together(self, commands: Sequence[Fill | Copy | _ReadyKernel], timeout: float | None) -> list[float]:
        events: list[cl.Event] = []
        try:
            events += map(self._enqueue, commands)
        finally:
            self._wait(events, commands, timeout)
        return [(event.profile.end - event.profile.start) / 1e6 for event in events]

    @cached_property
    def _untimed_queue(self) -> cl.CommandQueue:
        """Profiling adds half to the cost of queueing a small kernel."""
        return cl.CommandQueue(self.context)

    @driver_errors()
    def run(
        self, writes: Sequence[tuple[_Memory, Array]], kernels: Sequence[Handle], reads: Sequence[tuple[_Memory, int]]
    ) -> list[Array]:
        # Only `launch` bounds the queue, and sees a Ctrl-C, for which a CPU may take long enough.
        if self.info.type == "cpu" or self.info.is_mobile:
            return super().run(writes, kernels, reads)
        queue, results = self._untimed_queue, [np.empty(nbytes, np.uint8) for _, nbytes in reads]
        # A copy's event waits for it when it is freed, so these are kept to the end.
        copies = [cl.enqueue_copy(queue, memory.whole, data, is_blocking=False) for memory, data in writes]
        for each in kernels:
            cl.enqueue_nd_range_kernel(queue, each.kernel, *each.sizes)
        for result, (memory, _) in zip(results, reads, strict=True):
            copies.append(cl.enqueue_copy(queue, result, memory.whole, is_blocking=False))
        queue.finish()
        for each in copies:
            each.wait()
        return results

    def _enqueue(self, command: Fill | Copy | _ReadyKernel) -> Any:
        if isinstance(command, _ReadyKernel):
            return cl.enqueue_nd_range_kernel(self.queue, command.kernel, *command.sizes)
        target, (nbytes, guard, *_) = command.target, command.target.request
        if isinstance(command, Copy):
            if target.is_image:
                return copy_to_image(self.queue, target.whole, target.request, command.source.whole)
            where = {"src_offset": command.source.request.guard, "dst_offset": guard, "byte_count": nbytes}
            return cl.enqueue_copy(self.queue, target.whole, command.source.whole, **where)
        # Filling an image converts the value, and loses a NaN's payload. So an image's bits come from a buffer.
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes) if target.is_image else target.whole
        event = cl.enqueue_fill_buffer(self.queue, buffer, np.full(1, command.bits, f"u{command.size}"), guard, nbytes)
        return copy_to_image(self.queue, target.whole, target.request, buffer) if target.is_image else event

    def _wait(self, events: list[cl.Event], commands: object, timeout: float | None) -> None:
        """The driver's own wait sees neither Ctrl-C nor a time limit, so another thread makes it."""

        def finish(keep_alive: object) -> None:
            with suppress(cl.Error):  # The events hold the error.
                self.queue.finish()

        waiter = threading.Thread(target=finish, args=[commands], daemon=True)
        waiter.start()
        status, late_compiler = cl.command_execution_status, self.info.is_pocl
        current, since = None, 0.0
        while waiter.is_alive():
            waiter.join(0.02)
            unfinished = next((each for each in events if each.command_execution_status > status.COMPLETE), None)
            if timeout is None or unfinished is None:
                continue
            # PoCL generates code at a kernel's first launch, which does not count.
            if unfinished is not current or (late_compiler and unfinished.command_execution_status > status.RUNNING):
                current, since = unfinished, time.monotonic()
            elif time.monotonic() - since > timeout:
                raise KernelTimeout(f"ran past the time limit of {timeout:g} s")
        try:
            for event in events:
                event.wait()
        except cl.Error as error:
            raise error if timeout is None else KernelFault(f"crashed on the device ({error})") from error
