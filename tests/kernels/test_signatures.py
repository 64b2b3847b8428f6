"""A kernel's signature is read as the driver reads it, so its arguments get the right bytes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import AT, SAMPLER, assert_same, child_device, cli, full, kernel, normal

from clgpu_ops import Kernel
from clgpu_ops.device.discovery import select
from clgpu_ops.kernels import driver_macros
from clgpu_ops.kernels.syntax import reader

X = np.float32([1, 2, 3, 4])
TIMES = (
    "__kernel void k(__global const float *x, __global float *y, {}) {{ int i = get_global_id(0); y[i] = x[i] * {}; }}"
)
T_TIMES = TIMES.format("T k", "k")


@pytest.fixture(autouse=True)
def input_file(folder):
    np.save("x.npy", X)


def chosen_by(condition):
    return f"#if {condition}\ntypedef int T;\n#else\ntypedef float T;\n#endif\n{T_TIMES}"


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (chosen_by("defined(USE_INT)"), "--build-option=-DUSE_INT"),
        full(chosen_by("WIDTH == 4"), "'--build-option=-D WIDTH=4 -cl-mad-enable'"),
        (chosen_by("defined(CL_VERSION_1_2)"), ""),
        full(chosen_by("__OPENCL_C_VERSION__ == 120"), ""),
        full(chosen_by("defined(__FAST_RELAXED_MATH__)"), "--build-option=-cl-fast-relaxed-math"),
        # Each of these is true for some drivers or for Clang alone.
        full(chosen_by("defined(__SPIR__)"), ""),
        full(chosen_by("defined(__x86_64__) || defined(__NV_CL_C_VERSION)"), ""),
        full(chosen_by("defined(LLVM_14_0) || defined(clamp)"), ""),
        full("#define NEW (__OPENCL_VERSION__ >= 300)\n" + chosen_by("NEW"), ""),
        ("void f(void) { typedef float T; }\ntypedef int T;\n" + T_TIMES, ""),
        full("typedef enum { ONE = 1 } T;\n" + T_TIMES, ""),
        full("typedef __typeof__(1 + 1L) T;\n" + T_TIMES, ""),
    ],
)
def test_a_type_that_macros_or_scopes_choose(source, options):
    kernel(source, f"--in x.npy --out y.npy --arg k=3 {options}").succeeds()
    assert_same(np.load("y.npy"), X * 3)


def test_a_type_that_an_extension_chooses():
    source = """#ifdef cl_khr_fp64
    typedef double real;
    #else
    typedef float real;
    #endif
    __kernel void k(__global const real *x, __global real *y) { y[get_global_id(0)] = 2 * x[get_global_id(0)]; }"""
    kernel(source, "--in x.npy --out y.npy").succeeds()
    assert_same(np.load("y.npy"), (X * 2).astype(np.float64 if "cl_khr_fp64" in select().extensions else np.float32))


def test_the_driver_gives_its_macros():
    names = ["CL_VERSION_1_2", "GIVEN", "ABSENT"]
    answers = driver_macros.ask_driver(child_device(), names, ["-DGIVEN=a+b"])
    assert dict(answers) == {"CL_VERSION_1_2": "120", "GIVEN": "a+b", "ABSENT": None}


@pytest.mark.parametrize(
    ("declaration", "values"),
    [
        ("#pragma pack(push, 1)\ntypedef struct { char a; int k; char b, c, d; } P;\n#pragma pack(pop)", "1,3,0,0,0"),
        full("typedef struct __attribute__((packed)) { char a; int k; char b, c, d; } P;", "1,3,0,0,0"),
        full("typedef struct { char a; int k __attribute__((aligned(16))); } P;", "1,3"),
        full("typedef struct { float3 v; union { int k; float f; }; } P;", "0,0,0,3"),
        full("typedef struct { struct { short s[3]; } step[2]; long k; } P;", "0,0,0,0,0,0,3"),
    ],
)
def test_the_layout_of_a_struct(declaration, values):
    kernel(f"{declaration}\n{TIMES.format('P p', 'p.k')}", f"--in x.npy --out y.npy --arg p={values}").succeeds()
    assert_same(np.load("y.npy"), X * 3)


def test_a_layout_that_the_driver_does_not_share_is_refused(monkeypatch):
    dialect_of = reader.dialect_of
    monkeypatch.setattr(reader, "dialect_of", lambda *given: dialect_of(*given)._replace(address_bits=32))
    source = "typedef struct { char room[sizeof(size_t)]; int k; } P;\n" + TIMES.format("P p", "p.k")
    kernel(source, "--in x.npy --out y.npy --arg p=0,0,0,0,3").fails(2, "read the type")


@pytest.mark.parametrize("condition", ["__has_builtin(__builtin_elementwise_fma)", full("PASTE(__x86, _64__)")])
def test_a_type_that_depends_on_the_compiler_is_right_or_refused(condition):
    source = "#define PASTE(a, b) a##b\n" + chosen_by(condition)
    if (outcome := kernel(source, "--in x.npy --out y.npy --arg k=3")).status:
        outcome.fails(2, "read the type")
    else:
        assert_same(np.load("y.npy"), X * 3)


def test_unusual_parameters():
    source = """typedef enum __attribute__((packed)) { A, B = 200 } Small; typedef __global const float *In;
    typedef float Pair[2]; struct S { int k; };
    __kernel void k(In restrict x, __global volatile float y[], __constant signed char *c, __global Pair *p,
                    const Small s, __global const void *v, __global struct S *t, __local uchar3 *l) {
      y[0] = x[1] * s; }"""
    unused = " ".join(f"--arg {name}=unused" for name in "cpvtl")
    kernel(source, f"--in x=x.npy --out y=y.npy:shape=1 --arg s=200 {unused}").succeeds()
    assert np.load("y.npy") == [400]


def test_names_that_a_built_in_has_too():
    source = TIMES.format("float min", "min").replace("void k", "void hadd")
    for name, argument in [("hadd", "min"), ("hadd", "_cl_min")]:
        kernel(source, f"--kernel {name} --in x.npy --out y.npy --arg {argument}=3").succeeds()
        assert_same(np.load("y.npy"), X * 3)


def test_a_pointer_to_a_huge_struct():
    source = "typedef struct { float m[2048][2048]; } Big; __kernel void k(__global Big *y) { y->m[0][0] = 1; }"
    (listed,) = kernel(source, "--list --json").succeeds().json["kernels"]
    assert listed["arguments"] == [
        {"name": "y", "type": "__global Big*", "kind": "buffer", "suggestion": "--out y", "guessed": False}
    ]


def test_a_buffer_of_a_mixed_struct_keeps_its_bytes():
    source = """typedef struct { float scale; int k; } P;
    __kernel void k(__global const P *p, __global float *y) { *y = p->scale * p->k; }"""
    data = np.array([(1.5, 2)], "f4,i4")
    for dtype in ("u1", "i4", "f4"):
        np.save("p.npy", data.view(dtype))
        kernel(source, "--in p=p.npy --out y=y.npy:shape=1 --precision fp16").succeeds()
        assert_same(np.load("y.npy"), np.float32([3]))
    np.save("p.npy", np.int64([1, 2]))
    kernel(source, "--in p=p.npy --out y:shape=1").fails(2, "float32 and int32", "int64")


def test_static_local_memory_is_held_to_the_devices():
    source = """__kernel void k(__global float *y) {
      __local float tile[1 << 24]; int i = get_global_id(0);
      tile[i] = i; barrier(CLK_LOCAL_MEM_FENCE); y[i] = tile[(int)y[i] & 1]; }"""
    kernel(source, "--in y=x.npy --out y").fails(3, "64.0 MiB of local memory", "the device has")


class TestImageTypes:
    PIXELS = np.arange(200, 224, dtype=np.uint8).reshape(1, 4, 2, 3)

    @staticmethod
    def copying(read, write, convert=""):
        return f"""{SAMPLER} #define READ(image) {read}(image, S, at)
        float4 inner(int2 at, image2d_t from) {{ return convert_float4(READ(from)); }}
        float4 outer(image2d_t from, int2 at) {{ return inner(at, (from)); }}
        __kernel void k(__read_only image2d_t x, __write_only image2d_t y) {{
          {AT} {write}(y, at, {convert}(outer(x, at))); }}""".replace(" #define", "\n#define")

    @pytest.mark.parametrize(
        ("read", "write", "convert", "dtypes"),
        [
            ("read_imageui", "write_imagef", "", ["uint8", "float32"]),
            ("read_imagei", "write_imageui", "convert_uint4", ["int32", "uint32"]),
            full("read_imagef", "write_imagei", "convert_int4", ["float32", "int32"]),
            full("read_imageh", "write_imageh", "convert_half4", ["float16", "float16"]),
        ],
    )
    def test_follow_the_calls_that_reach_them(self, read, write, convert, dtypes):
        np.save("x.npy", self.PIXELS)
        source = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n" + self.copying(read, write, convert)
        report = kernel(source, "--in x.npy --out y.npy --json").succeeds().json
        assert [report["inputs"][0]["dtype"], report["outputs"][0]["dtype"]] == dtypes
        assert_same(np.load("y.npy"), self.PIXELS.astype(dtypes[1]))

    def test_calls_of_two_kinds_need_a_stated_type(self):
        source = """__kernel void k(__write_only image2d_t y, int m) {
          if (m) write_imagei(y, (int2)0, (int4)1); else write_imagef(y, (int2)0, (float4)1); }"""
        assert "guess" in kernel(source, "--out y:shape=1 --arg m=1").err
        assert "guess" not in kernel(source, "--out y:shape=1:dtype=int32 --arg m=1").succeeds().err

    def test_a_compiled_file_knows_them(self):
        np.save("x.npy", self.PIXELS)
        Path("k.cl").write_text(self.copying("read_imageui", "write_imagef"))
        cli("compile", "k.cl", "-o", "k.bin").succeeds()
        cli("run", "k.bin", "--in", "x.npy", "--out", "y.npy").succeeds()
        assert_same(np.load("y.npy"), self.PIXELS.astype(np.float32))

    @pytest.mark.parametrize(
        ("args", "words"),
        [
            ("--in x.npy:dtype=uint8 --out y", ["read_imagef", "uint8"]),
            ("--in x.npy --out y:dtype=float32", ["write_imagei", "float32"]),
            ("--in x.npy --out y:dtype=uint16", ["write_imagei", "uint16"]),
        ],
    )
    def test_a_stated_type_must_suit_them(self, args, words):
        kernel(self.copying("read_imagef", "write_imagei", "convert_int4"), args).fails(2, *words)


STRIDES = """
typedef struct { ushort scale; uchar nibbles[16]; } block;
typedef float3 point;
__kernel void strides(__global const block *blocks, __global const point *points, __global float4 *y) {
  y[get_global_id(0)] = points[0].x + blocks[0].nibbles[0];
}
"""


def test_a_buffer_that_does_not_suit_its_elements_gets_a_warning(runner):
    Path("k.cl").write_text(STRIDES)

    def warnings(nbytes, points, floats):
        inputs = {"blocks": np.zeros(nbytes, np.uint8), "points": normal(*points)}
        return runner.launch(Kernel("k.cl"), inputs, {"y": floats}, global_size=1).report.warnings

    assert not warnings(36, (4, 4), 4)
    blocks, points, y = warnings(40, (4, 3), 6)
    assert "block, whose stride is 18 bytes" in blocks
    assert "40 bytes are 2 elements and 4 bytes" in blocks
    assert "point, whose stride is 16 bytes: three values and a gap" in points
    assert "float4, whose stride is 16 bytes" in y


@pytest.mark.parametrize("listed", [name for name, _ in reader._IMPLIED])
def test_a_driver_may_list_only_part_of_a_feature(listed):
    dialect = reader.dialect_of(replace(select(), version="OpenCL 3.0", extensions=(listed,)), ())
    facts = reader.read("k.cl", TIMES.format("int k", "k"), None, dialect)
    assert [each.name for each in facts.kernels["k"].parameters] == ["x", "y", "k"]
