"""--repeat, the regression gate and `clops bench`. No test depends on how fast the machine is."""

import json
import re
from pathlib import Path

import pytest
from helpers import cli

pytestmark = pytest.mark.usefixtures("folder")


class TestBaseline:
    JOB = "scale", "random:1x8x256x256", "--scale", 2, "--json"

    def record(self, factor, spread=0.01):
        report = cli(*self.JOB, "--repeat", 5).json
        report["timings_ms"]["kernel"] *= factor
        report["repeat"]["spread"] = spread
        Path("base.json").write_text(json.dumps(report))
        return report

    @pytest.mark.parametrize(("factor", "spread", "status"), [(1e4, 0.01, 0), (1e-4, 0.01, 1), (1e-4, 1e9, 0)])
    def test_fails_only_beyond_both_ratio_and_noise(self, factor, spread, status):
        self.record(factor, spread)
        outcome = cli(*self.JOB, "--baseline", "base.json", "--max-slowdown", 1.2)
        assert (outcome.status, outcome.json["checks"][0]["name"]) == (status, "baseline")
        assert len(outcome.json["repeat"]["samples_ms"]) == 30

    def test_a_large_speed_up_is_readable(self):
        self.record(1e6)
        (check,) = cli(*self.JOB, "--baseline", "base.json").succeeds().json["checks"]
        times = re.match(r"([0-9,]+) times as fast as the baseline's", check["message"])[1]
        assert int(times.replace(",", "")) == round(1 / check["ratio"])

    @pytest.mark.parametrize("ms", [5e-324, 1e308, 10**400], ids=["tiny", "huge", "no float"])
    def test_a_time_that_no_run_takes_is_refused(self, ms):
        Path("base.json").write_text(json.dumps({**self.record(1), "timings_ms": {"kernel": ms}}))
        cli(*self.JOB, "--baseline", "base.json").fails(2, "not the report")

    def test_a_failure_says_how_the_launches_differ(self):
        report = self.record(1e-4)
        report["launches"][0]["tuned"] = True
        Path("base.json").write_text(json.dumps(report))
        message = cli(*self.JOB, "--baseline", "base.json").json["checks"][0]["message"]
        assert message.endswith("It had 1 launch (1 tuned), and this run has 1 launch.")

    def test_another_job_or_device_is_refused(self):
        report = self.record(1)
        for other in (["--bias", 1], ["--format", "nhwc4"], ["--precision", "fp16"]):
            cli(*self.JOB, *other, "--baseline", "base.json").fails(2, "another job")
        Path("base.json").write_text(json.dumps({**report, "device": {**report["device"], "name": "Other"}}))
        cli(*self.JOB, "--baseline", "base.json").fails(2, "another device", "Other")
        Path("base.json").write_text("[]")
        cli(*self.JOB, "--baseline", "base.json").fails(2, "not the report")
        cli(*self.JOB, "--max-slowdown", 2).fails(2, "--baseline")


def test_repeat_warns_of_the_cache_and_counts_flops():
    assert "fits in the device's cache" in cli("relu", "random:9", "--repeat", 3).err
    report = cli("matmul", "random:8x16", "random:16x4", "--json").json
    assert report["gflops"] == pytest.approx(2 * 8 * 16 * 4 / report["timings_ms"]["kernel"] / 1e6)


def test_bench():
    report = cli("bench", "relu", "matmul", "--json").succeeds().json
    relu, matmul = report["results"]
    assert relu["share"] == pytest.approx(relu["bandwidth_gbs"] / report["copy_gbs"])
    assert matmul["share"] == pytest.approx(matmul["gflops"] / report["peak_gflops"])
    assert "| relu |" in cli("bench", "relu", "--markdown").out
    cli("bench", "rellu").fails(2, "rellu")
