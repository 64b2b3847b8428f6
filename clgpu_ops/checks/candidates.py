"""The ways in which a tensor may have been stored, for the patterns that have to guess."""

from collections.abc import Iterator
from dataclasses import replace

from clgpu_ops.tensors.dumps import format_options, possible_types
from clgpu_ops.tensors.layout import PLAIN
from clgpu_ops.tensors.types import TensorType


def candidate_types(tensor: TensorType) -> dict[str, TensorType]:
    """The types for `tensor`'s shape, by what follows `--format`, with its own first. A filter gets only filters'."""
    own = [] if tensor.format == PLAIN else [tensor if tensor.axes_of else replace(tensor, mem="image")]
    others = [each for each in possible_types(tensor.shape, tensor.order) if bool(each.filter) == bool(tensor.filter)]
    return {format_options(each): each for each in (*own, *others)}


def both_orders(tensor: TensorType) -> Iterator[TensorType]:
    """`tensor`, and then the same under the other axis order, since users forget to give it."""
    yield tensor
    if not tensor.filter:  # A filter has only one.
        yield replace(tensor, order="nhwc" if tensor.order == "nchw" else "nchw")
