"""Whole models: accuracy against ONNX Runtime, speed against tinygrad and PyTorch, start-up, and planning."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from measuring import CLOPS, Bench, call, heading, row, seconds
from networks import CNNS, NAMES, calibrated, export, file_of, inputs_for

_LATENCY_TARGETS = {"MobileNetV2": 1.5, "ResNet-18": 2.4}


def accuracy(bench: Bench) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    heading(
        "Against ONNX Runtime", "model", "layers", "launches", "device ms", "error, in millionths", "input's effect"
    )
    for name in NAMES:
        path, inputs = file_of(name, bench.models), inputs_for(name)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        names = [each.name for each in session.get_inputs()]
        theirs, other = (session.run(None, dict(zip(names, x, strict=True)))[0] for x in (inputs, inputs_for(name, 1)))
        model = bench.runner.load(path, no_tuned=True)
        result = model.run(*inputs, repeat=None if bench.device.type == "cpu" else 10)
        assert np.array_equal(model(*inputs).array, result.array)
        # The second figure shows that the activations have not vanished.
        error, effect = (np.abs(each - theirs).max() / np.abs(theirs).max() for each in (result.array, other))
        report = result.report
        row(
            name,
            len(report.layers),
            len(report.launches),
            report.timings_ms["kernel"],
            bench.goal(name, 1e6 * error, most=1000),
            bench.goal(f"{name}'s input", effect, 0.01),
        )


def latency(bench: Bench) -> None:
    heading("A loaded model, host array to host array, in fp32", "model", "ms", "tinygrad", "times as fast")
    for name, target in _LATENCY_TARGETS.items():
        path, (x,) = file_of(name, bench.models), inputs_for(name)
        model = bench.runner.load(path, no_tuned=True)
        seconds(partial(model, x), 200)
        ours = 1e3 * seconds(partial(model, x), 500)
        with tempfile.TemporaryDirectory() as folder:
            np.save(f"{folder}/x.npy", x)
            script = Path(__file__).with_name("tinygrad_peer.py")
            device, theirs = call(sys.executable, script, path, f"{folder}/x.npy", f"{folder}/y.npy").splitlines()[-2:]
            expected = np.load(f"{folder}/y.npy")
        if device != bench.device.name:
            sys.exit(f"tinygrad is on {device}. Point OCL_ICD_VENDORS at a folder with only this device's driver.")
        np.testing.assert_allclose(model(x).array, expected, atol=1e-3 * np.abs(expected).max())
        row(
            name,
            bench.goal(name, ours, most=target),
            float(theirs),
            bench.goal(f"{name} over tinygrad", float(theirs) / ours, 3),
        )


def batches(bench: Bench) -> None:
    heading("CNNs at batch 32", "model", "launches", "device ms", "PyTorch", "times as fast")
    torch, x = bench.torch, np.random.default_rng(0).standard_normal((32, 3, 224, 224), np.float32)
    for name in CNNS:
        network = _with_norms_folded(calibrated(name), torch)
        with tempfile.TemporaryDirectory() as folder:
            export(network, [x[:1]], path := Path(folder, "net.onnx"), input_names=["x"], dynamic_axes={"x": [0]})
            result = bench.runner.load(path, no_tuned=True).run(x, repeat=10)
        with torch.no_grad():
            call = partial(network.cuda(), torch.from_numpy(x).cuda())
            expected, theirs = call().cpu().numpy(), bench.graph_ms(call)
        assert np.abs(result.array - expected).max() <= 1e-3 * np.abs(expected).max()
        ours = result.report.timings_ms["kernel"]
        row(name, len(result.report.launches), ours, theirs, bench.goal(f"{name} at batch 32", theirs / ours, 1.1))


def _with_norms_folded(network: Any, torch: Any) -> Any:
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, torch.nn.Conv2d) and isinstance(norm, torch.nn.BatchNorm2d):
                setattr(parent, conv_name, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, torch.nn.Identity())
    assert not any(isinstance(each, torch.nn.BatchNorm2d) for each in network.modules())
    return network


def model_start(bench: Bench) -> None:
    heading("MobileNetV2 from file to result", "cache", "seconds")
    path = file_of("MobileNetV2", bench.models)
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", inputs_for("MobileNetV2")[0])
        command = [*CLOPS, "model", path, f"{folder}/x.npy", "--quiet", *bench.choice]

        def run(cache: str) -> None:
            subprocess.run(command, env={**os.environ, "CLOPS_CACHE_DIR": cache}, check=True)

        row("empty", bench.goal("an empty cache", seconds(lambda: run(tempfile.mkdtemp(dir=folder))), most=20))
        run(folder)
        row("full", bench.goal("a full cache", seconds(lambda: run(folder)), most=3))


def _deep_model(path: str, count: int) -> None:
    """Residual blocks of five nodes, each with weights of its own."""
    import onnx
    from onnx import helper, numpy_helper

    nodes, weights, last = [], [], "x"
    for block in range(count // 5):
        w, v, conv, norm, relu, pool, out = (
            f"{part}{block}" for part in ("w", "v", "conv", "norm", "relu", "pool", "sum")
        )
        weights += (
            numpy_helper.from_array(np.full((4, 4, 1, 1), 1e-4, np.float32), w),
            numpy_helper.from_array(np.ones(4, np.float32), v),
        )
        nodes += [
            helper.make_node("Conv", [last, w], [conv]),
            helper.make_node("BatchNormalization", [conv, v, v, v, v], [norm]),
            helper.make_node("Relu", [norm], [relu]),
            helper.make_node("MaxPool", [relu], [pool], kernel_shape=(3, 3), pads=(1, 1, 1, 1)),
            helper.make_node("Add", [pool, last], [last := out]),
        ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, 4, 8, 8)) for name in ("x", last))
    onnx.save(helper.make_model(helper.make_graph(nodes, "deep", [x], [y], weights)), path)


def _load_and_call(bench: Bench, path: str) -> None:
    bench.runner.load(path, no_tuned=True)(np.ones((1, 4, 8, 8), np.float32))


def planning(bench: Bench) -> None:
    heading(
        "Loading a deep model, with its first call",
        "nodes",
        "seconds",
        "MiB",
        "time per node, against 500",
        "memory per node",
    )
    per_node = {}
    with tempfile.TemporaryDirectory() as folder:
        for count in (500, 5000):
            _deep_model(path := f"{folder}/{count}.onnx", count)
            load = partial(_load_and_call, bench, path)
            load()
            elapsed = seconds(load)
            tracemalloc.start()
            load()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            per_node[count] = np.array([elapsed, peak]) / count
            growth = (
                bench.goal(f"{what} of planning", each, most=1.5)
                for what, each in zip(("time", "memory"), per_node[count] / per_node[500], strict=True)
            )
            row(count, elapsed, peak / 2**20, *growth)
