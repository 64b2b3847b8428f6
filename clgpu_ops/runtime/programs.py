"""The kernel registry: builds each (file, options) pair once."""

import warnings
from contextlib import suppress

from clgpu_ops.device import cache as binaries
from clgpu_ops.device.base import DeviceInfo
from clgpu_ops.device.discovery import driver_device
from clgpu_ops.device.driver import cl
from clgpu_ops.errors import DeviceError
from clgpu_ops.runtime.sources import kernel_source


class Programs:
    def __init__(self, context: cl.Context, device: DeviceInfo) -> None:
        self._context = context
        self._device = device
        self._kernels: dict[tuple[str, tuple[str, ...]], cl.Kernel] = {}

    def kernel(self, name: str, options: tuple[str, ...]) -> cl.Kernel:
        """The kernel `name`, from the file of that name in cl/."""
        if (name, options) not in self._kernels:
            with warnings.catch_warnings():
                # NVIDIA prints a log for a clean build. Without -w, PoCL counts its warnings on standard error.
                warnings.simplefilter("ignore", cl.CompilerWarning)
                self._kernels[name, options] = cl.Kernel(self._program(f"{name}.cl", (*options, "-w")), name)
        return self._kernels[name, options]

    def _program(self, file: str, options: tuple[str, ...]) -> cl.Program:
        device, source = self._device, kernel_source(file)
        key = repr((device.identity, options, source)).encode()
        if binary := binaries.load(key):
            with suppress(cl.Error):
                program = cl.Program(self._context, [driver_device(device)], [binary])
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
