"""Jobs on small, odd shapes that between them reach every kernel and every path through one.

Shapes are NCHW. Each result is held to the operator's NumPy reference, which ONNX's cases check in turn.
"""

import numpy as np
from helpers import normal

import clgpu_ops as c
from clgpu_ops.ops.launches import fill, per_texel
from clgpu_ops.ops.shuffle import ChannelShuffle
from clgpu_ops.plan.executor import Executor
from clgpu_ops.plan.limits import Limits
from clgpu_ops.plan.plan import Plan, Step
from clgpu_ops.tensors.types import TensorType

X = (2, 5, 6, 7)
PADS = (1, 2, 1, 0)

CASES = {
    "elementwise": (c.Sigmoid(), [X]),
    "two of a shape": (c.Sub(), [X, X]),
    "broadcast both": (c.Sub(), [(2, 1, 6, 1), (5, 1, 7)]),
    "broadcast within the batch": (c.Sub(), [(2, 1, 3, 5, 2, 3), (4, 1, 1, 2, 1)]),
    "batch-norm": (c.BatchNorm(epsilon=9), [X, *[(5,)] * 4]),
    "concat channels": (c.Concat(axis=1), [(2, n, 3, 2) for n in (3, 2, 0, 1, 1, 9, 4, 1)]),
    "concat blocks": (c.Concat(axis=1), [(2, n, 3, 2) for n in (4, 8, 3)]),
    "concat rows": (c.Concat(axis=2), [(2, 5, n, 3) for n in (1, 2, 3, 1, 2)]),
    "concat within the batch": (c.Concat(axis=1), [(2, n, 3, 2, 3) for n in (1, 2)]),
    "split": (c.Split(axis=1, split=(4, 0, 1)), [X]),
    "slice": (c.Slice(starts=(1, -1), ends=(9, -9), axes=(1, 3), steps=(2, -3)), [(2, 13, 3, 7)]),
    "pad": (c.Pad(pads=(1, 2, 0, -1, 0, 3, 2, 1), constant_value=7), [X]),
    "pad within the batch": (c.Pad(pads=(1, 0, 0, 1), axes=(0, 1), constant_value=7), [(2, 3, 2, 2, 3)]),
    "reflect": (c.Pad(pads=(3, 9, 2, 1), axes=(1, 2), mode="reflect"), [X]),
    "reshape": (c.Reshape(to=(3, 7, -1)), [X]),
    "reshape pixels": (c.Reshape(to=(0, 0, 21, 2)), [X]),
    "depth-to-space": (c.DepthToSpace(blocksize=2), [(2, 12, 3, 5)]),
    "depth-to-space CRD": (c.DepthToSpace(blocksize=3, mode="CRD"), [(1, 45, 2, 3)]),
    "expand": (c.Expand(times=(2, 1, 2, 3)), [X]),
    "expand channels": (c.Expand(times=(1, 3, 1, 2), mode="repeat"), [X]),
    "transpose": (c.Transpose(perm=(2, 1, 3, 0)), [X]),
    "transpose by fours": (c.Transpose(perm=(0, 1, 2, 3)), [(2, 5, 3, 8)]),
    "transpose to an image": (c.Transpose(perm=(1, 3, 0, 2), out_mem="image"), [X]),
    "transpose to channels last": (c.Transpose(), [X]),
    "concat two odd parts": (c.Concat(axis=1), [(2, n, 3, 2) for n in (9, 10)]),
    "broadcast a row": (c.Sub(), [X, (7,)]),
    "max-pool": (c.MaxPool(kernel_shape=(3, 3), strides=(2, 2), pads=PADS, ceil_mode=True), [X]),
    "avg-pool": (
        c.AvgPool(kernel_shape=(3, 3), strides=(2, 1), pads=PADS, ceil_mode=True, count_include_pad=True),
        [X],
    ),
    "dilated pool": (c.AvgPool(kernel_shape=(2, 3), dilations=(3, 2), auto_pad="SAME_LOWER"), [X]),
    "nearest": (c.Resize(scales=(1, 1.5, 0.6, 2)), [X]),
    "linear": (c.Resize(scales=(2.5, 0.6), axes=(2, 3), mode="linear"), [X]),
    "global-avg-pool": (c.GlobalAvgPool(), [X]),
    "sum in passes": (c.Reduce(), [(2, 6, 70, 71)]),
    "min over channels": (c.Reduce(mode="min", axes=(1, 3)), [X]),
    "mean within the batch": (c.Reduce(mode="mean", axes=(1, 4)), [(2, 3, 2, 5, 3)]),
    "sum of nothing": (c.Reduce(axes=(1,)), [(2, 0, 3)]),
    "softmax over channels": (c.Softmax(axis=1), [X]),
    "softmax over a long row": (c.Softmax(), [(1, 2, 1, 1301)]),
    "softmax in chunks": (c.Softmax(axis=2), [(1, 3, 2101, 7)]),
    "depthwise": (c.Conv2d(group=5, pads=PADS, activation="relu6"), [X, (5, 1, 3, 3), (5,)]),
    "dilated depthwise": (c.Conv2d(group=5, dilations=(2, 2)), [X, (5, 1, 2, 3)]),
    "conv": (c.Conv2d(pads=PADS, strides=(2, 1), dilations=(1, 2), activation="relu"), [X, (7, 5, 3, 2), (7,)]),
    "grouped conv": (c.Conv2d(group=2), [(2, 6, 4, 5), (10, 3, 2, 2), (10,)]),
    "transposed conv": (c.ConvTranspose2d(strides=(2, 3), pads=PADS, output_padding=(1, 0)), [X, (5, 6, 3, 2), (6,)]),
    "matmul": (c.MatMul(), [(2, 1, 37, 19), (3, 19, 9)]),
    "split sum": (c.Conv2d(), [(1, 1401, 3, 3), (3, 1401, 3, 3), (3,)]),
    "gemm": (c.Gemm(trans_b=True), [(3, 19), (9, 19), (9,)]),
    "scaled gemm": (c.Gemm(trans_a=True, alpha=0.5, beta=-2), [(19, 6), (19, 9), (6, 1)]),
    "space-to-depth": (c.SpaceToDepth(), [(2, 6, 4, 10)]),
    "channel shuffle": (ChannelShuffle(first=3, count=6), [X, X]),
    "where": (c.Where(), [(2, 1, 6, 1), X, (5, 1, 7)]),
    "gather": (c.Gather(axis=1), [X, np.array([[4, -1, 0], [2, 2, -5]])]),
    "argmax over channels": (c.ArgMax(axis=1, keepdims=True), [X]),
    "argmin": (c.ArgMin(axis=2), [X]),
    "layer-norm": (c.LayerNorm(axis=2), [X, (6, 7), (6, 7)]),
    "instance-norm": (c.InstanceNorm(), [X, (5,), (5,)]),
    "log-softmax": (c.LogSoftmax(axis=1), [X]),
}


def verified(runner, op, shapes, **options):
    """An array among the `shapes` is taken as it is."""
    inputs = [
        each if isinstance(each, np.ndarray) else np.asarray(normal(*each, seed=seed))
        for seed, each in enumerate(shapes)
    ]
    result = runner.run(op, *inputs, verify=True, **{"order": "nchw", **options})
    assert result.report.ok, (op, shapes, options, result.report.checks)
    return result


def verify_every_variant(runner, monkeypatch, name, **options):
    """Runs a case again and again, until each launch of its plan has had each of its variants."""
    counts, index = [1], 0

    def variant(launch, limits):
        counts.append(len(variants := list(launch.variants())))
        return [variants[index % len(variants)]]

    monkeypatch.setattr("clgpu_ops.plan.executor.preferred_variants", variant)
    while index < max(counts):
        verified(runner, *CASES[name], **options)
        index += 1


def as_on_a_gpu(monkeypatch):
    """Makes each launch's first variant for a GPU the default."""
    monkeypatch.setattr(
        "clgpu_ops.plan.executor.preferred_variants",
        lambda launch, limits: [next(each for each in launch.variants() if each.suits != "cpu")],
    )


def force_tile(monkeypatch, tile, splits=1):
    """Makes every product use that tile, whatever its shape."""
    as_on_a_gpu(monkeypatch)
    monkeypatch.setattr("clgpu_ops.ops.products.choose", lambda work: (splits, [tile]))


def run_the_tuners_kernels(device, mem):
    """No operator uses these two. Gives the flag that mismatch.cl sets for equal tensors, and for unequal ones."""
    x = TensorType((1, 5, 2, 3), mem=mem).new()
    y, flag, flags = x.new(), TensorType((1,), format="plain", mem="buffer").new(), []
    for rounds in (2, 3):
        launches = [
            fill(flag, 0.0),
            per_texel("peak", x, {"out": x}, 2, 0.5),
            per_texel("peak", y, {"out": y}, rounds, 0.5),
            per_texel("mismatch", x, {"x": x, "y": y, "out": flag}, 0.0, 0.0),
        ]
        plan = Plan(list(map(Step, launches)), downloads=[flag])
        flags += Executor(plan, device, Limits(device.info)).run({}).downloads[flag].tolist()
    return flags
