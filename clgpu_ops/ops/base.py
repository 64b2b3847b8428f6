"""What an operator declares. Its fields are its command's options and its Python arguments."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from numbers import Integral, Real
from typing import (
    Any,
    ClassVar,
    Literal,
    Self,
    TypeVar,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.launch import Launch
from clgpu_ops.tensors.layout import Order, Spec
from clgpu_ops.tensors.shapes import Shape, plural

Family = Literal["one input", "two inputs", "movement", "windows", "reductions", "products"]

_T = TypeVar("_T")
# The smallest magnitude that rounds to infinity in float32.
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103


def option(default: _T, help: str, metavar: str | None = None) -> _T:
    """Declares a field: an int, a float, a bool, a sequence of ints or floats, or a `Literal` of choices."""
    return field(default=default, metadata={"help": help, "metavar": metavar})


@dataclass(frozen=True)
class Parameter:
    """One field of an operator."""

    name: str
    kind: Literal["int", "float", "flag", "ints", "floats", "choice"]
    choices: tuple[str, ...]
    default: Any
    help: str
    metavar: str | None

    def checked(self, value: Any) -> Any:
        """`value` in its plain Python form."""
        if value is None and self.default is None:
            return None
        if self.kind == "ints":
            return whole_numbers(value, self.name)
        if self.kind == "floats" and isinstance(value, Iterable):
            return tuple(replace(self, kind="float", default=0).checked(item) for item in value)
        if self.kind == "int" and isinstance(value, Integral):
            return int(value)
        if self.kind == "float" and isinstance(value, Real):
            if _FLOAT32_OVERFLOW <= abs(float(value)) < float("inf"):
                raise InputError(f"{keyword(self.name)} {value} is past float32's largest value, 3.4e38.")
            return float(value)
        if self.kind == "flag" and value in (True, False):
            return bool(value)
        if self.kind == "choice" and value in self.choices:
            return value
        wanted = {
            "int": "a whole number",
            "float": "a number",
            "floats": "a sequence of numbers",
            "flag": "True or False",
            "choice": " or ".join(self.choices),
        }
        raise InputError(f"{keyword(self.name)} takes {wanted[self.kind]}, not {value!r}.")


def whole_numbers(values: Any, name: str) -> tuple[int, ...]:
    try:
        return tuple(operator.index(value) for value in values)
    except TypeError:
        raise InputError(f"{keyword(name)} takes a sequence of whole numbers, not {values!r}.") from None


@cache
def parameters(kind: type[Operator]) -> tuple[Parameter, ...]:
    hints = get_type_hints(kind)
    found = []
    for each in fields(kind):
        hint = hints[each.name]
        hint = get_args(hint)[0] if type(None) in get_args(hint) else hint
        choices = get_args(hint) if get_origin(hint) is Literal else ()
        forms = {int: "int", float: "float", bool: "flag", Sequence[int]: "ints", Sequence[float]: "floats"}
        form: Any = "choice" if choices else forms[hint]
        found.append(Parameter(each.name, form, choices, each.default, **each.metadata))
    return tuple(found)


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class Operator(ABC):
    """An operator with its options. The docstring of a subclass is its command's help."""

    name: ClassVar[str]
    family: ClassVar[Family]
    examples: ClassVar[tuple[str, ...]] = ("x.npy",)
    # One in brackets is optional, and one that ends in "..." stands for any number more.
    inputs: ClassVar[tuple[str, ...]] = ("INPUT",)
    # Whether the result has the bits of NumPy's in float32. Otherwise the reference is computed in float64.
    exact: ClassVar[bool] = True
    default_order: ClassVar[Order] = "nchw"
    default_format: ClassVar[str] = "nhc4w4"

    def __init_subclass__(cls) -> None:
        """Makes a dataclass of each subclass that has fields of its own."""
        if cls.__annotations__:
            dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for parameter in parameters(type(self)):
            object.__setattr__(self, parameter.name, parameter.checked(getattr(self, parameter.name)))

    def _resolved(self, *inputs: Any, **_: Any) -> Self:
        """This operator, checked against its inputs' shapes, with the defaults that depend on them filled in."""
        return self

    def _operands(self, *inputs: Any, **_: Any) -> list[Spec]:
        """The inputs, laid out as the kernels want them."""
        return list(inputs)

    @abstractmethod
    def _outputs(self, *inputs: Any, **_: Any) -> list[Spec]:
        """A new `Spec` for each output, given those of the operands."""

    @abstractmethod
    def _launches(self, *tensors: Any, **_: Any) -> list[Launch]:
        """Given the operands and then the outputs, each placed in an image or a buffer. Some output has elements."""

    @abstractmethod
    def _reference(self, order: Order, /, *inputs: Any, **_: Any) -> list[Array]:
        """The outputs, computed by NumPy."""

    def _output_order(self, x: Spec) -> Order:
        """The order in which a later step reads the output."""
        return x.order

    def _magnitude(self, *inputs: Any, **_: Any) -> float:
        """The size of the terms that make up a result. Rounding errors are a small share of it."""
        return 0.1

    def _flops(self, *tensors: Any, **_: Any) -> int:
        """The work of an operator that is bound by arithmetic."""
        return 0

    @property
    def _output_count(self) -> int:
        return 1

    @classmethod
    def _check_count(cls, count: int) -> None:
        least = sum(not name.startswith("[") for name in cls.inputs)
        if count < least or (count > len(cls.inputs) and not cls.inputs[-1].endswith("...")):
            raise InputError(f"{cls.name} takes {' '.join(cls.inputs)}, and was given {plural(count, 'input')}.")

    def _sample(self) -> tuple[Self, Shape]:
        """The operator and input shape for a run with no input."""
        return self, sample_shape(4)


def sample_shape(rank: int) -> Shape:
    return (2, 3, 2, 5, 3, 7)[-rank:] if rank else ()


def normal_axis(axis: int, rank: int, name: str) -> int:
    if not -rank <= axis < rank:
        raise InputError(f"{keyword(name)} names axis {axis}, and the input has rank {rank}. Axes count from 0.")
    return axis % rank


def normal_axes(axes: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Those of `--axes`, or all."""
    found = tuple(range(rank) if axes is None else (normal_axis(axis, rank, "axes") for axis in axes))
    if len(set(found)) < len(found):
        raise InputError(f"{keyword('axes')} names an axis twice.")
    return found


def of_length(values: Sequence[_T] | None, count: int, name: str, default: _T | None = None) -> tuple[_T, ...]:
    """The values of an option that has one for each of `count` things."""
    if values is None and default is not None:
        return (default,) * count
    if values is None or len(values) != count:
        raise InputError(f"{keyword(name)} takes {plural(count, 'value')} here, not {len(values or ())}.")
    return tuple(values)


def for_axes(values: Sequence[_T] | None, axes: Sequence[int] | None, count: int, name: str) -> tuple[_T, ...]:
    """As `of_length`, for an option that covers every axis unless --axes is given."""
    try:
        return of_length(values, count, name)
    except InputError as error:
        raise error if axes is not None else InputError(f"{error} Or name fewer: {keyword(axes=(2, 3))}.") from None


def largest(*arrays: Array) -> float:
    """The largest finite magnitude."""
    return max(float(np.abs(array).max(initial=0, where=np.isfinite(array))) for array in arrays)
