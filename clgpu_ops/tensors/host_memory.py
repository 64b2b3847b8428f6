"""Refuses work that the host's memory cannot hold, before the system kills the process for it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from clgpu_ops.errors import DeviceError
from clgpu_ops.tensors.shapes import show_bytes

_NOT_WORTH_CHECKING = 16 << 20


def require_host_memory(nbytes: int, what: str) -> None:
    if nbytes > _NOT_WORTH_CHECKING and nbytes > (free := available_memory()):
        raise DeviceError(
            f"{what} needs {show_bytes(nbytes)} of host memory, and {show_bytes(free)} is available. "
            "Use a smaller tensor."
        )


def available_memory() -> int:
    """The tightest of the machine's free memory, a container's limit and `ulimit -v`."""
    bounds = [2**62]
    with suppress(AttributeError, OSError, ValueError):
        bounds.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    if free := _number("/proc/meminfo", r"MemAvailable:\s+(\d+)"):
        bounds.append(free * 1024)
    if limit := _number("/sys/fs/cgroup/memory.max", r"(\d+)"):
        bounds.append(limit - _number("/sys/fs/cgroup/memory.stat", r"anon (\d+)"))
    if limit := _number("/sys/fs/cgroup/memory/memory.limit_in_bytes", r"(\d+)"):
        bounds.append(limit - _number("/sys/fs/cgroup/memory/memory.stat", r"total_rss (\d+)"))
    if (room := address_space_left()) is not None:
        bounds.append(room)
    return max(0, min(bounds))


def address_space_left() -> int | None:
    limit = _number("/proc/self/limits", r"Max address space\s+(\d+)")
    return limit - 1024 * _number("/proc/self/status", r"VmSize:\s+(\d+)") if limit else None


def _number(path: str, pattern: str) -> int:
    """The number in the first line of the file that starts with `pattern`, or 0."""
    try:
        found = re.search(f"^{pattern}", Path(path).read_text(), re.MULTILINE)
    except OSError:
        return 0
    return int(found[1]) if found else 0
