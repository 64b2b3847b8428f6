"""Carries out `clops run --list`."""

import shlex

from clgpu_ops.checks.report import Json
from clgpu_ops.checks.rows import printable
from clgpu_ops.cli.kernel_line import Values, protect_source
from clgpu_ops.cli.params import flag
from clgpu_ops.cli.session import Session
from clgpu_ops.cli.user_kernel import open_kernel
from clgpu_ops.kernels.suggestions import suggestion


def list_kernels(session: Session, values: Values) -> int:
    protect_source(session, values)
    session.begin_work()
    runner, kernel = open_kernel(session, values)
    built = runner.build(kernel, values["precision"])
    start = ["clops", *(word for word in session.args if word not in ("--list", "--json"))]
    kernels: list[Json] = []
    for signature in [built.signature(kernel.name)] if kernel.name else built.signatures:
        parts = [shlex.join(start + ["--kernel", signature.name] * (not kernel.name))]
        parts += [flag(*suggestion(signature, each)) for each in signature.parameters]
        parts += ["--global blocks"] * (signature.grid_rank == 3)
        session.text("\n".join(map(printable, str(signature).split("\n"))) + "\n\n" + " \\\n  ".join(parts) + "\n")
        arguments = [{"name": p.name, "type": p.declaration, "kind": p.kind} for p in signature.parameters]
        kernels.append(
            {"name": signature.name, "place": signature.place, "arguments": arguments, "command": " ".join(parts)}
        )
    session.report({"op": "run", "kernels": kernels, "notes": list(built.notes)}, list)
    return 0
