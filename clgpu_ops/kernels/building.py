"""Builds a user's file on a device, whether it is source, SPIR-V or a file from `clops compile`."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

from clgpu_ops.device.base import OCLGRIND, Device, DeviceInfo, Program
from clgpu_ops.errors import BuildError, DeviceError, InputError, keyword
from clgpu_ops.kernels import spirv
from clgpu_ops.kernels.built import BuiltKernel, from_bytes, is_compiled, to_bytes
from clgpu_ops.kernels.compile_errors import compile_error
from clgpu_ops.kernels.features import feature_in_log
from clgpu_ops.kernels.from_source import build_source
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.presets import BASE_PRESETS
from clgpu_ops.kernels.source import parse_defines, read_bytes
from clgpu_ops.tensors.layout import Precision


def build(
    kernel: Kernel,
    device: Device,
    precision: Precision | None,
    fallback: Precision = "fp32",
    variant: str = "",
    max_image: Sequence[int] | None = None,
) -> BuiltKernel:
    """`fallback` is the precision if neither the user, the preset nor the file gives one.

    `variant` adds macros, as "A=1 B=2". `max_image` lowers the device's limit, which a preset may pass on as a macro.
    """
    precision = _precision_under_preset(kernel, precision)
    data, defines = read_bytes(kernel.file), kernel.defines | parse_defines(variant.split())
    in_oclgrind = device.info.platform == OCLGRIND
    if in_oclgrind and kernel.half == "real":
        raise InputError(
            f"Oclgrind has no half arithmetic, so {keyword('sanitize')} cannot go with {keyword(half='real')}."
        )
    if not (is_compiled(data) or data.startswith(spirv.MAGIC)):
        width = min((limit[0] for limit in (device.info.max_image, max_image) if limit), default=0)
        return build_source(kernel, data, defines, device, precision or fallback, width)
    if kernel.include or defines or kernel.fix_samplers or in_oclgrind:
        options = keyword("include", "defines", "fix_samplers", "sanitize")
        raise InputError(f"{kernel.file} is already compiled, and {options} need source.")
    if is_compiled(data):
        built = _load_compiled(kernel, data, device.info, precision)
    elif kernel.half == "wide":
        raise InputError(f"{kernel.file} is already compiled, and {keyword(half='wide')} needs source.")
    elif device.info.spirv:
        program, signatures = Program("spirv", data, kernel._compiler_options), spirv.signatures(data, kernel.file)
        built = BuiltKernel(program, signatures, device.info.identity, precision or fallback, kernel.preset)
    else:
        raise DeviceError(
            f"{device.info.name} does not take SPIR-V. Run the .cl source, or use a driver that does, "
            "such as conda-forge's pocl."
        )
    try:
        kernels = device.build(built.program).kernels
    except BuildError as error:
        cause = feature_in_log(str(error), device.info, built.program.options)
        raise compile_error(kernel.file, str(error), cause) from None
    if built.program.kind == "spirv":
        spirv.require_kernels(built.signatures, kernels, kernel.file)
    return built


def _precision_under_preset(kernel: Kernel, given: Precision | None) -> Precision | None:
    implied = kernel._preset.precision
    if implied and given not in (None, implied):
        raise InputError(
            f"{keyword(preset=kernel.preset)} stores {implied}, so it cannot go with {keyword(precision=given)}. "
            "Leave out the precision, or choose another variant."
        )
    return implied or given


def compile_to_bytes(kernel: Kernel, device: Device, precision: Precision | None) -> bytes:
    """The content of a compiled file. A half kernel's float build goes in too, to tell rounding from a bug."""
    kernel = copy(kernel)
    kernel.name = None  # The file serves every kernel.
    builds = [built := build(kernel, device, precision)]
    if built.computes_in_half and not built.emulated:
        with suppress(InputError):
            builds.append(build(kernel._in_float(), device, precision))
    return to_bytes([(each, device.binary(device.build(each.program).handle)) for each in builds])


def _load_compiled(kernel: Kernel, data: bytes, info: DeviceInfo, precision: Precision | None) -> BuiltKernel:
    builds, device = from_bytes(data, kernel.file), info.identity
    stored = builds[-1 if kernel.half == "wide" else 0]
    if stored.device != device:
        key = next(key for key in device if stored.device.get(key) != device[key])
        raise InputError(
            f"{kernel.file} was compiled for another device: its {key.replace('_', ' ')} is {stored.device.get(key)}, "
            f"and this one's is {device[key]}. Compile it again, or choose that {keyword('device')}."
        )
    for option, given, fixed in (("preset", kernel.preset, stored.preset), ("precision", precision, stored.precision)):
        if stored.preset and given not in (None, fixed):
            raise InputError(f"{kernel.file} was compiled with the {option} {fixed}, not {given}. Compile it again.")
    if not stored.preset and kernel.preset not in (None, *BASE_PRESETS):  # A plain name still gives the layout.
        raise InputError(f"{kernel.file} was compiled with no preset, not with {kernel.preset}. Compile it again.")
    half = "wide" if stored.emulated else "real"
    if stored.computes_in_half and kernel.half not in (None, half):
        raise InputError(f"{kernel.file} holds only a build with {keyword(half=half)}. Run the source.")
    return replace(stored, precision=precision or stored.precision, preset=kernel.preset or stored.preset)
