"""The elementwise operators of one input. Each names its function in cl/functions.h."""

import math
from dataclasses import astuple
from typing import Any, Literal

from clgpu_ops.ops.base import Arrays, Tensors
from clgpu_ops.ops.elementwise import Elementwise, Function
from clgpu_ops.ops.fields import option
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order

Activation = Literal["relu", "relu6"]
# The range to which each activation clips.
RANGES = {None: (-math.inf, math.inf), "relu": (0.0, math.inf), "relu6": (0.0, 6.0)}


class Formula(Elementwise):
    """An activation. By default its function in cl/functions.h has its name, and takes its options as constants."""

    family = "one input"

    def functions(self, others: Tensors) -> list[Function]:
        return [Function(self.name.replace("-", "_"), None, astuple(self))]

    def formula(self, x: Array, /) -> Any:
        """The result, computed by NumPy: by default with its function of the same name."""
        return getattr(np, self.name)(x)

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        return [self.formula(inputs[0])]


class Scale(Formula):
    """Multiply by a number and add another.

    The result has the bits of NumPy's float32 x * S + B, with no fused multiply-add, rounded to nearest even
    in fp16.
    """

    name = "scale"
    multiplies_and_adds = True
    examples = ("in.npy --scale 2 --bias 1", "a.npy b.npy --scale 0.5 --precision fp16 --out-dir halved")

    scale: float = option(1.0, "The factor.", "S")
    bias: float = option(0.0, "The number to add.", "B")
    bias_before_scale: bool = option(False, "Compute (x + B) * S.")
    activation: Activation | None = option(None, "Apply this to the result.")

    def functions(self, others: Tensors) -> list[Function]:
        affine = Function("affine_bias_first" if self.bias_before_scale else "affine", None, (self.scale, self.bias))
        return [affine, Function("clip", None, RANGES[self.activation])] if self.activation else [affine]

    def formula(self, x: Array) -> Any:
        y = (x + self.bias) * self.scale if self.bias_before_scale else x * self.scale + self.bias
        return np.clip(y, *RANGES[self.activation]) if self.activation else y


class Relu(Formula):
    """max(x, 0)."""

    name = "relu"

    def functions(self, others: Tensors) -> list[Function]:
        return [Function("clip", None, RANGES["relu"])]

    def formula(self, x: Array) -> Any:
        return np.maximum(x, 0)


class Relu6(Formula):
    """min(max(x, 0), 6)."""

    name = "relu6"

    def functions(self, others: Tensors) -> list[Function]:
        return [Function("clip", None, RANGES["relu6"])]

    def formula(self, x: Array) -> Any:
        return np.clip(x, 0, 6)


class LeakyRelu(Formula):
    """x, times alpha where it is negative."""

    name = "leaky-relu"

    alpha: float = option(0.01, "The slope below zero.", "A")

    def formula(self, x: Array) -> Any:
        return np.where(x < 0, x * self.alpha, x)


class Clip(Formula):
    """min(max(x, MIN), MAX)."""

    name = "clip"

    min: float = option(-math.inf, "The lower bound.", "MIN")
    max: float = option(math.inf, "The upper bound.", "MAX")

    def formula(self, x: Array) -> Any:
        return np.minimum(np.maximum(x, self.min), self.max)


class Sigmoid(Formula):
    """1 / (1 + exp(-x))."""

    name = "sigmoid"
    exact = False

    def formula(self, x: Array) -> Any:
        return 1 / (1 + np.exp(-x))


class Tanh(Formula):
    """The hyperbolic tangent."""

    name = "tanh"
    exact = False


class HardSwish(Formula):
    """x * clip(x / 6 + 0.5, 0, 1)."""

    name = "hard-swish"
    exact = False

    def formula(self, x: Array) -> Any:
        return x * np.clip(x / 6 + 0.5, 0, 1)


class HardSigmoid(Formula):
    """clip(alpha * x + beta, 0, 1)."""

    name = "hard-sigmoid"
    multiplies_and_adds = True

    alpha: float = option(0.2, "The slope.", "A")
    beta: float = option(0.5, "The value at zero.", "B")

    def formula(self, x: Array) -> Any:
        return np.clip(x * self.alpha + self.beta, 0, 1)


class Swish(Formula):
    """x * sigmoid(alpha * x)."""

    name = "swish"
    exact = False

    alpha: float = option(1.0, "The sigmoid's steepness.", "A")

    def formula(self, x: Array) -> Any:
        return x / (1 + np.exp(-self.alpha * x))


class Gelu(Formula):
    """x times the normal distribution function at x."""

    name = "gelu"
    exact = False

    approximate: Literal["none", "tanh"] = option("none", "Use erf itself, or the tanh formula.")

    def functions(self, others: Tensors) -> list[Function]:
        return [Function("gelu_tanh" if self.approximate == "tanh" else "gelu")]

    def formula(self, x: Array) -> Any:
        if self.approximate == "tanh":
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return 0.5 * x * (1 + Erf().formula(x / math.sqrt(2)))


class Elu(Formula):
    """x, or alpha * (exp(x) - 1) where it is negative."""

    name = "elu"
    exact = False

    alpha: float = option(1.0, "The depth of the negative part.", "A")

    def formula(self, x: Array) -> Any:
        return np.where(x < 0, self.alpha * np.expm1(x), x)


class Softplus(Formula):
    """log(1 + exp(x))."""

    name = "softplus"
    exact = False

    def formula(self, x: Array) -> Any:
        return np.logaddexp(x, 0)


class Erf(Formula):
    """The error function."""

    name = "erf"
    exact = False

    def formula(self, x: Array) -> Any:
        return np.fromiter(map(math.erf, x.flat), float, x.size).reshape(x.shape)


class Abs(Formula):
    """The absolute value."""

    name = "abs"


class Neg(Formula):
    """-x."""

    name = "neg"

    def formula(self, x: Array) -> Any:
        return -x


class Exp(Formula):
    """e to the power x."""

    name = "exp"
    exact = False


class Log(Formula):
    """The natural logarithm."""

    name = "log"
    exact = False


class Sqrt(Formula):
    """The square root."""

    name = "sqrt"
    exact = False


class Rsqrt(Formula):
    """1 / sqrt(x)."""

    name = "rsqrt"
    exact = False

    def formula(self, x: Array) -> Any:
        return 1 / np.sqrt(x)


class Reciprocal(Formula):
    """1 / x."""

    name = "reciprocal"
    exact = False


class Square(Formula):
    """x * x."""

    name = "square"


class Sin(Formula):
    """The sine."""

    name = "sin"
    exact = False


class Cos(Formula):
    """The cosine."""

    name = "cos"
    exact = False
