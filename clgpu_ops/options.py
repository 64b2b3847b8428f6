"""The keyword options of `Runner.run`. They are the command line's options of the same names."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.ops.fields import whole_numbers
from clgpu_ops.tensors.layout import PLAIN, Order, Precision, format_name
from clgpu_ops.tensors.shapes import show_ints

if TYPE_CHECKING:
    from numpy.typing import NDArray

MemoryChoice = Literal["auto", "image", "buffer"]


class Options(TypedDict, total=False):
    precision: Precision | None
    format: str | None
    order: Order | None
    mem: MemoryChoice | None
    local: Sequence[int] | None
    max_image: Sequence[int] | None
    max_work_group: int | None
    verify: bool
    expect: "NDArray[Any] | Sequence[NDArray[Any]] | None"
    rtol: float | None
    atol: float | None
    ulp: int | None
    repeat: int | None
    tune: bool
    tune_budget: float | None
    tuning_file: str | PathLike[str] | None
    no_tuned: bool
    no_fuse: bool
    keep: bool


_CHOICES = {"precision": get_args(Precision), "order": get_args(Order), "mem": get_args(MemoryChoice)}
_SIZES = {"local": ((1, 2, 3), "X,Y or X,Y,Z"), "max_image": ((2,), "WxH")}
_LEAST = {"max_work_group": 1, "repeat": 1, "ulp": 0}


def checked(options: Mapping[str, Any]) -> Options:
    """`options` in canonical form, less those that are None."""
    result: Any = {}
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise TypeError(f"unknown option {name!r}; the options are {', '.join(Options.__annotations__)}")
        if value is not None:
            result[name] = _checked_value(name, value)
    if result.get("format") == PLAIN and result.get("mem") == "image":
        raise InputError(f"{keyword(format=PLAIN)} is a buffer layout, so it cannot go with {keyword(mem='image')}.")
    if "tune_budget" in result and not result.get("tune"):
        raise InputError(f"{keyword('tune_budget')} limits a search. Add {keyword(tune=True)}.")
    if result.get("tune") and "local" in result:
        raise InputError(f"{keyword('tune')} searches for the work-group size that {keyword('local')} fixes. Keep one.")
    return result  # type: ignore[no-any-return]


def require_a_check(options: Options) -> None:
    """A tolerance with nothing to check would pass every run."""
    if options.keys() & {"rtol", "atol", "ulp"} and not options.get("verify") and "expect" not in options:
        raise InputError(f"a tolerance needs a check. Add {keyword(verify=True)} or {keyword('expect')}.")


def _checked_value(name: str, value: Any) -> Any:
    flag = keyword(name)
    if name == "format":
        return format_name(str(value))
    if name in _CHOICES and value not in _CHOICES[name]:
        raise InputError(f"{flag} takes {' or '.join(_CHOICES[name])}, not {value!r}.")
    if name in _LEAST:
        if not isinstance(value, Integral) or int(value) < _LEAST[name]:
            raise InputError(f"{flag} takes a whole number of {_LEAST[name]} or more, not {value!r}.")
        return int(value)
    if name in ("rtol", "atol") and not (isinstance(value, Real) and 0 <= float(value) < float("inf")):
        raise InputError(f"{flag} takes a finite number of 0 or more, not {value!r}.")
    if name == "tune_budget" and not (isinstance(value, Real) and 0 < float(value) < float("inf")):
        raise InputError(f"{flag} takes seconds above 0, not {value!r}.")
    if name in _SIZES:
        value, (lengths, form) = whole_numbers(value, name), _SIZES[name]
        if len(value) not in lengths or min(value) < 1:
            raise InputError(f"{flag} takes {form}, each 1 or more, not {show_ints(value)!r}.")
    return value
