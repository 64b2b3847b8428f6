"""Tells what kind of file an input is: by how it starts, and where that says nothing, by its suffix."""

import re
from enum import Enum

from clgpu_ops.tensors.file_bytes import FileBytes
from clgpu_ops.tensors.npy import MAGIC

TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
RAW_SUFFIXES = (".bin", ".raw")
ARCHIVE_SUFFIXES = (".npz", ".safetensors")
# Of the files that clops reads with no description.
TENSOR_SUFFIXES = (".npy", *ARCHIVE_SUFFIXES, *TEXT_SUFFIXES, ".pb", ".png", ".jpg", ".jpeg")


class Kind(Enum):
    """The values are for messages."""

    RANDOM = "random values"
    RAW = "a raw dump"
    NPY = "a .npy file"
    NPZ = "an .npz archive"
    SAFETENSORS = "a safetensors file"
    PICTURE = "a picture"
    TENSOR_PROTO = "an ONNX TensorProto"
    TEXT = "text"
    # These hold no tensor that clops reads. They are told apart so as not to be taken for raw dumps.
    LFS_POINTER = "a Git LFS pointer"
    ONNX_MODEL = "a whole ONNX model"
    OTHER_MODEL = "a TFLite, GGUF or HDF5 file"
    OTHER_PICTURE = "a GIF, BMP, PPM, TIFF or WebP picture"
    COMPRESSED = "a compressed file"
    PICKLE = "a Python pickle"
    WIDE_TEXT = "text in UTF-16 or UTF-32"


_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_SIGNATURES = {
    Kind.NPY: re.escape(MAGIC),
    Kind.NPZ: rb"PK\x03\x04|PK\x05\x06",
    Kind.LFS_POINTER: rb"version https://git-lfs",
    Kind.SAFETENSORS: rb'.{4}\0{4}\{\s*["}]',
    # A JPEG's own three bytes could be a raw dump's first pixel, so the first segment is matched too.
    Kind.PICTURE: rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff(?:[\xe0-\xef\xfe]..[A-Za-z]{3}|\xdb\0[\x43\x84])",
}
_SUFFIXES = {
    ".safetensors": Kind.SAFETENSORS,
    ".pb": Kind.TENSOR_PROTO,
    ".onnx": Kind.ONNX_MODEL,
    **dict.fromkeys((".png", ".jpg", ".jpeg"), Kind.PICTURE),
}
# How files of these kinds start. A raw dump may start so by chance.
_LOOKS = {
    # The dimensions, singly or packed, then the element type, then the tag of the values or the name.
    Kind.TENSOR_PROTO: rb"(?:(?:\x08%b)*|\n[\x01-\x3c].{1,60}?)\x10[\x01-\x1f][\x22\x2a\x32\x3a\x42\x4a\x52\x5a\x6a]"
    % _VARINT,
    # The IR version, then the tag of the producer or the graph.
    Kind.ONNX_MODEL: rb"\x08[\x01-\x1f](?:[\x12\x1a\x22][\0-\x7f][\0 -~]|\x3a%b[\n\x12])" % _VARINT,
    Kind.OTHER_MODEL: rb".{4}TFL3|GGUF|\x89HDF\r\n",
    Kind.OTHER_PICTURE: rb"GIF8[79]a|BM.{4}\0{4}|II\*\0|MM\0\*|RIFF.{4}WEBP|P[56]\s+(?:#|\d+\s)",
    Kind.COMPRESSED: rb"\x1f\x8b\x08|\xfd7zXZ\0|\x28\xb5\x2f\xfd|BZh[1-9]1AY",
    Kind.PICKLE: rb"\x80(?:[\x04\x05]\x95.{4}\0{4}|[\x02\x03]c[a-z_]{4})",
    Kind.WIDE_TEXT: rb"(?:\xff\xfe|\0{0,2}\xfe\xff)(?:\0{0,3}[\t\n\r -~]\0{0,3}){2}",
}
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19\x1b-\x1f\x7f]")
_LINE_OF_NUMBERS = re.compile(r"(?:^|\r)[-+.,;\[ \t]*[0-9][-+.,;\]0-9eE \t]*[\r\n]", re.MULTILINE)


def identify(file: FileBytes) -> Kind:
    """What `file` is, if no keys describe it as a raw dump."""
    kind = by_signature(file) or _first_match(_LOOKS, file.head) or _SUFFIXES.get(file.suffix)
    return kind or (Kind.TEXT if _is_text(file.head) else Kind.RAW)


def by_signature(file: FileBytes) -> Kind | None:
    return _first_match(_SIGNATURES, file.head)


def has_header(file: FileBytes) -> bool:
    """Whether `file` surely states its own shape and type: it has a signature, or is a TensorProto named as one."""
    return bool(by_signature(file)) or (file.suffix == ".pb" and _first_match(_LOOKS, file.head) is Kind.TENSOR_PROTO)


def is_surely_text(file: FileBytes) -> bool:
    """Whether text is meant as text. If the suffix does not say, it must have a whole line of numbers."""
    if file.suffix in (*TEXT_SUFFIXES, *RAW_SUFFIXES):
        return file.suffix in TEXT_SUFFIXES
    return bool(_LINE_OF_NUMBERS.search(decode(file.head)))


def decode(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace")


def _first_match(patterns: dict[Kind, bytes], head: bytes) -> Kind | None:
    return next((kind for kind, pattern in patterns.items() if re.match(pattern, head, re.DOTALL)), None)


def _is_text(head: bytes) -> bool:
    text = decode(head)
    is_mostly_ascii = len(text.encode("ascii", "ignore")) >= 0.9 * len(text)
    return bool(head) and not _CONTROL.search(text) and (is_mostly_ascii or bool(_LINE_OF_NUMBERS.search(text + "\n")))
