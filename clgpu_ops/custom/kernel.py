"""A user's kernel with its arguments named, ready to be tried under any launch or inputs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from clgpu_ops.api.options import Options
from clgpu_ops.checks.report import timed
from clgpu_ops.custom import binding
from clgpu_ops.custom.binding import CallText
from clgpu_ops.custom.building import Recipe, build
from clgpu_ops.custom.presets import NO_PRESET, PRESETS
from clgpu_ops.custom.program import Program
from clgpu_ops.custom.source import parse_defines
from clgpu_ops.custom.tensors import TensorText
from clgpu_ops.custom.trial import Checks, Trial
from clgpu_ops.custom.worker import Worker
from clgpu_ops.errors import InputError
from clgpu_ops.tensors.dtypes import default_precision
from clgpu_ops.tensors.layout import ALL_FORMATS, DTYPES, Precision, format_name
from clgpu_ops.tensors.shapes import show_ints
from clgpu_ops.tensors.sources import Source
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tuning.search import Candidate


class Kernel:
    """`variants` are the macro values to choose among, the default first. `layout` is --format, if given."""

    def __init__(
        self,
        recipe: Recipe,
        call: CallText,
        variants: Sequence[str],
        layout: str | None,
        options: Options,
        worker: Worker,
        load: Callable[[Source], Any],
    ) -> None:
        self.recipe, self.variants, self.options, self.worker = recipe, variants, options, worker
        self.default = Candidate(variants[0], None)
        self.timings: dict[str, float] = {}
        self._loader, self.load, self._built = load, cache(self._load), cache(self._build)
        self._precision = self._default_precision(call)
        worker.device()  # So that the child's start is not timed as the build.
        with timed(self.timings, "build", "total"):
            self.program = self._built(variants[0])
        self.signature = self.program.kernel(recipe.kernel)
        if self.signature.problem:
            raise InputError(f"kernel {self.signature.name} cannot be run: {self.signature.problem}")
        self.call = binding.named(self.signature, call)
        preset = PRESETS.get(self.program.preset or "", NO_PRESET)
        name = format_name(layout or preset.format, ALL_FORMATS)
        self._spec = TensorType(
            (1, 1, 1, 1), options.get("order") or preset.order, name, DTYPES[self.program.precision]
        )

    def trial(self, candidate: Candidate, checks: Checks, inputs: list[TensorText] | None = None) -> Trial:
        """A candidate with no `local` takes the call's own."""
        built = self._built(candidate.variant)
        call = replace(self.call, local_size=show_ints(candidate.local)) if candidate.local else self.call
        call = replace(call, inputs=inputs or call.inputs)
        constants = self._constants(candidate.variant)
        bound = binding.bind(built, built.kernel(self.recipe.kernel), call, self._spec, self.load, constants)
        return Trial(bound, self.worker, checks, self.options)

    def _constants(self, variant: str) -> dict[str, int]:
        defines = parse_defines([*self.recipe.define, *variant.split()])
        return {name: int(value) for name, value in defines.items() if re.fullmatch(r"-?\d{1,18}", value)}

    def _build(self, variant: str) -> Program:
        return build(replace(self.recipe, define=[*self.recipe.define, *variant.split()]), self.worker, self._precision)

    def _load(self, source: Source) -> Any:
        with timed(self.timings, "load", "total"):
            return self._loader(source)

    def _default_precision(self, call: CallText) -> Precision:
        if not call.inputs:
            return "fp32"
        first = call.inputs[0]
        if first.keys.get("dtype") in ("float16", "fp16"):
            return "fp16"
        return default_precision(first.read(self._constants(self.default.variant), self.load)[1].dtype)
