"""A channel shuffle and its neighbours become one launch for each result, and what only looks like one does not."""

import numpy as np
import pytest
from helpers import full, normal
from nets import Net

pytestmark = pytest.mark.usefixtures("folder")


def shuffled(channels=(5, 5), grouped=(2, 2, 5, 3, 4), perm=(0, 2, 1, 3, 4)):
    """Its last layer is `dealt`."""
    net = Net(a=normal(2, channels[0], 3, 4), b=normal(2, channels[1], 3, 4, seed=1))
    joined = net.Concat("a", "b", axis=1, name="joined")
    net.Reshape(net.Transpose(net.Reshape(joined, grouped), perm=perm, name="swapped"), (2, -1, 3, 4), name="dealt")
    return net


def kernels(report):
    return [each["kernel"] for each in report.launches]


@pytest.mark.parametrize("options", [{}, full({"precision": "fp16"}), full({"format": "mindspore", "mem": "buffer"})])
def test_a_shufflenet_block(runner, options):
    net = shuffled()
    halves = net.Slice("dealt", [0], [5], [1]), net.Slice("dealt", [5], [99], [1])
    report = net.check(runner, *halves, **options)
    assert kernels(report) == ["channel-shuffle"] * 2
    assert [each["fused_into"] for each in report.layers] == [None, *["joined"] * 5]


def test_a_split(runner):
    net = shuffled(grouped=(2, 2, 5, 12), perm=(0, 2, 1, 3))
    parts = net.Split("dealt", [3, 1, 6], axis=1, outputs=["p", "q", "r"])
    assert kernels(net.check(runner, *parts)) == ["channel-shuffle"] * 3


@pytest.mark.parametrize(("channels", "groups"), [((6, 6), 3), ((4, 6), 2), ((5, 5), 10)])
def test_a_concat_that_is_not_of_the_two_groups_stays(runner, channels, groups):
    net = shuffled(channels, (2, groups, -1, 3, 4))
    assert kernels(net.check(runner, "dealt")).count("concat") == 1


@pytest.mark.parametrize("cut", [([9], [0], [1], [-1]), ([2], [-9], [2], [-1]), ([0], [9], [1], [2]), ([1], [2], [0])])
def test_other_slices_stay(runner, cut):
    net = shuffled()
    assert "gather" in kernels(net.check(runner, net.Slice("dealt", *cut)))


@pytest.mark.parametrize(
    ("grouped", "perm"),
    [((2, 2, 5, 3, 4), (0, 2, 1, 4, 3)), ((2, 2, 15, 4), (0, 2, 1, 3)), ((1, 4, 5, 3, 4), (0, 2, 1, 3, 4))],
)
def test_other_transposes_are_no_shuffle(runner, grouped, perm):
    assert "channel-shuffle" not in kernels(shuffled(grouped=grouped, perm=perm).check(runner, "dealt"))


def test_the_tensors_within_may_be_outputs_too(runner):
    net = shuffled()
    report = net.check(runner, "joined", "swapped", "dealt", net.Slice("dealt", [1], [4], [1]))
    assert sum(each["launches"] for each in report.layers) == len(report.launches)
    assert np.isclose(sum(each["ms"] for each in report.layers), report.timings_ms["kernel"])
