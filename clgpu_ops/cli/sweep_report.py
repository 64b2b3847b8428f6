"""Prints the result of a sweep, with the commands that reproduce its failures."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import click

from clgpu_ops.checks.diagnosis import check_rows
from clgpu_ops.checks.report import Report, SweepRecord
from clgpu_ops.cli.reproducing import one_case
from clgpu_ops.cli.run_report import device_name, tuning_rows
from clgpu_ops.cli.session import Session


def report_sweep(
    session: Session, report: Report, sweep: SweepRecord, values: Mapping[str, Any], paths: Sequence[str | None]
) -> int:
    """`paths` are the files and folders that a plain run of the same command would write to."""

    def command(sources: Sequence[str | None], variables: Mapping[str, float], checks: Sequence[str]) -> str:
        # With no reference, only a sweep of values takes NaN for a failure. It starts with the inputs that it is given.
        dropped = ["--sweep"] if "finite" in checks else ["--sweep", "--sweep-values"]
        words = one_case(session.args, click.get_current_context().command.params, sources, variables, dropped)
        # The first input's file may have set the precision.
        if report.precision == "fp16" and not values["precision"] and sources[0] is not None:
            end = words.index("--") if "--" in words else len(words)
            words[end:end] = ["--precision", "fp16"]
        return shlex.join(["clops", *words])

    if unwritten := [path for path in paths if path]:
        report.notes.append(f"a sweep writes no tensor, so nothing goes to {', '.join(unwritten)}.")
    if sweep["failing_inputs"] is not None:
        names = [check["name"] for check in report.checks]
        sweep["command"] = command(sweep["failing_inputs"], sweep["failing_variables"] or {}, names)
    for failure in sweep["failures"]:
        failure["command"] = command(failure["inputs"], failure["variables"], failure["checks"])
    rows = [("device", device_name(report.device)), *(row for check in report.checks for row in check_rows(check))]
    rows += tuning_rows(report)
    session.report(report.to_dict(), lambda: rows)
    if sweep["command"]:
        session.text(f"\nTo reproduce it:\n{sweep['command']}")
    for failure in sweep["failures"]:
        if failure["command"] != sweep["command"]:
            which = f"the failure when {failure['when']}" if failure["when"] else "the other failure"
            session.text(f"\nTo reproduce {which}:\n{failure['command']}")
    return session.verdict(report.checks)
