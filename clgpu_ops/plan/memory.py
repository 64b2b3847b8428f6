"""A tensor's memory on a device, and the two traps for faulty kernels: poison in it, and guard regions around it."""

import weakref
import zlib
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from clgpu_ops.device.base import CHANNEL_ORDERS, CHANNEL_TYPES, IMAGE_TYPES, Device, Handle, Memory, Pending
from clgpu_ops.errors import DeviceError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.packing import unpack
from clgpu_ops.tensors.shapes import plural, round_up
from clgpu_ops.tensors.types import Tensor, TensorType

# NaNs with payloads that no arithmetic makes. Integers hold 0xA5 in every byte.
_POISON = {"float16": 0x7EC5, "float32": 0x7FC5A5A5, "float64": 0x7FFCA5A5A5A5A5A5}
_LEAST_GUARD, _MOST_GUARD = 1 << 16, 1 << 22
_INTEGER_GARBAGE = 100  # Every integer type holds it.
_MIXED_PERIOD = 4099  # A prime, so that no stride meets the same value each time.

# What an output may start as. "mixed" is small numbers that differ from one element to the next.
Content = Literal["poison", "zero", "least", "greatest", "mixed"]


def memory_for(tensor: TensorType) -> Memory:
    if tensor.mem == "image":
        (width, height, depth, *_), kind = (*tensor.image_size, 0, 0), tensor.kind
        codes = CHANNEL_TYPES[tensor.given_dtype], CHANNEL_ORDERS[kind.channels], IMAGE_TYPES[kind.type]
        return Memory(tensor.nbytes, 0, width, height, *codes, depth)
    guard = round_up(min(max(tensor.nbytes, _LEAST_GUARD), _MOST_GUARD), _LEAST_GUARD)
    return Memory(tensor.nbytes, guard if tensor.guarded else 0)


def bits_of(value: float | None, dtype: str) -> int:
    """The bits of a value, or for None those of poison."""
    size = np.dtype(dtype).itemsize
    if value is None:
        return _POISON.get(dtype, int.from_bytes(b"\xa5" * size))
    return int(np.array(value, dtype).view(f"u{size}"))


def pattern_of(content: Content, dtype: str, seed: int) -> Array:
    """The values that are repeated to fill a tensor. `seed` makes one tensor's mixed values unlike another's."""
    is_float = np.dtype(dtype).kind == "f"
    if content == "mixed":
        choices = np.array([-2, -1, 0, 1, 2, 3, *[-0.5, 0.5] * is_float]).astype(dtype)
        return np.random.default_rng(seed).choice(choices, _MIXED_PERIOD)
    if content == "poison":
        return np.array([bits_of(None, dtype)], f"u{np.dtype(dtype).itemsize}").view(dtype)
    limits = np.finfo(dtype) if is_float else np.iinfo(dtype)
    return np.array([{"zero": 0, "least": limits.min, "greatest": np.inf if is_float else limits.max}[content]], dtype)


def garbage_for(tensor: TensorType, garbage: float) -> float:
    """What stands for `garbage` in the unused lanes of a tensor, whose type may not hold that."""
    if not garbage or "float" in tensor.dtype:
        return garbage
    if not tensor.kind.normalized:
        return _INTEGER_GARBAGE
    # Its values fill the whole range, so only the ends are sure to win a maximum or a minimum.
    limits = np.iinfo(tensor.dtype)
    return limits.min if garbage < 0 and limits.min else limits.max


def is_poison(array: Array) -> Array:
    return np.asarray(array.view(f"u{array.itemsize}") == bits_of(None, array.dtype.name))


class Overrun(NamedTuple):
    """The elements that a kernel changed outside a buffer. Indexes count from its start."""

    name: str
    length: int
    indexes: list[int]

    def __str__(self) -> str:
        side = "past the end" if self.indexes[0] >= 0 else "before the start"
        return (
            f"the kernel wrote {plural(len(self.indexes), 'element')} {side} of {self.name}, which has "
            f"{self.length:,}: indexes {self.indexes[0]} to {self.indexes[-1]}."
        )


def _guards(tensor: Tensor, name: str) -> dict[int, Array]:
    """Each guard's content, by its offset in bytes."""
    size = memory_for(tensor).guard
    return dict.fromkeys((-size, tensor.nbytes), _guard_content(name, size))


@lru_cache(maxsize=8)
def _guard_content(name: str, size: int) -> Array:
    """Bytes that are finite in every float type.

    They differ between a kernel's buffers, so that arithmetic on one guard and a copy from another both show.
    """
    return np.random.default_rng(zlib.crc32(name.encode())).integers(0x41, 0x60, size, np.uint8)


def write_guards(device: Device, handle: Handle, tensor: Tensor, name: str) -> None:
    for offset, content in _guards(tensor, name).items():
        device.write_constant(handle, content, offset)


def start_guard_check(device: Device, handle: Handle, tensor: Tensor, name: str) -> Pending[Overrun | None]:
    guards = _guards(tensor, name)
    found = {offset: device.start_reread(handle, content, offset) for offset, content in guards.items()}

    def overrun() -> Overrun | None:
        item, indexes = np.dtype(tensor.stored_dtype).itemsize, list[int]()
        for offset, content in guards.items():
            if (now := found[offset]()) is not content:
                indexes += sorted(set(((np.flatnonzero(now != content) + offset) // item).tolist()))
        return Overrun(name, tensor.nbytes // item, indexes) if indexes else None

    return overrun


class Resident:
    """A tensor that stays on a device between runs. Another device gets a copy when it first needs one."""

    def __init__(self, type: TensorType, device: Device, handle: Handle) -> None:
        self.tensor, self.device = type.new(), device
        self.shape, self.dtype = type.shape, np.dtype(type.dtype)
        self._copies = weakref.WeakKeyDictionary({device: (device.generation, handle)})
        self._backup: Array | None = None
        _residents.setdefault(device, weakref.WeakSet()).add(self)

    def handle_on(self, device: Device) -> Handle:
        if self._copies.get(device, [None])[0] != device.generation:
            handle = device.upload(memory_for(self.tensor), self._bytes())
            self._copies[device] = device.generation, handle
        return self._copies[device][1]

    def back_up(self) -> None:
        """Keeps a copy on the host, from which the tensor comes back after a crash."""
        self._backup = self._bytes()

    def to_array(self) -> Array:
        """The values, unpacked on the host."""
        return as_values(unpack(self._bytes().view(self.tensor.stored_dtype), self.tensor), self.tensor).copy()

    def _bytes(self) -> Array:
        for device, (generation, handle) in self._copies.items():
            if generation == device.generation:
                return device.read(handle, self.tensor.nbytes)
        if self._backup is None:
            raise DeviceError(
                "the tensor was lost when a fault, a failed link or a lack of memory ended its process. Make it again."
            )
        return self._backup


_residents: "weakref.WeakKeyDictionary[Device, weakref.WeakSet[Resident]]" = weakref.WeakKeyDictionary()


def restart_keeping_tensors(device: Device) -> None:
    """Restarts a device. The tensors that were made on it wait on the host until they are next used."""
    for resident in list(_residents.get(device, ())):
        with suppress(DeviceError):  # An earlier fault has lost it.
            resident.back_up()
    device.restart()


def on_host(data: Array | Resident) -> Array:
    return data.to_array() if isinstance(data, Resident) else data


def as_values(array: Array, tensor: TensorType) -> Array:
    """Rounds widened halves back to their own type."""
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(tensor.dtype, copy=False)
