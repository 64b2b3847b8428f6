"""A kernel's tensors: the type that each has on the device, and an input's values in that type."""

from collections.abc import Mapping
from math import prod
from typing import Any, cast

import numpy as np

from clgpu_ops.device.base import CHANNEL_TYPES
from clgpu_ops.errors import InputError
from clgpu_ops.kernels.element_types import require_suitable_call
from clgpu_ops.kernels.expressions import Number
from clgpu_ops.kernels.inputs import InputData
from clgpu_ops.kernels.signature import Parameter
from clgpu_ops.plan.memory import Resident, on_host
from clgpu_ops.tensors import dtypes
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.layout import ALL_FORMATS, DTYPES, FRAMEWORKS, PLAIN, format_name, is_for_buffers
from clgpu_ops.tensors.shapes import Shape, check_shape, show_shape
from clgpu_ops.tensors.types import TensorType


def lay_out(parameter: Parameter, keys: Mapping[str, Any], shape: Shape, default: TensorType) -> TensorType:
    """How `parameter` holds a tensor of that shape. `keys` has its format.

    What they and the declaration leave open is as in `default`.
    """
    check_shape(shape)
    if 0 in shape:
        raise InputError(f"{parameter.name} is empty ({show_shape(shape)}), and OpenCL has no empty objects.")
    is_image, declared = parameter.kind == "image", parameter.dtype
    layout = format_name(keys["format"], ALL_FORMATS)
    order = keys.get("order", default.order).lower()
    if order not in ("nchw", "nhwc"):
        raise InputError(f"the order of {parameter.name} is nchw or nhwc, not {order!r}.")
    if is_image and is_for_buffers(layout):
        raise InputError(f"{parameter.name} is an image, and {layout} is a buffer's format. Choose another.")
    framework = FRAMEWORKS.get(layout)
    if framework and not is_image and framework.buffer == PLAIN and order != framework.order and len(shape) > 2:
        raise InputError(
            f"{framework.title}'s buffers hold plain {framework.order} tensors, and {parameter.name} is {order}. "
            "Give it in that order, or use the format plain."
        )
    dtype = dtypes.dtype_name(dtypes.parse_dtype(keys["dtype"])) if "dtype" in keys else declared or default.dtype
    if (is_image and dtype not in CHANNEL_TYPES) or dtype in ("bool", "bfloat16"):
        raise InputError(f"{parameter.name} cannot hold {dtype}. Use one of {', '.join(CHANNEL_TYPES)}.")
    if is_image:
        require_suitable_call(parameter, dtype)
    # Bytes may hold anything, 16-bit words may hold halves, and a sign makes no difference to storage.
    same_bits = declared and (dtype.lstrip("u") == declared.lstrip("u") or (dtype, declared) == ("float16", "uint16"))
    if declared not in (None, "int8", "uint8") and not same_bits:
        raise InputError(f"{parameter.name} is {parameter.declaration}, so it holds {declared}, not {dtype}.")
    return TensorType(
        shape,
        order,
        layout,
        dtype,
        "image" if is_image else "buffer",
        widened=default.widened and declared == "float16",
        guarded=default.guarded and not (is_image or parameter.constant),
        dirty_lanes=True,
    )


def keys_of_storage(keys: Mapping[str, Any], type: TensorType) -> dict[str, Any]:
    """The keys under which other values are stored as `type` is. `keys` are those that gave it."""
    return {key: value for key, value in keys.items() if key in ("format", "order")} | {"dtype": type.dtype}


def inherited_keys(keys: Mapping[str, Any], type: TensorType, parameter: Parameter) -> dict[str, Any]:
    """Those of a tensor's `keys` that another kernel's `parameter` takes over: none from an image to a buffer."""
    stored = keys_of_storage(keys, type) if parameter.kind == type.mem else {}
    return {key: value for key, value in stored.items() if key in keys and key != "order"}


def converted(given: InputData, type: TensorType, name: str, notes: list[str], warnings: list[str]) -> Array | Resident:
    """An input's values in the shape and element type of `type`. A device tensor stays there if it can."""
    data, label = given.data, given.source.name if given.source else name
    if prod(data.shape) != type.size:
        raise InputError(f"{label} is {show_shape(data.shape)}, which cannot be {show_shape(type.shape)}.")
    narrows = data.dtype.itemsize > np.dtype(type.dtype).itemsize  # Only the host can warn of an overflow.
    if isinstance(data, Resident) and data.tensor.converts_to(type) and not narrows:
        return data
    require_host_memory(3 * type.nbytes, name)
    array = on_host(data).reshape(type.shape)
    if type.dtype in DTYPES.values():
        return dtypes.in_precision(array, dtypes.default_precision(np.dtype(type.dtype)), label, notes, warnings)
    array = dtypes.numeric(array)
    if (source := given.source) and source.path is None and "int" in type.dtype:
        return source.distribution.draw(source.seed or 0, type.size, np.dtype(type.dtype), label).reshape(type.shape)
    with np.errstate(all="ignore"):
        values = np.asarray(array).astype(type.dtype, order="C")
    if "int" in type.dtype and not np.array_equal(values, array):
        raise InputError(f"{name} holds {type.dtype}, and {label} has values that do not fit that.")
    return values


def size_names(name: str, type: TensorType) -> dict[str, Number | Shape]:
    """What arithmetic may use of a tensor, such as x.w and x.shape."""
    width, height = (type.size, 1) if type.format == PLAIN else type.image
    facts = {axis: type.extents[axis] for axis in "nchw"}
    if type.filter and len(type.shape) > 1:  # Its axes count as written, whichever of them fills the lanes.
        written = "nhwc" if type.filter.takes.startswith("N, H") else "nchw"
        facts |= zip(written, (*type.shape, 1, 1), strict=False)
    more = {"c4": -(-facts["c"] // 4), "width": width, "height": height, "size": type.size, "shape": type.shape}
    return {f"{name}.{key}": cast(Number | Shape, value) for key, value in {**facts, **more}.items()}
