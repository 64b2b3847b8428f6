"""The failures that clops explains. A message gives the cause with its numbers, then the remedy."""


class ClopsError(Exception):
    """Base of every failure that clops reports. `exit_code` is the command's exit status."""

    exit_code = 1


class KernelFault(ClopsError):
    """The user's kernel crashed or ran past its time limit."""


class InputError(ClopsError):
    """Bad usage or input, or an output that cannot be written."""

    exit_code = 2


class DeviceError(ClopsError):
    """No usable device, or a job past the limits of the device or the host."""

    exit_code = 3
