"""The element type of a kernel's tensor where the declaration does not give it: an image, or a buffer of any bytes."""

from typing import Any

import numpy as np

from clgpu_ops.errors import InputError
from clgpu_ops.kernels.signature import Parameter
from clgpu_ops.tensors.dtypes import dtype_name
from clgpu_ops.tensors.layout import NORMALIZED

_FLOATS = "float32", "float16"
# The image types for which read_image and write_image are defined, by their suffix. The first holds every value.
_IMAGE_TYPES = {"f": _FLOATS, "h": _FLOATS, "i": ("int32", "int16", "int8"), "ui": ("uint32", "uint16", "uint8")}


def _image_types(parameter: Parameter) -> list[str]:
    """The types that suit one of the image's calls. A kernel may choose among its calls as it runs."""
    suffixes = {call.partition("_image")[2] for call in parameter.image_calls}
    return [dtype for suffix, dtypes in _IMAGE_TYPES.items() if suffix in suffixes for dtype in dtypes]


def suits_calls(parameter: Parameter, dtype: str) -> bool:
    """Whether an image of that type is defined for the kernel's calls. A normalized one is read as floats are."""
    suitable = _image_types(parameter)
    return not suitable or ("float32" if dtype in NORMALIZED else dtype) in suitable


def require_suitable_call(parameter: Parameter, dtype: str) -> None:
    if not suits_calls(parameter, dtype):
        calls, suitable = " and ".join(parameter.image_calls), _image_types(parameter)
        suitable += NORMALIZED if "float32" in suitable else ()
        raise InputError(
            f"{parameter.name} is given as {dtype}, and the kernel uses it with {calls}, which is undefined for that. "
            f"Leave out the dtype, or use {' or '.join(dict.fromkeys(suitable))}."
        )


def implied_dtype(
    parameter: Parameter, given: np.dtype[Any] | None, default: str, default_is_stated: bool, warnings: list[str]
) -> str:
    """The type for data of type `given`, or for an output or random values. `default` is that of the precision."""
    own = None if given is None else dtype_name(given)
    if parameter.kind == "image":
        suitable, calls = _image_types(parameter), parameter.image_calls
        if own in suitable and own not in _FLOATS:
            return own
        if len({"f" if each in _FLOATS else each[0] for each in suitable}) > 1:
            used = " and ".join(calls)
            warnings.append(f"{parameter.name} reaches {used}, so its type is a guess. Give its dtype.")
        if calls and all(call.endswith("h") for call in calls) and not default_is_stated:
            return "float16"
        return suitable[0] if suitable and default not in suitable else default
    if parameter.dtype or own is None:
        return parameter.dtype or default
    return _dtype_of_bytes(parameter, own, default, warnings)


def _dtype_of_bytes(parameter: Parameter, own: str, default: str, warnings: list[str]) -> str:
    """For a pointer to void or to a mixed struct, where converting the data would scramble its bytes."""
    members = sorted({dtype for _, dtype in parameter.scalars})
    if ("int" in own and "64" not in own) or own in members:
        return own
    if members and own == "float64" and "float32" in members:
        return "float32"
    if members and own not in _FLOATS:
        raise InputError(
            f"{parameter.name} is {parameter.declaration}, a mix of {' and '.join(members)}, and its data is {own}. "
            "Give its bytes as uint8, or state the dtype to convert to."
        )
    if members:
        return own
    if "int" in own:
        warnings.append(f"{parameter.name} points at void, so its {own} data became {default}. Give a dtype.")
    return default
