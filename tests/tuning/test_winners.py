"""What a search stores is what its checks have run: in every step, on every case, and for each rival apart."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, cli, delay, normal, on_buffers
from helpers import clops as in_new_process

pytestmark = pytest.mark.usefixtures("folder")

# It doubles its input. SLOW=0 is the quicker, and gives QUICK.
SOURCE = on_buffers(delay("SLOW") + "y[i] = SLOW ? 2 * x[i] : QUICK;")
# It adds its inputs. Unless RIGHT, SLOW=0 is wrong where they are equal.
ON_EQUAL_SEEDS = f"""__kernel void k(__global const float *a, __global const float *b, __global float *y) {{
  int i = get_global_id(0); {delay("SLOW")} y[i] = SLOW || RIGHT || a[i] != b[i] ? a[i] + b[i] : 7;
}}"""
CALL = "--out y --local 1 --tune-define SLOW=5000,0"
RIGHT, WRONG_BELOW_0 = "-D QUICK=2*x[i]", "-D QUICK=2*fabs(x[i])"
TUNE = "--tune --tune-budget 600"
TWICE = "--reference 'scale --scale 2'"


@pytest.fixture(autouse=True)
def files(folder):
    Path("k.cl").write_text(SOURCE)
    np.save("x.npy", normal(8))
    np.save("positive.npy", abs(normal(8)))


def clops(line, *more):
    return cli(*shlex.split(line), *more, "--tuning-file", "t.json", "--json")


def write_with_a_quick_group(factor):
    """It doubles 33 values slowly. In groups of 16, which no driver can choose, it is quick and uses `factor`."""
    quick = f"if (get_local_size(0) == 16) {{ y[i] = ({factor}) * x[i]; return; }}"
    Path("k.cl").write_text(on_buffers(f"if (i >= 33) return; {quick} {delay(5000)} y[i] = 2 * x[i];"))


def variants(report):
    return [each["variant"] for each in report["launches"] if each["kernel"] == "k"]


def stored():
    entries = json.loads(Path("t.json").read_text())["entries"] if Path("t.json").exists() else {}
    return [each["variant"] for each in entries.values() if each["kernel"] == "k"]


@pytest.mark.parametrize("input", ["x.npy", "positive.npy"])
def test_steps_that_share_an_entry_must_each_be_right_with_it(input):
    """One of the two steps has no negative input."""
    between, function = ("abs", np.abs) if input == "x.npy" else ("neg", np.negative)
    step = f"'run k.cl --in x=@ {CALL} {WRONG_BELOW_0}'"
    chain = f"chain {input} {step} {between} {step} -o y.npy"
    report = clops(f"{chain} {TUNE}").succeeds().json
    assert (variants(report), stored()) == (["SLOW=5000"] * 2, [])
    assert [(each["winner"], each["rejected"][0]["status"]) for each in report["tuning"][::2]] == [(None, "wrong")] * 2
    clops(chain).succeeds()
    assert_same(np.load("y.npy"), 4 * function(np.load(input)))


def test_steps_that_share_a_right_winner_both_use_it():
    step = f"'run k.cl --in x=@ {CALL} {RIGHT}'"
    for options in (TUNE, ""):
        assert variants(clops(f"chain x.npy {step} neg {step} --no-output {options}").succeeds().json) == ["SLOW=0"] * 2


def test_a_winner_must_pass_the_swept_shapes_to_be_stored():
    sweep = f"run k.cl --in x=positive.npy {CALL} {TWICE} --sweep --where 'x.size < 10' {TUNE}"
    report = clops(f"{sweep} {WRONG_BELOW_0}").succeeds().json
    assert (report["tuning"][0]["winner"], stored()) == (None, [])
    assert "fails in the sweep, at 8" in report["warnings"][-1]
    clops(f"{sweep} {RIGHT}").succeeds()
    assert stored() == ["SLOW=0"]


def test_a_default_launch_that_fails_after_the_search_fails_the_sweep():
    """The reference stands in for a kernel that is only sometimes wrong: it changes its answer for a second sweep."""
    Path("ref.py").write_text(
        "import os\n"
        "def twice(x):\n"
        "    if x.size == 8 and os.path.exists('swept'): open('tuned', 'w').close()\n"
        "    if x.size == 3: open('swept', 'w').close()\n"
        "    return 2 * x + (x.size == 3 and os.path.exists('tuned'))\n"
    )
    call = f"run k.cl --in x=x.npy {CALL} {RIGHT} --reference ref.py:twice --atol 1e-4"
    outcome = clops(f"{call} --sweep --where 'x.size in (3, 8)' {TUNE}")
    assert (outcome.status, outcome.json["sweep"]["failing_shape"], stored()) == (1, [3], [])
    assert "passed before the search" in outcome.json["warnings"][-1]


@pytest.mark.parametrize(("is_first_right", "oracle"), [(True, TWICE), (False, TWICE), (False, "")])
def test_only_the_kernel_whose_winner_fails_loses_it(is_first_right, oracle):
    first, rival = (RIGHT, WRONG_BELOW_0)[:: 1 if is_first_right else -1]
    call = f"run k.cl --in x=positive.npy {CALL} {first} {oracle} --versus '{rival}' --no-output"
    report = clops(f"{call} --sweep-values {TUNE}").succeeds().json
    winners = [each["tuning"][0]["winner"] is not None for each in (report, *report["versus"])]
    assert winners == [is_first_right, not is_first_right]
    later = clops(call).succeeds().json
    assert [each["launches"][0]["tuned"] for each in (later, *later["versus"])] == winners


@pytest.mark.parametrize(("is_right", "oracle"), [(True, ""), (False, ""), (False, "--reference 'add a b'")])
def test_a_winner_for_distinct_seeds_must_pass_on_the_users_own_inputs(is_right, oracle):
    Path("k.cl").write_text(ON_EQUAL_SEEDS)
    call = f"run k.cl --in a=random:8 --in b=random:8 {CALL} -D RIGHT={is_right:d} {oracle} --no-output"
    report = clops(f"{call} {TUNE}").succeeds().json
    assert (variants(report), stored()) == ((["SLOW=0"],) * 2 if is_right else (["SLOW=5000"], []))


@pytest.mark.parametrize(("factor", "needs_tolerance"), [("2.1f", True), ("2", False)])
def test_a_work_group_that_needs_the_tolerance_serves_no_run_without_it(factor, needs_tolerance):
    write_with_a_quick_group(factor)
    np.save("x.npy", x := normal(33))
    call = "run k.cl --in x=x.npy --out y=y.npy --round-global"
    for options in (TUNE, ""):
        assert clops(f"{call} {TWICE} --rtol 0.1 {options}").succeeds().json["launches"][0]["tuned"]
    report = clops(call).succeeds().json
    assert_same(np.load("y.npy"), 2 * x)
    assert report["launches"][0]["tuned"] != needs_tolerance
    assert ("needs the tolerance under which it won, rtol=0.1" in report["notes"][0]) == needs_tolerance


def test_an_entry_that_a_condition_rules_out_is_named():
    call = f"run k.cl --in x=x.npy {CALL} {RIGHT} --no-output"
    clops(f"{call} {TUNE}").succeeds()
    (note,) = clops(f"{call} --where 'SLOW > 0'").succeeds().json["notes"]
    assert note.startswith("the tuned launch of k in t.json is not used: ")
    assert "SLOW > 0" in note


@pytest.mark.local
@pytest.mark.parametrize("name", ["PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS"])
def test_a_winner_does_not_serve_a_build_that_a_variable_changes(name):
    Path("k.cl").write_text(f"#ifndef QUICK\n#define QUICK 2 * x[i]\n#endif\n{SOURCE}")
    call = shlex.split(
        f"run k.cl --in x=x.npy {CALL} -o y.npy --tuning-file t.json --json --platform pocl --device cpu"
    )
    assert variants(cli(*call, *TUNE.split()).succeeds().json) == ["SLOW=0"]
    assert variants(in_new_process(*call, env={name: ""}).succeeds().json) == ["SLOW=0"]
    in_new_process(*call, env={name: "-DQUICK=7"}).succeeds()
    assert_same(np.load("y.npy"), 2 * np.load("x.npy"))


@pytest.mark.parametrize("options", ["--rtol 1e-3", "--where 'SLOW > 0'", TUNE])
def test_a_sweep_says_when_it_leaves_a_stored_winner_out(options):
    call = f"run k.cl {CALL} {RIGHT} {TWICE} --no-output"
    sweep = f"{call} --in x=random:3 --sweep --where 'x.size in (3, 8)' {options}"
    assert not any("did not run" in each for each in clops(sweep).succeeds().json["notes"])
    clops(f"{call} --in x=x.npy {TUNE}").succeeds()
    assert "t.json has tuned launches of k that this sweep did not run" in clops(sweep).succeeds().json["notes"][-1]


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")
def test_a_search_in_the_sanitizer_says_whom_it_serves():
    report = clops(f"run k.cl --in x=random:2 --out y -D SLOW=0 {RIGHT} --sanitize --tune --no-output").succeeds().json
    assert "times your kernels in Oclgrind" in report["notes"][-1]


def test_a_work_group_that_needs_the_tolerance_in_a_later_step():
    write_with_a_quick_group("x[i] < 0 ? 2.1f : 2")
    np.save("x.npy", x := abs(normal(33)))
    step = "'run k.cl --in x=@ --out y --round-global'"
    chain = f"chain x.npy {step} neg {step} -o y.npy"
    assert clops(f"{chain} --rtol 0.1 {TUNE}").succeeds().json["launches"][0]["tuned"]
    clops(chain).succeeds()
    assert_same(np.load("y.npy"), -4 * x)


def test_a_rival_that_never_met_the_users_own_inputs_keeps_no_winner():
    Path("k.cl").write_text(ON_EQUAL_SEEDS)
    first = "--in a=random:8 --in b=random:8 --out y --local 1 -D RIGHT=0 --reference 'add a b' --no-output"
    Path("first.cl").write_text(f"#define SLOW 0\n{ON_EQUAL_SEEDS}")
    outcome = clops(f"run first.cl {first} --versus 'k.cl -D RIGHT=0 --tune-define SLOW=5000,0' {TUNE}")
    assert (outcome.status, stored()) == (1, [])
    assert "not stored" in outcome.json["warnings"][-1]


@pytest.mark.parametrize("inputs", [("x.npy", "positive.npy"), ("positive.npy", "x.npy")])
def test_a_rival_that_shares_the_first_kernels_entry_must_be_right_with_it(inputs):
    """The quick variant is wrong where `a` is negative, which it is for one of the two."""
    Path("k.cl").write_text(ON_EQUAL_SEEDS.replace("RIGHT || a[i] != b[i]", "a[i] > 0"))
    call = f"run k.cl --in a={inputs[0]} --in b={inputs[1]} {CALL} --versus '--in a=@b --in b=@a' --no-output"
    report = clops(f"{call} {TUNE}").succeeds().json
    assert (variants(report), variants(report["versus"][0]), stored()) == (["SLOW=5000"], ["SLOW=5000"], [])


def test_a_work_group_that_needs_the_tolerance_only_in_a_sweep():
    write_with_a_quick_group("fabs(x[i]) > 50 ? 2.1f : 2")
    np.save("large.npy", large := 100 * normal(33))
    call = "run k.cl --out y=y.npy --round-global"
    report = clops(f"{call} --in x=random:33 {TWICE} --sweep-values --rtol 0.1 {TUNE}").succeeds().json
    assert report["tuning"][0]["winner"]["local"] == [16]
    assert "needs the tolerance" in clops(f"{call} --in x=large.npy").succeeds().json["notes"][0]
    assert_same(np.load("y.npy"), 2 * large)


@pytest.mark.full
def test_a_winner_that_hangs_in_a_later_step_gets_a_candidates_time():
    Path("k.cl").write_text(on_buffers(delay("SLOW") + "volatile float v = x[i]; while (!SLOW && v < 0); y[i] = v;"))
    step = f"'run k.cl --in x=@ {CALL}'"
    report = clops(f"chain positive.npy {step} neg {step} --platform pocl --device cpu --no-output {TUNE}").json
    rejected = report["tuning"][0]["rejected"][0]
    assert (rejected["status"], "limit of 2" in rejected["reason"], stored()) == ("crashed", True, [])
