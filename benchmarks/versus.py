"""How often `--versus` calls equal kernels different, and how often it finds a real gain."""

import json
import statistics
import tempfile
from contextlib import chdir
from pathlib import Path

from measuring import CLOPS, Bench, call, heading, row
from whole import KERNEL

RUNS = 20
CONV = [
    Path(__file__).parent.parent / "examples/kernels/conv.cl",
    *("--kernel", "conv", "-D", "K=3", "-D", "MENDED", "--in", "x=random:1x16x28x28"),
    *("--in", "w=random:16x16x3x3:seed=1", "--out", "y", "--global", "blocks"),
    *("--arg", "size=x.w,x.h", "--arg", "out_size=y.w,y.h", "--arg", "stride=1", "--arg", "pad=1"),
]


def _loop(size: int, rounds: int) -> list[object]:
    return ["k.cl", "--in", f"random:{size}", "--out", "y", "--global", "x.size/4", "-D", f"ROUNDS={rounds}"]


def versus(bench: Bench) -> None:
    columns = "ms", "itself: called different", "10% quicker: found", "median speed-up"
    heading(f"`--versus`, in {RUNS} processes each", "kernel", *columns)
    is_cpu = bench.device.type == "cpu"
    size, rounds = (1 << 14, 1100) if is_cpu else (1 << 22, 2200)
    # The loop's values settle, so fewer rounds give the same result within a wide tolerance.
    quicker = ["--versus", f"-D ROUNDS={rounds * 10 // 11}", "--rtol", "0.1"]
    cases = {
        "a long loop of arithmetic": _loop(size, rounds) + quicker,
        "the same on a sixteenth of the data": _loop(size // 16, rounds) + quicker,
        "a copy": _loop(1 << 22, 0),
        "the tutorial's convolution": CONV,
    }
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("k.cl").write_text(KERNEL)
        for name, words in cases.items():
            command = [*CLOPS, "run", "--versus", words[0], *words, "--json", *bench.choice]
            itself, *others = zip(*(json.loads(call(*command))["versus"] for _ in range(RUNS)), strict=True)
            false_alarms = sum(each["significant"] for each in itself)
            cells = [bench.goal(f"false alarms on {name}", false_alarms, most=1).replace(".00", ""), "", ""]
            for rival in others:
                found = sum(each["significant"] and each["speedup"] > 1 for each in rival)
                cells[1] = bench.goal(f"gains found on {name}", found, 0 if is_cpu else RUNS - 1).replace(".00", "")
                cells[2] = f"{statistics.median(each['speedup'] for each in rival):.3f}"
            row(name, f"{statistics.median(each['first_ms'] for each in itself):.3f}", *cells)
