"""Builds a user's file on the worker's device, and works out each kernel's signature."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from clgpu_ops.custom import emulation, program, spirv
from clgpu_ops.custom.analysis import NORMALIZED, Analysis, bare_type
from clgpu_ops.custom.presets import NO_PRESET, PRESETS
from clgpu_ops.custom.program import Program
from clgpu_ops.custom.signature import Kind, Parameter, Signature
from clgpu_ops.custom.source import Text, define_lines, flatten, parse_defines, read_bytes
from clgpu_ops.custom.worker import Worker
from clgpu_ops.errors import DeviceError, InputError
from clgpu_ops.runtime.messages import ArgumentInfo, Built, Code
from clgpu_ops.tensors.layout import Precision

_MOST_ERRORS = 8


@dataclass(frozen=True)
class Recipe:
    """The options that decide what is built."""

    file: str
    kernel: str | None = None
    preset: str | None = None
    precision: Precision | None = None
    include: Sequence[str] = ()
    define: Sequence[str] = ()
    build_option: Sequence[str] = ()
    fix_samplers: bool = False

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From a command's options, which may hold others too."""
        return cls(**{each.name: values[each.name] for each in fields(cls) if each.name in values})


def build(recipe: Recipe, worker: Worker, default_precision: Precision = "fp32") -> Program:
    data = read_bytes(recipe.file)
    precision = recipe.precision or default_precision
    if program.is_compiled(data):
        return _load_compiled(recipe, data, worker)
    if data.startswith(spirv.MAGIC):
        return _load_spirv(recipe, data, worker, precision)
    return _build_source(recipe, data, worker, precision)


def _refuse_source_options(recipe: Recipe, worker: Worker) -> None:
    if recipe.include or recipe.define or recipe.fix_samplers or worker.sanitize:
        raise InputError(f"{recipe.file} is already compiled, and -I, -D, --fix-samplers and --sanitize need source.")


def _load_compiled(recipe: Recipe, data: bytes, worker: Worker) -> Program:
    _refuse_source_options(recipe, worker)
    stored, device = program.from_bytes(data, recipe.file), worker.device().identity
    if stored.device != device:
        key = next(key for key in device if stored.device.get(key) != device[key])
        raise InputError(
            f"{recipe.file} was compiled for another device: its {key.replace('_', ' ')} is {stored.device.get(key)}, "
            f"and this one's is {device[key]}. Compile it again, or choose that --device."
        )
    for flag, given, fixed in (
        ("preset", recipe.preset, stored.preset),
        ("precision", recipe.precision, stored.precision),
    ):
        if stored.preset and given not in (None, fixed):
            raise InputError(f"{recipe.file} was compiled with --{flag} {fixed}, not {given}. Compile it again.")
    _checked(worker.build(stored.code), recipe.file)
    return replace(stored, precision=recipe.precision or stored.precision, preset=recipe.preset or stored.preset)


def _load_spirv(recipe: Recipe, data: bytes, worker: Worker, precision: Precision) -> Program:
    _refuse_source_options(recipe, worker)
    device = worker.device()
    if not device.spirv:
        raise DeviceError(
            f"{device.identity['name']} does not take SPIR-V. Run the .cl source, or use a driver that does, "
            "such as conda-forge's pocl."
        )
    signatures, code = spirv.signatures(data, recipe.file), Code("spirv", data, tuple(recipe.build_option))
    _checked(worker.build(code), recipe.file)
    return Program(code, signatures, device.identity, precision, recipe.preset)


def _build_source(recipe: Recipe, data: bytes, worker: Worker, precision: Precision) -> Program:
    defines = PRESETS.get(recipe.preset or "", NO_PRESET).defines(precision) | parse_defines(recipe.define)
    lines = define_lines(defines) + flatten(recipe.file, data, recipe.include)
    device = worker.device()
    analysis = Analysis(Text(lines).code, device.fp16)
    notes = []

    kernels = [recipe.kernel] if recipe.kernel else None
    mend = (recipe.fix_samplers or recipe.preset == "paddle") and analysis.misuses_samplers(kernels)
    if mend:
        lines = define_lines({NORMALIZED: "CLK_NORMALIZED_COORDS_FALSE"}) + lines
        notes.append("a normalized sampler is used with integer coordinates, so it was made unnormalized.")

    def attempt(emulate: bool) -> tuple[Text, Code, Built]:
        text = Text(emulation.emulated(lines, analysis.text) if emulate else lines)
        code = Code("source", text.code.encode(), ("-cl-kernel-arg-info", *recipe.build_option))
        return text, code, worker.build(code)

    half_use = None if device.fp16 else analysis.half_use
    text, code, built = attempt(emulate := half_use == "arithmetic")
    if built.kernels is None and half_use == "storage" and "half" in built.log:
        text, code, built = attempt(emulate := True)
    found = _checked(built, recipe.file, text, emulate)
    if not found:
        raise InputError(f"{recipe.file} has no kernel under these options. Check --preset and -D.")

    signatures = [_signature(name, arguments, text, analysis, emulate, mend) for name, arguments in found.items()]
    notes += [emulation.NOTE] * emulate
    return Program(code, signatures, device.identity, precision, recipe.preset, emulate, tuple(notes), text)


def _checked(
    built: Built, path: str, text: Text | None = None, emulated: bool = False
) -> dict[str, list[ArgumentInfo]]:
    if built.kernels is not None:
        return built.kernels
    log = text.relocated(built.log) if text else built.log
    errors = [
        line.strip() for line in log.splitlines() if re.search(r"\berror\b|fatal|Unresolved|find symbol", line, re.I)
    ]
    # PoCL puts the word first. Editors look for the place first.
    errors = [re.sub(r"^error: (.+?:\d+:\d+)(?: <Spelling=.*?>)?: ", r"\1: error: ", line) for line in errors]
    shown = list(dict.fromkeys(errors or log.strip().splitlines()))[:_MOST_ERRORS]
    cause = ""
    if emulated:
        cause = " with half emulated as float (the device has no fp16, and casts of a half's bits cannot be emulated)"
    raise InputError("\n".join([f"{path} does not compile{cause}:", *shown]))


def _signature(
    name: str, arguments: list[ArgumentInfo], text: Text, analysis: Analysis, emulated: bool, mended: bool
) -> Signature:
    lines = [line for line in text.lines if re.search(rf"\b{name}\s*\(", line.text)] or text.lines[-1:]
    line = next((line for line in lines if "void" in line.text), lines[0])
    problem = warning = None
    uses = analysis.normalized_uses(name)
    if True in uses and not mended:
        warning = (
            f"kernel {name} reads with integer coordinates through a normalized sampler, which is undefined. "
            "Use CLK_NORMALIZED_COORDS_FALSE, or --fix-samplers."
        )
    if False in uses and mended:
        problem = "it needs its normalized sampler, which was made unnormalized for other reads. Mend the source."
    if emulated and (code := analysis.reinterpreted_half(name)):
        problem = f"the device has no fp16, and {code} cannot be emulated. Use a device with cl_khr_fp16, or fp32."
    parameters = tuple(_parameter(info, name, analysis, emulated) for info in arguments)
    body = re.search(rf"\b{name}\s*\(.*?(?=\b(?:__)?kernel\b|\Z)", analysis.raw, re.S)
    rank = 1 + max(map(int, re.findall(r"get_global_id\s*\(\s*([012])", body[0] if body else "")), default=0)
    return Signature(name, parameters, f"{line.file}:{line.number}", problem, warning, rank)


def _parameter(info: ArgumentInfo, kernel: str, analysis: Analysis, emulated: bool) -> Parameter:
    name, target = info.name, bare_type(info.type.replace("*", ""))
    if info.access != "none" and not info.type.endswith("*"):
        kind: Kind = "unsupported" if re.search("image(1d|3d|2d_[ad])|pipe", target) else "image"
        return Parameter(
            name, f"__{info.access} {target}", kind, info.access != "write_only", info.access != "read_only"
        )
    if target == "sampler_t":
        integer = (name, True) in analysis.sampler_uses(kernel)
        return Parameter(name, target, "sampler", integer_coordinates=integer)
    shape = None if target == "void" else analysis.resolve(target, 4 if emulated else 2)
    size, scalars = (shape.size, shape.scalars) if shape else (0, ())
    if info.space == "private":
        return Parameter(name, target, "value" if shape else "unsupported", size=size, scalars=scalars)
    constant = info.space == "constant"
    declaration = f"__{info.space} {'const ' * (info.const and not constant)}{target}*"
    if info.space == "local":
        return Parameter(name, declaration, "local", size=size, scalars=scalars)
    return Parameter(name, declaration, "buffer", True, not (info.const or constant), constant, size, scalars)
