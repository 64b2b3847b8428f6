"""Times launches by the device's events, and puts the figures into a report."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from clgpu_ops.checks.report import Report
from clgpu_ops.device.base import Pending
from clgpu_ops.plan.executor import Executor, Inputs
from clgpu_ops.plan.sizing import SizedLaunch
from clgpu_ops.tensors.shapes import gigabytes_per_second, show_bytes
from clgpu_ops.tensors.types import TensorType

_WARM_UP_MS = 20
_MOST_ROUNDS = 128  # In one call of the device.
_NOISY = 0.1


class Contender(NamedTuple):
    """A plan with its launches settled, and its inputs."""

    executor: Executor
    inputs: Inputs


class Traffic(NamedTuple):
    """A tensor that a job reads or writes, and how much of it."""

    type: TensorType
    share: float = 1.0


def _total_bytes(traffic: Sequence[Traffic]) -> int:
    return round(sum(each.type.nbytes * each.share for each in traffic))


def start_timing(executor: Executor, sized: SizedLaunch, count: int, warm_up: int) -> Pending[list[float]]:
    """The milliseconds of `count` launches after `warm_up` others, queued back to back so the device never idles."""
    *copies, kernel = executor.prepare(sized)
    lefts = range(warm_up + count, 0, -_MOST_ROUNDS)
    parts = [start_rounds(executor, copies, [kernel], min(left, _MOST_ROUNDS)) for left in lefts]
    return lambda: [ms for part in parts for ms in part()][warm_up:]


def start_rounds(executor: Executor, copies: list[Any], kernels: list[Any], count: int) -> Pending[list[float]]:
    """The kernels' total time in each of `count` rounds. Every round starts from the same inputs."""
    once, each = ([], copies + kernels) if executor.renews_copies else (copies, kernels)
    launched, length = executor.start_launch(once + each * count), len(kernels)
    ends = [len(once) + len(each) * done for done in range(1, count + 1)]

    def totals() -> list[float]:
        times = launched()
        return [sum(times[end - length : end]) for end in ends]

    return totals


def time_plan(executor: Executor, inputs: Inputs, count: int, first_ms: Sequence[float]) -> dict[int, list[float]]:
    """`count` times for each step that is an operator's own kernel.

    Its warm-up is one launch, and up to 32 more that take 20 ms at the pace of `first_ms`, each step's time in a run.
    """
    timings = {}
    for index in executor.walk(inputs):
        if executor.plan.steps[index].phase == "kernel":
            warm_up = 1 + min(32, int(_WARM_UP_MS / max(first_ms[index], 1e-3)))
            timings[index] = start_timing(executor, executor.launches[index], count, warm_up)
    return {index: times() for index, times in timings.items()}


def record_speed(report: Report, traffic: Sequence[Traffic], samples: list[float], flops: int = 0) -> None:
    """`samples` are the operator's device times in milliseconds."""
    ms = report.timings_ms["kernel"] = quantile(samples, 0.5)
    report.bandwidth_gbs = gigabytes_per_second(_total_bytes(traffic), ms)
    if report.bandwidth_gbs is None:
        report.clear_bandwidth()
        report.warnings.append(f"the driver's kernel time of {ms:g} ms is not plausible, so no bandwidth is given.")
        return
    report.useful_bandwidth_gbs = sum(each.type.useful_bytes * each.share for each in traffic) / ms / 1e6
    if flops:
        report.gflops = flops / ms / 1e6


def record_repeats(report: Report, samples: list[float], copy_gbs: float | None) -> None:
    """Adds the spread and the share of copy bandwidth."""
    median, speed, useful = quantile(samples, 0.5), report.bandwidth_gbs, report.useful_bandwidth_gbs
    report.repeat = {
        "count": len(samples),
        "median_ms": median,
        "min_ms": min(samples),
        "max_ms": max(samples),
        "spread": (quantile(samples, 0.75) - quantile(samples, 0.25)) / median if median else 0.0,
        "copy_gbs": copy_gbs,
        "share_of_copy": speed / copy_gbs if speed and copy_gbs else None,
        "useful_share_of_copy": useful / copy_gbs if useful and copy_gbs else None,
        "samples_ms": samples,
    }


def warn_of_noise(report: Report) -> None:
    if report.repeat and report.repeat["spread"] > _NOISY:
        report.warnings.append(
            f"the run is noisy: its spread is {report.repeat['spread']:.0%}. Stop other work, or use a larger tensor."
        )


def warn_of_cache(report: Report, traffic: Sequence[Traffic], cache: int) -> None:
    nbytes = _total_bytes(traffic)
    if report.repeat and nbytes <= cache and not report.gflops:
        report.warnings.append(
            f"the data ({show_bytes(nbytes)}) fits in the device's cache ({show_bytes(cache)}), so the bandwidth "
            "is not that of its memory."
        )


def quantile(samples: list[float], share: float) -> float:
    """Linear between neighbours. NumPy's and the standard library's add 10 ms or more to start-up."""
    ordered, position = sorted(samples), (len(samples) - 1) * share
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)
