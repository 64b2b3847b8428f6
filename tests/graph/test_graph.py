"""Graphs that are not chains: several inputs and outputs, skip connections, and what may be fused."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_same, normal

import clgpu_ops as c
from clgpu_ops.device.local import LocalDevice
from clgpu_ops.engine.job import Job
from clgpu_ops.engine.settings import Checks, Speed
from clgpu_ops.graph.graph import Graph
from clgpu_ops.graph.lowering import Lowering
from clgpu_ops.plan.limits import Limits
from clgpu_ops.tensors.types import TensorType

X, Y = normal(2, 5, 3, 7), normal(2, 5, 3, 7, seed=1)


@pytest.fixture(scope="module")
def device():
    return LocalDevice()


@pytest.fixture
def graph(device):
    return Graph("test", Limits(device.info), TensorType(()), by_step=True)


def run(graph, device, **checks):
    result = Job(graph, device, Checks(**checks), Speed(), graph.outputs, keep=False).run()
    assert result.report.ok, result.report.checks
    return [result.arrays[value] for value in graph.outputs], [each["kernel"] for each in result.report.launches]


def test_a_value_with_two_readers_is_not_fused_away(graph, device):
    (doubled,) = graph.add(c.Scale(scale=2), [graph.add_input(X)])
    (branch,) = graph.add(c.Relu(), [doubled])
    graph.outputs = graph.add(c.Add(), [branch, doubled])
    (y,), kernels = run(graph, device)
    assert_same(y, np.maximum(X * 2, 0) + X * 2)
    assert kernels == ["scale", "relu+add"]


def test_a_value_that_one_node_reads_twice(graph, device):
    (doubled,) = graph.add(c.Scale(scale=2), [graph.add_input(X)])
    graph.outputs = graph.add(c.Add(), [doubled, doubled])
    (y,), kernels = run(graph, device)
    assert_same(y, X * 4)
    assert kernels == ["scale", "add"]


def test_an_output_counts_as_a_reader(graph, device):
    (doubled,) = graph.add(c.Scale(scale=2), [graph.add_input(X)])
    graph.outputs = [*graph.add(c.Relu(), [doubled]), doubled]
    (positive, both), kernels = run(graph, device)
    assert_same(positive, np.maximum(X * 2, 0)), assert_same(both, X * 2)
    assert kernels == ["scale", "relu"]


def test_a_fused_group_waits_for_an_operand_that_is_made_after_its_first_node(graph, device):
    x, y = graph.add_input(X), graph.add_input(Y)
    (left,) = graph.add(c.Relu(), [x])
    (right,) = graph.add(c.Scale(scale=2), [y])
    graph.outputs = graph.add(c.Add(), [left, right])
    (total,), kernels = run(graph, device)
    assert_same(total, np.maximum(X, 0) + Y * 2)
    assert kernels == ["scale", "relu+add"]


def test_several_outputs_feed_later_nodes_each_in_its_own_layout(graph, device):
    x = graph.add_input(X)
    low, high = graph.add(c.Split(axis=1, split=(4, 1)), [x])
    (turned,) = graph.add(c.Transpose(perm=(0, 1, 2, 3)), [high], "nchw")
    graph.outputs = [*graph.add(c.Concat(axis=1), [turned, low, x]), x]
    assert (turned.type.format, low.type.format) == ("plain", "nhc4w4")
    for verify in (False, True):
        joined, given = run(graph, device, verify=verify)[0]
        assert_same(joined, np.concatenate([X[:, 4:], X[:, :4], X], 1)), assert_same(given, X)


def phases(graph, device_type):
    """Those of the steps that compute and fetch the graph's outputs, on that type of device."""
    graph.limits = Limits(replace(graph.limits.device, type=device_type))
    return [step.phase for step in Lowering(graph, graph.outputs, (), fuse=True, local=None).steps]


def test_an_input_is_packed_once_for_all_its_readers(graph):
    x = graph.add_input(X)
    graph.outputs = [*graph.add(c.Relu(), [x]), *graph.add(c.Scale(), [x])]
    assert phases(graph, "gpu") == ["pack", "kernel", "unpack", "kernel", "unpack"]


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (X, ["kernel"]),
        (X.astype(np.float16), ["pack", "kernel"]),  # The kernel converts the precision.
        (np.broadcast_to(np.float32(0), (1, 8, 512, 512)), ["pack", "kernel", "unpack"]),
    ],
)
def test_the_host_packs_small_tensors_for_a_cpu(graph, x, expected):
    graph.outputs = graph.add(c.Scale(), [graph.add_input(x)])
    assert phases(graph, "cpu") == expected


def test_a_refusal_needs_no_driver(device):
    phone = replace(device.info, name="Phone", max_image=(8, 8))
    graph = Graph("test", Limits(phone), TensorType(()), insist_on_images=True)
    with pytest.raises(c.DeviceError, match="14x6, past the limit of 8x8"):
        graph.add(c.Relu(), [graph.add_input(X)])
