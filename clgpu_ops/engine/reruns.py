"""Runs a plan again with one thing changed, to learn which output elements depend on that thing.

A kernel with float atomics or a race gives other bits each time whatever is changed. So a difference counts only
once repeated runs, with and without the change, keep it up.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from clgpu_ops.device.base import Pending
from clgpu_ops.errors import KernelFault
from clgpu_ops.graph.graph import Value
from clgpu_ops.plan.executor import Execution, Executor, Inputs
from clgpu_ops.plan.memory import Content, Resident, is_poison
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.types import Tensor

ByValue = dict[Value, Array]

# Runs of each kind. An element that flips like a coin keeps up a difference for so long once in 30,000 times.
_LEAST_RUNS = 8


class Change(NamedTuple):
    """How a run differs from the usual one."""

    fill: Content = "poison"  # What the outputs start as.
    padding: float = 0  # What the inputs' unused lanes hold.


class _Range:
    """The least and greatest result of each element over several runs, with its bits read as an integer."""

    def __init__(self) -> None:
        self.runs = 0
        self._low: ByValue = {}
        self._high: ByValue = {}

    def add(self, outputs: ByValue) -> None:
        for value, array in outputs.items():
            bits = _bits(array)
            self._low[value] = np.minimum(self._low[value], bits) if self.runs else bits
            self._high[value] = np.maximum(self._high[value], bits) if self.runs else bits
        self.runs += 1

    def is_apart_from(self, other: "_Range", value: Value) -> Array:
        return np.asarray((self._high[value] < other._low[value]) | (other._high[value] < self._low[value]))

    def varying(self) -> ByValue:
        return _nonempty({value: low != self._high[value] for value, low in self._low.items() if self.runs > 1})


class Reruns:
    """Further runs of a job, whose outputs are in `tensors`. All arrays are flat, in the device's layout."""

    def __init__(self, executor: Executor, inputs: Inputs, tensors: Mapping[Value, Tensor], first: Execution) -> None:
        self._executor, self._inputs, self._tensors = executor, inputs, tensors
        self.first = {value: first.downloads[tensor] for value, tensor in tensors.items()}
        self.overruns, self._execution = first.overruns, first
        self._usual = _Range()
        self._usual.add(self.first)
        self._padding = 0.0  # What the inputs on the device hold.
        self._done_ahead: dict[Change, ByValue | KernelFault] = {}

    def filled(self) -> list[Value]:
        """The outputs that have no starting value of their own."""
        copies = {tensor for step in self._executor.plan.steps for tensor in step.launch.copies}
        return [value for value, tensor in self._tensors.items() if tensor not in copies]

    def readable(self) -> list[Value]:
        """Those of them that a kernel can read."""
        write_only = {tensor for step in self._executor.plan.steps for tensor in step.launch.write_only}
        return [value for value in self.filled() if self._tensors[value] not in write_only]

    def run(self, change: Change, upload: bool = False) -> ByValue:
        """The outputs of one more run. The inputs are sent again only if they change, or with `upload`.

        Raises `KernelFault` for a crash, a hang, or an overrun that the first run did not have.
        """
        if upload or change not in self._done_ahead:
            return self._start(change, upload)()
        if isinstance(outcome := self._done_ahead.pop(change), KernelFault):
            raise outcome
        return outcome

    def run_ahead(self, changes: Sequence[Change]) -> None:
        """Has a remote device make these runs in one round trip, for `run` to give.

        Not with inputs that are only on the device: a later run's crash would lose them before an earlier one's
        differences were confirmed.
        """
        if not self._executor.device.info.remote or any(isinstance(each, Resident) for each in self._inputs.values()):
            return
        for change, outputs in [(change, self._start(change)) for change in changes]:
            try:
                self._done_ahead[change] = outputs()
            except KernelFault as fault:
                self._done_ahead[change] = fault
                return

    def _start(self, change: Change, upload: bool = False) -> Pending[ByValue]:
        like = None if upload or change.padding != self._padding else self._execution
        self._padding = change.padding
        run = self._executor.start(self._inputs, fill=change.fill, padding=change.padding, like=like)

        def outputs() -> ByValue:
            execution = run()
            if execution.overruns and not self.overruns:
                self._executor.device.restart()  # The write may have reached past the guard.
                raise KernelFault(f"wrote outside {execution.overruns[0].name}")
            return {value: execution.downloads[tensor] for value, tensor in self._tensors.items()}

        return outputs

    def differences(self, change: Change, outputs: ByValue) -> ByValue:
        """Masks of where the `outputs` of a changed run are not the first run's. An output with none is left out."""
        masks = {
            value: _bits(array) != _bits(self.first[value])
            for value, array in self._with_poison_restored(change, outputs).items()
            if array is not self.first[value]
        }
        return _nonempty(masks)

    def confirmed(self, change: Change, suspects: ByValue) -> ByValue:
        """Those of the `suspects` whose results with the change never come within the range of those without it."""
        changed, usual = _Range(), self._usual
        while suspects and changed.runs < self._runs_needed():
            turn = changed.runs + 1
            # In an irregular order, so that no drift or cycle in the results lines up with the change.
            for is_changed in (True, False) if turn.bit_count() % 2 else (False, True):
                if is_changed:
                    changed.add(self._with_poison_restored(change, self.run(change, upload=True)))
                else:
                    usual.add(self.run(Change(), upload=True))
            suspects = _nonempty(
                {value: mask & changed.is_apart_from(usual, value) for value, mask in suspects.items()}
            )
        return suspects

    def unsteady(self) -> ByValue:
        """Masks of the elements that were seen to differ between runs with nothing changed."""
        return self._usual.varying()

    def _runs_needed(self) -> int:
        """The more elements vary, the longer one of them can keep up a difference by chance."""
        varying = sum(int(np.count_nonzero(mask)) for mask in self.unsteady().values())
        return _LEAST_RUNS + math.ceil(math.log(1 + varying, 4))

    def _with_poison_restored(self, change: Change, outputs: ByValue) -> ByValue:
        """An element that is never written holds what it started as. That is no change in what the kernel does."""
        if change.fill == "poison":
            return outputs
        restored = dict(outputs)
        for value, tensor in self._tensors.items():
            first = self.first[value]
            if outputs[value] is not first and (poison := is_poison(first)).any():
                untouched = poison & (
                    _bits(outputs[value]) == _bits(self._executor.starting_values(tensor, change.fill))
                )
                restored[value] = np.where(untouched, first, outputs[value])
        return restored


def _bits(array: Array) -> Array:
    return array.view(f"i{array.itemsize}")


def _nonempty(masks: ByValue) -> ByValue:
    return {value: mask for value, mask in masks.items() if mask.any()}
