"""The commands that build a kernel file and run nothing: `clops compile` and `clops run --list`."""

import shlex
from typing import Any

from clgpu_ops.checks.report import Json
from clgpu_ops.cli.destinations import replaces
from clgpu_ops.cli.session import Session
from clgpu_ops.cli.terminal import printable
from clgpu_ops.custom import binding, program
from clgpu_ops.custom.building import Recipe, build
from clgpu_ops.errors import InputError
from clgpu_ops.tensors.output import open_output
from clgpu_ops.tensors.sources import Source


def compile_file(session: Session, values: dict[str, Any]) -> None:
    recipe, path = Recipe.of(values), values["output"]
    session.claim(path)
    if replaces(path, [Source(recipe.file)]):
        raise InputError(f"the output {path} would replace the source. Choose another name.")
    worker = session.worker(values["platform"], values["device"])
    built = build(recipe, worker)
    data = program.to_bytes(built, worker.binary(built.code))
    with open_output(path) as stream:
        stream.write(data)
    names, device = [each.name for each in built.signatures], worker.device().summary
    warnings = [
        text
        for each in built.signatures
        for text in (each.warning, each.problem and f"{each.name}: {each.problem}")
        if text
    ]
    facts = {
        "op": "compile",
        "device": device,
        "kernels": names,
        "path": path,
        "notes": list(built.notes),
        "warnings": warnings,
    }
    session.report(facts, lambda: [("device", device["name"]), ("kernels", ", ".join(names)), ("output", path)])


def list_kernels(session: Session, values: dict[str, Any]) -> None:
    recipe = Recipe.of(values)
    built = build(recipe, session.worker(values["platform"], values["device"]))
    start = ["clops", *(word for word in session.args if word not in ("--list", "--json"))]
    kernels: list[Json] = []
    for signature in [built.kernel(recipe.kernel)] if recipe.kernel else built.signatures:
        parts = [shlex.join(start + ["--kernel", signature.name] * (not recipe.kernel))]
        parts += [shlex.join(binding.suggestion(each, signature)) for each in signature.parameters]
        parts += ["--global blocks"] * (signature.grid_rank == 3)
        session.text("\n".join(map(printable, str(signature).split("\n"))) + "\n\n" + " \\\n  ".join(parts) + "\n")
        arguments = [{"name": p.name, "type": p.declaration, "kind": p.kind} for p in signature.parameters]
        kernels.append(
            {"name": signature.name, "place": signature.place, "arguments": arguments, "command": " ".join(parts)}
        )
    session.report({"op": "run", "kernels": kernels, "notes": list(built.notes)}, list)
