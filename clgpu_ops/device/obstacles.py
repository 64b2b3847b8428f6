"""Why a device cannot serve, or why there is none, and what to install."""

import os
import shutil
import sys
from glob import glob

from clgpu_ops.device.cache import scratch_folder
from clgpu_ops.device.description import stated_obstacle
from clgpu_ops.device.driver import cl
from clgpu_ops.device.unknown_cpu import rename_cpu

_SYSTEM_POCL = "'apt install pocl-opencl-icd', or conda-forge's pocl"


def no_device_advice() -> str:
    if scratch_folder() is None:
        return "PoCL needs a writable folder that may hold programs: set TMPDIR to one."
    if sys.platform == "win32":
        return "Install your GPU's driver, or Intel's CPU Runtime for OpenCL."
    if sys.platform == "darwin":
        return "Install pocl and pyopencl from conda-forge."
    advice = f"Install your GPU's OpenCL driver, or PoCL for the CPU ({_SYSTEM_POCL})."
    if "OCL_ICD_VENDORS" in os.environ:
        advice += f" OCL_ICD_VENDORS limits the search to {os.environ['OCL_ICD_VENDORS']}."
    return advice


def obstacle(device: cl.Device) -> str | None:
    """The cause and remedy if `device` is known to fail, else None. Mends what can be mended."""
    if problem := stated_obstacle(device):
        return problem
    if "PoCL 3.0" not in device.platform.version or not device.type & cl.device_type.CPU:
        return None
    if missing := _missing_link_tool():
        # The driver would abort the process at the first launch.
        return f"PoCL needs {missing} to link kernels. Install gcc and the C library ('apt install gcc libc6-dev')."
    cpu, width = device.version.rpartition("-")[2], device.native_vector_width_float
    misnamed = cpu == "generic" or (cpu.startswith("znver") and width == 16)
    if misnamed and not rename_cpu(device.int_ptr, cpu, width) and cpu == "generic":
        return f"PoCL 3.0 does not know this CPU. Install a newer PoCL ({_SYSTEM_POCL})."
    return None


def _missing_link_tool() -> str | None:
    """PoCL 3.0 runs `ld -lgcc -lgcc_s -lc` on each kernel."""
    if not shutil.which("ld"):
        return "'ld' on PATH"
    if not glob("/usr/lib*/gcc/*/*/libgcc.a") + glob("/opt/rh/*/root/usr/lib/gcc/*/*/libgcc.a"):
        return "gcc's libgcc.a"
    if not any(os.path.exists(f"/usr/{lib}/libc.so") for lib in ("lib/x86_64-linux-gnu", "lib64", "lib")):
        return "libc.so"
    return None
