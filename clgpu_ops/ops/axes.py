"""Kernels know four axes, so a tensor of higher rank has its leading ones folded into n. These get at one of them."""

from dataclasses import replace
from math import prod

from clgpu_ops.tensors.layout import axis_names
from clgpu_ops.tensors.types import TensorType


def with_axis_apart(tensor: TensorType, axis: int) -> TensorType:
    """`tensor`, or if `axis` is one of several that are folded into n, a view in which it is h."""
    if len(tensor.shape) <= 4 or axis >= len(tensor.shape) - 3:
        return tensor
    view = prod(tensor.shape[:axis]), tensor.shape[axis], 1, prod(tensor.shape[axis + 1 :])
    return replace(tensor, order="nhwc", view=view)


def axis_name(tensor: TensorType, axis: int) -> str:
    """Which of n, c, h and w is `axis`, in a result of `with_axis_apart`."""
    return "h" if tensor.view else axis_names(len(tensor.shape), tensor.order)[axis]
