"""The user's kernel in the place of a layer."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import AT, CLOPS, IMAGES, SAMPLER, cli, environment, normal
from nets import Net, assert_near, by_name, cnn

from clgpu_ops import Kernel, KernelFault
from clgpu_ops.api.models.replacing import Replacement

SOURCE = f"""{SAMPLER}
__kernel void relu({IMAGES}, float least) {{ {AT} write_imagef(y, at, fmax(read_imagef(x, S, at), least)); }}
__kernel void leaky({IMAGES}) {{ {AT} float4 v = read_imagef(x, S, at); write_imagef(y, at, v < 0 ? v * SLOPE : v); }}
__kernel void lazy({IMAGES}) {{ {AT} if (at.x) write_imagef(y, at, read_imagef(x, S, at)); }}
__kernel void add(__read_only image2d_t b, {IMAGES}) {{
  {AT} write_imagef(y, at, read_imagef(x, S, at) + read_imagef(b, S, at));
}}
__kernel void conv(__global const float *x, __global const float *w, __global const float *b, __global float *y,
                   int4 in, int4 out, int2 size, int2 stride, int top, int left) {{
  int i = get_global_id(0), ox = i % out.w, oy = i / out.w % out.z, o = i / out.w / out.z;
  float sum = b[o];
  for (int c = 0; c < in.y; c++) for (int ky = 0; ky < size.x; ky++) for (int kx = 0; kx < size.y; kx++) {{
    int iy = oy * stride.x - top + ky, ix = ox * stride.y - left + kx;
    if (iy >= 0 && iy < in.z && ix >= 0 && ix < in.w)
      sum += x[(c * in.z + iy) * in.w + ix] * w[((o * in.y + c) * size.x + ky) * size.y + kx];
  }}
  y[i] = sum;
}}"""
RELU = "run k.cl --kernel relu --in x=@ --out y --arg least="


@pytest.fixture(autouse=True)
def kernels(folder):
    Path("k.cl").write_text(f"#ifndef SLOPE\n#define SLOPE 0\n#endif\n{SOURCE}")


def model(*options):
    return cli("model", "net.onnx", "x.npy", "-o", "y.npy", "--json", *options)


def test_a_right_kernel_and_its_figures():
    net = cnn()
    net.save("logits")
    add = "residual=run k.cl --kernel add --in x=@ --in b=@1 --out y"
    report = model("--verify", "--replace", f"Relu={RELU}0", "--replace", add).succeeds().json
    assert_near(np.load("y.npy"), net.evaluate("logits")[0])
    own = by_name(report)["act"]["replacement"]
    assert (own["kernels"], own["ok"], own["error"], own["builtin_error"]) == (["relu"], True, 0, 0)
    assert min(own["ms"], own["builtin_ms"]) > 0
    assert "built-in ms" in cli("model", "net.onnx", "--replace", f"Relu={RELU}0").out


def test_a_wrong_kernel_changes_the_output_and_is_named():
    net = cnn()
    net.save("logits")
    wrong = "--replace", f"act={RELU}0.25"
    assert "departs from the reference" in model(*wrong).succeeds().err
    assert np.abs(np.load("y.npy") - net.evaluate("logits")[0]).max() > 1e-2
    outcome = model(*wrong, "--verify", "--extract", "act", "d")
    assert (outcome.status, outcome.json["first_bad"]) == (1, "act")
    assert by_name(outcome.json)["act"]["replacement"]["error"] == 0.25
    assert cli(*shlex.split(outcome.json["extracted"]["command"])[1:]).status == 1


def test_a_kernel_that_is_wrong_only_once_fails(monkeypatch):
    net = Net(x=normal(1, 5, 2, 3))
    net.save(net.Mul(net.Relu("x", name="act"), 0.0))  # So that the outputs do not show it.
    run = Replacement.run

    def mended_after_a_run(self, *arguments, **options):
        result = run(self, *arguments, **options)
        self._steps[0][1]["args"] = {"least": 0}
        return result

    monkeypatch.setattr(Replacement, "run", mended_after_a_run)
    assert model("--verify", "--replace", f"Relu={RELU}0.25").json["first_bad"] == "act"


def test_attributes_and_shapes_in_arguments():
    net = Net(x=normal(1, 3, 7, 8))
    y = net.Conv("x", net.random(4, 3, 3, 2), net.random(4), strides=(2, 1), auto_pad="SAME_LOWER")
    net.save(y := net.Conv(y, net.random(2, 4, 1, 1), net.random(2)))
    step = (
        "Conv=run k.cl --kernel conv --in x=@ --in w=@1 --in b=@2 --out y --global output.size --arg in=input.shape "
        "--arg out=output.shape --arg size=@1.h,kernel_shape.1 --arg stride=strides "
        "--arg top=pads.top --arg left=pads.left"
    )
    assert all(each["replacement"]["ok"] for each in model("--verify", "--replace", step).succeeds().json["layers"])
    assert_near(np.load("y.npy"), net.evaluate(y)[0])


def test_an_attribute_in_a_macro_and_a_pipeline():
    net = Net(x=normal(1, 5, 2, 3))
    net.save(y := net.LeakyRelu(net.LeakyRelu("x", alpha=0.5)))
    step = "leaky*=scale --scale 2 | run k.cl --kernel leaky -D SLOPE=alpha | scale --scale 0.5"
    model("--verify", "--replace", step).succeeds()
    assert_near(np.load("y.npy"), net.evaluate(y)[0])


def test_a_fault_fails_with_no_verify_and_writes_nothing(runner):
    net = cnn()
    net.save("logits")
    outcome = model("--replace", "act=run k.cl --kernel lazy")
    assert (outcome.status, outcome.json["first_bad"], Path("y.npy").exists()) == (1, "act", False)
    with pytest.raises(KernelFault, match="layer act"):
        runner.load("net.onnx", replace={"act": Kernel("k.cl", "lazy")})(net.inputs)


def test_the_way_to_a_fault_is_saved_and_its_script_runs_from_anywhere(folder):
    cnn().save("logits")
    assert model("--replace", "act=run k.cl --kernel lazy", "--dump", "all", "--extract", "act", "one").status == 1
    assert (Path("all/residual.npy").exists(), Path("all/act.npy").exists()) == (True, False)
    Path("clops").write_text(f'#!/bin/sh\nexec {shlex.join(CLOPS)} "$@"\n')
    Path("clops").chmod(0o755)
    env = environment(PATH=f"{folder}:{os.environ['PATH']}")
    done = subprocess.run(["sh", "../one/command.sh"], cwd="all", env=env, capture_output=True, text=True)
    assert (done.returncode, "never written" in done.stdout) == (1, True), done


def test_an_extracted_layer_keeps_the_tolerance():
    cnn().save("logits")
    report = model("--verify", "--atol", "0.3", "--replace", f"act={RELU}0.25", "--extract", "act", "d").succeeds().json
    cli(*shlex.split(report["extracted"]["command"])[1:]).succeeds()


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")
def test_the_sanitizer_finds_the_line():
    Path("far.cl").write_text("__kernel void far(__global const float *x, __global float *y) {\n y[0] = x[1]; }")
    net = Net(x=normal(1))
    net.save(net.Relu("x"))
    outcome = model("--sanitize", "--replace", "Relu=run far.cl --in x=@ --out y --global 1")
    assert (outcome.status, outcome.json["checks"][0]["findings"][0]["lines"][0]["line"]) == (1, 2)
    model("--sanitize").fails(2, "--replace")


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        ([f"Tanh={RELU}0"], "matches none of the 12 layers"),
        ([f"{RELU}0"], "NODE=STEP"),
        (["Relu="], "NODE=STEP"),
        ([f"Relu={RELU}0", "act=relu"], "twice"),
        (["Relu=add @1"], "there is no @1"),
        (["Relu=global-avg-pool"], "gives 2x6x1x1, and the model needs 2x6x5x5"),
        ([f"Relu={RELU}alpha"], "'alpha' is not a known number"),
    ],
)
def test_mistakes(texts, words):
    cnn().save("logits")
    model(*(word for text in texts for word in ("--replace", text))).fails(2, words)
