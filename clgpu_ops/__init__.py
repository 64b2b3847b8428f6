"""Run, time and check OpenCL image kernels on NumPy tensors.

The names in `__all__` are the public API. They load on first use, so that `clops --help` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clgpu_ops.errors import ClopsError, DeviceError, InputError

if TYPE_CHECKING:
    from clgpu_ops.ops.expand import Expand
    from clgpu_ops.ops.scale import Scale
    from clgpu_ops.ops.transpose import Transpose
    from clgpu_ops.report import Report
    from clgpu_ops.runner import Result, Runner

__version__ = "0.1.0"
__all__ = [
    "ClopsError",
    "DeviceError",
    "Expand",
    "InputError",
    "Report",
    "Result",
    "Runner",
    "Scale",
    "Transpose",
]

_HOMES = {"Report": "report", "Result": "runner", "Runner": "runner"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        operators = import_module(f"{__name__}.ops").operators()
        return next(op for op in operators.values() if op.__name__ == name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
