"""Prints the result of a sweep, with the command that reproduces its failure."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from clgpu_ops.checks.diagnosis import check_rows
from clgpu_ops.checks.report import Report, SweepRecord
from clgpu_ops.cli.session import Session
from clgpu_ops.tensors.sources import split_name


def report_sweep(session: Session, report: Report, sweep: SweepRecord, values: Mapping[str, Any]) -> int:
    if sweep["failing_inputs"] is not None:
        sweep["command"] = _reproducing_command(session.args, report, sweep["failing_inputs"], values)
    rows = [("device", report.device["name"]), *(row for check in report.checks for row in check_rows(check))]
    session.report(report.to_dict(), lambda: rows)
    if sweep["command"]:
        session.text(f"\nTo reproduce it:\n{sweep['command']}")
    return session.verdict(report.checks)


def _reproducing_command(
    args: Sequence[str], report: Report, sources: list[str | None], values: Mapping[str, Any]
) -> str:
    """The user's command with `sources` as its inputs, and no sweep."""
    # With no reference, only a sweep of values takes NaN for a failure. It starts with the inputs that it is given.
    needs_sweep = any(check["name"] == "finite" for check in report.checks)
    words = [word for word in args if word != "--sweep" and (needs_sweep or word != "--sweep-values")]
    places = [index for index, word in enumerate(words) if word.partition("=")[0] == "--in"]
    for index, given, source in reversed(list(zip(places, values["inputs"], sources, strict=False))):
        if source is not None:
            name, _ = split_name(given)
            words[index : index + (2 if words[index] == "--in" else 1)] = ["--in", f"{name}=" * bool(name) + source]
    # The first input's file may have set the precision.
    lost_precision = report.precision == "fp16" and not values["precision"] and sources[0] is not None
    return shlex.join(["clops", *words, *["--precision", "fp16"] * lost_precision])
