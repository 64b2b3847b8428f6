"""Loads pyopencl and the drivers, set up so that no cache of theirs can break a run.

pyopencl's cache crashes in a read-only home, where PoCL also lists no device, and a damaged file in PoCL's
cache aborts every later process. So the first is off, PoCL works in a folder that lasts as long as the
process, and `cache.py` keeps checksummed binaries instead.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from clgpu_ops.errors import DeviceError
from clgpu_ops.runtime.cache import scratch_folder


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

try:
    with _environment("PYOPENCL_NO_CACHE", "1"):
        import pyopencl as cl
except ImportError as error:
    raise DeviceError(f"cannot load pyopencl ({error}). Install an OpenCL driver, then pyopencl.") from error

__all__ = ["cl", "driver_errors", "starting_drivers"]


@contextmanager
def starting_drivers() -> Iterator[None]:
    """Surrounds the first listing of devices, which is when PoCL reads where its cache is."""
    with _environment("POCL_CACHE_DIR", scratch_folder() or os.environ.get("POCL_CACHE_DIR", os.devnull)):
        yield


@contextmanager
def driver_errors(device: str) -> Iterator[None]:
    """Turns a driver's failure into a `DeviceError`."""
    try:
        yield
    except cl.Error as error:
        cause = str(error).splitlines()[0]
        full = isinstance(error, cl.MemoryError) or "OUT_OF_" in cause
        remedy = "Free device memory or use a smaller tensor." if full else "Run 'clops devices --check'."
        raise DeviceError(f"{device} failed: {cause}. {remedy}") from error
