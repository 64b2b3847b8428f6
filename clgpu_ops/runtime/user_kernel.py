"""Builds and launches a user's kernel. This runs in the child process, which the kernel may take down."""

import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import Any

from clgpu_ops.device.discovery import driver_device
from clgpu_ops.device.driver import cl
from clgpu_ops.device.local import LocalDevice
from clgpu_ops.errors import DeviceError, InputError, KernelFault
from clgpu_ops.plan.limits import Limits
from clgpu_ops.runtime.messages import ArgumentInfo, Built, Code, DeviceFacts, Local, Memory, Request, Response, Sampler
from clgpu_ops.runtime.user_memory import UserBuffer, UserImage
from clgpu_ops.tensors.shapes import show_bytes, show_ints
from clgpu_ops.tensors.worksize import dividing_group, fit_group, size3
from clgpu_ops.tuning.ceilings import copy_bandwidth

_SPACES: Any = cl.kernel_arg_address_qualifier
_ACCESS: Any = cl.kernel_arg_access_qualifier


class Host:
    """`on_clock` is told True as each launch starts, and False when the launches have ended."""

    def __init__(self, platform: str | None, device: str | None, on_clock: Callable[[bool], None]) -> None:
        self._queue = LocalDevice(platform, device)
        self._device = self._queue.info
        self._on_clock = on_clock
        self._programs: dict[Code, cl.Program] = {}

    def facts(self) -> DeviceFacts:
        device, spirv = self._device, False
        with suppress(cl.Error):
            spirv = "SPIR-V" in str(driver_device(device).il_version)
        return DeviceFacts(
            device.summary, device.identity, device.fp16, spirv, device.cache_size, device.max_work_group
        )

    def build(self, code: Code) -> Built:
        try:
            kernels = self._program(code).all_kernels()
        except cl.Error as error:
            if "INVALID_KERNEL" in str(error) or error.routine == "clCreateKernelsInProgram":
                return Built({}, "")
            return Built(None, str(error))
        described = code.kind == "source"
        return Built({k.function_name: [_argument(k, i) for i in range(k.num_args) if described] for k in kernels}, "")

    def binary(self, code: Code) -> bytes:
        return bytes(self._program(code).binaries[0])

    def copy_bandwidth(self) -> float | None:
        return copy_bandwidth(self._queue)

    def _program(self, code: Code) -> cl.Program:
        if code not in self._programs:
            context = self._queue.context
            if code.kind == "binary":
                program = cl.Program(context, [driver_device(self._device)], [code.data])
            else:
                program = cl.Program(context, code.data if code.kind == "spirv" else code.data.decode())
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", cl.CompilerWarning)
                program.build(code.options)
            self._programs[code] = program
        return self._programs[code]

    def launch(self, request: Request) -> Response:
        kernel = cl.Kernel(self._program(request.code), request.kernel)
        limits = Limits(self._device, request.max_image, request.max_work_group)
        response = Response(self._local_size(kernel, request, limits))
        memories = [each for each in request.arguments if isinstance(each, Memory)]
        self._check_memory(memories, request, limits)

        start = time.perf_counter()
        placed = {each.name: self._place(each, seed) for seed, each in enumerate(memories)}
        response.timings["upload"] = (time.perf_counter() - start) * 1e3
        handles = [
            placed[each.name].handle if isinstance(each, Memory) else self._value(each) for each in request.arguments
        ]
        for index, handle in enumerate(handles):
            try:
                kernel.set_arg(index, handle)
            except cl.Error as error:
                raise InputError(f"the driver refuses argument {index} of {request.kernel}: {error}.") from error

        response.samples = [self._run(kernel, request, response.local_size)]
        start = time.perf_counter()
        response.arrays = {each.name: placed[each.name].read() for each in memories if each.read_back}
        response.timings["download"] = (time.perf_counter() - start) * 1e3
        response.overruns = [found for each in placed.values() if (found := each.overrun())]
        # The outputs are those of one launch, also for a kernel that updates a buffer in place.
        if request.repeat and not response.overruns:
            response.samples = [self._run(kernel, request, response.local_size) for _ in range(request.repeat)]
        return response

    def _local_size(self, kernel: cl.Kernel, request: Request, limits: Limits) -> tuple[int, ...] | None:
        info, handle, rank = cl.kernel_work_group_info, driver_device(self._device), len(request.global_size)
        most = kernel.get_work_group_info(info.WORK_GROUP_SIZE, handle)
        required = tuple(kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, handle))
        local = request.local_size
        if any(required):
            if size3(local or required) != required or any(
                a % b for a, b in zip(size3(request.global_size), required, strict=True)
            ):
                raise InputError(
                    f"kernel {request.kernel} requires a local size of {show_ints(required)}, and a global size that "
                    f"is a multiple of it. Give --local {show_ints(required[:rank])}, with --round-global if needed."
                )
            local = required[:rank]
        elif local is None and request.max_work_group:
            local = dividing_group(request.global_size, limits.most_items(most), self._device.max_work_items)
        if local is not None:
            most = limits.most_items(most)
            if fit_group(local, most, self._device.max_work_items) != size3(local):
                raise DeviceError(f"--local {show_ints(local)} is {prod(local)} work-items, and the limit is {most}.")
        return local

    def _check_memory(self, memories: list[Memory], request: Request, limits: Limits) -> None:
        handle = driver_device(self._device)
        for each in memories:
            if each.spec.mem == "image" and (problem := limits.image_problem(each.spec, f"argument {each.name}")):
                raise DeviceError(f"{problem}. Use a smaller tensor or another format.")
            limits.check_object(each.spec, f"argument {each.name}")
        local = sum(each.nbytes for each in request.arguments if isinstance(each, Local))
        constant = max((each.data.nbytes for each in memories if each.constant), default=0)
        for kind, size, most in (
            ("local", local, handle.local_mem_size),
            ("constant", constant, handle.max_constant_buffer_size),
        ):
            if size > most:
                raise DeviceError(
                    f"the kernel needs {show_bytes(size)} of {kind} memory, and the device has {show_bytes(most)}."
                )
        limits.check_memory(sum(each.data.nbytes for each in memories), 0)

    def _place(self, memory: Memory, seed: int) -> UserImage | UserBuffer:
        if memory.spec.mem == "image":
            return UserImage(self._queue, memory)
        # Oclgrind must see the buffer's true end.
        return UserBuffer(self._queue, memory, seed, not memory.constant and self._device.platform != "Oclgrind")

    def _value(self, argument: Local | Sampler | bytes) -> Any:
        if isinstance(argument, Local):
            return cl.LocalMemory(argument.nbytes)
        if isinstance(argument, Sampler):
            modes = (
                getattr(cl.addressing_mode, argument.addressing.upper()),
                getattr(cl.filter_mode, argument.filter.upper()),
            )
            return cl.Sampler(self._queue.context, argument.normalized, *modes)
        return argument

    def _run(self, kernel: cl.Kernel, request: Request, local: tuple[int, ...] | None) -> float:
        commands, compiles_late = self._queue.queue, "Portable" in self._device.platform
        self._on_clock(not compiles_late)
        event = cl.enqueue_nd_range_kernel(commands, kernel, request.global_size, local)
        try:
            commands.flush()
            if compiles_late:  # PoCL generates code at the first launch, which is not the kernel's time.
                while event.command_execution_status > cl.command_execution_status.RUNNING:
                    time.sleep(1e-4)
                self._on_clock(True)
            event.wait()
        except cl.Error as error:
            raise KernelFault(f"crashed on the device ({error})") from error
        self._on_clock(False)
        return (event.profile.end - event.profile.start) / 1e6


def _argument(kernel: Any, index: int) -> ArgumentInfo:
    info = cl.kernel_arg_info
    return ArgumentInfo(
        kernel.get_arg_info(index, info.NAME),
        kernel.get_arg_info(index, info.TYPE_NAME),
        _SPACES.to_string(kernel.get_arg_info(index, info.ADDRESS_QUALIFIER)).lower(),
        _ACCESS.to_string(kernel.get_arg_info(index, info.ACCESS_QUALIFIER)).lower(),
        bool(kernel.get_arg_info(index, info.TYPE_QUALIFIER) & cl.kernel_arg_type_qualifier.CONST),
    )
