"""`Plan`: everything that a run does on a device, in order."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from clgpu_ops.plan.launch import Launch
from clgpu_ops.plan.sharing import Slot, assign_slots
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.types import Tensor

# A plan that runs once stops to free memory when this much is no longer needed.
_WORTH_FREEING = 16 << 20


class Step(NamedTuple):
    launch: Launch
    # An operator's own kernel, or one that converts a layout before or after it. Each is timed apart.
    phase: Literal["pack", "kernel", "unpack"] = "kernel"
    node: int = 0  # The index of the graph's node that its time counts for.


class Batch(NamedTuple):
    """Steps that are queued together, with the tensors that are first used in them, and last."""

    steps: range
    first_used: list[Tensor]
    last_used: list[Tensor]


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step]
    inputs: Collection[Tensor] = ()  # Each run supplies these.
    downloads: Collection[Tensor] = ()  # These are read back.
    kept: Collection[Tensor] = ()  # These stay on the device after a run.
    # Whether other tensors start as poison. Reused memory may hold the right answer, and hide what is never written.
    poisoned: bool = False
    # A reusable plan holds all its memory between runs. Otherwise memory is freed early and shared with the host.
    reusable: bool = True
    timeout: float | None = None  # Seconds for each launch, where kernels may be faulty.
    constants: Mapping[Tensor, Array] = field(default_factory=dict)  # Unpacked. Each is uploaded at its first use.
    slots: Mapping[Tensor, Slot] = field(default_factory=dict)  # For the tensors that share memory.

    def sharing_memory(self) -> "Plan":
        """This plan in less memory. Its tensors between launches can no longer be read or poisoned."""
        private = {*self.inputs, *self.downloads, *self.kept, *self.constants}
        return replace(self, slots=assign_slots([step.launch.tensors for step in self.steps], private))

    @cached_property
    def batches(self) -> list[Batch]:
        """One batch, unless memory is freed on the way."""
        last = {tensor: index for index, step in enumerate(self.steps) for tensor in step.launch.tensors}
        untouched = [tensor for tensor in self.inputs if tensor not in last]
        batches, seen = [Batch(range(0), untouched, list(untouched))], set(untouched)
        freeable = sum(tensor.nbytes for tensor in untouched)
        for index, step in enumerate(self.steps):
            if not self.reusable and freeable >= _WORTH_FREEING:
                batches.append(Batch(range(index, index), [], []))
                freeable = 0
            batch = batches[-1] = batches[-1]._replace(steps=range(batches[-1].steps.start, index + 1))
            batch.first_used.extend(tensor for tensor in step.launch.tensors if tensor not in seen)
            batch.last_used.extend(done := [tensor for tensor in step.launch.tensors if last[tensor] == index])
            freeable += sum(tensor.nbytes for tensor in done)
            seen.update(step.launch.tensors)
        return batches

    def peak_bytes(self) -> int:
        """The most device memory that it holds at once."""
        peak = held = sum(slot.memory.nbytes for slot in set(self.slots.values()))
        for batch in self.batches:
            held += sum(tensor.nbytes for tensor in batch.first_used if tensor not in self.slots)
            peak = max(peak, held)
            held -= sum(tensor.nbytes for tensor in batch.last_used if tensor not in self.kept)
        return peak
