"""Kernels know four axes, so a tensor of higher rank has several folded into one. These get at one of them."""

from dataclasses import replace
from math import prod

from clgpu_ops.tensors.types import TensorType


def with_axis_apart(tensor: TensorType, axis: int) -> TensorType:
    """`tensor`, or if `axis` is one of several that are folded into one, a view in which it is h."""
    if tensor.view is None and tensor.axis_names.count(tensor.axis_names[axis]) == 1:
        return tensor
    view = prod(tensor.shape[:axis]), tensor.shape[axis], 1, prod(tensor.shape[axis + 1 :])
    return replace(tensor.with_four_letters(), order="nhwc", view=view)


def axis_name(tensor: TensorType, axis: int) -> str:
    """Which of n, c, h and w is `axis`, in a result of `with_axis_apart`."""
    return "h" if tensor.view else tensor.axis_names[axis]
