"""`half-texel` is named for what a linear sampler gives at whole coordinates."""

from itertools import cycle

import numpy as np
import pytest
from helpers import AT, IMAGES, ar, kernel, normal
from planting import cases, in_order, patterns, sampled, values

from clgpu_ops.tensors.layout import LAYOUTS

EDGES = {"constant": "CLK_ADDRESS_CLAMP gives", "edge": "CLK_ADDRESS_CLAMP_TO_EDGE gives"}


@cases((2, 5, 3, 7), (2, 2, 8, 3, 4), (3, 8, 6), (1, 6, 4, 5), (2, 9, 30, 21))
def test_every_format_and_edge(shape, order, dtype):
    e = in_order(values(shape, dtype), order)
    for format, edge in zip(LAYOUTS, cycle(sorted(EDGES, reverse=order == "nhwc"))):
        ((kind, message),) = patterns(sampled(e, order, format, edge), e, order, format=format).items()
        assert kind == "half-texel"
        assert f"(x - 1, y - 1) to (x, y) of the {format} image" in message
        assert EDGES[edge] in message


def test_other_blends():
    e = normal(2, 6, 5, 7)
    in_planes = np.pad(e, [(0, 0), (0, 0), (1, 0), (1, 0)], "edge")
    in_planes = (
        in_planes[..., 1:, 1:] + in_planes[..., :-1, 1:] + in_planes[..., 1:, :-1] + in_planes[..., :-1, :-1]
    ) / 4
    for a, words in [
        (sampled(e, up=0), "at x - 1 and x of the nhc4w4 image"),
        (sampled(e, left=0, edge="edge"), "at y - 1 and y of the nhc4w4 image"),
        (sampled(e, format="hc4wn4"), "the hc4wn4 image"),
        (sampled(e, "nhwc"), "order='nhwc'"),
        (in_planes, "its H x W plane"),
        (sampled(e - 3) + 3, "away from the edges"),
        (sampled(e.astype(np.float16), up=127 / 256, left=129 / 256).astype(np.float32), "CLK_ADDRESS_CLAMP gives"),
    ]:
        assert words in patterns(a, e)["half-texel"]


def test_huge_values():
    e = normal(2, 6, 5, 7).astype(float) * 1e300
    assert list(patterns(sampled(e), e)) == ["half-texel"]


def test_nan_spreads_to_its_neighbours_only():
    e = normal(2, 6, 5, 7)
    e[0, 1, 2, 3] = np.nan
    a = sampled(e)
    assert list(patterns(a, e)) == ["half-texel"]
    a[1, 1, 2, 3] = np.nan
    assert patterns(a, e) == {}


@pytest.mark.parametrize(("shape", "edge"), [((1, 1, 6, 8), "edge"), ((2, 5, 6, 8), "constant"), ((3, 40, 50), "edge")])
def test_a_ramp(shape, edge):
    e = ar(*shape)
    assert list(patterns(sampled(e, edge=edge), e)) == ["half-texel"]
    # Inside the image, these offsets are just what the blends give.
    for offset in (0.5, shape[-1] / 2, shape[-1] / 2 + 0.5):
        assert "half-texel" not in patterns(e - offset, e, atol=0.1)
    assert "half-texel" not in patterns(np.roll(e, 1, -1), e)


def test_a_smooth_picture():
    y, x = np.mgrid[:60, :80]
    e = np.stack([128 + 120 * np.sin(x / 9 + c) * np.cos(y / 7) for c in range(3)]).astype(np.uint8)
    assert list(patterns(sampled(e, edge="edge"), e)) == ["half-texel"]


def test_near_misses():
    e = normal(2, 6, 5, 7)
    assert patterns(sampled(e, up=0.25, left=0.25), e) == patterns(sampled(sampled(e)), e) == {}
    row = normal(1, 4, 1, 9)
    assert list(patterns(row / 2, row)) == ["affine"]
    assert patterns(1000 + normal(2, 6, 5, 7, seed=1) / 10, 1000 + e / 10) == {}


def test_a_real_sampler(folder):
    np.save("x.npy", normal(2, 6, 5, 7))
    source = f"""__kernel void k({IMAGES}, sampler_t s, float centre) {{
        {AT} write_imagef(y, at, read_imagef(x, s, convert_float2(at) + centre)); }}"""
    args = "--in x=x.npy --out y --global 14,10 --expect x.npy --json --arg s=linear,"
    kernel(source, args + "clamp --arg centre=0.5 --atol 0.02").succeeds()
    for mode, words in zip(["clamp", "clamp_to_edge"], EDGES.values(), strict=True):
        (check,) = (each for each in kernel(source, f"{args}{mode} --arg centre=0").json["checks"] if not each["ok"])
        (pattern,) = check["patterns"]
        assert (pattern["kind"], words in pattern["message"]) == ("half-texel", True)
