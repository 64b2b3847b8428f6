"""Lets tensors that are never alive together use one memory object.

The built-in kernels find a texel from a tensor's own sizes, so the object may be wider, taller or longer than that.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from clgpu_ops.device.base import Memory
from clgpu_ops.plan.memory import memory_for
from clgpu_ops.tensors.types import Tensor

_MOST_CANDIDATES = 64  # Only the slots that were freed last are tried, so that planning stays linear.


@dataclass(eq=False)
class Slot:
    """A memory object that tensors take in turn."""

    memory: Memory


def assign_slots(uses: Sequence[Sequence[Tensor]], private: Collection[Tensor]) -> dict[Tensor, Slot]:
    """A slot for each tensor that is not `private`. `uses` has the tensors of each launch, in order."""
    last_use = {tensor: index for index, tensors in enumerate(uses) for tensor in tensors}
    slots, free = dict[Tensor, Slot](), list[Slot]()
    for index, tensors in enumerate(uses):
        shared = [tensor for tensor in tensors if tensor not in private]
        for tensor in shared:
            if tensor not in slots:
                slots[tensor] = _take(free, memory_for(tensor))
        free += [slots[tensor] for tensor in shared if last_use[tensor] == index]
    return slots


def _take(free: list[Slot], wanted: Memory) -> Slot:
    """The free slot that must grow least, and then wastes least. A new one, if that costs no more."""
    best, least = None, (wanted.nbytes, 0)
    for place in range(max(0, len(free) - _MOST_CANDIDATES), len(free)):
        memory = free[place].memory
        if memory.channel_type == wanted.channel_type:  # Which is 0 for a buffer.
            cost = _covering(memory, wanted).nbytes - memory.nbytes, memory.nbytes
            best, least = (place, cost) if cost < least else (best, least)
    if best is None:
        return Slot(wanted)
    slot = free.pop(best)
    slot.memory = _covering(slot.memory, wanted)
    return slot


def _covering(a: Memory, b: Memory) -> Memory:
    """The smallest object that can stand for either."""
    if not a.width:
        return max(a, b)
    width, height = max(a.width, b.width), max(a.height, b.height)
    return a._replace(nbytes=a.nbytes // (a.width * a.height) * width * height, width=width, height=height)
