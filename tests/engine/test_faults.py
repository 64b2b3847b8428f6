"""`clops run` finds faults, and outlives them. Kernels that hang or crash run on the CPU only."""

import os
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import AT, CLOPS, IMAGES, SAMPLER, cli, clops, environment, kernel, on_buffers

pytestmark = pytest.mark.usefixtures("folder")
needs_oclgrind = pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")

ON_CPU = "--platform pocl --device cpu"
SPIN = "__kernel void k(__global volatile int *y) { while (y[0] != 1) y[1] = 2; }"
CRASH = "__kernel void k(__global int *y, long far) { y[far] = 1; }"


def failed(outcome):
    assert outcome.status == 1, outcome
    return {check["name"]: check for check in outcome.json["checks"] if not check["ok"]}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_unwritten_is_told_from_a_computed_nan(precision):
    source = f"__kernel void k({IMAGES}, int skip) {{ {AT} if (at.y != skip) write_imagef(y, at, (float4)(NAN)); }}"
    args = f"--in random:2x4x3x7 --out y.npy --precision {precision} --json --arg skip="
    kernel(source, args + "99").succeeds()
    check = failed(kernel(source, args + "4"))["unwritten"]
    assert (check["count"], check["index"], check["texel"]) == (28, [1, 0, 1, 0], {"x": 0, "y": 4, "lane": 0})
    kernel(source, args + "4 --allow-unwritten").succeeds()
    assert np.count_nonzero(np.load("y.npy") == 0) == 28


def test_an_integer_output_may_hold_the_poisons_value():
    args = "--in random:8 --out y --json"
    kernel(on_buffers("y[i] = i % 2 ? 0xA5 : 90;", "uchar"), args).succeeds()
    assert failed(kernel(on_buffers("if (i != 5) y[i] = 0xA5;", "uchar"), args))["unwritten"]["index"] == [5]


@pytest.mark.parametrize(("body", "index"), [("y[i + 2] = x[i + 2]; y[i] = 1;", 8), ("y[i] = 1; y[-3] = 0;", -3)])
def test_writes_outside_a_buffer(body, index):
    assert failed(kernel(on_buffers(body), "--in random:8 --out y --json"))["overrun"]["index"] == [index]


def test_unused_lanes():
    source = (
        SAMPLER
        + f"""__kernel void k({IMAGES}, int lanes) {{ {AT} float4 v = read_imagef(x, S, at);
      write_imagef(y, at, (float4)(fmin(v.x, lanes > 3 ? v.w : v.z))); }}"""
    )
    args = "--in random:1x3x2x2 --out y --check-padding --json --arg lanes="
    assert "4 unused lanes not zero" in kernel(source, args + "3").succeeds().json["warnings"][0]
    assert "padding" in failed(kernel(source, args + "4"))


def test_a_suite_outlives_a_crash_and_a_hang():
    Path("spin.cl").write_text(SPIN), Path("crash.cl").write_text(CRASH)
    cases = [
        "run crash.cl --out y:shape=1 --arg far=1e15",
        "run spin.cl --out y:shape=2 --global 1 --timeout 0.2",
        "run crash.cl --out y:shape=1 --arg far=0 --timeout 5",
    ]
    Path("s.toml").write_text("version = 1\n" + "".join(f"[[case]]\nargs = '{args}'\n" for args in cases))
    crash, hang, fine = clops("test", "s.toml", "--json", *ON_CPU.split()).json["cases"]
    assert [crash["exit"], hang["exit"], fine["exit"]] == [1, 1, 0]
    assert "kernel k (crash.cl:1)" in crash["output"]
    assert "crashed (SIG" in crash["output"]
    assert "time limit of 0.2 s" in hang["output"]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
@pytest.mark.local
def test_no_process_is_left_behind(folder, stop, status):
    Path("k.cl").write_text(SPIN)
    command = [*CLOPS, *f"run k.cl --out y:shape=2 --global 1 {ON_CPU}".split()]
    env = environment(TMPDIR=folder)
    with subprocess.Popen(command, env=env, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        children = []
        while len(children) < 2 and process.poll() is None:  # Clang's process, and the device's.
            time.sleep(1)
            children = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, text=True).stdout.split()
        time.sleep(3)
        process.send_signal(stop)
        assert process.wait(30) == status
    deadline = time.monotonic() + 30
    while any(map(alive, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(alive, children))


def test_what_a_kernel_prints_stays_out_of_the_report():
    outcome = kernel(on_buffers('y[i] = 0; printf("item %d\\n", i);'), "--in random:1 --out y --json", clops).succeeds()
    assert (outcome.json["op"], outcome.err) == ("run", "item 0\n")


@needs_oclgrind
def test_sanitize_gives_lines():
    args = "--in random:8 --out y --local 4 --sanitize --json"
    Path("racy.h").write_text("\n\nvoid put(__global float *y, int i) { y[i / 2] = i; }")
    findings = failed(kernel('#include "racy.h"\n' + on_buffers("put(y, i + x[i + 1] * 0);"), args))["sanitize"][
        "findings"
    ]
    found = {(each["message"].split()[1], each["lines"][0]["file"], each["lines"][0]["line"]) for each in findings}
    assert found >= {("read", "k.cl", 4), ("data", "racy.h", 3)}
    kernel(on_buffers("y[i] = x[i] * 2.0h;", "half"), args).succeeds()
    kernel(on_buffers("y[i] = z;"), args).fails(2, "k.cl:3:")


def test_sanitize_without_oclgrind():
    kernel(SPIN, "--out y:shape=2 --sanitize", clops, env={"PATH": "/nonexistent"}).fails(3, "apt install oclgrind")


def test_references():
    Path("ref.py").write_text(
        "def plus(in_, k):\n    print('noise')\n    return {'y': in_ + k}\n"
        "def bad(**inputs):\n    return 1 / 0\ndef odd(z): ...\n"
    )
    source = """__kernel void k(__global const float *in, __global float *y, int k) {
      y[get_global_id(0)] = in[get_global_id(0)] + 2; }"""
    args = "--in random:9 --out y --json --reference ref.py:"
    assert kernel(source, args + "plus --arg k=2").succeeds().json["checks"][0]["name"] == "reference"
    assert failed(kernel(source, args + "plus --arg k=3"))["reference"]["patterns"][0]["kind"] == "affine"
    kernel(source, args + "bad --arg k=2").fails(2, "line 5", "ZeroDivisionError")
    kernel(source, args + "odd --arg k=2").fails(2, "takes z")
    kernel(source, args + "none --arg k=2").fails(2, "no function")


def test_a_sweep_prints_a_command_that_fails():
    source = """__kernel void k(__global const float *x, __global const float *b, __global float *y, int c, int hw) {
      int i = get_global_id(0); y[i] = x[i] + b[i / hw % c % LIMIT]; }"""
    Path("my ref.py").write_text("def add(x, b):\n    assert x.shape[2] != 3\n    return x + b[:, None, None]\n")
    args = "--in=random:1x4x2x2 --in b=random:x.c --out y=y.npy --arg c=x.c --arg hw=x.h*x.w"
    args += " --reference 'my ref.py:add' --json --sweep"
    sweep = kernel(source, args + " -D LIMIT=99").succeeds().json["sweep"]
    assert (sweep["passed"] > 20, sweep["skipped"] > 0, sweep["command"]) == (True, True, None)
    sweep = kernel(source, args + " -D LIMIT=5").json["sweep"]
    assert sweep["failing_shape"] == [1, 6, 1, 1]
    assert not os.path.exists("y.npy")
    assert failed(cli(*shlex.split(sweep["command"])[1:]))["reference"]["mismatches"] == 1
    fixed = args.replace("y=y.npy", "y:shape=1,1,1,1") + " -D LIMIT=9"
    assert failed(kernel(source, fixed))["reference"]["shapes"] == [[1, 1, 1, 1], [1, 1, 1, 2]]
    Path("my ref.py").write_text(
        "def add(x, b):\n    assert x.shape == (1, 4, 2, 2)\n    return x + b[:, None, None]\n"
    )
    kernel(source, args + " -D LIMIT=9").fails(2, "could run only 1 of")
