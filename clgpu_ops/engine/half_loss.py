"""Answers "is it fp16, or a bug?" for a half kernel that misses a check, by running it with float arithmetic."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.report import Check
from clgpu_ops.checks.tolerance import Tolerance, typical_size
from clgpu_ops.engine.sensitivity import ByName, float_names, wide
from clgpu_ops.errors import ClopsError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.shapes import json_number, plural
from clgpu_ops.tensors.types import TensorType

# Runs the kernel on those inputs, and gives its outputs.
Run = Callable[[ByName], ByName]

# The share of the values' size up to which a loss is ordinary rounding.
MOST_LOSS = 0.05
_LARGEST_HALF = 65504.0
# An output with fewer elements says too little of its typical size: a sum may be near zero by chance.
_ENOUGH_ELEMENTS, _RESAMPLES = 64, 8
# An output counts as clipped if this share of it stays the same when the inputs change by the nudge.
_CLIPPED_SHARE, _NUDGE = 0.7, 2.0**-5
# In the search for a hidden overflow: how many runs have larger inputs, and how far others shrink them.
_GROWTHS, _SHRINK_FACTORS = 4, (2.0**-4, 2.0**-8)


class HalfLoss:
    """One kernel on one set of inputs. With `may_pass`, ordinary rounding passes; a stated tolerance is final."""

    def __init__(self, inputs: ByName, in_half: Run, in_float: Run, may_pass: bool) -> None:
        self._inputs, self._in_half, self._in_float, self._may_pass = inputs, in_half, in_float, may_pass
        self._random = np.random.default_rng([0, 5])

    @cached_property
    def float_outputs(self) -> ByName:
        return self._in_float(self._inputs)

    def explain(self, missed: Check, in_float: Check, actual: Array, expected: Array, type: TensorType) -> Check:
        """The check to report in place of `missed`. `in_float` is the same check of `float_outputs`."""
        if not in_float["ok"]:
            # Rounding blurs the patterns of a fault, so those of the float run are the better ones.
            count = in_float["mismatches"]
            message = f"{missed['message']} With float arithmetic {count:,} are wrong, so fp16 is not the whole cause."
            return missed | {"message": message, "patterns": in_float["patterns"] or missed["patterns"]}
        with np.errstate(all="ignore"):
            return self._measured(missed, actual, expected, type)

    def _measured(self, missed: Check, actual: Array, expected: Array, type: TensorType) -> Check:
        name, a, e = missed["output"], wide(actual), wide(expected)
        error = np.where((a == e) | (np.isnan(a) & np.isnan(e)), 0, np.abs(a - e))
        tolerance = Tolerance(missed["tolerance"]["rtol"] or 0, missed["tolerance"]["atol"] or 0)
        # An infinity, a NaN, or the largest half where the value should be another.
        broken = ~np.isfinite(error) | ((np.abs(a) == _LARGEST_HALF) & (error > tolerance.rtol * _LARGEST_HALF))
        counted = ~broken & (error > tolerance.atol + tolerance.rtol * np.abs(e))
        size = np.fmax(np.abs(e), typical_size(e))
        if (counted & (error > MOST_LOSS * size)).any():
            size = np.fmax(size, self._hidden_size(name))
        loss = float(np.max(error / size, where=counted, initial=0))
        too_large = counted & (error > MOST_LOSS * size)

        if broken.any():
            overflowed, evidence = broken, "inf, NaN or 65504 in {}"
        else:
            overflowed = self._hidden_overflow(name, a, counted, tolerance)
            evidence = "{} stuck at a wrong value until the inputs are made smaller"
        wrong, check = too_large | overflowed, missed
        if self._may_pass:
            slack = np.where(wrong, 0, 2 * error)
            check = compare(missed["name"], actual, expected, tolerance, type, slack) | {"output": name}
        findings = [f"loses up to {_percent(loss)} of the values' size"] * bool(loss or not overflowed.any())
        if overflowed.any():
            findings.append("overflowed: " + evidence.format(plural(int(overflowed.sum()), "element")))
        verdict = f" The limit is {MOST_LOSS:.0%}." if too_large.any() else " That is ordinary rounding." * check["ok"]
        unseen = ", with no sign of overflow" * (not overflowed.any())
        message = f"float arithmetic matches; half {', and '.join(findings)}{unseen}.{verdict}"
        check["patterns"] = [{"kind": "fp16-arithmetic", "message": message}]
        check["fp16"] = {"loss": json_number(np.inf if broken.any() else loss), "overflow": bool(overflowed.any())}
        return check

    def _hidden_overflow(self, name: str, actual: Array, missed: Array, tolerance: Tolerance) -> Array:
        """Those of the `missed` elements that an overflow spoiled without a trace, as when x / inf gives 0.

        Such an element keeps its value as the inputs grow, where a rounded one moves, and is right once they shrink.
        """

        def run_both(inputs: ByName) -> tuple[Array, Array, Array]:
            a, e = (wide(run(inputs)[name]) for run in (self._in_half, self._in_float))
            return a, e, np.abs(a - e) - tolerance.atol - tolerance.rtol * np.abs(e)

        names = float_names(self._inputs)
        # A bias moves even a stuck element, so the first input also changes alone.
        for changed in [names[:1], names][: len(names)]:
            stuck = missed
            with suppress(ClopsError):
                for _ in range(_GROWTHS):
                    if stuck.any():
                        a, _, excess = run_both(self._scaled(changed, 1, 2))
                        stuck = stuck & (a == actual) & (excess > 0)
                for factor in _SHRINK_FACTORS if stuck.any() else ():
                    a, e, excess = run_both(self._scaled(changed, factor, factor))
                    if (freed := stuck & (a != actual) & (excess < MOST_LOSS * np.abs(e - actual))).any():
                        return np.asarray(stuck if freed.sum() > stuck.sum() / 2 else freed)
        return np.zeros(missed.shape, bool)

    def _hidden_size(self, name: str) -> float:
        """The size of the values behind an output that does not show it: one that is clipped, or has few elements."""
        output, sizes = wide(self.float_outputs[name]), [0.0]
        with suppress(ClopsError):
            # Before an activation such as ReLU6, values are as large as the moves of those that it lets through.
            nudged = self._scaled(float_names(self._inputs), 1 - _NUDGE, 1 + _NUDGE)
            moves = wide(self._in_float(nudged)[name]) - output
            if np.mean(moves == 0) > _CLIPPED_SHARE:
                sizes.append(typical_size(moves) / _NUDGE)
            if output.size < _ENOUGH_ELEMENTS:
                sizes.append(typical_size(np.array([self._in_float(each)[name] for each in self._resampled()])))
        return max(sizes)

    def _scaled(self, names: Sequence[str], least: float, most: float) -> ByName:
        """The inputs, with each value of those in `names` multiplied by a random factor of its own."""
        changed = dict(self._inputs)
        for name in names:
            array = self._inputs[name]
            limit = max(_LARGEST_HALF, float(np.abs(array).max()))
            values = np.clip(array * self._random.uniform(least, most, array.shape), -limit, limit)
            changed[name] = np.asarray(values, array.dtype)
        return changed

    def _resampled(self) -> Iterator[ByName]:
        """The inputs, with each long one drawn anew from its own values."""
        inputs = self._inputs
        long = [name for name in float_names(inputs) if inputs[name].size >= _ENOUGH_ELEMENTS]
        for _ in range(_RESAMPLES if long else 0):
            yield dict(inputs) | {name: self._random.choice(inputs[name].ravel(), inputs[name].shape) for name in long}


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.1 else f"{100 * share:,.0f}%" if np.isfinite(share) else "all"
