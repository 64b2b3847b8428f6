"""Input past the limits in docs/cli.md exits 2, quickly and in little memory."""

import resource
import subprocess
from pathlib import Path

import pytest
from helpers import CLOPS, cli, clops, environment, on_buffers

pytestmark = pytest.mark.usefixtures("folder")

CASE = "version = 1\n[[case]]\nargs = 'info random:3'\n"
HUGE = "9" * 5000
RUN = "run k.cl --in x=random:4 --out y"


def capped(*args, gibibytes=1):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (gibibytes << 30,) * 2)

    # A GPU's driver reserves more address space than any cap allows.
    env = {"OPENBLAS_NUM_THREADS": 1, "POCL_MAX_PTHREAD_COUNT": 1, "CLOPS_PLATFORM": "pocl", "CLOPS_DEVICE": "cpu"}
    return clops(*args, preexec_fn=limit, timeout=30, env=env)


def matrix(keys, values=10):
    return "".join(f"matrix.k{key} = {list(range(values))}\n" for key in range(keys))


SUITES = {
    "a billion cases": (CASE + matrix(9), "100,000"),
    "cases that add up": (CASE + "[[case]]\nargs = 'devices'\n" + matrix(5), "100,000"),
    "long cases": (CASE + f"name = '{'n' * 100_000}'\n" + matrix(5), "characters"),
    "long args": (f"version = 1\n[[case]]\nargs = '{'a' * 4_000_000}'", "characters"),
    "nested lists": (CASE + "matrix.a = " + "[" * 5000 + "]" * 5000, "deep"),
    "nested tables": (CASE + "matrix = " + "{a=" * 5000 + "1" + "}" * 5000, "deep"),
    "dotted key": (CASE + "'a'." * 100_000 + "a = 1", "deep"),
    "dotted table": ("[" + "version." * 5000 + "a]", "deep"),
    "huge integer": (CASE + f"exit = {HUGE}", "digits"),
    "huge hexadecimal": (f"version = 0x{'f' * 5000}", "digits"),
    "NUL": ('version = 1\n[[case]]\nargs = "info a\\u0000.npy"', "NUL"),
    "open quotes": ('"\\' * 1_000_000, "not valid TOML"),
}


@pytest.mark.parametrize(("text", "words"), SUITES.values(), ids=SUITES)
def test_suite_files(text, words):
    Path("s.toml").write_text(text)
    capped("test", "s.toml").fails(2, words)


def test_brackets_and_digits_in_text_are_not_counted():
    text = "[{." * 200 + HUGE
    names = [f"'{text}'", f'"a\\"{text}"', f"'''b'\n{text}''''", f'"""c""\n{text}""""']
    cases = "".join(f"[[case]] # {text}\nargs = 'info random:3'\nname = {name}\n" for name in names)
    Path("s.toml").write_text(f"version = 1\n{cases}")
    cli("test", "s.toml").succeeds()


@pytest.mark.parametrize(
    ("depth", "width", "leaves", "words"), [(500, 1, 1, "16 deep"), (9, 10, 1, "1,000"), (2, 20, 1000, "100,000")]
)
def test_suites_in_suites(depth, width, leaves, words):
    for level in range(depth):
        Path(f"{level}.toml").write_text(f"version = 1\n[[case]]\nargs = 'test {level + 1}.toml'\n{matrix(1, width)}")
    Path(f"{depth}.toml").write_text(CASE + matrix(1, leaves))
    capped("test", "0.toml").fails(2, words)


def test_endless_files():
    capped("test", "/dev/zero").fails(2, "8 MiB")
    capped("relu", "--baseline", "/dev/zero", gibibytes=8).fails(2, "64 MiB")
    assert "64 MiB" in capped("relu", "--tuning-file", "/dev/zero", gibibytes=8).succeeds().err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (f"--global {HUGE}x2", "digits"),
        ("--global 1if", "not arithmetic"),
        (" ".join(f"--tune-define M{n}=0,1,2,3,4,5,6,7,8,9" for n in range(9)), "10,000"),
    ],
    ids=["digits", "keyword", "combinations"],
)
def test_kernel_options(options, words):
    Path("k.cl").write_text(on_buffers("y[i] = x[i];"))
    capped(*RUN.split(), *options.split(), gibibytes=8).fails(2, words)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        *((f"{RUN} {option}", "digits") for option in ["--global N", "--local N", "--tune-define A=N"]),
        *((f"relu {option}", "digits") for option in ["--repeat N", "--local N", "--rtol 0.N", "random:N"]),
        *((command, "digits") for command in ["scale --scale N", "softmax --axis N", "resize --scales 1,N"]),
        (f"{RUN} --timeout N", "digits"),
        (f"{RUN} --timeout 1e6", "below 1,000,000"),
        *((f"{command} --repeat {10**9 + 1}", "passes the limit") for command in [RUN, "relu random:4", "bench relu"]),
        (f"{RUN}:shape=N", "digits"),
        (f"{RUN}:shape={'*'.join(['9' * 20] * 2)}", "30 digits"),
        (f"{RUN} --global {'*'.join(['9' * 90] * 90)}", "100 digits"),
        (f"{RUN} --global {'(' * 500}1{')' * 500}", "nests"),
        (f"{RUN} --global {'+1' * 4000}", "nests"),
        (f"{RUN} --global 1{'-' * 9000}1", "nests"),
        (f"{RUN} --global {'+1' * 50_000}", "characters"),
    ],
    ids=lambda text: text.removeprefix(RUN)[:20],
)
def test_numbers_and_arithmetic(command, words):
    Path("k.cl").write_text(on_buffers("y[i] = x[i];"))
    cli(*command.replace("N", HUGE).split()).fails(2, words)


@pytest.mark.parametrize("args", ["--help", "--version", "scale -h", "run --json --help"])
def test_help_on_a_full_disk(args):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*CLOPS, *args.split()], stdout=full, stderr=subprocess.PIPE, env=environment())
    assert (done.returncode, done.stderr) == (2, b"error: cannot write to standard output: No space left on device.\n")


@pytest.mark.parametrize("args", ["", "nothing"])
def test_an_error_on_a_full_disk(args):
    with open("/dev/full", "w") as full:
        assert subprocess.run([*CLOPS, *args.split()], stderr=full, env=environment()).returncode == 2
