"""`ModelRun`: one measured run of a model, with the checks and searches that its options ask for."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from clgpu_ops.api.models.deployment import Deployment, is_fault
from clgpu_ops.api.models.inputs import Reseeded
from clgpu_ops.api.models.precision import find_precision
from clgpu_ops.api.models.prepared import Prepared
from clgpu_ops.api.models.reporting import add_results, beside_builtin, new_report
from clgpu_ops.api.models.segment import Segment, StageResult
from clgpu_ops.api.models.tolerance import compare_outputs
from clgpu_ops.api.models.walk import Observer, walk
from clgpu_ops.api.options import require_a_check
from clgpu_ops.api.results import Result
from clgpu_ops.api.settings import goldens_by_name, speed_of
from clgpu_ops.checks.model_report import ModelReport, ReplacementRecord
from clgpu_ops.checks.report import Check, Report, timed
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.engine.settings import Checks, Speed
from clgpu_ops.errors import InputError, KernelFault, keyword
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.loaded import Remarks
from clgpu_ops.tensors.shapes import plural
from clgpu_ops.tensors.streams import reseeded_failure, sharing_warning
from clgpu_ops.tuning.timer import quantile
from clgpu_ops.tuning.winners import Winners, fails_own_checks

if TYPE_CHECKING:
    from clgpu_ops.api.runner import Runner

# Given the name of a long phase, it gives a function to call with the share that is done.
Progress = Callable[[str], AbstractContextManager[Callable[[float], None]]]

_TUNE_BUDGET = 60.0  # Seconds. A model has tens of kernels.
_MOST_CALL_SECONDS = 5.0  # For timing whole calls.


def no_progress(title: str) -> AbstractContextManager[Callable[[float], None]]:
    return nullcontext(lambda share: None)


class _Pass(NamedTuple):
    """What one run through a model's stages gives."""

    report: ModelReport
    outputs: dict[str, Array] | None  # None if a user's kernel gave none.
    printed: str


class ModelRun:
    """The constructor refuses bad options and files, and opens no device."""

    def __init__(
        self,
        model: Prepared,
        inputs: Mapping[str, Array],
        options: Mapping[str, Any],
        remarks: Remarks,
        reseeded: Reseeded | None = None,
    ) -> None:
        self._model, self._inputs, self._options, self._remarks = model, inputs, options, remarks
        network, self._tolerance = model.network, Tolerance.given(options)
        require_a_check(
            options, "verify", "expect", "expect_dir", "find_precision", also=["tune"] * bool(model.replacements)
        )
        if options.get("find_precision") and model.default.precision != "fp16":
            raise InputError(f"{keyword('find_precision')} is for a run in fp16. Give {keyword(precision='fp16')}.")
        network.check_inputs(inputs)
        self._reseeded = None
        if reseeded and model.suits(reseeded.inputs):  # The model's shapes may follow from the values.
            with suppress(InputError):  # Other random indexes may be out of range.
                network.check_inputs(reseeded.inputs)
                self._reseeded = reseeded
        if reseeded and not (self._reseeded and options.get("verify")):
            remarks.warnings.append(sharing_warning(reseeded.seeds))
        self._speed = speed_of({"tune_budget": _TUNE_BUDGET, **model.options, **options})
        types = {name: model.layout_of(name) for name in network.outputs}
        self._goldens = goldens_by_name(types, options.get("expect"), self._tolerance is not None, remarks.notes)
        self._dumps, self._stages_passed = {}, 0
        self._precision_check: Check | None = None  # The verdict of find_precision.
        self._tunes_replacements = True
        if "expect_dir" in options:
            from clgpu_ops.api.models.dumps import match_dumps

            self._dumps = match_dumps(network, os.fspath(options["expect_dir"]), remarks.notes)
        # A tolerance that is meant for the outputs would not suit each layer.
        is_for_outputs = self._goldens or self._dumps or options.get("find_precision")
        self._layer_tolerance = None if is_for_outputs else self._tolerance

    def run(
        self,
        runner: "Runner",
        loaded: Deployment | None,
        observers: Sequence[Observer] = (),
        progress: Progress = no_progress,
    ) -> tuple[Result, Deployment]:
        """`loaded` is used if it suits. The deployment that ran is returned, for later calls."""
        speed, fp32 = self._speed, loaded.keep_fp32 if loaded else self._model.keep_fp32
        if speed.baseline:
            speed.baseline.require_device(runner.device.summary)
        if self._options.get("find_precision"):
            with progress("search") as show:
                fp32, self._precision_check = find_precision(
                    self._model, runner, self._inputs, self._goldens, self._tolerance, show
                )
        deploy = partial(Deployment, self._model, runner, fp32)
        if speed.tune:
            return self._tuned(deploy, observers, progress)
        if not loaded or fp32 != loaded.keep_fp32:
            loaded = deploy()
        return self._measured(loaded, speed, observers, progress), loaded

    def _tuned(
        self, deploy: Callable[..., Deployment], observers: Sequence[Observer], progress: Progress
    ) -> tuple[Result, Deployment]:
        """Winners are stored only if the model passes its checks both without them and with them."""
        speed, winners = self._speed, Winners()
        default = self._measured(deploy(winners), speed._replace(tune=False), observers, progress)
        if fails_own_checks(default.report):
            default.report.warnings.append("nothing is tuned, since the default launches fail a check.")
            return default, deploy()
        # A layer whose default launch is wrong cannot check a winner, which another layer's search might give it.
        self._tunes_replacements = not _departing_layers(default.report)
        loaded = deploy(winners, for_tuning=True)
        result = self._measured(loaded, speed._replace(pending=winners), (), progress)
        if not self._tunes_replacements:
            result.report.warnings.append("no replacement is tuned, since one departs from the reference.")
        elif departing := _departing_layers(result.report):
            message = f"the replacement of {departing[0]} departs from it."
            result.report.checks.append({"name": "reference", "ok": False, "message": message})
        if winners.withdraw_failed(result.report):
            default.report.tuning, result, loaded = result.report.tuning, default, deploy(winners)
        winners.save(speed.tuning_file, result.report)
        return result, loaded

    def _measured(self, loaded: Deployment, speed: Speed, observers: Sequence[Observer], progress: Progress) -> Result:
        """One run, with all of its checks."""
        with progress("build") as show:
            loaded.build(show)
        with progress("tune") if speed.tune else no_progress("") as show:
            try:
                report, outputs, printed = self._run_or_search(loaded, speed._replace(on_progress=show))
            except KernelFault:
                self._observe_until_fault(loaded, observers)
                raise
        if outputs is None:
            self._observe_until_fault(loaded, observers)
        else:
            with progress("layers") as show, timed(report.timings_ms, "total"):
                self._inspect(loaded, report, self._inputs, outputs, observers, show)
                self._verify_with_distinct_seeds(loaded, report)
            report.checks += [
                *filter(None, [self._precision_check]),
                *compare_outputs("expect", self._model, outputs, self._goldens, self._tolerance),
            ]
            self._warn_of_nan(outputs, report)
            self._add_speed(loaded, report)
        positions = {layer["name"]: index for index, layer in enumerate(report.layers)}
        failed = (each["layer"] for each in report.checks if "layer" in each and not each["ok"])
        report.first_bad = min(failed, key=positions.__getitem__, default=None)
        network = self._model.network
        arrays = () if outputs is None else tuple(network.as_declared(name, outputs[name]) for name in network.outputs)
        return Result(arrays, (), report, printed)

    def _run_or_search(self, deployment: Deployment, speed: Speed) -> _Pass:
        run = partial(self._run_stages, deployment, self._inputs, speed)
        if not (winners := speed.pending):
            return run()
        if self._reseeded:  # A wrong variant could win on equal inputs, so the user's own only check the winners.
            self._run_stages(deployment, self._reseeded.inputs, speed._replace(repeat=None))
            winners.is_closed = True
        return winners.until_settled(run)

    def _verify_with_distinct_seeds(self, deployment: Deployment, report: ModelReport) -> None:
        if not (self._reseeded and self._options.get("verify") and report.ok):
            return
        seeds, inputs = self._reseeded
        again, outputs, _ = self._run_stages(deployment, inputs, Speed())
        if outputs is not None:
            self._inspect(deployment, again, inputs, outputs, (), lambda share: None)
        report.add_failures(again, partial(reseeded_failure, seeds))

    def _run_stages(self, deployment: Deployment, inputs: Mapping[str, Array], speed: Speed) -> _Pass:
        report, self._stages_passed = new_report(deployment), 0
        report.notes = [
            *self._remarks.notes,
            *deployment.runner._sanitizer_notes({**self._model.options, **self._options}),
        ]
        report.warnings = list(self._remarks.warnings)
        tensors, results, replaced = dict(inputs), list[StageResult](), dict[str, ReplacementRecord]()
        is_whole = True
        for stage, result in deployment.run_stages(tensors, speed, self._layer_tolerance, self._tunes_replacements):
            results.append(result._replace(arrays={}))
            if isinstance(stage.runs, Segment):
                self._stages_passed += 1
                continue
            layer = stage.layers[0]
            faults = [each for each in result.report.checks if is_fault(each)]
            report.checks += [
                each | {"layer": layer.name, "message": f"{layer.title}: {each['message']}"} for each in faults
            ]
            if faults:
                report.notes.append(f"the layers after {layer.title} were not run, so there is no output.")
                is_whole = False
                break
            self._stages_passed += 1
            replaced[layer.name] = beside_builtin(deployment, layer, tensors, result, speed.repeat)
        add_results(report, deployment, results)
        for record in report.layers:
            if record["name"] in replaced:
                record["replacement"] = replaced[record["name"]]
        if (wrong := _departing_layers(report)) and not self._options.get("verify"):
            report.warnings.append(
                f"the replacement departs from the reference in {plural(len(wrong), 'layer')}, first in {wrong[0]}. "
                f"{keyword(verify=True)} makes that a failure, and says how."
            )
        outputs = deployment.outputs_in(tensors) if is_whole else None
        return _Pass(report, outputs, "".join(each.printed for each in results))

    def _observe_until_fault(self, deployment: Deployment, observers: Sequence[Observer]) -> None:
        """Shows the observers the layers before a faulty kernel, so that they can still save its inputs."""
        if observers:
            faulty = deployment.stages[self._stages_passed].layers[0].name
            walk(deployment, self._inputs, Checks(), observers, lambda share: None, stop=faulty)

    def _warn_of_nan(self, outputs: Mapping[str, Array], report: ModelReport) -> None:
        for name, array in outputs.items():
            if report.checks and report.ok and (count := int(np.isnan(array).sum())):
                share = f"{count:,} of the {plural(array.size, 'element')} of {name}"
                report.warnings.append(f"{share} are NaN on both sides, so the checks say little of them.")
            elif report.precision == "fp16" and not report.checks and not np.isfinite(array).all():
                report.notes.append(f"{keyword(verify=True)} names the layer that makes {name} NaN or infinite.")

    def _inspect(
        self,
        deployment: Deployment,
        report: ModelReport,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
        observers: Sequence[Observer],
        on_progress: Callable[[float], None],
    ) -> None:
        """Runs the layers one by one, if anything wants to see them."""
        verifies = bool(self._options.get("verify"))
        dumps = self._dumps if inputs is self._inputs else {}
        if not (verifies or dumps or observers):
            return
        from clgpu_ops.api.models.dumps import DumpChecker
        from clgpu_ops.api.models.verifying import Verifier

        verifier = Verifier(deployment, report) if verifies else None
        checker = DumpChecker(deployment, report, dumps, self._tolerance) if dumps else None
        checks = Checks(verifies, tolerance=self._layer_tolerance, allow_overflow=True)
        stepwise = walk(deployment, inputs, checks, [*filter(None, [verifier, checker]), *observers], on_progress)
        if verifier:
            verifier.finish(outputs, stepwise)
        if checker:
            checker.finish()

    def _add_speed(self, deployment: Deployment, report: ModelReport) -> None:
        """With `repeat`, whole calls are timed too. Those of a model with a user's kernel would time its checks."""
        speed, times = self._speed, list[float]()
        while (
            report.repeat
            and not self._model.replacements
            and len(times) <= report.repeat["count"]
            and sum(times) < _MOST_CALL_SECONDS
        ):
            start = time.perf_counter()
            deployment.call(self._inputs)
            times.append(time.perf_counter() - start)
        report.call_ms = 1e3 * quantile(times[1:] or times, 0.5) if times else None
        if speed.baseline:
            report.checks.append(speed.baseline.check(report))


def _departing_layers(report: Report) -> list[str]:
    """The layers whose replacements depart from the reference."""
    layers = cast(ModelReport, report).layers
    return [each["name"] for each in layers if "replacement" in each and not each["replacement"]["ok"]]
