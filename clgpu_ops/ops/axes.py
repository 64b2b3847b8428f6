"""Kernels know four axes, so a tensor of higher rank has its leading ones folded into n. These get at one of them."""

from dataclasses import replace
from math import prod

from clgpu_ops.tensors.layout import axis_names
from clgpu_ops.tensors.types import TensorType


def with_axis_apart(spec: TensorType, axis: int) -> TensorType:
    """`spec`, or if `axis` is one of several that are folded into n, a view in which it is h."""
    if len(spec.shape) <= 4 or axis >= len(spec.shape) - 3:
        return spec
    view = prod(spec.shape[:axis]), spec.shape[axis], 1, prod(spec.shape[axis + 1 :])
    return replace(spec, order="nhwc", view=view)


def axis_name(spec: TensorType, axis: int) -> str:
    """Which of n, c, h and w is `axis`, in a result of `with_axis_apart`."""
    return "h" if spec.view else axis_names(len(spec.shape), spec.order)[axis]
