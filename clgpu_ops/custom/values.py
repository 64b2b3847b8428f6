"""Turns the text of `--arg` into a value of the declared type."""

import re

import numpy as np

from clgpu_ops.custom.expressions import Number, Scope, evaluate, evaluate_list, whole
from clgpu_ops.custom.signature import Parameter
from clgpu_ops.errors import InputError
from clgpu_ops.runtime.messages import Argument, Local, Memory, Sampler
from clgpu_ops.tensors.layout import PLAIN
from clgpu_ops.tensors.shapes import plural
from clgpu_ops.tensors.types import TensorType

UNUSED = "unused"
_ADDRESSING = ("none", "clamp", "clamp_to_edge", "repeat", "mirrored_repeat")
_SAMPLER_WORDS = ("normalized", "unnormalized", *_ADDRESSING, "nearest", "linear")


def argument(parameter: Parameter, text: str, scope: Scope, emulated: bool) -> Argument:
    if parameter.kind == "sampler":
        return _sampler(text)
    if parameter.kind == "local":
        size = 16 if text == UNUSED else whole(evaluate(text, scope), "local memory")
        if size < 1:
            raise InputError(f"local memory takes 1 byte or more, not {size}.")
        return Local(size * (2 if emulated and parameter.dtype == "float16" else 1))
    if parameter.kind == "value":
        return _packed(parameter, [0] if text == UNUSED else numbers(text, scope), emulated)
    if text != UNUSED:
        raise InputError("it is a tensor. Bind it with --in or --out, or give it the value 'unused'.")
    spec = TensorType((1, 4, 1, 1)) if parameter.kind == "image" else TensorType((1024,), format=PLAIN, mem="buffer")
    return Memory(parameter.name, spec, np.zeros(spec.size, np.float32), constant=parameter.constant)


def numbers(text: str, scope: Scope) -> list[Number]:
    """Braces may group the members of a struct."""
    return evaluate_list(text.replace("{", "").replace("}", ""), scope)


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
    return Sampler("normalized" in words, addressing[0], "linear" if "linear" in words else "nearest")
