"""`Verifier`: finds a model's first bad layer and its first overflow, and measures the drift from a float run."""

from collections import ChainMap
from collections.abc import Mapping

import numpy as np

from clgpu_ops.api.models.deployment import Deployment
from clgpu_ops.api.models.reporting import layout_of
from clgpu_ops.api.models.tolerance import AFTER_MANY_LAYERS, relative_tolerance
from clgpu_ops.api.models.walk import LayerRun, Observer
from clgpu_ops.checks.brief import compare_briefly
from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.model_report import ModelReport
from clgpu_ops.checks.report import Check
from clgpu_ops.engine.verify import drift
from clgpu_ops.errors import keyword
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import count_beyond_fp16
from clgpu_ops.tensors.shapes import plural

# A tensor that is this near the float run's is taken to have recovered from an overflow, as after a mask's softmax.
_RECOVERED = 0.1


class Verifier(Observer):
    """Its `tensors` are those of the float run: NumPy in float64, on the model as it is written.

    An overflow is a failure only if it spoils an output. So each tensor carries the layer that spoilt it, if any.
    """

    def __init__(self, deployment: Deployment, report: ModelReport) -> None:
        super().__init__()
        self._deployment, self._network, self._report = deployment, deployment.model.network, report
        self._folded = {name for layer in deployment.model.layers for name in layer.folds}
        self._failures: dict[int, Check] = {}  # The diagnosis of each layer that misses its reference.
        self._suspects: dict[int, Check] = {}  # That of each one that overflows, or makes a NaN of its own.
        self._spoilt_by: dict[str, int] = {}
        self._would_overflow: str | None = None

    def start(self, inputs: Mapping[str, Array]) -> None:
        self.tensors.update(inputs)

    def see(self, run: LayerRun) -> None:
        index, layer, record = run.place, run.original, self._report.layers[run.place]
        self.tensors |= (exact := layer.reference(ChainMap(self.tensors, self._network.constants)))
        actual = {name: run.tensors[name] for name in exact}
        record["drift"] = drift(list(actual.values()), list(exact.values()))
        failed = next((each for each in run.checks if not each["ok"]), None)
        record["ok"] = not failed
        if failed:
            self._failures[index] = failed
        causes = [self._spoilt_by[name] for name in run.layer.reads if name in self._spoilt_by]
        # The result of a layer that is folded into the next is never stored.
        if layer.name not in self._folded and (suspicion := self._suspicion(run, actual, exact, bool(causes))):
            self._suspects[index] = suspicion
            causes.append(index)
        for name, array in actual.items() if causes else ():
            allowed = relative_tolerance(exact[name], self._network.tensors[name], _RECOVERED)
            if not compare_briefly(array, exact[name], allowed)["ok"]:
                self._spoilt_by[name] = min(causes)

    def _suspicion(
        self, run: LayerRun, actual: Mapping[str, Array], exact: Mapping[str, Array], is_late: bool
    ) -> Check | None:
        """Why this layer may spoil the result. `is_late` says that its input is spoilt already."""
        layer, record, cause = run.layer, self._report.layers[run.place], ""
        if record["precision"] == "fp16":
            cause = self._overflow(run, actual)
            record["overflow"] = bool(cause)
        elif self._report.precision == "fp32" and not self._would_overflow and self._past_fp16(actual):
            self._would_overflow = layer.title
        if not (cause or is_late) and any(
            (np.isfinite(exact[name]) & ~np.isfinite(actual[name])).any() for name in actual
        ):
            cause = "is the first to give NaN or infinity where the float run has a number, as after an underflow"
        if not cause:
            return None
        name = max(actual, key=lambda name: not np.isfinite(actual[name]).all())
        expected = exact[name].astype(np.float32) if np.abs(exact[name]).max(initial=0) < 3e38 else exact[name]
        allowed = relative_tolerance(expected, self._network.tensors[name], AFTER_MANY_LAYERS["fp16"])
        check = compare("verify", actual[name], expected, allowed, layout_of(self._deployment.model, name))
        return check | {"ok": False, "message": f"{cause}."}

    def _past_fp16(self, arrays: Mapping[str, Array]) -> int:
        floats = (array for name, array in arrays.items() if self._network.tensors[name].dtype.kind == "f")
        return sum(count_beyond_fp16(each) for each in floats if each.dtype != np.float16)

    def _overflow(self, run: LayerRun, actual: Mapping[str, Array]) -> str:
        """In words, what of an fp16 layer is past 65504. Empty if nothing is."""
        inputs = {name: run.tensors[name] for name in run.layer.reads}
        for name, array in inputs.items():
            if count := self._past_fp16({name: array}):
                role = "constant" if name in self._network.constants else "input"
                return f"overflows fp16: its {role} {name.partition(chr(0))[0]} has {plural(count, 'value')} past 65504"
        if len(run.layer.calls) == 1 and all(np.isfinite(each).all() for each in actual.values()):
            return ""
        count = self._past_fp16(run.layer.reference(run.tensors, every_call=not self._network.keeps_types))
        return f"overflows fp16: {plural(count, 'result')} past 65504" if count else ""

    def finish(self, fused: Mapping[str, Array], stepwise: Mapping[str, Array]) -> None:
        """Adds the verdict to the report. It has the outputs of the whole model, and of its layers one by one."""
        report, layers = self._report, self._network.layers
        overflows = [index for index in self._suspects if report.layers[index].get("overflow")]
        harmful = {self._spoilt_by[name] for name in self._network.outputs if name in self._spoilt_by}
        for index in harmful:
            report.layers[index]["ok"] = False
        report.first_overflow = layers[overflows[0]].name if overflows else None
        bad = min((*self._failures, *harmful), default=None)
        if overflows and overflows[0] != bad:
            effect = "" if overflows[0] in harmful else " That does not spoil the outputs."
            report.warnings.append(f"{layers[overflows[0]].title} {self._suspects[overflows[0]]['message']}{effect}")
        if self._would_overflow:
            report.notes.append(f"{self._would_overflow} is the first with results that would overflow fp16.")
        report.checks.append(self._passed(fused, stepwise) if bad is None else self._failed(bad, bad in harmful))

    def _failed(self, index: int, overflows: bool) -> Check:
        layer = self._network.layers[index]
        if index in self._failures and not overflows:
            message = f"{layer.title} is the first to depart from its reference: {self._failures[index]['message']}"
            check = self._failures[index]
        else:
            check = self._suspects[index]
            remedy = f" {keyword(find_precision=True)} finds the layers to keep in fp32." * (
                self._report.precision == "fp16"
            )
            message = f"{layer.title} {check['message']}{remedy}"
        check.pop("output", None)  # A kernel's own name for it.
        return check | {"name": "verify", "layer": layer.name, "message": message}

    def _passed(self, fused: Mapping[str, Array], stepwise: Mapping[str, Array]) -> Check:
        """Every layer is right alone. The model's own run, with its fusion and shared memory, must then agree."""
        report, share = self._report, AFTER_MANY_LAYERS[self._deployment.model.default.precision]
        for name, expected in stepwise.items():
            allowed = relative_tolerance(expected, self._network.tensors[name], share)
            check = compare("verify", fused[name], expected, allowed, layout_of(self._deployment.model, name))
            if not check["ok"]:
                cause = "every layer is right alone, but the whole model gives another result"
                return check | {"output": name, "message": f"{cause}: {check['message']} Try {keyword(no_fuse=True)}."}
        message = f"each of {plural(len(report.layers), 'layer')} matches its reference."
        if made := [name for name in stepwise if name in self.tensors]:
            last = float(drift([fused[name] for name in made], [self.tensors[name] for name in made]))
            message += f" The outputs drift from a float run by {last:.2g} of their size."
        return {"name": "verify", "ok": True, "message": message}
