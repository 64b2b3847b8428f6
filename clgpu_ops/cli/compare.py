"""`clops compare`."""

from typing import Any

import click

from clgpu_ops.api.options import CommonOptions, checked
from clgpu_ops.cli import params
from clgpu_ops.cli.help import Command
from clgpu_ops.cli.session import Session
from clgpu_ops.tensors.layout import ALL_FORMATS, Order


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
        "compare dumps:dtype=float16 golden.npz",
    ),
)
@click.argument("actual", type=params.PATH)
@click.argument("expected", type=params.PATH)
@click.pass_obj
def compare(
    session: Session, /, actual: str, expected: str, format: str, order: Order, heatmap: str | None, **limits: Any
) -> int:
    """Say whether, where and how two tensors, or two folders, differ.

    Exits 0 if they match and 1 if not. The default tolerance is rtol 1e-5 and atol 1e-5, or rtol 2e-3 and
    atol 1e-3 if either is float16. Once any of --rtol, --atol and --ulp is given, the others are 0.

    Two folders or archives are compared tensor by tensor, paired by name, and the first pair that fails is
    diagnosed. DIR:dtype=T describes the raw dumps and text in a folder.
    """
    from clgpu_ops.cli.compare_folders import compare_folders, listings_to_pair
    from clgpu_ops.cli.compare_pair import diagnose

    options = checked({**limits, "format": format, "order": order}, CommonOptions)
    sources = session.sources(actual, expected)
    session.files.writes("the heat map", heatmap)
    listings = listings_to_pair(session, sources)
    session.begin_work()
    session.claim(heatmap)
    if listings:
        return compare_folders(session, sources, listings, options, heatmap)
    found = diagnose(session, sources, session.load_pair(sources[0], sources[1], options), options, heatmap)
    session.report({"op": "compare", **found.to_dict(), "notes": []}, found.rows)
    return session.verdict([found.check])
