"""Patterns that fp16 storage leaves: rounding and overflow."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from clgpu_ops.checks.places import Pattern
from clgpu_ops.checks.tolerance import FLOAT16, ulps
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import plural

_LARGEST = 65504.0
# With fewer errors, all pointing one way could be luck.
_ENOUGH_FOR_A_DIRECTION = 12


@dataclass
class HalfEvidence:
    overflows: int = 0
    only_rounding: bool = True
    toward_zero: int = 0
    away_from_zero: int = 0

    def add(self, a: Array, e: Array, wrong: Array) -> None:
        """Flat pieces of two float arrays that are not equal."""
        if not max(-a.min(), a.max()) < _LARGEST:
            size = np.abs(a)
            saturated = (size == _LARGEST) | (size == np.inf)
            self.overflows += int(np.count_nonzero(wrong & saturated & (e * np.sign(a) > _LARGEST)))
        if self.only_rounding:
            differ = wrong | ((a != e) & ~(np.isnan(a) & np.isnan(e)))
            a, e = a[differ], e[differ]
            # Small noise is not rounding unless one side holds fp16 values.
            in_fp16 = (a.astype(np.float16) == a) | (e.astype(np.float16) == e)
            self.only_rounding = bool((in_fp16 & (np.abs(e) < 65520) & (ulps(a, e, FLOAT16) <= 1)).all())
            smaller = int(np.count_nonzero(np.abs(a) < np.abs(e)))
            self.toward_zero += smaller
            self.away_from_zero += a.size - smaller

    def patterns(self) -> Iterator[Pattern]:
        if self.overflows:
            count = plural(self.overflows, "element")
            yield "fp16-overflow", f"fp16 overflow: inf or 65504 in {count} whose expected value is beyond fp16."
        elif self.only_rounding:
            truncated = not self.away_from_zero and self.toward_zero >= _ENOUGH_FOR_A_DIRECTION
            direction = ", and all point toward zero: a write to a half image truncates on some GPUs" * truncated
            yield "fp16-rounding", f"all errors are within fp16 rounding{direction}."
