"""Tells which kernels leave something on the device that a later launch can read."""

import re

from clgpu_ops.device.base import DeviceInfo, Program

_VERSION_2_OR_LATER = re.compile(r"-cl-std=(CL[23]|CLC\+\+)", re.I)


def uses_local_memory(device: DeviceInfo, program: Program, local_bytes: int) -> bool:
    """Whether a kernel declares local variables, which no driver clears. `local_bytes` is the driver's answer."""
    if device.is_pocl and device.driver.startswith(("4.", "5.", "6.")):  # These always answer 0.
        return not program.is_source or bool(re.search(rb"\b(__)?local\b", program.code))
    if "NVIDIA" in device.platform:  # It counts one byte of its own in every kernel.
        return local_bytes > 1
    return bool(local_bytes)


def may_have_variables(device: DeviceInfo, program: Program, options: str, variable_bytes: int) -> bool:
    """Whether a program may have program-scope variables, which keep their values between launches.

    `options` are all that the driver got, and `variable_bytes` is its answer, or 0 if it does not know the question.
    """
    asks_for_them = bool(_VERSION_2_OR_LATER.search(options))
    if device.is_pocl and device.driver.startswith(("1.", "3.")):
        return asks_for_them  # These always answer 0.
    # Intel's runtime also counts constants, which are all that a source in OpenCL C 1.2 can have.
    return bool(variable_bytes) and (asks_for_them or device.is_pocl or not program.is_source)
