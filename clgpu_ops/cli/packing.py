"""`clops pack` and `clops unpack`."""

import click

from clgpu_ops.checks.report import describe_tensor
from clgpu_ops.checks.rows import Row, Styled
from clgpu_ops.cli import params
from clgpu_ops.cli.destinations import destinations
from clgpu_ops.cli.help import Command
from clgpu_ops.cli.session import Session
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.layout import DTYPES, IMAGE_FORMATS, Order, Precision, format_name
from clgpu_ops.tensors.shapes import Shape, check_shape, plural, show_shape
from clgpu_ops.tensors.sources import Source
from clgpu_ops.tensors.types import TensorType


def _options(op: str) -> list[click.Parameter]:
    layout = params.layout_options("nhc4w4", "nchw", IMAGE_FORMATS)
    return [*layout, params.precision_option(), params.output_option(op), *params.report_options()]


@click.command(
    cls=Command,
    params=_options("pack"),
    examples=("pack x.npy --format mnn -o img.npy", "pack w.npy --format mnn-filter --precision fp16"),
    help=f"Turn a tensor into its (height, width, 4) texels.\n\n{params.INPUT_HELP}",
)
@click.argument("input", type=params.PATH)
@click.pass_obj
def pack(
    session: Session, input: str, format: str, order: Order, precision: Precision | None, output: str | None
) -> None:
    from clgpu_ops.tensors import dtypes, packing

    layout, (source, path) = format_name(format, IMAGE_FORMATS), _ends(session, "pack", input, output)
    array = session.load(source)
    tensor = TensorType(array.shape, order, layout, DTYPES[precision or dtypes.default_precision(array.dtype)])
    require_host_memory(2 * tensor.nbytes, "packing")
    notes: list[str] = []
    stored = dtypes.in_precision(array, tensor.precision, source.name, notes, session.warnings)
    _finish(session, "pack", source, tensor, packing.pack(stored, tensor), path, notes)


@click.command(
    cls=Command,
    params=_options("unpack"),
    examples=(
        "unpack img.npy --format mnn --shape 2x5x3x7 -o x.npy",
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
    precision: Precision | None,
    output: str | None,
) -> None:
    from clgpu_ops.tensors import dtypes, packing

    check_shape(shape)
    layout, (source, path) = format_name(format, IMAGE_FORMATS), _ends(session, "unpack", input, output)
    dump = session.load(source)
    tensor = TensorType(shape, order, layout, DTYPES[precision or dtypes.default_precision(dump.dtype)])
    texels = dtypes.numeric(packing.as_texels(dump, tensor, row_pitch, source.name))
    array = packing.unpack(texels, tensor)
    if dirty := packing.count_dirty_lanes(texels, array):
        session.warnings.append(
            f"{source.name} has {plural(dirty, 'unused lane')} not zero: the kernel that wrote it leaves them "
            "dirty, or --format or --shape is wrong."
        )
    notes: list[str] = []
    stored = dtypes.in_precision(array, tensor.precision, source.name, notes, session.warnings)
    _finish(session, "unpack", source, tensor, stored, path, notes)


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
    rows: list[Row] = [
        ("input", source.name),
        ("tensor", f"{show_shape(tensor.shape)} {tensor.dtype} {tensor.order}"),
        ("image", f"{tensor.format} {show_shape(tensor.image)}"),
        ("output", f"{show_shape(result.shape)}  ", Styled(path, "bold") if path else Styled("not saved", "dim")),
    ]
    output = {"shape": list(result.shape), "dtype": tensor.dtype, "path": path}
    report = {"op": op, "source": source.name, "tensor": describe_tensor(tensor), "outputs": [output], "notes": notes}
    session.report(report, lambda: rows)
