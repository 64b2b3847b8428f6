"""Makes a command of each operator's declaration, and runs it on files."""

import inspect
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import click

from clgpu_ops.cli import params
from clgpu_ops.cli.destinations import destinations, spare_goldens
from clgpu_ops.cli.help import Command, Option
from clgpu_ops.cli.run_report import report_rows
from clgpu_ops.cli.session import Session
from clgpu_ops.cli.terminal import BLANK
from clgpu_ops.errors import ClopsError, InputError
from clgpu_ops.ops.base import Operator, Parameter, parameters
from clgpu_ops.options import Options, checked, require_a_check
from clgpu_ops.report import timed
from clgpu_ops.tensors.output import is_stdout
from clgpu_ops.tensors.shapes import show_shape
from clgpu_ops.tensors.sources import Source


@cache
def operator_command(kind: type[Operator]) -> click.Command:
    @click.pass_obj
    def callback(session: Session, /, **values: Any) -> int:
        op = kind(**{each.name: values.pop(each.name) for each in parameters(kind)})
        return _run_all(session, op, **values)

    return Command(
        kind.name,
        callback=callback,
        help=f"{inspect.getdoc(kind)}\n\n{params.INPUT_HELP} With no INPUT, a small sample is run and checked.",
        examples=[f"{kind.name} {example}" for example in kind.examples],
        params=[
            click.Argument(["inputs"], nargs=-1, type=params.PATH, metavar="[INPUT]..."),
            *map(_option, parameters(kind)),
            *params.output_options(kind.name),
            *params.layout_options(kind.default_format, kind.default_order),
            *params.launch_options(),
        ],
    )


def _option(parameter: Parameter) -> Option:
    if parameter.kind == "flag":
        return Option([parameter.flag], is_flag=True, help=parameter.help)
    types = {"float": float, "ints": params.ints, "choice": params.choice(*parameter.choices)}
    default = "" if parameter.default is None else f" Default: {parameter.default}."
    return Option(
        [parameter.flag],
        type=types[parameter.kind],
        default=parameter.default,
        metavar=parameter.metavar,
        help=parameter.help + default,
    )


@dataclass(frozen=True)
class _Run:
    """One command line, less its inputs and outputs."""

    session: Session
    op: Operator
    device: tuple[str | None, str | None]
    options: Options
    batch: bool

    def __call__(self, source: Source, path: str | None, name: str | None = None) -> int:
        from clgpu_ops.tensors.npy import save_npy

        self.session.claim(path)
        timings: dict[str, float] = {}
        with timed(timings, "load", "total"):
            array = self.session.load(source)
        result = self.session.runner(*self.device).run(self.op, array, **self.options)
        if path is not None:
            with timed(timings, "save", "total"):
                save_npy(path, result.array)

        report = result.report
        for phase, ms in timings.items():
            report.timings_ms[phase] += ms
        report.inputs[0]["source"], report.outputs[0]["path"] = name or source.name, path
        prefix = f"{source.name}: " if self.batch else ""
        report.warnings = [prefix + warning for warning in report.warnings]
        report.notes = [prefix + note for note in report.notes]
        self.session.report(report.to_dict(), lambda: report_rows(report) + [BLANK] * self.batch)
        return self.session.verdict(report.checks, prefix)


def _run_all(
    session: Session,
    op: Operator,
    /,
    *,
    inputs: tuple[str, ...],
    output: str | None,
    out_dir: str | None,
    no_output: bool,
    expect: tuple[str, ...],
    platform: str | None,
    device: str | None,
    **options: Any,
) -> int:
    session.stdout_taken = output is not None and is_stdout(output)
    named = session.sources(*inputs, *expect)
    sources, goldens = named[: len(inputs)], named[len(inputs) :]
    run = _Run(session, op, (platform, device), checked(options), len(sources) > 1)
    if goldens and run.batch:
        raise InputError("--expect checks one input, and several were given. Put the cases in a suite: 'clops test'.")
    paths = destinations(sources, None if session.suites else op.name, output, out_dir, no_output)
    if goldens:
        paths = [spare_goldens(session, path, goldens, chosen=bool(output or out_dir)) for path in paths]
        run.options["expect"] = [session.load(golden) for golden in goldens]
    if sources:
        require_a_check(run.options)
    if not sources:
        return _run_sample(run)
    if not run.batch:
        return run(sources[0], paths[0])

    session.runner(platform, device)  # A missing device fails once, not once for each input.
    status = 0
    with session.progress(op.name, len(sources)) as advance:
        for source, path in zip(sources, paths, strict=True):
            try:
                status = max(status, run(source, path))
            except (ClopsError, MemoryError) as error:
                status = max(status, session.fail(error, source.name))
            advance()
    return status


def _run_sample(run: _Run) -> int:
    op, shape = run.op._sample()
    run.session.say(
        "note",
        f"no INPUT, so this runs a built-in {show_shape(shape)} sample and writes nothing. "
        "Pass a .npy file, or - for standard input.",
    )
    sample = replace(run, op=op, options={**run.options, "verify": True})
    return sample(Source(None, shape=shape), None, "built-in sample")
