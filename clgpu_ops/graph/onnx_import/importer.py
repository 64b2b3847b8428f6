"""Turns a model's nodes into layers, one after another. A node that needs only constants and shapes is folded."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from math import prod

import numpy as np
import onnx

from clgpu_ops.errors import InputError, NotSupported, naming
from clgpu_ops.graph.network import Bound, Call, Layer, Network, TensorInfo, needed_layers
from clgpu_ops.graph.onnx_import import standard
from clgpu_ops.graph.onnx_import.branches import branch_of
from clgpu_ops.graph.onnx_import.file import ONNX_DOMAINS, ModelFile, is_ordinary, names_read, subgraphs
from clgpu_ops.graph.onnx_import.node import TRANSLATORS, OnnxNode, Operand
from clgpu_ops.graph.onnx_import.standard import Inferred, Unsupported
from clgpu_ops.ops.indexing import Gather
from clgpu_ops.ops.reshaping import Reshape
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import Shape

for _module in ("elementwise", "movement", "products", "reductions", "windows"):
    import_module(f"{__package__}.{_module}")  # Each declares its translators.

# The types that run as the simpler nodes by which the standard defines them.
BY_DEFINITION = (
    "Attention",
    "Celu",
    "Mish",
    "RMSNormalization",
    "RotaryEmbedding",
    "Selu",
    "Shrink",
    "Softsign",
    "ThresholdedRelu",
)
# Those that need no kernel, with a note for the manual.
FOLDED = {"Shape": "", "Size": "", "If": "the condition must follow from constants and shapes"}
# Types that models use on shapes, where they fold. They are not blamed for a shape that is unknown.
_SHAPE_ARITHMETIC = ("ConstantOfShape", "Mod", "Range", "ReduceProd")
# Types whose references keep every bit of an integer.
_ONLY_MOVE = ("Slice", "Split", "Squeeze", "Unsqueeze")
_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


def import_network(file: ModelFile, shapes: Mapping[str, Shape], given: Mapping[str, Array]) -> Network:
    """The network for inputs of those shapes. `given` has their values, which are read only if they set an option."""
    return _Importer(file, shapes, given).network


class _Importer:
    def __init__(self, file: ModelFile, shapes: Mapping[str, Shape], given: Mapping[str, Array]) -> None:
        self.network = network = Network(list(file.inputs), file.outputs)
        self._given, self._opset, self._names = given, file.opset, set[str]()
        self._read, self._taken = set(file.outputs), {*file.inputs, *file.weights}  # Names of tensors.
        self._add_constants(file.weights)
        for name, declared in file.inputs.items():
            network.add_computed(name, TensorInfo(shapes[name], declared.dtype))
        self._add_nodes(file.nodes)
        network.layers = needed_layers(network.layers, network.outputs, whole=self._names)
        used = {*network.outputs, *(name for layer in network.layers for name in (*layer.inputs, *layer.reads))}
        network.constants = {name: array for name, array in network.constants.items() if name in used}
        for name in network.outputs:
            if name in network.constants and not is_ordinary(dtype := network.tensors[name].dtype):
                raise InputError(f"the output {name} is {dtype}, which is not supported.")

    def _add_nodes(self, nodes: Sequence[onnx.NodeProto]) -> None:
        self._read.update(name for node in nodes for name in names_read(node))
        self._taken.update(name for node in nodes for name in node.output)
        for index, node in enumerate(nodes):
            type = node.op_type if node.domain in ONNX_DOMAINS else f"{node.domain}.{node.op_type}"
            name = self._unique(node.name or f"{node.op_type}_{index}")
            outputs = tuple(each for each in node.output if each in self._read)
            layer = Layer(
                name, type, (*node.input, *set(names_read(node)).difference(node.input)), outputs, source=node
            )
            if type == "If" and (condition := self.network.constants.get("".join(node.input))) is not None:
                inner, weights = branch_of(node, bool(condition.any()), self._taken)
                self._add_constants(weights)
                self._add_nodes(inner)
                continue
            try:
                with naming(f"node {name} ({type})"):
                    calls = self._convert(node, self._opset)
                    layer = replace(layer, calls=tuple(calls or ()), attributes=standard.attributes_of(node))
                if calls == []:
                    continue
            except Unsupported as error:
                layer = replace(layer, problem=str(error))
            self.network.layers.append(
                replace(layer, outputs=tuple(o for o in outputs if o not in self.network.constants))
            )

    def _unique(self, name: str) -> str:
        name = str(name)  # Protobuf gives bytes for a name that is not UTF-8.
        if name in self._names:
            name = f"{name}_{len(self._names)}"
        self._names.add(name)
        return name

    def _convert(self, node: onnx.NodeProto, opset: int) -> list[Call] | None:
        """The calls for a node: none if it is folded, and None if it follows one that is not supported."""
        network, type = self.network, node.op_type
        if node.domain not in ONNX_DOMAINS or type in _RANDOM or subgraphs(node):
            raise Unsupported("its condition depends on the model's input" * (type == "If"))
        names = list(filter(None, node.input))
        if not all(name in network.tensors for name in names):
            # Whether this one could run cannot be told without its shapes, unless it never can.
            if type in TRANSLATORS or type in BY_DEFINITION or type in FOLDED or type in _SHAPE_ARITHMETIC:
                return None
            raise Unsupported("")
        if (constants := self._folded(node, opset, names)) is not None:
            self._add_constants(constants)
            return []
        inferred = standard.infer(node, opset, network)
        try:
            return self._translated(node, opset, inferred)
        except Unsupported:
            for name, (dtype, shape) in inferred.items():  # So that the later nodes can still be judged.
                if shape is not None and name not in network.tensors:
                    network.tensors[name] = TensorInfo(shape, dtype)
            raise

    def _folded(self, node: onnx.NodeProto, opset: int, names: list[str]) -> dict[str, Array] | None:
        network = self.network
        if node.op_type in ("Shape", "Size"):
            standard.infer(node, opset, network)
            shape, span = network.tensors[names[0]].shape, standard.attributes_of(node)
            sizes = shape[span.get("start") : span.get("end")] if node.op_type == "Shape" else prod(shape)
            return {node.output[0]: np.array(sizes, np.int64)}
        if node.op_type == "CastLike" and names and names[0] in network.constants:  # It needs only the other's type.
            dtype = standard.infer(node, opset, network)[node.output[0]].dtype
            with np.errstate(all="ignore"):
                return {node.output[0]: network.constants[names[0]].astype(dtype)}
        if not all(name in network.constants for name in names):
            return None
        return self._by_own_reference(node, opset, names) or standard.evaluate(node, opset, network)

    def _by_own_reference(self, node: onnx.NodeProto, opset: int, names: list[str]) -> dict[str, Array]:
        """Folds a node as it would run, if it can. onnx's evaluator is wrong for several, in older opsets above all."""
        network = self.network
        on_floats = bool(names) and network.tensors[names[0]].dtype.kind == "f"
        if node.op_type not in TRANSLATORS or not (on_floats or node.op_type in _ONLY_MOVE):
            return {}
        inferred = standard.infer(node, opset, network)
        try:
            calls = tuple(self._translated(node, opset, inferred))
        except Unsupported:
            return {}
        outputs = tuple(name for call in calls for name in call.outputs if name in node.output)
        dtype = None if all(call.op.exact for call in calls) else "float64"
        results = Layer("", "", (), outputs, calls).reference(network.constants, dtype=dtype)
        with np.errstate(all="ignore"):
            return {name: each.astype(inferred[name].dtype, copy=False) for name, each in results.items()}

    def _translated(self, proto: onnx.NodeProto, opset: int, inferred: Mapping[str, Inferred]) -> list[Call]:
        network = self.network
        if proto.op_type not in TRANSLATORS and proto.op_type not in BY_DEFINITION:
            raise Unsupported("")
        if not proto.output or proto.output[0] not in inferred:
            raise Unsupported("it gives no tensor")
        dtypes = [network.tensors[name].dtype for name in proto.input if name] + [
            each.dtype for each in inferred.values()
        ]
        if odd := [dtype for dtype in dtypes if not is_ordinary(dtype)]:
            raise Unsupported(f"on {'strings' if odd[0].kind == 'O' else odd[0]}")
        if proto.op_type in BY_DEFINITION:
            return self._expanded(proto, opset)
        translator, node = (
            TRANSLATORS[proto.op_type],
            OnnxNode(proto, opset, network, inferred, self._given, self._read),
        )
        if node.result.is_integer and not translator.on_integers:
            raise Unsupported("on integers")
        try:
            results = translator.translate(node)
            calls = self._with_outputs(node, [results] if isinstance(results, str) else results, inferred)
        except NotSupported as error:  # An operator's advice, after the first sentence, is for its command.
            raise Unsupported(str(error).split(". ")[0].split("; ")[0]) from error
        except InputError as error:
            raise standard.invalid(proto, network, str(error).split(". ")[0]) from error
        if node.unread_attributes:
            raise Unsupported(f"with the attribute {next(iter(node.unread_attributes))}")
        for call in calls:
            if isinstance(call.op, Gather) and call.inputs[1] not in network.constants:
                length = network.tensors[call.inputs[0]].shape[call.op.axis]
                network.add_bound(call.inputs[1], Bound(-length, length - 1, "the Gather that reads it takes only"))
        return calls

    def _expanded(self, proto: onnx.NodeProto, opset: int) -> list[Call]:
        nodes, opset = standard.definition(proto, opset, self.network.tensors)
        outer, calls = {"", *proto.input, *proto.output}, list[Call]()
        for node in nodes:
            for names in (node.input, node.output):
                names[:] = [name if name in outer else f"{proto.output[0]}\0{name}" for name in names]
            self._read.update(node.input)
        for node in nodes:
            calls += self._convert(node, opset) or []
        return calls

    def _with_outputs(self, node: OnnxNode, results: Sequence[Operand], inferred: Mapping[str, Inferred]) -> list[Call]:
        """The node's calls, with the model's names for the tensors that are its `results`."""
        renamed = dict[str, str]()
        if any(map(node.gives, range(len(results), len(node.outputs)))):
            raise Unsupported(f"with more than {len(results)} of its outputs")
        for name, result in zip(node.outputs, results, strict=False):
            if name and not isinstance(result, str):
                self._add_constants({name: np.asarray(result, inferred[name].dtype)})
            elif name and isinstance(result, str):
                if result in renamed or not any(result in call.outputs for call in node.calls):
                    result = node.call(Reshape(to=node.shape_of(result), allowzero=True), result)
                renamed[result] = name
                self.network.add_computed(name, TensorInfo(node.shape_of(result), inferred[name].dtype))
        return [
            call._replace(
                inputs=tuple(renamed.get(name, name) for name in call.inputs),
                outputs=tuple(renamed.get(name, name) for name in call.outputs),
            )
            for call in node.calls
        ]

    def _add_constants(self, arrays: Mapping[str, Array]) -> None:
        self.network.constants.update(arrays)
        self.network.tensors.update({name: TensorInfo(each.shape, each.dtype) for name, each in arrays.items()})
