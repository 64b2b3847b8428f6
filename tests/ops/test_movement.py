"""The paths of the data-movement kernels that depend on alignment, on shapes that span several tiles."""

import pytest
from cases import verified
from helpers import full

import clgpu_ops as c

PRECISIONS = ["fp16", full("fp32")]


@pytest.fixture
def prefer(monkeypatch):
    """Makes the variant whose name starts with a text the default. Gives the list of the launches that had one."""

    def start(name):
        def choose(launch, limits):
            found = [each for each in launch.variants() if each.variant.startswith(name)]
            used.extend(found[:1])
            return found or [launch]

        used = []
        monkeypatch.setattr("clgpu_ops.plan.executor.preferred_variants", choose)
        return used

    return start


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("layout", "shape", "perm"),
    [
        ("nhwc4", (2, 47, 45, 21), None),
        ("nc4hw4", (3, 37, 61, 6), None),
        full("nhwc4", (3, 13, 199, 37), None),
        full("nhwc4", (2, 3, 1031, 18), None),
        full("nhwc4", (2, 32, 48, 9), None),
        full("nhwc4", (3, 3, 3, 301), None),
        full("nhwc4", (3, 37, 41, 21), (3, 0, 2, 1)),
        full("nhwc4", (2, 3, 531, 21), (1, 0, 3, 2)),
    ],
)
def test_planes_that_start_anywhere_in_a_sector(runner, prefer, layout, shape, perm, precision):
    used = prefer("planes")
    verified(runner, c.Transpose(perm=perm), [shape], order="nhwc", format=layout, precision=precision)
    assert used


@pytest.mark.parametrize("precision", PRECISIONS)
def test_channels_last_with_lines_longer_than_a_tile(runner, prefer, precision):
    used = prefer("channels_last")
    for shape in [(3, 1, 3, 531), (2, 14, 3, 131), (1, 1303, 5, 2)]:
        verified(runner, c.Transpose(), [shape], precision=precision)
    assert len(used) == 3


@pytest.mark.parametrize("local", [(1, 1, 1), (5, 3, 2), (512, 1, 1)])
@pytest.mark.parametrize(("order", "kernel"), [("nhwc", "planes"), ("nchw", "channels_last")])
@pytest.mark.full
def test_tiles_take_any_work_group(runner, prefer, order, kernel, local):
    if local[0] > 256 and runner.device.type != "cpu":
        pytest.skip("a GPU may allow no more than 256 work-items")
    used = prefer(kernel)
    verified(runner, c.Transpose(), [(2, 21, 37, 41)], order=order, precision="fp16", local=local)
    assert used


@pytest.mark.parametrize("precision", PRECISIONS)
def test_expand_lines_up_with_each_copy(runner, prefer, precision):
    used = prefer("expand aligned")
    for layout, shape, times in [
        ("nhc4w4", (3, 9, 11, 13), (1, 1, 3, 3)),
        ("nhc4w4", (2, 5, 49, 50), (1, 1, 2, 3)),
        ("nc4hw4", (2, 8, 10, 6), (2, 2, 2, 2)),
        ("c4nhw4", (2, 5, 1, 1), (1, 1, 5, 3)),
    ]:
        verified(runner, c.Expand(times=times), [shape], format=layout, precision=precision)
    assert len(used) == 4


@pytest.mark.parametrize("precision", PRECISIONS)
def test_expand_copies_runs_of_bits(runner, prefer, precision):
    used = prefer("expand bits")
    for layout, mode in [("nhc4w4", "tile"), ("nhc4w4", "repeat"), ("nhwc4", "tile"), ("hc4wn4", "repeat")]:
        op = c.Expand(times=(2, 1, 2, 3), mode=mode)
        verified(runner, op, [(2, 5, 3, 301)], format=layout, mem="buffer", precision=precision)
    assert len(used) == 4


@pytest.mark.parametrize("layout", ["nhc4w4", full("nhwc4"), full("nc4hw4"), full("hc4wn4"), full("plain")])
def test_concat_shifts_channels_by_any_amount(runner, layout):
    for channels in [(9, 14), (10, 3), (3, 17), (1, 1, 1, 2, 13, 4, 7, 22, 1)]:
        verified(runner, c.Concat(axis=1), [(3, each, 3, 2) for each in channels], format=layout)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("shape", [(1, 3), full((3, 7)), full((2, 1031)), full((64, 40))])
def test_plain_tensors_are_walked_as_vectors(runner, prefer, shape, precision):
    used = prefer("elementwise")
    verified(runner, c.Sub(), [shape, shape], format="plain", precision=precision)
    assert used


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("layout", "order"), [("plain", "nchw"), ("nhc4w4", "nhwc"), full("plain", "nhwc")])
def test_rows_and_columns_repeat_along_a_buffer(runner, prefer, layout, order, precision):
    used = prefer("elementwise")
    pairs = [[(9, 13), (13,)], [(9, 12), (12,)], [(9, 13), (9, 1)], [(9, 13), (1,)], [(9, 3), (9, 1)]]
    for shapes in pairs:
        verified(runner, c.Sub(), shapes, format=layout, order=order, mem="buffer", precision=precision)
    assert len(used) == len(pairs)


def test_a_row_in_an_image_repeats_over_a_matrix_that_is_too_wide_for_one(runner, prefer):
    used = prefer("elementwise")
    verified(runner, c.Sub(), [(13,), (41, 13)], order="nhwc", max_image=(64, 64))
    assert [each.mem for each in used[0].tensors] == ["image", "buffer", "buffer"]
