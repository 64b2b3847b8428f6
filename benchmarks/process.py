"""Whole-process cost: a small run beside a bare pyopencl script, warm and with empty caches, and growth with size."""

import shutil
import statistics
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from measuring import CLOPS, Bench, call, heading, row

BARE = """
import sys, numpy as np, pyopencl as cl
kind = getattr(cl.device_type, sys.argv[1].upper())
context = cl.Context([next(d for p in cl.get_platforms() for d in p.get_devices() if d.type & kind)])
queue = cl.CommandQueue(context)
x = np.load("0.npy")
data = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x)
source = "kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }"
cl.Program(context, source).build().twice(queue, (x.size,), None, data)
cl.enqueue_copy(queue, x, data)
np.save("out.npy", x)
"""
# Linux counts a parent's peak memory as its child's, so a small process stands between.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
SHAPES = ["2x5x3x7", "1x256x256x256", "10x256x256x256"]
ROOT = Path(__file__).resolve().parent.parent
RELEASE = "66c4b60"  # The commit that a first run is held against.
EMPTY_CACHE = "empty-cache"  # A folder that is removed before every run.


def _meter(command: list[str]) -> list[str]:
    shutil.rmtree(EMPTY_CACHE, ignore_errors=True)
    return call(sys.executable, "-c", METER, *command).split()


def _measure(commands: list[list[str]], runs: int) -> list[tuple[float, float]]:
    """Each command's median seconds and peak MiB, taking turns, after a run that warms the usual caches."""
    rounds = [list(map(_meter, commands)) for _ in range(runs + 1)]
    return [
        (statistics.median(float(t) for t, _ in found), max(float(m) for _, m in found))
        for found in zip(*rounds[1:], strict=True)
    ]


def process(bench: Bench) -> None:
    heading("A warm process", "run", "seconds", "peak MiB", "times the row above: time", "memory")
    on_cpu = bench.device.type == "cpu"

    def scale(source: str, output: str = "out.npy") -> list[str]:
        return [*CLOPS, "scale", source, "--scale", "2", "-o", output, *bench.choice]

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for index, shape in enumerate(SHAPES):
            call(*scale(f"random:{shape}", f"{index}.npy"))
        bare, small = _measure([[sys.executable, "-c", BARE, bench.device.type], scale("0.npy")], 15 if on_cpu else 3)
        one, ten = _measure([scale("1.npy"), scale("2.npy")], 3)
    for title, base, name, found, most in [
        ("bare pyopencl script, 840 B", bare, "`clops scale`, 840 B", small, 1.4 if on_cpu else float("inf")),
        ("`clops scale`, 64 MiB", one, "`clops scale`, 640 MiB", ten, 10),
    ]:
        row(title, base[0], round(base[1]), "", "")
        ratios = bench.goal(name, found[0] / base[0], most=most), bench.goal(name, found[1] / base[1], most=10)
        row(name, found[0], round(found[1]), *ratios)
    if on_cpu:
        _first_run(bench)


def _first_run(bench: Bench) -> None:
    """A small `clops scale` that must compile all it needs. The release comes from this repository's history."""
    heading("A first process, with empty caches", "run", "seconds", "peak MiB", f"times {RELEASE}", "target")
    scale = [*CLOPS, "scale", "0.npy", "--scale", "2", "-o", "out.npy", *bench.choice]
    target = 0.65
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        call("git", "-C", ROOT, "archive", RELEASE, "-o", Path(folder, "release.tar"))
        shutil.unpack_archive("release.tar", "release")
        call(*CLOPS, "scale", f"random:{SHAPES[0]}", "-o", "0.npy", *bench.choice)
        caches = "CLOPS_CACHE_DIR", "POCL_CACHE_DIR", "XDG_CACHE_HOME"
        cold = ["env", *(f"{name}={Path(folder, EMPTY_CACHE)}" for name in caches)]
        commands = [
            [*cold, "PYTHONPATH=release", *scale],
            [*cold, sys.executable, "-c", BARE, bench.device.type],
            [*cold, f"PYTHONPATH={ROOT}", *scale],
        ]
        released, bare, current = _measure(commands, 9)
    row(f"`clops scale` at {RELEASE}, 840 B", released[0], round(released[1]), "", "")
    row("bare pyopencl script, 840 B", bare[0], round(bare[1]), bare[0] / released[0], "")
    ratio = bench.goal("a first `clops scale`", current[0] / released[0], most=target)
    row("`clops scale`, 840 B", current[0], round(current[1]), ratio, target)
