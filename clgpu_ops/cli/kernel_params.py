"""The options for users' kernels, which `clops run`, a chain's step and a rival share."""

import click

from clgpu_ops.cli import params
from clgpu_ops.cli.help import Option
from clgpu_ops.kernels.presets import BASE_PRESETS, PRESETS
from clgpu_ops.tensors.layout import ALL_FORMATS

# The names of `build_options`.
BUILDING = "preset", "defines", "include", "build_options", "fix_samplers", "half"


def _complete_preset(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    """The frameworks, and once one of those is typed, its variants."""
    start = start.lower()
    return [
        name
        for name in (PRESETS if start.partition("-")[0] in BASE_PRESETS else BASE_PRESETS)
        if name.startswith(start)
    ]


def build_options() -> list[Option]:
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
        option(
            "--half", type=params.choice("real", "wide"), help="Half arithmetic in half (the default), or in float."
        ),
    ]


def call_options() -> list[Option]:
    option = params.in_section("Options")
    return [
        option("--kernel", "name", metavar="NAME", help="Needed if the file has several."),
        option("--in", "inputs", multiple=True, metavar="NAME=INPUT", help="An image or buffer to read."),
        option("--out", "outputs", multiple=True, metavar="NAME[=FILE]", help="One to write; it may also be an --in."),
        option(
            "--arg", "args", multiple=True, metavar="NAME=VALUE", help="Numbers, a sampler, local bytes, or 'unused'."
        ),
        option("--global", "global_size", metavar="SIZES", help="image (the default), blocks, or X[,Y[,Z]]."),
        option("--local", metavar="X,Y[,Z]", help="The work-group size. Default: the driver's."),
        option("--round-global", is_flag=True, help="Round the global size up to --local."),
    ]


def check_options() -> list[Option]:
    """Those that cover a whole pipeline."""
    check = params.in_section("Checks")
    return [
        check("--reference", metavar="OPERATOR|FILE.py:FUNCTION", help="Check against 'relu' or your function."),
        check("--sweep", is_flag=True, help="Find the smallest shape of the first input that fails."),
        check("--sweep-values", is_flag=True, help="Find the mildest large, tiny or odd values that fail."),
        check("--vary", multiple=True, metavar="NAME=A,B|A..B", help="A variable for arithmetic; a sweep varies it."),
        check("--where", multiple=True, metavar="CONDITION", help="Sweep only the cases where this holds."),
        check("--check-padding", is_flag=True, help="Fail if garbage in unused lanes changes the result."),
        check("--sanitize", is_flag=True, help="Run in Oclgrind, to find invalid accesses and races."),
    ]


def fault_options() -> list[Option]:
    check = params.in_section("Checks")
    return [
        check("--allow-unwritten", is_flag=True, help="Permit output elements that are never written."),
        check(
            "--timeout", type=params.FLOAT, metavar="SECONDS", help="For one launch. Default: 60; 600 with --sanitize."
        ),
    ]


def tune_define_option() -> Option:
    help = "Also try these values of a macro."
    return params.in_section("Speed")("--tune-define", multiple=True, metavar="NAME=A,B", help=help)


def layout_options() -> list[Option]:
    help = "With buffer, --format is for float buffers too."
    mem = params.in_section("Layout")("--mem", type=params.choice("image", "buffer"), help=help)
    return [params.precision_option(), *params.layout_options(None, None, ALL_FORMATS), mem]
