"""`Verifier`: finds a model's first bad layer and its first overflow, and measures the drift from a float run."""

from collections import ChainMap
from collections.abc import Mapping

import numpy as np

from clgpu_ops.api.models.deployment import Deployment
from clgpu_ops.api.models.overflow import OverflowTracker
from clgpu_ops.api.models.tolerance import AFTER_MANY_LAYERS, compare_runs, size_of
from clgpu_ops.api.models.walk import LayerRun, Observer
from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.model_report import ModelReport
from clgpu_ops.checks.report import Check
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.engine.verify import drift
from clgpu_ops.errors import keyword
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import count_beyond_fp16
from clgpu_ops.tensors.shapes import plural

_MUCH_DRIFT = 0.1  # From here on it is warned of.
_OWN_NAN = "is the first to give NaN or infinity where the float run has a number, as after an underflow"


class Verifier(Observer):
    """Its `tensors` are those of the float run: NumPy in float64, on the model as it is written."""

    def __init__(self, deployment: Deployment, report: ModelReport) -> None:
        super().__init__()
        self._model, self._network, self._report = deployment.model, deployment.model.network, report
        self._folded = {name for layer in self._model.layers for name in layer.folds}
        self._failures: dict[int, Check] = {}  # The diagnosis of each layer that misses its reference.
        self._suspects: dict[int, Check] = {}  # That of each one that overflows, or makes a NaN of its own.
        self._overflows = OverflowTracker(self._network)
        self._would_overflow: str | None = None

    def start(self, inputs: Mapping[str, Array]) -> None:
        self.tensors.update(inputs)

    def forget(self, name: str) -> None:
        super().forget(name)
        self._overflows.tensors.pop(name, None)

    def see(self, run: LayerRun) -> None:
        layer, record = run.original, self._report.layers[run.place]
        self.tensors |= (exact := layer.reference(ChainMap(self.tensors, self._network.constants)))
        actual = {name: run.tensors[name] for name in exact}
        record["drift"] = drift(list(actual.values()), list(exact.values()))
        failed = next((each for each in run.checks if not each["ok"]), None)
        if not failed and "replacement" in record and not record["replacement"]["ok"]:
            message = "it was wrong in the model's run, and right when run again. Look for a race."
            failed = {"name": "verify", "ok": False, "message": message}
        record["ok"] = not failed
        if failed:
            self._failures[run.place] = failed
        if layer.name in self._folded:  # Its result is never stored.
            return
        overflow = self._overflows.overflow_in(run) if run.precision == "fp16" else ""
        if self._report.precision == "fp16":
            record["overflow"] = bool(overflow)
        elif not self._would_overflow and any(
            count_beyond_fp16(actual[name]) for name in actual if name not in self._network.bounds
        ):
            self._would_overflow = layer.title
        if self._overflows.follow(run, self.tensors, bool(overflow)) or overflow:
            name = max(actual, key=lambda name: not np.isfinite(actual[name]).all())
            self._suspects[run.place] = self._diagnosis(name, actual[name], exact[name], overflow or _OWN_NAN)

    def _diagnosis(self, name: str, actual: Array, exact: Array, cause: str) -> Check:
        expected = exact.astype(np.float32) if np.abs(exact).max(initial=0) < 3e38 else exact
        allowed = Tolerance(AFTER_MANY_LAYERS["fp16"], AFTER_MANY_LAYERS["fp16"] * size_of(exact))
        check = compare("verify", actual, expected, allowed, self._model.layout_of(name))
        return check | {"ok": False, "message": f"{cause}."}

    def finish(self, fused: Mapping[str, Array], stepwise: Mapping[str, Array]) -> None:
        """Adds the verdict to the report. It has the outputs of the whole model, and of its layers one by one."""
        report, layers = self._report, self._network.layers
        overflows = [index for index in self._suspects if report.layers[index].get("overflow")]
        harmful = {self._overflows.tensors[name].cause for name in self._network.outputs if self._is_spoilt(name)}
        for index in harmful:
            report.layers[index]["ok"] = False
        report.first_overflow = layers[overflows[0]].name if overflows else None
        bad = min((*self._failures, *harmful), default=None)
        if overflows and overflows[0] != bad:
            effect = "" if overflows[0] in harmful else " That alone does not spoil the outputs."
            report.warnings.append(f"{layers[overflows[0]].title} {self._suspects[overflows[0]]['message']}{effect}")
        if self._would_overflow:
            report.notes.append(f"{self._would_overflow} is the first with results that would overflow fp16.")
        report.checks.append(self._passed(fused, stepwise) if bad is None else self._failed(bad, bad in harmful))

    def _is_spoilt(self, output: str) -> bool:
        if (spoilt := self._overflows.tensors.get(output)) is None:
            return False
        values, exact = spoilt.values, self.tensors[output]
        is_lost = bool((np.isfinite(exact) & ~np.isfinite(values)).any())
        return is_lost or not compare_runs("verify", self._model, output, values, exact)["ok"]

    def _where_drift_starts(self) -> str:
        """A sentence on the first layer with much drift, other than by an overflow."""
        drifts = zip(self._network.layers, self._report.drifts(), strict=True)
        first = next((layer for layer, each in drifts if _MUCH_DRIFT < (each or 0) < np.inf), None)
        return f" The drift first passes {_MUCH_DRIFT} in {first.title}." if first else ""

    def _remedy(self) -> str:
        return f" {keyword(find_precision=True)} finds the layers to keep in fp32." * (self._report.precision == "fp16")

    def _failed(self, index: int, overflows: bool) -> Check:
        layer = self._network.layers[index]
        if index in self._failures and not overflows:
            message = f"{layer.title} is the first to depart from its reference: {self._failures[index]['message']}"
            check = self._failures[index]
        else:
            check = self._suspects[index]
            start = "" if self._report.layers[index].get("overflow") else self._where_drift_starts()
            message = f"{layer.title} {check['message']}{start}{self._remedy()}"
        check.pop("output", None)  # A kernel's own name for it.
        return check | {"name": "verify", "layer": layer.name, "message": message}

    def _passed(self, fused: Mapping[str, Array], stepwise: Mapping[str, Array]) -> Check:
        """Every layer is right alone. The model's own run, with its fusion and shared memory, must then agree."""
        for name, expected in stepwise.items():
            if not (check := compare_runs("verify", self._model, name, fused[name], expected))["ok"]:
                cause = "every layer is right alone, but the whole model gives another result"
                return check | {"output": name, "message": f"{cause}: {check['message']} Try {keyword(no_fuse=True)}."}
        message = f"no mismatch in {plural(len(self._report.layers), 'layer')}."
        if made := [name for name in stepwise if name in self.tensors]:
            last = float(np.max([float(drift([fused[name]], [self.tensors[name]])) for name in made]))
            message += f" The outputs drift from a float run by {last:.2g} of their size."
            if last > _MUCH_DRIFT:
                advice = self._where_drift_starts() + self._remedy()
                self._report.warnings.append(f"each layer is right, but rounding leaves an output far off.{advice}")
        return {"name": "verify", "ok": True, "message": message}
