"""A kernel file built for one device, and the file that `clops compile` stores it in.

The file is a line with the format's version, a line with the SHA-256 of the rest, a line of JSON that lists the
builds, and the device's binary for each.
"""

import hashlib
import io
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from typing import Any

from clgpu_ops.device.base import Program
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.signature import POCL_PREFIX, Signature
from clgpu_ops.kernels.source import Text
from clgpu_ops.tensors.layout import Precision

MAGIC = b"clops compiled kernel "
VERSION = 2


@dataclass(frozen=True)
class BuiltKernel:
    program: Program
    signatures: list[Signature]
    device: dict[str, str]  # Its identity.
    precision: Precision
    preset: str | None
    emulated: bool = False  # Whether its half arithmetic is done in float.
    computes_in_half: bool = False
    notes: tuple[str, ...] = ()
    text: Text | None = None
    keyed_program: Program | None = None  # What stands for `program` in a tuning file, if that is not itself.

    def signature(self, name: str | None) -> Signature:
        names = [signature.name for signature in self.signatures]
        if name is None and len(names) > 1:
            raise InputError(
                f"the file has {len(names)} kernels. Choose one with {keyword('name')}: {', '.join(names)}."
            )
        if name is not None and name not in names and POCL_PREFIX + name in names:
            name = POCL_PREFIX + name
        if name is not None and name not in names:
            close = get_close_matches(name, names, 1) + names
            raise InputError(
                f"there is no kernel {name!r} under these macros. Choose from: {', '.join(dict.fromkeys(close))}."
            )
        return self.signatures[0 if name is None else names.index(name)]


def to_bytes(builds: Sequence[tuple[BuiltKernel, bytes]]) -> bytes:
    """The compiled file, given each build with the driver's binary."""
    facts = [
        {
            "device": built.device,
            "precision": built.precision,
            "preset": built.preset,
            "emulated": built.emulated,
            "computes_in_half": built.computes_in_half,
            "notes": built.notes,
            "kernels": [asdict(signature) for signature in built.signatures],
            "binary_bytes": len(binary),
        }
        for built, binary in builds
    ]
    body = json.dumps(facts).encode() + b"\n" + b"".join(binary for _, binary in builds)
    return b"%s%d\n%s\n%s" % (MAGIC, VERSION, hashlib.sha256(body).hexdigest().encode(), body)


def is_compiled(data: bytes) -> bool:
    """Whether `data` is such a file, even one with a damaged first line."""
    return data.startswith(MAGIC) or re.match(rb".{0,40}[0-9a-f]{64}\n\[?\{", data, re.S) is not None


def from_bytes(data: bytes, path: str) -> list[BuiltKernel]:
    """The builds in a compiled file: the default, and perhaps a float build after it."""
    found = re.match(MAGIC + rb"(\d{1,9})\n(\w+)\n", data)
    if found and int(found[1]) > VERSION:
        raise InputError(f"{path} has format version {int(found[1])}, and this clops reads {VERSION}. Upgrade clops.")
    body = data[found.end() :] if found else b""
    damaged = InputError(f"{path} is damaged: its checksum does not match. Run 'clops compile' again.")
    # Drivers crash on a binary that is not whole.
    if not found or found[2] != hashlib.sha256(body).hexdigest().encode():
        raise damaged
    line, _, binaries = body.partition(b"\n")
    stream = io.BytesIO(binaries)
    try:
        stored = json.loads(line)
        if int(found[1]) == 1:  # One build, in float if it computes in half.
            stored = [{**stored, "computes_in_half": stored["emulated"], "binary_bytes": len(binaries)}]
        if int(found[1]) and stored:
            return [_stored_build(facts, stream.read(facts.pop("binary_bytes"))) for facts in stored]
    except (ValueError, TypeError, LookupError, AttributeError):
        pass
    raise damaged


def _stored_build(facts: dict[str, Any], binary: bytes) -> BuiltKernel:
    signatures = [Signature.from_dict(each) for each in facts.pop("kernels")]
    return BuiltKernel(Program("binary", binary), signatures, **{**facts, "notes": tuple(facts["notes"])})
