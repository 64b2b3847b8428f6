"""Searches for a small set of layers that must stay fp32 in an fp16 run."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from clgpu_ops.api.models.deployment import Deployment
from clgpu_ops.api.models.prepared import Prepared
from clgpu_ops.api.models.tolerance import compare_outputs
from clgpu_ops.checks.report import Check
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.errors import keyword
from clgpu_ops.graph.network import OutOfBounds, needed_layers
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import plural

if TYPE_CHECKING:
    from clgpu_ops.api.runner import Runner


def find_precision(
    model: Prepared,
    runner: "Runner",
    inputs: Mapping[str, Array],
    goldens: Mapping[str, Array],
    tolerance: Tolerance | None,
    on_progress: Callable[[float], None],
) -> tuple[list[str], Check]:
    """The layers to keep, and the verdict. An output must match its golden, or with none, that of a run in fp32."""
    given, layers = model.keep_fp32, needed_layers(model.layers, model.network.outputs, model.replacements)
    names = [name for layer in layers if (name := (*layer.folds, layer.name)[0]) not in given]

    def outputs_with(fp32: Sequence[str]) -> dict[str, Array]:
        deployment = Deployment(model, runner, [*given, *fp32])
        deployment.build()
        return deployment.call(inputs)

    def passes(fp32: Sequence[str]) -> bool:
        try:
            return all(each["ok"] for each in compare_outputs("", model, outputs_with(fp32), wanted, tolerance))
        except OutOfBounds:  # An overflow has reached an integer.
            return False

    wanted = {**outputs_with(names), **goldens}
    goal = "meet the tolerance of " + ("the golden" if goldens else "a run in fp32")
    if (found := needed_in_fp32(names, passes, on_progress)) is None:
        message = f"the outputs do not {goal} even with every layer in fp32, so precision is not the cause."
        return given, {"name": "precision", "ok": False, "message": message}
    kept, how = [*given, *found], "every layer in fp16."
    if kept:
        options = " ".join(keyword(keep_fp32=name) for name in kept)
        how = f"{plural(len(kept), 'layer')} of {len(model.layers):,} in fp32: {options}"
    return kept, {"name": "precision", "ok": True, "message": f"the outputs {goal} with {how}"}


def needed_in_fp32(
    layers: Sequence[str], passes: Callable[[Sequence[str]], bool], on_progress: Callable[[float], None]
) -> list[str] | None:
    """Those of `layers` that cannot be left in fp16, or None if the model fails even with all of them in fp32.

    It starts from all in fp32 and gives up half after half, so that k layers among n take about 2k log(n) runs.
    The set has passed at every step, so the result is one that was seen to pass.
    """
    if passes([]):
        return []
    if not passes(kept := list(layers)):
        return None
    waiting, settled = [list(layers)], 0
    while waiting:
        part = waiting.pop()
        dropped = set(part)
        rest = [name for name in kept if name not in dropped]
        if rest and passes(rest):
            kept = rest
        elif len(part) > 1:
            waiting += part[len(part) // 2 :], part[: len(part) // 2]
            continue
        settled += len(part)
        on_progress(settled / len(layers))
    return kept
