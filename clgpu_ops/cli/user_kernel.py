"""Carries out `clops run` and `clops compile`."""

import os
import re
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from clgpu_ops import Kernel
from clgpu_ops.api.options import LaunchOptions
from clgpu_ops.cli.destinations import add_chosen_outputs
from clgpu_ops.cli.files import HEADER, KERNEL
from clgpu_ops.cli.jobs import save_outputs
from clgpu_ops.cli.references import open_reference, protect_imports, protect_reference
from clgpu_ops.cli.run_report import report_rows
from clgpu_ops.cli.session import Session
from clgpu_ops.cli.sweep_report import report_sweep
from clgpu_ops.errors import InputError
from clgpu_ops.kernels.built import is_compiled
from clgpu_ops.kernels.includes import named_headers
from clgpu_ops.tensors.output import open_output
from clgpu_ops.tensors.sources import KERNEL_INPUT_KEYS, KERNEL_OUTPUT_KEYS, RANDOM, split_keys, split_name

if TYPE_CHECKING:
    from clgpu_ops import Runner

Values = dict[str, Any]


def open_kernel(session: Session, values: Values) -> tuple["Runner", Kernel]:
    building = "preset", "defines", "include", "build_options", "fix_samplers", "half"
    kernel = Kernel(values["file"], values.get("name"), **{key: values[key] for key in building})
    return session.runner(values["platform"], values["device"], isolate=True), kernel


def run_kernel(session: Session, values: Values) -> int:
    options = {key: values[key] for key in LaunchOptions.__annotations__ if key in values and key != "expect"}
    inputs, outputs = list(map(split_name, values["inputs"])), list(map(_parse_output, values["outputs"]))
    if nameless := [text for text in values["args"] if "=" not in text]:
        raise InputError(f"--arg {nameless[0]} is not NAME=VALUE.")
    named = [(None, text) if os.path.lexists(text) else split_name(text) for text in values["expect"]]
    if len(dict(named)) < len(named):
        raise InputError("--expect is given twice for one output. Give NAME=FILE once for each that you check.")
    files = [_input_file(text) for _, text in inputs if not text.startswith(RANDOM)]
    goldens = session.sources(*files, goldens=[text for _, text in named])[len(files) :]
    protect_source(session, values)
    protect_reference(session, values["reference"])
    session.add_speed_files(values)
    sweeps = values["sweep"] or values["sweep_values"]
    paths = [] if sweeps else _output_paths(values, [path for _, path, _ in outputs])
    add_chosen_outputs(session, paths, in_place=True)
    session.begin_work()
    for path in paths:
        session.claim(path)
    if named:
        options["expect"] = {name: session.read(source) for (name, _), source in zip(named, goldens, strict=True)}
    reference = options["reference"] = open_reference(session, values["reference"])

    runner, kernel = open_kernel(session, values)
    args = [tuple(text.split("=", 1)) for text in values["args"]]
    with session.progress_bar("sweep" if sweeps else "tune", sweeps or values["tune"]) as show:
        result = runner.launch(
            kernel, inputs, [(name, keys) for name, _, keys in outputs], args, **options, on_progress=show
        )
    session.files.reads(HEADER, *kernel.files_read)
    protect_imports(session, reference)  # A function may import more when it is called.
    report = result.report
    if report.sweep:
        return report_sweep(session, report, report.sweep, values)
    sys.stderr.write(result.printed)
    save_outputs(result, paths)
    session.report(report.to_dict(), lambda: report_rows(report))
    return session.verdict(report.checks)


def protect_source(session: Session, values: Values) -> None:
    """A compiled file has a role of its own, since an earlier case of a suite may write it."""
    path, is_source = values["file"], False
    if os.path.isfile(path):  # A pipe can be read only once.
        with suppress(OSError), open(path, "rb") as stream:
            is_source = not is_compiled(stream.read(256))
    session.files.reads(KERNEL if is_source else "the kernel's file", path)
    session.files.reads(HEADER, *(named_headers(path, values["include"]) if is_source else ()))


def _input_file(text: str) -> str:
    """The file of an --in and its member, without the keys that may hold arithmetic."""
    path, keys = split_keys(text, KERNEL_INPUT_KEYS)
    return f"{path}:key={keys['key']}" if "key" in keys else path


def _parse_output(text: str) -> tuple[str | None, str | None, dict[str, str]]:
    """The name, file and keys of `[NAME=]FILE[:key=value...]` or `NAME[:key=value...]`."""
    fileless = re.fullmatch(r"(\w+)(:.*|)", text, re.S)
    name, rest = (fileless[1], fileless[2]) if fileless else split_name(text)
    # The stand-in lets keys follow an empty path.
    path, keys = split_keys("?" + rest if rest.startswith(":") else rest, KERNEL_OUTPUT_KEYS)
    if unknown := re.search(r":(\w+)=", path):
        raise InputError(f"--out {text}: unknown key {unknown[1]!r}. The keys are {', '.join(KERNEL_OUTPUT_KEYS)}.")
    return name, None if rest.startswith(":") else path or None, keys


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
    rows = [("device", device["name"]), ("kernels", ", ".join(names)), ("output", path)]
    session.report({**facts, "warnings": warnings}, lambda: rows)
