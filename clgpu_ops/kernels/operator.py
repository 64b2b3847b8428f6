"""`BoundKernel`: a user's kernel with its arguments, as an operator that a graph can hold."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.binding import Binding
from clgpu_ops.ops.base import Arrays, Operator, Tensors, Types
from clgpu_ops.plan.launch import Launch
from clgpu_ops.plan.memory import Resident, on_host
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.packing import pack
from clgpu_ops.tensors.types import TensorType


class BoundKernel(Operator):
    """Its operands are the binding's inputs. `variants` are its sets of macro values, the default first."""

    name = "run"
    trusted = False

    bind: Callable[[str], Binding]  # Given a variant. It builds the kernel, so it is called only when needed.
    variants: Sequence[str] = ("",)
    tuning_key: str | None = None

    @property
    def binding(self) -> Binding:
        return self.bind(self.variants[0])

    def describe(self) -> dict[str, str]:
        return {"kernel": self.binding.signature.name}

    def operand_types(self, inputs: Types) -> list[TensorType]:
        return [each.type for each in self.binding.inputs.values()]

    def output_types(self, operands: Types) -> list[TensorType]:
        return list(self.binding.outputs.values())

    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        raise InputError(f"clops does not know what a user's kernel computes. Give a {keyword('reference')}.")

    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        make = cache(partial(self._launch, tuple(operands), tuple(outputs)))
        return [replace(make(self.variants[0]), others=_Variants(self.variants[1:], make), tuning_key=self.tuning_key)]

    def _launch(self, operands: Tensors, outputs: Tensors, variant: str) -> Launch:
        binding = self.bind(variant)
        if list(binding.outputs.values()) != self.output_types(()):
            raise InputError("it changes the shape or type of an output")
        tensors = dict(zip(binding.outputs, outputs, strict=True))
        supplied, constants, copies = dict(zip(binding.inputs, operands, strict=True)), {}, {}
        for name, (type, data, _) in (binding.inputs | binding.placeholders).items():
            source = supplied.get(name)
            if source is None or not source.same_bytes(type):  # Macro values may change an input's type.
                source = type.new()
                constants[source] = pack(on_host(data).astype(type.stored_dtype).reshape(type.shape), type)
            # A kernel never writes to the graph's own input, and finds guards around every buffer. C lets it write
            # through a const pointer too, which would spoil a tensor that the user keeps.
            kept_buffer = isinstance(data, Resident) and type.mem == "buffer"
            if binding.signature.find(name).writable or kept_buffer or source.guarded != type.guarded:
                copies[tensors.setdefault(name, type.new())] = source
            else:
                tensors[name] = source
        arguments = tensors | binding.values
        return Launch(
            program=binding.built.program,
            entry=binding.signature.name,
            arguments=tuple(arguments[each.name] for each in binding.signature.parameters),
            outputs=tuple(outputs),
            label=binding.signature.name,
            grid=binding.grid,
            sizing="round up" if binding.call.round_global else "exact",
            local=binding.local,
            constants=constants,
            copies=copies,
            names={tensor: name for name, tensor in tensors.items()},
            write_only=tuple(tensors[name] for name in binding.outputs if not binding.signature.find(name).readable),
            variant=variant,
        )


@dataclass
class _Variants(Mapping[str, Launch]):
    """Launches that are made when they are looked up."""

    names: Sequence[str]
    make: Callable[[str], Launch]

    def __getitem__(self, name: str) -> Launch:
        if name not in self.names:
            raise KeyError(name)
        return self.make(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)
