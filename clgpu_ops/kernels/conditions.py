"""The conditions of `where`, and the names that they may use."""

from collections.abc import Iterator, Mapping
from typing import Any

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.bound_case import BoundCase
from clgpu_ops.kernels.expressions import Number, Scope, check_condition, conjuncts, holds, names_in
from clgpu_ops.tensors.text_limits import shortened


def require_conditions(options: Mapping[str, Any], own: BoundCase) -> None:
    """With no sweep there is only the user's own case, so that must meet the conditions."""
    scope = condition_scope(own)
    if broken := broken_condition(conditions_of(options, scope), scope):
        raise InputError(
            f"your inputs do not meet {broken}. Change them, or add {keyword(sweep=True)} for some that do."
        )


def require_of_variant(options: Mapping[str, Any], default: Scope, variant: Scope) -> None:
    """Other values of the macros that are tuned must meet each condition whose names they change."""
    changed = {name for name, value in variant.items() if default.get(name) != value}
    conditions = [part for text in _texts(options) for part in conjuncts(text) if names_in(part) & changed]
    for condition in conditions:
        if unknown := names_in(condition) - variant.keys():  # Such as the sizes of a later step's output.
            raise InputError(
                f"it may break {keyword(where=shortened(condition))}, whose {min(unknown)} is unknown here"
            )
    if broken := broken_condition(conditions, variant):
        raise InputError(f"it does not meet {broken}")


def _texts(options: Mapping[str, Any]) -> list[Any]:
    given = options.get("where", ())
    return list(given) if isinstance(given, list | tuple) else [given]


def conditions_of(options: Mapping[str, Any], scope: Scope) -> list[str]:
    """Each part that must hold, checked against the names of one case."""
    texts = _texts(options)
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"{keyword('where')} takes conditions as text, such as 'x.c % 4 == 0', not {text!r}.")
        try:
            check_condition(text, scope)
        except InputError as error:
            raise InputError(f"{keyword('where')}: {error}") from None
    return [part for text in texts for part in conjuncts(text)]


def condition_scope(case: BoundCase) -> Scope:
    """All that arithmetic may use, and the arguments that are numbers."""
    return {**dict(_argument_names(case)), **case.scope}


def broken_condition(conditions: list[str], scope: Scope) -> str | None:
    """The first that does not hold, in words and with the values of its names."""
    for condition in conditions:
        if not holds(condition, scope):
            values = ", ".join(f"{name} is {scope[name]}" for name in sorted(names_in(condition)))
            return keyword(where=shortened(condition)) + f" ({values})" * bool(values)
    return None


def _argument_names(case: BoundCase) -> Iterator[tuple[str, Number]]:
    for name, value in case.numbers.items():
        if isinstance(value, tuple):
            yield from ((f"{name}.{lane}", each) for lane, each in zip("xyzw", value, strict=False))
        else:
            yield name, value
