"""Where the values of a kernel's input come from: an array, a device tensor, a file or random:SHAPE."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

from clgpu_ops.errors import InputError
from clgpu_ops.kernels.call import TensorArgument
from clgpu_ops.kernels.expressions import Scope, evaluate, sizes
from clgpu_ops.plan.memory import Resident
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.distribution import Distribution
from clgpu_ops.tensors.kinds import Kind
from clgpu_ops.tensors.layout import TEXELS, Order
from clgpu_ops.tensors.loaded import Loaded
from clgpu_ops.tensors.shapes import Shape
from clgpu_ops.tensors.sources import RANDOM, RANDOM_KEYS, Source, parse_source, show_keys

Loader = Callable[[Source], Loaded]


class InputData(NamedTuple):
    """An input's values. One from a file or random:SHAPE has its `source`."""

    data: Array | Resident
    source: Source | None = None
    raw: bool = False  # Whether it is a raw dump, whose dtype key describes the file and not the tensor.


def read_input(given: TensorArgument, scope: Scope, load: Loader, order: Order = "nchw") -> InputData:
    """`order` is a picture's axis order, unless the input has its own."""
    if not isinstance(given.data, str):
        return InputData(cast(Array | Resident, given.data))
    path, keys = given.data, {key: given.keys[key] for key in ("key", *RANDOM_KEYS) if key in given.keys}
    if path.startswith(RANDOM) and "=" not in path:
        path = RANDOM + ",".join(map(str, sizes(path[len(RANDOM) :], scope, f"the shape of {given.name}")))
        keys |= {key: _evaluated(keys[key], scope) for key in Distribution._fields if key in keys}
    source = parse_source(path + show_keys(keys))
    if source.path is None:
        return InputData(load(source).stored, source)
    loaded = load(replace(source, dtype=given.keys.get("dtype"), shape=given_shape(given, scope)))
    is_texels = given.keys.get("format", "").lower() == TEXELS  # Then a picture's channels come last.
    array = loaded.array("nhwc" if is_texels else given.keys.get("order", order).lower())
    return InputData(array, source, raw=loaded.kind is Kind.RAW)


def _evaluated(text: str, scope: Scope) -> object:
    """The value of arithmetic, as in `:high=x.c`. Any other text is for `parse_source` to refuse."""
    try:
        return evaluate(text, scope)
    except InputError:
        return text


def given_shape(given: TensorArgument, scope: Scope) -> Shape | None:
    return sizes(given.keys["shape"], scope, f"the shape of {given.name}") if "shape" in given.keys else None
