"""Carries out `clops run --list`."""

import shlex
import textwrap
from collections.abc import Iterator

from clgpu_ops.checks.report import Json
from clgpu_ops.checks.rows import columns, printable
from clgpu_ops.cli.kernel_line import Values, protect_source
from clgpu_ops.cli.params import flag
from clgpu_ops.cli.session import Session
from clgpu_ops.cli.user_kernel import open_kernel
from clgpu_ops.kernels.signature import Signature
from clgpu_ops.kernels.suggestions import Suggestion, suggest
from clgpu_ops.tensors.layout import IMAGE_RANKS


def list_kernels(session: Session, values: Values) -> int:
    protect_source(session, values)
    session.begin_work()
    runner, kernel = open_kernel(session, values)
    built = runner.build(kernel, values["precision"])
    start = ["clops", *(word for word in session.args if word not in ("--list", "--json"))]
    kernels: list[Json] = []
    for signature in [built.signature(kernel.name)] if kernel.name else built.signatures:
        suggestions = suggest(signature)
        parts = [shlex.join(start + ["--kernel", signature.name] * (not kernel.name))]
        parts += [flag(each.option, each.entry) for each in suggestions]
        parts += ["--global blocks"] * (signature.grid_rank == 3 and not _has_layers(suggestions))
        session.text(
            "\n".join([*_table(signature, suggestions), "", *_comments(suggestions), " \\\n  ".join(parts), ""])
        )
        arguments = list(map(_as_json, suggestions))
        kernels.append(
            {"name": signature.name, "place": signature.place, "arguments": arguments, "command": " ".join(parts)}
        )
    session.report({"op": "run", "kernels": kernels, "notes": list(built.notes)}, list)
    return 0


def _has_layers(suggestions: list[Suggestion]) -> bool:
    """Whether the first output is an image with three axes, which the default global size covers."""
    outputs = [each.parameter for each in suggestions if each.option == "outputs"]
    return any(IMAGE_RANKS.get(each.image_type) == 3 for each in outputs[:1])


def _table(signature: Signature, suggestions: list[Suggestion]) -> list[str]:
    """The signature, with each guess beside its argument."""
    heading = f"kernel {signature.name} ({signature.place})"
    rows = [
        (
            printable(f"  {index:2}  {each.parameter.declaration} {each.parameter.name}"),
            printable(f"guess: {each.dtype or each.value}") if each.guessed else "",
        )
        for index, each in enumerate(suggestions)
    ]
    return [printable(heading), *map(str.rstrip, columns(rows))]


def _comments(suggestions: list[Suggestion]) -> Iterator[str]:
    """Shell comments on what to check. They stand above the command, since none can follow a line's backslash."""
    kinds = {
        "Guessed from names, so check": [each for each in suggestions if each.guessed],
        "Placeholders, so fill in": [each for each in suggestions if each.option == "args" and not each.guessed],
    }
    for label, some in kinds.items():
        if names := printable(", ".join(each.parameter.name for each in some)):
            yield from textwrap.wrap(f"{label}: {names}", 100, initial_indent="# ", subsequent_indent="#   ")


def _as_json(suggestion: Suggestion) -> Json:
    parameter = suggestion.parameter
    return {
        "name": parameter.name,
        "type": parameter.declaration,
        "kind": parameter.kind,
        "suggestion": flag(suggestion.option, suggestion.entry),
        "guessed": suggestion.guessed,
    }
