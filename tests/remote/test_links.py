"""A kernel's fault costs a worker, and a link's fault the command. Neither leaves an agent, or passes for data."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import CLOPS, assert_same, cli, environment, kernel, normal, on_buffers
from servers import SlowLink

from clgpu_ops import DeviceError, Kernel, KernelFault, Runner, Scale
from clgpu_ops.device import protocol
from clgpu_ops.device.base import Memory
from clgpu_ops.device.protocol import Frame, Request
from clgpu_ops.device.remote import connection, startup
from clgpu_ops.device.remote.device import RemoteDevice
from clgpu_ops.device.remote.exchange import Exchange
from clgpu_ops.errors import LinkFailure

CRASH, RIGHT = on_buffers("y[i + (1L << 50)] = 1;"), on_buffers("y[i] = x[i];")
SPIN = on_buffers("while (((volatile __global float *)x)[i] != 7); y[i] = 1;")
CALL = "--in x=random:8 --out y"


@pytest.fixture(autouse=True)
def own_folder(folder, monkeypatch):
    """By it, this test's agents are told from others."""
    monkeypatch.setenv("CLOPS_REMOTE_DIR", str(folder))


def agents():
    """The CPU ticks of each of this test's agent processes, by its id."""
    ticks = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cmdline").read_text().startswith(f"{Path.cwd()}/"):
                ticks[int(process.name)] = int((process / "stat").read_text().split()[13])
    return ticks


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def spinning(*arguments):
    """A clops whose kernel has begun to spin. It is to replace old.npy."""
    Path("k.cl").write_text(SPIN)
    Path("old.npy").write_text("old")
    process = subprocess.Popen([*CLOPS, *arguments], env=environment(), stderr=subprocess.PIPE, text=True)
    eventually(lambda: process.poll() is not None or max(agents().values(), default=0) > 150)
    return process


def test_a_crash_and_a_hang_cost_no_login(remote, server):
    cases = [("crash", CRASH, 1), ("right", RIGHT, 0), ("spin", SPIN, 1), ("again", RIGHT, 0)]
    for name, source, _ in cases:
        Path(f"{name}.cl").write_text(source)
    lines = (f'[[case]]\nname = "{n}"\nargs = "run {n}.cl {CALL} --timeout 0.5"\nexit = {e}\n' for n, _, e in cases)
    Path("suite.toml").write_text("version = 1\n" + "".join(lines))
    logins, report = server.logins, cli("test", "suite.toml", "--json", "--remote", remote).succeeds().json
    crash, _, spin, _ = (each["output"] for each in report["cases"])
    assert ("crashed (SIGSEGV)" in crash, "time limit of 0.5 s" in spin, server.logins - logins) == (True, True, 1)


def test_a_kernel_that_hangs_on_a_later_fill_is_blamed(adb):
    source = on_buffers("while (((volatile __global float *)y)[i] == INFINITY); y[i] += x[i];")
    outcome = kernel(source, f"{CALL} --timeout 0.3 --remote adb")
    found = [words in " ".join(outcome.out.split()) for words in ("started as the greatest", "computed from")]
    assert (outcome.status, found) == (1, [True, True]), outcome


def test_ctrl_c_at_an_idle_prompt_keeps_the_link(sshd):
    kept = (runner := Runner(remote="ssh://board")).upload(x := normal(9))
    runner._child._connection._link._process.send_signal(signal.SIGINT)
    time.sleep(0.3)
    assert_same(kept.numpy(), x)


@pytest.mark.parametrize(
    ("remote", "number", "status"),
    [("ssh://board", signal.SIGINT, 130), ("ssh://board", signal.SIGKILL, -9), ("adb", signal.SIGINT, 130)],
    indirect=["remote"],
)
def test_no_agent_outlives_clops(remote, number, status):
    (process := spinning("run", "k.cl", *CALL.split(), "--remote", remote)).send_signal(number)
    assert process.wait() == status
    eventually(lambda: not agents())


def test_a_worker_that_the_system_kills_is_not_the_kernels_fault(adb):
    process = spinning("run", "k.cl", *CALL.split(), "--remote", "adb")
    os.kill(max(ticks := agents(), key=ticks.get), signal.SIGKILL)
    assert (process.wait(), "when memory is short" in process.stderr.read()) == (3, True)


def test_a_cut_link_ends_a_run(sshd):
    link = SlowLink(sshd.port, 0)
    process = spinning("run", "k.cl", *CALL.split(), "-o", "old.npy", "--remote", f"ssh://board:{link.port}")
    link.close()
    assert (process.wait(), "was cut" in process.stderr.read(), Path("old.npy").read_text()) == (3, True, "old")
    eventually(lambda: not agents())


def test_a_cut_link_ends_a_suite_whatever_its_case_expects(adb):
    Path("suite.toml").write_text(f'version = 1\n[[case]]\nname = "a"\nargs = "run k.cl {CALL}"\nexit = 3\n')
    process = spinning("test", "suite.toml", "--junit", "old.npy", "--remote", "adb")
    adb.cut()
    status, said = process.wait(), process.stderr.read()
    assert (status, "case a: " in said, "was cut" in said, Path("old.npy").read_text()) == (3, True, True, "old")


def test_the_tuner_does_not_take_a_cut_for_a_bad_candidate(adb):
    runner = Runner(remote="adb")
    with pytest.raises(DeviceError, match="was cut"):
        runner.run(Scale(scale=2), normal(2, 8, 9, 9), tune=True, tuning_file="t.json", on_progress=lambda _: adb.cut())
    assert not Path("t.json").exists()
    assert_same(runner.run(Scale(scale=2), np.float32([1, 2])).array, np.float32([2, 4]))


def test_both_sides_give_up_on_a_silent_link(adb, monkeypatch):
    monkeypatch.setattr(connection, "SILENT_SECONDS", 2)
    monkeypatch.setattr(startup, "AGENT_PATIENCE_SECONDS", 5)
    (runner := Runner(remote="adb")).upload(np.ones(4, np.float32))
    adb.is_deaf, adb.filter = True, lambda data: b""
    with pytest.raises(DeviceError, match="silent for 2 s"):
        runner.run(Scale(scale=2), np.ones(4, np.float32))
    eventually(lambda: not agents())


def test_a_long_kernel_is_no_silence(adb, monkeypatch):
    monkeypatch.setattr(connection, "SILENT_SECONDS", 3)
    monkeypatch.setattr(startup, "AGENT_PATIENCE_SECONDS", 3)
    Path("k.cl").write_text(SPIN)
    with pytest.raises(KernelFault, match="time limit of 4 s"):
        Runner(remote="adb").launch(Kernel("k.cl"), {"x": np.ones(1, np.float32)}, ["y"], timeout=4)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:],
        lambda data: data[:500] + data[504:],
        lambda data: data[:500] + b"You have mail.\n" + data[500:],
        lambda data: b"\x01\0\0\0\xff\xff\xff\x7f" + data,
        lambda data: data + data,
        lambda data: data[:500],
        lambda data: data[:4] + (60_000).to_bytes(4, "little") + data[8:500],
    ],
    ids=["flipped", "dropped", "banner", "oversized", "repeated", "short", "lengthened"],
)
def test_damage_on_the_way_is_never_data(adb, monkeypatch, damage):
    monkeypatch.setattr(connection, "SILENT_SECONDS", 2)
    runner = Runner(remote="adb")
    kept = runner.upload(normal(1, 4, 100, 100))
    adb.filter = lambda data: damage(data) if len(data) > 1000 else data
    with pytest.raises(DeviceError, match=r"garbled|silent"):
        kept.numpy()


@pytest.mark.parametrize(
    "reply",
    [Frame(0, [], [b"abc"]), Frame(0, [], [bytes(5)]), Frame(0, [], [bytes(9999)]), Frame(0), Frame(77, [0], [b"?"])],
    ids=["short", "long", "oversized", "empty", "unknown"],
)
def test_a_reply_of_another_form_is_never_data(reply):
    class Worker(connection.Worker):
        def readinto(self, target):
            target[:], self._unsent = self._unsent[: len(target)], self._unsent[len(target) :]
            return len(target)

    class Link:
        name, garbled = "adb:X", lambda self: "garbled"

    protocol.write(worker := Worker(None), Frame(0, [protocol.VERSION]))
    protocol.write(worker, reply)
    exchange = Exchange(Link(), worker)
    with pytest.raises(LinkFailure, match="garbled"):
        exchange.wait(exchange.send(Frame(Request.READ, [1, 4, 0]), False))


def test_a_request_that_failed_unseen_fails_the_next_result(adb):
    device = RemoteDevice("adb", "pocl", "cpu")
    memory = device.upload(Memory(4), np.int32([7]))
    device.write(memory, np.int32([1, 2]))
    with pytest.raises(DeviceError, match="outside the memory"):
        device.read(memory, 4)
    assert device.generation == 1
    device.allocate(Memory(1 << 39))
    with pytest.raises(DeviceError, match="clCreateBuffer failed: INVALID_BUFFER_SIZE"):
        device.read(device.upload(Memory(4), np.int32([7])), 4)
    assert device.read(device.upload(Memory(4), np.int32([8])), 4).view(np.int32).item() == 8
