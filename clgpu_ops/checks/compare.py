"""Says whether two tensors hold the same values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clgpu_ops.tensors.dtypes import chunks


def compare(actual: NDArray[Any], expected: NDArray[Any]) -> dict[str, Any]:
    """NaN matches only NaN."""
    mismatches = sum(
        int(np.count_nonzero((a != e) & ~(np.isnan(a) & np.isnan(e))))
        for (_, a), (_, e) in zip(chunks(actual), chunks(expected), strict=True)
    )
    return {"ok": mismatches == 0, "mismatches": mismatches, "elements": actual.size}
