"""Half kernels give the right numbers on any device, or a refusal."""

import numpy as np
import pytest
from helpers import AT, IMAGES, SAMPLER, ar, assert_same, kernel, normal

from clgpu_ops.device.discovery import select

pytestmark = pytest.mark.usefixtures("folder")

ENABLE = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"


def test_images_round_to_nearest_and_the_report_says_how():
    source = (
        f"{ENABLE}{SAMPLER}__kernel void k({IMAGES}, half f) {{ {AT} write_imageh(y, at, read_imageh(x, S, at) * f); }}"
    )
    x = normal(2, 5, 3, 7).astype(np.float16)
    np.save("x.npy", x)
    outcome = kernel(source, "--in x.npy --out y.npy --arg f=0.946").succeeds()
    assert_same(np.load("y.npy"), x * np.float16(0.946))
    assert ("half storage and float arithmetic" in outcome.out) == (not select().fp16)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y[i] = x[i] * 1.5h;", lambda x: x * 1.5),
        ("y[i] = min(x[i] * 0 + HALF_MAX, (half)HALF_MAX);", lambda x: x * 0 + 65504),
        ("if (i < 2) ((__global half4 *)y)[i] = vload4(i, x) + convert_half4((int4)(1));", lambda x: x + 1),
        ("half v = 1; vstore_half(vload_half(i, x) + v, i, y);", lambda x: x + 1),
        ("y[i] = select(x[i], (half)9, (ushort)(i & 1));", lambda x: np.where(x % 2, 9, x)),
        ("y[i] = select((half4)(x[i]), (half4)(9), (short4)(-(i & 1))).w;", lambda x: np.where(x % 2, 9, x)),
        ("y[i] = x[i] + as_half((ushort)0x4000);", lambda x: x + 2),
        ("tile[i] = x[i]; barrier(CLK_LOCAL_MEM_FENCE); y[i] = tile[7 - i];", lambda x: x[::-1]),
        ("y[i] = x[i] * s.h + s.after;", lambda x: x * 2 + 3),
    ],
)
def test_buffers_and_scalars(body, expected):
    source = f"""{ENABLE} typedef half Real; typedef struct {{ half h; int after; }} Pair;
    __kernel void k(__global const Real *x, __global half *y, __local half *tile, Pair s) {{
      int i = get_global_id(0); {body} }}"""
    np.save("x.npy", ar(8).astype(np.float16))
    kernel(source, "--in x.npy --out y.npy --arg tile=16 --arg s=2,3 --local 8").succeeds()
    assert_same(np.load("y.npy"), expected(ar(8)).astype(np.float16))


def test_half_storage_alone_needs_no_emulation():
    source = """__kernel void k(__global const ushort *x, __global half *y) {
      int i = get_global_id(0); vstore_half(vload_half(i, (__global const half *)x) * 2, i, y); }"""
    report = kernel(source, "--in x=random:9:dtype=float16 --out y.npy --json").succeeds().json
    assert not report["fp16_emulated"]
    assert_same(np.load("y.npy"), normal(9).astype(np.float16) * 2)


@pytest.mark.parametrize(
    "body",
    [
        "*y = as_ushort(*x);",
        "*y = ((__global const ushort *)x)[0];",
        "__global const half *p = x; *y = *(__global const ushort *)(p + 0);",
        "*(__global half *)y = *x;",
        "union { half h; ushort u; } v; v.h = *x; *y = v.u;",
    ],
)
def test_the_bits_of_a_half_are_right_or_refused(body):
    source = f"{ENABLE} __kernel void k(__global const half *x, __global ushort *y) {{ {body} }}"
    np.save("x.npy", np.float16([2]))
    outcome = kernel(source, "--in x.npy --out y.npy")
    if select().fp16:
        assert np.load("y.npy") == [0x4000]
    else:
        outcome.fails(2, "cannot be emulated")
