"""What passes between clops and the child process that runs a user's kernel. No pyopencl here."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from clgpu_ops.tensors.types import TensorType


class DeviceFacts(NamedTuple):
    summary: dict[str, str]
    identity: dict[str, str]
    fp16: bool
    spirv: bool
    cache_size: int
    max_work_group: int


class Code(NamedTuple):
    kind: Literal["source", "binary", "spirv"]
    data: bytes
    options: tuple[str, ...] = ()


class ArgumentInfo(NamedTuple):
    name: str
    type: str
    space: str
    access: str
    const: bool


class Built(NamedTuple):
    """`kernels` is None if the build failed. Only a build from source gives their arguments."""

    kernels: dict[str, list[ArgumentInfo]] | None
    log: str


@dataclass(frozen=True)
class Memory:
    """An image or a buffer, with its content as it lies on the device."""

    name: str
    spec: TensorType
    data: NDArray[Any]
    read_back: bool = False
    constant: bool = False


class Local(NamedTuple):
    nbytes: int


class Sampler(NamedTuple):
    normalized: bool
    addressing: str
    filter: str


Argument = Memory | Local | Sampler | bytes


@dataclass(frozen=True)
class Request:
    code: Code
    kernel: str
    arguments: list[Argument]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    max_image: tuple[int, ...] | None = None
    max_work_group: int | None = None
    repeat: int = 0


class Overrun(NamedTuple):
    """Elements changed outside a buffer. Indexes count from its start."""

    name: str
    length: int
    first: int
    last: int
    changed: int


@dataclass
class Response:
    local_size: tuple[int, ...] | None
    samples: list[float] = field(default_factory=list)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    overruns: list[Overrun] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)
