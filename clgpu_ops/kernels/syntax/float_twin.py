"""Compares a file of half kernels with its twin, which has a float for each half."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from clgpu_ops.kernels.signature import Parameter
from clgpu_ops.kernels.syntax import half_bits
from clgpu_ops.kernels.syntax.facts import Diagnostic, FloatFacts
from clgpu_ops.kernels.syntax.file import MAIN, File, parameters_of, span_of
from clgpu_ops.kernels.syntax.libclang import Cursor


def compare_with_twin(real: File, wide: File, added_lines: int, only: str | None) -> FloatFacts:
    """`added_lines` stand before the file's own in `wide`. With `only`, the other kernels are unneeded."""
    parameters, obstacles = {}, {}
    for name in real.chosen(only):
        if obstacle := next(_obstacles(name, real, wide, added_lines), None):
            obstacles[name] = Diagnostic(MAIN, *obstacle)
        else:
            pairs = zip(parameters_of(real.kernels[name]), parameters_of(wide.kernels[name]), strict=True)
            parameters[name] = tuple(_widened(*pair) for pair in pairs)

    needed = {span_of(each) for name in parameters for each in wide.kernels[name].reachable()}
    own = {span_of(each) for each in wide.functions if each.cursor.extent.start.line > added_lines}
    unneeded = [span for span in sorted(own) if not any(span[0] < end and start < span[1] for start, end in needed)]
    local_bytes = {name: wide.kernels[name].local_bytes() for name in parameters}
    return FloatFacts(parameters, local_bytes, obstacles, unneeded, wide.layout_checks(list(parameters)))


def _obstacles(name: str, real: File, wide: File, added_lines: int) -> Iterator[tuple[int, str]]:
    """Why a kernel would not compute the same in `wide`, each after its line in `real`."""
    kernel, twin = real.kernels[name], wide.kernels.get(name)
    places = [*half_bits.mixed_buffers(kernel)]
    places += [place for each in kernel.reachable() for place in half_bits.reinterpretations(each)]
    yield from ((node.location.line, what) for node, what in places)
    if twin is None:
        yield kernel.cursor.location.line, "its declaration"
        return

    errors = [*wide.declaration_errors(), *filter(None, [wide.first_error(twin)])]
    if errors and (real.declaration_errors() or real.first_error(kernel)):
        return  # It is wrong either way, which the driver's log will show.
    for error in errors:
        message = re.sub(r" \(.*?\)|clops_", "", error.message)
        what = "as_ on a half" if "reinterpretation" in message else f"code that needs real halves ({message})"
        yield error.line - added_lines, what

    twins = [each for each in twin.reachable() if each.cursor.location.line > added_lines]
    for node, _ in (place for each in twins for place in half_bits.reinterpretations(each)):
        yield node.location.line - added_lines, "a built-in that takes a pointer to halves"
    declared = [each for each in wide.declarations() if each.location.line > added_lines]
    yield from _changed_sizes(
        [*real.declarations(), *(each.cursor for each in kernel.reachable())],
        [*declared, *(each.cursor for each in twins)],
    )


def _changed_sizes(real: Sequence[Cursor], wide: Sequence[Cursor]) -> Iterator[tuple[int, str]]:
    sizes = ([query for each in side for query in half_bits.size_queries(each)] for side in (real, wide))
    for (node, size), (_, float_size) in zip_longest(*sizes, fillvalue=(real[-1], None)):
        if size != float_size:
            yield node.location.line, "the size of a type with halves"


def _widened(real: Parameter, wide: Parameter) -> Parameter:
    """A parameter at the offsets of the float build, with its halves still named as halves."""
    if real.kind != "value":
        return replace(real, size=wide.size)
    scalars = tuple((offset, dtype) for (_, dtype), (offset, _) in zip(real.scalars, wide.scalars, strict=True))
    return replace(real, size=wide.size, scalars=scalars)
