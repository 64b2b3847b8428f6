"""Text, TensorProto, safetensors and pictures as the inputs and goldens of each command."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from helpers import ar, assert_same, cli, kernel, normal, on_buffers
from PIL import Image

from clgpu_ops import Kernel, Relu, compare
from clgpu_ops.cli.session import Session
from clgpu_ops.tensors.sources import parse_source

X = normal(1, 3, 2, 4)
NHWC = (ar(1, 2, 4, 3) * 9).astype(np.float32)
NCHW = NHWC.transpose(0, 3, 1, 2)
COPY = on_buffers("y[i] = x[i];")


@pytest.fixture(autouse=True)
def files(folder):
    np.save("x.npy", X), np.save("flat.npy", X.ravel()), X.tofile("x.bin")
    np.savetxt("x.txt", X.reshape(-1, 4), "%g", "\t", "\t\n")  # As MNN writes it.
    np.savetxt("x.csv", X.reshape(-1, 4), "%.9g", ",", header="a,b,c,d", comments="")
    onnx.save_tensor(onnx.numpy_helper.from_array(X), "x.pb")
    safetensors.numpy.save_file({"a": X, "b": -X}, "x.safetensors")
    Image.fromarray(NHWC[0].astype(np.uint8)).save("x.png")


def ok(command):
    return cli(*shlex.split(command), "--json").succeeds().json


INPUTS = {"x.csv:shape=1x3x2x4": X, "x.pb": X, "x.safetensors:key=a": X, "x.png": NCHW}


@pytest.mark.parametrize("source", INPUTS)
def test_every_command_reads_every_kind(runner, source):
    x = INPUTS[source]
    notes = ok(f"relu {source}").get("notes")
    assert_same(np.load("x.relu.npy"), np.maximum(x, 0))
    ok(f"chain {source} 'add {source}' -o y.npy")
    assert_same(np.load("y.npy"), 2 * x)
    report = kernel(COPY, f"--in x={source} --out y=y.npy --expect {source} --json").succeeds().json
    assert_same(np.load("y.npy"), x)
    assert_same(runner.launch(Kernel("k.cl"), {"x": source}, ["y"]).array, x)
    ok(f"pack {source} -o texels.npy"), ok("unpack texels.npy --shape 1x3x2x4 -o y.npy")
    assert_same(np.load("y.npy"), x)
    for each in (notes, report["notes"], ok(f"info {source}").get("notes", [])):
        assert any("a,b,c,d" in note for note in each) == ("csv" in source)


@pytest.mark.full
def test_a_sweep_and_a_suite_read_text():
    Path("ref.py").write_text("def f(x): return x")
    report = kernel(COPY, "--in x=x.csv --out y --reference ref.py:f --sweep-values --json").succeeds().json
    assert "a,b,c,d" in report["notes"][0]
    Path("s.toml").write_text("version = 1\n[[case]]\nargs = 'scale x.pb --expect x.csv'")
    report = ok("test s.toml")
    assert "took the other side's shape" in report["cases"][0]["output"]
    assert "notes" not in report


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("relu x.png --order nhwc", NHWC),
        ("transpose x.png", NCHW),
        ("transpose x.png --order nchw", NHWC),
        ("chain x.png 'relu --order nhwc' 'max x.png'", NHWC),
        ("chain x.png transpose 'max x.png'", NCHW),
        ("chain x.png transpose 'max x.png' --order nchw", NHWC),
    ],
)
def test_a_picture_is_in_the_order_in_force(command, expected):
    ok(f"{command} -o y.npy --expect x.png")
    assert_same(np.load("y.npy"), expected)


@pytest.mark.parametrize(
    ("options", "expected"), [(" --order nhwc", NHWC), (":order=NHWC", NHWC), (":order=nchw --order nhwc", NCHW)]
)
def test_a_kernel_has_a_picture_in_its_own_order(options, expected):
    kernel(COPY, f"--out y=y.npy --in x=x.png{options}").succeeds()
    assert_same(np.load("y.npy"), expected)


@pytest.mark.full
def test_a_preset_sets_a_pictures_order():
    kernel(COPY, "--in x=x.png --out y=y.npy --preset mace --expect x.png").succeeds()
    assert_same(np.load("y.npy"), NHWC)


@pytest.mark.full
def test_a_kernels_keys_describe_the_tensor():
    """Each file's size would also suit a raw dump."""
    Path("t.txt").write_text("0.1 0.25")
    kernel(on_buffers("y[i] = x[i];", "double"), "--in x=t.txt:dtype=float64 --out y=y.npy").succeeds()
    assert_same(np.load("y.npy"), [0.1, 0.25])
    kernel(on_buffers("y[i] = x[i];", "uchar"), "--in x=x.png:dtype=uint8 --out y=y.npy").succeeds()
    assert_same(np.load("y.npy"), NCHW.astype(np.uint8))
    onnx.save_tensor(onnx.numpy_helper.from_array(ar(4), "xy"), "t.pb")
    assert Path("t.pb").stat().st_size % 2 == 0
    kernel(on_buffers("y[i] = x[i];", "short"), "--in x=t.pb:dtype=int16 --out y=y.npy").succeeds()
    assert_same(np.load("y.npy"), np.int16([0, 1, 2, 3]))


COMMANDS = "scale x.npy --no-output", "chain x.npy neg neg --no-output", "run k.cl --in x=x.npy --out y"


@pytest.mark.parametrize("command", COMMANDS)
def test_a_dump_takes_the_outputs_shape_unless_it_states_one(command):
    Path("k.cl").write_text(COPY)
    for golden in ("x.txt", "flat.npy", "x.bin:dtype=float32"):
        (note,) = ok(f"{command} --expect {golden}")["notes"]
        assert "took the other side's shape, 1x3x2x4" in note
    np.save("rows.npy", X.reshape(6, 4)), np.savetxt("short.txt", X.ravel()[1:])
    for golden in ("x.txt:shape=6x4", "x.bin:shape=24", "rows.npy", "short.txt", "random:24"):
        outcome = cli(*command.split(), "--expect", golden)
        assert (outcome.status, "shapes differ" in outcome.out) == (1, True)


def test_arrays_keep_their_shapes(runner):
    assert not compare(X, X.ravel()).ok
    assert not runner.run(Relu(), np.abs(X), expect=np.abs(X).ravel()).report.ok


@pytest.mark.parametrize("rows", [X.reshape(3, 8).T, X.transpose(0, 2, 3, 1).reshape(2, 12)])
def test_a_text_in_another_order_is_diagnosed(rows):
    np.savetxt("t.txt", rows, "%g")
    report = cli("scale", "x.npy", "--no-output", "--expect", "t.txt", "--json").json
    assert "NCHW to NHWC" in report["checks"][0]["patterns"][0]["message"]
    assert f"{len(rows)} rows of" in report["notes"][0]


def pair(actual, expected, **tolerance):
    session = Session()
    return *session.load_pair(
        parse_source(actual), parse_source(expected), {"order": "nchw", **tolerance}
    ), session.notes


@pytest.mark.parametrize(
    ("sides", "shape"),
    [(("x.txt", "x.npy"), X.shape), (("flat.npy", "x.txt"), (6, 4)), (("x.txt", "x.bin:shape=24"), (24,))],
)
def test_either_side_of_a_pair_may_take_the_others_shape(sides, shape):
    for names in (sides, sides[::-1]):
        a, e, notes = pair(*names)
        assert (a.shape, compare(a, e).ok, len(notes)) == (shape, True, 1)


@pytest.mark.parametrize("form", ["%g", "%.7g", "%.6f", "%.18e", "%s"])
def test_text_from_float32_is_held_to_the_tolerance_of_float32(form):
    exact = np.random.default_rng(0).standard_normal(500) * np.logspace(-44, 30, 500)
    np.save("exact.npy", exact)
    Path("t.txt").write_text("\n".join(form % value for value in exact.astype(np.float32)))
    a, e, (note,) = pair("exact.npy", "t.txt")
    assert (e.dtype, compare(a, e).ok, "printed from float32" in note) == (np.float32, True, True)
    assert pair("exact.npy", "t.txt:dtype=float64")[1].dtype == np.float64


@pytest.mark.parametrize(
    ("actual", "text"),
    [
        ([0.123456789 + 1e-6], "0.123456789"),
        ([1_000_001], "1000000.0"),
        ([2**62 + 1], str(2**62)),
        ([1.000005, 100.0005], "1.0 100.0"),
    ],
)
def test_text_from_doubles_or_integers_is_held_to_more(actual, text):
    np.save("a.npy", actual), Path("t.txt").write_text(text)
    assert not compare(*pair("a.npy", "t.txt")[:2]).ok


def test_a_stated_tolerance_holds_text_to_its_numbers_as_written():
    Path("t.txt").write_text("0.1 0.2 0.3")
    np.save("same.npy", [0.1, 0.2, 0.3]), np.save("single.npy", np.float32([0.1, 0.2, 0.3]))
    np.save("rounded.npy", np.load("single.npy").astype(float))
    statuses = [
        cli("compare", f"{name}.npy", "t.txt", "--rtol", 1e-12).status for name in ("same", "single", "rounded")
    ]
    assert statuses == [0, 0, 1]


@pytest.mark.parametrize("source", ["x.txt", "x.txt:shape=24", "x.png", "x.pb", "x.safetensors:key=a"])
def test_no_output_replaces_a_file_of_another_format(source):
    before = Path(path := source.partition(":")[0]).read_bytes()
    cli("relu", source, "-o", path).fails(2, "would replace", "only .npy")
    kernel(COPY, f"--in x={source} --out y={path}").fails(2, "would replace")
    assert Path(path).read_bytes() == before


def test_output_names():
    Path("x.txt").rename("log.out")
    ok("relu x.png --out-dir d"), ok("relu log.out --out-dir d")
    assert sorted(path.name for path in Path("d").iterdir()) == ["log.npy", "x.npy"]
    for clash in ("x.csv x.png", "x.npy x.pb", "x.safetensors:key=a x.safetensors:key=b"):
        cli("relu", *clash.split(), "--out-dir", "d").fails(2, "would both write")
    assert "written as a .npy" in ok("relu x.npy -o y.png")["warnings"][0]
    ok("relu x.bin:shape=24 -o x.bin")
    assert_same(np.load("x.bin"), np.maximum(X, 0).ravel())
