"""`clops test`."""

from __future__ import annotations

import io
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import click

from clgpu_ops.checks.report import Json
from clgpu_ops.checks.rows import printable
from clgpu_ops.cli import params
from clgpu_ops.cli.files import JUNIT, SUITE, Files
from clgpu_ops.cli.help import Command
from clgpu_ops.cli.main import execute
from clgpu_ops.cli.session import Session
from clgpu_ops.errors import InputError, KernelFault, naming
from clgpu_ops.tensors.output import open_output

if TYPE_CHECKING:
    from clgpu_ops.suites.cases import Case, SuiteSize
    from clgpu_ops.suites.results import CaseResult

MAX_SUITE_DEPTH = 16
MAX_INNER_SUITES = 1000


@click.command(
    cls=Command,
    params=[
        params.in_section("Output")("--junit", type=params.PATH, metavar="FILE", help="Write JUnit XML."),
        *params.report_options(),
        *params.device_options(),
    ],
    examples=("test suite.toml --junit results.xml", "test suite.toml -k fp16 --shard 2/4 --device gpu"),
)
@click.argument("suite", type=params.PATH, metavar="SUITE.toml")
@click.option("-k", "pattern", metavar="PATTERN", help="Run the cases whose name holds this; * and ? are wild.")
@click.option("--shard", metavar="I/N", help="Run every Nth case, starting from the Ith.")
@click.pass_obj
def test(
    session: Session,
    suite: str,
    pattern: str | None,
    shard: str | None,
    junit: str | None,
    platform: str | None,
    device: str | None,
) -> int:
    """Run a suite of clops commands in one process.

    \b
    version = 1
    [[case]]
    name = "scale"
    args = "scale in.npy --scale 2 --precision {p} --expect golden.npy"
    matrix = { p = ["fp32", "fp16"] }

    Paths are relative to the suite. A case passes if it exits 0, or with the status in its 'exit' key.
    """
    from clgpu_ops.suites.cases import SuiteSize, read_suite, select
    from clgpu_ops.suites.results import write_junit

    if session.remote:
        from clgpu_ops.device.remote.address import parse_address

        parse_address(session.remote)  # A malformed one is the command's error, and not each case's.
    path = os.path.realpath(suite)
    if path in session.suites:
        raise InputError(f"{suite} runs itself. Remove that case.")
    session.files.reads(SUITE, suite)
    session.files.writes(JUNIT, junit)
    every_case = read_suite(suite, session.warnings, size := SuiteSize())
    cases = select(every_case, pattern, shard)
    default = session.default_device if (platform, device) == (None, None) else (platform, device)
    inner = replace(
        session, quiet=False, suites=(*session.suites, path), default_device=default, suite_remote=session.remote
    )
    # A JUnit file must also spare the files of the cases that are left out this time.
    considered = every_case if junit is not None and os.path.isfile(junit) else cases
    _check_inner_suites(suite, considered, inner.suites, size, count(1))
    with chdir(Path(suite).parent):
        for case in considered:
            _run(case, replace(inner, listing_files=True), session.files)
    session.begin_work()
    session.claim(junit)
    if not cases:
        session.warnings.append(f"shard {shard} is empty, since there are fewer cases than shards.")

    results = []
    with session.progress("test", len(cases)) as advance, chdir(Path(suite).parent):
        for case in cases:
            with naming(f"case {case.name}"):  # A failed link ends the suite.
                results.append(result := _run(case, inner, session.files))
            for runner in session.runners.values():
                runner.reset(always=result.exit == KernelFault.exit_code)
            if not result.ok:
                _show_failure(session, result)
            advance()
    if junit is not None:
        with open_output(junit) as stream:
            write_junit(Path(suite).stem, results, stream)

    failed = sum(not result.ok for result in results)
    counts = {"passed": len(results) - failed, "failed": failed}
    session.report({"op": "test", "ok": not failed, **counts, "cases": list(map(_describe, results))}, list)
    session.text(f"{counts['passed']} passed, {failed} failed in {sum(each.seconds for each in results):.1f} s")
    return int(failed > 0)


def _check_inner_suites(
    suite: str, cases: list[Case], outer: tuple[str, ...], size: SuiteSize, counter: Iterator[int]
) -> None:
    """Holds the suites that `cases` run, and theirs in turn, to the limits. A few small files can multiply."""
    from clgpu_ops.suites.cases import SuiteTooLarge, read_suite, select

    for case in cases:
        command, *words = case.args[case.args[:1] == ("--",) :] or [""]
        given = test.make_context("test", words, resilient_parsing=True).params if command == "test" else {}
        if not isinstance(given.get("suite"), str):
            continue
        path = os.path.join(os.path.dirname(suite), given["suite"])
        if (real := os.path.realpath(path)) in outer:
            continue  # The case fails when it runs.
        if len(outer) == MAX_SUITE_DEPTH:
            raise SuiteTooLarge(f"{path} nests suites past the limit of {MAX_SUITE_DEPTH} deep. Run it from higher up.")
        if next(counter) > MAX_INNER_SUITES:
            raise SuiteTooLarge(f"the suites within one pass the limit of {MAX_INNER_SUITES:,} at {path}. Merge some.")
        try:
            inner = select(read_suite(path, [], size), given["pattern"], given["shard"])
        except SuiteTooLarge:
            raise
        except InputError:
            continue  # Likewise.
        _check_inner_suites(path, inner, (*outer, real), size, counter)


def _run(case: Case, template: Session, suite_files: Files) -> CaseResult:
    """Runs one case in a copy of `template`, and adds its files to the suite's."""
    from clgpu_ops.suites.results import CaseResult

    session, output, start = replace(template, warnings=[]), io.StringIO(), time.perf_counter()
    with redirect_stdout(output), redirect_stderr(output):
        status = execute(case.args, session)
    suite_files.add_case(case.name, session.files)
    return CaseResult(case, status, time.perf_counter() - start, output.getvalue())


def _show_failure(session: Session, result: CaseResult) -> None:
    if session.quiet or session.json:
        session.say("failed", f"{result.case.name}: {result.message}.")
    lines = [f"$ clops {shlex.join(result.case.args)}", *result.output.splitlines()]
    body = "".join(f"  {printable(line)}\n" for line in lines)
    session.text(f"FAILED {printable(result.case.name)}: {result.message}\n{body}")


def _describe(result: CaseResult) -> Json:
    case = result.case
    return {
        "name": case.name,
        "args": list(case.args),
        "ok": result.ok,
        "exit": result.exit,
        "expected_exit": case.exit,
        "seconds": result.seconds,
        "output": result.output,
    }
