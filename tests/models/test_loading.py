"""From a file to layers: exporters' styles, constants, integers, and what is refused."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import cli, clops, full, normal
from nets import EXAMPLE, EXAMPLE_INPUT, Net, assert_near, by_name, cnn, transformer
from onnx import helper
from PIL import Image

from clgpu_ops import InputError

pytestmark = pytest.mark.usefixtures("folder")


def test_shape_arithmetic_is_folded_and_sizes_follow_the_input(runner):
    net = Net(opset=11, x=normal(2, 3, 4, 5))
    batch = net.Unsqueeze(net.Gather(net.Shape("x"), 0), axes=[0])
    net.Relu(net.Reshape("x", net.Concat(batch, [-1], axis=0)), name="y")
    model = runner.load(net.save("y", shapes={"x": ("n", 3, "?", None)}))
    for x in (normal(2, 3, 4, 5), normal(1, 3, 2, 7), normal(1, 3, 2, 7, seed=1)):
        assert_near(model(x).array, np.maximum(x, 0).reshape(len(x), -1))
    assert [each["type"] for each in model.run(x).report.layers] == ["Reshape", "Relu"]


def test_an_input_that_sets_a_shape_is_obeyed_in_every_call(runner):
    net = Net(x=normal(2, 6), to=np.array([3, 4]))
    model = runner.load(net.save(net.Reshape("x", "to")))
    to = np.array([3, 4])
    assert model(net.inputs["x"], to).array.shape == (3, 4)
    to[:] = 4, 3
    assert model(net.inputs["x"], to).array.shape == (4, 3)
    cli("model", "net.onnx").fails(2, "the values of the input to")


def test_the_style_of_opset_9(runner):
    net = Net(opset=9, x=normal(1, 3, 4, 5))
    y = net.Pad(net.Clip("x", min=-1.0, max=1.0), pads=(0, 0, 1, 0, 0, 0, 0, 1), value=0.5)
    y = net.Slice(net.Upsample(y, [1.0, 1.0, 2.0, 2.0]), starts=[1], ends=[2**63 - 1], axes=[2])
    net.Softmax(net.Dropout(y), name="y", axis=2)
    expected = np.pad(net.inputs["x"].clip(-1, 1), [(0, 0), (0, 0), (1, 0), (0, 1)], constant_values=0.5)
    powers = np.exp(expected.repeat(2, 2).repeat(2, 3)[:, :, 1:])
    assert_near(runner.load(net.save("y"))(net.inputs).array, powers / powers.sum((2, 3), keepdims=True))


def test_the_transposes_of_tf2onnx_launch_nothing(runner):
    net = Net(x=normal(1, 5, 6, 3))
    y = net.Conv(net.Transpose("x", perm=(0, 3, 1, 2), name="in"), net.random(6, 3, 3, 3), net.random(6), pads=[0] * 4)
    net.Relu(net.Transpose(y, perm=(0, 2, 3, 1), name="out"), name="y")
    layers = by_name(net.check(runner, "y"))
    assert (layers["in"]["launches"], layers["out"]["launches"]) == (0, 0)


def test_the_style_of_paddle2onnx(runner):
    """Weights are Constant nodes, a bias is added apart, and the nodes may be in any order."""
    net = Net(x=normal(1, 3, 5, 5))
    w, b = (net.Constant(value=onnx.numpy_helper.from_array(net.random(*shape))) for shape in [(6, 3, 3, 3), (6,)])
    y = net.Add(net.Conv("x", w, name="conv"), net.Reshape(b, [1, 6, 1, 1]), name="bias")
    net.Relu(net.norm(y, 6, name="norm"), name="y")
    # onnx's evaluator takes a batch normalization of opset 11 for training.
    (expected,), net.opset = net.evaluate("y"), 11
    net.nodes.reverse()
    result = runner.load(net.save("y")).run(net.inputs, verify=True).check()
    assert_near(result.array, expected)
    assert [each["fused_into"] for each in result.report.layers] == [None, "conv", "conv", "conv"]


def test_a_branch_on_a_shape_is_taken(runner):
    def branch(type):
        return helper.make_graph(
            [helper.make_node(type, ["x"], [type])], type, [], [helper.make_empty_tensor_value_info(type)]
        )

    net = Net(x=normal(2, 3))
    net.If(net.Equal(net.Size("x"), 6), name="y", then_branch=branch("Relu"), else_branch=branch("Tan"))
    assert [each["type"] for each in net.check(runner, "y").layers] == ["Relu", "Identity"]


def test_outputs_that_are_inputs_constants_or_read_again(runner):
    net = Net(x=normal(2, 3))
    y = net.Relu("x")
    outputs = net.Relu(y), y, "x", net.Shape(y), net.Identity("x"), y
    net.check(runner, *outputs)
    result = runner.load("net.onnx")(net.inputs["x"])
    assert not np.shares_memory(result.arrays[2], net.inputs["x"])


@pytest.mark.parametrize("shape", [(3, 2, 5, 6), full((2, 3, 2, 5, 6)), full((2, 3, 2, 2, 3, 5))])
def test_axes_that_share_a_letter(runner, shape):
    net = Net(x=normal(*shape))
    outputs = [
        net.ReduceSum("x", [1], keepdims=0),
        net.Softmax("x", axis=0),
        net.Concat("x", "x", axis=1),
        net.ArgMax("x", axis=1),
        net.Add("x", net.random(shape[0], *[1] * (len(shape) - 1))),
        net.Gather("x", [1, 0, 1], axis=1),
    ]
    net.check(runner, *outputs, verify=False)


def test_unsupported_nodes_are_listed_in_one_error():
    net = Net(x=normal(1, 2, 3, 3, 3))
    y = net.MaxPool(net.Tan(net.Tan("x")), kernel_shape=(2, 2, 2))
    y = net.Sinh(net.Relu(net.Mystery(y, domain="com.example")))
    net.Atan("x")  # No output needs it.
    net.save(y)
    outcome = clops("model", "net.onnx", "x.npy", env={"CLOPS_PLATFORM": "no such platform"})
    outcome.fails(2, "Tan x2", "MaxPool x1 (3-D windows", "com.example.Mystery x1", "Sinh x1")
    assert "Relu" not in outcome.err
    assert "Atan" not in outcome.err
    listed = cli("model", "net.onnx", "--list", "--json").succeeds().json
    assert [each["supported"] for each in listed["layers"]] == [False, False, False, False, True, False]


def test_an_attribute_that_is_not_understood_is_refused():
    net = Net(opset=6, x=normal(2, 2))
    cli("model", net.save(net.Add("x", net.random(2), broadcast=1, axis=0))).fails(2, "Add x1 (with the attribute")


def test_damaged_files():
    whole = EXAMPLE.read_bytes()
    for content in (
        b"",
        b"version https://git-lfs\n",
        EXAMPLE_INPUT.read_bytes(),
        *(whole[:n] for n in range(7, len(whole), 97)),
    ):
        Path("bad.onnx").write_bytes(content)
        cli("model", "bad.onnx", "--list").fails(2, "bad.onnx", "damaged")
    cli("model", "absent.onnx").fails(2, "absent.onnx")
    cli("model", ".").fails(2, "cannot read")


def test_no_changed_byte_is_a_fault_of_clops():
    whole, generator = EXAMPLE.read_bytes(), np.random.default_rng(0)
    for place in [*range(0, 700, 3), *range(len(whole) - 90, len(whole))]:
        changed = bytearray(whole)
        changed[place] ^= 1 << generator.integers(8)
        Path("bad.onnx").write_bytes(changed)
        outcome = cli("model", "bad.onnx", "--list")
        assert outcome.status in (0, 2), (place, outcome)


def test_external_data(runner):
    net = cnn()
    Path("models").mkdir()
    onnx.save(net.model("logits"), "models/net.onnx", save_as_external_data=True, location="w.data", size_threshold=0)
    assert_near(runner.load("models/net.onnx")(net.inputs).array, net.evaluate("logits")[0])
    cli("model", "models/net.onnx", "-o", "models/w.data").fails(2, "would replace the model's external data")
    Path("models/w.data").write_bytes(b"short")
    cli("model", "models/net.onnx").fails(2, "external data")
    Path("models/w.data").unlink()
    cli("model", "models/net.onnx").fails(2, "w.data, which is missing")


def test_inputs_are_held_to_the_declaration():
    transformer().save("hidden")
    np.save("floats.npy", np.full((2, 5), 0.5))
    cli("model", "net.onnx", "ids.npy").fails(2, "no value is given for mask", "ids (2x5 int64)")
    cli("model", "net.onnx", "ids.npy", "mask.npy", "mask.npy").fails(2, "too many")
    cli("model", "net.onnx", "ids.npy", "--in", "masks=mask.npy").fails(2, "no input 'masks'")
    cli("model", "net.onnx", "floats.npy", "mask.npy").fails(2, "cannot hold 0.5")
    cli("model", EXAMPLE, "random:5x3x7").fails(2, "is 5x3x7", "batch, 5, 3, 7", "Add the batch")


@pytest.mark.parametrize("shape", [(1, 3, 4, 5), (1, 4, 5, 3)])
def test_a_picture_takes_the_order_that_fits(shape):
    pixels = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
    Image.fromarray(pixels).save("p.png")
    net = Net(x=normal(*shape))
    cli("model", net.save(net.Relu("x")), "p.png", "-o", "y.npy").succeeds()
    np.testing.assert_array_equal(np.load("y.npy")[0], pixels if shape[-1] == 3 else pixels.transpose(2, 0, 1))


def test_random_inputs_are_seeded_valid_and_announced():
    transformer().save("hidden")
    for path in ("a.npy", "b.npy"):
        assert "seeded random values" in cli("model", "net.onnx", "-o", path).succeeds().err
    assert np.isfinite(np.load("a.npy")).all()
    np.testing.assert_array_equal(np.load("a.npy"), np.load("b.npy"))
    assert "taken to be 1x5x3x7" in cli("model", EXAMPLE, "--list").err


def test_integers_are_exact_or_refused(runner):
    net = Net(n=np.array([4095, -3]))
    model = runner.load(net.save(net.Greater(net.Mul("n", "n", name="square"), 16769024)), precision="fp16")
    assert model(np.array([4095, -3])).array.tolist() == [True, False]
    with pytest.raises(InputError, match="square holds 16,785,40"):
        model(np.array([4097, 0]))
    with pytest.raises(InputError, match="n holds 16,777,217"):
        model(np.array([2**24 + 1, 0]))


def test_an_index_outside_its_table_is_refused(runner):
    net = Net(ids=np.array([0, 3]))
    model = runner.load(net.save(net.Gather(net.random(5, 4), net.Add("ids", 1, name="shifted"))))
    assert model(np.array([0, 3])).array.shape == (2, 4)
    with pytest.raises(InputError, match="shifted holds 5, and the Gather that reads it takes only -5 to 4"):
        model(np.array([0, 4]))


def test_declared_types_are_kept_unless_a_precision_is_given(runner):
    net = Net(x=np.full((1, 8), 300, np.float16))
    wide = net.Cast("x", to=onnx.TensorProto.FLOAT)
    net.Relu(net.Cast(net.Sqrt(net.Mul(wide, wide, name="square")), to=onnx.TensorProto.FLOAT16), name="y")
    layers = by_name(net.check(runner, "y"))
    assert (layers["square"]["precision"], layers["y"]["precision"]) == ("fp32", "fp16")
    assert runner.load("net.onnx", precision="fp16").run(net.inputs, verify=True).report.first_bad == "square"


@pytest.mark.parametrize(
    "make",
    [
        lambda net, x: net.norm(x, 3),
        lambda net, x: net.Softmax(x, axis=1),
        lambda net, x: net.Unsqueeze(x, axes=[2, 0]),
        lambda net, x: net.MaxPool(x, kernel_shape=(2, 2), strides=(2, 2), auto_pad="SAME_LOWER"),
        lambda net, x: net.Slice(x, [-9], [-99], [2], [-1]),
        lambda net, x: net.Resize(x, [1.0, 1.0, 0.6, 1.5]),
    ],
)
def test_a_constant_folds_as_it_would_run(runner, make):
    x, results = normal(1, 3, 5, 5), []
    for is_constant in (False, True):
        net = Net(opset=10, x=x)
        weight = net.weight(x)
        results.append(runner.load(net.save(make(net, weight if is_constant else "x"))).run(x, verify=True).check())
    assert [len(each.report.layers) for each in results] == [1, 0]
    assert_near(results[1].array, results[0].array)


def test_the_first_group_normalization_has_a_scale_for_each_group(runner):
    net = Net(opset=18, x=normal(1, 4, 3, 3))
    y = runner.load(net.save(net.GroupNormalization("x", [2.0, 3.0], [0.0, 1.0], num_groups=2)))(net.inputs).array
    groups = y.reshape(2, -1)
    np.testing.assert_allclose([groups.std(1), groups.mean(1)], [[2, 3], [0, 1]], atol=1e-3)


def test_a_functions_default_attribute(runner):
    inner = helper.make_node("LeakyRelu", ["a"], ["b"])
    inner.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    opsets, default = [helper.make_opsetid("", 17)], helper.make_attribute("slope", 0.5)
    net = Net(x=-np.ones(3, np.float32))
    model = net.model(net.Leak("x", domain="own"), net.Leak("x", domain="own", slope=0.25))
    model.functions.append(helper.make_function("own", "Leak", ["a"], ["b"], [inner], opsets, [], [default]))
    model.opset_import.add(domain="own", version=1)
    onnx.save(model, "net.onnx")
    assert [each[0] for each in runner.load("net.onnx")(net.inputs).arrays] == [-0.5, -0.25]


def test_two_branches_may_use_one_name(runner):
    def add_one(x):
        nodes = [helper.make_node("Add", [x, net.weight(1.0)], ["t"])]
        branch = helper.make_graph(nodes, "branch", [], [helper.make_empty_tensor_value_info("t")])
        return net.If(True, then_branch=branch, else_branch=branch)

    net = Net(x=normal(2, 3))
    assert_near(runner.load(net.save(add_one(add_one("x"))))(net.inputs).array, net.inputs["x"] + 2)


def test_an_input_that_does_not_fit_is_not_called_unsupported():
    net = Net(x=normal(1, 3, 4, 4))
    net.save(net.Conv("x", net.random(6, 3, 1, 1), name="stem"), shapes={"x": (1, "c", 4, 4)})
    cli("model", "net.onnx", "random:1x2x4x4").fails(2, "node stem (Conv)", "has 2 channels")


def test_integer_sums_that_would_round_are_refused(runner):
    net = Net(n=np.array([2**24 - 1] * 41 + [3 - 2**24] * 41))
    model = runner.load(net.save(net.ReduceSum("n")))
    assert model(np.arange(82) - 3).array.tolist() == [3075]
    with pytest.raises(InputError, match="sums integers only"):
        model(net.inputs)
    with pytest.raises(InputError, match="an integer past 2"):
        runner.load(net.save(net.Add("n", 2**24 + 1)))


def test_an_integer_zero_has_no_sign(runner):
    net = Net(n=np.array([0, 2]))
    y = runner.load(net.save(net.Cast(net.Neg("n"), to=onnx.TensorProto.FLOAT)))(net.inputs).array
    assert np.signbit(y).tolist() == [False, True]


def test_without_the_extra():
    Path("onnx.py").write_text("raise ImportError('absent')")
    clops("model", EXAMPLE, env={"PYTHONPATH": f"{Path.cwd()}:{EXAMPLE.parent.parent}"}).fails(2, "clgpu-ops[onnx]")
