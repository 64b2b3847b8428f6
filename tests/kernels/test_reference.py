"""What a reference is given, and what it may leave behind."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, kernel, on_buffers

pytestmark = pytest.mark.usefixtures("folder")

TIMES = "__kernel void k(__global const float *x, __global float *y, int2 s) { *y = *x * s.y; }"
CALL = "--in x=random:1 --out y --arg s="


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_one_number_fills_a_vector():
    write("ref.py", "def f(x, s):\n    assert s == (2, 2)\n    return x * s[1]\n")
    kernel(TIMES, CALL + "2 --reference ref.py:f").succeeds()


@pytest.mark.parametrize(
    ("helper", "reference"),
    [
        ("helper.py", "import helper\ndef f(x): return x * helper.GAIN"),
        ("helper.py", "def f(x):\n    import helper\n    return x * helper.GAIN"),
        ("tools/helper.py", "import tools\ndef f(x):\n    from tools.helper import GAIN\n    return x * GAIN"),
        (
            "lib/helper.py",
            "import os, sys\nos.chdir(os.path.dirname(__file__))\nsys.path.append('lib')\n"
            "from helper import GAIN\ndef f(x): return x * GAIN",
        ),
    ],
)
def test_each_reference_of_a_suite_gets_its_own_helper(helper, reference):
    write("k.cl", TIMES)
    cases = ""
    for gain in (2, 3):
        write(f"{gain}/{helper}", f"GAIN = {gain}")
        write(f"{gain}/ref.py", reference)
        cases += f"[[case]]\nargs = 'run k.cl {CALL}{gain} --reference {gain}/ref.py:f'\n"
    wrong = f"[[case]]\nargs = 'run k.cl {CALL}2 --reference 3/ref.py:f'\nexit = 1\n"
    write("suite.toml", f"version = 1\n{cases}{wrong}")
    assert cli("test", "suite.toml", "--json").succeeds().json["passed"] == 3


def test_a_reference_keeps_its_settings_to_itself(folder):
    def state():
        return os.getcwd(), sys.path[:], dict(os.environ), np.get_printoptions(), np.geterr(), np.random.get_state()[2]

    write(
        "away/ref.py",
        "import os, sys, numpy as np\n"
        "os.chdir('away'); os.environ['GAIN'] = '2'; sys.path.pop(0)\n"
        "np.random.seed(1); np.random.rand(7); np.set_printoptions(precision=1); np.seterr(all='raise')\n"
        "def f(x):\n    assert os.path.exists('ref.py')\n    return x * int(os.environ['GAIN'])\n",
    )
    before = state()
    kernel(TIMES, CALL + "2 --reference away/ref.py:f -o y.npy").succeeds()
    assert state() == before
    assert (folder / "y.npy").exists()


@pytest.mark.parametrize(
    "reference", ["import helper\ndef f(x): return x", "def f(x):\n    import helper\n    return x"]
)
def test_no_output_replaces_a_module_that_the_reference_imports(reference):
    write("helper.py", "GAIN = 1")
    write("ref.py", reference)
    copy, args = on_buffers("y[i] = x[i];"), "--in x=random:4 --reference ref.py:f --out y"
    kernel(copy, args + "=helper.py").fails(2, "would replace a module that the reference may import")
    write("suite.toml", f"version = 1\n[[case]]\nargs = 'run k.cl {args}'\n")
    cli("test", "suite.toml", "--junit", "helper.py").fails(2, "would replace a module")
    assert Path("helper.py").read_text() == "GAIN = 1"
