"""Asks the onnx library what its standard says of one node: its outputs' types, their values, or its definition."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper, shape_inference

from clgpu_ops.errors import InputError
from clgpu_ops.graph.network import Network, TensorInfo
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import Shape, show_shape

_MOST_PARAMETER_SIZE = 64  # No larger constant sets a shape.
_FIRST_OPSET_WITH_FUNCTIONS = 18  # Older operators got their definitions then.


class Unsupported(Exception):
    """A node that is valid, but that clops cannot run. The message says which feature, and is empty for its type."""


class Inferred(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape | None


def schema_of(node: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema:
    try:
        return onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        raise Unsupported("") from None


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {name: each.decode(errors="replace") if isinstance(each, bytes) else each for name, each in values.items()}


def _type_proto(info: TensorInfo) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(info.dtype), info.shape)


def infer(node: onnx.NodeProto, opset: int, network: Network) -> dict[str, Inferred]:
    """Each output that is a tensor. It also checks the node, and raises `InputError` if that is not valid."""
    # onnx has withdrawn the first version of this one, which files still have.
    if node.op_type == "GroupNormalization" and opset < 21 and len(node.input) == 3 and all(node.input):
        shape, dtype = network.tensors[node.input[0]]
        return dict.fromkeys(node.output, Inferred(dtype, shape))
    small = [
        name
        for name in node.input
        if name in network.constants and network.constants[name].size <= _MOST_PARAMETER_SIZE
    ]
    values = {name: numpy_helper.from_array(network.constants[name]) for name in small}
    opsets = [helper.make_opsetid("", opset)]
    try:
        types = {name: _type_proto(network.tensors[name]) for name in node.input if name}
        found = shape_inference.infer_node_outputs(schema_of(node, opset), node, types, values, opset_imports=opsets)
    except (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
        raise invalid(node, network, error) from error
    tensors = {name: each.tensor_type for name, each in found.items() if each.tensor_type.elem_type}
    return {
        name: Inferred(helper.tensor_dtype_to_np_dtype(each.elem_type), _known_shape(each))
        for name, each in tensors.items()
    }


def _known_shape(tensor: onnx.TypeProto.Tensor) -> Shape | None:
    is_known = tensor.HasField("shape") and all(each.HasField("dim_value") for each in tensor.shape.dim)
    return tuple(each.dim_value for each in tensor.shape.dim) if is_known else None


def invalid(node: onnx.NodeProto, network: Network, error: object) -> InputError:
    given = [network.tensors[name] for name in node.input if name]
    inputs = ", ".join(f"{show_shape(shape)} {dtype}" for shape, dtype in given) or "none"
    return InputError(f"it is not valid for its inputs ({inputs}): {' '.join(str(error).split()).rstrip('.')}.")


def evaluate(node: onnx.NodeProto, opset: int, network: Network) -> dict[str, Array]:
    """The outputs of a node whose inputs are all constants."""
    if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
        return {node.output[0]: _constant(node, network)}
    if any(each.HasField("sparse_tensor") for each in node.attribute):
        raise Unsupported("sparse")
    if node.op_type == "Hardmax" and opset < 13:  # The evaluator knows only the later meaning.
        raise Unsupported("")
    if node.op_type == "Range":  # Exporters give it vectors of one value too, and runtimes take them.
        scalars = {name: network.constants[name].squeeze() for name in node.input if name}
        tensors = {name: TensorInfo(each.shape, each.dtype) for name, each in scalars.items()}
        network = Network([], [], tensors=tensors, constants=scalars)
    types = infer(node, opset, network)
    if node.op_type == "Identity":
        return {node.output[0]: network.constants[node.input[0]]}
    from onnx.reference import ReferenceEvaluator  # Importing it takes longer than many a model's whole run.

    names = list(filter(None, node.output))
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            inputs = {name: network.constants[name] for name in node.input if name}
            # Given a bare node, the evaluator would take the newest opset.
            graph = helper.make_graph([node], "", [], list(map(helper.make_empty_tensor_value_info, names)))
            results = ReferenceEvaluator(graph, opsets={"": opset}).run(names, inputs)
    except NotImplementedError as error:
        raise Unsupported("") from error
    except MemoryError:
        raise
    except Exception as error:  # NumPy's, of any class.
        raise invalid(node, network, error) from error
    if not all(isinstance(each, np.ndarray | np.generic) for each in results):
        raise Unsupported("it gives a sequence or an optional")
    pairs = zip(names, results, strict=True)
    return {name: np.asarray(result, types[name].dtype if name in types else None) for name, result in pairs}


def _constant(node: onnx.NodeProto, network: Network) -> Array:
    try:
        return numpy_helper.to_array(node.attribute[0].t)
    except (ValueError, TypeError, KeyError) as error:
        raise invalid(node, network, error) from error


def definition(node: onnx.NodeProto, opset: int, tensors: Mapping[str, TensorInfo]) -> tuple[list[onnx.NodeProto], int]:
    """The simpler nodes by which the standard defines this one, and their opset."""
    opset = max(opset, _FIRST_OPSET_WITH_FUNCTIONS)
    inputs = [helper.make_value_info(name, _type_proto(tensors[name])) for name in dict.fromkeys(node.input) if name]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    model = helper.make_model(
        helper.make_graph([node], "", inputs, outputs), opset_imports=[helper.make_opsetid("", opset)]
    )
    try:
        nodes = inliner.inline_selected_functions(model, [("", node.op_type)], inline_schema_functions=True).graph.node
    except (ValueError, RuntimeError) as error:
        raise Unsupported("the standard does not define it for these inputs") from error
    if any(each.op_type == node.op_type for each in nodes):
        raise Unsupported("the standard does not define it for these inputs")
    return list(nodes), opset


def single_node_model(node: onnx.NodeProto, opset: int, network: Network, outputs: list[str]) -> bytes:
    """A file with just this node. The constants among its inputs become its weights."""
    fixed = network.constants
    names = [name for name in dict.fromkeys(node.input) if name]
    weights = [numpy_helper.from_array(fixed[name], name) for name in names if name in fixed]
    inputs, results = (
        [helper.make_value_info(name, _type_proto(network.tensors[name])) for name in each if name not in fixed]
        for each in (names, outputs)
    )
    graph = helper.make_graph([node], "layer", inputs, results, weights)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    return bytes(model.SerializeToString())
