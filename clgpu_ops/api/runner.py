"""`Runner`: makes a graph of each call, and has the engine run it."""

import os
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from clgpu_ops.api.options import Options, checked, require_a_check
from clgpu_ops.api.results import DeviceTensor, Result, as_array
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.device.base import Device, DeviceInfo
from clgpu_ops.engine.job import Job
from clgpu_ops.engine.settings import Checks, Expectation, Speed
from clgpu_ops.errors import ClopsError, InputError, keyword
from clgpu_ops.graph.graph import Graph
from clgpu_ops.ops.base import Operator
from clgpu_ops.plan.limits import Limits
from clgpu_ops.plan.memory import Resident
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import default_precision
from clgpu_ops.tensors.layout import DTYPES, LAYOUTS, PLAIN, Order, Storage
from clgpu_ops.tensors.shapes import plural
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tuning import ceilings
from clgpu_ops.tuning.baseline import DEFAULT_REPEAT, DEFAULT_SLOWDOWN, Baseline

Input = ArrayLike | DeviceTensor
# An operator, or a tuple of one, its further inputs, and perhaps {"order": ...}.
ChainStep = Operator | tuple[Operator, *tuple[Input | Mapping[str, Order | None], ...]]


class Runner:
    """One device, kept open with its built kernels. Calls from several threads take turns.

    `platform` and `device` are an index or part of a name, and `device` may be "gpu" or "cpu". They default to
    CLOPS_PLATFORM and CLOPS_DEVICE. Of the devices that match, a GPU comes first, then a working CPU device.
    A user's kernel always runs in a child process. With `isolate`, operators and uploads go there too.
    """

    def __init__(
        self, *, platform: str | int | None = None, device: str | int | None = None, isolate: bool = False
    ) -> None:
        self._choice = [
            os.environ.get(variable, "") if given is None else str(given)
            for given, variable in ((platform, "CLOPS_PLATFORM"), (device, "CLOPS_DEVICE"))
        ]
        self._lock = threading.RLock()
        self._home: Device
        if isolate:
            self._home = self._child
        else:
            from clgpu_ops.device.local import LocalDevice

            self._home = LocalDevice(*self._choice)

    @cached_property
    def _child(self) -> Device:
        from clgpu_ops.device.child import ChildDevice

        return ChildDevice(self._choice[0], self._choice[1])

    @property
    def device(self) -> DeviceInfo:
        """The device's names and limits."""
        with self._lock:
            return self._home.info

    def copy_bandwidth(self) -> float | None:
        """The ceiling for a kernel that is bound by memory, in GB/s read plus written. It is measured once."""
        with self._lock:
            return ceilings.copy_bandwidth(self._home)

    def arithmetic_peak(self) -> float | None:
        """The ceiling for a kernel that is bound by arithmetic, in GFLOP/s. It is measured once."""
        with self._lock:
            return ceilings.arithmetic_peak(self._home)

    def run(self, op: Operator, /, *inputs: Input, **options: Unpack[Options]) -> Result:
        """Runs `op`. A failed check shows in `report.ok`; all else that goes wrong raises a `ClopsError`."""
        _require_operator(op).check_input_count(len(inputs))
        return self._run_steps(op.name, inputs[0], [(op, inputs[1:], None)], checked(options))

    def chain(self, x: Input, /, *steps: ChainStep, **options: Unpack[Options]) -> Result:
        """Runs `steps` one after another on the device. A step with more inputs is a tuple, as `(Add(), b)`."""
        if not steps:
            raise InputError("a chain needs at least one step.")
        return self._run_steps("chain", x, list(map(_split_step, steps)), checked(options))

    def upload(self, x: ArrayLike, /, **options: Unpack[Options]) -> DeviceTensor:
        """`x` on the device, under the options precision, format, order and mem."""
        array, options = as_array(x), checked(options)
        with self._lock:
            graph = self._new_graph("upload", array, Operator.default_format, options)
            graph.outputs = [value := graph.add_input(array, options.get("order"))]
            value.type = graph.place(value.type, "input")
            return self._execute(graph, self._home, Checks(), Speed(), keep=True).tensor

    def _download(self, resident: Resident) -> Array:
        with self._lock:
            graph = self._new_graph("download", resident, Operator.default_format, {})
            graph.outputs = [graph.add_input(resident)]
            return self._execute(graph, resident.device, Checks(), Speed(), keep=False).array

    def _run_steps(
        self, name: str, x: Input, steps: Sequence[tuple[Operator, Sequence[Input], Any]], options: Options
    ) -> Result:
        require_a_check(options, "verify", "expect")
        with self._lock:
            graph = self._new_graph(name, first := self._operand(x), steps[0][0].default_format, options)
            graph.by_step = name == "chain"
            order = options.get("order") or (x._order if isinstance(x, DeviceTensor) else None)
            graph.outputs = [graph.add_input(first, order)]
            for number, (op, more, order) in enumerate(steps, start=1):
                try:
                    if number < len(steps) and op.output_count > 1:
                        raise InputError("it has several outputs, so it can only be the last step.")
                    op.check_input_count(1 + len(more))
                    others = [graph.add_input(self._operand(each)) for each in more]
                    graph.outputs = graph.add(op, [graph.outputs[0], *others], order)
                except ClopsError as error:
                    raise error if len(steps) == 1 else type(error)(f"step {number} ({op.name}): {error}") from None

            # Operators follow their inputs into the child, so that nothing is copied.
            residents = [data for data in graph.inputs.values() if isinstance(data, Resident)]
            device = next((each.device for each in residents if each.device is not self._home), self._home)
            checks = Checks(options.get("verify", False), _expectations(graph, options), Tolerance.given(options))
            result = self._execute(
                graph, device, checks, speed_of(options), options.get("keep", False), options.get("on_step")
            )
        rounded = any(_dtype(data) == np.float32 for data in list(graph.inputs.values())[1:])
        if rounded and result.report.precision == "fp16" and "precision" not in options:
            note = f"the first input is fp16, so the others are rounded to it. {keyword(precision='fp32')} keeps them."
            result.report.notes.append(note)
        return result

    def _data(self, x: Any) -> Array | Resident:
        if not isinstance(x, DeviceTensor):
            return as_array(x)
        if x._download != self._download:
            raise InputError("that tensor is on another Runner. Pass its .numpy().")
        return x._resident

    def _operand(self, x: Input) -> Array | Resident:
        """An operator's input. A device tensor that no built-in kernel can read, such as integers, is fetched."""
        data = self._data(x)
        return data.to_array() if isinstance(data, Resident) and not data.tensor.converts_to(TensorType(())) else data

    def _new_graph(self, name: str, first: Array | Resident, layout: str, options: Options) -> Graph:
        """The first input sets the default precision, and if it is on the device, the default format."""
        if isinstance(first, Resident) and first.tensor.format in LAYOUTS:
            layout = first.tensor.format
        layout, precision = (
            options.get("format") or layout,
            options.get("precision") or default_precision(_dtype(first)),
        )
        mem: Storage = "buffer" if layout == PLAIN or options.get("mem") == "buffer" else "image"
        limits = Limits(self._home.info, options.get("max_image"), options.get("max_work_group"))
        return Graph(
            name, limits, TensorType((), "nchw", layout, DTYPES[precision], mem), options.get("mem") == "image"
        )

    def _execute(
        self, graph: Graph, device: Device, checks: Checks, speed: Speed, keep: bool, on_step: Any = None
    ) -> Result:
        read = [value for node in graph.nodes for value in node.outputs] if on_step else [] if keep else graph.outputs
        report, arrays, kept, printed = Job(graph, device, checks, speed, read, keep).run()
        for number, node in enumerate(graph.nodes if on_step else [], start=1):
            on_step(number, node.op, [arrays[value] for value in node.outputs])
        tensors = tuple(DeviceTensor(kept[value], value.stated_order, self._download) for value in kept)
        return Result(() if keep else tuple(arrays[value] for value in graph.outputs), tensors, report, printed)


def speed_of(options: Mapping[str, Any]) -> Speed:
    speed = Speed(**{name: options[name] for name in Speed._fields if name in options and name != "baseline"})
    if "baseline" not in options:
        return speed
    baseline = Baseline.read(os.fspath(options["baseline"]), options.get("max_slowdown", DEFAULT_SLOWDOWN))
    return speed._replace(baseline=baseline, repeat=speed.repeat or DEFAULT_REPEAT)


def _dtype(data: Array | Resident) -> np.dtype[Any]:
    return np.dtype(data.tensor.dtype) if isinstance(data, Resident) else data.dtype


def _require_operator(op: object) -> Operator:
    if not isinstance(op, Operator):
        raise TypeError(f"an operator such as Scale(scale=2) is needed, not {op!r}")
    return op


def _split_step(step: Any) -> tuple[Operator, Sequence[Input], Order | None]:
    op, *more = step if isinstance(step, tuple) and step else (step,)
    own = more.pop() if more and isinstance(more[-1], Mapping) else {}
    if own.keys() - {"order"}:
        raise InputError(f"a step may have its own {keyword('order')}; every other option belongs to the chain.")
    return _require_operator(op), more, checked(own).get("order")


def _expectations(graph: Graph, options: Options) -> list[Expectation]:
    expect: Any = options.get("expect", ())
    arrays = [as_array(each) for each in (expect if isinstance(expect, list | tuple) else [expect])]
    if "expect" in options and len(arrays) != len(graph.outputs):
        outputs = plural(len(graph.outputs), "output")
        raise InputError(f"{keyword('expect')} needs one tensor for each of {outputs}, not {len(arrays)}.")
    return [Expectation("expect", *pair) for pair in zip(graph.outputs, arrays, strict=False)]
