"""The command's contract: options, reports and exit statuses."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from helpers import CLOPS, ar, assert_same, cli, clops, environment

import clgpu_ops

pytestmark = pytest.mark.usefixtures("folder")


def result(x, op, *args):
    np.save("in.npy", x)
    cli(op, "in.npy", *args, "-o", "y.npy").succeeds()
    return np.load("y.npy")


@pytest.mark.local
def test_json_report():
    np.save("in.npy", ar(2, 5, 3, 7))
    outcome = clops("scale", "in.npy", "--scale", 2, "--bias", -1, "--local", "8,1,16", "--json").succeeds()
    report = outcome.json
    tensor = {
        "shape": [2, 5, 3, 7],
        "dtype": "float32",
        "format": "nhc4w4",
        "axes": "nchw",
        "mem": "image",
        "image": [14, 6],
    }
    assert (report["schema"], report["op"], report["precision"]) == (1, "scale", "fp32")
    assert set(report["device"]) == {"name", "platform", "type", "driver"}
    assert report["inputs"] == [{**tensor, "order": "nchw", "source": "in.npy"}]
    assert report["outputs"] == [{**tensor, "order": "nchw", "path": "in.scale.npy"}]
    timings = report["timings_ms"]
    (launch,) = report["launches"]
    assert [launch[key] for key in ("kernel", "global", "local", "ms")] == [
        "scale",
        [16, 3, 16],
        [8, 1, 16],
        timings["kernel"],
    ]
    assert " ".join(timings) == "load build upload pack kernel unpack download save total"
    assert 0 < min(timings.values()) < timings["total"] == max(timings.values())
    assert (report["checks"], report["warnings"], outcome.err) == ([], [], "")
    assert_same(np.load("in.scale.npy"), ar(2, 5, 3, 7) * 2 - 1)


def test_bias_before_scale():
    x = ar(1, 3, 2, 2)
    assert_same(result(x, "scale", "--scale", 2, "--bias", 3, "--bias-before-scale"), (x + 3) * 2)


def test_fp16_is_not_truncated():
    assert_same(result(np.float16([-111]), "scale", "--scale", 0.94580078125), np.float16([-105]))


def test_broadcast_and_negative_axes():
    x = ar(1, 4, 1, 64)
    assert_same(result(x, "expand", "--to", "1x4x8x64"), np.broadcast_to(x, (1, 4, 8, 64)))
    assert_same(result(x, "transpose", "--perm", "-1,0,-2,1"), x.transpose(3, 0, 2, 1))


def test_a_local_size_that_does_not_divide_the_grid():
    assert_same(result(ar(1, 1000, 1, 1), "scale", "--scale", 2, "--local", 16), ar(1, 1000, 1, 1) * 2)


def test_an_image_that_is_too_wide():
    args = "scale", "random:1x84x2x432", "--max-image", "8192x8192"
    report = cli(*args, "--verify", "--json").succeeds().json
    assert report["inputs"][0]["mem"] == "buffer"
    assert re.search("9072.*8192", report["warnings"][0])
    cli(*args, "--mem", "image").fails(3, "9072", "8192")


@pytest.mark.parametrize("args", ["scale", "expand", "expand --times 2,3", "expand --to 2x3x4", "transpose --perm 1,0"])
def test_no_input_runs_a_checked_sample_and_leaves_standard_input_alone(args):
    read, write = os.pipe()
    os.write(write, b"untouched")
    outcome = clops(*args.split(), "--format", "nhwc4", stdin=read).succeeds()
    assert os.read(read, 99) == b"untouched"
    assert outcome.err.startswith("note: no INPUT")
    assert re.search(r"verify +ok", outcome.out)
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        ("scale -o y.npy", 2, "no INPUT"),
        ("scale random:3 -o y.npy --no-output", 2, "exclude"),
        ("scale random:3 --bogus", 2, "--bogus"),
        ("scale random:3 --format nchw", 2, "nhc4w4"),
        ("scale random:3 --format plain --mem image", 2, "plain"),
        ("scale random:3 --local 0,1", 2, "1 or more"),
        ("scale random:3 --local 1,1,1,1", 2, "X,Y,Z"),
        ("scale random:3 --max-image 64", 2, "WxH"),
        ("scale random:3xq", 2, "whole numbers"),
        ("scale random:3x-1", 2, "negative"),
        ("scale random:3:seed=-1", 2, "seed"),
        ("scael", 2, "Did you mean scale"),
        ("expand random:2x3", 2, "one of --times and --to"),
        ("expand random:2x3 --times 2", 2, "one count per axis"),
        ("expand random:2x3 --times 2,-1", 2, "negative"),
        ("expand random:2x3 --to 4x3", 2, "cannot broadcast 2x3 to 4x3"),
        ("transpose random:2x3 --perm 0,0", 2, "each axis once"),
        ("transpose random:2x3 --perm 0,2", 2, "axis 2"),
        ("transpose random:2x3 --format plain --out-mem image", 2, "plain"),
        ("scale random:3 --local 16,16 --max-work-group 64", 3, "256 work-items"),
        ("scale random:3 --local 99999,1", 3, "99999"),
        ("expand random:2x5x3x7 --times 9999,9999,9999,9999", 3, "PiB, and"),
        ("expand random:0x2 --times 1,99999999999999999999", 3, "limit"),
        ("scale random:9999x9999x9999x99", 3, "host memory, and"),
        ("scale random:3 --device no-such-thing", 3, "no device matches"),
        ("scale random:3 --platform 99", 3, "no platform matches"),
    ],
)
def test_errors(args, status, words):
    outcome = cli(*args.split(), "--json").fails(status, words)
    message = outcome.err.removeprefix("error: ").strip()
    assert outcome.json == {"schema": 1, "error": {"code": status, "message": message}}


def test_a_traceback_only_on_request():
    assert "Traceback" in clops("scale", "missing.npy", env={"CLOPS_DEBUG": "1"}).err


def test_quiet_prints_only_warnings():
    outcome = cli("scale", "random:1x4x1x9", "--quiet", "--max-image", "8x8").succeeds()
    assert outcome.out == ""
    assert outcome.err.startswith("warning:")


def test_off_a_terminal_nothing_is_cut_or_coloured():
    path = "long " * 40 + "[red]name.npy"
    out = clops("scale", "random:3", "-o", path, env={"COLUMNS": "40", "FORCE_COLOR": "1"}).succeeds().out
    assert path in out
    assert "\x1b" not in out


def test_the_report_fits_an_80_column_terminal():
    ours, theirs = pty.openpty()
    env = environment(COLUMNS="80", TERM="xterm", NO_COLOR=None)
    shown = b""
    with subprocess.Popen([*CLOPS, "transpose", "random:2x5x3x7", "-o", "[b]\x1b.npy"], stdout=theirs, env=env):
        os.close(theirs)
        with suppress(OSError):
            while block := os.read(ours, 4096):
                shown += block
    lines = re.sub(r"\x1b\[[0-9;]*m", "", shown.decode()).splitlines()
    assert b"\x1b[" in shown
    rows = ["op", "device", "input", "output", "launch", "kernel", "useful", "phase", "ms"]
    assert [line.split()[0] for line in lines] == rows
    assert max(map(len, lines)) <= 80
    assert r"[b]\x1b.npy" in lines[3]


@pytest.mark.parametrize("args", ["--help", "--version", "scale --help", "devices -h"])
def test_help_loads_nothing_heavy(args):
    outcome = clops(*args.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}).succeeds()
    assert not re.search(r"\| +(numpy|pyopencl|rich)$", outcome.err, re.MULTILINE)
    assert (clgpu_ops.__version__ if args == "--version" else "Examples:") in outcome.out


def test_a_plain_job_loads_no_reader_or_diagnosis_that_it_does_not_use():
    outcome = clops("scale", "random:2x3", "--no-output", env={"PYTHONPROFILEIMPORTTIME": "1"}).succeeds()
    assert not re.search(r"\| +(onnx|safetensors|PIL|clgpu_ops.checks.patterns)$", outcome.err, re.MULTILINE)


@pytest.mark.parametrize(
    ("words", "expected"),
    [("tra", "transpose"), ("scale --bias-", "--bias-before-scale"), ("scale --format tf", "tflite")],
)
def test_shell_completion(words, expected):
    env = {"_CLOPS_COMPLETE": "bash_complete", "COMP_WORDS": f"clops {words}", "COMP_CWORD": len(words.split())}
    assert clops(env=env).out.split() == [f"plain,{expected}"]
