"""Sweeps of pipelines and of rivals: whom they blame, and that the commands they print fail in the same way."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, delay, full, kernel, normal, on_buffers

from clgpu_ops import InputError, Kernel

pytestmark = pytest.mark.usefixtures("folder")

# One work-item does it all, so that a driver which compiles for each work size does so once.
SOURCE = """
__kernel void k(__global const float *x, __global const float *b, __global float *y, int size, int wrong, float limit) {
    for (int i = 0; i < size; i++) y[i] = x[i] + fmin(b[0], limit) + wrong;
}"""
CALL = "--out y --global 1 --arg size=x.size"
FEW = "--where 'x.h == 1 and x.w == 1 and x.n < 3 and x.c in (1, 4, 5)'"
TOLERANCE = "--atol 1e-4"  # With no tolerance, each failure costs many runs that measure the reference.


@pytest.fixture(autouse=True)
def files(folder):
    Path("k.cl").write_text(SOURCE)
    np.save("x.npy", normal(1, 4, 1, 1))
    np.save("my b.npy", np.float32([0.5]))


def clops(line, *more):
    return cli(*shlex.split(line), *more, "--json")


def step(wrong="0", limit="inf"):
    return f"run k.cl --in x=@ --in 'b=my b.npy' {CALL} --arg 'wrong={wrong}' --arg limit={limit}"


def run(options, *more):
    return clops(f"run k.cl --in x=x.npy --in 'b=my b.npy' {CALL} --arg limit=inf {options}", *more)


def last_failure(outcome):
    assert outcome.status == 1, outcome
    check = [each for each in outcome.json["checks"] if not each["ok"]][-1]
    return check["name"], check["message"], check["max_abs_error"]


def again(command):
    assert "--sweep" not in command
    return last_failure(cli(*shlex.split(command)[1:]))


@pytest.mark.parametrize(
    ("before", "after"), [("x.npy neg", ""), full("--vary=G=1,2 -- x.npy", "neg 'scale --scale G'")]
)
def test_a_pipeline_fails_again_on_the_printed_command(before, after):
    Path("ref.py").write_text("def f(input, b, G=None): return b - input if G is None else -(input + b) * G")
    options = f"--no-output --json --sweep --reference ref.py:f {TOLERANCE} {FEW.replace('x.', 'input.')}"
    outcome = cli(*shlex.split(f"chain {options} {before}"), step("min(1, x.n - 1)"), *shlex.split(after))
    sweep = outcome.json["sweep"]
    assert (sweep["failing_shape"], [each["when"] for each in sweep["failures"]]) == ([2, 1, 1, 1], ["input.n > 1"])
    assert again(sweep["command"]) == last_failure(outcome)


def test_values_are_put_into_a_steps_input_and_the_reference_that_repeats_it():
    outcome = clops("chain x.npy --no-output --sweep-values", step(limit="30"), "--reference", "add 'my b.npy'")
    sweep = outcome.json["sweep"]
    assert (sweep["failing_values"].endswith(" in b"), "my b.npy" in sweep["command"]) == (True, False)
    assert again(sweep["command"]) == last_failure(outcome)


@pytest.mark.full
def test_values_are_put_into_an_operators_input():
    np.save("c.npy", normal(1, 4, 1, 1))
    Path("ref.py").write_text("import numpy as np\ndef f(input, b): return input + np.clip(b, -30, 30)")
    outcome = clops("chain x.npy 'add c.npy' --no-output --sweep-values --reference ref.py:f")
    assert "'add random:1x4x1x1:" in (command := outcome.json["sweep"]["command"])
    assert again(command) == last_failure(outcome)


def test_a_single_pipeline_must_meet_the_conditions():
    clops("chain x.npy --no-output --where y.c==4", step()).succeeds()
    clops("chain x.npy --no-output --where y.c==5", step()).fails(2, "do not meet --where y.c==5 (y.c is 4)")
    clops("chain x.npy neg --no-output --where input.c==5").fails(2, "input.c is 4")


def test_each_wrong_rival_is_named_with_its_own_condition():
    # The first repeats an input's file, which the printed command must replace there too.
    rivals = ["--in x=x.npy --arg wrong=x.n//2", "--arg limit=9", "--arg wrong=x.c//5"]
    outcome = run(f"--arg wrong=0 --sweep {TOLERANCE} {FEW}", *(f"--versus={each}" for each in rivals))
    report, failures = outcome.json, outcome.json["sweep"]["failures"]
    assert [(each["when"], each["versus"]) for each in failures] == [("x.n > 1", rivals[:1]), ("x.c > 4", rivals[2:])]
    assert f"such; '{rivals[2]}' is wrong)" in report["checks"][0]["message"]
    assert [(each["ok"], each["speedup"]) for each in report["versus"]] == [(False, None), (True, None), (False, None)]
    assert ["wrong=x.n//2" in again(each["command"])[1] for each in failures] == [True, False]


@pytest.mark.full
def test_a_rival_is_not_blamed_for_the_first_kernel():
    report = run(f"--arg wrong=x.n//2 --versus '--arg wrong=0' --reference 'add x.npy b' --sweep {FEW}").json
    assert "; the first kernel is wrong)" in report["checks"][0]["message"]
    assert (report["sweep"]["failures"][0]["versus"], report["versus"][0]["ok"]) == ([], False)
    assert again(report["sweep"]["command"])[0] == "reference"


def test_a_sweep_with_nothing_to_judge_by_is_not_called_a_pass():
    message = run(f"--arg wrong=1 --sweep {FEW}").succeeds().json["checks"][0]["message"]
    assert ("passed" in message, "nothing checked the outputs' values" in message) == (False, True)
    for sweep in ("--sweep", "--sweep-values"):
        clops(f"chain x.npy neg {sweep}").fails(2, "nothing to judge", "--verify")


@pytest.mark.full
def test_each_is_one_call_in_python(runner):
    args, inputs = {"size": "x.size", "wrong": 0, "limit": "inf"}, {"x": normal(3), "b": "my b.npy"}
    kernel, sweep = Kernel("k.cl"), {"vary": {"G": [0, 1]}, "where": "x.size < 5", "sweep": True, "atol": 1e-4}
    rival = (kernel, {"args": {"wrong": "G"}, "name": "new"})
    (failure,) = runner.launch(kernel, inputs, ["y"], args, global_size=1, versus=rival, **sweep).report.sweep[
        "failures"
    ]
    assert (failure["when"], failure["versus"], failure["shape"]) == ("G > 0", ["new"], [1])

    call = {"inputs": inputs | {"x": "@"}, "args": args | {"wrong": "G"}, "global_size": 1}
    report = runner.chain(normal(3), (kernel, call), "neg", reference=lambda x, b: -x - b, **sweep).report
    assert (report.ok, report.sweep["failing_variables"]) == (False, {"G": 1})
    with pytest.raises(InputError, match=r"do not meet `where='x\.size < 5'`"):
        runner.chain(normal(9), (kernel, call), vary="G=0", where=sweep["where"])


def test_a_sweep_that_passes_is_followed_by_tuning(folder):
    call = "--in x=random:1x3x8x8 --out y --reference relu --tuning-file t.json --tune-define SLOW=300,0 --json"
    source = on_buffers(delay("SLOW") + "y[i] = i < LAST ? fmax(x[i], 0) : 7;")
    failed = kernel(source, f"{call} -D LAST=192 --sweep --tune")
    assert (failed.status, failed.json["tuning"], (folder / "t.json").exists()) == (1, [], False)
    assert "nothing is tuned, since the sweep fails." in failed.json["warnings"]
    passed = kernel(source, f"{call} -D LAST=INT_MAX --sweep --tune --tune-budget 5").succeeds().json
    assert (passed["sweep"]["passed"] > 20, passed["tuning"][0]["winner"]["variant"]) == (True, "SLOW=0")
    assert kernel(source, f"{call} -D LAST=INT_MAX").succeeds().json["launches"][0]["tuned"]


# SLOW=0 is the quicker, and is wrong from LIMIT on.
CLIPS = on_buffers(delay("SLOW") + "y[i] = SLOW || x[i] < LIMIT ? fmax(x[i], 0) : 0;")
TUNED_STEP = "--out y --local 1 --tune-define SLOW=5000,0"
TUNED_COMMANDS = {
    "alone": "run k.cl --in x={input} {step} -D LIMIT={limit}",
    "in a chain": "chain {input} relu 'run k.cl --in @ {step} -D LIMIT={limit}'",
    "as a rival": "run k.cl --in x={input} {step} -D LIMIT=INFINITY --versus 'k.cl -D LIMIT={limit}'",
}


@pytest.fixture(params=TUNED_COMMANDS)
def clipping(request):
    """Runs CLIPS with a tuning file, and gives the outcome, with the record of that kernel's launch and tuning."""
    Path("k.cl").write_text(CLIPS)

    def run(options, input="random:8", limit=500):
        command = TUNED_COMMANDS[request.param].format(input=input, step=TUNED_STEP, limit=limit)
        outcome = cli(*shlex.split(f"{command} --reference relu --tuning-file t.json --no-output --json {options}"))
        return outcome, (outcome.json["versus"] or [outcome.json])[0]

    return run


def test_a_sweep_checks_the_stored_winner_that_a_plain_run_would_use(clipping):
    assert clipping("--tune --tune-budget 600")[1]["tuning"][-1]["winner"]["variant"] == "SLOW=0"
    large = "random:8:low=600:high=700"
    assert [clipping(options, large)[0].status for options in ("", "--sweep", "--sweep --no-tuned")] == [1, 1, 0]
    swept, _ = clipping("--sweep-values")
    assert (swept.status, "have a tuned launch" in swept.json["notes"][-1]) == (1, True)
    assert cli(*shlex.split(swept.json["sweep"]["command"])[1:]).status == 1


def test_a_winner_must_pass_the_swept_values_to_be_stored(clipping):
    options = "--sweep-values --tune --tune-budget 600"
    clipping("--tune --tune-budget 600")
    outcome, record = clipping(options)
    tuning = record["tuning"][-1]
    assert (outcome.status, tuning["winner"], tuning["rejected"][0]["variant"]) == (0, None, "SLOW=0")
    assert "fails in the sweep, with large values" in outcome.json["warnings"][-1]
    assert clipping("")[1]["launches"][-1]["variant"] == "SLOW=5000"

    clipping(options, limit="INFINITY")[0].succeeds()
    assert clipping("", limit="INFINITY")[1]["launches"][-1]["variant"] == "SLOW=0"


@pytest.mark.parametrize(
    ("command", "unwritten"),
    [
        (f"run k.cl --in x=random:4 --in b=random:1 {CALL} --arg wrong=0 --arg limit=inf -o old.npy", "old.npy"),
        ("chain random:4 'relu --out y=old.npy' relu --verify --dump steps", "steps, old.npy"),
    ],
)
def test_a_sweep_names_the_files_and_times_that_it_does_not_give(command, unwritten):
    np.save("old.npy", np.float32([7]))
    notes = clops(f"{command} --sweep --repeat 3").succeeds().json["notes"]
    assert "a sweep reports no times, so --repeat is not used." in notes
    assert f"a sweep writes no tensor, so nothing goes to {unwritten}." in notes
    assert (np.load("old.npy").tolist(), Path("steps").exists()) == ([7], False)
