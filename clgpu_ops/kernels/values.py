"""Turns what is given for a scalar, vector, struct, sampler or local array into a kernel argument."""

import re
from typing import Any

import numpy as np

from clgpu_ops.device.base import LocalMemory, Sampler
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.expressions import Number, Scope, evaluate_list, sizes, whole
from clgpu_ops.kernels.signature import Parameter
from clgpu_ops.tensors.shapes import plural

UNUSED = "unused"
# OpenCL's cl_addressing_mode and cl_filter_mode.
_ADDRESSING = dict(
    zip(("none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat"), range(0x1130, 0x1135), strict=True)
)
_FILTERS = {"nearest": 0x1140, "linear": 0x1141}
_SAMPLER_WORDS = ("normalized", "unnormalized", *_ADDRESSING, *_FILTERS)


def is_unused(given: object) -> bool:
    return isinstance(given, str) and given == UNUSED


def argument(parameter: Parameter, given: Any, scope: Scope, emulated: bool) -> bytes | LocalMemory | Sampler:
    if parameter.kind == "sampler":
        return _sampler(str(given))
    if parameter.kind == "local":
        size = (16,) if is_unused(given) else sizes(given, scope, "local memory")
        if len(size) != 1:
            raise InputError("local memory takes one number of bytes.")
        return LocalMemory(size[0] * (2 if emulated and parameter.dtype == "float16" else 1))
    if parameter.kind != "value":
        raise InputError(f"it is a tensor. Bind it with {keyword('inputs')} or {keyword('outputs')}, or give 'unused'.")
    return _packed(parameter, [0] if is_unused(given) else numbers(given, scope), emulated)


def numbers(given: Any, scope: Scope) -> list[Number]:
    """In a text, braces may group the members of a struct."""
    return evaluate_list(re.sub("[{}]", "", given) if isinstance(given, str) else given, scope)


def unnormalized(sampler: Sampler) -> Sampler:
    repeats = sampler.addressing >= _ADDRESSING["repeat"]
    return sampler._replace(normalized=False, addressing=_ADDRESSING["clamp"] if repeats else sampler.addressing)


def _packed(parameter: Parameter, values: list[Number], emulated: bool) -> bytes:
    count = len(parameter.scalars)
    if len(values) == 1 and (values == [0] or re.search(r"\d$", parameter.declaration)):
        values = values * count  # As in OpenCL C, one number fills a vector.
    if len(values) != count:
        raise InputError(f"{parameter.declaration} takes {plural(count, 'number')}, not {len(values)}.")
    data = bytearray(parameter.size)
    for value, (offset, dtype) in zip(values, parameter.scalars, strict=True):
        if "int" in dtype:
            value, limits = whole(value, parameter.declaration), np.iinfo(dtype)
            if not limits.min <= value <= limits.max:
                raise InputError(f"{value} is outside {dtype}'s range, {limits.min} to {limits.max}.")
        with np.errstate(over="ignore"):
            scalar = np.array(
                value if "int" in dtype or abs(value) < 1e308 or isinstance(value, float) else np.inf, dtype
            )
        if np.isinf(scalar) and abs(value) != np.inf:
            raise InputError(f"{value} is past the range of {dtype}.")
        raw = (scalar.astype(np.float32) if emulated and dtype == "float16" else scalar).tobytes()
        data[offset : offset + len(raw)] = raw
    return bytes(data)


def _sampler(text: str) -> Sampler:
    """Words such as `clamp,linear`, or OpenCL's own `CLK_ADDRESS_CLAMP|CLK_FILTER_LINEAR`."""
    text = text.lower().replace("clk_normalized_coords_true", "normalized").replace("clk_normalized_coords_false", "")
    words = set(re.findall(r"\w+", re.sub(r"clk_(address|filter)_", "", text).replace("-", "_"))) - {UNUSED}
    addressing = [word for word in _ADDRESSING if word in words] or ["clamp"]
    if words - set(_SAMPLER_WORDS) or len(addressing) > 1:
        raise InputError(f"a sampler takes words from {', '.join(_SAMPLER_WORDS)}, with one addressing mode.")
    if "repeat" in addressing[0] and "normalized" not in words:
        raise InputError(f"{addressing[0]} needs a normalized sampler.")
    return Sampler(
        "normalized" in words, _ADDRESSING[addressing[0]], _FILTERS["linear" if "linear" in words else "nearest"]
    )
