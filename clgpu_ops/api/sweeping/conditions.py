"""The conditions of `where`, and the names that they may use."""

from collections.abc import Iterator

from clgpu_ops.api.subject import Subject
from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.bound_case import BoundCase
from clgpu_ops.kernels.expressions import Number, Scope, check_condition, conjuncts, holds, names_in
from clgpu_ops.tensors.text_limits import shortened


def require_conditions(subject: Subject) -> None:
    """With no sweep there is only the user's own case, so that must meet the conditions."""
    if subject.options.get("where", ()) == ():
        return
    scope = condition_scope(subject.bind(subject.own_case))
    if broken := broken_condition(conditions_of(subject, scope), scope):
        raise InputError(
            f"your inputs do not meet {broken}. Change them, or add {keyword(sweep=True)} for some that do."
        )


def conditions_of(subject: Subject, scope: Scope) -> list[str]:
    """Each part that must hold, checked against the names of one case."""
    given = subject.options.get("where", ())
    texts = list(given) if isinstance(given, list | tuple) else [given]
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
