"""The tensors and options that reproduce one layer of a run."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from clgpu_ops.api.models.prepared import Prepared
from clgpu_ops.api.models.walk import LayerRun
from clgpu_ops.engine.accuracy import operator_tolerance
from clgpu_ops.graph.onnx_import.standard import single_node_model
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import DTYPES


class Extract(NamedTuple):
    inputs: list[Array]  # As the layer had them.
    goldens: list[Array]  # The reference's outputs on those.
    options: dict[str, Any]
    model: bytes | None = None


def as_operator(model: Prepared, run: LayerRun) -> Extract:
    """For a layer of one call. The golden is what `verify` holds it to, but that an overflow misses it."""
    (op, names, _, order), network = run.original.calls[0], model.network
    inputs = [run.tensors[name] for name in names]
    inputs = [each if each.dtype.kind == "f" else each.astype(np.float32) for each in inputs]
    with np.errstate(all="ignore"):
        stored = {
            name: _as_stored(array, DTYPES[run.precision]) if network.tensors[name].dtype.kind == "f" else array
            for name, array in zip(names, inputs, strict=True)
        }
        wide = [stored[name].astype(np.float32 if op.exact else np.float64) for name in names]
        goldens = [np.asarray(each, np.float32) for each in op.reference(wide, order or "nchw")]
    tolerance = operator_tolerance(op, wide, replace(model.default, dtype=DTYPES[run.precision]), built_in=False)
    rounding = {"rtol": 1e-3, "atol": 6e-8} if run.precision == "fp16" else {"ulp": 0}
    allowed = rounding if op.exact else {"rtol": tolerance.rtol, "atol": float(f"{1.01 * tolerance.atol:.3g}")}
    order = order or model.orders.get(names[0], "nchw")
    return Extract(inputs, goldens, {"order": order, "precision": run.precision, **allowed})


def _as_stored(array: Array, dtype: str) -> Array:
    """Rounded as on the device. A value that would become infinite stays."""
    rounded = array.astype(dtype)
    return np.where(np.isinf(rounded), array, rounded)


def as_small_model(model: Prepared, run: LayerRun) -> Extract:
    layer, network = run.original, model.network
    names = [name for name in dict.fromkeys(layer.inputs) if name and name not in network.constants]
    inputs = [network.as_declared(name, run.tensors[name]) for name in names]
    goldens = [network.as_declared(name, each) for name, each in layer.reference(run.tensors).items()]
    file = single_node_model(layer.source, model.file.opset, network, list(layer.outputs))
    return Extract(inputs, goldens, {"precision": run.precision, "verify": True}, file)
