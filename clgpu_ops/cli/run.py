"""`clops run` and `clops compile`: their options."""

from typing import Any

import click

from clgpu_ops.cli import kernel_params, params
from clgpu_ops.cli.help import Command, Option
from clgpu_ops.cli.session import Session

_option, _check = params.in_section("Options"), params.in_section("Checks")


@click.command(
    cls=Command,
    params=[
        _option("--list", "listing", is_flag=True, help="Show each signature, and a command to start from."),
        *kernel_params.call_options(),
        _check("--expect", multiple=True, metavar="[NAME=]FILE", help="Check an output against this tensor."),
        *kernel_params.check_options(),
        *kernel_params.fault_options(),
        *params.tolerance_options("Checks"),
        params.in_section("Speed")(
            "--versus", multiple=True, metavar="'FILE OPTIONS'", help="Check and time another kernel, or an operator."
        ),
        *params.speed_options(),
        kernel_params.tune_define_option(),
        *kernel_params.build_options(),
        *kernel_params.layout_options(),
        params.in_section("Output")("-o", "--output", "output", type=params.PATH, help="The first output's file."),
        params.no_output_option(),
        *params.report_options(),
        *params.device_options(),
        *params.limit_options(),
    ],
    examples=(
        "run pool.cl --preset paddle --list",
        "run relu.cl --in input=x.npy --out output=y.npy --expect golden.npy",
        "run pool.cl --in x=random:2x5x4x8 --out y:shape=x.n,x.c,x.h//2,x.w//2 \\\n"
        "    --arg width=x.w --global blocks --reference ref.py:pool --sweep",
        "run relu.cl --in x=random:1x64x56x56 --out y --reference relu --versus 'fast.cl --local 8,8'",
    ),
)
@click.argument("file", type=params.PATH)
@click.pass_obj
def run(session: Session, /, **values: Any) -> int:
    """Run, check and debug your own kernel.

    FILE is OpenCL C, SPIR-V, or a file from 'clops compile'. It is code, and runs with your rights, as does
    a --reference file.

    NAME is an argument's name or position. --in and --out take :format=, :order=, :dtype= and :shape=. Shapes,
    --arg, --global and --local take arithmetic over NAME.n, .c, .h, .w, .c4, .width, .height, .size and
    global.x, .y, .z, with ceil_div, round_up, min and max.
    """
    from clgpu_ops.cli.kernel_list import list_kernels
    from clgpu_ops.cli.user_kernel import run_kernel

    return (list_kernels if values["listing"] else run_kernel)(session, values)


@click.command(
    cls=Command,
    params=[
        Option(["-o", "--output", "output"], type=params.PATH, required=True, help="The file to write."),
        *kernel_params.build_options(),
        params.precision_option(),
        *params.report_options(),
        *params.device_options(),
    ],
    examples=("compile pool.cl --preset paddle -I include -o pool.bin",),
)
@click.argument("file", type=params.PATH)
@click.pass_obj
def compile(session: Session, /, **values: Any) -> None:
    """Build a kernel file ahead of time, for one device.

    'clops run' takes the result in place of the source.
    """
    from clgpu_ops.cli.user_kernel import compile_file

    compile_file(session, values)
