"""Notices NaN and infinities that a job made from finite inputs."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from clgpu_ops.graph.graph import Graph, Value
from clgpu_ops.plan.memory import Resident, on_host
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import numeric
from clgpu_ops.tensors.shapes import plural, show_ints


def not_finite(graph: Graph, inputs: Iterable[Array | Resident], arrays: Mapping[Value, Array]) -> Iterator[str]:
    """A message for each output among `arrays` that has such values. `inputs` are as the device got them."""
    outputs = [value for value in graph.outputs if value in arrays and not _is_finite(arrays[value])]
    if not outputs or not all(np.isfinite(numeric(on_host(data))).all() for data in inputs):
        return
    for value in outputs:
        array = arrays[value]
        name = value.name or ("the output" if len(graph.outputs) == 1 else f"output {graph.outputs.index(value) + 1}")
        counts = {"NaN": int(np.isnan(array).sum()), "infinite": int(np.isinf(array).sum())}
        found = " and ".join(plural(count, f"{kind} value") for kind, count in counts.items() if count)
        first = [int(each) for each in np.unravel_index(np.isfinite(array).argmin(), array.shape)]
        yield f"{name} has {found}, though every input is finite; the first is [{show_ints(first)}]."


def _is_finite(array: Array) -> bool:
    """Read as integers, NaN and the infinities are the largest values of each sign. That is quick for halves too."""
    if array.dtype.kind != "f" or not array.size:
        return True
    signed, unsigned = f"i{array.itemsize}", f"u{array.itemsize}"
    positive, negative = np.array(np.inf, array.dtype).view(signed), np.array(-np.inf, array.dtype).view(unsigned)
    return bool(array.view(signed).max() < positive and array.view(unsigned).max() < negative)
