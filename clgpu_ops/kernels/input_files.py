"""Inputs as the user writes them, and `InputFiles`, which loads each once however often a call is bound."""

import os
from collections.abc import Iterable
from dataclasses import replace
from math import prod
from typing import Any

from clgpu_ops.checks.report import timed
from clgpu_ops.errors import InputError
from clgpu_ops.kernels.call import TensorArgument
from clgpu_ops.kernels.expressions import Scope
from clgpu_ops.kernels.inputs import Loader, given_shape, read_input
from clgpu_ops.plan.memory import Resident, on_host
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.dtypes import check_dtype, numeric, parse_dtype
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.loaded import Loaded, Remarks
from clgpu_ops.tensors.loading import load
from clgpu_ops.tensors.shapes import show_shape
from clgpu_ops.tensors.sources import KEYS, Source, split_keys


class InputFiles:
    """A `Loader` that reads each file once, as a pipe must be. Of random values it keeps only the latest."""

    _RANDOM_KEPT = 16

    def __init__(self) -> None:
        self.phase_ms: dict[str, float] = {}
        self.remarks = Remarks()
        self._files: dict[Source, Loaded] = {}
        self._random: dict[Source, Loaded] = {}

    def __call__(self, source: Source) -> Loaded:
        kept = self._random if source.path is None else self._files
        if source not in kept:
            with timed(self.phase_ms, "load", "total"):
                kept[source] = loaded = load(source, for_kernel=True)
            self.remarks.notes += [each for each in loaded.remarks.notes if each not in self.remarks.notes]
            self.remarks.warnings += [each for each in loaded.remarks.warnings if each not in self.remarks.warnings]
            if len(self._random) > self._RANDOM_KEPT:
                del self._random[next(iter(self._random))]
        return kept[source]


def tensor_argument(name: str, given: Any) -> TensorArgument:
    """An input that is no argument of a user's kernel: an array, a device tensor, or text with the keys of a file."""
    if isinstance(given, str | os.PathLike):
        path, keys = split_keys(os.fspath(given), KEYS)
        return TensorArgument(name, keys, path)
    if not isinstance(given, Resident):
        check_dtype((given := np.asarray(given)).dtype, f"an input of {name}")
    return TensorArgument(name, {}, given)


def find_input(wanted: TensorArgument, among: Iterable[TensorArgument]) -> str | None:
    """The name of the first of those inputs that has the same source of values."""

    def source(each: TensorArgument) -> object:
        keys = {key: value for key, value in each.keys.items() if key in KEYS}
        return (each.data, keys) if isinstance(each.data, str) else id(each.data)

    return next((each.name for each in among if source(each) == source(wanted)), None)


def load_array(
    given: TensorArgument, scope: Scope, load: Loader, order: Order
) -> tuple[Array | Resident, Source | None]:
    """The values of such an input in the shape and type that its keys state, and their source if they have one."""
    data, source, is_raw = read_input(given, scope, load, order)
    label, shape = source.name if source else given.name, given_shape(given, scope)
    if shape is not None:
        if prod(shape) != prod(data.shape):
            raise InputError(f"{label} is {show_shape(data.shape)}, which cannot be {show_shape(shape)}.")
        data = on_host(data).reshape(shape)
    if is_raw or "dtype" not in given.keys:
        return data, source
    if source and source.path is None:
        return load(replace(source, dtype=given.keys["dtype"])).stored, source
    with np.errstate(all="ignore"):
        values = numeric(on_host(data)).astype(dtype := parse_dtype(given.keys["dtype"]))
    if dtype.kind != "f" and not np.array_equal(values, on_host(data)):
        raise InputError(f"{label} has values that do not fit {dtype}.")
    return values, source
