"""A built-in operator as the reference of a user's kernel."""

import shlex

import numpy as np
import pytest
from helpers import DATA, ROOT, cli, normal

from clgpu_ops import Conv2d, InputError, Kernel, Scale

pytestmark = pytest.mark.usefixtures("folder")

X, W = normal(2, 5, 6, 7), normal(6, 5, 3, 3, seed=1)
CONV = ROOT / "examples/kernels/conv.cl"
MENDED = {"K": 3, "MENDED": 1}


def convolve(runner, reference, defines=MENDED, stride=2, inputs=None, **options):
    args = {"size": "x.w,x.h", "out_size": "y.w,y.h", "stride": stride, "pad": 1}
    kernel, inputs = Kernel(CONV, "conv", defines=defines), inputs or {"x": X, "w": W}
    return runner.launch(kernel, inputs, ["y"], args, global_size="blocks", reference=reference, **options)


@pytest.mark.parametrize(
    "reference",
    [
        Conv2d(pads=(1, 1, 1, 1), strides=(2, 2)),
        "conv2d --pads K//2,w.w//2,1,1 --strides x.n,2",
        "conv2d x w --pads 1,1,1,1 --strides 2,2",
        (Conv2d(pads=(1, 1, 1, 1), strides=(2, 2)), "x", W),
    ],
    ids=["object", "arithmetic", "named", "own filter"],
)
def test_it_gives_the_shape_and_the_values(runner, reference):
    result = convolve(runner, reference).check()
    assert result.array.shape == (2, 6, 3, 4)
    assert result.array[1, 2, 1, 1] == pytest.approx(np.sum(X[1, :, 1:4, 1:4] * W[2]), rel=1e-4)
    assert [check["name"] for check in result.report.checks] == ["reference"]


def test_a_wrong_kernel_fails(runner):
    with pytest.raises(AssertionError, match="elements wrong"):
        convolve(runner, "conv2d --pads 1,1,1,1 --strides 2,2", {"K": 3}).check()


def test_the_inputs_go_by_name_if_they_are_named(runner):
    inputs = {"w": W, "x": X}
    assert convolve(runner, "conv2d x w --pads 1,1,1,1", stride=1, inputs=inputs).report.ok


def test_it_has_the_operators_own_tolerance(runner):
    """Scale is exact, so an error in the last place fails, although it would pass against a function."""
    nearly = float(np.nextafter(np.float32(3), np.float32(4)))

    def passes(by, reference, **options):
        kernel = Kernel(DATA / "steps.cl", "times")
        return runner.launch(kernel, {"x": X}, ["y"], {"by": by}, reference=reference, **options).report.ok

    assert passes(3, Scale(scale=3))
    assert passes(nearly, lambda x: 3 * x)
    assert passes(nearly, Scale(scale=3), rtol=1e-6)
    assert not passes(3.001, Scale(scale=3))


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("relu", "The inputs are x, w. Name those that it takes, as in 'relu x'"),
        ("conv2d x weights", "weights is neither a file nor one of the inputs, which are x, w"),
        ("conv2d --pad 1", "Did you mean --pads"),
        ("conv2d --pads Q,1,1,1", "Q"),
        ("split x --num-outputs 2 --axis 0", "gives 2 outputs"),
    ],
)
def test_mistakes_are_named(runner, reference, words):
    with pytest.raises(InputError, match=words):
        convolve(runner, reference)


def test_a_file_that_it_reads_is_not_written_over():
    np.save("b.npy", X)
    line = "--kernel times --in x=random:2x5x6x7 --out y=b.npy --arg by=1 --reference 'add x b.npy'"
    cli("run", DATA / "steps.cl", *shlex.split(line)).fails(2, "b.npy", "the reference reads")
    np.testing.assert_array_equal(np.load("b.npy"), X)


@pytest.fixture
def small(runner, tmp_path):
    """Launches the kernel `k`, of these parameters and this body, in which `i` is its place."""

    def small(parameters, body, inputs, outputs=("y",), **options):
        (path := tmp_path / "small.cl").write_text(
            f"kernel void k({parameters}) {{ int i = get_global_id(0); {body} }}"
        )
        return runner.launch(Kernel(path), inputs, outputs, **options)

    return small


@pytest.mark.parametrize("reference", ["relu", "scale --scale 1", "reshape --to x.size"])
def test_large_integers_must_be_exact(small, reference):
    def report(value):
        inputs = {"x": np.arange(100_000_001, 100_000_009, dtype=np.int32)}
        return small("global const int *x, global int *y", f"y[i] = {value};", inputs, reference=reference).report

    assert report("x[i]").ok
    assert not report("x[i] + 1").ok
    assert not report("(float)x[i]").ok


def test_a_whole_result_may_come_from_an_inexact_option(small):
    call = "global const int *x, global int *y", "y[i] = x[i] / 10;"
    assert small(*call, {"x": np.int32([10, 30, 70_000])}, reference="scale --scale 0.1").report.ok
    assert not small(*call, {"x": np.int32([10, 35, 70_000])}, reference="scale --scale 0.1").report.ok


def test_integers_that_float64_cannot_hold_are_refused(small):
    call = "global const long *x, global long *y", "y[i] = x[i];"
    assert small(*call, {"x": np.int64([2**52 + 1])}, reference="relu").report.ok
    with pytest.raises(InputError, match="not exact for integers as large as those of y"):
        small(*call, {"x": np.int64([2**60 + 1])}, reference="relu")


def test_a_normalized_output_saturates(small):
    def report(gain):
        keys, x = {"dtype": "unorm8"}, np.arange(0, 256, 4, dtype=np.uint8)
        body = f"write_imagef(y, i, read_imagef(x, i) * {gain});"
        tensors = {"x": {"data": x, **keys}}, {"y": keys}
        return small(
            "read_only image1d_t x, write_only image1d_t y", body, *tensors, reference="scale --scale 2"
        ).report

    assert report(2).ok
    assert not report(3).ok


def test_the_two_least_integers_of_a_signed_normalized_input_are_equal(small):
    x = {"data": np.int16([-32768, -32767, 0, 32767]), "dtype": "snorm16"}
    call = "read_only image1d_t x, write_only image1d_t y", "write_imagef(y, i, read_imagef(x, i));", {"x": x}
    result = small(*call, reference="scale --scale 1/32767", precision="fp32").check()
    assert result.array == pytest.approx([-1, -1, 0, 1])


@pytest.mark.parametrize("options", [{}, {"sweep_values": True}])
def test_an_output_that_it_leaves_out_gets_a_warning(small, options):
    call = "global const float *x, global float *y, global float *z", "y[i] = fmax(x[i], 0); z[i] = 42;"
    report = small(*call, {"x": "random:8"}, ["y", "z"], reference="relu", **options).check().report
    assert report.warnings == ["the reference gives no z, so it says nothing of that output."]


@pytest.mark.parametrize("text", ["010", "-010", "10", "0"])
def test_a_macro_has_the_value_that_c_gives_it(runner, tmp_path, text):
    (path := tmp_path / "t.cl").write_text("kernel void k(global const float *x, global float *y) { *y = *x * (T); }")
    runner.launch(Kernel(path, defines={"T": text}), {"x": "random:1"}, ["y"], reference="scale --scale T").check()


def test_a_zero_padded_macro_that_is_not_octal_serves_in_arithmetic(runner):
    kernel = Kernel(DATA / "steps.cl", "times", defines={"N": "08"})
    runner.launch(kernel, {"x": X}, ["y"], {"by": "N"}, reference="scale --scale 8").check()


def test_an_operators_class_is_refused(runner):
    with pytest.raises(InputError, match=r"not its class. Write Conv2d\(\)"):
        convolve(runner, Conv2d)
