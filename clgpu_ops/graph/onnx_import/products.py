"""Translates ONNX's matrix products, and what is computed as one."""

from math import prod

import numpy as np

from clgpu_ops.graph.onnx_import.node import OnnxNode, translates
from clgpu_ops.graph.onnx_import.standard import Unsupported
from clgpu_ops.ops.expand import Expand
from clgpu_ops.ops.fields import normal_axis
from clgpu_ops.ops.matmul import Gemm, MatMul
from clgpu_ops.ops.reductions import Reduce
from clgpu_ops.ops.transpose import Transpose


@translates("MatMul")
def matmul(node: OnnxNode) -> str:
    return node.call(MatMul(), *node.inputs)


@translates("Gemm")
def gemm(node: OnnxNode) -> str:
    (a, b, *addends), rank = filter(None, node.inputs), len(node.shape)
    turns_a, turns_b = bool(node.attribute("transA")), bool(node.attribute("transB"))
    op = Gemm(trans_a=turns_a and rank == 2, trans_b=turns_b, **node.attributes("alpha", "beta"))
    if rank == 2:
        return node.call(op, a, b, *addends)
    # Since opset 29, A may have any rank. Its leading axes become rows.
    a = node.call(Transpose(perm=(*range(rank - 2), -1, -2)), a) if turns_a and rank > 2 else a
    (*rows, terms), columns = node.shape_of(a), node.shape_of(b)[0 if turns_b else 1]
    if addends and len(node.shape_of(addends[0])) > 1:
        addends = [node.reshaped(node.call(Expand(to=(*rows, columns)), addends[0]), (prod(rows), columns))]
    return node.reshaped(node.call(op, node.reshaped(a, (prod(rows), terms)), b, *addends), (*rows, columns))


@translates("CumSum", note="only on integers, as for positions", on_integers=True)
def cumulative_sum(node: OnnxNode) -> str:
    """A product with a triangle of ones, whose zeros would turn a float's infinity into NaN."""
    if not node.result.is_integer:
        raise Unsupported("on floats")
    axis = normal_axis(int(node.number(1, "axis", 0)), len(node.shape), "axis")
    node.bound_sums(node.x, [axis])
    ones = np.tri(node.shape[axis], k=-node.attribute("exclusive", 0), dtype=np.float32)
    ones = ones.T if node.attribute("reverse", 0) else ones
    if axis == len(node.shape) - 1:
        return node.call(MatMul(), node.x, ones.T)
    stacked = node.reshaped(node.x, (prod(node.shape[:axis]), node.shape[axis], prod(node.shape[axis + 1 :])))
    return node.reshaped(node.call(MatMul(), ones, stacked), node.shape)


@translates("Einsum", note="one or two inputs, with no letter twice in a term, and no size of 1 against another")
def einsum(node: OnnxNode) -> str:
    terms, result = _letters(node)
    sizes: dict[str, int] = {}
    for name, term in zip(node.inputs, terms, strict=True):
        for letter, size in zip(term, node.shape_of(name), strict=True):
            if sizes.setdefault(letter, size) != size:
                raise Unsupported("with broadcasting")
    if len(terms) == 1:
        return _arranged(node, node.x, terms[0], result)
    a, b = terms
    batch, summed = ("".join(each for each in a if each in b and (each in result) == kept) for kept in (True, False))
    rows, columns = ("".join(each for each in own if each in result and each not in batch) for own in terms)
    factors = [
        node.reshaped(
            _arranged(node, name, term, "".join(groups)), [prod(map(sizes.__getitem__, each)) for each in groups]
        )
        for name, term, groups in zip(
            node.inputs, terms, [(batch, rows, summed), (batch, summed, columns)], strict=True
        )
    ]
    letters = batch + rows + columns
    return _arranged(
        node, node.reshaped(node.call(MatMul(), *factors), [sizes[each] for each in letters]), letters, result
    )


def _letters(node: OnnxNode) -> tuple[list[str], str]:
    """The equation's terms and result, with digits for the axes of an ellipsis."""
    left, arrow, result = node.attribute("equation").replace(" ", "").partition("->")
    terms, digits = left.split(","), "9876543210"
    hidden = [
        len(node.shape_of(name)) - len(term.replace("...", "")) for name, term in zip(node.inputs, terms, strict=True)
    ]
    terms = [term.replace("...", digits[len(digits) - count :]) for term, count in zip(terms, hidden, strict=True)]
    if len(terms) > 2 or any(len(set(term)) < len(term) for term in terms):
        raise Unsupported("with three inputs, or a letter twice in a term")
    if not arrow:
        result = "..." + "".join(sorted(each for each in left if each.isalpha() and left.count(each) == 1))
    return terms, result.replace("...", digits[len(digits) - max(hidden) :])


def _arranged(node: OnnxNode, name: str, letters: str, wanted: str) -> str:
    """The tensor with the axes that are `wanted`, in that order, and summed over its others."""
    if summed := [axis for axis, letter in enumerate(letters) if letter not in wanted]:
        name, letters = node.call(Reduce(axes=summed), name), "".join(each for each in letters if each in wanted)
    return name if letters == wanted else node.call(Transpose(perm=list(map(letters.index, wanted))), name)
