"""Property tests: whatever a file holds, each reader gives a value or explains why not."""

import json
import struct
from pathlib import Path

import pytest
from helpers import cli
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import damaged, ends_well, lists, numbers, parses_or_refuses, texts

from clgpu_ops.suites.cases import Case, select
from clgpu_ops.tensors.loading import load
from clgpu_ops.tensors.npy import MAGIC
from clgpu_ops.tensors.sources import parse_source

pytestmark = pytest.mark.usefixtures("folder")

JOB = "relu", "random:4", "--format", "plain", "--json"
DTYPES = ["'<f4'", "'>i2'", "'|b1'", "'|V2'", "'<f16'", "'a'", "'V0'", "'O'", "('<f4', (2,))", "[('a', 'f')]", "'\\d'"]


@given(
    st.sampled_from(DTYPES),
    st.sampled_from(["False", "True"]),
    lists(numbers | st.sampled_from(["0", "2", "True", "2L", hex(10**5000)]), most=8) | texts(),
)
def test_npy_headers(dtype, fortran, shape):
    header = f"{{'descr': {dtype}, 'fortran_order': {fortran}, 'shape': ({shape},)}}".encode(errors="replace")
    Path("x.npy").write_bytes(MAGIC + b"\2\0" + struct.pack("<I", len(header)) + header + bytes(64))
    ends_well("info", "x.npy", "--json")
    ends_well("pack", "x.npy", "-o", "x.npy")


ARGS = [
    "'info random:{a}'",
    "['info', '{a}']",
    "'clops'",
    "'test'",
    "'test s.toml -k'",
    "'test \"\"'",
    "['{a}']",
    "'-h'",
]
toml_values = st.recursive(
    numbers | st.sampled_from([*ARGS, "true", "1979-05-27", "[]", '"\\u0000"', "'''", '"']),
    lambda inner: lists(inner, most=2).map("[{}]".format) | inner.map("{{a = {}}}".format),
    max_leaves=3,
)
toml_lines = st.builds("{} = {}".format, st.sampled_from(["name", "exit", "matrix.b", "matrix.a.b"]), toml_values)


@given(st.sampled_from(ARGS) | toml_values, toml_values, st.just("") | toml_lines | texts("[[case]]", "#", "."))
def test_suites(args, value, line):
    text = f"version = 1\n[[case]]\nargs = {args}\nmatrix.a = [{value}]\n{line}"
    Path("s.toml").write_text(text, "utf-8", "surrogateescape")
    report = ends_well("test", "s.toml", "--json", "--junit", "junit.xml").json
    assert all(case["exit"] != 70 for case in report.get("cases", []))


@given(st.none() | texts(*"*?!^-a", most=4), st.none() | lists(numbers, "/", 3) | texts("/"))
def test_patterns_and_shards(pattern, shard):
    cases = [Case(f"a[n={number}]", (), 0) for number in range(4)]
    with parses_or_refuses():
        assert set(select(cases, pattern, shard)) <= set(cases)


def test_baselines():
    @settings(max_examples=80)
    @given(damaged(cli(*JOB, "--repeat", 2).succeeds().json))
    def check(report):
        Path("base.json").write_text(json.dumps(report))
        ends_well(*JOB, "--baseline", "base.json", "--repeat", 1)

    check()


def test_tuning_files(monkeypatch):
    """Without --tune, a damaged one never stops a run."""
    monkeypatch.setattr("clgpu_ops.tuning.tuner.key_of", lambda *parts: "key")
    (launch,) = cli(*JOB).json["launches"]
    table = {"version": 1, "entries": {"key": {"variant": launch["variant"], "local": [1] * len(launch["global"])}}}
    Path("t.json").write_text(json.dumps(table))
    assert cli(*JOB, "--tuning-file", "t.json").json["launches"][0]["tuned"]

    @settings(max_examples=80)
    @given(damaged(table))
    def check(table):
        Path("t.json").write_text(json.dumps(table))
        ends_well(*JOB, "--tuning-file", "t.json").succeeds()

    check()


@given(
    st.lists(texts(*' \t\n\r,;#"', "0", "1", "-0", "...", "1.#INF", "nan(ind)", "a", "\0"), max_size=4).map("\n".join),
    st.sampled_from(["", ":shape=2", ":dtype=int16", ":dtype=bfloat16", ":dtype=bool:shape=3"]),
)
def test_texts(text, keys):
    Path("x.txt").write_text(text, "utf-8", "surrogateescape")
    with parses_or_refuses():
        assert load(parse_source("x.txt" + keys)).stored.size
