"""`clops info`."""

from collections.abc import Iterable, Iterator

import click

from clgpu_ops.api.options import checked
from clgpu_ops.checks.report import Json
from clgpu_ops.checks.rows import Row, Styled, columns
from clgpu_ops.cli import params
from clgpu_ops.cli.help import Command
from clgpu_ops.cli.session import Session
from clgpu_ops.tensors.layout import Order, is_for_buffers
from clgpu_ops.tensors.shapes import plural, show_ints, show_shape

_LARGEST_WINDOW = 11  # A tensor with larger planes is hardly a filter, so the text report leaves those formats out.


@click.command(
    cls=Command,
    params=[params.order_option("nchw"), *params.report_options()],
    examples=("info in.npy", "info photo.npy --order nhwc --max-image 4096x4096"),
    help=f"Show a tensor's range, and the format that suits each dump.\n\n{params.INPUT_HELP}",
)
@click.argument("input", type=params.PATH)
@click.option("--max-image", type=params.ints, metavar="WxH", help="Mark the formats that do not fit.")
@click.pass_obj
def info(session: Session, input: str, order: Order, max_image: tuple[int, ...] | None) -> None:
    from clgpu_ops.tensors.summary import summarize

    checked({"max_image": max_image})
    (source,) = session.sources(input)
    session.begin_work()
    facts = {"op": "info", "source": source.name, **summarize(session.load(source, order), order, max_image)}
    session.report(facts, lambda: list(_rows(facts, max_image or ())))


def _rows(facts: Json, max_image: tuple[int, ...]) -> Iterator[Row]:
    yield (
        "tensor",
        Styled(f"{show_shape(facts['shape'])} {facts['dtype']}", "bold"),
        f"  {facts['order']}  {facts['source']}",
    )
    ends = [f"{end:.8g}" if isinstance(end, float) else str(end) for end in (facts["min"], facts["max"])]
    span = "no finite value" if facts["min"] is None else " to ".join(ends)
    yield "values", f"{span}; {facts['nan']:,} NaN, {facts['inf']:,} infinite"
    overflow = Styled(f"does not fit: {plural(facts['fp16_overflows'], 'value')} would become infinite", "red")
    vanishing = f"; {plural(facts['fp16_underflows'], 'value')} would become zero" if facts["fp16_underflows"] else ""
    yield "fp16", "fits" if facts["fits_fp16"] else overflow, vanishing
    formats = facts["formats"]
    cells = [(show_shape(each["image"]), f"{each['padding']:.1%}", show_ints(each["work_size"])) for each in formats]
    heading, *lines = columns([("image", "padding", "work size"), *cells])
    yield "format", Styled(heading, "dim")
    for each, line in zip(formats, lines, strict=True):
        mark = f"  does not fit {show_shape(max_image)}" if each["fits"] is False else ""
        yield each["format"], line, Styled(mark, "red")
    yield from _table("dumps", ("from", "--format", "layout", "axes", "image", "values"), map(_dump, facts["dumps"]))
    filters = [(each["format"], each["takes"], show_shape(each["image"])) for each in facts["filters"]]
    if filters and max(facts["shape"][2:], default=1) <= _LARGEST_WINDOW:
        yield from _table("filters", ("--format", "takes", "texels"), filters)


def _dump(dump: Json) -> tuple[str, ...]:
    in_buffer = dump["mem"] == "buffer" and not is_for_buffers(dump["format"])
    return (
        f"{dump['framework']} {dump['mem']}",
        dump["format"] + " --mem buffer" * in_buffer,
        dump["layout"],
        dump["axes"],
        show_shape(dump["image"]) if dump["image"] else "",
        f"{dump['values']:,}",
    )


def _table(label: str, heading: tuple[str, ...], cells: Iterable[tuple[str, ...]]) -> Iterator[Row]:
    first, *lines = columns([heading, *cells])
    yield label, Styled(first, "dim")
    yield from (("", line) for line in lines)
