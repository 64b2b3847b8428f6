"""`Pipeline`: runs stages one after another, and holds the last one's outputs to `reference` and `expect`."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from clgpu_ops.api.kernel_call import KernelCall
from clgpu_ops.api.pipelines.flow import INPUT, Flow, Wiring
from clgpu_ops.api.pipelines.reporting import joined_report
from clgpu_ops.api.pipelines.stages import (
    BoundStage,
    KernelStage,
    OperatorStage,
    Stage,
    Wishes,
    operator_step,
)
from clgpu_ops.api.pipelines.steps import KernelStep
from clgpu_ops.api.rerunning import Rerunner, with_values
from clgpu_ops.api.settings import goldens_by_name
from clgpu_ops.api.subject import Case, Subject, Trial
from clgpu_ops.api.unused_lanes import unused_lanes_notes
from clgpu_ops.api.verdicts import Verdicts
from clgpu_ops.checks.report import Report
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.device.served import ServedDevice
from clgpu_ops.engine.job import JobResult
from clgpu_ops.engine.sensitivity import ByName
from clgpu_ops.engine.settings import Speed
from clgpu_ops.errors import InputError, keyword, naming
from clgpu_ops.graph.graph import Graph, Value
from clgpu_ops.kernels.bound_case import BoundCase, stored_values
from clgpu_ops.kernels.call import TensorArgument
from clgpu_ops.kernels.input_files import load_array
from clgpu_ops.kernels.operator_call import OperatorCall
from clgpu_ops.kernels.references.base import Offer
from clgpu_ops.kernels.variables import words_in
from clgpu_ops.ops.base import Operator
from clgpu_ops.plan.memory import on_host
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import default_precision

_FOR_KERNELS = ("check_padding", "sanitize", "allow_unwritten")


class Planned(NamedTuple):
    """What a pass that runs nothing has learnt of a case."""

    case: Case
    facts: BoundCase
    stages: list[BoundStage]


@dataclass
class Pass:
    """What a pass has given so far."""

    reports: list[Report] = field(default_factory=list)  # One for each stage.
    printed: str = ""
    tensors: list[tuple[int, Operator, list[Array]]] = field(default_factory=list)  # Each step's, if they are wanted.


class Pipeline(Subject):
    def __init__(
        self,
        first: TensorArgument,
        steps: Sequence[KernelStep | OperatorCall],
        device: ServedDevice,
        options: Mapping[str, Any],
        known: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(options, known)
        self._device, self._wiring, self._tolerance = device, Wiring(first), Tolerance.given(options)
        data, _ = load_array(first, self.first_values, self.files, "nchw")
        self._precision = options.get("precision") or default_precision(data.dtype)
        self._stages: list[Stage] = []
        for number, step in enumerate(steps, start=1):
            self._add_step(number, step)
        self._require_sense()
        self.own_case = Case(self._wiring.inputs, self.first_values)
        aliases = {alias: name for alias, name in self._wiring.aliases.items() if alias not in self._input_names}
        offer = Offer(self.own_case.inputs, aliases, options.get("order"), self.files, is_pipeline=True)
        self.reference = self._make_reference(offer)

    @property
    def has_oracle(self) -> bool:
        return super().has_oracle or (bool(self.options.get("verify")) and not self._kernels)

    @property
    def words(self) -> set[str]:
        inputs = words_in([(each.keys, each.data) for each in self._wiring.inputs])
        return inputs.union(*(each.words for each in self._stages))

    def bind(self, case: Case) -> BoundCase:
        return self._plan(case).facts

    def empty_report(self) -> Report:
        report = Report("chain", self._precision, self._device.info.summary, [], [])
        report.clear_bandwidth()
        report.notes, report.warnings = list(self.files.remarks.notes), list(self.files.remarks.warnings)
        for stage in self._kernels:
            binder = stage.kernel_call.binder
            report.notes += [f"{stage.title}: {each}" for each in binder.built.notes]
            report.warnings += [f"{stage.title}: {each}" for each in filter(None, [binder.signature.warning])]
        return report

    def layout_notes(self) -> list[str]:
        """Names an option that fills unused lanes, unless there is a user's kernel: that is written for its layout."""
        stage = self._stages[0]
        if self._kernels or not isinstance(stage, OperatorStage):
            return []

        def make_graph(options: Mapping[str, Any]) -> Graph:
            other = stage.with_options({**options, "precision": self._precision})
            flow = Flow(self.own_case, self._wiring, self.files, self._device, other.default_order)
            graph = other.bind(flow, None).graph
            return replace(graph, outputs=graph.nodes[-1].outputs)  # Named tensors on the way are not in the report.

        return unused_lanes_notes(make_graph(self.options), self.options, make_graph)

    @property
    def _kernels(self) -> list[KernelStage]:
        return [each for each in self._stages if isinstance(each, KernelStage)]

    @property
    def _input_names(self) -> list[str]:
        return [str(each.name) for each in self._wiring.inputs]

    def _add_step(self, number: int, step: KernelStep | OperatorCall) -> None:
        if isinstance(step, KernelStep):
            options = {**self.options, **step.options}
            make = partial(
                KernelCall, device=self._device, options=options, load=self.files, variables=self.first_values
            )
            call, padding = step.call._replace(default_precision=self._precision), bool(options.get("check_padding"))
            self._stages.append(KernelStage(number, step.kernel, call, make, self._wiring, through_host=padding))
            return
        with naming(f"step {number} ({step.kind.name})"):
            parsed = operator_step(number, step, self._wiring)
        if self._stages and isinstance(last := self._stages[-1], OperatorStage):
            last.append(parsed)
        else:  # After a kernel, operators take the precision of what it wrote.
            options = {**self.options, "precision": self._precision} if number == 1 else dict(self.options)
            self._stages.append(OperatorStage(parsed, self._device, options))

    def _require_sense(self) -> None:
        """Refuses what would pass without having been looked at."""
        if INPUT not in self._wiring.read:
            raise InputError(f"no step reads the chain's input. Give it to one, as {keyword(inputs={'x': '@input'})}.")
        if not self._kernels and (idle := [name for name in _FOR_KERNELS if self.options.get(name)]):
            raise InputError(f"{keyword(idle[0])} is for your own kernels, and every step is a built-in operator.")
        sweeps = [name for name in ("sweep", "sweep_values") if self.options.get(name)]
        if sweeps and not (self._kernels or self.options.get("verify") or "reference" in self.options):
            remedy = f"Add {keyword('verify')} or a {keyword('reference')}."
            raise InputError(f"{keyword(sweeps[0])} has nothing to judge built-in operators by. {remedy}")
        if self.options.get("verify") and len(self._kernels) == len(self._stages):
            remedy = f"Give a {keyword('reference')}."
            raise InputError(f"{keyword('verify')} checks built-in operators, and every step is your own. {remedy}")

    def _new_flow(self, case: Case) -> Flow:
        return Flow(case, self._wiring, self.files, self._device, self._stages[0].default_order)

    def _bind_stage(self, stage: Stage, flow: Flow) -> BoundStage:
        return stage.bind(flow, self.reference if stage is self._stages[-1] else None)

    def _plan(self, case: Case) -> Planned:
        flow = self._new_flow(case)
        stages = [self._bind_stage(stage, flow) for stage in self._stages]
        outputs = {name: value.type for name, value in self._outputs(stages[-1]).items()}
        inputs = {name: flow.inputs[name] for name in self._input_names}
        return Planned(case, BoundCase(inputs, outputs, flow.scope, flow.numbers), stages)

    def _outputs(self, last: BoundStage) -> dict[str, Value]:
        """The pipeline's, by name."""
        values, stage = last.graph.nodes[-1].outputs, self._stages[-1]
        given = stage.steps[-1].output_names if isinstance(stage, OperatorStage) else [each.name for each in values]
        usual = ["output"] if len(values) == 1 else [f"output_{place + 1}" for place in range(len(values))]
        return dict(zip([*map(str, given), *usual[len(given) :]], values, strict=True))

    def _run_trial(self, case: Case, trial: Trial) -> JobResult:
        planned, speed, passes = self._plan(case), trial.speed, list[Pass]()
        if speed.baseline:
            speed.baseline.require_device(self._device.info.summary)
        try:
            result = self._tuned(planned, trial, passes) if speed.tune else self._checked(planned, trial, passes)
        finally:  # What the steps before a crash made is the way to its cause.
            for step in passes[-1].tensors if passes else ():
                self.options["on_step"](*step)
        if speed.baseline and result.outputs:
            frameworks = {name for each in planned.stages for name in each.graph.frameworks}
            result.report.checks.append(speed.baseline.check(result.report, frameworks))
        return result

    def _tuned(self, planned: Planned, trial: Trial, passes: list[Pass]) -> JobResult:
        """Winners stand only if the whole pipeline passes its checks both without them and with them."""
        untuned = trial._replace(speed=trial.speed._replace(tune=False, no_tuned=True))
        if not (default := self._checked(planned, untuned, passes)).report.ok:
            default.report.warnings.append("nothing is tuned, since the default launch fails a check.")
            return default
        winners = trial.speed.pending
        assert winners is not None
        result = winners.until_settled(partial(self._checked, planned, trial, passes))
        if not winners.withdraw_failed(result.report):
            return result
        default.report.tuning = result.report.tuning
        del passes[1:]
        return default

    def _checked(self, planned: Planned, trial: Trial, passes: list[Pass]) -> JobResult:
        facts, notes = planned.facts, list[str]()
        goldens = goldens_by_name(facts.outputs, trial.expect, self._tolerance is not None, notes)
        judge = self.reference.judge(facts, self._tolerance, trial.rules) if self.reference else None
        passes.append(done := Pass())
        last, outputs = self._run_stages(planned, trial, done)
        report = joined_report(self._stages, planned.stages, done.reports, facts, self._precision)
        report.notes += notes
        if self.options.get("verify") and self._kernels and not (goldens or judge):
            unchecked = " and ".join(each.title for each in self._kernels)
            report.warnings.append(f"{keyword('verify')} cannot check {unchecked}. Give a {keyword('reference')}.")
        if outputs:
            verdicts = Verdicts(facts, _PipelineRerunner(self, planned), goldens, judge, self._tolerance)
            report.checks += verdicts({name: last.arrays[value] for name, value in outputs.items()})
            report.warnings += verdicts.warnings()
        kept = {value: last.kept[value] for value in outputs.values() if trial.keep}
        return JobResult(report, last.arrays, kept, done.printed, list(outputs.values()))

    def _run_stages(self, planned: Planned, trial: Trial, done: Pass) -> tuple[JobResult, dict[str, Value]]:
        """The last result, and the pipeline's outputs in it. There are none if an earlier stage failed a check."""
        flow, count = self._new_flow(planned.case), len(self._stages)
        dumps = trial.is_final and bool(self.options.get("on_step"))
        # If no kernel's inputs have unused lanes, the first is still asked, and warns of that.
        asked = [each.has_unused_lanes for each in planned.stages]
        if self._kernels and not any(asked):
            asked[self._stages.index(self._kernels[0])] = True
        for place, stage in enumerate(self._stages):
            bound, is_last = self._bind_stage(stage, flow), place + 1 == count
            nodes = bound.graph.nodes if dumps else bound.graph.nodes[-1:] * is_last
            padding = bool(self.options.get("check_padding")) and asked[place]
            finite = trial.rules.awkward_values and not self.has_oracle
            read = [value for node in nodes for value in node.outputs]
            if trial.speed.tune:
                flow.back_up()
            with naming(stage.title):
                result = stage.run(
                    bound, Wishes(_share_of(trial.speed, place, count), read, padding, finite, trial.rules)
                )
            result.report.warnings += self._stale_reads(planned, place, result.changed)
            done.reports.append(result.report)
            done.printed += result.printed
            for number, node in enumerate(nodes if dumps else (), start=stage.number):
                done.tensors.append((number, node.op, [result.arrays[value].copy() for value in node.outputs]))
            if not (is_last or result.report.ok):
                return result, {}
            flow.receive(result.kept)
        return result, self._outputs(bound)

    def _stale_reads(self, planned: Planned, place: int, changed: Sequence[str]) -> list[str]:
        """A kernel writes to copies of its inputs, so later steps do not see those writes as they would in an app."""
        own, later = planned.stages[place], list(zip(self._stages, planned.stages, strict=True))[place + 1 :]
        written = [*changed, *(value.name for value in own.graph.outputs)]
        return [
            f"it writes to {name}, which {stage.title} reads. That gets the old values here. In an app it would not."
            for name, tensor in own.arguments.items()
            for stage, bound in later
            if name in written and tensor in bound.reads
        ]

    def outputs_for(self, case: Case) -> tuple[ByName, ByName]:
        """The inputs as the device got them, and the outputs, of a run with no verdict."""
        planned = self._plan(case)
        last, outputs = self._run_stages(planned, Trial(Speed(no_tuned=True)), Pass())
        if not outputs:
            failed = next(each for each in last.report.checks if not each["ok"])
            raise InputError(f"a step then fails: {failed['message']}")
        return stored_values(planned.facts.inputs), {name: last.arrays[value] for name, value in outputs.items()}

    def in_float(self, planned: Planned) -> "Pipeline":
        twin = copy(self)
        twin._stages = [stage.in_float(bound) for stage, bound in zip(self._stages, planned.stages, strict=True)]
        return twin


def _share_of(speed: Speed, place: int, count: int) -> Speed:
    """What falls to one of `count` stages."""
    return speed._replace(
        baseline=None,
        is_part=True,
        tune_budget=speed.tune_budget / count,
        on_progress=lambda share: speed.on_progress((place + share) / count),
    )


@dataclass(frozen=True)
class _PipelineRerunner(Rerunner):
    pipeline: Pipeline
    planned: Planned
    is_wide: bool = False

    def __call__(self, inputs: ByName) -> tuple[ByName, ByName]:
        case, facts = self.planned.case, self.planned.facts
        values = {**stored_values(facts.inputs), **inputs}
        given = [self._input(each, values[str(each.name)]) for each in case.inputs]
        stored, outputs = self.pipeline.outputs_for(case._replace(inputs=given))
        with np.errstate(over="ignore"):
            return stored, {name: array.astype(facts.outputs[name].dtype) for name, array in outputs.items()}

    def _input(self, given: TensorArgument, values: Array) -> TensorArgument:
        facts, reference = self.planned.facts, self.pipeline.reference
        type = facts.inputs[str(given.name)].type
        if not self.is_wide or type.dtype != "float16":
            return with_values(given, type, values)
        # The reference does not share the rounding of what it never sees, such as a transformed filter.
        if reference and not reference.reads(str(given.name), facts):
            values = on_host(load_array(given, facts.scope, self.pipeline.files, type.order)[0]).reshape(type.shape)
        wide = with_values(given, replace(type, dtype="float32"), values)
        if type.mem == "buffer":  # Its declaration decides.
            del wide.keys["dtype"]
        return wide

    def in_float(self) -> Rerunner | None:
        *earlier, _ = [node for stage in self.planned.stages for node in stage.graph.nodes]
        builds = [stage.call.binding.built for stage in self.planned.stages if stage.call]
        stores_half = any(value.type.dtype == "float16" for node in earlier for value in node.outputs)
        if not (stores_half or any(each.computes_in_half and not each.emulated for each in builds)):
            return None
        return _PipelineRerunner(self.pipeline.in_float(self.planned), self.planned, is_wide=True)
