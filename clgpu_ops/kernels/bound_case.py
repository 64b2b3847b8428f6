"""`BoundCase`: the tensors and numbers of one run of a kernel or a pipeline, as a reference or a sweep sees them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from clgpu_ops.kernels.binding import Binding, BoundInput
from clgpu_ops.kernels.expressions import Number, Scope
from clgpu_ops.plan.memory import as_values, on_host
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.types import TensorType


class BoundCase(NamedTuple):
    inputs: Mapping[str, BoundInput]
    outputs: Mapping[str, TensorType]
    scope: Scope  # Every name that arithmetic may use: the variables, the macros and all tensors' sizes.
    numbers: Mapping[str, Number | tuple[Number, ...]]  # The variables, and the arguments that are numbers.

    @classmethod
    def of(cls, binding: Binding, variables: Mapping[str, Number]) -> "BoundCase":
        arguments = {name: _as_the_kernel_got_it(binding, name) for name in binding.numbers}
        return cls(binding.inputs, binding.outputs, binding.scope, {**variables, **arguments})


def stored_values(inputs: Mapping[str, BoundInput]) -> dict[str, Array]:
    """The values that the device gets, with halves as float32."""
    values = {}
    for name, (type, data, _) in inputs.items():
        stored = as_values(on_host(data), type).reshape(type.shape)
        values[name] = np.asarray(stored, np.float32 if type.dtype == "float16" else None)
    return values


def _as_the_kernel_got_it(binding: Binding, name: str) -> Number | tuple[Number, ...]:
    """A number, or a tuple for a vector or a struct, even where one number filled it."""
    numbers, count = binding.numbers[name], len(binding.signature.find(name).scalars)
    if len(numbers) > 1:
        return tuple(numbers)
    return numbers[0] if count == 1 else (numbers[0],) * count
