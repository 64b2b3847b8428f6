"""`KernelCall`: one user's kernel with its arguments, alone, as a pipeline's step or as a rival."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from clgpu_ops.api.rerunning import KernelRerunner
from clgpu_ops.api.settings import limits_of
from clgpu_ops.api.trusted_run import VariantJudge
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.device.served import ServedDevice
from clgpu_ops.engine.job import Job, JobResult
from clgpu_ops.engine.judge import NO_SWEEP, SweepRules
from clgpu_ops.engine.settings import Checks, Speed
from clgpu_ops.errors import InputError, KernelFault, KernelTimeout, keyword
from clgpu_ops.graph.graph import Graph
from clgpu_ops.kernels.binder import Binder, macro_variants
from clgpu_ops.kernels.binding import Binding
from clgpu_ops.kernels.bound_case import BoundCase
from clgpu_ops.kernels.call import Call
from clgpu_ops.kernels.conditions import condition_scope, require_of_variant
from clgpu_ops.kernels.expressions import Number
from clgpu_ops.kernels.inputs import Loader
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.sanitizer import sanitizer_check
from clgpu_ops.kernels.variables import macros_with, words_in
from clgpu_ops.tensors.shapes import show_ints
from clgpu_ops.tuning.search import Candidate

_TIMEOUT, _SANITIZER_TIMEOUT = 60.0, 600.0


class BoundCall(NamedTuple):
    """The call on one case, ready to run."""

    kernel: Kernel  # With the variables' values in its macros.
    binding: Binding
    graph: Graph


class KernelCall:
    """The constructor builds the kernel under the first values of the `variables`, and checks the call's names."""

    def __init__(
        self,
        kernel: Kernel,
        call: Call,
        device: ServedDevice,
        options: Mapping[str, Any],
        load: Loader,
        variables: Mapping[str, Number],
    ) -> None:
        self._kernel, self.device, self._options, self._load = kernel, device, options, load
        self._limits, self._variants = limits_of(device, options), macro_variants(options.get("tune_define") or ())
        self.tolerance = Tolerance.given(options)
        if both := [name for name in variables if f" {name}=" in f" {self._variants[0]}"]:
            raise InputError(f"{keyword('vary', 'tune_define')} both name {both[0]}. Keep one.")
        self._binders: dict[str, Binder] = {}  # By the macros, which may depend on the variables.
        self.call = call._replace(known={**call.known, **variables})
        self.binder = self._binder(variables)
        self.call = self.binder.call  # Every part now has its parameter's name.

    @cached_property
    def unjudged(self) -> Checks:
        """The checks that every run has."""
        timeout = self._options.get("timeout") or (_SANITIZER_TIMEOUT if self._options.get("sanitize") else _TIMEOUT)
        return Checks(timeout=timeout, allow_unwritten=self._options.get("allow_unwritten", False))

    @property
    def words(self) -> set[str]:
        """The words of its arithmetic, which show the variables that it uses."""
        call = self.call
        tensors = [(each.keys, each.data) for each in (*call.inputs, *call.outputs)]
        return words_in(self._kernel.defines, tensors, dict(call.args), call.global_size, call.local)

    def bind(self, variables: Mapping[str, Number], **changes: Any) -> BoundCall:
        """`changes` replace fields of the call, such as its inputs."""
        call, binder = self.call._replace(**changes), self._binder(variables)
        tolerance = [self._options.get(name) for name in ("rtol", "atol", "ulp")]
        op = binder.operator(call._replace(known={**call.known, **variables}), tolerance, self._vet)
        return BoundCall(binder.kernel, op.binding, binder.graph(op))

    def rerunner(self, bound: BoundCall) -> KernelRerunner:
        default = Candidate(self._variants[0], None)
        return KernelRerunner(bound.kernel, bound.binding, self.device, self._limits, self.unjudged, default)

    def run(self, bound: BoundCall, speed: Speed, keep: bool, rules: SweepRules = NO_SWEEP, **checks: Any) -> JobResult:
        """Runs the kernel, and looks for its faults. `checks` are further fields of `Checks`."""
        binding, text = bound.binding, self._options.get("sanitize") and bound.binding.built.text
        checks = {"padding": self._options.get("check_padding", False), "tolerance": self.tolerance, **checks}
        if speed.tune and not self.tolerance:
            checks["variant_judge"] = VariantJudge(binding, self.rerunner(bound), rules)
        sanitizer = (lambda: sanitizer_check(self.device.take_sanitizer_log(), text)) if text else None
        job = Job(bound.graph, self.device, self.unjudged._replace(sanitizer=sanitizer, **checks), speed, (), keep)
        try:
            result = job.run()
        except KernelFault as fault:
            endless = f"Look for a loop that never ends, or raise {keyword('timeout')}."
            remedy = endless if isinstance(fault, KernelTimeout) else f"{keyword(sanitize=True)} finds the line."
            kernel = f"kernel {binding.signature.name} ({binding.signature.place})"
            raise type(fault)(f"{kernel}, at global size {show_ints(binding.grid)}, {fault}. {remedy}") from None
        report = result.report
        report.fp16_emulated = binding.built.emulated
        report.notes[:0], report.warnings[:0] = binding.notes, binding.warnings
        report.add_times(self.binder.phase_ms)
        for record, each in zip(report.inputs, binding.inputs.values(), strict=True):
            if each.source:
                record["source"] = each.source.name
        return result

    def _vet(self, default: Binding, variant: Binding) -> None:
        require_of_variant(self._options, *(condition_scope(BoundCase.of(each, {})) for each in (default, variant)))

    def _binder(self, variables: Mapping[str, Number]) -> Binder:
        defines = macros_with(self._kernel.defines, variables)
        if (key := repr(defines)) not in self._binders:
            kernel = self._kernel._with_defines(defines)
            self._binders[key] = Binder(kernel, self.call, self._variants, self.device, self._limits, self._load)
        return self._binders[key]
