"""Fills a report with what a graph is and how long its launches took."""

from collections import defaultdict
from collections.abc import Collection

from clgpu_ops.checks.report import Report, describe_tensor
from clgpu_ops.graph.graph import Graph, Node, Value
from clgpu_ops.plan.executor import Execution, Executor
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tuning.ceilings import copy_bandwidth
from clgpu_ops.tuning.timer import Traffic, quantile, record_repeats, record_speed


def new_report(graph: Graph) -> Report:
    return Report(
        op=graph.name,
        precision=graph.default_type.precision,
        device=graph.limits.device.summary,
        inputs=[describe_tensor(operand, value.name) for value, operand in _inputs_as_read(graph)],
        outputs=[describe_tensor(value.type, value.name) for value in graph.outputs],
        job=[node.op.describe() for node in graph.nodes],
    )


def traffic_of(graph: Graph) -> list[Traffic]:
    """What a graph must read and write."""
    shares = defaultdict[Value, float](float)
    for node in graph.nodes:
        for index, value in enumerate(node.inputs):
            if value in graph.inputs and value.type.size:
                outputs = [each.type for each in node.outputs]
                shares[value] += 1.0 if index else node.op.share_read(node.operands, outputs)
    inputs = [Traffic(each, min(shares.get(value, 1.0), 1.0)) for value, each in _inputs_as_read(graph)]
    return inputs + [Traffic(each.type) for each in graph.outputs]


def _inputs_as_read(graph: Graph) -> list[tuple[Value, TensorType]]:
    """Each input of the graph, with the layout in which the first node to read it does so."""
    operands = {
        value: each for node in graph.nodes[::-1] for value, each in zip(node.inputs, node.operands, strict=True)
    }
    return [(value, operands.get(value, value.type)) for value in graph.inputs]


def record_launches(
    report: Report,
    graph: Graph,
    fused: Collection[Node],
    executor: Executor,
    execution: Execution,
    repeated: dict[int, list[float]] | None,
    tuned: Collection[int],
) -> None:
    """`repeated` has the samples of each kernel's step, if it was timed more than once."""
    for node in graph.nodes if graph.by_step else ():
        shape = list(node.outputs[0].type.shape)
        report.steps.append(
            {"op": node.op.name, "order": node.order, "shape": shape, "ms": 0.0, "fused": node in fused}
        )
    samples: list[list[float]] = []
    for index, (step, ms) in enumerate(zip(executor.plan.steps, execution.step_ms, strict=True)):
        if step.phase != "kernel":
            report.timings_ms[step.phase] += ms
            continue
        samples.append(repeated[index] if repeated else [ms])
        (launch, total, local), ms = executor.launches[index], quantile(samples[-1], 0.5)
        report.launches.append(
            {
                "kernel": launch.label,
                "global": list(total),
                "local": list(local) if local else None,
                "ms": ms,
                "variant": launch.variant,
                "tuned": index in tuned,
            }
        )
        if report.steps:
            report.steps[step.node]["ms"] += ms
    if not samples:
        return
    totals = [sum(each) for each in zip(*samples, strict=True)]
    flops = sum(node.op.flops(node.operands, [value.type for value in node.outputs]) for node in graph.nodes)
    record_speed(report, traffic_of(graph), totals, flops)
    if repeated:
        # An optimized graph moves far more than its inputs and outputs, so their bandwidth would say nothing.
        record_repeats(report, totals, None if graph.optimize else copy_bandwidth(executor.device))
