"""Writes files so that a failure never leaves half of one."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from clgpu_ops.errors import InputError, keyword

STANDARD_STREAM = "-"


def is_stdout(path: str) -> bool:
    """Whether `path` is `-` or another name for standard output, such as /dev/stdout."""
    with suppress(OSError, ValueError):
        return path == STANDARD_STREAM or (
            os.path.samestat(os.stat(path), os.fstat(1)) and not os.path.samefile(path, os.devnull)
        )
    return False


def check_writable(path: str, option: str = "output") -> None:
    """Refuses an output that is sure to fail, before any work is spent on it."""
    if is_stdout(path):
        if sys.stdout is None:
            raise InputError("cannot write standard output: it is closed.")
        if os.isatty(1):
            raise InputError("standard output is a terminal, and the output is binary. Redirect or pipe it.")
        return
    if not path:
        raise InputError("the output path is empty. Give a file name.")
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if os.path.isdir(target) or path.endswith(("/", os.sep)):
        raise InputError(f"cannot write {path}: it is a folder. Give a file name.")
    if is_special(path):
        return
    if not os.path.isdir(folder):
        raise InputError(f"cannot write {path}: there is no folder {folder}. Create it first.")
    for place in (folder, target):
        if os.path.exists(place) and not os.access(place, os.W_OK):
            raise InputError(f"cannot write {path}: {place} is read-only. Choose another path with {keyword(option)}.")


@contextmanager
def open_output(path: str) -> Iterator[BinaryIO]:
    """A stream to `path`. A file takes its new content only once the block has ended well."""
    try:
        if is_stdout(path):
            sys.stdout.flush()
            with open(1, "wb", closefd=False) as stream:
                yield stream
        elif is_special(path):
            with open(path, "wb") as stream:
                yield stream
        else:
            with _replacing(os.path.realpath(path)) as stream:
                yield stream
    except OSError as error:
        name = "standard output" if path == STANDARD_STREAM else path
        remedy = " Free some space or choose another path." if error.errno in (errno.ENOSPC, errno.EFBIG) else ""
        raise InputError(f"cannot write {name}: {error.strerror or error}.{remedy}") from error


def is_special(path: str) -> bool:
    """A FIFO or a device, which must be written in place."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def _replacing(target: str) -> Iterator[BinaryIO]:
    if os.path.islink(target):  # Resolving left a link only if links form a loop.
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    temporary = os.path.join(os.path.dirname(target), f".clops-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as stream:
            with suppress(OSError):
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield stream
        os.replace(temporary, target)
    finally:
        with suppress(OSError):
            os.unlink(temporary)
