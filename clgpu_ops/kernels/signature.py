"""A kernel's parameters, and how their values lie in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from clgpu_ops.device.base import DeviceInfo
from clgpu_ops.errors import DeviceError, InputError, keyword
from clgpu_ops.tensors.layout import IMAGE_RANKS
from clgpu_ops.tensors.shapes import round_up, show_bytes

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
BUILT_IN_TYPES = [scalar + width for scalar in SCALARS for width in ("", "2", "3", "4", "8", "16")]
# PoCL's macros put this before any name that a built-in has, even that of a kernel or an argument.
POCL_PREFIX = "_cl_"


class CType(NamedTuple):
    """A type's size and alignment, and the offset and NumPy type of each scalar in it."""

    size: int
    alignment: int
    scalars: tuple[tuple[int, str], ...]


def vector_type(scalar: CType, count: int) -> CType:
    size = scalar.size * (4 if count == 3 else count)
    return CType(size, size, array_type(scalar, count).scalars)


def array_type(item: CType, count: int) -> CType:
    return struct_type([item] * count)


def struct_type(members: list[CType]) -> CType:
    offset, scalars = 0, []
    for member in members:
        offset = round_up(offset, member.alignment)
        scalars += [(offset + inner, dtype) for inner, dtype in member.scalars]
        offset += member.size
    alignment = max((member.alignment for member in members), default=1)
    return CType(round_up(offset, alignment), alignment, tuple(scalars))


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel. `size` and `scalars` describe a value, or what a pointer points at, if known.

    Behind a pointer only the types of the scalars matter, so each may be listed just once.
    """

    name: str
    declaration: str
    kind: Kind
    readable: bool = True
    writable: bool = False
    constant: bool = False
    size: int = 0
    scalars: tuple[tuple[int, str], ...] = ()
    integer_coordinates: bool = False  # For a sampler: whether the kernel reads through it with them.
    image_calls: tuple[str, ...] = ()  # For an image: the built-ins that read or write it, such as read_imagef.

    @property
    def image_type(self) -> str:
        """For an image, such as image3d_t."""
        return self.declaration.split()[-1]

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
    grid_rank: int = 1  # How many axes of the global size it reads, as far as its code shows.
    local_bytes: int = 0  # Of the __local variables that it declares.

    def __str__(self) -> str:
        lines = [f"  {index:2}  {each.declaration} {each.name}" for index, each in enumerate(self.parameters)]
        return "\n".join([f"kernel {self.name} ({self.place})", *lines])

    def find(self, name: str) -> Parameter:
        """The parameter with that name, or at that position."""
        for index, parameter in enumerate(self.parameters):
            if name in (parameter.name, str(index), POCL_PREFIX + parameter.name):
                return parameter
        raise InputError(f"kernel {self.name} has no argument {name!r}.")

    @contextmanager
    def appended_to_errors(self, context: str = "") -> Iterator[None]:
        """Adds the signature to an error about an argument."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{context}{error}\n{self}") from error

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Signature":
        def parameter(facts: dict[str, Any]) -> Parameter:
            scalars, image_calls = tuple(map(tuple, facts["scalars"])), tuple(facts.get("image_calls", ()))
            found = Parameter(**{**facts, "scalars": scalars, "image_calls": image_calls})
            # An older file has every image but image2d_t as unsupported.
            return replace(found, kind="image") if found.image_type in IMAGE_RANKS else found

        return cls(**{**data, "parameters": tuple(map(parameter, data["parameters"]))})


def require_3d_writes(signature: Signature, device: DeviceInfo) -> None:
    """Refuses a kernel that writes to a 3-D image, on a device that can only read them."""
    for each in () if device.writes_3d_images else signature.parameters:
        if each.kind == "image" and each.image_type == "image3d_t" and each.writable:
            raise DeviceError(
                f"kernel {signature.name} writes to the image3d_t {each.name}, and {device.name} lacks "
                f"cl_khr_3d_image_writes. Use an image2d_array_t, or another {keyword('device')}."
            )


def require_memory(kind: str, nbytes: int, most: int, kernel: str) -> None:
    """Refuses a kernel that needs more local or constant memory than the device has."""
    if nbytes > most:
        needed, there = map(show_bytes, (nbytes, most))
        if needed == there:
            needed, there = f"{nbytes:,} bytes", f"{most:,}"
        raise DeviceError(f"kernel {kernel} needs {needed} of {kind} memory, and the device has {there}.")
