"""The regression gate: this run's kernel time against an earlier report's."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clgpu_ops.errors import InputError
from clgpu_ops.options import Options
from clgpu_ops.report import SCHEMA, Json, Report, quantile

DEFAULT_SLOWDOWN = 1.2
DEFAULT_REPEAT = 30
# Below this, two event times cannot be told apart.
_RESOLUTION_MS = 0.001


def _job(report: Json) -> Json:
    """What must be equal for times to be comparable. A kernel's code, launch and driver are what may change."""
    tensors = {
        role: [{key: tensor[key] for key in ("shape", "dtype", "order", "format", "mem")} for tensor in report[role]]
        for role in ("inputs", "outputs")
    }
    device = {"device": report["device"]["name"], "platform": report["device"]["platform"]}
    return {**device, "operator": report["op"], "precision": report["precision"], **tensors, "options": report["job"]}


@dataclass(frozen=True)
class Baseline:
    path: str
    job: Json
    driver: str
    ms: float
    spread: float | None
    limit: float

    @classmethod
    def read(cls, path: str, max_slowdown: float | None) -> "Baseline":
        limit = DEFAULT_SLOWDOWN if max_slowdown is None else max_slowdown
        if not 0 < limit < math.inf:
            raise InputError(f"--max-slowdown takes a ratio above 0, such as 1.2, not {limit:g}.")
        try:
            report: Any = json.loads(Path(path).read_bytes())
            if report["schema"] > SCHEMA:
                raise InputError(
                    f"{path} has schema {report['schema']}, from a newer clops. Upgrade, or record it again."
                )
            spread = float(report["repeat"]["spread"]) if report["repeat"] else None
            ms = float(report["timings_ms"]["kernel"])
            if not (0 < ms < math.inf and 0 <= (spread or 0) < math.inf) or report["bandwidth_gbs"] is None:
                raise ValueError
            return cls(path, _job(report), report["device"]["driver"], ms, spread, limit)
        except OSError as error:
            raise InputError(f"cannot read the baseline {path}: {error.strerror}.") from error
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise InputError(
                f"{path} is not the report of one timed run. Record it with --repeat 30 --json."
            ) from error

    def check(self, report: Report) -> Json:
        """Fails if even the quicker quarter of the launches is past both the ratio and the baseline's own spread."""
        for key, value in json.loads(json.dumps(_job(report.to_dict()))).items():
            if value != self.job[key]:
                raise InputError(
                    f"the baseline {self.path} is from another {'device' if key in ('device', 'platform') else 'job'}: "
                    f"its {key} {json.dumps(self.job[key])}, and here {json.dumps(value)}. Record it again."
                )
        if report.repeat is None or report.bandwidth_gbs is None:
            raise InputError("this run has no kernel time to compare with the baseline.")
        if self.driver != report.device["driver"]:
            report.warnings.append(f"the baseline is from driver {self.driver}, and this is {report.device['driver']}.")
        if self.spread is None:
            report.warnings.append(
                "the baseline is a single launch, whose noise is unknown. Record it with --repeat 30."
            )
        ms, quick = report.timings_ms["kernel"], quantile(report.repeat["samples_ms"], 0.25)
        noise = self.ms * (self.spread or 0) + _RESOLUTION_MS if self.limit >= 1 else -math.inf
        ok = quick <= max(self.limit * self.ms, self.ms + noise)
        message = f"{ms / self.ms:.2f} times the baseline's {self.ms:.4g} ms; the limit is {self.limit:g}."
        message += " That is within the noise." * (ok and ms > self.limit * self.ms)
        return {"name": "baseline", "ok": ok, "message": message, "ratio": ms / self.ms, "baseline_ms": self.ms}


def gate_options(path: str | None, max_slowdown: float | None, options: Options) -> tuple[Baseline | None, Options]:
    """The gate that --baseline asks for, and `options` with the repetitions that it needs."""
    if path is None:
        if max_slowdown is not None:
            raise InputError("--max-slowdown needs a report to compare with. Add --baseline.")
        return None, options
    return Baseline.read(path, max_slowdown), {"repeat": DEFAULT_REPEAT, **options}
