"""Sweeps with variables and conditions, on real kernels."""

import re
import shlex
from pathlib import Path

import pytest
from helpers import cli, full, kernel

from clgpu_ops import InputError, Kernel
from clgpu_ops.cli import progress

pytestmark = pytest.mark.usefixtures("folder")

# One work-item does it all, so that a driver which compiles for each work size does so once.
SOURCE = """
#if VERSION == 2
#error no such version
#endif
__kernel void k(__global const float *x, __global float *y, int size, float gain, int wrong, float limit) {
    for (int i = 0; i < size; i++) y[i] = fmin(x[i], limit) * gain + wrong;
}"""


def run(options, wrong="0", x="random:1x4x3x3", limit="inf", gain="G"):
    args = (
        f"--in x={x} --out y --global 1 --arg size=x.size --arg gain={gain} --arg 'wrong={wrong}' --arg 'limit={limit}'"
    )
    return kernel(SOURCE, f"{args} --reference 'scale --scale {gain}' --json {options}")


def again(command):
    return cli(*shlex.split(command)[1:])


def message(outcome):
    return outcome.json["checks"][0]["message"]


@pytest.mark.full
def test_two_faults_are_told_apart_and_the_advice_leaves_them_out():
    call = {"wrong": "min(1, x.n - 1) + min(1, x.c % 4) * (G // 3)", "x": "random:2x4x3x3"}
    outcome = run("--vary=G=1..3 --sweep", **call)
    sweep = outcome.json["sweep"]
    assert (outcome.status, sweep["failing_shape"], sweep["failing_variables"]) == (1, [1, 1, 1, 1], {"G": 3})
    assert [each["when"] for each in sweep["failures"]] == ["x.c % 4 != 0 and G == 3", "x.n > 1"]
    assert "fails only when" in message(outcome)
    assert "--vary G=3" in sweep["command"]
    assert [again(each["command"]).status for each in sweep["failures"]] == [1, 1]

    advice = re.search(r"add (--where '.*')\.", message(outcome))[1]
    report = run(f"--vary G=1..3 --sweep {advice}", **call).succeeds().json
    assert (report["sweep"]["passed"], report["sweep"]["own_inputs_ok"]) == (40, None)
    assert "x.n is 2" in report["notes"][0]


@pytest.mark.full
def test_the_command_keeps_to_the_conditions():
    sweep = run("--vary G=1,2 --where 'x.c % 32 == 0' --where 'size > 32' --sweep", "1").json["sweep"]
    assert (sweep["failing_shape"], sweep["passed"], sweep["failures"][0]["when"]) in [
        (shape, 0, None) for shape in ([1, 32, 1, 2], [1, 32, 2, 1], [1, 64, 1, 1])
    ]
    assert again(sweep["command"]).status == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--sweep --where 'x.w < 0'", "nothing was checked"),
        ("--sweep-values --where 'x.w == 4'", "nothing meets --where"),
        ("--where 'y.c == 5'", "do not meet --where 'y.c == 5' (y.c is 4)"),
        ("--sweep --where 'x.n == 1 or z.w == 1'", "'z.w' is not a known number"),
        ("--sweep --where 'x.n = 1'", "not a condition"),
    ],
)
def test_conditions_that_cannot_be_met_never_pass(options, words):
    run(f"--vary G=1 {options}").fails(2, words)


def test_few_cases_and_values_that_are_ruled_out_are_named():
    outcome = run("--vary G=1..3 --sweep --where 'x.n == 1 && x.c == 1 && x.h == 1 && x.w < 3 && G != 2'").succeeds()
    assert message(outcome).startswith("4 cases passed. No others were found that meet --where. None with G=2 ")


@pytest.mark.full
def test_cases_that_cannot_be_bound_are_replaced_and_counted():
    report = run("--vary G=1,2 --sweep", "0 * (1 // (x.w // 3))").succeeds().json
    assert (report["sweep"]["passed"], report["sweep"]["skipped"] > 0) == (40, True)
    assert re.search("others took their place. At 1x1x1x1 with G=.: .* divides by zero", report["warnings"][0])


@pytest.mark.parametrize("sweep", ["--sweep", full("--sweep-values")])
def test_a_value_that_cannot_run_does_not_pass(sweep):
    run(f"--vary G=1,0 {sweep}", "0 // G").fails(2, "no case with G=0 could be run", "divides by zero")


@pytest.mark.full
def test_a_value_that_does_not_compile_does_not_pass():
    run("--vary G=1,2 -D VERSION=G --sweep").fails(2, "no case with G=2 could be run", "does not compile")


@pytest.mark.full
def test_a_small_gain_is_not_judged_by_the_size_of_a_large_one():
    sweep = run("--vary G=1000,1e-6 --sweep --where 'x.size > 30'", limit="min(G * 1e5, 99)").json["sweep"]
    assert [each["when"] for each in sweep["failures"]] == ["G == 1e-06"]


@pytest.mark.full
def test_a_sweep_of_values_varies_the_variables_within_the_conditions():
    call = {"limit": "20 + 1e30 * (G % 3)"}
    sweep = run("--vary G=1..3 --sweep-values --where x.n==1", **call).json["sweep"]
    assert (sweep["failing_values"], sweep["failing_variables"]) == (
        "large values (:scale=100) in x, with G=3",
        {"G": 3},
    )
    assert again(sweep["command"]).status == 1
    assert "None with G=3" in message(run("--vary G=2,3 --sweep-values --where G!=3", **call).succeeds())


@pytest.mark.full
def test_values_are_swept_in_a_shape_that_meets_the_conditions():
    sweep = run("--vary G=1 --sweep --sweep-values --where x.c==8", limit="20").json["sweep"]
    assert re.match(r"random:\d+x8x", sweep["failing_inputs"][0])
    assert again(sweep["command"]).status == 1


def test_an_axis_follows_its_variable_in_python(runner):
    def reference(x, G):
        seen.add((x.shape[1], G))
        return x * G

    Path("k.cl").write_text(SOURCE)
    seen, shares, args = set(), [], {"size": "x.size", "gain": "G", "wrong": 0, "limit": "inf"}
    call = Kernel("k.cl"), {"x": "random:1,2*G,3,3"}, ["y"], args
    options = {"global_size": 1, "vary": {"G": [3, 10]}, "reference": reference, "sweep": True}
    assert runner.launch(*call, **options, on_progress=shares.append).check().report.sweep["passed"] == 40
    assert seen == {(6, 3), (20, 10)}
    assert (len(shares), sorted(shares), shares[-1]) == (41, shares, 1)
    with pytest.raises(InputError, match="conditions as text"):
        runner.launch(*call, **options, where=lambda x: True)


def test_only_a_long_sweep_prints_its_progress(monkeypatch):
    assert run("--sweep", x="random:4", gain="2").succeeds().err == ""
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    assert re.search(r"^sweep: 3 cases done, about \d+%", run("--sweep", x="random:4", gain="2").err, re.M)
    assert run("--sweep --quiet", x="random:4", gain="2").err == ""


@pytest.mark.parametrize("more", ["", "--where 'x.c % wrong == 0'", "--sweep-values"])
def test_a_variable_that_nothing_uses_is_refused(more):
    outcome = run(f"--vary G=1,2 --vary wrong=1,2 --sweep {more}")
    assert outcome.status == 2
    assert "--vary wrong changes nothing that runs. Use it in a shape, or as in -D wrong=wrong or" in outcome.err


@pytest.mark.parametrize(("b", "ok"), [("6", False), ("a.shape", True)])
def test_an_input_that_did_not_follow_the_first_is_named(runner, b, ok):
    Path(
        "add.cl"
    ).write_text("""kernel void k(global const float *a, global const float *b, global float *y, int size) {
        for (int i = 0; i < size * GAIN; i++) y[i] = a[i] + b[i];
    }""")
    call = (
        Kernel("add.cl", defines={"GAIN": "G"}),
        {"a": "random:6", "b": f"random:{b}:seed=1"},
        ["y"],
        {"size": "a.size"},
    )
    report = runner.launch(*call, global_size=1, reference="add", vary={"G": iter([1])}, sweep=True).report
    assert report.ok == ok
    assert any("give it as random:a.shape" in each for each in report.warnings) != ok


def test_passed_stops_at_the_first_failure_and_the_cases_go_on():
    sweep = run("--sweep", wrong="min(1, x.n - 1)", x="random:1x4x8x8", gain="2").json["sweep"]
    assert (sweep["passed"], sweep["failing_shape"]) == (7, [2, 1, 1, 1])
    assert sweep["cases"] - sweep["failed"] > 20
