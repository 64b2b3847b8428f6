"""The regression gate: this run's kernel time against an earlier report's."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from clgpu_ops.checks.report import SCHEMA, Check, Json, Report
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.tensors.layout import FRAMEWORKS
from clgpu_ops.tensors.text_limits import read_small_file
from clgpu_ops.tuning.timer import quantile

DEFAULT_SLOWDOWN = 1.2
DEFAULT_REPEAT = 30
MAX_MEBIBYTES = 64
# No run takes a time outside these, and the ratio to one could overflow.
_LEAST_MS, _MOST_MS = 1e-12, 1e12
# Below this, two event times cannot be told apart.
_RESOLUTION_MS = 0.001


def _device(summary: Json) -> Json:
    return {"device": summary["name"], "platform": summary["platform"]}


def _job(report: Json) -> Json:
    """What must be equal for times to be comparable. A kernel's code, launch and driver are what may change."""
    job = {**_device(report["device"]), "operator": report["op"], "precision": report["precision"]}
    for role in ("input", "output"):
        job[f"number of {role}s"] = len(report[f"{role}s"])
        for number, tensor in enumerate(report[f"{role}s"], start=1):
            job |= {f"{role} {number}'s {key}": tensor[key] for key in ("shape", "dtype", "order", "format", "mem")}
    return {**job, "options": report["job"]}


def _images(report: Json) -> list[Any]:
    return [tensor["image"] for tensor in (*report["inputs"], *report["outputs"])]


def _launches(report: Json) -> str:
    count, tuned = len(report["launches"]), sum(bool(each["tuned"]) for each in report["launches"])
    return f"{count} {'launch' if count == 1 else 'launches'}" + f" ({tuned} tuned)" * bool(tuned)


def _show_ratio(ratio: float) -> str:
    """This run's time over the baseline's. A large speed-up is turned over, since it would round to 0.00."""
    return f"{ratio:,.2f} times" if ratio >= 0.1 else f"{1 / ratio:,.0f} times as fast as"


@dataclass(frozen=True)
class Baseline:
    path: str
    job: Json
    images: list[Any]
    driver: str
    launches: str
    ms: float
    spread: float | None
    limit: float

    @classmethod
    def read(cls, path: str, limit: float) -> "Baseline":
        try:
            report: Any = json.loads(read_small_file(path, MAX_MEBIBYTES))
            if report["schema"] > SCHEMA:
                raise InputError(
                    f"{path} has schema {report['schema']}, from a newer clops. Upgrade, or record it again."
                )
            spread = float(report["repeat"]["spread"]) if report["repeat"] else None
            ms = float(report["timings_ms"]["kernel"])
            if ms == 0 and report["launches"]:
                raise InputError(f"the kernel of {path} was too short for its device's timer. Use a larger tensor.")
            if not (_LEAST_MS <= ms <= _MOST_MS and 0 <= (spread or 0) < math.inf) or report["bandwidth_gbs"] is None:
                raise ValueError
            driver = report["device"]["driver"]
            return cls(path, _job(report), _images(report), driver, _launches(report), ms, spread, limit)
        except OSError as error:
            raise InputError(f"cannot read the baseline {path}: {error.strerror}.") from error
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(
                f"{path} is not the report of one timed run. Record its JSON with {keyword(repeat=30)}."
            ) from error

    def require_device(self, summary: Json) -> None:
        self._require(_device(summary), "device")

    def _require(self, facts: Json, kind: str) -> None:
        for key, value in json.loads(json.dumps(facts)).items():
            if value != self.job.get(key):
                raise InputError(
                    f"the baseline {self.path} is from another {kind} ({key}: {json.dumps(self.job.get(key))} "
                    f"there, {json.dumps(value)} here). Record it again."
                )

    def _with_stored_formats(self, job: Json, frameworks: Collection[str]) -> Json:
        """A report may have been stored while a framework's name gave its buffers the layout of its images."""
        renamed = [(each.image, each.buffer) for name, each in FRAMEWORKS.items() if name in frameworks and each.image]
        return {key: self.job[key] if (self.job.get(key), value) in renamed else value for key, value in job.items()}

    def check(self, report: Report, frameworks: Collection[str] = ()) -> Check:
        """Fails if even the quicker quarter of the launches is past both the ratio and the baseline's own spread.

        `frameworks` are those whose names were given as the job's formats.
        """
        job = _job(report.to_dict())
        self._require(as_stored := self._with_stored_formats(job, frameworks), "job")
        if as_stored != job or self.images != _images(report.to_dict()):
            report.warnings.append("the baseline's tensors have another layout than this run's. Record it again.")
        if report.repeat is None or report.bandwidth_gbs is None:
            raise InputError("this run has no kernel time to compare with the baseline.")
        if self.driver != report.device["driver"]:
            report.warnings.append(f"the baseline is from driver {self.driver}, and this is {report.device['driver']}.")
        if self.spread is None:
            report.warnings.append(
                f"the baseline is a single launch, whose noise is unknown. Record it with {keyword(repeat=30)}."
            )
        ms, quick = report.timings_ms["kernel"], quantile(report.repeat["samples_ms"], 0.25)
        noise = self.ms * (self.spread or 0) + _RESOLUTION_MS if self.limit >= 1 else -math.inf
        ok = quick <= max(self.limit * self.ms, self.ms + noise)
        message = f"{_show_ratio(ms / self.ms)} the baseline's {self.ms:.4g} ms; the limit is {self.limit:g}."
        message += " That is within the noise." * (ok and ms > self.limit * self.ms)
        if not ok and (launches := _launches(report.to_dict())) != self.launches:
            message += f" It had {self.launches}, and this run has {launches}."
        return {"name": "baseline", "ok": ok, "message": message, "ratio": ms / self.ms, "baseline_ms": self.ms}
