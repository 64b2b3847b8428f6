"""Plans a run from shapes alone, so that every refusal comes before any data moves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clgpu_ops.errors import ClopsError, InputError
from clgpu_ops.ops import elementwise
from clgpu_ops.ops.base import Operator
from clgpu_ops.options import Options
from clgpu_ops.runtime.limits import Limits
from clgpu_ops.tensors.dtypes import default_precision, upload_precision
from clgpu_ops.tensors.launch import Launch, convert, reshape
from clgpu_ops.tensors.layout import DTYPES, FORMATS, PLAIN, Order
from clgpu_ops.tensors.shapes import check_shape
from clgpu_ops.tensors.types import Tensor, TensorType

# An array on the host, or a tensor on the device.
Value = NDArray[Any] | Tensor


class Link(NamedTuple):
    """One step of a chain: an operator, its inputs after the first, and its own axis order if it has one."""

    op: Operator
    more: Sequence[Value] = ()
    order: Order | None = None


class Step(NamedTuple):
    phase: Literal["pack", "kernel", "unpack"]
    launch: Launch
    stage: int


@dataclass
class Stage:
    """An operator in a job. `given` are its inputs as they came, and `inputs` as its kernels read them."""

    op: Operator
    order: Order
    given: list[Value]
    inputs: list[Tensor]
    outputs: list[Tensor]
    fused: bool = False  # Whether an earlier stage's launch does its work.


@dataclass
class Job:
    stages: list[Stage] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)
    # Plain buffers: the array that each is filled from, and the one that each tensor is read back through.
    uploads: dict[Tensor, NDArray[Any]] = field(default_factory=dict)
    downloads: dict[Tensor, Tensor] = field(default_factory=dict)
    # Specs that name the bytes of another.
    aliases: dict[Tensor, Tensor] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # The axis order of the latest tensor, once the user has stated one. Until then each operator takes its default.
    order: Order | None = None

    def owner(self, spec: Tensor) -> Tensor:
        return self.aliases.get(spec, spec)

    def schedule(self) -> Iterator[tuple[Step, list[Tensor], list[Tensor]]]:
        """Each step, with the tensors that it uses, and those that no later step does."""
        uses = [list(dict.fromkeys(map(self.owner, step.launch.tensors.values()))) for step in self.steps]
        last = {spec: index for index, specs in enumerate(uses) for spec in specs}
        for index, (step, specs) in enumerate(zip(self.steps, uses, strict=True)):
            yield step, specs, [spec for spec in specs if last[spec] == index]

    def peak_device_bytes(self) -> int:
        peak, live = 0, set[Tensor]()
        for _, used, ended in self.schedule():
            live |= set(used)
            peak = max(peak, sum(spec.nbytes for spec in live))
            live -= set(ended) - set(self.results)
        return peak

    def host_bytes(self, verify: bool) -> int:
        """The host memory that the job has yet to take: converted inputs, outputs, and NumPy's reference."""
        copied = [spec for spec, a in self.uploads.items() if a.dtype != spec.dtype or not a.flags.c_contiguous]
        reference = sum(spec.size for stage in self.stages for spec in stage.inputs + stage.outputs) if verify else 0
        return sum(spec.nbytes for spec in [*copied, *self.downloads.values()]) + 8 * reference


class Planner:
    def __init__(self, first: Value, default_format: str, options: Options, limits: Limits) -> None:
        self.job, self._options, self._limits = Job(order=options.get("order")), options, limits
        if isinstance(first, Tensor):
            precision = first.precision
            default_format = first.format if first.format in FORMATS and first.format != PLAIN else default_format
        else:
            precision = default_precision(first.dtype)
        layout = options.get("format") or default_format
        mem: Any = "buffer" if layout == PLAIN or options.get("mem") == "buffer" else "image"
        self._template = TensorType((), "nchw", layout, DTYPES[options.get("precision") or precision], mem)
        # Elementwise work that has no launch yet, since the next operator may join it: stage, input, steps, output.
        self._pending: tuple[int, Tensor, list[elementwise.Function], Tensor] | None = None

    def upload(self, array: NDArray[Any]) -> None:
        self.job.results = [self._operand(array, self._spec(array, self.job.order or "nchw"))]

    def chain(self, first: Value, links: Sequence[Link], every_step: bool) -> None:
        """With `every_step`, each step's output is made, and read back."""
        value = first
        for number, link in enumerate(links, start=1):
            try:
                if number < len(links) and link.op.output_count > 1:
                    raise InputError("it has several outputs, so it can only be the last step.")
                outputs = self._stage(value, link, fuse=not (every_step or self._options.get("no_fuse")))
            except ClopsError as error:
                raise error if len(links) == 1 else type(error)(f"step {number} ({link.op.name}): {error}") from None
            if every_step:
                self.download(outputs)
            value, self.job.results = outputs[0], outputs
        self._flush()

    def download(self, specs: Sequence[Tensor]) -> None:
        self._flush()
        for spec in specs:
            if spec.size and spec not in self.job.downloads:
                plain = self.job.downloads[spec] = spec if spec.format == PLAIN else spec.as_plain().new()
                self._add("unpack", [convert(spec, plain)] if plain is not spec else [])

    def checked(self) -> Job:
        job = self.job
        for step in job.steps:
            for spec in step.launch.tensors.values():
                self._limits.check_object(spec, "intermediate tensor")
        self._limits.check_memory(job.peak_device_bytes(), job.host_bytes(bool(self._options.get("verify"))))
        job.warnings = list(dict.fromkeys(job.warnings))
        return job

    def _spec(self, value: Value, order: Order) -> TensorType:
        check_shape(value.shape)
        return replace(self._template, shape=value.shape, order=order)

    def _place(self, spec: TensorType, role: str) -> TensorType:
        insist = self._options.get("mem") == "image"
        placed = self._limits.place(spec, role, insist=insist, warnings=self.job.warnings)
        self._limits.check_object(placed, role)
        return placed

    def _add(self, phase: Any, launches: Sequence[Launch], stage: int | None = None) -> None:
        index = len(self.job.stages) - 1 if stage is None else stage
        self.job.steps += [Step(phase, launch, index) for launch in launches]

    def _operand(self, value: Value, wanted: TensorType) -> Tensor:
        """Brings `value` to the device, laid out as `wanted`."""
        spec = self._place(wanted, "input").new()
        if not spec.size:
            return spec
        if isinstance(value, np.ndarray):
            plain = replace(spec.as_plain(), dtype=DTYPES[upload_precision(value.dtype, spec.precision)]).new()
            self._limits.check_object(plain, "input")
            self.job.uploads[plain], value = value, plain
        if value.same_bytes(spec):
            self.job.aliases[spec] = self.job.owner(value)
        else:
            self._add("pack", [reshape(value, spec)])
        return spec

    def _stage(self, first: Value, link: Link, fuse: bool) -> list[Tensor]:
        given = [first, *link.more]
        link.op.check_input_count(len(given))
        order = link.order or self.job.order or link.op.default_order
        natural = [self._spec(value, order) for value in given]
        op = link.op.resolved(natural)
        if link.order or self.job.order:
            self.job.order = op.output_order(natural[0])
        wanted = op.operand_types(natural)
        results = op.output_types(wanted)
        is_elementwise = isinstance(op, elementwise.Elementwise)
        joins = bool(fuse and self._pending and is_elementwise)
        joins = joins and isinstance(first, Tensor) and (first.order, first.shape) == (order, results[0].shape)
        if not joins:
            self._flush()
        stage = Stage(op, order, given, [], [], joins)
        self.job.stages.append(stage)
        stage.inputs = [self._operand(value, spec) for value, spec in zip(given, wanted, strict=True)]
        stage.outputs = [self._place(spec, "output").new() for spec in results]
        if not any(spec.size for spec in stage.outputs):
            return stage.outputs
        if not isinstance(op, elementwise.Elementwise):
            self._add("kernel", op.launches(stage.inputs, stage.outputs))
            return stage.outputs
        index, x, steps = self._pending[:3] if self._pending else (len(self.job.stages) - 1, stage.inputs[0], [])
        stored = [*steps[:-1], *(step._replace(stored=True) for step in steps[-1:])]
        self._pending = index, x, stored + op.functions(stage.inputs[1:]), stage.outputs[0]
        return stage.outputs

    def _flush(self) -> None:
        if self._pending:
            (index, x, steps, out), self._pending = self._pending, None
            names = [stage.op.name for i, stage in enumerate(self.job.stages[index:]) if not i or stage.fused]
            self._add("kernel", elementwise.apply_functions(x, steps, out, "+".join(names)), index)
