"""Makes a command of each operator's declaration."""

import inspect
from functools import cache
from typing import Any

import click

from clgpu_ops.cli import params
from clgpu_ops.cli.help import Command, Option
from clgpu_ops.cli.jobs import FileStep, run_files
from clgpu_ops.cli.session import Session
from clgpu_ops.ops.base import Operator
from clgpu_ops.ops.fields import OptionField, option_fields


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
