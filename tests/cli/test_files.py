"""Nothing that a command writes replaces a file that it reads."""

import os
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, ar, assert_same, cli, clops, on_buffers

from clgpu_ops.cli.files import Files
from clgpu_ops.cli.main import execute, root
from clgpu_ops.cli.session import Session
from clgpu_ops.errors import InputError
from clgpu_ops.ops import operators

X = ar(2, 4) - 3
RUN = "run k.cl --in x=x.npy"


def save_suite(path, *commands):
    Path(path).write_text("version = 1\n" + "".join(f"[[case]]\nargs = '''{each} '''\n" for each in commands))


@pytest.fixture(autouse=True)
def files(folder):
    os.mkdir("d")
    for name in ("x", "gold", "p.0", "x.add", "d/x", "d/01-relu"):
        np.save(f"{name}.npy", X)
    np.savez("w.npz", a=X, b=X), np.savez("one.npz", a=X)
    Path("two.npy").write_bytes(Path("x.npy").read_bytes() * 2)
    Path("k.cl").write_text(on_buffers("y[i] = 2 * x[i];"))
    Path("ref.py").write_text("def f(x): return 2 * x")
    for name in ("base.json", "t.json", "t.json.lock"):
        Path(name).write_text("{}")
    for link, target in {"link": "w.npz", "x.neg.npy": "x.npy", "x.pack.npy": "x.npy", "here": "."}.items():
        Path(link).symlink_to(target)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refused(command):
    """No device is named so, which shows that the refusal comes before any work."""
    before, words = contents(), shlex.split(command)
    device = [] if words[0] in ("compare", "pack", "unpack") else ["--device", "no such"]
    cli(*words, *device).fails(2, "would")
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "relu w.npz:key=a -o w.npz",
        "relu w.npz:key=a -o link",
        "relu link:key=a -o here/w.npz",
        "relu two.npy -o two.npy",
        "add x.npy w.npz:key=b -o w.npz",
        "add x.npy x.add.npy",
        "add x.npy d/x.npy --out-dir d",
        "neg x.npy",
        "relu x.npy --out-dir d --expect d/x.npy",
        "relu x.npy --out-dir d --baseline d/x.npy",
        "split p.0.npy --num-outputs 2 -o p.npy",
        "split x.npy --num-outputs 2 -o y.npy -o here/y.npy",
        "relu x.npy --baseline base.json -o base.json",
        "relu x.npy --tuning-file t.json -o t.json",
        "relu x.npy --tune --tuning-file new.json -o new.json",
        "relu x.npy --tune --tuning-file t.json -o t.json.lock",
        "relu x.npy --tune --tuning-file x.npy --no-output",
        "relu --tune --tuning-file base.json --baseline base.json",
        "chain x.npy 'add w.npz:key=a' -o w.npz",
        "chain x.npy relu 'add d/01-relu.npy' --dump d",
        "chain x.npy relu --dump d --tuning-file d/01-relu.npy",
        "chain x.npy relu neg --dump new -o new/01-relu.npy",
        "compare x.npy w.npz:key=a --heatmap link",
        "pack w.npz:key=a -o w.npz",
        "pack x.npy",
        "unpack w.npz:key=a --shape 2 -o w.npz",
        "compile k.cl -o here/k.cl",
        f"{RUN} --out y=ref.py --reference ref.py:f",
        f"{RUN} --out y=base.json --baseline base.json",
        f"{RUN} --out y -o t.json --tuning-file t.json",
        f"{RUN} --out y --tune --tuning-file k.cl",
        f"{RUN} --out y=gold.npy --expect y=gold.npy",
        "run k.cl --in x=w.npz:key=a:shape=2*4 --out y=link",
    ],
)
def test_a_command_spares_what_it_reads(command):
    refused(command)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("relu x.npy --expect gold.npy", "--junit gold.npy"),
        ("relu x.npy --expect gold.npy", "--junit gold.npy -k random"),
        ("chain x.npy 'add w.npz:key=a'", "--junit link"),
        ("info x.npy", "--junit x.npy"),
        ("compare x.npy gold.npy", "--junit gold.npy"),
        ("relu x.npy --baseline base.json", "--junit base.json"),
        ("relu x.npy -o new.xml", "--junit new.xml"),
        ("run k.cl --list", "--junit k.cl"),
        (f"{RUN} --out y --reference ref.py:f", "--junit ref.py"),
        ("relu x.npy -o s.toml", ""),
        ("compare x.npy x.npy --heatmap here/s.toml", ""),
        ("test d/reads.toml", "--junit d/reads.toml"),
        ("test d/reads.toml", "--junit d/x.npy"),
        ("test d/writes.toml", ""),
        ("test d/reads.toml --junit s.toml", ""),
    ],
)
def test_a_suite_spares_what_its_cases_read(case, options):
    save_suite("d/reads.toml", "info x.npy"), save_suite("d/writes.toml", "pack x.npy -o ../s.toml")
    save_suite("s.toml", "pack random:3 -o first.npy", case)
    refused(f"test s.toml {options}")


def test_a_case_spares_the_files_of_the_others():
    save_suite("inner.toml", "info x.npy")
    for first in ("pack x.npy -o inner.toml", "info gold.npy"):
        save_suite("s.toml", first, "test inner.toml --junit gold.npy")
        refused("test s.toml")


def test_cases_may_hand_a_tensor_on():
    save_suite("s.toml", "pack x.npy -o y.npy", "info y.npy", "pack gold.npy -o y.npy", "pack y.npy -o y.npy")
    for _ in range(2):
        cli("test", "s.toml", "--junit", "junit.xml").succeeds()


def test_an_archive_on_standard_input():
    with open("w.npz") as stream:
        clops("pack", "-:key=a", "-o", "w.npz", stdin=stream).fails(2, "more than this one tensor")


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("scale x.npy --scale 2 -o x.npy", "x.npy"),
        ("scale x.neg.npy --scale 2 -o x.npy", "x.npy"),
        ("scale one.npz:key=a --scale 2 -o one.npz", "one.npz"),
        ("add gold.npy x.npy -o x.npy", "x.npy"),
        (f"{RUN} --out y=x.npy", "x.npy"),
    ],
)
def test_a_single_tensor_may_be_replaced_on_request(command, path):
    cli(*command.split()).succeeds()
    assert_same(np.load(path), 2 * X)


def test_a_file_that_is_found_late_is_spared():
    files = Files()
    files.writes("the output", "k.h", in_place=True)
    with pytest.raises(InputError, match="would replace a header"):
        files.reads("a header", Path("here/k.h"))


def test_every_tool_can_list_its_files_without_working(capsys):
    save_suite("s.toml", "relu x.npy --out-dir new")
    arguments = {"chain": "x.npy relu --dump new", "run": "k.cl --out y=y.npy", "compile": "k.cl -o k.bin"}
    arguments |= {"compare": "x.npy x.npy", "info": "x.npy", "pack": "gold.npy", "unpack": "x.npy --shape 2"}
    arguments |= {"test": "s.toml --junit new.xml", "bench": "", "devices": ""}
    arguments["model"] = f"{ROOT}/examples/net.onnx x.npy --dump new --trace t.json"
    before = contents()
    for name in set(root.list_commands(None)) - set(operators()):
        assert execute([name, *arguments[name].split()], Session(listing_files=True)) == 0
    assert (capsys.readouterr(), contents()) == (("", ""), before)
