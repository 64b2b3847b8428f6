"""Tells the rounding of a very long sum from a fault, where the size of the error cannot.

Added one by one in float, 65,536 copies of 0.1 come out 40 terms too high. An allowance that wide would hide a
missing term, so the kernel must first prove itself on values that round fairly.
"""

from collections.abc import Callable

import numpy as np

from clgpu_ops.engine.sensitivity import ByName, Function, Sensitivity, float_names, fractional_names, measure, wide
from clgpu_ops.errors import InputError, KernelFault
from clgpu_ops.tensors.arrays import Array

# Runs the kernel on other inputs. It gives them back as the kernel got them, and then its outputs.
Rerun = Callable[[ByName], tuple[ByName, ByName]]

_RUNS = 16
_JITTER = 2.0**-5


class Retest:
    """Runs of the kernel on inputs of our own making. `rtol` is the error that any result may have."""

    def __init__(
        self, function: Function, rerun: Rerun, inputs: ByName, output: str, roundoff: float, rtol: float
    ) -> None:
        self._function, self._rerun, self._inputs, self._output = function, rerun, inputs, output
        self._roundoff, self._rtol = roundoff, rtol
        self._names = fractional_names(inputs) or [max(float_names(inputs), key=lambda name: inputs[name].size)]
        self._random = np.random.default_rng([0, 3])

    def takes_every_term(self) -> bool:
        """Whether the mean error of many runs is small. Rounding averages out, and a missing term does not."""

        def passes(scattered: ByName) -> bool:
            level = dict(scattered) | {name: _near_one(scattered[name]) for name in self._names}
            runs = (self._errors(self._jittered(level, mix_signs=False)) for _ in range(_RUNS))
            error, size = sum(map(np.stack, runs), np.zeros(())) / _RUNS
            likely = _pooled(measure(self._function, level, self._function(level))[self._output]).likely_error
            allowed = np.maximum(likely(size, self._roundoff) / np.sqrt(_RUNS), self._rtol / 2 * size)
            return bool((np.abs(error) <= allowed).all())

        return self._on_scattered_inputs(passes)

    def loses_its_bias(self, sensitivity: Sensitivity) -> bool:
        """Whether an unlikely error goes away once values of the same sizes are neither equal nor sorted."""

        def passes(scattered: ByName) -> bool:
            error, size = self._errors(scattered)
            allowed = 8 * _pooled(sensitivity).likely_error(size, self._roundoff) + self._rtol * size
            return bool((np.abs(error) <= allowed).all())

        return self._on_scattered_inputs(passes)

    def _on_scattered_inputs(self, passes: Callable[[ByName], bool]) -> bool:
        # Random signs keep partial sums small. Not every function takes them, as a logarithm does not.
        for mix_signs in (True, False):
            try:
                return passes(self._jittered(self._inputs, mix_signs))
            except InputError:
                continue
            except KernelFault:
                break
        return False

    def _jittered(self, inputs: ByName, mix_signs: bool) -> ByName:
        """`inputs`, shrunk at random by just enough to round anew."""
        changed = dict(inputs)
        for name in self._names:
            array = inputs[name]
            signs = self._random.choice([-1, 1], array.shape) if mix_signs else 1
            changed[name] = np.asarray(array * signs * self._random.uniform(1 - _JITTER, 1, array.shape), array.dtype)
        return changed

    def _errors(self, inputs: ByName) -> tuple[Array, Array]:
        """The signed errors of one run, and the sizes of the expected values."""
        stored, outputs = self._rerun(inputs)
        actual, expected = outputs[self._output], self._function(stored).get(self._output)
        if expected is None or expected.shape != actual.shape or not np.isfinite(wide(expected)).all():
            raise InputError("the reference cannot take these values.")
        return wide(actual) - wide(expected), np.abs(wide(expected))


def _near_one(array: Array) -> Array:
    """The same signs and zeros, with sizes from 0.5 to 1. Then every term counts, and none is lost whole."""
    sizes = np.random.default_rng([array.size, 4]).uniform(0.5, 1, array.shape)
    return np.asarray(np.sign(array) * sizes, array.dtype)


def _pooled(sensitivity: Sensitivity) -> Sensitivity:
    """With no size below the median, since an element that is clipped in one run may not be in the next."""
    known = sensitivity.size[sensitivity.size > 0]
    return sensitivity._replace(size=np.maximum(sensitivity.size, np.median(known) if known.size else 0))
