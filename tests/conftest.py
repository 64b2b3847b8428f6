import os

import pytest
from hypothesis import HealthCheck, settings

import clgpu_ops

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", help="the device to test: gpu, cpu, or part of a name")
    parser.addoption("--full", action="store_true", help="every storage and precision of the operator library")


def pytest_configure(config):
    if device := config.getoption("--device"):
        os.environ["CLOPS_DEVICE"] = device
    if config.getoption("--full"):
        os.environ["CLOPS_TEST_FULL"] = "1"
    # It would hide faults in writing to pipes.
    os.environ.pop("PYTHONUNBUFFERED", None)


@pytest.fixture(scope="session")
def runner():
    return clgpu_ops.Runner()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty folder, made the current one."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
