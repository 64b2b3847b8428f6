"""The sizes of the errors between two tensors, gathered piece by piece."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from clgpu_ops.checks.pair import Pair, reported
from clgpu_ops.checks.tolerance import INTEGER, NumberType, ulps
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import json_number

# The upper ends of the histogram's bins of absolute error.
EDGES = (0.0, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
WORST = 5


@dataclass
class Statistics:
    """Sizes cover the elements that are finite on both sides."""

    kind: NumberType
    integers: bool = False  # Whether either side holds integers.
    brief: bool = False  # Leaves out what costs most: `max_rel`, `max_ulp`, `above` and `worst`.
    count: int = 0
    mismatches: int = 0
    not_finite: int = 0  # Mismatches with NaN or an infinity on either side.
    max_abs: float = 0.0
    max_rel: float = 0.0
    max_ulp: int = 0
    above: list[int] = field(default_factory=lambda: [0] * len(EDGES))
    products: Array = field(default_factory=lambda: np.zeros(3))  # a.e, a.a and e.e
    worst: list[tuple[float, int]] = field(default_factory=list)  # The error and the flat index.

    def add_equal(self, a: Array) -> None:
        self.count += a.size
        self._add_products(a, a)

    def add(self, pair: Pair, wrong: Array) -> None:
        """The next piece, and which of its elements mismatch."""
        a, e, error, exact, start = pair.a, pair.e, pair.error, pair.exact_error, self.count
        mismatches = int(np.count_nonzero(wrong))
        self.count += a.size
        self.mismatches += mismatches
        all_finite = np.isfinite(largest := error.max())
        if all_finite:
            largest = largest.item() if exact is error else exact.max()
        may_be_worst = len(self.worst) < WORST or not (all_finite and largest <= self.worst[-1][0])
        if mismatches and may_be_worst and not self.brief:
            self._add_worst(np.where(wrong, np.where(np.isnan(error), np.inf, exact), -1), start)
        if not all_finite:
            finite = np.isfinite(a) & np.isfinite(e)
            self.not_finite += int(np.count_nonzero(wrong & ~finite))
            a, e = a[finite], e[finite]
            # The difference of two float32 values may overflow.
            error = np.abs(a.astype(np.float64) - e) if a.dtype == np.float32 else error[finite]
            largest = error.max(initial=0).item() if exact is pair.error else exact[finite].max(initial=0)
        self._add_products(a, e)
        self.max_abs = max(self.max_abs, largest)
        if self.brief or not largest:
            return
        relative = error / np.abs(e)
        most = float(np.fmax.reduce(relative))
        self.max_rel = max(self.max_rel, most if math.isfinite(most) else float(relative[e != 0].max(initial=0)))
        self.max_ulp = max(self.max_ulp, int(largest if self.kind is INTEGER else ulps(a, e, self.kind).max()))
        for index, edge in enumerate(EDGES):
            if edge < largest:
                self.above[index] += int(np.count_nonzero(error > a.dtype.type(edge)))

    def _add_worst(self, scores: Array, start: int) -> None:
        """`scores` has the error of each mismatch, and -1 elsewhere."""
        for _ in range(WORST):
            index = int(scores.argmax())
            if scores[index] >= 0:
                self.worst.append((scores.item(index), start + index))
            scores[index] = -1
        self.worst = sorted(self.worst, key=lambda each: (-each[0], each[1]))[:WORST]

    def _add_products(self, a: Array, e: Array) -> None:
        products = [float(a @ a)] * 3 if a is e else [float(a @ e), float(a @ a), float(e @ e)]
        if not all(1e-20 < square < math.inf for square in products[1:]):
            finite = np.isfinite(a)
            a, e = a[finite].astype(np.float64), e[finite].astype(np.float64)
            products = [float(a @ e), float(a @ a), float(e @ e)]
        self.products += products

    @property
    def cosine(self) -> float | None:
        cross, actual, expected = self.products.tolist()
        norm = math.sqrt(actual) * math.sqrt(expected)
        return max(-1.0, min(1.0, cross / norm)) if 0 < norm < math.inf else None

    def to_dict(self) -> dict[str, Any]:
        counts = [a - b for a, b in zip([self.count - self.not_finite, *self.above], [*self.above, 0], strict=True)]
        bins = zip([*EDGES, "inf", "nan"], [*counts, self.not_finite], strict=True)
        return {
            "max_abs_error": reported(self.max_abs, self.integers),
            "max_rel_error": json_number(self.max_rel),
            "max_ulp_error": self.max_ulp,
            "cosine_similarity": self.cosine,
            "histogram": [{"up_to": edge, "count": count} for edge, count in bins],
        }
