"""The kernel registry: builds each (file, options) pair once."""

import re
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

from clgpu_ops.errors import DeviceError
from clgpu_ops.runtime import cache as binaries
from clgpu_ops.runtime.devices import Device
from clgpu_ops.runtime.driver import cl

_PACKAGE = Path(__file__).parent.parent
# A wheel has cl/ inside the package, a checkout beside it.
KERNEL_FOLDER = _PACKAGE / "cl" if (_PACKAGE / "cl").is_dir() else _PACKAGE.parent / "cl"


@cache
def _source(file: str) -> str:
    """The file with its includes in place, since PoCL fails on an -I path that holds a space."""
    lines = [f'#line 1 "{file}"']
    for number, line in enumerate((KERNEL_FOLDER / file).read_text("utf-8").splitlines(), start=1):
        include = re.fullmatch(r'#include "(.+)"', line)
        lines.append(f'{_source(include[1])}\n#line {number + 1} "{file}"' if include else line)
    return "\n".join(lines)


class Programs:
    def __init__(self, context: cl.Context, device: Device) -> None:
        self._context = context
        self._device = device
        self._kernels: dict[tuple[str, tuple[str, ...]], cl.Kernel] = {}

    def kernel(self, name: str, options: tuple[str, ...]) -> cl.Kernel:
        """The kernel `name`, from the file of that name in cl/."""
        if (name, options) not in self._kernels:
            with warnings.catch_warnings():
                # NVIDIA prints a log for a clean build.
                warnings.simplefilter("ignore", cl.CompilerWarning)
                self._kernels[name, options] = cl.Kernel(self._program(f"{name}.cl", options), name)
        return self._kernels[name, options]

    def _program(self, file: str, options: tuple[str, ...]) -> cl.Program:
        device, source = self._device, _source(file)
        key = repr((device.handle.platform.version, device.name, device.version, device.driver, options, source))
        if binary := binaries.load(key):
            with suppress(cl.Error):
                program = cl.Program(self._context, [device.handle], [binary])
                program.build(options)
                return program
        program = cl.Program(self._context, source)
        try:
            program.build(options)
        except cl.Error as error:
            lines = str(error).splitlines()
            cause = next((line for line in lines if "error" in line), lines[0]).strip()
            raise DeviceError(
                f"{device.name} cannot build {file}: {cause}. Update its driver or choose another --device."
            ) from error
        with suppress(cl.Error):
            binaries.store(key, program.binaries[0])
        return program
