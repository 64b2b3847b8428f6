"""The half header builds beside the user's code, under any option, and with only the lines that are called."""

import math
import platform
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from half_device import device, is_intel, run
from helpers import ROOT, environment, full

from clgpu_ops.errors import BuildError
from clgpu_ops.kernels.real_half import with_half_builtins
from clgpu_ops.kernels.source import Line

HEADERS = {f"<{path.name}>": path.read_text() for path in (ROOT / "cl").glob("half*.h")}
EVERY_NAME = re.findall(r"^CLOPS_\w+\(CLOPS_\w+, (\w+)\)$", "".join(HEADERS.values()), re.M)


# ---- Living with the user's code and the driver's ----

# Calls with mixed arguments, and the type that a driver with cl_khr_fp16 gives them. f is a float and i an int.
RESULT_TYPES = {
    "half": ["exp(h)", "fmax(h, 0)", "pow(h, 2)", "ldexp(h, 2)", "dot(v, v)", "mad(h, h, 1)", "convert_half(i)"],
    "half4": [
        "max(v, 0.0f)",
        "max(v, 0)",
        "fmax(v, 0)",
        "fmin(v, f)",
        "clamp(v, 0, 6)",
        "clamp(v, 0.0f, 6.0f)",
        "pow(v, 2.0f)",
        "mix(v, v, 0.5f)",
        "step(0, v)",
        "mad(v, h, v)",
        "fma(h, v, v)",
        "fmax(0, v)",
        "select(v, v, (short4)0)",
        "select(v, 0, v < v)",
        "select((half4)0, v, isnan(v))",
        "vload4(0, in)",
    ],
    "float": ["exp(f)", "fmax(f, 0)", "pow(f, 2)", "select(f, f, i)", "vload_half(0, in)"],
    "float4": ["max((float4)f, 0)", "clamp((float4)f, 0, 6)", "fmax((float4)f, h)", "vload4(0, y)"],
    "double": ["exp(1.0)", "fmax(1.0, 0)"],
    "int": ["max(i, 0)", "clamp(i, 0, 6)", "isnan(h)", "ilogb(h)", "convert_int(f)", "select(i, i, i)"],
    "short4": ["isnan(v)", "v < v", "isgreater(v, 0)"],
}


def test_mixed_arguments_pick_the_same_overloads_as_with_native_half():
    calls = {call: name for name, some in RESULT_TYPES.items() for call in some}
    for name in ("cos", "exp", "exp2", "exp10", "log", "log2", "log10", "recip", "rsqrt", "sin", "sqrt", "tan"):
        calls |= {f"native_{name}(h)": "float", f"native_{name}((float4)f)": "float4"}
    calls |= {f"native_{name}({pair})": "float" for name in ("divide", "powr") for pair in ("h, h", "1, h", "f, h")}
    body = "".join(
        f"y[{at}] = __builtin_types_compatible_p(__typeof__({call}), {name});"
        for at, (call, name) in enumerate(calls.items())
    )
    top = "void clear(__write_only image2d_t image) { write_imageh(image, (int2)0, 0.0f); }"
    same = run(f"float f = 0; int i = 0; {body}", len(calls), top)
    assert [call for call, right in zip(calls, same, strict=True) if not right] == []


@pytest.mark.full
def test_what_is_ambiguous_with_native_half_is_refused():
    with pytest.raises(BuildError) as error:
        run("pow(h, 2.0f); max(h, 0.0f); max(h, 0); clamp(h, 0, 6); select(h, h, h < h);", 1)
    assert len(re.findall(r"call to '\w+' is ambiguous", str(error.value))) == 5


def test_the_users_own_names_do_not_clash():
    top = """
        #define T half4
        #define F(a, b) a##b
        #define min(a, b) ((a) < (b) ? (a) : (b))
        #define CONVERT(type, value) F(convert_, type)(value)
        #define AS(type, value) F(as_, type)(value)
        half4 my_exp(half4 value) { return exp(value * 0); }
        half4 texel(__read_only image2d_t image) { return F(read_image, h)(image, (int2)0); }
        __attribute__((overloadable)) half sign(half value) { return 7; }"""
    body = """
        y[0] = CONVERT(T, (float4)2049).s0; y[1] = min(v, my_exp(v)).s1; y[2] = sign(h);
        y[3] = AS(T, AS(ushort4, v)).s1; y[4] = N;
        }
        #pragma OPENCL EXTENSION cl_khr_fp16 : disable
        void after(void) {"""
    options = ["-DN=5", "-DFLOAT=half", "-DFAMILY=1", "-DMODE=2"]
    assert run(body, 5, top, options=options, called=["convert_half4", "exp", "read_imageh"]) == [2048, 1, 7, 300, 5]


OPTIONS = ["-cl-std=CL1.2", "-cl-std=CL2.0", "-cl-std=CL3.0", "-cl-fast-relaxed-math", "-cl-opt-disable"]


@pytest.mark.parametrize("option", ["-Werror", *map(full, OPTIONS)])
def test_everything_builds_under_an_option(option):
    if is_intel() and "fast" in option:
        pytest.skip("Intel's runtime cannot link its fast half functions")
    if "PoCL 7" in device().info.platform_version and option == "-cl-std=CL2.0":
        pytest.skip("the driver refuses this version")
    names = [name for name in EVERY_NAME if "image" not in name or option != "-cl-std=CL1.2"]  # PoCL 7 has none then.
    # The calls whose results go unused must not be ambiguous, whichever address spaces the driver's own take.
    top = "half4 through_any_pointer(half *p) { half4 whole; return fract(vload4(0, p), &whole) + whole; }"
    body = """
        half own[4]; vstore4(vload4(0, in), 0, own);
        y[0] = through_any_pointer(own).s3; y[1] = exp(v).s0; y[2] = fma(v, v, v).s2; y[3] = (half)(h * 0.1);
        y[4] = convert_half16_rtp((float16)(2048.5f * h)).sf;
        int whole; float part; frexp(y[0], &whole); frexp(h, &whole); modf(y[0], &part);
        vstore_half(y[0], 0, own); vstore_half(h, 0, own);"""
    if not ("PoCL 3." in device().info.platform_version and option == "-cl-std=CL2.0"):  # It refuses these anyway.
        body += "frexp(y[0], (__global int *)in); frexp(h, (__global int *)in);"
        body += "vstore_half(y[0], 0, in); vstore_half(h, 0, in); modf(y[0], y + 5);"
    if device().info.fp16:  # The standard has no vstore_half of a half.
        body = body.replace("vstore_half(h,", "vstore_half((float)h,")
    if "NVIDIA" in device().info.platform and "fast" in option:  # Its assembler then refuses double to or from half.
        body = body.replace("h * 0.1", "h * 0.1f")
    assert run(body, 6, top, options=[option], called=names) == [0.5, 2.71875, 2, float(np.float16(0.1)), 2050, 0]


@pytest.mark.full
def test_sub_group_functions(request):
    calls = {f"{kind}_{how}(v.y)": 300 for kind in ("reduce", "scan_inclusive") for how in ("add", "min", "max")}
    calls |= {"scan_exclusive_add(h)": 0, "scan_exclusive_min(h)": math.inf, "scan_exclusive_max(h)": -math.inf}
    calls |= {"broadcast(v.z, 0)": -2}
    body = "".join(f"y[{at}] = sub_group_{call};" for at, call in enumerate(calls))
    guard = "#if defined(cl_khr_subgroups) || defined(__opencl_c_subgroups)"
    results = run(f"\n{guard}\n{body}\n#endif\n", len(calls))
    if not any(results) and not request.config.getoption("--need-subgroups"):
        pytest.skip("the device has no sub-groups")
    assert results == list(calls.values())


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("qemu-x86_64") or platform.machine() != "x86_64", reason="needs qemu-user")
def test_a_cpu_without_half_conversion_instructions():
    if "PoCL 3.0" not in device().info.platform_version:
        pytest.skip("only the embedded PoCL needs our conversion routines")
    script = """if True:
        from half_cases import EVERY_HALF, conversion_inputs
        from half_device import Case, check, np, run
        floats = conversion_inputs(["float"])["a_float"]
        halves = np.resize(EVERY_HALF, floats.size)
        check([Case("(half)f", floats), Case("(float)h", halves, type="float")], {"f": floats, "h": halves}, 1)
        # Its registers are narrow too, which must bring no warning.
        assert run("y[0] = fabs((half16)v.z).sf;", 1, options=["-Werror"]) == [2]"""
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", script]
    done = subprocess.run(command, cwd=ROOT / "tests/kernels", env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


# ---- Choosing the header's lines ----


def defined(*called):
    lines = with_half_builtins((), called)
    return {found[1] for line in lines if (found := re.fullmatch(r"CLOPS_\w+\(CLOPS_\w+, (\w+)\)", line.text))}


def test_only_what_is_called_is_defined():
    assert defined() == defined("get_global_id", "vload_half4", "vloada_half4") == set()
    assert defined("exp2", "shuffle2", "convert_uint16_sat_rtz", "vload8") == {"exp2", "shuffle2", "uint", "vload"}
    assert defined("vstore3", "vstorea_half4_rte") == {"vstore", "vstorea_half"}
    assert defined("vstore_half", "convert_half") == {"vstore_half", "half"}


def test_lines_keep_their_places():
    user = (Line("#define N 4", "<-D N>"), Line("half h;", "k.cl", 7))
    lines = with_half_builtins(user, ["tanh"])
    assert lines[-2:] == user
    assert not any(re.match(r"#\s*define cl_khr_fp16", line.text) for line in lines)
    tanh = next(line for line in lines if "tanh" in line.text)
    assert HEADERS[tanh.file].splitlines()[tanh.number - 1] == tanh.text
