"""Joins the reports of a pipeline's stages into one."""

from collections.abc import Sequence

from clgpu_ops.api.pipelines.stages import BoundStage, Stage
from clgpu_ops.checks.report import Check, Report, StepRecord, describe_tensor
from clgpu_ops.kernels.bound_case import BoundCase
from clgpu_ops.tuning.timer import Traffic, record_repeats, record_speed, warn_of_noise


def joined_report(
    stages: Sequence[Stage], bound: Sequence[BoundStage], parts: Sequence[Report], facts: BoundCase, precision: str
) -> Report:
    """`parts` are fewer than the stages if one of those failed."""
    is_whole = len(parts) == len(stages)
    report = Report("chain", precision, parts[0].device, [], [], fp16_emulated=any(p.fp16_emulated for p in parts))
    if len({part.precision for part in parts}) == 1:  # A preset may have set it.
        report.precision = parts[0].precision
    for name, (type, _, source) in facts.inputs.items():
        report.inputs.append(describe_tensor(type, name) | {"source": source.name if source else ""})
    report.outputs = [describe_tensor(type, name) for name, type in facts.outputs.items() if is_whole]
    for stage, each, part in zip(stages, bound, parts, strict=False):
        report.add_times(part.timings_ms)
        report.launches += part.launches
        report.job += part.job
        report.tuning += part.tuning
        report.steps += [_kernel_row(each, part)] if each.call else part.steps
        report.notes += [f"{stage.title}: {note}" for note in part.notes]
        report.warnings += [f"{stage.title}: {warning}" for warning in part.warnings]
        report.checks += [_named_check(check, stage, len(stages)) for check in part.checks]
    for step in report.steps if len(stages) > 1 else ():
        step.pop("error", None)  # No unrounded result is known past a user's kernel.
    if not is_whole:
        report.notes.append(f"the steps after {stages[len(parts) - 1].title} were not run, so there is no output.")
    _add_speed(report, [part for part in parts if part.launches], facts)
    return report


def _kernel_row(stage: BoundStage, part: Report) -> StepRecord:
    output = stage.graph.outputs[0].type
    row: StepRecord = {"op": "run", "order": output.order, "shape": list(output.shape), "ms": 0.0, "fused": False}
    row["ms"], row["kernel"] = part.timings_ms["kernel"], part.launches[0]["kernel"]
    if not part.ok:  # To pass these checks does not make its values right, so it is never marked ok.
        row["ok"] = False
    return row


def _named_check(check: Check, stage: Stage, stage_count: int) -> Check:
    if check["name"] != "verify":
        return check | {"step": stage.number, "message": f"{stage.title}: {check['message']}"}
    if check["ok"] and stage_count > 1:
        return check | {"message": f"{stage.title}: each operator matches on the input that it had."}
    return check


def _add_speed(report: Report, parts: Sequence[Report], facts: BoundCase) -> None:
    """The total is the sum of the launches' times, repeat by repeat."""
    if not parts:
        return
    repeats = [part.repeat for part in parts if part.repeat]
    samples = [each["samples_ms"] for each in repeats] if len(repeats) == len(parts) else None
    totals = [sum(each) for each in zip(*samples, strict=True)] if samples else [report.timings_ms["kernel"]]
    tensors = *(each.type for each in facts.inputs.values()), *facts.outputs.values()
    record_speed(report, list(map(Traffic, tensors)), totals)
    if samples:
        record_repeats(report, totals, repeats[0]["copy_gbs"])
        warn_of_noise(report)
