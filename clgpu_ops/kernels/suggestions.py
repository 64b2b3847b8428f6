"""Proposes a value for each parameter of a kernel, as a starting point for the user's command."""

import re

from clgpu_ops.kernels.signature import Parameter, Signature


def suggestion(signature: Signature, parameter: Parameter) -> tuple[str, dict[str, str | None]]:
    """A keyword of `Runner.launch`, and an entry of it that would bind `parameter`."""
    name = parameter.name
    if parameter.kind in ("image", "buffer"):
        writable = [each for each in signature.parameters if each.writable]
        sure = [each for each in writable if not each.readable or re.search("out|dst|result", each.name, re.I)]
        is_output = parameter in (sure or writable[-1:])
        return ("outputs", {name: None}) if is_output else ("inputs", {name: "random:2x5x3x7"})
    if name[:-1] == "global_size_dim" and name[-1] in "012":
        return "args", {name: f"global.{'xyz'[int(name[-1])]}"}
    ones = ",".join("1" * len(parameter.scalars))
    return "args", {name: {"sampler": "clamp,nearest", "local": "1024"}.get(parameter.kind, ones)}
