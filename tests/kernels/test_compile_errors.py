"""The first line of a compile error names its cause."""

import pytest
from helpers import full, kernel, on_buffers

pytestmark = pytest.mark.usefixtures("folder")

ENABLE = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"


def first_line(source, args=""):
    return kernel(source, f"--list {args}").fails(2, "does not compile").err.splitlines()[0]


@pytest.mark.parametrize("real", ["float", "half"])
@pytest.mark.parametrize(
    ("before", "body", "words"),
    [
        ("", "y[i] = x[i] * GAIN + BIAS;", ["GAIN, BIAS are not defined", "-D"]),
        ('#include "common.h"\n', "y[i] = HELPER(x[i]);", ['"common.h" is not found', "-I"]),
        ("", "y[i] = qcom_sub_group_shuffle_xor(x[i], LANES);", ["qcom_sub_group_shuffle_xor", "Adreno"]),
        full("", "FLT4 v = TO_FLT4(0);", ["FLT4", "--preset mindspore"]),
        full("#ifndef TILE\n#error give TILE\n#endif\n", "", ["give TILE", "k.cl:3"]),
        full("", "y[i] = sub_group_size;", ["undeclared identifier"]),
        full("", "barrier(CLK_LOCAL_MEM_FENSE);", ["undeclared identifier"]),
        full("", "y[i] = LATER; }\n#define LATER 1\nvoid f(void) {", ["undeclared identifier"]),
        full("float absent(float v);\n", "y[i] = absent(x[i]);", ["absent"]),
        full("", "y[i] = x[index];", ["'index'", "k.cl:4"]),
    ],
)
def test_causes(real, before, body, words):
    line = first_line(ENABLE + before + on_buffers(body, real))
    assert [word for word in words if word not in line] == []
    assert "emulate" not in line


def test_a_refused_build_option():
    assert "-no-such-flag" in first_line(on_buffers("y[i] = 0;"), "--build-option=-no-such-flag")


def test_code_that_is_valid_only_in_float():
    source = ENABLE + on_buffers("float4 v = vload4(0, x); y[i] = v.x;", "half")
    assert "not valid with halves" in first_line(source)
    kernel(source, "--in x=random:4 --out y --half wide").succeeds()
