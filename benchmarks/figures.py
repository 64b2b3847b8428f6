"""Measures the figures of docs/performance.md, as Markdown, and draws the README's chart.

    python benchmarks/figures.py [--device NAME] [--chart FILE.png] [--models DIR] [SECTION...]

On a GPU it needs PyTorch, CuPy, Matplotlib and tinygrad. The sections on models need torchvision, transformers and
ONNX Runtime. A figure that misses its target is in bold, and makes it exit 1.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import checks
import lines
import models
import movement
import operators
import process
import products
import versus
import whole
from measuring import Bench

ON_A_GPU = [
    models.accuracy,
    models.latency,
    models.batches,
    products.layers,
    products.vectors,
    lines.lines,
    movement.core,
    movement.matrices,
    movement.movement,
    operators.library,
    operators.defaults,
    operators.fusion,
    whole.transfers,
    whole.files,
    whole.gate,
    versus.versus,
    process.process,
]
ON_A_CPU = [whole.cpu, whole.gate, versus.versus, process.process, checks.comparing, checks.folders, checks.suite]
ON_A_CPU += models.accuracy, models.model_start, models.planning
CHARTED = [
    "scale",
    "relu",
    "gelu",
    "add",
    "concat",
    "pad",
    "expand",
    "transpose",
    "max-pool 3x3, stride 2",
    "avg-pool 3x3",
    "resize linear",
    "softmax over C",
    "reduce sum over C",
    "batch-norm",
    "conv2d depthwise 3x3",
]


def draw(bench: Bench, path: str) -> None:
    from matplotlib.figure import Figure

    names, ours, theirs = zip(*(each for each in bench.chart if each[0] in CHARTED), strict=True)
    figure = Figure((7.5, 5.2), layout="constrained")
    axes = figure.subplots()
    for shift, values, label, colour in [
        (-0.2, ours, "clops, on images", "#1f6feb"),
        (0.2, theirs, "PyTorch, eager", "#b8bec6"),
    ]:
        bars = axes.barh([i + shift for i in range(len(names))], values, 0.38, label=label, color=colour)
        axes.bar_label(bars, fmt="%.2f", fontsize=7, padding=2)
    axes.set_yticks(range(len(names)), names)
    axes.set(
        xlabel="share of the device's copy bandwidth", title=f"{bench.device.name}, fp32", ylim=(len(names) - 0.4, -0.6)
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--chart")
    parser.add_argument("--models", type=Path, default=Path(tempfile.gettempdir(), "clops-models"))
    parser.add_argument("sections", nargs="*")
    args = parser.parse_args()
    bench = Bench(args.device, args.models)
    print(f"{bench.device.name}, driver {bench.device.driver}, copy {bench.copy:,.0f} GB/s")
    by_name = {section.__name__: section for section in ON_A_GPU + ON_A_CPU}
    for section in [by_name[name] for name in args.sections] or (ON_A_CPU if bench.device.type == "cpu" else ON_A_GPU):
        section(bench)
    if args.chart and bench.chart:
        draw(bench, args.chart)
    for missed in bench.missed:
        print("missed:", missed, file=sys.stderr)
    return int(bool(bench.missed))


if __name__ == "__main__":
    sys.exit(main())
