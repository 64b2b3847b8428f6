"""Loads pyopencl and the drivers, set up so that no cache of theirs can break a run.

pyopencl's cache crashes in a read-only home, where PoCL also lists no device, and a damaged file in PoCL's
cache aborts every later process. So the first is off, PoCL works in a folder that lasts as long as the
process, and `cache.py` keeps checksummed binaries instead.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

from clgpu_ops.device.cache import scratch_folder
from clgpu_ops.device.processes import AFTER_FORK
from clgpu_ops.device.thread_stacks import large_thread_stacks
from clgpu_ops.errors import DeviceError
from clgpu_ops.tensors.host_memory import address_space_left
from clgpu_ops.tensors.shapes import show_bytes


@contextmanager
def _environment(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


# Without this PoCL compiles a kernel again for each work-group size, at no gain for kernels on float4.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")

# Short of address space, the drivers abort or hang instead of returning an error.
if (_room := address_space_left()) is not None and _room < 1 << 30:
    raise DeviceError(f"'ulimit -v' leaves {show_bytes(_room)}, and OpenCL drivers need 1 GiB to start. Raise it.")

try:
    with _environment("PYOPENCL_NO_CACHE", "1"):
        import pyopencl as cl
except ImportError as error:
    raise DeviceError(f"cannot load pyopencl ({error}). Install an OpenCL driver, then pyopencl.") from error

__all__ = ["cl", "driver_errors", "starting_drivers"]

_started_in: list[int] = []


def _remember_invokers() -> None:
    """With its cache off, pyopencl writes a Python module for every kernel object, each more slowly than the last.

    A model has an object for each launch. The module depends only on the kernel's name and number of arguments.
    """
    invoker: Any = import_module("pyopencl.invoker")
    write = invoker._generate_enqueue_and_set_args_module
    remembered = cache(write)
    # Only code other than ours gives the arguments' types, which come fourth.
    invoker._generate_enqueue_and_set_args_module = lambda *key: (remembered if key[3] is None else write)(*key)


with suppress(ImportError, AttributeError):  # It only saves time, so another version of pyopencl may do without.
    _remember_invokers()


@contextmanager
def starting_drivers() -> Iterator[None]:
    """Surrounds the first listing of devices, which is when PoCL reads where its cache is and starts its threads."""
    _started_in.append(os.getpid())
    folder = scratch_folder() or os.environ.get("POCL_CACHE_DIR", os.devnull)
    with _environment("POCL_CACHE_DIR", folder), large_thread_stacks():
        yield


@contextmanager
def driver_errors() -> Iterator[None]:
    """Turns a driver's failure into a `DeviceError`."""
    if _started_in and _started_in[0] != os.getpid():
        raise DeviceError(AFTER_FORK)
    try:
        yield
    except cl.Error as error:
        cause = str(error).splitlines()[0]
        full = isinstance(error, cl.MemoryError) or "OUT_OF_" in cause
        remedy = "Free device memory or use a smaller tensor." if full else "Run 'clops devices --check'."
        raise DeviceError(f"the OpenCL driver failed: {cause}. {remedy}") from error
