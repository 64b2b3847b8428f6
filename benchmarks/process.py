"""Whole-process cost: a warm small run beside a bare pyopencl script, and growth with the tensor's size.

    python benchmarks/process.py [--device gpu|cpu]

Exits 1 if a target is missed. Needs Linux.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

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
SHAPES = ["2x5x3x7", "1x256x256x256", "10x256x256x256"]


def measure(commands: list[list[str]], runs: int) -> list[tuple[float, float]]:
    """Each command's median seconds and peak MiB, taking turns, after a run that warms every cache."""
    samples: list[list[tuple[float, float]]] = [[] for _ in commands]
    for _ in range(runs + 1):
        for command, found in zip(commands, samples, strict=True):
            start = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                sys.exit(f"failed: {command}")
            found.append((time.perf_counter() - start, usage.ru_maxrss / 1024))
    return [(statistics.median(t for t, _ in found[1:]), max(m for _, m in found[1:])) for found in samples]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    device = parser.parse_args().device

    def scale(source: str, output: str = "out.npy") -> list[str]:
        return [sys.executable, "-m", "clgpu_ops", "scale", source, "--scale", "2", "--device", device, "-o", output]

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for index, shape in enumerate(SHAPES):
            subprocess.run([*scale(f"random:{shape}", f"{index}.npy"), "--quiet"], check=True)
        bare, small = measure([[sys.executable, "-c", BARE, device], scale("0.npy")], 15 if device == "cpu" else 3)
        one, ten = measure([scale("1.npy"), scale("2.npy")], 3)
    print("| run | seconds | peak MiB |\n| --- | --- | --- |")
    names = ["bare pyopencl script, 840 B", "clops scale, 840 B", "clops scale, 64 MiB", "clops scale, 640 MiB"]
    for name, (seconds, mib) in zip(names, (bare, small, one, ten), strict=True):
        print(f"| {name} | {seconds:.3f} | {mib:.0f} |")
    ratios = small[0] / bare[0], ten[0] / one[0], ten[1] / one[1]
    print(f"\nSmall run: {ratios[0]:.2f} times the bare script.")
    print(f"Ten times the tensor: {ratios[1]:.1f} times the time, {ratios[2]:.1f} times the memory.")
    return int((device == "cpu" and ratios[0] > 1.4) or max(ratios[1:]) > 10)


if __name__ == "__main__":
    sys.exit(main())
