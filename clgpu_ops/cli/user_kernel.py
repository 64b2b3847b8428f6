"""Carries out `clops run` and `clops compile`."""

import os
import sys
from typing import TYPE_CHECKING

from clgpu_ops import Kernel
from clgpu_ops.api.options import LaunchOptions
from clgpu_ops.cli.destinations import add_chosen_outputs
from clgpu_ops.cli.files import HEADER
from clgpu_ops.cli.jobs import save_outputs
from clgpu_ops.cli.kernel_line import Values, make_kernel, protect_source, read_call, read_rivals
from clgpu_ops.cli.references import open_reference, protect_imports, protect_reference
from clgpu_ops.cli.run_report import device_name, report_rows
from clgpu_ops.cli.session import Session
from clgpu_ops.cli.sweep_report import report_sweep
from clgpu_ops.errors import InputError
from clgpu_ops.tensors.output import open_output
from clgpu_ops.tensors.sources import split_name

if TYPE_CHECKING:
    from clgpu_ops import Runner


def open_kernel(session: Session, values: Values) -> tuple["Runner", Kernel]:
    return session.runner(values["platform"], values["device"], isolate=True), make_kernel(values)


def run_kernel(session: Session, values: Values) -> int:
    options = {key: values[key] for key in LaunchOptions.__annotations__ if key in values and key != "expect"}
    call, rivals = read_call(values), read_rivals(values)
    named = [(None, text) if os.path.lexists(text) else split_name(text) for text in values["expect"]]
    if len(dict(named)) < len(named):
        raise InputError("--expect is given twice for one output. Give NAME=FILE once for each that you check.")
    # A rival may name the first kernel's own file, which is read once.
    files = call.files + [path for rival in rivals for path in rival.files if path not in call.files]
    goldens = session.sources(*files, goldens=[text for _, text in named])[len(files) :]
    protect_source(session, values)
    for rival in filter(None, (each.values for each in rivals)):
        protect_source(session, rival)
    protect_reference(session, values["reference"])
    session.add_speed_files(values)
    sweeps = values["sweep"] or values["sweep_values"]
    paths = [] if sweeps else _output_paths(values, list(call.paths))
    add_chosen_outputs(session, paths, in_place=True)
    session.begin_work()
    for path in paths:
        session.claim(path)
    if named:
        options["expect"] = {name: session.read(source) for (name, _), source in zip(named, goldens, strict=True)}
    reference = options["reference"] = open_reference(session, values["reference"])

    runner, kernel = open_kernel(session, values)
    options["versus"] = [each.given for each in rivals]
    with session.sweep_progress() if sweeps else session.progress_bar("tune", values["tune"]) as show:
        result = runner.launch(kernel, call.inputs, call.outputs, call.args, **options, on_progress=show)
    session.files.reads(HEADER, *kernel.files_read, *(path for each in rivals for path in each.files_read))
    protect_imports(session, reference)  # A function may import more when it is called.
    report = result.report
    if report.sweep:
        return report_sweep(session, report, report.sweep, values, [values["output"], *call.paths])
    sys.stderr.write(result.printed)
    save_outputs(result, paths)
    session.report(report.to_dict(), lambda: report_rows(report))
    return session.verdict(report.checks)


def _output_paths(values: Values, paths: list[str | None]) -> list[str | None]:
    if values["output"] is not None and paths:
        if paths[0] or values["no_output"]:
            raise InputError("-o conflicts with a file on the first --out, and with --no-output. Keep one.")
        paths[0] = values["output"]
    return [None] * len(paths) if values["no_output"] else paths


def compile_file(session: Session, values: Values) -> None:
    protect_source(session, values)
    session.files.writes("the output", path := values["output"])
    session.begin_work()
    session.claim(path)
    runner, kernel = open_kernel(session, values)
    built, data = runner.build(kernel, values["precision"]), runner.compile(kernel, values["precision"])
    session.files.reads(HEADER, *kernel.files_read)
    with open_output(path) as stream:
        stream.write(data)
    names, device = [each.name for each in built.signatures], runner.device.summary
    warnings = [each.warning for each in built.signatures if each.warning]
    warnings += [f"{each.name}: {each.problem}" for each in built.signatures if each.problem]
    facts = {"op": "compile", "device": device, "kernels": names, "path": path, "notes": list(built.notes)}
    rows = [("device", device_name(device)), ("kernels", ", ".join(names)), ("output", path)]
    session.report({**facts, "warnings": warnings}, lambda: rows)
