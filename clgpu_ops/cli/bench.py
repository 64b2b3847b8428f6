"""`clops bench`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from clgpu_ops.api.options import Options, checked
from clgpu_ops.checks.report import Json
from clgpu_ops.checks.rows import columns, printable
from clgpu_ops.cli import params
from clgpu_ops.cli.help import Command
from clgpu_ops.cli.run_report import device_name, useful_if_lower
from clgpu_ops.cli.session import Session
from clgpu_ops.cli.workloads import Workload, workloads
from clgpu_ops.errors import InputError
from clgpu_ops.ops import operators
from clgpu_ops.tensors.layout import FORMATS
from clgpu_ops.tensors.shapes import show_shape

if TYPE_CHECKING:
    from clgpu_ops import Runner


@click.command(
    cls=Command,
    params=[
        *params.report_options(),
        params.in_section("Output")("--markdown", is_flag=True, help="Report as a Markdown table."),
        params.format_option(None, FORMATS),
        params.precision_option(),
        params.mem_option(),
        *params.device_options(),
        params.repeat_option(),
    ],
    examples=("bench", "bench softmax conv2d --precision fp16 --markdown"),
)
@click.argument("names", nargs=-1, metavar="[OP]...")
@click.pass_obj
def bench(
    session: Session, /, names: tuple[str, ...], markdown: bool, platform: str | None, device: str | None, **given: Any
) -> None:
    """Time each operator against this device's ceiling.

    The ceiling is the measured copy bandwidth, or for products the measured rate of multiply-adds.
    """
    if unknown := [name for name in names if name not in operators()]:
        raise InputError(f"there is no operator {unknown[0]!r}. See 'clops --help'.")
    session.begin_work()
    runner = session.runner(platform, device)
    facts = runner.device
    gpu_sizes = (4, 256, 256, 4096) if facts.compute_units > 40 else (2, 64, 256, 1024)
    sizes, repeat = ((1, 64, 192, 256), 5) if facts.type == "cpu" else (gpu_sizes, 20)
    options = {"keep": True, "no_tuned": True, "repeat": repeat} | checked(given)
    jobs = [each for each in workloads(*sizes) if each.op.name in names or not names]
    arrays: dict[tuple[int, ...], Any] = {}
    with session.progress("bench", len(jobs)) as advance:
        results = [(_measure(runner, each, options, arrays), advance())[0] for each in jobs]

    ceilings = {"copy_gbs": runner.copy_bandwidth(), "peak_gflops": runner.arithmetic_peak()}
    session.report({"op": "bench", "device": facts.summary, **ceilings, "results": results}, list)
    table = [("operator", "input", "mem", "ms", "rate", "of ceiling"), *map(_cells, results)]
    rule = [("---",) * len(table[0])]
    lines = [f"| {' | '.join(row)} |" for row in table[:1] + rule + table[1:]] if markdown else columns(table)
    copy, peak = (value or 0 for value in ceilings.values())
    settings = ", ".join(
        filter(None, [printable(device_name(facts.summary)), results[0]["precision"], options.get("format")])
    )
    heading = f"{settings}: copy {copy:,.0f} GB/s, peak {peak:,.0f} GFLOP/s"
    session.text("\n".join([heading, "", *map(str.rstrip, lines)]))


def _measure(runner: Runner, job: Workload, options: Options, arrays: dict[tuple[int, ...], Any]) -> Json:
    import numpy as np

    for shape in set(job.shapes) - arrays.keys():
        # Positive, so that every function is timed on its ordinary path.
        arrays[shape] = np.random.default_rng(0).random(shape, np.float32) + 0.5
    report = runner.run(job.op, *job.with_valid_indexes([arrays[shape] for shape in job.shapes]), **options).report
    assert report.repeat is not None
    peak = runner.arithmetic_peak()
    return {
        "name": job.title,
        "op": report.op,
        "precision": report.precision,
        "inputs": report.inputs,
        "ms": report.timings_ms["kernel"],
        "spread": report.repeat["spread"],
        "bandwidth_gbs": report.bandwidth_gbs,
        "useful_bandwidth_gbs": report.useful_bandwidth_gbs,
        "gflops": report.gflops,
        "share": report.gflops / peak if report.gflops and peak else report.repeat["share_of_copy"],
        "useful_share_of_copy": report.repeat["useful_share_of_copy"],
    }


def _cells(result: Json) -> tuple[str, ...]:
    rate = f"{result['gflops']:,.1f} GFLOP/s" if result["gflops"] else f"{result['bandwidth_gbs'] or 0:,.1f} GB/s"
    if not result["gflops"] and (useful := useful_if_lower(result["bandwidth_gbs"], result["useful_bandwidth_gbs"])):
        rate += f" ({useful:,.1f} useful)"
    first = result["inputs"][0]
    share = "-" if result["share"] is None else f"{result['share']:.0%}"
    return result["name"], show_shape(first["shape"]), first["mem"], f"{result['ms']:.3f}", rate, share
