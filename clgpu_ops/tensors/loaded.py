"""`Loaded`: a tensor as it came from its file."""

from dataclasses import dataclass, field

import numpy as np

from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.kinds import Kind
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.sources import Source


@dataclass
class Remarks:
    """What a reader has to tell the user about a file."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Loaded:
    source: Source
    kind: Kind
    stored: Array  # Of any numeric type, byte order and memory order, and perhaps read-only. A picture is NHWC.
    remarks: Remarks

    def array(self, order: Order) -> Array:
        """The tensor for a job in that axis order, which matters only to a picture."""
        if self.kind is Kind.PICTURE and order == "nchw":
            return np.ascontiguousarray(self.stored.transpose(0, 3, 1, 2))
        return self.stored
