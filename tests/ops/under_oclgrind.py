"""Run by test_library.py inside Oclgrind: every case in every variant. Prints the kernels that ran."""

import sys

import numpy as np
from cases import CASES

import clgpu_ops
from clgpu_ops.runtime.limits import Limits
from clgpu_ops.tensors.launch import per_texel
from clgpu_ops.tensors.types import TensorType

runner, mem, counts = clgpu_ops.Runner(), sys.argv[1], []
for name, precision in [*((name, "fp32" if mem == "image" else "fp16") for name in CASES), ("depthwise", "fp16")]:
    op, shapes = CASES[name]
    inputs = [np.random.default_rng(seed).standard_normal(shape, np.float32) for seed, shape in enumerate(shapes)]
    counts[:], index = [1], 0
    while index < max(counts):

        def variant(self, launch, asked, index=index):
            counts.append(len(launch.variants))
            return launch.variants[index % len(launch.variants)]

        Limits.default_variant = variant
        report = runner.run(op, *inputs, order="nchw", mem=mem, precision=precision, verify=True).report
        assert report.ok, (name, index, report.checks)
        index += 1

queue, x, flag = (
    runner._queue,
    TensorType((1, 5, 2, 3), mem=mem).new(),
    TensorType((1,), format="plain", mem="buffer").new(),
)
memory = {spec: queue.allocate(spec) for spec in (x, flag)}
for launch in (
    per_texel("peak", x, {"out": x}, 2, 0.5),
    per_texel("mismatch", x, {"x": x, "y": x, "out": flag}, 0.0, 0.0),
):
    queue.run(queue.prepare(launch, Limits(queue.device)), memory)
print(*{kernel for kernel, _ in queue._programs._kernels})
