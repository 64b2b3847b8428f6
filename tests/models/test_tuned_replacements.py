"""A model stores its replacements' winners only if the whole model is right with them."""

from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, cli, delay, normal, on_buffers
from nets import Net

from clgpu_ops import Kernel

pytestmark = pytest.mark.usefixtures("folder")

STEP = "run k.cl --in x=@ --out y --local 1 --tune-define SLOW=5000,0"
TUNE = "--tune", "--tune-budget", 600


def write_tanh(quick):
    """SLOW=0 is the quicker, and gives `quick`."""
    Path("k.cl").write_text(on_buffers(delay("SLOW") + f"y[i] = SLOW ? tanh(x[i]) : {quick};"))


def model(*options):
    replace = "--replace", f"Tanh={STEP}"
    return cli("model", "net.onnx", "x.npy", *replace, "--tuning-file", "t.json", "-o", "y.npy", "--json", *options)


def variants(outcome):
    return [each["variant"] for each in outcome.succeeds().json["launches"] if each["kernel"] == "k"]


@pytest.fixture
def magnifier():
    """A model whose output is zeros, unless its tanh of zeros errs by even a little."""
    net = Net(x=np.zeros(8, np.float32))
    net.save(net.Mul(net.Tanh("x"), 1e12))


def test_a_winner_that_suits_its_layer_and_breaks_the_model(magnifier):
    write_tanh("tanh(x[i]) + 1e-9f")
    tuned = model(*TUNE, "--expect", "x.npy")
    assert "fails the check expect" in tuned.json["warnings"][-1]
    for outcome in (tuned, model()):
        assert variants(outcome) == ["SLOW=5000"]
    assert_same(np.load("y.npy"), np.zeros(8, np.float32))


def test_later_calls_in_python_do_without_it(magnifier, runner):
    write_tanh("tanh(x[i]) + 1e-9f")
    step = Kernel("k.cl"), {"inputs": {"x": "@"}, "local": 1, "tune_define": {"SLOW": [5000, 0]}}
    loaded, zeros, seen = runner.load("net.onnx", replace={"Tanh": step}, tuning_file="t.json"), np.load("x.npy"), []
    loaded.run(zeros, tune=True, tune_budget=600, expect=zeros, on_tensor=lambda name, _: seen.append(name)).check()
    assert_same(loaded(zeros).array, zeros)
    assert seen == ["x", "tanh0", "mul1"]


def test_a_right_winner_is_stored_and_a_wrong_golden_leaves_it(magnifier):
    write_tanh("tanh(x[i])")
    assert variants(model(*TUNE, "--expect", "x.npy", "--verify")) == ["SLOW=0"]
    before, failed = Path("t.json").read_text(), model(*TUNE, "--expect", "random:8")
    assert (failed.status, "nothing is tuned" in failed.err, Path("t.json").read_text()) == (1, True, before)
    assert variants(later := model()) == ["SLOW=0"]
    assert {note.partition(":")[0] for note in later.json["notes"]} == {"a replacement", "the built-in layers"}


def test_layers_that_share_an_entry_must_each_be_right_with_it():
    write_tanh("tanh(fabs(x[i]))")
    net = Net(x=abs(normal(8)))
    net.save(y := net.Tanh(net.Neg(net.Tanh("x"))))
    for options in (TUNE, ()):
        assert variants(model(*options)) == ["SLOW=5000"] * 2
        np.testing.assert_allclose(np.load("y.npy"), net.evaluate(y)[0], rtol=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_layer_whose_default_departs_gets_no_other_layers_winner(sign):
    """For negative inputs, which one of the two layers has, the default is a little off and the quick one far off."""
    Path("k.cl").write_text(on_buffers(delay("SLOW") + "y[i] = tanh(x[i]) + (x[i] > 0 ? 0 : SLOW ? -0.01f : 777);"))
    net = Net(x=sign * abs(normal(8)))
    net.save(y := net.Tanh(net.Neg(net.Tanh("x"))))
    assert "no replacement is tuned" in model(*TUNE).succeeds().err
    assert variants(model()) == ["SLOW=5000"] * 2
    np.testing.assert_allclose(np.load("y.npy"), net.evaluate(y)[0], atol=0.02)


def test_verify_runs_the_winner_that_a_tolerance_admits():
    write_tanh("1.02f * tanh(x[i])")
    net = Net(x=normal(8))
    net.save(net.Tanh("x"))
    for options in (TUNE, ()):
        assert variants(model("--verify", "--rtol", 0.1, *options)) == ["SLOW=0"]


@pytest.fixture
def adding():
    """Runs a model of a + b on random inputs with one seed. Its kernel reads `a` for `b` unless SLOW."""
    Path("k.cl").write_text(f"""__kernel void k(__global const float *a, __global const float *b, __global float *y) {{
      int i = get_global_id(0); {delay("SLOW")} y[i] = a[i] + (SLOW ? b : a)[i];
    }}""")
    net = Net(a=normal(8), b=normal(8))
    net.save(net.Add("a", "b", name="sum"))

    def run(macros, *options):
        replace = "--replace", f"sum=run k.cl --in a=@ --in b=@1 --out y --local 1 {macros}"
        files = "--tuning-file", "t.json", "-o", "y.npy", "--json"
        return cli("model", "net.onnx", "random:8", "random:8", *replace, *files, *options)

    return run


def test_verify_finds_inputs_that_are_mixed_up(adding):
    wrong = adding("-D SLOW=0", "--verify")
    assert (wrong.status, wrong.json["first_bad"]) == (1, "sum")
    assert "That is with :seed=1 on b" in wrong.json["checks"][-1]["message"]
    assert "can hide a mix-up" in adding("-D SLOW=0").succeeds().err
    assert "mix-up" not in adding("-D SLOW=1", "--verify").succeeds().err
    assert_same(np.load("y.npy"), 2 * normal(8))


def test_no_variant_wins_by_mixing_them_up(adding):
    for options in (TUNE, ()):
        assert variants(adding("--tune-define SLOW=5000,0", *options)) == ["SLOW=5000"]
