"""Turns a `Source` into an array: chooses the reader for a file, or says why there is none."""

import re
from dataclasses import replace
from math import prod

import numpy as np

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.tensors.archives import Archive, open_archive
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import dtype_name, parse_dtype
from clgpu_ops.tensors.file_bytes import FileBytes
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.kinds import TEXT_SUFFIXES, Kind, by_signature, has_header, identify, is_surely_text
from clgpu_ops.tensors.layout import NORMALIZED
from clgpu_ops.tensors.loaded import Loaded, Remarks
from clgpu_ops.tensors.npy import MAGIC, as_array, parse_npy
from clgpu_ops.tensors.pictures import read_picture
from clgpu_ops.tensors.shapes import check_shape, show_shape
from clgpu_ops.tensors.sources import Source
from clgpu_ops.tensors.tensor_proto import read_tensor_proto

_REMEDIES = {
    Kind.LFS_POINTER: "not the tensor. Run 'git lfs pull' to fetch it",
    Kind.ONNX_MODEL: "not a tensor. Give one of its inputs or outputs, such as test_data_set_0/input_0.pb",
    Kind.OTHER_MODEL: "which clops does not read. Save the tensor with np.save",
    Kind.OTHER_PICTURE: "which clops does not read. Save it as PNG",
    Kind.COMPRESSED: "not a tensor. Unpack it first, or pipe it in unpacked",
    Kind.PICKLE: "not a .npy file, and clops never unpickles. Save the tensor with np.save",
    Kind.WIDE_TEXT: "which clops does not read. Save it as UTF-8",
}


def load(source: Source, archive: Archive | None = None, for_kernel: bool = False) -> Loaded:
    """Reads a tensor. `archive` is the source's file, if that is open already.

    With `for_kernel`, the source's dtype and shape are those that a user's kernel wants. The caller then converts to
    them, and here they only describe what the file leaves open.
    """
    remarks = Remarks()
    if source.path is None:
        return Loaded(source, Kind.RANDOM, draw(source), remarks)
    if archive:
        kind, array = archive.kind, archive.read(source, remarks)
    else:
        file = FileBytes(source)
        if for_kernel and (stored := NORMALIZED.get((source.dtype or "").lower())):
            # A dump holds the stored integers. Text holds numbers, though uint8 would read its bytes.
            is_text = identify(file) in (Kind.TEXT, Kind.WIDE_TEXT) and is_surely_text(file)
            source = replace(source, dtype=None if is_text else stored)
        kind = reading_kind(file, source, for_kernel)
        array = _read(file, kind, replace(source, dtype=None) if for_kernel and kind is Kind.TEXT else source, remarks)
    try:
        check_shape(array.shape)
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from error
    loaded = Loaded(source, kind, array, remarks)
    if not for_kernel:
        _require_agreement(loaded)
    return loaded


def reading_kind(file: FileBytes, source: Source, for_kernel: bool = False) -> Kind:
    """How `file` is read. Keys that account for every byte make a raw dump of it, with these exceptions."""
    kind = identify(file)
    if kind in (Kind.NPY, Kind.NPZ, Kind.LFS_POINTER) or (for_kernel and has_header(file)):
        return kind
    itemsize = _raw_itemsize(source, file.size)
    # Read as anything but bytes, text would be garbage.
    wants_bytes = itemsize == 1 and parse_dtype(source.dtype or "").kind != "b"
    is_text = kind in (Kind.TEXT, Kind.WIDE_TEXT) and is_surely_text(file)
    return kind if not itemsize or (is_text and not wants_bytes) else Kind.RAW


def _raw_itemsize(source: Source, size: int) -> int | None:
    """The size of an element, if the source's keys describe a raw dump of `size` bytes."""
    if source.key is not None or (source.dtype is None and source.shape is None):
        return None
    try:
        itemsize = parse_dtype(source.dtype or "float32").itemsize
    except InputError:  # The reader will refuse it.
        return None
    fits = size % itemsize == 0 if source.shape is None else size == prod(source.shape) * itemsize
    return itemsize if fits else None


def _read(file: FileBytes, kind: Kind, source: Source, remarks: Remarks) -> Array:
    if kind in _REMEDIES:
        raise InputError(f"{file.name} is {kind.value}, {_REMEDIES[kind]}.")
    if not file.size and (source.shape is None or 0 not in source.shape):
        raise InputError(f"{file.name} is empty (0 bytes). Check the step that writes it.")
    if kind in (Kind.NPZ, Kind.SAFETENSORS) and (archive := open_archive(file)):
        return archive.read(source, remarks)
    if source.key is not None:
        raise InputError(f"{file.name} is not an .npz or safetensors archive, so it has no members. Remove ':key='.")
    if kind is Kind.NPY:
        return parse_npy(file.read(), file.name, remarks.warnings, source.dtype)
    if kind is Kind.PICTURE:
        return read_picture(file, remarks)
    if kind is Kind.TENSOR_PROTO:
        return read_tensor_proto(file, remarks)
    if kind is Kind.TEXT:
        from clgpu_ops.tensors.text import read_text

        return read_text(file, source.dtype, source.shape, remarks)
    return _raw(file, source, remarks)


def _require_agreement(loaded: Loaded) -> None:
    """Keys may repeat what a file says of itself."""
    source, array = loaded.source, loaded.stored
    if loaded.kind is Kind.PICTURE and source.shape is not None:
        raise InputError(f"{source.name} is a picture, whose shape follows {keyword('order')}. Remove ':shape='.")
    dtype = dtype_name(array.dtype if source.dtype is None else parse_dtype(source.dtype))
    if source.shape not in (None, array.shape) or dtype != dtype_name(array.dtype):
        raise InputError(
            f"{source.name} says that it is {show_shape(array.shape)} {dtype_name(array.dtype)}. "
            "Remove ':dtype=' and ':shape=', which describe raw dumps and text."
        )


def draw(source: Source) -> Array:
    """The values of random:SHAPE."""
    shape, dtype = source.shape or (), parse_dtype(source.dtype or "float32")
    if dtype.kind != "f" and not (dtype.kind in "iu" and source.distribution.keys):
        raise InputError(
            f"{source.name}: random values are float16, float32 or float64, not {source.dtype}. "
            "For integers, add ':low=' and ':high='."
        )
    working = 16 if source.distribution.keys else 0 if dtype == np.float32 else 4
    require_host_memory(prod(shape) * (working + dtype.itemsize), source.name)
    values = source.distribution.draw(source.seed or 0, prod(shape), dtype, source.name)
    return as_array(values.view(np.uint8).data, dtype, shape, source.name)


def _raw(file: FileBytes, source: Source, remarks: Remarks) -> Array:
    name = file.name
    if source.dtype is None and source.shape is None:
        if MAGIC.startswith(file.head[: len(MAGIC)]):
            raise InputError(f"{name} is truncated inside its .npy header. Save or copy it again.")
        if file.suffix in TEXT_SUFFIXES:
            raise InputError(f"{name} is named as text, but holds binary data. Check the step that writes it.")
        raise InputError(
            f"{name} is not a .npy file, nor of another kind that clops knows. If it is a raw dump "
            f"({file.size:,} bytes), describe it, as in dump.bin:dtype=float32:shape=2x5x3x7."
        )
    data, dtype = file.read(), parse_dtype(source.dtype or "float32")
    shape = (len(data) // dtype.itemsize,) if source.shape is None else source.shape
    needed = prod(shape) * dtype.itemsize
    # Unlike a header, a typed description can be wrong, so spare bytes are an error.
    if needed != len(data):
        raise InputError(
            f"{name} holds {len(data):,} bytes, and {show_shape(shape)} {dtype_name(dtype)} takes {needed:,}. "
            "Check ':dtype=' and ':shape=', and that the dump is not truncated."
        )
    kind = identify(file)
    # Bytes may all be letters by chance, as in a picture of one grey.
    if data and kind is not Kind.RAW and (kind is not Kind.TEXT or re.search(rb"\d", file.head)):
        remarks.warnings.append(_raw_warning(file, kind))
    elif data and kind is Kind.RAW and file.suffix in TEXT_SUFFIXES:
        remarks.warnings.append(f"{name} is named as text, but holds binary data, so it was read as a raw dump.")
    return as_array(data, dtype, shape, name)


def _raw_warning(file: FileBytes, kind: Kind) -> str:
    warning = f"{file.name} {'is' if by_signature(file) else 'seems to be'} {kind.value}, but was read as raw bytes."
    if kind in _REMEDIES:
        return warning
    if kind is not Kind.TEXT:
        return f"{warning} For its values, remove ':dtype=' and ':shape='."
    remedy = "add their ':shape='" if is_surely_text(file) else "end its name in .txt"
    return f"{warning} For its numbers, {remedy}, or remove the keys."
