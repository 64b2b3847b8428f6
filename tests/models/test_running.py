"""A model on the device: layouts, fusion, memory, and its report."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import FORMATS, ROOT, assert_same, cli, clops, environment, full, normal
from nets import EXAMPLE, EXAMPLE_INPUT, Net, by_name, cnn, transformer
from PIL import Image

from clgpu_ops import DeviceError, Runner
from clgpu_ops.device.local import LocalDevice

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(("mem", "precision"), [("image", "fp32"), ("image", "fp16"), full("buffer", "fp32")])
def test_a_cnn_in_every_format(runner, mem, precision):
    for layout in (*FORMATS, "mnn", "tflite"):
        cnn().check(runner, "logits", verify=layout == "mnn", format=layout, mem=mem, precision=precision)


@pytest.mark.parametrize(
    "options", [{}, {"format": "nc4hw4"}, full({"format": "mnn"}), full({"format": "plain"})], ids=str
)
def test_a_transformer(runner, options):
    transformer().check(runner, "hidden", **options)


def test_a_phones_limits(runner):
    report = cnn().check(runner, "logits", verify=False, max_image=(10, 10), max_work_group=5)
    assert sum("a buffer is used" in each for each in report.warnings) == 1
    assert all(np.prod(each["local"]) <= 5 for each in report.launches)
    with pytest.raises(DeviceError, match=r"with stem folded in.* past the limit of 10x10"):
        runner.load("net.onnx", max_image=(10, 10), mem="image")


def test_list_needs_no_device_and_shows_what_would_not_fit():
    cnn().save("logits")
    outcome = clops("model", "net.onnx", "--list", "--max-image", "10x12", "--json", env={"CLOPS_PLATFORM": "absent"})
    layers = by_name(outcome.succeeds().json)
    assert layers["stem"]["image"] == [10, 10]
    assert layers["stem"]["too_large"] == [{"role": "input", "image": [10, 18]}, {"role": "weights", "image": [3, 18]}]
    assert [name for name, each in layers.items() if not each["fits"]] == ["stem"]
    assert "1 of 12 layers would not fit" in cli("model", "net.onnx", "--list", "--max-image", "10x12").out


def test_layers_fuse_into_their_producers(runner):
    report = cnn().check(runner, "logits")
    assert {name: each["fused_into"] for name, each in by_name(report).items() if each["fused_into"]} == {
        "stem_norm": "stem",
        "stem_act": "stem",
        "gate": "depthwise",
        "swish": "depthwise",
        "residual": "project",
        "act": "project",
    }
    assert sum(each["launches"] for each in report.layers) == len(report.launches) == 6
    assert sum(each["ms"] for each in report.layers) == pytest.approx(report.timings_ms["kernel"])
    assert not any(each["fused_into"] for each in cnn().check(runner, "logits", verify=False, no_fuse=True).layers)


def test_a_tensor_that_is_read_twice_is_not_folded_away(runner):
    net = Net(x=normal(1, 3, 4, 4))
    y = net.Conv("x", net.random(6, 3, 1, 1), net.random(6))
    gate = net.Sigmoid(y)
    net.check(runner, net.norm(y, 6), net.Mul(y, gate), gate, verify=False)


@pytest.mark.parametrize(("type", "shape", "group"), [("Conv", (6, 2, 3, 3), 2), ("ConvTranspose", (4, 6, 2, 2), 1)])
def test_a_normalization_folds_by_output_channel(runner, type, shape, group):
    net = Net(x=normal(1, 4, 4, 5))
    y = net.norm(getattr(net, type)("x", net.random(*shape), net.random(6), group=group), 6)
    assert len(net.check(runner, y, verify=False).launches) == 1


def test_nothing_folds_into_weights_that_fp16_cannot_hold(runner):
    net, ones = Net(x=normal(1, 3, 4, 4) / 1000), np.ones(6, np.float32)
    y = net.Conv("x", 300 * net.random(6, 3, 1, 1), ones / 10)
    net.check(runner, net.BatchNormalization(y, ones, ones, ones, 0 * ones), precision="fp16", verify=False)


def test_a_grouped_transposed_convolution_folds(runner):
    net = Net(x=normal(1, 4, 4, 5))
    net.save(net.norm(net.ConvTranspose("x", net.random(4, 3, 2, 2), net.random(6), group=2), 6))
    folded, apart = (runner.load("net.onnx", no_fuse=each)(net.inputs).array for each in (False, True))
    np.testing.assert_allclose(folded, apart, 1e-5, 1e-5)


@pytest.mark.parametrize("index", [0, *map(full, range(1, 6))])
def test_fusion_changes_no_bit_in_any_variant(runner, monkeypatch, index):
    def variant(launch, limits):
        variants = list(launch.variants())
        yield variants[index % len(variants)]

    monkeypatch.setattr("clgpu_ops.plan.executor.preferred_variants", variant)
    net = Net(x=normal(2, 5, 6, 7))
    y = net.Conv("x", net.random(5, 1, 3, 3), net.random(5), group=5, pads=(1, 1, 1, 1))
    y = net.Conv(net.Relu(net.Add(y, "x")), net.random(5, 5, 3, 3), net.random(5), pads=(1, 1, 1, 1))
    model = runner.load(net.save(net.Relu(net.Add(y, "x"), name="y")), precision="fp16")
    tensors = {}
    result = model.run(net.inputs, on_tensor=tensors.__setitem__)
    assert len(result.report.launches) == 2
    assert_same(result.array, tensors["y"].astype(np.float32))


def test_memory_is_reused_across_shapes(runner):
    net, y = Net(x=normal(1, 8, 40, 40)), "x"
    for _ in range(16):
        y = net.MaxPool(y, kernel_shape=(2, 2))
    # The plain input, two images, and the plain output.
    assert net.check(runner, y, verify=False).peak_memory_bytes <= 4 * net.inputs["x"].nbytes


def test_matrices_fill_the_lanes(runner):
    net = Net(x=normal(3, 5, 16))
    report = net.check(runner, net.Relu(net.Add(net.MatMul("x", net.random(16, 8)), net.random(8))), verify=False)
    assert [each["image"] for each in (*report.inputs, *report.outputs)] == [[4, 15], [2, 15]]
    assert len(report.launches) == 1


def test_a_loaded_model_moves_only_its_input_and_output(monkeypatch):
    net = cnn()
    model = Runner().load(net.save("logits"))
    first = model(net.inputs).array
    for name in ("allocate", "build", "bind", "upload"):
        monkeypatch.setattr(LocalDevice, name, None)
    other = normal(2, 3, 9, 10, seed=1)
    np.testing.assert_allclose(model(other).array, net.evaluate("logits", x=other)[0], 1e-4, 1e-4)
    assert_same(model(x=net.inputs["x"]).array, first)


def test_a_model_in_the_child_process():
    cnn().check(Runner(isolate=True), "logits", verify=False)


@pytest.mark.full
def test_an_empty_cache_is_filled_side_by_side(folder):
    outcome = clops("model", EXAMPLE, EXAMPLE_INPUT, "-o", "cold.npy", env={"CLOPS_CACHE_DIR": folder / "cache"})
    assert outcome.succeeds().err == ""
    cli("model", EXAMPLE, EXAMPLE_INPUT, "--no-output", "--expect", "cold.npy", "--ulp", "0").succeeds()


def test_the_summary_the_trace_and_several_outputs():
    net = cnn()
    net.save("logits", "act")
    out = cli("model", "net.onnx", "x.npy", "--trace", "trace.json", "--repeat", "3").succeeds().out
    for word in ("slowest", "by type", "at the peak", "from host array to host array"):
        assert word in out
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [each["name"] for each in events] == [node.name for node in net.nodes]
    assert events[-1]["ts"] == pytest.approx(sum(each["dur"] for each in events[:-1]))
    for number, expected in enumerate(net.evaluate("logits", "act")):
        np.testing.assert_allclose(np.load(f"x.model.{number}.npy"), expected, 1e-4, 1e-4)
    np.save("off.npy", np.load("x.model.1.npy") * 1.01)
    cli("model", "net.onnx", "x.npy", "--no-output", "--expect", "act=x.model.1.npy").succeeds()
    assert cli("model", "net.onnx", "x.npy", "--no-output", "--expect", "act=off.npy").status == 1
    cli("model", "net.onnx", "x.npy", "--expect", "off.npy").fails(2, "logits, act")


def test_a_baseline_is_of_one_model():
    cnn().save("logits")
    report = cli("model", "net.onnx", "--repeat", "3", "--json").json
    Path("base.json").write_text(json.dumps(report))
    cli("model", "net.onnx", "--baseline", "base.json", "--max-slowdown", "1e4").succeeds()
    report["timings_ms"]["kernel"] /= 1e6
    Path("quick.json").write_text(json.dumps(report))
    assert cli("model", "net.onnx", "--baseline", "quick.json").status == 1
    other = cnn()
    other.save(other.Relu("logits", name="more"))
    cli("model", "net.onnx", "--baseline", "base.json").fails(2, "another job")


def test_tuning_searches_each_distinct_kernel_once():
    net, y = Net(x=normal(1, 8, 9, 9)), "x"
    for _ in range(3):
        y = net.MaxPool(y, kernel_shape=(3, 3), pads=(1, 1, 1, 1))
    np.save("golden.npy", net.evaluate(y)[0])
    tune = "model", net.save(y), "x.npy", "--tune", "--tune-budget", "0.5", "--tuning-file", "t.json", "--json"
    assert len(cli(*tune, "--expect", "golden.npy").succeeds().json["tuning"]) == 1
    Path("t.json").unlink()
    assert "nothing is tuned" in cli(*tune, "--expect", "random:1x8x9x9").err
    assert not Path("t.json").exists()


def test_a_suite():
    cnn().save("logits")
    Path("suite.toml").write_text(
        'version = 1\n[[case]]\nargs = "model net.onnx x.npy --dump d"\n'
        '[[case]]\nargs = "model net.onnx x.npy --expect-dir d --precision {p}"\nmatrix = { p = ["fp32", "fp16"] }\n'
    )
    assert cli("test", "suite.toml", "--json").succeeds().json["passed"] == 3


def test_no_file_is_lost():
    cnn().save("logits")
    cli("model", "net.onnx", "x.npy", "-o", "net.onnx").fails(2, "would replace the model")
    cli("model", "net.onnx", "x.npy", "--trace", "x.npy").fails(2, "would replace an input")
    cli("model", "net.onnx", "x.npy", "--dump", ".").fails(2, "would replace an input")
    cli("model", "net.onnx", "--list", "--verify").fails(2, "--list runs nothing")


@pytest.mark.full
def test_the_example_classifier():
    net = Net(x=normal(1, 3, 224, 224))
    net.save(net.Flatten(net.GlobalAveragePool("x")))
    Image.new("RGB", (30, 20), (0, 255, 90)).save("green.png")
    command = [sys.executable, ROOT / "examples/classify.py", "net.onnx", "green.png"]
    assert "classes are 1 2 0" in subprocess.check_output(command, env=environment(), text=True)
