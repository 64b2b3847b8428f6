"""Carries out `Runner.launch`: runs a user's kernel as a job, with its checks."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

from clgpu_ops.api.options import LaunchOptions, require_a_check
from clgpu_ops.api.rerunning import Rerunner
from clgpu_ops.api.settings import expectations, limits_of, speed_of
from clgpu_ops.api.subject import BoundCase, Case
from clgpu_ops.api.verdicts import Verdicts
from clgpu_ops.checks.report import Json, Report
from clgpu_ops.checks.tolerance import Tolerance, typical_size
from clgpu_ops.device.child import ChildDevice
from clgpu_ops.engine.job import Job, JobResult
from clgpu_ops.engine.judge import NO_SWEEP, SweepRules
from clgpu_ops.engine.settings import Checks, Expectation, Speed
from clgpu_ops.errors import InputError, KernelFault, KernelTimeout, keyword
from clgpu_ops.graph.graph import Graph
from clgpu_ops.kernels.binder import Binder, macro_variants
from clgpu_ops.kernels.binding import Binding
from clgpu_ops.kernels.call import Call, TensorArgument
from clgpu_ops.kernels.expressions import Number
from clgpu_ops.kernels.input_files import InputFiles
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.operator import BoundKernel
from clgpu_ops.kernels.reference import Reference
from clgpu_ops.kernels.sanitizer import sanitizer_check
from clgpu_ops.kernels.variables import first_values, macros_with, parse_variables
from clgpu_ops.tensors.shapes import show_ints
from clgpu_ops.tensors.streams import distinct_seeds, reseeded_failure, sharing_warning
from clgpu_ops.tuning.search import Candidate

_TIMEOUT, _SANITIZER_TIMEOUT = 60.0, 600.0


class Launcher:
    """One call of a user's kernel, with its options. The constructor builds the kernel."""

    def __init__(self, kernel: Kernel, call: Call, device: ChildDevice, options: LaunchOptions) -> None:
        require_a_check(options, "expect", "reference", also=("tune", "tune_define"))
        self.device, self.options = device, options
        # The work-group is part of the call, and times under Oclgrind mean nothing.
        untuned = options.get("no_tuned") or options.get("sanitize")
        self.speed = speed_of({**options, "local": None, "no_tuned": untuned})
        self._variants = macro_variants(options.get("tune_define") or ())
        self._limits = limits_of(device, options)
        self._kernel, self._files = kernel, InputFiles()
        self._binders: dict[str, Binder] = {}  # By the macros, which may depend on the variables.
        variables = first_values(parse_variables(options.get("vary")))
        self._call = call._replace(known=variables)
        self.binder = self._binder(variables)
        self._call = self.binder.call
        self.own_case = Case(self._call.inputs, variables)
        self._timeout = options.get("timeout") or (_SANITIZER_TIMEOUT if options.get("sanitize") else _TIMEOUT)
        reference = options.get("reference")
        self._reference = reference if isinstance(reference, Reference | None) else Reference(reference)

    def run(self) -> tuple[Graph, JobResult]:
        graph, result = self._run_case(self.own_case, self.speed, keep=self.options.get("keep", False))
        result.report.add_times(self.binder.phase_ms)
        result.report.add_times(self._files.phase_ms)
        return graph, result

    def bind(self, case: Case) -> BoundCase:
        op = self._operator(case)
        self._binder(case.variables).graph(op)
        return BoundCase(op.binding.inputs, op.binding.scope)

    def check(self, case: Case, rules: SweepRules) -> Report:
        return self._run_case(case, Speed(no_tuned=True), rules)[1].report

    def empty_report(self) -> Report:
        built, remarks = self.binder.built, self._files.remarks
        report = Report("run", built.precision, self.device.info.summary, [], [], bandwidth_gbs=None)
        report.notes = [*remarks.notes, *built.notes]
        report.warnings = [*remarks.warnings, *filter(None, [self.binder.signature.warning])]
        return report

    def _binder(self, variables: Mapping[str, Number]) -> Binder:
        defines = macros_with(self._kernel.defines, variables)
        if (key := repr(defines)) not in self._binders:
            kernel = self._kernel._with_defines(defines)
            self._binders[key] = Binder(kernel, self._call, self._variants, self.device, self._limits, self._files)
        return self._binders[key]

    def _operator(self, case: Case) -> BoundKernel:
        call = self._call._replace(inputs=case.inputs, known=case.variables)
        tolerance = [cast(Json, self.options).get(name) for name in ("rtol", "atol", "ulp")]
        return self._binder(case.variables).operator(call, tolerance)

    def _run_case(
        self, case: Case, speed: Speed, sweep: SweepRules = NO_SWEEP, keep: bool = False
    ) -> tuple[Graph, JobResult]:
        """Runs one call with its checks. If random inputs share a seed, it must pass with distinct ones too."""
        op = self._operator(case)
        seeds = distinct_seeds({name: each.source for name, each in op.binding.inputs.items() if each.source})
        expect = self.options.get("expect")
        if not seeds:
            return self._run_job(op, speed, sweep, keep, expect)

        inputs = [_with_seed(each, seeds.get(str(each.name))) for each in case.inputs]
        # The same key finds the launch that was tuned, so that it is the one to be checked.
        reseeded = replace(self._operator(case._replace(inputs=inputs)), tuning_key=op.tuning_key)
        once, again = speed._replace(repeat=None, baseline=None), None
        if speed.tune and expect is not None:  # The search cannot check a golden tensor, and must not store past it.
            untuned = once._replace(tune=False, no_tuned=True)
            if not self._run_job(op, untuned, sweep, keep=False, expect=expect)[1].report.ok:
                return self._run_job(op, speed, sweep, keep, expect)
        if speed.tune:  # A wrong variant could win on equal inputs, so the search has the others.
            again = self._run_job(reseeded, once, sweep, keep=False, expect=None)[1].report
            speed = speed._replace(tune=False, no_tuned=False)
        graph, result = self._run_job(op, speed, sweep, keep, expect)
        report = result.report
        if again:
            report.tuning = again.tuning
            report.warnings += [each for each in again.warnings if each not in report.warnings]
        if not self._reference:
            report.warnings.append(sharing_warning(seeds))
        elif report.ok:
            again = again or self._run_job(reseeded, once, sweep, keep=False, expect=None)[1].report
            report.add_failures(again, partial(reseeded_failure, seeds))
        return graph, result

    def expected_size(self, case: Case) -> float:
        if not self._reference:
            return 0.0
        return max(map(typical_size, self._reference.judge(self._operator(case).binding).expected.values()))

    def _run_job(
        self, op: BoundKernel, speed: Speed, sweep: SweepRules, keep: bool, expect: Any
    ) -> tuple[Graph, JobResult]:
        graph, binding = self.binder.graph(op), op.binding
        expected = _expectations(graph, binding, expect, Tolerance.given(self.options) is not None)
        try:
            result = Job(graph, self.device, self._checks(binding, sweep, expected), speed, (), keep).run()
        except KernelFault as fault:
            endless = f"Look for a loop that never ends, or raise {keyword('timeout')}."
            remedy = endless if isinstance(fault, KernelTimeout) else f"{keyword(sanitize=True)} finds the line."
            kernel = f"kernel {binding.signature.name} ({binding.signature.place})"
            raise type(fault)(f"{kernel}, at global size {show_ints(binding.grid)}, {fault}. {remedy}") from None
        report = result.report
        report.fp16_emulated = binding.built.emulated
        report.notes[:0] = (
            self._files.remarks.notes + binding.notes + [note for each in expected for note in each.notes]
        )
        report.warnings[:0] = self._files.remarks.warnings + binding.warnings
        for record, each in zip(report.inputs, binding.inputs.values(), strict=True):
            if each.source:
                record["source"] = each.source.name
        return graph, result

    def _checks(self, binding: Binding, sweep: SweepRules, expected: list[Expectation]) -> Checks:
        options = self.options
        tolerance = Tolerance.given(options)
        judge = self._reference.judge(binding, tolerance, sweep) if self._reference else None
        unjudged = Checks(timeout=self._timeout, allow_unwritten=options.get("allow_unwritten", False))
        default = Candidate(self.binder.variants[0], None)
        rerunner = Rerunner(
            self._binder(cast(Mapping[str, Number], binding.call.known)).kernel,
            binding,
            self.device,
            self._limits,
            unjudged,
            default,
        )
        sanitize = options.get("sanitize") and binding.built.text
        return unjudged._replace(
            judge=Verdicts(rerunner, {str(each.value.name): each.array for each in expected}, judge, tolerance),
            tolerance=tolerance,
            padding=options.get("check_padding", False),
            finite=sweep.awkward_values and not self._reference,
            sanitizer=(lambda: sanitizer_check(self.device.take_sanitizer_log(), sanitize)) if sanitize else None,
        )


def _expectations(graph: Graph, binding: Binding, expect: Any, has_tolerance: bool) -> list[Expectation]:
    if not isinstance(expect, Mapping):
        return expectations(graph.outputs, expect, has_tolerance)
    outputs = dict(zip(binding.outputs, graph.outputs, strict=True))
    names = [next(iter(outputs)) if name is None else binding.signature.find(str(name)).name for name in expect]
    if not names or len(outputs.keys() & names) < len(names):
        raise InputError(f"{keyword('expect')} takes one tensor for any of the outputs: {', '.join(outputs)}.")
    return expectations([outputs[name] for name in names], list(expect.values()), has_tolerance)


def _with_seed(given: TensorArgument, seed: int | None) -> TensorArgument:
    return given if seed is None else given._replace(keys=given.keys | {"seed": str(seed)})
