from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from clgpu_ops.ops.base import Operator, option
from clgpu_ops.tensors.launch import Launch, per_pair
from clgpu_ops.tensors.layout import Spec

if TYPE_CHECKING:
    from clgpu_ops.ops.base import Floats

_ACTIVATIONS = (None, "relu", "relu6")  # In the order of the kernel's enum.


@dataclass(frozen=True, kw_only=True)
class Scale(Operator):
    """Multiply by a number and add another.

    The result has the bits of NumPy's float32 x * S + B, rounded to nearest even in fp16.
    """

    name = "scale"
    examples = ("in.npy --scale 2 --bias 1", "a.npy b.npy --scale 0.5 --precision fp16 --out-dir halved")

    scale: float = option(1.0, "The factor.", "S")
    bias: float = option(0.0, "The number to add.", "B")
    bias_before_scale: bool = option(False, "Compute (x + B) * S.")
    activation: Literal["relu", "relu6"] | None = option(None, "Apply this to the result.")

    def _outputs(self, x: Spec) -> list[Spec]:
        return [replace(x)]

    def _launches(self, x: Spec, out: Spec) -> list[Launch]:
        scalars = self.scale, self.bias, self.bias_before_scale, _ACTIVATIONS.index(self.activation)
        return [per_pair("scale", out, {"x": x, "out": out}, *scalars)]

    def _reference(self, x: Floats) -> list[Floats]:
        import numpy as np

        scale, bias = np.float32(self.scale), np.float32(self.bias)
        y = (x + bias) * scale if self.bias_before_scale else x * scale + bias
        if self.activation:
            y = np.maximum(y, np.float32(0))
        if self.activation == "relu6":
            y = np.minimum(y, np.float32(6))
        return [y]
