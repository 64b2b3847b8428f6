"""TensorProto, safetensors and pictures, and how a file's kind is told."""

import gzip
import io
import os
import struct
import sys
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from helpers import ar, assert_same, cli
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from strategies import parses_or_refuses

from clgpu_ops import DeviceError, InputError
from clgpu_ops.cli.session import Session
from clgpu_ops.tensors.dtypes import BFLOAT16, numeric
from clgpu_ops.tensors.loading import load
from clgpu_ops.tensors.sources import parse_source

pytestmark = pytest.mark.usefixtures("folder")

X = ar(2, 3, 4)
RGBA = (ar(3, 5, 4) * 4).astype(np.uint8)
RGB, GREY = RGBA[..., :3], RGBA[..., 0]


def proto(array):
    return onnx.numpy_helper.from_array(array, "x").SerializeToString()


def model():
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "g", [], [])
    return onnx.helper.make_model(graph).SerializeToString()


def picture(pixels, format="PNG", **options):
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(
        out := io.BytesIO(), format, **options
    )
    return out.getvalue()


def png(width, height, depth, colour_type, rows):
    """For what Pillow does not write."""
    chunks = b"IHDR" + struct.pack(">IIBB3x", width, height, depth, colour_type), b"IDAT" + zlib.compress(rows), b"IEND"
    parts = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def cnpy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue().replace(b"'<f2'", b"'<?2'")


def read(name, data, keys=""):
    Path(name).write_bytes(data)
    return load(parse_source(name + keys))


FILES = {
    "x.pb": (proto(X), X),
    "x.safetensors": (safetensors.numpy.save({"a": X}), X),
    "x.png": (picture(RGB), RGB[None]),
    "x.jpg": (picture(np.full((3, 5), 80, np.uint8), "JPEG"), np.full((1, 3, 5, 1), 80, np.uint8)),
    "x.txt": (b"0.5 1\n2 3\n", np.array([[0.5, 1], [2, 3]])),
}


def piped(data, keys=""):
    reader, writer = os.pipe()
    os.write(writer, data), os.close(writer)
    try:
        return load(parse_source(f"/dev/fd/{reader}{keys}"))
    finally:
        os.close(reader)


@pytest.mark.parametrize("name", FILES)
def test_each_kind_under_its_suffix_under_another_and_from_a_pipe(name):
    data, expected = FILES[name]
    for loaded in (read(name, data), read("x.dat", data), piped(data)):
        assert_same(loaded.stored, expected)
        assert (loaded.remarks.notes, loaded.remarks.warnings) == ([], [])


@pytest.mark.parametrize("name", ["x.pb", "x.safetensors"])
@pytest.mark.parametrize("dtype", ["float16", "float64", "int64", "uint8", "bool", ml_dtypes.bfloat16])
def test_element_types(name, dtype):
    for x in (X.astype(dtype), np.ones((), dtype), np.ones((0, 2), dtype)):
        stored = read(name, proto(x) if name == "x.pb" else safetensors.numpy.save({"a": x})).stored
        assert stored.dtype == (BFLOAT16 if dtype is ml_dtypes.bfloat16 else dtype)
        assert_same(numeric(stored).astype(float), x.astype(float))


@pytest.mark.parametrize("type", ["FLOAT", "BFLOAT16", "FLOAT8E5M2", "INT4"])
def test_values_in_a_typed_field(type):
    tensor = onnx.helper.make_tensor("x", getattr(onnx.TensorProto, type), [3], [1, -2, 4])
    assert numeric(read("x.pb", tensor.SerializeToString()).stored).tolist() == [1, -2, 4]


def test_external_data_lies_beside_its_tensor_and_is_spared():
    tensor = onnx.numpy_helper.from_array(X)
    onnx.external_data_helper.set_external_data(tensor, "values.bin")
    tensor.ClearField("raw_data")
    os.mkdir("d")
    with pytest.raises(InputError, match=r"d/values\.bin, which is missing"):
        read("d/x.pb", data := tensor.SerializeToString())
    X.tofile("d/values.bin")
    assert_same(read("d/x.pb", data).stored, X)
    cli("pack", "d/x.pb", "-o", "d/values.bin").fails(2, "would replace the external data of d/x.pb")
    with pytest.raises(InputError, match="own path"):
        piped(data)
    X[0].tofile("d/values.bin")
    cli("info", "d/x.pb").fails(2, "truncated")


@pytest.mark.parametrize("save", [safetensors.numpy.save_file, lambda members, path: np.savez(path, **members)])
def test_an_archive_is_opened_once_for_all_its_members(save):
    save({"a": X, "b/c:0": X + 1}, "x.npz")
    session = Session()
    assert_same(session.load(parse_source("x.npz:key=a")), X)
    os.remove("x.npz")
    assert_same(session.load(parse_source("x.npz:key=b/c:0")), X + 1)


def palette(**options):
    image = Image.fromarray(np.uint8([[0, 1]]))
    image.putpalette([10, 20, 30, 40, 50, 60])
    return picture(image, **options)


@pytest.mark.parametrize(
    ("data", "pixels"),
    [
        (picture(RGBA), RGBA),
        (picture(GREY), RGBA[..., :1]),
        (picture(RGBA[..., :2]), RGBA[..., :2]),
        (picture(np.array([[True, False]])), [[[255], [0]]]),
        (png(2, 1, 4, 0, b"\0\xf1"), [[[255], [17]]]),
        (palette(), [[[10, 20, 30], [40, 50, 60]]]),
        (palette(transparency=1), [[[10, 20, 30, 255], [40, 50, 60, 0]]]),
    ],
    ids=["alpha", "grey", "grey and alpha", "one bit", "four bits", "palette", "palette and alpha"],
)
def test_pictures(data, pixels):
    loaded, batch = read("x.png", data), np.uint8([pixels])
    assert_same(loaded.array("nhwc"), batch)
    assert_same(loaded.array("nchw"), batch.transpose(0, 3, 1, 2))


def test_what_is_special_about_a_picture_is_said():
    deep = read("x.png", png(2, 1, 16, 0, b"\0\x01\x02\xff\xfe"))
    assert_same(deep.stored.ravel(), np.uint16([258, 65534]))
    assert "65535" in deep.remarks.notes[0]
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = read("x.jpg", picture(RGB, "JPEG", exif=exif))
    assert (turned.stored.shape, "not applied" in turned.remarks.notes[0]) == ((1, 3, 5, 3), True)
    inks = read("x.jpg", picture(Image.new("CMYK", (1, 1), (255, 0, 0, 0)), "JPEG"))
    assert (inks.stored.ravel().tolist(), "CMYK" in inks.remarks.notes[0]) == ([0, 255, 255], True)
    film = read("x.png", picture(RGB, save_all=True, append_images=[Image.fromarray(RGB + 1)]))
    assert_same(film.stored[0], RGB)
    assert "2 frames" in film.remarks.warnings[0]


def test_a_picture_too_large_for_the_host_is_not_decoded(monkeypatch):
    monkeypatch.setattr("clgpu_ops.tensors.host_memory.available_memory", lambda: 1 << 28)
    with pytest.raises(DeviceError, match="host memory"):
        read("x.png", png(10_000, 10_000, 8, 2, b""))


TWO = safetensors.numpy.save({"a": X, "b": X})
BAD = {
    "model": ("x.onnx", model(), "whole ONNX model"),
    "model named .pb": ("x.pb", model(), "whole ONNX model"),
    "cut proto": ("x.pb", proto(X)[:-5], "truncated"),
    "proto with no values": ("x.pb", proto(X)[:11], "truncated"),
    "other protobuf": ("x.pb", b"\n\x03abc", "not an ONNX TensorProto"),
    "strings": ("x.pb", proto(np.array(["a"], object)), "strings"),
    "complex": ("x.pb", proto(X.astype("c8")), "complex"),
    "rank 7": ("x.pb", proto(np.ones((1,) * 7)), "rank 7"),
    "two members": ("x.safetensors", TWO, "one of: a, b"),
    "no member": ("x.safetensors", safetensors.numpy.save({}), "no tensor"),
    "cut safetensors": ("x.safetensors", TWO[:-1], "truncated"),
    "float8": ("x.safetensors", safetensors.numpy.save({"a": X.astype(ml_dtypes.float8_e5m2)}), "F8_E5M2"),
    "cut PNG": ("x.png", picture(RGB)[:-20], "truncated"),
    "cut signature": ("x.png", picture(RGB)[:3], "truncated"),
    "bad checksum": ("x.png", picture(RGB)[:-16] + bytes(4) + picture(RGB)[-12:], "damaged"),
    "cut JPEG": ("x.jpg", picture(RGB, "JPEG")[:-10], "truncated"),
    "16-bit colour": ("x.png", png(1, 1, 16, 2, bytes(7)), "16-bit"),
    "16-bit grey and alpha": ("x.png", png(1, 1, 16, 4, bytes(5)), "16-bit"),
    "bomb": ("x.png", png(50_000, 50_000, 8, 2, b""), "pixels"),
    "BMP": ("x.bmp", picture(RGB, "BMP"), "Save it as PNG"),
    "gzip": ("x.txt.gz", gzip.compress(b"1 2"), "compressed"),
    "binary text": ("x.txt", X.tobytes(), "binary"),
    "cnpy": ("x.npy", cnpy(X.astype("f2")), "':dtype=float16'"),
}


@pytest.mark.parametrize("kind", BAD)
def test_bad_files_are_named_and_never_offered_as_raw_dumps(kind):
    name, data, words = BAD[kind]
    Path(name).write_bytes(data)
    assert "raw dump" not in cli("info", name).fails(2, name, words).err


@pytest.mark.parametrize(("name", "extra"), [("x.pb", "onnx"), ("x.safetensors", "safetensors")])
def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch, name, extra):
    Path(name).write_bytes(FILES[name][0])
    monkeypatch.setitem(sys.modules, extra, None)
    cli("info", name).fails(2, f"pip install 'clgpu-ops[{extra}]'")


def test_keys_must_agree_with_what_a_file_says():
    assert_same(read("x.pb", proto(X), ":shape=2x3x4:dtype=float32").stored, X)
    cli("info", "x.pb:shape=24").fails(2, "says that it is 2x3x4")
    Path("x.png").write_bytes(picture(RGB))
    cli("info", "x.png:shape=1x3x5x3").fails(2, "follows --order")


def test_cnpy_halves():
    x = X.astype("f2")
    assert_same(read("x.npy", cnpy(x), ":dtype=float16").stored, x)
    assert_same(read("x.npy", cnpy(x), ":dtype=bfloat16").stored.view("f2"), x)
    cli("info", "x.npy:dtype=float32").fails(2, "':dtype=float16'")


@pytest.mark.parametrize(
    ("name", "data", "keys", "dtype"),
    [
        *((name, data, ":dtype=uint8", "u1") for name, (data, _) in FILES.items()),
        ("x.txt", b"1 2 3\n", ":dtype=int8:shape=6", "i1"),
        ("x.txt", X.tobytes(), ":shape=24", "f4"),
        ("x.bin", b"12345678", ":dtype=uint8", "u1"),
        ("x.bin", b"1.0 2.0\n", ":shape=2", "f4"),
        ("x.bin", b"\x08\x01\x10\x01\x4a\x04\0\0\0\0", ":dtype=float16", "f2"),
    ],
)
def test_keys_that_account_for_every_byte_read_a_raw_dump_with_a_warning(name, data, keys, dtype):
    loaded = read(name, data, keys)
    assert_same(loaded.stored, np.frombuffer(data, dtype))
    assert "raw" in loaded.remarks.warnings[0]


@pytest.mark.parametrize("data", [b"\xff\xd8\xff\xe0\xff\xd8", b"dddd", bytes(8)])
def test_a_raw_dump_that_is_only_a_little_like_a_known_kind_gets_no_warning(data):
    assert read("x.bin", data, ":dtype=uint8").remarks.warnings == []


def test_keys_on_a_stream():
    assert_same(piped(b"1.0 2.0\n", ":shape=2:dtype=float32").stored, np.float32([1, 2]))
    assert_same(piped(b"12345678", ":shape=2").stored, np.frombuffer(b"12345678", "f4"))
    assert_same(piped(safetensors.numpy.save({"a": X, "b": -X}), ":key=b").stored, -X)


@settings(max_examples=100)
@given(st.sampled_from(list(FILES)), st.integers(0, 700), st.binary(max_size=3), st.integers(0, 3))
def test_any_damage_is_refused_or_read(name, place, patch, removed):
    data = bytearray(FILES[name][0])
    place %= len(data)
    data[place : place + removed] = patch
    with parses_or_refuses():
        assert numeric(read(name, data).stored).dtype.kind in "fiub"
