"""`OperatorCall`: a built-in operator's command line, as a chain's step, a reference or a rival."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.expressions import Scope, evaluate, evaluate_list, whole
from clgpu_ops.kernels.kernel import Kernel
from clgpu_ops.kernels.variables import words_in
from clgpu_ops.ops import operators
from clgpu_ops.ops.base import Operator
from clgpu_ops.ops.fields import OptionField, option_fields
from clgpu_ops.tensors.shapes import parse_ints
from clgpu_ops.tensors.sources import split_words
from clgpu_ops.tensors.text_limits import check_digits

# The options that an operator may have beside its own, as a chain's step and as a rival.
STEP_SETTINGS = ("order", "out")
RIVAL_SETTINGS = ("order", "format", "mem", "precision", "local")


@dataclass(frozen=True)
class OperatorCall:
    """An operator whose options may be arithmetic, with the inputs that were named for it."""

    kind: type[Operator]
    values: Mapping[str, Any]  # The options that are plain values.
    arithmetic: Mapping[str, str] = field(default_factory=dict)  # The others.
    inputs: Sequence[Any] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)  # Options that are not the operator's, such as order.

    @property
    def words(self) -> set[str]:
        """The words of its arithmetic, which show the variables that it uses."""
        return words_in(self.arithmetic, self.inputs)

    def operator(self, scope: Scope) -> Operator:
        fields = {each.name: each for each in option_fields(self.kind)}
        worked_out = {name: _evaluated(fields[name], text, scope) for name, text in self.arithmetic.items()}
        return self.kind(**self.values, **worked_out)


def names_an_operator(given: object) -> bool:
    """Whether `operator_call` is what reads `given`."""
    first = given[0] if isinstance(given, tuple) and given else given
    if isinstance(first, str):
        return next(iter(first.split()), "") in operators()
    return isinstance(first, Operator | OperatorCall)


def operator_call(given: Any, settings: Collection[str]) -> OperatorCall:
    """From an operator or its command line, or a tuple of one, its inputs and perhaps a mapping of `settings`."""
    first, *inputs = given if isinstance(given, tuple) and given else (given,)
    own = dict(inputs.pop()) if inputs and isinstance(inputs[-1], Mapping) else {}
    if unknown := own.keys() - set(settings):
        raise InputError(f"an operator takes {keyword(*settings)} here, and not {keyword(*sorted(unknown))}.")
    if any(isinstance(each, Operator | Kernel) for each in inputs):
        raise InputError("a tuple holds one operator and its inputs. Put several rivals in a list.")
    if isinstance(first, str):
        first = parse_operator(split_words(first), settings)
    elif isinstance(first, Operator):
        first = OperatorCall(type(first), {each.name: getattr(first, each.name) for each in option_fields(type(first))})
    elif not isinstance(first, OperatorCall):
        raise TypeError(f"an operator such as Scale(scale=2) is needed, not {first!r}")
    own = {name: value for name, value in own.items() if value is not None}
    return OperatorCall(first.kind, first.values, first.arithmetic, [*first.inputs, *inputs], {**first.settings, **own})


def parse_operator(line: Sequence[str], settings: Collection[str]) -> OperatorCall:
    """From the words of an operator's command line."""
    name, *words = line or [""]
    if name not in operators():
        raise InputError("it does not start with an operator. See 'clops --help'.")
    fields = {each.name: each for each in option_fields(operators()[name])}
    values, arithmetic, inputs, own = dict[str, Any](), dict[str, str](), list[str](), dict[str, Any]()
    for option, value in _options(iter(words), name, fields, settings):
        if option is None:
            inputs.append(value)
        elif option == "out":
            own[option] = [*own.get(option, ()), value]
        elif option not in fields:
            own[option] = value.lower()
        elif (plain := _plain_value(fields[option], value)) is None:
            arithmetic[option] = value
            values.pop(option, None)
        else:
            values[option] = fields[option].checked(plain)
            arithmetic.pop(option, None)
    return OperatorCall(operators()[name], values, arithmetic, inputs, own)


def _options(
    words: Iterator[str], name: str, fields: Mapping[str, OptionField], settings: Collection[str]
) -> Iterator[tuple[str | None, str]]:
    """Each option's name and text. An input has no name."""
    known = {"--" + each.replace("_", "-"): each for each in (*fields, *settings)}
    for word in words:
        flag, has_value, value = word.partition("=")
        if word == "--":
            yield from ((None, each) for each in words)
        elif not word.startswith("-") or word == "-":
            yield None, word
        elif flag not in known:
            close = "".join(f" Did you mean {each}?" for each in get_close_matches(flag, known, 1, cutoff=0.8))
            raise InputError(f"no option {flag}.{close} Here {name} takes its own options: {', '.join(known)}.")
        elif known[flag] in fields and fields[known[flag]].kind == "flag":
            if has_value:
                raise InputError(f"{flag} takes no value.")
            yield known[flag], ""
        elif (text := value if has_value else next(words, None)) is None:
            raise InputError(f"{flag} needs a value.")
        else:
            yield known[flag], text


def _plain_value(option: OptionField, text: str) -> object:
    """The value of an option's text, or None if that may be arithmetic."""
    check_digits(text)
    if option.kind == "flag":
        return True
    if option.kind == "choice":
        return next((each for each in option.choices if each.lower() == text.lower()), text)
    with suppress(ValueError, InputError):
        if option.kind == "floats":
            return tuple(map(float, text.split(",")))
        return parse_ints(text) if option.kind == "ints" else int(text) if option.kind == "int" else float(text)
    return None


def _evaluated(option: OptionField, text: str, scope: Scope) -> object:
    try:
        numbers = evaluate_list(text, scope) if option.kind in ("ints", "floats") else [evaluate(text, scope)]
        if option.kind in ("int", "ints"):
            numbers = [whole(each, "it") for each in numbers]
    except InputError as error:
        raise InputError(f"{keyword(option.name)}: {error}") from None
    return numbers if option.kind in ("ints", "floats") else numbers[0]
