"""`packed` is named for texels in any shape and on either side, with a command that unpacks them."""

import re
import shlex
from itertools import product

import numpy as np
import pytest
from helpers import assert_same, cli, normal
from planting import ORDERS, cases, in_order, patterns, values

from clgpu_ops.tensors.layout import LAYOUTS
from clgpu_ops.tensors.packing import pack, unpack
from clgpu_ops.tensors.types import TensorType

CASES = cases((2, 5, 3, 7), (2, 3, 6, 5), (3, 6, 5), (2, 2, 1, 3, 5), (2, 8, 3, 5), (2, 35, 17, 19))


def advised(message, shape):
    """The type that the message's command unpacks."""
    format, given, order = re.search(r"--format (\S+) --shape ([\dx]+)(?: --order (\w+))?'", message).groups()
    assert given == "x".join(map(str, shape))
    return TensorType(shape, order or "nchw", format)


@CASES
def test_a_dump_in_any_shape_on_either_side(shape, order, dtype):
    e, padding = in_order(values(shape, dtype), order), {"float32": np.nan, "float16": 0, "uint8": 77}[dtype]
    for turn, format in enumerate(LAYOUTS):
        tensor = TensorType(e.shape, order, format)
        texels = pack(e, tensor, padding)
        if np.array_equal(texels.ravel(), e.ravel()):
            continue
        n, s, h, w = (tensor.extents[axis] for axis in "nshw")
        for dump_shape in [(-1,), (n * h, -1), texels.shape, (n, s, h, w, 4), (n, 4 * s, h, w)][turn % 3 :: 3]:
            dump = texels.reshape(dump_shape)
            is_actual = dump.ndim % 2
            message = patterns(*((dump, e) if is_actual else (e, dump)), order)["packed"]
            assert ("actual is expected packed" if is_actual else "expected is actual packed") in message
            assert_same(unpack(dump, advised(message, e.shape)), e)


@cases((2, 8, 3, 5), (2, 3, 7, 5), (3, 6, 5))
def test_equal_shapes(shape, order, dtype):
    e = values(shape, dtype)
    for format in LAYOUTS:
        tensor = TensorType(shape, order, format)
        texels = pack(e, tensor, 7)
        named = patterns(texels.ravel()[: e.size].reshape(shape), e, order, format=format)
        assert set(named) <= {"permuted", "packed"}
        assert f"actual is expected packed as {format}" in named["packed"]
        assert (f"of its {texels.size:,} values" in named["packed"]) == tensor.has_unused_lanes
        misread = unpack(np.pad(e.ravel(), (0, texels.size - e.size)), tensor)
        assert f"unpacked as if it were {format}" in patterns(misread, e, order, format=format)["packed"]


@pytest.mark.parametrize("shape", [(1, 6, 3, 5), (4, 3, 5), (2, 10), (10,), (1, 10, 1, 1)], ids=str)
@pytest.mark.parametrize("order", ORDERS)
def test_the_command_works_even_if_the_order_was_not_given(shape, order, folder):
    e = normal(*shape)
    np.save("e.npy", e), np.save("a.npy", pack(e, TensorType(shape, order, "hc4wn4")).ravel())
    message = cli("compare", "a.npy", "e.npy", "--json").json["patterns"][-1]["message"]
    cli(*shlex.split(re.search("'clops (.*)'", message)[1].replace("ACTUAL", "a.npy")), "-o", "u.npy").succeeds()
    assert_same(np.load("u.npy"), e)


def test_an_image_names_the_format_of_its_size():
    e = normal(1, 6, 3, 5)
    assert "packed as nhw-c4. " in patterns(pack(e, TensorType(e.shape, format="nhw-c4")), e)["packed"]
    e = normal(1, 8, 1, 1)
    assert "packed as nhc4w4" in patterns(pack(e, TensorType(e.shape)), e)["packed"]
    e = normal(1, 3, 4, 5)
    assert "more with the same bytes" in patterns(pack(e, TensorType(e.shape)).ravel(), e)["packed"]


@pytest.mark.parametrize(
    ("format", "mem", "shape"),
    [
        ("mnn", "image", (2, 10)),
        ("mnn", "buffer", (2, 6, 5)),
        ("tnn", "image", (2, 6, 3, 4, 5)),
        ("tflite", "image", (3, 6)),
    ],
)
def test_the_advice_unpacks_a_frameworks_dump(folder, format, mem, shape):
    x = normal(*shape)
    dump = pack(x, TensorType(shape, format=format, mem=mem)).ravel()
    np.save("ACTUAL.npy", dump)
    command = re.search("'clops (.*)'", patterns(dump, x)["packed"])[1]
    cli(*command.replace("ACTUAL", "ACTUAL.npy").split(), "-o", "x.npy").succeeds()
    np.testing.assert_array_equal(np.load("x.npy"), x)


@pytest.mark.parametrize("format", ["mnn-filter", "paddle-nblock", "paddle-nblock-g2", "paddle-n2block", "tvm-weight"])
def test_a_filter(format):
    w = normal(6, 5, 3, 2)
    assert f"packed as {format}" in patterns(w, pack(w, TensorType(w.shape, format=format)), format=format)["packed"]


def test_unused_lanes_kept_as_channels():
    padded = normal(2, 8, 3, 7)
    assert "padded to whole texels, from 5 to 8" in patterns(padded, padded[:, :5])["packed"]
    assert patterns(padded, padded[:, :4]) == patterns(normal(2, 8, 3, 8), normal(2, 8, 3, 8)[..., :7]) == {}


def test_near_misses():
    e = normal(2, 8, 3, 5)
    assert patterns(e.ravel(), e) == patterns(np.moveaxis(e, 1, 3).ravel(), np.moveaxis(e, 1, 3), "nhwc") == {}
    assert list(patterns(np.moveaxis(e, 1, 3), e)) == ["permuted"]
    e = normal(2, 5, 3, 7)
    spoiled = pack(e, TensorType(e.shape))
    spoiled[3, 4, 0] += 1e-3
    assert patterns(spoiled, e) == patterns(normal(336, seed=1), e) == {}
    assert patterns(np.ones(336), np.ones(e.shape)) == patterns(np.ones(0), e) == patterns(np.ones(4), 1.0) == {}


def test_a_filters_image_is_named_with_or_without_its_format():
    w = normal(8, 6, 3, 3)
    image = pack(w, TensorType(w.shape, format="mnn-filter"))
    assert "packed as mnn-filter" in patterns(image, w)["packed"]
    assert "packed as mnn-filter" in patterns(image, w, format="mnn-filter")["packed"]


@pytest.mark.parametrize(
    ("packed", "read", "shape"),
    [
        ("mnn-buffer-filter", "mnn-filter", (8, 8, 3, 3)),
        ("mace-weight-width", "paddle-n2block", (8, 8, 3, 3)),
        ("mnn", "nhc4w4", (4, 8, 4)),
        ("tnn", "mnn", (2, 8, 3, 2, 5)),
    ],
)
def test_wrong_format_names_only_pairs_that_give_actual(packed, read, shape):
    def misread(packed, read):
        one, other = (
            TensorType(shape, format=name.split()[0], mem=name.split()[-1] if " " in name else "image")
            for name in (packed, read)
        )
        return unpack(pack(e, one).ravel(), other)

    e = normal(*shape)
    message = patterns(misread(packed, read), e, format=read)["wrong-format"]
    ways = re.findall("packed as (.*?) and read as (.*?)[;.]", message)
    pairs = [pair for way in ways for pair in product(*(names.split(" or ") for names in way))]
    assert (packed, read) in pairs
    for pair in pairs:
        assert_same(misread(*pair), misread(packed, read))
