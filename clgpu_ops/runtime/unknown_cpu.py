"""Makes PoCL 3.0 from PyPI compile on CPUs newer than its LLVM, such as AMD Zen 5.

LLVM 14 names such a CPU "generic", and clang then refuses that name as a target. No setting overrides it, so
the name is replaced in the driver's own record of the device. A `cl_device_id` points at that record, in which
the pointer to the CPU name follows the pointer to the target triple.

Memory goes through /proc/self/mem, where a bad address is an error and not a crash, and nothing is written
unless both strings are found as expected.
"""

import struct
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

_TRIPLE = b"x86_64-unknown-linux-gnu\0"
_UNKNOWN = b"generic\0"
_RECORD_POINTERS = 256
_HASWELL_FLAGS = {"avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"}


def name_cpu(device_address: int) -> bool:
    """Give the device a CPU name that clang knows. False if that could not be done."""
    with suppress(OSError), open("/proc/self/mem", "r+b", buffering=0) as memory:
        # Neither name is longer than the one it overwrites.
        has_avx2 = set(Path("/proc/cpuinfo").read_text().split()) >= _HASWELL_FLAGS
        name = b"haswell\0" if has_avx2 else b"x86-64\0"
        record = _read(memory, device_address, 8 * _RECORD_POINTERS)
        pointers = struct.unpack_from(f"{len(record) // 8}Q", record)
        for triple, cpu in pairwise(pointers):
            if _read(memory, triple, len(_TRIPLE)) == _TRIPLE and _read(memory, cpu, len(_UNKNOWN)) == _UNKNOWN:
                memory.seek(cpu)
                return memory.write(name) == len(name)
    return False


def _read(memory: BinaryIO, address: int, count: int) -> bytes:
    try:
        memory.seek(address)
        return memory.read(count)
    except (OSError, OverflowError, ValueError):
        return b""
