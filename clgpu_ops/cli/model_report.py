"""A model's report as rows of text, and as a trace."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from clgpu_ops.checks.diagnosis import check_rows, show_figure
from clgpu_ops.checks.model_report import LayerRecord, ModelReport
from clgpu_ops.checks.report import Json
from clgpu_ops.checks.rows import Row, Styled, columns
from clgpu_ops.cli.run_report import device_row, figure, phase_rows, speed_rows, tensor_rows
from clgpu_ops.tensors.shapes import ceil_div, plural, show_bytes, show_shape

_MOST_ROWS = 8  # Of each table in the summary.
_LONGEST_NAME = 44
_CHART_WIDTH, _CHART_HEIGHT = 60, 6


def model_rows(report: ModelReport, path: str, extracted: Json | None) -> list[Row]:
    device, kept = report.device, f", with {plural(len(report.keep_fp32), 'layer')} in fp32" * bool(report.keep_fp32)
    fused = sum(each["fused_into"] is not None for each in report.layers)
    launches = f"{len(report.launches):,} {'launch' if len(report.launches) == 1 else 'launches'}"
    return [
        ("model", Styled(path, "bold"), f" in {report.precision}{kept}"),
        device_row(device),
        *tensor_rows(report, order_key="axes"),
        ("layers", f"{len(report.layers):,} in {launches}, with {fused:,} fused"),
        (
            "memory",
            f"{show_bytes(report.peak_memory_bytes)} at the peak, with {show_bytes(report.weight_bytes)} of weights",
        ),
        *(_time_rows(report) if report.launches else ()),
        *_replacement_rows([each for each in report.layers if "replacement" in each]),
        *phase_rows(report.timings_ms),
        *_drift_rows(report),
        *(row for check in report.checks for row in check_rows(check)),
        *([("extracted", extracted["command"])] if extracted else ()),
    ]


def _table(label: str, heading: Sequence[str], cells: Sequence[Sequence[str]], more: int = 0) -> Iterator[Row]:
    first, *lines = columns([heading, *cells])
    yield label, Styled(first.rstrip(), "dim")
    yield from (("", line.rstrip()) for line in lines)
    if more > 0:
        yield "", Styled(f"and {more:,} more, which --json has", "dim")


def _short(name: str) -> str:
    """The end of a long name says the most."""
    return name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]


def _time_rows(report: ModelReport) -> Iterator[Row]:
    total = sum(each["ms"] for each in report.layers) or 1.0
    slowest = sorted((each for each in report.layers if each["launches"]), key=lambda each: -each["ms"])[:_MOST_ROWS]
    cells = [
        (_short(e["name"]), e["type"], show_shape(e["shape"]), figure(e["ms"]), f"{e['ms'] / total:.0%}")
        for e in slowest
    ]
    yield from _table("slowest", ("layer", "type", "output", "ms", "share"), cells)
    timed = [each for each in report.by_type if each["ms"]]
    by_type = [(e["type"], f"{e['layers']:,}", figure(e["ms"]), f"{e['ms'] / total:.0%}") for e in timed[:_MOST_ROWS]]
    yield from _table("by type", ("type", "layers", "ms", "share"), by_type, len(timed) - _MOST_ROWS)
    if report.tuning:
        won = sum(each["winner"] is not None for each in report.tuning)
        left = sum(each["untried"] for each in report.tuning)
        untried = f"; {left:,} candidates are left for a larger --tune-budget" * bool(left)
        yield "tuning", f"{won:,} of {plural(len(report.tuning), 'distinct kernel')} became quicker{untried}"
    yield from speed_rows(report)
    if report.call_ms is not None:
        yield "call", Styled(f"{figure(report.call_ms)} ms", "bold"), " from host array to host array"


def _replacement_rows(layers: Sequence[LayerRecord]) -> Iterator[Row]:
    """The wrong ones come first."""
    if not layers:
        return
    records = sorted(((each["name"], each["replacement"]) for each in layers), key=lambda pair: pair[1]["ok"])
    cells = [
        (
            *(_short(name), figure(each["ms"]), figure(each["builtin_ms"])),
            *(show_figure(each["error"], 2), show_figure(each["builtin_error"], 2), "" if each["ok"] else "WRONG"),
        )
        for name, each in records[:_MOST_ROWS]
    ]
    if len(records) > 1:
        yours, ours = sum(each["ms"] for _, each in records), sum(each["builtin_ms"] for _, each in records)
        cells.append((f"all {len(records):,}", figure(yours), figure(ours), "", "", ""))
    yield from _table("replaced", ("layer", "your ms", "built-in ms", "your error", "built-in error", ""), cells)


def _drift_rows(report: ModelReport) -> Iterator[Row]:
    """A chart with a logarithmic scale. A column shows the worst of its layers, and ! is NaN or infinity."""
    drifts = report.drifts()
    known = [(each, index) for index, each in enumerate(drifts) if each is not None]
    if not any(each for each, _ in known):
        return
    step = ceil_div(len(drifts), _CHART_WIDTH)
    parts = [[each or 0.0 for each in drifts[start : start + step]] for start in range(0, len(drifts), step)]
    worst = [max(part) if all(map(math.isfinite, part)) else math.inf for part in parts]
    sizes = [math.log10(each) for each in worst if 0 < each < math.inf] or [0.0]
    top, decades = math.floor(max(sizes)), ceil_div(math.floor(max(sizes)) - math.floor(min(sizes)) + 1, _CHART_HEIGHT)
    width = max(1, min(3, _CHART_WIDTH // len(worst)))
    for row, power in enumerate(range(top, math.floor(min(sizes)) - decades, -decades)):
        bars = "".join(("!" if each == math.inf else "#" if each >= 10.0**power else " ") * width for each in worst)
        yield "" if row else "drift", Styled(f"{10.0**power:.0e} |", "dim"), bars.rstrip()
    yield "", Styled(f"{'':5} +{'-' * width * len(worst)} layers 1 to {len(drifts):,}", "dim")
    most, index = max(known, key=lambda pair: (pair[0] if math.isfinite(pair[0]) else math.inf, -pair[1]))
    yield "", f"largest: {most:.2g}, at layer {index + 1:,}, {report.layers[index]['name']}"


def write_trace(report: ModelReport, stream: BinaryIO) -> None:
    """Chrome's trace format, with the layers' device times laid end to end in microseconds."""
    events, start = [], 0.0
    for layer in report.layers:
        span = {"ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": 1e3 * layer["ms"]}
        events.append({"name": layer["name"], "cat": layer["type"], **span, "args": layer})
        start += 1e3 * layer["ms"]
    stream.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())
