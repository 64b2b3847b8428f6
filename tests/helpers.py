import contextlib
import io
import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from clgpu_ops import InputError, Kernel
from clgpu_ops.cli.main import execute
from clgpu_ops.cli.session import Session
from clgpu_ops.device.child import ChildDevice

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests/data"
CLOPS = [sys.executable, "-m", "clgpu_ops"]
FORMATS = ["nhc4w4", "nhwc4", "nc4hw4", "hc4wn4", "nhw-c4"]
DTYPES = {"fp32": np.float32, "fp16": np.float16}

_session = Session()


def full(*values, **settings):
    """A test's parameters that run only with --full."""
    return pytest.param(*values, marks=pytest.mark.full, **settings)


def ar(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_same(actual, expected):
    """The same shape, type and bits, but that any NaN matches any other."""
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual)[numbers], np.signbit(expected)[numbers])


def run(runner, op, x, **options):
    """The operator's output. `verify` fills every output with NaN first, and holds the reference to account."""
    result = runner.run(op, x, verify=True, **options)
    assert result.report.ok, result.report.checks
    return result.array


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_refuse)

    def fails(self, status, *words):
        """Asserts a failure that holds all of `words`. Only a signature or a build log may follow its one line."""
        assert self.status == status, self
        errors = [line for line in self.err.splitlines() if not line.startswith(("note:", "warning:"))]
        assert errors[0].startswith("error: "), self
        assert len(errors) == 1 or errors[1].startswith("kernel ") or "does not compile" in errors[0], self
        for word in words:
            assert word in "\n".join(errors), self
        return self

    def succeeds(self):
        assert self.status == 0, self
        return self


def _refuse(constant):
    raise AssertionError(f"{constant} is not strict JSON")


def environment(**changes):
    paths = [str(ROOT), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    merged = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **changes}
    return {name: str(value) for name, value in merged.items() if value is not None}


def clops(*args, env=None, prefix=(), **settings):
    """Runs the command as a process of its own."""
    settings.setdefault("stdin", subprocess.DEVNULL)
    command = [*prefix, *CLOPS, *map(str, args)]
    done = subprocess.run(command, env=environment(**env or {}), capture_output=True, text=True, **settings)
    return Outcome(done.returncode, done.stdout, done.stderr)


def cli(*args):
    """Runs the command in this process, for cases where a new one would only cost time."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = execute(list(map(str, args)), _session)
    return Outcome(status, out.getvalue(), err.getvalue())


SAMPLER = "__constant sampler_t S = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;\n"
AT = "int2 at = (int2)(get_global_id(0), get_global_id(1));"
IMAGES = "__read_only image2d_t x, __write_only image2d_t y"


def on_buffers(body, real="float"):
    return f"__kernel void k(__global const {real} *x, __global {real} *y) {{\n int i = get_global_id(0);\n {body} }}"


def delay(steps):
    """Code for `on_buffers` that takes time and changes nothing. A GPU's compiler drops a loop with no result."""
    return f"float wave = 1.0f / (1 + i); for (int n = 0; n < {steps}; n++) wave = sin(wave); if (wave > 9) return; "


def kernel(source, args, launch=cli, **settings):
    """Runs `source`, saved as k.cl in the current folder."""
    Path("k.cl").write_text(source)
    return launch("run", "k.cl", *shlex.split(args), **settings)


def in_opencl_2(runner, source):
    """A `Kernel` that uses features of OpenCL C 2.0. Some drivers need the option for them, and others refuse it."""
    Path("k.cl").write_text(source)
    try:
        runner.build(Kernel("k.cl"))
    except InputError:
        return Kernel("k.cl", build_options="-cl-std=CL2.0")
    return Kernel("k.cl")


def child_device():
    return ChildDevice(os.environ.get("CLOPS_PLATFORM", ""), os.environ.get("CLOPS_DEVICE", ""))
