"""A kernel's parameters, and how their values lie in memory."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.shapes import round_up

Kind = Literal["image", "buffer", "local", "value", "sampler", "unsupported"]

SCALARS = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "ulong": "uint64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
}


class CType(NamedTuple):
    """A type's size and alignment, and the offset and NumPy type of each scalar in it."""

    size: int
    alignment: int
    scalars: tuple[tuple[int, str], ...]


def builtin_type(name: str, half_size: int = 2) -> CType | None:
    """A scalar or vector type. A half takes 4 bytes where it is emulated."""
    found = re.fullmatch(rf"({'|'.join(SCALARS)})(2|3|4|8|16)?", name)
    if not found:
        return None
    dtype = SCALARS[found[1]]
    size = half_size if dtype == "float16" else int(dtype.lstrip("uintfloa")) // 8
    return vector_type(CType(size, size, ((0, dtype),)), int(found[2] or 1))


def vector_type(scalar: CType, count: int) -> CType:
    size = scalar.size * (4 if count == 3 else count)
    return CType(size, size, array_type(scalar, count).scalars)


def array_type(item: CType, count: int) -> CType:
    return struct_type([item] * count)


def struct_type(members: list[CType], packed: bool = False) -> CType:
    offset, scalars = 0, []
    for member in members:
        offset = round_up(offset, 1 if packed else member.alignment)
        scalars += [(offset + inner, dtype) for inner, dtype in member.scalars]
        offset += member.size
    alignment = 1 if packed else max((member.alignment for member in members), default=1)
    return CType(round_up(offset, alignment), alignment, tuple(scalars))


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel. `size` and `scalars` describe a value, or what a pointer points at, if known."""

    name: str
    declaration: str
    kind: Kind
    readable: bool = True
    writable: bool = False
    constant: bool = False
    size: int = 0
    scalars: tuple[tuple[int, str], ...] = ()
    integer_coordinates: bool = False  # For a sampler: whether the kernel reads through it with them.

    @property
    def dtype(self) -> str | None:
        """The one type of all its scalars."""
        types = {dtype for _, dtype in self.scalars}
        return types.pop() if len(types) == 1 else None


@dataclass(frozen=True)
class Signature:
    """A kernel's name and parameters. One with a `problem` is listed, but cannot be run."""

    name: str
    parameters: tuple[Parameter, ...]
    place: str
    problem: str | None = None
    warning: str | None = None
    grid_rank: int = 1  # How many axes of the global size it reads, as far as its own text shows.

    def __str__(self) -> str:
        lines = [f"  {index:2}  {each.declaration} {each.name}" for index, each in enumerate(self.parameters)]
        return "\n".join([f"kernel {self.name} ({self.place})", *lines])

    def find(self, name: str) -> Parameter:
        """The parameter with that name, or at that position."""
        for index, parameter in enumerate(self.parameters):
            if name in (parameter.name, str(index)):
                return parameter
        raise InputError(f"kernel {self.name} has no argument {name!r}.")

    def suggestion(self, parameter: Parameter) -> tuple[str, dict[str, str | None]]:
        """A keyword of `Runner.launch`, and an entry of it that would bind `parameter`, as a starting point."""
        name = parameter.name
        if parameter.kind in ("image", "buffer"):
            writable = [each for each in self.parameters if each.writable]
            sure = [each for each in writable if not each.readable or re.search("out|dst|result", each.name, re.I)]
            is_output = parameter in (sure or writable[-1:])
            return ("outputs", {name: None}) if is_output else ("inputs", {name: "random:2x5x3x7"})
        if name[:-1] == "global_size_dim" and name[-1] in "012":
            return "args", {name: f"global.{'xyz'[int(name[-1])]}"}
        ones = ",".join("1" * len(parameter.scalars))
        return "args", {name: {"sampler": "clamp,nearest", "local": "1024"}.get(parameter.kind, ones)}

    @contextmanager
    def appended_to_errors(self, context: str = "") -> Iterator[None]:
        """Adds the signature to an error about an argument."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{context}{error}\n{self}") from error

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Signature":
        parameters = [Parameter(**{**p, "scalars": tuple(map(tuple, p["scalars"]))}) for p in data["parameters"]]
        return cls(**{**data, "parameters": tuple(parameters)})
