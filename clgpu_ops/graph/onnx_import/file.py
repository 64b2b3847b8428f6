"""`ModelFile`: an ONNX file's nodes and weights, before the sizes of its inputs are known."""

import heapq
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import external_data_helper, helper, inliner, numpy_helper

from clgpu_ops.errors import ClopsError, InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.output import is_special
from clgpu_ops.tensors.shapes import Shape

ONNX_DOMAINS = ("", "ai.onnx")


class DeclaredInput(NamedTuple):
    dtype: np.dtype[Any]
    sizes: tuple[int | str, ...] | None  # A dynamic size is its name, or "?". None if even the rank is open.

    @property
    def fixed_shape(self) -> Shape | None:
        known = tuple(size for size in self.sizes or () if isinstance(size, int))
        return known if known == self.sizes else None

    def takes(self, shape: Shape) -> bool:
        if self.sizes is None:
            return True
        pairs = zip(self.sizes, shape, strict=False)
        return len(shape) == len(self.sizes) and all(isinstance(own, str) or own == size for own, size in pairs)


@dataclass(frozen=True)
class ModelFile:
    path: str
    opset: int
    inputs: dict[str, DeclaredInput]
    outputs: list[str]
    nodes: list[onnx.NodeProto]  # Those that the outputs depend on, in an order in which they can run.
    weights: dict[str, Array]
    external_files: list[str]


def read_model(path: str) -> ModelFile:
    try:
        require_host_memory(0 if is_special(path) else 3 * os.path.getsize(path), path)
        return _read(onnx.load(path, "protobuf", load_external_data=False), path)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror or error}.") from error
    except (ClopsError, MemoryError):
        raise
    except Exception as error:  # Which class it is depends on protobuf's back end, and on the damage.
        raise damaged(path, error) from error


def damaged(path: str, cause: object) -> InputError:
    detail = " ".join(str(cause).split()).rstrip(".")
    return InputError(
        f"{path} is truncated or damaged, or is not an ONNX model ({detail}). Export or download it again."
    )


def _read(model: onnx.ModelProto, path: str) -> ModelFile:
    opsets = [each.version for each in model.opset_import if each.domain in ONNX_DOMAINS]
    if not model.graph.output or not model.opset_import:
        raise damaged(path, "it has no outputs" if model.opset_import else "it has no graph, or no opset")
    opset, newest = max(opsets, default=1), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise InputError(f"{path} has opset {opset}, and onnx {onnx.__version__} knows up to {newest}. Upgrade onnx.")
    external_files = _load_external_data(model, path)
    graph = (_with_functions_inlined(model) if model.functions else model).graph
    # Protobuf gives bytes for a name that is not UTF-8.
    if odd := [name for name in _names_in(graph) if isinstance(name, bytes) or "\0" in name]:
        raise damaged(path, f"the name {odd[0]!r} is not text")
    weights = weights_of(graph)
    inputs = {each.name: _declared(each, path) for each in graph.input if each.name not in weights}
    outputs = [each.name for each in graph.output]
    nodes = _in_running_order(graph.node, {*inputs, *weights}, outputs, path)
    # Copies, so that the parsed file and its bytes of every weight can go.
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    return ModelFile(path, opset, inputs, outputs, nodes, weights, external_files)


def _with_functions_inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnx's inliner overlooks the default of a function's attribute, so each call is given those first."""
    defaults = {(each.domain, each.name, each.overload): each.attribute_proto for each in model.functions}
    waiting = [*model.graph.node, *(node for each in model.functions for node in each.node)]
    while waiting:
        node = waiting.pop()
        given = {each.name for each in node.attribute}
        waiting += [inner for graph in subgraphs(node) for inner in graph.node]
        own = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(each for each in own if each.name not in given)
    return inliner.inline_local_functions(model)


def _names_in(graph: onnx.GraphProto) -> Iterator[str | bytes]:
    """Those of tensors, types and attributes."""
    yield from (each.name for each in (*graph.input, *graph.output, *graph.initializer))
    for node in graph.node:
        yield from (node.op_type, node.domain, *node.input, *node.output, *(each.name for each in node.attribute))
        for inner in subgraphs(node):
            yield from _names_in(inner)


def _load_external_data(model: onnx.ModelProto, path: str) -> list[str]:
    """Returns the paths of the files that hold it."""
    folder = os.path.dirname(path)
    external = filter(external_data_helper.uses_external_data, model.graph.initializer)
    locations = (entry.value for tensor in external for entry in tensor.external_data if entry.key == "location")
    files = [os.path.join(folder, location) for location in dict.fromkeys(locations)]
    if missing := [file for file in files if not os.path.exists(file)]:
        raise InputError(f"{path} keeps its weights in {missing[0]}, which is missing. Copy that file too.")
    require_host_memory(2 * sum(map(os.path.getsize, files)), path)
    try:
        onnx.load_external_data_for_model(model, folder)
    except (ValueError, onnx.checker.ValidationError) as error:
        detail = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"cannot read the external data of {path} ({detail}). Copy it beside the model.") from error
    return files


def weights_of(graph: onnx.GraphProto) -> dict[str, Array]:
    if graph.sparse_initializer:
        raise InputError("the model has sparse weights, which are not supported. Export it with dense ones.")
    return {each.name: numpy_helper.to_array(each) for each in graph.initializer}


def _declared(info: onnx.ValueInfoProto, path: str) -> DeclaredInput:
    tensor = info.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    if dtype is None or not is_ordinary(dtype):
        kind = dtype or (info.type.WhichOneof("value") or "untyped").removesuffix("_type")
        raise InputError(
            f"the input {info.name} of {path} is {kind}, which is not supported. Only tensors of numbers are."
        )
    sizes = (
        each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else each.dim_param or "?"
        for each in tensor.shape.dim
    )
    return DeclaredInput(dtype, tuple(sizes) if tensor.HasField("shape") else None)


def is_ordinary(dtype: np.dtype[Any]) -> bool:
    """Whether it is one of NumPy's own floats, integers or booleans."""
    return dtype.kind in "fiub" and dtype.type.__module__ == "numpy"


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what its branches or body take from outside."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        inner_reads = [name for inner in graph.node for name in names_read(inner)]
        yield from (name for name in (*inner_reads, *(each.name for each in graph.output)) if name not in own)


def _in_running_order(
    nodes: Sequence[onnx.NodeProto], given: Collection[str], outputs: Sequence[str], path: str
) -> list[onnx.NodeProto]:
    """The nodes that `outputs` need, as near to the file's order as can be. Graph editors leave files unsorted."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, index) != index or name in given:
                raise damaged(path, f"the tensor {name!r} is made twice")

    def sources(names: Iterable[str]) -> set[int]:
        made = {name for name in names if name not in given}
        if unknown := [name for name in made if name not in producers]:
            raise damaged(path, f"nothing makes the tensor {min(unknown)!r}")
        return {producers[name] for name in made}

    waits_for, readers, found = dict[int, set[int]](), defaultdict(list), list(sources(outputs))
    while found:
        if (index := found.pop()) not in waits_for:
            waits_for[index] = sources(names_read(nodes[index]))
            found += waits_for[index]
            for source in waits_for[index]:
                readers[source].append(index)
    ready, ordered = sorted(index for index, waited in waits_for.items() if not waited), []
    while ready:
        ordered.append(nodes[index := heapq.heappop(ready)])
        for reader in readers[index]:
            waits_for[reader].remove(index)
            if not waits_for[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(waits_for):
        raise damaged(path, "its nodes form a cycle")
    return ordered
