"""`channel-order` gives the order of channels that have only moved."""

import numpy as np
import pytest
from helpers import cli, full, normal
from planting import cases, in_order, patterns, values


def only_order(*args, **options):
    ((kind, message),) = patterns(*args, **options).items()
    assert kind == "channel-order"
    return message


@cases((6, 7), (1, 5, 5), (1, 9, 8), (2, 3, 4, 5), (2, 2, 2), (1, 30, 40))
def test_pictures(shape, order, dtype):
    for sources, words in [
        ([2, 1, 0], "2,1,0, as BGR for RGB."),
        ([1, 2, 0], "GBR for RGB."),
        ([2, 1, 0, 3], "BGRA for RGBA."),
        ([3, 0, 1, 2], "ARGB for RGBA."),
    ]:
        e = values((*shape[:-2], len(sources), *shape[-2:]), dtype)
        assert words in only_order(in_order(e[..., sources, :, :], order), in_order(e, order), order)


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [
        ((2, 24, 3, 5), "nhwc", "float32"),
        ((1, 1000, 1, 1), "nchw", "float16"),
        ((1, 2048, 2, 3), "nhwc", "float16"),
        full((1, 4096, 3, 3), "nchw", "float32"),
    ],
    ids=str,
)
def test_many_channels_with_noise_and_dead_ones(shape, order, dtype):
    count, channels = shape[1], np.arange(shape[1])
    e = normal(*shape)
    e[:, 5::7] = 0
    noise = np.random.default_rng(1).uniform(-0.5, 0.5, shape) * (1e-5 if dtype == "float32" else 1e-3)
    for sources, words in [
        (channels[::-1], "reversed"),
        (channels ^ 3, "the lanes of each block are reversed"),
        (channels.reshape(4, -1).T.ravel(), "a channel shuffle with 4 groups"),
        (np.random.default_rng(0).permutation(count), "expected's"),
    ]:
        a = (e[:, sources] + noise).astype(dtype)
        assert words in only_order(in_order(a, order), in_order(e, order), order)


def test_the_order_is_given():
    e = normal(2, 9, 4, 5)
    assert "channels 4,1,2,8,0,5,3,7,6." in only_order(e[:, [4, 1, 2, 8, 0, 5, 3, 7, 6]], e)
    e = normal(1, 600, 30, 20)
    e[0, 8, 0, :3] = np.nan, np.inf, 1e30
    a = e.copy()
    a[:, [8, 77, 500]] = e[:, [500, 8, 77]]
    assert "actual's channels 8,77,500 are expected's 500,8,77." in only_order(a, e)


def test_a_swizzle_that_brings_in_unused_lanes():
    e = normal(2, 6, 4, 5)
    assert ".wzyx" in only_order(np.pad(e, [(0, 0), (0, 2), (0, 0), (0, 0)])[:, np.arange(6) ^ 3], e)


@pytest.mark.parametrize("shape", [(9, 8, 3), (1, 9, 8, 3), (2, 9, 8, 3)], ids=str)
def test_a_picture_whose_order_was_not_given(shape, folder):
    e = values(shape, "uint8")
    np.save("a.npy", e[..., ::-1]), np.save("e.npy", e)
    border, pattern = cli("compare", "a.npy", "e.npy", "--json").json["patterns"]
    assert (border["kind"], pattern["kind"]) == ("border", "channel-order")
    assert "if the last axis holds the channels (--order nhwc)" in pattern["message"]
    assert "BGR for RGB" in pattern["message"]


def test_columns_are_not_channels():
    e = normal(2, 5, 6, 7)
    assert patterns(e[..., ::-1], e) == {}
    e = normal(2, 5, 6, 4)
    assert list(patterns(np.roll(e, 1, -1), e)) == ["shifted"]
    assert list(patterns(np.roll(e[0], 1, -1), e[0])) == ["shifted", "channel-order"]


def test_near_misses():
    e = normal(2, 8, 5, 6)
    spoiled = e[:, ::-1].copy()
    spoiled[1, 2, 3, 4] += 1e-3
    for a in (spoiled, e[:, [0, 0, 2, 3, 4, 5, 7, 6]], np.sort(e, 1), np.stack([e[0, ::-1], e[1]])):
        assert "channel-order" not in patterns(a, e)
    # Once sorted, any two long vectors of one distribution are close.
    a, e = np.random.default_rng(0).random((2, 1, 4096, 1, 1))
    assert patterns(a, e, atol=0.05) == {}


@pytest.mark.parametrize("shape", [(1, 3, 6, 7), (2, 3, 9, 5), (3, 8, 8)], ids=str)
def test_bgr_in_the_other_axis_order(shape):
    e = normal(*shape)
    bgr = np.moveaxis(e, -3, -1)[..., ::-1]
    for actual, expected in [(bgr, e), (bgr.reshape(shape), e), (e, bgr)]:
        assert list(patterns(actual, expected)) == ["permuted", "channel-order"]
    assert list(patterns(np.moveaxis(e, -3, -1), e)) == ["permuted"]
    assert not patterns(bgr + 1, e)
