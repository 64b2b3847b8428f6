"""Runs operators on files: reads the inputs, calls the Python API, writes the outputs and reports."""

import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from clgpu_ops.api.options import Options, checked, require_a_check
from clgpu_ops.checks.report import Report, timed
from clgpu_ops.checks.rows import BLANK
from clgpu_ops.cli.destinations import destinations, make_folder, numbered
from clgpu_ops.cli.run_report import report_rows
from clgpu_ops.cli.session import Session
from clgpu_ops.errors import ClopsError, InputError
from clgpu_ops.ops.base import Operator
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.output import is_stdout
from clgpu_ops.tensors.shapes import show_shape
from clgpu_ops.tensors.sources import Source, parse_source
from clgpu_ops.tensors.streams import distinct_seeds, reseeded_failure, sharing_warning
from clgpu_ops.tensors.types import TensorType

if TYPE_CHECKING:
    from clgpu_ops import Result


_FIRST_RUN_ONLY = ("expect", "repeat", "tune", "tune_budget", "baseline", "max_slowdown")


class FileStep(NamedTuple):
    op: Operator
    more: Sequence[str]
    order: Order | None = None


@dataclass(frozen=True)
class _Run:
    """One command line, less its first input and its outputs."""

    session: Session
    name: str
    steps: list[FileStep]
    device: tuple[str | None, str | None]
    options: Options
    dump: str | None
    batch: bool

    def __call__(self, source: Source, paths: Sequence[str | None], label: str | None = None) -> int:
        session = self.session
        for path in paths:
            session.claim(path)
        timings: dict[str, float] = {}
        sources = [[source], *([parse_source(text) for text in step.more] for step in self.steps)]
        with timed(timings, "load", "total"):
            orders = _orders(self.steps, self.options.get("order"))
            groups = zip(sources, [orders[0], *orders], strict=True)
            arrays = [[session.load(each, order) for each in group] for group, order in groups]
        with session.progress_bar("tune", bool(self.options.get("tune")) and not self.batch) as show:
            on_step = None if self.dump is None else self._dump
            result = self._run(arrays, {**self.options, "on_progress": show, "on_step": on_step})
        report = result.report
        self._check_shared_seeds(sources, arrays, report)
        save_outputs(result, paths)
        report.add_times(timings)
        names = [label or source.name, *(each.name for more in sources[1:] for each in more)]
        for described, name in zip(report.inputs, names, strict=True):
            described["source"] = name
        prefix = f"{source.name}: " if self.batch else ""
        report.warnings = [prefix + warning for warning in report.warnings]
        report.notes = [prefix + note for note in report.notes]
        session.report(report.to_dict(), lambda: report_rows(report) + [BLANK] * self.batch)
        return session.verdict(report.checks, prefix)

    def _run(self, arrays: list[list[Array]], options: Options) -> "Result":
        """`arrays` has the first input, and then each step's further inputs."""
        (first,), *more = arrays
        runner = self.session.runner(*self.device)
        if self.name != "chain":
            return runner.run(self.steps[0].op, first, *more[0], **options)
        steps: Any = [(step.op, *each, {"order": step.order}) for step, each in zip(self.steps, more, strict=True)]
        return runner.chain(first, *steps, **options)

    def _check_shared_seeds(self, sources: list[list[Source]], arrays: list[list[Array]], report: Report) -> None:
        """If random inputs share a seed, --verify must pass with distinct ones too."""
        places = [(group, index) for group, each in enumerate(sources) for index in range(len(each))]
        named = {f"input {number}": place for number, place in enumerate(places, start=1)}
        seeds = distinct_seeds({name: sources[group][index] for name, (group, index) in named.items()})
        if seeds and not self.options.get("verify"):
            report.warnings.append(sharing_warning(seeds))
        elif seeds and report.ok:
            reseeded = [each.copy() for each in arrays]
            for name, seed in seeds.items():
                group, index = named[name]
                reseeded[group][index] = self.session.load(replace(sources[group][index], seed=seed))
            once: Any = {name: value for name, value in self.options.items() if name not in _FIRST_RUN_ONLY}
            report.add_failures(self._run(reseeded, once).report, partial(reseeded_failure, seeds))

    def _dump(self, number: int, op: Operator, arrays: list[Array]) -> None:
        from clgpu_ops.tensors.npy import save_npy

        make_folder(str(self.dump))
        for path, array in zip(dump_paths(str(self.dump), number, op.name, len(arrays)), arrays, strict=True):
            save_npy(path, array)


def _orders(steps: Sequence[FileStep], stated: Order | None) -> list[Order]:
    """The axis order in which each step reads pictures. One that is stated lasts, and follows the channels."""
    orders = []
    for step in steps:
        stated = step.order or stated
        orders.append(stated or step.op.default_order)
        if stated and step.op.name == "transpose":
            with suppress(InputError):  # Its permutation may be for another rank.
                picture = TensorType((1, 1, 1, 1), stated)
                stated = step.op.resolved([picture]).output_order(picture)
    return orders


def save_outputs(result: "Result", paths: Sequence[str | None]) -> None:
    from clgpu_ops.tensors.npy import save_npy

    for described, array, path in zip(result.report.outputs, result.arrays, paths, strict=True):
        described["path"] = path
        if path is not None:
            with timed(result.report.timings_ms, "save", "total"):
                save_npy(path, array)


def dump_paths(folder: str, number: int, name: str, count: int) -> list[str]:
    """For the `count` outputs of a chain's step."""
    return numbered(os.path.join(folder, f"{number:02}-{name}.npy"), count)


def add_dump_files(session: Session, folder: str, steps: Sequence[tuple[str, int]]) -> None:
    """`steps` has each one's name and number of outputs."""
    paths = [path for number, step in enumerate(steps, start=1) for path in dump_paths(folder, number, *step)]
    session.files.writes("the --dump file", *paths)
    if others := sorted(set(glob.glob("[0-9][0-9]-*.npy", root_dir=folder)) - set(map(os.path.basename, paths))):
        session.warnings.append(f"{folder} also holds steps of another chain, such as {others[0]}.")


def run_files(
    session: Session,
    inputs: Sequence[str],
    steps: list[FileStep],
    name: str,
    /,
    *,
    output: tuple[str, ...],
    out_dir: str | None,
    no_output: bool,
    expect: tuple[str, ...],
    platform: str | None,
    device: str | None,
    dump: str | None = None,
    **given: Any,
) -> int:
    """Runs `steps` on each of `inputs`, or on a sample if there is none."""
    session.stdout_taken = any(map(is_stdout, output))
    named = session.sources(*inputs, *(text for step in steps for text in step.more), goldens=expect)
    sources, goldens = named[: len(inputs)], named[len(named) - len(expect) :]
    session.add_speed_files(given)
    options = checked(given)
    run = _Run(session, name, steps, (platform, device), options, dump, len(sources) > 1)
    if (goldens or "baseline" in options) and run.batch:
        raise InputError("--expect and --baseline check one input, and several were given. Use 'clops test'.")
    if dump is not None:
        add_dump_files(session, dump, [(step.op.name, step.op.output_count) for step in steps])
    # The sample brings its own options, and has no output to write.
    count = steps[-1].op.output_count if sources else 0
    targets = destinations(session, sources, name, output, out_dir, no_output, count)
    session.begin_work()
    if goldens:
        options["expect"] = list(map(session.read, goldens))
    if not sources:
        return _run_sample(run)
    require_a_check(options, "verify", "expect")
    if out_dir is not None:
        make_folder(out_dir)
    if not run.batch:
        return run(sources[0], targets[0])

    session.runner(platform, device)  # A missing device fails once, not once for each input.
    status = 0
    with session.progress(name, len(sources)) as advance:
        for source, paths in zip(sources, targets, strict=True):
            try:
                status = max(status, run(source, paths))
            except (ClopsError, MemoryError) as error:
                status = max(status, session.fail(error, source.name))
            advance()
    return status


def _run_sample(run: _Run) -> int:
    op, shape = run.steps[0].op.sample()
    run.session.say(
        "note",
        f"no INPUT, so this runs a built-in {show_shape(shape)} sample and writes nothing. "
        "Pass a .npy file, or - for standard input.",
    )
    sample = replace(run, steps=[FileStep(op, ())], options={**run.options, "verify": True})
    return sample(Source(None, shape=shape), [None] * op.output_count, "built-in sample")
