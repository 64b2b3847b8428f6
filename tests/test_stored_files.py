"""Files that release 0.1.0 wrote, with the device's name replaced, must keep working. Never write them again."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import DATA, cli, full

from clgpu_ops.device.base import DeviceInfo
from clgpu_ops.kernels.built import from_bytes

pytestmark = pytest.mark.usefixtures("folder")

TILED = "run", DATA / "tiled.cl", "--in", "x=random:64", "--out", "y", "--arg", "count=x.size"
ON_POCL = "--platform", "pocl", "--device", "cpu"
EXAMPLE_GPU = {
    "name": "Example GPU",
    **dict.fromkeys(["platform", "type", "driver", "version", "platform_version"], "1"),
}


@pytest.mark.parametrize("real", ["float", "half"])
def test_a_stored_winner_is_used(monkeypatch, real):
    monkeypatch.setattr(DeviceInfo, "identity", EXAMPLE_GPU)
    tuned = (
        "--global",
        "x.size/TILE",
        "--local",
        1,
        "--tune-define",
        "TILE=1,2",
        "--tuning-file",
        DATA / "tuning-v1.json",
    )
    (launch,) = cli(*TILED, "-D", f"REAL={real}", *tuned, *ON_POCL, "--json").succeeds().json["launches"]
    assert (launch["tuned"], launch["variant"], launch["global"]) == (True, "TILE=2", [32])


@pytest.mark.parametrize(
    ("preset", "precision", "found"),
    [
        *(full(name, "fp32", True) for name in ("mindspore", "mace", "mnn")),
        *((name, "fp16", True) for name in ("mindspore", "mace", "mnn")),
        ("mnn-low", "fp16", False),
        full("mace-fast", "fp16", False),
    ],
)
def test_a_winner_stored_under_a_preset_is_used_but_not_by_a_variant(monkeypatch, preset, precision, found):
    monkeypatch.setattr(DeviceInfo, "identity", EXAMPLE_GPU)
    args = f"--in x=random:1x2x2x4 --out y --local 1,1 --tune-define SLOW=1,0 --preset {preset} --precision {precision}"
    stored = "--tuning-file", DATA / "tuning-v1-presets.json"
    (launch,) = cli("run", DATA / "presets.cl", *args.split(), *stored, *ON_POCL, "--json").succeeds().json["launches"]
    assert (launch["tuned"], launch["variant"]) == (found, "SLOW=0" if found else "SLOW=1")


def test_a_search_keeps_every_stored_entry():
    shutil.copy(DATA / "tuning-v1.json", "t.json")
    cli("relu", "random:3", "--tune", "--tune-budget", 0.1, "--tuning-file", "t.json").succeeds()
    before, after = (json.loads(path.read_text())["entries"] for path in (DATA / "tuning-v1.json", Path("t.json")))
    assert len(before) == 3
    assert before.items() <= after.items()


@pytest.mark.parametrize(
    ("name", "job"),
    [
        ("operator", ["max-pool", "random:1x5x8x8", "--kernel-shape", "2,2", "--strides", "2,2"]),
        ("chain", ["chain", "random:2x5x3x7", "scale --scale 2", "add random:5x1x1", "softmax --axis 1", "transpose"]),
        ("kernel", [*TILED, "-D", "REAL=half", "-D", "TILE=2", "--global", 32]),
    ],
)
def test_a_stored_baseline_gates_its_job(name, job):
    stored = json.loads((DATA / f"baseline-v1-{name}.json").read_text())
    stored["device"] = cli(*job, "--json").json["device"]
    Path("base.json").write_text(json.dumps(stored))
    for ratio, status in [(1e9, 0), (1e-9, 1)]:
        outcome = cli(*job, "--baseline", "base.json", "--max-slowdown", ratio, "--json")
        assert (outcome.status, outcome.json["checks"][0]["baseline_ms"]) == (status, stored["timings_ms"]["kernel"])
    assert outcome.json.keys() >= stored.keys()


def test_a_stored_suite_runs():
    report = cli("test", DATA / "suite-v1.toml", "--json").succeeds().json
    assert [case["exit"] for case in report["cases"]] == [0, 0, 0, 0, 3]


def test_a_compiled_kernel_opens_and_another_devices_is_refused():
    stored = DATA / "compiled-v1.bin"
    (built,) = from_bytes(stored.read_bytes(), "x")
    assert [each.name for each in built.signature(None).parameters] == ["x", "y", "count"]
    assert built.program.code == b"a stand-in for the driver's binary"
    cli("run", stored, "--list").fails(2, "another device", "Example GPU")
