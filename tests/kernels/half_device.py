"""Runs OpenCL C that computes in half on the test device, and judges its results against exact values."""

import os
import re
from functools import cache
from typing import NamedTuple

import numpy as np

from clgpu_ops.device.base import Memory, Program
from clgpu_ops.device.local import LocalDevice
from clgpu_ops.kernels.real_half import with_half_builtins
from clgpu_ops.kernels.source import Line, Text

TYPES = {"char": np.int8, "short": np.int16, "int": np.int32, "long": np.int64}
TYPES |= {"uchar": np.uint8, "ushort": np.uint16, "uint": np.uint32, "ulong": np.uint64}
TYPES |= {"half": np.float16, "float": np.float32, "double": np.float64}
# Computing in float and rounding once is this close. A device with half of its own has the standard's wider limits.
ONE_ROUNDING = 0.51
# What Intel's runtime cannot link, or gets plainly wrong: a negative length, say. It is a second judge of the rest.
INTELS_FAULTS = re.compile(r"fract\(h, &part\)$|ldexp\(x, -3|convert_uint#_sat(_rtz)?\(|length|distance|normalize")


class Case(NamedTuple):
    """An expression to evaluate on the device. In its code, # stands for the vector width."""

    code: str
    expected: np.ndarray  # One value for each lane. Only the lanes that it does not mask are checked.
    ulps: float = 0  # The error that cl_khr_fp16 allows. 0 is correctly rounded.
    type: str = "half"


@cache
def device():
    return LocalDevice(os.environ.get("CLOPS_PLATFORM"), os.environ.get("CLOPS_DEVICE"))


def is_intel():
    return device().info.platform.startswith("Intel")


def build(source, options=(), called=None):
    """Builds `source` as a user's file. Unless `called` is given, any name before a bracket counts as called."""
    texts = ["#pragma OPENCL EXTENSION cl_khr_fp16 : enable", *source.splitlines()]
    lines = tuple(Line(text, "k.cl", number) for number, text in enumerate(texts))
    if not device().info.fp16:
        lines = with_half_builtins(lines, re.findall(r"(\w+)\(", source) if called is None else called)
    return device().build(Program("source", Text(lines).code.encode(), tuple(options))).handle


def launch(program, arrays, items, group=None):
    """Runs the kernel k on buffers that hold `arrays`, and gives what is in the first one afterwards."""
    buffers = [device().upload(Memory(array.nbytes), array) for array in arrays]
    device().launch([device().bind(program, "k", buffers, (items,), group and (group,))])
    return device().read(buffers[0], arrays[0].nbytes).view(arrays[0].dtype).reshape(arrays[0].shape)


def evaluate(cases, inputs, width):
    """Each case's values, from one kernel. A case may name the `inputs`, and the variables `part` and `whole`."""
    count, lanes = len(next(iter(inputs.values()))), 4 if width == 3 else width
    names = {np.dtype(dtype): name for name, dtype in TYPES.items()}
    parameters = "".join(f", __global const {names[array.dtype]}# *all_{name}" for name, array in inputs.items())
    body = [f"{names[array.dtype]}# {name} = all_{name}[i];" for name, array in inputs.items()]
    body += [f"((__global {case.type}# *)(out + {row * count}))[i] = ({case.code});" for row, case in enumerate(cases)]
    head = f"__kernel void k(__global ulong *out{parameters}) {{ size_t i = get_global_id(0); half# part; int# whole;"
    source = "\n".join([head, *body, "}"]).replace("#", str(width) if width > 1 else "")
    out = launch(build(source), [np.zeros((len(cases), count), np.uint64), *inputs.values()], count // lanes)
    return [row.view(TYPES[case.type])[:count] for row, case in zip(out, cases, strict=True)]


def check(cases, inputs, width):
    """Asserts that every case is right in every lane."""
    failures = []
    if is_intel():
        cases = [case for case in cases if not (INTELS_FAULTS.search(case.code) or (width == 1 and "dot" in case.code))]
    for case, actual in zip(cases, evaluate(cases, inputs, width), strict=True):
        wrong = mistakes(actual, case)
        if width == 3:
            wrong[3::4] = False
        if wrong.any():
            at = wrong.argmax()
            given = {name: array[at].item() for name, array in inputs.items() if re.search(rf"\b{name}\b", case.code)}
            failures.append(f"{case.code}: {wrong.sum()} wrong; {given} gave {actual[at]}, not {case.expected[at]}")
    assert not failures, "\n".join(failures)


@np.errstate(all="ignore")
def mistakes(actual, case):
    """Where `actual` is not the case's value. Any NaN matches any other, and a zero must have the right sign."""
    exact, checked = np.ma.getdata(case.expected), ~np.ma.getmaskarray(case.expected)
    assert checked.any(), case.code
    rounded = exact.astype(actual.dtype)
    right = (actual == rounded) & (np.signbit(actual) == np.signbit(rounded)) | np.isnan(actual) & np.isnan(rounded)
    if case.ulps:
        right |= ulp_errors(actual, exact) <= (case.ulps if device().info.fp16 else ONE_ROUNDING)
    return checked & ~right


@np.errstate(all="ignore")
def ulp_errors(actual, exact):
    """The distance in units of a half's last place. Infinity counts as the step after the largest half."""
    actual, exact = (np.clip(each.astype(np.float64), -65536, 65536) for each in (actual, exact))
    return abs(actual - exact) / last_place(exact)


def last_place(values):
    """The spacing of the halves around each value."""
    return 2.0 ** (np.where(values == 0, -14, np.clip(np.frexp(values)[1] - 1, -14, 15)) - 10)


def run(body, count, top="", x=(1, 300, -2, 0.5), options=(), called=None):
    """The floats y after one work-item has run `body`, which may use the half4 v and its first lane h."""
    source = f"""{top}
        __kernel void k(__global float *y, __global half *in) {{
          half4 v = *(__global half4 *)in; half h = v.s0;
          {body}
        }}"""
    return launch(build(source, options, called), [np.zeros(count, np.float32), np.float16(x)], 1).tolist()
