"""A quick comparison for one row of a table: the verdict of `compare` and its main figures, with no diagnosis."""

from dataclasses import asdict

import numpy as np

from clgpu_ops.checks.compare import default_tolerance, differences
from clgpu_ops.checks.pair import reported
from clgpu_ops.checks.report import Json
from clgpu_ops.checks.statistics import Statistics
from clgpu_ops.checks.tolerance import Tolerance, coarser_type, has_integers
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import with_rank


def compare_briefly(actual: Array, expected: Array, tolerance: Tolerance | None) -> Json:
    """Some of the keys that `compare` gives, with the same values."""
    tolerance = tolerance or default_tolerance(actual, expected)
    statistics = Statistics(coarser_type(actual, expected), has_integers(actual, expected), brief=True)
    if same_shape := actual.shape == expected.shape:
        with np.errstate(all="ignore"):
            for _, pair, wrong in differences(actual, expected, tolerance, with_rank(actual.shape, 4)):
                if wrong is None:
                    statistics.add_equal(pair.a)
                else:
                    statistics.add(pair, wrong)
    return {
        "ok": same_shape and not statistics.mismatches,
        "shapes": [list(actual.shape), list(expected.shape)],
        "mismatches": statistics.mismatches if same_shape else max(actual.size, expected.size),
        "elements": actual.size,
        "max_abs_error": reported(statistics.max_abs, statistics.integers) if same_shape else None,
        "cosine_similarity": statistics.cosine,
        "tolerance": asdict(tolerance),
    }
