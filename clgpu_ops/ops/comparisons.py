"""Comparisons, which give 1 for true and 0 for false, and the choice between two tensors by such a result."""

from typing import Any

from clgpu_ops.ops.arithmetic import Binary
from clgpu_ops.ops.base import Arrays, Tensors
from clgpu_ops.ops.elementwise import Broadcasting, broadcastable
from clgpu_ops.ops.launches import per_texel
from clgpu_ops.plan.launch import Launch
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order


class Relation(Binary):
    def formula(self, a: Array, b: Array) -> Any:
        return np.asarray(super().formula(a, b), a.dtype)


class Greater(Relation):
    """1 where A > B, and 0 elsewhere."""

    name = "greater"
    ufunc = "greater"


class GreaterOrEqual(Relation):
    """1 where A >= B, and 0 elsewhere."""

    name = "greater-or-equal"
    ufunc = "greater_equal"


class Less(Relation):
    """1 where A < B, and 0 elsewhere."""

    name = "less"
    ufunc = "less"


class LessOrEqual(Relation):
    """1 where A <= B, and 0 elsewhere."""

    name = "less-or-equal"
    ufunc = "less_equal"


class Equal(Relation):
    """1 where A == B, and 0 elsewhere."""

    name = "equal"
    ufunc = "equal"


class Where(Broadcasting):
    """A where CONDITION is not 0, and B elsewhere. All three broadcast."""

    name = "where"
    family = "two inputs"
    inputs = ("CONDITION", "A", "B")
    examples = ("mask.npy a.npy b.npy",)

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        (out,), launches = outputs, list[Launch]()
        condition, a, b = (broadcastable(each, out, launches) for each in operands)
        return [*launches, per_texel("where", out, {"condition": condition, "a": a, "b": b, "out": out})]

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        condition, a, b = inputs
        return [np.where(condition != 0, a, b)]
