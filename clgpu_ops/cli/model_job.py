"""Carries out `clops model`: reads its files, has the API run the model, and writes what was asked for."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from clgpu_ops.api.models.inputs import Reseeded, by_name, fitted, guessed_shapes, random_inputs
from clgpu_ops.api.models.model import TensorWatcher
from clgpu_ops.api.models.prepared import (
    MissingValues,
    ModelFile,
    Prepared,
    import_for,
    prepare,
    read_model,
    require_support,
)
from clgpu_ops.api.models.running import ModelRun
from clgpu_ops.api.models.walk import Observer
from clgpu_ops.api.options import ModelOptions, ModelRunOptions, checked
from clgpu_ops.checks.model_report import ModelReport
from clgpu_ops.checks.report import timed
from clgpu_ops.cli.destinations import destinations, make_folder
from clgpu_ops.cli.jobs import save_outputs
from clgpu_ops.cli.model_extract import Extractor
from clgpu_ops.cli.model_list import show_layers
from clgpu_ops.cli.model_report import model_rows, write_trace
from clgpu_ops.cli.model_steps import Replacements
from clgpu_ops.cli.params import flag
from clgpu_ops.cli.session import Session
from clgpu_ops.errors import InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.loaded import Remarks
from clgpu_ops.tensors.npy import save_npy
from clgpu_ops.tensors.output import is_stdout, open_output
from clgpu_ops.tensors.sources import Source, split_name
from clgpu_ops.tensors.streams import distinct_seeds

Values = Mapping[str, Any]

_FOR_A_RUN = (*ModelRunOptions.__annotations__, "output", "trace", "heatmap", "dump", "extract", "replace")


def run_model(session: Session, values: Values) -> int:
    if values["lists"] and (idle := [name for name in _FOR_A_RUN if values.get(name) not in (None, False, ())]):
        raise InputError(f"--list runs nothing, so {flag(idle[0])} would do nothing. Keep one.")
    if values["heatmap"] is not None and not (values["verify"] or values["expect_dir"]):
        raise InputError("--heatmap draws the drift that --verify or --expect-dir measures. Add one.")
    if len(values["extract"]) > 1:
        raise InputError("--extract takes one layer. Give it once, or save every tensor with --dump.")
    session.stdout_taken = any(
        is_stdout(path) for path in (*values["output"], values["trace"], values["heatmap"]) if path
    )
    replacements = Replacements(session, values)
    options = checked({**_given(values, ModelOptions), "replace": replacements.steps or None}, ModelOptions)
    run_options = checked({**_given(values, ModelRunOptions), "expect": None}, ModelRunOptions)
    timings: dict[str, float] = {}
    session.files.reads("the model", values["file"])
    with timed(timings, "load", "total"):
        file = read_model(values["file"])
    session.files.reads("the model's external data", *file.external_files)
    sources, goldens = _sources(session, file, values, replacements.files)
    paths = [] if values["lists"] else _add_outputs(session, file, sources, values)
    session.begin_work()

    remarks = Remarks()
    with timed(timings, "load", "total"):
        arrays = {name: fitted(name, file.inputs[name], session.read(each), remarks) for name, each in sources.items()}
        model = _prepared(file, arrays, options, values, remarks)
    if values["lists"]:
        return show_layers(session, model, remarks)
    arrays = arrays or random_inputs(model.network, remarks.notes)
    if goldens:
        run_options["expect"] = {name: session.read(source) for name, source in goldens.items()}
    run = ModelRun(model, arrays, run_options, remarks, _reseeded(session, file, sources, arrays))
    observers = _observers(session, model, values)
    for path in (*paths, values["trace"], values["heatmap"]):
        session.claim(path)
    runner = session.runner(values["platform"], values["device"])
    try:
        result, _ = run.run(runner, None, observers, session.phase_progress)
    finally:
        replacements.protect_headers()
    report = cast(ModelReport, result.report)
    report.add_times(timings)
    for record in report.inputs:
        record["source"] = sources[record["name"]].name if sources else "random values"
    for record in report.outputs:
        record["path"] = None
    sys.stderr.write(result.printed)
    if result.arrays:
        save_outputs(result, paths)
    _write_charts(report, values)
    extracted = next((each.record for each in observers if isinstance(each, Extractor)), None)
    if values["extract"] and not extracted:
        report.warnings.append("nothing is extracted, since the run ended before that layer.")
    session.report(
        {**report.to_dict(), "model": file.path, "extracted": extracted},
        lambda: model_rows(report, file.path, extracted),
    )
    return session.verdict(report.checks)


def _given(values: Values, kind: Any) -> dict[str, Any]:
    return {name: values[name] for name in kind.__annotations__ if name in values}


def _named(texts: Sequence[str], names: Collection[str]) -> tuple[list[str], dict[str, str]]:
    """The texts that have no name, and the rest of each that starts as NAME=. A name may hold any sign."""
    nameless, named = [], {}
    for text in texts:
        name = max((each for each in names if text.startswith(f"{each}=")), key=len, default=None)
        if name in named:
            raise InputError(f"{name} is given twice. Keep one.")
        if name is None:
            nameless.append(text)
        else:
            named[name] = text[len(name) + 1 :]
    return nameless, named


def _sources(
    session: Session, file: ModelFile, values: Values, others: Sequence[str]
) -> tuple[dict[str, Source], dict[str, Source]]:
    """The files of the inputs and of the goldens, by the model's names. `others` are those of replacements."""
    unknown, named = _named(values["named"], file.inputs)
    named |= {text.partition("=")[0]: text for text in unknown}  # For `by_name` to refuse.
    inputs = by_name(file, values["inputs"], named) if values["inputs"] or named else {}
    in_order, goldens = _named(values["expect"], file.outputs)
    is_misnamed = any(split_name(text)[0] and not os.path.lexists(text) for text in in_order)
    if in_order and (goldens or is_misnamed or len(in_order) != len(file.outputs)):
        raise InputError(
            f"--expect takes a FILE for each output in order, or NAME=FILE for any. They are {', '.join(file.outputs)}."
        )
    goldens |= dict(zip(file.outputs, in_order, strict=False))
    sources = session.sources(*inputs.values(), *others, goldens=list(goldens.values()))
    golden_sources = sources[len(sources) - len(goldens) :]
    return dict(zip(inputs, sources, strict=False)), dict(zip(goldens, golden_sources, strict=True))


def _reseeded(
    session: Session, file: ModelFile, sources: Mapping[str, Source], arrays: Mapping[str, Array]
) -> Reseeded | None:
    """The inputs with distinct seeds, or None if no random ones share a seed."""
    if not (seeds := distinct_seeds(sources)):
        return None
    drawn = {name: session.read(replace(sources[name], seed=seed)) for name, seed in seeds.items()}
    return Reseeded(
        seeds, {**arrays, **{name: fitted(name, file.inputs[name], each, Remarks()) for name, each in drawn.items()}}
    )


def _add_outputs(session: Session, file: ModelFile, sources: Mapping[str, Source], values: Values) -> list[str | None]:
    """Adds the files that are known before the layers are, and returns the outputs' paths."""
    session.add_speed_files(values)
    if values["expect_dir"] is not None and not session.listing_files:  # An earlier case of a suite may yet write it.
        from clgpu_ops.api.models.dumps import list_dumps

        session.files.reads(
            "a file of --expect-dir",
            *(each for found in list_dumps(values["expect_dir"]).tensors.values() for each in found),
        )
    session.files.writes("the trace", values["trace"])
    session.files.writes("the heat map", values["heatmap"])
    first = next(iter(sources.values()), Source(None))
    return destinations(session, [first], "model", values["output"], None, values["no_output"], len(file.outputs))[0]


def _prepared(
    file: ModelFile, arrays: Mapping[str, Array], options: Values, values: Values, remarks: Remarks
) -> Prepared:
    guesses: list[str] = []
    shapes = {name: each.shape for name, each in arrays.items()} or guessed_shapes(file, guesses)
    try:
        network = import_for(file, shapes, arrays)
        if not values["lists"]:
            require_support(file, network)
    except InputError as error:
        if not guesses or isinstance(error, MissingValues):
            raise
        raise InputError(
            f"{error} With no input, {guesses[0]} For another size give one, as random:1x3x224x224."
        ) from None
    remarks.notes += guesses
    return prepare(file, network, options, in_fp16=values["find_precision"])


def _observers(session: Session, model: Prepared, values: Values) -> list[Observer]:
    observers: list[Observer] = []
    if (folder := values["dump"]) is not None:
        from clgpu_ops.api.models.dumps import file_names

        paths = {name: os.path.join(folder, f"{stem}.npy") for name, stem in file_names(model.network).items()}
        session.files.writes("the --dump file", *paths.values())
        observers.append(TensorWatcher(model.network, lambda name, array: save_npy(paths[name], array)))
    if values["extract"]:
        observers.append(Extractor(session, model, values))
    for each in (folder, *(each for _, each in values["extract"])):
        if each is not None:
            make_folder(each)
    return observers


def _write_charts(report: ModelReport, values: Values) -> None:
    if values["trace"] is not None:
        with open_output(values["trace"]) as stream:
            write_trace(report, stream)
    if values["heatmap"] is not None:
        from clgpu_ops.checks.drift_chart import draw

        with open_output(values["heatmap"]) as stream:
            draw(report, os.path.basename(values["file"]), stream)
