"""The elementwise operators of two inputs, which broadcast both as NumPy does."""

from functools import reduce
from typing import Any, ClassVar

from clgpu_ops.ops.base import Arrays, Tensors
from clgpu_ops.ops.elementwise import Elementwise, Function
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order


class Binary(Elementwise):
    """An operator whose function in cl/functions.h has its name."""

    family = "two inputs"
    inputs = ("A", "B")
    examples = ("a.npy b.npy", "random:2x6x3x3 random:6x1x1 --verify")
    ufunc: ClassVar[str]  # NumPy's name for it, unless it has a `formula` of its own.

    def functions(self, others: Tensors) -> list[Function]:
        return [Function(self.name.replace("-", "_"), operand) for operand in others]

    def formula(self, a: Array, b: Array, /) -> Any:
        """The result, computed by NumPy."""
        return getattr(np, self.ufunc)(a, b)

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        return [reduce(self.formula, inputs)]


class Add(Binary):
    """A + B."""

    name = "add"
    ufunc = "add"


class Sum(Binary):
    """The sum of the inputs, from left to right."""

    name = "sum"
    inputs = ("A", "[B]...")
    ufunc = "add"

    def functions(self, others: Tensors) -> list[Function]:
        return [Function("add", operand) for operand in others]


class Sub(Binary):
    """A - B."""

    name = "sub"
    ufunc = "subtract"


class Mul(Binary):
    """A * B."""

    name = "mul"
    ufunc = "multiply"


class Div(Binary):
    """A / B."""

    name = "div"
    exact = False
    ufunc = "divide"


class Max(Binary):
    """The largest of the inputs. NaN wins."""

    name = "max"
    inputs = ("A", "[B]...")
    ufunc = "maximum"


class Min(Binary):
    """The smallest of the inputs. NaN wins."""

    name = "min"
    inputs = ("A", "[B]...")
    ufunc = "minimum"


class Pow(Binary):
    """A to the power B."""

    name = "pow"
    exact = False
    ufunc = "power"


class PRelu(Binary):
    """X, times SLOPE where it is negative."""

    name = "prelu"
    inputs = ("X", "SLOPE")

    def formula(self, a: Array, b: Array) -> Any:
        return np.where(a < 0, a * b, a)
