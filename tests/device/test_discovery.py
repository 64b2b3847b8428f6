"""Finding a device, and living with the machine as it is."""

import platform
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import cli, clops

from clgpu_ops import DeviceError, Scale
from clgpu_ops.device import discovery
from clgpu_ops.device.driver import cl
from clgpu_ops.device.unknown_cpu import rename_cpu

pytestmark = pytest.mark.usefixtures("folder")

SMALL_JOB = "scale", "random:2x5", "--format", "plain", "--verify"
ON_POCL = {"CLOPS_PLATFORM": "pocl", "CLOPS_DEVICE": "cpu"}


@pytest.fixture
def only_embedded():
    """The environment in which the PoCL from PyPI is the only driver."""
    vendors = Path(cl.__file__).parent / ".libs"
    if not (vendors / "pocl.icd").exists():
        pytest.skip("PoCL from PyPI is not installed, as on any system but x86-64 Linux")
    return {"OCL_ICD_VENDORS": vendors, "OCL_ICD_FILENAMES": None, "CLOPS_DEVICE": None, "CLOPS_PLATFORM": None}


def test_listing_marks_the_device_that_runs():
    listing = clops("devices", "--json").succeeds().json["platforms"]
    ((owner, default),) = [(each, device) for each in listing for device in each["devices"] if device["default"]]
    used = cli(*SMALL_JOB, "--json").json["device"]
    assert (default["name"], owner["name"]) == (used["name"], used["platform"])
    assert cli(*SMALL_JOB, "--json", "--platform", owner["index"], "--device", default["index"]).json["device"] == used
    assert default["images"] is True
    assert "x".join(map(str, default["max_image"])) in cli("devices").out


def test_check_runs_a_kernel():
    listing = clops("devices", "--check", "--json").json["platforms"]
    assert [device["check"] for each in listing for device in each["devices"] if device["default"]] == [True]


def test_check_outlives_a_driver_that_aborts(only_embedded, folder):
    (folder / "ld").symlink_to(shutil.which("false"))
    outcome = clops("devices", "--check", env={**only_embedded, "PATH": folder})
    assert outcome.status == 3
    assert "the driver crashed" in outcome.out


@pytest.mark.local
def test_no_driver_says_what_to_install():
    env = {"OCL_ICD_VENDORS": "/nonexistent", "OCL_ICD_FILENAMES": None}
    clops("scale", "random:3", env=env).fails(3, "Install", "pocl")
    clops("devices", env=env).fails(3, "Install")


def test_no_linker_says_what_to_install(only_embedded):
    clops(*SMALL_JOB, env={**only_embedded, "PATH": "/nonexistent"}).fails(3, "'ld'", "apt install gcc")


def test_a_missing_device_in_the_environment_is_no_fallback():
    clops(*SMALL_JOB, env={"CLOPS_DEVICE": "no such thing"}).fails(3, "no such thing")


def test_a_home_that_cannot_be_written(folder):
    # Under a file, so that not even root can write there.
    (folder / "file").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "CLOPS_CACHE_DIR", "POCL_CACHE_DIR"], folder / "file/home")
    assert clops(*SMALL_JOB, env=homes).succeeds().err == ""


@pytest.mark.skipif(sys.platform == "win32", reason="needs the password database")
def test_a_user_with_no_home(monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "CLOPS_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert cli(*SMALL_JOB).succeeds().err == ""


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-99] + b"\xff" * 99])
@pytest.mark.local
def test_a_damaged_cache_is_rebuilt(folder, damage):
    env = {"XDG_CACHE_HOME": folder, "CLOPS_CACHE_DIR": None}
    clops(*SMALL_JOB, env=env).succeeds()
    (stored,) = [path for path in folder.rglob("*") if path.is_file()]
    written = stored.stat().st_mtime_ns
    clops(*SMALL_JOB, env=env).succeeds()
    assert stored.stat().st_mtime_ns == written
    stored.write_bytes(damaged := damage(stored.read_bytes()))
    clops(*SMALL_JOB, env=env).succeeds()
    assert stored.read_bytes() != damaged


@pytest.mark.local
def test_a_driver_with_small_limits():
    env = {**ON_POCL, "POCL_MEMORY_LIMIT": "1", "POCL_MAX_WORK_GROUP_SIZE": "16"}
    assert (
        "9072x2, past the limit of 8192x8192" in clops("scale", "random:1x84x2x432", "--verify", env=env).succeeds().err
    )
    clops("expand", "random:4x4x4", "--times", "1,2048,4096", env=env).fails(3, "2.0 GiB, and")


def test_a_job_past_the_hosts_memory(monkeypatch):
    monkeypatch.setattr("clgpu_ops.tensors.host_memory.available_memory", lambda: 20 << 20)
    cli("expand", "random:4x4x4", "--times", "1,512,512").fails(3, "MiB of host memory, and 20.0 MiB")


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("qemu-x86_64") or platform.machine() != "x86_64", reason="needs qemu-user")
def test_a_cpu_newer_than_the_embedded_compiler(only_embedded, folder):
    zen5 = ["qemu-x86_64", "-cpu", "max,vendor=AuthenticAMD,family=26,model=2"]
    env = {**only_embedded, "CLOPS_CACHE_DIR": folder}
    listing = clops("devices", "--json", prefix=zen5, env=env).succeeds().json
    assert listing["platforms"][0]["devices"][0]["version"].endswith("-generic")
    clops(*SMALL_JOB, prefix=zen5, env=env).succeeds()


def test_the_embedded_compiler_agrees_with_its_library_on_wide_vectors(only_embedded):
    """qemu has no AVX-512, so only a real CPU shows this."""
    Path("wide.cl").write_text("""
        __kernel void wide(__global const float16* x, __global float16* y) {
          const float16 v = fma(*x, *x, *x);
          *y = (float16)(fmax(v.lo, v.hi), fmin(v.lo, v.hi));
        }""")
    x = np.arange(16, dtype=np.float32) - 8
    np.save("x.npy", x)
    clops("run", "wide.cl", "--in", "x=x.npy", "--out", "y=y.npy", "--global", "1", env=only_embedded).succeeds()
    halves = (x * x + x).reshape(2, 8)
    np.testing.assert_array_equal(np.load("y.npy"), np.concatenate([halves.max(0), halves.min(0)]))


def test_a_group_whose_private_variables_pass_the_usual_stack(only_embedded):
    """4,096 work-items with 4 KiB each, all alive at the barrier, are twice what a thread has by default."""
    Path("roomy.cl").write_text("""
        __kernel void roomy(__global const int* x, __global int* y) {
          const int item = get_global_id(0);
          int table[1024];
          for (int i = 0; i < 1024; i++) table[i] = item + i;
          barrier(CLK_LOCAL_MEM_FENCE);
          y[item] = table[x[item]];
        }""")
    items = np.arange(4096, dtype=np.int32)
    np.save("x.npy", items * 7 % 1024)
    job = "run", "roomy.cl", "--in", "x=x.npy", "--out", "y=y.npy", "--global", "4096", "--local", "4096"
    clops(*job, env=only_embedded).succeeds()
    np.testing.assert_array_equal(np.load("y.npy"), items + items * 7 % 1024)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_naming_the_cpu_leaves_other_memory_alone():
    assert not rename_cpu(8, "generic", vector_floats=4)
    assert not rename_cpu(id(sys), "generic", vector_floats=4)


def test_twice_listed_empty_and_broken_platforms(monkeypatch):
    class Fake(SimpleNamespace):
        __hash__ = object.__hash__

    def broken():
        raise cl.LogicError("clGetDeviceIDs failed")

    real = discovery.driver_device(discovery.select()).platform
    listed = [Fake(name="Broken", version="", get_devices=broken), Fake(name="Empty", version="", get_devices=list)]
    monkeypatch.setattr(cl, "get_platforms", lambda: [*listed, real, cl.Platform.from_int_ptr(real.int_ptr)])
    found = discovery.platforms.__wrapped__()
    assert [(bool(each.devices), bool(each.problem)) for each in found] == [(False, True), (False, True), (True, False)]


def test_the_default_is_a_gpu_then_a_working_cpu(monkeypatch):
    real = discovery.select()
    broken = replace(real, name="Old CPU", type="cpu", index=0, problem="no linker.")
    cpu = replace(real, name="New CPU", type="cpu", index=1)
    gpu = replace(real, name="RTX 4090", type="gpu", index=2)
    monkeypatch.delenv("CLOPS_DEVICE", raising=False)
    monkeypatch.delenv("CLOPS_PLATFORM", raising=False)
    monkeypatch.setattr(discovery, "platforms", lambda: [discovery.Platform(0, "P", "", (broken, cpu, gpu))])
    assert [discovery.select(device=name) for name in (None, "CPU", "4090", 1, "new")] == [gpu, cpu, gpu, cpu, cpu]
    with pytest.raises(DeviceError, match="no linker"):
        discovery.select(device=0)


@pytest.mark.local
def test_too_little_address_space_is_no_hang():
    prefix = ["sh", "-c", 'ulimit -v 600000; exec "$@"', "sh"]
    clops(*SMALL_JOB, prefix=prefix, env={"OPENBLAS_NUM_THREADS": 1}, timeout=60).fails(3, "ulimit -v")


def test_a_forked_process_is_told_so(runner, monkeypatch):
    runner.run(Scale(), [1])  # Else a remote runner would connect under the false id, and be lost to later tests.
    monkeypatch.setattr("os.getpid", lambda: -1)
    with pytest.raises(DeviceError, match="spawn"):
        runner.run(Scale(), [1])
