"""`Judge`: holds a kernel's outputs to a reference function, with tolerances that follow the computation."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clgpu_ops.checks.compare import compare
from clgpu_ops.checks.report import Check
from clgpu_ops.checks.tolerance import FLOAT16, NumberType, Tolerance, coarser_type, typical_size
from clgpu_ops.engine.accuracy import OwnTolerance
from clgpu_ops.engine.retest import Rerun, Retest
from clgpu_ops.engine.sensitivity import ByName, Function, Sensitivity, float_names, instability, measure, wide
from clgpu_ops.errors import keyword
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import numeric
from clgpu_ops.tensors.shapes import plural
from clgpu_ops.tensors.types import TensorType

# The default atol suits values of this size and above. For smaller ones it shrinks.
_ORDINARY_SIZE = 0.1
# From this many terms on, an output counts as a long sum, whose atol must stay below one term.
_LONG_SUM = 64
# A function of this few values is in a tail where its result changes this many times as fast as they do.
# A difference of close values is steeper still, and exact.
_MOST_TAIL_TERMS, _STEEP, _TOO_STEEP = 4, 3, 10_000


class SweepRules(NamedTuple):
    """How a verdict is eased on inputs that a sweep chose, and the user did not."""

    least_size: float = 0.0  # The default atol shrinks no further than for outputs of this size.
    # Whether to pass over elements with no right answer: those that are not finite, out of range or ill-conditioned.
    awkward_values: bool = False


NO_SWEEP = SweepRules()


class Judge:
    """The reference on one set of inputs. It can judge any number of runs, and measures the reference at most once.

    `expected` is what `function` gives for `inputs`. A `tolerance` is applied as it stands. With None, the default
    one is fitted to each element, as docs/checks.md describes. For the outputs in `own` it starts from an operator's.
    """

    def __init__(
        self,
        function: Function,
        inputs: ByName,
        expected: ByName,
        tolerance: Tolerance | None,
        sweep: SweepRules = NO_SWEEP,
        own: Mapping[str, OwnTolerance] | None = None,
    ) -> None:
        self.function, self.inputs, self.expected = function, inputs, expected
        self._tolerance, self._sweep, self._own = tolerance, sweep, own or {}

    @cached_property
    def sensitivity(self) -> dict[str, Sensitivity]:
        return measure(self.function, self.inputs, self.expected)

    @cached_property
    def _instability(self) -> dict[str, Array]:
        return instability(self.function, self.inputs, self.expected)

    def checks(self, outputs: ByName, types: Mapping[str, TensorType], rerun: Rerun | None = None) -> list[Check]:
        """One for each output that the reference gives. Without `rerun`, an error as large as a term always fails."""
        with np.errstate(all="ignore"):
            return [self._check(name, outputs[name], types[name], rerun) | {"output": name} for name in self.expected]

    def expected_of(self, name: str, actual: Array) -> Array:
        """What the output `actual` is held to. On awkward values, an element with no right answer is its own."""
        expected = self.expected[name]
        if self._sweep.awkward_values and actual.shape == expected.shape:
            return _without_unreachable(expected, actual)
        return expected

    def _check(self, name: str, actual: Array, type: TensorType, rerun: Rerun | None) -> Check:
        expected, own = self.expected_of(name, actual), self._own.get(name)
        if self._tolerance or actual.shape != expected.shape or actual.dtype.kind != "f":
            return compare("reference", actual, expected, self._tolerance, type)
        kind = coarser_type(actual, expected)
        rtol, least_atol, _ = self._usual(name, kind, typical_size(expected))
        check = compare("reference", actual, expected, Tolerance(rtol, least_atol), type)
        if not check["ok"] and (own is None or own.rounds):
            check = self._check_with_rounding(name, actual, expected, type, rerun)
        if not check["ok"] and np.allclose(wide(actual), wide(expected), kind.rtol, kind.atol):
            cause = "the operator's own tolerance is tighter" if own else "so are the values"
            usual = keyword(rtol=kind.rtol, atol=kind.atol)
            check["message"] += f" The errors are small, but {cause}. If they are only rounding, give {usual}."
        return check

    def _check_with_rounding(
        self, name: str, actual: Array, stored: Array, type: TensorType, rerun: Rerun | None
    ) -> Check:
        expected, sensitivity, kind = wide(stored), self.sensitivity[name], coarser_type(actual, stored)
        tolerance, plain = self._plain_allowance(name, expected, kind)
        likely = sensitivity.likely_error(expected, roundoff := self._roundoff(kind))
        allowed = np.maximum(plain, np.minimum(likely, self._most_rounding(expected, sensitivity)))
        error, retested = np.abs(wide(actual) - expected), False
        if rerun and sensitivity.terms >= _LONG_SUM and (error > allowed).any():
            possible = plain + sensitivity.possible_error(expected, roundoff)
            if not (error > possible).any():
                retest = Retest(self.function, rerun, self.inputs, name, roundoff, kind.rtol)
                is_biased = (error > plain + 2 * likely).any()
                retested = (not is_biased or retest.loses_its_bias(sensitivity)) and retest.takes_every_term()
                allowed = possible if retested else allowed

        slack = allowed - (tolerance.rtol * np.abs(expected) + tolerance.atol)
        check = compare("reference", actual, stored, tolerance, type, slack)
        if (rounded := (error > plain) & (error <= allowed)).any():
            _record_rounding(check, int(rounded.sum()), float(allowed[rounded].max()), sensitivity.terms, retested)
        return check

    def _usual(self, name: str, kind: NumberType, size: float) -> tuple[float, float, float]:
        """The rtol for an output of a typical `size`, and the least and the most that its atol becomes."""
        least, most = self._atol_range(kind, size)
        if name not in self._own:
            return kind.rtol, least, most
        own = self._own[name].tolerance
        # An operator's atol follows its inputs' largest values, and must not pass zeros for small results.
        atol = min(own.atol, max(most, size / 100))
        return own.rtol, atol, atol

    def _plain_allowance(self, name: str, expected: Array, kind: NumberType) -> tuple[Tolerance, Array]:
        """The tolerance to report, and what each element may be off by before any rounding of a sum is counted."""
        sensitivity, size = self.sensitivity[name], typical_size(expected)
        rtol, least_atol, atol = self._usual(name, kind, size)
        if (residue_atol := self._residue_atol(kind, size, sensitivity)) is not None:
            least_atol = atol = residue_atol
        elif sensitivity.terms < _LONG_SUM:
            least_atol = atol
        plain = rtol * np.abs(expected) + np.clip(sensitivity.one_term / 32, least_atol, atol)
        plain = plain + self._tail_allowance(expected, sensitivity, kind)
        if self._sweep.awkward_values:
            plain = plain + self._awkward_allowance(name, expected, kind)
        return Tolerance(rtol, least_atol), plain

    def _most_rounding(self, expected: Array, sensitivity: Sensitivity) -> Array | float:
        """An allowance for rounding must not be able to hide a term."""
        if self._sweep.awkward_values:  # The user's own inputs have shown that no term is missing.
            return np.inf
        size = typical_size(expected)
        if sensitivity.terms < _LONG_SUM:  # Nor the whole result, as it would that of a difference of close values.
            return np.asarray(np.fmax(np.abs(expected), size) / 100)
        # Where all have one sign, a term is the result over their number.
        return np.asarray(np.minimum(sensitivity.one_term / 32, size / sensitivity.terms / 4))

    def _tail_allowance(self, expected: Array, sensitivity: Sensitivity, kind: NumberType) -> Array:
        """For the steep tail of a function such as GELU, where right kernels take 1 + tanh(x) and lose the result."""
        if sensitivity.terms > _MOST_TAIL_TERMS:
            return np.zeros(())
        sizes = [typical_size(self.inputs[name]) for name in float_names(self.inputs)]
        slopes = sensitivity.size / np.abs(expected)
        slopes = slopes[np.isfinite(slopes)]
        is_steep = (expected == 0) | bool(slopes.size and _STEEP < np.median(slopes) < _TOO_STEEP)
        return np.where(is_steep, min(kind.atol, 4 * self._roundoff(kind) * min(sizes, default=0)), 0)

    def _awkward_allowance(self, name: str, expected: Array, kind: NumberType) -> Array:
        """What right kernels lose on extreme values, beyond the rounding of a sum."""
        # What the last bits of the inputs move by a hundredth of its size can only be asked to be finite.
        unstable = self._instability[name]
        is_chaotic = unstable > np.maximum(np.abs(expected), typical_size(expected)) / 100
        # A zero may be a large value times a factor that is not quite zero, as in x * (1 + tanh(x)).
        arrays = [expected, *(self.inputs[each] for each in float_names(self.inputs))]
        largest = max(float(np.abs(each).max(initial=0, where=np.isfinite(each))) for each in arrays)
        near_zero = np.where(np.abs(expected) <= kind.atol, 4 * self._roundoff(kind) * largest, 0)
        # A running sum of n values, as for a mean, is off by about sqrt(n) of those last bits.
        growth = max(4, np.sqrt(self.sensitivity[name].terms))
        return np.where(is_chaotic, np.inf, growth * unstable + near_zero)

    def _atol_range(self, kind: NumberType, size: float) -> tuple[float, float]:
        """The least and the most that the default atol becomes for values of a typical `size`."""
        size = max(size, self._sweep.least_size)
        # A device may flush float's subnormals. Half's are common values, so there one step is allowed.
        underflow = 2.0 ** (kind.min_exponent - (kind.mantissa_bits if kind is FLOAT16 else 0))
        most = min(kind.atol, max(size / 100, underflow))
        return (most if size >= _ORDINARY_SIZE else min(most, max(kind.atol * size / 10, underflow))), most

    def _residue_atol(self, kind: NumberType, size: float, sensitivity: Sensitivity) -> float | None:
        """The atol of an output that is zero, or only what a cancellation left. Its inputs must give the scale."""
        sizes = [typical_size(self.inputs[name]) for name in float_names(self.inputs)]
        scale = min(filter(None, sizes), default=1.0)
        if size and not (sensitivity.is_noise and size < kind.rtol * scale):
            return None
        return self._atol_range(kind, scale)[1]

    def _roundoff(self, kind: NumberType) -> float:
        """The relative error of one operation. Sums of halves are taken to be made in float."""
        in_double = kind.name == "float64" and all(self.inputs[name].itemsize == 8 for name in float_names(self.inputs))
        return 2.0**-53 if in_double else 2.0**-24


def _without_unreachable(expected: Array, actual: Array) -> Array:
    """`expected`, with the actual value wherever it is not finite or the output's type cannot hold it."""
    if actual.dtype.kind == "f":
        # Next to the largest value, rounding decides whether a result overflows.
        reachable = np.abs(wide(expected)) < 0.99 * float(np.finfo(actual.dtype).max)
    else:
        limits = np.iinfo(actual.dtype)
        reachable = (wide(expected) >= limits.min) & (wide(expected) <= limits.max)
    return expected if reachable.all() else np.where(reachable, numeric(expected), actual)


def _record_rounding(check: Check, count: int, allowance: float, terms: float, retested: bool) -> None:
    about = int(float(f"{terms:.2g}"))
    check["rounding"] = {"elements": count, "allowance": allowance, "terms": about, "retested": retested}
    check["message"] += (
        f" Rounding of up to {allowance:.2g} was allowed for in {plural(count, 'element')}, "
        f"each made from about {plural(about, 'value')}."
    )
    if retested:
        check["message"] += " That could hide a term, so the kernel also had to pass on values that round less."
