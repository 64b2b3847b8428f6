"""Answers "is it fp16, or a bug?" for a half kernel that misses a check, by running it with float arithmetic."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.report import Check
from clgpu_ops.checks.tolerance import Tolerance
from clgpu_ops.engine.judge import typical_size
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
_SHRINK_FACTORS = 2.0**-4, 2.0**-8


class HalfLoss:
    """One kernel on one set of inputs. With `may_pass`, ordinary rounding passes; a stated tolerance is final."""

    def __init__(self, inputs: ByName, in_half: Run, in_float: Run, may_pass: bool) -> None:
        self._inputs, self._in_half, self._in_float, self._may_pass = inputs, in_half, in_float, may_pass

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
        if e.size < _ENOUGH_ELEMENTS and (counted & (error > MOST_LOSS * size)).any():
            size = np.fmax(size, self._size_on_like_inputs(name))
        loss = float(np.max(error / size, where=counted, initial=0))

        too_large = counted & (error > MOST_LOSS * size)
        overflow = self._overflow(name, a, broken, too_large)
        passes = self._may_pass and not (broken | too_large).any()
        check = missed
        if self._may_pass:
            slack = np.where(broken, 0, np.maximum(MOST_LOSS * size - tolerance.atol - tolerance.rtol * np.abs(e), 0))
            check = compare(missed["name"], actual, expected, tolerance, type, np.where(too_large, 0, slack + error))
            check["output"] = name
        loses = f"loses up to {_percent(loss)} of the values' size" if loss or not overflow else "breaks down"
        verdict = "That is ordinary rounding." if passes else f"The limit is {MOST_LOSS:.0%}." * bool(too_large.any())
        message = f"float arithmetic matches; half {loses}, and {overflow or 'no value overflowed'}. {verdict}"
        check["patterns"] = [{"kind": "fp16-arithmetic", "message": message.strip()}]
        check["fp16"] = {"loss": json_number(np.inf if broken.any() else loss), "overflow": bool(overflow)}
        return check

    def _overflow(self, name: str, actual: Array, broken: Array, too_large: Array) -> str | None:
        """The evidence that values overflowed, if there is any."""
        if broken.any():
            return f"values overflowed: inf, NaN or 65504 in {plural(int(broken.sum()), 'element')}"
        # An overflow may leave no trace, as when x / inf gives 0. Unlike rounding, it ends when the values shrink.
        for factor in _SHRINK_FACTORS if too_large.any() else ():
            smaller = dict(self._inputs) | {each: self._inputs[each] * factor for each in float_names(self._inputs)}
            with suppress(ClopsError):
                a, e = (wide(run(smaller)[name])[too_large] for run in (self._in_half, self._in_float))
                collapsed = (actual[too_large] == 0).mean() > 0.5
                if collapsed and (np.abs(a - e) < MOST_LOSS * np.abs(e)).all():
                    return f"values overflowed: the wrong zeros come right on inputs {1 / factor:g} times smaller"
        return None

    def _size_on_like_inputs(self, name: str) -> float:
        """The typical size of an output, when each float input is drawn anew from its own values."""
        sizes = []
        with suppress(ClopsError):
            for inputs in self._resampled():
                sizes.append(self._in_float(inputs)[name].reshape(-1))
        return typical_size(np.concatenate(sizes)) if sizes else 0.0

    def _resampled(self) -> Iterator[ByName]:
        random, inputs = np.random.default_rng([0, 5]), self._inputs
        long = [name for name in float_names(inputs) if inputs[name].size >= _ENOUGH_ELEMENTS]
        for _ in range(_RESAMPLES if long else 0):
            yield dict(inputs) | {name: random.choice(inputs[name].ravel(), inputs[name].shape) for name in long}


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.1 else f"{100 * share:,.0f}%" if np.isfinite(share) else "all"
