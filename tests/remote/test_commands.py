"""Every command works on a remote device, in few round trips."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, assert_same, cli, environment, kernel, normal, on_buffers

from clgpu_ops import Runner
from clgpu_ops.device.remote.connection import Worker

EXAMPLES = ROOT / "examples"
# A kernel that costs the most trips: the driver is asked for a macro, and the input may be written to.
DEMANDING = """
#ifdef cl_khr_fp64
#endif
__kernel void k(__global float *x, __global float *y) { y[get_global_id(0)] = x[get_global_id(0)]; }
"""


def test_the_listing_is_that_of_the_same_driver_here(remote):
    there, here = (cli("devices", "--json", "--remote", each).succeeds().json for each in (remote, ""))
    for listing in (there, here):
        for device in (each for platform in listing["platforms"] for each in platform["devices"]):
            del device["global_memory"], device["max_allocation"]  # Some drivers answer with what is free.
    assert there == {**here, "remote": remote}
    assert Runner(remote=remote).device.image_formats == Runner().device.image_formats


def test_an_operator_gives_the_same_bits_and_names_its_device(remote, folder, monkeypatch):
    np.save("x.npy", x := normal(2, 5, 300, 301))
    monkeypatch.setenv("CLOPS_REMOTE", remote)
    assert f" on {remote} (cpu)" in cli("scale", "x.npy", "--scale", 3, "-o", "y.npy").succeeds().out
    assert_same(np.load("y.npy"), 3 * x)
    assert cli("scale", "--json").json["device"]["remote"] == remote
    assert "remote" not in cli("scale", "--json", "--remote", "").json["device"]


def test_compiling_tuning_and_a_baseline(adb, folder):
    adb.devices["PHONE2"] = "device"
    Path("k.cl").write_text(on_buffers('if (!i) printf("hello %d\\n", 7); y[i] = 2 * x[i];'))
    assert " on adb:PHONE1" in cli("compile", "k.cl", "-o", "k.bin", "--remote", "adb:PHONE1").succeeds().out
    call = "run", "k.bin", "--in", "x=random:64", "--out", "y", "--reference", "scale --scale 2", "--json"
    tuned = cli(*call, "--tune", "--tune-budget", 0.2, "--tuning-file", "t.json", "--repeat", 5, "--remote=adb:PHONE1")
    assert (tuned.succeeds().err.count("hello 7"), tuned.json["tuning"][0]["tried"] > 0) == (1, True)
    Path("base.json").write_text(tuned.out)
    gated = cli(*call, "--baseline", "base.json", "--max-slowdown", 1000, "--remote=adb:PHONE2").succeeds()
    assert gated.json["checks"][-1]["name"] == "baseline"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y[i + 1] = x[i];", "past the end"),
        ("if (i) y[i] = x[i];", "never written"),
        ("y[i] = fmax(y[i], x[i]);", "own unwritten content"),
    ],
)
def test_a_kernels_faults_are_found(adb, folder, body, words):
    outcome = kernel(on_buffers(body), "--in x=random:8 --out y --json --remote adb")
    assert (outcome.status, words in outcome.out) == (1, True), outcome


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")
def test_the_sanitizer_runs_here_and_says_so(adb, folder):
    outcome = kernel(on_buffers("y[i] = x[i];"), "--in x=random:8 --out y --sanitize --json --remote adb").succeeds()
    assert "--sanitize runs kernels in Oclgrind on this machine, and not on adb." in outcome.json["notes"]
    assert ("remote" in outcome.json["device"], adb.logins) == (False, 0)


@pytest.fixture
def trips(monkeypatch):
    """A list that grows whenever clops sends requests and then waits."""
    waits, readinto = [], Worker.readinto
    monkeypatch.setattr(Worker, "readinto", lambda self, to: waits.extend(self._unsent[:1]) or readinto(self, to))
    return waits


@pytest.mark.parametrize("more", [[], ["--repeat", 100]], ids=["once", "repeated"])
@pytest.mark.parametrize(
    "words",
    [
        ["chain", "random:1x4x400x400", "relu", "max-pool --kernel-shape 2,2"],
        ["run", "k.cl", "--in", "x=random:64", "--out", "y"],
    ],
    ids=["chain", "run"],
)
def test_a_run_takes_at_most_ten_trips(adb, folder, trips, words, more):
    Path("k.cl").write_text(DEMANDING)
    cli(*words, *more, "--no-output", "--remote", "adb").succeeds()
    assert 3 <= len(trips) <= 10 - 1  # One more starts the agent.


def test_a_loaded_model_takes_one_trip_and_its_weights_travel_once(adb, folder, trips):
    from onnx import TensorProto, helper, numpy_helper, save

    x, w = normal(1, 512), normal(512, 512)
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape)] for name in "xy"]
    graph = helper.make_graph([helper.make_node("MatMul", "xw", "y")], "net", *ends, [numpy_helper.from_array(w, "w")])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "net.onnx")
    runner = Runner(remote="adb")
    (model := runner.load("net.onnx"))(x)
    trips.clear()
    np.testing.assert_allclose(model(x).array, x @ w, atol=1e-3)
    assert len(trips) == 1
    model.run(x, verify=True).check()
    before = adb.received
    runner.reset(always=True)
    np.testing.assert_allclose(runner.load("net.onnx")(x).array, x @ w, atol=1e-3)
    model.run(x, verify=True).check()
    assert (adb.received - before < w.nbytes / 2, before < 2 * w.nbytes, adb.logins) == (True, True, 1)


@pytest.mark.full
def test_bench_and_a_model(sshd):
    assert cli("bench", "scale", "--json", "--remote", "ssh://board").succeeds().json["results"][0]["ms"] > 0
    words = "model", EXAMPLES / "net.onnx", EXAMPLES / "in.npy", "--verify", "--no-output"
    assert " on ssh://board" in cli(*words, "--remote", "ssh://board").succeeds().out


@pytest.mark.full
@pytest.mark.parametrize(
    ("remote", "tests"),
    [
        ("ssh://board", ["engine/test_faults.py", "suites/test_suites.py"]),
        ("adb:PHONE1", ["engine/test_unwritten.py", "api/test_pipelines.py"]),
    ],
    indirect=["remote"],
    ids=["ssh", "adb"],
)
def test_a_cross_section_of_the_other_tests(remote, server, tests):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-x",
        "-p",
        "no:cacheprovider",
        *(f"tests/{each}" for each in tests),
    ]
    logins, variables = server.logins, environment(CLOPS_REMOTE=remote, PYTEST_ADDOPTS=None, PYTEST_XDIST_WORKER=None)
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert (done.returncode, server.logins > logins) == (0, True), done.stdout[-5000:] + os.linesep + done.stderr


def test_a_signature_is_read_without_the_options_that_only_pyopencl_adds(adb, folder, monkeypatch):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-DREAL=int")
    np.save("x.npy", np.float32([1, 3]))
    source = "#ifndef REAL\n#define REAL float\n#endif\n" + on_buffers("y[i] = x[i] / 2;", "REAL")
    kernel(source, "--in x=x.npy --out y=y.npy --remote adb").succeeds()
    assert_same(np.load("y.npy"), np.float32([0.5, 1.5]))
