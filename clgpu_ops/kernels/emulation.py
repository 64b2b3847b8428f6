"""The float build of a half kernel: half storage, and float arithmetic."""

import re
from dataclasses import replace

from clgpu_ops.errors import keyword
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.signature import Signature
from clgpu_ops.kernels.source import Line, Text, define_lines
from clgpu_ops.kernels.syntax import reader
from clgpu_ops.kernels.syntax.facts import Dialect, FileFacts
from clgpu_ops.ops.sources import KERNEL_FOLDER

NOTE = "half is emulated: half storage and float arithmetic. Rounding and overflow inside the kernel are those of fp32."
NO_ROUNDING = {"clops_round": ""}  # With this macro, the float build does not round what it stores either.
_FILE = "<fp16 emulation>"
_HALF_LITERAL = re.compile(r"(?<![\w.])((?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)[hH]\b")


def float_build(
    kernel: Kernel, text: Text, facts: FileFacts, signatures: dict[str, Signature], dialect: Dialect
) -> tuple[tuple[Line, ...], tuple[str, ...], dict[str, Signature]]:
    """The lines to compile, the checks of their layout, and the signatures. A kernel that needs halves is left out."""
    wide = Text(emulated(text.lines, facts.short_masks))
    found = reader.read_in_float(kernel.file, text.code, wide.code, kernel.name, dialect)
    kept = {}
    for name, signature in signatures.items():
        if obstacle := found.obstacles.get(name):
            problem = (
                f"{obstacle.message} at {text.place(obstacle.line)} cannot be emulated in float, which "
                f"{keyword(half='wide')} and {keyword('sanitize')} compute in."
            )
            kept[name] = replace(signature, problem=problem)
        elif name in found.parameters:
            local_bytes = found.local_bytes[name]
            kept[name] = replace(signature, parameters=found.parameters[name], local_bytes=local_bytes)
    if found.obstacles and not found.parameters:  # What stands outside the functions may not compile either.
        return (), (), kept
    return _blanked(wide, found.unneeded), found.layout_checks, kept


def _blanked(text: Text, spans: list[tuple[int, int]]) -> tuple[Line, ...]:
    """The lines with blanks for those bytes of their code. Directives stay, since later code may need them."""
    code = bytearray(text.code.encode())
    for start, end in spans:
        code[start:end] = re.sub(rb"[^\n]", b" ", code[start:end])
    lines, in_directive = [], False
    for line, blanked in zip(text.lines, code.decode().split("\n")[1:], strict=False):
        in_directive = in_directive or line.text.lstrip().startswith("#")
        lines.append(line if in_directive else line._replace(text=blanked))
        in_directive = in_directive and line.text.endswith("\\")
    return tuple(lines)


def emulated(lines: tuple[Line, ...], short_masks: bool) -> tuple[Line, ...]:
    """`lines` with a float for each half. `short_masks` adds a `select` that takes a half's mask."""
    header = ["#define CLOPS_SHORT_MASKS"] * short_masks
    header += (KERNEL_FOLDER / "emulate_half.h").read_text("utf-8").splitlines()
    return (
        *(Line(text, _FILE, number) for number, text in enumerate(header, start=1)),
        *(line._replace(file=_FILE) for line in define_lines(_macros())),
        *(line._replace(text=_in_float(line.text)) for line in lines),
    )


def _in_float(text: str) -> str:
    return "" if re.match(r"\s*#\s*pragma\b.*cl_khr_fp16", text) else _HALF_LITERAL.sub(r"\1f", text)


def _macros() -> dict[str, str]:
    macros = {
        "read_imageh": "read_imagef",
        "write_imageh(image, ...)": "clops_write_imageh(image, __VA_ARGS__)",
        "clops_write_imageh(image, at, v)": "write_imagef(image, at, clops_round((float4)(v)))",
        "HALF_MAX": "65504.0f",
        "HALF_MIN": "0x1p-14f",
        "HALF_EPSILON": "0x1p-10f",
    }
    for width in ("", "2", "3", "4", "8", "16"):
        macros[f"half{width}"] = f"clops_half{width}"
        for name in (f"half{width}", f"clops_half{width}"):
            macros[f"convert_{name}(...)"] = f"clops_round(convert_float{width}(__VA_ARGS__))"
            macros[f"convert_{name}_rte"] = f"convert_half{width}"
            # This compiles only where the operand really has the size of the halves.
            macros[f"as_{name}(...)"] = f"clops_from_bits{width}(as_ushort{width}(__VA_ARGS__))"
        for aligned in ("",) if width == "3" else ("", "a"):
            load, store = (f"vload{width}(i, p)", f"vstore{width}(V, i, p)") if width else ("((p)[i])", "((p)[i] = V)")
            macros[f"vload{aligned}_half{width}(i, p)"] = load
            for mode in ("", "_rte"):
                macros[f"vstore{aligned}_half{width}{mode}(v, i, p)"] = store.replace("V", "clops_round(v)")
    return macros
