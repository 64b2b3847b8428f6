"""Carries out `clops run --sweep`."""

import shlex

from clgpu_ops.checks.report import Check, Report
from clgpu_ops.cli.check_report import check_rows
from clgpu_ops.cli.session import Session
from clgpu_ops.cli.terminal import Row
from clgpu_ops.custom.kernel import Kernel
from clgpu_ops.custom.sweep import Sweep, awkward_shapes
from clgpu_ops.custom.tensors import TensorText
from clgpu_ops.custom.trial import Checks
from clgpu_ops.errors import KernelFault
from clgpu_ops.tensors.layout import axis_names
from clgpu_ops.tensors.shapes import Shape, plural, show_shape
from clgpu_ops.tensors.sources import RANDOM


def sweep(session: Session, kernel: Kernel, checks: Checks) -> int:
    first, *others = kernel.call.inputs
    spec = kernel.trial(kernel.default, checks).binding.inputs[str(first.name)].spec
    outcomes: dict[Shape, Report | KernelFault] = {}

    def first_input(shape: Shape) -> TensorText:
        keys = {key: value for key, value in first.keys.items() if key not in ("key", "shape")}
        return TensorText(first.name, RANDOM + (show_shape(shape) if shape else "()"), keys)

    def passes(shape: Shape) -> bool:
        trial = kernel.trial(kernel.default, checks, [first_input(shape), *others])
        try:
            outcomes[shape] = report = trial.run()[1]
        except KernelFault as fault:
            outcomes[shape] = fault
            return False
        return report.ok

    search = Sweep(axis_names(len(spec.shape), spec.axes), spec.shape, passes)
    with session.progress("sweep", len(awkward_shapes(search.axes))) as advance:
        failing = search.smallest_failure(advance)
    command = None if failing is None else _reproduction(session, kernel, first_input(failing))
    return _report(session, kernel, search, failing, None if failing is None else outcomes[failing], command)


def _reproduction(session: Session, kernel: Kernel, first_input: TensorText) -> str:
    words = [word for word in session.args if word != "--sweep"]
    index = next(i for i, word in enumerate(words) if word.partition("=")[0] == "--in")
    words[index : index + (2 if words[index] == "--in" else 1)] = ["--in", str(first_input)]
    precision = ["--precision", "fp16"] * (kernel.program.precision == "fp16" and not kernel.recipe.precision)
    return shlex.join(["clops", *words, *precision])


def _report(
    session: Session,
    kernel: Kernel,
    search: Sweep,
    failing: Shape | None,
    outcome: Report | KernelFault | None,
    command: str | None,
) -> int:
    results = list(search.results.values())
    passed, skipped = results.count(True), results.count(None)
    message = (
        f"{plural(passed, 'shape')} passed."
        if failing is None
        else f"the smallest failing shape is {show_shape(failing)}."
    )
    checks: list[Check] = [{"name": "sweep", "ok": failing is None, "message": message}]
    if isinstance(outcome, KernelFault):
        checks.append({"name": "crash", "ok": False, "message": str(outcome)})
    elif outcome is not None:
        checks += outcome.checks
    warnings = [*filter(None, [kernel.signature.warning])]
    warnings += [f"{plural(skipped, 'shape')} could not be run. {search.refusal.splitlines()[0]}"] if skipped else []
    sweep = {"passed": passed, "skipped": skipped, "failing_shape": failing, "command": command}
    device = kernel.worker.device().summary
    facts = {
        "op": "run",
        "device": device,
        "sweep": sweep,
        "checks": checks,
        "warnings": warnings,
        "notes": list(kernel.program.notes),
    }
    rows: list[Row] = [("device", device["name"]), *(row for check in checks for row in check_rows(check))]
    session.report(facts, lambda: rows)
    if command:
        session.text(f"\nTo reproduce it:\n{command}")
    return session.verdict(checks)
