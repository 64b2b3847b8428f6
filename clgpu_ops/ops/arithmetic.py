"""The elementwise operators of two inputs, which broadcast both as NumPy does."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from clgpu_ops.ops.elementwise import Elementwise, Step
from clgpu_ops.tensors.layout import Order, Spec

if TYPE_CHECKING:
    from clgpu_ops.ops.base import Floats


@dataclass(frozen=True, kw_only=True)
class Binary(Elementwise):
    """An operator whose function in cl/functions.h has its name."""

    family = "two inputs"
    inputs = ("A", "B")
    examples = ("a.npy b.npy", "random:2x6x3x3 random:6x1x1 --verify")

    def _steps(self, *operands: Spec) -> list[Step]:
        return [Step(self.name, operand) for operand in operands]

    @abstractmethod
    def _numpy(self, np: Any, a: Floats, b: Floats, /) -> Any:
        """The formula, given the NumPy module."""

    def _reference(self, order: Order, *inputs: Floats) -> list[Floats]:
        import numpy as np

        return [reduce(partial(self._numpy, np), inputs)]


class Add(Binary):
    """A + B."""

    name = "add"

    def _numpy(self, np: Any, a: Floats, b: Floats) -> Any:
        return a + b


class Sub(Binary):
    """A - B."""

    name = "sub"

    def _numpy(self, np: Any, a: Floats, b: Floats) -> Any:
        return a - b


class Mul(Binary):
    """A * B."""

    name = "mul"

    def _numpy(self, np: Any, a: Floats, b: Floats) -> Any:
        return a * b


class Div(Binary):
    """A / B."""

    name = "div"
    exact = False

    def _numpy(self, np: Any, a: Floats, b: Floats) -> Any:
        return a / b


class Max(Binary):
    """The largest of the inputs. NaN wins."""

    name = "max"
    inputs = ("A", "[B]...")

    def _numpy(self, np: Any, a: Floats, b: Floats) -> Any:
        return np.maximum(a, b)


class Min(Binary):
    """The smallest of the inputs. NaN wins."""

    name = "min"
    inputs = ("A", "[B]...")

    def _numpy(self, np: Any, a: Floats, b: Floats) -> Any:
        return np.minimum(a, b)


class Pow(Binary):
    """A to the power B."""

    name = "pow"
    exact = False

    def _numpy(self, np: Any, a: Floats, b: Floats) -> Any:
        return a**b


class Greater(Binary):
    """1 where A > B, and 0 elsewhere."""

    name = "greater"

    def _numpy(self, np: Any, a: Floats, b: Floats) -> Any:
        return np.asarray(a > b, a.dtype)


class PRelu(Binary):
    """X, times SLOPE where it is negative."""

    name = "prelu"
    inputs = ("X", "SLOPE")

    def _numpy(self, np: Any, a: Floats, b: Floats) -> Any:
        return np.where(a < 0, a * b, a)
