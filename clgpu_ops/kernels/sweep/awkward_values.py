"""The values that `--sweep-values` tries, mildest first."""

from collections.abc import Iterator
from typing import NamedTuple

from clgpu_ops.tensors.distribution import Distribution

# Each size is also tried as its reciprocal. The square of the last float size still fits a float.
_HALF_SIZES = (10, 100, 1000, 10_000)
_FLOAT_SIZES = (*_HALF_SIZES, 1e6, 1e9, 1e12, 1e15)


class AwkwardValues(NamedTuple):
    name: str
    distribution: Distribution


def awkward_values(half: bool) -> Iterator[AwkwardValues]:
    yield AwkwardValues("ordinary values", Distribution())
    yield AwkwardValues("zeros", Distribution(scale=0))
    yield AwkwardValues("negative values", Distribution(low=-1, high=-0.5))
    yield AwkwardValues("equal values", Distribution(low=1, high=1))
    yield AwkwardValues("equal negative values", Distribution(low=-0.1, high=-0.1))
    for size in _HALF_SIZES if half else _FLOAT_SIZES:
        yield AwkwardValues("large values", Distribution(scale=size))
        yield AwkwardValues("large negative values", Distribution(low=-size, high=-size / 2))
        if size <= (1000 if half else 10_000):  # Further out, few numbers lie that close together.
            yield AwkwardValues("large values that lie close together", Distribution(low=size - 1, high=size + 1))
        yield AwkwardValues("tiny values", Distribution(scale=1 / size))
        yield AwkwardValues("values of mixed sizes", Distribution(spread=size))
