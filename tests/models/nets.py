"""Small ONNX models, built in the test. onnx's own evaluator gives their right outputs."""

import numpy as np
import onnx
from helpers import ROOT, normal
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

EXAMPLE, EXAMPLE_INPUT = ROOT / "examples/net.onnx", ROOT / "examples/in.npy"


class Net:
    """`net.Relu(x, name="act")` adds a node, and returns its output, which has its name. An array becomes a weight."""

    def __init__(self, opset=17, **inputs):
        self.opset, self.inputs, self.nodes, self.weights = opset, inputs, [], []

    def __getattr__(self, type):
        def add(*inputs, name=None, outputs=None, domain=None, **attributes):
            name = name or f"{type.lower()}{len(self.nodes)}"
            names = [each if isinstance(each, str) else self.weight(each) for each in inputs]
            self.nodes.append(helper.make_node(type, names, outputs or [name], name, domain=domain, **attributes))
            return outputs or name

        return add

    def weight(self, values):
        array = values if isinstance(values, np.ndarray) else np.array(values)
        array = array.astype(np.float32) if array is not values and array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, name := f"w{len(self.weights)}"))
        return name

    def random(self, *shape):
        return normal(*shape, seed=100 + len(self.weights) + len(shape)) / 2

    def norm(self, x, channels, **more):
        scale, bias, mean, variance = normal(4, channels, seed=len(self.weights))
        return self.BatchNormalization(x, scale, bias, mean, np.abs(variance) + 0.5, **more)

    def model(self, *outputs, shapes=None):
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), (shapes or {}).get(name, x.shape)
            )
            for name, x in self.inputs.items()
        ]
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self.nodes, "test", inputs, results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])

    def save(self, *outputs, path="net.onnx", shapes=None):
        """Also saves each input as NAME.npy."""
        onnx.save(self.model(*outputs, shapes=shapes), path)
        for name, array in self.inputs.items():
            np.save(f"{name}.npy", array)
        return path

    def evaluate(self, *outputs, **inputs):
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(self.model(*outputs)).run(None, inputs or self.inputs)

    def check(self, runner, *outputs, verify=True, **options):
        """Holds the model's outputs to onnx's, and returns its report."""
        model = runner.load(self.save(*outputs), **options)
        result = model.run(self.inputs, verify=verify).check()
        share = 2e-2 if result.report.precision == "fp16" else 1e-4
        for actual, quick, expected in zip(
            result.arrays, model(self.inputs).arrays, self.evaluate(*outputs), strict=True
        ):
            assert_near(actual, expected, share)
            np.testing.assert_array_equal(quick, actual)
        return result.report


def assert_near(actual, expected, share=1e-4):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
    elif expected.size:
        size = np.abs(expected).max()
        assert size > 1e-2, "the activations have vanished"
        np.testing.assert_allclose(actual, expected, share, share * size)


def cnn():
    """A mobile network in small. Its output is `logits`."""
    net = Net(x=normal(2, 3, 9, 10))
    y = net.Conv("x", net.random(6, 3, 3, 3), name="stem", strides=(2, 2), pads=(1, 1, 1, 1))
    skip = net.Clip(net.norm(y, 6, name="stem_norm"), 0.0, 6.0, name="stem_act")
    y = net.Conv(skip, net.random(6, 1, 3, 3), net.random(6), name="depthwise", group=6, pads=(1, 1, 1, 1))
    y = net.Mul(y, net.Sigmoid(y, name="gate"), name="swish")
    y = net.Conv(y, net.random(6, 6, 1, 1), net.random(6), name="project")
    y = net.Relu(net.Add(skip, y, name="residual"), name="act")
    y = net.Flatten(net.GlobalAveragePool(y, name="pool"), name="flat")
    net.Gemm(y, net.random(7, 6), net.random(7), name="logits", transB=1)
    return net


def transformer():
    """One block with a mask, as PyTorch exports it. Its output is `hidden`."""
    mask = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    net = Net(ids=np.array([[3, 2999, 0, 2501, 7], [2049, 4, 4, 0, 0]]), mask=mask)
    x = net.Gather(net.random(3000, 12), "ids", name="embed")
    hidden = net.Sub(1.0, net.Cast(net.Unsqueeze("mask", [1, 2]), to=onnx.TensorProto.FLOAT))
    penalty = net.Mul(hidden, float(np.finfo(np.float32).min), name="penalty")
    heads = net.Concat(net.Shape(x, end=2), [3, 4], axis=0)

    def projected(*perm):
        return net.Transpose(net.Reshape(net.Add(net.random(12), net.MatMul(x, net.random(12, 12))), heads), perm=perm)

    scores = net.Div(net.MatMul(projected(0, 2, 1, 3), projected(0, 2, 3, 1)), 2.0)
    mixed = net.MatMul(net.Softmax(net.Add(scores, penalty, name="masked")), projected(0, 2, 1, 3))
    y = net.Add(net.Reshape(net.Transpose(mixed, perm=(0, 2, 1, 3)), net.Shape(x)), x)
    net.LayerNormalization(y, net.random(12), net.random(12), name="hidden")
    return net


def by_name(report):
    layers = report["layers"] if isinstance(report, dict) else report.layers
    return {each["name"]: each for each in layers}
