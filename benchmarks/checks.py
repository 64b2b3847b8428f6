"""`compare` on two 1 GiB tensors beside NumPy's check, and a suite beside separate calls.

    python benchmarks/checks.py

Exits 1 if a target is missed.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

from clgpu_ops.checks.compare import compare
from clgpu_ops.tensors.layout import Spec

CASES = 200


def seconds(work: Callable[..., object], *args: object, **settings: object) -> float:
    start = time.perf_counter()
    with contextlib.suppress(AssertionError):
        work(*args, **settings)
    return time.perf_counter() - start


def comparing() -> bool:
    expected = np.random.default_rng(0).standard_normal((16, 256, 256, 256), np.float32)
    spec, met = Spec(expected.shape), True
    print("| two 1 GiB tensors | clops | its extra memory | `assert_allclose` |\n| --- | --- | --- | --- |")
    for name, factor in [("equal", 1), ("all within tolerance", 1.000001), ("all wrong", 2)]:
        actual = expected * np.float32(factor)
        tracemalloc.start()
        assert compare(actual, expected, None, spec)["ok"] == (factor < 2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        ours = min(seconds(compare, actual, expected, None, spec) for _ in range(2))
        theirs = min(seconds(np.testing.assert_allclose, actual, expected, 1e-5, 1e-5) for _ in range(2))
        print(f"| {name} | {ours:.2f} s | {peak / 2**20:.0f} MiB | {theirs:.2f} s |", flush=True)
        met &= ours < theirs
    return met


def suite() -> bool:
    clops = [sys.executable, "-m", "clgpu_ops"]
    commands = [f"scale random:2x{1 + i % 20}x3x{1 + i // 20} --scale 2 --verify --quiet" for i in range(CASES)]
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "suite.toml")
        Path(path).write_text("version = 1\n" + "".join(f'[[case]]\nargs = "{args}"\n' for args in commands))
        together = min(seconds(subprocess.run, [*clops, "test", path, "--quiet"], check=True) for _ in range(2))
    apart = sum(seconds(subprocess.run, [*clops, *args.split()], check=True) for args in commands)
    print(f"\n{CASES} cases: {together:.1f} s in a suite, {apart:.1f} s apart: {apart / together:.0f} times as fast.")
    return apart > 20 * together


if __name__ == "__main__":
    sys.exit(0 if all([comparing(), suite()]) else 1)
