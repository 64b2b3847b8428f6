"""Makes a command of each operator's declaration, and `clops chain`."""

import inspect
from functools import cache
from typing import Any

import click

from clgpu_ops.cli import params
from clgpu_ops.cli.help import Command, Option
from clgpu_ops.cli.jobs import FileStep, run_files
from clgpu_ops.cli.session import Session
from clgpu_ops.errors import InputError
from clgpu_ops.ops import operators
from clgpu_ops.ops.base import Operator
from clgpu_ops.ops.fields import OptionField, option_fields
from clgpu_ops.tensors.layout import Order
from clgpu_ops.tensors.sources import split_words

QUOTE_HINT = " Quote a step with its inputs and options, as 'scale --scale 2'."


def _take_operator(kind: type[Operator], values: dict[str, Any]) -> Operator:
    return kind(**{each.name: values.pop(each.name) for each in option_fields(kind)})


@cache
def operator_command(kind: type[Operator]) -> click.Command:
    single = len(kind.inputs) == 1

    @click.pass_obj
    def callback(session: Session, /, inputs: tuple[str, ...], **values: Any) -> int:
        op = _take_operator(kind, values)
        if not single:
            kind.check_input_count(len(inputs))
        firsts, more = (inputs, ()) if single else (inputs[:1], inputs[1:])
        return run_files(session, firsts, [FileStep(op, more)], op.name, **values)

    sample = " With no INPUT, a small sample is run and checked." * single
    return Command(
        kind.name,
        callback=callback,
        help=f"{inspect.getdoc(kind)}\n\n{params.INPUT_HELP}{sample}",
        examples=[f"{kind.name} {example}" for example in kind.examples],
        params=[
            click.Argument(
                ["inputs"], nargs=-1, type=params.PATH, metavar="[INPUT]..." if single else " ".join(kind.inputs)
            ),
            *map(_option, option_fields(kind)),
            *params.output_options(kind.name, single),
            *params.layout_options(kind.default_format, kind.default_order),
            *params.launch_options(),
        ],
    )


def _option(parameter: OptionField) -> Option:
    if parameter.kind == "flag":
        return Option([params.flag(parameter.name)], is_flag=True, help=parameter.help)
    types = {
        "int": params.INT,
        "float": params.FLOAT,
        "ints": params.ints,
        "floats": params.floats,
        "choice": params.choice(*parameter.choices),
    }
    default = "" if parameter.default is None else f" Default: {parameter.default}."
    return Option(
        [params.flag(parameter.name)],
        type=types[parameter.kind],
        default=parameter.default,
        metavar=parameter.metavar,
        help=parameter.help + default,
    )


def _parse_step(number: int, text: str) -> FileStep:
    try:
        name, *words = split_words(text) or [""]
        if name not in operators():
            raise InputError("it does not start with an operator. See 'clops --help'.")
        kind = operators()[name]
        own = [click.Argument(["inputs"], nargs=-1), *map(_option, option_fields(kind)), params.order_option(None)]
        values = click.Command(name, params=own, add_help_option=False).make_context(name, words).params
        kind.check_input_count(1 + len(values["inputs"]))
        order: Order | None = values["order"]
        return FileStep(_take_operator(kind, values), values["inputs"], order)
    except click.UsageError as error:
        raise InputError(
            f"step {number} ({text}): {error.format_message()} A step takes its operator's own options."
        ) from error
    except InputError as error:
        raise InputError(f"step {number} ({text}): {error}{QUOTE_HINT * (' ' not in text)}") from error


@click.command(
    cls=Command,
    params=[
        Option(["--dump"], type=params.PATH, metavar="DIR", help="Save each step's tensor here."),
        Option(["--no-fuse"], is_flag=True, help="Give each elementwise step a launch of its own."),
        *params.output_options("chain", False),
        *params.layout_options(None, None),
        *params.launch_options(),
    ],
    examples=("chain x.npy 'conv2d w.npy b.npy --pads 1,1,1,1' relu6 global-avg-pool -o y.npy",),
)
@click.argument("input", type=params.PATH)
@click.argument("steps", nargs=-1, required=True, metavar="STEP...")
@click.pass_obj
def chain(session: Session, /, input: str, steps: tuple[str, ...], **values: Any) -> int:
    """Run several operators, with the tensor staying on the device.

    Each STEP is an operator's command line in quotes, less its first input. --verify names the first step that
    departs from NumPy, and shows the error growing.
    """
    parsed = [_parse_step(number, text) for number, text in enumerate(steps, start=1)]
    return run_files(session, (input,), parsed, "chain", **values)
