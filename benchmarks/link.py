"""Round trips and transfer rates of --remote.

With no address it starts an sshd on loopback, behind a link with a round trip of 20 ms and of none. With an address
it measures only the rates, on that link as it is.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from measuring import CLOPS

import clgpu_ops as clops
from clgpu_ops.device.remote.address import parse_address

ROOT = Path(__file__).parent.parent
ROUND_TRIP = 0.020
PIECE = 1 << 16
SCALE = "scale", ROOT / "examples/in.npy", "--scale", "2"
RUN = (
    "run",
    ROOT / "examples/kernels/twice.cl",
    "-DMENDED",
    "--in",
    "x=random:1000",
    "--out",
    "y",
    "--arg",
    "count=x.size",
)
missed = []


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def show(name: str, figure: str, is_met: bool) -> None:
    print(f"{name:44} {figure}{'' if is_met else '  MISSED'}", flush=True)
    missed.extend([name] * (not is_met))


def round_trips(link, address: str, device: str) -> None:
    """The time that the delay adds, in units of it."""

    def trips(work: Callable[[], object], count: int = 11) -> float:
        work()
        pairs = [[seconds(work) for link.seconds in (0, ROUND_TRIP)] for _ in range(count)]
        return statistics.median(slow - quick for quick, slow in pairs) / ROUND_TRIP

    def command(*words: object) -> Callable[[], object]:
        return partial(subprocess.run, list(map(str, words)), check=True, capture_output=True, stdin=subprocess.DEVNULL)

    login = trips(command("ssh", "-p", link.port, "board", "true"))
    show("ssh's own login and one command", f"{login:.1f} trips", True)
    for words in (SCALE, RUN):
        for more in ([], ["--repeat", "100"]):
            count = (
                trips(command(*CLOPS, *words, *more, "--no-output", "--remote", address, "--device", device)) - login
            )
            show(" ".join([words[0], *more]), f"{count:.1f} more", count <= 10)
    model = clops.Runner(remote=address, device=device).load(ROOT / "examples/net.onnx")
    count = trips(partial(model, np.load(ROOT / "examples/in.npy")), 30)
    show("a loaded model's call", f"{count:.1f} trips", count <= 2)


def rates(name: str, address: str, device: str, nbytes: int) -> None:
    """Beside the same bytes through the same transport, from and to nowhere."""
    shell = parse_address(address).open_shell()

    def bare_up() -> None:
        shell.write(f"echo; head -c {nbytes} >/dev/null; echo\n".encode())
        shell.read(1)
        for _ in range(nbytes // PIECE):
            shell.write(bytes(PIECE))
        shell.read(1)

    def bare_down() -> None:
        shell.write(f"dd if=/dev/zero bs={PIECE} count={nbytes // PIECE} 2>/dev/null\n".encode())
        for _ in range(nbytes // PIECE):
            shell.read(PIECE)

    runner, x = clops.Runner(remote=address, device=device), np.random.default_rng(0).random(nbytes // 4, np.float32)
    upload = partial(runner.upload, x, format="plain")
    kept = upload()
    assert np.array_equal(kept.numpy(), x)
    for way, ours, bare in (("up", upload, bare_up), ("down", kept.numpy, bare_down)):
        rate, bare_rate = (nbytes / 1e6 / min(seconds(each) for _ in range(3)) for each in (ours, bare))
        share = rate / bare_rate
        show(f"{nbytes >> 20} MiB {way}, {name}", f"{rate:.0f} of {bare_rate:.0f} MB/s: {share:.2f}", share >= 0.7)
    shell.close()


def on_loopback(device: str, nbytes: int) -> None:
    sys.path.append(str(ROOT / "tests/remote"))
    from servers import SlowLink, Sshd, driver_environment, vendor_library

    with tempfile.TemporaryDirectory() as name:
        vendor_library((folder := Path(name)) / "libOpenCL.so.1")
        sshd = Sshd(folder, driver_environment(folder))
        try:
            os.environ.update(sshd.variables)
            link = SlowLink(sshd.port, ROUND_TRIP)
            round_trips(link, address := f"ssh://board:{link.port}", device)
            rates("ssh at 20 ms", address, device, nbytes)
            rates("ssh on loopback", "ssh://board", device, nbytes)
        finally:
            sshd.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", nargs="?")
    parser.add_argument("--device", default="")
    parser.add_argument("--mebibytes", type=int, default=256)
    given = parser.parse_args()
    if given.address:
        rates(given.address, given.address, given.device, given.mebibytes << 20)
    else:
        on_loopback(given.device, given.mebibytes << 20)
    sys.exit(bool(missed))
