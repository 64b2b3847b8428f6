"""Includes mean what they mean in C, and no source makes the preprocessor hang."""

import os
import resource
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, clops, full, kernel
from hypothesis import given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.usefixtures("folder")

WRITES_K = "__kernel void k(__global int *y) { *y = K; }\n"


def value_of_k(source, options=""):
    kernel(source, f"--out y=y.npy:shape=1 {options}").succeeds()
    return np.load("y.npy").item()


def test_a_file_that_includes_itself_under_a_guard():
    source = f"""#ifndef AGAIN
    #define AGAIN
    #define K 2
    #include "k.cl"
    {WRITES_K}
    #else
    #undef K
    #define K 3
    #endif"""
    assert value_of_k(source) == 3


def test_many_headers_that_each_include_the_earlier_ones():
    for number in range(24):
        earlier = "".join(f'#include "h{each}.h"\n' for each in range(number))
        Path(f"h{number}.h").write_text(f"#pragma once\n{earlier}enum {{ E{number} = {number} }};\n")
    assert value_of_k('#include "h23.h"\n#define K (E23 + E1)\n' + WRITES_K) == 24


@pytest.mark.parametrize(
    ("include", "options"),
    [
        ("#include HEADER", "-D 'HEADER=\"a b/k.h\"'"),
        ('#if __has_include("a b/k.h")\n#include "a b\\k.h"\n#else\n#define K 0\n#endif', ""),
        full('#include \\\n "a b/k.h"', ""),
        full('#if __has_include("a b\\k.h")\n#include "a b/k.h"\n#else\n#define K 0\n#endif', ""),
        full("#include <k.h>", "--build-option=-Iplain"),
        full('#ifdef __SPIR_ONLY__\n#include "absent.h"\n#else\n#include "k.h"\n#endif', "-I plain"),
    ],
)
def test_ways_to_name_a_header(include, options):
    for folder in ("a b", "plain"):
        os.mkdir(folder)
        Path(folder, "k.h").write_text("#include <seven.h>\n#define K SEVEN\n", "utf-16")
        Path(folder, "seven.h").write_text("#define SEVEN 7")
    assert value_of_k(f"{include}\n{WRITES_K}", options) == 7
    for folder in ("a b", "plain"):
        Path(folder, "seven.h").write_text("#define SEVEN 8")
    assert value_of_k(f"{include}\n{WRITES_K}", options) == 8


@pytest.mark.parametrize("folder_name", ["-dash", os.fsdecode(b"caf\xe9")])
def test_awkward_folders(folder_name):
    os.mkdir(folder_name)
    Path(folder_name, "k.h").write_text("#define K 7")
    Path(folder_name, "k.cl").write_text('#include "k.h"\n' + WRITES_K)
    cli("run", "--out", "y=y.npy:shape=1", "--", f"{folder_name}/k.cl").succeeds()
    assert np.load("y.npy") == [7]


def test_a_file_that_ends_in_a_nul_and_a_macro_that_names_itself():
    assert value_of_k("#define ID(x) x\n#define k ID(k)\n#define K 5\n" + WRITES_K + "\0") == 5


def test_an_output_does_not_replace_a_header():
    Path("k.h").write_text("#define K 7")
    kernel('#include "k.h"\n' + WRITES_K, "--out y=k.h:shape=1").fails(2, "k.h", "header")
    cli("compile", "k.cl", "-o", "k.h").fails(2, "k.h", "header")
    assert Path("k.h").read_text() == "#define K 7"


DOUBLING = "#define M0 1\n" + "".join(f"#define M{i + 1} M{i}+M{i}\n" for i in range(40))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        full(f"{DOUBLING}#define K M40\n{WRITES_K}", "limits", id="doubling"),
        full(f"{DOUBLING}#if M40\n#endif\n{WRITES_K}", "limits", id="doubling in a condition"),
        full(f"#define K {'(' * 100_000}1{')' * 100_000}\n{WRITES_K}", "k.cl", id="nesting"),
        full(f'#include "/dev/zero"\n{WRITES_K}', "limit", id="endless header"),
        pytest.param(f'#include "k.cl"\n#include "k.cl"\n{WRITES_K}', "k.cl", id="no guard"),
    ],
)
def test_a_source_that_grows_without_end_is_refused(monkeypatch, source, words):
    monkeypatch.setenv("POCL_MAX_PTHREAD_COUNT", "2")  # On a host with many cores, its threads would use up the cap.

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))

    kernel(source, "--out y:shape=1", clops, preexec_fn=cap, timeout=60).fails(2, words)


@pytest.mark.parametrize("victim", ["k.cl", "k.h", "helper.py"])
def test_a_suite_replaces_no_code_of_its_cases(victim):
    texts = {"k.cl": '#include "k.h"\n' + WRITES_K, "k.h": "#define K 7", "helper.py": "K = 7", "ref.py": "f = 0"}
    for name, text in texts.items():
        Path(name).write_text(text)
    suite = "version = 1\n[[case]]\nargs = 'run k.cl --out y:shape=1 --reference ref.py:f'\n[[case]]\nargs = '{}'"
    Path("s.toml").write_text(suite.format("relu random:8"))
    cli("test", "s.toml", "-k", "relu", "--junit", victim).fails(2, victim)
    Path("s.toml").write_text(suite.format(f"relu random:8 -o {victim}"))
    cli("test", "s.toml").fails(2, victim)
    assert Path(victim).read_text() == texts[victim]


def test_an_output_does_not_replace_what_a_macro_includes_or_the_reference_opens():
    Path("k.h").write_text("#define K 7"), np.save("w.npy", [7.0])
    Path("ref.py").write_text("import numpy\ndef f(): return numpy.load('w.npy')")
    for victim in ("k.h", "w.npy"):
        before = Path(victim).read_bytes()
        args = f"""--out y={victim}:shape=1 -D 'H="k.h"' --reference ref.py:f"""
        kernel("#include H\n" + WRITES_K, args).fails(2, victim)
        assert Path(victim).read_bytes() == before


FRAGMENTS = [
    *("#include", '"k.cl"', "<k.h>", "#if", "#ifdef", "#else", "#endif", "#define", "#pragma once", "#error", "#line"),
    *("__has_include(", "defined", "K", "cl_khr_fp16", "half", "1.5h", "/*", "*/", "//", "\\", "(", ")", "{", "}"),
    *('"', "'", "\n", "\n", "\n", "\r", "\0", "\u00e9", WRITES_K),
]


@pytest.mark.full
@settings(max_examples=40)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12))
def test_any_source_is_listed_or_explained(fragments):
    Path("k.h").write_text("#define K 7")
    assert kernel(" ".join(fragments) + "\n" + WRITES_K, "--list -D K=1").status in (0, 2)
