"""What a file that is read holds, so that no output destroys it. Nothing here refuses a file: that is the loader's."""

from contextlib import suppress
from dataclasses import replace

from clgpu_ops.errors import ClopsError
from clgpu_ops.tensors.file_bytes import FileBytes
from clgpu_ops.tensors.kinds import Kind
from clgpu_ops.tensors.loading import reading_kind
from clgpu_ops.tensors.npy import MAGIC, skip_array
from clgpu_ops.tensors.sources import Source
from clgpu_ops.tensors.tensor_proto import external_files


def peek_kind(source: Source) -> Kind | None:
    """How a file will be read. None for a stream, which cannot be looked at twice, and for an unreadable file."""
    with suppress(ClopsError, ValueError):
        return reading_kind(FileBytes(source), source) if source.file else None
    return None


def companion_files(source: Source) -> list[str]:
    """The other files that are read along with `source`."""
    with suppress(ClopsError):
        return external_files(FileBytes(source)) if peek_kind(source) is Kind.TENSOR_PROTO else []
    return []


def reason_to_keep(source: Source, path: str) -> str | None:
    """Why a .npy file must not replace the input `source`, whose file is at `path`. None if it may."""
    kind = peek_kind(replace(source, path=path))
    if kind in (Kind.NPY, Kind.NPZ):
        return "holds more than this one tensor" if _holds_several(path, kind) else None
    return None if kind is None or kind is Kind.RAW else f"is {kind.value}, and clops writes only .npy"


def _holds_several(path: str, kind: Kind) -> bool:
    import zipfile

    with suppress(OSError, ValueError, NotImplementedError, ClopsError, zipfile.BadZipFile), open(path, "rb") as stream:
        if kind is Kind.NPY:  # Repeated calls of np.save put several arrays in one file.
            skip_array(stream, path)
            return stream.read(len(MAGIC)) == MAGIC
        with zipfile.ZipFile(stream) as archive:
            return sum(not (name.endswith("/") or name.startswith("__MACOSX/")) for name in archive.namelist()) > 1
    return False
