import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import ar, cli, clops

SUITE = """version = 1

[[case]]
name = "scale é"
args = '''scale "my data\\in.npy" --scale 2 --precision {precision} --mem {mem} --expect golden.npy'''
matrix = { precision = ["fp32", "fp16"], mem = ["image", "buffer"] }

[[case]]
name = "wrong <&\\u0001>"
args = "scale {file} --scale 3 --expect golden.npy"
matrix = { file = ["my data/in.npy"] }

[[case]]
name = "refused"
args = ["expand", "random:2x2", "{how}"]
matrix = { how = [["--times", 2], []] }
exit = 2

[[case]]
args = "clops pack golden.npy -o '$HOME;#.npy'"
"""


@pytest.fixture(autouse=True)
def files(folder):
    os.makedirs("s/my data")
    np.save("s/my data/in.npy", ar(2, 5, 3, 7))
    np.save("s/golden.npy", ar(2, 5, 3, 7) * 2)
    Path("s/suite.toml").write_text(SUITE, "utf-8")


def test_a_failing_case_is_diagnosed_and_the_rest_run():
    outcome = clops("test", "s/suite.toml", "--junit", "junit.xml")
    assert outcome.status == 1
    assert "affine: actual is expected * 1.5" in outcome.out
    assert outcome.out.splitlines()[-1].startswith("7 passed, 1 failed")
    assert sorted(os.listdir("s")) == ["$HOME;#.npy", "golden.npy", "my data", "suite.toml"]
    assert os.listdir("s/my data") == ["in.npy"]
    suite = ElementTree.parse("junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), len(suite)) == ("8", "1", 8)
    (failed,) = suite.findall("testcase[failure]")
    assert failed.get("name") == r"wrong <&\x01>[file=my data/in.npy]"
    assert "affine" in failed.find("failure").text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_suite_saved_on_windows(encoding):
    Path("s/suite.toml").write_text(SUITE, encoding, newline="\r\n")
    assert cli("test", "s/suite.toml", "-k", "É[*fp16", "--json").succeeds().json["passed"] == 2


def test_shards_cover_every_case_once():
    def names(*args):
        return [case["name"] for case in cli("test", "s/suite.toml", "--json", *args).json["cases"]]

    assert sorted(name for part in "123" for name in names("--shard", f"{part}/3")) == sorted(names())


def test_a_device_for_the_whole_suite():
    report = cli("test", "s/suite.toml", "-k", "scale", "--device", "no such", "--json").json
    assert [case["exit"] for case in report["cases"]] == [3] * 4


def test_cases_keep_off_the_standard_streams_and_out_of_loops():
    cases = ["scale -", "scale golden.npy -o -", "test suite.toml"]
    Path("s/suite.toml").write_text("version = 1\n" + "".join(f"[[case]]\nargs = '{a}'\nexit = 2\n" for a in cases))
    assert clops("test", "s/suite.toml", "--json").succeeds().json["passed"] == 3


def test_a_matrix_key_that_is_never_used_is_named():
    Path("m.toml").write_text("version = 1\n[[case]]\nargs = 'info random:{n}'\nmatrix = { n = [1], mem = [1, 2, 3] }")
    report = cli("test", "m.toml", "--json").succeeds().json
    (warning,) = report["warnings"]
    assert (report["passed"], "case 1 never uses its matrix key 'mem'" in warning) == (3, True)


CASE = "version = 1\n[[case]]\nargs = 'info random:3'\n"


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("version = 1", "", "no case"),
        ("[[case]]\nargs = 'x'", "", "no version"),
        ("version = 2", "", "version 2"),
        ("version = 1\ncases = 3", "", "unknown key 'cases'"),
        (CASE + "exti = 1", "", "unknown key 'exti' in case 1"),
        (CASE + "exit = '1'", "", "whole number"),
        (CASE + "matrix = { a = [] }", "", "not empty"),
        (CASE + "[[case]]\nargs = 'info random:3'", "", "2 cases are named"),
        (CASE + "[[case]]\nname = 'x'", "", "case 2 needs args"),
        (CASE + "[[case]]\nargs = 'info {x}'", "", "{x}"),
        (CASE + "[[case]]\nargs = 'info \"x'", "", "never closed"),
        (CASE + '[[case]]\nargs = "info data\\in.npy"', "", "single quotes"),
        (CASE, "-k nothing", "matches no case"),
        (CASE, "--shard 0/2", "counting from 1"),
        (CASE, "--junit bad.toml", "would replace"),
    ],
)
def test_bad_suites(text, options, words):
    Path("bad.toml").write_text(text)
    cli("test", "bad.toml", *options.split()).fails(2, words)
