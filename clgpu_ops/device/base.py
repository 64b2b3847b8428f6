"""`Device`, which is all that the rest of clops knows of OpenCL, and the plain data that passes through it."""

import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import Shape

# A program, a memory object or a bound kernel on a device. It is freed when nothing refers to it.
Handle = Any
T = TypeVar("T")
# A result that a device may still owe. Calling it waits for that, and raises the error of any request up to its own.
Pending = Callable[[], T]

OCLGRIND = "Oclgrind"  # The platform of the simulator that finds invalid accesses.
# OpenCL's cl_channel_type for each element type that an image can hold.
_IMAGE_DTYPES = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "float16", "float32")
CHANNEL_TYPES = {name: code for code, name in enumerate(_IMAGE_DTYPES, start=0x10D7)}
CHANNEL_TYPES |= {"unorm8": 0x10D2, "unorm16": 0x10D3, "snorm8": 0x10D0, "snorm16": 0x10D1}
# Its cl_channel_order and cl_mem_object_type.
CHANNEL_ORDERS = {"r": 0x10B0, "rg": 0x10B2, "rgba": 0x10B5}
IMAGE_TYPES = {
    "image1d_t": 0x10F4,
    "image1d_buffer_t": 0x10F6,
    "image2d_t": 0x10F1,
    "image2d_array_t": 0x10F3,
    "image3d_t": 0x10F2,
}
_MOBILE_GPUS = re.compile("Adreno|Mali|Immortalis|PowerVR|Xclipse|Maleoon|Vivante")


@dataclass(frozen=True)
class DeviceInfo:
    """A device's names and limits. Planning needs nothing else of it."""

    platform_index: int
    index: int
    name: str
    platform: str
    platform_version: str
    type: str
    driver: str
    version: str
    compute_units: int
    global_memory: int
    local_memory: int
    constant_memory: int
    max_allocation: int
    shares_host_memory: bool
    cache_size: int
    max_image: Sequence[int] | None
    max_work_group: int
    max_work_items: Sequence[int]
    address_bits: int
    extensions: Sequence[str]  # With the optional features of OpenCL C 3.0.
    spirv: bool
    problem: str | None  # Why it cannot be used.
    # For each type of image that it has, the largest size along each axis.
    max_image_sizes: Mapping[str, Sequence[int]] = field(default_factory=dict, hash=False)
    # For each of those, its channels and element types, as "rg unorm8". Only an open device can tell.
    image_formats: Mapping[str, Sequence[str]] | None = field(default=None, compare=False, repr=False)
    remote: str | None = None  # The address of its machine, unless that is this one.
    forced_options: str = ""  # The variables of that machine which add options to every build, as NAME=VALUE.

    @property
    def is_pocl(self) -> bool:
        return "Portable" in self.platform

    @property
    def is_mobile(self) -> bool:
        """Whether it is a phone's or a board's GPU, whose driver stops a launch after a few seconds."""
        return bool(_MOBILE_GPUS.search(self.name))

    @property
    def most_queued(self) -> int:
        """How many launches may be queued at a time. With many, Mali's driver leaks memory."""
        return 8 if self.is_mobile else 1024

    @property
    def writes_3d_images(self) -> bool:
        return "cl_khr_3d_image_writes" in self.extensions or "__opencl_c_3d_image_writes" in self.extensions

    @property
    def fp16(self) -> bool:
        return "cl_khr_fp16" in self.extensions

    @property
    def summary(self) -> dict[str, str]:
        """The device as a report names it."""
        return self._names | ({"remote": self.remote} if self.remote else {})

    @property
    def identity(self) -> dict[str, str]:
        """What must be the same for a binary to be safe to load."""
        return {**self._names, "version": self.version, "platform_version": self.platform_version}

    @property
    def _names(self) -> dict[str, str]:
        return {"name": self.name, "platform": self.platform, "type": self.type, "driver": self.driver}


class Program(NamedTuple):
    """Code to build, with the compiler's options."""

    # A user's own source is not cached on disk: to give its binary, a driver may compile every kernel in the file.
    kind: Literal["source", "binary", "spirv", "own source"]
    code: bytes
    options: tuple[str, ...] = ()

    @property
    def is_source(self) -> bool:
        return self.kind in ("source", "own source")


class KernelInfo(NamedTuple):
    """What the driver says of one kernel in a built program."""

    uses_local_memory: bool  # In variables that it declares.
    may_have_variables: bool  # At program scope.
    max_group: int
    required_group: Sequence[int]  # Zeros, unless the kernel declares reqd_work_group_size.
    argument_count: int
    local_bytes: int  # Of its variables. Some drivers always say 0, and others add some of their own.


class Built(NamedTuple):
    handle: Handle
    kernels: dict[str, KernelInfo]


class Memory(NamedTuple):
    """A buffer to allocate, or with a width, an image."""

    nbytes: int
    guard: int = 0  # Bytes on each side of a buffer, which `read` and `write` reach by their offset.
    width: int = 0
    height: int = 0
    channel_type: int = 0
    channel_order: int = CHANNEL_ORDERS["rgba"]
    image_type: int = IMAGE_TYPES["image2d_t"]
    depth: int = 0  # Or the number of layers. An image's size along an axis that it lacks is 0.

    @property
    def image_size(self) -> Shape:
        return tuple(filter(None, (self.width, self.height, self.depth)))


class LocalMemory(NamedTuple):
    nbytes: int


class Sampler(NamedTuple):
    normalized: int
    addressing: int  # OpenCL's cl_addressing_mode.
    filter: int  # OpenCL's cl_filter_mode.


class Fill(NamedTuple):
    """A command that sets every element of `size` bytes to these bits."""

    target: Handle
    size: int
    bits: int


class Copy(NamedTuple):
    """A command that copies between two memory objects of one size and kind."""

    target: Handle
    source: Handle


def ready(result: T) -> Pending[T]:
    return lambda: result


class Device(ABC):
    """An open device. It serves one thread at a time, and carries out the calls in their order.

    A remote device need not wait in a call that gives a handle, nothing, or a `Pending`. So a plan costs one round
    trip if all its work is started before any result is asked for.
    """

    # Counts the restarts. A handle from an earlier generation is dead.
    generation = 0

    @property
    @abstractmethod
    def info(self) -> DeviceInfo: ...

    @abstractmethod
    def build(self, program: Program, rebuild: bool = False) -> Built:
        """Builds a program, or gives its earlier build. `rebuild` replaces that one. Raises `BuildError`."""

    @abstractmethod
    def binary(self, program: Handle) -> bytes: ...

    @abstractmethod
    def allocate(self, memory: Memory) -> Handle: ...

    @abstractmethod
    def write(self, memory: Handle, data: Array, offset: int = 0) -> None:
        """Sends the bytes of a contiguous array. An image is written whole."""

    @abstractmethod
    def read(self, memory: Handle, nbytes: int, offset: int = 0, borrow: bool = False) -> Array:
        """Fetches bytes. With `borrow`, the array may be the device's memory itself."""

    @abstractmethod
    def checksum(self, memory: Handle, nbytes: int, offset: int = 0) -> int:
        """The CRC-32 of the bytes that `read` gives. A device in another process need not send them for it."""

    @abstractmethod
    def bind(
        self,
        program: Handle,
        entry: str,
        arguments: Sequence[Any],
        grid: Shape,
        group: Shape | None,
        offset: Shape | None = None,
    ) -> Handle:
        """A kernel with its work sizes and arguments set: memory handles, bytes, `LocalMemory` and `Sampler`."""

    @abstractmethod
    def launch(self, commands: Sequence[Fill | Copy | Handle], timeout: float | None = None) -> list[float]:
        """Queues bound kernels, fills and copies, waits once, and gives each one's device time in milliseconds.

        A `timeout`, in seconds for each command, marks kernels that may be faulty: a failure is a `KernelFault`.
        """

    def start_builds(self, programs: Iterable[Program]) -> None:  # noqa: B027
        """Says that `build` will be asked for these. Any error is left for that call to raise."""

    def start_launch(
        self, commands: Sequence[Fill | Copy | Handle], timeout: float | None = None
    ) -> Pending[list[float]]:
        return ready(self.launch(commands, timeout))

    def start_read(self, memory: Handle, nbytes: int, offset: int = 0, borrow: bool = False) -> Pending[Array]:
        return ready(self.read(memory, nbytes, offset, borrow))

    def start_checksum(self, memory: Handle, nbytes: int, offset: int = 0) -> Pending[int]:
        return ready(self.checksum(memory, nbytes, offset))

    def start_reread(self, memory: Handle, known: Array, offset: int = 0) -> Pending[Array]:
        """Reads memory that may well hold the flat array `known`. If so it gives that very array, and fetches none."""
        if self.checksum(memory, known.nbytes, offset) == zlib.crc32(known.data):
            return ready(known)
        return ready(self.read(memory, known.nbytes, offset).view(known.dtype))

    def write_constant(self, memory: Handle, data: Array, offset: int = 0) -> None:
        """`write` for bytes that may be written again, such as weights. A remote device is sent those only once."""
        self.write(memory, data, offset)

    def run(
        self, writes: Sequence[tuple[Handle, Array]], kernels: Sequence[Handle], reads: Sequence[tuple[Handle, int]]
    ) -> list[Array]:
        """Writes buffers, launches bound kernels, and reads so many bytes of other buffers. Nothing is timed."""
        for memory, data in writes:
            self.write(memory, data)
        launched, arrays = self.start_launch(kernels), [self.start_read(memory, nbytes) for memory, nbytes in reads]
        launched()
        return [array() for array in arrays]

    def upload(self, memory: Memory, data: Array, borrow: bool = False) -> Handle:
        """New memory that holds `data`. With `borrow`, the device may read the array in place."""
        self.write(handle := self.allocate(memory), data)
        return handle

    def restart(self) -> None:  # noqa: B027
        """Starts afresh, if this kind of device can, after a kernel may have damaged the driver's memory."""

    def has_leftovers(self, local_memory: bool) -> bool:
        """Whether kernels have left something that could change a later result, and that `restart` clears.

        That is program-scope variables and a sanitizer's findings, and with `local_memory` the content of that too.
        """
        return False

    def take_output(self) -> str:
        """What kernels have printed since the last call, where that is captured."""
        return ""
