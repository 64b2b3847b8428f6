"""The options that commands share."""

from collections.abc import Callable

import click

from clgpu_ops.cli.help import Option
from clgpu_ops.errors import InputError
from clgpu_ops.tensors.layout import ALIASES, FORMATS
from clgpu_ops.tensors.shapes import parse_ints

# Completes file names, and leaves every check to the code that opens the file.
PATH = click.Path(readable=False, allow_dash=True)

_BY_PRESET = "the preset's, else the first"
INPUT_HELP = (
    "INPUT is a .npy or .npz file, - for standard input, or random:2x5x3x7. Add :key=NAME for a member of "
    "an .npz, :dtype=T:shape=S for a raw dump, or :seed=N."
)


def ints(text: str | tuple[int, ...]) -> tuple[int, ...]:
    """A click type for `2x5x3x7` and `2,5,3,7`."""
    try:
        return parse_ints(text) if isinstance(text, str) else text
    except InputError as error:
        raise click.BadParameter(str(error)) from error


def choice(*names: str) -> "click.Choice[str]":
    return click.Choice(names, case_sensitive=False)


def in_section(title: str) -> Callable[..., Option]:
    return lambda *names, **settings: Option(names, section=title, **settings)


def layout_options(
    default_format: str | None, default_order: str | None, formats: tuple[str, ...] = FORMATS
) -> list[Option]:
    def complete(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
        return [name for name in (*formats, *ALIASES) if name.startswith(start.lower())]

    option = in_section("Layout")
    return [
        option(
            "--format",
            metavar="NAME",
            default=default_format,
            shell_complete=complete,
            help=f"{', '.join(formats)}, or {', '.join(list(ALIASES)[1:])}. Default: {default_format or _BY_PRESET}.",
        ),
        order_option(default_order),
    ]


def order_option(default: str | None) -> Option:
    help = f"Which axis of the file holds the channels. Default: {default or _BY_PRESET}."
    return in_section("Layout")("--order", type=choice("nchw", "nhwc"), default=default, help=help)


def report_options() -> list[Option]:
    """They act on the session, and do not reach the command's function."""

    def record(ctx: click.Context, param: click.Parameter, value: bool) -> None:
        if ctx.obj is not None:
            setattr(ctx.obj, str(param.name), value)

    option, settings = in_section("Output"), {"is_flag": True, "expose_value": False, "callback": record}
    return [
        option("--json", **settings, help="Report as one JSON object."),
        option("--quiet", **settings, help="Print no report."),
    ]


def output_option(op: str) -> Option:
    help = f"Write here; - is standard output. Default: in.{op}.npy beside in.npy."
    return in_section("Output")("-o", "--output", "output", type=PATH, help=help)


def output_options(op: str) -> list[Option]:
    option = in_section("Output")
    return [
        output_option(op),
        option("--out-dir", type=PATH, metavar="DIR", help="Take many inputs, and write here under their names."),
        no_output_option(),
        *report_options(),
    ]


def tolerance_options(section: str) -> list[Option]:
    option = in_section(section)
    return [
        option("--rtol", type=float, metavar="R", help="Allow an error of R times the expected value."),
        option("--atol", type=float, metavar="A", help="Allow an error of A on top of that."),
        option("--ulp", type=int, metavar="N", help="Also allow N units in the last place."),
    ]


def device_options() -> list[Option]:
    option = in_section("Device")
    return [
        option("--platform", metavar="INDEX|NAME", help="An index or part of a name; also CLOPS_PLATFORM."),
        option("--device", metavar="INDEX|NAME", help="The same, or gpu or cpu; also CLOPS_DEVICE."),
    ]


def precision_option() -> Option:
    help = "Default: fp16 for a float16 file, else fp32."
    return in_section("Layout")("--precision", type=choice("fp32", "fp16"), help=help)


def no_output_option() -> Option:
    return in_section("Output")("--no-output", is_flag=True, help="Write no tensor.")


def limit_options() -> list[Option]:
    option = in_section("Device")
    return [
        option("--max-image", type=ints, metavar="WxH", help="Act as a device with this image limit."),
        option("--max-work-group", type=int, metavar="N", help="Act as a device with this work-group limit."),
    ]


def repeat_option() -> Option:
    return in_section("Checks and timing")("--repeat", type=int, metavar="N", help="After a warm-up, time N launches.")


def launch_options() -> list[Option]:
    """With `layout_options`, the keywords of `Runner` and `Runner.run`."""
    layout, device, check = in_section("Layout"), in_section("Device"), in_section("Checks and timing")
    return [
        precision_option(),
        layout("--mem", type=choice("auto", "image", "buffer"), help="Default: auto, an image if it fits."),
        *device_options(),
        device("--local", type=ints, metavar="X,Y[,Z]", help="The work-group size."),
        *limit_options(),
        check("--verify", is_flag=True, help="Check the result against NumPy."),
        check("--expect", type=PATH, multiple=True, metavar="FILE", help="Check the result against this tensor."),
        *tolerance_options("Checks and timing"),
        repeat_option(),
    ]
