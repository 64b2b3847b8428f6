"""`Call`: what the user gives a kernel, before any of it is evaluated."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from clgpu_ops.errors import InputError, keyword
from clgpu_ops.kernels.expressions import Scope
from clgpu_ops.kernels.signature import Parameter, Signature
from clgpu_ops.kernels.suggestions import Suggestion, suggest
from clgpu_ops.plan.memory import Resident
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import Order, Precision
from clgpu_ops.tensors.shapes import Shape
from clgpu_ops.tensors.types import TensorType


class TensorArgument(NamedTuple):
    name: str | None  # None takes the next free parameter that suits.
    keys: dict[str, Any]  # Such as its format and shape.
    data: str | Array | Resident | None = None  # An input's values, or their file, or random:SHAPE.


class Call(NamedTuple):
    """Sizes and values may be arithmetic over the tensors' shapes, so that one call serves many shapes."""

    inputs: Sequence[TensorArgument]
    outputs: Sequence[TensorArgument]
    args: Sequence[tuple[str, Any]]
    global_size: Any = "image"
    local: Any = None
    round_global: bool = False
    precision: Precision | None = None
    format: str | None = None
    order: Order | None = None
    mem: str | None = None  # With "buffer", the format is for buffers as well as images.
    known: Scope = MappingProxyType({})  # More names for arithmetic: variables, and the sizes of earlier tensors.
    default_precision: Precision | None = None  # In place of the first input's.
    # Given the inputs' types and the names so far, the default shapes of the first outputs.
    output_shapes: Callable[[Mapping[str, TensorType], Scope], Sequence[Shape]] | None = None
    # Given the signature and this call, the call with the parts that the user may leave out.
    completed: Callable[[Signature, "Call"], "Call"] | None = None
    likely_kernel: str | None = None  # Which of several to take, if the user has chosen none.


def resolve_names(signature: Signature, call: Call) -> Call:
    """`call` with a parameter's name on every part, checked to bind each parameter once."""
    with signature.appended_to_errors():
        if call.completed:
            call = call.completed(signature, call._replace(completed=None))
        args = [(signature.find(name).name, value) for name, value in call.args]
        given = [each.name for each in (*call.inputs, *call.outputs) if each.name is not None]
        taken = {name for name, _ in args} | {signature.find(name).name for name in given}
        inputs = [_named_tensor(signature, each, taken, "inputs") for each in call.inputs]
        outputs = [_named_tensor(signature, each, taken, "outputs") for each in call.outputs]
        for tensors in (inputs, outputs):
            names = [each.name for each in tensors] + [name for name, _ in args]
            if twice := [name for name in names if names.count(name) > 1]:
                raise InputError(f"argument {twice[0]} is bound twice.")
        if odd := [each for each in signature.parameters if each.kind == "unsupported"]:
            raise InputError(f"clops cannot pass {odd[0].name}, of type {odd[0].declaration}.")
        keys = {str(each.name): each.keys for each in inputs}
        if missing := suggest(signature, keys, [str(each.name) for each in outputs], dict(args)):
            raise InputError(_no_value(missing))
        if not outputs:
            raise InputError(f"there is no output to look at. Name one with {keyword('outputs')}.")
    return call._replace(inputs=inputs, outputs=outputs, args=args)


def free_tensors(signature: Signature, call: Call) -> list[Parameter]:
    """The images and buffers that `call` does not name."""
    given = [*(each.name for each in (*call.inputs, *call.outputs)), *(name for name, _ in call.args)]
    taken = {signature.find(name).name for name in given if name is not None}
    return [each for each in signature.parameters if each.kind in ("image", "buffer") and each.name not in taken]


def _no_value(missing: Sequence[Suggestion]) -> str:
    hints: dict[str, Any] = {}
    for each in missing:
        hints[each.option] = hints.get(each.option, {}) | each.entry
    names = ", ".join(each.parameter.name for each in missing)
    guessed = ", ".join(each.parameter.name for each in missing if each.guessed)
    return f"no value for {names}. Add, for example: {keyword(**hints)}" + f" (guessed: {guessed})" * bool(guessed)


def _named_tensor(signature: Signature, tensor: TensorArgument, taken: set[str], option: str) -> TensorArgument:
    def suits(each: Parameter) -> bool:
        return each.kind in ("image", "buffer") and (each.readable if option == "inputs" else each.writable)

    if tensor.name is not None:
        parameter = signature.find(tensor.name)
    elif free := [each for each in signature.parameters if suits(each) and each.name not in taken]:
        parameter = free[0]
    else:
        raise InputError(f"no argument is left for one of {keyword(option)}.")
    if not suits(parameter) and parameter.kind != "unsupported":  # `resolve_names` refuses that kind by name.
        other = "args" if parameter.kind not in ("image", "buffer") else "outputs" if option == "inputs" else "inputs"
        raise InputError(
            f"{parameter.name} is {parameter.declaration}, so it takes {keyword(other)}, not {keyword(option)}."
        )
    taken.add(parameter.name)
    return tensor._replace(name=parameter.name)
