"""Run by test_library.py inside Oclgrind: every case in every variant. Prints the kernels that ran."""

import sys

import numpy as np
from cases import CASES

import clgpu_ops
from clgpu_ops.ops.launches import per_texel
from clgpu_ops.plan import executor
from clgpu_ops.plan.limits import Limits
from clgpu_ops.plan.plan import Plan, Step
from clgpu_ops.tensors.types import TensorType

runner, mem, counts = clgpu_ops.Runner(), sys.argv[1], []
for name, precision in [*((name, "fp32" if mem == "image" else "fp16") for name in CASES), ("depthwise", "fp16")]:
    op, shapes = CASES[name]
    inputs = [np.random.default_rng(seed).standard_normal(shape, np.float32) for seed, shape in enumerate(shapes)]
    counts[:], index = [1], 0
    while index < max(counts):

        def variant(launch, limits, index=index):
            counts.append(len(variants := list(launch.variants())))
            return [variants[index % len(variants)]]

        executor.preferred_variants = variant
        report = runner.run(op, *inputs, order="nchw", mem=mem, precision=precision, verify=True).report
        assert report.ok, (name, index, report.checks)
        index += 1

device, x = runner._home, TensorType((1, 5, 2, 3), mem=mem).new()
flag = TensorType((1,), format="plain", mem="buffer").new()
peak, mismatch = (
    per_texel("peak", x, {"out": x}, 2, 0.5),
    per_texel("mismatch", x, {"x": x, "y": x, "out": flag}, 0.0, 0.0),
)
executor.Executor(Plan([Step(peak), Step(mismatch)]), device, Limits(device.info)).run({})
print(*{kernel for built in device._built.values() for kernel in built.kernels})
