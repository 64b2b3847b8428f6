"""Arithmetic and conditions over the sizes of tensors. The text is parsed and walked, never executed."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, pairwise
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
    ast.Not: operator.not_,
    ast.Invert: operator.not_,  # C's `!` is parsed as `~`, which binds as tightly.
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ceil_div": lambda value, step: -(-value // step),
    "round_up": lambda value, step: -(-value // step) * step,
    "min": min,
    "max": max,
}
_CONSTANTS = {"inf": math.inf, "nan": math.nan, "true": 1, "false": 0}
MAX_LENGTH = 10_000
_TOO_LARGE = 10**MAX_DIGITS
_FAILURES = (RecursionError, MemoryError, SyntaxError, LookupError, TypeError, ValueError, OverflowError)
# Python's parser is shown only numbers, stand-ins for names, and signs. It prints warnings about other text, as `1if`.
_NUMBER = r"0[xX][0-9a-fA-F_]+|0[oObB][0-9_]+|(?:[0-9][0-9_]*\.?|\.[0-9])[0-9_]*(?:[eE][-+]?[0-9_]+)?"
_TOKENS = re.compile(rf"(?:(?>{_NUMBER}|_[0-9]+)(?![\w.])|[-+*/%(),\s])*+")
_CONDITION_TOKENS = re.compile(rf"(?:(?>{_NUMBER}|_[0-9]+|and|or|not|in)(?![\w.])|[=!<>]=|[-+*/%(),\s<>!])*+")
_LOGIC_WORDS = ("and", "or", "not", "in")
_GRAMMAR = "Use numbers, sizes such as input.w, + - * / // %, ceil_div, round_up, min and max."
_CONDITION_GRAMMAR = "Compare arithmetic with == != < <= > >= or in (1, 2), and join with and, or and not."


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
    try:
        return _parsed(text, False).value(scope)
    except ZeroDivisionError:
        raise InputError(f"{shortened(text)!r} divides by zero.") from None


def holds(condition: str, scope: Scope) -> bool:
    """Whether a condition is true. One that divides by zero is not."""
    try:
        return bool(_parsed(condition, True).value(scope))
    except ZeroDivisionError:
        return False


def names_in(condition: str) -> frozenset[str]:
    """The names that a condition or an expression takes from its scope."""
    return _parsed(condition, True).free_names


def numbers_in(condition: str) -> list[Number]:
    nodes = ast.walk(_parsed(condition, True).tree)
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, int | float)]


def check_condition(condition: str, scope: Scope) -> None:
    """Raises for a fault in any part, even one that `or` would pass over."""
    _parsed(condition, True).check(scope)


def alternatives(condition: str) -> list[str]:
    """The parts of a condition of which one must hold."""
    return _split(condition, ("or", "||"))


def conjuncts(condition: str) -> list[str]:
    """The parts of a condition that must all hold."""
    return [condition.strip()] if len(alternatives(condition)) > 1 else _split(condition, ("and", "&&"))


def _split(condition: str, words: tuple[str, str]) -> list[str]:
    """At those words, where they stand outside brackets. Brackets around the whole do not count."""
    text, parts, start, depth = condition.strip(), [], 0, 0
    while text.startswith("(") and 0 not in list(_depths(text))[:-1]:
        text = text[1:-1].strip()
    for found in re.finditer(r"[()]|&&|\|\||(?<![\w.@])(?:and|or)(?![\w.])", text):
        depth += (found[0] == "(") - (found[0] == ")")
        if found[0] in words and not depth:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()]


def _depths(text: str) -> Iterator[int]:
    """How many brackets are open after each character."""
    return accumulate((each == "(") - (each == ")") for each in text)


class _Expression:
    """A parsed text. Its names are swapped out first, because `in.w` and `global.x` are not Python."""

    def __init__(self, text: str, is_condition: bool) -> None:
        self._shown, self._is_condition = repr(shortened(text)), is_condition
        _check_limits(text, self._shown)
        self._names: list[str] = []
        plain = re.sub(r"(?<![\w.])(\d+\.\d*(?:e[-+]?\d+)?)[fF]\b", r"\1", text.strip())
        python = re.sub(r"(?<![\w.])[A-Za-z_@][\w.]*", self._stand_in, plain)
        if is_condition:
            python = python.replace("&&", " and ").replace("||", " or ")
        try:
            if not (_CONDITION_TOKENS if is_condition else _TOKENS).fullmatch(python):
                raise SyntaxError
            self.tree = ast.parse(re.sub("!(?!=)", "~", python), mode="eval").body
        except _FAILURES as error:
            raise self._refusal(error) from None
        called = {node.func for node in ast.walk(self.tree) if isinstance(node, ast.Call)}
        used = [node for node in ast.walk(self.tree) if isinstance(node, ast.Name) and node not in called]
        self.free_names = frozenset(self._names[int(node.id[1:])] for node in used).difference(_CONSTANTS)

    def value(self, scope: Scope, node: ast.expr | None = None) -> Number:
        try:
            result: Number = self._walk(node or self.tree, scope, 0)
        except _FAILURES as error:
            raise self._refusal(error) from None
        return result

    def check(self, scope: Scope) -> None:
        """Raises for a fault in any part."""
        for name in sorted(self.free_names):
            _look_up(name, scope)
        branches = [part for node in ast.walk(self.tree) if isinstance(node, ast.BoolOp) for part in node.values]
        for node in (self.tree, *branches):
            with suppress(ZeroDivisionError):
                self.value(scope, node)

    def _stand_in(self, found: re.Match[str]) -> str:
        if self._is_condition and found[0] in _LOGIC_WORDS:
            return found[0]
        self._names.append(found[0])
        return f"_{len(self._names) - 1}"

    def _walk(self, node: ast.expr, scope: Scope, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise RecursionError
        value = self._apply(node, scope, lambda child: self._walk(child, scope, depth + 1))
        if isinstance(value, int) and abs(value) >= _TOO_LARGE:
            raise InputError(
                f"{self._shown} comes to a number past the limit of {MAX_DIGITS} digits. Use smaller ones."
            )
        return value

    def _apply(self, node: ast.expr, scope: Scope, walk: Callable[[ast.expr], Any]) -> Any:
        match node:
            case ast.Constant(int() | float() as value):
                return value
            case ast.Name(name):
                return _look_up(self._names[int(name[1:])], scope)
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](walk(operand))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](walk(left), walk(right))
            case ast.Call(ast.Name(name), arguments, []):
                return _FUNCTIONS[self._names[int(name[1:])]](*map(walk, arguments))
            case ast.BoolOp(op, parts):
                return (all if isinstance(op, ast.And) else any)(map(walk, parts))
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [right]):
                choices = right.elts if isinstance(right, ast.Tuple) else [right]
                return (walk(left) in list(map(walk, choices))) == isinstance(op, ast.In)
            case ast.Compare(left, ops, others):
                tests, sides = [_OPERATORS[type(op)] for op in ops], [walk(each) for each in (left, *others)]
                return all(test(*pair) for test, pair in zip(tests, pairwise(sides), strict=True))
        raise SyntaxError

    def _refusal(self, error: Exception) -> InputError:
        if isinstance(error, RecursionError | MemoryError):  # Python's parser raises both.
            return InputError(f"{self._shown} nests past the limit of {MAX_NESTING} operations. Simplify it.")
        if self._is_condition:
            return InputError(f"{self._shown} is not a condition that clops knows. {_CONDITION_GRAMMAR}")
        return InputError(f"{self._shown} is not arithmetic that clops knows. {_GRAMMAR}")


_parsed = lru_cache(maxsize=512)(_Expression)


def _check_limits(text: str, shown: str) -> None:
    check_digits(text)
    if len(text) > MAX_LENGTH:
        raise InputError(f"{shown} has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. Simplify it.")
    if max(_depths(text), default=0) > MAX_NESTING:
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
