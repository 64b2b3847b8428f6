"""Looks for the faults of kernels that are not trusted: overruns, unwritten outputs, and reads of unused lanes."""

import numpy as np

from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.report import Check, Report
from clgpu_ops.engine.reruns import ByValue, Change, Reruns
from clgpu_ops.engine.settings import Checks
from clgpu_ops.errors import KernelFault, keyword
from clgpu_ops.graph.graph import Graph, Value
from clgpu_ops.plan.memory import Content, is_poison
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.packing import count_dirty_lanes, pack, unpack
from clgpu_ops.tensors.shapes import plural, show_ints

# What else the outputs start as, and the words for it. The extremes are the likeliest to end in a crash, so come last.
_FILLS: dict[Content, str] = {
    "zero": "zeros",
    "mixed": "small numbers",
    "least": "the least value of its type",
    "greatest": "the greatest value of its type",
}
_GARBAGE = 1000


class FaultFinder:
    """Adds checks and warnings to a report."""

    def __init__(self, graph: Graph, reruns: Reruns, report: Report) -> None:
        self._graph, self._reruns, self._report = graph, reruns, report
        self._stopped = False  # By a further run that crashed or hung, which may have cost the device its inputs.

    def inspect(self, arrays: ByValue, checks: Checks) -> None:
        """`arrays` has the first run's outputs, unpacked. Those elements that may stay unwritten are set to 0."""
        for each in self._reruns.overruns:
            message = f"{each} {keyword(sanitize=True)} finds the line."
            self._report.checks.append(
                {"name": "overrun", "ok": False, "message": message, "output": each.name, "index": each.indexes[:1]}
            )
        for value, stored in self._reruns.first.items():
            if value.type.has_unused_lanes:
                self._warn_of_dirty_lanes(value, stored.reshape(value.type.stored_shape))
        if checks.padding:
            self._check_padding(arrays)
        if not self._stopped:
            self._check_unwritten(arrays, checks.allow_unwritten)
        for value, mask in _in_used_lanes(self._reruns.unsteady()).items():
            self._report.warnings.append(
                f"{value.name} differs from run to run in {plural(int(np.count_nonzero(mask)), 'element')}, as after "
                f"float atomics or a race. {keyword(sanitize=True)} finds races."
            )

    def _warn_of_dirty_lanes(self, value: Value, texels: Array) -> None:
        # A texel that was never written is the unwritten check's to report.
        written = np.where(is_poison(texels).all(-1, keepdims=True), 0, texels)
        if dirty := count_dirty_lanes(written, unpack(written, value.type)):
            self._report.warnings.append(
                f"{value.name} has {plural(dirty, 'unused lane')} not zero; the next kernel may count on zeros."
            )

    def _check_unwritten(self, arrays: ByValue, allowed: bool) -> None:
        """Outputs start as poison. Runs on other fills show what is left of it, and what was computed from it."""
        reruns, checks = self._reruns, self._report.checks
        poisoned = _in_used_lanes({value: is_poison(reruns.first[value]) for value in reruns.filled()})
        unwritten: ByValue = {}
        stale: ByValue = {}
        fills = list(_FILLS)
        if not reruns.readable():  # As with write-only images. One run tells poison from a result with the same bits.
            fills = fills[:1] if poisoned else []
        reruns.run_ahead(list(map(Change, fills)))
        for fill in fills:
            try:
                outputs = reruns.run(Change(fill))
                _add_masks(stale, self._stale(Change(fill), outputs, stale))
            except KernelFault as fault:
                self._blame_fill(fill, fault)
                break
            _add_masks(unwritten, {value: mask & ~is_poison(outputs[value]) for value, mask in poisoned.items()})
        for value in reruns.first:
            if value in stale:
                check = _located(value, stale[value], "computed from the output's own unwritten content")
                checks.append(check | {"message": f"{check['message']} {self._remedy(value)}"})
            if value not in unwritten or not (mask := unwritten[value] & ~stale.get(value, np.False_)).any():
                continue
            if allowed:
                count = plural(int(np.count_nonzero(mask)), "unwritten element")
                self._report.warnings.append(f"{value.name} has {count}, set to 0.")
                arrays[value] = np.where(unpack(mask, value.type), 0, arrays[value])
            else:
                checks.append(_located(value, mask, "never written"))

    def _stale(self, change: Change, outputs: ByValue, known: ByValue) -> ByValue:
        """Masks of the elements that depend on the fill. Those that are `known` to do so may be left out."""
        differences = self._reruns.differences(change, outputs)
        suspects = _in_used_lanes({value: mask & ~known.get(value, np.False_) for value, mask in differences.items()})
        # The runs that confirmed the known ones have also shown whether the kernel repeats its results.
        return suspects if known and not self._reruns.unsteady() else self._reruns.confirmed(change, suspects)

    def _blame_fill(self, fill: Content, fault: KernelFault) -> None:
        """Reports a kernel that ran to its end on poison, and not on another fill."""
        if self._reruns.overruns:
            return  # They have failed a check already, and are the likelier cause.
        if not (readable := self._reruns.readable()):
            raise fault
        names = " and ".join(str(value.name) for value in readable)
        message = (
            f"the kernel {fault} in a further run, where {names} started as {_FILLS[fill]}, "
            f"so it seems to read its own unwritten content. {self._remedy(readable[0])}"
        )
        self._report.checks.append(Check(name="unwritten", ok=False, message=message, output=str(readable[0].name)))

    def _remedy(self, value: Value) -> str:
        """With several outputs, any that is readable may be the one that was read."""
        names = [str(each.name) for each in sorted(self._reruns.readable(), key=lambda each: each is not value)]
        which = names[0] if len(names) == 1 else "the output that is read"
        return f"If {which} needs a starting value, also give {keyword(inputs={names[0]: 'FILE'})}."

    def _check_padding(self, arrays: ByValue) -> None:
        """Runs again with garbage in the inputs' unused lanes, which must change nothing."""
        checks, warnings = self._report.checks, self._report.warnings
        if not any(each.has_unused_lanes for node in self._graph.nodes for each in node.operands):
            option = keyword("check_padding")
            can_have = any(each.kind.lanes > 1 for node in self._graph.nodes for each in node.operands)
            advice = " Try channels that are not a multiple of 4." * can_have
            warnings.append(f"{option} had no unused lane to fill.{advice}")
            return
        # Both signs, so that a maximum and a minimum each meet one that matters.
        for garbage in (_GARBAGE, -_GARBAGE, np.nan):
            try:
                changed = self._changed_by_garbage(Change(padding=garbage), arrays)
            except KernelFault as fault:
                message = f"the kernel {fault} with garbage in the inputs' unused lanes."
                checks.append({"name": "padding", "ok": False, "message": message})
                self._stopped = True
                return
            for name, check in changed.items():
                if np.isnan(garbage):
                    warnings.append(f"NaN in the inputs' unused lanes reaches {name}, though finite garbage does not.")
                    continue
                count, worst = plural(check["mismatches"], "element"), check["worst"]
                index = show_ints(worst[0]["index"])
                message = f"garbage in the inputs' unused lanes changes {count} of {name}, such as [{index}]."
                checks.append({"name": "padding", "ok": False, "message": message, "output": name, "worst": worst})
                return
        checks.append(
            {"name": "padding", "ok": True, "message": "garbage in the inputs' unused lanes changes nothing."}
        )

    def _changed_by_garbage(self, change: Change, arrays: ByValue) -> dict[str, Check]:
        """The failed comparison of each output that `change` moves by more than the default tolerance."""

        def comparison(value: Value, mask: Array) -> Check:
            again = unpack(np.where(mask, outputs[value], self._reruns.first[value]), value.type)
            return compare("padding", again, arrays[value], None, value.type)

        outputs = self._reruns.run(change)
        differences = self._reruns.differences(change, outputs)
        suspects = {value: mask for value, mask in differences.items() if not comparison(value, mask)["ok"]}
        confirmed = self._reruns.confirmed(change, _in_used_lanes(suspects))
        found = {str(value.name): comparison(value, mask) for value, mask in confirmed.items()}
        return {name: check for name, check in found.items() if not check["ok"]}


def _in_used_lanes(masks: ByValue) -> ByValue:
    """Masks in the device's layout, cleared in the unused lanes. Those that are then empty are left out."""
    used = {
        value: pack(unpack(mask, value.type), value.type).reshape(-1) for value, mask in masks.items() if mask.any()
    }
    return {value: mask for value, mask in used.items() if mask.any()}


def _add_masks(masks: ByValue, more: ByValue) -> None:
    for value, mask in more.items():
        masks[value] = mask | masks.get(value, np.False_)


def _located(value: Value, stored_mask: Array, what: str) -> Check:
    """The failed check for the elements in a mask of the device's layout, with the box that holds them."""
    tensor, mask = value.type, unpack(stored_mask, value.type)
    count = int(np.count_nonzero(mask))
    first = tuple(map(int, np.unravel_index(int(mask.argmax()), mask.shape)))
    spans = [np.flatnonzero(mask.any(tuple(set(range(mask.ndim)) - {axis}))) for axis in range(mask.ndim)]
    box = ",".join(":" if len(s) == size else f"{s[0]}:{s[-1] + 1}" for s, size in zip(spans, mask.shape, strict=True))
    texel = tensor.coordinates(first)
    at = "" if texel is None else f", texel {show_ints([texel[axis] for axis in 'xyz' if axis in texel])}"
    message = (
        f"{count:,} of {plural(tensor.size, 'element')} of {value.name} {what}, all within [{box}]; "
        f"the first is [{show_ints(first)}]{at}."
    )
    return Check(
        name="unwritten", ok=False, message=message, output=str(value.name), count=count, index=list(first), texel=texel
    )
