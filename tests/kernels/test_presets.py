"""Presets build a kernel as its framework's host code would."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from click.shell_completion import ShellComplete
from helpers import AT, IMAGES, SAMPLER, ar, assert_same, cli, full, kernel, on_buffers

from clgpu_ops import InputError, Kernel
from clgpu_ops.cli.run import run
from clgpu_ops.device.discovery import select

X = ar(2, 5, 3, 7)
HEAD = f"""#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define J_(a, b) a##b
#define J(a, b) J_(a, b)
{SAMPLER}"""
# Adds 10 times the size of the arithmetic's type, and the size of the storage's.
MACE_SIZES = f"""{HEAD} __kernel void k({IMAGES}) {{ {AT}
  J(DATA_TYPE, 4) v = J(read_image, CMD_DATA_TYPE)(x, S, at);
  J(write_image, CMD_DATA_TYPE)(y, at, v + (J(DATA_TYPE, 4))(sizeof(DATA_TYPE) * 10 + sizeof(IN_DATA_TYPE))); }}"""
# A sum in half stops at 2048.
MNN_SUM = HEAD + on_buffers(
    "COMPUTE_FLOAT sum = 0; for (int k = 0; k < 4096; k++) sum += CONVERT_COMPUTE_FLOAT(x[k]); y[i] = sum;", "FLOAT"
)
SUM_ARGS = "--in x=random:4096:low=1:high=1 --out y=y.npy:shape=1"
# The driver and Clang must agree on the macro, or the integers are misread.
FAST_OR_NOT = "#ifdef __FAST_RELAXED_MATH__\n#define T int\n#else\n#define T float\n#endif\n" + on_buffers(
    "y[i] = x[i] / 2;", "T"
)


@pytest.fixture(autouse=True)
def input_file(folder):
    np.save("x.npy", X)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("preset", "read", "write", "vector", "layout"),
    [
        ("mindspore", "READ_IMAGE", "WRITE_IMAGE", "FLT4", ["nhwc4", "nhwc"]),
        ("mnn", "RI_DATA", "WI_F", "COMPUTE_FLOAT4", ["nhc4w4", "nchw"]),
        ("tnn", "RI_F", "WI_F", "FLOAT4", ["nhc4w4", "nchw"]),
        (
            "mace",
            "J(read_image, CMD_DATA_TYPE)",
            "J(write_image, CMD_DATA_TYPE)",
            "J(DATA_TYPE, 4)",
            ["nhc4w4", "nhwc"],
        ),
        ("paddle", "read_imagef", "write_imagef", "float4", ["nhc4w4", "nchw"]),
    ],
)
def test_presets(preset, read, write, vector, layout, precision):
    source = f"{HEAD} __kernel void k({IMAGES}) {{ {AT} {vector} v = {read}(x, S, at); {write}(y, at, v + v); }}"
    report = kernel(source, f"--in x.npy --out y.npy --preset {preset} --precision {precision} --json").succeeds().json
    assert [report["inputs"][0]["format"], report["inputs"][0]["order"]] == layout
    assert_same(np.load("y.npy"), (X * 2).astype(report["outputs"][0]["dtype"]))


class TestNames:
    def test_variants_come_in_any_order_and_case(self):
        assert Kernel("k.cl", preset="MNN-fast-Normal").preset == "mnn-normal-fast"

    @pytest.mark.parametrize("name", ["", "ncnn", "tnn-low", "mnn-low-high", "mnn-fast-fast", "fast-mnn", "mnn-", 3])
    def test_a_wrong_one_lists_what_there_is(self, name):
        with pytest.raises(InputError, match=r"paddle\[-fast\].* mnn\[-high\|-normal\|-low\]"):
            Kernel("k.cl", preset=name)

    def test_completion_offers_variants_after_a_framework(self):
        def offered(start):
            return [each.value for each in ShellComplete(run, {}, "run", "").get_completions(["--preset"], start)]

        assert offered("m") == ["mindspore", "mnn", "mace"]
        assert {"mnn-normal", "mnn-normal-fast"} <= set(offered("mnn-n"))


class TestMnn:
    @pytest.mark.parametrize(
        ("preset", "total"),
        [
            full("mnn-high", np.float32(4096)),
            ("mnn-normal", np.float16(4096)),
            ("mnn-low", np.float16(2048)),
            full("mnn --precision fp16", np.float16(2048)),
        ],
    )
    def test_modes(self, preset, total):
        kernel(MNN_SUM, f"{SUM_ARGS} --preset {preset} --build-option=-cl-opt-disable").succeeds()
        assert_same(np.load("y.npy"), [total])

    def test_a_mode_refuses_another_precision(self):
        kernel(MNN_SUM, f"{SUM_ARGS} --preset mnn-normal --precision fp32").fails(2, "mnn-normal stores fp16")

    def test_a_compiled_file_remembers_its_variant(self):
        Path("k.cl").write_text(MNN_SUM)
        cli("compile", "k.cl", "--preset", "mnn-normal", "-o", "k.bin").succeeds()
        for given in ([], ["--preset", "mnn-normal"]):
            cli("run", "k.bin", *SUM_ARGS.split(), *given).succeeds()
            assert_same(np.load("y.npy"), np.float16([4096]))
        for other in ("mnn", "mnn-low", "mnn-normal-fast"):
            cli("run", "k.bin", "--list", "--preset", other).fails(2, f"mnn-normal, not {other}.")


class TestMace:
    ARGS = "--in x.npy --out y.npy --preset mace --precision fp16"

    @pytest.mark.parametrize(
        ("defines", "sizes"), [("", 42), ("-D DATA_TYPE=half", 22), full("-D CMD_DATA_TYPE=h", 22)]
    )
    def test_half_images_get_float_arithmetic_unless_the_user_says(self, defines, sizes):
        kernel(MACE_SIZES, f"{self.ARGS} {defines}").succeeds()
        assert_same(np.load("y.npy"), np.float16(X + sizes))

    @pytest.mark.parametrize(("declared", "size"), [full("IN_DATA_TYPE", 4), ("DATA_TYPE", 2)])
    def test_buffers_stay_half(self, declared, size):
        source = f"{HEAD} typedef {declared} T; {on_buffers('y[i] = x[i] + sizeof(DATA_TYPE);', 'T')}"
        kernel(source, self.ARGS).succeeds()
        assert_same(np.load("y.npy"), np.float16(X + size))

    @pytest.mark.full
    def test_a_file_that_is_valid_only_in_half_gets_it(self):
        kernel(MACE_SIZES.replace("J(DATA_TYPE, 4) v", "half4 v"), self.ARGS).succeeds()
        assert_same(np.load("y.npy"), np.float16(X + 22))

    @pytest.mark.full
    def test_half_buffers_in_a_file_that_is_valid_only_in_float(self):
        source = HEAD + on_buffers("float4 v = (J(DATA_TYPE, 4))(x[i]); y[i] = v.x;", "DATA_TYPE")
        assert kernel(source, f"{self.ARGS} --json").succeeds().json["fp16_emulated"]
        assert_same(np.load("y.npy"), np.float16(X))
        kernel(source, f"{self.ARGS} --half real").fails(2, "not valid with halves")


class TestMindSpore:
    def test_the_image_limit_is_the_devices_or_lower(self):
        own = select().max_image[0]
        for option, width in [("", own), ("--max-image 99x77", 99), ("--max-image 9999999x77", own)]:
            source = on_buffers("y[i] = MAX_IMAGE2D_WIDTH;")
            kernel(source, f"--in x=random:1 --out y.npy --preset mindspore {option}").succeeds()
            assert np.load("y.npy").tolist() == [width]

    @pytest.mark.parametrize(("precision", "dtype"), [full("fp32", np.float32), ("fp16", np.float16)])
    def test_the_macros_of_its_softmax(self, precision, dtype):
        body = "WRITE_IMAGEOUT(y, at, OUT_FLT4(read_imagef(x, S, at)));"
        source = f"{HEAD} __kernel void k({IMAGES}) {{ {AT} {body} }}"
        kernel(source, f"--in x.npy --out y.npy --preset mindspore --precision {precision}").succeeds()
        assert_same(np.load("y.npy"), dtype(X))


class TestFast:
    @pytest.mark.parametrize(
        ("preset", "relaxed"),
        [
            full("paddle", False),
            ("paddle-fast", True),
            ("mnn-fast", False),
            *(full(f"{name}-fast", True) for name in ("tnn", "mace", "mindspore")),
        ],
    )
    def test_the_driver_and_clang_get_the_frameworks_flags(self, runner, preset, relaxed):
        Path("k.cl").write_text(FAST_OR_NOT)
        built = Kernel("k.cl", preset=preset)
        assert_same(runner.launch(built, {"x": [3]}, ["y"]).array, np.int32([1]) if relaxed else np.float32([1.5]))
        assert ("-cl-mad-enable" in runner.build(built).program.options) == preset.endswith("-fast")

    @pytest.mark.full
    def test_flags_cannot_be_added_to_a_compiled_file(self):
        Path("k.cl").write_text(FAST_OR_NOT)
        cli("compile", "k.cl", "-o", "k.bin").succeeds()
        cli("run", "k.bin", "--list", "--preset", "tnn").succeeds()
        cli("run", "k.bin", "--list", "--preset", "tnn-fast").fails(2, "no preset")

    @pytest.mark.parametrize("precision", [full("fp32"), "fp16"])
    @pytest.mark.parametrize("body", [full("if (i) y[i] = x[i];"), "y[i] = fmax(y[i], x[i]);"])
    def test_unwritten_outputs_are_still_found(self, body, precision):
        args = f"--in x.npy --out y --preset tnn-fast --precision {precision} --json"
        checks = kernel(HEAD + on_buffers(body, "FLOAT"), args).json["checks"]
        assert [each["name"] for each in checks if not each["ok"]] == ["unwritten"]

    @pytest.mark.full
    def test_an_overflow_in_half_is_still_named(self, runner):
        Path("k.cl").write_text(HEAD + on_buffers("volatile FLOAT square = x[i] * x[i]; y[i] = sqrt(square);", "FLOAT"))
        x = np.float16(X + 300)
        report = runner.launch(Kernel("k.cl", preset="tnn-fast"), {"x": x}, ["y"], expect=x).report
        (failed,) = (each for each in report.checks if not each["ok"])
        assert failed["fp16"]["overflow"]

    @pytest.mark.full
    @pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")
    def test_the_sanitizer_still_finds_a_bad_read(self):
        source = HEAD + on_buffers("y[i] = x[i + 1];", "FLOAT")
        outcome = kernel(source, "--in x=random:4 --out y --preset tnn-fast --precision fp16 --sanitize")
        assert (outcome.status, "Invalid read" in outcome.out) == (1, True)
