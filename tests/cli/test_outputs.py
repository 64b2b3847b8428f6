"""Where results go, and that nothing is lost on the way."""

import io
import json
import os
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import CLOPS, ar, assert_same, cli, clops, environment

from clgpu_ops.tensors.output import open_output

X = ar(2, 5, 3, 7)


@pytest.fixture(autouse=True)
def input_file(folder):
    np.save("in.npy", X)


def listing():
    return sorted(os.listdir())


def test_default_and_exact_paths():
    cli("scale", "in.npy").succeeds()
    cli("scale", "in.npy", "-o", "out.bin").succeeds()
    cli("expand", "in.npy", "--times", "1,1,1,1", "--no-output").succeeds()
    cli("transpose", "random:2x3").succeeds()
    assert listing() == ["in.npy", "in.scale.npy", "out.bin"]
    assert Path("out.bin").read_bytes() == Path("in.npy").read_bytes()


def test_a_symlink_stays_and_its_target_keeps_its_mode():
    Path("real.npy").write_text("old")
    Path("real.npy").chmod(0o640)
    Path("link.npy").symlink_to("real.npy")
    cli("scale", "in.npy", "-o", "link.npy").succeeds()
    assert Path("link.npy").is_symlink()
    assert Path("real.npy").stat().st_mode & 0o777 == 0o640
    assert_same(np.load("real.npy"), X)


def test_fifos_and_dev_null():
    os.mkfifo("to")
    os.mkfifo("from")
    with ThreadPoolExecutor() as pool:
        pool.submit(Path("to").write_bytes, Path("in.npy").read_bytes())
        received = pool.submit(Path("from").read_bytes)
        clops("scale", "to", "-o", "from").succeeds()
        assert_same(np.load(io.BytesIO(received.result())), X)
    assert Path("from").is_fifo()
    assert "/dev/null" in clops("scale", "in.npy", "-o", "/dev/null").succeeds().out
    assert Path("/dev/null").is_char_device()


@pytest.mark.parametrize("stdout", ["-", "/dev/stdout"])
def test_pipes_send_the_report_to_standard_error(stdout):
    command = [*CLOPS, "scale", "-", "--scale", "2", "-o", stdout, "--json"]
    done = subprocess.run(command, input=Path("in.npy").read_bytes(), capture_output=True, env=environment())
    expected = io.BytesIO()
    np.save(expected, X * 2)
    assert done.stdout == expected.getvalue()
    assert json.loads(done.stderr)["outputs"][0]["path"] == stdout


@pytest.mark.parametrize("source", ["-", "/dev/stdin"])
def test_a_stream_has_no_default_output(source):
    np.savez("in.npz", x=X)
    with open("in.npz") as stream:
        assert clops("scale", source, "--json", stdin=stream).succeeds().json["outputs"][0]["path"] is None


def test_an_error_never_enters_the_tensors_stream():
    for args in (["missing.npy"], ["in.npy", "--scale", "x"]):
        outcome = cli("scale", *args, "-o", "-", "--json")
        assert (outcome.status, outcome.out) == (2, "")


@pytest.mark.parametrize("args", [["-o", "-"], ["--no-output"]])
def test_a_closed_pipe_is_an_error_without_a_traceback(args):
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run([*CLOPS, "scale", "in.npy", *args], stdout=write, stderr=subprocess.PIPE, env=environment())
    os.close(write)
    assert done.returncode == 2
    assert done.stderr.decode().endswith("Broken pipe.\n")


def test_unwritable_outputs():
    cli("scale", "in.npy", "-o", "nowhere/y.npy").fails(2, "no folder")
    cli("scale", "in.npy", "-o", ".").fails(2, "is a folder")
    cli("scale", "in.npy", "-o", "/dev/full").fails(2, "No space")
    cli("scale", "in.npy", "--out-dir", "in.npy/x").fails(2, "cannot create")


def test_a_write_that_runs_out_of_room_keeps_the_old_file():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12 << 20, 12 << 20))

    Path("y.npy").write_text("old")
    clops("scale", "random:4x1024x1024", "-o", "y.npy", preexec_fn=limit).fails(2, "y.npy", "Free some space")
    assert Path("y.npy").read_text() == "old"
    assert listing() == ["in.npy", "y.npy"]


def test_an_interrupted_write_keeps_the_old_file():
    def write_half():
        with open_output("in.npy") as stream:
            stream.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert_same(np.load("in.npy"), X)
    assert listing() == ["in.npy"]


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.local
def test_a_signal_ends_a_long_run_and_leaves_nothing(folder, stop, status):
    os.mkdir("tmp")
    command = [*CLOPS, "scale", "in.npy", "-o", "in.npy", "--scale", "2", "--repeat", "1000000000"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        env=environment(TMPDIR=folder / "tmp"),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not os.listdir("tmp") and process.poll() is None:
            time.sleep(0.05)
        time.sleep(1)
        process.send_signal(stop)
        assert process.wait(60) == status
        assert process.stderr.read().strip() == b"error: interrupted"
    assert_same(np.load("in.npy"), X)
    assert os.listdir("tmp") == []


def test_one_bad_file_does_not_stop_a_batch():
    Path("bad.npy").touch()
    np.savez("more.npz", x=X + 1)
    outcome = cli("scale", "bad.npy", "in.npy", "more.npz", "--scale", 2, "--out-dir", "a/b", "--json")
    bad, first, second = map(json.loads, outcome.fails(2, "bad.npy").out.splitlines())
    assert (bad["error"]["code"], bad["error"]["input"]) == (2, "bad.npy")
    assert [first["outputs"][0]["path"], second["outputs"][0]["path"]] == ["a/b/in.npy", "a/b/more.npy"]
    assert_same(np.load("a/b/more.npy"), (X + 1) * 2)


def test_outputs_that_collide_are_refused_before_any_work():
    os.mkdir("other")
    np.save("other/in.npy", X)
    cli("scale", "in.npy", "other/in.npy", "--out-dir", "out").fails(2, "would both write")
    cli("scale", "in.npy", "--out-dir", ".").fails(2, "would replace an input")
    cli("scale", "in.npy", "other/in.npy", "-o", "y.npy").fails(2, "--out-dir")
    cli("scale", "random:3", "--out-dir", "out").fails(2, "no file name")
    assert listing() == ["in.npy", "other"]


def test_parallel_runs_share_a_cold_cache_and_an_output(folder):
    def scale(factor):
        env = {"CLOPS_CACHE_DIR": folder / "cache"}
        return clops("scale", "in.npy", "--scale", factor, "--format", "plain", "--verify", "-o", "y.npy", env=env)

    with ThreadPoolExecutor(4) as pool:
        assert [outcome.status for outcome in pool.map(scale, [1, 2, 3, 4])] == [0] * 4
    assert any(np.array_equal(np.load("y.npy"), X * factor) for factor in [1, 2, 3, 4])
    assert listing() == ["cache", "in.npy", "y.npy"]


def test_closed_standard_streams():
    def closing(descriptor, *args):
        command = [*CLOPS, "scale", "in.npy", *args]
        return subprocess.run(command, capture_output=True, env=environment(), preexec_fn=lambda: os.close(descriptor))

    assert closing(2, "-o", "-").stdout == Path("in.npy").read_bytes()
    assert closing(1, "-o", "-").returncode == 2


def test_a_raw_dump_on_standard_input():
    X.tofile("raw")
    with open("raw") as stream:
        clops("scale", "-:shape=2x5x3x7", "-o", "y.npy", stdin=stream).succeeds()
    assert_same(np.load("y.npy"), X)
