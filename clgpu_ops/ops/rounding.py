"""Elementwise operators that round: to a whole number, or to what another type can hold."""

from typing import Any, Literal

from clgpu_ops.ops.activations import Formula
from clgpu_ops.ops.base import Tensors
from clgpu_ops.ops.elementwise import Function
from clgpu_ops.ops.fields import option
from clgpu_ops.tensors.arrays import Array, np


class Floor(Formula):
    """Round down."""

    name = "floor"


class Ceil(Formula):
    """Round up."""

    name = "ceil"


class Round(Formula):
    """Round to the nearest whole number, with ties to even."""

    name = "round"


class Cast(Formula):
    """Give the values that another type would hold. They are still stored as floats.

    An integer type rounds towards zero, and bool gives 1 for all but 0.
    """

    name = "cast"

    to: Literal["float32", "float16", "int32", "int64", "bool"] = option("float16", "The type.")

    def functions(self, others: Tensors) -> list[Function]:
        return [Function({"float32": "none", "float16": "to_half", "bool": "to_bool"}.get(self.to, "to_integer"))]

    def formula(self, x: Array) -> Any:
        return np.trunc(x) + 0 if "int" in self.to else x.astype(self.to).astype(x.dtype)
