"""ONNX's own cases for each operator."""

import re
import sys
import warnings
from types import ModuleType

import numpy as np
import onnx
import pytest
from helpers import ROOT, full
from onnx.backend.test.case.node import collect_testcases

import clgpu_ops as clops

OPERATORS = {
    **{name: getattr(clops, name) for name in clops.__all__ if onnx.defs.has(name)},
    **{f"Reduce{mode}": clops.Reduce for mode in ("Sum", "Mean", "Max", "Min")},
    "AveragePool": clops.AvgPool,
    "GlobalAveragePool": clops.GlobalAvgPool,
    "BatchNormalization": clops.BatchNorm,
    "Conv": clops.Conv2d,
    "ConvTranspose": clops.ConvTranspose2d,
    "Tile": clops.Expand,
}
# The inputs after the first that clops takes as options.
OPTIONS = {
    "Clip": ["min", "max"],
    "Expand": ["to"],
    "Tile": ["times"],
    "Pad": ["pads", "constant_value", "axes"],
    "Reshape": ["to"],
    "Resize": ["roi", "scales", "sizes"],
    "Slice": ["starts", "ends", "axes", "steps"],
    "Split": ["split"],
    **{f"Reduce{mode}": ["axes"] for mode in ("Sum", "Mean", "Max", "Min")},
}
# The cases that need an absent feature, by a part of their names, and what the refusal must say.
REFUSALS = {
    "pool_3d|convtranspose_3d": "3-D windows are not supported",
    "cubic|antialias": "cubic and antialiased resizing are not supported",
    "with_argmax": "indices of the maxima are not supported",
    "training_mode": "training mode is not supported",
}


def collect():
    # ONNX computes a module's cases as it imports it. LpPool's take seconds, and clops has no such operator.
    unwanted = "onnx.backend.test.case.node.lppool"
    sys.modules.setdefault(unwanted, ModuleType(unwanted))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return [
        case
        for case in cases
        if len(case.model.graph.node) == 1
        and case.model.graph.node[0].op_type in OPERATORS
        and getattr(case.data_sets[0][0][0], "dtype", None) in (np.float16, np.float32, np.float64)
    ]


CASES = collect()


def translate(case):
    """The operator and its tensors."""
    node, values = case.model.graph.node[0], iter(case.data_sets[0][0])
    kind, inputs = node.op_type, [next(values) if name else None for name in node.input]
    options = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    options = {key: value.decode() if isinstance(value, bytes) else value for key, value in options.items()}
    if kind in OPTIONS:
        given = zip(OPTIONS[kind], inputs[1:], strict=False)
        options |= {name: value.tolist() for name, value in given if value is not None}
        inputs = inputs[:1]
    if kind.startswith("Reduce"):
        axes = options.get("axes") or ([] if options.pop("noop_with_empty_axes", 0) else None)
        options = {"mode": kind[6:].lower(), "axes": axes, "keepdims": options.get("keepdims", 1)}
    if kind == "Split" and "split" not in options:
        options["num_outputs"] = len(node.output)
    if kind == "MaxPool" and len(node.output) == 2:
        options["return_indices"] = True
        options.pop("storage_order", None)  # It says how those are counted.
    if kind == "Expand":
        options["to"] = np.broadcast_shapes(inputs[0].shape, options["to"])
    if kind == "Transpose":
        options.setdefault("perm", range(inputs[0].ndim)[::-1])
    if options.get("mode") == "cubic" or options.get("antialias"):
        options = {key: value for key, value in options.items() if key not in ("cubic_coeff_a", "exclude_outside")}
    return OPERATORS[kind], options, inputs


def refusal(case):
    return next((words for names, words in REFUSALS.items() if re.search(names, case.name)), None)


# The quick set has each operator's first case, and the refusals, which compile nothing.
FIRST = {case.model.graph.node[0].op_type: case.name for case in reversed(CASES)}.values()


@pytest.mark.parametrize(
    "case",
    [case if case.name in FIRST or refusal(case) else full(case) for case in CASES],
    ids=lambda case: case.name.removeprefix("test_"),
)
def test_case(runner, case):
    kind, options, inputs = translate(case)
    if refusal(case):
        with pytest.raises(clops.InputError, match=refusal(case)):
            runner.run(kind(**options), *inputs)
        return
    result = runner.run(kind(**options), *inputs, order="nchw", verify=True)
    for actual, wanted in zip(result.arrays, case.data_sets[0][1], strict=True):
        assert actual.shape == wanted.shape
        np.testing.assert_allclose(actual, wanted, case.rtol, max(case.atol, 1e-6))
    assert result.report.ok, result.report.checks


def test_the_manual_gives_the_counts():
    version, passed, refused = re.search(
        r"onnx (\S+), (\d+) pass and (\d+) are refused", (ROOT / "docs/accuracy.md").read_text("utf-8")
    ).groups()
    absent = sum(refusal(case) is not None for case in CASES)
    assert len(CASES) > 250
    if onnx.__version__ == version:
        assert (len(CASES) - absent, absent) == (int(passed), int(refused))
