"""Tries a device in a child process, where a driver that crashes or hangs can do no harm."""

import json
import os
import subprocess
import tempfile
from contextlib import suppress

from clgpu_ops.device.base import DeviceInfo
from clgpu_ops.device.cache import scratch_folder
from clgpu_ops.device.processes import describe_exit, python_command

_TIMEOUT = 120
_REMEDY = "Update or reinstall this driver, or choose another device."


def try_device(device: DeviceInfo) -> str | None:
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
