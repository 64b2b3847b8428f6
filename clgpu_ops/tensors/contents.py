"""Tells whether a file holds anything besides the tensor that is read from it."""

import zipfile
from contextlib import suppress

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.npy import MAGIC, skip_array


def holds_one_tensor(path: str, key: str | None) -> bool:
    """`key` is the member that is read, if one is named. A file that cannot be read is left to the loader to refuse."""
    with suppress(OSError, ValueError, NotImplementedError, InputError, zipfile.BadZipFile), open(path, "rb") as stream:
        head = stream.read(len(MAGIC))
        if head == MAGIC:  # Repeated calls of np.save put several arrays in one file.
            stream.seek(0)
            skip_array(stream, path)
            return stream.read(len(MAGIC)) != MAGIC
        if head.startswith(b"PK"):
            with zipfile.ZipFile(stream) as archive:
                return sum(not (name.endswith("/") or name.startswith("__MACOSX/")) for name in archive.namelist()) < 2
        return key is None
    return True
