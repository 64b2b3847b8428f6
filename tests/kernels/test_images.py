"""Every type of image, with one, two or four channels, and normalized types. Each kernel asks for its own texels."""

import hashlib
import json
import re
import shutil
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import ar, assert_same, child_device, cli

from clgpu_ops import DeviceError, InputError, Kernel, Scale
from clgpu_ops.api.calls import make_call
from clgpu_ops.api.launching import Launcher
from clgpu_ops.kernels.images import image_type
from clgpu_ops.kernels.signature import Parameter, Signature, require_3d_writes
from clgpu_ops.kernels.spirv import MAGIC, signatures
from clgpu_ops.kernels.tensors import inherited_keys, keys_of_storage, lay_out
from clgpu_ops.tensors.types import TensorType

SOURCE = """
#define X get_global_id(0)
#define AT2 (int2)(X, get_global_id(1))
#define AT3 (int4)(X, get_global_id(1), get_global_id(2), 0)

// Each adds its place in the image, so that a tensor which lies elsewhere comes out wrong.
__kernel void layers(__read_only image3d_t x, __write_only image2d_array_t y, int skip) {
  int4 at = AT3;
  if (at.z != skip) write_imagef(y, at, read_imagef(x, at) + (float)(at.x + 10 * at.y + 100 * at.z));
}
#ifdef cl_khr_3d_image_writes
#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable
__kernel void volume(__read_only image2d_array_t x, __write_only image3d_t y) {
  write_imagef(y, AT3, read_imagef(x, AT3));
}
#endif
__kernel void stack(__read_only image2d_array_t x, __write_only image2d_array_t y) {
  write_imagef(y, AT3, read_imagef(x, AT3));
}
__kernel void integers(__read_only image2d_t x, __write_only image2d_t y) {
  write_imageui(y, AT2, read_imageui(x, AT2));
}
__kernel void flat(__global const float *x, __global float *y) { y[X] = x[X]; }
__kernel void line(__read_only image1d_t x, __write_only image1d_buffer_t y) {
  write_imagef(y, (int)X, read_imagef(x, (int)X) + (float)X);
}
__kernel void sums(__read_only image1d_buffer_t x, __global float *y, __read_only image3d_t spare) {
  float4 v = read_imagef(x, (int)X);
  y[X] = v.x + v.y + v.z + v.w;
}
__kernel void plane(__read_only image2d_t x, __write_only image2d_t y, float gain, float slope, int skip) {
  int2 at = AT2;
  if (at.x != skip) write_imagef(y, at, gain * read_imagef(x, at) + slope * at.x);
}
"""
COPY = {"gain": 1, "slope": 0, "skip": -1}
X = ar(2, 6, 3, 5)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("images") / "k.cl"
    path.write_text(SOURCE)
    return path


@pytest.fixture
def launch(runner, file):
    """`x` and `y` are keys, and `data` is the input."""

    def launch(name, data, x=None, y=None, args=(), **options):
        inputs = {"x": {"data": data, **(x or {})}}
        return runner.launch(Kernel(file, name), inputs, {"y": y or {}}, args, **options)

    return launch


def in_layers(x, lanes=4):
    n, c, h, w = np.indices(x.shape)
    return x + np.float32(w + 10 * h + 100 * (n * -(-x.shape[1] // lanes) + c // lanes))


def failed(result):
    (check,) = [each for each in result.report.checks if not each["ok"]]
    return check


@pytest.mark.parametrize(("channels", "lanes", "depth"), [("rgba", 4, 4), ("r", 1, 12)])
def test_a_layer_holds_one_block_of_channels(launch, channels, lanes, depth):
    keys = {"channels": channels}
    result = launch("layers", X, keys, keys, {"skip": "x.depth"}).check()
    assert_same(result.array, in_layers(X, lanes))
    assert result.report.launches[0]["global"] == [5, 3, depth]
    facts = [[each[key] for key in ("image_type", "image", "channels")] for each in result.report.outputs]
    assert facts == [["image2d_array_t", [5, 3, depth], channels]]


def test_other_formats_in_layers(launch):
    keys = {"format": "tflite"}
    n, c, h, w = np.indices(X.shape)
    expected = X + np.float32(2 * w + n + 10 * h + 100 * (c // 4))
    assert_same(launch("layers", X, keys, keys, {"skip": -1}).check().array, expected)


def test_3d_writes(runner, launch):
    if not runner.device.writes_3d_images:
        pytest.skip("needs cl_khr_3d_image_writes")
    assert_same(launch("volume", X, y={"dtype": "float16"}).check().array, X.astype(np.float16))


@pytest.mark.parametrize(("channels", "lanes"), [("rgba", 4), ("r", 1)])
def test_a_1d_image_holds_the_flat_values(launch, channels, lanes):
    x, keys = ar(3, 7), {"channels": channels}
    result = launch("line", x, keys, keys).check()
    assert_same(result.array, x + x // lanes)
    assert result.report.outputs[0]["image"] == [-(-21 // lanes)]


@pytest.mark.parametrize("options", [{}, {"order": "nhwc"}, {"format": "tflite"}])
def test_a_matrix_in_one_channel_lies_as_it_is(launch, options):
    keys = {"channels": "r"}
    result = launch("plane", ar(3, 7), keys, keys, COPY | {"slope": 1}, **options).check()
    assert_same(result.array, ar(3, 7) + ar(7))
    assert result.report.inputs[0]["image"] == [7, 3]


def test_two_channels_run_or_are_refused_by_name(runner, launch):
    keys = {"channels": "rg"}
    if "rg float32" in runner.device.image_formats["image3d_t"]:
        assert_same(launch("layers", X, keys, keys, {"skip": -1}).check().array, in_layers(X, 2))
    else:
        with pytest.raises(DeviceError, match=r"argument x is an image3d_t of float32 .*CL_RG\).* with r or rgba"):
            launch("layers", X, keys, keys, {"skip": -1})


@pytest.mark.parametrize(("shape", "more"), [((2, 3, 5, 4), {}), ((2, 3, 5, 1), {}), ((2, 3, 5), {"channels": "r"})])
def test_texels_are_the_image_itself(launch, shape, more):
    keys, (z, y, x, *_) = {"format": "texels", **more}, np.indices(shape)
    result = launch("layers", ar(*shape), keys, keys, {"skip": -1}).check()
    assert_same(result.array, ar(*shape) + np.float32(x + 10 * y + 100 * z))
    assert (result.report.inputs[0]["format"], result.report.inputs[0]["image"]) == ("texels", [5, 3, 2])


@pytest.mark.parametrize(
    ("dtype", "stored"), [("unorm8", "u1"), ("unorm16", "u2"), ("snorm8", "i1"), ("snorm16", "i2")]
)
def test_a_normalized_image_takes_and_gives_its_integers(runner, launch, dtype, stored):
    limits, keys = np.iinfo(stored), {"dtype": dtype}
    x = np.linspace(limits.min, limits.max, 256).astype(stored).reshape(4, 8, 8)
    # OpenCL does not require the signed types.
    if dtype.startswith("snorm") and f"rgba {dtype}" not in runner.device.image_formats["image2d_t"]:
        with pytest.raises(DeviceError, match=f"argument x is an image2d_t of {dtype} .* lacks"):
            launch("plane", x, keys, None, COPY)
        return
    fractions = launch("plane", x, keys, None, COPY).check().array
    assert np.array_equal(np.rint(fractions * limits.max), np.maximum(np.int32(x), -limits.max))
    result = launch("plane", x, keys, keys, COPY, expect=x).check()
    assert (result.array.dtype, result.report.outputs[0]["dtype"]) == (x.dtype, dtype)
    assert_same(np.maximum(result.array, -limits.max * (limits.min < 0)).ravel()[1:], x.ravel()[1:])


def test_a_normalized_output_may_round_a_tie_either_way_and_no_more(launch):
    def check(reference):
        keys = {"dtype": "unorm8"}
        return launch("plane", "random:4x8x8", keys, keys, COPY | {"gain": 0.5}, reference=reference)

    assert check(lambda x: x / 2).check().array.max() > 100  # Random values fill the range.
    assert failed(check(lambda x: x / 2 + 0.75))["name"] == "reference"
    assert "None is off by more than 1" in failed(check(lambda x: x // 4 * 2 + 1))["message"]


def test_an_unwritten_integer_is_told_from_one_that_looks_like_poison(launch):
    x, keys = np.full((3, 5), 0xA5, np.uint8), {"dtype": "unorm8", "channels": "r"}
    assert_same(launch("plane", x, keys, keys, COPY).check().array, x)
    check = failed(launch("plane", x, keys, keys, COPY | {"skip": 2}, expect=x))
    assert (check["name"], check["count"], check["texel"]) == ("unwritten", 3, {"x": 2, "y": 0, "lane": 0})


def test_faults_name_their_layer(launch):
    check = failed(launch("layers", X, args={"skip": 3}))
    assert (check["count"], check["texel"]) == (30, {"x": 0, "y": 0, "z": 3, "lane": 0})
    expected = in_layers(X)
    expected[1, 1, 2, 4] += 1
    with pytest.raises(AssertionError, match=r"texel x,y,z.*\n.*\[1,1,2,4\] +4,2,2 +1 "):
        launch("layers", X, args={"skip": -1}, expect=expected).check()


@pytest.mark.parametrize("dtype", ["float32", "unorm16"])
@pytest.mark.parametrize(("size", "ok"), [(8, True), (7, False)])
def test_padding_is_the_end_of_a_1d_image(launch, dtype, size, ok):
    result = launch("sums", ar(size), {"dtype": dtype}, {"shape": 2}, {"spare": "unused"}, check_padding=True)
    assert [each["name"] for each in result.report.checks if not each["ok"]] == ["padding"] * (not ok)


def test_kept_tensors_pass_to_kernels_and_operators(runner, launch):
    kept = launch("layers", X, args={"skip": -1}, keep=True).tensor
    assert_same(runner.run(Scale(scale=2), kept).array, 2 * in_layers(X))
    assert_same(launch("stack", kept).check().array, in_layers(X))
    assert_same(launch("plane", kept, args=COPY).check().array, in_layers(X))
    assert_same(launch("layers", runner.upload(X, format="nc4hw4"), args={"skip": -1}).check().array, in_layers(X))

    x, keys = X.astype(np.uint8), {"dtype": "unorm8"}
    kept = launch("plane", x, keys, keys, COPY, keep=True).tensor
    assert_same(np.rint(255 * launch("plane", kept, keys, None, COPY).array), X)
    as_integers = launch("plane", kept, args=COPY)
    assert_same(as_integers.array, X)
    assert "stored integers of a unorm8 image" in as_integers.report.warnings[0]


def test_sweeps_and_tuning(launch, tmp_path):
    keys = {"channels": "r", "dtype": "unorm8"}
    sweep = launch("plane", "random:3x5", keys, keys, COPY | {"skip": 4}, reference=lambda x: x, sweep=True)
    assert sweep.report.sweep["failing_shape"] == [1, 5]
    options = {"tune": True, "tune_budget": 0.1, "tuning_file": tmp_path / "tuning.json"}
    assert launch("layers", X, args={"skip": -1}, expect=in_layers(X), **options).check().report.tuning


@pytest.mark.parametrize("type", ["image1d_buffer_t", "image2d_t", "image3d_t"])
@pytest.mark.parametrize("given", [{}, {"channels": "r"}, {"channels": "rg"}, {"format": "texels"}])
def test_storage_keys_give_the_same_storage(type, given):
    parameter, shape = Parameter("x", f"__read_only {type}", "image"), (1, 1, 5, 2)
    default = image_type(parameter, {}, shape, "nchw", "nhc4w4", "float32")
    stored = lay_out(parameter, given | {"dtype": "snorm16"}, shape, default, "nhc4w4")
    assert lay_out(parameter, keys_of_storage(given, stored), shape, default, "nhc4w4") == stored != default


@pytest.mark.parametrize(
    ("type", "call", "inherited"),
    [
        ("image2d_t", "read_imagef", {"format": "texels", "channels": "rg", "dtype": "unorm8"}),
        ("image2d_t", "read_imageui", {"format": "texels", "channels": "rg"}),
        ("image1d_buffer_t", "read_imageh", {"channels": "rg", "dtype": "unorm8"}),
    ],
)
def test_another_image_inherits_the_keys_that_it_can_take(type, call, inherited):
    keys, first = {"format": "texels", "dtype": "unorm8"}, Parameter("x", "__read_only image2d_t", "image")
    stored = lay_out(first, keys, (3, 5, 2), TensorType(()), "nhc4w4")
    assert (
        inherited_keys(keys, stored, Parameter("x", f"__read_only {type}", "image", image_calls=(call,))) == inherited
    )
    assert not inherited_keys(keys, stored, Parameter("x", "__global uchar*", "buffer"))


def test_a_pipeline_passes_images_on(runner, file):
    def step(name, y=None, **args):
        return Kernel(file, name), {"outputs": {"y": y or {}}, "args": args}

    r = {"channels": "r"}
    first = Kernel(file, "stack"), {"inputs": {"x": {"data": "@", **r}}, "outputs": {"y": r}}
    steps = first, step("stack", r), step("layers", r, skip=-1), Scale(scale=2), step("line"), step("flat")
    result = runner.chain(X, *steps).check()
    assert_same(result.array, 2 * in_layers(X, 1) + X // 4)
    (warning,) = result.report.warnings  # A buffer may well be what an image1d_buffer_t views.
    assert re.match(r"step 3 .* float32 nc4hw4 r image2d_array_t .* float32 nc4hw4 r image3d_t", warning)


def test_rivals_may_take_other_images(launch, file):
    keys = {"format": "texels", "dtype": "unorm8"}
    rivals = [
        (Kernel(file, name), {"outputs": {"y": y}}) for name, y in [("integers", {}), ("stack", {}), ("line", {})]
    ]
    report = launch("plane", ar(3, 5, 1).astype(np.uint8), keys, keys, COPY, versus=rivals).report
    assert [each["ok"] for each in report.versus] == [True, True, False]
    assert [each["launches"][0]["global"] for each in report.versus] == [[5, 3], [5, 3, 1], [15]]


def test_likely_mistakes_get_a_warning(launch):
    (warning, *_) = launch("plane", ar(3, 5, 4), {"format": "texels"}, args=COPY).report.warnings
    assert "y has the shape of x's texels, but is packed as nhc4w4" in warning
    (warning,) = launch("stack", X, format="tflite").report.warnings
    assert "is for 2-D images" in warning


@pytest.mark.full
def test_half_reads_and_writes_them(runner, tmp_path):
    (path := tmp_path / "half.cl").write_text(
        "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"
        "__kernel void k(__read_only image1d_buffer_t x, __write_only image2d_array_t y) {\n"
        "  int i = get_global_id(0); write_imageh(y, (int4)(i, 0, 0, 0), read_imageh(x, i) / 2); }"
    )

    def halve(dtype):
        x, y = {"data": "random:1x1x9x4", "dtype": dtype}, {"format": "texels", "dtype": dtype}
        return runner.launch(Kernel(path), {"x": x}, {"y": y}, reference=lambda x: x / 2).report

    assert halve("float16").ok
    assert halve("unorm8").ok
    assert "x is unorm16, and passes through half" in halve("unorm16").warnings[0]


def test_an_image_that_cannot_be_bound_is_named(runner, tmp_path):
    (path := tmp_path / "k.cl").write_text("__kernel void k(__read_only image1d_array_t x, __global int *y) {}")
    with pytest.raises(InputError, match="cannot pass x, of type __read_only image1d_array_t"):
        runner.launch(Kernel(path), {"x": X}, ["y"])


def test_a_sweep_of_texels_keeps_their_channels(launch):
    keys = {"format": "texels"}
    sweep = launch("plane", "random:1x3x2x4", keys, keys, COPY | {"skip": 4}, sweep=True).report.sweep
    assert (sweep["failing_shape"], sweep["skipped"]) == ([1, 1, 5, 4], 0)


def test_a_listing_leaves_layers_to_the_default_global_size(file):
    assert "--global" not in cli("run", file, "--kernel", "layers", "--list").succeeds().out


def test_each_type_has_its_own_limit(runner, launch):
    most = runner.device.max_image_sizes["image3d_t"][2]
    with pytest.raises(DeviceError, match=f"argument x's nc4hw4 image3d_t is 1x1x{most + 1}, past the limit"):
        launch("layers", ar(most + 1, 1, 1, 1), args={"skip": -1})
    with pytest.raises(DeviceError, match=f"image3d_t is 5x3x4, past the limit of 4x4x{most}"):
        launch("layers", X, args={"skip": -1}, max_image=(4, 4))
    with pytest.raises(DeviceError, match="image1d_t is 45, past the limit of 4\\."):
        launch("line", X, max_image=(4, 4))
    launch("sums", ar(40), y={"shape": 10}, args={"spare": "unused"}, max_image=(4, 4)).check()


def test_what_a_device_lacks_is_named(file):
    device = child_device()
    info = device.info

    def bind(name, **changes):
        device.info = replace(info, name="Phone", **changes)
        launcher = Launcher(Kernel(file, name), make_call({"x": X}, ["y"], {}, {}, np.asarray), device, {})
        launcher.bind(launcher.own_case)

    with pytest.raises(DeviceError, match="argument x is an image1d_t, which Phone lacks"):
        bind("line", max_image_sizes={"image2d_t": (64, 64)})
    with pytest.raises(
        DeviceError, match=r"image1d_t of float32 .*CL_RGBA\), which Phone lacks. It has float32 with r\."
    ):
        bind("line", image_formats={"image1d_t": ["r float32"]})
    writer = Signature(
        "k", place="k.cl:1", parameters=(Parameter("y", "__write_only image3d_t", "image", False, True),)
    )
    with pytest.raises(DeviceError, match="image3d_t y, and Phone lacks cl_khr_3d_image_writes"):
        require_3d_writes(writer, replace(info, name="Phone", extensions=[]))


@pytest.mark.parametrize(
    ("name", "x", "y", "words"),
    [
        ("plane", {"channels": "rgb"}, {}, "r, rg or rgba, not 'rgb'"),
        ("plane", {"format": "texels"}, {}, r"\(height, width, 1 or 2 or 4\), not 2x6x3x5"),
        ("plane", {"dtype": "snorm8"}, {}, "stored integers, from -128 to 127"),
        ("layers", {"format": "hc4wn4"}, {}, "hc4wn4 has no layers"),
        ("layers", {"format": "plain"}, {}, "plain has no layers"),
        ("sums", {}, {"channels": "r"}, "y is a buffer, and 'channels' is for images"),
        ("sums", {}, {"dtype": "unorm8"}, "y is a buffer, and 'unorm8' is for images"),
    ],
)
def test_bad_keys(launch, name, x, y, words):
    args = {"plane": COPY, "layers": {"skip": -1}, "sums": {"spare": "unused"}}[name]
    with pytest.raises(InputError, match=words):
        launch(name, X, x, y, args)


def test_dumps_and_text_hold_the_stored_integers(file, folder):
    x = np.uint8([[0, 51, 255], [102, 153, 204]])
    x.tofile("x.bin")
    np.savetxt("x.txt", x, "%d")
    np.save("fractions.npy", np.float32(x / 255))
    rest = "--out y:channels=r --arg gain=1 --arg slope=0 --arg skip=-1 --expect fractions.npy"
    for name in ("x.bin:shape=2x3", "x.txt"):
        given = f"x={name}:dtype=unorm8:channels=r"
        outcome = cli("run", file, "--kernel", "plane", "--in", given, *rest.split()).succeeds()
        assert "image2d_t 3x2 r unorm8" in outcome.out


def test_a_compiled_file_knows_its_images(runner, tmp_path):
    path = tmp_path / "line.cl"
    path.write_text(SOURCE[SOURCE.index("__kernel void line") : SOURCE.index("__kernel void sums")])
    head, _, body = runner.compile(Kernel(path, defines={"X": "get_global_id(0)"})).split(b"\n", 2)
    facts, _, binary = body.partition(b"\n")
    assert [each["kind"] for each in json.loads(facts)[0]["kernels"][0]["parameters"]] == ["image", "image"]
    # As the files from before clops could bind them have it.
    body = facts.replace(b'"kind": "image"', b'"kind": "unsupported"') + b"\n" + binary
    Path(path).write_bytes(b"\n".join([head, hashlib.sha256(body).hexdigest().encode(), body]))
    assert_same(runner.launch(Kernel(path), {"x": ar(9)}, ["y"]).check().array, ar(9) + ar(9) // 4)


@pytest.mark.parametrize(
    ("dimension", "depth", "arrayed", "type", "kind"),
    [
        (0, 0, 0, "image1d_t", "image"),
        (5, 0, 0, "image1d_buffer_t", "image"),
        (1, 0, 1, "image2d_array_t", "image"),
        (2, 0, 0, "image3d_t", "image"),
        (0, 0, 1, "image1d_array_t", "unsupported"),
        (1, 1, 0, "image2d_depth_t", "unsupported"),
    ],
)
def test_spirv_names_its_images(dimension, depth, arrayed, type, kind):
    image = (25, 2, 1, dimension, depth, arrayed, 0, 0, 0, 1)
    instructions = [(15, 6, 4, ord("k")), (19, 1), image, (33, 3, 1, 2), (54, 1, 4, 0, 3), (55, 2, 5), (56,)]
    words = [word for opcode, *operands in instructions for word in ((len(operands) + 1) << 16 | opcode, *operands)]
    (signature,) = signatures(MAGIC + struct.pack(f"<{4 + len(words)}I", 0x10000, 0, 9, 0, *words), "m.spv")
    assert [(each.declaration, each.kind) for each in signature.parameters] == [(f"__write_only {type}", kind)]


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")
def test_oclgrind_takes_them_too(launch):
    keys = {"channels": "rg"}
    assert_same(launch("layers", X, keys, keys, {"skip": -1}, sanitize=True).check().array, in_layers(X, 2))
    result = launch("line", ar(8), sanitize=True, global_size=3)
    assert "Invalid" in failed(result)["message"]
