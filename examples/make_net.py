"""Writes net.onnx, the manual's small model. Its layer `square` overflows fp16 on in.npy."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

generator = np.random.default_rng(0)
shapes = {"stem_w": (8, 5, 3, 3), "depthwise_w": (8, 1, 3, 3), "shift": (8,), "head_w": (10, 8), "head_b": (10,)}
weights = {name: generator.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}
weights["ones"] = np.ones(8, np.float32)


def node(name: str, type: str, *inputs: str, **attributes: object) -> onnx.NodeProto:
    return helper.make_node(type, inputs, [name], name, **attributes)


nodes = [
    node("stem", "Conv", "image", "stem_w", pads=(1, 1, 1, 1)),
    node("stem_norm", "BatchNormalization", "stem", "ones", "shift", "shift", "ones"),
    node("stem_relu", "Relu", "stem_norm"),
    node("depthwise", "Conv", "stem_relu", "depthwise_w", pads=(1, 1, 1, 1), group=8),
    node("skip", "Add", "depthwise", "stem_relu"),
    node("skip_relu", "Relu", "skip"),
    node("square", "Mul", "skip_relu", "skip_relu"),
    node("mean", "ReduceMean", "square", axes=(1, 2, 3)),
    node("root", "Sqrt", "mean"),
    node("normalized", "Div", "skip_relu", "root"),
    node("pool", "GlobalAveragePool", "normalized"),
    node("flat", "Flatten", "pool"),
    node("logits", "Gemm", "flat", "head_w", "head_b", transB=1),
]
image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ("batch", 5, 3, 7))
logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ("batch", 10))
graph = helper.make_graph(nodes, "net", [image], [logits], [numpy_helper.from_array(a, n) for n, a in weights.items()])
model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
onnx.save(model, Path(__file__).with_name("net.onnx"))
