"""Writes operators.md from the operators' declarations: python docs/operators.py > docs/operators.md"""

import inspect
from collections.abc import Iterator
from itertools import groupby

from clgpu_ops.cli.params import flag
from clgpu_ops.ops import operators
from clgpu_ops.ops.base import Operator
from clgpu_ops.ops.fields import option_fields

INTRODUCTION = """# Operators

<!-- Written by docs/operators.py. Edit the declarations in clgpu_ops/ops/, and run it. -->

Each works in every [format](formats.md), on images and buffers, in fp32 and fp16, and takes the
[common options](cli.md#options-of-commands-that-launch-kernels). Semantics and option names follow ONNX. Axes are
those of the file, and negative ones count from the end. "Exact" means NumPy's float32 result, rounded once in
fp16; see [Accuracy](accuracy.md) for the rest, and for what is not supported."""


def entry(kind: type[Operator]) -> Iterator[str]:
    yield f"### {kind.name}"
    yield f"`clops {kind.name} {' '.join(kind.inputs)}`, or `{kind.__name__}` in Python.{' Exact.' * kind.exact}"
    yield (inspect.getdoc(kind) or "").replace("*", r"\*")
    rows = ["| option | meaning |", "| --- | --- |"]
    for each in option_fields(kind):
        value = r"\|".join(each.choices) or each.metavar or ""
        default = "" if each.default is None or each.kind == "flag" else f" Default: {each.default}."
        rows.append(f"| `{f'{flag(each.name)} {value}'.strip()}` | {each.help}{default} |")
    yield from ["\n".join(rows)] * (len(rows) > 2)


if __name__ == "__main__":
    parts = [INTRODUCTION]
    for family, kinds in groupby(operators().values(), lambda kind: kind.family):
        parts += [f"## {family.capitalize()}", *(part for kind in kinds for part in entry(kind))]
    print("\n\n".join(parts))
