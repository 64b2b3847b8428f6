"""Binds a command line to a kernel's signature."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from clgpu_ops.custom import values
from clgpu_ops.custom.expressions import Number, sizes
from clgpu_ops.custom.program import Program
from clgpu_ops.custom.signature import Parameter, Signature
from clgpu_ops.custom.tensors import Load, Tensor, TensorText, lay_out, with_values
from clgpu_ops.errors import InputError
from clgpu_ops.runtime.messages import Argument, Sampler
from clgpu_ops.tensors.layout import PLAIN
from clgpu_ops.tensors.shapes import Shape, round_up, show_ints
from clgpu_ops.tensors.types import TensorType


@dataclass(frozen=True)
class CallText:
    """The parts of the command line that describe one call."""

    inputs: Sequence[TensorText]
    outputs: Sequence[TensorText]
    args: Sequence[str]
    global_size: str
    local_size: str | None
    round_global: bool
    fix_samplers: bool


@dataclass
class Binding:
    """A buffer that is updated in place is among both `inputs` and `outputs`."""

    program: Program
    signature: Signature
    scope: dict[str, Number | Shape]
    inputs: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    values: dict[str, Argument] = field(default_factory=dict)
    numbers: dict[str, list[Number]] = field(default_factory=dict)
    global_size: tuple[int, ...] = ()
    local_size: tuple[int, ...] | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@contextmanager
def _showing(signature: Signature, context: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{context}{error}\n{signature}") from error


def find(signature: Signature, name: str) -> Parameter:
    for index, parameter in enumerate(signature.parameters):
        if name in (parameter.name, str(index)):
            return parameter
    raise InputError(f"kernel {signature.name} has no argument {name!r}.")


def named(signature: Signature, call: CallText) -> CallText:
    """`call` with a parameter's name on every part, checked to bind each parameter once."""
    with _showing(signature):
        args = []
        for text in call.args:
            name, equals, value = text.partition("=")
            if not equals:
                raise InputError(f"--arg {text} is not NAME=VALUE.")
            args.append((find(signature, name).name, value))
        texts = [*call.inputs, *call.outputs]
        taken = {name for name, _ in args} | {find(signature, t.name).name for t in texts if t.name is not None}
        inputs = [_named_tensor(signature, text, taken, "--in") for text in call.inputs]
        outputs = [_named_tensor(signature, text, taken, "--out") for text in call.outputs]
        for tensors in (inputs, outputs):
            names = [text.name for text in tensors] + [name for name, _ in args]
            if twice := [name for name in names if names.count(name) > 1]:
                raise InputError(f"argument {twice[0]} is bound twice.")
        if odd := [each for each in signature.parameters if each.kind == "unsupported"]:
            raise InputError(f"clops cannot pass {odd[0].name}, of type {odd[0].declaration}.")
        if missing := [each for each in signature.parameters if each.name not in taken]:
            flags = " ".join(shlex.join(suggestion(each, signature)) for each in missing)
            raise InputError(f"no value for {', '.join(each.name for each in missing)}. Add, for example: {flags}")
        if not outputs:
            raise InputError("there is no output to look at. Name one with --out NAME or --out NAME=FILE.")
    return replace(call, inputs=inputs, outputs=outputs, args=[f"{name}={value}" for name, value in args])


def _named_tensor(signature: Signature, text: TensorText, taken: set[str], flag: str) -> TensorText:
    def suits(each: Parameter) -> bool:
        return each.kind in ("image", "buffer") and (each.readable if flag == "--in" else each.writable)

    if text.name is not None:
        parameter = find(signature, text.name)
    elif free := [each for each in signature.parameters if suits(each) and each.name not in taken]:
        parameter = free[0]
    else:
        raise InputError(f"no argument is left for {flag} {text}.")
    if not suits(parameter):
        other = "--arg" if parameter.kind not in ("image", "buffer") else "--out" if flag == "--in" else "--in"
        raise InputError(f"{parameter.name} is {parameter.declaration}, so it takes {other}, not {flag}.")
    taken.add(parameter.name)
    return replace(text, name=parameter.name)


def suggestion(parameter: Parameter, signature: Signature) -> list[str]:
    """Options that would bind `parameter`, as a starting point."""
    name = parameter.name
    if parameter.kind in ("image", "buffer"):
        writable = [each for each in signature.parameters if each.writable]
        sure = [each for each in writable if not each.readable or re.search("out|dst|result", each.name, re.I)]
        return ["--out", name] if parameter in (sure or writable[-1:]) else ["--in", f"{name}=random:2x5x3x7"]
    if name[:-1] == "global_size_dim" and name[-1] in "012":
        return ["--arg", f"{name}=global.{'xyz'[int(name[-1])]}"]
    value = {"sampler": "clamp,nearest", "local": "1024"}.get(parameter.kind) or ",".join("1" * len(parameter.scalars))
    return ["--arg", f"{name}={value}"]


def bind(
    program: Program, signature: Signature, call: CallText, default: TensorType, load: Load, constants: dict[str, int]
) -> Binding:
    """`call` has been through `named`."""
    binding = Binding(program, signature, dict(constants))
    scope = binding.scope
    for text in call.inputs:
        source, array, raw = text.read(scope, load)
        keys = {key: value for key, value in text.keys.items() if key != "dtype" or not raw}
        with _showing(signature):
            tensor = lay_out(find(signature, str(text.name)), keys, array.shape, default, program.emulated)
            binding.inputs[tensor.name] = with_values(tensor, array, source, binding.notes, binding.warnings)
        scope |= tensor.scope()
    for text in call.outputs:
        tensor = binding.outputs[str(text.name)] = _output(binding, text, default)
        scope |= tensor.scope()
    _work_sizes(binding, call)
    binding.warnings += _doubts(binding)
    for name, _, value in (each.partition("=") for each in call.args):
        parameter = find(signature, name)
        with _showing(signature, f"--arg {name}={value}: "):
            binding.values[name] = _sampler_checked(
                binding, parameter, call, values.argument(parameter, value, scope, program.emulated)
            )
        if parameter.kind == "value" and value != values.UNUSED:
            binding.numbers[name] = values.numbers(value, scope)
    return binding


def _doubts(binding: Binding) -> Iterator[str]:
    """Bindings that are legal, but seldom what was meant."""
    signature = binding.signature
    if len(binding.global_size) < signature.grid_rank:
        yield f"the kernel reads get_global_id({signature.grid_rank - 1}), which is always 0 here. Try --global blocks."
    if binding.program.emulated and binding.program.precision == "fp32":
        yield "the kernel computes in half, and images are stored and checked in fp32. Add --precision fp16."
    for name, tensor in (binding.inputs | binding.outputs).items():
        if tensor.spec.format == PLAIN and tensor.parameter.size and tensor.nbytes % tensor.parameter.size:
            yield f"{name} ends inside an element of {tensor.parameter.declaration}. Pad it with a ':format='."
        if (
            tensor.spec.mem == "image"
            and tensor.spec.order == "nchw"
            and len(tensor.spec.shape) == 1
            and tensor is not next(iter(binding.inputs.values()), tensor)
        ):
            yield f"{name} lies along W with one channel. For one value a channel, add ':order=nhwc'."


def _output(binding: Binding, text: TensorText, default: TensorType) -> Tensor:
    if text.name in binding.inputs:
        if text.keys:
            raise InputError(f"{text.name} is updated in place, so its keys belong on --in.")
        return binding.inputs[text.name]
    if "shape" in text.keys:
        shape = sizes(text.keys["shape"], binding.scope, f"the shape of {text.name}")
    elif binding.inputs:
        shape = next(iter(binding.inputs.values())).spec.shape
    else:
        raise InputError(f"there is no input to take the shape of {text.name} from. Add ':shape=' to its --out.")
    with _showing(binding.signature):
        return lay_out(find(binding.signature, str(text.name)), text.keys, shape, default, binding.program.emulated)


def _sampler_checked(binding: Binding, parameter: Parameter, call: CallText, value: Argument) -> Argument:
    if not (isinstance(value, Sampler) and value.normalized and parameter.integer_coordinates):
        return value
    fault = f"the normalized sampler {parameter.name} is used with integer coordinates"
    if call.fix_samplers:
        binding.notes.append(f"{fault}, so it was made unnormalized.")
        return value._replace(
            normalized=False, addressing="clamp" if "repeat" in value.addressing else value.addressing
        )
    binding.warnings.append(f"{fault}, which is undefined. Leave out 'normalized', or use --fix-samplers.")
    return value


def _work_sizes(binding: Binding, call: CallText) -> None:
    spec, scope = next(iter(binding.outputs.values())).spec, binding.scope
    presets = {"image": (spec.size,) if spec.format == PLAIN else spec.image, "blocks": spec.default_work_size}
    grid = presets.get(call.global_size) or sizes(call.global_size, scope, "--global")
    if not 1 <= len(grid) <= 3 or max(grid) >= 2**31:
        raise InputError(f"--global takes image, blocks, or 1 to 3 sizes below 2^31, not {show_ints(grid)}.")
    # Kernels compare their ids with the size before any rounding.
    scope |= {f"global.{axis}": size for axis, size in zip("xyz", (*grid, 1, 1), strict=False)}
    binding.global_size = grid
    if call.local_size is None:
        return
    local = sizes(call.local_size, scope, "--local")
    if len(local) > 3 or max(local[len(grid) :], default=1) > 1:
        raise InputError(f"--local {show_ints(local)} has more axes than the global size {show_ints(grid)}.")
    binding.local_size = local = (*local, 1, 1, 1)[: len(grid)]
    binding.global_size = tuple(round_up(size, step) for size, step in zip(grid, local, strict=True))
    if binding.global_size != grid and not call.round_global:
        raise InputError(
            f"--local {show_ints(local)} does not divide the global size {show_ints(grid)}. If the kernel has a "
            f"bounds guard, add --round-global to launch {show_ints(binding.global_size)}."
        )
