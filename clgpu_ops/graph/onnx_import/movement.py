"""Translates the ONNX operators that move elements."""

from math import prod

import numpy as np

from clgpu_ops.graph.onnx_import.node import OnnxNode, translates
from clgpu_ops.graph.onnx_import.standard import Unsupported
from clgpu_ops.ops.comparisons import Where
from clgpu_ops.ops.concat import Concat
from clgpu_ops.ops.cutting import Pad, Slice, Split
from clgpu_ops.ops.elementwise import broadcast_shape
from clgpu_ops.ops.expand import Expand
from clgpu_ops.ops.fields import normal_axes, normal_axis
from clgpu_ops.ops.indexing import Gather
from clgpu_ops.ops.reshaping import DepthToSpace, Reshape, SpaceToDepth
from clgpu_ops.ops.transpose import Transpose
from clgpu_ops.tensors.arrays import Array


@translates("Identity", on_integers=True)
def identity(node: OnnxNode) -> str:
    return node.x


@translates("Reshape", on_integers=True)
def reshape(node: OnnxNode) -> str:
    return node.call(Reshape(to=node.parameter(1, "shape"), **node.attributes("allowzero")), node.x)


@translates("Flatten", on_integers=True)
def flatten(node: OnnxNode) -> str:
    axis = node.attribute("axis", 1)
    return node.reshaped(node.x, (prod(node.shape[:axis]), prod(node.shape[axis:])))


@translates("Squeeze", on_integers=True)
def squeeze(node: OnnxNode) -> str:
    axes = node.parameter(1, "axes") or [axis for axis, size in enumerate(node.shape) if size == 1]
    dropped = normal_axes(axes, len(node.shape))
    return node.reshaped(node.x, [size for axis, size in enumerate(node.shape) if axis not in dropped])


@translates("Unsqueeze", on_integers=True)
def unsqueeze(node: OnnxNode) -> str:
    axes, sizes = node.parameter(1, "axes"), iter(node.shape)
    added = normal_axes(axes, rank := len(node.shape) + len(axes))
    return node.reshaped(node.x, [1 if axis in added else next(sizes) for axis in range(rank)])


@translates("Transpose", on_integers=True)
def transpose(node: OnnxNode) -> str:
    return node.call(Transpose(perm=node.attribute("perm", range(len(node.shape))[::-1])), node.x)


@translates("Concat", on_integers=True)
def concat(node: OnnxNode) -> str:
    return node.call(Concat(axis=node.attribute("axis", 1)), *node.inputs)


@translates("Split", on_integers=True)
def split(node: OnnxNode) -> list[str]:
    sizes, count = node.parameter(1, "split") or None, node.attribute("num_outputs", len(node.outputs))
    return node.call_for_all(
        Split(axis=node.attribute("axis", 0), split=sizes, num_outputs=None if sizes else count), node.x
    )


@translates("Slice", on_integers=True)
def slice_(node: OnnxNode) -> str:
    names = "starts", "ends", "axes", "steps"
    return node.call(Slice(**{name: node.parameter(index, name) for index, name in enumerate(names, start=1)}), node.x)


@translates("Pad", on_integers=True)
def pad(node: OnnxNode) -> str:
    pads, value, axes = node.parameter(1, "pads"), node.number(2, "value", 0), node.parameter(3, "axes")
    return node.call(Pad(pads=pads, constant_value=value, axes=axes, **node.attributes("mode")), node.x)


@translates("Expand", on_integers=True)
def expand(node: OnnxNode) -> str:
    shape = broadcast_shape([node.shape, tuple(node.parameter(1, "shape"))])
    return node.reshaped(node.x, shape) if prod(shape) == prod(node.shape) else node.call(Expand(to=shape), node.x)


@translates("Tile", on_integers=True)
def tile(node: OnnxNode) -> str:
    return node.call(Expand(times=node.parameter(1, "repeats")), node.x)


@translates("DepthToSpace", "SpaceToDepth", on_integers=True)
def blocks(node: OnnxNode) -> str:
    kind = DepthToSpace if node.type == "DepthToSpace" else SpaceToDepth
    return node.call(kind(**node.attributes("blocksize", "mode")), node.x, order="nchw")


@translates("Trilu", on_integers=True)
def triangle(node: OnnxNode) -> str:
    rows, columns = np.indices(node.shape[-2:], sparse=True)
    diagonal = node.number(1, "k", 0)
    kept = columns - rows >= diagonal if node.attribute("upper", 1) else columns - rows <= diagonal
    return node.call(Where(), kept, node.x, 0.0)


@translates("Gather", on_integers=True)
def gather(node: OnnxNode) -> str:
    axis, indices = (
        normal_axis(node.attribute("axis", 0), len(node.shape), "axis"),
        node.network.constants.get(node.inputs[1]),
    )
    if indices is None or indices.size != 1 or not -node.shape[axis] <= indices.item() < node.shape[axis]:
        return node.call(Gather(axis=axis), *node.inputs)
    # A slice reads its input in any layout.
    start = indices.item() % node.shape[axis]
    entry = node.call(Slice(starts=[start], ends=[start + 1], axes=[axis]), node.x)
    return node.reshaped(entry, node.shape[:axis] + indices.shape + node.shape[axis + 1 :])


_FIXED_INDICES = "the indices must be constants, or an input of the model"


@translates("GatherElements", note=_FIXED_INDICES, on_integers=True)
def gather_elements(node: OnnxNode) -> str:
    indices = node.values(1, "indices")
    coordinates = list[Array](np.indices(indices.shape, sparse=True))
    coordinates[node.attribute("axis", 0)] = indices
    return _at_coordinates(node, coordinates)


@translates("GatherND", note=_FIXED_INDICES, on_integers=True)
def gather_nd(node: OnnxNode) -> str:
    indices = node.values(1, "indices")
    batches = np.indices(indices.shape[:-1], sparse=True)[: node.attribute("batch_dims", 0)]
    return _at_coordinates(node, [*batches, *np.moveaxis(indices, -1, 0)])


def _at_coordinates(node: OnnxNode, coordinates: list[Array]) -> str:
    """The input, indexed along its first axes as NumPy does with arrays."""
    indexed, rest = node.shape[: len(coordinates)], node.shape[len(coordinates) :]
    if any(((each < -size) | (each >= size)).any() for each, size in zip(coordinates, indexed, strict=True)):
        raise Unsupported("an index is out of range")
    flat = np.ravel_multi_index(tuple(coordinates), indexed, mode="wrap")
    return node.call(Gather(), node.reshaped(node.x, (prod(indexed), *rest)), np.asarray(flat))
