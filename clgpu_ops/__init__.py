"""Run, time and check OpenCL image kernels on NumPy tensors.

The names in `__all__` are the public API. They load on first use, so that `clops --help` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clgpu_ops.errors import ClopsError, DeviceError, InputError

if TYPE_CHECKING:
    from clgpu_ops.ops.activations import (
        Abs,
        Clip,
        Cos,
        Exp,
        Gelu,
        HardSigmoid,
        HardSwish,
        LeakyRelu,
        Log,
        Neg,
        Relu,
        Relu6,
        Rsqrt,
        Scale,
        Sigmoid,
        Sin,
        Sqrt,
        Square,
        Swish,
        Tanh,
    )
    from clgpu_ops.ops.arithmetic import Add, Div, Greater, Max, Min, Mul, Pow, PRelu, Sub
    from clgpu_ops.ops.concat import Concat
    from clgpu_ops.ops.convolution import Conv2d, ConvTranspose2d
    from clgpu_ops.ops.cutting import Pad, Slice, Split
    from clgpu_ops.ops.expand import Expand
    from clgpu_ops.ops.matmul import MatMul
    from clgpu_ops.ops.pooling import AvgPool, MaxPool
    from clgpu_ops.ops.reductions import BatchNorm, GlobalAvgPool, Reduce, Softmax
    from clgpu_ops.ops.reshaping import DepthToSpace, Reshape
    from clgpu_ops.ops.resize import Resize
    from clgpu_ops.ops.transpose import Transpose
    from clgpu_ops.report import Report
    from clgpu_ops.runner import DeviceTensor, Result, Runner

__version__ = "0.1.0"
__all__ = [
    "Abs",
    "Add",
    "AvgPool",
    "BatchNorm",
    "Clip",
    "ClopsError",
    "Concat",
    "Conv2d",
    "ConvTranspose2d",
    "Cos",
    "DepthToSpace",
    "DeviceError",
    "DeviceTensor",
    "Div",
    "Exp",
    "Expand",
    "Gelu",
    "GlobalAvgPool",
    "Greater",
    "HardSigmoid",
    "HardSwish",
    "InputError",
    "LeakyRelu",
    "Log",
    "MatMul",
    "Max",
    "MaxPool",
    "Min",
    "Mul",
    "Neg",
    "PRelu",
    "Pad",
    "Pow",
    "Reduce",
    "Relu",
    "Relu6",
    "Report",
    "Reshape",
    "Resize",
    "Result",
    "Rsqrt",
    "Runner",
    "Scale",
    "Sigmoid",
    "Sin",
    "Slice",
    "Softmax",
    "Split",
    "Sqrt",
    "Square",
    "Sub",
    "Swish",
    "Tanh",
    "Transpose",
]

_HOMES = {"DeviceTensor": "runner", "Report": "report", "Result": "runner", "Runner": "runner"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        operators = import_module(f"{__name__}.ops").operators()
        return next(op for op in operators.values() if op.__name__ == name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
