"""Carries out a `clops chain` that has users' kernels, named tensors or checks of the whole."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from clgpu_ops import Kernel
from clgpu_ops.api.options import ChainOptions
from clgpu_ops.cli.chain_steps import naming_step
from clgpu_ops.cli.destinations import add_chosen_outputs, destinations, make_folder
from clgpu_ops.cli.files import HEADER
from clgpu_ops.cli.jobs import add_dump_files, dump_paths, save_outputs
from clgpu_ops.cli.kernel_line import (
    Values,
    input_files,
    launch_keywords,
    make_kernel,
    parse_inner_line,
    protect_source,
    read_call,
)
from clgpu_ops.cli.references import open_reference, protect_imports, protect_reference
from clgpu_ops.cli.run_report import report_rows
from clgpu_ops.cli.session import Session
from clgpu_ops.cli.sweep_report import report_sweep
from clgpu_ops.errors import InputError
from clgpu_ops.kernels.operator_call import OperatorCall
from clgpu_ops.kernels.variables import first_values, parse_variables
from clgpu_ops.ops.base import Operator
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.npy import save_npy
from clgpu_ops.tensors.output import is_stdout
from clgpu_ops.tensors.sources import Source


class _Step(NamedTuple):
    given: tuple[OperatorCall] | tuple[Kernel, Values]  # As `Runner.chain` takes it.
    name: str  # Of its dump.
    files: list[str]  # Those of its inputs.
    paths: list[str | None]  # For each output, the file that its --out names.


def run_pipeline(
    session: Session, input: str, texts: Sequence[str], parsed: Sequence[OperatorCall | list[str]], values: Values
) -> int:
    steps = []
    for number, (text, step) in enumerate(zip(texts, parsed, strict=True), start=1):
        with naming_step(number, text):
            steps.append(_operator(step, values) if isinstance(step, OperatorCall) else _kernel(session, step, values))
    sweeps = values["sweep"] or values["sweep_values"]
    files = [*input_files([input]), *(path for step in steps for path in step.files)]
    sources = session.sources(*files, goldens=values["expect"])
    protect_reference(session, values["reference"])
    session.add_speed_files(values)
    source = sources[0] if input_files([input]) else Source(None)
    *earlier, final = [[] for _ in steps] if sweeps else _output_paths(session, source, steps, values)
    dump = None if sweeps else values["dump"]
    if dump is not None:
        add_dump_files(session, dump, [(step.name, len(step.paths)) for step in steps])
    session.begin_work()
    if values["out_dir"] is not None and not sweeps:
        make_folder(values["out_dir"])
    for path in (path for paths in (*earlier, final) for path in paths):
        session.claim(path)

    options = {key: values[key] for key in ChainOptions.__annotations__ if key in values}
    options["expect"] = list(map(session.read, sources[len(files) :])) or None
    options["reference"] = open_reference(session, values["reference"])
    made: list[tuple[int, Operator, list[Array]]] = []
    if dump is not None or any(map(any, earlier)):
        options["on_step"] = lambda *step: made.append(step)
    runner = session.runner(values["platform"], values["device"], isolate=True)
    try:
        with session.sweep_progress() if sweeps else session.progress_bar("tune", values["tune"]) as show:
            result = runner.chain(input, *(step.given for step in steps), **options, on_progress=show)
    finally:  # After a crash, the earlier steps' tensors are the way to its cause.
        kernels = [step.given[0] for step in steps if isinstance(step.given[0], Kernel)]
        session.files.reads(HEADER, *(path for kernel in kernels for path in kernel.files_read))
        protect_imports(session, options["reference"])
        _save_steps(made, earlier, dump)
    report = result.report
    if report.sweep:
        named = [values["output"], values["out_dir"], values["dump"], *(path for step in steps for path in step.paths)]
        return report_sweep(session, report, report.sweep, values, named)
    sys.stderr.write(result.printed)
    if result.arrays:
        save_outputs(result, final)
    session.report(report.to_dict(), lambda: report_rows(report))
    return session.verdict(report.checks)


def _kernel(session: Session, words: list[str], chain: Values) -> _Step:
    advice = "A step takes the options that build and call its kernel, and all others belong to the chain."
    values = parse_inner_line(words, chain, advice)
    protect_source(session, values)
    call = read_call(values)
    return _Step((make_kernel(values), launch_keywords(values, call)), "run", call.files, call.paths or [None])


def _operator(call: OperatorCall, chain: Values) -> _Step:
    outputs = [text.partition("=") for text in call.settings.get("out", ())]
    count = len(outputs) or 1
    with suppress(InputError):  # Its options may need the tensors' sizes. Then --out tells the number.
        count = max(count, call.operator(first_values(parse_variables(chain["vary"]))).output_count)
    paths = [path or None for _, _, path in outputs] + [None] * (count - len(outputs))
    named = replace(call, settings={**call.settings, "out": [name for name, _, _ in outputs]})
    return _Step((named,), call.kind.name, input_files(call.inputs), paths)


def _output_paths(session: Session, source: Source, steps: list[_Step], values: Values) -> list[list[str | None]]:
    """For each step, where its outputs go. Those of the last go where any chain's do, unless it names files."""
    *earlier, last = [[None if values["no_output"] else path for path in step.paths] for step in steps]
    add_chosen_outputs(session, [path for paths in earlier for path in paths], in_place=False)
    if any(path and is_stdout(path) for paths in earlier for path in paths):
        raise InputError("only the last step's output can go to standard output. Give the others a file.")
    if not any(last):
        chosen = values["output"], values["out_dir"], values["no_output"]
        return [*earlier, *destinations(session, [source], "chain", *chosen, count=len(last))]
    if values["output"] or values["out_dir"] is not None:
        raise InputError("-o and --out-dir conflict with a file on the last step's --out. Keep one.")
    add_chosen_outputs(session, last, in_place=True)
    return [*earlier, last]


def _save_steps(made: list[tuple[int, Operator, list[Array]]], paths: list[list[str | None]], dump: Any) -> None:
    for number, op, arrays in made:
        files = list(zip(paths[number - 1], arrays, strict=False)) if number <= len(paths) else []
        if dump is not None:
            make_folder(dump)
            files += zip(dump_paths(dump, number, op.name, len(arrays)), arrays, strict=True)
        for path, array in files:
            if path is not None:
                save_npy(path, array)
