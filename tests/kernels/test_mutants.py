"""Plants faults in correct kernels. Each must be caught, in both precisions, and no correct kernel may fail.

To save compiling, one program holds all of a kernel's faults, and an argument switches one of them on.
"""

import re
import shutil
from pathlib import Path

import pytest
from helpers import ROOT
from mutants.subjects import SUBJECTS

from clgpu_ops import Kernel

FOLDER = Path(__file__).with_name("mutants")
NO_FAULT = -1
needs_oclgrind = pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")


def with_switches(source, faults):
    """`source` with a last argument, `fault`, that chooses among the numbered `faults`."""
    for fault in faults.values():
        assert source.count(fault.right) == 1, f"{fault.right} must be in the kernel once"
    # The longest first, since it may hold a shorter one. For the same reason the mistakes go in last.
    for number, fault in sorted(faults.items(), key=lambda each: -len(each[1].right)):
        source = source.replace(fault.right, f"(fault == {number} ? (@{number}@) : ({fault.right}))")
    source = re.sub(r"@(\d+)@", lambda found: faults[int(found[1])].wrong, source)
    return re.sub(r"(__kernel [^)]*)\)", r"\1, int fault)", source)


def launch(runner, folder, name, precision, needs, number):
    """The report of one kernel with one fault, under default tolerances and the checks that `needs` calls for."""
    subject, sanitize = SUBJECTS[name], needs == "sanitize"
    # A switch around a barrier is for Oclgrind alone.
    faults = {n: each for n, each in enumerate(subject.faults) if (each.needs == "sanitize") == sanitize}
    (path := folder / f"{name}.cl").write_text(with_switches((FOLDER / f"{name}.cl").read_text(), faults))
    inputs = {**subject.inputs, "x": subject.large(subject.inputs["x"])} if needs == "large" else subject.inputs
    return runner.launch(
        Kernel(path, preset="tnn", include=FOLDER),
        inputs,
        {"y": subject.output},
        {**subject.args, "fault": number},
        **subject.options,
        precision=precision,
        reference=subject.reference,
        check_padding=True,
        sweep=needs == "sweep",
        sanitize=sanitize,
    ).report


def cases(name, needs, *values, label):
    for precision in ["fp16"] if needs == "large" else ["fp32", "fp16"]:
        marks = [pytest.mark.full, *[needs_oclgrind] * (needs == "sanitize")]
        yield pytest.param(name, precision, *values, marks=marks, id=f"{name}-{precision}-{label}")


CORRECT = [
    case
    for name, subject in SUBJECTS.items()
    for needs in dict.fromkeys(each.needs for each in subject.faults)
    for case in cases(name, needs, needs, label=needs or "plain")
]
MUTANTS = [
    case
    for name, subject in SUBJECTS.items()
    for number, fault in enumerate(subject.faults)
    for case in cases(name, fault.needs, number, label=fault.name)
]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return tmp_path_factory.mktemp("mutants")


@pytest.mark.parametrize(("name", "precision", "needs"), CORRECT)
def test_a_correct_kernel_passes(runner, sources, name, precision, needs):
    report = launch(runner, sources, name, precision, needs, NO_FAULT)
    assert report.ok, report.checks


@pytest.mark.parametrize(("name", "precision", "number"), MUTANTS)
def test_a_planted_fault_is_caught(runner, sources, name, precision, number):
    needs = SUBJECTS[name].faults[number].needs
    report = launch(runner, sources, name, precision, needs, number)
    failed = [check["name"] for check in report.checks if not check["ok"]]
    assert failed
    assert needs not in ("sweep", "sanitize") or needs in failed


def test_the_manual_gives_the_count():
    faults = [fault for subject in SUBJECTS.values() for fault in subject.faults]
    manual = " ".join((ROOT / "docs/run.md").read_text().split())
    assert f"plants {len(faults)} faults in {len(SUBJECTS)} correct kernels" in manual
    assert f"{len(MUTANTS)} mutants" in manual
    assert len(faults) >= 48
