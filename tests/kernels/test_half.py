"""Half kernels compute in half on any device. Their float build gives the right numbers, or a refusal."""

from pathlib import Path

import numpy as np
import pytest
from helpers import AT, IMAGES, SAMPLER, ar, assert_same, cli, full, kernel, normal, on_buffers

pytestmark = pytest.mark.usefixtures("folder")

ENABLE = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"


@pytest.mark.parametrize("half", ["real", "wide"])
def test_images_round_to_nearest_and_the_report_says_how(half):
    source = (
        f"{ENABLE}{SAMPLER}__kernel void k({IMAGES}, half f) {{ {AT} write_imageh(y, at, read_imageh(x, S, at) * f); }}"
    )
    x = normal(2, 5, 3, 7).astype(np.float16)
    np.save("x.npy", x)
    outcome = kernel(source, f"--in x.npy --out y.npy --arg f=0.946 --half {half}").succeeds()
    assert_same(np.load("y.npy"), x * np.float16(0.946))
    assert ("half storage and float arithmetic" in outcome.out) == (half == "wide")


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
        ("half w[] = {1, 2, 3}; y[i] = x[i] * (int)(sizeof(w) / sizeof w[0]);", lambda x: x * 3),
        ("y[i] = x[i] * s.h + s.after;", lambda x: x * 2 + 3),
    ],
)
@pytest.mark.parametrize("half", ["real", full("wide")])
def test_buffers_and_scalars(body, expected, half):
    source = f"""{ENABLE} typedef half Real; typedef struct {{ half h; int after; }} Pair;
    __kernel void k(__global const Real *x, __global half *y, __local half *tile, Pair s) {{
      int i = get_global_id(0); {body} }}"""
    np.save("x.npy", ar(8).astype(np.float16))
    kernel(source, f"--in x.npy --out y.npy --arg tile=16 --arg s=2,3 --local 8 --half {half}").succeeds()
    assert_same(np.load("y.npy"), expected(ar(8)).astype(np.float16))


def test_half_storage_alone_needs_no_emulation():
    source = """__kernel void k(__global const ushort *x, __global half *y) {
      int i = get_global_id(0); vstore_half(vload_half(i, (__global const half *)x) * 2, i, y); }"""
    report = kernel(source, "--in x=random:9:dtype=float16 --out y.npy --json").succeeds().json
    assert not report["fp16_emulated"]
    assert_same(np.load("y.npy"), normal(9).astype(np.float16) * 2)


def on_halves(body, before=""):
    return ENABLE + before + on_buffers(body, "half")


def test_arithmetic_is_in_half_unless_it_is_asked_to_be_wide():
    source = on_halves("volatile half sum = 0; for (int n = 0; n < 4096; n++) sum += x[i]; y[i] = sum;")
    np.save("x.npy", np.float16([1]))
    for option, total in [("", 2048), ("--half real", 2048), ("--half wide", 4096)]:
        report = kernel(source, f"--in x.npy --out y.npy --json {option}").succeeds().json
        assert (np.load("y.npy"), report["fp16_emulated"]) == ([total], total == 4096)


@pytest.mark.parametrize(
    ("body", "expected", "obstacle"),
    [
        ("y[i] = x[i + 8 / sizeof(half)];", 4, "size"),
        ("y[i] = *(__global const half *)((ulong)x + 8);", 4, "cast"),
        ("y[i] = as_ushort(x[2]) / 0x1000;", 4, "as_"),
        full("vstore_half_rtz((float)x[4], i, y);", 4, "halves"),
        full("struct S { half a, b, c; }; y[i] = x[__builtin_offsetof(struct S, c)];", 4, "size"),
        full("half h[2]; y[i] = x[sizeof h];", 4, "size"),
        full("y[i] = ((__global const ushort *)x)[2] / 0x1000;", 4, "cast"),
        full("__global const void *p = x; __global const ushort *u = p; y[i] = u[2] / 0x1000;", 4, "cast"),
        full("ushort u = 0x4400; void *p = &u; y[i] = *(half *)p;", 4, "cast"),
        full("union { half h; ushort u; } v; v.h = x[2]; y[i] = v.u / 0x1000;", 4, "union"),
        full("short2 m = (half2)(x[1]) > (half2)(0); y[i] = -4 * m.x;", 4, "needs real halves"),
    ],
)
def test_the_size_and_bits_of_a_half_are_right_and_never_emulated(body, expected, obstacle):
    np.save("x.npy", ar(8).astype(np.float16))
    kernel(on_halves(body), "--in x.npy --out y=y.npy:shape=1").succeeds()
    assert np.load("y.npy") == [expected]
    kernel(on_halves(body), "--in x.npy --out y:shape=1 --half wide").fails(2, obstacle, "k.cl:4", "cannot be emulated")


@pytest.mark.parametrize(
    "before",
    [
        "enum { N = 8 / sizeof(half) };",
        full("__constant int N = 8 / sizeof(half);"),
        full('enum { N = 4 }; _Static_assert(sizeof(half) == 2, "");'),
        full(
            "enum { N = 4 };"
            + "".join(f"{t} __attribute__((overloadable)) f({t} v) {{ return v; }}" for t in ("half", "float"))
        ),
    ],
)
def test_what_stands_outside_functions_counts_too(before):
    np.save("x.npy", ar(8).astype(np.float16))
    kernel(on_halves("y[i] = x[N];", before), "--in x.npy --out y=y.npy:shape=1").succeeds()
    assert np.load("y.npy") == [4]
    cli("run", "k.cl", "--in", "x.npy", "--out", "y", "--half", "wide").fails(2, "k.cl:2", "cannot be emulated")


def test_a_branch_that_a_phone_would_take_is_named_and_can_be_taken():
    source = "#ifdef cl_khr_fp16\n" + ENABLE + "#define K 1.5h\n#else\n#define K 1\n#endif\n" + on_buffers("y[i] = K;")
    outcome = kernel(source, "--in x=random:1 --out y=y.npy").succeeds()
    assert ("-D cl_khr_fp16" in outcome.err) == (np.load("y.npy") == [1])
    assert kernel(source, "--in x=random:1 --out y=y.npy -D cl_khr_fp16").succeeds().err == ""
    assert np.load("y.npy") == [1.5]


def test_a_buffer_of_halves_among_other_types():
    source = f"""{ENABLE} typedef struct {{ half d; uchar q[2]; }} Block;
    __kernel void k(__global const Block *x, __global float *y) {{ *y = x->d * x->q[0]; }}"""
    np.save("x.npy", np.uint8([0, 60, 3, 0]))
    kernel(source, "--in x.npy --out y=y.npy:shape=1").succeeds()
    assert np.load("y.npy") == [3]
    kernel(source, "--in x.npy --out y:shape=1 --half wide").fails(2, "Block", "cannot be emulated")


def test_a_kernel_that_needs_real_halves_does_not_hinder_its_sibling():
    bits = """ushort first(half4 v) {
      #define TWO 2
      return as_ushort4(v).x; }
    __kernel void bits(__global const half4 *x, __global ushort *y) { *y = first(*x); }
    """
    source = on_halves("y[i] = x ? x[i] * TWO : 0; __global half *none = 0;", bits)
    np.save("x.npy", np.float16([2, 3, 4, 5]))
    kernel(source, "--kernel bits --in x.npy --out y=y.npy:shape=1").succeeds()
    assert np.load("y.npy") == [0x4000]
    cli("compile", "k.cl", "-o", "k.bin").succeeds()
    for file in ("k.cl", "k.bin"):
        run = "run", file, "--in", "x.npy", "--out", "y.npy", "--half", "wide", "--kernel"
        assert cli(*run, "k", "--json").succeeds().json["fp16_emulated"]
        assert_same(np.load("y.npy"), np.float16([4, 6, 8, 10]))
        cli(*run, "bits").fails(2, "as_", "k.cl:4")


def test_a_file_compiled_wide_has_no_real_build():
    Path("k.cl").write_text(on_halves("y[i] = x[i] * x[i];"))
    cli("compile", "k.cl", "--half", "wide", "-o", "k.bin").succeeds()
    run = "run", "k.bin", "--in", "x=random:4", "--out", "y"
    assert cli(*run, "--json").succeeds().json["fp16_emulated"]
    cli(*run, "--half", "real").fails(2, "--half wide")
