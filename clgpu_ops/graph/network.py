"""`Network`: a model for inputs of known shapes, as named tensors and the layers between them. It has no layouts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from clgpu_ops.errors import InputError
from clgpu_ops.ops.base import Operator
from clgpu_ops.ops.indexing import EXACT_INTEGERS, ArgExtreme, Gather
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import Shape, plural


class OutOfBounds(InputError):
    """An integer tensor has left its `Bound`."""


class TensorInfo(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]  # As the model declares it. On the device, integers and booleans are floats too.

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"


class Call(NamedTuple):
    """One built-in operator on named tensors."""

    op: Operator
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    order: Order | None = None  # For an operator that must know which axis has the channels.


@dataclass(frozen=True, eq=False)
class Layer:
    """A node of the model whose results depend on its inputs, with the calls that compute them."""

    name: str  # Unique.
    type: str
    inputs: tuple[str, ...]  # In the model's order, with "" for one that is left out.
    outputs: tuple[str, ...]  # Those that something reads.
    calls: tuple[Call, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    source: Any = None  # The model's own node.
    problem: str | None = None  # Why it cannot run; "" if its type is unknown.
    folds: tuple[str, ...] = ()  # The earlier layers whose work its calls do too, the first first.

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The tensors from outside that its calls take."""
        own = {name for call in self.calls for name in call.outputs}
        return tuple(dict.fromkeys(name for call in self.calls for name in call.inputs if name not in own))

    @property
    def title(self) -> str:
        folded = f", with {self.folds[0]} folded in" if self.folds else ""
        return f"layer {self.name} ({self.type}{folded})"

    def reference(
        self,
        tensors: Mapping[str, Array],
        dtype: str | None = "float64",
        stored: Callable[[str, Array], Array] = lambda name, array: array,
    ) -> dict[str, Array]:
        """Its outputs, computed by NumPy in `dtype` or the tensors' own. Every operand and result passes `stored`."""
        values = {name: stored(name, np.asarray(tensors[name], dtype)) for name in self.reads}
        with np.errstate(all="ignore"):
            for op, inputs, outputs, order in self.calls:
                results = op.reference([values[name] for name in inputs], order or "nchw")
                values |= {name: stored(name, np.asarray(each)) for name, each in zip(outputs, results, strict=True)}
        return {name: values[name] for name in self.outputs}


class Bound(NamedTuple):
    """The range outside which an integer tensor would make a result wrong."""

    low: int
    high: int
    reason: str


@dataclass
class Network:
    inputs: list[str]
    outputs: list[str]
    layers: list[Layer] = field(default_factory=list)  # In an order in which they can run.
    tensors: dict[str, TensorInfo] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    bounds: dict[str, Bound] = field(default_factory=dict)
    # The inputs whose values became options, such as a reshape's sizes. Other values need another network.
    pinned: dict[str, Array] = field(default_factory=dict)
    keeps_types: bool = False  # Whether only the tensors that it declares as float16 are so in an fp16 run.

    def needs_fp32(self, call: Call) -> bool:
        """Whether a call is in fp32 even in an fp16 run: to hold integers, or because the model says so."""
        inputs = call.inputs[:1] if isinstance(call.op, Gather) else call.inputs  # Indexes are in fp32 in any case.
        outputs = () if isinstance(call.op, ArgExtreme) else call.outputs
        if any(self.tensors[name].is_integer for name in (*inputs, *outputs)):
            return True
        computed = (self.tensors[name].dtype for name in (*inputs, *outputs) if name not in self.constants)
        return self.keeps_types and any(dtype in (np.float32, np.float64) for dtype in computed)

    def add_tensor(self, stem: str, info: TensorInfo) -> str:
        """Adds a tensor that the model does not have, and returns its name. No name of a model holds a NUL."""
        self.tensors[name := f"{stem}\0{len(self.tensors)}"] = info
        return name

    def add_computed(self, name: str, info: TensorInfo) -> None:
        """Adds a tensor of the device's. Integers are floats there: they neither wrap round nor stay exact for ever."""
        self.tensors[name] = info
        if info.is_integer:
            own, most = np.iinfo(info.dtype), EXACT_INTEGERS - 1
            self.add_bound(
                name, Bound(max(own.min, -most), min(own.max, most), f"clops computes {info.dtype} only from")
            )

    def add_bound(self, name: str, bound: Bound) -> None:
        old = self.bounds.get(name, bound)
        self.bounds[name] = bound._replace(low=max(old.low, bound.low), high=min(old.high, bound.high))

    def add_constant(self, stem: str, array: Array) -> str:
        self.constants[name := self.add_tensor(stem, TensorInfo(array.shape, array.dtype))] = array
        return name

    def as_declared(self, name: str, array: Array) -> Array:
        """A tensor in the element type that the model gives it. It shares no memory with an input or a constant."""
        with np.errstate(all="ignore"):
            return array.astype(self.tensors[name].dtype, copy=name in self.constants or name in self.inputs)

    def unsupported(self) -> list[str]:
        """Each type of layer that cannot run, with its count and the reasons."""
        counts = Counter(layer.type for layer in self.layers if layer.problem is not None)
        reasons: dict[str, dict[str, None]] = defaultdict(dict)
        for layer in filter(lambda layer: layer.problem, self.layers):
            reasons[layer.type][str(layer.problem).rstrip(".")] = None
        return [
            f"{type} x{count}" + f" ({'; '.join(list(reasons[type])[:3])})" * bool(reasons[type])
            for type, count in counts.most_common()
        ]

    def matching(self, pattern: str, option: str) -> list[Layer]:
        """The layers whose name or type is `pattern`, or else matches its wildcards. `option` is for the error."""
        found = [layer for layer in self.layers if pattern in (layer.name, layer.type)]
        found = found or [each for each in self.layers if any(fnmatchcase(t, pattern) for t in (each.name, each.type))]
        if not found:
            types = ", ".join(sorted({layer.type for layer in self.layers})) or "none"
            raise InputError(
                f"{option} {pattern!r} matches none of the {plural(len(self.layers), 'layer')}, by name or by type. "
                f"The types are {types}. A node that is folded into a constant is no layer."
            )
        return found

    def check_inputs(self, arrays: Mapping[str, Array]) -> None:
        """An input that only sets an option, such as a slice's end, may be of any size."""
        unread = [name for name in self.pinned if not any(name in layer.reads for layer in self.layers)]
        self.check_bounds({name: each for name, each in arrays.items() if name not in unread})

    def check_bounds(self, arrays: Mapping[str, Array]) -> None:
        """Refuses a run in which one of `arrays` has left its bound."""
        for name in filter(self.bounds.__contains__, arrays):
            (low, high, reason), values = self.bounds[name], arrays[name]
            if (outside := values[~((values >= np.float64(low)) & (values <= np.float64(high)))]).size:
                raise OutOfBounds(
                    f"the tensor {shown(name)} holds {outside[0]:,.0f}, and {reason} {low:,} to {high:,}."
                )


def shown(name: str) -> str:
    """A tensor's name in a message, less the number that `Network.add_tensor` gave it."""
    return name.partition("\0")[0]


def needed_layers(layers: Sequence[Layer], outputs: Collection[str], whole: Collection[str] = ()) -> list[Layer]:
    """Those on which `outputs` depend. The layers named in `whole` take all their inputs, not only their calls'."""
    wanted, kept = set(outputs), []
    for layer in reversed(layers):
        if not wanted.isdisjoint(layer.outputs):
            kept.append(layer)
            wanted.update(layer.inputs if layer.name in whole else layer.reads)
    return kept[::-1]
