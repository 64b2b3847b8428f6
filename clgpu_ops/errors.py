"""The failures that clops explains. A message gives the cause with its numbers, then the remedy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class ClopsError(Exception):
    """Base of every failure that clops reports. `exit_code` is the command's exit status."""

    exit_code = 1


class KernelFault(ClopsError):
    """The user's kernel crashed or ran past its time limit."""


class KernelTimeout(KernelFault):
    """The user's kernel ran past its time limit."""


class InputError(ClopsError):
    """Bad usage or input, or an output that cannot be written."""

    exit_code = 2


class NotSupported(InputError):
    """A valid request for a feature that clops lacks."""


class DeviceError(ClopsError):
    """No usable device, or a job past the limits of the device or the host."""

    exit_code = 3


class ImageLimitError(DeviceError):
    """A tensor must be an image, and the device has none that large."""


class BuildError(DeviceError):
    """A program did not compile. The message is the compiler's log."""


class LinkFailure(Exception):
    """A remote machine cannot be reached, or its link has failed.

    It is no `ClopsError`, so that no tuner or sweep can take it for the failure of one candidate and go on. It leaves
    the API as a `LinkError`.
    """


class LinkError(DeviceError):
    """A `LinkFailure`, as the caller of the API gets it."""


@contextmanager
def naming(title: str) -> Iterator[None]:
    """Starts the message of any failure with the name of the part that it is about, such as a step."""
    try:
        yield
    except ClopsError as error:
        raise type(error)(f"{title}: {error}") from None


def _as_python(name: str, value: object) -> str:
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


# Writes an option, with its value unless that is None. The command line puts its own function here.
spelling: ContextVar[Callable[[str, object], str]] = ContextVar("spelling", default=_as_python)


def keyword(*names: str, **values: object) -> str:
    """Names options in a message as the user writes them: `max_image=(8, 8)` in Python, --max-image 8,8 in a shell."""
    spell = spelling.get()
    return " and ".join(spell(name, None) for name in names) or " ".join(spell(*item) for item in values.items())
