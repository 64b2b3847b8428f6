"""A kernel file built for one device, and the file that `clops compile` stores it in.

The file is a line with the format's version, a line with the SHA-256 of the rest, a line of JSON, and the
device's binary.
"""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from typing import Any

from clgpu_ops.device.base import Program
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.signature import Signature
from clgpu_ops.kernels.source import Text
from clgpu_ops.tensors.layout import Precision

MAGIC = b"clops compiled kernel "
VERSION = 1


@dataclass(frozen=True)
class BuiltKernel:
    program: Program
    signatures: list[Signature]
    device: dict[str, str]  # Its identity.
    precision: Precision
    preset: str | None
    emulated: bool = False  # Whether its half arithmetic is done in float.
    notes: tuple[str, ...] = ()
    text: Text | None = None

    def signature(self, name: str | None) -> Signature:
        names = [signature.name for signature in self.signatures]
        if name is None and len(names) > 1:
            raise InputError(
                f"the file has {len(names)} kernels. Choose one with {keyword('name')}: {', '.join(names)}."
            )
        if name is not None and name not in names:
            close = get_close_matches(name, names, 1) + names
            raise InputError(
                f"there is no kernel {name!r} under these macros. Choose from: {', '.join(dict.fromkeys(close))}."
            )
        return self.signatures[0 if name is None else names.index(name)]

    def to_bytes(self, binary: bytes) -> bytes:
        """The compiled file, given the driver's binary."""
        facts = {
            "device": self.device,
            "precision": self.precision,
            "preset": self.preset,
            "emulated": self.emulated,
            "notes": self.notes,
            "kernels": [asdict(signature) for signature in self.signatures],
        }
        body = json.dumps(facts).encode() + b"\n" + binary
        return b"%s%d\n%s\n%s" % (MAGIC, VERSION, hashlib.sha256(body).hexdigest().encode(), body)


def is_compiled(data: bytes) -> bool:
    """Whether `data` is such a file, even one with a damaged first line."""
    return data.startswith(MAGIC) or re.match(rb".{0,40}[0-9a-f]{64}\n\{", data, re.S) is not None


def from_bytes(data: bytes, path: str) -> BuiltKernel:
    found = re.match(MAGIC + rb"(\d+)\n(\w+)\n", data)
    if found and int(found[1]) > VERSION:
        raise InputError(f"{path} has format version {int(found[1])}, and this clops reads {VERSION}. Upgrade clops.")
    body = data[found.end() :] if found else b""
    # Drivers crash on a binary that is not whole.
    if not found or int(found[1]) != VERSION or found[2] != hashlib.sha256(body).hexdigest().encode():
        raise InputError(f"{path} is damaged: its checksum does not match. Run 'clops compile' again.")
    line, _, binary = body.partition(b"\n")
    facts: dict[str, Any] = json.loads(line)
    signatures = [Signature.from_dict(each) for each in facts.pop("kernels")]
    return BuiltKernel(Program("binary", binary), signatures, **{**facts, "notes": tuple(facts["notes"])})
