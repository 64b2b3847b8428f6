"""Limits on what users type and on their small files, so that no parser hangs or overflows. docs/cli.md lists them."""

import errno
import os
import re

from clgpu_ops.errors import InputError

MAX_DIGITS = 100
MAX_SIZE_DIGITS = 30  # Of a size or a seed. The product of a shape's sizes then fits a float.
MAX_NESTING = 100

# A word that starts with a digit. It takes in letters, for 0xff and 1e5, but ends at the x of 2x5.
_NUMBER = re.compile(r"(?<![A-WYZa-wyz_\d])(?:0[xX][\dA-Fa-f_]*|\d[\d_A-Fa-fOo]*)")


def shortened(text: str) -> str:
    """`text` cut to fit in a message."""
    return text if len(text) <= 80 else f"{text[:60]}..."


def check_digits(text: str) -> None:
    """Refuses a text that holds too long a number."""
    for number in _NUMBER.findall(text):
        if len(number) > MAX_DIGITS:
            raise InputError(
                f"the number {number[:12]}... has {len(number):,} digits, and the limit is {MAX_DIGITS}. Shorten it."
            )


def read_small_file(path: str | os.PathLike[str], mebibytes: int) -> bytes:
    """A file's content. Raises `OSError` if there is more of it than that, as there is of /dev/zero."""
    data = bytearray()
    with open(path, "rb") as stream:
        while block := stream.read(1 << 20):
            data += block
            if len(data) > mebibytes << 20:
                raise OSError(errno.EFBIG, f"it is over the limit of {mebibytes} MiB. Check that it is the right file")
    return bytes(data)
