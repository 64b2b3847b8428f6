"""`Segment`: neighbouring layers of a model as one job. With no layer replaced, the whole model is one."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clgpu_ops.api.models.prepared import Prepared
from clgpu_ops.api.settings import limits_of
from clgpu_ops.checks.report import Report
from clgpu_ops.device.base import Device
from clgpu_ops.engine.job import Job, JobResult
from clgpu_ops.engine.settings import Checks, Speed
from clgpu_ops.graph.graph import Graph, Value
from clgpu_ops.graph.network import Layer
from clgpu_ops.graph.placement import add_layers
from clgpu_ops.tensors.arrays import Array


class LayerWork(NamedTuple):
    """What one layer cost in a run."""

    ms: float
    launches: int
    fused_into: str | None = None


class StageResult(NamedTuple):
    arrays: dict[str, Array]  # In the type in which the device stored them. Empty if a user's kernel gave none.
    report: Report
    work: dict[str, LayerWork]  # By the layer's name.
    printed: str = ""


class Segment:
    """Runs `layers` on tensors from the host, and brings back those in `wanted`.

    It is optimized and stays loaded, unless it has `checks`. Then each call has launches of its own, to be checked.
    """

    def __init__(
        self,
        model: Prepared,
        layers: Sequence[Layer],
        wanted: Collection[str],
        fp32: Collection[str],
        device: Device,
        speed: Speed,
        checks: Checks | None = None,
    ) -> None:
        self._network, options = model.network, model.options
        limits, insists = limits_of(device, options), options.get("mem") == "image"
        self.graph = Graph("model", limits, model.default, insists, by_step=not checks, optimize=not checks)
        values, self._owners = add_layers(self.graph, self._network, layers, model.orders, fp32)
        made = (name for layer in layers for call in layer.calls for name in call.outputs)
        self._outputs = {name: values[name] for name in made if name in wanted or name in self._network.bounds}
        for name, value in self._outputs.items():
            value.name = name
        self.graph.outputs = list(self._outputs.values())
        self.job = Job(self.graph, device, checks or Checks(), speed, self.graph.outputs, keep=False)

    def call(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        return self._named(self.job.call(self._inputs(tensors)))

    def run(self, tensors: Mapping[str, Array], **speed: Any) -> StageResult:
        self.graph.inputs.update(self._inputs(tensors))
        result = self.job.run(**speed)
        return StageResult(self._named(result.arrays), result.report, self._work(result) if self.graph.by_step else {})

    def _inputs(self, tensors: Mapping[str, Array]) -> dict[Value, Array]:
        return {value: np.asarray(tensors[str(value.name)], np.float32, order="C") for value in self.graph.inputs}

    def _named(self, arrays: Mapping[Value, Array]) -> dict[str, Array]:
        named = {name: arrays[value] for name, value in self._outputs.items()}
        self._network.check_bounds(named)
        return named

    def _work(self, result: JobResult) -> dict[str, LayerWork]:
        """A launch counts for the first layer whose work it does."""
        assert result.timed is not None
        launches = Counter(step.node for step in result.timed.executor.plan.steps if step.phase == "kernel")
        work, launched_by = dict[str, LayerWork](), dict[Value, str]()
        for index, (node, layer, step) in enumerate(
            zip(self.graph.nodes, self._owners, result.report.steps, strict=True)
        ):
            first, *others = *layer.folds, layer.name
            owner = launched_by[node.inputs[0]] if step["fused"] else first
            launched_by.update(dict.fromkeys(node.outputs, owner))
            work.update({name: LayerWork(0.0, 0, owner) for name in (first, *others) if name not in work})
            if not step["fused"]:
                work[first] = LayerWork(work[first].ms + step["ms"], work[first].launches + launches[index])
        return work
