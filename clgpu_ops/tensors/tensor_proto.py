"""Reads an ONNX TensorProto, as in a model's test_data_set_0/input_0.pb."""

import os
from math import prod
from typing import TYPE_CHECKING

from clgpu_ops.errors import ClopsError, InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import from_library
from clgpu_ops.tensors.extras import needing_extra
from clgpu_ops.tensors.file_bytes import FileBytes
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.loaded import Remarks

if TYPE_CHECKING:
    from onnx import TensorProto


def read_tensor_proto(file: FileBytes, remarks: Remarks) -> Array:
    tensor = _parse(file)
    from onnx import helper, numpy_helper

    if tensor.data_type == tensor.STRING:
        raise InputError(f"{file.name} holds strings. Save an array of numbers.")
    paths = _external_paths(tensor, file)
    if paths and file.file is None:
        raise InputError(f"{file.name} keeps its values in another file, {paths[0]}. Give the TensorProto's own path.")
    if missing := [path for path in paths if not os.path.exists(path)]:
        raise InputError(f"{file.name} keeps its values in {missing[0]}, which is missing. Copy that file too.")
    try:
        if paths:
            itemsize = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
            require_host_memory(min(prod(tensor.dims) * itemsize, os.path.getsize(paths[0])), file.name)
        array = numpy_helper.to_array(tensor, os.path.dirname(file.file or ""))
    except (ClopsError, MemoryError):
        raise
    except Exception as error:  # NumPy's errors, and the library's own about external data.
        raise _damaged(file, error) from error
    return from_library(array, file.name, remarks.notes)


def external_files(file: FileBytes) -> list[str]:
    """The paths of the files in which a TensorProto keeps its values, if it does not hold them itself."""
    return _external_paths(_parse(file), file) if b"location" in file.head else []


def _parse(file: FileBytes) -> "TensorProto":
    with needing_extra("onnx", f"reading {file.name}"):
        import onnx

    require_host_memory(3 * file.size, file.name)
    data = bytes(file.read())
    try:
        tensor = onnx.load_tensor_from_string(data)
    except MemoryError:
        raise
    except Exception as error:  # Which class it is depends on protobuf's back end.
        raise _damaged(file, error) from error
    if not tensor.data_type or tensor.data_type not in onnx.TensorProto.DataType.values():
        raise _damaged(file, "it has no known element type")
    if any(size < 0 for size in tensor.dims):
        raise _damaged(file, "it has a negative size")
    return tensor


def _external_paths(tensor: "TensorProto", file: FileBytes) -> list[str]:
    entries = tensor.external_data if tensor.data_location == tensor.EXTERNAL else ()
    names = [os.fsdecode(entry.value) for entry in entries if entry.key == "location"]
    return [os.path.join(os.path.dirname(file.file or ""), name) for name in names if "\0" not in name]


def _damaged(file: FileBytes, cause: object) -> InputError:
    detail = " ".join(str(cause).split()).rstrip(".")
    return InputError(
        f"{file.name} is truncated or damaged, or is not an ONNX TensorProto ({detail}). "
        "Save it again, with onnx.save_tensor."
    )
