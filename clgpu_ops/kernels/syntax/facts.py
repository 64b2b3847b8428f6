"""What Clang is given, and what it finds, as plain data that passes between processes."""

from typing import NamedTuple

from clgpu_ops.kernels.signature import Parameter


class Dialect(NamedTuple):
    """How a driver reads OpenCL C: all that Clang needs to read a text in the same way."""

    version: str  # Such as CL1.2.
    address_bits: int
    extensions: tuple[str, ...]  # With the optional features of OpenCL C 3.0.
    options: tuple[str, ...]  # The build options that bear on reading.
    macros: tuple[tuple[str, str | None], ...] = ()  # The driver's own, with None for one that it does not define.


class Diagnostic(NamedTuple):
    """One of Clang's errors."""

    file: str
    line: int
    message: str


class Includes(NamedTuple):
    # Each header that the preprocessor entered, by the line numbers of the includes that led to it.
    entered: dict[tuple[int, ...], str]
    errors: list[Diagnostic]


class KernelFacts(NamedTuple):
    """A kernel, with all that it calls."""

    line: int
    parameters: tuple[Parameter, ...]
    # For reads through a sampler that is declared as normalized: True for integer coordinates, False for others.
    normalized_reads: frozenset[bool] = frozenset()
    grid_rank: int = 1
    local_bytes: int = 0  # Of the __local variables that it declares.
    error: Diagnostic | None = None  # The first in its code. The facts may lack what stands there.


class FileFacts(NamedTuple):
    kernels: dict[str, KernelFacts]
    errors: list[Diagnostic]
    declaration_errors: list[Diagnostic]  # Those of them that stand outside the bodies of functions.
    computes_in_half: bool  # False if halves are only behind vload_half and vstore_half, which need no extension.
    called: frozenset[str]  # Every name that its functions call.
    short_masks: bool  # Whether `select` may be given a 16-bit mask.
    layout_checks: tuple[str, ...]  # Lines that compile only if a driver gives the arguments the same types.


class FloatFacts(NamedTuple):
    """A file of half kernels, as it is with a float in place of each half."""

    parameters: dict[str, tuple[Parameter, ...]]  # Of each kernel that still computes the same.
    local_bytes: dict[str, int]  # Of the same kernels.
    obstacles: dict[str, Diagnostic]  # For each of the others, the code that needs real halves.
    unneeded: list[tuple[int, int]]  # Where, in bytes, the functions that only those others need start and end.
    layout_checks: tuple[str, ...]
