"""What the values of `random:` look like: its keys `scale`, `spread`, `low` and `high`."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.text_limits import check_digits, shortened


class Distribution(NamedTuple):
    """Normal values, unless it has `low` and `high`. A key that was not given is None."""

    scale: float | None = None
    spread: float | None = None  # Each value is multiplied by a random factor from 1 / spread to spread.
    low: float | None = None
    high: float | None = None

    @classmethod
    def parse(cls, keys: Mapping[str, str], name: str) -> "Distribution":
        given = cls(**{key: _number(keys[key], key, name) for key in cls._fields if key in keys})
        if (given.low is None) != (given.high is None):
            raise InputError(f"{name}: uniform values need both ends. Give ':low=' and ':high=', as in :low=0:high=1.")
        if given.low is not None and given.high is not None:
            if given.scale is not None or given.spread is not None:
                raise InputError(f"{name}: ':scale=' and ':spread=' are for normal values. Keep them or ':low=:high='.")
            if given.low > given.high:
                raise InputError(f"{name}: low, {given.low}, is above high, {given.high}. Swap them.")
        for key, least in (("scale", 0), ("spread", 1)):
            if (value := getattr(given, key)) is not None and value < least:
                raise InputError(f"{name}: ':{key}=' takes a number of {least} or more, not {value}.")
        return given

    @property
    def keys(self) -> dict[str, str]:
        """As a user would write them."""
        return {key: str(value).replace("e+", "e") for key, value in self._asdict().items() if value is not None}

    @property
    def is_constant(self) -> bool:
        return self.scale == 0 or (self.low is not None and self.low == self.high)

    def draw(self, seed: int, count: int, dtype: "np.dtype[Any]", name: str) -> Array:
        """`count` values of `dtype`."""
        random = np.random.default_rng(seed)
        if dtype.kind in "iu":
            return self._whole_numbers(random, count, dtype, name)
        with np.errstate(all="ignore"):
            if self.low is None or self.high is None:
                values = self._normal(random, count, np.promote_types(dtype, np.float32))
            elif math.isfinite(self.high - self.low):
                values = random.uniform(float(self.low), float(self.high), count)
            else:
                raise InputError(f"{name}: low and high are too far apart. Bring them closer.")
            values = values.astype(dtype, copy=False)
        if self.keys and not np.isfinite(values).all():
            raise InputError(f"{name} has values past the range of {dtype.name}. Make them smaller.")
        return values

    def _normal(self, random: "np.random.Generator", count: int, dtype: "np.dtype[Any]") -> Array:
        values = random.standard_normal(count, np.float32).astype(dtype, copy=False)
        if self.scale is not None:
            values = values * float(self.scale) if self.scale else np.zeros_like(values)
        if self.spread is not None:
            values *= float(self.spread) ** random.uniform(-1, 1, count)
        return values

    def _whole_numbers(self, random: "np.random.Generator", count: int, dtype: "np.dtype[Any]", name: str) -> Array:
        """As in NumPy, `high` is left out, so that `:low=0:high=N` gives indices."""
        limits = np.iinfo(dtype)
        misfit = InputError(f"{name} has values that do not fit {dtype.name}, from {limits.min} to {limits.max}.")
        if self.low is not None and self.high is not None:
            first = math.ceil(self.low)
            last = math.floor(self.high) if self.is_constant else math.ceil(self.high) - 1
            if last < first:
                raise InputError(f"{name} is for {dtype.name}, and holds no whole number. Widen the range.")
            if first < limits.min or last > limits.max:
                raise misfit
            return np.asarray(random.integers(first, last, count, dtype.name, endpoint=True), dtype)
        with np.errstate(all="ignore"):
            values = self._normal(random, count, np.dtype(np.float64))
        if self.scale is None:
            values = 4 * np.abs(values)
        values = np.rint(np.abs(values) if dtype.kind == "u" else values)
        if not ((values >= limits.min) & (values < float(limits.max + 1))).all():
            raise misfit
        return np.asarray(values.astype(dtype))


def _number(text: str, key: str, name: str) -> float:
    """A whole number stays one, so that the ends of a 64-bit range are exact."""
    check_digits(text)
    for kind in (int, float):
        with suppress(ValueError):
            if math.isfinite(value := kind(text)):
                return value
    raise InputError(f"{name}: ':{key}=' takes a finite number, not {shortened(text)!r}.")
