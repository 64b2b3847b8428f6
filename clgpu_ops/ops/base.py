"""What an operator declares. Its fields are its command's options and its Python arguments."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from functools import cache
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin, get_type_hints

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.launch import Launch
from clgpu_ops.tensors.layout import Order, Spec
from clgpu_ops.tensors.shapes import Shape

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats = NDArray[np.float32]

_T = TypeVar("_T")
# The smallest magnitude that rounds to infinity in float32.
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103


def option(default: _T, help: str, metavar: str | None = None) -> _T:
    """Declares a field: a float, a bool, a sequence of ints, or a `Literal` of choices."""
    return field(default=default, metadata={"help": help, "metavar": metavar})


@dataclass(frozen=True)
class Parameter:
    """One field of an operator."""

    name: str
    kind: Literal["float", "flag", "ints", "choice"]
    choices: tuple[str, ...]
    default: Any
    help: str
    metavar: str | None

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def checked(self, value: Any) -> Any:
        """`value` in its plain Python form."""
        if value is None and self.default is None:
            return None
        if self.kind == "ints":
            return whole_numbers(value, self.flag)
        if self.kind == "float" and isinstance(value, Real):
            if _FLOAT32_OVERFLOW <= abs(float(value)) < float("inf"):
                raise InputError(f"{self.flag} {value} is past float32's largest value, 3.4e38.")
            return float(value)
        if self.kind == "flag" and value in (True, False):
            return bool(value)
        if self.kind == "choice" and value in self.choices:
            return value
        wanted = {"float": "a number", "flag": "True or False", "choice": " or ".join(self.choices)}
        raise InputError(f"{self.flag} takes {wanted[self.kind]}, not {value!r}.")


def whole_numbers(values: Any, flag: str) -> tuple[int, ...]:
    try:
        return tuple(operator.index(value) for value in values)
    except TypeError:
        raise InputError(f"{flag} takes a sequence of whole numbers, not {values!r}.") from None


@cache
def parameters(kind: type[Operator]) -> tuple[Parameter, ...]:
    hints = get_type_hints(kind)
    found = []
    for each in fields(kind):
        hint = hints[each.name]
        literals = [part for part in (hint, *get_args(hint)) if get_origin(part) is Literal]
        choices = get_args(literals[0]) if literals else ()
        form: Any = "choice" if choices else {float: "float", bool: "flag"}.get(hint, "ints")
        found.append(Parameter(each.name, form, choices, each.default, **each.metadata))
    return tuple(found)


@dataclass(frozen=True, kw_only=True)
class Operator(ABC):
    """An operator with its options. The docstring of a subclass is its command's help."""

    name: ClassVar[str]
    examples: ClassVar[tuple[str, ...]]
    default_order: ClassVar[Order] = "nchw"
    default_format: ClassVar[str] = "nhc4w4"

    def __post_init__(self) -> None:
        for parameter in parameters(type(self)):
            object.__setattr__(self, parameter.name, parameter.checked(getattr(self, parameter.name)))

    @abstractmethod
    def _outputs(self, x: Spec) -> list[Spec]:
        """Checks the options against the input's shape, and describes each output as a new `Spec`."""

    @abstractmethod
    def _launches(self, x: Spec, out: Spec) -> list[Launch]:
        """The launches for tensors that are not empty, once each has its place in an image or a buffer."""

    @abstractmethod
    def _reference(self, x: Floats) -> list[Floats]:
        """The outputs, computed by NumPy."""

    def _resolved(self, x: Spec) -> Self:
        """This operator with the defaults that depend on its input filled in."""
        return self

    def _sample(self) -> tuple[Self, Shape]:
        """The operator and input shape for a run with no input."""
        return self, sample_shape(4)


def sample_shape(rank: int) -> Shape:
    return (2, 3, 2, 5, 3, 7)[-rank:] if rank else ()


def normal_axis(axis: int, rank: int, flag: str) -> int:
    if not -rank <= axis < rank:
        raise InputError(f"{flag} names axis {axis}, and the input has rank {rank}. Axes count from 0.")
    return axis % rank
