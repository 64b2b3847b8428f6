"""Makes a model's report from those of its stages."""

import hashlib
from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from clgpu_ops.api.models.deployment import Deployment
from clgpu_ops.api.models.segment import LayerWork, Segment, StageResult
from clgpu_ops.api.settings import limits_of
from clgpu_ops.checks.model_report import LayerRecord, ModelReport, ReplacementRecord, TypeRecord
from clgpu_ops.checks.report import Figure, TensorRecord, describe_tensor
from clgpu_ops.graph.network import Layer
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import json_number
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tuning.timer import Traffic, record_repeats, record_speed, warn_of_noise


def new_report(deployment: Deployment) -> ModelReport:
    """It has what is known before a run, less the layers."""
    model, network = deployment.model, deployment.model.network
    limits = limits_of(deployment.device, model.options)

    def described(name: str) -> TensorRecord:
        type = model.layout_of(name)
        type = replace(type, mem="buffer") if limits.image_problem(type, "") else type
        return describe_tensor(type, name) | {"dtype": network.tensors[name].dtype.name}

    inputs, outputs = (list(map(described, names)) for names in (network.inputs, network.outputs))
    report = ModelReport("model", model.default.precision, deployment.device.info.summary, inputs, outputs)
    report.clear_bandwidth()
    report.keep_fp32 = deployment.keep_fp32
    report.peak_memory_bytes = sum(each.job.peak_bytes for each in deployment.segments)
    report.weight_bytes = sum(each.nbytes for each in _weights(deployment))
    return report


def _weights(deployment: Deployment) -> list[TensorType]:
    return [each for segment in deployment.segments for each in segment.job.constants]


def add_results(report: ModelReport, deployment: Deployment, results: Sequence[StageResult]) -> None:
    """`results` are fewer than the stages if one of those failed."""
    network, parts = deployment.model.network, [each.report for each in results]
    work = {name: each for result in results for name, each in result.work.items()}
    report.layers = [_layer_record(deployment, layer, work.get(layer.name)) for layer in network.layers]
    by_type: defaultdict[str, TypeRecord] = defaultdict(lambda: {"type": "", "layers": 0, "ms": 0.0})
    for record in report.layers:
        own = by_type[record["type"]]
        own.update({"type": record["type"], "layers": own["layers"] + 1, "ms": own["ms"] + record["ms"]})
    report.by_type = sorted(by_type.values(), key=lambda each: -each["ms"])
    # A baseline must be of the same layers. Its weights, kernels and mix of precisions may differ.
    structure = [(record["type"], record["shape"]) for record in report.layers]
    report.job = [
        {
            "op": "model",
            "layers": str(len(structure)),
            "digest": hashlib.sha256(repr(structure).encode()).hexdigest()[:16],
        }
    ]

    moved = [warning for segment in deployment.segments for warning in segment.graph.warnings]
    for stage, part in zip(deployment.stages, parts, strict=False):
        prefix = "" if isinstance(stage.runs, Segment) else "a replacement: "
        # Beside a replacement's notes, one on the tuning file must not seem to be about the whole model.
        whose = prefix or "the built-in layers: " * bool(deployment.model.replacements)
        report.add_times(part.timings_ms)
        report.launches += part.launches
        report.fp16_emulated |= part.fp16_emulated
        report.notes += [whose + each for each in part.notes]
        report.warnings += [
            prefix + each for each in part.warnings if each not in moved and not each.startswith("the run is noisy")
        ]
    # Layers that share an entry of the tuning file share their record.
    report.tuning = list({id(each): each for part in parts for each in part.tuning}.values())
    if moved:
        first = moved[0].partition(";")[0]
        report.warnings.append(f"a buffer is used for each tensor that is too large for an image. For one, {first}.")
    report.notes, report.warnings = list(dict.fromkeys(report.notes)), list(dict.fromkeys(report.warnings))
    _add_speed(report, deployment, results)


def _layer_record(deployment: Deployment, layer: Layer, work: LayerWork | None) -> LayerRecord:
    ms, launches, fused_into = work or LayerWork(0.0, 0)
    return {
        "name": layer.name,
        "type": layer.type,
        "outputs": list(layer.outputs),
        "shape": list(deployment.model.network.tensors[layer.outputs[0]].shape),
        "precision": deployment.precision_of(layer),
        "ms": ms,
        "launches": launches,
        "fused_into": fused_into,
    }


def _add_speed(report: ModelReport, deployment: Deployment, results: Sequence[StageResult]) -> None:
    """The total is the sum of the launches' times, repeat by repeat."""
    if not (parts := [each.report for each in results if each.report.launches]):
        return
    samples = [part.repeat["samples_ms"] for part in parts if part.repeat]
    is_repeated = len(samples) == len(parts)
    totals = [sum(each) for each in zip(*samples, strict=True)] if is_repeated else [report.timings_ms["kernel"]]
    model = deployment.model
    tensors = [*_weights(deployment), *map(model.layout_of, (*model.network.inputs, *model.network.outputs))]
    nodes = (node for segment in deployment.segments for node in segment.graph.nodes)
    flops = sum(node.op.flops(node.operands, [value.type for value in node.outputs]) for node in nodes)
    record_speed(report, list(map(Traffic, tensors)), totals, 0 if model.replacements else flops)
    if is_repeated:
        record_repeats(report, totals, None)
        warn_of_noise(report)


def beside_builtin(
    deployment: Deployment, layer: Layer, tensors: Mapping[str, Array], own: StageResult, repeat: int | None
) -> ReplacementRecord:
    """Runs the built-in kernels on the `tensors` from which a replacement gave its `own` result."""
    builtin = deployment.run_builtin(layer, tensors, repeat)
    exact = layer.reference(ChainMap(dict(tensors), deployment.model.network.constants))
    return {
        "kernels": [each["kernel"] for each in own.report.launches],
        "ok": own.report.ok,
        "ms": own.report.timings_ms["kernel"],
        "error": _largest_error(own.arrays, exact),
        "builtin_ms": builtin.report.timings_ms["kernel"],
        "builtin_error": _largest_error(builtin.arrays, exact),
    }


def _largest_error(arrays: Mapping[str, Array], exact: Mapping[str, Array]) -> Figure:
    """Where the reference is finite."""
    with np.errstate(all="ignore"):
        errors = [np.abs(arrays[name] - each).max(initial=0, where=np.isfinite(each)) for name, each in exact.items()]
    return json_number(float(np.max(errors)))
