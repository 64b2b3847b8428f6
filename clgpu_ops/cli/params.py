"""The options that commands share."""

import shlex
from collections.abc import Callable
from typing import Any

import click

from clgpu_ops.cli.help import Option
from clgpu_ops.errors import InputError
from clgpu_ops.tensors.layout import FILTERS, FORMATS, with_aliases
from clgpu_ops.tensors.shapes import parse_ints, show_ints
from clgpu_ops.tensors.text_limits import check_digits


def _limited(plain: Callable[[Any], Any], name: str) -> Callable[[Any], Any]:
    """One of click's number types, held to the limit on digits. `name` is what --help calls it."""

    def convert(value: Any) -> Any:
        try:
            check_digits(str(value))
        except InputError as error:
            raise click.BadParameter(str(error)) from error
        return plain(value)

    convert.__name__ = name
    return convert


INT, FLOAT = _limited(click.INT, "integer"), _limited(click.FLOAT, "float")
# Completes file names, and leaves every check to the code that opens the file.
PATH = click.Path(readable=False, allow_dash=True)

# The keywords whose flag is not their own name.
_FLAGS = {
    "output": "-o",
    "name": "--kernel",
    "include": "-I",
    "defines": "-D",
    "inputs": "--in",
    "outputs": "--out",
    "args": "--arg",
    "global_size": "--global",
}
_ITS_OWN = "the operator's or preset's"
QUOTE_HINT = " Quote a step with its inputs and options, as 'scale --scale 2'."
INPUT_HELP = (
    "INPUT is a .npy, .npz, .safetensors or ONNX .pb file, numbers in text, a PNG or JPEG picture, - for standard "
    "input, or random:2x5x3x7. Add :key=NAME for a member of an archive, :dtype=T:shape=S for a raw dump or text, "
    "and :seed=N, :scale=X or :low=A:high=B for random values."
)


def flag(name: str, value: object = None) -> str:
    """How the command line writes a keyword of the Python API, with its value if one is given."""
    word = _FLAGS.get(name) or "--" + name.replace("_", "-")
    if value is None or value is True:
        return word
    if isinstance(value, dict):
        return " ".join(flag(name, _entry(key, each)) for key, each in value.items())
    return shlex.join([word, show_ints(value) if isinstance(value, list | tuple) else str(value)])


def _entry(name: str, value: object) -> str:
    """NAME, NAME=VALUE, or for a mapping of keys NAME:KEY=VALUE."""
    if isinstance(value, dict):
        return name + "".join(f":{key}={each}" for key, each in value.items())
    return name if value is None else f"{name}={value}"


def ints(text: str | tuple[int, ...]) -> tuple[int, ...]:
    """A click type for `2x5x3x7` and `2,5,3,7`."""
    try:
        return parse_ints(text) if isinstance(text, str) else text
    except InputError as error:
        raise click.BadParameter(str(error)) from error


def floats(text: str | tuple[float, ...]) -> tuple[float, ...]:
    """A click type for `1,1,0.5,0.5`."""
    return tuple(map(FLOAT, text.split(","))) if isinstance(text, str) else text


def choice(*names: str) -> "click.Choice[str]":
    return click.Choice(names, case_sensitive=False)


def in_section(title: str) -> Callable[..., Option]:
    return lambda *names, **settings: Option(names, section=title, **settings)


def format_option(default: str | None, formats: tuple[str, ...]) -> Option:
    def complete(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
        return [name for name in with_aliases(formats) if name.startswith(start.lower())]

    # There are too many filter formats for a line of help.
    names = ", ".join(with_aliases(tuple(name for name in formats if name not in FILTERS)))
    filters = ", or a filter's, which 'clops info' lists" if FILTERS.keys() & formats else ""
    help = f"{names}{filters}. Default: {default or _ITS_OWN}."
    return in_section("Layout")("--format", metavar="NAME", default=default, shell_complete=complete, help=help)


def layout_options(format: str | None, order: str | None, formats: tuple[str, ...] = FORMATS) -> list[Option]:
    return [format_option(format, formats), order_option(order)]


def mem_option() -> Option:
    return in_section("Layout")(
        "--mem", type=choice("auto", "image", "buffer"), help="Default: auto, an image if it fits."
    )


def speed_options(tune_budget: int = 10) -> list[Option]:
    option = in_section("Speed")
    return [
        repeat_option(),
        option("--tune", is_flag=True, help="Search for the quickest launch, and remember it."),
        option("--tune-budget", type=FLOAT, metavar="SECONDS", help=f"For the search. Default: {tune_budget}."),
        option("--tuning-file", type=PATH, metavar="FILE", help="Keep tuned launches here, not in the cache."),
        option("--no-tuned", is_flag=True, help="Ignore tuned launches."),
        option("--baseline", type=PATH, metavar="REPORT.json", help="Fail if slower than this --json report."),
        option("--max-slowdown", type=FLOAT, metavar="R", help="By more than this ratio. Default: 1.2."),
    ]


def order_option(default: str | None) -> Option:
    help = f"Which axis of the file holds the channels. Default: {default or _ITS_OWN}."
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


def output_option(op: str, multiple: bool = False) -> Option:
    help = f"Write here; - is standard output. Default: in.{op}.npy beside in.npy."
    return in_section("Output")("-o", "--output", "output", type=PATH, multiple=multiple, help=help)


def output_options(op: str, many_inputs: bool) -> list[Option]:
    option = in_section("Output")
    into = (
        "Take many inputs, and write here under their names." if many_inputs else "Write here, under the input's name."
    )
    return [
        output_option(op, multiple=True),
        option("--out-dir", type=PATH, metavar="DIR", help=into),
        no_output_option(),
        *report_options(),
    ]


def tolerance_options(section: str) -> list[Option]:
    option = in_section(section)
    return [
        option("--rtol", type=FLOAT, metavar="R", help="Allow an error of R times the expected value."),
        option("--atol", type=FLOAT, metavar="A", help="Allow an error of A on top of that."),
        option("--ulp", type=INT, metavar="N", help="Also allow N units in the last place."),
    ]


def remote_option() -> Option:
    """It acts on the session, and does not reach the command's function."""

    def record(ctx: click.Context, param: click.Parameter, value: str | None) -> None:
        if ctx.obj is not None and value is not None:
            ctx.obj.remote = value

    help = "Use a phone or a board: adb[:SERIAL] or ssh://[USER@]HOST[:PORT]; also CLOPS_REMOTE."
    return in_section("Device")("--remote", metavar="ADDRESS", expose_value=False, callback=record, help=help)


def device_options() -> list[Option]:
    option = in_section("Device")
    return [
        remote_option(),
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
        option("--max-work-group", type=INT, metavar="N", help="Act as a device with this work-group limit."),
    ]


def repeat_option() -> Option:
    return in_section("Speed")("--repeat", type=INT, metavar="N", help="After a warm-up, time N launches.")


def launch_options() -> list[Option]:
    """With `layout_options`, the keywords of `Runner` and `Runner.run`."""
    device, check = in_section("Device"), in_section("Checks")
    return [
        precision_option(),
        mem_option(),
        *device_options(),
        device("--local", type=ints, metavar="X,Y[,Z]", help="The work-group size."),
        *limit_options(),
        check("--verify", is_flag=True, help="Check the result against NumPy."),
        check("--expect", type=PATH, multiple=True, metavar="FILE", help="Check the result against this tensor."),
        *tolerance_options("Checks"),
        *speed_options(),
    ]
