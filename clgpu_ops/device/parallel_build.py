"""Builds many programs at once. A driver compiles one at a time, so helper processes fill the cache beside it."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from clgpu_ops.device import cache
from clgpu_ops.device.base import Device, Program
from clgpu_ops.device.cache_key import cache_key
from clgpu_ops.device.child import ChildDevice
from clgpu_ops.errors import BuildError, ClopsError

_MOST_BUILDERS = 4  # Each helper opens the device, which takes time and some of its memory.
_PROGRAMS_PER_BUILDER = 2  # With fewer, a helper would not repay its start.


def build_ahead(device: Device, programs: Sequence[Program], on_progress: Callable[[float], None]) -> None:
    """Makes `device.build` quick for each of `programs`. Any error is left for that call to raise."""
    if device.info.remote:
        device.start_builds(programs)
        with suppress(BuildError):
            for done, program in enumerate(programs):
                on_progress(done / len(programs))
                device.build(program)
        return
    waiting = deque(each for each in programs if (key := cache_key(device.info, each)) and not cache.load(key))
    count = len(waiting)

    def taken() -> Iterator[Program]:
        with suppress(IndexError):
            while True:
                yield waiting.popleft()

    def help_out() -> None:
        helper = ChildDevice(str(device.info.platform_index), str(device.info.index))
        with suppress(ClopsError):
            for program in taken():
                helper.build(program)
        helper.restart()

    helpers = min(_MOST_BUILDERS, os.cpu_count() or 1, count // _PROGRAMS_PER_BUILDER) - 1
    with ThreadPoolExecutor(_MOST_BUILDERS) as pool:
        for _ in range(helpers):
            pool.submit(help_out)
        try:
            with suppress(ClopsError):
                for program in taken():
                    on_progress(1 - (len(waiting) + 1) / count)
                    device.build(program)
        finally:
            waiting.clear()
