"""The variables of `vary`, which any arithmetic may use and a sweep goes through."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.expressions import Number, evaluate, split_list
from clgpu_ops.tensors.text_limits import shortened

Variables = Mapping[str, Sequence[Number]]

MAX_VALUES = 1000
_RESERVED = ("inf", "nan", "true", "false", "and", "or", "not", "in", "min", "max", "ceil_div", "round_up", "unused")


def parse_variables(given: Mapping[str, object] | Sequence[str] | str | None) -> Variables:
    """From texts such as `K=1,3,5` and `K=1..9`, or a mapping from each name to such a text or to numbers."""
    if isinstance(given, Mapping):
        pairs: list[tuple[str, object]] = [(str(name), values) for name, values in given.items()]
    else:
        texts = [given] if isinstance(given, str) else map(str, given or ())
        pairs = [(name.strip(), values) for name, _, values in (text.partition("=") for text in texts)]
    variables: dict[str, list[Number]] = {}
    for name, values in pairs:
        if not re.fullmatch(r"[A-Za-z_]\w*", name) or name in _RESERVED:
            raise InputError(f"{keyword('vary')}: {shortened(name)!r} cannot be a variable's name. Write as K=1,3,5.")
        if name in variables:
            raise InputError(f"{keyword('vary')} names {name} twice. Give its values once, as {name}=1,3,5.")
        variables[name] = _distinct(name, values)
    return variables


def _distinct(name: str, values: object) -> list[Number]:
    found: list[Number] = []
    try:
        for value in _numbers(values):
            if len(found) == MAX_VALUES:
                raise InputError(f"it passes the limit of {MAX_VALUES:,} values.")
            found.append(value)
        if not found:
            raise InputError("it has no value.")
    except InputError as error:
        raise InputError(f"{keyword('vary')} {name}: {error} Write as {name}=1,3,5 or {name}=1..9.") from None
    return list(dict.fromkeys(found))


def _numbers(values: object) -> Iterator[Number]:
    if isinstance(values, Integral):
        yield int(values)
    elif isinstance(values, Real) and math.isfinite(values):
        yield float(values)
    elif isinstance(values, str):
        for part in filter(str.strip, split_list(values)):
            if ends := re.fullmatch(r"\s*(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})\s*", part):
                yield from range(int(ends[1]), int(ends[2]) + 1)
            else:
                yield from _numbers(evaluate(part, {}))
    elif isinstance(values, Iterable):
        for each in values:
            yield from _numbers(each)
    else:
        raise InputError(f"{values!r} is not a finite number.")


def first_values(variables: Variables) -> dict[str, Number]:
    return {name: values[0] for name, values in variables.items()}


def show_values(values: Mapping[str, Number]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def words_in(*values: object) -> set[str]:
    """The names and numbers in texts, which may lie in lists, tuples and the values of mappings."""
    words = set[str]()
    for each in values:
        if isinstance(each, str):
            words.update(re.findall(r"[\w.]+", each))
        elif isinstance(each, Mapping | list | tuple):
            words |= words_in(*(each.values() if isinstance(each, Mapping) else each))
    return words


def require_use(variables: Variables, words: Collection[str]) -> None:
    """A variable that none of the `words` names would have each of its values pass, with nothing changed."""
    for name, values in variables.items():
        if len(values) > 1 and name not in words:
            uses = f"{keyword(defines={name: name})} or {keyword(args={name.lower(): name})}"
            raise InputError(f"{keyword('vary')} {name} changes nothing that runs. Use it in a shape, or as in {uses}.")


def macros_with(defines: Mapping[str, str], values: Mapping[str, Number]) -> dict[str, str]:
    """Macros with the variables in their values worked out. In one that is no arithmetic, each is put in its place."""

    def worked_out(name: str, text: str) -> str:
        if not (words := words_in(text)) & values.keys():
            return text
        try:
            return _literal(evaluate(text, values))
        except InputError:
            if words & {"ceil_div", "round_up"} or "//" in text:  # C would take it for something else.
                raise
        return re.sub(r'"[^"]*"|[\w.]+', lambda word: _literal(values[word[0]]) if word[0] in values else word[0], text)

    macros = {name: worked_out(name, text) for name, text in defines.items()}
    for name in macros.keys() & values.keys():
        if defines[name].strip() != name:
            remedy = keyword(defines={name: name})
            raise InputError(f"{name} is both a macro and a variable. Rename one, or make them the same with {remedy}.")
    return macros


def _literal(value: Number | tuple[Number, ...]) -> str:
    """A number, or a list of them, as OpenCL C writes it. With no suffix, a fraction would be a double."""
    if isinstance(value, tuple):
        return ",".join(map(_literal, value))
    if math.isinf(value):
        return "INFINITY" if value > 0 else "(-INFINITY)"
    return str(value) if isinstance(value, int) else f"{value!r}f"
