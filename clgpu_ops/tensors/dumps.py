"""Finds the texels in a dump of an image or buffer, and says which formats would suit a dump that is in doubt."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from math import prod

import numpy as np

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import FILTERS, FRAMEWORKS, GROUPED, LAYOUTS, PLAIN, Order
from clgpu_ops.tensors.shapes import Shape, show_shape
from clgpu_ops.tensors.types import TensorType


def framework_types(shape: Shape, order: Order) -> Iterator[TensorType]:
    """The tensor as each framework that has its rank stores it: in an image, and in a buffer if that is different."""
    for name, framework in FRAMEWORKS.items():
        if framework.axis_names(len(shape), order) is not None:
            if framework.image:
                yield TensorType(shape, order, name)
            if framework.buffer != framework.image:
                yield TensorType(shape, order, name, mem="buffer")


def filter_types(shape: Shape) -> Iterator[TensorType]:
    """The tensor in each filter format that is meant for its shape."""
    for name in FILTERS:
        if name != GROUPED and (name != "vector" or len(shape) == 1):
            with suppress(InputError):
                yield TensorType(shape, format=name)


@lru_cache(maxsize=64)  # Each pattern of a failed comparison asks for them.
def possible_types(shape: Shape, order: Order) -> tuple[TensorType, ...]:
    """The tensor in the neutral formats, the frameworks' that are none of those, and the filters'."""
    neutral = [TensorType(shape, order, name) for name in LAYOUTS]
    frameworks = [each for each in framework_types(shape, order) if each.format != PLAIN]
    return *neutral, *(each for each in frameworks if each.extents != neutral[0].extents), *filter_types(shape)


def format_options(tensor: TensorType) -> str:
    """What follows `--format` to get this layout, as `mnn --mem buffer`."""
    has_images = tensor.axes_of in FRAMEWORKS and FRAMEWORKS[tensor.axes_of].image
    return tensor.given_format + (" --mem buffer" if has_images and tensor.mem == "buffer" else "")


def as_texels(dump: Array, tensor: TensorType, row_pitch: int | None, name: str) -> Array:
    """The (height, width, 4) texels in `dump`, whose rows start `row_pitch` bytes apart."""
    (width, height), values = tensor.image, prod(tensor.stored_shape)
    holder = f"a {width}x{height} image" if tensor.mem == "image" else "a buffer"
    wanted = f"{show_shape(tensor.shape)} in {tensor.given_format} is {holder}"
    if row_pitch is None:
        others = possible_types(tensor.shape, tensor.order)
        if tensor.mem == "image" and is_image(dump) and dump.shape != (height, width, 4):
            size = dump.shape[1::-1]
            fitting = [each for each in others if each.mem == "image" and each.image == size]
            advice = _fits("size", fitting) or "Check --shape, --order and --format."
            raise InputError(f"{name} is a {show_shape(size)} image, and {wanted}. {advice}")
        if dump.size != values:
            fitting = [each for each in others if prod(each.stored_shape) == dump.size]
            padded = tensor.mem == "image" and height and dump.size > values and dump.size % height == 0
            advice = f"If rows are padded, add --row-pitch {dump.nbytes // height}." if padded else "Check --shape."
            advice += f" {_fits('count', fitting)}" if fitting else ""
            raise InputError(f"{name} holds {dump.size:,} values, and {wanted} of {values:,}. {advice}")
        return dump.reshape(height, width, 4)
    item, row = dump.itemsize, 4 * width * dump.itemsize
    if row_pitch < row or row_pitch % item:
        raise InputError(f"--row-pitch {row_pitch} must be a multiple of {item}, and at least a row's {row} bytes.")
    # The last row may lack its padding.
    if not row_pitch * (height - 1) + row <= dump.nbytes <= row_pitch * height:
        raise InputError(
            f"{name} holds {dump.nbytes:,} bytes, and {wanted}: {row_pitch * height:,} bytes at that pitch. "
            "Check --row-pitch, --shape and ':dtype='."
        )
    flat = np.ascontiguousarray(dump).reshape(-1)
    return np.lib.stride_tricks.as_strided(flat, (height, width, 4), (row_pitch, 4 * item, item), writeable=False)


def is_image(dump: Array) -> bool:
    """Whether the dump's own shape says that it is rows of texels."""
    return dump.ndim == 3 and dump.shape[2] == 4


def buffer_doubt(tensor: TensorType) -> str | None:
    """A note for a dump that is read as a framework's image, though its buffers have the same length."""
    buffer = TensorType(tensor.shape, tensor.order, tensor.given_format, mem="buffer")
    if tensor.mem == "buffer" or buffer.format == PLAIN or buffer.same_order(tensor):
        return None
    host = ", and for a tensor on the host, --format mnn-host" * (tensor.axes_of == "mnn")
    title = FRAMEWORKS[tensor.given_format].title
    return f"the dump is read as {title}'s image. Its buffers have another order: for one add --mem buffer{host}."


def _fits(what: str, types: list[TensorType]) -> str:
    return f"That {what} fits {', '.join(map(format_options, types))}." if types else ""
