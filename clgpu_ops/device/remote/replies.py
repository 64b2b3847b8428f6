"""What an agent's reply may look like, and the words for its errors."""

from contextlib import suppress
from typing import Any, cast

from clgpu_ops.device.processes import describe_exit
from clgpu_ops.device.protocol import Frame, Request
from clgpu_ops.device.remote.listing import text_in
from clgpu_ops.errors import BuildError, ClopsError, DeviceError, InputError, KernelFault, KernelTimeout

GREETING = 0  # As a request's code: a new worker speaks first.
NUMBERS_PER_KERNEL = 6  # In a build's reply.

_CRASHED, _BAD_INPUT, _BUILD_FAILED, _DRIVER_FAILED, _NO_MEMORY, _MALFORMED = range(2, 8)  # agent/frames.h has them.
_SIGALRM = 14
# Linux's numbers, which are not those of every host.
_SIGNALS = {4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}
_MOST_UNFORESEEN = 1 << 28  # Bytes in a reply whose size the request does not tell, such as a binary.
_MOST_BESIDE = 1 << 12


def most_bytes(request: Frame) -> int:
    """The limit on the size of the reply."""
    if request.code in (GREETING, Request.HELLO, Request.BUILD, Request.BINARY):
        return _MOST_UNFORESEEN
    is_read = request.code in (Request.READ, Request.READ_IF_CHANGED)
    return _MOST_BESIDE + (request.numbers[1] if is_read else 8 * len(request.numbers))


def fits(request: Frame, reply: Frame) -> bool:
    """Whether the reply has the form of one to this request."""
    count, sizes = len(reply.numbers), list(map(len, reply.blobs))
    if reply.code:
        return _CRASHED <= reply.code <= _MALFORMED and count == 1 and bool(sizes)
    match request.code:
        case Request.HELLO:
            return count % 3 == 0 and not sizes
        case Request.BUILD:
            return count == 1 + NUMBERS_PER_KERNEL * len(sizes)
        case Request.BINARY:
            return len(sizes) == 1
        case Request.READ:
            return sizes == [request.numbers[1]]
        case Request.READ_IF_CHANGED:
            return sizes in ([], [request.numbers[1]])
        case Request.LAUNCH:
            return count == len(request.numbers) // 4 and not sizes
        case Request.CHECKSUM:
            return count == 1 and not sizes
        case Request.WRITE:
            return count == len(request.numbers) - 2 and not sizes
    return count > 0 if request.code == GREETING else not (count or sizes)


def error_in(reply: Frame, remote: str) -> ClopsError:
    call, *log = map(text_in, reply.blobs)
    if reply.code == _MALFORMED:
        return DeviceError(f"the agent on {remote} refused a request: {call}.")
    cause = f"{call} failed: {_status_name(reply.numbers[0])}"
    if reply.code == _CRASHED:
        return KernelFault(f"crashed on the device ({cause})")
    if reply.code == _BAD_INPUT:
        return InputError(f"{cause}.")
    if reply.code == _BUILD_FAILED:
        return BuildError("\n\n".join([cause, *log]))
    is_full = "OUT_OF_" in cause or "ALLOCATION_FAILURE" in cause
    remedy = (
        "Free device memory or use a smaller tensor." if is_full else f"Run 'clops devices --check --remote {remote}'."
    )
    return DeviceError(f"the OpenCL driver on {remote} failed: {cause}. {remedy}")


def _status_name(status: int) -> str:
    from clgpu_ops.device.driver import cl  # Only now, since a run that goes well has no need of pyopencl.

    with suppress(ValueError):
        return str(cast(Any, cl.status_code).to_string(status))
    return f"status {status}"


def error_of_ending(request: Frame, status: int | None, is_suspect: bool, printed: str, remote: str) -> ClopsError:
    """For a worker that ended with `status` instead of answering. `is_suspect` if a user's kernel may be to blame."""
    if status == -_SIGALRM and request.code == Request.LAUNCH:
        return KernelTimeout(f"ran past the time limit of {request.numbers[0] / 1e6:g} s")
    if status == _NO_MEMORY:
        return DeviceError(f"{remote} ran out of memory. Free some there, or use a smaller tensor.")
    how = _SIGNALS.get(-(status or 0)) or describe_exit(status or 0)
    if is_suspect and how != "SIGKILL":  # No kernel causes that.
        return KernelFault(f"crashed ({how})")
    advice = " The system does that when memory is short." * (how == "SIGKILL")
    return DeviceError(
        f"the driver on {remote} crashed ({': '.join([how, *printed.strip().splitlines()[:1]])}).{advice}"
    )
