"""Builds a user's file on a device, and works out each kernel's signature."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from clgpu_ops.device.base import OCLGRIND, Device, DeviceInfo, Program
from clgpu_ops.errors import BuildError, DeviceError, InputError, keyword
from clgpu_ops.kernels import emulation, spirv
from clgpu_ops.kernels.analysis import NORMALIZED, Analysis, bare_type
from clgpu_ops.kernels.built import BuiltKernel, from_bytes, is_compiled
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.presets import NO_PRESET, PRESETS
from clgpu_ops.kernels.signature import Kind, Parameter, Signature
from clgpu_ops.kernels.source import Text, define_lines, flatten, parse_defines, read_bytes
from clgpu_ops.tensors.layout import Precision

_MOST_ERRORS = 8
_analysis = lru_cache(maxsize=16)(Analysis)


def build(
    kernel: Kernel, device: Device, precision: Precision | None, fallback: Precision = "fp32", variant: str = ""
) -> BuiltKernel:
    """`fallback` is the precision if neither the user nor the file gives one. `variant` adds macros, as "A=1 B=2"."""
    data, defines = read_bytes(kernel.file), kernel.defines | parse_defines(variant.split())
    if not (is_compiled(data) or data.startswith(spirv.MAGIC)):
        return _build_source(kernel, data, defines, device, precision or fallback)
    if kernel.include or defines or kernel.fix_samplers or device.info.platform == OCLGRIND:
        options = keyword("include", "defines", "fix_samplers", "sanitize")
        raise InputError(f"{kernel.file} is already compiled, and {options} need source.")
    if is_compiled(data):
        built = _load_compiled(kernel, data, device.info, precision)
    elif device.info.spirv:
        program, signatures = Program("spirv", data, tuple(kernel.build_options)), spirv.signatures(data, kernel.file)
        built = BuiltKernel(program, signatures, device.info.identity, precision or fallback, kernel.preset)
    else:
        raise DeviceError(
            f"{device.info.name} does not take SPIR-V. Run the .cl source, or use a driver that does, "
            "such as conda-forge's pocl."
        )
    try:
        kernels = device.build(built.program).kernels
    except BuildError as error:
        raise _compile_error(kernel.file, str(error), emulated=False) from None
    if built.program.kind == "spirv":
        spirv.require_kernels(built.signatures, kernels, kernel.file)
    return built


def _load_compiled(kernel: Kernel, data: bytes, info: DeviceInfo, precision: Precision | None) -> BuiltKernel:
    stored, device = from_bytes(data, kernel.file), info.identity
    if stored.device != device:
        key = next(key for key in device if stored.device.get(key) != device[key])
        raise InputError(
            f"{kernel.file} was compiled for another device: its {key.replace('_', ' ')} is {stored.device.get(key)}, "
            f"and this one's is {device[key]}. Compile it again, or choose that {keyword('device')}."
        )
    for option, given, fixed in (("preset", kernel.preset, stored.preset), ("precision", precision, stored.precision)):
        if stored.preset and given not in (None, fixed):
            raise InputError(f"{kernel.file} was compiled with the {option} {fixed}, not {given}. Compile it again.")
    return replace(stored, precision=precision or stored.precision, preset=kernel.preset or stored.preset)


def _build_source(
    kernel: Kernel, data: bytes, defines: dict[str, str], device: Device, precision: Precision
) -> BuiltKernel:
    defines = PRESETS.get(kernel.preset or "", NO_PRESET).defines(precision) | defines
    lines = define_lines(defines) + flatten(kernel.file, data, kernel.include)
    analysis, notes = _analysis(Text(lines).code, device.info.fp16), []

    names = [kernel.name] if kernel.name else None
    mend = kernel._mends_samplers and analysis.misuses_samplers(names)
    if mend:
        lines = define_lines({NORMALIZED: "CLK_NORMALIZED_COORDS_FALSE"}) + lines
        notes.append("a normalized sampler is used with integer coordinates, so it was made unnormalized.")

    half_use = None if device.info.fp16 else analysis.half_use
    # Code that seems only to store halves is tried as it is first.
    for emulate in [True] if half_use == "arithmetic" else [False, True]:
        text = Text(emulation.emulated(lines, analysis.text) if emulate else lines)
        program = Program("source", text.code.encode(), ("-cl-kernel-arg-info", *kernel.build_options))
        try:
            found = device.build(program, rebuild=_reads_headers(text, program.options)).kernels
            break
        except BuildError as error:
            if emulate or half_use != "storage" or "half" not in str(error):
                raise _compile_error(kernel.file, text.relocated(str(error)), emulate) from None
    if not found:
        raise InputError(f"{kernel.file} has no kernel under these options. Check {keyword('preset', 'defines')}.")

    signatures = [_signature(name, each.arguments, text, analysis, emulate, mend) for name, each in found.items()]
    notes += [emulation.NOTE] * emulate
    return BuiltKernel(program, signatures, device.info.identity, precision, kernel.preset, emulate, tuple(notes), text)


def _reads_headers(text: Text, options: Sequence[str]) -> bool:
    """Whether the compiler reads headers by itself. An earlier build would then hide an edit to one of them."""
    return bool(re.search(r"^\s*#\s*include", text.code, re.M) or re.search("-include|-imacros", " ".join(options)))


def _compile_error(path: str, log: str, emulated: bool) -> InputError:
    errors = [
        line.strip() for line in log.splitlines() if re.search(r"\berror\b|fatal|Unresolved|find symbol", line, re.I)
    ]
    # PoCL puts the word first. Editors look for the place first.
    errors = [re.sub(r"^error: (.+?:\d+:\d+)(?: <Spelling=.*?>)?: ", r"\1: error: ", line) for line in errors]
    shown = list(dict.fromkeys(errors or log.strip().splitlines()))[:_MOST_ERRORS]
    cause = ""
    if emulated:
        cause = " with half emulated as float (the device has no fp16, and casts of a half's bits cannot be emulated)"
    return InputError("\n".join([f"{path} does not compile{cause}:", *shown]))


def _signature(
    name: str, arguments: Sequence[Sequence[str]], text: Text, analysis: Analysis, emulated: bool, mended: bool
) -> Signature:
    lines = [line for line in text.lines if re.search(rf"\b{name}\s*\(", line.text)] or text.lines[-1:]
    line = next((line for line in lines if "void" in line.text), lines[0])
    problem = warning = None
    uses = analysis.normalized_uses(name)
    if True in uses and not mended:
        warning = (
            f"kernel {name} reads with integer coordinates through a normalized sampler, which is undefined. "
            f"Use CLK_NORMALIZED_COORDS_FALSE, or {keyword(fix_samplers=True)}."
        )
    if False in uses and mended:
        problem = "it needs its normalized sampler, which was made unnormalized for other reads. Mend the source."
    if emulated and (code := analysis.reinterpreted_half(name)):
        problem = f"the device has no fp16, and {code} cannot be emulated. Use a device with cl_khr_fp16, or fp32."
    parameters = tuple(_parameter(info, name, analysis, emulated) for info in arguments)
    body = re.search(rf"\b{name}\s*\(.*?(?=\b(?:__)?kernel\b|\Z)", analysis.raw, re.S)
    rank = 1 + max(map(int, re.findall(r"get_global_id\s*\(\s*([012])", body[0] if body else "")), default=0)
    return Signature(name, parameters, f"{line.file}:{line.number}", problem, warning, rank)


def _parameter(info: Sequence[str], kernel: str, analysis: Analysis, emulated: bool) -> Parameter:
    name, written, space, access, const = info
    target = bare_type(written.replace("*", ""))
    if access != "none" and not written.endswith("*"):
        kind: Kind = "unsupported" if re.search("image(1d|3d|2d_[ad])|pipe", target) else "image"
        return Parameter(name, f"__{access} {target}", kind, access != "write_only", access != "read_only")
    if target == "sampler_t":
        integer = (name, True) in analysis.sampler_uses(kernel)
        return Parameter(name, target, "sampler", integer_coordinates=integer)
    shape = None if target == "void" else analysis.resolve(target, 4 if emulated else 2)
    size, scalars = (shape.size, shape.scalars) if shape else (0, ())
    if space == "private":
        return Parameter(name, target, "value" if shape else "unsupported", size=size, scalars=scalars)
    constant = space == "constant"
    declaration = f"__{space} {'const ' * (bool(const) and not constant)}{target}*"
    if space == "local":
        return Parameter(name, declaration, "local", size=size, scalars=scalars)
    return Parameter(name, declaration, "buffer", True, not (const or constant), constant, size, scalars)
