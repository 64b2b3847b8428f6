"""Learns how much rounding a computation can have, by calling its reference on slightly changed inputs.

The reference is a black box. An output element is taken for a sum, and two things about it are measured: the size of
its terms, and their number.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np

from clgpu_ops.errors import InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import numeric

ByName = Mapping[str, Array]
# From inputs to expected outputs. It raises `InputError` if it cannot take them, and leaves them as they are.
Function = Callable[[ByName], ByName]
Found = TypeVar("Found")

# Relative changes of the inputs. The small one measures a slope. The large one tells a slope from a jump, such as
# that of floor or argmax, which is no higher for a larger step.
_SMALL_STEP, _LARGE_STEP = 2.0**-10, 2.0**-4
_LAST_BITS = 2.0**-21
# Each is a seed and a sign. One direction is taken both ways, so that an element at a kink, as of ReLU, responds.
_DIRECTIONS = ((0, 1), (0, -1), (1, 1), (2, 1), (3, 1), (4, 1), (5, 1))
_LARGE_DIRECTIONS = _DIRECTIONS[:4]
_DENSITIES = 5


class Sensitivity(NamedTuple):
    """How one output depends on the float inputs."""

    size: Array  # For each element, the root sum of squares of its terms. It is 0 where nothing is known.
    terms: float  # How many input values an element depends on, typically.
    # What one typical input value adds to an element, as a share of `size`. In a plain sum it is 1 / sqrt(terms).
    # In a softmax it is far less, since most of an element's size comes from its own input.
    term_share: float
    is_noise: bool  # Whether the output moves by its own size at any step, as the residue of a cancellation does.

    @property
    def one_term(self) -> Array:
        return self.size * self.term_share

    def likely_error(self, expected: Array, roundoff: float) -> Array:
        """A bound for a sum in any order whose roundings are independent. `roundoff` is 2^-24 for float."""
        in_the_sum = np.sqrt(self.terms) * (8 * self._partial_sum + 2 * np.abs(expected))
        return np.asarray(roundoff * (8 * self.size + in_the_sum))

    def possible_error(self, expected: Array, roundoff: float) -> Array:
        """A bound that also holds for equal terms, which all round the same way, and for sorted ones."""
        biased = roundoff * self.terms * (2 * self._partial_sum + np.abs(expected) / 2)
        return np.asarray(self.likely_error(expected, roundoff) + biased)

    @property
    def _partial_sum(self) -> Array:
        """How far a running sum of terms with mixed signs strays from zero. The 8 is for error in `term_share`."""
        return self.size * min(1.0, 8 * self.term_share * float(np.sqrt(self.terms)))


def wide(array: Array) -> Array:
    return np.asarray(numeric(array), np.float64)


def float_names(inputs: ByName) -> list[str]:
    return [name for name, array in inputs.items() if array.dtype.kind == "f"]


def fractional_names(inputs: ByName) -> list[str]:
    """The float inputs that cannot be indices, counts or masks."""
    return [name for name in float_names(inputs) if (inputs[name] != np.rint(inputs[name])).any()]


def measure(function: Function, inputs: ByName, expected: ByName) -> dict[str, Sensitivity]:
    """The sensitivity of each output, from 16 calls. `expected` is what `function` gives for `inputs`."""
    unknown = {name: Sensitivity(np.zeros(array.shape), 1.0, 1.0, False) for name, array in expected.items()}
    return _probed(function, inputs, expected, _Probe.measure) or unknown


def instability(function: Function, inputs: ByName, expected: ByName) -> dict[str, Array]:
    """How far each element moves when the inputs change in their last bits, as sin(1e9 * x) does. It takes 8 calls."""
    return _probed(function, inputs, expected, _Probe.instability) or {name: np.zeros(()) for name in expected}


def _probed(function: Function, inputs: ByName, expected: ByName, method: Callable[["_Probe"], Found]) -> Found | None:
    """A reference that refuses changed values may still take them within their range, and with its indices intact."""
    for names, within_range in ((float_names(inputs), False), (fractional_names(inputs), True)):
        if names:
            with suppress(InputError), np.errstate(all="ignore"):
                return method(_Probe(function, inputs, expected, names, within_range))
    return None


class _Probe:
    """Calls the function with changes to the inputs in `names`."""

    def __init__(
        self, function: Function, inputs: ByName, expected: ByName, names: Sequence[str], within_range: bool
    ) -> None:
        self._function, self._inputs, self._names, self._within_range = function, inputs, names, within_range
        self._expected = {name: wide(array) for name, array in expected.items()}
        self._count = sum(inputs[name].size for name in names)

    def measure(self) -> dict[str, Sensitivity]:
        slopes = self._slopes(_SMALL_STEP, _DIRECTIONS)
        wide_slopes = self._slopes(_LARGE_STEP, _LARGE_DIRECTIONS)
        halvings = self._halvings()
        found = {}
        for name, expected in self._expected.items():
            size = _evened(np.minimum(slopes[name], 3 * wide_slopes[name]))
            terms, term_share = self._terms(size, {picks: changes[name] for picks, changes in halvings.items()})
            moved, moved_far = _SMALL_STEP * slopes[name].sum(), _LARGE_STEP * wide_slopes[name].sum()
            own_size = np.abs(expected[np.isfinite(expected)]).sum()
            if slopes[name].sum() < own_size / 10 < expected.size / 1000:
                # Small results that hardly move, as in a softmax of small values, hide their terms. Take the most.
                terms = max(terms, *(max(self._inputs[each].shape, default=1) for each in self._names))
                term_share = min(term_share, 1 / terms)
            found[name] = Sensitivity(size, terms, term_share, bool(own_size < 8 * moved and moved_far < 8 * moved))
        return found

    def instability(self) -> dict[str, Array]:
        most = {name: np.zeros(array.shape) for name, array in self._expected.items()}
        for direction in _LARGE_DIRECTIONS:
            near, far = self._step(_LAST_BITS, *direction), self._step(_SMALL_STEP, *direction)
            for name, change in near.items():
                # The same change at both steps is a jump, as at a tie, and there the reference must be followed.
                most[name] = np.fmax(most[name], np.where(change == far[name], 0, np.abs(change)))
        return most

    def _slopes(self, step: float, directions: Sequence[tuple[int, int]]) -> dict[str, Array]:
        """Each element's typical change, over `step`, when every input value changes by about that share."""
        total = {name: np.zeros(array.shape) for name, array in self._expected.items()}
        for direction in directions:
            for name, change in self._step(step, *direction).items():
                total[name] = np.hypot(total[name], np.where(np.isfinite(change), change, 0))
        return {name: np.asarray(each / (step * np.sqrt(len(directions)))) for name, each in total.items()}

    def _halvings(self) -> dict[int, dict[str, Array]]:
        """The changes when a few input values are halved, and then ever more, by their number."""
        random, found = np.random.default_rng([0, 2]), {}
        for picks in sorted({int(each) for each in np.geomspace(1, max(1, self._count // 4), _DENSITIES)}):
            factors = np.ones(self._count, np.float32)
            factors[random.integers(0, self._count, picks)] = 0.5
            found[picks] = self._changes(factors)
        return found

    def _terms(self, size: Array, halvings: Mapping[int, Array]) -> tuple[float, float]:
        """`terms`, from how many elements notice each halving, and `term_share`, from how far they move."""
        if not (responsive := size > 0).any():
            return 1.0, 1.0
        moves = {picks: np.abs(change[responsive]) / size[responsive] for picks, change in halvings.items()}
        terms = 1.0
        for picks, move in moves.items():
            if (noticed := float(np.mean(move != 0))) > 0.7:
                terms = max(terms, self._count / picks)  # Too many to count by, so this is only a least number.
                break
            terms = max(1.0, (-np.log1p(-noticed) or 0.3) * self._count / picks)
        shares = [
            2 * np.median(move[move > 0]) / np.sqrt(max(1, terms * picks / self._count))
            for picks, move in moves.items()
            if (move > 0).any()
        ]
        return terms, float(min(np.median(shares or [1]), terms**-0.5))

    def _step(self, step: float, seed: int, sign: int) -> dict[str, Array]:
        # Uniform values of this width have a variance of 1.
        amounts = (np.random.default_rng([seed, 1]).random(self._count, np.float32) - 0.5) * np.float32(12**0.5)
        return self._changes(1 + sign * step * amounts)

    def _changes(self, factors: Array) -> dict[str, Array]:
        """How each output changes when the inputs, end to end, are multiplied by `factors`."""
        changed, start = dict(self._inputs), 0
        for name in self._names:
            array = self._inputs[name]
            values = array * factors[start : start + array.size].reshape(array.shape)
            changed[name] = np.asarray(np.clip(values, array.min(), array.max()) if self._within_range else values)
            start += array.size
        outputs = self._function(changed)
        if any(name not in outputs or outputs[name].shape != array.shape for name, array in self._expected.items()):
            raise InputError("the shape of the reference's result depends on the values.")
        return {name: np.asarray(wide(outputs[name]) - array) for name, array in self._expected.items()}


def _evened(size: Array) -> Array:
    """Raises the low estimates, which a few samples give by chance, toward the median. None grows over fourfold."""
    known = size[size > 0]
    return np.asarray(np.clip(np.median(known), size, 4 * size) if known.size else size)
