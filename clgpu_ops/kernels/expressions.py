"""Arithmetic over the sizes of tensors. The text is parsed and walked, never executed."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.text_limits import MAX_DIGITS, MAX_NESTING, MAX_SIZE_DIGITS, check_digits, shortened

Number = int | float
Scope = Mapping[str, Number | tuple[int, ...]]

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ceil_div": lambda value, step: -(-value // step),
    "round_up": lambda value, step: -(-value // step) * step,
    "min": min,
    "max": max,
}
_CONSTANTS = {"inf": math.inf, "nan": math.nan, "true": 1, "false": 0}
MAX_LENGTH = 10_000
# Python's parser is shown only numbers, stand-ins for names, and signs. It prints warnings about other text, as `1if`.
_NUMBER = r"0[xX][0-9a-fA-F_]+|0[oObB][0-9_]+|(?:[0-9][0-9_]*\.?|\.[0-9])[0-9_]*(?:[eE][-+]?[0-9_]+)?"
_TOKENS = re.compile(rf"(?:(?>{_NUMBER}|_[0-9]+)(?![\w.])|[-+*/%(),\s])*+")
_GRAMMAR = "Use numbers, sizes such as input.w, + - * / // %, ceil_div, round_up, min and max."


def split_list(text: str) -> list[str]:
    """The parts between commas that stand outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def evaluate(text: str, scope: Scope) -> Number:
    """The value of one expression, whose names are looked up in `scope`."""
    shown = repr(shortened(text))
    _check_limits(text, shown)
    # Names are swapped out first, because `in.w` and `global.x` are not Python.
    names: list[str] = []

    def stand_in(found: re.Match[str]) -> str:
        names.append(found[0])
        return f"_{len(names) - 1}"

    def walk(node: ast.expr, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise RecursionError
        value = apply(node, lambda child: walk(child, depth + 1))
        if isinstance(value, int) and abs(value) >= 10**MAX_DIGITS:
            raise InputError(f"{shown} comes to a number past the limit of {MAX_DIGITS} digits. Use smaller ones.")
        return value

    def apply(node: ast.expr, walk: Callable[[ast.expr], Any]) -> Any:
        match node:
            case ast.Constant(int() | float() as value):
                return value
            case ast.Name(name):
                return _look_up(names[int(name[1:])], scope)
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](walk(operand))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](walk(left), walk(right))
            case ast.Call(ast.Name(name), arguments, []):
                return _FUNCTIONS[names[int(name[1:])]](*map(walk, arguments))
        raise SyntaxError

    plain = re.sub(r"(?<![\w.])(\d+\.\d*(?:e[-+]?\d+)?)[fF]\b", r"\1", text.strip())
    python = re.sub(r"(?<![\w.])[A-Za-z_@][\w.]*", stand_in, plain)
    try:
        if not _TOKENS.fullmatch(python):
            raise SyntaxError
        result: Number = walk(ast.parse(python, mode="eval").body, 0)
    except ZeroDivisionError:
        raise InputError(f"{shown} divides by zero.") from None
    except (RecursionError, MemoryError):  # Python's parser raises both.
        raise InputError(f"{shown} nests past the limit of {MAX_NESTING} operations. Simplify it.") from None
    except (SyntaxError, LookupError, TypeError, ValueError, OverflowError):
        raise InputError(f"{shown} is not arithmetic that clops knows. {_GRAMMAR}") from None
    return result


def _check_limits(text: str, shown: str) -> None:
    check_digits(text)
    if len(text) > MAX_LENGTH:
        raise InputError(f"{shown} has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. Simplify it.")
    if max(accumulate((each == "(") - (each == ")") for each in text), default=0) > MAX_NESTING:
        raise InputError(f"{shown} nests past the limit of {MAX_NESTING} brackets. Simplify it.")


def _look_up(name: str, scope: Scope) -> Number:
    value = scope.get(name, _CONSTANTS.get(name))
    if value is None or isinstance(value, tuple):
        owner = name.partition(".")[0]
        known = [each for each, size in scope.items() if each.startswith(f"{owner}.") and not isinstance(size, tuple)]
        others = dict.fromkeys(re.sub(r"\..*", ".*", each) for each in scope)
        raise InputError(f"{name!r} is not a known number. Known here: {', '.join(known or others) or 'none'}.")
    return value


def evaluate_list(given: Any, scope: Scope) -> list[Number]:
    """The numbers in a number, a text, or nested sequences of them.

    A text is expressions between commas, where `input.shape` stands for all its sizes, or plain sizes as `2x5x3`.
    """
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, int | float):
        return [int(given) if isinstance(given, bool) else given]
    if isinstance(given, list | tuple):
        return [number for each in given for number in evaluate_list(each, scope)]
    if not isinstance(given, str):
        raise InputError(f"{given!r} is not a number, a text of arithmetic or a list of those.")
    if re.fullmatch(r"\d+(x\d+)+", given) and not given.startswith("0x"):
        check_digits(given)
        return [int(part) for part in given.split("x")]
    values: list[Number] = []
    for part in split_list(given):
        named = scope.get(part.strip())
        values += named if isinstance(named, tuple) else [evaluate(part, scope)]
    return values


def whole(value: Number, what: str) -> int:
    if isinstance(value, float) and not value.is_integer():
        raise InputError(f"{what} takes whole numbers, not {value:g}. Use // or ceil_div to divide.")
    return int(value)


def sizes(given: Any, scope: Scope, what: str) -> tuple[int, ...]:
    """A shape or work size. `what` names it in an error."""
    values = tuple(
        whole(value, what) for value in evaluate_list([] if isinstance(given, str) and given == "()" else given, scope)
    )
    if any(abs(value) >= 10**MAX_SIZE_DIGITS for value in values):
        raise InputError(f"{what} has a size past the limit of {MAX_SIZE_DIGITS} digits. Use a smaller one.")
    if min(values, default=1) < 1:
        raise InputError(f"{what} comes to {','.join(map(str, values))}, and each size must be 1 or more.")
    return values
