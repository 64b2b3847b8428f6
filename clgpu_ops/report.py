"""What a run reports. `Report.to_dict` is the object that `--json` prints."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from math import ceil, floor
from typing import Any

from clgpu_ops.tensors.shapes import gigabytes_per_second, show_bytes
from clgpu_ops.tensors.types import TensorType

SCHEMA = 1
PHASES = ("load", "build", "upload", "pack", "kernel", "unpack", "download", "save")

_NOISY = 0.1

Json = dict[str, Any]


@dataclass
class Report:
    """The fields are the keys of the JSON report, and hold the same plain values."""

    op: str
    precision: str
    device: Json
    inputs: list[Json]
    outputs: list[Json]
    launches: list[Json] = field(default_factory=list)
    timings_ms: dict[str, float] = field(default_factory=lambda: dict.fromkeys((*PHASES, "total"), 0.0))
    bandwidth_gbs: float | None = 0.0
    gflops: float | None = None
    job: list[Json] = field(default_factory=list)
    steps: list[Json] = field(default_factory=list)
    tuning: list[Json] = field(default_factory=list)
    fp16_emulated: bool = False
    repeat: Json | None = None
    checks: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return all(check["ok"] for check in self.checks)

    def to_dict(self) -> Json:
        return {"schema": SCHEMA, **{each.name: getattr(self, each.name) for each in fields(self)}}


def record_speed(report: Report, nbytes: int, samples: list[float], flops: int = 0) -> None:
    """`samples` are the operator's device times in milliseconds, for `nbytes` read and written."""
    ms = report.timings_ms["kernel"] = quantile(samples, 0.5)
    report.bandwidth_gbs = gigabytes_per_second(nbytes, ms)
    if report.bandwidth_gbs is None:
        report.warnings.append(f"the driver's kernel time of {ms:g} ms is not plausible, so no bandwidth is given.")
    elif flops:
        report.gflops = flops / ms / 1e6


def record_repeats(report: Report, samples: list[float], copy_gbs: float | None, nbytes: int, cache: int) -> None:
    median, speed = quantile(samples, 0.5), report.bandwidth_gbs
    report.repeat = {
        "count": len(samples),
        "median_ms": median,
        "min_ms": min(samples),
        "max_ms": max(samples),
        "spread": (quantile(samples, 0.75) - quantile(samples, 0.25)) / median if median else 0.0,
        "copy_gbs": copy_gbs,
        "share_of_copy": speed / copy_gbs if speed and copy_gbs else None,
        "samples_ms": samples,
    }
    if report.repeat["spread"] > _NOISY:
        report.warnings.append(
            f"the run is noisy: its spread is {report.repeat['spread']:.0%}. Stop other work, or use a larger tensor."
        )
    if nbytes <= cache and not report.gflops:
        report.warnings.append(
            f"the data ({show_bytes(nbytes)}) fits in the device's cache ({show_bytes(cache)}), so the bandwidth "
            "is not that of its memory."
        )


def quantile(samples: list[float], share: float) -> float:
    """Linear between neighbours. NumPy's and the standard library's add 10 ms or more to start-up."""
    ordered, position = sorted(samples), (len(samples) - 1) * share
    below, above = ordered[floor(position)], ordered[ceil(position)]
    return below + (above - below) * (position % 1)


def describe_tensor(spec: TensorType) -> Json:
    return {
        "shape": list(spec.shape),
        "dtype": spec.dtype,
        "order": spec.order,
        "format": spec.format,
        "mem": spec.mem,
        "image": list(spec.image) if spec.mem == "image" else None,
    }


@contextmanager
def timed(timings: dict[str, float], *phases: str) -> Iterator[None]:
    """Adds the block's wall time, in milliseconds, to each of `phases`."""
    start = time.perf_counter()
    yield
    elapsed = (time.perf_counter() - start) * 1e3
    for phase in phases:
        timings[phase] = timings.get(phase, 0.0) + elapsed
