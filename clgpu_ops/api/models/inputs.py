"""Gives each of a model's inputs an array: the user's, fitted to what the model declares, or random values."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from clgpu_ops.api.results import as_array
from clgpu_ops.errors import InputError
from clgpu_ops.graph.network import Network
from clgpu_ops.graph.onnx_import.file import DeclaredInput, ModelFile
from clgpu_ops.ops.indexing import EXACT_INTEGERS
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import for_upload, numeric
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.kinds import Kind
from clgpu_ops.tensors.loaded import Loaded, Remarks
from clgpu_ops.tensors.matching import has_open_shape
from clgpu_ops.tensors.shapes import Shape, plural, show_shape

_GUESSED_SIZE = 64  # For a dynamic size other than the batch. It suits most strides, and is short enough for a text.


class Reseeded(NamedTuple):
    """A model's inputs again, with distinct seeds for the random ones that share one."""

    seeds: Mapping[str, int]
    inputs: Mapping[str, Array]


def by_name(file: ModelFile, in_order: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """Something for every input. Those `in_order` go to the inputs that are not `named`."""
    free = [name for name in file.inputs if name not in named]
    if unknown := [name for name in named if name not in file.inputs]:
        raise InputError(f"{file.path} has no input {unknown[0]!r}. {_inputs_of(file)}")
    if len(in_order) > len(free):
        raise InputError(f"{plural(len(in_order) + len(named), 'input')} are too many. {_inputs_of(file)}")
    if missing := free[len(in_order) :]:
        raise InputError(f"no value is given for {', '.join(missing)}. {_inputs_of(file)}")
    given = {**dict(zip(free, in_order, strict=True)), **named}
    return {name: given[name] for name in file.inputs}


def _inputs_of(file: ModelFile) -> str:
    inputs = ", ".join(f"{name} ({_show_sizes(each)} {each.dtype})" for name, each in file.inputs.items())
    return f"The model takes {inputs or 'no input'}."


def _show_sizes(declared: DeclaredInput) -> str:
    if declared.sizes is None:
        return "any shape"
    return show_shape(declared.fixed_shape) if declared.fixed_shape is not None else ", ".join(map(str, declared.sizes))


def fitted(name: str, declared: DeclaredInput, given: Any, remarks: Remarks) -> Array:
    """An array or a loaded file, as float32 for a float input, and otherwise in the declared type."""
    array = _from_file(given, declared) if isinstance(given, Loaded) else as_array(given)
    if not declared.takes(array.shape):
        hint = " Add the batch's axis." * declared.takes((1, *array.shape))
        raise InputError(
            f"the input {name} is {show_shape(array.shape)}, and the model takes {_show_sizes(declared)}.{hint}"
        )
    if declared.dtype.kind == "f":
        floats = for_upload(array, "fp32", f"the input {name}", remarks.notes, remarks.warnings)
        return floats.astype(np.float32, copy=False)
    with np.errstate(all="ignore"):
        converted = (values := numeric(array)).astype(declared.dtype, copy=False)
    if (changed := values[converted != values]).size:
        raise InputError(
            f"the input {name} is {declared.dtype}, which cannot hold {changed[0]}. Check the inputs' order."
        )
    return converted


def _from_file(file: Loaded, declared: DeclaredInput) -> Array:
    """A picture takes the axis order that fits, and a dump with no shape of its own takes the declared one."""
    array, shape = file.array("nchw"), declared.fixed_shape
    if file.kind is Kind.PICTURE and not declared.takes(array.shape) and declared.takes(file.stored.shape):
        return file.stored
    return array.reshape(shape) if shape is not None and has_open_shape(file) and array.size == prod(shape) else array


def guessed_shapes(file: ModelFile, notes: list[str]) -> dict[str, Shape]:
    """The declared shapes, with a batch of 1 and a guess for every other dynamic size."""
    shapes = {}
    for name, declared in file.inputs.items():
        if declared.sizes is None:
            raise InputError(f"{file.path} does not declare the shape of its input {name}. Give that input.")
        guesses = (1 if axis == 0 else _GUESSED_SIZE for axis in range(len(declared.sizes)))
        shapes[name] = tuple(
            own if isinstance(own, int) else guess for own, guess in zip(declared.sizes, guesses, strict=True)
        )
        if declared.fixed_shape is None:
            notes.append(
                f"{name} has dynamic sizes ({_show_sizes(declared)}), and is taken to be {show_shape(shapes[name])}."
            )
    return shapes


def random_inputs(network: Network, notes: list[str]) -> dict[str, Array]:
    """Normal floats, and any index or small integer. Other integers are likely a mask, and are mostly 1."""
    arrays: dict[str, Array] = {}
    for seed, name in enumerate(network.inputs):
        (shape, dtype), generator = network.tensors[name], np.random.default_rng(seed)
        require_host_memory(8 * prod(shape), f"the input {name}")
        bound = network.bounds.get(name)
        if dtype.kind == "f":
            arrays[name] = np.asarray(generator.standard_normal(shape, np.float32))
        elif bound and bound.high < EXACT_INTEGERS - 1:
            arrays[name] = np.asarray(generator.integers(0, bound.high + 1, shape), dtype)
        else:
            arrays[name] = np.asarray(generator.random(shape) < 0.9, dtype)
    if arrays:
        notes.append("no input is given, so the model runs on seeded random values.")
    return arrays
