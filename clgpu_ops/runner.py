"""The Python API: plans, launches, times and checks operators."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clgpu_ops import verification
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.device.discovery import select
from clgpu_ops.device.driver import driver_errors
from clgpu_ops.errors import InputError
from clgpu_ops.execution import Execution
from clgpu_ops.job import Job, Link, Planner, Stage, Value
from clgpu_ops.ops.base import Operator
from clgpu_ops.options import Options, checked, require_a_check
from clgpu_ops.report import Json, Report, describe_tensor, record_repeats, record_speed, timed
from clgpu_ops.runtime.bandwidth import arithmetic_peak, copy_bandwidth
from clgpu_ops.runtime.limits import Limits
from clgpu_ops.runtime.queue import DeviceMemory, Queue
from clgpu_ops.tensors.dtypes import check_dtype
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import Shape, plural
from clgpu_ops.tensors.types import Tensor


@dataclass(frozen=True, eq=False)
class DeviceTensor:
    """A tensor that stays on a runner's device until nothing refers to it."""

    _runner: "Runner" = field(repr=False)
    _spec: Tensor
    _memory: DeviceMemory | None = field(repr=False)
    _order: Order | None = field(repr=False)

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._spec.dtype)

    def numpy(self) -> NDArray[Any]:
        return self._runner._download(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a DeviceTensor cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)


Input = ArrayLike | DeviceTensor


@dataclass(frozen=True)
class Result:
    """The outputs are `arrays`, or with `keep=True`, `tensors`."""

    arrays: tuple[NDArray[Any], ...]
    tensors: tuple[DeviceTensor, ...]
    report: Report

    @property
    def array(self) -> NDArray[Any]:
        """The first output, on the host."""
        return self.arrays[0] if self.arrays else self.tensors[0].numpy()

    @property
    def tensor(self) -> DeviceTensor:
        """The first output, on the device."""
        if not self.tensors:
            raise InputError("the output has left the device. Run with keep=True.")
        return self.tensors[0]


@dataclass(frozen=True)
class Hooks:
    """For the command line: the tuner's progress, and each step's output."""

    on_progress: Callable[[float], None] = lambda share: None
    on_step: Callable[[int, Operator, list[NDArray[Any]]], None] | None = None


class Runner:
    """One device, kept open with its built kernels. Calls from several threads take turns.

    `platform` and `device` are an index or part of a name, and `device` may be "gpu" or "cpu". They default to
    CLOPS_PLATFORM and CLOPS_DEVICE. Of the devices that match, a GPU comes first, then a working CPU device.
    """

    def __init__(self, *, platform: str | int | None = None, device: str | int | None = None) -> None:
        self._device = select(platform, device)
        with driver_errors():
            self._queue = Queue(self._device)
        self._lock = threading.RLock()

    def run(self, op: Operator, /, *inputs: Input, **options: Unpack[Options]) -> Result:
        """Run `op`. A failed check shows in `report.ok`; all else that goes wrong raises a `ClopsError`."""
        _require_operator(op).check_input_count(len(inputs))
        return self._run(inputs[0], [(op, inputs[1:], None)], options, Hooks(), is_chain=False)

    def chain(
        self, x: Input, /, *steps: Operator | tuple[Operator, *tuple[Input, ...]], **options: Unpack[Options]
    ) -> Result:
        """Run `steps` one after another on the device. A step with more inputs is a tuple, as `(Add(), b)`."""
        if not steps:
            raise InputError("a chain needs at least one step.")
        parts = [step if isinstance(step, tuple) and step else (step,) for step in steps]
        return self._run(
            x, [(_require_operator(part[0]), part[1:], None) for part in parts], options, Hooks(), is_chain=True
        )

    def upload(self, x: ArrayLike, /, **options: Unpack[Options]) -> DeviceTensor:
        """`x` on the device, under the options precision, format, order and mem."""
        array, options = _as_array(x), checked(options)
        planner = Planner(array, Operator.default_format, options, self._limits(options))
        planner.upload(array)
        job = planner.checked()
        return self._kept(job, self._execute(job, {**options, "keep": True}, self._report("upload", job), [], Hooks()))[
            0
        ]

    def _download(self, tensor: DeviceTensor) -> NDArray[Any]:
        planner = Planner(tensor._spec, Operator.default_format, {}, self._limits({}))
        planner.job.results = [tensor._spec]
        planner.download([tensor._spec])
        job = planner.checked()
        return self._execute(job, {}, self._report("download", job), [tensor], Hooks()).array(tensor._spec)

    def _limits(self, options: Options) -> Limits:
        max_image = options.get("max_image")
        return Limits(self._device, tuple(max_image) if max_image else None, options.get("max_work_group"))

    def _run(
        self,
        x: Input,
        steps: Sequence[tuple[Operator, Sequence[Input], Order | None]],
        options: Options,
        hooks: Hooks,
        is_chain: bool,
    ) -> Result:
        options = checked(options)
        require_a_check(options)
        if isinstance(x, DeviceTensor) and x._order:
            options.setdefault("order", x._order)
        resident: list[DeviceTensor] = []

        def value(each: Input) -> Value:
            if not isinstance(each, DeviceTensor):
                return _as_array(each)
            if each._runner is not self:
                raise InputError("that tensor is on another Runner. Pass its .numpy().")
            resident.append(each)
            return each._spec

        first, links = value(x), [Link(op, list(map(value, more)), order) for op, more, order in steps]
        keep, verify = bool(options.get("keep")), bool(options.get("verify"))
        planner = Planner(first, links[0].op.default_format, options, self._limits(options))
        planner.chain(first, links, every_step=verify or hooks.on_step is not None)
        if not keep or "expect" in options:
            planner.download(planner.job.results)
        job = planner.checked()
        expected, report = _expected(job, options), self._report("chain" if is_chain else links[0].op.name, job)
        execution = self._execute(job, options, report, resident, hooks)
        self._record(job, execution, options, report, is_chain)
        wider = [each for link in links for each in link.more if np.dtype(each.dtype) == np.float32]
        if wider and report.precision == "fp16" and "precision" not in options:
            report.notes.append(
                "the first input is fp16, so the others are rounded to it. --precision fp32 keeps them."
            )

        tolerance, elsewhere = Tolerance.given(options), {tensor._spec: tensor for tensor in resident}
        if verify:
            verification.verify(
                job, lambda s: elsewhere[s].numpy() if s in elsewhere else execution.array(s), tolerance, report
            )
        for spec, golden in zip(job.results, expected, strict=False):
            report.checks.append(verification.check("expect", execution.array(spec), golden, tolerance, spec))
        for number, stage in enumerate(job.stages if hooks.on_step else [], start=1):
            hooks.on_step(number, stage.op, list(map(execution.array, stage.outputs)))  # type: ignore[misc]
        if keep:
            return Result((), self._kept(job, execution), report)
        return Result(tuple(map(execution.array, job.results)), (), report)

    def _execute(
        self, job: Job, options: Options, report: Report, resident: list[DeviceTensor], hooks: Hooks
    ) -> Execution:
        memory = {tensor._spec: tensor._memory for tensor in resident if tensor._memory is not None}
        execution = Execution(job, self._queue, self._limits(options), options, report, memory, hooks.on_progress)
        with self._lock, driver_errors(), timed(report.timings_ms, "total"):
            execution.run(bool(options.get("keep")))
        return execution

    def _kept(self, job: Job, execution: Execution) -> tuple[DeviceTensor, ...]:
        return tuple(DeviceTensor(self, spec, execution.memory.get(job.owner(spec)), job.order) for spec in job.results)

    def _report(self, name: str, job: Job) -> Report:
        return Report(
            op=name,
            precision=job.results[0].precision,
            device=self._device.summary,
            inputs=[describe_tensor(spec) for spec in _outside_inputs(job)],
            outputs=[describe_tensor(spec) for spec in job.results],
            job=[_describe_op(stage) for stage in job.stages],
            warnings=list(job.warnings),
        )

    def _record(self, job: Job, execution: Execution, options: Options, report: Report, is_chain: bool) -> None:
        for stage, ms in zip(job.stages if is_chain else [], execution.stage_ms, strict=False):
            report.steps.append(
                {
                    "op": stage.op.name,
                    "order": stage.order,
                    "shape": list(stage.outputs[0].shape),
                    "ms": ms,
                    "fused": stage.fused,
                }
            )
        if not report.launches:
            return
        nbytes, samples = sum(spec.nbytes for spec in _outside_inputs(job) + job.results), execution.samples.tolist()
        record_speed(report, nbytes, samples, sum(stage.op.flops(stage.inputs, stage.outputs) for stage in job.stages))
        if options.get("repeat"):
            record_repeats(report, samples, self._copy_bandwidth, nbytes, self._device.cache_size)

    @cached_property
    def _copy_bandwidth(self) -> float | None:
        with self._lock, driver_errors():
            return copy_bandwidth(self._queue)

    @cached_property
    def _arithmetic_peak(self) -> float | None:
        with self._lock, driver_errors():
            return arithmetic_peak(self._queue)


def _require_operator(op: object) -> Operator:
    if not isinstance(op, Operator):
        raise TypeError(f"an operator such as Scale(scale=2) is needed, not {op!r}")
    return op


def _as_array(value: Any) -> NDArray[Any]:
    if isinstance(value, list | tuple) and any(isinstance(each, np.ndarray | DeviceTensor) for each in value):
        raise InputError("an input is a list of tensors. Pass each as an argument of its own.")
    if value is None or isinstance(value, Result | Operator):
        remedy = "Pass its .tensor or .array." if isinstance(value, Result) else "Leave it out."
        remedy = "Give each operator a step of its own." if isinstance(value, Operator) else remedy
        raise InputError(f"an input is {'None' if value is None else 'a ' + type(value).__name__}. {remedy}")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"the input is not an array of numbers: {error}") from error
    check_dtype(array.dtype, "the input")
    return array


def _outside_inputs(job: Job) -> list[Tensor]:
    return [spec for index, stage in enumerate(job.stages) for spec in stage.inputs[index > 0 :]]


def _describe_op(stage: Stage) -> Json:
    """The operator and the options that are not its defaults, as text."""
    defaults = asdict(type(stage.op)())
    return {
        "op": stage.op.name,
        **{key: str(value) for key, value in asdict(stage.op).items() if value != defaults[key]},
    }


def _expected(job: Job, options: Options) -> list[NDArray[Any]]:
    expect: Any = options.get("expect", ())
    arrays = [_as_array(each) for each in (expect if isinstance(expect, list | tuple) else [expect])]
    if "expect" in options and len(arrays) != len(job.results):
        raise InputError(
            f"--expect needs one tensor for each of {plural(len(job.results), 'output')}, not {len(arrays)}."
        )
    return arrays
