"""Answers the questions of `reader`, in Clang's process."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from clgpu_ops.kernels.signature import Parameter
from clgpu_ops.kernels.syntax import c_types, half_bits, libclang
from clgpu_ops.kernels.syntax.facts import Diagnostic, Dialect, FileFacts, FloatFacts, Includes, KernelFacts
from clgpu_ops.kernels.syntax.functions import INTEGER_COORDINATES, NORMALIZED, Function
from clgpu_ops.kernels.syntax.libclang import CursorKind

_MAIN = "clops-input.cl"
_FP16 = "cl_khr_fp16"
# Clang has half built-ins only while the extension's macro is defined, but the file must find it as the driver has
# it. So in the file it gets another name, of the same length.
_FP16_IN_FILE = "cl_has_fp16"


class _File:
    """A parsed text. With `half` it may compute in half, whether or not the device can."""

    def __init__(self, code: str, dialect: Dialect, half: bool) -> None:
        dialect = dialect._replace(
            extensions=tuple(each for each in dialect.extensions if each != _FP16) + (_FP16,) * half,
            macros=tuple((name.replace(_FP16, _FP16_IN_FILE), value) for name, value in dialect.macros),
        )
        self._unit = libclang.parse(_MAIN, {_MAIN: code.replace(_FP16, _FP16_IN_FILE)}, dialect)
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

    def first_error(self, kernel: Function) -> Diagnostic | None:
        """In the kernel, or in what it calls."""
        if not self._errors:
            return None
        spans = list(map(_span, kernel.reachable()))
        return next((error for at, error in self._errors if any(start <= at < end for start, end in spans)), None)

    def declaration_errors(self) -> list[Diagnostic]:
        functions = self.functions if self._errors else ()
        bodies = [list(each.cursor.get_children())[-1].extent for each in functions]
        return [error for at, error in self._errors if not any(e.start.offset <= at < e.end.offset for e in bodies)]

    def layout_checks(self, kernels: list[str]) -> tuple[str, ...]:
        parameters = [each for name in kernels for each in self.kernels[name].parameters]
        return tuple(dict.fromkeys(check for each in parameters for check in c_types.layout_checks(each)))


def _span(function: Function) -> tuple[int, int]:
    """Where it starts and ends, in bytes. For one that a macro makes, that is the macro's call."""
    return function.cursor.extent.start.offset, function.cursor.extent.end.offset


def includes(path: str, texts: dict[str, str], preface: str, dialect: Dialect) -> Includes:
    unit = libclang.parse(path, texts, dialect, preface, bodies=False)
    entered = {
        tuple(line for _, line in places): header
        for header, places in libclang.inclusions(unit)
        if places and places[0][0] == str(Path(path))
    }
    return Includes(entered, [error for _, error in libclang.errors(unit)])


def read(dialect: Dialect, code: str, only: str | None) -> FileFacts:
    file, computes_in_half = _File(code, dialect, half=False), False
    if file.errors:
        with_half = _File(code, dialect, half=True)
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


def _kernel_facts(kernel: Function, file: _File, in_full: bool) -> KernelFacts:
    if not in_full:
        parameters = tuple(c_types.describe(each, position) for position, each in enumerate(kernel.parameters))
        return KernelFacts(kernel.cursor.location.line, parameters)
    reachable = kernel.reachable()
    return KernelFacts(
        kernel.cursor.location.line,
        tuple(_parameters(kernel)),
        frozenset(use == INTEGER_COORDINATES for origin, use in kernel.uses if origin == NORMALIZED),
        1 + max((axis for each in reachable for axis in each.grid_axes()), default=0),
        kernel.local_bytes(),
        file.first_error(kernel),
    )


def _parameters(kernel: Function) -> Iterator[Parameter]:
    for position, declaration in enumerate(kernel.parameters):
        parameter = c_types.describe(declaration, position)
        uses = tuple(sorted(use for origin, use in kernel.uses if origin == position))
        if parameter.kind == "sampler":
            yield replace(parameter, integer_coordinates=INTEGER_COORDINATES in uses)
        else:
            yield replace(parameter, image_calls=uses)


def read_in_float(dialect: Dialect, code: str, float_code: str, only: str | None) -> FloatFacts:
    real, wide = _File(code, dialect, half=True), _File(float_code, dialect, half=False)
    added_lines = float_code.count("\n") - code.count("\n")
    parameters, obstacles = {}, {}
    for name in real.chosen(only):
        if obstacle := next(_obstacles(name, real, wide, added_lines), None):
            obstacles[name] = obstacle
        else:
            pairs = zip(_parameters(real.kernels[name]), _parameters(wide.kernels[name]), strict=True)
            parameters[name] = tuple(_widened(*pair) for pair in pairs)

    needed = {_span(each) for name in parameters for each in wide.kernels[name].reachable()}
    own = [each for each in wide.functions if each.cursor.extent.start.line > added_lines]
    unneeded = {span for span in map(_span, own) if not any(span[0] < end and start < span[1] for start, end in needed)}
    local_bytes = {name: wide.kernels[name].local_bytes() for name in parameters}
    return FloatFacts(parameters, local_bytes, obstacles, sorted(unneeded), wide.layout_checks(list(parameters)))


def _obstacles(name: str, real: _File, wide: _File, added_lines: int) -> Iterator[Diagnostic]:
    """Why a kernel would not compute the same in the file `wide`. The lines are those of `real`."""
    kernel, twin = real.kernels[name], wide.kernels.get(name)
    places = [*half_bits.mixed_buffers(kernel)]
    places += [place for each in kernel.reachable() for place in half_bits.reinterpretations(each)]
    yield from (Diagnostic(_MAIN, node.location.line, what) for node, what in places)

    if twin is None:
        yield Diagnostic(_MAIN, kernel.cursor.location.line, "its declaration")
    elif error := wide.first_error(twin):
        if real.first_error(kernel):  # It is wrong either way, which the driver's log will show.
            return
        message = re.sub(r" \(.*?\)", "", error.message)
        what = "as_ on a half" if "reinterpretation" in message else f"code that needs real halves ({message})"
        yield Diagnostic(_MAIN, error.line - added_lines, what.replace("clops_", ""))
    else:
        sizes = ([query for each in f.reachable() for query in half_bits.size_queries(each)] for f in (kernel, twin))
        for (node, size), (_, float_size) in zip_longest(*sizes, fillvalue=(kernel.cursor, None)):
            if size != float_size:
                yield Diagnostic(_MAIN, node.location.line, "the size of a type with halves")


def _widened(real: Parameter, wide: Parameter) -> Parameter:
    """A parameter at the offsets of the float build, with its halves still named as halves."""
    if real.kind != "value":
        return replace(real, size=wide.size)
    scalars = tuple((offset, dtype) for (_, dtype), (offset, _) in zip(real.scalars, wide.scalars, strict=True))
    return replace(real, size=wide.size, scalars=scalars)
