"""How near a model's tensor must be to another run's, after many layers have each rounded."""

import numpy as np

from clgpu_ops.checks.tolerance import Tolerance, typical_size
from clgpu_ops.graph.network import TensorInfo
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import numeric
from clgpu_ops.tensors.layout import Precision

# The share of a value, and of its tensor's size, that is allowed by default.
AFTER_MANY_LAYERS: dict[Precision, float] = {"fp32": 1e-3, "fp16": 2e-2}
AFTER_ONE_LAYER: dict[Precision, float] = {"fp32": 1e-4, "fp16": 5e-3}


def relative_tolerance(expected: Array, info: TensorInfo, share: float) -> Tolerance:
    """Integers and booleans must be equal. The root mean square counts too, since most probabilities are near 0."""
    if info.dtype.kind != "f":
        return Tolerance()
    values = numeric(expected)
    finite = values[np.isfinite(values)].astype(np.float64)
    return Tolerance(
        share, share * max(typical_size(expected), float(np.sqrt(np.mean(finite**2))) if finite.size else 0)
    )
