"""The half built-ins that clops supplies. On a device with cl_khr_fp16, the same kernels run on the driver's own."""

import math
import re

import half_cases as cases
import numpy as np
import pytest
from half_cases import EVERY_HALF
from half_device import TYPES, Case, build, check, device, is_intel, launch, mistakes, run
from helpers import SAMPLER, assert_same, full

from clgpu_ops.device.base import CHANNEL_TYPES, Memory


@pytest.fixture
def supplied():
    if device().info.fp16:
        pytest.skip("the device has half built-ins of its own")


# ---- Values ----


def math_cases(width):
    geometry = cases.geometry(width) if width <= 4 else []
    by_width = cases.classifications(width) + cases.operators(width) + geometry
    return cases.math_of_one() + cases.math_of_several() + by_width


@pytest.mark.parametrize("slow", [False, full(True)])
def test_every_function_and_operator(slow):
    """Functions of one argument get every half. Those that are slow to compile have a kernel of their own."""
    slow_names = re.compile(r"a?(sin|cos|tan)|log|exp[12m]|erf|[lt]gamma|cbrt|pow|rootn|hypot|fmod|rem")
    check([case for case in math_cases(4) if bool(slow_names.match(case.code)) == slow], cases.half_inputs(), 4)


# The functions of a family differ only in name, so one of each can stand for the others.
ONE_OF_EACH_FAMILY = re.compile(
    r"sqrt|sign|fmax|clamp|fma|nextafter|ldexp|ilogb|nan|step\(0|mix.*h\)|smoothstep\(-|modf|frexp|lgamma_r|fract"
    r"|remquo|isless\(|isnan|isnormal|select|bitselect|as_|x [*<]|.*(dot|length|distance|normalize|cross)"
    r"|convert_(int#_sat|int#_rtn|float#|half#_rtp)\("
)


@pytest.mark.parametrize("width", [1, *map(full, [2, 3, 8, 16])])
def test_each_family_in_the_other_widths(width):
    numbers = cases.conversion_inputs(["int", "float", "double"], count=len(EVERY_HALF))
    conversions = cases.conversions_from_half(["int", "float"]) + cases.conversions_to_half(numbers, width)
    chosen = [case for case in math_cases(width) + conversions if ONE_OF_EACH_FAMILY.match(case.code)]
    check(chosen, cases.half_inputs() | numbers, width)


@pytest.mark.full
def test_conversions_of_every_type_in_every_rounding_mode():
    numbers = cases.conversion_inputs(TYPES)
    check(cases.conversions_from_half(TYPES), {"h": EVERY_HALF}, 4)
    check(cases.conversions_to_half(numbers, 4), numbers, 4)


def test_a_double_is_cast_to_the_nearest_half():
    """PoCL 3.0 does this with our machine code."""
    doubles = cases.conversion_inputs(["double"])["a_double"]
    check([Case("(half)d", doubles)], {"d": doubles}, 1)


@pytest.mark.full
def test_a_wrong_answer_would_fail():
    with np.errstate(all="ignore"):
        for case in cases.math_of_one() + cases.math_of_several():
            right = np.ma.getdata(case.expected).astype(TYPES[case.type])
            off = (right.view(f"u{right.itemsize}") + 1 + 2 * int(case.ulps)).view(right.dtype)
            assert not mistakes(right, case).any(), case.code
            assert mistakes(off if case.code[:3] != "nan" else np.zeros_like(right), case).any(), case.code
    assert mistakes(np.float16([0, np.nan, np.inf]), Case("", np.float64([-0.0, 1, 65504]))).all()
    twice_rounded = "convert_half(convert_float(x) * convert_float(y) + convert_float(z))"
    fma = next(case for case in cases.math_of_several() if case.code.startswith("fma("))
    with pytest.raises(AssertionError, match=r"\d+ wrong"):
        check([fma._replace(code=twice_rounded)], cases.half_inputs(), 1)


def test_sums_and_products_stay_in_half(supplied):
    """Nothing may be kept in float, whether the compiler knows the values or not. Intel's optimiser does that."""
    body = """
        half known = 0, unknown = 0; half4 lanes = 0, big = 300;
        for (int i = 0; i < 4096; i++) { known += (half)1; unknown += h; lanes += v.xxxx; }
        y[0] = known; y[1] = unknown; y[2] = lanes.w;
        y[3] = (v * rsqrt(v * v)).y; y[4] = v.y * rsqrt(v.y * v.y); y[5] = (big * rsqrt(big * big)).x;
        y[6] = sqrt(v.y * v.y); y[7] = convert_float(convert_half(2049.0f * h));"""
    assert run(body, 8) == [2048, 2048, 2048, 0, 0, 0, math.inf, 2048]


@pytest.mark.full
def test_constants():
    half, root = np.finfo(np.float16), math.sqrt
    reals = {"HALF_MAX": half.max, "HALF_MIN": half.smallest_normal, "HALF_EPSILON": half.eps, "M_E_H": math.e}
    reals |= {"M_LOG2E_H": math.log2(math.e), "M_LOG10E_H": math.log10(math.e), "M_LN2_H": math.log(2)}
    reals |= {"M_LN10_H": math.log(10), "M_PI_H": math.pi, "M_PI_2_H": math.pi / 2, "M_PI_4_H": math.pi / 4}
    reals |= {"M_1_PI_H": 1 / math.pi, "M_2_PI_H": 2 / math.pi, "M_2_SQRTPI_H": 2 / root(math.pi)}
    reals |= {"M_SQRT2_H": root(2), "M_SQRT1_2_H": root(0.5)}
    expected = {name: float(np.float16(value)) for name, value in reals.items()} | {f"sizeof({n})": 2 for n in reals}
    expected |= {"HALF_DIG": 3, "HALF_MANT_DIG": 11, "HALF_MAX_10_EXP": 4, "HALF_MAX_EXP": 16, "HALF_RADIX": 2}
    expected |= {"HALF_MIN_10_EXP": -4, "HALF_MIN_EXP": -13, "sizeof(half3)": 8, "sizeof(half16)": 32}
    body = "".join(f"y[{i}] = {name};" for i, name in enumerate(expected))
    assert dict(zip(expected, run(body, len(expected)), strict=True)) == expected


@pytest.mark.full
def test_reinterpreting_between_widths():
    body = """
        y[0] = as_uchar8(v).s1; y[1] = as_uint2(v).x >> 16; y[2] = as_ulong(v) >> 48; y[3] = as_char2(h).y;
        y[4] = as_half2(1.0f).y; y[5] = as_half4(as_double(v)).y; y[6] = as_half3(v).z; y[7] = as_int(1.0f) >> 23;"""
    assert run(body, 8) == [0x3C, 0x5CB0, 0x3800, 0x3C, 1.875, 300, -2, 127]


# ---- Memory ----


def check_moves(moves, declarations=""):
    """Runs each piece of code with `to` at a row of 64 zeros. `in` and `fixed` hold 1 to 64, in two address spaces."""
    body = "\n".join(f"{{ __global half *to = out + {64 * row}; {code}; }}" for row, code in enumerate(moves))
    source = f"""__kernel void k(__global half *out, __global half *in, __constant half *fixed) {{
        {declarations}\n{body} }}"""
    numbers = np.arange(1, 65, dtype=np.float16)
    rows = launch(build(source), [np.zeros((len(moves), 64), np.float16), numbers, numbers], 1, group=1)
    for row, (code, expected) in zip(rows, moves.items(), strict=True):
        assert row.tolist() == [*expected, *[0] * (64 - len(expected))], code


def test_loads_and_stores_in_every_address_space():
    moves = {}
    for n in (2, 3, 4, 8, 16):
        # One half past an aligned address, which is all that these functions may ask for.
        expected = [*[0] * (1 + 2 * n), *range(n + 2, 2 * n + 2)]
        moves[f"vstore{n}(vload{n}(1, in + 1), 2, to + 1)"] = expected
        moves[f"vstore{n}(vload{n}(1, fixed + 1), 2, to + 1)"] = expected
        moves[f"vstore_half{n}(vload_half{n}(1, in + 1), 2, to + 1)"] = expected
        for array in ("shared", "own"):
            there = f"vstore{n}(vload{n}(1, in + 1), 1, {array})"
            moves[f"{there}; vstore{n}(vload{n}(0, {array} + {n}), 2, to + 1)"] = expected
    check_moves(moves, "__local half shared[32]; half own[32];")


@pytest.mark.full
def test_vstore_half_takes_halves_too(supplied):
    moves = {}
    for mode in ("", *cases.ROUNDINGS):
        moves[f"vstore_half{mode}(in[4], 1, to)"] = [0, 5]
        moves[f"vstore_half3{mode}(vload3(0, in), 1, to)"] = [0, 0, 0, 1, 2, 3]
        moves[f"vstorea_half3{mode}(vload3(0, in), 1, to)"] = [0, 0, 0, 0, 1, 2, 3]
    moves["vstore_half_rtp(in[0] + 2047.5f, 0, to); vstore_half_rtz(in[0] + 2050.5f, 1, to)"] = [2050, 2050]
    check_moves(moves)


@pytest.mark.full
def test_second_results_in_every_address_space():
    moves = {}
    for space, part, whole in [("global", "(to + 8)", "(__global int *)(to + 8)"), ("local", "parts", "wholes")]:
        calls = {"modf(in[2] / 2, {})": [0.5, 1], "fract(-in[2] / 4, {})": [0.25, -1], "sincos(in[0] - 1, {})": [0, 1]}
        for call, expected in calls.items():
            moves[f"to[0] = {call.format(part)}; to[1] = *{part}; *{part} = 0; /* {space} */"] = expected
        calls = {"frexp(in[5], {})": [0.75, 3], "remquo(in[6], in[2], {})": [1, 2], "lgamma_r(in[1], {})": [0, 1]}
        for call, expected in calls.items():
            moves[f"to[0] = {call.format(whole)}; to[1] = *{whole}; *{whole} = 0"] = expected
    check_moves(moves, "__local half parts[1]; __local int wholes[1];")


@pytest.mark.full
def test_shuffles():
    if is_intel():
        pytest.skip("Intel's runtime cannot link a shuffle of halves")
    moves = {}
    for n in (2, 4, 8, 16):
        lanes = np.random.default_rng(n).integers(0, 64, n)
        mask = f"(ushort{n})({', '.join(map(str, lanes))})"
        for m in (2, 4, 8, 16):
            moves[f"vstore{n}(shuffle(vload{m}(0, in), {mask}), 0, to)"] = lanes % m + 1
            moves[f"vstore{n}(shuffle2(vload{m}(0, in), vload{m}(1, in), {mask}), 0, to)"] = lanes % (2 * m) + 1
    check_moves(moves)


@pytest.mark.full
def test_copies_between_global_and_local_memory():
    def waited(*copies):
        return "".join(f"event = async_work_group_{copy}; wait_group_events(1, &event);" for copy in copies)

    vectors = waited("copy(fours, (__global half4 *)in, 2, 0)", "copy((__global half4 *)to, fours + 1, 1, 0)")
    strided = waited("strided_copy(ones, in, 3, 4, 0)", "strided_copy(to, ones, 3, 2, 0)")
    moves = {f"prefetch(in, 8); {vectors}": [5, 6, 7, 8], strided: [1, 0, 5, 0, 9]}
    check_moves(moves, "__local half4 fours[2]; __local half ones[3]; event_t event;")


READS = ["x, at", "x, S, at", "x, S, convert_float2(at) + 0.5f"]


@pytest.mark.parametrize("stored", ["float16", full("float32")])
def test_images_keep_every_half(stored):
    """Infinities too, though NVIDIA truncates what it writes. A float image is rounded as it is read."""
    rows = [f"write_imageh(y, at + (int2)(0, {128 * i}), read_imageh({read}));" for i, read in enumerate(READS)]
    program = build(f"""{SAMPLER} __kernel void k(__read_only image2d_t x, __write_only image2d_t y) {{
        int2 at = (int2)(get_global_id(0), get_global_id(1)); {"".join(rows)} }}""")
    with np.errstate(all="ignore"):
        values = EVERY_HALF if stored == "float16" else EVERY_HALF.astype(np.float32) * np.float32(1.0004)
        expected = np.tile(values.astype(np.float16), len(READS))
    x = device().upload(Memory(values.nbytes, 0, 128, 128, CHANNEL_TYPES[stored]), values)
    y = device().allocate(Memory(expected.nbytes, 0, 128, 128 * len(READS), CHANNEL_TYPES["float16"]))
    device().launch([device().bind(program, "k", [x, y], (128, 128), None)])
    assert_same(device().read(y, expected.nbytes).view(np.float16), expected)
