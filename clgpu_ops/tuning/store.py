"""The tuning file: JSON with a format version, and one entry for each kernel, device and shape."""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from clgpu_ops.checks.report import Json
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.device.cache import default_tuning_file
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.tensors.output import check_writable, open_output
from clgpu_ops.tensors.text_limits import read_small_file
from clgpu_ops.tuning.search import Candidate

VERSION = 1
MAX_MEBIBYTES = 64
_HEAD = f'{{"version": {VERSION}, "entries": {{'

Changes = dict[str, Json | None]  # New entries by their keys. None removes one.


class _Newer(ValueError):
    pass


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@lru_cache(maxsize=4)
def _parse(data: bytes) -> dict[str, Json]:
    table = json.loads(data)
    if not isinstance(table, dict) or type(table.get("version")) is not int:
        raise ValueError("it has no version")
    if table["version"] > VERSION:
        raise _Newer(f"it has format version {table['version']}, from a newer clops")
    entries: dict[str, Json] = table.get("entries")  # type: ignore[assignment]
    if not isinstance(entries, dict) or not all(map(_is_entry, entries.values())):
        raise ValueError("an entry is damaged")
    return entries


def _is_entry(entry: Any) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("variant"), str) or "local" not in entry:
        return False
    local = [1] if entry["local"] is None else entry["local"]
    return isinstance(local, list) and 1 <= len(local) <= 3 and all(type(n) is int and n > 0 for n in local)


def _candidate(entry: Json | None) -> Candidate | None:
    return None if entry is None else Candidate(entry["variant"], entry["local"] and tuple(entry["local"]))


def _changed(entries: dict[str, Json], changes: Changes) -> dict[str, Json]:
    return {key: entry for key, entry in {**entries, **changes}.items() if entry}


def tolerance_field(tolerance: Tolerance) -> str:
    """The text of an entry's `tolerance` field."""
    return f"rtol={float(tolerance.rtol)} atol={float(tolerance.atol)} ulp={tolerance.ulp or 0}"


class Store:
    def __init__(
        self, path: str | os.PathLike[str] | None, warnings: list[str], pending: Changes | None = None
    ) -> None:
        """`pending` are winners that are still being checked. They are looked up in place of the file's."""
        self.path = default_tuning_file() if path is None else Path(path)
        self._chosen, self._warnings, self._pending = path is not None, warnings, pending

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)

    def entries(self) -> dict[str, Json]:
        if self._pending is not None:
            return _changed({}, self._pending)
        try:
            return _parse(read_small_file(self.path, MAX_MEBIBYTES))
        except (FileNotFoundError, NotADirectoryError):
            if self._chosen:
                self._warn(f"the tuning file {self.path} does not exist, so default launches are used.")
        except (OSError, ValueError, RecursionError) as error:
            self._warn(f"the tuning file {self.path} cannot be read ({error}), so default launches are used.")
        return {}

    def find(self, key: str, tolerance: Tolerance | None = None) -> Candidate | None:
        """The stored winner, if any. Raises `InputError` for one that was right only under another tolerance."""
        entry = self.entries().get(key)
        if entry and entry.get("tolerance") not in (None, tolerance and tolerance_field(tolerance)):
            raise InputError(f"it needs the tolerance under which it won, {entry['tolerance']}.")
        return _candidate(entry)

    def notes(self, used: bool) -> list[str]:
        """What to say after a run that looked for tuned launches."""
        if used:
            return [f"a tuned launch from {self.path} is used; {keyword(no_tuned=True)} ignores it."]
        unused = f"{self.path} has no entry for this device, kernel, shape and options, so default launches are used."
        return [unused] if self._chosen and self.entries() else []

    def stored_winner(self, key: str) -> Candidate | None:
        """The winner that a search must beat. Refuses a file that could not take the search's result."""
        if self._chosen:
            check_writable(str(self.path), "tuning_file")
        data = b""
        with suppress(OSError):
            data = read_small_file(self.path, MAX_MEBIBYTES)
        try:
            return _candidate(_parse(data).get(key))
        except _Newer as error:
            if self._chosen:
                raise InputError(f"cannot store the result in {self.path}: {error}. Upgrade clops.") from error
        except (ValueError, RecursionError) as error:
            if self._chosen and b'"entries"' not in data and not _HEAD.encode().startswith(data.strip()):
                raise InputError(f"{self.path} is not a tuning file. Remove it, or name another.") from error
        return None

    def save(self, changes: Changes) -> None:
        if not changes:
            return
        from filelock import FileLock  # It takes longer to import than a small job to run.

        try:
            if not self._chosen:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Writers take turns. The lock is a file of its own, since the tuning file is replaced.
            with FileLock(f"{os.path.realpath(self.path)}.lock", mode=0o666):
                entries = _changed(self._entries_to_keep(), changes)
                # One entry a line, so that a committed file merges well.
                lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entries[name])}" for name in sorted(entries))
                with open_output(str(self.path)) as stream:
                    stream.write(f"{_HEAD}\n{lines}\n}}}}\n".encode())
        except (OSError, InputError, _Newer) as error:
            if self._chosen:
                raise InputError(f"cannot store the result in {self.path}: {error}") from error
            self._warn(f"the result is not stored in {self.path} ({error}). Choose a {keyword('tuning_file')}.")

    def _entries_to_keep(self) -> dict[str, Json]:
        try:
            return _parse(read_small_file(self.path, MAX_MEBIBYTES))
        except FileNotFoundError:
            return {}
        except _Newer:
            raise
        except (ValueError, RecursionError) as error:
            copy = shutil.copy(self.path, f"{self.path}.damaged-{os.urandom(3).hex()}")
            self._warn(f"the tuning file was damaged ({error}). It is started afresh, and the old one is {copy}.")
            return {}
