"""The ways in which a tensor may have been stored, for the patterns that have to guess."""

from collections.abc import Iterator
from dataclasses import replace

from clgpu_ops.tensors.layout import FILTER_LAYOUTS, LAYOUTS
from clgpu_ops.tensors.types import TensorType


def candidate_types(tensor: TensorType) -> Iterator[tuple[str, TensorType]]:
    """Each format's name and its type for `tensor`'s shape, with the tensor's own format first.

    The types' `extents` may differ, but under each type's `axes` the elements are in the file's order.
    """
    names = FILTER_LAYOUTS if tensor.format in FILTER_LAYOUTS else LAYOUTS
    for name in sorted(names, key=lambda name: name != tensor.format):
        yield name, TensorType(tensor.shape, tensor.order, name)


def both_orders(tensor: TensorType) -> Iterator[TensorType]:
    """`tensor`, and then the same under the other axis order, since users forget to give it."""
    yield tensor
    if tensor.axes == tensor.order:  # A filter has only one.
        yield replace(tensor, order="nhwc" if tensor.order == "nchw" else "nchw")
