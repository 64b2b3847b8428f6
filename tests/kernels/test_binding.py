"""`clops run`: arguments, arithmetic and building."""

import os
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import AT, IMAGES, SAMPLER, ar, assert_same, cli, kernel, normal

from clgpu_ops import InputError
from clgpu_ops.device.discovery import select
from clgpu_ops.kernels.expressions import evaluate
from clgpu_ops.tensors.packing import pack
from clgpu_ops.tensors.types import TensorType

X = ar(2, 5, 3, 7)
TIMES = SAMPLER + f"__kernel void times({IMAGES}, float k) {{ {AT} write_imagef(y, at, read_imagef(x, S, at) * k); }}"


@pytest.fixture(autouse=True)
def input_file(folder):
    np.save("x.npy", X)


@pytest.mark.parametrize(
    "args",
    [
        "--in x=x.npy --out y=y.npy --arg k=2",
        "--in 0=x.npy --out 1=y.npy --arg 2=2.0f --format tflite",
        "--in x.npy --out y.npy --arg k=x.c4 --global x.width,x.height --local 7,2",
        "--in x=x.npy:order=nhwc --out y:order=nhwc -o y.npy --arg k=global.y/5 --max-work-group 4",
    ],
)
def test_ways_to_bind(args):
    report = kernel(TIMES, f"{args} --json --repeat 3").succeeds().json
    assert_same(np.load("y.npy"), X * 2)
    assert (report["op"], report["launches"][0]["kernel"], report["repeat"]["count"]) == ("run", "times", 3)
    assert (report["outputs"][0]["name"], report["outputs"][0]["path"]) == ("y", "y.npy")
    assert all("cache" in warning or "noisy" in warning for warning in report["warnings"])


def test_every_kind_of_value():
    source = """
    #define COUNT 2
    #if COUNT == 2
    typedef short Small;
    #else
    typedef float Small;
    #endif
    typedef struct Inner { char a; float2 b; } Inner;
    typedef struct { Small data[COUNT * 1]; Inner inner; unsigned int u, v; } Outer;
    __kernel void k(__global float *y, uchar a, long b, int3 c, float4 d, Outer s, Small t, __local float *tile,
                    __constant int *table, __read_only image2d_t spare, __global float *other, int ignored) {
      tile[0] = table[2];
      float all[] = {a, b, c.z, d.w, s.data[1], s.inner.a, s.inner.b.y, s.v, t, tile[0], ignored};
      for (int i = 0; i < 11; i++) y[i] = all[i];
    }"""
    np.save("table.npy", [7, 8, 9])
    args = "a=255 b=-5000000000 c=1,2,3 d=0.5 s={10,11},12,13,14.5,15,16 t=-3 tile=4*16 "
    args += "spare=unused other=unused ignored=unused"
    kernel(
        source, "--out y=y.npy:shape=11 --in table=table.npy --global 1 --arg " + args.replace(" ", " --arg ")
    ).succeeds()
    assert_same(np.load("y.npy"), np.float32([255, -5e9, 3, 0.5, 11, 12, 14.5, 16, -3, 9, 0]))


def test_a_sampler_argument():
    source = f"""__kernel void k({IMAGES}, sampler_t s) {{ {AT}
      write_imagef(y, at, read_imagef(x, s, (float2)(at.x + 1.0f, at.y + 0.5f))); }}"""
    np.save("x.npy", np.float32([[0, 2, 6]]))
    kernel(source, "--in x.npy --out y.npy --arg s=linear,clamp_to_edge").succeeds()
    np.testing.assert_allclose(np.load("y.npy"), [[1, 4, 6]], atol=1e-6)


def test_formats_mix_and_outputs_are_many():
    source = (
        SAMPLER
        + f"""__kernel void k(__read_only image2d_t w, __global float4 *texels, __write_only image2d_t y) {{
      {AT} float4 v = read_imagef(w, S, at);
      texels[at.y * get_global_size(0) + at.x] = v; write_imagei(y, at, convert_int4(v)); }}"""
    )
    w = ar(6, 5, 3, 2)
    np.save("w.npy", w), np.save("texels.npy", pack(w, TensorType(w.shape, format="paddle-nblock")))
    kernel(
        source,
        "--in w=w.npy:format=paddle-nblock --out y=y.npy:format=paddle-nblock:dtype=int16 "
        "--out texels:shape=w.height,w.width,4 --expect texels=texels.npy --expect w.npy",
    ).succeeds()
    assert_same(np.load("y.npy"), w.astype(np.int16))


def test_an_integer_buffer_updated_in_place_is_launched_once_for_its_result():
    source = "__kernel void k(__global ulong *x) { x[get_global_id(0)] += 1; }"
    np.uint64([1, 2**60]).tofile("raw")
    kernel(source, "--in x=raw:dtype=uint64 --out x=y.npy --repeat 4").succeeds()
    assert_same(np.load("y.npy"), np.uint64([2, 2**60 + 1]))
    np.save("x.npy", [0.5])
    kernel(source, "--in x=x.npy --out x").fails(2, "uint64", "do not fit")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("--in x.npy --out y", "no value for k"),
        ("--in x.npy --out y --arg k=1 --arg z=1", "no argument 'z'"),
        ("--in x.npy --out y --arg k=1 --arg 2=1", "bound twice"),
        ("--in x.npy --out y --arg k=1,2", "takes 1 number"),
        ("--in x.npy --out y --arg k=1e39", "range of float32"),
        ("--in x.npy --out y --arg k=x.length", "x.width"),
        ("--in x.npy --out y --in k=x.npy", "takes --arg"),
        ("--in y=x.npy --out x --arg k=1", "takes --out"),
        ("--arg x=3 --out y:shape=1 --arg k=1", "it is a tensor"),
        ("--in x.npy:format=plain --out y --arg k=1", "is an image"),
    ],
)
def test_a_bad_argument_shows_the_signature(args, words):
    kernel(TIMES, args).fails(2, words, "kernel times (k.cl:2)", "1  __write_only image2d_t y", "2  float k")


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        ("--local 4,4", 2, "--local 4,4 does not divide the global size 14,6"),
        ("--local 1,1,2", 2, "more axes"),
        ("--global x.w/2", 2, "whole numbers"),
        ("--global x.w-7", 2, "1 or more"),
        ("--kernel tims", 2, "Choose from: times"),
        ("--max-image 8x8", 3, "14x6"),
        ("--local 14,6 --max-work-group 64", 3, "84 work-items"),
        ("--device nothing", 3, "no device"),
        ("--timeout 0", 2, "--timeout"),
        ("--atol 1", 2, "--expect or --reference"),
        ("-o k.cl", 2, "same file"),
        ("-o x.npy --expect x.npy", 2, "would replace"),
        ("-D 'A=1\n#error'", 2, "one line"),
    ],
)
def test_other_errors(args, status, words):
    kernel(TIMES, f"--in x.npy --out y --arg k=1 {args}").fails(status, words)


def test_an_int_takes_no_fraction_and_does_not_wrap():
    source = "__kernel void k(__global int *y, int v) { *y = v; }"
    kernel(source, "--out y:shape=1 --arg v=1.5").fails(2, "whole numbers")
    kernel(source, "--out y:shape=1 --arg v=2147483648").fails(2, "range")


def test_arithmetic_is_not_python():
    scope = {"in.w": 7, "global.x": 9}
    assert evaluate("round_up(in.w, 4) + ceil_div(global.x, 2) * -min(1, 2) % 3 - 1e0", scope) == 8
    for text in ["__import__('os')", "in.w.real", "9**9**9", "[1]", "1 if 1 else 2", "", "max()", "1/0", "(" * 999]:
        with pytest.raises(InputError):
            evaluate(text, scope)


def test_list_gives_a_command_that_runs():
    source = TIMES + "\n__kernel void other(__global const half *a, __global float *out, int2 v) { *out = 0; }"
    listed = kernel(source, "--list --json").succeeds().json["kernels"]
    assert {each["name"]: len(each["arguments"]) for each in listed} == {"times": 3, "other": 3}
    cli(*shlex.split(next(each["command"] for each in listed if each["name"] == "times"))[1:], "-o", "y.npy").succeeds()
    assert_same(np.load("y.npy"), normal(2, 5, 3, 7))
    kernel(source, "--in x.npy --out y").fails(2, "--kernel")


def test_includes_defines_and_the_place_of_an_error():
    os.mkdir("my headers")
    Path("my headers/a.h").write_bytes(
        b'\xef\xbb\xbf#pragma once\r\n#include "a.h"\r\n// \xff\r\nint one(void) { return VALUE; }\r\n'
    )
    source = """/* #include "no.h"
    */
    #if 0
    #include "a.h"
    #include <absent.h>
    #endif
    #include "a.h"
    #include <a.h>
    __kernel void k(__global int *y) { *y = one() + MORE; }"""
    args = "--out y=y.npy:shape=1 -I 'my headers' "
    kernel(source, args + "-D 'VALUE=(int) 2 + 3' -DMORE").succeeds()
    assert np.load("y.npy") == [6]
    kernel(source, args).fails(2, "my headers/a.h:4:", "VALUE", "k.cl:9:", "MORE")
    kernel(source, "--list").fails(2, "k.cl:7:", "-I")


def test_normalized_samplers():
    source = TIMES.replace("COORDS_FALSE", "COORDS_TRUE")
    args = "--in x.npy --out y.npy --arg k=2 --json "
    assert "normalized sampler" in kernel(source, args).json["warnings"][0]
    for mend in ("--fix-samplers", "--preset paddle"):
        assert "made unnormalized" in kernel(source, args + mend).succeeds().json["notes"][0]
        assert_same(np.load("y.npy"), X * 2)
    rightly = source.replace(
        "read_imagef(x, S, at)", "read_imagef(x, S, (convert_float2(at) + 0.5f) / (float2)(14, 6))"
    )
    assert kernel(rightly, args + "--fix-samplers").succeeds().err == ""
    assert_same(np.load("y.npy"), X * 2)


def test_a_required_work_group_size():
    source = (
        "__kernel __attribute__((reqd_work_group_size(4, 1, 1))) void k(__global int *y) { y[get_global_id(0)] = 1; }"
    )
    assert kernel(source, "--out y:shape=8 --json").succeeds().json["launches"][0]["local"] == [4]
    kernel(source, "--out y:shape=8 --local 2").fails(2, "requires")


def test_one_warning_about_a_kernel_does_not_hide_another():
    source = "#ifdef cl_khr_fp16\n#define HAS_HALF\n#endif\n" + TIMES.replace("COORDS_FALSE", "COORDS_TRUE")
    warned = kernel(source, "--in x.npy --out y --arg k=2").err
    assert "normalized sampler" in warned
    assert ("tests cl_khr_fp16" in warned) == (not select().fp16)
