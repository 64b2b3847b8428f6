"""Runs a model layer by layer, and shows each to observers. Only the tensors that are still needed are kept."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from clgpu_ops.api.models.deployment import Deployment
from clgpu_ops.checks.report import Check
from clgpu_ops.engine.settings import Checks
from clgpu_ops.graph.network import Layer
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import Precision


class LayerRun(NamedTuple):
    place: int  # Among the layers.
    original: Layer  # As the model has it.
    layer: Layer  # As it ran, perhaps with earlier ones folded in.
    tensors: Mapping[str, Array]  # All that are alive, with its inputs, its outputs and the constants.
    checks: list[Check]
    precision: Precision


class Observer:
    """Looks at each layer in turn. It may keep `tensors` of its own, under the run's names."""

    def __init__(self) -> None:
        self.tensors: dict[str, Array] = {}

    def start(self, inputs: Mapping[str, Array]) -> None:
        """Gets the model's inputs."""

    def prepare(self, run: LayerRun) -> None:
        """Gets each layer before it runs, so with no outputs and no checks."""

    def see(self, run: LayerRun) -> None:
        """Gets each layer after it has run."""

    def forget(self, name: str) -> None:
        """No later layer reads that tensor."""
        self.tensors.pop(name, None)


def walk(
    deployment: Deployment,
    inputs: Mapping[str, Array],
    checks: Checks,
    observers: Sequence[Observer],
    on_progress: Callable[[float], None],
    stop: str | None = None,
) -> dict[str, Array]:
    """Returns the model's outputs. Or it ends, with none, just before it would run the layer named `stop`."""
    network, tensors = deployment.model.network, dict(inputs)
    pairs = list(zip(network.layers, deployment.model.layers, strict=True))
    last_use = {name: index for index, (a, b) in enumerate(pairs) for name in (*a.inputs, *a.outputs, *b.reads)}
    dropped = defaultdict(list)
    for name in last_use.keys() - network.outputs:
        dropped[last_use[name]].append(name)
    for observer in observers:
        observer.start(inputs)
    for index, (original, layer) in enumerate(pairs):
        run = LayerRun(index, original, layer, ChainMap(tensors, network.constants), [], deployment.precision_of(layer))
        for observer in observers:
            observer.prepare(run)
        if layer.name == stop:
            return {}
        result = deployment.run_layer(layer, tensors, checks)
        tensors |= {name: result.arrays[name] for name in layer.outputs}
        for observer in observers:
            observer.see(run._replace(checks=result.report.checks))
        for name in dropped[index]:
            tensors.pop(name, None)
            for observer in observers:
                observer.forget(name)
        on_progress((index + 1) / len(pairs))
    return deployment.outputs_in(tensors)
