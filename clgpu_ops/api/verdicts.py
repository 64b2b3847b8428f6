"""`Verdicts`: holds the outputs of a user's kernel to `expect` and `reference`, running it again where that helps."""

from collections.abc import Mapping

from clgpu_ops.api.rerunning import Rerunner
from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.report import Check
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.engine.half_loss import HalfLoss
from clgpu_ops.engine.judge import Judge
from clgpu_ops.engine.sensitivity import ByName
from clgpu_ops.errors import ClopsError, keyword
from clgpu_ops.kernels.reference import reference_inputs
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tuning.search import Candidate


class Verdicts:
    """`expected` has the golden tensors by name, and `judge` the reference."""

    def __init__(
        self, rerunner: Rerunner, expected: Mapping[str, Array], judge: Judge | None, tolerance: Tolerance | None
    ) -> None:
        self._rerunner, self._expected, self._judge, self._tolerance = rerunner, expected, judge, tolerance
        self._binding = rerunner.binding

    def __call__(self, outputs: ByName, launch: Candidate) -> list[Check]:
        """The checks of `outputs`, which `launch` gave."""
        checks, built = self._compare(outputs, self._rerunner.like(launch)), self._binding.built
        if not built.computes_in_half or built.emulated or not any(map(_has_wrong_values, checks)):
            return checks
        try:
            return self._with_half_explained(checks, outputs, launch)
        except ClopsError as error:
            doubt = (
                f" That may be half's rounding, which {keyword('rtol', 'atol')} can allow for. A run in float "
                f"would tell, but {str(error).splitlines()[0]}"
            )
            return [each | {"message": each["message"] + doubt} if _has_wrong_values(each) else each for each in checks]

    def _compare(self, outputs: ByName, rerunner: Rerunner) -> list[Check]:
        types = self._binding.outputs
        checks = [
            compare("expect", outputs[name], array, self._tolerance, types[name]) | {"output": name}
            for name, array in self._expected.items()
        ]
        return checks + self._judge.checks(outputs, types, rerunner) if self._judge else checks

    def _with_half_explained(self, checks: list[Check], outputs: ByName, launch: Candidate) -> list[Check]:
        in_half, in_float = self._rerunner.like(launch), self._rerunner.like(launch, in_float=True)
        loss = HalfLoss(
            reference_inputs(self._binding.inputs), in_half.outputs, in_float.outputs, self._tolerance is None
        )
        explained = []
        for check, float_check in zip(checks, self._compare(loss.float_outputs, in_float), strict=True):
            if _has_wrong_values(check):
                name = check["output"]
                judge = self._judge if check["name"] == "reference" else None
                expected = judge.expected_of(name, outputs[name]) if judge else self._expected[name]
                check = loss.explain(check, float_check, outputs[name], expected, self._binding.outputs[name])
            explained.append(check)
        return explained


def _has_wrong_values(check: Check) -> bool:
    return not check["ok"] and check["shapes"][0] == check["shapes"][1]
