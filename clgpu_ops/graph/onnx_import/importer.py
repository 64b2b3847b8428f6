"""Turns a model's nodes into layers, one after another. A node that needs only constants and shapes is folded."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from math import prod

import numpy as np
import onnx

from clgpu_ops.errors import InputError, naming
from clgpu_ops.graph.network import Bound, Call, Layer, Network, TensorInfo, needed_layers
from clgpu_ops.graph.onnx_import import standard
from clgpu_ops.graph.onnx_import.file import ONNX_DOMAINS, ModelFile, is_ordinary, names_read, subgraphs, weights_of
from clgpu_ops.graph.onnx_import.node import TRANSLATORS, OnnxNode, Operand
from clgpu_ops.graph.onnx_import.standard import Inferred, Unsupported
from clgpu_ops.ops.indexing import EXACT_INTEGERS, Gather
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
_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


def import_network(file: ModelFile, shapes: Mapping[str, Shape], given: Mapping[str, Array]) -> Network:
    """The network for inputs of those shapes. `given` has their values, which are read only if they set an option."""
    return _Importer(file, shapes, given).network


class _Importer:
    def __init__(self, file: ModelFile, shapes: Mapping[str, Shape], given: Mapping[str, Array]) -> None:
        self.network = network = Network(list(file.inputs), file.outputs)
        self._given, self._opset, self._names = given, file.opset, set[str]()
        self._read = set(file.outputs)
        self._add_constants(file.weights)
        for name, declared in file.inputs.items():
            self._add_tensor(name, TensorInfo(shapes[name], declared.dtype))
        self._add_nodes(file.nodes)
        network.layers = needed_layers(network.layers, network.outputs, whole=self._names)
        used = {*network.outputs, *(name for layer in network.layers for name in (*layer.inputs, *layer.reads))}
        network.constants = {name: array for name, array in network.constants.items() if name in used}
        if odd := [name for name in network.outputs if name in network.constants and not self._is_ordinary(name)]:
            raise InputError(f"the output {odd[0]} is {network.tensors[odd[0]].dtype}, which is not supported.")

    def _add_nodes(self, nodes: Sequence[onnx.NodeProto]) -> None:
        self._read.update(name for node in nodes for name in names_read(node))
        for index, node in enumerate(nodes):
            type = node.op_type if node.domain in ONNX_DOMAINS else f"{node.domain}.{node.op_type}"
            name = self._unique(node.name or f"{node.op_type}_{index}")
            outputs = tuple(each for each in node.output if each in self._read)
            layer = Layer(
                name, type, (*node.input, *set(names_read(node)).difference(node.input)), outputs, source=node
            )
            try:
                if type == "If" and self._take_branch(node):
                    continue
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

    def _take_branch(self, node: onnx.NodeProto) -> bool:
        """Puts the nodes of an If's branch in its place, if its condition is a constant."""
        if not node.input or (condition := self.network.constants.get(node.input[0])) is None:
            return False
        branch = standard.attributes_of(node).get("then_branch" if condition.any() else "else_branch")
        if not isinstance(branch, onnx.GraphProto) or len(branch.output) != len(node.output):
            raise InputError(f"node {node.name} (If) lacks a branch that gives its outputs.")
        weights = weights_of(branch)
        if any(name in self.network.tensors for name in (*weights, *(o for each in branch.node for o in each.output))):
            raise Unsupported("its branch has a tensor with the name of another")
        self._add_constants(weights)
        pairs = zip(branch.output, node.output, strict=True)
        self._add_nodes([*branch.node, *(onnx.helper.make_node("Identity", [a.name], [b]) for a, b in pairs)])
        return True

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
        return standard.evaluate(node, opset, network) if all(name in network.constants for name in names) else None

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
        except InputError as error:  # An operator's own refusal. Its advice is for its command.
            raise Unsupported(str(error).split(". ")[0].split("; ")[0]) from error
        if node.unread_attributes:
            raise Unsupported(f"with the attribute {next(iter(node.unread_attributes))}")
        for call in calls:
            if isinstance(call.op, Gather) and call.inputs[1] not in network.constants:
                length = network.tensors[call.inputs[0]].shape[call.op.axis]
                self._bound(call.inputs[1], Bound(-length, length - 1, "the Gather that reads it takes only"))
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
                self._add_tensor(name, TensorInfo(node.shape_of(result), inferred[name].dtype))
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

    def _is_ordinary(self, name: str) -> bool:
        return is_ordinary(self.network.tensors[name].dtype)

    def _add_tensor(self, name: str, info: TensorInfo) -> None:
        """Integers are floats on the device, so they neither wrap round nor stay exact past a limit."""
        self.network.tensors[name] = info
        if info.is_integer:
            own, most = np.iinfo(info.dtype), EXACT_INTEGERS - 1
            self._bound(name, Bound(max(own.min, -most), min(own.max, most), f"clops computes {info.dtype} only from"))

    def _bound(self, name: str, bound: Bound) -> None:
        old = self.network.bounds.get(name, bound)
        self.network.bounds[name] = bound._replace(low=max(old.low, bound.low), high=min(old.high, bound.high))
