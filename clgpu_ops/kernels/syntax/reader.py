"""The questions that clops asks Clang about a kernel file. Each takes the file's `path`, to name it in an error."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import cast

from clgpu_ops.device.base import DeviceInfo
from clgpu_ops.kernels.syntax.facts import Dialect, FileFacts, FloatFacts, Includes
from clgpu_ops.kernels.syntax.process import ClangProcess

_clang = ClangProcess()
start_clang = _clang.start

# A build option that changes how a text reads, and its value. Clang would refuse a vendor's own options.
_READING_OPTION = re.compile(
    r"""(?<!\S)(?:(-D|-U|-I|-include|-imacros)\s*((?:"[^"]*"|\S)+)|(-cl-std=\S+|-cl-single-precision-constant))"""
)
# The extensions and features of OpenCL C 3.0 that imply others. Clang reads nothing if a driver lists only a part.
_IMPLIED = (
    ("cl_khr_fp64", ["__opencl_c_fp64"]),
    ("__opencl_c_fp64", ["cl_khr_fp64"]),
    ("cl_khr_3d_image_writes", ["__opencl_c_3d_image_writes"]),
    ("__opencl_c_3d_image_writes", ["cl_khr_3d_image_writes", "__opencl_c_images"]),
    ("__opencl_c_read_write_images", ["__opencl_c_images"]),
    ("__opencl_c_pipes", ["__opencl_c_generic_address_space"]),
    ("__opencl_c_device_enqueue", ["__opencl_c_generic_address_space", "__opencl_c_program_scope_global_variables"]),
)


def dialect_of(device: DeviceInfo, build_options: Sequence[str]) -> Dialect:
    # A driver gets the options as one text, to which pyopencl adds this variable. An agent has no pyopencl.
    text = " ".join([*build_options, "" if device.remote else os.environ.get("PYOPENCL_BUILD_OPTIONS", "")])
    options = [word.replace('"', "") for found in _READING_OPTION.findall(text) for word in found if word]
    major = re.match(r"OpenCL ([12])\.", device.version)
    version = {"1": "CL1.2", "2": "CL2.0"}[major[1]] if major else "CL3.0"
    for option in [each for each in options if each.startswith("-cl-std=")]:
        options.remove(option)
        if re.fullmatch(r"-cl-std=CL(1\.[012]|[23]\.0)", option):
            version = option.removeprefix("-cl-std=")
    extensions = dict.fromkeys(device.extensions)
    for name, implied in _IMPLIED if version == "CL3.0" else ():
        extensions |= dict.fromkeys(implied if name in extensions else ())
    return Dialect(version, device.address_bits, tuple(extensions), tuple(options))


def includes(path: str, texts: dict[str, str], preface: str, dialect: Dialect) -> Includes:
    """The headers that the file enters after `preface`. `texts` stand in for the files at those paths."""
    return cast(Includes, _clang.call(path, "includes", path, texts, preface, dialect))


def read(path: str, code: str, kernel: str | None, dialect: Dialect) -> FileFacts:
    """The kernels of `code`, which is the file with its includes in place. With `kernel`, others are only listed."""
    return cast(FileFacts, _call(path, "read", dialect, code, kernel))


def read_in_float(path: str, code: str, float_code: str, kernel: str | None, dialect: Dialect) -> FloatFacts:
    """How `float_code` differs from the half kernels of `code`. With `kernel`, the file's others are unneeded."""
    return cast(FloatFacts, _call(path, "read_in_float", dialect, code, float_code, kernel))


def forces_headers(dialect: Dialect) -> bool:
    """Whether the options make a compiler read headers by itself. An earlier result would hide an edit to one."""
    return "-include" in dialect.options or "-imacros" in dialect.options


def _call(path: str, function: str, dialect: Dialect, *arguments: str | None) -> object:
    return (_clang.call if forces_headers(dialect) else _remembered_call)(path, function, dialect, *arguments)


_remembered_call = lru_cache(maxsize=32)(_clang.call)
