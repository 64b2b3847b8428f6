"""DeviceInfo memory for a user's kernel: images of any channel type, and buffers between guard regions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clgpu_ops.device.driver import cl
from clgpu_ops.device.local import LocalDevice
from clgpu_ops.runtime.messages import Memory, Overrun
from clgpu_ops.tensors.shapes import round_up

_CHANNELS = {"float32": "FLOAT", "float16": "HALF_FLOAT"} | {
    f"{prefix}int{bits}": f"{sign}_INT{bits}"
    for prefix, sign in (("", "SIGNED"), ("u", "UNSIGNED"))
    for bits in (8, 16, 32)
}
_LEAST_GUARD, _MOST_GUARD = 1 << 16, 1 << 22


class UserImage:
    def __init__(self, queue: LocalDevice, memory: Memory) -> None:
        self._queue, self._data = queue.queue, memory.data
        self._region: dict[str, Any] = {"origin": (0, 0), "region": memory.spec.image}
        texels = cl.ImageFormat(cl.channel_order.RGBA, getattr(cl.channel_type, _CHANNELS[memory.data.dtype.name]))
        self.handle = cl.create_image(queue.context, cl.mem_flags.READ_WRITE, texels, shape=memory.spec.image)
        cl.enqueue_copy(self._queue, self.handle, memory.data, **self._region)

    def read(self) -> NDArray[Any]:
        array = np.empty_like(self._data)
        cl.enqueue_copy(self._queue, array, self.handle, **self._region)
        return array

    def overrun(self) -> None:
        """A write outside an image vanishes."""


class UserBuffer:
    def __init__(self, queue: LocalDevice, memory: Memory, seed: int, guarded: bool) -> None:
        self._queue, self._memory = queue.queue, memory
        size = memory.data.nbytes
        guard = round_up(min(max(size, _LEAST_GUARD), _MOST_GUARD), _LEAST_GUARD) if guarded else 0
        # These bytes are finite in every float type, and differ between buffers, so that arithmetic on one
        # guard and a copy from another both show.
        self._guard = np.random.default_rng(seed).integers(0x41, 0x60, guard, np.uint8)
        self._whole = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size + 2 * guard)
        for offset, part in ((0, self._guard), (guard, memory.data), (guard + size, self._guard)):
            if part.size:
                cl.enqueue_copy(self._queue, self._whole, part, dst_offset=offset)
        self.handle = self._whole.get_sub_region(guard, size) if guarded else self._whole

    def read(self) -> NDArray[Any]:
        array = np.empty_like(self._memory.data)
        cl.enqueue_copy(self._queue, array, self.handle)
        return array

    def overrun(self) -> Overrun | None:
        data, guard = self._memory.data, self._guard.size
        changed: list[int] = []
        for start in (-guard, data.nbytes) if guard else ():
            found = np.empty_like(self._guard)
            cl.enqueue_copy(self._queue, found, self._whole, src_offset=start + guard)
            changed += sorted(set(((np.flatnonzero(found != self._guard) + start) // data.itemsize).tolist()))
        return Overrun(self._memory.name, data.size, changed[0], changed[-1], len(changed)) if changed else None
