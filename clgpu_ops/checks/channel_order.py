"""The pattern `channel-order`: the right channels in another order, such as BGR for RGB."""

from collections.abc import Iterator
from functools import cached_property
from itertools import permutations
from math import lgamma, log, prod, sqrt

import numpy as np

from clgpu_ops.checks.candidates import both_orders
from clgpu_ops.checks.evidence import SAMPLE, Evidence, Indexes, values_at
from clgpu_ops.checks.places import CHANCE, Pattern
from clgpu_ops.checks.rearranged import permuted
from clgpu_ops.errors import keyword
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dtypes import numeric
from clgpu_ops.tensors.shapes import show_ints
from clgpu_ops.tensors.types import TensorType

# For each channel of actual, the channel of expected that it holds. The number of channels stands for an unused lane.
Sources = Array

_MOST_CHANNELS = 1 << 16
# The search for an order gives up after this many rounds, or this many in a row that pair no channel.
_MOST_ROUNDS, _MOST_IDLE_ROUNDS = 256, 8
_MOST_LISTED, _MOST_MOVES_LISTED = 32, 6


def channel_order(evidence: Evidence, tensor: TensorType, explained: bool) -> Iterator[Pattern]:
    """Also tries the other axis order, if that gives the 3 or 4 channels of a picture.

    If another pattern has `explained` the errors, such an axis may well be a short row, so the tensor must look
    like one picture.
    """
    for reading in both_orders(tensor):
        n, c, h, w = (reading.extents[axis] for axis in "nchw")
        is_guess = reading is not tensor
        if is_guess and (c not in (3, 4) or tensor.size == c or (explained and (n > 1 or min(h, w) <= 4))):
            return
        if 1 < c <= _MOST_CHANNELS and (how := _Channels(evidence, reading).describe_order()):
            axis = "the last axis" if reading.order == "nhwc" else "the third axis from the end"
            guess = f", if {axis} holds the channels ({keyword(order=reading.order)})" * is_guess
            yield "channel-order", f"the expected channels in another order{guess}: {how}."
            return


def transposed_bgr(evidence: Evidence) -> Iterator[Pattern]:
    """A picture in both the other axis order and the other channel order, as OpenCV's is beside a network's input."""
    expected = evidence.expected
    for axis in (-3, -1) if expected.ndim >= 3 else ():
        if expected.shape[axis] != 3 or sorted(expected.shape[-3:])[1] <= 4:
            continue
        swapped = Evidence(evidence.actual, np.flip(expected, axis), evidence.tolerance, evidence.known)
        values = values_at(expected, evidence.small_sample)
        for kind, message in permuted(swapped) if evidence.log_luck(values, values) < 2 * log(CHANCE) else ():
            yield kind, f"once expected's channels are reversed, {message}"
            yield "channel-order", "besides the axes, the channels are in another order, as BGR for RGB."
            return


class _Channels:
    """Both tensors as tables, with a row for each channel and a column for each of some pixels."""

    def __init__(self, evidence: Evidence, tensor: TensorType) -> None:
        self._evidence, self._count = evidence, tensor.extents["c"]
        self._pixels = tensor.size // self._count
        self._step = prod(tensor.extents[axis] for axis in tensor.axes.partition("c")[2])
        outer, inner = np.divmod(evidence.known, self._count * self._step)
        self._wrong_pixels = outer * self._step + inner % self._step

    def describe_order(self) -> str | None:
        """The order of actual's channels, if they are those of expected."""
        differ, count = self._evidence.differ, self._count
        a, e = self._tables(self._wrong_pixels[:1])  # One wrong pixel rules out nearly every guess.
        for sources, name in _usual_orders(count):
            if not differ(a, e[sources]).any() and self._holds(sources, log_guesses=log(24)):
                if count > _MOST_LISTED or sources.max() == count:
                    return name
                return _listed(sources) if count <= 4 else f"{name}, so {_listed(sources)}"
        if differ(np.sort(a, 0), np.sort(e[:count], 0)).any():
            return None
        # A channel that is right should stay in place, but with few pixels it may be right by accident.
        a, e = self._sample
        found = self._search(np.flatnonzero(differ(a, e[:-1]).any(1)))
        if found is None and (found := self._search(np.arange(count))) is None:
            return None
        # Any k channels might have moved. And once sorted, k unrelated values agree to about 1 / sqrt(k).
        moved = int(np.count_nonzero(found != np.arange(count)))
        choices = lgamma(count + 1) - lgamma(moved + 1) - lgamma(count - moved + 1)
        return _listed(found) if moved and self._holds(found, choices + moved * log(2 * sqrt(moved))) else None

    def _tables(self, pixels: Indexes) -> tuple[Array, Array]:
        """Actual's table, and expected's with a last row of zeros for an unused lane."""
        outer, inner = np.divmod(pixels, self._step)
        indexes = (outer * self._count + np.arange(self._count)[:, None]) * self._step + inner
        a, e = (numeric(values_at(side, indexes)) for side in (self._evidence.actual, self._evidence.expected))
        return a, np.concatenate([e, np.zeros_like(e[:1])])

    @cached_property
    def _sample(self) -> tuple[Array, Array]:
        most = SAMPLE // self._count
        if self._pixels <= most:
            return self._tables(np.arange(self._pixels))
        return self._tables(np.union1d(np.random.default_rng(0).integers(0, self._pixels, most), self._wrong_pixels))

    def _holds(self, sources: Sources, log_guesses: float) -> bool:
        """Whether the order fits, and is unlikely to by luck although it is one of many guesses."""
        evidence, (a, e) = self._evidence, self._sample
        if evidence.differ(a, e[sources]).any():
            return False
        explained = evidence.differ(a, e[:-1]) & (sources < self._count)[:, None]
        return evidence.log_luck(np.sort(a[explained]), e[:-1]) + log_guesses < log(CHANCE)

    def _search(self, rows: Array) -> Sources | None:
        """Pairs each of actual's `rows` with an equal one of the same rows of expected, without trying every pair.

        Each round sorts the unpaired channels of both sides by one random weighted sum of their values, and keeps
        the pairs that match. Noise may swap close sums, which other weights then tell apart.
        """
        differ, (a, e) = self._evidence.differ, self._sample
        sources, random, idle = np.arange(self._count), np.random.default_rng(0), 0
        candidates = rows
        # Neither huge values nor NaN may swamp the sums.
        a_keys, e_keys = (np.nan_to_num(np.arcsinh(side.astype(float)), nan=9, posinf=8, neginf=-8) for side in (a, e))
        for _ in range(_MOST_ROUNDS):
            weights = random.standard_normal(a.shape[1])
            rows = rows[np.argsort(np.einsum("cp,p", a_keys[rows], weights), kind="stable")]
            candidates = candidates[np.argsort(np.einsum("cp,p", e_keys[candidates], weights), kind="stable")]
            sources[rows] = candidates
            unpaired = differ(a[rows], e[candidates]).any(1)
            if not unpaired.any():
                return sources
            idle = idle + 1 if unpaired.all() else 0
            if idle == _MOST_IDLE_ROUNDS:
                break
            rows, candidates = rows[unpaired], candidates[unpaired]
        return None


def _usual_orders(count: int) -> Iterator[tuple[Sources, str]]:
    """Orders that have a name. They are tried first, since equal channels would let a search find a stranger one."""
    channels = np.arange(count)
    yield channels[::-1], "reversed"
    for lanes in list(permutations(range(4)))[1:]:
        sources = np.minimum(channels // 4 * 4 + np.take(lanes, channels % 4), count)
        swizzle = "".join("xyzw"[lane] for lane in lanes)
        yield sources, f"the lanes of each block are {'reversed, as ' * (swizzle == 'wzyx')}.{swizzle}"
    for groups in channels[2:][count % channels[2:] == 0]:
        yield channels.reshape(groups, -1).T.reshape(-1), f"a channel shuffle with {groups} groups"


def _listed(sources: Sources) -> str:
    count = len(sources)
    if count <= _MOST_LISTED:
        listed = f"actual has expected's channels {show_ints(sources.tolist())}"
        colours = f", as {''.join('RGBA'[c] for c in sources)} for {'RGBA'[:count]}" if count in (3, 4) else ""
        return listed + colours
    moved = np.flatnonzero(sources != np.arange(count))
    shown, rest = moved[:_MOST_MOVES_LISTED], len(moved) - _MOST_MOVES_LISTED
    listed = f"actual's channels {show_ints(shown.tolist())} are expected's {show_ints(sources[shown].tolist())}"
    return listed + f", and {rest:,} more have moved" * (rest > 0)
