"""`File`: a text as Clang parsed it, with its functions, kernels and errors."""

import re
from collections.abc import Iterator
from dataclasses import replace

from clgpu_ops.kernels.signature import Parameter
from clgpu_ops.kernels.syntax import c_types, libclang
from clgpu_ops.kernels.syntax.facts import Diagnostic, Dialect
from clgpu_ops.kernels.syntax.functions import INTEGER_COORDINATES, Function
from clgpu_ops.kernels.syntax.libclang import Cursor, CursorKind

MAIN = "clops-input.cl"
_FP16 = "cl_khr_fp16"
# Clang has half built-ins only while the extension's macro is defined, but the file must find it as the driver has
# it. So in the file it gets another name, of the same length.
_FP16_IN_FILE = "cl_has_fp16"
_DECLARATIONS = (
    *(CursorKind.VAR_DECL, CursorKind.TYPEDEF_DECL, CursorKind.STATIC_ASSERT),
    *(CursorKind.ENUM_DECL, CursorKind.STRUCT_DECL, CursorKind.UNION_DECL),
)


class File:
    """A parsed text. With `half` it may compute in half, whether or not the device can."""

    def __init__(self, code: str, dialect: Dialect, half: bool) -> None:
        dialect = dialect._replace(
            extensions=tuple(each for each in dialect.extensions if each != _FP16) + (_FP16,) * half,
            macros=tuple((name.replace(_FP16, _FP16_IN_FILE), value) for name, value in dialect.macros),
        )
        self._unit = libclang.parse(MAIN, {MAIN: code.replace(_FP16, _FP16_IN_FILE)}, dialect)
        self._errors = list(libclang.errors(self._unit))
        self.errors = [error for _, error in self._errors]
        declared = libclang.descendants(self._unit.cursor, [CursorKind.FUNCTION_DECL], deep=False)
        known: dict[int, Function] = {}
        self.functions = {Function(each, known): libclang.printed(each) for each in declared if each.is_definition()}
        self.kernels = {
            each.cursor.spelling: each
            for each, text in self.functions.items()
            if re.search(r"\b(__)?kernel\b", text.partition("{")[0])
        }

    def chosen(self, name: str | None) -> list[str]:
        """That kernel, or else all of them."""
        return [name] if name and name in self.kernels else list(self.kernels)

    def declarations(self) -> list[Cursor]:
        """All that the text declares outside functions."""
        found = libclang.descendants(self._unit.cursor, _DECLARATIONS, deep=False)
        return [each for each in found if libclang.file_name(each.location.file) == MAIN]

    def first_error(self, kernel: Function) -> Diagnostic | None:
        """In the kernel, or in what it calls."""
        if not self._errors:
            return None
        spans = list(map(span_of, kernel.reachable()))
        return next((error for at, error in self._errors if any(start <= at < end for start, end in spans)), None)

    def declaration_errors(self) -> list[Diagnostic]:
        functions = self.functions if self._errors else ()
        bodies = [list(each.cursor.get_children())[-1].extent for each in functions]
        return [error for at, error in self._errors if not any(e.start.offset <= at < e.end.offset for e in bodies)]

    def layout_checks(self, kernels: list[str]) -> tuple[str, ...]:
        """Lines of C that compile only for a driver that gives those kernels' arguments the types that Clang does."""
        parameters = [each for name in kernels for each in self.kernels[name].parameters]
        facts = dict.fromkeys(fact for each in parameters for fact in c_types.layout_facts(each))
        lines = [f"typedef char clops_layout_{index}[{fact} ? 1 : -1];" for index, fact in enumerate(facts)]
        for name in kernels:
            types = [c_types.resolved_name(each) for each in self.kernels[name].parameters]
            if types and all(types):
                lines.append(f"__kernel void {name}({', '.join(map(str, types))});")
        return tuple(lines)


def span_of(function: Function) -> tuple[int, int]:
    """Where it starts and ends, in bytes. For one that a macro makes, that is the macro's call."""
    return function.cursor.extent.start.offset, function.cursor.extent.end.offset


def parameters_of(kernel: Function) -> Iterator[Parameter]:
    """A kernel's parameters, with what it does with them."""
    for position, declaration in enumerate(kernel.parameters):
        parameter = c_types.describe(declaration, position)
        uses = tuple(sorted(use for origin, use in kernel.uses if origin == position))
        if parameter.kind == "sampler":
            yield replace(parameter, integer_coordinates=INTEGER_COORDINATES in uses)
        else:
            yield replace(parameter, image_calls=uses)
