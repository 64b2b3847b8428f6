"""`clops run` and `clops compile`: their options."""

from typing import Any

import click

from clgpu_ops.cli import params
from clgpu_ops.cli.help import Command, Option
from clgpu_ops.cli.session import Session
from clgpu_ops.kernels.presets import BASE_PRESETS, PRESETS
from clgpu_ops.tensors.layout import ALL_FORMATS


def _complete_preset(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    """The frameworks, and once one of those is typed, its variants."""
    start = start.lower()
    return [
        name
        for name in (PRESETS if start.partition("-")[0] in BASE_PRESETS else BASE_PRESETS)
        if name.startswith(start)
    ]


def _build_options() -> list[Option]:
    option = params.in_section("Building")
    return [
        option(
            "--preset",
            metavar="NAME",
            shell_complete=_complete_preset,
            help=f"The macros and layout of {', '.join(BASE_PRESETS)}. mnn-high, mnn-normal and mnn-low are MNN's "
            "precision modes. Add -fast for the framework's math flags.",
        ),
        option("-I", "include", type=params.PATH, multiple=True, metavar="DIR", help="Look for includes here."),
        option("-D", "defines", multiple=True, metavar="NAME[=VALUE]", help="Define a macro."),
        option("--build-option", "build_options", multiple=True, metavar="FLAG", help="Pass a flag to the compiler."),
        option("--fix-samplers", is_flag=True, help="Mend normalized samplers used with integer coordinates."),
        params.precision_option(),
        option(
            "--half", type=params.choice("real", "wide"), help="Half arithmetic in half (the default), or in float."
        ),
    ]


def _call_options() -> list[Option]:
    option, check = params.in_section("Options"), params.in_section("Checks")
    return [
        option("--kernel", "name", metavar="NAME", help="Needed if the file has several."),
        option("--list", "listing", is_flag=True, help="Show each signature, and a command to start from."),
        option("--in", "inputs", multiple=True, metavar="NAME=INPUT", help="An image or buffer to read."),
        option("--out", "outputs", multiple=True, metavar="NAME[=FILE]", help="One to write; it may also be an --in."),
        option(
            "--arg", "args", multiple=True, metavar="NAME=VALUE", help="Numbers, a sampler, local bytes, or 'unused'."
        ),
        option(
            "--global",
            "global_size",
            default="image",
            metavar="SIZES",
            help="image (the default), blocks, or X[,Y[,Z]].",
        ),
        option("--local", metavar="X,Y[,Z]", help="The work-group size. Default: the driver's."),
        option("--round-global", is_flag=True, help="Round the global size up to --local."),
        check("--expect", multiple=True, metavar="[NAME=]FILE", help="Check an output against this tensor."),
        check("--reference", metavar="OPERATOR|FILE.py:FUNCTION", help="Check against 'relu' or your function."),
        *params.tolerance_options("Checks"),
        check("--sweep", is_flag=True, help="Find the smallest shape of the first input that fails."),
        check("--sweep-values", is_flag=True, help="Find the mildest large, tiny or odd values that fail."),
        check("--vary", multiple=True, metavar="NAME=A,B|A..B", help="A variable for arithmetic; a sweep varies it."),
        check("--where", multiple=True, metavar="CONDITION", help="Sweep only the cases where this holds."),
        check("--check-padding", is_flag=True, help="Fail if garbage in unused lanes changes the result."),
        check("--sanitize", is_flag=True, help="Run in Oclgrind, to find invalid accesses and races."),
        check("--allow-unwritten", is_flag=True, help="Permit output elements that are never written."),
        check(
            "--timeout", type=params.FLOAT, metavar="SECONDS", help="For one launch. Default: 60; 600 with --sanitize."
        ),
        *params.speed_options(),
        params.in_section("Speed")(
            "--tune-define", multiple=True, metavar="NAME=A,B", help="Also try these values of a macro."
        ),
    ]


@click.command(
    cls=Command,
    params=[
        *_call_options(),
        *_build_options(),
        *params.layout_options(None, None, ALL_FORMATS),
        params.in_section("Layout")(
            "--mem", type=params.choice("image", "buffer"), help="With buffer, --format is for float buffers too."
        ),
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
        *_build_options(),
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
