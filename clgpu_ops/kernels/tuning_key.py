"""A source build as tuning files name it.

Stored keys hold a digest of the text below, so it cannot change, though it is not the text that a driver gets. It has
every header that is named in an #include, even in a false #if, a half kernel's float build, and of a preset's macros
only its `keyed_macros`.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from clgpu_ops.device.base import Program
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.emulation import emulated
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.presets import BASE_PRESETS
from clgpu_ops.kernels.source import Line, Text, read_bytes, source_text

_INCLUDE = re.compile(r'\s*#\s*include\s*(?:"([^"]+)"|<([^>]+)>)')
_ONCE = re.compile(r"^\s*#\s*pragma\s+once\b", re.M)
_MOST_INCLUDES = 300


def keyed_program(
    kernel: Kernel, data: bytes, macros: Sequence[Line], sent: Sequence[Line], short_masks: bool | None
) -> Program:
    """`sent` are the file's lines as the driver gets them. `short_masks` is None unless the device lacks its halves."""
    lines = sent
    with suppress(InputError):
        named = list(_lines(Path(kernel.file), data, list(map(Path, kernel.include)), (), count()))
        # A header that only a macro or a build option leads to must be in the key too.
        if _files(sent) <= _files(named):
            lines = named
    whole = (*macros, *lines)
    code = Text(whole if short_masks is None else emulated(whole, short_masks)).code
    variant = [kernel.preset] if kernel.preset and kernel.preset not in BASE_PRESETS else []
    return Program("source", code.encode(), ("-cl-kernel-arg-info", *kernel.build_options, *variant))


def _files(lines: Sequence[Line]) -> set[str]:
    return set(map(os.path.realpath, {line.file for line in lines}))


def _lines(
    path: Path, data: bytes, folders: list[Path], open_files: tuple[Path, ...], includes: Iterator[int]
) -> Iterator[Line]:
    if next(includes) > _MOST_INCLUDES:
        raise InputError("too many includes")
    text, name, real = source_text(path, data), str(path), path.resolve()
    guard = f"CLOPS_ONCE_{bytes(real).hex()}" if _ONCE.search(text) else None
    if guard:
        yield from (Line(f"#ifndef {guard}", name), Line(f"#define {guard}", name))
    for line in text.split("\n"):
        if not (include := _INCLUDE.match(line)):
            yield Line("" if _ONCE.match(line) else line, name)
            continue
        wanted = (include[1] or include[2]).replace("\\", "/")
        found = next((each / wanted for each in (path.parent, *folders) if os.path.isfile(each / wanted)), None)
        if found is None:
            yield Line(f'#error "{wanted}" is not found. Add its folder with {keyword("include")}.', name)
        elif found.resolve() not in (*open_files, real):
            yield from _lines(found, read_bytes(found), folders, (*open_files, real), includes)
    if guard:
        yield Line("#endif", name)
