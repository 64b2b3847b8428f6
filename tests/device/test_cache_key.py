"""What changes a build changes its key in the cache, and nothing else does."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_same, clops

from clgpu_ops.device import cache_key as keys
from clgpu_ops.device.base import Program
from clgpu_ops.device.local import LocalDevice


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setattr(keys, "_settings_so_far", {})
    info = LocalDevice().info
    return lambda: keys.cache_key(info, Program("source", b""))


@pytest.mark.parametrize(
    "name",
    [
        "PYOPENCL_BUILD_OPTIONS",
        "POCL_EXTRA_BUILD_FLAGS",
        "POCL_WORK_GROUP_METHOD",
        "CUDA_FORCE_PTX_JIT",
        "CL_CONFIG_CPU_TARGET_ARCH",
        "IGC_ExtraOCLOptions",
        "AMD_OCL_BUILD_OPTIONS_APPEND",
        "CLOVER_EXTRA_BUILD_OPTIONS",
        "RUSTICL_FEATURES",
        "OCLGRIND_BUILD_OPTIONS",
    ],
)
def test_a_setting_counts_even_after_it_is_unset(key, monkeypatch, name):
    before = key()
    monkeypatch.setenv(name, "-g")
    during = key()
    monkeypatch.delenv(name)
    assert len({before, during, key()}) == 3


def test_folders_and_logs_do_not_count(key, monkeypatch):
    before = key()
    for name in ("POCL_CACHE_DIR", "CUDA_CACHE_PATH", "NEO_CACHE_DIR", "OCLGRIND_LOG", "POCL_DEBUG", "TMPDIR"):
        monkeypatch.setenv(name, "elsewhere")
    assert key() == before


@pytest.mark.parametrize("fact", ["name", "driver", "version", "platform_version"])
def test_the_device_and_its_driver_count(key, fact):
    assert keys.cache_key(replace(LocalDevice().info, **{fact: "other"}), Program("source", b"")) != key()


def test_a_build_that_reads_other_files_has_no_key(key, monkeypatch):
    info = LocalDevice().info
    assert keys.cache_key(info, Program("source", b"#define H <a.h>\n # include H")) is None
    assert keys.cache_key(info, Program("source", b"", ("-imacros a.h",))) is None
    assert keys.cache_key(info, Program("source", b"", ("-I/my-include",))) is not None
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-include extra.h")
    assert key() is None


@pytest.mark.full
@pytest.mark.parametrize("name", ["PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS"])
@pytest.mark.local
def test_a_build_that_flushes_does_not_outlive_its_variable(folder, name):
    np.save("x.npy", x := np.float32([1e-40, 1]))
    args = "scale", "x.npy", "--scale", 2, "--format", "plain", "-o", "y.npy", "--platform", "pocl", "--device", "cpu"
    for flags, expected in [("-cl-denorms-are-zero", np.float32([0, 2])), (None, 2 * x)]:
        clops(*args, env={name: flags, "CLOPS_CACHE_DIR": folder / "cache"}).succeeds()
        assert_same(np.load("y.npy"), expected)
