"""`clops pack` and `clops unpack`."""

import click

from clgpu_ops.api.options import CommonOptions, checked
from clgpu_ops.checks.report import describe_tensor
from clgpu_ops.checks.rows import Row, Styled
from clgpu_ops.cli import params
from clgpu_ops.cli.destinations import destinations
from clgpu_ops.cli.help import Command
from clgpu_ops.cli.session import Session
from clgpu_ops.errors import InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.layout import (
    DTYPES,
    FRAMEWORKS,
    PACKED_FORMATS,
    PLAIN,
    Order,
    Precision,
    Storage,
    format_name,
    is_for_buffers,
)
from clgpu_ops.tensors.shapes import Shape, check_shape, plural, show_shape
from clgpu_ops.tensors.sources import Source
from clgpu_ops.tensors.types import TensorType


def _options(op: str) -> list[click.Parameter]:
    layout = params.layout_options("nhc4w4", "nchw", PACKED_FORMATS)
    mem = params.in_section("Layout")(
        "--mem", type=params.choice("image", "buffer"), help="Which of a framework's layouts. Default: image."
    )
    return [*layout, mem, params.precision_option(), params.output_option(op), *params.report_options()]


@click.command(
    cls=Command,
    params=_options("pack"),
    examples=("pack x.npy --format mnn -o img.npy", "pack w.npy --format mnn-filter --precision fp16"),
    help=f"Turn a tensor into its (height, width, 4) texels.\n\n{params.INPUT_HELP}",
)
@click.argument("input", type=params.PATH)
@click.pass_obj
def pack(
    session: Session,
    input: str,
    format: str,
    order: Order,
    mem: Storage | None,
    precision: Precision | None,
    output: str | None,
) -> None:
    from clgpu_ops.tensors import dtypes, packing

    (layout, mem), (source, path) = _layout(format, mem), _ends(session, "pack", input, output)
    array = session.load(source, order)
    tensor = TensorType(array.shape, order, layout, DTYPES[precision or dtypes.default_precision(array.dtype)], mem)
    require_host_memory(2 * tensor.nbytes, "packing")
    notes: list[str] = []
    stored = dtypes.in_precision(array, tensor.precision, source.name, notes, session.warnings)
    _finish(session, "pack", source, tensor, packing.pack(stored, tensor), path, notes)


@click.command(
    cls=Command,
    params=_options("unpack"),
    examples=(
        "unpack img.npy --format mnn --shape 2x5x3x7 -o x.npy",
        "unpack dump.bin:dtype=float32 --format mnn-host --shape 1x5x3x7 -o x.npy",
        "unpack dump.bin:dtype=float16 --shape 2x5x3x7 --row-pitch 128 -o x.npy",
    ),
    help=f"Turn texels or a texture dump back into a tensor.\n\n{params.INPUT_HELP}",
)
@click.argument("input", type=params.PATH)
@click.option("--shape", type=params.ints, required=True, metavar="SHAPE", help="The tensor's shape.")
@click.option("--row-pitch", type=params.INT, metavar="BYTES", help="From one row's start to the next in a dump.")
@click.pass_obj
def unpack(
    session: Session,
    input: str,
    shape: Shape,
    row_pitch: int | None,
    format: str,
    order: Order,
    mem: Storage | None,
    precision: Precision | None,
    output: str | None,
) -> None:
    from clgpu_ops.tensors import dtypes, dumps, packing

    check_shape(shape)
    (layout, mem), (source, path) = _layout(format, mem), _ends(session, "unpack", input, output)
    dump = session.load(source, "nhwc")  # A picture is then its rows of pixels.
    tensor = TensorType(shape, order, layout, DTYPES[precision or dtypes.default_precision(dump.dtype)], mem)
    texels = dtypes.numeric(dumps.as_texels(dump, tensor, row_pitch, source.name))
    array = packing.unpack(texels, tensor)
    if dirty := packing.count_dirty_lanes(texels, array):
        session.warnings.append(
            f"{source.name} has {plural(dirty, 'unused lane')} not zero: the kernel that wrote it leaves them "
            "dirty, or --format or --shape is wrong."
        )
    doubt = None if row_pitch or dumps.is_image(dump) else dumps.buffer_doubt(tensor)
    notes = [doubt] if doubt else []
    stored = dtypes.in_precision(array, tensor.precision, source.name, notes, session.warnings)
    _finish(session, "unpack", source, tensor, stored, path, notes)


def _layout(format: str, mem: Storage | None) -> tuple[str, Storage]:
    """The format's canonical name, and what holds the texels."""
    name = format_name(format, PACKED_FORMATS)
    checked({"format": name, "mem": mem}, CommonOptions)
    if mem == "buffer" and name in FRAMEWORKS and FRAMEWORKS[name].buffer == PLAIN:
        raise InputError(
            f"{FRAMEWORKS[name].title}'s buffers hold plain tensors, so there is nothing to pack or unpack. "
            "Read a dump of one as it is, as in dump.bin:dtype=float32:shape=2x5x3x7."
        )
    return name, mem or ("buffer" if is_for_buffers(name) else "image")


def _ends(session: Session, op: str, input: str, output: str | None) -> tuple[Source, str | None]:
    (source,) = session.sources(input)
    ((path,),) = destinations(session, [source], op, [] if output is None else [output])
    session.begin_work()
    session.claim(path)
    return source, path


def _finish(
    session: Session,
    op: str,
    source: Source,
    tensor: TensorType,
    result: Array,
    path: str | None,
    notes: list[str],
) -> None:
    from clgpu_ops.tensors.npy import save_npy

    if path is not None:
        save_npy(path, result)
    notes += filter(None, [tensor.rank_note])
    axes = f", with the axes {tensor.axis_names}" if len(tensor.shape) not in (0, 4) and not tensor.filter else ""
    rows: list[Row] = [
        ("input", source.name),
        ("tensor", f"{show_shape(tensor.shape)} {tensor.dtype} {tensor.order}{axes}"),
        (tensor.mem, f"{tensor.format} {show_shape(tensor.image)}"),
        ("output", f"{show_shape(result.shape)}  ", Styled(path, "bold") if path else Styled("not saved", "dim")),
    ]
    output = {"shape": list(result.shape), "dtype": tensor.dtype, "path": path}
    report = {"op": op, "source": source.name, "tensor": describe_tensor(tensor), "outputs": [output], "notes": notes}
    session.report(report, lambda: rows)
