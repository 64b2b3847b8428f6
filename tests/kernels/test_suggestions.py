"""--list and the error for a missing argument guess values from names, say so, and can be pasted."""

import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, kernel, normal

from clgpu_ops import InputError, Kernel
from clgpu_ops.kernels.signature import Parameter, Signature
from clgpu_ops.kernels.suggestions import suggest

pytestmark = pytest.mark.usefixtures("folder")

# It subtracts two tensors, and is right only if every size and step is.
SOURCE = """
__kernel void k(__global const char *src0, ulong offset0, __global const float *src1, __global char *dst,
                int global_size_dim0, int ne00, int ne01, ulong nb01, ulong nb02, int2 input_shape, int out_w_blocks,
                float gain) {
  int i = get_global_id(0), row = i / ne00;
  float a = ((__global const float *)(src0 + offset0 + row / ne01 * nb02 + row % ne01 * nb01))[i % ne00];
  bool sizes = global_size_dim0 == 210 && input_shape.x == 3 && input_shape.y == 7 && out_w_blocks == 2;
  ((__global float *)dst)[i] = sizes ? gain * (a - src1[i]) : 0;
}"""
DIFFERENCE = normal(2, 5, 3, 7) - normal(2, 5, 3, 7, seed=1)


def test_the_listed_command_can_be_pasted_and_is_right():
    table, script = kernel(SOURCE, "--list").succeeds().out.split("\n\n", 1)
    rows = [" ".join(line.split()) for line in table.splitlines()]
    assert "9 int2 input_shape guess: src0.h,src0.w" in rows
    assert "11 float gain" in rows
    guessed, placeholders = script.partition("clops run")[0].split("# Placeholders")
    assert ("out_w_blocks" in guessed, "gain" in guessed, "gain" in placeholders) == (True, False, True)
    # A real shell reads it, with a stand-in for clops that prints its arguments.
    shell = subprocess.run(["sh", "-ec", 'clops() { printf "%s\\n" "$@"; }\n' + script], capture_output=True, text=True)
    assert (shell.returncode, shell.stderr) == (0, "")
    words = shell.stdout.splitlines()
    outcome = cli(*words, "-o", "y.npy").succeeds()
    np.testing.assert_array_equal(np.load("y.npy"), DIFFERENCE)
    assert "seed" not in outcome.err

    (listed,) = kernel(SOURCE, "--list --json").json["kernels"]
    assert shlex.split(listed["command"])[1:] == words
    assert [each["name"] for each in listed["arguments"] if not each["guessed"]] == ["src1", "gain"]
    assert listed["arguments"][5] == {
        "name": "ne00",
        "type": "int",
        "kind": "value",
        "suggestion": "--arg ne00=src0.w",
        "guessed": True,
    }


def test_the_error_suggests_the_same_and_spares_seeds_in_use(runner):
    given = "--in src1=random:2x5x3x7:seed=1 --arg gain=1"
    hint, guessed = kernel(SOURCE, given).fails(2).err.splitlines()[0].split("example: ")[1].split(" (guessed: ")
    assert guessed.startswith("src0, offset0, dst, ")
    kernel(SOURCE, f"{given} {hint} -o y.npy").succeeds()
    np.testing.assert_array_equal(np.load("y.npy"), DIFFERENCE)
    kernel(SOURCE, "--in src1=random:4").fails(2, "src0=random:src1.shape:seed=1")
    with pytest.raises(InputError, match=r"`outputs=\{'dst': \{'dtype': 'float32'\}\}`"):
        runner.launch(Kernel(Path("k.cl")), {}, [])


def guess(tensors, name, count=1, kernel_name="k", kind="image", type="image2d_t", **bound):
    """What is guessed for one integer argument. The last of `tensors` is the output."""
    *inputs, output = tensors.split()
    parameters = [Parameter(each, type, kind) for each in inputs] + [Parameter(output, type, kind, writable=True)]
    parameters.append(Parameter(name, "", "value", scalars=tuple((4 * at, "int32") for at in range(count))))
    last = suggest(Signature(kernel_name, tuple(parameters), "k.cl"), **bound)[-1]
    return last.value if last.guessed else None


@pytest.mark.parametrize(
    ("name", "count", "expected"),
    [
        ("input_width", 1, "x.w"),
        ("inputHeight", 1, "x.h"),
        ("out_C", 1, "y.c"),
        ("in_ch", 1, "x.c"),
        ("IW", 1, "x.w"),
        ("batch", 1, "x.n"),
        ("out_c_blocks", 1, "y.c4"),
        ("dstChannelC4", 1, "y.c4"),
        ("out_w_blocks", 1, "ceil_div(y.w,2)"),
        ("out_h_blocks", 1, "y.h"),
        ("filter_width", 1, "weights.w"),
        ("bias_size", 1, "bias.size"),
        ("kernel_shape", 2, "weights.h,weights.w"),
        ("out_hw", 2, "y.h,y.w"),
        ("input_wh", 2, "x.w,x.h"),
        ("input_shape", 4, "x.n,x.h,x.w,x.c4"),
        ("global_dim2", 1, "global.z"),
        ("item_w", 1, "global.y"),
        ("pad_hw", 2, "0,0"),
        ("pad_width", 1, "0"),
        *((name, 1, None) for name in ("N", "h", "stride_w", "kernel_size", "input_shape", "eps", "ne10", "_")),
        ("input_width", 2, None),
        ("stride_shape", 2, None),
    ],
)
def test_names(name, count, expected):
    assert guess("weights x bias y", name, count, "conv_c8h1w2") == expected


def test_which_tensor_a_name_means():
    assert guess("input0 input1_ptr out", "input1_height") == "input1_ptr.h"
    assert guess("src0 src1 dst", "nb12", kernel_name="add_f16", kind="buffer") == "2*src1.w*src1.h"
    assert guess("src0 src1 dst", "ne3") == "dst.n"
    assert guess("y", "width") == "y.w"
    assert guess("x y", "filter_width") is None
    assert guess("a b y", "width", args=["a"]) == "b.w"  # An unused tensor has no sizes.


@pytest.mark.parametrize(
    ("kernel_name", "expected"),
    [
        ("add", ["4", "4", "4"]),
        ("mul_mat_f16_f32_l4", ["2", "4", "4"]),
        ("cpy_f32_f16", ["4", "2", "2"]),
        ("mul_mv_q8_0_f32", [None, "4", "4"]),
    ],
)
def test_byte_steps_follow_the_types_in_the_kernels_name(kernel_name, expected):
    steps = [guess("src0 src1 dst", name, kernel_name=kernel_name, kind="buffer") for name in ("nb00", "nb10", "nb0")]
    assert steps == expected


def test_sizes_that_only_other_kinds_of_image_have():
    assert guess("x y", "width", type="image1d_buffer_t") == "x.width"
    assert guess("x y", "out_depth", type="image3d_t") == "y.depth"
    assert guess("x y", "depth") is None
