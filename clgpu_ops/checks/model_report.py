"""What the run of a model reports, besides what every run does."""

from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from clgpu_ops.checks.report import Figure, Report


class ReplacementRecord(TypedDict):
    """A user's kernel beside the built-in one, on one layer. An error is the largest, against the reference."""

    kernels: list[str]
    ok: bool
    ms: float
    error: Figure
    builtin_ms: float
    builtin_error: Figure


class LayerRecord(TypedDict):
    name: str
    type: str
    outputs: list[str]
    shape: list[int]  # Of the first of those.
    precision: str
    ms: float  # With the layers that are fused into it, and the conversions of its inputs.
    launches: int
    fused_into: str | None
    ok: NotRequired[bool]
    drift: NotRequired[float | str]  # From the float run.
    dump_drift: NotRequired[float | str]  # From another runtime's dump.
    overflow: NotRequired[bool]  # Whether it has values past fp16's range.
    replacement: NotRequired[ReplacementRecord]


class TypeRecord(TypedDict):
    type: str
    layers: int
    ms: float


@dataclass
class ModelReport(Report):
    layers: list[LayerRecord] = field(default_factory=list)
    by_type: list[TypeRecord] = field(default_factory=list)  # The slowest first.
    peak_memory_bytes: int = 0  # On the device, with the weights.
    weight_bytes: int = 0
    call_ms: float | None = None  # From host array to host array.
    first_bad: str | None = None
    first_overflow: str | None = None
    keep_fp32: list[str] = field(default_factory=list)

    def drifts(self) -> list[float | None]:
        """Each layer's, from the float run if there was one and else from the dumps."""
        found = (each.get("drift", each.get("dump_drift")) for each in self.layers)
        return [None if each is None else float(each) for each in found]
