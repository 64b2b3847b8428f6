"""`Model`: what `Runner.load` gives."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from clgpu_ops.api.models.deployment import Deployment
from clgpu_ops.api.models.inputs import by_name, fitted
from clgpu_ops.api.models.prepared import MissingValues, Prepared, import_for, prepare, require_support
from clgpu_ops.api.models.reporting import new_report
from clgpu_ops.api.models.running import ModelRun
from clgpu_ops.api.models.walk import LayerRun, Observer
from clgpu_ops.api.options import ModelOptions, ModelRunOptions, checked
from clgpu_ops.api.results import Result
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.graph.network import Network
from clgpu_ops.graph.onnx_import.file import read_model
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.loaded import Remarks
from clgpu_ops.tensors.shapes import Shape

if TYPE_CHECKING:
    from clgpu_ops.api.runner import Runner


class Model:
    """An ONNX model on a runner's device. Inputs of other sizes than the last make it plan again.

    `inputs` and `outputs` are their names. Arrays are given in that order, or as one mapping from the names.
    """

    def __init__(self, runner: "Runner", path: str, options: ModelOptions) -> None:
        if not isinstance(options.get("replace", {}), Mapping):
            raise InputError(f"{keyword('replace')} takes a mapping from a layer's name or type to a chain's step.")
        self._runner, self._options, self._file = runner, options, read_model(path)
        self.inputs, self.outputs = tuple(self._file.inputs), tuple(self._file.outputs)
        self._deployment: Deployment | None = None
        shapes = {name: shape for name, each in self._file.inputs.items() if (shape := each.fixed_shape) is not None}
        if len(shapes) == len(self.inputs):
            with runner._turn(), suppress(MissingValues):
                self._deploy(self._prepare(shapes, {}))

    def __call__(self, /, *inputs: Any, **named: Any) -> Result:
        """The outputs, as quickly as can be. Its report has no times and no checks."""
        arrays = self._fitted(inputs, named, remarks := Remarks())
        with self._runner._turn():
            deployment = self._loaded_for(arrays) or self._deploy(self._prepare_for(arrays))
            network = deployment.model.network
            network.check_inputs(arrays)
            outputs = deployment.call(arrays)
            report = replace(self._report, notes=remarks.notes, warnings=remarks.warnings)
        return Result(tuple(network.as_declared(name, outputs[name]) for name in self.outputs), (), report)

    def run(self, /, *inputs: Any, **options: Unpack[ModelRunOptions]) -> Result:
        """Runs the model as `clops model` does: the report has every layer. A failed check shows in `report.ok`.

        What `tune` and `find_precision` settle holds for later calls too.
        """
        given = checked(options, ModelRunOptions)
        arrays = self._fitted(inputs, {}, remarks := Remarks())
        show = self._options.get("on_progress") or (lambda share: None)
        with self._runner._turn():
            if given.get("find_precision") and "precision" not in self._options:
                self._options["precision"], self._deployment = "fp16", None
            loaded = self._loaded_for(arrays)
            model = loaded.model if loaded else self._prepare_for(arrays)
            observers = [TensorWatcher(model.network, given["on_tensor"])] if "on_tensor" in given else []
            run = ModelRun(model, arrays, given, remarks)
            result, deployment = run.run(self._runner, loaded, observers, lambda title: nullcontext(show))
            self._keep(deployment)
            if given.get("find_precision"):  # So that it holds for other sizes too.
                self._options["keep_fp32"] = deployment.keep_fp32
        return result

    def _fitted(self, inputs: tuple[Any, ...], named: Mapping[str, Any], remarks: Remarks) -> dict[str, Array]:
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            return self._fitted((), {**inputs[0], **named}, remarks)
        given = by_name(self._file, inputs, named)
        return {name: fitted(name, self._file.inputs[name], each, remarks) for name, each in given.items()}

    def _loaded_for(self, arrays: Mapping[str, Array]) -> Deployment | None:
        if self._deployment and not self._deployment.model.suits(arrays):
            self._deployment = None  # Its memory is freed before the next one's is taken.
        return self._deployment

    def _prepare_for(self, arrays: Mapping[str, Array]) -> Prepared:
        return self._prepare({name: each.shape for name, each in arrays.items()}, arrays)

    def _prepare(self, shapes: Mapping[str, Shape], arrays: Mapping[str, Array]) -> Prepared:
        require_support(self._file, network := import_for(self._file, shapes, arrays))
        return prepare(self._file, network, self._options)

    def _deploy(self, model: Prepared) -> Deployment:
        deployment = Deployment(model, self._runner, model.keep_fp32)
        deployment.build(self._options.get("on_progress"))
        return self._keep(deployment)

    def _keep(self, deployment: Deployment) -> Deployment:
        self._deployment, self._report = deployment, new_report(deployment)
        return deployment


class TensorWatcher(Observer):
    """Hands each input, and each layer's outputs, to a function."""

    def __init__(self, network: Network, on_tensor: Callable[[str, Array], None]) -> None:
        super().__init__()
        self._network, self._on_tensor = network, on_tensor

    def start(self, inputs: Mapping[str, Array]) -> None:
        for name, array in inputs.items():
            self._on_tensor(name, self._network.as_declared(name, array))

    def see(self, run: LayerRun) -> None:
        """A float keeps the precision that the device gave it."""
        for name in run.original.outputs:
            is_float = self._network.tensors[name].dtype.kind == "f"
            array = run.tensors[name].copy()
            self._on_tensor(name, array if is_float else self._network.as_declared(name, array))
