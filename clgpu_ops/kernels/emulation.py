"""Runs half kernels on a device without cl_khr_fp16, with half storage and float arithmetic."""

import re

from clgpu_ops.kernels.analysis import HALF_LITERAL
from clgpu_ops.kernels.source import Line, define_lines
from clgpu_ops.ops.sources import KERNEL_FOLDER

NOTE = (
    "the device has no fp16 arithmetic, so half is emulated: half storage and float arithmetic. "
    "Rounding and overflow inside the kernel are those of fp32."
)
_FILE = "<fp16 emulation>"


def emulated(lines: tuple[Line, ...], preprocessed: str) -> tuple[Line, ...]:
    short_masks = re.search(r"\bselect\s*\([^;]*short", preprocessed) or (
        "select" in preprocessed and re.search(r"\bu?short\d*\s+\w", preprocessed)
    )
    header = ["#define CLOPS_SHORT_MASKS"] * bool(short_masks)
    header += (KERNEL_FOLDER / "emulate_half.h").read_text("utf-8").splitlines()
    return (
        *(Line(text, _FILE, number) for number, text in enumerate(header, start=1)),
        *(line._replace(file=_FILE) for line in define_lines(_macros())),
        *(line._replace(text=_in_float(line.text)) for line in lines),
    )


def _in_float(text: str) -> str:
    return "" if re.match(r"\s*#\s*pragma\b.*cl_khr_fp16", text) else HALF_LITERAL.sub(r"\1f", text)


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
