"""Finding the layer: verify, another runtime's dumps, extracting, and the search for precision."""

import shlex
import weakref
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, normal
from nets import EXAMPLE, EXAMPLE_INPUT, Net, by_name, cnn, transformer
from PIL import Image

from clgpu_ops.api.models.dumps import DumpChecker
from clgpu_ops.api.models.precision import needed_in_fp32
from clgpu_ops.api.models.verifying import Verifier
from clgpu_ops.ops.elementwise import Function

pytestmark = pytest.mark.usefixtures("folder")
OVERFLOWING = "model", EXAMPLE, EXAMPLE_INPUT, "--no-output", "--precision", "fp16"


def test_a_faulty_built_in_kernel_is_named_and_not_those_after_it(runner, monkeypatch):
    monkeypatch.setattr("clgpu_ops.Relu.functions", lambda *_: [Function("clip", None, (0.01, np.inf))])
    net = cnn()
    report = runner.load(net.save("logits")).run(net.inputs, verify=True).report
    assert (report.ok, report.first_bad) == (False, "act")
    assert [name for name, each in by_name(report).items() if not each["ok"]] == ["act"]
    assert by_name(report)["logits"]["drift"] > 100 * by_name(report)["residual"]["drift"]


def test_a_fault_in_fusion_alone_fails(runner, monkeypatch):
    monkeypatch.setattr("clgpu_ops.graph.lowering.fused_functions", lambda ops: [])
    net = cnn()
    (check,) = runner.load(net.save("logits")).run(net.inputs, verify=True).report.checks
    assert not check["ok"]
    assert "every layer is right alone" in check["message"]


def test_drift_alone_is_no_failure(runner):
    net = Net(x=normal(2, 8) + 1000)
    net.Sub("x", 1000.0, name="y")
    report = runner.load(net.save("y"), precision="fp16").run(net.inputs, verify=True).check().report
    assert report.layers[0]["drift"] > 0.1
    assert "first passes 0.1 in layer y" in report.warnings[0]


def test_the_first_overflow_is_named_and_drawn():
    report = (outcome := cli(*OVERFLOWING, "--verify", "--json", "--heatmap", "drift.png")).json
    assert (outcome.status, report["first_bad"], report["first_overflow"]) == (1, "square", "square")
    assert report["checks"][0]["patterns"][0]["kind"] == "fp16-overflow"
    assert (245, 130, 40) in {colour for _, colour in Image.open("drift.png").getcolors(1 << 20)}
    assert "!!!" in cli(*OVERFLOWING, "--verify").out
    assert "square (Mul) is the first with results that would" in cli(*OVERFLOWING[:4], "--verify").succeeds().err


def test_a_weight_past_fp16_fails_and_a_harmless_overflow_does_not(runner):
    net = transformer()
    report = runner.load(net.save("hidden"), precision="fp16").run(net.inputs, verify=True).report
    assert report.first_bad == report.first_overflow == "penalty"
    report = net.check(runner, "hidden", precision="fp16", keep_fp32="penalty")
    assert (report.first_bad, report.first_overflow) == (None, "masked")
    assert "does not spoil the outputs" in report.warnings[-1]


def test_an_overflow_that_hides_in_a_small_value_still_fails(runner):
    """The reciprocal of an infinite root is 0, which is near the right 0.001 until it multiplies a large row."""
    net = Net(x=normal(4, 8) * np.float32([[1], [1], [1], [1000]]))
    root = net.Sqrt(net.ReduceMean(net.Mul("x", "x", name="square"), axes=[1]))
    model = runner.load(net.save(net.Mul("x", net.Reciprocal(root))), precision="fp16")
    assert model.run(net.inputs, verify=True).report.first_bad == "square"


@pytest.mark.parametrize("mask", [-1e4, -1e9])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_mask_does_not_widen_the_tolerance(runner, mask, precision):
    net = Net(x=normal(6, 6))
    model = runner.load(net.save(y := net.Add("x", np.triu(np.full((6, 6), mask, np.float32), 1))), precision=precision)
    model.run(net.inputs, expect=net.evaluate(y)).check()
    assert not model.run(net.inputs, expect=net.evaluate(y, x=-net.inputs["x"])).report.ok


def test_nan_against_nan_is_warned_of(runner):
    net = Net(x=np.full((2, 3), np.nan, np.float32))
    report = runner.load(net.save(net.Relu("x"))).run(net.inputs, verify=True).report
    assert "6 of the 6 elements of relu0 are NaN on both sides" in report.warnings[0]


def test_what_the_search_finds_holds_for_later_calls(runner):
    x, model = np.load(EXAMPLE_INPUT), runner.load(EXAMPLE)
    expected = model(x[:1]).array
    assert model.run(x, find_precision=True).check().report.precision == "fp16"
    np.testing.assert_allclose(model(x[:1]).array, expected, atol=0.02)


def test_an_underflow_that_ends_in_nan_fails(runner):
    net = Net(x=np.full((1, 4), 1e-5, np.float32))
    square = net.Mul("x", "x")
    report = (
        runner.load(net.save(net.Div(square, square, name="ratio")), precision="fp16")
        .run(net.inputs, verify=True)
        .report
    )
    assert (report.first_bad, report.first_overflow) == ("ratio", None)


@pytest.mark.parametrize("kind", [Verifier, DumpChecker])
def test_only_live_tensors_are_kept(runner, monkeypatch, kind):
    net, y, seen, alive, see = Net(x=normal(2, 8)), "x", [], [], kind.see
    for _ in range(12):
        y = net.Relu(y)

    def counting(self, run):
        see(self, run)
        seen.extend(weakref.ref(each[run.layer.outputs[0]]) for each in (run.tensors, self.tensors))
        alive.append(sum(each() is not None for each in seen))

    Path("d").mkdir()
    np.save(f"d/{y}.npy", np.maximum(net.inputs["x"], 0))
    monkeypatch.setattr(kind, "see", counting)
    runner.load(net.save(y)).run(net.inputs, verify=True, expect_dir="d").check()
    assert (len(alive), max(alive)) == (12, 4)


def test_the_search_finds_the_planted_overflow():
    report = cli(*OVERFLOWING[:4], "--find-precision", "--json").succeeds().json
    assert report["keep_fp32"] == ["square", "mean", "root"]
    options = shlex.split(report["checks"][0]["message"].partition("in fp32: ")[2])
    cli(*OVERFLOWING, *options, "--verify").succeeds()
    for place in range(0, len(options), 2):
        assert cli(*OVERFLOWING, *options[:place], *options[place + 2 :], "--verify").status == 1


def test_the_search_says_when_precision_is_not_the_cause():
    outcome = cli(*OVERFLOWING, "--find-precision", "--expect", "random:2x10")
    assert outcome.status == 1
    assert "even with every layer in fp32" in outcome.out
    cli(*OVERFLOWING[:4], "--find-precision", "--precision", "fp32").fails(2, "fp16")
    cli(*OVERFLOWING[:4], "--keep-fp32", "square").fails(2, "--precision fp16")
    cli(*OVERFLOWING, "--keep-fp32", "sqare").fails(2, "matches none")


def test_the_search_takes_few_runs():
    names, runs = [f"layer{number}" for number in range(1000)], []

    def passes(kept):
        runs.append(kept)
        return {"layer7", "layer640"} <= set(kept)

    assert needed_in_fp32(names, passes, lambda share: None) == ["layer7", "layer640"]
    assert len(runs) < 45


def dump_of(net, folder, changed=lambda name, array: array):
    names = [node.output[0] for node in net.nodes]
    Path(folder).mkdir()
    for name, array in zip(names, net.evaluate(*names), strict=True):
        np.save(f"{folder}/{name}.npy", changed(name, array))


def test_dumps_of_another_runtime():
    net = cnn()
    net.save("logits")
    dump_of(net, "right")
    check = "model", "net.onnx", "x.npy", "--no-output", "--json", "--expect-dir"
    assert all(each["ok"] and each["dump_drift"] < 1e-5 for each in cli(*check, "right").succeeds().json["layers"])

    # This runtime's depthwise layer is wrong, and all after it are right on what they got.
    faulty = cnn()
    faulty.nodes[3].attribute[1].ints[:] = 0, 1, 2, 1
    dump_of(faulty, "wrong")
    report = cli(*check, "wrong").json
    assert report["first_bad"] == "depthwise"
    assert [name for name, each in by_name(report).items() if not each["ok"]] == ["depthwise"]
    assert by_name(report)["logits"]["dump_drift"] > 1e-3

    dump_of(net, "slightly", lambda name, array: array * 1.002 if name == "stem" else array)
    assert cli(*check, "slightly").json["first_bad"] == "stem"
    np.save("right/x.npy", normal(2, 3, 9, 10, seed=5))
    cli(*check, "right").fails(2, "from another input")
    Path("other").mkdir()
    np.save("other/unknown.npy", np.ones(3))
    cli(*check, "other").fails(2, "nothing to compare")


def test_rounded_weights_whose_terms_cancel_still_match_a_dump(runner):
    net = Net(x=np.abs(normal(8, 2)[:, :1]).repeat(2, 1) + np.float32(1))
    net.MatMul("x", np.float32([[100.03], [-99.03]]), name="y")
    model = runner.load(net.save("y"), precision="fp16")
    dump_of(net, "right")
    model.run(net.inputs, expect_dir="right").check()
    dump_of(net, "wrong", lambda name, array: array * 1.2)
    assert model.run(net.inputs, expect_dir="wrong").report.first_bad == "y"


def test_any_name_becomes_a_file_of_its_own_in_the_folder():
    net, y = Net(x=normal(2, 8)), "x"
    names = ["/a/b:0", "_a_b_0", "../up", "Same", "same", "n" * 300, "[bold]"]
    for name in names:
        y = net.Add(y, 1.0, name=name)
    cli("model", net.save(y), "x.npy", "--no-output", "--dump", "d").succeeds()
    assert len(list(Path("d").iterdir())) == len(names) + 1
    assert sorted(each.name for each in Path().iterdir()) == ["d", "net.onnx", "x.npy"]
    assert "7 of the 7 tensors" in cli("model", "net.onnx", "x.npy", "--no-output", "--expect-dir", "d").succeeds().out
    Path("theirs").mkdir()
    np.save("theirs/bold.npy", net.inputs["x"])
    assert cli("model", "net.onnx", "x.npy", "--json", "--expect-dir", "theirs").json["first_bad"] == "[bold]"


def run_extracted(report):
    return cli(*shlex.split(report["extracted"]["command"])[1:])


@pytest.mark.parametrize(
    ("make", "layer", "command"),
    [
        (cnn, "depthwise", "conv2d"),
        (cnn, "stem_act", "clip"),
        (cnn, "flat", "reshape"),
        (transformer, "embed", "gather"),
    ],
)
def test_an_extracted_layer_passes_alone(make, layer, command):
    net = make()
    inputs = [f"{name}.npy" for name in net.inputs]
    run = "model", net.save(layer), *inputs, "--precision", "fp16", "--json"
    report = cli(*run, "--extract", layer, "a layer").succeeds().json
    assert report["extracted"]["command"].startswith(f"clops {command} ")
    run_extracted(report).succeeds()
    np.save("a layer/golden.npy", np.load("a layer/golden.npy") * 1.01)
    assert run_extracted(report).status == 1


def test_an_extracted_overflow_fails_alone():
    assert run_extracted(cli(*OVERFLOWING, "--json", "--extract", "square", "d").json).status == 1
    cli(*OVERFLOWING, "--extract", "Conv", "d").fails(2, "matches 2 layers")
    cli(*OVERFLOWING, "--extract", "stem", "d", "--extract", "skip", "e").fails(2, "one layer")


def test_a_layer_of_several_operators_is_extracted_as_a_model():
    net = Net(x=normal(3, 8))
    report = cli("model", net.save(net.ReduceL2("x", axes=[1], name="norm")), "--json", "--extract", "norm", "d").json
    assert "d/layer.onnx" in report["extracted"]["files"]
    run_extracted(report).succeeds()
