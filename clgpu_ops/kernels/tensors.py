"""A kernel's tensors: the type that each has on the device, and an input's values in that type."""

import re
from collections.abc import Mapping
from math import prod
from typing import Any, cast

import numpy as np

from clgpu_ops.errors import InputError
from clgpu_ops.kernels.element_types import suits_calls
from clgpu_ops.kernels.expressions import Number
from clgpu_ops.kernels.images import image_type
from clgpu_ops.kernels.inputs import InputData
from clgpu_ops.kernels.signature import SCALARS, Parameter
from clgpu_ops.plan.memory import Resident, on_host
from clgpu_ops.tensors import dtypes
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.distribution import Distribution
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.layout import (
    ALL_FORMATS,
    DTYPES,
    FRAMEWORKS,
    IMAGE_RANKS,
    NORMALIZED,
    PLAIN,
    TEXELS,
    format_name,
)
from clgpu_ops.tensors.shapes import Shape, check_shape, plural, show_shape
from clgpu_ops.tensors.sources import LAYOUT_KEYS
from clgpu_ops.tensors.types import TensorType


def lay_out(
    parameter: Parameter, keys: Mapping[str, Any], shape: Shape, default: TensorType, format: str
) -> TensorType:
    """How `parameter` holds a tensor of that shape. What `keys` and the declaration leave open is as in `default`.

    The format of a 2-D image or a buffer that states none is `format`.
    """
    check_shape(shape)
    if 0 in shape:
        raise InputError(f"{parameter.name} is empty ({show_shape(shape)}), and OpenCL has no empty objects.")
    order = keys.get("order", default.order).lower()
    if order not in ("nchw", "nhwc"):
        raise InputError(f"the order of {parameter.name} is nchw or nhwc, not {order!r}.")
    layout = format_name(keys.get("format", format), (*ALL_FORMATS, TEXELS))
    dtype = _dtype_name(keys["dtype"]) if "dtype" in keys else parameter.dtype or default.dtype
    if parameter.kind == "image":
        return image_type(parameter, keys, shape, order, layout, dtype)
    for_images = {"channels": "channels" in keys, TEXELS: layout == TEXELS, dtype: dtype in NORMALIZED}
    if wrong := [word for word, is_given in for_images.items() if is_given]:
        raise InputError(f"{parameter.name} is a buffer, and '{wrong[0]}' is for images. Leave it out.")
    framework, declared = FRAMEWORKS.get(layout), parameter.dtype
    if framework and framework.buffer == PLAIN and order != framework.order and len(shape) > 2:
        raise InputError(
            f"{framework.title}'s buffers hold plain {framework.order} tensors, and {parameter.name} is {order}. "
            "Give it in that order, or use the format plain."
        )
    if dtype in ("bool", "bfloat16"):
        raise InputError(f"{parameter.name} cannot hold {dtype}. Use one of {', '.join(SCALARS.values())}.")
    if not _holds(parameter, dtype):
        raise InputError(f"{parameter.name} is {parameter.declaration}, so it holds {declared}, not {dtype}.")
    return TensorType(
        shape,
        order,
        layout,
        dtype,
        "buffer",
        widened=default.widened and declared == "float16",
        guarded=default.guarded and not parameter.constant,
        dirty_lanes=True,
    )


def _dtype_name(text: str) -> str:
    return text.lower() if text.lower() in NORMALIZED else dtypes.dtype_name(dtypes.parse_dtype(text))


def stride_warning(parameter: Parameter, type: TensorType) -> str | None:
    """What to say of a buffer whose length does not suit the type that its parameter points at."""
    if type.mem != "buffer" or not parameter.size:
        return None
    itemsize, stored_itemsize = np.dtype(type.dtype).itemsize, np.dtype(type.stored_dtype).itemsize
    stride, nbytes = (each * itemsize // stored_itemsize for each in (parameter.size, type.nbytes))
    element = re.sub(r"^__\w+ (const )?|\*$", "", parameter.declaration)
    fact = f"{parameter.name} points at {element}, whose stride is {stride} bytes"
    has_gap = bool(parameter.dtype) and len(parameter.scalars) == 3 and stride == 4 * itemsize
    if has_gap and not type.has_texels and (type.shape[-1:] == (3,) or nbytes % stride):
        return (
            f"{fact}: three values and a gap. Its {show_shape(type.shape)} values have no gaps. Pad each three to four."
        )
    if not nbytes % stride:
        return None
    whole, rest = plural(nbytes // stride, "element"), plural(nbytes % stride, "byte")
    return (
        f"{fact}, and ends inside an element: its {nbytes:,} bytes are {whole} and {rest}. Check its shape, or pad it."
    )


def keys_of_storage(keys: Mapping[str, Any], type: TensorType) -> dict[str, Any]:
    """The keys under which other values are stored as `type` is. `keys` are those that gave it."""
    stored = {key: value for key, value in keys.items() if key in LAYOUT_KEYS} | {"dtype": type.given_dtype}
    return stored if type.kind.lanes == 4 else stored | {"channels": type.kind.channels}


def _holds(buffer: Parameter, dtype: str) -> bool:
    """Bytes may hold anything, 16-bit words may hold halves, and a sign makes no difference to storage."""
    if (declared := buffer.dtype) is None or declared in ("int8", "uint8"):
        return True
    return dtype.lstrip("u") == declared.lstrip("u") or (dtype, declared) == ("float16", "uint16")


def inherited_keys(keys: Mapping[str, Any], type: TensorType, parameter: Parameter) -> dict[str, Any]:
    """Those of a tensor's `keys` that another kernel's `parameter` takes over: none from an image to a buffer.

    Between images a format passes only to one with as many axes, and a type only if the kernel's calls suit it.
    Between buffers a type passes only if the declaration allows it.
    """
    if parameter.kind != type.mem:
        return {}
    is_buffer = type.mem == "buffer"
    passes = {
        "format": is_buffer or IMAGE_RANKS[parameter.image_type] == type.kind.rank,
        "dtype": "dtype" in keys and (_holds if is_buffer else suits_calls)(parameter, type.given_dtype),
        "channels": True,
    }
    return {key: value for key, value in keys_of_storage(keys, type).items() if passes.get(key)}


def converted(given: InputData, type: TensorType, name: str, notes: list[str], warnings: list[str]) -> Array | Resident:
    """An input's values in the shape and element type of `type`. A device tensor stays there if it can."""
    data, label = given.data, given.source.name if given.source else name
    if prod(data.shape) != type.size:
        raise InputError(f"{label} is {show_shape(data.shape)}, which cannot be {show_shape(type.shape)}.")
    narrows = data.dtype.itemsize > np.dtype(type.dtype).itemsize  # Only the host can warn of an overflow.
    if isinstance(data, Resident) and data.tensor.converts_to(type) and not narrows:
        return data
    if isinstance(data, Resident) and data.tensor.kind.normalized and "float" in type.dtype:
        dtype = data.tensor.given_dtype
        warnings.append(f"{name} gets the stored integers of a {dtype} image. To read fractions, give it that dtype.")
    require_host_memory(3 * type.nbytes, name)
    array = on_host(data).reshape(type.shape)
    if type.dtype in DTYPES.values():
        return dtypes.in_precision(array, dtypes.default_precision(np.dtype(type.dtype)), label, notes, warnings)
    array = dtypes.numeric(array)
    if (source := given.source) and source.path is None and "int" in type.dtype:
        distribution = source.distribution
        if type.kind.normalized and not distribution.keys:  # Small integers would all be close to zero.
            most = int(np.iinfo(type.dtype).max)
            distribution = Distribution(low=0 if type.dtype.startswith("u") else -most, high=most + 1)
        return distribution.draw(source.seed or 0, type.size, np.dtype(type.dtype), label).reshape(type.shape)
    with np.errstate(all="ignore"):
        values = np.asarray(array).astype(type.dtype, order="C")
    if "int" in type.dtype and not np.array_equal(values, array):
        limits = np.iinfo(type.dtype)
        advice = f" Give the stored integers, from {limits.min} to {limits.max}." * type.kind.normalized
        raise InputError(f"{name} holds {type.given_dtype}, and {label} has values that do not fit that.{advice}")
    return values


def natural_size(type: TensorType) -> Shape:
    """The global size with one work-item for each texel, or for each element of a plain buffer."""
    return type.image_size if type.has_texels else (type.size,)


def size_names(name: str, type: TensorType) -> dict[str, Number | Shape]:
    """What arithmetic may use of a tensor, such as x.w and x.shape."""
    image = dict(zip(("width", "height", "depth"), (*natural_size(type), 1, 1), strict=False))
    facts = {axis: type.extents[axis] for axis in "nchw"}
    if type.filter and len(type.shape) > 1:  # Its axes count as written, whichever of them fills the lanes.
        written = "nhwc" if type.filter.takes.startswith("N, H") else "nchw"
        facts |= zip(written, (*type.shape, 1, 1), strict=False)
    more = {"c4": -(-facts["c"] // 4), **image, "size": type.size, "shape": type.shape}
    return {f"{name}.{key}": cast(Number | Shape, value) for key, value in {**facts, **more}.items()}
