"""The copies that take more than `enqueue_copy`: whole images, and large buffers through small pinned ones.

A driver copies ordinary memory slowly, and pinning a whole tensor costs more than it saves. So several threads
each move pieces through a pinned buffer of their own, which also spreads the page faults of fresh memory.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numpy as np

from clgpu_ops.device.base import Memory
from clgpu_ops.device.driver import cl
from clgpu_ops.tensors.arrays import Array

WORTH_STAGING = 64 << 20
_PIECE = 2 << 20
_MOST_THREADS = 8
# pyopencl's `enqueue_copy` refuses 1-D images, though the functions behind it take them.
_IMAGE_CALLS: Any = cast(Any, cl)._cl
_ORIGIN = 0, 0, 0


def write_image(queue: cl.CommandQueue, image: cl.Image, memory: Memory, data: Array) -> None:
    _IMAGE_CALLS._enqueue_write_image(queue, image, _ORIGIN, _region(memory), data)


def read_image(queue: cl.CommandQueue, image: cl.Image, memory: Memory, data: Array) -> None:
    _IMAGE_CALLS._enqueue_read_image(queue, image, _ORIGIN, _region(memory), data)


def copy_to_image(queue: cl.CommandQueue, image: cl.Image, memory: Memory, source: cl.Image | cl.Buffer) -> Any:
    """Queues a copy into `image`, and returns its event."""
    if isinstance(source, cl.Image):
        return _IMAGE_CALLS._enqueue_copy_image(queue, source, image, _ORIGIN, _ORIGIN, _region(memory))
    return _IMAGE_CALLS._enqueue_copy_buffer_to_image(queue, source, image, 0, _ORIGIN, _region(memory))


def _region(memory: Memory) -> tuple[int, ...]:
    return (*memory.image_size, 1, 1)[:3]


class Staging:
    def __init__(self, context: cl.Context, piece: int = _PIECE) -> None:
        threads = min(_MOST_THREADS, os.cpu_count() or 1)
        self._piece, self._queues = piece, [cl.CommandQueue(context) for _ in range(threads)]
        self._buffer = cl.Buffer(context, cl.mem_flags.ALLOC_HOST_PTR, piece * threads)
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        self._pinned = cl.enqueue_map_buffer(
            self._queues[0], self._buffer, access, 0, (threads, piece), np.dtype("u1")
        )[0]

    def copy(self, buffer: cl.Buffer, array: Array, *, upload: bool) -> None:
        data = array.reshape(-1).view(np.uint8)
        share = -(-data.size // self._piece // len(self._queues)) * self._piece

        def move(thread: int) -> None:
            queue = self._queues[thread]
            for start in range(thread * share, min((thread + 1) * share, data.size), self._piece):
                part = data[start : start + self._piece]
                pinned = self._pinned[thread, : part.size]
                if upload:
                    pinned[:] = part
                    cl.enqueue_copy(queue, buffer, pinned, dst_offset=start)
                else:
                    cl.enqueue_copy(queue, pinned, buffer, src_offset=start)
                    part[:] = pinned
            queue.finish()

        with ThreadPoolExecutor(len(self._queues)) as pool:
            list(pool.map(move, range(len(self._queues))))
