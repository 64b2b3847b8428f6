"""The tiled kernels for convolutions and matrix products, which a CPU would not choose by itself."""

import numpy as np
import pytest
from cases import as_on_a_gpu, force_tile, verified
from helpers import assert_same, full, normal
from hypothesis import given, settings
from hypothesis import strategies as st

import clgpu_ops as c
from clgpu_ops.ops.product_tiles import TILES, Work, choose

STAGED = next(tile for tile in TILES if tile.kernel == "gemm" and tile.size.slices > 1)
DIRECT = next(tile for tile in TILES if tile.kernel == "gemv" and tile.size.pixels > 2)
BOTH = pytest.mark.parametrize("tile", [STAGED, full(DIRECT)], ids=["gemm", "gemv"])


def kernels(result):
    return [each["variant"].split()[0] for each in result.report.launches]


@pytest.mark.parametrize("tile", [each if each in (STAGED, DIRECT) else full(each) for each in TILES], ids=str)
def test_each_tile_on_a_product_that_spans_many(runner, monkeypatch, tile):
    force_tile(monkeypatch, tile)
    conv = c.Conv2d(pads=(1, 1, 1, 1), activation="relu")
    assert kernels(verified(runner, conv, [(4, 121, 5, 7), (135, 121, 3, 3), (135,)])) == [tile.kernel]


@pytest.mark.parametrize("tile", TILES, ids=str)
def test_each_tile_keeps_to_a_phones_limits(tile):
    columns, rows, slices, pixels, blocks, depth = tile.size
    staged = depth * (columns * pixels + 4 * rows * blocks) * (tile.kernel == "gemm")
    shared_sums = tile.size.items * pixels * (slices > 1)
    assert tile.size.items <= 256
    assert 16 * max(staged, shared_sums) <= 32 * 1024


@BOTH
@pytest.mark.parametrize("splits", [1, 3])
def test_matrix_products(runner, monkeypatch, tile, splits):
    force_tile(monkeypatch, tile, splits)
    for shapes in [(2, 1, 37, 150), (3, 150, 41)], [(3, 19, 150), (150, 41)], [(19, 150), (2, 150, 5)]:
        assert kernels(verified(runner, c.MatMul(), shapes)) == [tile.kernel, "sum_splits"][:splits]


@BOTH
@pytest.mark.parametrize("place", [{}, full({"format": "nc4hw4", "precision": "fp16"}), full({"format": "plain"})])
def test_any_window_and_groups(runner, monkeypatch, tile, place):
    pairs = st.tuples(st.integers(1, 4), st.integers(1, 4))

    @settings(max_examples=40)
    @given(pairs, pairs, pairs, st.tuples(*[st.integers(0, 3)] * 4), st.integers(1, 3), st.booleans(), st.data())
    def check(kernel, strides, dilations, pads, groups, transposed, data):
        force_tile(monkeypatch, tile, data.draw(st.integers(1, 2)))
        x, window = (data.draw(st.integers(1, 4)), 8 * groups, 14, 13), {"strides": strides, "pads": pads}
        if transposed:
            dilations = [dilation if stride == 1 else 1 for stride, dilation in zip(strides, dilations, strict=True)]
            extra = [data.draw(st.integers(0, stride - 1)) for stride in strides]
            op = c.ConvTranspose2d(**window, dilations=dilations, group=groups, output_padding=extra)
        else:
            op = c.Conv2d(**window, dilations=dilations, group=groups)
        w = (8 * groups, 12, *kernel) if transposed else (12 * groups, 8, *kernel)
        assert kernels(verified(runner, op, [x, w, (12 * groups,)], **place))[0] == tile.kernel

    check()


@pytest.mark.parametrize(
    ("op", "w"),
    [(c.Conv2d(group=2), (10, 4, 2, 2)), (c.ConvTranspose2d(strides=(2, 2), dilations=(2, 1)), (8, 4, 3, 3))],
)
def test_what_no_tile_covers_has_the_general_kernel(runner, monkeypatch, op, w):
    as_on_a_gpu(monkeypatch)
    assert kernels(verified(runner, op, [(2, 8, 5, 6), w])) == ["conv"]


@BOTH
def test_a_nan_stays_in_its_group_and_its_windows(runner, monkeypatch, tile):
    force_tile(monkeypatch, tile)
    x = normal(1, 16, 6, 6)
    x[0, 7, 0, 0] = np.nan
    y = verified(runner, c.Conv2d(group=2), [x, (24, 8, 3, 3), (24,)]).array
    assert np.argwhere(np.isnan(y)).tolist() == [[0, channel, 0, 0] for channel in range(12)]


@pytest.mark.parametrize("is_gpu", [False, True])
def test_a_split_sum_is_rounded_to_fp16_once(runner, monkeypatch, is_gpu):
    """Each half of the sum is far past 65504."""
    if is_gpu:
        as_on_a_gpu(monkeypatch)
    a = np.repeat(np.float16([[100, -100]]), 10000, 1)
    result = runner.run(c.Gemm(), a, np.ones((20000, 3), np.float16), np.float16([1, 2, 3]))
    assert kernels(result)[1:] == ["sum_splits"]
    assert_same(result.array, np.float16([[1, 2, 3]]))


def test_a_sum_of_millions_stays_accurate(runner, monkeypatch):
    as_on_a_gpu(monkeypatch)
    x = np.full(4_000_000, 0.1, np.float32)
    result = runner.run(c.MatMul(), x, np.ones_like(x))
    assert kernels(result) == ["gemv", "sum_splits"]
    assert result.array == pytest.approx(4e6 * float(x[0]), 2e-6)


@pytest.mark.parametrize(
    ("work", "kernel", "is_split"),
    [
        (Work(1, 4096, 1024, 1024, 1), "gemm", False),
        (Work(1, 1, 2752, 1024, 1), "gemv", False),
        (Work(1, 1, 1024, 4096, 1), "gemv", False),  # Bound by memory, so a split would only add a launch.
        (Work(1, 11008, 1, 1024, 1), "gemv", False),
        (Work(1, 49, 128, 128, 9), "gemm", True),
        (Work(1, 2048, 1024, 7168, 1), "gemm", True),  # For accuracy.
    ],
)
def test_the_rule(work, kernel, is_split):
    splits, tiles = choose(work)
    assert tiles[0].kernel == kernel
    assert (splits > 1) == is_split
