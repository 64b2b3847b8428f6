"""Tells which kernels leave something on the device that a later launch can read."""

import re
from contextlib import suppress
from typing import Any

from clgpu_ops.device.driver import cl

_VERSION_2_OR_LATER = re.compile(r"-cl-std=(CL[23]|CLC\+\+)", re.I)


def uses_local_memory(kernel: Any, device: cl.Device) -> bool:
    """Whether the kernel declares local variables, which no driver clears. Local arguments do not count here."""
    if "Portable" in device.platform.name and device.driver_version.startswith(("4.", "5.", "6.")):
        return bool(re.search(r"\b(__)?local\b", kernel.program.source or "local"))  # These always answer 0.
    return bool(kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device))


def may_have_variables(kernel: Any, device: cl.Device) -> bool:
    """Whether the kernel's program may have program-scope variables, which keep their values between launches."""
    program, is_pocl = kernel.program, "Portable" in device.platform.name
    with suppress(cl.Error):  # Older drivers have no such variables, and do not know the question.
        asks_for_them = bool(_VERSION_2_OR_LATER.search(program.get_build_info(device, cl.program_build_info.OPTIONS)))
        if is_pocl and device.driver_version.startswith(("1.", "3.")):
            return asks_for_them  # These always answer 0.
        # Intel's runtime also counts constants, which are all that a source in OpenCL C 1.2 can have.
        if asks_for_them or is_pocl or not program.source:
            return bool(program.get_build_info(device, cl.program_build_info.GLOBAL_VARIABLE_TOTAL_SIZE))
    return False
