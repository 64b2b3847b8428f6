"""Builds OpenCL C on a device. Clang reads the signatures, and the driver confirms what Clang took for granted."""

import re
from collections.abc import Sequence
from dataclasses import replace

from clgpu_ops.device.base import OCLGRIND, Device, KernelInfo, Program
from clgpu_ops.errors import BuildError, ClopsError, DeviceError, InputError, keyword
from clgpu_ops.kernels import driver_macros, emulation
from clgpu_ops.kernels.built import BuiltKernel
from clgpu_ops.kernels.compile_errors import bad_options, compile_error, feature_in_errors, find_cause
from clgpu_ops.kernels.features import feature_in_log
from clgpu_ops.kernels.file_macros import FileMacros, choose_macros
from clgpu_ops.kernels.includes import flatten
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.real_half import with_half_builtins
from clgpu_ops.kernels.signature import POCL_PREFIX, Signature, require_3d_writes, require_memory
from clgpu_ops.kernels.source import Line, Text, define_lines
from clgpu_ops.kernels.syntax import reader
from clgpu_ops.kernels.syntax.facts import Dialect
from clgpu_ops.kernels.tuning_key import keyed_program
from clgpu_ops.tensors.layout import Precision

_LAYOUT_CHECK = "<layout check>"
_MEND_SAMPLERS = define_lines({"CLK_NORMALIZED_COORDS_TRUE": "CLK_NORMALIZED_COORDS_FALSE"})
_MENDED = "a normalized sampler is used with integer coordinates, so it was made unnormalized."


def build_source(
    kernel: Kernel, data: bytes, defines: dict[str, str], device: Device, precision: Precision, max_image_width: int
) -> BuiltKernel:
    """Tries until Clang has the driver's value of every macro that the file tests."""
    dialect = reader.dialect_of(device.info, kernel._compiler_options)
    chosen = choose_macros(kernel, data, defines, dialect, precision, max_image_width)
    macros = define_lines(chosen.sent)
    # Clang and the driver both get these, so there is no need to ask about them.
    settled = driver_macros.defined_names(macros) | set(re.findall(r"-[DU] (\w+)", " ".join(dialect.options)))
    while True:
        lines = flatten(kernel.file, data, kernel.include, macros, dialect)
        kernel.files_read.update(line.file for line in lines)
        assumed = driver_macros.tested_names([*macros, *lines]) - settled
        if not driver_macros.any_likely(assumed):
            try:
                return _SourceBuild(kernel, data, chosen, lines, dialect, device).build(assumed, precision)
            except _UnexpectedMacro:
                pass
        try:
            answers = driver_macros.ask_driver(device, assumed, kernel._compiler_options)
        except BuildError as error:
            raise compile_error(kernel.file, str(error), bad_options(kernel._compiler_options, str(error))) from None
        dialect, settled = dialect._replace(macros=dialect.macros + answers), settled | assumed


class _UnexpectedMacro(Exception):
    """The driver defines a macro that Clang took to be undefined."""


def _branches_on_fp16(text: Text) -> bool:
    """Whether more than the extension's pragma depends on its macro, which the user has left to the driver."""
    code = re.sub(r"#\s*if.*cl_khr_fp16.*\s+#\s*pragma.*\s+#\s*endif", "", text.code)
    return bool(re.search(r"#\s*(el)?if.*\bcl_khr_fp16\b", code)) and "#define cl_khr_fp16" not in code


class _SourceBuild:
    """One try at a build. The constructor has Clang read the text."""

    def __init__(
        self, kernel: Kernel, data: bytes, macros: FileMacros, lines: list[Line], dialect: Dialect, device: Device
    ) -> None:
        self._kernel, self._data, self._macros, self._lines = kernel, data, macros, lines
        self._dialect, self._device, self._own = dialect, device, Text((*define_lines(macros.sent), *lines))
        self._facts = facts = reader.read(kernel.file, self._own.code, kernel.name, dialect)
        chosen = [each for name, each in facts.kernels.items() if kernel.name in (None, name)]
        self._mends = kernel._mends_samplers and any(True in each.normalized_reads for each in chosen)
        self._told_wide = facts.computes_in_half and (kernel.half == "wide" or device.info.platform == OCLGRIND)
        self._in_float = self._told_wide or macros.needs_float_build
        self._misses_fp16_branch = not device.info.fp16 and _branches_on_fp16(self._own)

    def build(self, assumed: set[str], precision: Precision) -> BuiltKernel:
        """`assumed` are the macros that Clang took to be undefined."""
        kernel, facts, info = self._kernel, self._facts, self._device.info
        signatures = {name: self._signature(name) for name in facts.kernels}
        lines, layout_checks = self._own.lines, facts.layout_checks
        if self._in_float:
            lines, layout_checks, signatures = emulation.float_build(
                kernel, self._own, facts, signatures, self._dialect
            )
        elif facts.computes_in_half and not info.fp16:
            lines = with_half_builtins(lines, facts.called)
        mend = _MEND_SAMPLERS if self._mends else ()
        text = Text((*driver_macros.undefined_check(assumed), *mend, *lines, *self._check_lines(layout_checks)))
        program = Program("own source", text.code.encode(), kernel._compiler_options)
        try:
            found = self._device.build(program, rebuild=reader.forces_headers(self._dialect)).kernels
        except BuildError as error:
            if assumed and driver_macros.UNEXPECTED in str(error):
                raise _UnexpectedMacro from None
            raise self._explained(text.relocated(str(error)), list(signatures.values())) from None
        except DeviceError as error:  # Oclgrind declares functions that it does not have, and then crashes.
            if cause := feature_in_errors(facts.errors, self._own, info):
                raise compile_error(kernel.file, str(error), cause) from None
            raise

        entries = {entry.removeprefix(POCL_PREFIX): entry for entry in found} | {entry: entry for entry in found}
        confirmed = [
            self._confirmed(replace(each, name=entries[name]), found[entries[name]]) if name in entries else each
            for name, each in signatures.items()
            if name in entries or each.problem
        ]
        confirmed += map(self._unread, found.keys() - {entries.get(name) for name in facts.kernels})
        if not confirmed:
            raise InputError(f"{kernel.file} has no kernel under these options. Check {keyword('preset', 'defines')}.")
        return BuiltKernel(
            program,
            confirmed,
            info.identity,
            precision,
            kernel.preset,
            emulated=self._in_float,
            computes_in_half=facts.computes_in_half,
            notes=(_MENDED,) * self._mends + (emulation.NOTE,) * self._in_float,
            text=text,
            keyed_program=self._keyed_program(mend),
        )

    def _keyed_program(self, mend: Sequence[Line]) -> Program:
        kernel, facts, macros = self._kernel, self._facts, define_lines(self._macros.keyed)
        if self._macros.retyped:
            facts = reader.read(kernel.file, Text((*macros, *self._lines)).code, None, self._dialect)
        short_masks = facts.short_masks if facts.computes_in_half and not self._device.info.fp16 else None
        keyed = keyed_program(kernel, self._data, (*mend, *macros), self._lines, short_masks)
        return keyed._replace(options=keyed.options + ("wide",) * self._told_wide)

    def _check_lines(self, checks: Sequence[str]) -> list[Line]:
        """`checks`, as the end of the text. Their names must not be taken for the file's macros."""
        names = set(re.findall(r"\w+", " ".join(checks))) & driver_macros.defined_names(self._own.lines)
        texts = ["", *(f"#undef {name}" for name in sorted(names)), *checks]
        return [Line(text, _LAYOUT_CHECK, number) for number, text in enumerate(texts) if checks]

    def _signature(self, name: str) -> Signature:
        facts, problem, warnings = self._facts.kernels[name], None, []
        if self._misses_fp16_branch:
            remedy = keyword(defines={"cl_khr_fp16": None})
            warnings.append(f"the file tests cl_khr_fp16, which this device lacks. {remedy} takes a phone's branch.")
        if facts.error and any(each.kind == "image" and not each.image_calls for each in facts.parameters):
            warnings.append(
                f"Clang cannot read {self._own.place(facts.error.line)} ({facts.error.message}), so an image that is "
                "used there is taken to hold floats. If it does not, give its dtype."
            )
        if True in facts.normalized_reads and not self._mends:
            warnings.append(
                f"kernel {name} reads with integer coordinates through a normalized sampler, which is undefined. "
                f"Use CLK_NORMALIZED_COORDS_FALSE, or {keyword(fix_samplers=True)}."
            )
        if False in facts.normalized_reads and self._mends:
            problem = "it needs its normalized sampler, which was made unnormalized for other reads. Mend the source."
        place, warning = self._own.place(facts.line), " Also, ".join(warnings) or None
        return Signature(name, facts.parameters, place, problem, warning, facts.grid_rank, facts.local_bytes)

    def _confirmed(self, signature: Signature, found: KernelInfo) -> Signature:
        """`signature`, unless the driver read something else. Clang takes a type that it does not know for an int."""
        unknown_types = any("unknown type name" in each.message for each in self._facts.declaration_errors)
        if unknown_types or found.argument_count != len(signature.parameters):
            return replace(signature, problem=self._unread(signature.name).problem)
        return signature

    def _unread(self, name: str) -> Signature:
        """The signature of a kernel that the driver builds, and Clang does not understand."""
        errors = self._facts.declaration_errors or self._facts.errors
        why = f" ({self._own.place(errors[0].line)}: {errors[0].message})" if errors else ""
        problem = f"Clang cannot read its signature{why}. Declare its arguments in standard OpenCL C."
        return Signature(name, (), self._kernel.file, problem)

    def _explained(self, log: str, signatures: list[Signature]) -> ClopsError:
        kernel, info, errors = self._kernel, self._device.info, self._facts.errors
        for each in signatures:
            require_3d_writes(each, info)
        advice, options = "", kernel._compiler_options
        cause = bad_options(options, log) or find_cause(errors, self._own, info, kernel.preset)
        cause = cause or feature_in_log(log, info, options, [each.message for each in errors])
        if cause is None and not errors:
            for each in signatures:  # Some drivers refuse the whole file for this.
                require_memory("local", each.local_bytes, info.local_memory, each.name)
            if _LAYOUT_CHECK in log:
                cause = (
                    "the driver and Clang read the type of an argument differently, so its bytes would be wrong. "
                    "Give it a type that does not depend on the compiler."
                )
            elif self._facts.computes_in_half and not (info.fp16 or self._in_float):
                advice = f" If this driver cannot build real halves, try {keyword(half='wide')}."
        elif cause is None and self._facts.computes_in_half and re.search("half|ambiguous", errors[0].message):
            first = errors[0]
            cause = (
                f"{self._own.place(first.line)} is not valid with halves: {first.message.split(' (')[0]}. "
                f"Add a conversion there, or try {keyword(half='wide')}."
            )
        return compile_error(kernel.file, log, cause, advice)
