"""Answers the questions of `reader`, in Clang's process."""

import re
from pathlib import Path

from clgpu_ops.kernels.syntax import c_types, libclang
from clgpu_ops.kernels.syntax.facts import Dialect, FileFacts, FloatFacts, Includes, KernelFacts
from clgpu_ops.kernels.syntax.file import File, parameters_of
from clgpu_ops.kernels.syntax.float_twin import compare_with_twin
from clgpu_ops.kernels.syntax.functions import INTEGER_COORDINATES, NORMALIZED, Function


def includes(path: str, texts: dict[str, str], preface: str, dialect: Dialect) -> Includes:
    unit = libclang.parse(path, texts, dialect, preface, bodies=False)
    entered = {
        tuple(line for _, line in places): header
        for header, places in libclang.inclusions(unit)
        if places and places[0][0] == str(Path(path))
    }
    return Includes(entered, [error for _, error in libclang.errors(unit)])


def read(dialect: Dialect, code: str, only: str | None) -> FileFacts:
    file, computes_in_half = File(code, dialect, half=False), False
    if file.errors:
        with_half = File(code, dialect, half=True)
        if computes_in_half := bool(set(file.errors) - set(with_half.errors)):
            file = with_half
    text = "".join(file.functions.values())
    short_masks = re.search(r"\bselect\s*\([^;]*short", text) or (
        "select" in text and re.search(r"short\d*\s+\w", text)
    )
    # Clang drops a statement that it cannot read, so after an error the text as written counts too.
    called = re.findall(r"(\w+)\)*\s*\(", text + code if file.errors else text)
    return FileFacts(
        {name: _kernel_facts(each, file, name in file.chosen(only)) for name, each in file.kernels.items()},
        file.errors,
        file.declaration_errors(),
        computes_in_half,
        frozenset(called),
        bool(short_masks),
        file.layout_checks(list(file.kernels)),
    )


def _kernel_facts(kernel: Function, file: File, in_full: bool) -> KernelFacts:
    if not in_full:
        parameters = tuple(c_types.describe(each, position) for position, each in enumerate(kernel.parameters))
        return KernelFacts(kernel.cursor.location.line, parameters)
    reachable = kernel.reachable()
    return KernelFacts(
        kernel.cursor.location.line,
        tuple(parameters_of(kernel)),
        frozenset(use == INTEGER_COORDINATES for origin, use in kernel.uses if origin == NORMALIZED),
        1 + max((axis for each in reachable for axis in each.grid_axes()), default=0),
        kernel.local_bytes(),
        file.first_error(kernel),
    )


def read_in_float(dialect: Dialect, code: str, float_code: str, only: str | None) -> FloatFacts:
    real, wide = File(code, dialect, half=True), File(float_code, dialect, half=False)
    return compare_with_twin(real, wide, float_code.count("\n") - code.count("\n"), only)
