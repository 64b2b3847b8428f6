"""The child process contains faults, and speaks its protocol. Kernels that hang or crash run on the CPU only."""

import json
import re
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import environment

from clgpu_ops.device.base import Memory, Program
from clgpu_ops.device.child import ChildDevice
from clgpu_ops.errors import KernelFault, KernelTimeout

SOURCE = b"""
__kernel void poke(__global int *y, long at) { y[at] = 1; }
__kernel void spin(__global volatile int *y, long at) { while (y[at] != 1); }
"""


@pytest.fixture
def device():
    return ChildDevice("pocl", "cpu")


def launch(device, entry, at):
    y = device.upload(Memory(4), np.int32([0]))
    built = device.build(Program("source", SOURCE))
    device.launch([device.bind(built.handle, entry, [y, np.int64(at).tobytes()], (1,), None)], timeout=0.3)
    return device.read(y, 4).view(np.int32).item()


@pytest.mark.parametrize(("entry", "at", "fault"), [("poke", 1 << 50, KernelFault), ("spin", 0, KernelTimeout)])
def test_a_fault_costs_only_a_new_child(device, entry, at, fault):
    with pytest.raises(KernelFault) as caught:
        launch(device, entry, at)
    assert (caught.type, device.generation, launch(device, "poke", 0)) == (fault, 1, 1)


def test_the_child_outlives_the_thread_that_started_it(device):
    with ThreadPoolExecutor(1) as pool:
        kept = pool.submit(device.upload, Memory(4), np.int32([7])).result()
    time.sleep(0.5)
    assert (device.read(kept, 4).view(np.int32).item(), device.generation) == (7, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_freed_with_its_handle_and_the_child_with_its_device():
    device, block = ChildDevice("pocl", "cpu"), np.ones(64 << 20, np.uint8)
    for _ in range(12):
        device.upload(Memory(block.nbytes), block)
    status = Path(f"/proc/{device._process.pid}/status")
    assert int(re.search(r"VmHWM:\s+(\d+)", status.read_text())[1]) < 600 << 10
    del device
    assert not status.exists()


def test_the_frames_are_those_of_the_manual():
    """Written with nothing but `struct`, as another implementation would."""

    def frame(code, numbers, *blobs):
        words = [*numbers, *map(len, blobs)]
        return struct.pack(f"<III{len(words)}q", code, len(numbers), len(blobs), *words) + b"".join(blobs)

    requests = [
        frame(1, [2], b"pocl", b"cpu"),
        frame(4, [5, 4, 0, 0, 0, 0]),
        frame(5, [5, 0], b"data"),
        frame(6, [5, 2, 1]),
        frame(99, []),
        frame(6, [5, 4, 0])[:-3],
    ]
    command = [sys.executable, "-m", "clgpu_ops.device.server"]
    replies = subprocess.run(
        command, input=b"".join(requests), env=environment(), capture_output=True, check=True
    ).stdout
    code, numbers, blobs, version, length = struct.unpack_from("<IIIqq", replies)
    assert (code, numbers, blobs, version, json.loads(replies[28 : 28 + length])["type"]) == (0, 1, 1, 2, "cpu")
    refusal = frame(5, [], b"the child process does not know request 99. Reinstall clops.")
    assert replies[28 + length :] == frame(0, []) * 2 + frame(0, [], b"at") + refusal
