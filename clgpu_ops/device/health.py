"""Tries a device in a child process, where a driver that crashes or hangs can do no harm."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from clgpu_ops.device.base import DeviceInfo
from clgpu_ops.device.cache import scratch_folder
from clgpu_ops.device.processes import describe_exit, python_command

_SCALE = ["scale", "--scale", "2"]
_SELF_TEST = Path(__file__).with_name("self_test") / "suite.toml"
_TIMEOUT, _SUITE_TIMEOUT = 120, 600
_REMEDY = "Update or reinstall this driver, or choose another device."


class Health(NamedTuple):
    problem: str | None  # The cause and remedy of a failure.
    cases: Sequence[dict[str, Any]] = ()  # Of the self-test, as `clops test` reports them.


def try_device(device: DeviceInfo) -> Health:
    """Builds and runs a kernel, and checks its result. A remote device, whose driver is less known, gets a suite."""
    if device.problem:
        return Health(device.problem)
    words, seconds = (["test", str(_SELF_TEST)], _SUITE_TIMEOUT) if device.remote else (_SCALE, _TIMEOUT)
    choice = [f"--platform={device.platform_index}", f"--device={device.index}", f"--remote={device.remote or ''}"]
    try:
        child = _run_uncached([*words, "--json", *choice], seconds, with_agents=bool(device.remote))
    except subprocess.TimeoutExpired:
        return Health(
            f"{'the self-test' if device.remote else 'a small kernel'} did not finish in {seconds} s. {_REMEDY}"
        )
    with suppress(ValueError, IndexError):
        report = json.loads(child.stdout.splitlines()[-1])
        if "error" in report:
            return Health(str(report["error"]["message"]))
        cases = report.get("cases", ())
        cause = f"{report['failed']} of {len(cases)} cases fail" if cases else "a kernel gave a wrong result"
        if child.returncode >= 0:
            return Health(f"{cause}. {_REMEDY}" if child.returncode else None, cases)
    said = [line.strip() for line in child.stderr.splitlines() if line.strip() and not line.startswith("note:")]
    return Health(f"the driver crashed ({'; '.join([describe_exit(child.returncode), *said[:1]])}). {_REMEDY}")


def _run_uncached(words: list[str], seconds: int, with_agents: bool) -> "subprocess.CompletedProcess[str]":
    """Runs clops with an empty cache, so that the driver's compiler is tried too."""
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as empty:
        if with_agents:
            from clgpu_ops.device.remote.toolchain import copy_agents

            copy_agents(Path(empty))
        environment = {**os.environ, "CLOPS_CACHE_DIR": empty, "TMPDIR": empty, "CLOPS_DEBUG": ""}
        command = [*python_command("clgpu_ops"), *words]
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=seconds, env=environment
        )
