"""Runs a plan on a device, any number of times."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, tee
from typing import Any

import numpy as np

from clgpu_ops.checks.report import timed
from clgpu_ops.device.base import Copy, Device, Fill, Handle, LocalMemory, Pending, Program, Sampler, T, ready
from clgpu_ops.errors import BuildError, DeviceError, keyword
from clgpu_ops.plan.launch import Argument, Launch, scalar_bytes
from clgpu_ops.plan.limits import Limits
from clgpu_ops.plan.memory import (
    Content,
    Overrun,
    Resident,
    bits_of,
    garbage_for,
    memory_for,
    pattern_of,
    start_guard_check,
    write_guards,
)
from clgpu_ops.plan.pieces import Pieces, cut, flattened, piece_counts, summed
from clgpu_ops.plan.plan import Batch, Plan
from clgpu_ops.plan.sharing import Slot
from clgpu_ops.plan.sizing import LocalMemoryError, SizedLaunch, preferred_variants, size_launch
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.packing import pack
from clgpu_ops.tensors.shapes import ceil_div
from clgpu_ops.tensors.types import Tensor

Inputs = Mapping[Tensor, Array | Resident]


@dataclass
class Execution:
    """What one run of a plan gave."""

    downloads: dict[Tensor, Array] = field(default_factory=dict)  # Flat, in the device's layout.
    kept: dict[Tensor, Handle] = field(default_factory=dict)
    overruns: list[Overrun] = field(default_factory=list)
    step_ms: list[float] = field(default_factory=list)  # Device times.
    phase_ms: dict[str, float] = field(default_factory=dict)  # The host's times.
    generation: int = 0  # The device's, to which the handles in `kept` belong.


class Executor:
    """Holds a plan's memory and bound kernels. They are made at first use, and again if the device restarts."""

    def __init__(self, plan: Plan, device: Device, limits: Limits) -> None:
        self.plan, self.device, self.limits = plan, device, limits
        self.timeout = plan.timeout
        self.launches: dict[int, SizedLaunch] = {}  # By step. A tuned one may be put here before `build`.
        # Whether a kernel changes the copies that it is given, so that each timed launch needs fresh ones.
        self.renews_copies = any(each in step.launch.copies for step in plan.steps for each in step.launch.outputs)
        self._memory: dict[Tensor, Handle] = {}
        self._shared: dict[Slot, Handle] = {}
        self._commands: list[Any] | None = None  # Those of the whole plan, for `call`.
        self._kernels: dict[SizedLaunch, Handle] = {}
        self._generation = device.generation

    def build(self) -> None:
        """Builds and sizes the default variant of each step that has no launch yet."""
        choices = {index: tee(variants) for index, variants in self._choices().items()}
        self.device.start_builds(first.program for ahead, _ in choices.values() for first in islice(ahead, 1))
        for index, (_, variants) in choices.items():
            self.launches[index] = self._default(self.plan.steps[index].launch, variants)

    def default_programs(self) -> list[Program]:
        """The programs that `build` is likely to need."""
        return list(dict.fromkeys(first.program for each in self._choices().values() for first in islice(each, 1)))

    def _choices(self) -> dict[int, Iterator[Launch]]:
        """For each step that has no launch yet, the variants that may be its default, best first."""
        steps = ((index, step) for index, step in enumerate(self.plan.steps) if index not in self.launches)
        return {index: preferred_variants(step.launch, self.limits) for index, step in steps}

    def _default(self, launch: Launch, variants: Iterator[Launch]) -> SizedLaunch:
        """Only the built kernel tells whether it fits in local memory, and can have a fixed work-group."""
        refusal = DeviceError(f"no variant of {launch.label} can run on {self.device.info.name}.")
        for variant in variants:
            try:
                return self.size(variant)
            except LocalMemoryError as error:
                refusal = error
            except DeviceError:
                if variant.sizing != "fixed":
                    raise
        raise refusal

    def size(self, launch: Launch) -> SizedLaunch:
        """Builds this very variant, and settles its sizes."""
        try:
            kernel = self.device.build(launch.program).kernels[launch.entry]
        except BuildError as error:
            lines = str(error).splitlines()
            cause = next((line for line in lines if "error" in line), lines[0]).strip()
            remedy = f"Update its driver or choose another {keyword('device')}."
            raise DeviceError(f"{self.device.info.name} cannot build {launch.entry}.cl: {cause}. {remedy}") from error
        return size_launch(launch, kernel, self.limits)

    def run(self, inputs: Inputs) -> Execution:
        return self.start(inputs)()

    def start(
        self, inputs: Inputs, *, fill: Content = "poison", padding: float = 0, like: Execution | None = None
    ) -> Pending[Execution]:
        """Runs the whole plan. `fill` takes the place of poison, and `padding` fills the inputs' unused lanes.

        `like` is an earlier run that this one should repeat, and saves transfers: the inputs and guards on the device
        stay as they are, and a download that has not changed is that run's very array.
        """
        result = Execution(generation=self.device.generation)
        launched: list[tuple[Pending[list[float]], list[int]]] = []  # Each batch's times, and its kernels' places.
        guard_checks: list[Pending[list[Overrun]]] = []
        downloads: dict[Tensor, Pending[Array]] = {}
        for batch in self._start_run():
            in_place = set(self._memory) if like else set()
            self._supply(batch, inputs, padding, in_place, result.phase_ms)
            commands, positions = self._fill_new_tensors(batch, inputs, fill), []
            for index in batch.steps:
                commands += self.prepare(self.launches[index], in_place)
                positions.append(len(commands) - 1)
            launched.append((self.start_launch(commands), positions))
            guard_checks += [self.start_guard_checks(self.launches[index].launch) for index in batch.steps]
            for tensor in batch.last_used:
                if tensor in self.plan.downloads:
                    downloads[tensor] = self._start_download(tensor, like, result.phase_ms)
                self._release(tensor, result)

        def finish() -> Execution:
            for pending, positions in launched:
                result.step_ms += map(pending().__getitem__, positions)
            result.overruns = [each for check in guard_checks for each in check()]
            with timed(result.phase_ms, "download"):
                result.downloads = {tensor: download() for tensor, download in downloads.items()}
            return result

        return finish

    def ahead(self, start: Callable[[], Pending[T]]) -> Pending[T]:
        """Work whose result may not be wanted. A remote device starts it now, to save a trip; another, when asked."""
        return start() if self.device.info.remote else lambda: start()()

    def call(self, inputs: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
        """The downloads of a reusable plan with plain inputs, as quickly as can be: nothing is timed or checked."""
        if self._commands is None or self._generation != self.device.generation:
            steps = [index for batch in self._start_run() for index in batch.steps]
            self._commands = flattened([command for index in steps for command in self.prepare(self.launches[index])])
        writes = [(self.memory(tensor), array) for tensor, array in inputs.items()]
        reads = [(self.memory(tensor), tensor.nbytes) for tensor in self.plan.downloads]
        arrays = self.device.run(writes, self._commands, reads)
        return {tensor: array.view(tensor.dtype) for tensor, array in zip(self.plan.downloads, arrays, strict=True)}

    def walk(self, inputs: Inputs) -> Iterator[int]:
        """Runs the plan step by step, and yields each step's index just before it, for the timer and the tuner."""
        for batch in self._start_run():
            self._supply(batch, inputs, 0, (), {})
            launched = self.start_launch(self._fill_new_tensors(batch, inputs, "poison"))
            for index in batch.steps:
                yield index
                launched = self.start_launch(self.prepare(self.launches[index]))
            launched()
            for tensor in () if self.plan.reusable else batch.last_used:
                self._forget(tensor)

    def prepare(self, sized: SizedLaunch, have_guards: Collection[Tensor] = ()) -> list[Any]:
        """Writes a launch's guards, and returns its commands: its copies, and last its bound kernel."""
        launch = sized.launch
        for tensor, array in launch.constants.items():
            if tensor not in self._memory:
                self._memory[tensor] = self._upload_constant(tensor, array)
        for tensor, name in launch.guarded.items():
            if tensor not in have_guards:
                write_guards(self.device, self.memory(tensor), tensor, name)
        if sized not in self._kernels:
            self._kernels[sized] = self._bind(sized)
        copies = [Copy(self.memory(target), self.memory(source)) for target, source in launch.copies.items()]
        return [*copies, self._kernels[sized]]

    def _bind(self, sized: SizedLaunch) -> Handle | Pieces:
        launch, total, local = sized
        program, arguments = self.device.build(launch.program).handle, list(map(self._argument, launch.arguments))
        bind = partial(self.device.bind, program, launch.entry, arguments)
        if launch.pieces == 1:
            return bind(total, local)
        return Pieces([bind(size, local, offset) for size, offset in cut(sized)])

    def launch(self, commands: Sequence[Any]) -> list[float]:
        return self.start_launch(commands)()

    def start_launch(self, commands: Sequence[Any]) -> Pending[list[float]]:
        if not (commands or self.device.info.remote):  # There even an empty one tells that the uploads have arrived.
            return ready([])
        times = self.device.start_launch(flattened(commands), self.timeout)
        counts = piece_counts(commands)  # The result must not hold the commands, which keep their memory alive.
        return lambda: summed(counts, times())

    def memory(self, tensor: Tensor) -> Handle:
        if tensor not in self._memory:
            self._memory[tensor] = self._allocate(tensor)
        return self._memory[tensor]

    def _allocate(self, tensor: Tensor) -> Handle:
        if tensor in self.plan.constants:
            with np.errstate(over="ignore"):
                values = self.plan.constants[tensor].astype(tensor.dtype, copy=False)
            return self._upload_constant(tensor, pack(values, tensor))
        if (slot := self.plan.slots.get(tensor)) is None:
            return self.device.allocate(memory_for(tensor))
        if slot not in self._shared:
            self._shared[slot] = self.device.allocate(slot.memory)
        return self._shared[slot]

    def _upload_constant(self, tensor: Tensor, array: Array) -> Handle:
        self.device.write_constant(handle := self.device.allocate(memory_for(tensor)), array)
        return handle

    def fill(self, tensor: Tensor, value: float | None = None) -> Fill:
        """The command that fills a tensor with a value, or with poison."""
        dtype = tensor.stored_dtype
        return Fill(self.memory(tensor), np.dtype(dtype).itemsize, bits_of(value, dtype))

    def starting_values(self, tensor: Tensor, fill: Content) -> Array:
        """What a tensor that is no input holds as a run with this `fill` begins. One value stands for all."""
        place = [each for batch in self.plan.batches for each in batch.first_used].index(tensor)
        pattern = pattern_of(fill, tensor.stored_dtype, seed=place)
        count = tensor.nbytes // pattern.itemsize
        return pattern if pattern.size == 1 else np.tile(pattern, ceil_div(count, pattern.size))[:count]

    def read(self, tensor: Tensor) -> Array:
        return self.device.read(self.memory(tensor), tensor.nbytes).view(tensor.stored_dtype)

    def start_guard_checks(self, launch: Launch) -> Pending[list[Overrun]]:
        checks = [
            start_guard_check(self.device, self.memory(each), each, name) for each, name in launch.guarded.items()
        ]
        return lambda: [overrun for check in checks if (overrun := check())]

    def start_input_checks(self) -> Pending[list[str]]:
        """The names of the inputs that the last run of a reusable plan wrote to, though they are not outputs."""
        launches = [each.launch for each in self.launches.values()]
        sums = [
            (launch.names[copy], self._start_checksum(copy), self._start_checksum(source))
            for launch in launches
            for copy, source in launch.copies.items()
            if copy not in launch.outputs
        ]
        return lambda: [name for name, after, before in sums if after() != before()]

    def _start_checksum(self, tensor: Tensor) -> Pending[int]:
        return self.device.start_checksum(self._memory[tensor], tensor.nbytes)

    def _argument(self, argument: Argument) -> Any:
        if isinstance(argument, Tensor):
            return self.memory(argument)
        return argument if isinstance(argument, bytes | LocalMemory | Sampler) else scalar_bytes(argument)

    def _start_run(self) -> list[Batch]:
        """Drops the handles that the next run cannot use, and builds what is missing."""
        if self._generation != self.device.generation or not self.plan.reusable:
            self._memory, self._shared, self._kernels, self._generation = {}, {}, {}, self.device.generation
        self._commands = None
        self.build()
        return self.plan.batches

    def _supply(
        self, batch: Batch, inputs: Inputs, padding: float, in_place: Collection[Tensor], phase_ms: dict[str, float]
    ) -> None:
        """Puts a batch's inputs on the device."""
        for tensor in filter(inputs.__contains__, batch.first_used):
            source = inputs[tensor]
            if not isinstance(source, Resident):
                if tensor not in in_place:
                    self._upload(tensor, source, padding, phase_ms)
            elif (handle := source.handle_on(self.device)) is not self._memory.get(tensor):
                self._forget(tensor)
                self._memory[tensor] = handle

    def _fill_new_tensors(self, batch: Batch, inputs: Inputs, fill: Content) -> list[Any]:
        """Fills a batch's other new tensors, or returns the commands that do."""
        commands = []
        copied = {tensor for index in batch.steps for tensor in self.launches[index].launch.copies}
        for tensor in batch.first_used if self.plan.poisoned else ():
            if tensor in inputs or tensor in copied or tensor in self.plan.constants:
                continue
            if fill == "poison":
                commands.append(self.fill(tensor))
            elif (values := self.starting_values(tensor, fill)).size == 1:
                commands.append(self.fill(tensor, values.item()))
            else:
                self.device.write(self.memory(tensor), values)
        return commands

    def _upload(self, tensor: Tensor, array: Array, padding: float, phase_ms: dict[str, float]) -> None:
        if tensor.has_texels or tensor.widened:
            with timed(phase_ms, "pack"):
                array = pack(array.astype(tensor.stored_dtype, copy=False), tensor, garbage_for(tensor, padding))
        with timed(phase_ms, "upload"):
            if tensor in self._memory:
                self.device.write(self._memory[tensor], array)
            else:
                borrow = not self.plan.reusable and tensor not in self.plan.kept
                self._memory[tensor] = self.device.upload(memory_for(tensor), array, borrow)

    def _start_download(self, tensor: Tensor, like: Execution | None, phase_ms: dict[str, float]) -> Pending[Array]:
        if like:
            return self.device.start_reread(self.memory(tensor), like.downloads[tensor])
        borrow = not (self.plan.reusable or tensor in self.plan.kept or tensor in self.plan.inputs)
        with timed(phase_ms, "download"):
            data = self.device.start_read(self.memory(tensor), tensor.nbytes, borrow=borrow)
        return lambda: data().view(tensor.stored_dtype)

    def _release(self, tensor: Tensor, result: Execution) -> None:
        """Hands over or frees a tensor that no later step uses."""
        plan = self.plan
        if tensor in plan.kept:
            result.kept[tensor] = self._memory[tensor]
        if tensor in plan.kept or not plan.reusable:
            self._forget(tensor)

    def _forget(self, tensor: Tensor) -> None:
        """Drops a tensor's memory. Bound kernels would keep it alive, so they go too."""
        if self._memory.pop(tensor, None) is not None:
            self._kernels.clear()
