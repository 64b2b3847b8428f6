"""Property tests: whatever is typed, each parser gives a value or explains why not."""

from pathlib import Path

import numpy as np
import pytest
from helpers import ar, on_buffers
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import ends_well, lists, numbers, parses_or_refuses, texts

from clgpu_ops.kernels.binder import macro_variants
from clgpu_ops.kernels.expressions import evaluate, sizes
from clgpu_ops.kernels.signature import SCALARS, CType, Parameter, vector_type
from clgpu_ops.kernels.source import parse_defines
from clgpu_ops.kernels.values import argument
from clgpu_ops.tensors.shapes import parse_ints, show_ints, show_shape

SCOPE = {"x.w": 7, "x.shape": (2, 7), "global.x": 9}
WORDS = [*SCOPE, *"+-*/%.#", "//", "**", "min(", "round_up(", "if", "or", "in", "is", "else", "j", "_0", "true"]
arithmetic = texts(*WORDS) | st.recursive(
    numbers | st.sampled_from(list(SCOPE)),
    lambda inner: st.builds(
        str.format, st.sampled_from(["{}*{}", "({}-{})", "{}/{}", "{}//{}", "{}%{}", "ceil_div({},{})"]), inner, inner
    ),
    max_leaves=4,
)
shapes = lists(numbers, "x", 7) | lists(numbers) | texts()
keys = lists(
    st.just("")
    | shapes.map(":shape={}".format)
    | texts("a", "f", "V", "float16", "uint8", "bf16", "<", "?", "M8", most=2).map(":dtype={}".format)
    | st.builds(":{}={}".format, st.sampled_from(["key", "seed", "format", "order", "x"]), texts("a", "nhwc", most=1))
    | st.builds(":{}={}".format, st.sampled_from(["scale", "spread"]), numbers)
    | st.builds(":low={}:high={}".format, numbers, numbers),
    "",
    2,
)
# Those that run a command take some milliseconds each.
few = settings(max_examples=60)


@pytest.fixture(autouse=True)
def files(folder):
    np.save("x.npy", ar(2, 3)), np.savez("x.npz", a=ar(3), b=ar(2)), ar(6).tofile("raw")
    Path("k.cl").write_text(on_buffers("if (!i) *y = *x;"))


@given(st.sampled_from(["x.npy", "x.npz", "raw", "random:3"]) | shapes.map("random:{}".format), keys)
def test_inputs(start, keys):
    ends_well("info", "--json", "--", start + keys)


@given(shapes)
def test_lists_of_whole_numbers(text):
    with parses_or_refuses():
        assert all(type(each) is int for each in parse_ints(text))


@few
@given(st.lists(st.integers(1 - 10**30, 10**30 - 1), min_size=1))
def test_lists_read_back_as_they_are_shown(values):
    assert parse_ints(show_ints(values)) == parse_ints(show_shape(values)) == tuple(values)


@given(lists(arithmetic, most=2) | shapes)
def test_arithmetic(text):
    with parses_or_refuses():
        assert all(type(size) is int and 0 < size < 10**30 for size in sizes(text, SCOPE, "a shape"))


@few
@given(st.integers(0, 2**64), st.floats(0, allow_infinity=False), st.sampled_from(["{}", "{:_}", "{:#x}", "{:#b}"]))
def test_literals_mean_what_they_do_in_python(whole, real, form):
    assert (evaluate(form.format(whole), {}), evaluate(f"-{real}", {})) == (whole, -real)


@given(st.sampled_from(list(SCALARS)), st.sampled_from(["", "2"]), lists(numbers | arithmetic, most=2), st.booleans())
def test_argument_values(scalar, width, text, emulated):
    item = 4 if emulated and scalar == "half" else np.dtype(SCALARS[scalar]).itemsize
    size, _, scalars = vector_type(CType(item, item, ((0, SCALARS[scalar]),)), int(width or 1))
    with parses_or_refuses():
        value = argument(Parameter("v", scalar + width, "value", size=size, scalars=scalars), text, SCOPE, emulated)
        assert len(value) == size


@given(st.sampled_from(["sampler", "local"]), texts("clamp", "repeat", "normalized", "CLK_FILTER_", "linear", "|"))
def test_samplers_and_local_memory(kind, text):
    with parses_or_refuses():
        argument(Parameter("v", kind, kind), text, SCOPE, emulated=False)


@given(st.lists(st.builds(str.__add__, st.sampled_from(["", "A=", "B=", "F(a)="]), texts("A", most=4)), max_size=3))
def test_macros(given):
    with parses_or_refuses():
        assert not any("\n" in value for value in parse_defines(given).values())
    with parses_or_refuses():
        variants = macro_variants(given)
        assert len(set(variants)) == len(variants) > 0
        parse_defines(variants[-1].split())


@few
@given(st.sampled_from(["y", "y=y.npy", "y.npy", "1", "y=", "=", ""]), keys, st.just("") | keys)
def test_tensors_of_a_kernel(output, output_keys, input_keys):
    ends_well("run", "k.cl", f"--in=x=raw{input_keys or ':shape=6'}", f"--out={output}{output_keys}", "--global=1")


STEPS = ["scale --scale ", "add ", "split --num-outputs ", "resize --scales ", "pad --pads ", "relu --order ", ""]


@given(st.lists(st.builds(str.__add__, st.sampled_from(STEPS), texts("x.npy", "--", "-", most=3)), max_size=2))
def test_chain_steps(steps):
    ends_well("chain", "--device", "no such", "--no-output", "--", "x.npy", *steps)
