"""What the API gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from clgpu_ops.checks.report import Report
from clgpu_ops.errors import InputError
from clgpu_ops.ops.base import Operator
from clgpu_ops.plan.memory import Resident
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import check_dtype
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import Shape, show_shape


@dataclass(frozen=True, eq=False)
class DeviceTensor:
    """A tensor that stays on a runner's device until nothing refers to it."""

    _resident: Resident
    _order: Order | None
    _download: Callable[[Resident], Array]  # Its runner's.

    @property
    def shape(self) -> Shape:
        return self._resident.tensor.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._resident.tensor.dtype)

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
            raise InputError("the output has left the device. Run with keep=True.")
        return self.tensors[0]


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
