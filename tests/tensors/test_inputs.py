"""Files as people save them."""

import io
import pickle
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ar, assert_same, cli, normal
from hypothesis import given, settings
from hypothesis import strategies as st

from clgpu_ops import InputError
from clgpu_ops.tensors.npy import parse_npy
from clgpu_ops.tensors.sources import Source, parse_source

pytestmark = pytest.mark.usefixtures("folder")

X = ar(2, 5, 3, 7)


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def with_header(header, data=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header) + 1) + header.encode() + b"\n" + data


def npz(save=np.savez, **members):
    stream = io.BytesIO()
    save(stream, **members)
    return stream.getvalue()


def zipped(**members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


def bfloat16(x):
    return (x.view(np.uint32) >> 16).astype("<u2").view("V2")


def doubled(data, keys="", *options):
    Path("x.dat").write_bytes(data)
    return cli("scale", "x.dat" + keys, "--scale", 2, "-o", "y.npy", "--json", *options)


SAME = {
    "version 1": (npy(X, (1, 0)), ""),
    "version 2": (npy(X, (2, 0)), ""),
    "version 3": (npy(X, (3, 0)), ""),
    "fortran": (npy(np.asfortranarray(X)), ""),
    "big-endian": (npy(X.astype(">f4")), ""),
    "python 2": (with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 5L, 3L, 7L), }", X.tobytes()), ""),
    "npz": (npz(a=X), ""),
    "npz member": (npz(np.savez_compressed, a=X + 1, b=X), ":key=b"),
    "raw": (X.tobytes(), ":dtype=float32:shape=2x5x3x7"),
    "raw big-endian": (X.astype(">f4").tobytes(), ":shape=2,5,3,7:dtype=>f4"),
    "keys that agree with the header": (npy(X), ":shape=2x5x3x7:dtype=float32"),
}


@pytest.mark.parametrize("kind", SAME)
def test_the_same_answer_however_it_was_saved(kind):
    assert doubled(*SAME[kind]).succeeds().err == ""
    assert_same(np.load("y.npy"), X * 2)


@pytest.mark.parametrize("dtype", ["float64", ">f8", "int64", "uint8", ">i2", "bool", "longdouble"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_other_types_are_converted_with_a_note(dtype, order):
    x = X.astype(dtype, order=order)
    outcome = doubled(npy(x)).succeeds()
    assert_same(np.load("y.npy"), x.astype(np.float32) * 2)
    assert x.dtype.name in outcome.json["notes"][0] in outcome.err
    assert outcome.json["warnings"] == []


@pytest.mark.parametrize(
    ("data", "keys"),
    [
        (npy(bfloat16(X)), ""),
        (npy(np.asfortranarray(bfloat16(X))), ""),
        (bfloat16(X).tobytes(), ":dtype=bfloat16:shape=2x5x3x7"),
    ],
    ids=["npy", "fortran", "raw"],
)
def test_bfloat16(data, keys):
    assert "bfloat16" in doubled(data, keys).succeeds().err
    assert_same(np.load("y.npy"), X * 2)


def test_a_float16_file_sets_the_precision():
    assert doubled(npy(X.astype(">f2"))).json["precision"] == "fp16"
    assert_same(np.load("y.npy"), (X * 2).astype(np.float16))
    doubled(npy(X.astype("f2")), "", "--precision", "fp32").succeeds()
    assert_same(np.load("y.npy"), X * 2)


def test_float64_is_rounded_to_fp16_once():
    doubled(npy(np.array(1 + 2**-11 + 2**-40)), "", "--precision", "fp16").succeeds()
    assert_same(np.load("y.npy"), np.float16(2 + 2**-9))


@pytest.mark.parametrize(
    ("x", "precision", "words"),
    [
        (np.array([2**24, 2**24 + 1]), "fp32", "1 integer changed"),
        (np.array([2**60, 2**60 + 1, 2**63 - 1]), "fp32", "2 integers changed"),
        (np.int16([2048, 2049]), "fp16", "1 integer changed"),
        (np.array([1e39, np.inf, np.nan]), "fp32", "1 finite value became infinite"),
        (np.float32([65519, -65520, np.inf, np.nan]), "fp16", "1 finite value became infinite"),
        (np.int32([70000]), "fp16", "1 finite value became infinite"),
    ],
)
def test_a_changed_value_is_a_warning(x, precision, words):
    outcome = doubled(npy(x), "", "--precision", precision).succeeds()
    (warning,) = outcome.json["warnings"]
    assert words in warning in outcome.err


def test_trailing_bytes_are_a_warning():
    assert "5 trailing bytes" in doubled(npy(X) + b"hello").succeeds().json["warnings"][0]
    assert_same(np.load("y.npy"), X * 2)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


HEADER = "{'descr': '<f4', 'fortran_order': False, 'shape': %s}"
BAD = {
    "zero bytes": (b"", "", "0 bytes"),
    "cut in the magic": (npy(X)[:3], "", "truncated"),
    "cut in the header": (npy(X)[:40], "", "truncated"),
    "cut in the data": (npy(X)[:-1], "", "840 bytes, and it holds 839"),
    "huge claim": (with_header(HEADER % "(99999999999, 99999999999)"), "", "header claims"),
    "negative size": (with_header(HEADER % "(-1,)", bytes(8)), "", "negative"),
    "garbled header": (with_header("{'descr': ((("), "", "damaged"),
    "future version": (b"\x93NUMPY\x09\x00" + bytes(99), "", "version 9.0"),
    "complex": (npy(X.astype("c8")), "", "complex"),
    "strings": (npy(np.array(["a"])), "", "strings"),
    "objects": (npy(np.array([Trap()])), "", "objects"),
    "objects in an npz": (npz(a=np.array([Trap()])), "", "objects"),
    "records": (npy(np.zeros(2, [("a", "f2")])), "", "records"),
    "pickle": (pickle.dumps(Trap()), "", "not a .npy"),
    "rank 7": (npy(np.zeros((1,) * 7)), "", "rank 7"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "", "Git LFS"),
    "lfs for a raw dump": (b"version https://git-lfs.", ":dtype=float32", "Git LFS"),
    "several members": (npz(a=X, b=X), "", "one of: a, b"),
    "no such member": (npz(a=X), ":key=z", "no member 'z'"),
    "cut npz": (npz(a=X)[:-30], "", "damaged .npz"),
    "other zip": (zipped(readme="hello"), "", "no .npy member"),
    "key of a npy": (npy(X), ":key=a", "not an .npz"),
    "undescribed raw": (X.tobytes(), "", "dtype=float32:shape="),
    "raw of another size": (X.tobytes(), ":dtype=float16:shape=2x5x3x7", "840 bytes"),
    "unknown dtype": (X.tobytes(), ":dtype=banana", "banana"),
    "keys against the header": (npy(X), ":shape=210", "2x5x3x7"),
    "unknown key": (npy(X), ":member=a", "known keys"),
}


@pytest.mark.parametrize("kind", BAD)
def test_bad_files_are_named(kind):
    data, keys, words = BAD[kind]
    outcome = doubled(data, keys).fails(2, words)
    assert outcome.json["error"]["code"] == 2
    assert "allow_pickle" not in outcome.err
    assert [path.name for path in Path().iterdir()] == ["x.dat"]


def test_missing_file_and_folder():
    cli("scale", "nowhere.npy").fails(2, "nowhere.npy", "no such file")
    cli("scale", ".", "--no-output").fails(2, "directory")


@settings(max_examples=500)
@given(st.integers(0, 127), st.binary(min_size=1, max_size=3))
def test_any_damage_to_a_header_is_an_input_error_or_harmless(position, patch):
    data = bytearray(npy(X))
    data[position : position + len(patch)] = patch
    try:
        array = parse_npy(memoryview(data), "x", [])
    except InputError:
        return
    assert array.nbytes <= len(data)


@pytest.mark.parametrize("name", ["my tensor é [bold]x[0].npy", "a:b.npy", "x:seed=1", "-x.npy", "plain"])
def test_names_stay_names(name):
    Path(name).write_bytes(npy(X))
    outcome = cli("scale", "--", name).succeeds()
    written = name.removesuffix(".npy") + ".scale.npy"
    assert_same(np.load(written), X)
    assert written in outcome.out


def test_only_known_keys_are_split_off():
    assert parse_source(r"C:\x.npy") == Source(r"C:\x.npy")
    assert parse_source(r"C:\a:b=1.npz:key=conv:0") == Source(r"C:\a:b=1.npz", key="conv:0")


def test_random_values_are_seeded():
    for source, seed in [("random:2x5x3", 0), ("random:2,5,3:seed=7", 7)]:
        cli("scale", source, "-o", "y.npy").succeeds()
        assert_same(np.load("y.npy"), normal(2, 5, 3, seed=seed))


def test_a_large_file_may_be_its_own_output():
    x = normal(1, 8, 768, 768)
    np.save("x.npy", x)
    cli("scale", "x.npy", "--scale", 2, "-o", "x.npy").succeeds()
    assert_same(np.load("x.npy"), x * 2)
