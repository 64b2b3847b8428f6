"""What an operator declares. Its fields are its command's options and its Python arguments."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self, dataclass_transform

from clgpu_ops.errors import InputError
from clgpu_ops.ops.fields import option_fields
from clgpu_ops.plan.launch import Launch
from clgpu_ops.tensors.arrays import Array, np
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.shapes import Shape, plural
from clgpu_ops.tensors.types import Tensor, TensorType

Family = Literal["one input", "two inputs", "movement", "windows", "reductions", "products"]

Types = Sequence[TensorType]
Tensors = Sequence[Tensor]
Arrays = Sequence[Array]


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class Operator(ABC):
    """An operator with its options. The docstring of a subclass is its command's help.

    The graph calls the methods in the order in which they stand here. An operand is an input in the layout that
    the operator's kernels read.
    """

    name: ClassVar[str]
    family: ClassVar[Family]
    examples: ClassVar[tuple[str, ...]] = ("x.npy",)
    # The inputs' names. One in brackets is optional, and one that ends in "..." stands for any number more.
    inputs: ClassVar[tuple[str, ...]] = ("INPUT",)
    # Whether the result has the bits of NumPy's in float32. Otherwise the reference is computed in float64.
    exact: ClassVar[bool] = True
    # Whether an exact operator multiplies and then adds. A user's compiler may fuse the two, and round only once.
    multiplies_and_adds: ClassVar[bool] = False
    # False if the kernels may be faulty, as a user's may. Then the host packs their tensors, and watches for faults.
    trusted: ClassVar[bool] = True
    # Whether the launches suit any `TensorType.axis_names`, such as a framework's. Otherwise they get the neutral ones.
    follows_framework: ClassVar[bool] = False
    is_command: ClassVar[bool] = True  # False for one that only a model's layers are folded into.
    default_order: ClassVar[Order] = "nchw"
    default_format: ClassVar[str] = "nhc4w4"

    def __init_subclass__(cls) -> None:
        """Makes a dataclass of each subclass that has fields of its own."""
        if cls.__annotations__:
            dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for each in option_fields(type(self)):
            object.__setattr__(self, each.name, each.checked(getattr(self, each.name)))

    @classmethod
    def check_input_count(cls, count: int) -> None:
        least = sum(not name.startswith("[") for name in cls.inputs)
        if count < least or (count > len(cls.inputs) and not cls.inputs[-1].endswith("...")):
            raise InputError(f"{cls.name} takes {' '.join(cls.inputs)}, and was given {plural(count, 'input')}.")

    @property
    def output_count(self) -> int:
        return 1

    def resolved(self, inputs: Types) -> Self:
        """This operator, checked against its inputs' shapes, with the defaults that depend on them filled in."""
        return self

    def check_values(self, inputs: Types, arrays: Sequence[Array | None]) -> None:  # noqa: B027
        """Refuses bad values, such as an index out of range. `arrays` has None for an input that is not on the host."""

    def operand_types(self, inputs: Types) -> list[TensorType]:
        """The layout in which the kernels read each input."""
        return list(inputs)

    def output_types(self, operands: Types) -> list[TensorType]:
        """Each output's shape and layout; by default one, like the first operand. It too may refuse shapes."""
        return [operands[0]]

    def output_order(self, x: TensorType) -> Order:
        """The axis order of the outputs, given the first input."""
        return x.order

    def is_view(self, operand: TensorType, output: TensorType) -> bool:
        """Whether the output is the first operand's memory as it lies. An optimized graph then launches nothing."""
        return False

    @abstractmethod
    def launches(self, operands: Tensors, outputs: Tensors) -> list[Launch]:
        """The kernels that compute the outputs. It is not called if all of those are empty."""

    def flops(self, operands: Types, outputs: Types) -> int:
        """The floating-point operations of an operator that is bound by arithmetic, for the report."""
        return 0

    def operations(self, operands: Types, outputs: Types) -> int:
        """Its `flops`, or the taps of its windows. With the bytes that it moves, they tell how long it may take."""
        return self.flops(operands, outputs)

    def share_read(self, operands: Types, outputs: Types) -> float:
        """At most how much of the first operand the outputs need, for the report's bandwidth. 1 or more is all."""
        return 1.0

    @abstractmethod
    def reference(self, inputs: Arrays, order: Order) -> list[Array]:
        """The outputs, computed by NumPy, for `verify`."""

    def magnitude(self, inputs: Arrays) -> float:
        """The size of the terms that make up a result. Unless `exact`, 2e-5 of it is allowed for rounding."""
        return 0.1

    def magnitude_for_any_kernel(self, inputs: Arrays) -> float:
        """The same for a user's kernel, which need not take the care that the built-in one does."""
        return self.magnitude(inputs)

    def describe(self) -> dict[str, str]:
        """The operator and the options that are not its defaults, as text. A baseline must have the same."""
        values = [(each, getattr(self, each.name)) for each in option_fields(type(self))]
        return {"op": self.name, **{each.name: str(value) for each, value in values if value != each.default}}

    def sample(self) -> tuple[Self, Shape]:
        """The operator and input shape for a command that is given no input."""
        return self, sample_shape(4)


def sample_shape(rank: int) -> Shape:
    return (2, 3, 2, 5, 3, 7)[-rank:] if rank else ()


def largest(*arrays: Array) -> float:
    """The largest finite magnitude."""
    return max(float(np.abs(array).max(initial=0, where=np.isfinite(array))) for array in arrays)
