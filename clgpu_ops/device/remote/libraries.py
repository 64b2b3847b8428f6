"""Where a target may keep its OpenCL library."""

import os
from collections.abc import Mapping
from posixpath import basename

# A phone has no ICD loader, so each vendor's library is tried in turn. Mali's lies in egl/.
_NAMES = (
    *("libOpenCL.so.1", "libOpenCL.so", "libGLES_mali.so", "libmali.so"),
    *("libOpenCL-pixel.so", "libOpenCL-car.so", "libPVROCL.so"),
)
_FOLDERS = [
    folder + inner for folder in ("/vendor/lib64", "/system/vendor/lib64", "/system/lib64") for inner in ("", "/egl")
]


def candidates() -> list[str]:
    if chosen := os.environ.get("CLOPS_REMOTE_LIBRARY"):
        return [chosen]
    return [*_NAMES, *(f"{folder}/{name}" for folder in _FOLDERS for name in _NAMES[1:])]


def no_library(remote: str, reasons: Mapping[str, str]) -> str:
    """The message for a target on which no library serves. `reasons` has the agent's, by each path."""
    tried = f"{', '.join(_NAMES)}, by name and in {', '.join(_FOLDERS)}" if len(reasons) > 1 else ", ".join(reasons)
    found = [f"{path}: {reason}" for path, reason in reasons.items() if not _is_absent(path, reason)]
    return (
        f"{remote} has no OpenCL library that works. It tried {tried}.{''.join(f' {each}.' for each in found)} "
        "Install its GPU's driver, or give the library's path there in CLOPS_REMOTE_LIBRARY."
    )


def _is_absent(path: str, reason: str) -> bool:
    """By glibc's words or bionic's. One that only lacks another library is worth telling of."""
    return reason.endswith(
        (f"{basename(path)}: cannot open shared object file: No such file or directory", f'"{path}" not found')
    )
