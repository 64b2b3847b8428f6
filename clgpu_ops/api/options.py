"""The keyword options of `Runner`'s methods, and their checks. Each is the command line's option of that name."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from os import PathLike
from typing import Any, Literal, TypedDict, get_args

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.ops.base import Operator
from clgpu_ops.ops.fields import whole_numbers
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import ALL_FORMATS, FORMATS, Order, Precision, format_name, is_for_buffers
from clgpu_ops.tensors.shapes import show_ints

MemoryChoice = Literal["auto", "image", "buffer"]


class CommonOptions(TypedDict, total=False):
    precision: Precision | None
    format: str | None
    order: Order | None
    mem: MemoryChoice | None
    max_image: Sequence[int] | None
    max_work_group: int | None
    rtol: float | None
    atol: float | None
    ulp: int | None
    repeat: int | None
    tune: bool
    tune_budget: float | None
    tuning_file: str | PathLike[str] | None
    no_tuned: bool
    baseline: str | PathLike[str] | None
    max_slowdown: float | None
    keep: bool
    on_progress: Callable[[float], None] | None


class Options(CommonOptions, total=False):
    """For built-in operators."""

    local: Sequence[int] | None
    verify: bool
    expect: Array | Sequence[Array] | None
    no_fuse: bool
    on_step: Callable[[int, Operator, list[Array]], None] | None


class CheckOptions(TypedDict, total=False):
    """For users' kernels, alone or in a chain."""

    reference: Callable[..., Any] | Operator | tuple[Any, ...] | str | None
    sweep: bool
    sweep_values: bool
    vary: Mapping[str, object] | Sequence[str] | str | None
    where: Sequence[str] | str | None
    check_padding: bool
    sanitize: bool
    allow_unwritten: bool
    timeout: float | None


class ChainOptions(Options, CheckOptions, total=False):
    """For a chain."""


class LaunchOptions(CommonOptions, CheckOptions, total=False):
    """For a user's kernel."""

    global_size: str | int | Sequence[int | str] | None
    local: str | int | Sequence[int | str] | None
    round_global: bool
    expect: Array | Sequence[Array] | Mapping[Any, Array] | None
    tune_define: Mapping[str, Iterable[object]] | Sequence[str] | None
    versus: Any  # A kernel or an operator, or a tuple of one and what differs, or a list of those.


class ModelOptions(TypedDict, total=False):
    """For loading a model."""

    precision: Precision | None
    format: str | None
    mem: MemoryChoice | None
    max_image: Sequence[int] | None
    max_work_group: int | None
    keep_fp32: Sequence[str] | str | None
    replace: Mapping[str, Any] | None  # From a pattern to a chain's step, or to a list of them.
    sanitize: bool
    check_padding: bool
    no_fuse: bool
    tuning_file: str | PathLike[str] | None
    no_tuned: bool
    on_progress: Callable[[float], None] | None


class ModelRunOptions(TypedDict, total=False):
    """For one measured run of a model."""

    verify: bool
    expect: Array | Sequence[Array] | Mapping[str, Array] | None
    expect_dir: str | PathLike[str] | None
    find_precision: bool
    rtol: float | None
    atol: float | None
    ulp: int | None
    repeat: int | None
    tune: bool
    tune_budget: float | None
    baseline: str | PathLike[str] | None
    max_slowdown: float | None
    on_tensor: Callable[[str, Array], None] | None


# Those that a chain's step, or a rival, may have for itself.
OWN_OPTIONS = (
    *("global_size", "local", "round_global", "precision", "format", "order", "mem"),
    *("tune_define", "allow_unwritten", "timeout"),
)


_CHOICES = {"precision": get_args(Precision), "order": get_args(Order), "mem": get_args(MemoryChoice)}
_SIZES = {"local": ((1, 2, 3), "X,Y or X,Y,Z"), "max_image": ((2,), "WxH")}
_LEAST = {"max_work_group": 1, "repeat": 1, "ulp": 0}
MAX_REPEAT = 10**9
_ABOVE_ZERO = {"tune_budget": math.inf, "max_slowdown": math.inf, "timeout": 1e6}
# Options that do nothing without another.
_NEEDS = {"tune_budget": "tune", "max_slowdown": "baseline"}


def checked(options: Mapping[str, Any], kind: Any = Options) -> Any:
    """`options` in canonical form, less those that are None. `kind` is the class that lists them."""
    if unknown := [name for name in options if name not in kind.__annotations__]:
        raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(kind.__annotations__)}")
    result = {name: _checked_value(name, value, kind) for name, value in options.items() if value is not None}
    if is_for_buffers(layout := result.get("format", "")) and result.get("mem") == "image":
        raise InputError(f"{keyword(format=layout)} is a buffer layout, so it cannot go with {keyword(mem='image')}.")
    for name, needed in _NEEDS.items():
        if name in result and not result.get(needed):
            raise InputError(f"{keyword(name)} does nothing alone. Add {keyword(needed)}.")
    if kind is not LaunchOptions and result.get("tune") and "local" in result:
        raise InputError(f"{keyword('tune')} searches for the work-group size that {keyword('local')} fixes. Keep one.")
    return result


def require_a_check(options: Mapping[str, Any], *checks: str, also: Sequence[str] = ()) -> None:
    """A tolerance with none of `checks` would pass every run. `also` are other options that make use of one."""
    asked = any(options.get(name, False) is not False for name in checks) or any(map(options.get, also))
    if options.keys() & {"rtol", "atol", "ulp"} and not asked:
        raise InputError(f"a tolerance needs a check. Add {' or '.join(map(keyword, checks))}.")


def _checked_value(name: str, value: Any, kind: Any) -> Any:
    option = keyword(name)
    if name == "format":
        return format_name(str(value), FORMATS if kind in (Options, ChainOptions, ModelOptions) else ALL_FORMATS)
    if name in ("verify", "tune", "keep"):
        return bool(value)
    if name in _CHOICES and value not in _CHOICES[name]:
        raise InputError(f"{option} takes {' or '.join(_CHOICES[name])}, not {value!r}.")
    if name in _LEAST:
        if not isinstance(value, Integral) or int(value) < _LEAST[name]:
            raise InputError(f"{option} takes a whole number of {_LEAST[name]} or more, not {value!r}.")
        if name == "repeat" and int(value) > MAX_REPEAT:
            raise InputError(f"{option} passes the limit of {MAX_REPEAT:,} launches. Give fewer.")
        return int(value)
    if name in ("rtol", "atol") and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise InputError(f"{option} takes a finite number of 0 or more, not {value!r}.")
    if name in _ABOVE_ZERO and not (isinstance(value, Real) and 0 < float(value) < _ABOVE_ZERO[name]):
        raise InputError(f"{option} takes a number above 0 and below {_ABOVE_ZERO[name]:,.0f}, not {value!r}.")
    if name in _SIZES and (kind is not LaunchOptions or name != "local"):  # A user's kernel takes arithmetic there.
        value, (lengths, form) = whole_numbers(value, name), _SIZES[name]
        if len(value) not in lengths or min(value) < 1:
            raise InputError(f"{option} takes {form}, each 1 or more, not {show_ints(value)!r}.")
    return value
