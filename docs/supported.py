"""Writes onnx.md from the translators' declarations: python docs/supported.py > docs/onnx.md"""

import textwrap
from collections import defaultdict

from clgpu_ops.graph.onnx_import.importer import BY_DEFINITION, FOLDED
from clgpu_ops.graph.onnx_import.node import TRANSLATORS

INTRODUCTION = """# ONNX operators

<!-- Written by docs/supported.py. Edit the declarations in clgpu_ops/graph/onnx_import/, and run it. -->

[`clops model`](models.md) runs these, from opset 9 to the newest that the installed `onnx` knows. A node of any
other type is folded if it needs only constants and shapes. [Accuracy](accuracy.md#onnxs-cases) has the count of ONNX's
own cases that pass."""

LIMITS = """An input that sets a shape or an option, such as a Reshape's sizes, must follow from constants and shapes,
or be an input of the model itself. Tensors are floats, [integers](models.md#types) or booleans, of rank 6 at most.
Not supported: quantized models, bfloat16 and smaller types, strings, sequences, loops and recurrent layers."""


def listed(start: str, names: list[str]) -> str:
    return textwrap.fill(f"{start}{', '.join(sorted(names))}.", 120)


if __name__ == "__main__":
    notes = {**{name: each.note for name, each in TRANSLATORS.items()}, **FOLDED}
    by_note = defaultdict(list)
    for name, note in sorted(notes.items()):
        by_note[note].append(name)
    table = [f"| {', '.join(names)} | {note} |" for note, names in by_note.items() if note]
    parts = [
        INTRODUCTION,
        listed("", [*notes, *BY_DEFINITION]),
        "## Limits",
        LIMITS,
        "\n".join(["| operators | what is supported |", "| --- | --- |", *table]),
        listed("These can give integers: ", [name for name, each in TRANSLATORS.items() if each.on_integers]),
        listed("These run as the simpler nodes by which the standard defines them: ", list(BY_DEFINITION)),
    ]
    print("\n\n".join(parts))
