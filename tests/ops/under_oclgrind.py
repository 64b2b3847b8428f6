"""Run by test_variants.py inside Oclgrind: every case in every variant. Prints the kernels that ran."""

import sys

import pytest
from cases import CASES, force_tile, run_the_tuners_kernels, verified, verify_every_variant

import clgpu_ops
from clgpu_ops.ops.product_tiles import TILES

runner, mem = clgpu_ops.Runner(), sys.argv[1]
assert run_the_tuners_kernels(runner._operator_device, mem) == [0, 1]
for name, precision in [*((name, "fp32" if mem == "image" else "fp16") for name in CASES), ("depthwise", "fp16")]:
    verify_every_variant(runner, pytest.MonkeyPatch(), name, mem=mem, precision=precision)
for tile in TILES:
    force_tile(pytest.MonkeyPatch(), tile)
    verified(runner, clgpu_ops.Conv2d(pads=(1, 1, 1, 1)), [(1, 9, 2, 3), (5, 9, 3, 3)], mem=mem)
print(*{kernel for built in runner._operator_device._built.values() for kernel in built.kernels})
