"""What the benchmarks share: a device, its PyTorch peer, and tables."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import clgpu_ops as clops

REPEAT = 30
_GRAPH_CALLS = 10
PRECISIONS = {"fp32": np.float32, "fp16": np.float16}
CLOPS = [sys.executable, "-m", "clgpu_ops"]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed copy has its bytecode.


class Bench:
    def __init__(self, device: str | None, models: Path) -> None:
        self.models = models
        self.runner = clops.Runner(device=device)
        self.device = self.runner.device
        self.choice = ["--platform", str(self.device.platform_index), "--device", str(self.device.index)]
        self.copy = self.runner.copy_bandwidth()
        self.missed: list[str] = []
        self.chart: list[tuple[str, float, float]] = []
        self._values: dict[str, Any] = {}

    @cached_property
    def torch(self) -> Any:
        import torch

        if torch.cuda.get_device_name() != self.device.name:
            sys.exit("PyTorch is on another device")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        return torch

    def tensors(self, shapes: Sequence[Sequence[int]], precision: str = "fp32") -> list[Any]:
        """Random values from 0.5 to 1.5, different for each tensor."""
        sizes = [int(np.prod(shape)) for shape in shapes]
        if len(self._values.get(precision, ())) < max(sizes) + 512:
            block = (np.random.default_rng(0).random(9_999_991, np.float32) + 0.5).astype(PRECISIONS[precision])
            self._values[precision] = np.resize(block, max(sizes) + 512)
        return [self._values[precision][64 * i :][: sizes[i]].reshape(shape) for i, shape in enumerate(shapes)]

    def run(self, op: Any, arrays: Sequence[Any], **options: Any) -> clops.Result:
        return self.runner.run(op, *arrays, **{"repeat": REPEAT, "no_tuned": True, **options})

    def peer_ms(self, function: Callable[..., Any], arrays: Sequence[Any], result: clops.Result) -> float:
        """Checks `result` against PyTorch's, and times that."""
        torch = self.torch
        given = [torch.from_numpy(array).cuda() for array in arrays]
        theirs = function(*given)
        for mine, other in zip(result.arrays, theirs if isinstance(theirs, list) else [theirs], strict=True):
            margin = 4e-3 if mine.dtype == np.float16 else 1e-4
            ours = torch.from_numpy(mine).cuda()
            torch.testing.assert_close(ours, other.to(ours.dtype), rtol=margin, atol=margin)
        return self.graph_ms(lambda: function(*given))

    def graph_ms(self, work: Callable[[], object]) -> float:
        """The time of PyTorch's `work`, from a CUDA graph of several calls, which leaves the cost of launching out."""
        torch = self.torch
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(_GRAPH_CALLS):
                work()
        pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(4)]
        for start, end in pairs:
            start.record()
            graph.replay()
            end.record()
        torch.cuda.synchronize()
        return statistics.median(start.elapsed_time(end) for start, end in pairs[1:]) / _GRAPH_CALLS

    def share(self, result: clops.Result) -> float:
        """Of copy bandwidth, on useful bytes."""
        return result.report.useful_bandwidth_gbs / self.copy

    def goal(self, what: str, value: float, least: float = 0, most: float = np.inf) -> str:
        """The value as text, in bold if it misses its target."""
        if least <= value <= most:
            return f"{value:.2f}"
        self.missed.append(f"{what}: {value:.3f}, for {least or most:.3g}")
        return f"**{value:.2f}**"


def ms(result: clops.Result) -> float:
    return result.report.timings_ms["kernel"]


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def seconds(work: Callable[[], object], runs: int = 3) -> float:
    """The median wall time."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def call(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout
