"""Compiled programs kept between processes. An entry can be lost or damaged at no cost but a rebuild."""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.output import open_output

_MAGIC = b"clops program cache 1\n"
_scratch_by_process: dict[int, str] = {}


def cache_folder() -> Path:
    if chosen := os.environ.get("CLOPS_CACHE_DIR"):
        return Path(chosen)
    if sys.platform == "win32" and not os.environ.get("XDG_CACHE_HOME"):
        from platformdirs.windows import Windows as Folders
    else:
        from platformdirs.unix import Unix as Folders  # On macOS too, where users have tuning files in ~/.cache.
    try:
        return Folders("clops", appauthor=False, opinion=False).user_cache_path
    except RuntimeError:  # A user with no home, as in some containers, has no cache.
        return Path(os.devnull, "clops")


def default_tuning_file() -> Path:
    return cache_folder() / "tuning.json"


@cache
def scratch_folder() -> str | None:
    """This process's own folder for PoCL, which loads libraries from it. None if there is no such place."""
    parents = [str(cache_folder()), "/dev/shm"]
    with suppress(OSError):
        parents.insert(0, tempfile.gettempdir())
    for parent in parents:
        with suppress(OSError):
            os.makedirs(parent, mode=0o700, exist_ok=True)
            if hasattr(os, "ST_NOEXEC") and os.statvfs(parent).f_flag & os.ST_NOEXEC:
                continue
            folder = _scratch_by_process[os.getpid()] = tempfile.mkdtemp(prefix="clops-", dir=parent)
            return folder
    return None


@atexit.register
def remove_scratch() -> None:
    if folder := _scratch_by_process.get(os.getpid()):  # A forked child leaves its parent's alone.
        shutil.rmtree(folder, ignore_errors=True)


def _path(key: bytes) -> Path:
    return cache_folder() / f"{hashlib.sha256(key).hexdigest()[:40]}.bin"


def copy_entry(key: bytes, folder: Path) -> None:
    """Gives another cache this entry, if there is one."""
    with suppress(OSError):
        shutil.copy(_path(key), folder)


def _header(key: bytes, binary: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(key + binary).digest()


def load(key: bytes) -> bytes | None:
    """The binary stored under `key`, if it is whole: drivers crash on one that is not."""
    try:
        stored = _path(key).read_bytes()
    except OSError:
        return None
    binary = stored[len(_header(key, b"")) :]
    return binary if stored.startswith(_header(key, binary)) else None


def store(key: bytes, binary: bytes) -> None:
    with suppress(OSError, InputError):
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with open_output(str(_path(key))) as file:
            file.write(_header(key, binary) + binary)
