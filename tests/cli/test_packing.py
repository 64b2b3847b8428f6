"""`pack`, `unpack` and `info`."""

from pathlib import Path

import numpy as np
import pytest
from helpers import ar, assert_same, cli

pytestmark = pytest.mark.usefixtures("folder")

# For a 2x5x3x7 tensor, or a 6x5x3x2 filter: the image's size, and each element's x and y.
TENSOR, FILTER = (2, 5, 3, 7), (6, 5, 3, 2)
FORMULAS = {
    "nhc4w4": (TENSOR, (14, 6), lambda n, c, h, w: (c // 4 * 7 + w, n * 3 + h)),
    "nhwc4": (TENSOR, (14, 6), lambda n, c, h, w: (w * 2 + c // 4, n * 3 + h)),
    "nc4hw4": (TENSOR, (7, 12), lambda n, c, h, w: (w, (n * 2 + c // 4) * 3 + h)),
    "hc4wn4": (TENSOR, (14, 6), lambda n, c, h, w: (w * 2 + n, h * 2 + c // 4)),
    "nhw-c4": (TENSOR, (2, 42), lambda n, c, h, w: (c // 4, (n * 3 + h) * 7 + w)),
    "mnn-filter": (FILTER, (5, 12), lambda o, i, h, w: (i, (o // 4 * 3 + h) * 2 + w)),
    "paddle-nblock": (FILTER, (8, 12), lambda o, i, h, w: (i, (o // 4 * 3 + h) * 2 + w)),
    "paddle-nwblock": (FILTER, (4, 15), lambda o, i, h, w: (o // 4 * 2 + w, i * 3 + h)),
    "tvm-weight": (FILTER, (30, 2), lambda o, i, h, w: ((i * 3 + h) * 2 + w, o // 4)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_each_format_follows_its_formula(name):
    shape, (width, height), formula = FORMULAS[name]
    x, expected = ar(*shape) + 1, np.zeros((height, width, 4), np.float32)
    for index in np.ndindex(shape):
        column, row = formula(*index)
        expected[row, column, index[shape == TENSOR] % 4] = x[index]
    np.save("x.npy", x)
    cli("pack", "x.npy", "--format", name, "-o", "img.npy").succeeds()
    assert_same(np.load("img.npy"), expected)
    assert cli("unpack", "img.npy", "--format", name, "--shape", "x".join(map(str, shape))).succeeds().err == ""
    assert_same(np.load("img.unpack.npy"), x)


@pytest.mark.parametrize("shape", [(), (7,), (5, 3, 7), (2, 3, 2, 5, 3, 7), (2, 0, 3)], ids=str)
def test_round_trip_at_other_ranks(shape):
    np.save("x.npy", np.asarray(ar(*shape), order="F"))
    cli("pack", "x.npy", "--order", "nhwc", "--precision", "fp16").succeeds()
    cli("unpack", "x.pack.npy", "--order", "nhwc", "--shape", str(shape), "-o", "y.npy").succeeds()
    assert_same(np.load("y.npy"), ar(*shape).astype(np.float16))


@pytest.fixture
def texels():
    np.save("x.npy", ar(*TENSOR).astype(np.float16))
    cli("pack", "x.npy", "-o", "img.npy").succeeds()
    return np.load("img.npy")


@pytest.mark.parametrize("cut", [0, 16])
def test_a_dump_with_padded_rows(texels, cut):
    padded = np.pad(texels, [(0, 0), (0, 2), (0, 0)], constant_values=np.nan).tobytes()
    Path("dump.bin").write_bytes(padded[: len(padded) - cut])
    args = "unpack", "dump.bin:dtype=float16", "--shape", "2x5x3x7", "-o", "y.npy"
    assert cli(*args, "--row-pitch", 128).succeeds().err == ""
    assert_same(np.load("y.npy"), np.load("x.npy"))
    cli(*args).fails(2, "Check --shape" if cut else "--row-pitch 128")
    cli(*args, "--row-pitch", 64).fails(2, "112 bytes")
    cli(*args, "--row-pitch", 256).fails(2, "1,536 bytes")


def test_dirty_lanes_and_wrong_formats(texels):
    texels[0, -1, 2:] = np.nan, 3
    np.save("img.npy", texels)
    assert "2 unused lanes" in cli("unpack", "img.npy", "--shape", "2x5x3x7", "--json").json["warnings"][0]
    cli("unpack", "img.npy", "--shape", "2x5x3x7", "--format", "nc4hw4").fails(2, "14x6", "7x12", "fits nhc4w4")
    cli("pack", "random:3x3", "--format", "mnn-filter").fails(2, "O, I, KH, KW")
    cli("pack", "x.npy", "--format", "plain").fails(2, "tvm-weight")


def test_info():
    x = ar(*TENSOR)
    x.flat[:5] = np.nan, np.inf, -np.inf, -70000, 1e-9
    np.save("x.npy", x)
    facts = cli("info", "x.npy", "--max-image", "12x64", "--json").succeeds().json
    assert [facts[key] for key in ("shape", "dtype", "min", "max", "nan", "inf")] == [
        [*TENSOR],
        "float32",
        -7e4,
        209,
        1,
        2,
    ]
    assert [facts[key] for key in ("fits_fp16", "fp16_overflows", "fp16_underflows")] == [False, 1, 1]
    first = {"format": "nhc4w4", "image": [14, 6], "padding": 0.375, "work_size": [2, 7, 6], "fits": False}
    assert facts["formats"][0] == first
    assert [each["format"] for each in facts["formats"] if each["fits"]] == ["nc4hw4", "nhw-c4", "c4nhw4"]
    assert cli("info", "x.npy", "--max-image", "12x64").out.count("does not fit 12x64") == 4


@pytest.mark.parametrize(
    "x", [np.zeros((0, 3)), np.float16(np.nan), np.array([True]), np.uint64([2**64 - 1])], ids=repr
)
def test_info_on_odd_tensors(x):
    np.save("x.npy", x)
    assert cli("info", "x.npy", "--json").succeeds().json["shape"] == list(x.shape)
    assert x.dtype.name in cli("info", "x.npy").succeeds().out
