"""The tensors of a pipeline: which names its steps may read, and what those hold in one pass through it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from clgpu_ops.api.subject import Case
from clgpu_ops.device.base import Device
from clgpu_ops.errors import InputError
from clgpu_ops.graph.graph import Value
from clgpu_ops.kernels.binding import BoundInput
from clgpu_ops.kernels.bound_case import stored_values
from clgpu_ops.kernels.call import TensorArgument
from clgpu_ops.kernels.expressions import Number, Scope
from clgpu_ops.kernels.input_files import load_array
from clgpu_ops.kernels.inputs import Loader
from clgpu_ops.kernels.tensors import size_names
from clgpu_ops.plan.memory import Resident, on_host
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.sources import names_a_tensor
from clgpu_ops.tensors.types import TensorType

INPUT = "input"  # The name of the chain's own input.
LAST = ""  # That of the last step's output, which is written as a bare @.


class Wiring:
    """Names the tensors while the steps are read, one after another."""

    def __init__(self, first: TensorArgument) -> None:
        self.inputs = [first._replace(name=INPUT)]  # All that come from outside.
        self.aliases: dict[str, str] = {"@": INPUT}  # What the kernels call the chain's input.
        self.read: set[str] = set()  # The names that some step reads.
        self.called: dict[str, str] = {}  # What the user called each input, whose name here is unique.
        self._stated: dict[str, str] = {}  # For each name that the user wrote, the latest tensor that was given it.
        self._made: list[str] = []

    def source(self, given: TensorArgument, number: int, is_stated: bool = False) -> TensorArgument:
        """An input of step `number`, whose data is now the name of a tensor. The user may have stated its own name."""
        known = [*(str(each.name) for each in self.inputs), *self._made]
        if not names_a_tensor(given.data):
            name = str(given.name)
            while name in known:
                name += f"_{number}"
            self.inputs.append(given._replace(name=name))
            if is_stated and given.name != INPUT:
                self._stated[str(given.name)], self.called[name] = name, str(given.name)
            return TensorArgument(given.name, {}, name)
        name = str(given.data)[1:] or (INPUT if number == 1 else LAST)
        if name not in (LAST, *known):
            earlier = ", ".join(f"@{each}" for each in dict.fromkeys([LAST, *known]))
            raise InputError(f"there is no {given.data}. The earlier tensors are {earlier}.")
        self.read.add(name := self._stated.get(name, name))
        return given._replace(data=name)

    def add_outputs(self, number: int, names: Sequence[str], stated: Collection[str]) -> list[str]:
        """Returns the names under which later steps find a step's outputs.

        `stated` are the names that the user wrote. Any other gives way to a stated one, and gets the step's number.
        """
        names = [f"{name}_{number}" if name in self._stated and name not in stated else name for name in names]
        self._stated |= {name: name for name in names if name in stated}
        self._made += [*names, _by_number(number)]
        return names


def _by_number(number: int) -> str:
    """The other name of a step's first output, for when a later step has an output of the same name."""
    return f"step{number}"


class Made(NamedTuple):
    """A step's output."""

    value: Value
    keys: Mapping[str, Any] | None  # Those that the user gave a kernel's output. None for an operator's.


class Flow:
    """One pass through a pipeline. A pass that runs nothing still learns every tensor's type.

    `order` is that of the chain's input, until a step has read it.
    """

    def __init__(self, case: Case, wiring: Wiring, load: Loader, device: Device, order: Order) -> None:
        self._wanted, self._load, self._device = wiring.read, load, device
        self.variables, self._called = case.variables, wiring.called
        self.given = {str(each.name): each for each in case.inputs}
        self.inputs: dict[str, BoundInput] = {}  # Those of `given` that have been read, as their first reader has them.
        self.made: dict[str, Made] = {}
        self.scope: Scope = dict(case.variables)
        self.numbers: dict[str, Number | tuple[Number, ...]] = dict(case.variables)
        self._results: dict[Value, Resident] = {}
        self._input_type = TensorType(self.values(INPUT, order).shape, order)
        self._add_sizes(self._input_type, INPUT, f"@{INPUT}", "@")

    def values(self, name: str, order: Order) -> Array | Resident:
        """What a tensor holds. An input has the values that its first reader got."""
        if name in self.made:
            value = self.made[name].value
            return self._results.get(value) or _Awaited(value.type, self._device)
        if name not in self.inputs:
            return load_array(self.given[name], self.scope, self._load, order)[0]
        data, type = self.inputs[name].data, self.inputs[name].type
        is_as_read = isinstance(data, Resident) and data.dtype == type.dtype
        return data if is_as_read else stored_values({name: self.inputs[name]})[name]

    def identity(self, name: str) -> Value | str:
        """A key that tells whether two names, such as `@` and `@step1`, mean one tensor."""
        return self.made[name].value if name in self.made else name

    def is_unread_input(self, name: str) -> bool:
        return name not in self.made and name not in self.inputs

    def add_input(self, name: str, bound: BoundInput, order: Order) -> None:
        """Records how the first step to read an input has stored it."""
        if name == INPUT:  # The step may have reshaped it.
            if bound.type.shape != (shape := self._input_type.shape):
                type = replace(self._input_type, dtype=bound.type.dtype)
                bound = bound._replace(type=type, data=on_host(bound.data).reshape(shape))
            self._add_sizes(bound.type, INPUT, f"@{INPUT}", *["@"] * (LAST not in self.made))
        else:
            self._add_sizes(bound.type, name, f"@{name}", f"@{self._called.get(name, name)}")
        source = bound.source or load_array(self.given[name], self.scope, self._load, order)[1]
        self.inputs[name] = bound._replace(source=source)

    def add_outputs(self, number: int, names: Sequence[str], outputs: Sequence[Made]) -> None:
        """The first of a step's outputs becomes `@`. `names` may be fewer than they."""
        for name, made in [(_by_number(number), outputs[0]), *zip(names, outputs, strict=False), (LAST, outputs[0])]:
            if name != INPUT:
                self._add_sizes(made.value.type, f"@{name}", *filter(None, [name]))
                if name in (LAST, *self._wanted):
                    self.made[name] = made

    def add_names(self, scope: Scope, numbers: Mapping[str, Number | tuple[Number, ...]]) -> None:
        """A kernel's own names for its tensors' sizes, macros and arguments. Those that are taken keep their values."""
        self.scope = {**scope, **self.scope}
        self.numbers = {**numbers, **self.numbers}

    def receive(self, results: Mapping[Value, Resident]) -> None:
        """Takes what a stage has left on the device, and lets go of what no name refers to."""
        named = {each.value for each in self.made.values()}
        self._results = {value: data for value, data in {**self._results, **results}.items() if value in named}

    def back_up(self) -> None:
        """Copies the tensors to the host, so that they outlive a crash."""
        for data in (*self._results.values(), *(each.data for each in self.given.values())):
            if isinstance(data, Resident):
                data.back_up()

    def _add_sizes(self, type: TensorType, *names: str) -> None:
        self.scope = {**self.scope, **{key: size for name in names for key, size in size_names(name, type).items()}}


class _Awaited(Resident):
    """Stands for the output of a step that has not run."""

    def __init__(self, type: TensorType, device: Device) -> None:
        super().__init__(type, device, None)

    def to_array(self) -> Array:
        return np.zeros(self.shape, self.dtype)

    def back_up(self) -> None:
        """It has nothing to lose."""
