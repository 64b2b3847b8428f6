"""An operator's options: how they are declared, and the checks that several operators make on them."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import field, fields
from functools import cache
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.tensors.shapes import plural

_T = TypeVar("_T")
# The smallest magnitude that rounds to infinity in float32.
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103


def option(default: _T, help: str, metavar: str | None = None) -> _T:
    """Declares a field: an int, a float, a bool, a sequence of ints or floats, or a `Literal` of choices."""
    return field(default=default, metadata={"help": help, "metavar": metavar})


class OptionField(NamedTuple):
    """One option of an operator, as the command line and the manual show it."""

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
            return tuple(self._replace(kind="float", default=0).checked(item) for item in value)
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
def option_fields(kind: Any) -> tuple[OptionField, ...]:
    """The options that a class of operator declares."""
    hints = get_type_hints(kind)
    found = []
    for each in (each for each in fields(kind) if each.metadata):
        hint = hints[each.name]
        hint = get_args(hint)[0] if type(None) in get_args(hint) else hint
        choices = get_args(hint) if get_origin(hint) is Literal else ()
        forms = {int: "int", float: "float", bool: "flag", Sequence[int]: "ints", Sequence[float]: "floats"}
        form: Any = "choice" if choices else forms[hint]
        found.append(OptionField(each.name, form, choices, each.default, **each.metadata))
    return tuple(found)


def normal_axis(axis: int, rank: int, name: str) -> int:
    """The axis that the option `name` gives, counted from 0."""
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
