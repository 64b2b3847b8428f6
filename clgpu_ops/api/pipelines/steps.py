"""Reads the steps that `Runner.chain` is given."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from clgpu_ops.api.calls import kernel_with_call, make_call
from clgpu_ops.api.options import checked
from clgpu_ops.errors import InputError, naming
from clgpu_ops.kernels.call import Call
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.operator_call import STEP_SETTINGS, OperatorCall, operator_call
from clgpu_ops.kernels.syntax.reader import start_clang
from clgpu_ops.plan.memory import Resident
from clgpu_ops.tensors.arrays import Array

_FROM_THE_CHAIN = ("precision", "format", "order", "mem", "local")


class KernelStep(NamedTuple):
    kernel: Kernel
    call: Call
    options: Mapping[str, Any]  # Its own.


def read_step(
    number: int, step: Any, options: Mapping[str, Any], data_of: Callable[[Any], Array | Resident]
) -> KernelStep | OperatorCall:
    """`options` are the chain's. `data_of` gives the values of an array or a device tensor."""
    with naming(f"step {number}"):
        if found := kernel_with_call(step, "a step"):
            start_clang()
            kernel, (inputs, outputs, args), own = found
            shared: Any = {name: options[name] for name in _FROM_THE_CHAIN if name in options}
            return KernelStep(kernel, make_call(inputs, outputs, args, shared | own, data_of), own)
        if isinstance(step, str) and step.split()[:1] == ["run"]:
            raise InputError("""in Python a kernel's step is a tuple, as (Kernel("k.cl"), {"inputs": {"x": "@"}}).""")
        call = operator_call(step, STEP_SETTINGS)
        checked({"order": call.settings.get("order")})
        return replace(call, inputs=[each if isinstance(each, str) else data_of(each) for each in call.inputs])
