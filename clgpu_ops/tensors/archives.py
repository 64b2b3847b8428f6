"""Files with several tensors by name: .npz and safetensors. Opening one reads its index, and no values."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path

from clgpu_ops.errors import ClopsError, InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import from_library
from clgpu_ops.tensors.extras import needing_extra
from clgpu_ops.tensors.file_bytes import FileBytes, read_known_size
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.kinds import Kind, identify
from clgpu_ops.tensors.loaded import Remarks
from clgpu_ops.tensors.npy import parse_npy
from clgpu_ops.tensors.sources import Source

_NAMES_SHOWN = 40


class Archive(ABC):
    """An open archive, from which any number of members can be read."""

    kind: Kind
    names: list[str]

    def __init__(self, file: FileBytes) -> None:
        self._file = file

    def read(self, source: Source, remarks: Remarks) -> Array:
        """The member that `source` names, or the only one."""
        key = self.names[0] if source.key is None and len(self.names) == 1 else source.key
        if key is not None and key not in self.names and key.removesuffix(".npy") in self.names:
            key = key.removesuffix(".npy")
        if key is None or key not in self.names:
            cause = f"has {len(self.names)} members" if key is None else f"has no member {key!r}"
            more = f", and {len(self.names) - _NAMES_SHOWN:,} more" * (len(self.names) > _NAMES_SHOWN)
            names = ", ".join(self.names[:_NAMES_SHOWN])
            raise InputError(f"{self._file.name} {cause}. Add ':key=' and one of: {names}{more}.")
        with self._naming_damage():
            return self._member(key, source, remarks)

    @abstractmethod
    def _member(self, key: str, source: Source, remarks: Remarks) -> Array: ...

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (ClopsError, MemoryError):
            raise
        except Exception as error:  # Each decompressor has errors of its own.
            what = self.kind.value.partition(" ")[2]
            raise InputError(
                f"{self._file.name} is a truncated or damaged {what} ({error}). Save or copy it again."
            ) from error


class _Npz(Archive):
    kind = Kind.NPZ

    def __init__(self, file: FileBytes) -> None:
        import zipfile

        super().__init__(file)
        with self._naming_damage():
            self._zip = zipfile.ZipFile(file.file or io.BytesIO(file.read()))
        self._members = {
            info.filename.removesuffix(".npy"): info
            for info in self._zip.infolist()
            if info.filename.endswith(".npy") and not info.filename.startswith("__MACOSX/")
        }
        self.names = list(self._members)
        if not self.names:
            remedy = "Export the sheet as CSV" if file.suffix in (".xlsx", ".ods") else "Save the tensor with np.save"
            raise InputError(f"{file.name} is a zip archive with no .npy member. {remedy}.")

    def _member(self, key: str, source: Source, remarks: Remarks) -> Array:
        with self._zip.open(self._members[key]) as stream:
            data = read_known_size(stream, self._members[key].file_size, source.name)
        return parse_npy(data, source.name, remarks.warnings, source.dtype)


class _Safetensors(Archive):
    kind = Kind.SAFETENSORS

    def __init__(self, file: FileBytes) -> None:
        import tempfile

        with needing_extra("safetensors", f"reading {file.name}"):
            import ml_dtypes  # noqa: F401  # It teaches NumPy the name bfloat16.
            from safetensors import safe_open

        super().__init__(file)
        if (path := file.file) is None:  # Only from a file does the library read one member alone.
            self._folder = tempfile.TemporaryDirectory(prefix="clops-")
            path = str(Path(self._folder.name, "stream.safetensors"))
            try:
                Path(path).write_bytes(file.read())
            except OSError as error:
                raise InputError(f"cannot copy {file.name} to {path}: {error.strerror}. Give a file.") from error
        with self._naming_damage():
            self._tensors = safe_open(path, "numpy")
        self.names = self._tensors.keys()  # type: ignore[no-untyped-call]
        if not self.names:
            raise InputError(f"{file.name} holds no tensor. Check the step that writes it.")

    def _member(self, key: str, source: Source, remarks: Remarks) -> Array:
        member = self._tensors.get_slice(key)  # type: ignore[no-untyped-call]
        dtype = member.get_dtype()
        if dtype.startswith(("F4", "F6_", "F8_")):
            raise InputError(f"{source.name} holds {dtype}, which NumPy lacks. Save it as float16 or float32.")
        bits = int("".join(filter(str.isdigit, dtype)) or 8)
        require_host_memory(prod(member.get_shape()) * bits // 8, source.name)
        array = self._tensors.get_tensor(key)  # type: ignore[no-untyped-call]
        return from_library(array, source.name, remarks.notes)


def open_archive(file: FileBytes) -> Archive | None:
    """None if `file` is of another kind."""
    kind = identify(file)
    return _Npz(file) if kind is Kind.NPZ else _Safetensors(file) if kind is Kind.SAFETENSORS else None
