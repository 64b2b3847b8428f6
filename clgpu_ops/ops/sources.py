"""The text of the built-in kernels."""

import re
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# A wheel has cl/ inside the package, a checkout beside it.
KERNEL_FOLDER = _PACKAGE / "cl" if (_PACKAGE / "cl").is_dir() else _PACKAGE.parent / "cl"


@cache
def kernel_source(kernel: str) -> bytes:
    """The code of a kernel, from the file of that name in cl/."""
    return _text(f"{kernel}.cl").encode()


def _text(file: str) -> str:
    """The file with its includes in place, since PoCL fails on an -I path that holds a space."""
    lines = [f'#line 1 "{file}"']
    for number, line in enumerate((KERNEL_FOLDER / file).read_text("utf-8").splitlines(), start=1):
        include = re.match(r'#include "(.+?)"', line)
        lines.append(f'{_text(include[1])}\n#line {number + 1} "{file}"' if include else line)
    return "\n".join(lines)
