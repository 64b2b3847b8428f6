"""`Launch`: one call of a kernel as plain data, whoever wrote the kernel."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from clgpu_ops.device.base import LocalMemory, Program, Sampler
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import Shape
from clgpu_ops.tensors.types import Tensor

# An int, a float, or a struct or vector of them. Each is passed in 32 bits.
Scalar = int | float | tuple[int | float, ...]
Argument = Tensor | Scalar | bytes | LocalMemory | Sampler


@dataclass(frozen=True, eq=False)
class Launch:
    """A kernel, its arguments and its sizes, with the other variants that do the same work."""

    program: Program
    entry: str
    arguments: tuple[Argument, ...]
    outputs: tuple[Tensor, ...]
    label: str  # Its name in a report.

    grid: Shape
    # How the global size follows from `grid` and the work-group:
    #   "round up": the grid counts work-items, and the kernel has a bounds guard.
    #   "exact": the same with no guard, so the work-group must divide it.
    #   "groups": the grid counts work-groups, which may have any size.
    #   "fixed": the same, but only `group` works.
    sizing: Literal["round up", "exact", "groups", "fixed"] = "round up"
    group: Shape | None = None  # The work-group that suits a GPU. With None, the driver chooses.
    local: Shape | None = None  # The work-group that the user or the tuner demands instead.
    pieces: int = 1  # Into how many it is cut, as far as it has work-groups. See plan/pieces.py.

    constants: Mapping[Tensor, Array] = field(default_factory=dict)  # Arguments with fixed content, such as tables.
    copies: Mapping[Tensor, Tensor] = field(default_factory=dict)  # Arguments that start as a copy of a tensor.
    names: Mapping[Tensor, str] = field(default_factory=dict)  # Of a user's kernel's tensor arguments.
    write_only: tuple[Tensor, ...] = ()  # Outputs that the kernel is known not to read.

    variant: str = ""
    # The first variant that suits the device is the default. Every one is right on every device.
    suits: Literal["gpu", "cpu", "any"] = "any"
    others: Mapping[str, "Launch"] = field(default_factory=dict)
    tuning_key: str | None = None  # Its key in the tuning file, if the usual one does not serve.

    @cached_property
    def tensors(self) -> list[Tensor]:
        """The memory that it uses, less its constants."""
        used = [*self.copies.values(), *(each for each in self.arguments if isinstance(each, Tensor))]
        return [each for each in dict.fromkeys(used) if each not in self.constants]

    @property
    def guarded(self) -> dict[Tensor, str]:
        """The buffers to watch for overruns, with their names."""
        return {tensor: name for tensor, name in self.names.items() if tensor.guarded}

    def variants(self) -> Iterator["Launch"]:
        yield self
        yield from self.others.values()


def first_of(*launches: Launch) -> Launch:
    """The first, with the rest as its other variants."""
    first, *others = (variant for launch in launches for variant in launch.variants())
    return replace(first, others={other.variant: replace(other, others={}) for other in others})


def scalar_bytes(value: Scalar) -> bytes:
    words = value if isinstance(value, tuple) else (value,)
    form = "".join("f" if isinstance(word, float) else "I" for word in words)
    return struct.pack(f"={form}", *(word if isinstance(word, float) else word & 0xFFFFFFFF for word in words))
