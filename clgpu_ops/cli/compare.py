"""`clops compare`."""

from typing import Any, cast

import click

from clgpu_ops.api.options import CommonOptions, checked
from clgpu_ops.checks.diagnosis import check_rows
from clgpu_ops.checks.report import Json
from clgpu_ops.checks.rows import Row, columns
from clgpu_ops.cli import params
from clgpu_ops.cli.help import Command
from clgpu_ops.cli.session import Session
from clgpu_ops.tensors.layout import ALL_FORMATS, Order
from clgpu_ops.tensors.output import open_output
from clgpu_ops.tensors.shapes import show_shape
from clgpu_ops.tensors.types import TensorType


@click.command(
    cls=Command,
    params=[
        *params.tolerance_options("Options"),
        *params.layout_options("nhc4w4", "nchw", ALL_FORMATS),
        params.in_section("Output")(
            "--heatmap", type=params.PATH, metavar="FILE.png", help="Draw each channel's error."
        ),
        *params.report_options(),
    ],
    examples=(
        "compare out.npy golden.npy",
        "compare out.npy golden.npy --ulp 2 --format mindspore --heatmap error.png",
    ),
)
@click.argument("actual", type=params.PATH)
@click.argument("expected", type=params.PATH)
@click.pass_obj
def compare(
    session: Session, /, actual: str, expected: str, format: str, order: Order, heatmap: str | None, **limits: Any
) -> int:
    """Say whether, where and how two tensors differ.

    Exits 0 if they match and 1 if not. The default tolerance is rtol 1e-5 and atol 1e-5, or rtol 2e-3 and
    atol 1e-3 if either is float16. Once any of --rtol, --atol and --ulp is given, the others are 0.
    """
    from clgpu_ops import compare
    from clgpu_ops.checks.tolerance import Tolerance
    from clgpu_ops.tensors.dtypes import dtype_name

    options = checked({**limits, "format": format, "order": order}, CommonOptions)
    sources = session.sources(actual, expected)
    session.files.writes("the heat map", heatmap)
    session.begin_work()
    session.claim(heatmap)
    a, e = arrays = [session.load(source) for source in sources]
    check = compare(a, e, **options).to_dict()
    tensor, tolerance = TensorType(a.shape, order, options["format"]), Tolerance(**cast(Json, check["tolerance"]))
    if heatmap is not None and (a.shape != e.shape or not a.size):
        session.warnings.append("no heat map is drawn, since that needs elements and equal shapes.")
        heatmap = None
    if heatmap is not None:
        from clgpu_ops.checks.heatmap import draw

        with open_output(heatmap) as stream:
            draw(a, e, tolerance, tensor, check["message"].capitalize().removesuffix("."), stream)

    inputs = [
        {"source": source.name, "shape": list(array.shape), "dtype": dtype_name(array.dtype)}
        for source, array in zip(sources, arrays, strict=True)
    ]
    lines = columns([(show_shape(array.shape), dtype_name(array.dtype)) for array in arrays])
    rows: list[Row] = [
        *((role, f"{line}  {s.name}") for role, line, s in zip(("actual", "expected"), lines, sources, strict=True)),
        *check_rows(check, in_full=True),
        *([("heatmap", heatmap)] if heatmap else []),
    ]
    session.report({"op": "compare", "inputs": inputs, **check, "heatmap": heatmap}, lambda: rows)
    return session.verdict([check])
