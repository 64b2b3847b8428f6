"""A model's tensors as files: their names, and the check of each layer against another runtime's dumps."""

import hashlib
import re
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from clgpu_ops.api.models.deployment import Deployment
from clgpu_ops.api.models.tolerance import AFTER_MANY_LAYERS, AFTER_ONE_LAYER, compare_runs
from clgpu_ops.api.models.walk import LayerRun, Observer
from clgpu_ops.checks.model_report import ModelReport
from clgpu_ops.checks.report import Check
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.engine.settings import Checks
from clgpu_ops.engine.verify import drift
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.graph.network import Layer, Network
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import numeric, parse_dtype
from clgpu_ops.tensors.layout import Precision
from clgpu_ops.tensors.listing import Listing, list_tensors, natural_order
from clgpu_ops.tensors.loading import load
from clgpu_ops.tensors.matching import matched_golden
from clgpu_ops.tensors.shapes import plural
from clgpu_ops.tensors.sources import Source, parse_source

_LONGEST_NAME = 200  # Bytes, which leaves room within a file system's 255.


def _plain(name: str) -> str:
    """Runtimes differ in what they put for the / and : of a tensor's name, so all such signs count alike."""
    return re.sub(r"[\W_]+", "_", name).strip("_")


def file_names(network: Network) -> dict[str, str]:
    """For the inputs and every layer's outputs, a name of its own that any file system takes. It has no suffix."""
    names, taken = {}, set[str]()
    for name in (*network.inputs, *(each for layer in network.layers for each in layer.outputs)):
        stem = re.sub(r"[^\w.-]", "_", name).lstrip(".-")
        if not stem or stem.casefold() in taken or len(stem.encode()) > _LONGEST_NAME:
            stem = f"{stem[: _LONGEST_NAME // 4]}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        taken.add(stem.casefold())
        names[name] = stem
    return names


def list_dumps(folder: str) -> Listing:
    """`folder` may also be an archive, and may have the keys that describe raw dumps."""
    source = parse_source(folder)
    if source.dtype:
        parse_dtype(source.dtype)
    if (listing := list_tensors(source)) is None:
        raise InputError(f"{keyword('expect_dir')} takes a folder or an archive of tensors, and {source.name} is none.")
    for message in listing.unreadable.values():
        raise InputError(message)
    return listing


def match_dumps(network: Network, folder: str, notes: list[str]) -> dict[str, Source]:
    """The file of each tensor that has one: under its own name, as `--dump` writes it, or with other punctuation."""
    listed, stems = list_dumps(folder).tensors, file_names(network)
    found = {name: key for name, stem in stems.items() for key in (name, stem) if key in listed}
    alike: defaultdict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate((stems.keys() - found.keys(), listed.keys() - set(found.values()))):
        for name in names:
            alike[_plain(name)][side].append(name)
    found |= {tensors[0]: files[0] for tensors, files in alike.values() if len(tensors) == len(files) == 1}
    if not found.keys() - network.inputs:
        raise InputError(
            f"no file in {folder} has the name of a layer's output, so there is nothing to compare. It has "
            f"{_first_few(sorted(listed, key=natural_order))}, and the model has {_first_few(stems.values())}."
        )
    if unused := sorted(listed.keys() - set(found.values()), key=natural_order):
        notes.append(f"{plural(len(unused), 'tensor')} in {folder} matched no layer's output: {_first_few(unused)}.")
    for sources in (listed[key] for key in found.values() if len(listed[key]) > 1):
        raise InputError(f"{' and '.join(each.name for each in sources)} share one name. Keep one, or rename it.")
    return {name: listed[key][0] for name, key in found.items()}


def _first_few(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(map(repr, listed[:4])) + " and more" * (len(listed) > 4) or "no tensor"


class DumpChecker(Observer):
    """Runs each layer on the other runtime's inputs, so that an earlier error is not held against it.

    Its `tensors` are the dumps, and where there is none, what follows from the nearest ones.
    """

    def __init__(
        self, deployment: Deployment, report: ModelReport, dumps: Mapping[str, Source], tolerance: Tolerance | None
    ) -> None:
        super().__init__()
        self._deployment, self._network, self._report = deployment, deployment.model.network, report
        self._dumps, self._tolerance = dumps, tolerance
        self._first_failure: Check | None = None
        self._has_halves = False  # Whether any dump so far is in fp16.

    def start(self, inputs: Mapping[str, Array]) -> None:
        self.tensors.update(inputs)
        for name in filter(self._dumps.__contains__, inputs):
            dump = self._load(name)
            check = self._compared(name, inputs[name], dump, AFTER_ONE_LAYER)
            if not check["ok"]:
                raise InputError(
                    f"{self._dumps[name].name} is from another input: {check['message']} Give it as the input."
                )

    def see(self, run: LayerRun) -> None:
        layer, record, network = run.original, self._report.layers[run.place], self._network
        sources = [name for name in self._deployment.reads_of(layer) if name not in network.constants]
        is_as_run = run.layer is layer and all(self.tensors[name] is run.tensors[name] for name in sources)
        results = run.tensors if is_as_run else self._deployment.run_layer(layer, self.tensors, Checks()).arrays
        self.tensors |= {name: results[name] for name in layer.outputs}
        is_direct = all(name in self._dumps or name in network.inputs for name in sources)
        for name in filter(self._dumps.__contains__, layer.outputs):
            dump = self._load(name)
            shares = AFTER_ONE_LAYER if is_direct else AFTER_MANY_LAYERS
            check = self._compared(name, self.tensors[name], dump, shares)
            if not (check["ok"] or self._tolerance) and (self._has_halves or run.precision == "fp16"):
                check = self._compared(name, self.tensors[name], dump, shares, self._rounding_of_operands(layer, name))
            record["ok"] = record.get("ok", True) and check["ok"]
            if not (check["ok"] or self._first_failure):
                where = "" if is_direct else " Its inputs have no dumps, so an earlier layer may be at fault."
                message = (
                    f"{layer.title} is the first to depart from {self._dumps[name].name}: {check['message']}{where}"
                )
                self._first_failure = check | {"layer": layer.name, "message": message}
            if dump.shape == self.tensors[name].shape:
                record["dump_drift"] = drift([run.tensors[name]], [dump.astype(np.float64)])
                if check["ok"] or network.tensors[name].dtype.kind == "f":  # A wrong index would stop the run.
                    self.tensors[name] = dump

    def _rounding_of_operands(self, layer: Layer, output: str) -> Array:
        """How far each element may move when inputs and weights are rounded to fp16. Where terms cancel, it is far."""
        operands, tensors = ChainMap(self.tensors, self._network.constants), self._network.tensors

        def rounded(name: str, array: Array) -> Array:
            return array.astype(np.float16).astype(float) if tensors[name].dtype.kind == "f" else array

        with np.errstate(all="ignore"):
            change = np.abs(layer.reference(operands, stored=rounded)[output] - layer.reference(operands)[output])
        return np.where(np.isfinite(change), 2 * change, 0)

    def _load(self, name: str) -> Array:
        loaded, layout = load(self._dumps[name]), self._deployment.model.layout_of(name)
        self._report.warnings += loaded.remarks.warnings
        dump = matched_golden(loaded, layout, self._tolerance is not None, [])
        self._has_halves |= dump.itemsize == 2 and dump.dtype.kind not in "iu"
        return numeric(dump)

    def _compared(
        self, name: str, actual: Array, dump: Array, shares: Mapping[Precision, float], slack: Array | None = None
    ) -> Check:
        model = self._deployment.model
        return compare_runs("expect-dir", model, name, actual, dump, self._tolerance, shares, self._has_halves, slack)

    def finish(self) -> None:
        outputs = [name for layer in self._network.layers for name in layer.outputs]
        count = sum(name in self._dumps for name in outputs)
        message = f"{count:,} of the {plural(len(outputs), 'tensor')} have a dump, and each matches."
        self._report.checks.append(self._first_failure or {"name": "expect-dir", "ok": True, "message": message})
        if missing := [name for name in self._network.outputs if name in outputs and name not in self._dumps]:
            self._report.warnings.append(f"the output {missing[0]} has no dump, so the last layers are not compared.")
