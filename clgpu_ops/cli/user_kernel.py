"""Carries out `clops run` and `clops compile`."""

import os
import re
import shlex
import sys
from contextlib import suppress
from dataclasses import fields, replace
from functools import cache
from math import prod
from typing import Any

from clgpu_ops.cli.check_report import check_rows
from clgpu_ops.cli.destinations import replaces, spare_goldens
from clgpu_ops.cli.run_report import report_rows
from clgpu_ops.cli.session import Session
from clgpu_ops.cli.terminal import Row, printable
from clgpu_ops.custom import binding, program, tuner
from clgpu_ops.custom.binding import Binding, CallText
from clgpu_ops.custom.building import Recipe, build
from clgpu_ops.custom.presets import NO_PRESET, PRESETS
from clgpu_ops.custom.reference import Reference
from clgpu_ops.custom.source import parse_defines
from clgpu_ops.custom.sweep import Sweep, awkward_shapes
from clgpu_ops.custom.tensors import TensorText
from clgpu_ops.custom.trial import Arrays, Checks, Trial
from clgpu_ops.errors import InputError, KernelFault
from clgpu_ops.options import Options, checked
from clgpu_ops.report import Json, Report, timed
from clgpu_ops.tensors.dtypes import default_precision
from clgpu_ops.tensors.layout import ALL_FORMATS, Precision, Spec, axis_names, format_name
from clgpu_ops.tensors.npy import save_npy
from clgpu_ops.tensors.output import open_output
from clgpu_ops.tensors.shapes import Shape, plural, show_ints, show_shape
from clgpu_ops.tensors.sources import RANDOM, Source
from clgpu_ops.tuning.baseline import gate_options
from clgpu_ops.tuning.search import DEFAULT_BUDGET, Candidate
from clgpu_ops.tuning.store import Store

Values = dict[str, Any]

# Options that mean more here than for an operator.
_OWN = ("format", "expect")


def _recipe(values: Values) -> Recipe:
    return Recipe(**{each.name: values[each.name] for each in fields(Recipe) if each.name in values})


def compile_file(session: Session, values: Values) -> None:
    recipe, path = _recipe(values), values["output"]
    session.claim(path)
    if replaces(path, [Source(recipe.file)]):
        raise InputError(f"the output {path} would replace the source. Choose another name.")
    worker = session.worker(values["platform"], values["device"])
    built = build(recipe, worker)
    data = program.to_bytes(built, worker.binary(built.code))
    with open_output(path) as stream:
        stream.write(data)
    names, device = [each.name for each in built.signatures], worker.device().summary
    warnings = [
        text
        for each in built.signatures
        for text in (each.warning, each.problem and f"{each.name}: {each.problem}")
        if text
    ]
    facts = {
        "op": "compile",
        "device": device,
        "kernels": names,
        "path": path,
        "notes": list(built.notes),
        "warnings": warnings,
    }
    session.report(facts, lambda: [("device", device["name"]), ("kernels", ", ".join(names)), ("output", path)])


def run_kernel(session: Session, values: Values) -> int:
    if values["listing"]:
        _list(session, values)
        return 0
    run = _Run(session, values)
    return run.sweep() if values["sweep"] else run.once()


def _list(session: Session, values: Values) -> None:
    recipe = _recipe(values)
    built = build(recipe, session.worker(values["platform"], values["device"]))
    start = ["clops", *(word for word in session.args if word not in ("--list", "--json"))]
    kernels: list[Json] = []
    for signature in [built.kernel(recipe.kernel)] if recipe.kernel else built.signatures:
        parts = [shlex.join(start + ["--kernel", signature.name] * (not recipe.kernel))]
        parts += [shlex.join(binding.suggestion(each, signature)) for each in signature.parameters]
        parts += ["--global blocks"] * (signature.grid_rank == 3)
        session.text("\n".join(map(printable, str(signature).split("\n"))) + "\n\n" + " \\\n  ".join(parts) + "\n")
        arguments = [{"name": p.name, "type": p.declaration, "kind": p.kind} for p in signature.parameters]
        kernels.append(
            {"name": signature.name, "place": signature.place, "arguments": arguments, "command": " ".join(parts)}
        )
    session.report({"op": "run", "kernels": kernels, "notes": list(built.notes)}, list)


class _Run:
    def __init__(self, session: Session, values: Values) -> None:
        self.session, self.values = session, values
        shared = checked({key: values[key] for key in Options.__annotations__ if key in values and key not in _OWN})
        self.baseline, self.options = gate_options(values["baseline"], values["max_slowdown"], shared)
        self.variants = tuner.variants(values["tune_define"])
        if self.options.keys() & {"rtol", "atol", "ulp"} and not (values["expect"] or values["reference"]):
            raise InputError("--rtol, --atol and --ulp set a check's tolerance. Add --expect or --reference.")
        self.timings: dict[str, float] = {}
        self.load = cache(self._load)
        recipe = _recipe(values)
        call = CallText(
            [TensorText.parse(text) for text in values["inputs"]],
            [TensorText.parse(text, output=True) for text in values["outputs"]],
            **{key: values[key] for key in ("args", "global_size", "local_size", "round_global")},
            fix_samplers=recipe.fix_samplers or recipe.preset == "paddle",
        )
        session.sources(*(text.path for text in call.inputs if not text.is_random))
        self.recipe = recipe
        self.constants = self._constants(self.variants[0])
        self.worker = session.worker(values["platform"], values["device"], values["sanitize"])
        self.precision = self._default_precision(call)
        self.worker.device()
        self.build = cache(self._build)
        with timed(self.timings, "build", "total"):
            self.program = self.build(self.variants[0])
        self.signature = self.program.kernel(recipe.kernel)
        if self.signature.problem:
            raise InputError(f"kernel {self.signature.name} cannot be run: {self.signature.problem}")
        self.call = binding.named(self.signature, call)
        preset = PRESETS.get(self.program.preset or "", NO_PRESET)
        layout = format_name(values["format"] or preset.format, ALL_FORMATS)
        self.default = Spec((1, 1, 1, 1), values["order"] or preset.order, layout, self.program.precision)

    def _constants(self, variant: str) -> dict[str, int]:
        defines = parse_defines([*self.recipe.define, *variant.split()])
        return {name: int(value) for name, value in defines.items() if re.fullmatch(r"-?\d{1,18}", value)}

    def _build(self, variant: str) -> program.Program:
        return build(replace(self.recipe, define=[*self.recipe.define, *variant.split()]), self.worker, self.precision)

    def _trial(self, candidate: Candidate, checks: Checks) -> Trial:
        built = self.build(candidate.variant)
        call = replace(self.call, local_size=show_ints(candidate.local)) if candidate.local else self.call
        constants = self._constants(candidate.variant)
        bound = binding.bind(built, built.kernel(self.recipe.kernel), call, self.default, self.load, constants)
        return Trial(bound, self.worker, checks, self.options)

    def _best_run(self, checks: Checks) -> tuple[Trial, Arrays, Report]:
        """The run of the default launch, a stored winner, or the winner of a search."""
        default, warnings = Candidate(self.variants[0], None), self.session.warnings
        trial, store = self._trial(default, checks), Store(self.options.get("tuning_file"), warnings)
        winner, facts = None, []
        if self.options.get("tune"):
            store.check_writable()
            outputs, report = trial.run()
            if not report.ok:
                warnings.append("nothing is tuned, since the default launch fails a check.")
                return trial, outputs, report
            search = tuner.Tuner(
                lambda each: self._trial(each, checks), default, outputs, default_ms=report.timings_ms["kernel"]
            )
            most = min(1024, self.worker.device().max_work_group, self.options.get("max_work_group") or 1024)
            budget = self.options.get("tune_budget") or DEFAULT_BUDGET
            with self.session.share("tune", True) as show:
                outcome = search.search(
                    self.variants, most, self.call.local_size is not None, self.call.round_global, budget, show
                )
            key, about = tuner.identify(trial, self.call.global_size)
            store.save(key, winner := outcome.winner, about)
            facts = [{"kernel": self.signature.name, **outcome.facts}]
        elif not (self.options.get("no_tuned") or self.worker.sanitize) and store.entries():
            winner = store.find(tuner.identify(trial, self.call.global_size)[0])
            too_large = winner and prod(winner.local or ()) > (self.options.get("max_work_group") or 2**31)
            winner = None if too_large or (winner and winner.variant not in self.variants) else winner
        if winner:
            with suppress(InputError):  # It may need --round-global.
                trial, default = self._trial(winner, checks), winner
        outputs, report = trial.run()
        report.tuning = facts
        report.launches[0] |= {"variant": default.variant, "tuned": default == winner}
        if default == winner and not facts:
            report.notes.append(f"a tuned launch from {store.path} is used; --no-tuned ignores it.")
        return trial, outputs, report

    def _load(self, source: Source) -> Any:
        with timed(self.timings, "load", "total"):
            return self.session.load(source)

    def _default_precision(self, call: CallText) -> Precision:
        if not call.inputs:
            return "fp32"
        first = call.inputs[0]
        if first.keys.get("dtype") in ("float16", "fp16"):
            return "fp16"
        return default_precision(first.read(self.constants, self.load)[1].dtype)

    def _bind(self, call: CallText) -> Binding:
        return binding.bind(self.program, self.signature, call, self.default, self.load, self.constants)

    def _checks(self, goldens: dict[str, Source]) -> Checks:
        values = self.values
        timeout = values["timeout"] if values["timeout"] is not None else 600 if values["sanitize"] else 60
        if not 0 < timeout < 1e6:
            raise InputError(f"--timeout takes seconds above 0 and below a million, not {timeout:g}.")
        reference = Reference(values["reference"]) if values["reference"] else None
        arrays = {name: self.load(source) for name, source in goldens.items()}
        return Checks(timeout, values["allow_unwritten"], values["check_padding"], reference, arrays)

    def _goldens(self) -> dict[str, Source]:
        outputs, goldens = [str(text.name) for text in self.call.outputs], {}
        for text in self.values["expect"]:
            found = None if os.path.lexists(text) else re.fullmatch(r"(\w+)=(.*)", text, re.S)
            name = binding.find(self.signature, found[1]).name if found else outputs[0]
            if name not in outputs or name in goldens:
                raise InputError(
                    f"--expect {text}: give NAME=FILE once for each of {', '.join(outputs)} that you check."
                )
            (goldens[name],) = self.session.sources(found[2] if found else text)
        return goldens

    def _paths(self, goldens: list[Source]) -> list[str | None]:
        paths = [text.path or None for text in self.call.outputs]
        if self.values["output"] is not None:
            if paths[0] or self.values["no_output"]:
                raise InputError("-o conflicts with a file on the first --out, and with --no-output. Keep one.")
            paths[0] = self.values["output"]
        if self.values["no_output"]:
            return [None] * len(paths)
        real = [os.path.realpath(path) for path in paths if path and path != os.devnull]
        if len(set(real)) < len(real) or os.path.realpath(self.values["file"]) in real:
            raise InputError("two outputs, or an output and the kernel, name the same file. Give each its own.")
        for path in paths:
            self.session.claim(spare_goldens(self.session, path, goldens, chosen=True))
        return paths

    def once(self) -> int:
        goldens = self._goldens()
        paths = self._paths(list(goldens.values()))
        trial, outputs, report = self._best_run(self._checks(goldens))
        if self.baseline:
            report.checks.append(self.baseline.check(report))
        sys.stderr.write(trial.printed)
        for described, array, path in zip(report.outputs, outputs.values(), paths, strict=True):
            described["path"] = path
            if path is not None:
                with timed(self.timings, "save", "total"):
                    save_npy(path, array)
        for phase, ms in self.timings.items():
            report.timings_ms[phase] += ms
        self.session.report(report.to_dict(), lambda: report_rows(report))
        return self.session.verdict(report.checks)

    def sweep(self) -> int:
        if not self.call.inputs or self.values["expect"]:
            raise InputError("--sweep varies the first --in, so it needs one, and --reference in place of --expect.")
        if self.baseline or self.options.get("tune"):
            raise InputError("--sweep tries many shapes, and --tune and --baseline are for one. Run them apart.")
        first, checks = self.call.inputs[0], self._checks({})
        spec = self._bind(self.call).inputs[str(first.name)].spec
        outcomes: dict[Shape, Report | KernelFault] = {}

        def first_input(shape: Shape) -> TensorText:
            keys = {key: value for key, value in first.keys.items() if key not in ("key", "shape")}
            return TensorText(first.name, RANDOM + (show_shape(shape) if shape else "()"), keys)

        def passes(shape: Shape) -> bool:
            bound = self._bind(replace(self.call, inputs=[first_input(shape), *self.call.inputs[1:]]))
            try:
                outcomes[shape] = report = Trial(bound, self.worker, checks, self.options).run()[1]
            except KernelFault as fault:
                outcomes[shape] = fault
                return False
            return report.ok

        search = Sweep(axis_names(len(spec.shape), spec.axes), spec.shape, passes)
        with self.session.progress("sweep", len(awkward_shapes(search.axes))) as advance:
            failing = search.smallest_failure(advance)
        command = None if failing is None else self._reproduction(first_input(failing))
        return self._report_sweep(search, failing, outcomes[failing] if failing is not None else None, command)

    def _reproduction(self, first_input: TensorText) -> str:
        words = [word for word in self.session.args if word != "--sweep"]
        index = next(i for i, word in enumerate(words) if word.partition("=")[0] == "--in")
        words[index : index + (2 if words[index] == "--in" else 1)] = ["--in", str(first_input)]
        precision = ["--precision", "fp16"] * (self.program.precision == "fp16" and not self.values["precision"])
        return shlex.join(["clops", *words, *precision])

    def _report_sweep(
        self, search: Sweep, failing: Shape | None, outcome: Report | KernelFault | None, command: str | None
    ) -> int:
        results = list(search.results.values())
        passed, skipped = results.count(True), results.count(None)
        message = (
            f"{plural(passed, 'shape')} passed."
            if failing is None
            else f"the smallest failing shape is {show_shape(failing)}."
        )
        checks: list[Json] = [{"name": "sweep", "ok": failing is None, "message": message}]
        if isinstance(outcome, KernelFault):
            checks.append({"name": "crash", "ok": False, "message": str(outcome)})
        elif outcome is not None:
            checks += outcome.checks
        warnings = [*filter(None, [self.signature.warning])]
        warnings += (
            [f"{plural(skipped, 'shape')} could not be run. {search.refusal.splitlines()[0]}"] if skipped else []
        )
        sweep = {"passed": passed, "skipped": skipped, "failing_shape": failing, "command": command}
        device = self.worker.device().summary
        facts = {
            "op": "run",
            "device": device,
            "sweep": sweep,
            "checks": checks,
            "warnings": warnings,
            "notes": list(self.program.notes),
        }
        rows: list[Row] = [("device", device["name"]), *(row for check in checks for row in check_rows(check))]
        self.session.report(facts, lambda: rows)
        if command:
            self.session.text(f"\nTo reproduce it:\n{command}")
        return self.session.verdict(checks)
