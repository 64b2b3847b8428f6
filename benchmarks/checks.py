"""`compare` beside NumPy's check, and a suite beside separate calls."""

import tempfile
import tracemalloc
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from measuring import CLOPS, Bench, call, heading, row, seconds

from clgpu_ops import compare

CASES = 200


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
