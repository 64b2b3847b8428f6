"""How each framework's host code builds its kernels: the macros, the compiler's flags, and the default layout.

A preset's name is a framework's, and then any of its variants, as in mnn-normal-fast.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.tensors.layout import Order, Precision

Macros = dict[str, str]


class Host(NamedTuple):
    """What a framework's host code has settled when it builds a kernel. The types are "float" or "half"."""

    storage: str
    arithmetic: str
    max_image_width: int


@dataclass(frozen=True)
class Preset:
    format: str
    order: Order
    # Given the type of the storage. Stored tuning keys hold these macros, so they cannot change, even in their order.
    keyed_macros: Callable[[str], Macros]
    # Further macros, and other values for those above. They are in no tuning key.
    host_macros: Callable[[Host], Macros] = lambda host: {}
    precision: Precision | None = None  # The only one that it allows.
    float_arithmetic: bool = False  # Even with half storage.
    # The macros that name the type of the arithmetic, if the framework sets that file by file.
    arithmetic_macros: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()  # For the compiler.
    fix_samplers: bool = False

    def macros(self, host: Host) -> Macros:
        return self.keyed_macros(host.storage) | self.host_macros(host)


def _vectors(prefix: str, value: str) -> Macros:
    return {prefix + width: value + width for width in ("", "2", "3", "4", "8", "16")}


def _image_calls(read: str, write: str, real: str) -> Macros:
    return {read: f"read_image{real[0]}", write: f"write_image{real[0]}"}


def _paddle(real: str) -> Macros:
    return {"CL_DTYPE_half": "1"} if real == "half" else {"CL_DTYPE_float": "1", "CL_DTYPE_FLOAT_FORCE": "1"}


def _mindspore(real: str) -> Macros:
    bits = "ushort4" if real == "half" else "uint4"
    activations = {"RELU": 1, "SIGMOID": 2, "RELU6": 3, "LEAKY_RELU": 5, "TANH": 10}
    return {
        **_vectors("FLT", real),
        **_vectors("DTYPE", real),
        **_vectors("TO_FLT", f"convert_{real}"),
        **_image_calls("READ_IMAGE", "WRITE_IMAGE", real),
        **{f"ActivationType_{name}": str(value) for name, value in activations.items()},
        "FP16_ENABLE": str(int(real == "half")),
        "AS_FLT4": f"as_{real}4",
        "UINT4": bits,
        "AS_UINT4": f"as_{bits}",
        "MAX_IMAGE2D_WIDTH": "16384",
    }


def _mindspore_host(host: Host) -> Macros:
    return {
        "MAX_IMAGE2D_WIDTH": str(host.max_image_width),
        "OUT_FLT4": f"convert_{host.storage}4",
        "WRITE_IMAGEOUT": f"write_image{host.storage[0]}",
    }


def _tnn(real: str) -> Macros:
    return {
        **_vectors("FLOAT", real),
        **_vectors("CONVERT_FLOAT", f"convert_{real}"),
        **_image_calls("RI_F", "WI_F", real),
        "CONVERT_INT": "convert_short" if real == "half" else "convert_int",
    }


def _mnn(real: str) -> Macros:
    macros = {**_tnn(real), **_image_calls("RI_DATA", "WI_DATA", real)}
    del macros["CONVERT_INT"]
    for name in ("COMPUTE_FLOAT", "INPUT_TYPE", "INPUT_TYPE_I", "OUTPUT_TYPE", "OUTPUT_TYPE_I"):
        macros |= _vectors(name, real)
    for name in ("CONVERT_COMPUTE_FLOAT", "CONVERT_OUTPUT", "CONVERT_OUTPUT_I"):
        macros |= _vectors(name, f"convert_{real}")
    return macros | ({"MNN_SUPPORT_FP16": "1"} if real == "half" else {})


def _mnn_host(host: Host) -> Macros:
    return {
        **_vectors("COMPUTE_FLOAT", host.arithmetic),
        **_vectors("CONVERT_COMPUTE_FLOAT", f"convert_{host.arithmetic}"),
        "SET_ATTRIBUTE": "false",  # MNN always defines it, and its kernels test only for that.
    }


def _mace(real: str) -> Macros:
    return {"DATA_TYPE": real, "IN_DATA_TYPE": real, "OUT_DATA_TYPE": real, "CMD_DATA_TYPE": real[0]}


def _mace_host(host: Host) -> Macros:
    return {"DATA_TYPE": host.arithmetic, "CMD_DATA_TYPE": host.arithmetic[0]}


NO_PRESET = Preset("nhc4w4", "nchw", lambda real: {})
BASE_PRESETS = {
    "paddle": Preset("nhc4w4", "nchw", _paddle, fix_samplers=True),
    "mindspore": Preset("mindspore", "nhwc", _mindspore, _mindspore_host),
    "mnn": Preset("mnn", "nchw", _mnn, _mnn_host),
    "mace": Preset(
        "mace", "nhwc", _mace, _mace_host, float_arithmetic=True, arithmetic_macros=("DATA_TYPE", "CMD_DATA_TYPE")
    ),
    "tnn": Preset("tnn", "nchw", _tnn),
}

# Variants that exclude each other: the name of each, and the fields of the preset that it changes.
_Choice = dict[str, dict[str, Any]]
_FAST: _Choice = {"fast": {"flags": ("-cl-mad-enable", "-cl-fast-relaxed-math")}}
_MNN_FAST: _Choice = {"fast": {"flags": ("-cl-mad-enable",)}}
_MNN_MODES: _Choice = {
    "high": {"precision": "fp32"},
    "normal": {"precision": "fp16", "float_arithmetic": True},
    "low": {"precision": "fp16"},
}
_VARIANTS: dict[str, Sequence[_Choice]] = {
    "paddle": [_FAST],
    "mindspore": [_FAST],
    "mnn": [_MNN_MODES, _MNN_FAST],
    "mace": [_FAST],
    "tnn": [_FAST],
}


def _with_variants(framework: str) -> Iterator[tuple[str, Preset]]:
    """The framework's preset under each combination of its variants, with its name."""
    for chosen in product(*([("", {}), *choice.items()] for choice in _VARIANTS[framework])):
        changes = {field: value for _, fields in chosen for field, value in fields.items()}
        yield "-".join([framework, *(name for name, _ in chosen if name)]), replace(BASE_PRESETS[framework], **changes)


PRESETS = {name: preset for framework in BASE_PRESETS for name, preset in _with_variants(framework)}


def preset_name(text: str) -> str:
    """The key in `PRESETS` for a user's text, whose variants may come in any order."""
    words = str(text).lower().split("-")
    for name in PRESETS:
        if name.partition("-")[0] == words[0] and sorted(name.split("-")) == sorted(words):
            return name
    forms = (
        framework + "".join(f"[{'|'.join(f'-{name}' for name in choice)}]" for choice in choices)
        for framework, choices in _VARIANTS.items()
    )
    raise InputError(f"{keyword('preset')} takes {' or '.join(forms)}, not {text!r}.")
