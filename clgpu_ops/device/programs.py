"""Builds a program with the driver, or loads it from the cache, and asks the driver about its kernels."""

import warnings
from contextlib import suppress
from typing import Any

from clgpu_ops.device import cache
from clgpu_ops.device.base import DeviceInfo, KernelInfo, Program
from clgpu_ops.device.cache_key import cache_key
from clgpu_ops.device.driver import cl
from clgpu_ops.device.leftovers import may_have_variables, uses_local_memory
from clgpu_ops.errors import BuildError


def build_program(context: cl.Context, info: DeviceInfo, program: Program) -> tuple[cl.Program, list[cl.Kernel]]:
    cached = program.kind == "source"
    key = cache_key(info, program) if cached else None
    if key and (binary := cache.load(key)):
        with suppress(BuildError):
            return _build(context, program._replace(kind="binary", code=binary))
    built, kernels = _build(context, program)
    if key:
        with suppress(cl.Error):
            cache.store(key, built.binaries[0])
    return built, kernels


def _build(context: cl.Context, program: Program) -> tuple[cl.Program, list[cl.Kernel]]:
    try:
        if program.kind == "binary":
            built = cl.Program(context, context.devices, [program.code])
        else:
            built = cl.Program(context, program.code if program.kind == "spirv" else program.code.decode())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # NVIDIA prints a log even for a clean build.
            built.build(program.options)
        return built, list(built.all_kernels())
    except cl.Error as error:
        if "INVALID_KERNEL" in str(error) or error.routine == "clCreateKernelsInProgram":
            return built, []  # It compiles, and has no kernel.
        raise BuildError(str(error)) from error


def describe_kernel(kernel: Any, device: cl.Device, info: DeviceInfo, program: Program) -> KernelInfo:
    sizes, options, variable_bytes = cl.kernel_work_group_info, "", 0
    with suppress(cl.Error):  # Older drivers have no such variables, and do not know the question.
        options = kernel.program.get_build_info(device, cl.program_build_info.OPTIONS)
        variable_bytes = kernel.program.get_build_info(device, cl.program_build_info.GLOBAL_VARIABLE_TOTAL_SIZE)
    local_bytes = kernel.get_work_group_info(sizes.LOCAL_MEM_SIZE, device)
    return KernelInfo(
        uses_local_memory(info, program, local_bytes),
        may_have_variables(info, program, options, variable_bytes),
        kernel.get_work_group_info(sizes.WORK_GROUP_SIZE, device),
        kernel.get_work_group_info(sizes.COMPILE_WORK_GROUP_SIZE, device),
        kernel.num_args,
        local_bytes,
    )
