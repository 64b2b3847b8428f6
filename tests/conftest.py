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
    parser.addoption("--full", action="store_true", help="also run the tests marked full")
    parser.addoption("--need-subgroups", action="store_true", help="fail the subgroup tests on a device without them")


def pytest_configure(config):
    if device := config.getoption("--device"):
        os.environ["CLOPS_DEVICE"] = device
    config.addinivalue_line("markers", "full: it compiles many programs, so it runs only with --full")
    config.addinivalue_line("markers", "local: it is about this machine's drivers or processes, not a remote one's")
    # It would hide faults in writing to pipes.
    os.environ.pop("PYTHONUNBUFFERED", None)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("local") and os.environ.get("CLOPS_REMOTE"):
        pytest.skip("CLOPS_REMOTE is set")


@pytest.fixture(scope="session")
def runner():
    return clgpu_ops.Runner()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty folder, made the current one."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
