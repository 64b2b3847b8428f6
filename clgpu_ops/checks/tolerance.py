"""When two numbers count as the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from clgpu_ops.checks.pair import FLOAT64_GAPS, Pair
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import dtype_name, numeric

_SAMPLE = 1 << 18  # Elements from which a typical size is taken.


class NumberType(NamedTuple):
    """A floating-point type's spacing, and the default tolerance for it."""

    name: str
    mantissa_bits: int
    min_exponent: int
    rtol: float
    atol: float


FLOAT16 = NumberType("float16", 10, -14, 2e-3, 1e-3)
FLOAT32 = NumberType("float32", 23, -126, 1e-5, 1e-5)
FLOAT64 = NumberType("float64", 52, -1022, 1e-7, 1e-7)
INTEGER = NumberType("integer", 0, 0, 0, 0)
_COARSEST_FIRST = (NumberType("bfloat16", 7, -126, 1.6e-2, 1e-3), FLOAT16, FLOAT32, FLOAT64)


def coarser_type(*arrays: Array) -> NumberType:
    names = {"float64" if a.dtype.kind == "f" and a.itemsize > 8 else dtype_name(a.dtype) for a in arrays}
    return next((kind for kind in _COARSEST_FIRST if kind.name in names), INTEGER)


def has_integers(*arrays: Array) -> bool:
    return any(array.dtype.kind in "iub" for array in arrays)


def typical_size(array: Array) -> float:
    """The 90th percentile of the magnitudes that are finite and not zero, so that a few huge ones do not count."""
    values = numeric(array)
    values = values[np.isfinite(values) & (values != 0)]
    if values.size > _SAMPLE:
        values = values[np.random.default_rng(0).integers(0, values.size, _SAMPLE)]
    return float(np.quantile(np.abs(values.astype(np.float64)), 0.9, method="lower")) if values.size else 0.0


def ulps(a: Array, e: Array, kind: NumberType) -> Array:
    """How many values of the float type `kind` apart the finite `a` and `e` are, once rounded to it."""
    if a.dtype.name != kind.name:
        return np.asarray(np.abs(_position(a, kind) - _position(e, kind)))
    # Bits in sign and magnitude become ordered integers, whose unsigned difference cannot overflow.
    signed, unsigned = f"i{a.itemsize}", f"u{a.itemsize}"
    x, y = (_ordered(values.view(signed)) for values in (a, e))
    return np.asarray((np.maximum(x, y) - np.minimum(x, y)).view(unsigned))


def _ordered(bits: Array) -> Array:
    sign = bits >> (8 * bits.itemsize - 1)
    return np.asarray(((bits & np.iinfo(bits.dtype).max) ^ sign) - sign)


def _position(values: Array, kind: NumberType) -> Array:
    """The place of each value among those of `kind`, counted from zero."""
    size = np.abs(values)
    binade = np.frexp(np.maximum(size, 2.0**kind.min_exponent))[1] - 1
    steps = np.rint(np.ldexp(size, kind.mantissa_bits - binade))
    return np.asarray(
        np.copysign(steps + np.ldexp((binade - kind.min_exponent).astype(size.dtype), kind.mantissa_bits), values)
    )


@dataclass(frozen=True)
class Tolerance:
    """An element matches if |actual - expected| <= atol + rtol * |expected|, or if it is within `ulp`."""

    rtol: float = 0.0
    atol: float = 0.0
    ulp: int | None = None

    @classmethod
    def given(cls, options: Mapping[str, Any]) -> "Tolerance | None":
        """The tolerance that the user asked for, if any. What was left out is zero."""
        chosen = {name: options[name] for name in ("rtol", "atol", "ulp") if options.get(name) is not None}
        return cls(**chosen) if chosen else None

    def exceeded(self, pair: Pair, kind: NumberType, slack: Array | None = None) -> Array:
        """Which elements differ. NaN matches only NaN, and an infinity only itself.

        `slack` is a further absolute allowance for each element. A NaN in it allows nothing.
        """
        a, e = pair.a, pair.e
        allowed = self.atol + self.rtol * np.abs(e)
        if slack is not None:
            slack = np.fmax(slack.reshape(-1), 0)
            allowed = allowed + slack
        wrong = pair.exact_error > allowed
        if pair.rounded and self.rtol:
            # Large integers can differ by less than the rounding of `allowed`, so close calls are made in fractions.
            close = (np.maximum(np.abs(a), np.abs(e)) >= FLOAT64_GAPS) & (np.abs(pair.error / allowed - 1) < 1e-15)
            for index in np.flatnonzero(close):
                actual, expected = (Fraction(side[index].item()) for side in (pair.actual, pair.expected))
                absolute = Fraction(self.atol) + Fraction(0 if slack is None else slack[index].item())
                wrong[index] = abs(actual - expected) > absolute + Fraction(self.rtol) * abs(expected)
        is_exact = self.ulp == 0 and has_integers(pair.actual, pair.expected)  # So an integer is not rounded first.
        if self.ulp is not None and not is_exact and wrong.any():
            if kind is INTEGER:
                wrong &= pair.exact_error > min(self.ulp, 2**65)
            else:
                wrong &= ulps(a, e, kind) > min(self.ulp, 2**63)
        if not np.isfinite(pair.error.max(initial=0)):
            special = ~(np.isfinite(a) & np.isfinite(e))
            wrong = np.where(special, (a != e) & ~(np.isnan(a) & np.isnan(e)), wrong)
        return np.asarray(wrong)
