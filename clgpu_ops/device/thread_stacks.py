"""Gives a CPU driver's threads room for a kernel's private variables.

PoCL runs a work-group on one thread, and keeps the variables of all its work-items on that thread's stack. With the
usual 8 MiB and a group of 4,096, a right kernel with 2 KiB of them crashes. The driver has no setting for this, so the
C library's default for new threads is raised while the driver starts its own.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from clgpu_ops.tensors.host_memory import available_memory

_WANTED_BYTES = 256 << 20  # Only the pages that a kernel touches take memory.
_ATTRIBUTES_BYTES = 128  # More than a pthread_attr_t takes on any CPU.


@contextmanager
def large_thread_stacks() -> Iterator[None]:
    """On Linux, a thread that starts inside this block has a large stack."""
    if sys.platform != "linux":
        yield
        return
    libc, attributes, usual = ctypes.CDLL(None), ctypes.create_string_buffer(_ATTRIBUTES_BYTES), ctypes.c_size_t()
    libc.pthread_getattr_default_np(attributes)
    libc.pthread_attr_getstacksize(attributes, ctypes.byref(usual))

    def set_default(size: int) -> None:
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(size))
        libc.pthread_setattr_default_np(attributes)

    # There is a thread for each core, and their stacks count against `ulimit -v`, so most is left for tensors.
    affordable = available_memory() // (8 * (os.cpu_count() or 1))
    set_default(max(usual.value, min(_WANTED_BYTES, affordable)))
    try:
        yield
    finally:
        set_default(usual.value)
        libc.pthread_attr_destroy(attributes)
