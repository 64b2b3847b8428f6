"""How near a model's tensor must be to another run's, after many layers have each rounded."""

from collections.abc import Mapping

import numpy as np

from clgpu_ops.api.models.prepared import Prepared
from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.report import Check
from clgpu_ops.checks.tolerance import Tolerance, typical_size
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import FP16_OVERFLOW, numeric
from clgpu_ops.tensors.layout import Precision

# The share of a value, and of its tensor's size, that is allowed by default.
AFTER_MANY_LAYERS: dict[Precision, float] = {"fp32": 1e-3, "fp16": 2e-2}
AFTER_ONE_LAYER: dict[Precision, float] = {"fp32": 1e-4, "fp16": 5e-3}
_MASK_DEPTH = 50


def _is_mask(values: Array) -> Array:
    """Which values are those of a mask, such as -1e4 among attention scores: far below the largest, and below 0."""
    return np.asarray(values < -_MASK_DEPTH * np.float64(values.max(initial=1, where=np.isfinite(values))))


def size_of(values: Array) -> float:
    """That of the typical value, but for a mask's. Most probabilities are near 0, so their mean square counts too."""
    real = values[np.isfinite(values) & ~_is_mask(values)].astype(np.float64)
    return max(typical_size(real), min(1.0, float(np.sqrt(np.mean(real.clip(-1e9, 1e9) ** 2))))) if real.size else 0.0


def compare_runs(
    check: str,
    model: Prepared,
    name: str,
    actual: Array,
    expected: Array,
    tolerance: Tolerance | None = None,
    shares: Mapping[Precision, float] = AFTER_MANY_LAYERS,
    in_fp16: bool = False,
    slack: Array | None = None,
) -> Check:
    """The `check` of the tensor `name`. `in_fp16` says that the other run was. Integers and booleans must be equal."""
    if model.network.tensors[name].dtype.kind != "f":
        return compare(check, actual, expected, tolerance or Tolerance(), model.layout_of(name))
    values = numeric(expected)
    precision = "fp16" if in_fp16 or expected.dtype == np.float16 else model.default.precision
    if precision == "fp16" and actual.shape == values.shape and values.dtype.kind == "f":
        # A mask past fp16's range is minus infinity on either side, and serves as well.
        is_masked = _is_mask(values) & (np.maximum(values, actual) <= np.float32(-FP16_OVERFLOW))
        expected = np.where(is_masked, actual, values) if is_masked.any() else expected
    allowed = tolerance or Tolerance(shares[precision], shares[precision] * size_of(values))
    return compare(check, actual, expected, allowed, model.layout_of(name), slack)


def compare_outputs(
    check: str, model: Prepared, outputs: Mapping[str, Array], goldens: Mapping[str, Array], tolerance: Tolerance | None
) -> list[Check]:
    declared = {name: model.network.as_declared(name, outputs[name]) for name in goldens}
    return [
        compare_runs(check, model, name, declared[name], each, tolerance) | {"output": name}
        for name, each in goldens.items()
    ]
