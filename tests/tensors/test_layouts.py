"""The texels themselves. A round trip would not see a packer and a kernel that are wrong together."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import DTYPES, FORMATS, ar, normal
from hypothesis import given
from hypothesis import strategies as st

from clgpu_ops import Expand, InputError, Scale, Transpose
from clgpu_ops.device.local import LocalDevice
from clgpu_ops.ops.launches import convert, divisor
from clgpu_ops.plan.executor import Executor
from clgpu_ops.plan.limits import Limits
from clgpu_ops.plan.plan import Plan, Step
from clgpu_ops.tensors.layout import format_name
from clgpu_ops.tensors.packing import pack
from clgpu_ops.tensors.types import TensorType

# Element (n, c, h, w) of a 2x5x2x2 tensor holds 1 + 20n + 4c + 2h + w. Rows end in ";" and texels in ",".
TABLES = {
    "nhc4w4": """ 1  5  9 13,  2  6 10 14, 17 0 0 0, 18 0 0 0;   3  7 11 15,  4  8 12 16, 19 0 0 0, 20 0 0 0;
                 21 25 29 33, 22 26 30 34, 37 0 0 0, 38 0 0 0;  23 27 31 35, 24 28 32 36, 39 0 0 0, 40 0 0 0""",
    "nhwc4": """  1  5  9 13, 17 0 0 0,  2  6 10 14, 18 0 0 0;   3  7 11 15, 19 0 0 0,  4  8 12 16, 20 0 0 0;
                 21 25 29 33, 37 0 0 0, 22 26 30 34, 38 0 0 0;  23 27 31 35, 39 0 0 0, 24 28 32 36, 40 0 0 0""",
    "nc4hw4": """ 1  5  9 13,  2  6 10 14;   3  7 11 15,  4  8 12 16;  17 0 0 0, 18 0 0 0;  19 0 0 0, 20 0 0 0;
                 21 25 29 33, 22 26 30 34;  23 27 31 35, 24 28 32 36;  37 0 0 0, 38 0 0 0;  39 0 0 0, 40 0 0 0""",
    "hc4wn4": """ 1  5  9 13, 21 25 29 33,  2  6 10 14, 22 26 30 34;  17 0 0 0, 37 0 0 0, 18 0 0 0, 38 0 0 0;
                  3  7 11 15, 23 27 31 35,  4  8 12 16, 24 28 32 36;  19 0 0 0, 39 0 0 0, 20 0 0 0, 40 0 0 0""",
    "nhw-c4": """ 1  5  9 13, 17 0 0 0;   2  6 10 14, 18 0 0 0;   3  7 11 15, 19 0 0 0;   4  8 12 16, 20 0 0 0;
                 21 25 29 33, 37 0 0 0;  22 26 30 34, 38 0 0 0;  23 27 31 35, 39 0 0 0;  24 28 32 36, 40 0 0 0""",
    "c4nhw4": """1 5 9 13, 2 6 10 14;  3 7 11 15, 4 8 12 16;  21 25 29 33, 22 26 30 34;  23 27 31 35, 24 28 32 36;
                 17 0 0 0, 18 0 0 0;  19 0 0 0, 20 0 0 0;  37 0 0 0, 38 0 0 0;  39 0 0 0, 40 0 0 0""",
    "c4hwn4": """1 5 9 13, 21 25 29 33, 2 6 10 14, 22 26 30 34;  3 7 11 15, 23 27 31 35, 4 8 12 16, 24 28 32 36;
                 17 0 0 0, 37 0 0 0, 18 0 0 0, 38 0 0 0;  19 0 0 0, 39 0 0 0, 20 0 0 0, 40 0 0 0""",
}


def table(name):
    return np.array([[texel.split() for texel in row.split(",")] for row in TABLES[name].split(";")], np.float32)


@pytest.fixture(scope="module")
def device():
    return LocalDevice()


def texels_after(device, launch, data):
    """What `launch` leaves in its poisoned output, given the bytes of its input."""
    x, out = launch.tensors
    executor = Executor(Plan([Step(replace(launch, suits="any"))]), device, Limits(device.info))
    executor.build()
    device.write(executor.memory(x), np.ascontiguousarray(data, x.dtype))
    executor.launch([executor.fill(out)])
    assert np.isnan(executor.read(out)).all()
    executor.launch(executor.prepare(executor.launches[0]))
    return executor.read(out).reshape(out.stored_shape)


@pytest.mark.parametrize("name", TABLES)
def test_host_packing_gives_the_table(name):
    x = ar(2, 5, 2, 2) + 1
    np.testing.assert_array_equal(pack(x, TensorType(x.shape, format=name)), table(name))
    np.testing.assert_array_equal(pack(x.transpose(0, 2, 3, 1), TensorType((2, 2, 2, 5), "nhwc", name)), table(name))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("mem", ["image", "buffer"])
@pytest.mark.parametrize("name", TABLES)
class TestOnTheDevice:
    def test_packing_gives_the_table(self, device, name, mem, precision):
        spec = TensorType((2, 5, 2, 2), "nchw", name, DTYPES[precision].__name__, mem).new()
        texels = texels_after(device, convert(spec.as_plain().new(), spec), ar(2, 5, 2, 2) + 1)
        np.testing.assert_array_equal(texels, table(name))

    @pytest.mark.parametrize("order", ["nchw", "nhwc"])
    @pytest.mark.parametrize("shape", [(3, 6, 5, 7), (2, 8, 3, 4), (5, 300)])
    def test_every_variant_packs_and_unpacks_as_the_host_does(self, device, name, mem, precision, order, shape):
        x = normal(*shape).astype(DTYPES[precision])
        spec = TensorType(shape, order, name, x.dtype.name, mem)
        for launch in convert(spec.as_plain().new(), spec.new()).variants():
            np.testing.assert_array_equal(texels_after(device, launch, x), pack(x, spec))
        for launch in convert(spec.new(), spec.as_plain().new()).variants():
            np.testing.assert_array_equal(texels_after(device, launch, pack(x, spec)), x.reshape(-1))

    def test_operators_leave_unused_lanes_zero(self, device, name, mem, precision):
        x = normal(3, 6, 5, 7).astype(np.float16).astype(np.float32)
        spec = TensorType(x.shape, "nchw", name, DTYPES[precision].__name__, mem).new()
        for op, expected in [
            (Scale(scale=0, bias=3), np.full_like(x, 3)),
            (Expand(times=(1, 1, 2, 1)), np.tile(x, (1, 1, 2, 1))),
            (Expand(times=(1, 3, 1, 1)), np.tile(x, (1, 3, 1, 1))),
            (Transpose(perm=(1, 0, 2, 3), out_mem="image"), x.transpose(1, 0, 2, 3)),
        ]:
            out = replace(spec.type, shape=expected.shape).new()
            (launch,) = op.launches([spec], [out])
            np.testing.assert_array_equal(texels_after(device, launch, pack(x, spec)), pack(expected, out))


def test_image_and_work_sizes():
    sizes = {name: TensorType((2, 5, 3, 7), format=name).image for name in FORMATS}
    assert sizes == {"nhc4w4": (14, 6), "nhwc4": (14, 6), "nc4hw4": (7, 12), "hc4wn4": (14, 6), "nhw-c4": (2, 42)}
    assert TensorType((2, 5, 3, 7)).default_work_size == (2, 7, 6)
    assert TensorType((5, 3, 7)).image == (14, 3)
    assert TensorType((4, 3, 2, 5, 3, 7)).image == (14, 72)
    assert TensorType((3, 7), "nhwc").image == (6, 1)
    assert TensorType(()).image == (1, 1)


def test_format_names():
    names = ["default", "Paddle", "MNN", "mace", "tnn", "MindSpore", "TFLite", "NC4HW4"]
    types = [TensorType((2, 5, 3, 7), format=format_name(name)) for name in names]
    assert [each.format for each in types] == ["nhc4w4"] * 5 + ["nhwc4", "hc4wn4", "nc4hw4"]
    with pytest.raises(InputError, match="nhw-c4"):
        format_name("nchw")


@given(st.integers(1, 2**31 - 1), st.integers(0, 2**31 - 1))
def test_divisors_are_exact(value, number):
    _, magic, shift = divisor(value)
    assert magic < 2**32
    for n in (number, 2**31 - 1, value, value - 1):
        assert ((n * magic >> 32) + n) % 2**32 >> shift == n // value
