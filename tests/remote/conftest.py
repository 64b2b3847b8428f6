"""These tests crash and hang kernels, so their remote device is always PoCL's CPU."""

import os
import sys

import pytest

collect_ignore_glob = ["*"] * (sys.platform != "linux")  # This machine plays the target.


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    """The folder of the machine that the servers stand for, with a library that serves."""
    from servers import vendor_library

    vendor_library((folder := tmp_path_factory.mktemp("target")) / "libOpenCL.so.1")
    return folder


@pytest.fixture(scope="session")
def target_environment(target):
    from servers import driver_environment

    return driver_environment(target)


@pytest.fixture(scope="session")
def running_sshd(tmp_path_factory, target_environment):
    from servers import SSHD, Sshd

    if not SSHD:
        pytest.skip("needs OpenSSH's sshd")
    if os.geteuid() == 0 and not os.path.isdir("/run/sshd"):
        pytest.skip("as root, sshd needs the folder /run/sshd")
    yield (server := Sshd(tmp_path_factory.mktemp("sshd"), target_environment))
    server.close()


@pytest.fixture(autouse=True)
def own_settings(monkeypatch):
    """No test may reach the user's own adb server or devices, nor keep a connection for the next."""
    import helpers

    from clgpu_ops.cli.session import Session

    for name in ("CLOPS_REMOTE", "CLOPS_REMOTE_DIR", "CLOPS_REMOTE_LIBRARY", "CLOPS_DEVICE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CLOPS_PLATFORM", "pocl")
    monkeypatch.setenv("ADB_SERVER_SOCKET", "none")
    monkeypatch.setattr(helpers, "_session", Session())


def _reached(server, monkeypatch):
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture
def sshd(running_sshd, monkeypatch):
    return _reached(running_sshd, monkeypatch)


@pytest.fixture
def adb(target_environment, monkeypatch):
    from servers import AdbServer

    yield _reached(server := AdbServer(target_environment), monkeypatch)
    server.close()


@pytest.fixture(params=["ssh://board", "adb:PHONE1"])
def remote(request):
    """The address of each kind of server."""
    request.getfixturevalue("adb" if request.param.startswith("adb") else "sshd")
    return request.param


@pytest.fixture
def server(remote, request):
    return request.getfixturevalue("adb" if remote.startswith("adb") else "sshd")
