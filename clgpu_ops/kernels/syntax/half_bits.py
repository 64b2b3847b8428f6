"""Finds the code that needs a half to be two bytes, and so would go wrong with a float in its place."""

from collections.abc import Iterator

from clgpu_ops.kernels.syntax.c_types import is_union, kind_of, pointee, scalar_types, type_name
from clgpu_ops.kernels.syntax.functions import Function
from clgpu_ops.kernels.syntax.libclang import Cursor, CursorKind, Type, TypeKind, descendants, integer_value

_HALF = "float16"
_CASTS = CursorKind.CSTYLE_CAST_EXPR, CursorKind.UNEXPOSED_EXPR  # An implicit cast is of the second kind.


def size_queries(declaration: Cursor) -> list[tuple[Cursor, int | None]]:
    """Each sizeof and the like in it, with its value. A pair, as in `sizeof a / sizeof a[0]`, counts as one."""
    queries = descendants(declaration, [CursorKind.CXX_UNARY_EXPR])
    for operation in descendants(declaration, [CursorKind.BINARY_OPERATOR]) if queries else ():
        operands = list(map(_innermost, operation.get_children()))
        if all(each.kind == CursorKind.CXX_UNARY_EXPR for each in operands):
            paired = {each.hash for each in operands}
            queries = [*(each for each in queries if each.hash not in paired), operation]
    if descendants(declaration, [CursorKind.MEMBER_REF]):  # An offsetof has no kind of its own, but names a member.
        expressions = descendants(declaration, [CursorKind.UNEXPOSED_EXPR])
        queries += [each for each in expressions if descendants(each, [CursorKind.MEMBER_REF], deep=False)]
    return [(each, integer_value(each)) for each in queries]


def mixed_buffers(kernel: Function) -> Iterator[tuple[Cursor, str]]:
    """The parameters that point at halves among other types. The host can widen only a buffer of halves alone."""
    for each in kernel.parameters:
        if (target := pointee(each.type)) and _mixes(target):
            yield each, f"a buffer of {type_name(target)}, which holds halves among other types"


def reinterpretations(function: Function) -> Iterator[tuple[Cursor, str]]:
    """The places in its body that look at a half's memory as something else, or the reverse."""
    for node in descendants(function.cursor, [*_CASTS, CursorKind.DECL_REF_EXPR, CursorKind.MEMBER_REF_EXPR]):
        target = pointee(node.type)
        if node.kind not in _CASTS:
            if is_union(target or node.type) and _mixes(target or node.type):
                yield node, "a union with a half"
        elif (operands := list(node.get_children())) and _cast_matters(operands[-1], node.type):
            yield node, f"the cast of {type_name(operands[-1].type)} to {type_name(node.type)}".replace(" *", "*")


def _mixes(type: Type) -> bool:
    return {_HALF} < scalar_types(type)


def _cast_matters(operand: Cursor, result: Type) -> bool:
    source, target = pointee(operand.type), pointee(result)
    before, after = (scalar_types(each) if each else set() for each in (source, target))
    if _HALF not in before | after:
        return False
    if source and target:
        same_type = type_name(source.get_canonical()) == type_name(target.get_canonical())
        return not (same_type or before == after == {_HALF} or _is_null(operand))
    # Between a pointer and a number. A null pointer, and a test for one, say nothing of sizes.
    if source:
        return _is_number(result) and kind_of(result.get_canonical()) != TypeKind.BOOL
    return _is_number(operand.type) and not _is_null(operand)


def _is_number(type: Type) -> bool:
    return any("int" in name for name in scalar_types(type))


def _is_null(expression: Cursor) -> bool:
    return integer_value(_innermost(expression)) == 0


def _innermost(expression: Cursor) -> Cursor:
    """What stands inside any casts and parentheses."""
    while expression.kind in (*_CASTS, CursorKind.PAREN_EXPR) and (inner := list(expression.get_children())):
        expression = inner[-1]
    return expression
