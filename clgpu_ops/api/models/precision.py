"""Searches for a small set of layers that must stay fp32 in an fp16 run."""

from collections.abc import Callable, Sequence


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
        rest = sorted(set(kept).difference(part), key=layers.index)
        if rest and passes(rest):
            kept = rest
        elif len(part) > 1:
            waiting += part[len(part) // 2 :], part[: len(part) // 2]
            continue
        settled += len(part)
        on_progress(settled / len(layers))
    return kept
