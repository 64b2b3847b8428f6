"""Explains why a kernel file does not compile. The driver's log gives the lines, and Clang's errors the cause."""

import re
from collections.abc import Sequence

from clgpu_ops.device.base import DeviceInfo
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.features import missing_feature
from clgpu_ops.kernels.includes import NOT_FOUND
from clgpu_ops.kernels.presets import BASE_PRESETS, Host
from clgpu_ops.kernels.source import Text
from clgpu_ops.kernels.syntax.facts import Diagnostic

_MOST_ERRORS = 8
_MOST_MACROS = 6
_UNKNOWN_NAME = re.compile(r"(?:undeclared identifier|unknown type name|undeclared function|of function|type) '(\w+)'")
_MACRO_LIKE = re.compile(r"[A-Z][A-Z\d_]*[A-Z\d]|^[A-Z]\d*$")
_OPENCLS_OWN = "CLK_", "M_PI"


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
    unknown = _unknown_names(errors)
    # A name that the file defines further down needs no -D.
    macros = [name for name, line in unknown.items() if not _is_defined_below(name, text, line)]
    return feature_in_errors(errors, text, device) or _missing_macros(macros, preset)


def feature_in_errors(errors: Sequence[Diagnostic], text: Text, device: DeviceInfo) -> str | None:
    """A feature that the device lacks, if Clang's `errors` show one. A name that is used as a variable is of none."""
    lines = {name: text.line(line).text for name, line in _unknown_names(errors).items()}
    return missing_feature([name for name in lines if not re.search(rf"\b{name}\s*[-+/;,=)\]]", lines[name])], device)


def bad_options(options: Sequence[str], log: str) -> str | None:
    """The cause, if the driver's `log` blames the build options."""
    if version := re.search(r"-cl-std specified OpenCL C version ([\d.]+)", log):  # PoCL has 1.2 and 3.0, but no 2.0.
        return f"this driver has no OpenCL C {version[1]}. Leave out -cl-std, or give -cl-std=CL3.0."
    refused = "INVALID_BUILD_OPTIONS" in log and options
    return f"the driver refuses the build options {' '.join(options)}." if refused else None


def _unknown_names(errors: Sequence[Diagnostic]) -> dict[str, int]:
    """Each name that Clang does not know, with the line of its first use."""
    lines: dict[str, int] = {}
    for error in errors:
        if found := _UNKNOWN_NAME.search(error.message):
            lines.setdefault(found[1], error.line)
    return lines


def _is_defined_below(name: str, text: Text, line: int) -> bool:
    definition = re.compile(rf"(#\s*define\s+{name}\b|^\w[\w\s*]*\s{name}\s*\()")
    return any(definition.search(each.text) for each in text.lines[line - 1 :])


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
