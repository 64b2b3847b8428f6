"""Names the faults behind a failed comparison: which patterns are tried, and which gives way to which."""

from itertools import islice

from clgpu_ops.checks import rearranged
from clgpu_ops.checks.channel_order import channel_order, transposed_bgr
from clgpu_ops.checks.evidence import Evidence
from clgpu_ops.checks.half import HalfEvidence
from clgpu_ops.checks.half_texel import half_texel
from clgpu_ops.checks.packed import packed
from clgpu_ops.checks.pair import Pair
from clgpu_ops.checks.places import Pattern, Places, box_shape
from clgpu_ops.checks.rounding import RoundingEvidence
from clgpu_ops.checks.statistics import Statistics
from clgpu_ops.checks.tolerance import INTEGER, Tolerance
from clgpu_ops.checks.zeros import ZeroEvidence
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.types import TensorType


def patterns_across_shapes(actual: Array, expected: Array, tolerance: Tolerance, tensor: TensorType) -> list[Pattern]:
    """For two tensors whose shapes differ."""
    patterns: list[Pattern] = []
    if min(actual.size, expected.size) > 1:
        evidence = Evidence(actual, expected, tolerance, [])
        if actual.size == expected.size:
            patterns += list(rearranged.permuted(evidence)) or transposed_bgr(evidence)
        # NHWC has the bytes of a packed format, but a transposed tensor whose shape shows no lanes is no dump.
        is_transposed = patterns and sorted(actual.shape) == sorted(expected.shape)
        if not is_transposed or 4 in (actual.shape[-1], expected.shape[-1]):
            patterns += packed(evidence, tensor, explained=bool(patterns))
    return patterns


class PatternFinder:
    """For two tensors of one shape. It is shown each piece that has mismatches, and then asked."""

    def __init__(self, actual: Array, expected: Array, tolerance: Tolerance, tensor: TensorType) -> None:
        self._actual, self._expected, self._tolerance, self._tensor = actual, expected, tolerance, tensor
        self._half, self._rounding = HalfEvidence(), RoundingEvidence(actual, expected)
        self._zeros, self._places = ZeroEvidence(tensor), Places(tensor)

    def add(self, pair: Pair, wrong: Array, box: tuple[slice, ...]) -> None:
        self._half.add(pair.a, pair.e, wrong)
        self._rounding.add(pair, wrong)
        self._zeros.add(pair, wrong, box)
        self._places.add(wrong.reshape(box_shape(box)), box)

    def patterns(self, statistics: Statistics, may_be_rounding: bool) -> list[Pattern]:
        mismatches, tensor = statistics.mismatches, self._tensor
        evidence = Evidence(self._actual, self._expected, self._tolerance, [index for _, index in statistics.worst])
        patterns: list[Pattern] = []
        if mismatches > 1:
            # On a ramp, an offset also looks like a shift.
            patterns += list(rearranged.affine(evidence)) or rearranged.shifted(evidence, tensor)
            patterns += *rearranged.permuted(evidence), *rearranged.wrong_format(evidence, tensor)
        explained = bool(patterns)  # Whether a pattern predicts the actual values.
        patterns += self._half.patterns() if statistics.kind is not INTEGER else ()
        patterns += self._places.patterns(mismatches)
        # The tuner's verdict rests on `rounding`, so none of the patterns below may take its place.
        if not patterns and may_be_rounding and (noise := list(self._rounding.patterns(statistics))):
            return noise
        if mismatches > 1:
            patterns += (exact := _exact_patterns(evidence, tensor, explained))
            if not (explained or exact):
                patterns += self._places.lanes(mismatches)
                patterns += self._zeros.patterns(evidence, mismatches, [kind for kind, _ in patterns])
        return patterns


def _exact_patterns(evidence: Evidence, tensor: TensorType, explained: bool) -> list[Pattern]:
    """The first of `channel-order`, `packed` and `half-texel` that fits, if any."""
    found = (pattern for find in (channel_order, packed, half_texel) for pattern in find(evidence, tensor, explained))
    return list(islice(found, 1)) or ([] if explained else list(transposed_bgr(evidence)))
