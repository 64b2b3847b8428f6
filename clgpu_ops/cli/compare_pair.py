"""Loads and diagnoses one pair of tensors for `clops compare`, whether given by name or found in two folders."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from clgpu_ops import compare
from clgpu_ops.checks.diagnosis import check_rows
from clgpu_ops.checks.report import Check, Json
from clgpu_ops.checks.rows import Row, columns
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.cli.session import Session
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import dtype_name
from clgpu_ops.tensors.output import open_output
from clgpu_ops.tensors.shapes import show_shape
from clgpu_ops.tensors.sources import Source
from clgpu_ops.tensors.types import TensorType

SIDES = ("actual", "expected")


class Diagnosis(NamedTuple):
    """The full comparison of one pair. It holds no tensor."""

    inputs: list[Json]
    check: Check
    heatmap: str | None  # The picture's path, if one was drawn.

    def to_dict(self) -> Json:
        return {"inputs": self.inputs, **self.check, "heatmap": self.heatmap}

    def rows(self) -> list[Row]:
        lines = columns([(show_shape(each["shape"]), each["dtype"]) for each in self.inputs])
        return [
            *((side, f"{line}  {each['source']}") for side, line, each in zip(SIDES, lines, self.inputs, strict=True)),
            *check_rows(self.check, in_full=True),
            *([("heatmap", self.heatmap)] if self.heatmap else []),
        ]


def diagnose(
    session: Session,
    sources: Sequence[Source],
    arrays: tuple[Array, Array],
    options: Mapping[str, Any],
    heatmap: str | None,
) -> Diagnosis:
    """Compares a pair in full, and draws its heat map if that has a path. `options` are the keywords of `compare`."""
    a, e = arrays
    check = compare(a, e, **options).to_dict()
    if heatmap is not None and (a.shape != e.shape or not a.size):
        session.warnings.append("no heat map is drawn, since that needs elements and equal shapes.")
        heatmap = None
    if heatmap is not None:
        from clgpu_ops.checks.heatmap import draw

        tensor = TensorType(a.shape, options["order"], options["format"])
        tolerance = Tolerance(**cast(Json, check["tolerance"]))
        with open_output(heatmap) as stream:
            draw(a, e, tolerance, tensor, check["message"].capitalize().removesuffix("."), stream)
    inputs = [
        {"source": source.name, "shape": list(array.shape), "dtype": dtype_name(array.dtype)}
        for source, array in zip(sources, arrays, strict=True)
    ]
    return Diagnosis(inputs, check, heatmap)
