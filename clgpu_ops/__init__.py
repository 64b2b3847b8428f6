"""Run, time and check OpenCL image kernels on NumPy tensors.

The names in `__all__` are the public API. They load on first use, so that `clops --help` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clgpu_ops.api.results import *
    from clgpu_ops.api.runner import *
    from clgpu_ops.checks.report import *
    from clgpu_ops.errors import *
    from clgpu_ops.kernels.kernel import *
    from clgpu_ops.ops.activations import *
    from clgpu_ops.ops.arithmetic import *
    from clgpu_ops.ops.comparisons import *
    from clgpu_ops.ops.concat import *
    from clgpu_ops.ops.convolution import *
    from clgpu_ops.ops.cutting import *
    from clgpu_ops.ops.expand import *
    from clgpu_ops.ops.indexing import *
    from clgpu_ops.ops.matmul import *
    from clgpu_ops.ops.normalization import *
    from clgpu_ops.ops.pooling import *
    from clgpu_ops.ops.reductions import *
    from clgpu_ops.ops.reshaping import *
    from clgpu_ops.ops.resize import *
    from clgpu_ops.ops.rounding import *
    from clgpu_ops.ops.transpose import *

__version__ = "0.1.0"

# The public names besides the operators, by the module that defines them.
_PUBLIC = {
    "errors": ("ClopsError", "DeviceError", "InputError", "KernelFault"),
    "checks.report": ("Report",),
    "api.results": ("Comparison", "DeviceTensor", "Result", "compare"),
    "api.runner": ("Runner",),
    "kernels.kernel": ("Kernel",),
}


def __getattr__(name: str) -> Any:
    for module, names in _PUBLIC.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    if name == "__all__" or name[:1].isupper():
        operators = {kind.__name__: kind for kind in import_module(f"{__name__}.ops").operators().values()}
        if name == "__all__":
            return sorted([*operators, *(each for names in _PUBLIC.values() for each in names)])
        if name in operators:
            return operators[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
