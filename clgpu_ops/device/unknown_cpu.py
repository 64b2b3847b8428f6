"""Makes PoCL 3.0 from PyPI compile on CPUs newer than its LLVM, such as AMD Zen 4 and Zen 5.

LLVM 14 names Zen 5 "generic", which clang then refuses as a target. It takes Zen 4 for Zen 3, which has narrower
vectors. The driver links the built-in functions made for the CPU's widest vectors, so those and the kernel then pass
`float16` arguments differently, and LLVM aborts.

No setting overrides the name, so it is replaced in the driver's own record of the device, by that of a CPU with
vectors of the same width. A `cl_device_id` points at that record, in which the pointer to the CPU name follows the
pointer to the target triple.

Memory goes through /proc/self/mem, where a bad address is an error and not a crash, and nothing is written
unless both strings are found as expected.
"""

import struct
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

_TRIPLE = b"x86_64-unknown-linux-gnu\0"
_RECORD_POINTERS = 256
_HASWELL_FLAGS = {"avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"}
_SKYLAKE_SERVER_FLAGS = _HASWELL_FLAGS | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
# By floats to a register: a name no longer than the one it overwrites, and what its code needs of the CPU.
_TARGETS = {16: (b"skx\0", _SKYLAKE_SERVER_FLAGS), 8: (b"haswell\0", _HASWELL_FLAGS), 4: (b"x86-64\0", {"sse2"})}


def rename_cpu(device_address: int, wrong_name: str, vector_floats: int) -> bool:
    """Gives the device a CPU name that suits it. False if that could not be done."""
    if vector_floats not in _TARGETS:
        return False
    (name, flags), wrong = _TARGETS[vector_floats], wrong_name.encode() + b"\0"
    with suppress(OSError), open("/proc/self/mem", "r+b", buffering=0) as memory:
        if not flags.issubset(Path("/proc/cpuinfo").read_text().split()):
            return False
        record = _read(memory, device_address, 8 * _RECORD_POINTERS)
        pointers = struct.unpack_from(f"{len(record) // 8}Q", record)
        for triple, cpu in pairwise(pointers):
            if _read(memory, triple, len(_TRIPLE)) == _TRIPLE and _read(memory, cpu, len(wrong)) == wrong:
                memory.seek(cpu)
                return memory.write(name) == len(name)
    return False


def _read(memory: BinaryIO, address: int, count: int) -> bytes:
    try:
        memory.seek(address)
        return memory.read(count)
    except (OSError, OverflowError, ValueError):
        return b""
