"""Lets a kernel compute in real half on a device without cl_khr_fp16, by supplying that extension's built-ins."""

import re
from collections.abc import Collection
from functools import cache

from clgpu_ops.kernels.signature import BUILT_IN_TYPES
from clgpu_ops.kernels.source import Line, define_lines
from clgpu_ops.ops.sources import KERNEL_FOLDER

_HEADERS = ("half.h", "half_math.h", "half_data.h", "half_x86.h")

# A header line that defines one built-in, such as CLOPS_ALL_WIDTHS(CLOPS_UNARY, exp).
_DEFINITION = re.compile(r"CLOPS_\w+\(CLOPS_\w+, (\w+)\)")
# A built-in whose name holds a width or a rounding mode. One line defines all of them: the line for "int" has
# convert_int4_sat, and the line for "vload" has vload8.
_STEM = re.compile(r"convert_([a-z]+)|(vload|vstorea?_half|vstore)(?![a-z]|_half)")


def with_half_builtins(lines: tuple[Line, ...], called: Collection[str]) -> tuple[Line, ...]:
    """The user's lines, after the half types, the constants, and the half forms of the built-ins in `called`."""
    wanted = {found[1] or found[2] if (found := _STEM.match(name)) else name for name in called}
    header = (line for line in _header() if not (found := _DEFINITION.fullmatch(line.text)) or found[1] in wanted)
    return (*header, *_reinterpreting_macros(), *lines)


@cache
def _header() -> tuple[Line, ...]:
    return tuple(
        Line(text, f"<{name}>", number)
        for name in _HEADERS
        for number, text in enumerate((KERNEL_FOLDER / name).read_text("utf-8").splitlines(), start=1)
    )


def _reinterpreting_macros() -> tuple[Line, ...]:
    """as_<type> for every type, since NVIDIA's own take no halves. A header would have to spell out all 66."""
    macros = {f"as_{name}(value)": f"__builtin_astype((value), {name})" for name in BUILT_IN_TYPES}
    return tuple(line._replace(file="<half.h>") for line in define_lines(macros))
