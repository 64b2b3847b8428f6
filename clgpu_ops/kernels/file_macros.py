"""Chooses the macros for one build of a kernel file: its preset's, under the user's own."""

from typing import NamedTuple

from clgpu_ops.kernels.includes import flatten
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.presets import Host, Macros
from clgpu_ops.kernels.source import Text, define_lines
from clgpu_ops.kernels.syntax import reader
from clgpu_ops.kernels.syntax.facts import Dialect, FileFacts
from clgpu_ops.tensors.layout import Precision


class FileMacros(NamedTuple):
    sent: Macros  # To the compilers.
    keyed: Macros  # What stands for them in a tuning key.
    retyped: bool = False  # Whether those two may give the arithmetic different types.
    needs_float_build: bool = False  # Whether they give halves to a file that is valid only with float arithmetic.


def choose_macros(
    kernel: Kernel, data: bytes, defines: Macros, dialect: Dialect, precision: Precision, max_image_width: int
) -> FileMacros:
    """`data` is the file's content, and `defines` are the user's macros."""
    preset, storage = kernel._preset, "half" if precision == "fp16" else "float"
    keyed = preset.keyed_macros(storage) | defines

    def computing_in(arithmetic: str) -> Macros:
        return preset.macros(Host(storage, arithmetic, max_image_width)) | defines

    sent, needs_float_build = computing_in("float" if preset.float_arithmetic else storage), False
    if not preset.arithmetic_macros:
        return FileMacros(sent, keyed)
    if given := [defines[name] for name in preset.arithmetic_macros if name in defines]:
        sent = computing_in({"f": "float", "h": "half"}.get(given[0][:1], storage))  # The others follow the user's.
    elif storage == "half":
        in_float, in_half = (_read(kernel, data, each, dialect) for each in (sent, computing_in("half")))
        # Arguments that are declared with the type of the arithmetic must match the tensors.
        if _argument_types(in_float) != _argument_types(in_half) or (in_float.errors and not in_half.errors):
            sent = computing_in("half")
            needs_float_build = bool(in_half.errors and not in_float.errors) and kernel.half is None
    return FileMacros(sent, keyed, sent != keyed, needs_float_build)


def _read(kernel: Kernel, data: bytes, defines: Macros, dialect: Dialect) -> FileFacts:
    macros = define_lines(defines)
    lines = flatten(kernel.file, data, kernel.include, macros, dialect)
    return reader.read(kernel.file, Text((*macros, *lines)).code, None, dialect)


def _argument_types(facts: FileFacts) -> list[object]:
    return [each.scalars for kernel in facts.kernels.values() for each in kernel.parameters]
