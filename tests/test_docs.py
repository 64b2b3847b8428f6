"""The manual's commands and programs, run as written."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import CLOPS, ROOT, cli, environment, full

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A call of clops in which a shell would expand and redirect nothing.
PLAIN_COMMAND = re.compile(r"clops ([-\w ./:=,]|'[^']*')*")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture
def shell(folder):
    """Runs a script in a copy of the examples, with `clops` on the path."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "bin").mkdir()
    (folder / "bin/clops").write_text(f'#!/bin/sh\nexec {shlex.join(CLOPS)} "$@"\n')
    (folder / "bin/clops").chmod(0o755)
    env = environment()
    env["PATH"] = f"{folder / 'bin'}:{env['PATH']}"
    return lambda script: subprocess.run(["bash", "-euc", script], env=env, capture_output=True, text=True)


# The page on tuning runs `clops bench`, which measures the device's ceilings.
@pytest.mark.parametrize(
    "page",
    [full(page) if page.name == "tuning.md" else page for page in PAGES if blocks(page, "sh")],
    ids=lambda page: page.name,
)
def test_commands(shell, page):
    # Installing is left to .ci/run, which is also what runs these tests.
    script = re.sub(
        r"^python3 -m venv .*pip install \S+ && (python -m pytest.*)?", "", "".join(blocks(page, "sh")), flags=re.M
    )
    lines = script.replace("\\\n", "").splitlines()
    if page.name != "README.md" and all(PLAIN_COMMAND.fullmatch(line) for line in lines):
        for line in lines:  # A shell would add nothing but the start of a process for each.
            cli(*shlex.split(line)[1:]).succeeds()
    else:
        done = shell(script)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_programs(shell, page):
    done = shell(shlex.join([sys.executable, "-c", "".join(blocks(page, "python"))]))
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def sessions():
    """Each command of the tutorial, with the lines that it is shown to print."""
    text = "".join(blocks(ROOT / "docs/tutorial.md", "console")).replace("\\\n", "")
    return [(command, shown) for command, *shown in (part.splitlines() for part in text.split("$ ")[1:])]


@pytest.mark.parametrize(("command", "shown"), sessions(), ids=range(len(sessions())))
def test_tutorial(monkeypatch, command, shown):
    if "--sanitize" in command and not shutil.which("oclgrind"):
        pytest.skip("needs Oclgrind")
    monkeypatch.chdir(ROOT / "examples/kernels")
    outcome = cli(*shlex.split(command)[1:])
    assert outcome.status == ("FAILED" in "".join(shown)), outcome
    for line in shown:
        assert " ".join(line.split()) in " ".join(outcome.out.split())


def test_adding_an_operator(folder):
    """Follows the page in a copy of the source."""
    page = ROOT / "docs/adding.md"
    (function, kernel), (activation, module, _) = blocks(page, "c"), blocks(page, "py")
    for name in ("clgpu_ops", "cl"):
        shutil.copytree(ROOT / name, folder / name)
    added = {
        "cl/functions.h": function,
        "clgpu_ops/ops/activations.py": activation,
        "cl/row_diff.cl": kernel,
        "clgpu_ops/ops/row_diff.py": module,
    }
    for name, text in added.items():
        with open(folder / name, "a") as stream:
            stream.write(text)
    for command in ("softsign", "row-diff --step 2 --order nhwc"):
        words = [sys.executable, "-m", "clgpu_ops", *command.split(), "--json"]
        report = json.loads(subprocess.check_output(words, env=environment()))  # -m takes the copy in this folder.
        assert [(check["name"], check["ok"]) for check in report["checks"]] == [("verify", True)]


@pytest.mark.parametrize(("script", "page"), [("operators.py", "operators.md"), ("supported.py", "onnx.md")])
def test_a_written_page_is_current(script, page):
    written = subprocess.check_output([sys.executable, ROOT / "docs" / script], env=environment(), text=True)
    assert written == (ROOT / "docs" / page).read_text("utf-8"), f"run docs/{script}"
