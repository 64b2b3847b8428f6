"""What each framework's host code would define for its kernels."""

from collections.abc import Callable
from dataclasses import dataclass, field

from clgpu_ops.tensors.layout import Order, Precision


@dataclass(frozen=True)
class Preset:
    format: str
    order: Order
    macros: Callable[[str], dict[str, str]]  # Given "float" or "half".
    # Macros for the files that the framework builds with float arithmetic, and which are not valid in half.
    float_macros: dict[str, str] = field(default_factory=dict)

    def defines(self, precision: Precision) -> dict[str, str]:
        return self.macros("half" if precision == "fp16" else "float")


def _vectors(prefix: str, value: str) -> dict[str, str]:
    return {prefix + width: value + width for width in ("", "2", "3", "4", "8", "16")}


def _image_calls(read: str, write: str, real: str) -> dict[str, str]:
    return {read: f"read_image{real[0]}", write: f"write_image{real[0]}"}


def _paddle(real: str) -> dict[str, str]:
    return {"CL_DTYPE_half": "1"} if real == "half" else {"CL_DTYPE_float": "1", "CL_DTYPE_FLOAT_FORCE": "1"}


def _mindspore(real: str) -> dict[str, str]:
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


def _tnn(real: str) -> dict[str, str]:
    return {
        **_vectors("FLOAT", real),
        **_vectors("CONVERT_FLOAT", f"convert_{real}"),
        **_image_calls("RI_F", "WI_F", real),
        "CONVERT_INT": "convert_short" if real == "half" else "convert_int",
    }


def _mnn(real: str) -> dict[str, str]:
    macros = {**_tnn(real), **_image_calls("RI_DATA", "WI_DATA", real)}
    del macros["CONVERT_INT"]
    for name in ("COMPUTE_FLOAT", "INPUT_TYPE", "INPUT_TYPE_I", "OUTPUT_TYPE", "OUTPUT_TYPE_I"):
        macros |= _vectors(name, real)
    for name in ("CONVERT_COMPUTE_FLOAT", "CONVERT_OUTPUT", "CONVERT_OUTPUT_I"):
        macros |= _vectors(name, f"convert_{real}")
    return macros | ({"MNN_SUPPORT_FP16": "1"} if real == "half" else {})


def _mace(real: str) -> dict[str, str]:
    return {"DATA_TYPE": real, "IN_DATA_TYPE": real, "OUT_DATA_TYPE": real, "CMD_DATA_TYPE": real[0]}


PRESETS = {
    "paddle": Preset("nhc4w4", "nchw", _paddle),
    "mindspore": Preset("mindspore", "nhwc", _mindspore),
    "mnn": Preset("mnn", "nchw", _mnn),
    "mace": Preset("mace", "nhwc", _mace, {"DATA_TYPE": "float", "CMD_DATA_TYPE": "f"}),
    "tnn": Preset("tnn", "nchw", _tnn),
}
NO_PRESET = Preset("nhc4w4", "nchw", lambda real: {})
