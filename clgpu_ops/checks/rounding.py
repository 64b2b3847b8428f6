"""The pattern `rounding`: the noise that is left when a long sum is taken in another order."""

import math
from collections.abc import Iterator
from decimal import ROUND_UP, Context
from functools import cached_property

import numpy as np

from clgpu_ops.checks.pair import Pair
from clgpu_ops.checks.places import Pattern
from clgpu_ops.checks.statistics import Statistics
from clgpu_ops.checks.tolerance import FLOAT16, FLOAT32, NumberType, coarser_type, has_integers
from clgpu_ops.errors import keyword
from clgpu_ops.tensors.arrays import Array

# Errors here are relative: over the larger of the expected value and the values' typical size.
# A running sum of 10,000 terms leaves a root mean square of about 16 epsilons.
_MOST_EPSILONS = 64
# In a 16-bit type that would be an error of ordinary size. One missing term of 100,000 leaves more than this.
_MOST_NOISE = 0.003
# Errors this small are rounding in a 32-bit or wider type, however few elements have them.
_LAST_PLACES = 2
# How far the largest error may lie above that limit, and above nine in ten of the errors.
_PEAK = 10
# Noise touches at least this many elements, and this share of those that are not zero.
_LEAST_COUNT, _LEAST_SHARE = 8, 0.4
_SAMPLE = 1 << 14


class RoundingEvidence:
    """The size of every mismatch is gathered piece by piece. A fixed sample tells whether the errors are noise."""

    def __init__(self, actual: Array, expected: Array) -> None:
        self._actual, self._expected = np.atleast_1d(actual, expected)
        self._peak = math.inf if has_integers(actual, expected) else 0.0  # The largest relative error of a mismatch.

    def add(self, pair: Pair, wrong: Array) -> None:
        """A piece that has mismatches."""
        if self._peak <= _PEAK * _MOST_NOISE:
            peak = float((pair.error[wrong] / self._scale(pair.e[wrong])).max())
            self._peak = max(self._peak, peak) if math.isfinite(peak) else math.inf

    def patterns(self, statistics: Statistics) -> Iterator[Pattern]:
        if self._peak > _PEAK * _MOST_NOISE:
            return
        if statistics.kind.mantissa_bits >= FLOAT32.mantissa_bits and statistics.max_ulp <= _LAST_PLACES:
            cause = f"the errors are in the last place of {statistics.kind.name}"
            yield "rounding", f"{cause}. {keyword(ulp=statistics.max_ulp)} would pass."
        elif self._is_noise():
            cause = f"the errors are noise, as small as a {self._kind.name} sum in another order leaves"
            atol = float(Context(prec=2, rounding=ROUND_UP).create_decimal(1.001 * statistics.max_abs))
            yield "rounding", f"{cause}. {keyword(atol=atol)} would pass."

    def _is_noise(self) -> bool:
        limit = min(_MOST_EPSILONS * 2.0**-self._kind.mantissa_bits, _MOST_NOISE)
        scale = self._scale(self._sample.e)
        errors, values = (np.asarray(each / scale, float) for each in (self._sample.difference(), self._sample.e))
        sizes = np.abs(errors[errors != 0])
        if sizes.size < max(_LEAST_COUNT, _LEAST_SHARE * errors.size) or not np.sqrt(np.mean(sizes**2)) <= limit:
            return False
        if self._peak > _PEAK * min(limit, np.quantile(sizes, 0.9, method="lower")):
            return False
        # A constant factor and offset explain little of noise, though more of a small sample by chance.
        basis = np.stack([values, np.asarray(scale.min() / scale, float)], axis=1)
        fitted = basis @ np.linalg.lstsq(basis, errors)[0]
        return bool(fitted @ fitted < min(0.1 + 16 / errors.size, 0.9) * (errors @ errors))

    def _scale(self, e: Array) -> Array:
        return np.asarray(np.maximum(np.abs(e), self._typical))

    @cached_property
    def _sample(self) -> Pair:
        """Elements that are finite on both sides, and not zero on both."""
        size = self._actual.size
        indexes = np.arange(size) if size <= _SAMPLE else np.random.default_rng(0).integers(0, size, _SAMPLE)
        at = np.unravel_index(indexes, self._actual.shape)
        pair = Pair(self._actual[at], self._expected[at])
        kept = np.isfinite(pair.error) & ((pair.a != 0) | (pair.e != 0))
        return Pair(pair.a[kept], pair.e[kept])

    @cached_property
    def _typical(self) -> float:
        """The median size of the expected values, which a few huge ones do not move."""
        sizes = np.abs(self._sample.e[self._sample.e != 0])
        return float(np.median(sizes)) if sizes.size else 0.0

    @cached_property
    def _kind(self) -> NumberType:
        """The coarser type. A side that alone holds only values of a narrower one was computed in that."""
        kinds = [coarser_type(self._actual, self._expected)]
        for kind in (FLOAT16, FLOAT32):
            if sum(bool((side.astype(kind.name) == side).all()) for side in (self._sample.a, self._sample.e)) == 1:
                kinds.append(kind)
        return min(kinds, key=lambda kind: kind.mantissa_bits)
