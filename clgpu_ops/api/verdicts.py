"""`Verdicts`: holds a kernel's or a pipeline's outputs to `expect` and `reference`, with reruns if they help."""

from collections.abc import Mapping
from dataclasses import dataclass

from clgpu_ops.api.rerunning import Rerunner
from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.report import Check
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.engine.half_loss import HalfLoss
from clgpu_ops.engine.judge import Judge
from clgpu_ops.engine.sensitivity import ByName
from clgpu_ops.errors import ClopsError, keyword
from clgpu_ops.kernels.bound_case import BoundCase, stored_values
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tuning.search import Candidate


@dataclass(frozen=True)
class Verdicts:
    case: BoundCase
    rerunner: Rerunner
    goldens: Mapping[str, Array]
    judge: Judge | None  # The reference's.
    tolerance: Tolerance | None

    def __call__(self, outputs: ByName, launch: Candidate | None = None) -> list[Check]:
        """The checks of `outputs`, which `launch` gave."""
        rerunner = self.rerunner.with_launch(launch) if launch else self.rerunner
        checks = self._compare(outputs, rerunner)
        if not any(map(_has_wrong_values, checks)) or not (in_float := rerunner.in_float()):
            return checks
        try:
            return self._with_half_explained(checks, outputs, rerunner, in_float)
        except ClopsError as error:
            doubt = (
                f" That may be half's rounding, which {keyword('rtol', 'atol')} can allow for. A run in float "
                f"would tell, but {str(error).splitlines()[0]}"
            )
            return [each | {"message": each["message"] + doubt} if _has_wrong_values(each) else each for each in checks]

    def warnings(self) -> list[str]:
        """Warns of each output that the reference leaves out, so that its ok does not seem to cover that one."""
        left = self.case.outputs.keys() - self.goldens.keys() - self.judge.expected.keys() if self.judge else ()
        return [f"the reference gives no {name}, so it says nothing of that output." for name in sorted(left)]

    def _compare(self, outputs: ByName, rerunner: Rerunner) -> list[Check]:
        types = self.case.outputs
        checks = [
            compare("expect", outputs[name], array, self.tolerance, types[name]) | {"output": name}
            for name, array in self.goldens.items()
        ]
        return checks + self.judge.checks(outputs, types, rerunner) if self.judge else checks

    def _with_half_explained(
        self, checks: list[Check], outputs: ByName, in_half: Rerunner, in_float: Rerunner
    ) -> list[Check]:
        inputs = self.judge.inputs if self.judge else stored_values(self.case.inputs)
        loss = HalfLoss(inputs, in_half.outputs, in_float.outputs, self.tolerance is None)
        explained = []
        for check, float_check in zip(checks, self._compare(loss.float_outputs, in_float), strict=True):
            if _has_wrong_values(check):
                name = check["output"]
                judge = self.judge if check["name"] == "reference" else None
                expected = judge.expected_of(name, outputs[name]) if judge else self.goldens[name]
                check = loss.explain(check, float_check, outputs[name], expected, self.case.outputs[name])
            explained.append(check)
        return explained


def _has_wrong_values(check: Check) -> bool:
    return not check["ok"] and check["shapes"][0] == check["shapes"][1]
