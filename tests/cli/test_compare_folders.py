"""`clops compare` on folders and archives."""

import errno
import os
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from helpers import cli, normal
from PIL import Image

from clgpu_ops.cli.session import Session
from clgpu_ops.tensors.listing import natural_order

pytestmark = pytest.mark.usefixtures("folder")

X = normal(1, 8, 4, 4)
GOOD = {"layer1": X, "layer2": X + 1, "layer10": X + 2, "layer.0.weight": X[0], "block/conv": X * 3}
BAD = GOOD | {"layer2": GOOD["layer2"] * 2, "layer10": -X}


def write(place, tensors):
    """Saves `tensors` as an archive, or as a folder. A name with a raw dump's suffix is saved as one."""
    if place.endswith(".npz"):
        return np.savez(place, **tensors)
    Path(place).mkdir(exist_ok=True)
    for name, array in tensors.items():
        (path := Path(place, name)).parent.mkdir(parents=True, exist_ok=True)
        array.tofile(path) if name.endswith((".bin", ".RAW")) else np.save(f"{path}.npy", array)
    return None


def compared(actual, expected, *options):
    write("a", actual)
    write("e", expected)
    return cli("compare", "a", "e", *options)


def verdicts(outcome):
    return {pair["name"]: "error" if pair["error"] else pair["ok"] for pair in outcome.json["pairs"]}


def lines(outcome):
    return [" ".join(line.split()) for line in outcome.out.splitlines()]


@pytest.mark.parametrize("actual", ["a", "a/", "a.npz"])
@pytest.mark.parametrize("expected", ["e", "e.npz"])
def test_the_first_bad_pair_in_natural_order(actual, expected):
    write(actual, BAD)
    write(expected, GOOD)
    outcome = cli("compare", actual, expected, "--json")
    report = outcome.json
    assert (outcome.status, report["ok"], report["first_bad"]) == (1, False, "layer2")
    rows = [("block/conv", True), ("layer1", True), ("layer2", False), ("layer10", False), ("layer.0.weight", True)]
    assert list(verdicts(outcome).items()) == rows
    alone = cli("compare", *report["pairs"][2]["sources"], "--json").json
    assert report["diagnosis"] == {key: alone[key] for key in alone.keys() - {"schema", "op", "notes", "warnings"}}
    assert cli("compare", expected, expected, "--json").succeeds().json["first_bad"] is None


def test_natural_order():
    names = ["1", "02", "2", "10", "9" * 5000, "a", "a2/b9", "a2/b10", "A3", "a10", "a²", "b"]
    assert sorted(names[5:] + names[4::-1], key=natural_order) == names


def test_the_text_report():
    ones = np.ones((2, 3), np.float32)
    outcome = compared({"x": ones, "y": ones * 3, "z": ones.T, "mine": ones}, dict.fromkeys("xyz", ones))
    assert lines(outcome)[:7] == [
        "pairs name shape verdict mismatches largest error cosine",
        "x 2x3 ok 0 0 1.000000",
        "y 2x3 FAILED 6 2 1.000000",
        "z 3x2, not 2x3 FAILED 6 - -",
        "unpaired mine (only in actual)",
        "",
        "first bad y",
    ]
    assert lines(outcome)[7:-2] == lines(cli("compare", "a/y.npy", "e/y.npy"))
    assert lines(outcome)[-1] == "total FAILED 1 of 3 pairs ok, 2 failed. Not compared: 1 only in actual."
    quiet = cli("compare", "a", "e", "--quiet")
    assert (quiet.status, quiet.out) == (1, "")
    assert "failed: y: 6 of 6 elements wrong." in quiet.err


def test_an_ok_counts_what_was_not_compared():
    write("a", {"layer1": X, "extra": X})
    for name in ("README.md", "run.log", ".DS_Store", "._layer1.npy"):
        Path("a", name).write_text("no tensor")
    write("a/.git", {"layer1": X})
    os.mkfifo("a/layer2.npy")
    counts = "1 of 1 pair ok. Not compared: 1 only in actual, 4 only in expected, 6 skipped."
    outcome = compared({}, GOOD).succeeds()
    assert lines(outcome)[-1] == f"total ok {counts}"
    assert {"a/README.md", "layer10 (only in expected)"} <= set(lines(outcome))
    assert counts in cli("compare", "a", "e", "--quiet").succeeds().err
    report = cli("compare", "a", "e", "--json").json
    assert report["only_in_actual"] == ["extra"]
    assert report["only_in_expected"] == ["block/conv", "layer2", "layer10", "layer.0.weight"]
    assert report["inputs"][0]["skipped"] == [
        "._layer1.npy",
        ".DS_Store",
        ".git/",
        "layer2.npy",
        "README.md",
        "run.log",
    ]


def test_no_pair():
    compared({f"out{i}": X for i in range(12)}, GOOD).fails(2, "a has 12 tensors", "'out4' and more", "'layer10'")
    os.mkdir("none")
    cli("compare", "none", "none").fails(2, "none has no tensor")
    Path("none/x.dat").touch()
    cli("compare", "none", "e").fails(2, ".npy", "only 'x.dat'")


def test_a_folder_against_something_else():
    write("a", GOOD)
    write("e.npz", GOOD)
    for other in ("a/layer1.npy", "e.npz:key=layer1", "random:2x3"):
        cli("compare", "a", other).fails(2, "is a single tensor")
        cli("compare", other, "a").fails(2, "is a single tensor")
    cli("compare", "a", "missing").fails(2, "missing: no such file")
    cli("compare", "a:key=layer1", "a").fails(2, "is a folder", "Remove ':key='")
    Path("cut.npz").write_bytes(Path("e.npz").read_bytes()[:500])
    cli("compare", "a", "cut.npz").fails(2, "cut.npz is a truncated or damaged")


def test_archives_of_one_member_and_keys_are_single_tensors():
    write("x.npz", {"x": X})
    write("y.npz", {"layer1": X})
    write("e.npz", GOOD)
    for sides in [("x.npz", "y.npz"), ("e.npz:key=layer1", "x.npz"), ("e.npz:key=layer1", "e.npz:key=layer1")]:
        report = cli("compare", *sides, "--json").succeeds().json
        assert (report["elements"], "first_bad" in report) == (X.size, False)
    cli("compare", "e.npz", "e.npz:key=layer1").fails(2, "has 5 members", ":key=")
    assert verdicts(cli("compare", "y.npz", "e.npz", "--json")) == {"layer1": True}


def test_archives_in_a_folder():
    write("a", {})
    write("a/one.npz", {"arr_0": X})
    write("a/many.npz", {"p": X, "q": X})
    outcome = compared({}, {"one": X, "many/p": X, "many/q": -X}, "--json")
    assert verdicts(outcome) == {"many/p": True, "many/q": False, "one": True}
    Path("a/many.npz").write_bytes(Path("a/many.npz").read_bytes()[:500])
    outcome = cli("compare", "a", "e", "--json").fails(2, "a/many.npz is a truncated")
    assert (verdicts(outcome), outcome.json["only_in_actual"]) == ({"many": "error", "one": True}, [])


def test_unreadable_files_do_not_stop_the_rest():
    compared(GOOD, GOOD)
    Path("a/layer1.npy").write_bytes(Path("a/layer1.npy").read_bytes()[:-4])
    os.remove("e/layer10.npy")
    os.symlink("nowhere", "e/layer10.npy")
    outcome = cli("compare", "a", "e", "--json").fails(2, "2 pairs could not be read", "a/layer1.npy is truncated")
    assert list(verdicts(outcome).values()) == [True, "error", True, "error", True]
    assert (outcome.json["ok"], outcome.json["first_bad"], outcome.json["error"]["code"]) == (False, None, 2)
    text = lines(cli("compare", "a", "e"))
    assert {"layer1 - ERROR - - -", "e/layer10.npy: no such file."} <= set(text)
    assert text[-1] == "total ERROR 3 of 5 pairs ok, 2 could not be read."
    outcome = compared({"layer2": X}, {}, "--json")
    assert (outcome.status, outcome.json["first_bad"]) == (1, "layer2")


def test_a_subfolder_that_cannot_be_listed(monkeypatch):
    def listdir(path, real=os.listdir):
        if path == "a/block":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "listdir", listdir)
    outcome = compared(GOOD, GOOD, "--json").fails(2, "cannot list a/block: Permission denied")
    assert list(verdicts(outcome).values()) == ["error", True, True, True, True]
    cli("compare", "a/block", "e").fails(2, "cannot list a/block")


def test_two_files_of_one_name():
    outcome = compared(GOOD | {"layer1.bin": X}, GOOD, "--json").fails(2, "a/layer1.bin and a/layer1.npy share")
    assert list(verdicts(outcome).values()) == [True, "error", True, True, True]


def test_raw_dumps():
    flat = X.reshape(-1)
    dumps = {"x.bin": flat.astype(np.float16), "y.0.RAW": flat.astype(np.float16), "z": flat}
    outcome = compared(dumps, {"x": flat, "y.0": -flat, "z": flat}, "--json").fails(2, "a:dtype=")
    assert verdicts(outcome) == {"x": "error", "y.0": "error", "z": True}
    assert verdicts(cli("compare", "a:dtype=float16", "e", "--json")) == {"x": True, "y.0": False, "z": True}
    outcome = cli("compare", "a:dtype=float16:shape=8x16", "a:dtype=float16:shape=8x16", "--json").succeeds()
    assert [pair["shapes"][0] for pair in outcome.json["pairs"]] == [[8, 16], [8, 16], [128]]
    assert not cli("compare", "a:dtype=hlaf", "e").fails(2, "unknown dtype").out
    assert "e holds no raw dump" in cli("compare", "e:dtype=float16", "e").succeeds().err


def test_links_to_folders():
    write("a", GOOD)
    write("elsewhere", {"x": X})
    links = {"a/alias": "block", "a/block/back": "..", "a/up": "..", "a/far": "../elsewhere", "elsewhere/home": "../a"}
    for link, target in links.items():
        os.symlink(target, link)
    report = compared({}, GOOD | {"far/x": X}, "--json").succeeds().json
    assert (len(report["pairs"]), report["only_in_actual"]) == (6, [])
    assert report["inputs"][0]["skipped"] == ["alias/", "block/back/", "far/home/", "up/"]


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("name", ["x:0", "x:dtype=int8", "[bold]x[/bold]", "-", "层 1", "x\x1b[2J\ny"])
def test_names_stay_text(name, terminal, monkeypatch):
    monkeypatch.setattr("clgpu_ops.cli.terminal.is_terminal", lambda stream: terminal)
    write("e.npz", {name: X})
    write("a", {name: -X})
    assert cli("compare", "a", "e.npz", "--json").json["first_bad"] == name
    shown = name.replace("\x1b", "\\x1b").replace("\n", "\\n")
    assert f"first bad {shown}" in lines(cli("compare", "a", "e.npz"))


def test_tolerances():
    actual = {"half": X.astype(np.float16), "single": X.astype(np.float16).astype(np.float32)}
    assert verdicts(compared(actual, dict.fromkeys(actual, X), "--json")) == {"half": True, "single": False}
    assert verdicts(cli("compare", "a", "e", "--ulp", 0, "--json")) == {"half": True, "single": False}
    assert verdicts(cli("compare", "a", "e", "--atol", 1e-6, "--json")) == {"half": False, "single": False}
    cli("compare", "a", "e", "--rtol", 1e-3).succeeds()


def test_layout_options_reach_the_diagnosis():
    options = "--order", "nhwc", "--format", "nc4hw4", "--json"
    worst = compared(BAD, GOOD, *options).json["diagnosis"]["worst"]
    assert worst == cli("compare", "a/layer2.npy", "e/layer2.npy", *options).json["worst"]
    assert worst != cli("compare", "a", "e", "--json").json["diagnosis"]["worst"]
    outcome = compared({"bias": X[0, 0, 0]}, {"bias": X[0, 0, 1]}, "--format", "paddle-nblock", "--json")
    assert (outcome.status, outcome.json["diagnosis"]["worst"][0]["texel"]) == (1, None)


def test_the_heat_map_is_of_the_first_bad_pair():
    assert "no pair failed" in compared(GOOD, GOOD, "--heatmap", "a/map.png").succeeds().err
    assert not os.path.exists("a/map.png")
    for _ in range(2):  # The last run's picture is no input.
        assert compared(BAD, GOOD, "--heatmap", "a/map.png", "--json").json["heatmap"] == "a/map.png"
    cli("compare", "a/layer2.npy", "e/layer2.npy", "--heatmap", "e/map.png")
    assert Path("a/map.png").read_bytes() == Path("e/map.png").read_bytes()
    cli("compare", "a", "e", "--heatmap", "a/map.png").fails(2, "would replace an input")


@pytest.mark.parametrize("path", ["a/layer1.npy", "e/block/conv.npy", "a/extra.npy", "link"])
def test_no_tensor_in_a_folder_is_replaced(path):
    write("a", BAD | {"extra": X})
    write("e", GOOD)
    os.symlink("e/layer2.npy", "link")
    before = Path(path).read_bytes()
    cli("compare", "a", "e", "--heatmap", path).fails(2, "would replace an input")
    Path("s.toml").write_text('version = 1\n[[case]]\nargs = "compare a e"\n')
    cli("test", "s.toml", "--junit", path).fails(2, "would replace an input")
    assert Path(path).read_bytes() == before


def test_as_cases_of_a_suite():
    write("a", BAD)
    write("e", GOOD)
    cases = [("compare e e", 0), ("compare a e --heatmap map.png", 1), ("compare a missing", 2)]
    Path("s.toml").write_text("version = 1\n" + "".join(f'[[case]]\nargs = "{a}"\nexit = {n}\n' for a, n in cases))
    report = cli("test", "s.toml", "--json").succeeds().json
    assert "first bad  layer2" in report["cases"][1]["output"]


def test_each_pair_is_a_step_and_is_freed_before_the_next(monkeypatch):
    loaded, steps = [], []

    def load(session, source, real=Session.read):
        loaded.append(weakref.ref((tensor := real(session, source)).stored))
        return tensor

    @contextmanager
    def progress(session, title, total):
        yield lambda: steps.append((total, len(loaded), sum(each() is not None for each in loaded)))

    monkeypatch.setattr(Session, "read", load)
    monkeypatch.setattr(Session, "progress", progress)
    assert compared(BAD, GOOD).status == 1
    assert steps == [(5, count, 0) for count in (2, 4, 6, 8, 10)]


def test_each_kind_of_file_pairs_with_an_archives_member():
    x = np.arange(24, dtype=np.float32).reshape(1, 3, 2, 4)
    texts = [f"text{number}" for number in range(8)]
    safetensors.numpy.save_file(dict.fromkeys([*texts, "picture", "proto", "raw"], x), "golden.safetensors")
    Path("dumps").mkdir()
    for name in texts:
        np.savetxt(f"dumps/{name}.txt", x.reshape(6, 4) + (name == "text7"))
    Image.fromarray(x[0].transpose(1, 2, 0).astype(np.uint8)).save("dumps/picture.png")
    onnx.save_tensor(onnx.numpy_helper.from_array(x), "dumps/proto.pb")
    x.tofile("dumps/raw.bin")
    report = cli("compare", "dumps:dtype=float32", "golden.safetensors", "--json").json
    assert (report["first_bad"], report["message"]) == ("text7", "10 of 11 pairs ok, 1 failed.")
    assert report["notes"][-1].startswith("and 4 more notes")


def test_a_member_is_paired_however_many_lie_beside_it():
    write("a", {"x": X}), write("e", {"x": X})
    np.savez("a/step.npz", y=X), np.savez("e/step.npz", y=X + 1, z=X)
    for sides in ("ae", "ea"):
        assert verdicts(cli("compare", *sides, "--json")) == {"step/y": False, "x": True}


def test_a_folders_type_describes_its_text():
    write("a", {}), write("e", {"x": np.array([0.100009, 2.5])})
    Path("a/x.txt").write_text("0.1 2.5")
    assert [cli("compare", side, "e").status for side in ("a", "a:dtype=float64")] == [0, 1]
