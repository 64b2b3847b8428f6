"""Reads a TOML file, with errors that say what to mend."""

import codecs
import re
import tomllib
from itertools import accumulate
from typing import Any

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.text_limits import MAX_NESTING, check_digits, read_small_file

MAX_MEBIBYTES = 8

# Closing quotes are optional, so that a file which lacks one is still scanned only once.
_STRING_OR_COMMENT = re.compile(
    r'''"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?'''
    r"""|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+""",
    re.S,
)


def read_toml(path: str) -> dict[str, Any]:
    try:
        text = _decode(read_small_file(path, MAX_MEBIBYTES))
        _check_limits(text)
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        escape = re.search(r"\\|hex value|scalar value", str(error))
        advice = " Put text with backslashes in single quotes, or use / in paths." if escape else ""
        raise InputError(f"{path} is not valid TOML: {error}.{advice}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _decode(data: bytes) -> str:
    # Windows PowerShell redirects text as UTF-16.
    return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")


def _check_limits(text: str) -> None:
    """Refuses what tomllib cannot bear: it recurses on brackets, and a key like a.b.c costs its length squared."""
    bare = _STRING_OR_COMMENT.sub("s", text)
    check_digits(bare)
    brackets = max(accumulate(1 if each in "[{" else -1 for each in re.findall(r"[][{}]", bare)), default=0)
    dots = max(part.count(".") for part in re.split(r"[=,\n]", bare))
    # The two multiply, where each of many nested tables has a long key.
    if (depth := max(brackets, 1) * (dots + 1)) > MAX_NESTING:
        raise InputError(f"it nests up to {depth:,} deep, and the limit is {MAX_NESTING}. Flatten its lists and keys.")
