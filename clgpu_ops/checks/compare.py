"""Says whether, where and how two tensors differ, in one pass and in bounded memory."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice
from typing import Any, cast

import numpy as np

from clgpu_ops.checks import rearranged
from clgpu_ops.checks.channel_order import channel_order, transposed_bgr
from clgpu_ops.checks.evidence import Evidence
from clgpu_ops.checks.half import HalfEvidence
from clgpu_ops.checks.half_texel import half_texel
from clgpu_ops.checks.packed import packed
from clgpu_ops.checks.pair import Pair, reported
from clgpu_ops.checks.places import Pattern, Places, box_shape
from clgpu_ops.checks.report import Check
from clgpu_ops.checks.rounding import RoundingEvidence
from clgpu_ops.checks.statistics import Statistics
from clgpu_ops.checks.tolerance import INTEGER, Tolerance, coarser_type, has_integers
from clgpu_ops.checks.zeros import ZeroEvidence
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import boxes, numeric
from clgpu_ops.tensors.layout import PLAIN
from clgpu_ops.tensors.shapes import Shape, plural, show_shape
from clgpu_ops.tensors.types import TensorType

Difference = tuple[tuple[slice, ...], Pair, Array | None]


def default_tolerance(actual: Array, expected: Array) -> Tolerance:
    kind = coarser_type(actual, expected)
    return Tolerance(kind.rtol, kind.atol)


def differences(
    actual: Array, expected: Array, tolerance: Tolerance, shape: Shape, slack: Array | None = None
) -> Iterator[Difference]:
    """Piece by piece, within `shape`: the box, its values, and the flat mismatches or None if all is equal."""
    kind = coarser_type(actual, expected)
    slack = None if slack is None else np.broadcast_to(slack, expected.shape).reshape(shape)
    actual, expected = actual.reshape(shape), expected.reshape(shape)
    # Once glibc has freed a block this large it keeps the pieces' temporaries, instead of mapping fresh pages
    # for each of them. That makes a large comparison several times as fast.
    np.empty(1 << 23, np.uint8)
    for box in boxes(shape):
        pair = Pair(actual[box], expected[box])
        if pair.is_equal():
            yield box, pair, None
        else:
            yield box, pair, tolerance.exceeded(pair, kind, None if slack is None else slack[box])


def compare(
    name: str,
    actual: Array,
    expected: Array,
    tolerance: Tolerance | None,
    tensor: TensorType,
    slack: Array | None = None,
) -> Check:
    """The check `name` of `actual` against `expected`. `tensor` gives the axes and texels of `actual` their meaning.

    `slack` is a further absolute allowance for each element, on top of `tolerance`. It broadcasts to `expected`.
    """
    tolerance = tolerance or default_tolerance(actual, expected)
    # A tensor that is laid out under another shape has no texel to name.
    tensor = tensor.type if tensor.view is None else replace(tensor.type, view=None, format=PLAIN)
    with np.errstate(all="ignore"):
        if actual.shape == expected.shape:
            facts, patterns = _compare_elements(actual, expected, tolerance, tensor, slack)
        else:
            facts, patterns = _compare_shapes(actual, expected, tolerance, tensor)
    check = {"name": name, **facts, "elements": actual.size, "shapes": [list(actual.shape), list(expected.shape)]}
    check |= {"tolerance": asdict(tolerance), "patterns": [{"kind": kind, "message": text} for kind, text in patterns]}
    return cast(Check, check)


def _compare_shapes(
    actual: Array, expected: Array, tolerance: Tolerance, tensor: TensorType
) -> tuple[dict[str, Any], list[Pattern]]:
    patterns: list[Pattern] = []
    if min(actual.size, expected.size) > 1:
        evidence = Evidence(actual, expected, tolerance, [])
        if actual.size == expected.size:
            patterns += list(rearranged.permuted(evidence)) or transposed_bgr(evidence)
        # NHWC has the bytes of a packed format, but a transposed tensor whose shape shows no lanes is no dump.
        is_transposed = patterns and sorted(actual.shape) == sorted(expected.shape)
        if not is_transposed or 4 in (actual.shape[-1], expected.shape[-1]):
            patterns += packed(evidence, tensor, explained=bool(patterns))
    message = f"the shapes differ: {show_shape(actual.shape)}, and {show_shape(expected.shape)} was expected."
    unknown: dict[str, Any] = dict.fromkeys(Statistics(INTEGER).to_dict()) | {"histogram": [], "worst": []}
    return {"ok": False, "message": message, "mismatches": max(actual.size, expected.size), **unknown}, patterns


def _compare_elements(
    actual: Array, expected: Array, tolerance: Tolerance, tensor: TensorType, slack: Array | None
) -> tuple[dict[str, Any], list[Pattern]]:
    statistics, half = Statistics(coarser_type(actual, expected), has_integers(actual, expected)), HalfEvidence()
    rounding, zeros = RoundingEvidence(actual, expected), ZeroEvidence(tensor)
    places, (shape, _) = Places(tensor), tensor.named_shape
    for box, pair, wrong in differences(actual, expected, tolerance, shape, slack):
        if wrong is None:
            statistics.add_equal(pair.a)
            continue
        statistics.add(pair, wrong)
        if wrong.any():
            half.add(pair.a, pair.e, wrong)
            rounding.add(pair, wrong)
            zeros.add(pair, wrong, box)
            places.add(wrong.reshape(box_shape(box)), box)

    mismatches, worst = statistics.mismatches, [index for _, index in statistics.worst]
    patterns: list[Pattern] = []
    if mismatches:
        evidence = Evidence(actual, expected, tolerance, worst)
        if mismatches > 1:
            # On a ramp, an offset also looks like a shift.
            patterns += list(rearranged.affine(evidence)) or rearranged.shifted(evidence, tensor)
            patterns += *rearranged.permuted(evidence), *rearranged.wrong_format(evidence, tensor)
        explained = bool(patterns)  # Whether a pattern predicts the actual values.
        patterns += half.patterns() if statistics.kind is not INTEGER else ()
        patterns += places.patterns(mismatches)
        # A caller that gives slack has allowed for rounding already. The tuner's verdict rests on `rounding`, so
        # none of the patterns below may take its place.
        if not patterns and slack is None and (noise := list(rounding.patterns(statistics))):
            patterns += noise
        elif mismatches > 1:
            patterns += (exact := _exact_patterns(evidence, tensor, explained))
            if not (explained or exact):
                patterns += places.lanes(mismatches)
                patterns += zeros.patterns(evidence, mismatches, [kind for kind, _ in patterns])
    elements = plural(actual.size, "element")
    return {
        "ok": not mismatches,
        "message": f"{mismatches:,} of {elements} wrong." if mismatches else f"no mismatch in {elements}.",
        "mismatches": mismatches,
        **statistics.to_dict(),
        "worst": [_element(actual, expected, index, tensor) for index in worst],
    }, patterns


def _exact_patterns(evidence: Evidence, tensor: TensorType, explained: bool) -> list[Pattern]:
    """The first of `channel-order`, `packed` and `half-texel` that fits, if any."""
    found = (pattern for find in (channel_order, packed, half_texel) for pattern in find(evidence, tensor, explained))
    return list(islice(found, 1)) or ([] if explained else list(transposed_bgr(evidence)))


def _element(actual: Array, expected: Array, flat_index: int, tensor: TensorType) -> dict[str, Any]:
    index = tuple(map(int, np.unravel_index(flat_index, actual.shape)))
    integers = has_integers(actual, expected)
    a, e = (reported(numeric(array[(*index, None)]).item(), integers) for array in (actual, expected))
    return {
        "index": list(index),
        "texel": None if tensor.format == PLAIN else dict(zip(("x", "y", "lane"), tensor.texel(index), strict=True)),
        "actual": a,
        "expected": e,
    }
