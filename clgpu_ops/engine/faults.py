"""Looks for the faults of kernels that are not trusted: overruns, unwritten outputs, and reads of unused lanes."""

from collections.abc import Callable, Sequence

import numpy as np

from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.report import Check, Report
from clgpu_ops.engine.settings import Checks
from clgpu_ops.errors import keyword
from clgpu_ops.graph.graph import Graph, Value
from clgpu_ops.plan.memory import Overrun, is_poison
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.layout import PLAIN
from clgpu_ops.tensors.packing import count_dirty_lanes, unpack
from clgpu_ops.tensors.shapes import plural, show_ints

ByValue = dict[Value, Array]

_SECOND_POISON = 90
_GARBAGE = 1000


class FaultFinder:
    """Adds checks and warnings to a report. `run_again` takes the keywords of `Executor.run`."""

    def __init__(self, graph: Graph, run_again: Callable[..., ByValue], report: Report) -> None:
        self._graph, self._run_again, self._report = graph, run_again, report

    def inspect(self, overruns: Sequence[Overrun], texels: ByValue, arrays: ByValue, checks: Checks) -> None:
        """`texels` has the outputs in their layout on the device, and `arrays` the same unpacked."""
        for each in overruns:
            message = f"{each} {keyword(sanitize=True)} finds the line."
            self._report.checks.append(
                {"name": "overrun", "ok": False, "message": message, "output": each.name, "index": each.indexes[:1]}
            )
        for value, stored in texels.items():
            if value.type.has_unused_lanes:
                self._warn_of_dirty_lanes(value, stored.reshape(value.type.stored_shape))
        outputs = {value: arrays[value] for value in texels}
        if checks.padding:
            self._check_padding(outputs)
        self._check_unwritten(outputs, checks.allow_unwritten)

    def _warn_of_dirty_lanes(self, value: Value, texels: Array) -> None:
        # A texel that was never written is the unwritten check's to report.
        written = np.where(is_poison(texels).all(-1, keepdims=True), 0, texels)
        if dirty := count_dirty_lanes(written, unpack(written, value.type)):
            self._report.warnings.append(
                f"{value.name} has {plural(dirty, 'unused lane')} not zero; the next kernel may count on zeros."
            )

    def _check_unwritten(self, outputs: ByValue, allowed: bool) -> None:
        """Outputs start as poison. A second run, on other poison, tells what is left of it from computed values."""
        if not any((is_poison(array) | (array != array)).any() for array in outputs.values()):
            return
        again, checks = self._run_again(fill=_SECOND_POISON), self._report.checks
        for value, first in outputs.items():
            second = again[value]
            unwritten = is_poison(first) & (second == _SECOND_POISON)
            if (stale := (first != first) & (second == second) & ~unwritten).any():
                checks.append(_located(value, stale, "computed from the output's own unwritten content"))
            if unwritten.any() and allowed:
                count = plural(int(unwritten.sum()), "unwritten element")
                self._report.warnings.append(f"{value.name} has {count}, set to 0.")
                first[unwritten] = 0
            elif unwritten.any():
                checks.append(_located(value, unwritten, "never written"))

    def _check_padding(self, outputs: ByValue) -> None:
        """Runs again with garbage in the inputs' unused lanes, which must change nothing."""
        checks, warnings = self._report.checks, self._report.warnings
        if not any(each.has_unused_lanes for node in self._graph.nodes for each in node.operands):
            option = keyword("check_padding")
            warnings.append(f"{option} had no unused lane to fill. Try channels that are not a multiple of 4.")
            return
        # Both signs, so that a maximum and a minimum each meet one that matters.
        for garbage in (_GARBAGE, -_GARBAGE, np.nan):
            again = self._run_again(padding=garbage)
            for value, array in outputs.items():
                check, name = compare("padding", again[value], array, None, value.type), str(value.name)
                if not check["ok"] and np.isnan(garbage):
                    warnings.append(f"NaN in the inputs' unused lanes reaches {name}, though finite garbage does not.")
                elif not check["ok"]:
                    count, worst = plural(check["mismatches"], "element"), check["worst"]
                    index = show_ints(worst[0]["index"])
                    message = f"garbage in the inputs' unused lanes changes {count} of {name}, such as [{index}]."
                    checks.append({"name": "padding", "ok": False, "message": message, "output": name, "worst": worst})
                    return
        checks.append(
            {"name": "padding", "ok": True, "message": "garbage in the inputs' unused lanes changes nothing."}
        )


def _located(value: Value, mask: Array, what: str) -> Check:
    """The failed check for the elements in `mask`, with the box that holds them."""
    tensor, count = value.type, int(np.count_nonzero(mask))
    first = tuple(map(int, np.unravel_index(int(mask.argmax()), mask.shape)))
    spans = [np.flatnonzero(mask.any(tuple(set(range(mask.ndim)) - {axis}))) for axis in range(mask.ndim)]
    box = ",".join(":" if len(s) == size else f"{s[0]}:{s[-1] + 1}" for s, size in zip(spans, mask.shape, strict=True))
    texel = None if tensor.format == PLAIN else dict(zip(("x", "y", "lane"), tensor.texel(first), strict=True))
    at = "" if texel is None else f", texel {texel['x']},{texel['y']}"
    message = (
        f"{count:,} of {plural(tensor.size, 'element')} of {value.name} {what}, all within [{box}]; "
        f"the first is [{show_ints(first)}]{at}."
    )
    return Check(
        name="unwritten", ok=False, message=message, output=str(value.name), count=count, index=list(first), texel=texel
    )
