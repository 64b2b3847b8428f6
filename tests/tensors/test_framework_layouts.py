"""Each framework's own layouts, as tables, and through the commands that use them."""

import json
from math import prod
from pathlib import Path

import numpy as np
import pytest
from helpers import ar, assert_same, cli, full, kernel, normal

import clgpu_ops as c
from clgpu_ops.tensors.layout import FILTERS, FRAMEWORKS
from clgpu_ops.tensors.types import TensorType

pytestmark = pytest.mark.usefixtures("folder")

# The elements count from 1 in the file's order. Rows end in ";" and texels in ",". Lanes that are left out are zero.
TABLES = [
    ("mnn", "5", "1 2 3 4, 5"),
    ("mnn", "2x5", "1 2 3 4, 5; 6 7 8 9, 10"),
    ("mnn", "2x5x2", "1 3 5 7, 9; 2 4 6 8, 10; 11 13 15 17, 19; 12 14 16 18, 20"),
    ("mnn", "1x5x1x2x2", "1 5 9 13, 2 6 10 14, 3 7 11 15, 4 8 12 16, 17, 18, 19, 20"),
    ("mnn --order nhwc", "2x1x3", "1, 2, 3; 4, 5, 6"),
    ("mnn --order nhwc", "1x1x2x2x3", "1 2 3 4, 7 8 9 10, 5 6, 11 12"),
    ("mnn --mem buffer", "2x5x1x2", "1 3 5 7, 2 4 6 8; 11 13 15 17, 12 14 16 18; 9, 10; 19, 20"),
    ("mnn-host", "2x5x2", "1 3 5 7; 2 4 6 8; 11 13 15 17; 12 14 16 18; 9; 10; 19; 20"),
    ("tnn", "3", "1; 2; 3"),
    ("tnn", "2x5x2", "1 3 5 7, 9; 2 4 6 8, 10; 11 13 15 17, 19; 12 14 16 18, 20"),
    ("tnn", "1x5x2x1x2", "1 5 9 13, 2 6 10 14, 17, 18; 3 7 11 15, 4 8 12 16, 19, 20"),
    ("tnn", "1x2x2x1x2x2", "1 9, 2 10, 3 11, 4 12; 5 13, 6 14, 7 15, 8 16"),
    ("tnn --order nhwc", "5", "1 2 3 4, 5"),
    ("mace --order nhwc", "5", "1 2 3 4, 5"),
    ("mace --order nhwc", "2x5", "1 2 3 4, 5; 6 7 8 9, 10"),
    ("mindspore --order nhwc", "2x5", "1 2 3 4, 5; 6 7 8 9, 10"),
    ("mindspore --order nhwc", "2x2x5", "1 2 3 4, 5, 6 7 8 9, 10; 11 12 13 14, 15, 16 17 18 19, 20"),
    ("mindspore --order nhwc", "1x2x2x1x5", "1 2 3 4, 5; 6 7 8 9, 10; 11 12 13 14, 15; 16 17 18 19, 20"),
    ("tflite --order nhwc", "3", "1, 2, 3"),
    ("tflite --order nhwc", "2x5", "1 2 3 4, 6 7 8 9; 5, 10"),
    ("tflite --order nhwc", "2x2x5", "1 2 3 4, 11 12 13 14, 6 7 8 9, 16 17 18 19; 5, 15, 10, 20"),
    ("tflite --order nhwc --mem buffer", "2x2x1x5", "1 2 3 4, 11 12 13 14; 6 7 8 9, 16 17 18 19; 5, 15; 10, 20"),
    ("paddle-folder", "2x5", "1 2 3 4, 5; 6 7 8 9, 10"),
    ("paddle-folder", "2x2x1", "1 3; 2 4"),
    ("paddle", "2x3", "1, 2, 3; 4, 5, 6"),
    ("vector", "5x1x1", "1 2 3 4, 5"),
    ("mnn-filter", "5x2x1x2", "1 5 9 13, 3 7 11 15; 2 6 10 14, 4 8 12 16; 17, 19; 18, 20"),
    ("mnn-depthwise", "1x5x2x1", "1 3 5 7, 2 4 6 8; 9, 10"),
    ("mnn-1x1", "2x5x1x1", "1 2 3 4, 5; 6 7 8 9, 10"),
    ("mnn-buffer-filter", "5x2x2x1", "1 5 9 13, 2 6 10 14, 17, 18; 3 7 11 15, 4 8 12 16, 19, 20; ,,,; ,,,"),
    ("mnn-buffer-depthwise", "1x5x2x1", "1 3 5 7, 9; 2 4 6 8, 10"),
    ("mnn-buffer-1x1", "5x5x1x1", "1 2 3 4, 6 7 8 9, 11 12 13 14, 16 17 18 19, 5, 10, 15, 20; 21 22 23 24,,,, 25,,,"),
    ("mace-weight-width", "2x5x2x1", "1 3 5 7, 9, 2 4 6 8, 10; 11 13 15 17, 19, 12 14 16 18, 20"),
    ("mace-weight-height", "5x2x2x1", "1 5 9 13, 3 7 11 15, 2 6 10 14, 4 8 12 16; 17, 19, 18, 20"),
    ("mace-in-out-width", "1x2x5x2", "1 3 5 7, 9, 2 4 6 8, 10; 11 13 15 17, 19, 12 14 16 18, 20"),
    ("mace-in-out-width", "1x2x5", "1 2 3 4, 5; 6 7 8 9, 10"),
    ("mace-in-out-height", "1x5x2x2", "1 5 9 13, 3 7 11 15, 2 6 10 14, 4 8 12 16; 17, 19, 18, 20"),
    ("paddle-nblock", "5x2x1x1", "1 3 5 7, 2 4 6 8,,; 9, 10,,"),
    ("paddle-nblock-g2", "6x2x1x2", "1 5 9, 3 7 11,,; 2 6 10, 4 8 12,,; 13 17 21, 15 19 23,,; 14 18 22, 16 20 24,,"),
    (
        "paddle-n2block",
        "9x5x1x1",
        """1 6 11 16, 2 7 12 17, 3 8 13 18, 4 9 14 19, 21 26 31 36, 22 27 32 37, 23 28 33 38, 24 29 34 39,
           5 10 15 20,,,, 25 30 35 40,,,; 41, 42, 43, 44,,,,, 45,,,,,,,""",
    ),
    ("paddle-nwblock", "5x2x1x2", "1 5 9 13, 2 6 10 14, 17, 18; 3 7 11 15, 4 8 12 16, 19, 20"),
    ("tvm-weight", "5x2x1x2", "1 5 9 13, 2 6 10 14, 3 7 11 15, 4 8 12 16; 17, 18, 19, 20"),
]
# Writes the texels of x, in the order in which they lie in memory, to a plain buffer.
SHOW_IMAGE = """kernel void k(read_only image2d_t x, global float4* y) {
  int i = get_global_id(0), width = get_image_width(x);
  y[i] = read_imagef(x, (int2)(i % width, i / width));
}"""
COPY_BUFFER = "kernel void k(global const float* x, global float* y) { y[get_global_id(0)] = x[get_global_id(0)]; }"


def texels_of(table):
    rows = [[[*texel.split(), 0, 0, 0, 0][:4] for texel in row.split(",")] for row in table.split(";")]
    return np.array(rows, np.float32)


def table_for(format, shape):
    return next(texels_of(table) for each, of, table in TABLES if (each, of) == (format, shape))


def save_counting(shape):
    x = ar(*map(int, shape.split("x"))) + 1
    np.save("x.npy", x)
    return x


@pytest.mark.parametrize(("format", "shape", "table"), TABLES, ids=[f"{each[0]} {each[1]}" for each in TABLES])
def test_pack_gives_the_table_and_unpack_reads_it(format, shape, table):
    x, texels, options = save_counting(shape), texels_of(table), ["--format", *format.split()]
    assert cli("pack", "x.npy", *options, "-o", "packed.npy").succeeds().err == ""
    assert_same(np.load("packed.npy"), texels)
    texels.tofile("dump.bin")
    back = cli("unpack", "dump.bin:dtype=float32", "--shape", shape, *options, "-o", "y.npy", "--json").succeeds()
    assert back.json["warnings"] == []
    assert_same(np.load("y.npy"), x)


def test_every_layout_has_a_table():
    names = {format.split()[0].replace("-g2", "-gN") for format, _, _ in TABLES}
    assert names >= {*FRAMEWORKS, *FILTERS}


@pytest.mark.parametrize(
    ("format", "order", "shape", "image"),
    [
        ("mnn", "nchw", (2, 6, 3, 4, 5), (40, 6)),
        ("tnn", "nchw", (2, 6, 3, 4, 5), (10, 24)),
        ("mindspore", "nchw", (2, 10), (3, 2)),
        ("mace", "nchw", (2, 10), (3, 2)),
        ("nhc4w4", "nchw", (2, 6, 3, 4, 5), (5, 48)),
        ("nhwc4", "nhwc", (2, 10), (6, 1)),
    ],
)
def test_image_sizes(format, order, shape, image):
    assert TensorType(shape, order, format).image == image


def test_shapes_that_a_format_does_not_have():
    cli("pack", "random:5x1x3x3", "--format", "mace-depthwise").fails(2, "1, C, KH, KW", "tvm-weight")
    cli("pack", "random:5x2x3x3", "--format", "mnn-1x1").fails(2, "O, I, 1, 1")
    cli("pack", "random:5x2x3x3", "--format", "paddle-nblock-g2").fails(2, "2 groups")
    cli("pack", "random:5x2x3x3", "--format", "paddle-nblock-g0").fails(2, "unknown format", "paddle-nblock-gN")
    cli("pack", "random:2x5", "--format", "tnn", "--mem", "buffer").fails(2, "TNN's buffers hold plain tensors")
    cli("pack", "random:2x5", "--format", "mnn-host", "--mem", "image").fails(2, "buffer layout")
    assert "MACE has no layout for rank 3" in cli("pack", "random:2x5x3", "--format", "mace").succeeds().err


def test_unpack_says_which_name_would_suit_the_dump():
    np.zeros(2 * 8 * 3 * 7, np.float32).tofile("dump.bin")
    dump = "unpack", "dump.bin:dtype=float32", "--shape", "2x5x3x7", "-o", "y.npy", "--format"
    assert "--format mnn-host" in cli(*dump, "mnn").succeeds().err
    assert "--mem buffer" in cli(*dump, "tflite").succeeds().err
    np.save("image.npy", np.zeros((2, 3, 4), np.float32))
    cli("unpack", "image.npy", "--shape", "2x10").fails(2, "3x2", "fits mnn, tnn, mace, mindspore")


def test_info_says_which_name_suits_which_dump():
    facts = cli("info", "random:2x6x5", "--json").succeeds().json
    dumps = {(each["format"], each["mem"]): (each["axes"], each["image"], each["values"]) for each in facts["dumps"]}
    assert dumps["mnn", "image"] == ("nch", [2, 10], 80)
    assert dumps["mnn-host", "buffer"] == ("nch", None, 80)
    assert dumps["tnn", "buffer"] == ("nch", None, 60)
    assert ("mace", "image") not in dumps
    text = cli("info", "random:8x6x1x1").succeeds().out
    assert "mnn --mem buffer" in text
    assert "mnn-1x1" in text
    assert "mnn-filter" not in cli("info", "random:1x3x32x32").succeeds().out


@pytest.mark.parametrize(
    ("options", "format", "shape"),
    [
        ("--preset mnn", "mnn", "2x5x2"),
        ("--format tnn", "tnn", "1x5x2x1x2"),
        full("--preset tnn", "tnn", "3"),
        full("--preset mace", "mace --order nhwc", "2x5"),
        full("--preset mindspore", "mindspore --order nhwc", "2x2x5"),
        ("--format paddle-nblock-g2", "paddle-nblock-g2", "6x2x1x2"),
    ],
)
def test_a_kernel_gets_the_frameworks_image(options, format, shape):
    save_counting(shape)
    out = "--out y=y.npy:shape=x.height,x.width,4 --global x.width*x.height"
    kernel(SHOW_IMAGE, f"--in x=x.npy {out} {options}").succeeds()
    assert_same(np.load("y.npy"), table_for(format, shape))


def test_mindspore_turns_an_image_that_is_too_wide():
    call = "--in x=random:1x2x3x8 --out y:shape=48 --global 12 --format mindspore --order nhwc --json --max-image"
    images = [kernel(SHOW_IMAGE, f"{call} {limit}").succeeds().json["inputs"][0]["image"] for limit in ("6x9", "5x9")]
    assert images == [[6, 2], [2, 6]]


def test_a_kernel_gets_the_frameworks_buffer():
    x, texels = save_counting("2x5x1x2"), table_for("mnn --mem buffer", "2x5x1x2").reshape(-1)
    for how in ("x.npy:format=mnn", "x.npy --format mnn --mem buffer", "x.npy --preset mnn --mem buffer"):
        kernel(COPY_BUFFER, f"--in x={how} --out y=y.npy:format=plain:shape=32").succeeds()
        assert_same(np.load("y.npy"), texels)
    for name_alone in ("--preset mnn", "--format mnn"):
        outcome = kernel(COPY_BUFFER, f"--in x=x.npy --out y=y.npy:format=plain:shape=20 {name_alone}").succeeds()
        assert_same(np.load("y.npy"), x.reshape(-1))
        assert outcome.err == ""
    assert "add --mem buffer" in kernel(COPY_BUFFER, "--in x=x.npy --out y --preset mnn").succeeds().err
    kernel(COPY_BUFFER, "--in x=x.npy:format=tnn --out y=y.npy:shape=20").succeeds()
    assert_same(np.load("y.npy"), x.reshape(-1))
    kernel(COPY_BUFFER, "--in x=x.npy:format=mace --out y").fails(2, "plain nhwc")


def test_no_note_offers_a_layout_that_integer_buffers_would_not_get():
    outcome = kernel(COPY_BUFFER.replace("float", "int"), "--in x=random:1x5x2x2 --out y --preset mnn").succeeds()
    assert "--mem buffer" not in outcome.err


def test_tables_stay_plain_among_packed_buffers():
    source = """typedef struct { int step; float gain; } Setting;
    kernel void k(global const float* x, constant Setting* s, constant int* at, global float* y) {
      y[get_global_id(0)] = x[get_global_id(0)] * s->gain + at[1];
    }"""
    np.save("s.npy", np.frombuffer(np.int32(1).tobytes() + np.float32(2).tobytes(), np.uint8))
    np.save("at.npy", np.int32([5, 7]))
    x = save_counting("1x4x1x2")
    kernel(source, "--in x=x.npy --in s=s.npy --in at=at.npy --out y=y.npy --global 8 --mem buffer").succeeds()
    assert_same(np.load("y.npy"), 2 * x + 7)


@pytest.mark.parametrize(
    ("format", "mem", "shape", "layout", "image"),
    [
        ("mnn", "image", (2, 10), "nhc4w4", [3, 2]),
        ("tnn", "image", (2, 6, 3, 4, 5), "nhc4w4", [10, 24]),
        ("mnn", "buffer", (2, 6, 3, 4), "c4nhw4", None),
        ("tflite", "buffer", (2, 6, 3, 4), "c4hwn4", None),
        ("mace", "buffer", (2, 6, 3, 4), "plain", None),
    ],
)
def test_operators_run_in_the_frameworks_layout(runner, format, mem, shape, layout, image):
    x = normal(*shape)
    result = runner.run(c.Scale(scale=2), x, format=format, mem=mem)
    assert_same(result.array, 2 * x)
    for tensor in (*result.report.inputs, *result.report.outputs):
        assert (tensor["format"], tensor["image"]) == (layout, image)


@pytest.mark.full
@pytest.mark.parametrize(
    ("format", "order"), [("mnn", "nchw"), ("mnn", "nhwc"), ("tnn", "nchw"), ("tflite", "nhwc"), ("mace", "nchw")]
)
@pytest.mark.parametrize("shape", [(2, 5), (2, 5, 3), (2, 3, 2, 3, 5)], ids=str)
def test_a_frameworks_axes_change_no_answer(runner, format, order, shape):
    x, last, rank = normal(*shape), len(shape) - 1, len(shape)
    for op, *more in [
        (c.Sub(), normal(shape[-1])),
        (c.Sub(), normal(shape[-2], 1)),
        (c.Concat(axis=last), x),
        (c.Reduce(mode="mean", axes=[last - 1]),),
        (c.Transpose(perm=[*range(rank - 2), last, last - 1]),),
        (c.Expand(times=[1] * rank + [2]),),
        (c.Reshape(to=[prod(shape)]),),
        (c.MaxPool(kernel_shape=(1, 2)),),
    ]:
        runner.run(op, x, *more, format=format, order=order, verify=True).check()


def test_a_baseline_from_before_buffers_had_their_own_layouts():
    job = "relu", "random:2x8x4x4", "--mem", "buffer", "--format"
    Path("base.json").write_text(json.dumps(cli(*job, "nhc4w4", "--repeat", 3, "--json").succeeds().json))
    gate = "--baseline", "base.json", "--max-slowdown", 1e6, "--repeat", 3
    assert "another layout" in cli(*job, "mnn", *gate).succeeds().err
    cli(*job, "c4nhw4", *gate).fails(2, "another job")
    cli(*job, "tflite", *gate).fails(2, "another job")


def test_a_baseline_whose_images_had_other_sizes():
    job = "relu", "random:8x16", "--repeat", 3, "--format"
    Path("base.json").write_text(cli(*job, "nhc4w4", "--json").succeeds().out)
    gate = "--baseline", "base.json", "--max-slowdown", 1e6
    assert "another layout" in cli(*job, "mnn", *gate).succeeds().err
    assert "another layout" not in cli(*job, "paddle", *gate).succeeds().err


def test_a_sweep_keeps_within_the_image_limit():
    Path("ref.py").write_text("def same(x):\n    return x")
    source = """kernel void k(read_only image2d_t x, write_only image2d_t y) {
      int2 at = (int2)(get_global_id(0), get_global_id(1));
      write_imagef(y, at, read_imagef(x, at));
    }"""
    sweep = "--out y --max-image 8x8 --reference ref.py:same --sweep --json"
    record = kernel(source, f"--in x=random:1x4x8x8 {sweep}").succeeds().json["sweep"]
    assert (record["passed"] > 20, record["skipped"]) == (True, 0)
    wrong_when_wide = source.replace("read_imagef(x, at)", "read_imagef(x, at) + (at.x > 6)")
    record = kernel(wrong_when_wide, f"--in x=random:1x4x1x1 {sweep.replace('8x8', '8x1')}").json["sweep"]
    assert record["failing_shape"]
    kernel(source, f"--in x=random:1x4x9x9 {sweep}").fails(3, "past the limit")
