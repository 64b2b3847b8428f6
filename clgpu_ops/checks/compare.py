"""Says whether, where and how two tensors differ, in one pass and in bounded memory."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any, cast

import numpy as np

from clgpu_ops.checks.pair import Pair, reported
from clgpu_ops.checks.places import Pattern
from clgpu_ops.checks.report import Check
from clgpu_ops.checks.statistics import Statistics
from clgpu_ops.checks.tolerance import INTEGER, Tolerance, coarser_type, has_integers
from clgpu_ops.errors import keyword
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import boxes, numeric
from clgpu_ops.tensors.layout import PLAIN, TEXELS, ImageKind
from clgpu_ops.tensors.shapes import Shape, plural, show_shape
from clgpu_ops.tensors.types import TensorType

Difference = tuple[tuple[slice, ...], Pair, Array | None]

# How far, in stored steps, OpenCL lets a normalized value lie from the exact one. Whole numbers must thus be equal.
_NORMALIZED_TOLERANCE = Tolerance(atol=0.6)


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
    is_rounded = tensor.kind.normalized and tolerance is None
    tolerance = tolerance or (_NORMALIZED_TOLERANCE if is_rounded else default_tolerance(actual, expected))
    if tensor.kind.normalized:
        actual, expected = (clamped_to_minus_one(each, tensor.dtype) for each in (actual, expected))
    # A tensor that is laid out under another shape has no texel to name.
    tensor = tensor.type if tensor.view is None else replace(tensor.type, view=None, format=PLAIN)
    with np.errstate(all="ignore"):
        if actual.shape == expected.shape:
            facts, patterns = _compare_elements(actual, expected, tolerance, tensor, slack)
        else:
            facts, patterns = _compare_shapes(actual, expected, tolerance, _for_patterns(tensor))
    if is_rounded and not facts["ok"] and facts["max_abs_error"] == 1:
        facts["message"] += (
            " None is off by more than 1, as when a driver rounds a near tie the other way. "
            f"Compare with unrounded values to tell, or give {keyword(atol=1)}."
        )
    check = {"name": name, **facts, "elements": actual.size, "shapes": [list(actual.shape), list(expected.shape)]}
    check |= {"tolerance": asdict(tolerance), "patterns": [{"kind": kind, "message": text} for kind, text in patterns]}
    return cast(Check, check)


def clamped_to_minus_one(array: Array, dtype: str) -> Array:
    """In a signed normalized type both -128 and -127 mean -1, and a driver may write either."""
    least, values = np.iinfo(dtype).min, numeric(array)
    is_least = (least <= values) & (values < least + 1)
    return np.where(is_least, least + 1, values) if least and is_least.any() else array


def _for_patterns(tensor: TensorType) -> TensorType:
    """The patterns know 2-D images of four lanes. To them any other texels are a plain tensor."""
    is_packed = tensor.kind.lanes == 4 and tensor.format != TEXELS
    return replace(tensor, kind=ImageKind()) if is_packed else tensor.as_plain()


def _compare_shapes(
    actual: Array, expected: Array, tolerance: Tolerance, tensor: TensorType
) -> tuple[dict[str, Any], list[Pattern]]:
    from clgpu_ops.checks.patterns import patterns_across_shapes

    patterns = patterns_across_shapes(actual, expected, tolerance, tensor)
    message = f"the shapes differ: {show_shape(actual.shape)}, and {show_shape(expected.shape)} was expected."
    unknown: dict[str, Any] = dict.fromkeys(Statistics(INTEGER).to_dict()) | {"histogram": [], "worst": []}
    return {"ok": False, "message": message, "mismatches": max(actual.size, expected.size), **unknown}, patterns


def _compare_elements(
    actual: Array, expected: Array, tolerance: Tolerance, tensor: TensorType, slack: Array | None
) -> tuple[dict[str, Any], list[Pattern]]:
    from clgpu_ops.checks.patterns import PatternFinder  # Here, since a job with no check need not load them all.

    statistics = Statistics(coarser_type(actual, expected), has_integers(actual, expected))
    finder, (shape, _) = PatternFinder(actual, expected, tolerance, _for_patterns(tensor)), tensor.named_shape
    for box, pair, wrong in differences(actual, expected, tolerance, shape, slack):
        if wrong is None:
            statistics.add_equal(pair.a)
            continue
        statistics.add(pair, wrong)
        if wrong.any():
            finder.add(pair, wrong, box)

    mismatches = statistics.mismatches
    # A caller that gives slack has allowed for rounding already.
    patterns = finder.patterns(statistics, may_be_rounding=slack is None) if mismatches else []
    elements = plural(actual.size, "element")
    return {
        "ok": not mismatches,
        "message": f"{mismatches:,} of {elements} wrong." if mismatches else f"no mismatch in {elements}.",
        "mismatches": mismatches,
        **statistics.to_dict(),
        "worst": [_element(actual, expected, index, tensor) for _, index in statistics.worst],
    }, patterns


def _element(actual: Array, expected: Array, flat_index: int, tensor: TensorType) -> dict[str, Any]:
    index = tuple(map(int, np.unravel_index(flat_index, actual.shape)))
    integers = has_integers(actual, expected)
    a, e = (reported(numeric(array[(*index, None)]).item(), integers) for array in (actual, expected))
    return {
        "index": list(index),
        "texel": tensor.coordinates(index),
        "actual": a,
        "expected": e,
    }
