"""Carries out `clops run`."""

import os
import re
import sys
from typing import Any

from clgpu_ops.api.options import Options, checked
from clgpu_ops.api.runner import speed_of
from clgpu_ops.checks.report import timed
from clgpu_ops.cli.destinations import spare_goldens
from clgpu_ops.cli.run_report import report_rows
from clgpu_ops.cli.session import Session
from clgpu_ops.cli.sweep import sweep
from clgpu_ops.custom import binding, tuner
from clgpu_ops.custom.binding import CallText
from clgpu_ops.custom.building import Recipe
from clgpu_ops.custom.kernel import Kernel
from clgpu_ops.custom.reference import Reference
from clgpu_ops.custom.tensors import TensorText
from clgpu_ops.custom.trial import Checks
from clgpu_ops.errors import InputError
from clgpu_ops.tensors.npy import save_npy
from clgpu_ops.tensors.sources import Source
from clgpu_ops.tuning.baseline import Baseline

Values = dict[str, Any]

# Options that mean more here than for an operator.
_OWN = ("format", "expect")


def run_kernel(session: Session, values: Values) -> int:
    shared = checked({key: values[key] for key in Options.__annotations__ if key in values and key not in _OWN})
    baseline = speed_of(shared).baseline
    options: Any = {"repeat": baseline and 30, **shared}
    kernel = _kernel(session, values, options)
    if not values["sweep"]:
        return _once(session, kernel, values, baseline)
    if not kernel.call.inputs or values["expect"]:
        raise InputError("--sweep varies the first --in, so it needs one, and --reference in place of --expect.")
    if baseline or options.get("tune"):
        raise InputError("--sweep tries many shapes, and --tune and --baseline are for one. Run them apart.")
    return sweep(session, kernel, _checks(kernel, values, {}))


def _kernel(session: Session, values: Values, options: Options) -> Kernel:
    variants, recipe = tuner.variants(values["tune_define"]), Recipe.of(values)
    if options.keys() & {"rtol", "atol", "ulp"} and not (values["expect"] or values["reference"]):
        raise InputError("--rtol, --atol and --ulp set a check's tolerance. Add --expect or --reference.")
    call = CallText(
        [TensorText.parse(text) for text in values["inputs"]],
        [TensorText.parse(text, output=True) for text in values["outputs"]],
        **{key: values[key] for key in ("args", "global_size", "local_size", "round_global")},
        fix_samplers=recipe.fix_samplers or recipe.preset == "paddle",
    )
    session.sources(*(text.path for text in call.inputs if not text.is_random))
    worker = session.worker(values["platform"], values["device"], values["sanitize"])
    return Kernel(recipe, call, variants, values["format"], options, worker, session.load)


def _once(session: Session, kernel: Kernel, values: Values, baseline: Baseline | None) -> int:
    if baseline:
        baseline.require_device(kernel.worker.device().summary)
    goldens = _goldens(session, kernel, values)
    paths = _paths(session, kernel, values, list(goldens.values()))
    checks = _checks(kernel, values, goldens)
    with session.progress_bar("tune", bool(kernel.options.get("tune"))) as show:
        trial, outputs, report = tuner.best_run(kernel, checks, session.warnings, show)
    if baseline:
        report.checks.append(baseline.check(report))
    sys.stderr.write(trial.printed)
    for described, array, path in zip(report.outputs, outputs.values(), paths, strict=True):
        described["path"] = path
        if path is not None:
            with timed(kernel.timings, "save", "total"):
                save_npy(path, array)
    for phase, ms in kernel.timings.items():
        report.timings_ms[phase] += ms
    session.report(report.to_dict(), lambda: report_rows(report))
    return session.verdict(report.checks)


def _checks(kernel: Kernel, values: Values, goldens: dict[str, Source]) -> Checks:
    timeout = values["timeout"] if values["timeout"] is not None else 600 if values["sanitize"] else 60
    if not 0 < timeout < 1e6:
        raise InputError(f"--timeout takes seconds above 0 and below a million, not {timeout:g}.")
    reference = Reference(values["reference"]) if values["reference"] else None
    arrays = {name: kernel.load(source) for name, source in goldens.items()}
    return Checks(timeout, values["allow_unwritten"], values["check_padding"], reference, arrays)


def _goldens(session: Session, kernel: Kernel, values: Values) -> dict[str, Source]:
    outputs, goldens = [str(text.name) for text in kernel.call.outputs], {}
    for text in values["expect"]:
        found = None if os.path.lexists(text) else re.fullmatch(r"(\w+)=(.*)", text, re.S)
        name = binding.find(kernel.signature, found[1]).name if found else outputs[0]
        if name not in outputs or name in goldens:
            raise InputError(f"--expect {text}: give NAME=FILE once for each of {', '.join(outputs)} that you check.")
        (goldens[name],) = session.sources(found[2] if found else text)
    return goldens


def _paths(session: Session, kernel: Kernel, values: Values, goldens: list[Source]) -> list[str | None]:
    paths = [text.path or None for text in kernel.call.outputs]
    if values["output"] is not None:
        if paths[0] or values["no_output"]:
            raise InputError("-o conflicts with a file on the first --out, and with --no-output. Keep one.")
        paths[0] = values["output"]
    if values["no_output"]:
        return [None] * len(paths)
    real = [os.path.realpath(path) for path in paths if path and path != os.devnull]
    if len(set(real)) < len(real) or os.path.realpath(values["file"]) in real:
        raise InputError("two outputs, or an output and the kernel, name the same file. Give each its own.")
    for path in paths:
        session.claim(spare_goldens(session, path, goldens, chosen=True))
    return paths
