"""`compare` beside NumPy's check, on tensors and on folders, and a suite beside separate calls."""

import statistics
import sys
import tempfile
import tracemalloc
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from measuring import CLOPS, Bench, call, heading, row, seconds

from clgpu_ops import compare

CASES = 200
PAIRS = 500
NUMPY_LOOP = """
import os, sys, numpy as np
failed = 0
for name in sorted(os.listdir(sys.argv[1])):
    try:
        np.testing.assert_allclose(*(np.load(os.path.join(folder, name)) for folder in sys.argv[1:]), 1e-5, 1e-5)
    except AssertionError:
        failed = 1
sys.exit(failed)
"""
# Linux counts a parent's peak memory as its child's, so a small process stands between.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


def _numpy_check(actual: np.ndarray, expected: np.ndarray) -> None:
    with suppress(AssertionError):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5)


def comparing(bench: Bench) -> None:
    heading("`compare` on two 1 GiB tensors", "tensors", "seconds", "extra MiB", "`assert_allclose`, seconds")
    bench._values.clear()
    expected = np.random.default_rng(0).standard_normal((16, 256, 256, 256), np.float32)
    for name, factor in [("equal", 1), ("all within tolerance", 1.000001), ("all wrong", 2)]:
        actual = expected * np.float32(factor)
        ours = partial(compare, actual, expected)
        tracemalloc.start()
        assert ours().ok == (factor < 2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        theirs = seconds(partial(_numpy_check, actual, expected), 1 if factor == 2 else 3)
        row(name, bench.goal(f"compare, {name}", seconds(ours), most=theirs), peak >> 20, theirs)


def _measure(commands: list[list[object]], status: int) -> list[list[float]]:
    """Each command's median seconds, CPU seconds and peak MiB, taking turns. It must exit with `status`."""
    rounds = [[call(sys.executable, "-c", METER, *each).split() for each in commands] for _ in range(3)]
    assert all(int(run[0]) == status for runs in rounds for run in runs), rounds
    by_command = zip(*rounds, strict=True)
    return [[statistics.median(float(run[i]) for run in runs) for i in (1, 2, 3)] for runs in by_command]


def folders(bench: Bench) -> None:
    columns = "files", "seconds", "CPU seconds", "peak MiB", "NumPy loop: seconds", "CPU seconds", "peak MiB"
    heading(f"`compare` on two folders of {PAIRS} tensors of 4 MiB, as a whole process", *columns)
    values = np.random.default_rng(0).standard_normal((1, 64, 128, 128), np.float32)
    cases = [
        ("equal", 1, PAIRS),
        ("all within tolerance", 1.000001, PAIRS),
        ("the last 90% wrong", 1.000001, PAIRS // 10),
    ]
    with tempfile.TemporaryDirectory() as folder:
        actual, expected = sides = Path(folder, "actual"), Path(folder, "expected")
        for side in sides:
            side.mkdir()
        for index in range(PAIRS):
            np.save(expected / f"layer{index}.npy", np.roll(values, index))
        for name, factor, first_bad in cases:
            for index in range(PAIRS):
                scale = np.float32(factor if index < first_bad else 2)
                np.save(actual / f"layer{index}.npy", np.roll(values, index) * scale)
            commands = [[*CLOPS, "compare", *sides], [sys.executable, "-c", NUMPY_LOOP, *sides]]
            ours, theirs = _measure(commands, int(first_bad < PAIRS))
            wall = bench.goal(f"compare folders, {name}", ours[0], most=theirs[0])
            row(name, wall, ours[1], round(ours[2]), *theirs[:2], round(theirs[2]))


def suite(bench: Bench) -> None:
    heading(f"{CASES} small cases, in seconds", "in a suite", "as separate calls", "ratio")
    options = f"--scale 2 --verify --quiet {' '.join(bench.choice)}"
    commands = [f"scale random:2x{1 + i % 20}x3x{1 + i // 20} {options}" for i in range(CASES)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "suite.toml")
        path.write_text("version = 1\n" + "".join(f'[[case]]\nargs = "{args}"\n' for args in commands))
        together = seconds(partial(call, *CLOPS, "test", path))
    apart = sum(seconds(partial(call, *CLOPS, *args.split()), 1) for args in commands)
    row(together, apart, bench.goal("suite", apart / together, 20))
