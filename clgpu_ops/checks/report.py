"""What a run reports. `Report.to_dict` is the object that `--json` prints."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NotRequired, Required, TypedDict

from clgpu_ops.tensors.types import TensorType

SCHEMA = 1
PHASES = ("load", "build", "upload", "pack", "kernel", "unpack", "download", "save")

Json = dict[str, Any]
Figure = float | str | None  # NaN and the infinities are text, as strict JSON needs.


class TensorRecord(TypedDict):
    shape: list[int]
    dtype: str
    order: str
    format: str  # A neutral one or a filter's.
    axes: str  # Which of n, c, h and w each axis is laid out as.
    mem: str
    image: list[int] | None
    # These two are left out for a buffer, and for a packed RGBA image2d_t that is not normalized.
    image_type: NotRequired[str]
    channels: NotRequired[str]
    name: NotRequired[str]  # The argument of a user's kernel.
    source: NotRequired[str]  # An input's file.
    path: NotRequired[str | None]  # An output's file.


LaunchRecord = TypedDict(
    "LaunchRecord",
    {"kernel": str, "global": list[int], "local": list[int] | None, "ms": float, "variant": str, "tuned": bool},
)


class StepRecord(TypedDict):
    op: str
    order: str
    shape: list[int]
    ms: float
    fused: bool
    ok: NotRequired[bool]
    error: NotRequired[float | str]
    kernel: NotRequired[str]  # The name of a user's kernel.


class TuningRecord(TypedDict):
    kernel: str
    winner: Json | None
    gain_over_default: float
    gain_over_driver: float | None
    finalists: list[Json]
    rejected: list[Json]
    tried: int
    untried: int


class RepeatRecord(TypedDict):
    count: int
    median_ms: float
    min_ms: float
    max_ms: float
    spread: float
    copy_gbs: float | None
    share_of_copy: float | None
    useful_share_of_copy: float | None
    samples_ms: list[float]


class FailureRecord(TypedDict):
    """The failing cases of a sweep that have something in common, and the smallest of them."""

    when: str | None  # A condition that they all meet, if one was found.
    where: str | None  # Its opposite, which leaves them out.
    failed: int
    passed: int  # Cases that meet `when` too.
    shape: list[int]
    variables: dict[str, int | float]
    inputs: list[str | None]  # As `failing_inputs`.
    checks: list[str]  # The names of those that the smallest fails.
    versus: list[str]  # The names of the rivals that are wrong.
    command: str | None


class SweepRecord(TypedDict):
    passed: int  # Until the first failure was shrunk.
    skipped: int
    failing_shape: list[int] | None
    command: str | None
    own_inputs_ok: bool | None
    values_passed: int
    values_skipped: int
    failing_values: str | None
    failing_inputs: list[str | None] | None  # What replaces each input to show the failure. None keeps that one.
    failing_variables: dict[str, int | float] | None  # Their values in the smallest failing case.
    cases: int  # Of shapes and variables that ran. `passed`, `skipped` and `failed` count such cases too.
    failed: int
    failures: list[FailureRecord]


class VersusRecord(TypedDict):
    """How another kernel or an operator fares against the first. A wrong one has no figures."""

    name: str
    ok: bool
    speedup: float | None  # Above 1 when it is the quicker.
    interval: list[float] | None
    significant: bool | None
    ms: float | None
    first_ms: float | None  # The first kernel's time in the same rounds.
    launches: list[LaunchRecord]
    tuning: list[TuningRecord]


class Check(TypedDict, total=False):
    """One verdict. Its other keys depend on its kind: docs/checks.md has those of a comparison."""

    name: Required[str]
    ok: Required[bool]
    message: Required[str]
    output: str
    step: int
    layer: str
    # A comparison.
    mismatches: int
    elements: int
    shapes: list[list[int]]
    tolerance: dict[str, float | None]
    patterns: list[dict[str, str]]
    max_abs_error: Figure
    max_rel_error: Figure
    max_ulp_error: int | None
    cosine_similarity: float | None
    histogram: list[Json]
    worst: list[Json]
    rounding: Json
    fp16: Json  # The loss of half arithmetic, and whether values overflowed.
    flushed: int  # Elements that `verify` let pass, since the device flushes subnormals.
    # A fault's place.
    count: int
    index: list[int]
    texel: dict[str, int] | None
    findings: list[Json]
    # A baseline.
    ratio: float
    baseline_ms: float


@dataclass
class Report:
    """The fields are the keys of the JSON report, and hold the same plain values."""

    schema: ClassVar[int] = SCHEMA
    op: str
    precision: str
    device: dict[str, str]
    inputs: list[TensorRecord]
    outputs: list[TensorRecord]
    launches: list[LaunchRecord] = field(default_factory=list)
    timings_ms: dict[str, float] = field(default_factory=lambda: dict.fromkeys((*PHASES, "total"), 0.0))
    bandwidth_gbs: float | None = 0.0
    useful_bandwidth_gbs: float | None = 0.0  # Without the unused lanes.
    gflops: float | None = None
    job: list[dict[str, str]] = field(default_factory=list)
    steps: list[StepRecord] = field(default_factory=list)
    tuning: list[TuningRecord] = field(default_factory=list)
    fp16_emulated: bool = False
    repeat: RepeatRecord | None = None
    sweep: SweepRecord | None = None
    versus: list[VersusRecord] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return all(check["ok"] for check in self.checks)

    def add_failures(self, other: "Report", reworded: Callable[[str], str]) -> None:
        """Takes the failed checks of another run of the same job, in place of those of that name which passed here."""
        failed = [check | {"message": reworded(check["message"])} for check in other.checks if not check["ok"]]
        overruled = {(check["name"], check.get("output")) for check in failed}
        self.checks = [check for check in self.checks if (check["name"], check.get("output")) not in overruled] + failed

    def clear_bandwidth(self) -> None:
        """Says that it is unknown, as when nothing has run."""
        self.bandwidth_gbs = self.useful_bandwidth_gbs = None

    def add_times(self, phase_ms: Mapping[str, float]) -> None:
        for phase, ms in phase_ms.items():
            self.timings_ms[phase] += ms

    def to_dict(self) -> Json:
        return {"schema": SCHEMA, **{each.name: getattr(self, each.name) for each in fields(self)}}


def describe_tensor(tensor: TensorType, name: str | None = None) -> TensorRecord:
    record: TensorRecord = {
        "shape": list(tensor.shape),
        "dtype": tensor.given_dtype,
        "order": tensor.order,
        "format": tensor.format,
        "axes": tensor.axis_names,
        "mem": tensor.mem,
        "image": list(tensor.image_size) if tensor.mem == "image" else None,
    }
    if not tensor.is_usual_kind:
        record["image_type"], record["channels"] = tensor.kind.type, tensor.kind.channels
    return record if name is None else {"name": name, **record}


@contextmanager
def timed(timings: dict[str, float], *phases: str) -> Iterator[None]:
    """Adds the block's wall time, in milliseconds, to each of `phases`."""
    start = time.perf_counter()
    yield
    elapsed = (time.perf_counter() - start) * 1e3
    for phase in phases:
        timings[phase] = timings.get(phase, 0.0) + elapsed
