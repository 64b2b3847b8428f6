"""The core operators' share of the device's copy bandwidth, beside PyTorch where it has the same GPU.

    python benchmarks/bandwidth.py [--device NAME] [--no-torch]

Prints a Markdown table, and exits 1 if clops misses a target. The targets are those for an NVIDIA H100.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import clgpu_ops as clops
from clgpu_ops.ops.base import Operator

REPEAT = 50
# NCHW, with the share of each target that the shape must reach.
SHAPES = {(16, 256, 256, 256): 1.0, (31, 130, 223, 225): 0.8}


@dataclass(frozen=True)
class Case:
    op: Operator
    format: str
    input_shape: Callable[[int, int, int, int], tuple[int, ...]]
    peer: Callable[[Any], Any]
    targets: dict[str, float]


def half_size(n: int, c: int, h: int, w: int) -> tuple[int, ...]:
    return n, c, (h + 1) // 2, (w + 1) // 2


def channels_last(n: int, c: int, h: int, w: int) -> tuple[int, ...]:
    return n, h, w, c


def to_nchw(x: Any) -> Any:
    return x.permute(0, 3, 1, 2).contiguous()


CASES = [
    Case(clops.Scale(scale=2, bias=1), "nhc4w4", lambda *s: s, lambda x: x * 2 + 1, {"fp32": 0.95, "fp16": 0.90}),
    Case(
        clops.Expand(times=(1, 1, 2, 2)),
        "nhc4w4",
        half_size,
        lambda x: x.repeat(1, 1, 2, 2),
        {"fp32": 0.90, "fp16": 0.88},
    ),
    Case(clops.Transpose(), "nhwc4", channels_last, to_nchw, {"fp32": 0.85, "fp16": 0.80}),
    Case(clops.Transpose(), "nc4hw4", channels_last, to_nchw, {"fp32": 0.85, "fp16": 0.80}),
]


def load_torch(device: str) -> Any:
    try:
        import torch
    except ImportError:
        return None
    return torch if torch.cuda.is_available() and torch.cuda.get_device_name() == device else None


def torch_ms(torch: Any, function: Callable[[Any], Any], x: Any, expected: Any) -> float:
    """The median over replays of a CUDA graph, so that Python's launch cost is not counted."""
    if not torch.equal(function(x), expected):
        sys.exit("PyTorch and clops disagree")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function(x)
    pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(REPEAT + 1)]
    for start, end in pairs:
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in pairs[1:])


def run_largest_batch(runner: clops.Runner, case: Case, x: Any, verify: bool) -> tuple[Any, clops.Result]:
    """Runs as much of the batch as fits an image."""
    for batch in range(len(x), 0, -1):
        try:
            return x[:batch], runner.run(
                case.op, x[:batch], format=case.format, mem="image", repeat=REPEAT, verify=verify
            )
        except clops.DeviceError as error:
            refusal = error
    sys.exit(str(refusal))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--no-torch", action="store_true")
    args = parser.parse_args()
    runner = clops.Runner(device=args.device)
    probe = runner.run(clops.Scale(), np.ones(4, np.float32), repeat=1).report
    assert probe.repeat is not None
    ceiling, device = probe.repeat["copy_gbs"], probe.device
    torch = None if args.no_torch else load_torch(device["name"])
    version = torch.__version__ if torch else "not used"
    print(f"{device['name']}, driver {device['driver']}, copy {ceiling:,.0f} GB/s, PyTorch {version}\n")
    print("| operator | format | input | precision | ms | clops | target | eager | compiled |")
    print("| --- " * 9 + "|")
    values = np.random.default_rng(0).standard_normal(max(np.prod(shape) for shape in SHAPES), np.float32)
    stored = {"fp32": values, "fp16": values.astype(np.float16)}
    missed = False
    for shape, share in SHAPES.items():
        for case in CASES:
            for precision, target in case.targets.items():
                size = case.input_shape(*shape)
                x, result = run_largest_batch(runner, case, stored[precision][: np.prod(size)].reshape(size), not torch)
                if not result.report.ok:
                    sys.exit(f"{case.op} is wrong: {result.report.checks}")
                peers = ["-", "-"]
                if torch:
                    torch.compiler.reset()
                    given, expected = torch.from_numpy(x).cuda(), torch.from_numpy(result.array).cuda()
                    functions = case.peer, torch.compile(case.peer, dynamic=False)
                    times = [torch_ms(torch, function, given, expected) for function in functions]
                    peers = [f"{(x.nbytes + result.array.nbytes) / ms / 1e6 / ceiling:.2f}" for ms in times]
                reached = (result.report.bandwidth_gbs or 0) / ceiling
                missed |= reached < target * share
                cells = [
                    case.op.name,
                    case.format,
                    "x".join(map(str, x.shape)) + (" (batch shrunk)" if len(x) < size[0] else ""),
                    precision,
                    f"{result.report.timings_ms['kernel']:.3f}",
                    f"{reached:.2f}" + (" MISSED" if reached < target * share else ""),
                    f"{target * share:.2f}",
                    *peers,
                ]
                print("| " + " | ".join(cells) + " |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
