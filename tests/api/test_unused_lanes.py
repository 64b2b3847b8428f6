"""The bandwidth on useful bytes, and the note that names an option which fills the lanes."""

import re

import numpy as np
import pytest
from helpers import AT, IMAGES, ROOT, SAMPLER, assert_same, cli, kernel, normal

import clgpu_ops as c
from clgpu_ops.api.unused_lanes import _IGNORE_ORDER
from clgpu_ops.checks.report import Report
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tuning.timer import Traffic, record_repeats, record_speed

MATRIX = (12, 16)
COPY = f"{SAMPLER} __kernel void k({IMAGES}) {{ {AT} write_imagef(y, at, read_imagef(x, S, at)); }}"
PLAIN, NHWC = ("format", "plain"), ("order", "nhwc")

# A job on matrices for each operator that is said to ignore the order.
ON_MATRICES = [
    (c.Reduce(axes=(0,)), [MATRIX]),
    (c.Softmax(), [MATRIX]),
    (c.LogSoftmax(axis=0), [MATRIX]),
    (c.ArgMax(), [MATRIX]),
    (c.ArgMin(), [MATRIX]),
    (c.BatchNorm(epsilon=9), [MATRIX, *[(16,)] * 4]),
    (c.LayerNorm(), [MATRIX, (16,)]),
    (c.MatMul(), [MATRIX, (16, 4)]),
    (c.Gemm(), [MATRIX, (16, 4)]),
    (c.Concat(axis=1), [MATRIX, MATRIX]),
    (c.Split(axis=0, num_outputs=2), [MATRIX]),
    (c.Slice(starts=(1,), ends=(5,)), [MATRIX]),
    (c.Pad(pads=(1, 0, 2, 4)), [MATRIX]),
    (c.Expand(times=(2, 1)), [MATRIX]),
    (c.Reshape(to=(-1, 8)), [MATRIX]),
    (c.Transpose(), [MATRIX]),
    (c.Gather(), [MATRIX, (0,)]),
]


def named_options(report):
    return [pair for note in report.notes for pair in re.findall(r"`(format|order)='(\w+)'`", note)]


def useful_share(report):
    return report["useful_bandwidth_gbs"] / report["bandwidth_gbs"]


class TestUsefulBandwidth:
    @pytest.mark.parametrize(("precision", "item"), [("fp32", 4), ("fp16", 2)])
    def test_counts_each_element_once_at_its_stored_size(self, runner, precision, item):
        report = runner.run(c.Add(), normal(2, 5, 3, 7), normal(7), precision=precision, repeat=3).report
        assert report.useful_bandwidth_gbs == pytest.approx((2 * 210 + 7) * item / report.timings_ms["kernel"] / 1e6)
        share = report.useful_bandwidth_gbs / report.repeat["copy_gbs"]
        assert report.repeat["useful_share_of_copy"] == pytest.approx(share)

    @pytest.mark.parametrize(
        ("op", "more", "read"),
        [
            (c.Gather(axis=2), [np.float32([3, 5])], 8 * 2 * 16 + 2),
            (c.Gather(axis=2), [np.zeros(40, np.float32)], 8 * 16 * 16 + 40),
            (c.Slice(starts=(4,), ends=(7,), axes=(2,)), [], 8 * 3 * 16),
            (c.Pad(pads=(-12, 9), axes=(3,)), [], 8 * 16 * 4),
            (c.MaxPool(kernel_shape=(2, 3), strides=(8, 2)), [], 8 * 4 * 16),
            (c.Resize(sizes=(2, 32), axes=(2, 3)), [], 8 * 2 * 16),
            (c.Resize(sizes=(2, 32), axes=(2, 3), mode="linear"), [], 8 * 4 * 16),
        ],
    )
    def test_leaves_out_the_input_that_is_not_read(self, runner, op, more, read):
        result = runner.run(op, normal(1, 8, 16, 16), *more)
        moved = 4 * (read + result.array.size) / result.report.timings_ms["kernel"] / 1e6
        assert (result.report.bandwidth_gbs, result.report.useful_bandwidth_gbs) == pytest.approx((moved, moved))

    def test_is_null_with_the_bandwidth(self):
        report = Report("scale", "fp32", {}, [], [])
        record_speed(report, [Traffic(TensorType(MATRIX))], [1e-6])
        record_repeats(report, [1e-6], 20.0)
        assert report.bandwidth_gbs is report.useful_bandwidth_gbs is report.repeat["useful_share_of_copy"] is None

    def test_of_chains_kernels_and_pipelines(self, folder):
        own = kernel(COPY, "--in x=random:12x16 --out y --global 16,12 --json")
        mixed = cli("chain", "random:12x16", "relu", "run k.cl --global 16,12", "--json")
        for outcome in (own, mixed, cli("chain", "random:12x16", "relu", "abs", "--json")):
            assert useful_share(outcome.succeeds().json) == pytest.approx(0.25)
        assert "unused" not in own.err + mixed.err

    def test_of_a_model(self):
        pytest.importorskip("onnx")
        assert 0.5 < useful_share(cli("model", ROOT / "examples/net.onnx", "--json").succeeds().json) < 1

    def test_of_the_bench(self):
        report = cli("bench", "argmax", "--repeat", 1, "--json").succeeds().json
        (result,) = report["results"]
        channels = result["inputs"][0]["shape"][1]
        assert useful_share(result) == pytest.approx((channels + 1) / (channels + 4))
        assert result["useful_share_of_copy"] == pytest.approx(result["useful_bandwidth_gbs"] / report["copy_gbs"])

    def test_has_a_row_only_where_it_differs(self):
        text = cli("relu", "random:12x16", "--repeat", 3).out
        assert re.search(r"^useful +[\d.]+ GB/s without the unused lanes +[\d.]+% of copy", text, re.M)
        assert "useful" not in cli("add", "random:1x8x32x32", "random:1").out


class TestTheNote:
    @pytest.mark.parametrize(
        ("op", "shapes", "options", "expected"),
        [
            (c.Relu(), [MATRIX], {}, [PLAIN, NHWC]),
            (c.Add(), [MATRIX, (16,)], {}, [PLAIN, NHWC]),
            (c.Softmax(), [MATRIX], {}, [PLAIN, NHWC]),
            (c.Relu(), [(12, 5)], {}, [PLAIN]),  # Five channels fill five lanes in eight.
            (c.Relu(), [(12, 1)], {"order": "nhwc"}, [PLAIN]),
            (c.Relu(), [(1, 1, 12, 16)], {}, [PLAIN]),
            (c.MaxPool(kernel_shape=(2, 2)), [MATRIX], {}, [PLAIN]),
            (c.MatMul(), [(64, 1), (1, 1)], {}, [PLAIN]),
            (c.Relu(), [MATRIX], {"mem": "image"}, [NHWC]),
            (c.Relu(), [MATRIX], {"mem": "image", "max_image": (16, 16)}, []),  # In nhwc the image is too wide.
            (c.Transpose(out_mem="image"), [(1, 12, 16, 1)], {}, []),
            (c.Relu(), [(1, 2, 12, 16)], {}, []),  # Half is not over half.
            (c.Add(), [(1, 8, 12, 16), ()], {}, []),
            (c.MatMul(), [MATRIX, (16, 4)], {}, []),
            (c.Relu(), [(0, 16)], {}, []),
            (c.Add(), [(), ()], {}, []),
        ],
    )
    def test_names_only_options_that_fill_the_lanes_and_keep_the_result(self, runner, op, shapes, options, expected):
        inputs = [normal(*shape) for shape in shapes]
        first = runner.run(op, *inputs, **options)
        assert named_options(first.report) == expected
        for name, value in expected:
            second = runner.run(op, *inputs, **{**options, name: value})
            np.testing.assert_allclose(second.array, first.array, rtol=1e-5, strict=True)
            assert useful_share(second.report.to_dict()) == pytest.approx(1)
            assert not second.report.notes

    def test_the_listed_operators_do_ignore_the_order(self):
        assert {op.name for op, _ in ON_MATRICES} == _IGNORE_ORDER
        for op, shapes in ON_MATRICES:
            inputs = [normal(*shape) for shape in shapes]
            nchw, nhwc = (
                op.resolved([TensorType(shape, order) for shape in shapes]).reference(inputs, order)
                for order in ("nchw", "nhwc")
            )
            for pair in zip(nchw, nhwc, strict=True):
                assert_same(*pair)

    @pytest.mark.parametrize(
        ("words", "remedy"),
        [
            (["relu", "random:12x16"], "--format plain or --order nhwc"),
            (["chain", "random:12x16", "relu", "softmax"], "--format plain or --order nhwc"),
            (["chain", "random:12x16", "relu --out a", "add @a @input"], "--format plain or --order nhwc"),
            (["chain", "random:12x16", "relu --order nchw"], "--format plain"),
            (["chain", "random:12x16", "relu", "max-pool --kernel-shape 2,2"], "--format plain"),
            (["chain", "random:12x16", "scale --scale @.w"], "--format plain"),  # In nhwc, w is the other axis.
        ],
    )
    def test_in_a_shell(self, words, remedy):
        outcome = cli(*words).succeeds()
        assert outcome.err == f"note: 75% of the lanes are unused. To fill them, use {remedy}.\n"
