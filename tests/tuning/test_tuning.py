"""The search and the tuning file. No test depends on how fast the machine is."""

import random
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, assert_same, cli, environment, full, kernel, normal

import clgpu_ops as c
from clgpu_ops.plan.launch import first_of
from clgpu_ops.tuning.search import Candidate, Rejected, search
from clgpu_ops.tuning.store import Store
from clgpu_ops.tuning.tuner import StepTuner

pytestmark = pytest.mark.usefixtures("folder")

DEFAULT = Candidate("k", (8,))
SIZES = [Candidate("k", (2**bits,)) for bits in range(9)]


class Model:
    """A kernel whose time is a function of its local size, with noise."""

    def __init__(self, cost, seed):
        self.cost, self.random, self.launches = cost, random.Random(seed), []

    def time(self, candidate):
        self.launches.append(candidate)
        return self.cost((candidate.local or (1,))[0]) * self.random.lognormvariate(0, 0.03)

    def check(self, candidate):
        if candidate.local == (256,):
            raise Rejected("wrong", "quick but wrong")
        return self.time(candidate)


def sizes_of(variant):
    return [each._replace(variant=variant) for each in SIZES]


def searched(model):
    return search(model, DEFAULT, [Candidate("k", None)], sizes_of, 600, lambda share: None)


def test_a_real_gain_wins_every_time_and_a_wrong_candidate_never():
    for seed in range(20):
        outcome = searched(model := Model(lambda size: 1 + 100 / size, seed))
        assert outcome.winner == Candidate("k", (128,))
        assert [each["status"] for each in outcome.record["rejected"]] == ["wrong"]
        assert outcome.record["gain_over_driver"] > outcome.record["gain_over_default"] > 5
        assert model.launches.count(Candidate("k", (2,))) == 2


def test_noise_is_no_gain():
    assert [searched(Model(lambda size: 1, seed)).winner for seed in range(20)] == [None] * 20


def test_a_search_with_no_time_keeps_the_stored_winner():
    holder, model = Candidate("k", (64,)), Model(lambda size: 1 + 100 / size, 0)
    assert search(model, DEFAULT, [], sizes_of, 1e-9, lambda share: None, holder).winner == holder
    assert search(model, DEFAULT, [], sizes_of, 600, lambda share: None, holder).winner == Candidate("k", (128,))


def test_a_variant_that_only_crashes_is_given_up():
    class Crashing(Model):
        def check(self, candidate):
            if candidate.variant == "bad":
                raise Rejected("crashed", "")
            return self.time(candidate)

    def others(variant):
        return sizes_of(variant) if variant == "bad" else []

    outcome = search(Crashing(lambda size: 1, 0), DEFAULT, [Candidate("bad", None)], others, 600, lambda share: None)
    assert len(outcome.record["rejected"]) == 2


@pytest.fixture
def default_is_slow(monkeypatch):
    """Real launches and checks, with made-up times."""
    for name in ("check", "time"):

        def made_up(self, candidate, real=getattr(StepTuner, name)):  # noqa: B008
            real(self, candidate)
            return 1 if candidate.local == (8, 2, 2) else 2

        monkeypatch.setattr(StepTuner, name, made_up)


@pytest.mark.usefixtures("default_is_slow")
def test_a_winner_is_stored_and_used_for_its_own_shape_only():
    def launch(shape, *args):
        return (
            cli(
                "max-pool",
                f"random:{shape}",
                "--kernel-shape",
                "7,7",
                "--verify",
                "--json",
                "--tuning-file",
                "t.json",
                *args,
            )
            .succeeds()
            .json
        )

    report = launch("2x5x8x14", "--tune", "--tune-budget", 600)
    assert report["tuning"][0]["winner"]["local"] == report["launches"][0]["local"] == [8, 2, 2]
    launch("2x5x8x14", "--tune", "--tune-budget", 1e-6)
    launch("2x5x8x14", "--tune", "--tune-budget", 1e-6, "--max-work-group", 8)
    assert "has no entry" in launch("2x5x8x13")["notes"][0]
    later = launch("2x5x8x14")
    assert (later["launches"][0]["local"], "t.json" in later["notes"][0]) == ([8, 2, 2], True)
    for shape, args in [("2x5x8x14", ["--no-tuned"]), ("2x5x8x14", ["--max-work-group", 8]), ("2x5x8x13", [])]:
        assert not launch(shape, *args)["launches"][0]["tuned"]
    Path("t.json").write_text(Path("t.json").read_text()[:-9])
    damaged = launch("2x5x8x14")
    assert ("cannot be read" in damaged["warnings"][0], damaged["launches"][0]["tuned"]) == (True, False)
    launch("2x5x8x14", "--tune", "--tune-budget", 600)
    assert len(list(Path().glob("t.json.damaged-*"))) == 1


@pytest.mark.parametrize("shape", [(1, 4, 9, 9), (1, 4, 200, 200)], ids=["compared here", "compared on the device"])
def test_a_wrong_variant_is_recorded(runner, shape):
    class Planted(c.Expand):
        def launches(self, operands, outputs):
            (launch,) = super().launches(operands, outputs)
            return [
                first_of(launch, replace(launch, others={}, grid=(1, 1, 1), group=(1, 1, 1), variant="expand lazy"))
            ]

    x = normal(*shape)
    result = runner.run(Planted(times=(1, 1, 2, 1)), x, tune=True, tune_budget=600, tuning_file="t.json")
    # A GPU may also find some work-groups too large.
    rejected = [each for each in result.report.tuning[0]["rejected"] if "takes at most" not in each["reason"]]
    assert {(each["variant"], each["status"]) for each in rejected} == {("expand lazy", "wrong")}
    assert_same(result.array, np.tile(x, (1, 1, 2, 1)))


def wrong_variants(result):
    rejected = [each for record in result.check().report.tuning for each in record["rejected"]]
    return {each["variant"] for each in rejected if each["status"] == "wrong"}


@pytest.fixture
def each_variant_once(monkeypatch):
    """The tuner checks every variant, with its default work-group only."""
    monkeypatch.setattr("clgpu_ops.tuning.tuner.group_sizes", lambda *args, **more: [])
    monkeypatch.setattr(StepTuner, "time", lambda self, candidate: 1)
    return {"tune": True, "tune_budget": 600, "tuning_file": "t.json"}


@pytest.mark.parametrize("shape", [(1, 8, 9, 9), full((1, 64, 128, 128))], ids=str)
def test_sums_in_another_order_are_not_wrong_but_a_clipped_one_is(runner, each_variant_once, shape):
    class Planted(c.Conv2d):
        def launches(self, operands, outputs):
            (launch,) = super().launches(operands, outputs)
            clipped = replace(launch, others={}, arguments=(*launch.arguments[:-1], 5.0), variant="clipped")
            return [first_of(launch, clipped)]

    op, inputs = Planted(group=shape[1], pads=(1, 1, 1, 1)), (normal(*shape), normal(shape[1], 1, 3, 3))
    result = runner.run(op, *inputs, precision="fp16", **each_variant_once)
    assert wrong_variants(result) == {"clipped"}
    assert result.report.tuning[0]["tried"] >= 6


@pytest.mark.full
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_tolerance_follows_the_terms_and_not_the_result(runner, each_variant_once, precision):
    """Terms of 100 cancel to nearly nothing, in the second step of a chain."""
    half = normal(40, 9, seed=1)
    steps = c.Scale(bias=100), (c.MatMul(), np.concatenate([half, -half]))
    result = runner.chain(normal(30, 80) / 100, *steps, precision=precision, verify=True, **each_variant_once)
    assert wrong_variants(result) == set()


@pytest.mark.parametrize(("exact", "factor", "wrong"), [(True, 1 + 2e-7, 1), (False, 1 + 2e-7, 0), (False, 1.001, 1)])
def test_the_tolerance_is_the_operators(runner, each_variant_once, exact, factor, wrong):
    class Planted(c.Scale):
        def launches(self, operands, outputs):
            (right,), (off,) = (c.Scale(scale=each).launches(operands, outputs) for each in (1, factor))
            return [first_of(replace(right, others={}), replace(off, others={}, variant="off"))]

    Planted.exact = exact
    assert len(wrong_variants(runner.run(Planted(), normal(99), **each_variant_once))) == wrong


@pytest.mark.parametrize("command", ["run k.cl --in x.npy --out y {}", "chain x.npy relu 'run k.cl --in @ --out y {}'"])
def test_a_winner_that_fails_a_check_is_neither_stored_nor_used(command):
    # With SLOW=0 it is quicker, and close enough to the default's output, but not to the golden one.
    source = """__kernel void k(__global const float *x, __global float *y) {
      volatile float waste = 0;
      for (int i = 0; i < SLOW * 200000; i++) waste += 1;
      y[get_global_id(0)] = x[get_global_id(0)] + (SLOW ? 0.08f : 0.16f);
    }"""
    Path("k.cl").write_text(source)
    np.save("x.npy", abs(normal(64)))
    args = shlex.split(command.format("--tune-define SLOW=1,0 --local 1"))
    args += shlex.split("--atol 0.1 --tuning-file t.json --platform pocl --device cpu --json")
    tune = "--tune", "--tune-budget", "600"

    def variant_used(*more):
        report = cli(*args, *more).succeeds().json
        return report["launches"][-1]["variant"], report

    variant, report = variant_used(*tune, "--expect", "x.npy")
    tuning = report["tuning"][-1]
    assert (variant, tuning["winner"], tuning["gain_over_default"]) == ("SLOW=1", None, 1)
    assert [each["variant"] for each in (*tuning["finalists"], *tuning["rejected"])] == ["SLOW=1", "SLOW=0"]
    assert "the check expect" in tuning["rejected"][0]["reason"]
    assert "neither stored nor used" in report["warnings"][-1]
    assert not Path("t.json").exists()

    # Nor does it stay, if a search with no such check has stored it.
    assert variant_used(*tune)[0] == "SLOW=0"
    variant_used(*tune, "--expect", "x.npy")
    assert variant_used("--expect", "x.npy")[0] == "SLOW=1"


def test_tuning_a_chain_rejects_nothing_and_keeps_the_answer():
    steps = "conv2d random:6x5x3x3", "concat random:2x3x4x5 --axis 1", "softmax --axis 1"
    outcome = cli(
        "chain", "random:2x5x6x7", *steps, "--tune", "--tune-budget", 3, "--tuning-file", "t.json", "--verify"
    )
    assert outcome.succeeds().out.count("tried") == 3
    assert "wrong" not in outcome.out


def test_the_users_kernel():
    source = """__kernel void k(__global const float *x, __global float *y) {
      int first = get_global_id(0) * TILE;
      volatile float waste = 0;
      for (int i = 0; i < (TILE == 1) * 200000; i++) waste += 1;
      if (TILE == 8) y[1L << 50] = 0;
      for (int i = first; i < first + TILE; i++) y[i] = TILE == 4 ? 0 : 2 * x[i];
    }"""
    args = "--in random:64 --out y.npy --global x.size/TILE --tune-define TILE=1,2,4,8,3 --local 1 --tuning-file t.json"
    args += " --platform pocl --device cpu --json"
    (tuning,) = kernel(source, args + " --tune --tune-budget 600").succeeds().json["tuning"]
    assert (tuning["winner"], tuning["gain_over_driver"]) == ({"variant": "TILE=2", "local": [1]}, None)
    assert {each["variant"]: each["status"] for each in tuning["rejected"]} == {
        "TILE=4": "wrong",
        "TILE=8": "crashed",
        "TILE=3": "illegal",
    }
    assert kernel(source, args).succeeds().json["launches"][0]["global"] == [32]
    assert_same(np.load("y.npy"), normal(64) * 2)
    assert kernel(source, args + " --expect y.npy --no-output --rtol 0.1").json["launches"][0]["global"] == [64]
    kernel(source, args + " --tune-define TILE=5").fails(2, "TILE twice")
    assert kernel(source.replace("2 * x", "2.0f * x"), args).json["launches"][0]["global"] == [64]


WRITER = """import sys
from clgpu_ops.tuning.store import Store
for i in range(int(sys.argv[2])):
    Store("t.json", []).save({f"{sys.argv[1]} {i % 40}": {"variant": "k", "local": [1]}})
    print(flush=True)
"""


def test_parallel_writers_and_a_kill():
    def writer(name, count):
        return subprocess.Popen(
            [sys.executable, "-c", WRITER, name, str(count)], env=environment(), stdout=subprocess.PIPE
        )

    with writer("killed", 10**9) as victim, writer("a", 40) as a, writer("b", 40) as b:
        victim.stdout.read(60)
        victim.kill()
        assert [a.wait(), b.wait()] == [0, 0]
    assert len(Store("t.json", warnings := []).entries()) == 120
    assert warnings == []


def test_version_1_opens_and_a_newer_file_is_left_alone():
    shutil.copy(ROOT / "tests/data/tuning-v1.json", "t.json")
    assert Store("t.json", []).find("0123456789abcdef0123456789abcdef") == Candidate("pool rows=4", (8, 1, 16))
    Path("t.json").write_text(newer := '{"version": 2}')
    cli("relu", "random:3", "--tune", "--tune-budget", 0.1, "--tuning-file", "t.json").fails(2, "newer clops")
    assert Path("t.json").read_text() == newer


@pytest.mark.parametrize("text", ["__kernel void k() {}", '{"schema": 1}'])
def test_a_search_leaves_another_kind_of_file_alone(text):
    Path("other").write_text(text)
    cli("relu", "random:3", "--tune", "--tuning-file", "other").fails(2, "not a tuning file")
    assert Path("other").read_text() == text
