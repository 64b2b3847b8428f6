"""clops keeps to what a mobile driver grants. vendor.c plays an old Mali, and fails on what is past its limits."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT, assert_same, cli, full, normal
from servers import vendor_library

import clgpu_ops as c
from clgpu_ops.device.local import LocalDevice
from clgpu_ops.plan import pieces


@pytest.fixture(scope="module")
def mali_library(tmp_path_factory):
    return vendor_library(tmp_path_factory.mktemp("mali") / "libGLES_mali.so", "MALI")


@pytest.fixture
def mali(adb, mali_library, monkeypatch):
    monkeypatch.setenv("CLOPS_REMOTE_LIBRARY", str(mali_library))
    return c.Runner(remote="adb")


@pytest.mark.full
def test_the_self_test_passes(mali):
    (platform,) = (
        each
        for each in cli("devices", "--check", "--json", "--remote", "adb").json["platforms"]
        if "Portable" in each["name"]
    )
    (device,) = platform["devices"]
    assert (device["name"], device["check"], len(device["self_test"])) == ("Mali-T860", True, 13), device


def test_the_self_test_shows_what_fails(adb, folder, monkeypatch):
    cases = {"right": "scale", "wrong": "scale random:4 --scale 2 --expect random:4"}
    text = "".join(f'[[case]]\nname = "{name}"\nargs = "{args}"\n' for name, args in cases.items())
    (folder / "suite.toml").write_text(f"version = 1\n{text}")
    monkeypatch.setattr("clgpu_ops.device.health._SELF_TEST", folder / "suite.toml")
    outcome = cli("devices", "--check", "--remote", "adb")
    assert outcome.status == 3
    for words in ("ok  right", "FAILED  wrong", "4 of 4 elements", "1 of 2 cases fail"):
        assert words in outcome.out


def test_a_coarse_timer_and_a_short_queue(mali, folder):
    x = normal(1, 4, 3, 3)
    report = mali.run(c.Scale(scale=2), x, repeat=100, tune=True, tune_budget=0.3, tuning_file="t.json").check().report
    assert (report.timings_ms["kernel"], report.bandwidth_gbs, report.repeat["count"]) == (0, None, 100)
    assert any("not plausible" in each for each in report.warnings)
    (folder / "base.json").write_text(json.dumps({"schema": 1, **report.to_dict()}))
    cli("scale", "--baseline", "base.json", "--remote", "adb").fails(2, "too short for its device's timer")


def test_a_baseline_from_another_device_is_refused(mali, folder):
    (folder / "base.json").write_text(cli("scale", "--json", "--repeat", 5).out)
    cli("scale", "--baseline", "base.json", "--remote", "adb").fails(2, "from another device", "Mali-T860")


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (c.Conv2d(pads=(1, 1, 1, 1)), [(2, 9, 21, 23), (37, 9, 3, 3)]),
        (c.MaxPool(kernel_shape=(3, 3)), [(2, 9, 41, 43)]),
        full(c.MatMul(), [(3, 70, 33), (33, 50)]),
        full(c.Softmax(), [(2, 9, 7, 300)]),
        full(c.Transpose(), [(2, 33, 35, 70)]),
        full(c.Add(), [(2, 9, 41, 43), (9, 1, 43)]),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_a_long_launch_goes_in_pieces_with_the_same_result(mali, monkeypatch, op, shapes):
    inputs = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    whole = mali.run(op, *inputs, precision="fp16")
    monkeypatch.setattr(pieces, "_WORK_PER_UNIT", 9_000)
    in_pieces = mali.run(op, *inputs, precision="fp16", verify=True).check()
    assert_same(in_pieces.array, whole.array)
    assert ("a piece" in whole.printed, "a piece" in in_pieces.printed) == (False, True)
    assert [each["global"] for each in in_pieces.report.launches] == [each["global"] for each in whole.report.launches]


def test_no_built_in_kernel_asks_what_a_piece_cannot_know():
    for path in (ROOT / "cl").iterdir():
        assert "get_global_size" not in path.read_text()
        assert "get_num_groups" not in path.read_text()


def test_a_pieces_time_counts_for_its_launch():
    counts = pieces.piece_counts(["fill", pieces.Pieces([1, 2, 3]), "kernel"])
    assert pieces.summed(counts, [1.0, 2.0, 4.0, 8.0, 16.0]) == [1, 14, 16]


def posing(monkeypatch, **facts):
    """A runner on this machine's device, with other facts."""
    monkeypatch.setattr(LocalDevice, "info", property(lambda self: replace(self._info, **facts)))
    return c.Runner()


def test_a_mobile_gpu_in_this_machine_gets_pieces_and_a_short_queue(monkeypatch):
    lengths, launch = [], LocalDevice._launch_together
    monkeypatch.setattr(LocalDevice, "_launch_together", lambda *a: lengths.append(len(a[1])) or launch(*a))
    monkeypatch.setattr(pieces, "_WORK_PER_UNIT", 1000)
    x = normal(2, 9, 141, 43)
    assert_same(posing(monkeypatch, name="Mali-G610", compute_units=1).run(c.Scale(scale=2), x).array, 2 * x)
    assert (max(lengths), len(lengths) > 1) == (8, True)


def test_a_variant_must_fit_in_local_memory(monkeypatch):
    runner, x, w = posing(monkeypatch, type="gpu", local_memory=1024), normal(1, 9, 21, 23), normal(37, 9, 3, 3)
    if runner.device.driver.startswith(("4.", "5.", "6.")):
        pytest.skip("this PoCL does not say how much local memory a kernel has")
    assert runner.run(c.Conv2d(), x, w, verify=True).check().report.launches[0]["variant"] == "conv"
    with pytest.raises(c.DeviceError, match=r"reduce needs 4\.0 KiB of local memory, and .* has 1\.0 KiB"):
        runner.run(c.GlobalAvgPool(), np.ones((1, 4, 50, 50), np.float32))


@pytest.mark.full
def test_the_embedded_profiles_code_is_right(monkeypatch):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-D__EMBEDDED_PROFILE__=1")
    c.Runner().run(
        c.Expand(times=(2, 1, 3, 2)), normal(3, 9, 5, 7), mem="buffer", precision="fp16", verify=True
    ).check()
