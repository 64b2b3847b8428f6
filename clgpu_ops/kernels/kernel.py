"""`Kernel`: a user's kernel file, and how to build it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from os import PathLike
from typing import Literal, get_args

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.presets import NO_PRESET, PRESETS, Preset, preset_name
from clgpu_ops.kernels.source import parse_defines

StrPath = str | PathLike[str]
Half = Literal["real", "wide"]


class Kernel:
    """A file of OpenCL C or SPIR-V, or one from `clops compile`. It is read and built when a runner needs it.

    `name` chooses among several kernels. `preset` adds a framework's macros, format and axis order, and may name
    variants, as "mnn-normal-fast" does. `defines` are macros, as a mapping or as NAME=VALUE texts, and `include` lists
    folders of headers. `half` is "wide" to do half arithmetic in float.
    """

    def __init__(
        self,
        file: StrPath,
        name: str | None = None,
        *,
        preset: str | None = None,
        defines: Mapping[str, object] | Sequence[str] = (),
        include: StrPath | Sequence[StrPath] = (),
        build_options: str | Sequence[str] = (),
        fix_samplers: bool = False,
        half: Half | None = None,
    ) -> None:
        if half is not None and half not in get_args(Half):
            raise InputError(f"{keyword('half')} takes {' or '.join(get_args(Half))}, not {half!r}.")
        if isinstance(defines, Mapping):
            defines = [f"{name}={macro_value(value)}" for name, value in defines.items()]
        self.file, self.name, self.fix_samplers = os.fspath(file), name, fix_samplers
        self.preset = None if preset is None else preset_name(preset)
        self.defines, self.half = parse_defines(_listed(defines)), half
        self.include, self.build_options = _listed(include), _listed(build_options)
        self.files_read: set[str] = set()  # By its builds so far: the file and its headers.

    @property
    def _preset(self) -> Preset:
        return PRESETS[self.preset] if self.preset else NO_PRESET

    @property
    def _compiler_options(self) -> tuple[str, ...]:
        return (*self._preset.flags, *self.build_options)

    @property
    def _mends_samplers(self) -> bool:
        """Whether a normalized sampler that meets integer coordinates is made unnormalized."""
        return self.fix_samplers or self._preset.fix_samplers

    def _with_defines(self, defines: Mapping[str, str]) -> "Kernel":
        twin = copy(self)
        twin.defines = dict(defines)
        return twin

    def _in_float(self) -> "Kernel":
        """The same kernel, with its half arithmetic done in float."""
        twin = copy(self)
        twin.half = "wide"
        return twin


def macro_value(value: object) -> str:
    """A Python value as a macro's text. An #if would take True or False for 0, and None stands for a bare -D NAME."""
    return {"True": "1", "False": "0", "None": "1"}.get(str(value), str(value)) if not isinstance(value, str) else value


def _listed(given: StrPath | Iterable[StrPath]) -> list[str]:
    return [os.fspath(each) for each in ([given] if isinstance(given, str | PathLike) else given)]
