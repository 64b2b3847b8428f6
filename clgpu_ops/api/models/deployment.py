"""`Deployment`: a prepared model on a device, with its kernels built and its weights uploaded once."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import asdict
from functools import cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from clgpu_ops.api.models.prepared import Prepared
from clgpu_ops.api.models.segment import Segment, StageResult
from clgpu_ops.api.settings import speed_of
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.device.base import Device
from clgpu_ops.engine.settings import Checks, Speed
from clgpu_ops.errors import KernelFault
from clgpu_ops.graph.network import Layer, needed_layers
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import Precision
from clgpu_ops.tuning.winners import Winners

if TYPE_CHECKING:
    from clgpu_ops.api.models.replacing import Replacement
    from clgpu_ops.api.runner import Runner
    from clgpu_ops.device.served import ServedDevice


class Stage(NamedTuple):
    """Built-in layers, or one that is replaced."""

    runs: "Segment | Replacement"
    layers: list[Layer]
    last_reads: list[str]  # The tensors that no later stage needs.


class Deployment:
    """The layers named `fp32` have that precision.

    With `winners` it uses those in place of the tuning file. One `for_tuning` adds to them, and shares no memory
    between tensors.
    """

    def __init__(
        self,
        model: Prepared,
        runner: "Runner",
        fp32: Collection[str],
        winners: Winners | None = None,
        for_tuning: bool = False,
    ) -> None:
        self.model, self.runner, self.keep_fp32 = model, runner, list(fp32)
        self.device: Device = runner._operator_device
        self._fp32, self._replacements = model.with_folded(fp32), dict[str, "Replacement"]()
        self._speed = speed_of(model.options)._replace(is_part=True, tune=for_tuning, pending=winners)
        network, replaced = model.network, model.replacements
        layers = needed_layers(model.layers, network.outputs, whole=replaced)
        # Each replaced layer is a group of its own.
        groups = [list(group) for _, group in groupby(layers, lambda each: each.name in replaced and each.name)]
        reads = [{name for layer in group for name in self.reads_of(layer)} for group in groups]
        readers = Counter([*network.outputs, *(name for names in reads for name in names)])
        self.stages: list[Stage] = []
        for group, names in zip(groups, reads, strict=True):
            readers.subtract(names)
            wanted = {name for layer in group for name in layer.outputs if readers[name]}
            is_own = group[0].name in replaced
            runs = self._replacement(group[0]) if is_own else self._segment(group, wanted, self._speed)
            self.stages.append(Stage(runs, group, [name for name in names if not readers[name]]))
        self.segments = [stage.runs for stage in self.stages if isinstance(stage.runs, Segment)]

    def reads_of(self, layer: Layer) -> tuple[str, ...]:
        return tuple(filter(None, layer.inputs)) if layer.name in self.model.replacements else layer.reads

    def precision_of(self, layer: Layer) -> Precision:
        is_wide = layer.name in self._fp32 or all(map(self.model.network.needs_fp32, layer.calls))
        return "fp32" if is_wide else self.model.default.precision

    def build(self, on_progress: Callable[[float], None] | None = None) -> None:
        show, share = on_progress or (lambda share: None), 1 / max(len(self.segments), 1)
        for done, segment in enumerate(self.segments):
            segment.job.build(partial(_show_part, show, done * share, share))

    def call(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs as the device stored them, with nothing timed. A fault of a user's kernel raises."""
        tensors = dict(inputs)
        for runs, layers, last_reads in self.stages:
            tensors |= (
                runs.call(tensors) if isinstance(runs, Segment) else _faultless(runs.run(tensors), layers[0]).arrays
            )
            for name in last_reads:
                tensors.pop(name, None)
        return self.outputs_in(tensors)

    def outputs_in(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        network = self.model.network
        return {
            name: network.constants[name] if name in network.constants else tensors[name] for name in network.outputs
        }

    def run_stages(
        self, tensors: dict[str, Array], speed: Speed, tolerance: Tolerance | None, tunes_replacements: bool
    ) -> Iterator[tuple[Stage, StageResult]]:
        """Runs and times each stage. `tensors` has the inputs at first, and a stage's own while its result is out."""
        count = sum(len(stage.layers) for stage in self.stages)
        done = 0.0
        for stage in self.stages:
            share = len(stage.layers) / count
            progress = partial(_show_part, speed.on_progress, done, share)
            own = {
                "repeat": speed.repeat,
                "tune": speed.tune,
                "tune_budget": speed.tune_budget * share,
                "on_progress": progress,
            }
            if not isinstance(stage.runs, Segment):
                own |= {"tune": speed.tune and tunes_replacements, **_as_options(tolerance)}
            yield stage, (result := stage.runs.run(tensors, **own))
            tensors |= result.arrays
            for name in stage.last_reads:
                tensors.pop(name, None)
            done += share

    def run_layer(self, layer: Layer, tensors: Mapping[str, Array], checks: Checks) -> StageResult:
        """One layer alone, as it runs in the model but for fusion, which changes no bit."""
        if layer.name in self.model.replacements:
            return _faultless(self._replacement(layer).run(tensors, **_as_options(checks.tolerance)), layer)
        return self._segment([layer], layer.outputs, Speed(no_tuned=True), checks).run(tensors)

    def run_builtin(self, layer: Layer, tensors: Mapping[str, Array], repeat: int | None) -> StageResult:
        """The built-in kernels of a layer that is replaced."""
        speed = self._speed._replace(tune=False, pending=None)
        return self._segment([layer], layer.outputs, speed).run(tensors, repeat=repeat)

    def _segment(
        self, layers: list[Layer], wanted: Collection[str], speed: Speed, checks: Checks | None = None
    ) -> Segment:
        return Segment(self.model, layers, wanted, self._fp32, self.device, speed, checks)

    @cached_property
    def _kernel_device(self) -> "ServedDevice":
        return self.runner._kernel_device(self.model.options)

    def _replacement(self, layer: Layer) -> "Replacement":
        from clgpu_ops.api.models.replacing import Replacement

        if layer.name not in self._replacements:
            self._replacements[layer.name] = Replacement(
                self.model, layer, self.precision_of(layer), self._kernel_device, self._speed.pending
            )
            self._replacements[layer.name].check_call()
        return self._replacements[layer.name]


def _as_options(tolerance: Tolerance | None) -> dict[str, Any]:
    """A tolerance as a replacement's options. Every run must give the same, since they are in its tuning key."""
    if tolerance is None:
        return {}
    return {name: value for name, value in asdict(tolerance).items() if value} or {"rtol": 0.0}


def _show_part(show: Callable[[float], None], start: float, length: float, share: float) -> None:
    """Shows the progress of one part of a longer job."""
    show(start + length * share)


def is_fault(check: Mapping[str, Any]) -> bool:
    """Whether a check of a replacement failed on more than its values, as for an overrun or an unwritten output."""
    return not check["ok"] and check["name"] != "reference"


def _faultless(result: StageResult, layer: Layer) -> StageResult:
    for check in filter(is_fault, result.report.checks):
        raise KernelFault(f"{layer.title}: {check['message']}")
    return result
