"""The tensors of `--in` and `--out`: their text, their type on the device, and their values."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from clgpu_ops.checks.report import TensorRecord, describe_tensor
from clgpu_ops.custom.expressions import Number, Scope, sizes
from clgpu_ops.custom.signature import Parameter
from clgpu_ops.errors import InputError
from clgpu_ops.runtime.messages import Memory
from clgpu_ops.tensors import dtypes, packing
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.layout import ALL_FORMATS, PLAIN, Order, format_name
from clgpu_ops.tensors.shapes import Shape, check_shape, show_shape
from clgpu_ops.tensors.sources import KEYS, RANDOM, Source, parse_source, split_keys
from clgpu_ops.tensors.types import TensorType

Load = Callable[[Source], NDArray[Any]]

_IMAGE_TYPES = ("float32", "float16", "int8", "int16", "int32", "uint8", "uint16", "uint32")


@dataclass(frozen=True)
class TensorText:
    """`[NAME=]PATH[:key=value...]`."""

    name: str | None
    path: str
    keys: dict[str, str]

    @classmethod
    def parse(cls, text: str, output: bool = False) -> "TensorText":
        found = re.fullmatch(r"(\w+)=(.*)", text, re.S) or (output and re.fullmatch(r"(\w+)(:.*|)", text, re.S))
        name, rest = found.groups() if found else (None, text)
        known = ("format", "order", "dtype", "shape") if output else (*KEYS, "format", "order")
        # The stand-in lets keys follow an empty path.
        path, keys = split_keys("?" + rest if rest.startswith(":") else rest, known)
        if output and (unknown := re.search(r":(\w+)=", path)):
            raise InputError(f"--out {text}: unknown key {unknown[1]!r}. The keys are {', '.join(known)}.")
        return cls(name, "" if rest.startswith(":") else path, keys)

    def __str__(self) -> str:
        return (
            f"{self.name}=" * (self.name is not None) + self.path + "".join(f":{k}={v}" for k, v in self.keys.items())
        )

    @property
    def is_random(self) -> bool:
        return self.path.startswith(RANDOM)

    def source(self, scope: Scope) -> Source:
        path = self.path
        if self.is_random:
            path = RANDOM + ",".join(map(str, sizes(path[len(RANDOM) :], scope, f"the shape of {self.name}")))
        keys = "".join(f":{key}={self.keys[key]}" for key in ("key", "seed") if key in self.keys)
        return parse_source(path + keys)

    def read(self, scope: Scope, load: Load) -> tuple[Source, NDArray[Any], bool]:
        """The values, and whether `:dtype=` was spent on describing a raw dump."""
        source = self.source(scope)
        shape = sizes(self.keys["shape"], scope, f"the shape of {self.name}") if "shape" in self.keys else None
        raw = source.path is not None and not _has_header(source)
        array = load(replace(source, dtype=self.keys.get("dtype"), shape=shape) if raw else source)
        if shape is not None:
            if prod(shape) != array.size:
                raise InputError(f"{source.name} is {show_shape(array.shape)}, which cannot be {show_shape(shape)}.")
            array = array.reshape(shape)
        return source, array, raw


def _has_header(source: Source) -> bool:
    """A stream cannot be looked at twice, so there the keys describe a raw dump."""
    try:
        with open(source.file or "", "rb") as stream:
            return stream.read(2) in (b"\x93N", b"PK")
    except OSError:
        return False


@dataclass(frozen=True)
class Tensor:
    """`dtype` is the type of its values. `stored` differs for a half buffer under emulation."""

    parameter: Parameter
    spec: TensorType
    dtype: str
    stored: str
    values: NDArray[Any] | None = None
    source: str | None = None

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def device_shape(self) -> Shape:
        return (self.spec.size,) if self.spec.format == PLAIN else (*self.spec.image[::-1], 4)

    @property
    def nbytes(self) -> int:
        return prod(self.device_shape) * np.dtype(self.stored).itemsize

    def scope(self) -> dict[str, Number | Shape]:
        spec = self.spec
        width, height = (spec.size, 1) if spec.format == PLAIN else spec.image
        facts = {axis: spec.extents[axis] for axis in "nchw"}
        if spec.axes != spec.order:  # A filter's n and c are its first two axes, as written.
            facts["n"], facts["c"] = spec.shape[:2]
        more = {"c4": -(-facts["c"] // 4), "width": width, "height": height, "size": spec.size, "shape": spec.shape}
        return {f"{self.name}.{key}": cast(Number | Shape, value) for key, value in {**facts, **more}.items()}

    def describe(self) -> TensorRecord:
        return describe_tensor(self.spec, self.name)

    def memory(self, data: NDArray[Any], read_back: bool) -> Memory:
        return Memory(self.name, self.spec, data, read_back, self.parameter.constant)

    def packed(self, padding: float = 0) -> NDArray[Any]:
        assert self.values is not None
        values = np.asarray(self.values, self.stored, order="C")
        return values.reshape(-1) if self.spec.format == PLAIN else packing.pack(values, self.spec, padding)

    def unpacked(self, data: NDArray[Any]) -> NDArray[Any]:
        return data.reshape(self.spec.shape) if self.spec.format == PLAIN else packing.unpack(data, self.spec)


def lay_out(parameter: Parameter, keys: dict[str, str], shape: Shape, default: TensorType, emulated: bool) -> Tensor:
    """How `parameter` holds a tensor of that shape. `default` has the command's format, order and precision."""
    check_shape(shape)
    if 0 in shape:
        raise InputError(f"{parameter.name} is empty ({show_shape(shape)}), and OpenCL has no empty objects.")
    is_image, declared = parameter.kind == "image", parameter.dtype
    layout = format_name(keys["format"], ALL_FORMATS) if "format" in keys else default.format if is_image else PLAIN
    order = keys.get("order", default.order).lower()
    if order not in ("nchw", "nhwc"):
        raise InputError(f"':order=' takes nchw or nhwc, not {order!r}.")
    if is_image and layout == PLAIN:
        raise InputError(f"{parameter.name} is an image, and plain is a buffer's format. Choose another.")
    dtype = dtypes.dtype_name(dtypes.parse_dtype(keys["dtype"])) if "dtype" in keys else declared or default.dtype
    if (is_image and dtype not in _IMAGE_TYPES) or dtype in ("bool", "bfloat16"):
        raise InputError(f"{parameter.name} cannot hold {dtype}. Use one of {', '.join(_IMAGE_TYPES)}.")
    # Bytes may hold anything, 16-bit words may hold halves, and a sign makes no difference to storage.
    same_bits = declared and (dtype.lstrip("u") == declared.lstrip("u") or (dtype, declared) == ("float16", "uint16"))
    if declared not in (None, "int8", "uint8") and not same_bits:
        raise InputError(f"{parameter.name} is {parameter.declaration}, so it holds {declared}, not {dtype}.")
    spec = TensorType(shape, cast(Order, order), layout, dtype, "image" if is_image else "buffer")
    tensor = Tensor(parameter, spec, dtype, "float32" if emulated and declared == "float16" else dtype)
    require_host_memory(3 * tensor.nbytes, parameter.name)
    return tensor


def with_values(tensor: Tensor, array: NDArray[Any], source: Source, notes: list[str], warnings: list[str]) -> Tensor:
    """`tensor` holding `array`, converted to its type."""
    if tensor.dtype in ("float16", "float32"):
        values = dtypes.in_precision(array, tensor.spec.precision, source.name, notes, warnings)
        return replace(tensor, values=values, source=source.name)
    array = dtypes.numeric(array)
    if source.path is None and "int" in tensor.dtype:
        array = np.rint(4 * np.abs(array))
    with np.errstate(all="ignore"):
        values = np.asarray(array).astype(tensor.dtype)
    if "int" in tensor.dtype and not np.array_equal(values, array):
        raise InputError(f"{tensor.name} holds {tensor.dtype}, and {source.name} has values that do not fit that.")
    return replace(tensor, values=values, source=source.name)
