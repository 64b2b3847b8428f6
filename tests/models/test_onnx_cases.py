"""ONNX's own node cases, each saved as a model and run through the importer."""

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
from clgpu_ops.api.models.prepared import import_for, read_model, require_support
from clgpu_ops.graph.onnx_import.importer import BY_DEFINITION, FOLDED
from clgpu_ops.graph.onnx_import.node import TRANSLATORS

SUPPORTED = {*TRANSLATORS, *BY_DEFINITION, *FOLDED}
# The cases that need an absent feature, by a part of their names, and what the refusal must say.
REFUSALS = {
    "bfloat16|bf16|float[468]|int[24]|e8m0|string|sequence|_opt$|_seq$": r"Only tensors of numbers|\(on \w+\)",
    "constant_pad_negative_pads": "leaves nothing of axis 0",
    "empty_set_bool": "on an empty tensor",
    "pool_.*3d|conv.*_3d": "3-D windows are not supported",
    "cubic|antialias": "cubic and antialiased resizing are not supported",
    "with_argmax": "indices of the maxima are not supported",
    "training_mode|training_dropout(?!_zero)": "in training mode",
    "(div|pow|matmul|gemm|mean|l2)_.*int": "on integers",
    "cumsum": "on floats",
    "einsum": "a letter twice|on integers|with broadcasting",
    "test_if": "its condition depends on the model's input",
}


def collect():
    # ONNX computes a module's cases as it imports it. LpPool's take seconds, and clops has no such operator.
    unwanted = "onnx.backend.test.case.node.lppool"
    sys.modules.setdefault(unwanted, ModuleType(unwanted))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return [case for case in cases if len(case.model.graph.node) == 1 and type_of(case) in SUPPORTED]


def type_of(case):
    node = case.model.graph.node[0]
    return node.op_type if not node.domain else None


CASES = collect()
# The quick set has each operator's first case.
FIRST = {type_of(case): case.name for case in reversed(CASES)}.values()


def arrays(values):
    return [onnx.numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in values]


@pytest.mark.parametrize(
    "case", [case if case.name in FIRST else full(case) for case in CASES], ids=lambda case: case.name[5:]
)
def test_case(runner, folder, case):
    onnx.save(case.model, "case.onnx")
    inputs, outputs = map(arrays, case.data_sets[0])
    try:
        result = runner.load("case.onnx").run(*inputs, verify=True).check()
    except clops.InputError as error:
        if any(re.search(names, case.name, re.I) and re.search(words, str(error)) for names, words in REFUSALS.items()):
            return
        raise
    for actual, wanted in zip(result.arrays, outputs, strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        # A float16 case was itself computed in float16, and may be two steps from the nearest value.
        rtol = 2e-3 if wanted.dtype == np.float16 else case.rtol
        np.testing.assert_allclose(actual, wanted, rtol, max(case.atol, 1e-6))


def is_refused(case):
    onnx.save(case.model, "case.onnx")
    try:
        file = read_model("case.onnx")
        given = dict(zip(file.inputs, map(np.asarray, arrays(case.data_sets[0][0])), strict=True))
        require_support(file, import_for(file, {name: each.shape for name, each in given.items()}, given))
    except clops.InputError:
        return True
    return False


def test_the_manual_gives_the_counts(folder):
    version, passed, refused = re.search(
        r"onnx (\S+), (\d+) pass and (\d+) are refused", (ROOT / "docs/accuracy.md").read_text("utf-8")
    ).groups()
    absent = sum(map(is_refused, CASES))
    assert len(CASES) - absent > 700
    if onnx.__version__ == version:
        assert (len(CASES) - absent, absent) == (int(passed), int(refused))
