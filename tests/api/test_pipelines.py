"""Chains with users' kernels as steps, and steps that read earlier tensors."""

import os
import shlex
import shutil

import numpy as np
import pytest
from helpers import AT, DATA, IMAGES, SAMPLER, assert_same, cli, normal

from clgpu_ops import Add, InputError, Kernel, KernelFault, Relu, Runner, Scale
from clgpu_ops.plan.memory import Resident

pytestmark = pytest.mark.usefixtures("folder")

X = normal(2, 5, 3, 7)
STEPS = DATA / "steps.cl"


def step(name, inputs=(), outputs=(), **args):
    return Kernel(STEPS, name), {"inputs": inputs, "outputs": outputs, "args": args}


def chain(line):
    shutil.copy(STEPS, "k.cl")
    np.save("x.npy", X)
    return cli("chain", "x.npy", *shlex.split(line))


def failures(report):
    return [each for each in report.checks if not each["ok"]]


MIXED = (step("times", by=2), Relu(), step("minus", {"a": "@", "b": "@y"}), (Add(), "@input"))


def mixed(x):
    return np.maximum(2 * x, 0) - 2 * x + x


def test_kernels_and_operators_read_earlier_tensors(runner, monkeypatch):
    fetched, fetch = [], Resident.to_array
    monkeypatch.setattr(Resident, "to_array", lambda self: fetched.append(self) or fetch(self))
    result = runner.chain(X, *MIXED, reference=mixed, repeat=3).check()
    assert_same(result.array, mixed(X))
    assert not fetched
    report = result.report
    assert [each.get("kernel", each["op"]) for each in report.steps] == ["times", "relu", "minus", "add"]
    assert len(report.repeat["samples_ms"]) == 3
    assert report.timings_ms["kernel"] >= max(each["ms"] for each in report.steps) > 0


def test_a_name_means_its_latest_tensor_and_a_number_any(runner):
    steps = step("times", by=2), step("times", by=4), Relu(), Scale(scale=2)
    assert_same(runner.chain(X, *steps, step("minus", {"a": "@y", "b": "@step1"})).array, 8 * X - 2 * X)
    assert_same(runner.chain(X, *steps, (Add(), "@step3")).array, 3 * np.maximum(8 * X, 0))


def test_a_tensor_goes_between_images_and_buffers(runner):
    result = runner.chain(X, step("times", by=2), step("flat", by=3, rounds=0, zero=0), Relu())
    assert_same(result.array, np.maximum(2 * X * 3, 0))
    assert any("step 2 (flat)" in each and "clops converts it" in each for each in result.report.warnings)


def test_the_reference_covers_the_whole(runner):
    steps = step("times", by=2), step("times", by=2)
    assert runner.chain(X, *steps, reference=Scale(scale=4)).report.ok
    assert not runner.chain(X, *steps, reference=Scale(scale=2)).report.ok
    assert not runner.chain(X, *steps, expect=2 * X).report.ok


def test_a_fault_names_its_step_and_stops_the_rest(runner):
    result = runner.chain(X, Relu(), step("top", rows="@.h"), Relu())
    (check,) = failures(result.report)
    assert (check["name"], check["step"]) == ("unwritten", 2)
    assert check["message"].startswith("step 2 (top): ")
    assert len(result.report.steps) == 2
    assert not result.arrays


def test_a_crash_names_its_step_and_keeps_the_earlier_dumps():
    dumped = []
    with pytest.raises(KernelFault, match=r"step 2 \(shifted\)"):
        Runner(device="cpu").chain(X, Relu(), step("shifted", to=2**45), on_step=lambda *each: dumped.append(each))
    assert_same(dumped[0][2][0], np.maximum(X, 0))


def test_padding_is_checked_between_steps(runner):
    assert runner.chain(X, Relu(), step("times", by=2), check_padding=True).report.ok
    (check,) = failures(runner.chain(X, step("times", by=2), step("leak"), check_padding=True).report)
    assert (check["name"], check["step"]) == ("padding", 2)


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")
def test_the_sanitizer_names_the_step(runner):
    report = runner.chain(X, Relu(), step("shifted", to=1), sanitize=True).report
    assert ("sanitize", 2) in [(each["name"], each["step"]) for each in failures(report)]


def test_a_sweep_covers_every_step(runner):
    """The second step writes only one batch, and the third would hide that from the reference."""
    steps = step("times", by=1), step("top", rows="x.h"), Scale(scale=0)
    report = runner.chain("random:1x4x2x2", *steps, reference=lambda x: 0 * x, sweep=True).report
    assert report.sweep["own_inputs_ok"]
    assert report.sweep["failing_shape"] == [2, 1, 1, 1]
    assert "step 2 (top)" in str(failures(report))


def test_every_step_is_tuned(runner):
    options = {"tune": True, "tune_budget": 0.4, "tuning_file": "t.json", "reference": lambda x: np.maximum(2 * x, 0)}
    assert len(runner.chain(X, step("times", by=2), Relu(), **options).check().report.tuning) == 2
    os.remove("t.json")
    assert not runner.chain(X, step("times", by=3), Relu(), **options).report.ok
    assert not os.path.exists("t.json")


@pytest.mark.parametrize("calls", ["f", "h"])
def test_rounding_between_steps_is_told_from_a_fault(runner, calls):
    """The first step's sum loses the input's last bits when it is stored as half."""
    real = {"f": "float", "h": "half"}[calls]
    body = f"{AT} write_image{calls}(y, at, read_image{calls}(x, S, at) + ({real})add);"
    with open("half.cl", "w") as stream:
        stream.write(f"{SAMPLER}__kernel void k({IMAGES}, float add) {{ {body} }}")

    def there_and_back(back):
        steps = [(Kernel("half.cl"), {"args": {"add": each}}) for each in (16, back)]
        return runner.chain(X, *steps, precision="fp16", reference=lambda x: x).report

    report = there_and_back(-16)
    assert report.ok
    assert report.checks[0]["patterns"][0]["kind"] == "fp16-arithmetic"
    assert not there_and_back(-15.97).ok


@pytest.mark.parametrize(
    ("steps", "options", "words"),
    [
        ([step("minus", {"a": "@", "b": "@nothing"})], {}, r"step 1 \(minus\): there is no @nothing"),
        ([Relu(), step("times")], {}, r"step 2 \(times\).*by"),
        ([step("minus", {"a": X, "b": X})], {}, "no step reads the chain's input"),
        ([step("times", by=1)], {"verify": True}, "every step is your own"),
        ([Relu()], {"check_padding": True}, "every step is a built-in operator"),
        (["run k.cl"], {}, "in Python a kernel's step is a tuple"),
    ],
)
def test_mistakes_are_named(runner, steps, options, words):
    with pytest.raises(InputError, match=words):
        runner.chain(X, *steps, **options)


def test_verify_does_not_vouch_for_a_users_kernel(runner):
    report = runner.chain(X, step("times", by=2), Relu(), verify=True).report
    assert "ok" not in report.steps[0]
    assert report.steps[1]["ok"]
    assert any("cannot check step 1 (times)" in each for each in report.warnings)


def test_the_command_line():
    steps = "'run k.cl --kernel times --out y=twice.npy --arg by=2' 'relu --out r' 'sub @input @r'"
    outcome = chain(f"{steps} --dump steps -o z.npy").succeeds()
    assert_same(np.load("z.npy"), X - np.maximum(2 * X, 0))
    assert_same(np.load("twice.npy"), 2 * X)
    assert sorted(os.listdir("steps")) == ["01-run.npy", "02-relu.npy", "03-sub.npy"]
    assert_same(np.load("steps/02-relu.npy"), np.maximum(2 * X, 0))
    rows = [line.split()[:2] for line in outcome.out.splitlines()]
    assert ["1", "times"] in rows
    assert "total" in [row[0] for row in rows]


def test_a_failed_step_writes_no_output():
    outcome = chain("'run k.cl --kernel top --arg rows=1' relu -o z.npy")
    assert outcome.status == 1
    assert "step 1 (top)" in outcome.out
    assert not os.path.exists("z.npy")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("relu 'run k.cl --kernel times --repeat 3'", "all others belong to the chain"),
        ("'run k.cl --kernel times --arg by=1 --out y=k.cl' relu", "k.cl"),
        ("'run k.cl --kernel times --arg by=1 --out y=a.npy' -o b.npy", "Keep one"),
    ],
)
def test_mistakes_on_the_command_line(line, words):
    chain(line).fails(2, words)


def test_an_output_with_no_stated_name_does_not_take_over_one(runner):
    steps = "scale --scale 2 --out y", step("times", by=3), "sub @y"
    assert_same(runner.chain(X, *steps).array, 2 * X * 3 - 2 * X)
    steps = "scale --scale 2 --out y", step("times", outputs=["y"], by=3), "sub @y"
    assert not runner.chain(X, *steps).array.any()


def test_a_name_means_the_latest_input_that_was_given_it(runner):
    first, second = np.ones(7, np.float32), normal(*X.shape, seed=1)
    steps = (Add(), first), step("minus", {"b": second}), "add @b", "scale --scale @b.n"
    assert_same(runner.chain(X, *steps).array, (X + first - second + second) * 2)


@pytest.mark.parametrize(("outputs", "read", "warns"), [("y", "input", True), ("x", "input", True), ("y", "", False)])
def test_a_write_that_a_later_step_does_not_see_gets_a_warning(runner, tmp_path, outputs, read, warns):
    source = "kernel void k(global float *x, global float *y) { y[get_global_id(0)] = x[get_global_id(0)] *= 2; }"
    (path := tmp_path / "twice.cl").write_text(source)
    first = Kernel(path), {"inputs": {"x": "@"}, "outputs": list(dict.fromkeys([outputs, "y"]))}
    result = runner.chain(X, first, f"add @{read}")
    assert_same(result.array, 2 * X + (X if read else 2 * X))
    assert any("writes to x, which step 2 (add) reads" in each for each in result.report.warnings) == warns


def test_a_steps_macro_values_are_shown():
    line = "relu 'run k.cl --kernel times --arg by=2 --tune-define T=1,2' --no-output"
    assert "times  T=1  global" in chain(line).succeeds().out
