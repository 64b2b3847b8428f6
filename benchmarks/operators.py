"""Kernel speed on a GPU, beside PyTorch. The targets are those for an NVIDIA H100."""

import tempfile
from statistics import geometric_mean
from typing import Any

import numpy as np
from measuring import PRECISIONS, REPEAT, Bench, heading, ms, row, shape_text

import clgpu_ops as clops
from clgpu_ops.cli.workloads import workloads


def _peers(torch: Any) -> dict[str, Any]:
    """By workload. The rest are PyTorch's functions of the same name."""
    f = torch.nn.functional
    return {
        "scale": lambda x: x * 2 + 1,
        "relu6": f.relu6,
        "leaky-relu": f.leaky_relu,
        "clip": lambda x: x.clamp(0.7, 1.2),
        "hard-swish": f.hardswish,
        "hard-sigmoid": lambda x: (x * 0.2 + 0.5).clamp(0, 1),
        "swish": f.silu,
        "gelu": f.gelu,
        "mul by channel": torch.mul,
        "max": torch.maximum,
        "min": torch.minimum,
        "greater": lambda a, b: torch.gt(a, b, out=torch.empty_like(a)),
        "greater-or-equal": lambda a, b: torch.ge(a, b, out=torch.empty_like(a)),
        "less": lambda a, b: torch.lt(a, b, out=torch.empty_like(a)),
        "less-or-equal": lambda a, b: torch.le(a, b, out=torch.empty_like(a)),
        "equal": lambda a, b: torch.eq(a, b, out=torch.empty_like(a)),
        "where": lambda condition, a, b: torch.where(condition != 0, a, b),
        "sum": torch.add,
        "elu": f.elu,
        "softplus": f.softplus,
        "cast": lambda x: x.to(torch.float16, copy=True).to(x.dtype),
        "space-to-depth": lambda x: (
            x.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 3, 5, 1, 2, 4).flatten(1, 3).contiguous()
        ),
        "gather rows": lambda x, rows: x[rows],
        "global-max-pool": lambda x: x.amax((2, 3), keepdim=True),
        "log-softmax": lambda x: x.log_softmax(3),
        "layer-norm": lambda x, scale, bias: f.layer_norm(x, scale.shape, scale, bias),
        "instance-norm": lambda x, scale, bias: f.instance_norm(x, weight=scale, bias=bias),
        "argmax over C": lambda x: x.argmax(1, keepdim=True),
        "argmin over C": lambda x: x.argmin(1, keepdim=True),
        "prelu": lambda x, slope: f.prelu(x, slope.view(-1)),
        "concat": lambda *parts: torch.cat(parts, 1),
        "concat odd channels": lambda *parts: torch.cat(parts, 1),
        "split": lambda x: [part.contiguous() for part in x.chunk(2, 1)],
        "slice": lambda x: x[..., 1:-1, 1:-1].contiguous(),
        "pad": lambda x: f.pad(x, (1, 1, 1, 1)),
        "reshape": lambda x: x.reshape(*x.shape[:2], 2 * x.shape[2], -1).clone(),
        "depth-to-space": lambda x: (
            x.unflatten(1, (2, 2, -1)).permute(0, 3, 4, 1, 5, 2).reshape(len(x), -1, 2 * x.shape[2], 2 * x.shape[3])
        ),
        "expand": lambda x: x.repeat(1, 1, 2, 2),
        "transpose": lambda x: x.permute(0, 3, 1, 2).contiguous(),
        "max-pool 3x3, stride 2": lambda x: f.max_pool2d(x, 3, 2, 1),
        "avg-pool 3x3": lambda x: f.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        "global-avg-pool": lambda x: x.mean((2, 3), keepdim=True),
        "resize nearest": lambda x: f.interpolate(x, scale_factor=2),
        "resize linear": lambda x: f.interpolate(x, scale_factor=2, mode="bilinear"),
        "softmax over C": lambda x: x.softmax(1),
        "softmax over W": lambda x: x.softmax(3),
        "reduce sum over C": lambda x: x.sum(1, keepdim=True),
        "reduce max over W": lambda x: x.amax(3, keepdim=True),
        "reduce sum of all": torch.sum,
        "batch-norm": lambda x, scale, bias, mean, variance: f.batch_norm(x, mean, variance, scale, bias),
        "conv2d depthwise 3x3": lambda x, w, bias: f.conv2d(x, w, bias, padding=1, groups=len(w)),
    }


def library(bench: Bench) -> None:
    heading(
        "Operators bound by memory, at 8x256x256x256",
        "operator",
        "fp32: of copy",
        "times eager",
        "fp16: of copy",
        "times eager",
    )
    peers, shares = _peers(bench.torch), {precision: [] for precision in PRECISIONS}
    for job in workloads(8, 256, 256, 0):
        if job.op.family == "products" and "depthwise" not in job.title:
            continue
        cells = []
        for precision, found in shares.items():
            arrays, name = job.with_valid_indexes(bench.tensors(job.shapes, precision)), f"{job.title} {precision}"
            result = bench.run(job.op, arrays)
            ratio = bench.peer_ms(peers.get(job.title) or getattr(bench.torch, job.title), arrays, result) / ms(result)
            found.append(share := bench.share(result))
            cells += bench.goal(name, share, 0.7), bench.goal(f"{name} over eager", ratio, 0.95)
            bench.chart += [(job.title, share, share / ratio)] * (precision == "fp32")
        row(job.title, *cells)
    fp32, fp16 = (
        bench.goal(f"mean of {precision}", geometric_mean(found), 0.85) for precision, found in shares.items()
    )
    row("geometric mean", fp32, "", fp16, "")


# ResNet-50: input channels, output channels, side, filter side.
RESNET = [
    (64, 256, 56, 1),
    (256, 1024, 14, 1),
    (64, 64, 56, 3),
    (256, 256, 14, 3),
]


def _convolution(
    batch: int, ins: int, outs: int, side: int, size: int, groups: int = 1
) -> tuple[Any, list[tuple[int, ...]]]:
    return clops.Conv2d(pads=(size // 2,) * 4, group=groups), [
        (batch, ins, side, side),
        (outs, ins // groups, size, size),
    ]


def defaults(bench: Bench) -> None:
    """The tuner checks every candidate against the default."""
    heading(
        "Default against tuned launches, at MobileNet and ResNet layers",
        "batch",
        "layers",
        "mean gain",
        "largest",
        "where",
    )
    for batch in (1, 32):
        x, gains = (batch, 64, 112, 112), {}
        layers = [
            *(_convolution(batch, *layer) for layer in RESNET),
            *(_convolution(batch, c, c, side, 3, c) for c, side in [(32, 112), (144, 56), (384, 14), (960, 7)]),
            (clops.Relu6(), [(batch, 144, 56, 56)]),
            (clops.Add(), [(batch, 1024, 14, 14)] * 2),
            (clops.MaxPool(kernel_shape=(3, 3), strides=(2, 2), pads=(1,) * 4), [x]),
            (clops.GlobalAvgPool(), [(batch, 2048, 7, 7)]),
        ]
        for op, shapes in layers:
            with tempfile.TemporaryDirectory() as folder:
                report = bench.run(
                    op, bench.tensors(shapes), tune=True, tune_budget=3, tuning_file=f"{folder}/t"
                ).report
            gains[f"{op.name} {', '.join(map(shape_text, shapes))}"] = max(
                each["gain_over_default"] for each in report.tuning
            )
        worst = max(gains, key=gains.get)
        row(
            batch,
            len(gains),
            bench.goal(f"gain at batch {batch}", geometric_mean(gains.values()), most=1.1),
            gains[worst],
            worst,
        )


def fusion(bench: Bench) -> None:
    heading("Five elementwise steps, as a multiple of one", "precision", "fused", "with `--no-fuse`")
    steps = clops.Scale(scale=2, bias=-1), clops.LeakyRelu(), clops.Square(), clops.HardSwish(), clops.Sigmoid()
    for precision in PRECISIONS:
        (x,) = bench.tensors([(8, 256, 256, 256)], precision)
        fused, apart = (
            bench.runner.chain(x, *steps, repeat=REPEAT, no_fuse=no_fuse, no_tuned=True) for no_fuse in (False, True)
        )
        assert np.array_equal(fused.array.view(np.uint16), apart.array.view(np.uint16))
        one = ms(bench.run(steps[0], [x], keep=True))
        row(precision, bench.goal(f"fusion {precision}", ms(fused) / one, most=1.2), ms(apart) / one)
