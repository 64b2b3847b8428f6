"""`TrustedRun`: one run of a user's kernel as the reference for its rivals and variants, where there is no other."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from clgpu_ops.api.rerunning import Rerunner
from clgpu_ops.api.verdicts import Verdicts
from clgpu_ops.checks.report import Check
from clgpu_ops.engine.judge import Judge, SweepRules
from clgpu_ops.engine.sensitivity import ByName
from clgpu_ops.errors import ClopsError, InputError, KernelFault
from clgpu_ops.kernels.binding import Binding
from clgpu_ops.kernels.bound_case import BoundCase, stored_values
from clgpu_ops.tuning.search import Candidate


@dataclass(frozen=True)
class TrustedRun:
    inputs: ByName
    outputs: ByName
    rerunner: Rerunner
    rules: SweepRules

    @cached_property
    def in_float(self) -> Judge | None:
        """Its float build as a reference, if it computes in half and has one that runs."""
        if rerunner := self.rerunner.in_float():
            function = partial(_outputs_of, rerunner)
            with suppress(ClopsError):
                return Judge(function, self.inputs, function(self.inputs), None, self.rules)
        return None

    @cached_property
    def judge(self) -> Judge:
        """The kernel as a reference. If it computes in half, its float build is the better one."""
        return self.in_float or Judge(partial(_outputs_of, self.rerunner), self.inputs, self.outputs, None, self.rules)


class VariantJudge:
    """Holds a variant to the default launch, as a rival is held to the first kernel. It runs nothing until asked."""

    def __init__(self, binding: Binding, default: Rerunner, rules: SweepRules) -> None:
        self._binding, self._default, self._rules, self._has_failed = binding, default, rules, False

    @cached_property
    def _verdicts(self) -> Verdicts:
        inputs = stored_values(self._binding.inputs)
        run = TrustedRun(inputs, self._default.outputs(inputs), self._default, self._rules)
        return Verdicts(BoundCase.of(self._binding, {}), self._default, {}, run.judge, None)

    def __call__(self, outputs: ByName, launch: Candidate) -> list[Check]:
        try:
            return [] if self._has_failed else self._verdicts(outputs, launch)
        except ClopsError:  # The kernel does not take changed values. Each further try might wait for a time-out.
            self._has_failed = True
            return []


def _outputs_of(rerunner: Rerunner, inputs: ByName) -> ByName:
    try:
        return rerunner.outputs(inputs)
    except KernelFault as fault:  # The changed values may have been indices.
        raise InputError(f"on other values the first kernel {fault}.") from None
