"""Explains why a kernel file does not compile. The driver's log gives the lines, and Clang's errors the cause."""

import re
from collections.abc import Iterator, Sequence

from clgpu_ops.device.base import OCLGRIND, DeviceInfo
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.includes import NOT_FOUND
from clgpu_ops.kernels.presets import BASE_PRESETS, Host
from clgpu_ops.kernels.source import Text
from clgpu_ops.kernels.syntax.facts import Diagnostic

_MOST_ERRORS = 8
_MOST_MACROS = 6
_UNKNOWN_NAME = re.compile(r"(?:undeclared identifier|unknown type name|undeclared function|of function|type) '(\w+)'")
_MACRO_LIKE = re.compile(r"[A-Z][A-Z\d_]*[A-Z\d]|^[A-Z]\d*$")
_OPENCLS_OWN = "CLK_", "M_PI"

_POCL_OR_INTEL = "conda-forge's pocl or Intel's CPU runtime"
# The names that belong to an optional feature; the feature; the extension that shows it; and a driver that has it.
_FEATURES = [
    (r"intel_sub_group\w+", "Intel's subgroups", "cl_intel_subgroups", "Intel's CPU runtime"),
    (r"qcom_\w+|QCOM_\w+", "Qualcomm's extensions", "cl_qcom_", "Adreno's"),
    (r"arm_\w+", "Arm's extensions", "cl_arm_", "Mali's"),
    (r"amd_\w+", "AMD's extensions", "cl_amd_", "AMD's"),
    (r"sub_group_(shuffle|ballot)\w*", "subgroup shuffles and ballots", "cl_khr_subgroup_shuffle", _POCL_OR_INTEL),
    (r"sub_group_(non_uniform|clustered|rotate|elect)\w*", "extended subgroups", "cl_khr_subgroup_non", "Intel's"),
    (r"sub_group_\w+|get_\w*sub_groups?(_\w+)?", "subgroups", "cl_khr_subgroups", _POCL_OR_INTEL),
    (r"work_group_(?!barrier)\w+", "work-group functions", "__opencl_c_work_group_collective", _POCL_OR_INTEL),
    (r"to_(global|local|private)|get_fence", "generic pointers", "__opencl_c_generic_address", _POCL_OR_INTEL),
    (r"dot_(acc_sat|4x8packed)\w*", "integer dot products", "cl_khr_integer_dot_product", "Intel's CPU runtime"),
    (r"enqueue_kernel|get_default_queue|queue_t|ndrange_\w+", "device queues", "__opencl_c_device_enqueue", "Intel's"),
    (r"(read|write)_pipe|pipe", "pipes", "__opencl_c_pipes", "Intel's CPU runtime"),
    (r"(convert_)?double\d*", "double precision", "cl_khr_fp64", "PoCL"),
]


def compile_error(path: str, log: str, cause: str | None = None, advice: str = "") -> InputError:
    """The error for a driver's `log`. Its first line gives `cause`, or else the log's first error."""
    errors = [
        line.strip() for line in log.splitlines() if re.search(r"\berror\b|fatal|Unresolved|find symbol", line, re.I)
    ]
    # PoCL puts the word first. Editors look for the place first.
    errors = [re.sub(r"^error: (.+?:\d+:\d+)(?: <Spelling=.*?>)?: ", r"\1: error: ", line) for line in errors]
    shown = list(dict.fromkeys(errors or log.strip().splitlines()))[:_MOST_ERRORS]
    if cause is None and shown:
        first = next((line for line in shown if not line.endswith(":")), shown[0])  # Not a heading.
        place, _, message = first.rpartition(": error: ")
        cause = f"{message} ({place})." if place else message
    return InputError("\n".join([f"{path} does not compile: {cause}{advice}", *shown]))


def find_cause(errors: Sequence[Diagnostic], text: Text, device: DeviceInfo, preset: str | None) -> str | None:
    """A missing header, feature or macro, if Clang's `errors` in `text` show one. Each brings errors of the next."""
    for error in errors:
        if text.line(error.line).text.lstrip("# \t").startswith("error"):
            if NOT_FOUND in error.message:
                return f"the header {error.message}"
            if "nested too deeply" in error.message:
                return f"the include at {text.place(error.line)} is nested too deeply. Give its file an include guard."
            return f"{text.place(error.line)} stops with #error {error.message}. Check {keyword('defines')}."
    unknown = {found[1]: error for error in reversed(errors) if (found := _UNKNOWN_NAME.search(error.message))}
    names = sorted(unknown, key=lambda name: errors.index(unknown[name]))
    # A name that the file uses as a variable belongs to no feature, and one that it defines further down needs no -D.
    builtins = [name for name in names if not re.search(rf"\b{name}\s*[-+/;,=)\]]", text.line(unknown[name].line).text)]
    macros = [name for name in names if not _is_defined_below(name, text, unknown[name].line)]
    return next(_missing_features(builtins, device), None) or _missing_macros(macros, preset)


def _is_defined_below(name: str, text: Text, line: int) -> bool:
    definition = re.compile(rf"(#\s*define\s+{name}\b|^\w[\w\s*]*\s{name}\s*\()")
    return any(definition.search(each.text) for each in text.lines[line - 1 :])


def _missing_features(names: Sequence[str], device: DeviceInfo) -> Iterator[str]:
    for name in names:
        for pattern, feature, extension, driver in _FEATURES:
            if re.fullmatch(pattern, name) and not any(each.startswith(extension) for each in device.extensions):
                lacking = "Oclgrind" if device.platform == OCLGRIND else "this device"
                yield f"{name} needs {feature}, which {lacking} lacks. Use a driver that has that, such as {driver}."


def _missing_macros(names: Sequence[str], preset: str | None) -> str | None:
    """Macros are told from misspelt variables by their capitals. One may have been pasted into another name."""
    in_half, in_float = Host("half", "half", 0), Host("float", "float", 0)
    of_presets = {name: each.macros(in_half) | each.macros(in_float) for name, each in BASE_PRESETS.items()}
    found = (_MACRO_LIKE.search(name) for name in names if not name.startswith(_OPENCLS_OWN))
    macros = list(dict.fromkeys(each[0] for each in found if each))
    if not macros:
        return None
    listed = ", ".join(macros[:_MOST_MACROS]) + f" and {len(macros) - _MOST_MACROS} more" * (len(macros) > _MOST_MACROS)
    remedy = f"Give {'it' if len(macros) == 1 else 'each'} with {keyword('defines')}"
    best = max(of_presets, key=lambda name: len(of_presets[name].keys() & macros))
    if preset is None and of_presets[best].keys() & macros:
        remedy += f", or try {keyword(preset=best)}"
    return f"{listed} {'is' if len(macros) == 1 else 'are'} not defined. {remedy}."
