"""Tries a device in a child process, where a driver that crashes or hangs can do no harm."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from clgpu_ops.runtime.cache import scratch_folder
from clgpu_ops.runtime.devices import Device

_TIMEOUT = 120
_REMEDY = "Update or reinstall this driver, or choose another device."


def python_command(module: str) -> list[str]:
    """Runs `module` of this very copy of the package, whatever the current folder holds."""
    start = "import runpy, sys; sys.path.append(sys.argv.pop(1)); runpy.run_module(sys.argv.pop(1), {}, '__main__')"
    return [sys.executable, "-P", "-c", start, str(Path(__file__).parents[2]), module]


def describe_exit(status: int) -> str:
    """How a child process ended."""
    with suppress(ValueError):
        return signal.Signals(-status).name
    return f"exit status {status}"


def try_device(device: Device) -> str | None:
    """Builds and runs a kernel, and checks its result. Returns the cause and remedy of a failure."""
    if device.problem:
        return device.problem
    choice = ["--platform", str(device.platform_index), "--device", str(device.index)]
    command = [*python_command("clgpu_ops"), "scale", "--scale", "2", "--json", *choice]
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as empty:
        environment = {**os.environ, "CLOPS_CACHE_DIR": empty, "TMPDIR": empty, "CLOPS_DEBUG": ""}
        try:
            child = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT, env=environment
            )
        except subprocess.TimeoutExpired:
            return f"a small kernel did not finish in {_TIMEOUT} s. {_REMEDY}"
    if child.returncode == 0:
        return None
    with suppress(ValueError, IndexError):
        report = json.loads(child.stdout.splitlines()[-1])
        return str(report["error"]["message"]) if "error" in report else f"a kernel gave a wrong result. {_REMEDY}"
    said = [line.strip() for line in child.stderr.splitlines() if line.strip() and not line.startswith("note:")]
    return f"the driver crashed ({'; '.join([describe_exit(child.returncode), *said[:1]])}). {_REMEDY}"
