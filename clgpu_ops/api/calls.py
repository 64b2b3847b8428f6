"""Puts the arguments of `Runner.launch` into one form, the `Call`."""

import os
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any, cast

from clgpu_ops.api.options import OWN_OPTIONS, LaunchOptions, checked
from clgpu_ops.checks.report import Json
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.call import Call, TensorArgument
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.plan.memory import Resident, on_host
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.sources import KERNEL_INPUT_KEYS, KERNEL_OUTPUT_KEYS, split_keys


def make_call(
    inputs: Any, outputs: Any, args: Any, options: LaunchOptions, data_of: Callable[[Any], Array | Resident]
) -> Call:
    """The arguments of `Runner.launch` in one form. `data_of` gives the values of an array or a device tensor."""

    def input(name: str | None, given: Any) -> TensorArgument:
        keys = dict(given) if isinstance(given, Mapping) else {"data": given}
        if isinstance(data := keys.pop("data", None), str | PathLike):
            path, written = split_keys(os.fspath(data), KERNEL_INPUT_KEYS)
            return TensorArgument(name, _checked_keys(written | keys, KERNEL_INPUT_KEYS), path)
        # Only the host can put garbage into unused lanes.
        values = on_host(data_of(data)) if options.get("check_padding") else data_of(data)
        return TensorArgument(name, _checked_keys(keys, KERNEL_OUTPUT_KEYS), values)

    def output(name: str | None, given: Any) -> TensorArgument:
        keys = given if isinstance(given, Mapping) else {"shape": given}
        return TensorArgument(name, _checked_keys(keys, KERNEL_OUTPUT_KEYS))

    if not isinstance(outputs, Mapping):
        names = [outputs] if isinstance(outputs, str) else outputs
        outputs = [each if isinstance(each, tuple) else (each, None) for each in names]
    return Call(
        [input(*pair) for pair in _pairs(inputs, "inputs")],
        [output(*pair) for pair in _pairs(outputs, "outputs")],
        [(str(name), value) for name, value in _pairs(args, "args")],
        **{name: value for name, value in cast(Json, options).items() if name in Call._fields},
    )


def kernel_with_call(given: Any, role: str) -> tuple[Kernel, tuple[Any, Any, Any], Any] | None:
    """The kernel, the inputs, outputs and args, and the options, if `given` is a kernel or `(kernel, keywords)`."""
    kernel, *rest = given if isinstance(given, tuple) and given else (given,)
    if not isinstance(kernel, Kernel):
        return None
    if len(rest) > 1 or not all(isinstance(each, Mapping) for each in rest):
        raise InputError(f"{role} is a Kernel, or a tuple of one and a dict of the keywords of launch.")
    own = dict(rest[0]) if rest else {}
    inputs, outputs, args = (own.pop(name, ()) for name in ("inputs", "outputs", "args"))
    if unknown := [name for name in own if name not in OWN_OPTIONS]:
        raise InputError(f"{role} cannot have its own {keyword(unknown[0])}, but only {', '.join(OWN_OPTIONS)}.")
    return kernel, (inputs, outputs, args), checked(own, LaunchOptions)


def _pairs(given: Any, option: str) -> list[tuple[str | None, Any]]:
    """The items of a mapping, or a list of such items. A position becomes a name."""
    items = list(given.items()) if isinstance(given, Mapping) else given
    if not isinstance(items, list | tuple) or not all(isinstance(each, tuple) and len(each) == 2 for each in items):
        raise InputError(f"{keyword(option)} takes a mapping from the names of the kernel's arguments.")
    return [(None if name is None else str(name), value) for name, value in items]


def _checked_keys(keys: Mapping[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    if unknown := [key for key in keys if key not in known]:
        raise InputError(f"unknown key {unknown[0]!r} for a tensor. The keys are {', '.join(known)}.")
    given = {key: value for key, value in keys.items() if value is not None}
    # A type such as np.int8 becomes its name.
    return {key: value if key == "shape" else getattr(value, "__name__", str(value)) for key, value in given.items()}
