"""Reaching a target and starting the agent there, and each way in which that can fail."""

import os
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import cli, clops
from servers import vendor_library

from clgpu_ops import InputError, Runner
from clgpu_ops.device.remote import toolchain
from clgpu_ops.device.remote.address import parse_address

AWKWARD = "-a b'\"$(touch pwned);`touch pwned`*\\"


def with_tools(adb, folder, **scripts):
    """Gives the target these shell scripts in place of its programs."""
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    adb.environment["PATH"] = f"{folder}:{os.environ['PATH']}"


@pytest.mark.parametrize(
    "text",
    [
        *("phone", "adb:", "adb://X", "adb:a\nb", "ssh://", "ssh:board", "ssh://board/path", "ssh://board:0"),
        *(
            "ssh://board:65536",
            "ssh://-oProxyCommand=x",
            "ssh://-l@board",
            "ssh://a;b",
            "ssh://$(x)@board",
            "ssh://a b",
        ),
    ],
)
def test_a_malformed_address_is_refused(text):
    with pytest.raises(InputError, match="takes adb, adb:SERIAL or ssh"):
        Runner(remote=text)
    cli("devices", "--remote", text).fails(2, "--remote takes")


def test_the_parts_of_an_address():
    parts = [vars(parse_address(text)) for text in ("ssh://me@corp@rock-5.lan:2222", "ssh://[::1]")]
    assert [(each["user"], each["host"], each["port"]) for each in parts] == [
        ("me@corp", "rock-5.lan", "2222"),
        (None, "::1", None),
    ]
    assert parse_address("adb:192.0.2.1:5555").serial == "192.0.2.1:5555"


def test_a_serial_and_a_folder_stay_text(adb, folder, monkeypatch):
    adb.devices, adb.prelude = {AWKWARD: "device"}, f"cd {folder}; "
    monkeypatch.setenv("CLOPS_REMOTE_DIR", str(folder / AWKWARD))
    assert cli("devices", "--json", f"--remote=adb:{AWKWARD}").succeeds().json["remote"] == f"adb:{AWKWARD}"
    assert os.listdir(folder) == [AWKWARD]
    monkeypatch.setenv("CLOPS_REMOTE_DIR", "~/agents")
    cli("devices", "--remote", "adb").fails(2, "a whole path")


def test_a_suite_that_reaches_no_target_does_not_pass(adb, folder):
    (folder / "suite.toml").write_text('version = 1\n[[case]]\nname = "a"\nargs = "scale --remote adb:B"\nexit = 3\n')
    cli("test", "suite.toml").fails(3, "no device 'B'")
    cli("test", "suite.toml", "--remote", "phone").fails(2, "--remote takes")


@pytest.mark.parametrize(
    ("devices", "address", "words"),
    [
        ({}, "adb", ["adb has no device", "USB debugging"]),
        ({"A": "device", "B": "offline"}, "adb", ["several devices: A, B", "--remote adb:A"]),
        ({"A": "device"}, "adb:B", ["no device 'B'", "it has A"]),
        ({"A": "unauthorized"}, "adb", ["unauthorized", "allow USB debugging"]),
        ({"A": "offline"}, "adb:A", ["offline", "adb reconnect"]),
        ({"A": "no permissions (user not in plugdev); see [x]"}, "adb", ["no permissions", "udev"]),
    ],
)
def test_no_device_is_ready(adb, devices, address, words):
    adb.devices = devices
    cli("scale", "--remote", address).fails(3, *words)


def test_adbs_own_variable_picks_the_device(adb, monkeypatch):
    adb.devices = {"A": "offline", "B": "device"}
    monkeypatch.setenv("ANDROID_SERIAL", "B")
    assert cli("devices", "--json", "--remote", "adb").json["remote"] == "adb:B"


def test_no_adb_and_no_ssh(folder, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ADB_SERVER_SOCKET", f"tcp:127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("PATH", str(folder))
        cli("scale", "--remote", "adb").fails(3, "adb is not on PATH", "platform tools")
    cli("scale", "--remote", "ssh://board").fails(3, "needs ssh on PATH")


def test_ssh_has_its_say(sshd):
    cli("scale", "--remote", "ssh://stranger").fails(3, "refused the login", "Permission denied")
    cli("scale", "--remote", "ssh://impostor").fails(3, "does not trust", "'ssh impostor'")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cli("scale", "--remote", f"ssh://board:{closed.getsockname()[1]}").fails(3, "cannot reach", "refused")


def test_a_login_banner_is_passed_over(adb):
    adb.prelude = r"printf 'Welcome\n\001\0\0\0clops-0 running\nno line end'; echo warning >&2; "
    cli("scale", "--remote", "adb").succeeds()


@pytest.mark.parametrize(
    ("prelude", "words"),
    [
        ("echo No shell for you >&2; exit 1; ", "No shell for you"),
        ("yes; ", "prints without end"),
        ("cat >/dev/null; ", "did not answer in 2 s"),
    ],
)
def test_a_login_that_gives_no_shell(adb, monkeypatch, prelude, words):
    monkeypatch.setattr("clgpu_ops.device.remote.startup._LOGIN_SECONDS", 2 if "2 s" in words else 120)
    adb.prelude = prelude
    cli("scale", "--remote", "adb").fails(3, words)


def test_another_target_is_named(adb, folder):
    with_tools(adb, folder, uname='[ "$1" = -s ] && echo Linux || echo riscv64')
    cli("devices", "--remote", "adb").fails(3, "adb:PHONE1 is Linux on riscv64", "arm64 or x86-64")


def test_the_agent_is_copied_only_when_its_hash_differs(adb, folder, monkeypatch):
    def bytes_sent():
        adb.received = 0
        cli("devices", "--remote", "adb").succeeds()
        return adb.received

    monkeypatch.setenv("CLOPS_REMOTE_DIR", str(folder))
    cold, warm = bytes_sent(), bytes_sent()
    (agent,) = folder.glob("*/*")
    whole = agent.read_bytes()
    assert cold - warm >= len(whole)
    agent.unlink()
    agent.write_bytes(whole[:-1] + b"?")
    assert (bytes_sent(), agent.read_bytes(), adb.logins) == (pytest.approx(cold, abs=50), whole, 3)
    agent.chmod(0o600), agent.parent.chmod(0o777)
    assert (bytes_sent(), agent.parent.stat().st_mode & 0o777) == (pytest.approx(warm, abs=50), 0o700)


def test_two_users_share_a_target(adb, folder, monkeypatch):
    monkeypatch.setenv("CLOPS_REMOTE_DIR", str(folder / "shared"))
    with_tools(adb, folder, mv=f'[ -x "$2" ] && exec {shutil.which("mv")} "$@"')  # Another may run it at once.
    with ThreadPoolExecutor(2) as pool:  # As over adb, where everyone is the same user.
        for outcome in pool.map(lambda _: clops("scale", "--remote", "adb"), range(2)):
            outcome.succeeds()
    with_tools(adb, folder, id="echo 4242")
    cli("devices", "--remote", "adb").succeeds()
    assert [(each.stat().st_mode & 0o777, len(os.listdir(each))) for each in folder.glob("shared/*")] == [
        (0o700, 1)
    ] * 2


def test_a_folder_that_cannot_serve(adb, folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("CLOPS_REMOTE_DIR", str(folder / "file"))
    cli("devices", "--remote", "adb").fails(3, "cannot have the folder", "Not a directory", "CLOPS_REMOTE_DIR")
    monkeypatch.setenv("CLOPS_REMOTE_DIR", str(folder))
    with_tools(adb, folder, chmod="true")  # The shell then fails as it does on a file system with noexec.
    cli("devices", "--remote", "adb").fails(3, "cannot execute programs in", str(folder), "CLOPS_REMOTE_DIR")
    shutil.rmtree(next(folder.glob("clops-agent-*")))
    with_tools(adb, folder, dd=f'{shutil.which("dd")} "$@" | head -c 100')
    cli("devices", "--remote", "adb").fails(3, "did not arrive whole")
    assert not list(folder.glob("clops-agent-*/*"))


def test_building_the_agent_needs_the_extra(adb, monkeypatch):
    monkeypatch.setattr(toolchain, "cache_key", lambda target: b"in no cache")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    cli("devices", "--remote", "adb").fails(2, "needs the remote extra")


def test_libraries_are_tried_until_one_has_a_device(adb, folder, monkeypatch):
    shutil.copy(vendor_library(folder / "libOpenCL.so.1", "EMPTY"), folder / "libOpenCL.so")
    (folder / "libmali.so").write_text("This is not a library at all. " * 9)
    adb.environment["LD_LIBRARY_PATH"] = f"{folder}:{adb.environment['LD_LIBRARY_PATH']}"
    reasons = "libOpenCL.so: it lists no platform", "invalid ELF header"
    cli("scale", "--remote", "adb").fails(3, "libGLES_mali.so", "/vendor/lib64/egl", *reasons, "CLOPS_REMOTE_LIBRARY")
    vendor_library(folder / "libOpenCL-pixel.so", "PIXEL")
    cli("scale", "--remote", "adb").succeeds()
    monkeypatch.setenv("CLOPS_REMOTE_LIBRARY", "libm.so.6")
    cli("devices", "--remote", "adb").fails(3, "It tried libm.so.6.", "lacks clGetPlatformIDs")


def test_no_device_of_this_machine_stands_in(adb):
    cli("scale", "--remote", "adb", "--device", "nothing").fails(3, "no device matches", "--remote adb:PHONE1")
