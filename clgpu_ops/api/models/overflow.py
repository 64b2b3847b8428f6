"""`OverflowTracker`: tells whether an overflow, or a NaN that the device made, reaches a model's outputs.

A mask that becomes minus infinity does no harm, and a square that does can zero a whole row. Rounding hides the
difference on the device. So the float run is computed again with just those infinities put in, for as long as that
changes anything.
"""

from collections import ChainMap
from typing import NamedTuple

import numpy as np

from clgpu_ops.api.models.walk import LayerRun
from clgpu_ops.graph.network import Network, shown
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import FP16_OVERFLOW, count_beyond_fp16
from clgpu_ops.tensors.shapes import plural

_ROUNDING = 1e-3  # A change of less than this share of each value is no more than fp16's rounding.


class AffectedTensor(NamedTuple):
    """A tensor of the float run, as the overflows and NaNs so far have changed it."""

    values: Array
    cause: int  # The place of the first layer that has a part in it.


class OverflowTracker:
    def __init__(self, network: Network) -> None:
        self._network = network
        self.tensors: dict[str, AffectedTensor] = {}

    def overflow_in(self, run: LayerRun) -> str:
        """In words, what of an fp16 layer is past 65504. Empty if nothing is."""
        layer, found = run.layer, list[str]()

        def look(name: str, array: Array) -> Array:
            if self._is_half(name) and array.dtype != np.float16 and (count := count_beyond_fp16(array)):
                role = "constant" if name in self._network.constants else "input"
                has = f"its {role} {shown(name)} has {plural(count, 'value')}"
                found.append(has if name in layer.reads else plural(count, "result"))
            return array

        if len(layer.calls) == 1 and all(np.isfinite(run.tensors[name]).all() for name in layer.outputs):
            for name in layer.reads:
                look(name, run.tensors[name])
        else:
            layer.reference(run.tensors, stored=look)
        return f"overflows fp16: {found[0]} past 65504" if found else ""

    def _is_half(self, name: str) -> bool:
        """Whether an fp16 layer holds that tensor in fp16."""
        network = self._network
        if network.keeps_types and name not in network.constants:
            return bool(network.tensors[name].dtype == np.float16)
        return network.tensors[name].dtype.kind == "f"

    def follow(self, run: LayerRun, exact: dict[str, Array], overflows: bool) -> bool:
        """Takes a layer in, given the float run's tensors. Returns whether it made a NaN or an infinity of its own."""
        layer = run.layer
        earlier = {name: self.tensors[name] for name in layer.reads if name in self.tensors}

        def saturated(name: str, array: Array) -> Array:
            is_past = overflows and self._is_half(name) and np.abs(array) >= FP16_OVERFLOW
            return np.where(is_past, np.copysign(np.inf, array), array)

        inputs = ChainMap({name: each.values for name, each in earlier.items()}, exact, self._network.constants)
        results = layer.reference(inputs, stored=saturated) if earlier or overflows else exact
        cause, makes_its_own = min((each.cause for each in earlier.values()), default=run.place), False
        for name in layer.outputs:
            values, is_new = results[name], np.isfinite(results[name]) & ~np.isfinite(run.tensors[name])
            if is_new.any():
                values, makes_its_own = np.where(is_new, run.tensors[name], values), not earlier
            with np.errstate(all="ignore"):
                if values is not exact[name] and not np.allclose(values, exact[name], _ROUNDING, 0, equal_nan=True):
                    self.tensors[name] = AffectedTensor(values, cause)
        return makes_its_own
