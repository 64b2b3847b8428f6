"""Asks the driver which macros it defines, so that Clang takes the same branch of each #if as the driver does."""

import re
from collections.abc import Collection, Sequence

from clgpu_ops.device.base import Device, Memory, Program
from clgpu_ops.kernels.source import Line

# In a build log: the driver defines a macro that was taken to be undefined.
UNEXPECTED = "clops_must_ask_for_macros"

_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:el)?if(?:n?def)?\b(.*)", re.M)
_DEFINITION = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(.*)", re.M)
_NAME = re.compile(r"\b[A-Za-z_]\w*", re.ASCII)
_PREPROCESSORS_OWN = re.compile(r"defined|_Pragma|__(has|is)_\w+|__(VA_\w+|LINE|FILE|COUNTER|INCLUDE_LEVEL)__")
# The names that a driver may well define, less those that look like an include guard.
_LIKELY = re.compile(r"(?!\w*_H_*$)(_|cl_|CL_VERSION|CLK_|FP_|FLT_|DBL_|HALF_|M_|POCL_|INFINITY$|MAXFLOAT$|NULL$)")
_MOST_BYTES = 1 << 15

_PROBE = """
#define CLOPS_QUOTE(...) #__VA_ARGS__
#define CLOPS_VALUE(...) CLOPS_QUOTE(__VA_ARGS__)
__constant char clops_list[] = ""
{entries}
;
__kernel void list_macros(__global char *clops_out) {{
  for (uint clops_i = 0; clops_i < sizeof clops_list && clops_i < {most}; clops_i++)
    clops_out[clops_i] = clops_list[clops_i];
}}
"""


def _logical_text(lines: Sequence[Line]) -> str:
    return "\n".join(line.text for line in lines).replace("\\\n", "")


def defined_names(lines: Sequence[Line]) -> set[str]:
    """The macros that `lines` may define."""
    return {name for name, _ in _DEFINITION.findall(_logical_text(lines))}


def tested_names(lines: Sequence[Line]) -> set[str]:
    """The names on which an #if of `lines` may depend, directly or through the macros that they define."""
    text = _logical_text(lines)
    bodies: dict[str, list[str]] = {}
    for name, body in _DEFINITION.findall(text):
        bodies.setdefault(name, []).append(body)
    names: set[str] = set()
    pending = _CONDITION.findall(text)
    while pending:
        for name in _NAME.findall(pending.pop()):
            names.add(name)
            pending += bodies.pop(name, [])
    return {name for name in names if not _PREPROCESSORS_OWN.fullmatch(name)}


def any_likely(names: Collection[str]) -> bool:
    """Whether to ask at once. Asking costs a build, so other names are taken to be undefined, and that is checked."""
    return any(map(_LIKELY.match, names))


def undefined_check(names: Collection[str]) -> list[Line]:
    """Lines that put `UNEXPECTED` into the build log if the driver defines one of `names`."""
    texts = ["#if " + " || ".join(f"defined({name})" for name in sorted(names)), f"#error {UNEXPECTED}", "#endif"]
    return [Line(text) for text in texts if names]


def ask_driver(device: Device, names: Collection[str], options: Sequence[str]) -> tuple[tuple[str, str | None], ...]:
    """Each name with the driver's value for it under those build options, or with None. Raises `BuildError`."""
    entries = "\n".join(f'#ifdef {name}\n"{name}=" CLOPS_VALUE({name}) "\\n"\n#endif' for name in sorted(names))
    program = Program("source", _PROBE.format(entries=entries, most=_MOST_BYTES).encode(), tuple(options))
    handle, memory = device.build(program).handle, device.allocate(Memory(_MOST_BYTES))
    (text,) = device.run([], [device.bind(handle, "list_macros", [memory], (1,), (1,))], [(memory, _MOST_BYTES)])
    listed = text.tobytes().partition(b"\0")[0].decode(errors="replace")
    values = dict(re.findall(r"^(\w+)=(.*)", listed, re.M))
    return tuple((name, values.get(name)) for name in sorted(names))
