"""Lists the tensors in a folder or an archive by name, without reading their values."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from clgpu_ops.errors import ClopsError, InputError
from clgpu_ops.tensors.archives import open_archive
from clgpu_ops.tensors.file_bytes import FileBytes
from clgpu_ops.tensors.kinds import ARCHIVE_SUFFIXES, RAW_SUFFIXES, TENSOR_SUFFIXES, TEXT_SUFFIXES
from clgpu_ops.tensors.loading import load
from clgpu_ops.tensors.output import is_special
from clgpu_ops.tensors.sources import Source

LISTED_SUFFIXES = (*TENSOR_SUFFIXES, *RAW_SUFFIXES)  # Of the files in a folder that count as tensors.


@dataclass
class Listing:
    """What a folder or an archive holds. Names and paths are relative to it, with / between folders."""

    # A name has several sources if files differ only in their suffix.
    tensors: dict[str, list[Source]] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)  # Whatever is hidden, is no tensor, or would be listed twice.
    # The subfolders and archives that cannot be listed. They may hide any name, so each has an error message.
    unreadable: dict[str, str] = field(default_factory=dict)
    # An archive with one member goes by its own name. These are that name, the member's full one, and the archive.
    lone_members: list[tuple[str, str, Source]] = field(default_factory=list)

    def add(self, name: str, source: Source) -> None:
        self.tensors.setdefault(name, []).append(source)

    def name_members_as(self, other: "Listing") -> None:
        """Gives an archive's only member its full name, where `other` has that name."""
        for name, full_name, source in self.lone_members:
            if full_name in other.tensors:
                self.add(full_name, source)
                self.tensors[name].remove(source)
                if not self.tensors[name]:
                    del self.tensors[name]


def archive_members(path: str) -> list[str]:
    """The names that `:key=` takes. Any other file has none, and nor has a damaged one, which the loader explains."""
    with suppress(ClopsError):
        if os.path.isfile(path) and (archive := open_archive(FileBytes(Source(path)))):
            return archive.names
    return []


def is_folder(source: Source) -> bool:
    return source.file is not None and os.path.isdir(source.file)


def is_raw_dump(source: Source) -> bool:
    return (source.path or "").lower().endswith(RAW_SUFFIXES)


def takes_keys(source: Source) -> bool:
    """Whether the `:dtype=` and `:shape=` of a folder describe this file in it."""
    return (source.path or "").lower().endswith((*RAW_SUFFIXES, *TEXT_SUFFIXES))


def list_tensors(source: Source) -> Listing | None:
    """The tensors of a folder, or of a whole archive. None if `source` is neither."""
    if source.file is None:
        return None
    if is_folder(source):
        return _list_folder(source, source.file)
    if source.key is not None:
        return None
    listing = Listing()
    for member in archive_members(source.file):
        listing.add(member, replace(source, key=member))
    return listing if listing.tensors else None


def natural_order(name: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key under which layer2 comes before layer10."""
    pieces = [(0, piece) for piece in re.split("([0-9]+)", name.casefold())]
    # Numbers go by their length and then their digits, since `int` refuses very long ones.
    pieces[1::2] = [(len(digits := number.lstrip("0")), digits) for _, number in pieces[1::2]]
    return pieces, name


def _list_folder(folder: Source, root: str) -> Listing:
    if folder.key is not None:
        raise InputError(f"{root} is a folder, so it has no members. Remove ':key=', or name a file in it.")
    listing = Listing()
    for relative, path in _walk(root, listing):
        name, suffix = os.path.splitext(relative)
        if suffix.lower() not in LISTED_SUFFIXES or is_special(path):  # Reading a pipe could wait for ever.
            listing.skipped.append(relative)
            continue
        source, members = Source(path), archive_members(path)
        if not members and suffix.lower() in ARCHIVE_SUFFIXES:
            try:
                load(source)  # The loader knows what is wrong with it.
            except ClopsError as error:
                listing.unreadable[name] = str(error)
        if len(members) > 1:
            for member in members:
                listing.add(f"{name}/{member}", replace(source, key=member))
        else:
            listing.add(name, replace(folder, path=path) if takes_keys(source) and not members else source)
            listing.lone_members += [(name, f"{name}/{member}", source) for member in members]
    listing.skipped.sort(key=natural_order)
    return listing


def _walk(root: str, listing: Listing) -> Iterator[tuple[str, str]]:
    """The relative and full path of each visible file under `root`. What is passed over is added to `listing`."""
    real_root, entered, waiting = Path(os.path.realpath(root)), set[Path](), deque([("", root)])
    while waiting:
        prefix, folder = waiting.popleft()
        # Each folder is entered once, and none above the root, so that links cannot form a loop.
        if (real := Path(os.path.realpath(folder))) in entered or real in real_root.parents:
            listing.skipped.append(prefix)
            continue
        entered.add(real)
        try:
            names = sorted(os.listdir(folder))
        except OSError as error:
            message = f"cannot list {folder}: {error.strerror or error}."
            if not prefix:
                raise InputError(message) from error
            listing.unreadable[prefix] = message
            continue
        for name in names:
            path = os.path.join(folder, name)
            relative = prefix + name + "/" * os.path.isdir(path)
            if name.startswith(".") or name == "__MACOSX":
                listing.skipped.append(relative)
            elif not relative.endswith("/"):
                yield relative, path
            elif os.path.islink(path):  # Links come last, so that a folder goes by its own name.
                waiting.append((relative, path))
            else:
                waiting.appendleft((relative, path))
