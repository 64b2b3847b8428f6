"""What the API gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from clgpu_ops.api.options import CommonOptions, checked
from clgpu_ops.checks import compare as checks
from clgpu_ops.checks.diagnosis import check_rows
from clgpu_ops.checks.report import Check, Report
from clgpu_ops.checks.rows import plain_lines
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.errors import InputError
from clgpu_ops.ops.base import Operator
from clgpu_ops.plan.memory import Resident
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import check_dtype
from clgpu_ops.tensors.layout import Order, find_filter
from clgpu_ops.tensors.shapes import Shape, show_shape
from clgpu_ops.tensors.types import TensorType


@dataclass(frozen=True, eq=False)
class DeviceTensor:
    """A tensor that stays on a runner's device until nothing refers to it."""

    _resident: Resident
    _order: Order | None
    _download: Callable[[Resident], Array]  # Its runner's.

    @property
    def shape(self) -> Shape:
        return self._resident.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._resident.dtype

    def numpy(self) -> Array:
        return self._download(self._resident)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceTensor cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"DeviceTensor({show_shape(self.shape)} {self.dtype})"


@dataclass(frozen=True)
class Result:
    """The outputs are `arrays`, or with `keep=True`, `tensors`."""

    arrays: tuple[Array, ...]
    tensors: tuple[DeviceTensor, ...]
    report: Report
    printed: str = ""  # By a user's kernel.

    @property
    def array(self) -> Array:
        """The first output, on the host."""
        return self.arrays[0] if self.arrays else self.tensor.numpy()

    @property
    def tensor(self) -> DeviceTensor:
        """The first output, on the device."""
        if not self.tensors:
            if self.arrays:
                raise InputError("the output has left the device. Run with keep=True.")
            raise InputError("a sweep has no output." if self.report.sweep else "a step failed, so there is no output.")
        return self.tensors[0]

    def check(self) -> Self:
        """This result, if every check passed. Otherwise it raises `AssertionError` with the diagnosis."""
        __tracebackhide__ = True  # pytest then shows the caller's line.
        if not self.report.ok:
            rows = [row for check in self.report.checks if not check["ok"] for row in check_rows(check)]
            raise AssertionError("\n".join(plain_lines([*rows, *(("warning", each) for each in self.report.warnings)])))
        return self


class Comparison(SimpleNamespace):
    """The verdict of `compare`, with its JSON keys as attributes. It is true if `ok`, and prints as a diagnosis."""

    ok: bool
    message: str

    def to_dict(self) -> Check:
        return cast(Check, vars(self).copy())

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n".join(plain_lines(list(check_rows(self.to_dict(), in_full=True))))


def compare(
    actual: ArrayLike | DeviceTensor,
    expected: ArrayLike | DeviceTensor,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    ulp: int | None = None,
    format: str = "nhc4w4",
    order: Order = "nchw",
) -> Comparison:
    """Says whether, where and how two tensors differ. `format` and `order` give a mismatch its texel and channel."""
    options = checked({"rtol": rtol, "atol": atol, "ulp": ulp, "format": format, "order": order}, CommonOptions)
    a, e = as_array(actual), as_array(expected)
    # A filter's format may suit only one side, if the other holds its texels.
    shape = e.shape if find_filter(options["format"]) and e.ndim == 4 else a.shape
    layout = TensorType(shape, options["order"], options["format"])
    return Comparison(**checks.compare("compare", a, e, Tolerance.given(options), layout))


def as_array(value: Any) -> Array:
    """An input as an array of numbers, with a word on the usual slips."""
    if isinstance(value, list | tuple) and any(isinstance(each, np.ndarray | DeviceTensor) for each in value):
        raise InputError("an input is a list of tensors. Pass each as an argument of its own.")
    if value is None or isinstance(value, Result | Operator):
        remedy = "Pass its .tensor or .array." if isinstance(value, Result) else "Leave it out."
        remedy = "Give each operator a step of its own." if isinstance(value, Operator) else remedy
        raise InputError(f"an input is {'None' if value is None else 'a ' + type(value).__name__}. {remedy}")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"the input is not an array of numbers: {error}") from error
    check_dtype(array.dtype, "the input")
    return array
