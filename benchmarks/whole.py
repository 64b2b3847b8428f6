"""What a user waits for: transfers, whole processes, and the regression gate."""

import json
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from measuring import CLOPS, Bench, call, heading, ms, row, seconds

import clgpu_ops as clops
from clgpu_ops.device.base import Memory
from clgpu_ops.device.driver import cl
from clgpu_ops.device.local import LocalDevice

# The command's options, and the same work on `x` for NumPy and CuPy, and for PyTorch.
JOBS = {
    "scale": ("scale --scale 2 --bias 1", "x * 2 + 1", "x * 2 + 1"),
    "transpose": ("transpose", "x.transpose(0, 3, 1, 2).copy()", "x.permute(0, 3, 1, 2).contiguous()"),
}
ONE_LINERS = {
    "NumPy": "import numpy as np; x = np.load('x.npy'); np.save('peer.npy', {0})",
    "CuPy": "import cupy as cp; x = cp.load('x.npy'); cp.save('peer.npy', {0})",
    "PyTorch": "import numpy as np, torch; x = torch.from_numpy(np.load('x.npy')).cuda(); "
    "np.save('peer.npy', ({1}).cpu().numpy())",
}


def transfers(bench: Bench) -> None:
    heading("1 GiB between host and device, set-up included", "direction", "GB/s", "plain copy", "ratio")
    (x,) = bench.tensors([(1 << 28,)])
    # Each pins its staging memory on first use.
    devices = [LocalDevice(bench.device.platform_index, bench.device.index) for _ in range(6)]
    pairs = [(device, device.allocate(Memory(x.nbytes))) for device in devices]
    for device, memory in pairs:
        cl.enqueue_copy(device.queue, memory.whole, x)
    (device, memory), fresh = pairs[0], iter(pairs)
    up = seconds(lambda: (pair := next(fresh))[0].write(pair[1], x))
    down = seconds(lambda: (pair := next(fresh))[0].read(pair[1], x.nbytes))
    assert np.array_equal(device.read(memory, x.nbytes).view(x.dtype), x)
    plain_up = seconds(lambda: (cl.enqueue_copy(device.queue, memory.whole, x), device.queue.finish()))
    plain_down = seconds(lambda: cl.enqueue_copy(device.queue, np.empty_like(x), memory.whole))
    for name, ours, plain in [("upload", up, plain_up), ("download", down, plain_down)]:
        row(name, f"{x.nbytes / ours / 1e9:.1f}", f"{x.nbytes / plain / 1e9:.1f}", bench.goal(name, plain / ours, 2))


def _file_to_file(
    bench: Bench, job: str, shape: tuple[int, ...], precision: str, peers: list[str], *options: str
) -> list[float]:
    """Seconds for clops and for each peer, once their outputs agree."""
    args, *work = JOBS[job]
    commands = [[*CLOPS, *args.split(), "x.npy", "-o", "y.npy", *bench.choice, *options]]
    commands += [[sys.executable, "-c", ONE_LINERS[peer].format(*work)] for peer in peers]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        np.save("x.npy", bench.tensors([shape], precision)[0])
        times = [min(seconds(lambda each=each: call(*each), 1) for _ in range(2)) for each in commands]
        assert np.array_equal(*(np.load(name, "r").view(np.uint32) for name in ("y.npy", "peer.npy")))
    return times


def files(bench: Bench) -> None:
    heading("File to file, in seconds", "job", "size", "clops", "NumPy", "CuPy", "PyTorch")
    for job, precision, size, shape in [
        ("scale", "fp32", "1 MiB", (1, 64, 64, 64)),
        ("scale", "fp32", "1 GiB", (16, 256, 256, 256)),
        ("scale", "fp16", "1 GiB", (32, 256, 256, 256)),
        ("transpose", "fp32", "1 GiB", (16, 256, 256, 256)),
    ]:
        ours, *peers = _file_to_file(bench, job, shape, precision, list(ONE_LINERS))
        rivals = peers[(job, precision) == ("scale", "fp32") :]
        row(
            f"{job} {precision}",
            size,
            bench.goal(f"file to file {job} {precision} {size}", ours, most=min(rivals)),
            *peers,
        )


def cpu(bench: Bench) -> None:
    heading(
        "256 MiB with `--mem buffer`",
        "operator",
        "precision",
        "of copy",
        "times NumPy",
        "file to file, s",
        "NumPy's, s",
    )
    for precision, batch in [("fp32", 4), ("fp16", 8)]:
        for op, side, peer in [
            (clops.Scale(scale=2, bias=1), 256, lambda x: x * 2 + 1),
            (clops.Expand(times=(1, 1, 2, 2)), 128, lambda x: np.tile(x, (1, 1, 2, 2))),
            (clops.Transpose(), 256, lambda x: x.transpose(0, 3, 1, 2).copy()),
        ]:
            (x,), name = bench.tensors([(batch, 256, side, side)], precision), f"{op.name} {precision}"
            result = bench.run(op, [x], mem="buffer", repeat=7)
            assert np.array_equal(result.array.view(np.uint32), peer(x).view(np.uint32))
            share = bench.goal(name, bench.share(result), 0.7 * (op.name == "scale"))
            ratio = bench.goal(f"{name} over NumPy", seconds(lambda x=x, peer=peer: peer(x)) * 1e3 / ms(result), 1)
            whole = ["", ""]
            if op.name in JOBS:
                ours, theirs = _file_to_file(bench, op.name, x.shape, precision, ["NumPy"], "--mem", "buffer")
                whole = [
                    bench.goal(f"file to file {name}", ours, most=theirs * (2 if precision == "fp32" else 1)),
                    theirs,
                ]
            row(op.name, precision, share, ratio, *whole)


KERNEL = """__kernel void work(__global const float4 *x, __global float4 *y) {
  float4 v = x[get_global_id(0)];
  for (int i = 0; i < ROUNDS; i++) v = v * 0.999f + 0.5f;
  y[get_global_id(0)] = v;
}"""


def gate(bench: Bench) -> None:
    heading(
        "`--baseline` with `--max-slowdown 1.2`, in 20 processes each", "unchanged: passes", "twice the work: fails"
    )
    size, rounds = (1 << 18, 128) if bench.device.type == "cpu" else (1 << 22, 1024)
    command = [
        *CLOPS,
        "run",
        "k.cl",
        "--in",
        f"random:{size}",
        "--out",
        "y",
        "--global",
        "x.size/4",
        "--json",
        *bench.choice,
    ]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("k.cl").write_text(KERNEL)
        Path("base.json").write_text(call(*command, "-D", f"ROUNDS={rounds}", "--repeat", 30))

        def passes(work: int) -> bool:
            done = subprocess.run([*command, "-D", f"ROUNDS={work}", "--baseline", "base.json"], capture_output=True)
            return json.loads(done.stdout)["checks"][0]["ok"]

        counts = sum(passes(rounds) for _ in range(20)), sum(not passes(2 * rounds) for _ in range(20))
    row(*(bench.goal("the gate", count, 20).replace(".00", "") for count in counts))
