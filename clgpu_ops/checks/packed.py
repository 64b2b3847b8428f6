"""The pattern `packed`: one side holds the other's texels, as when a packed buffer is read as a plain tensor."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import log, prod

import numpy as np

from clgpu_ops.checks.candidates import both_orders, candidate_types
from clgpu_ops.checks.evidence import Evidence, Indexes, coordinates, stored_offsets, values_at
from clgpu_ops.checks.places import CHANCE, Pattern
from clgpu_ops.errors import InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.dumps import is_image, possible_types
from clgpu_ops.tensors.layout import PLAIN
from clgpu_ops.tensors.shapes import Shape, show_shape
from clgpu_ops.tensors.types import TensorType

_MOST_NAMES = 3


def packed(evidence: Evidence, tensor: TensorType, explained: bool) -> Iterator[Pattern]:
    """Either side may be the packed one, in any shape. Its unused lanes may hold anything.

    A dump that was cut short accounts for only some values, so it yields to a pattern that has `explained` them all.
    """
    sides = [_Dump(evidence, "actual"), _Dump(evidence, "expected")]
    for reading in both_orders(tensor):
        is_guess = reading is not tensor
        # A row that is a little too long is no sign of channels.
        if is_guess and _differ_in_width_alone(evidence.actual.shape, evidence.expected.shape):
            break
        for dump in sides:
            candidates = candidate_types(_with_shape(reading, dump.plain_shape))
            message = dump.as_texels(candidates, is_guess, may_be_cut=not explained)
            if message := message or dump.as_padded_tensor(candidates, is_guess):
                yield "packed", message
                return
    for dump in sides if not tensor.filter else ():
        filters = {each.format: each for each in possible_types(dump.plain_shape, tensor.order) if each.filter}
        if message := dump.as_texels(filters, is_guess=False, may_be_cut=False):
            yield "packed", message
            return


def _with_shape(tensor: TensorType, shape: Shape) -> TensorType:
    try:
        return replace(tensor, shape=shape)
    except InputError:  # Its format is a filter's, and takes no such shape.
        return replace(tensor, shape=shape, format=PLAIN)


def _differ_in_width_alone(one: Shape, other: Shape) -> bool:
    return len(one) > 2 and one != other and one[:-1] == other[:-1]


class _Dump:
    """The guess that the side `name` is a dump of the other side, which is plain."""

    def __init__(self, evidence: Evidence, name: str) -> None:
        self._evidence, self._name = evidence, name
        sides = {"actual": evidence.actual, "expected": evidence.expected}
        self._dump = sides.pop(name)
        ((self._plain_name, self._plain),) = sides.items()
        self.plain_shape = self._plain.shape

    def as_texels(self, candidates: dict[str, TensorType], is_guess: bool, may_be_cut: bool) -> str | None:
        """The message, if the dump holds all the texels, or as many of their values as the plain tensor has."""
        dump, plain = self._dump, self._plain
        fitting = {
            name: candidate
            for name, candidate in candidates.items()
            if (dump.size == prod(candidate.stored_shape) or (may_be_cut and dump.size == plain.size))
            # In that shape, a dump is packed even if its values are in the plain order.
            and self._fits(partial(stored_offsets, candidate), not is_guess and _is_image_of(dump, plain, candidate))
        }
        if not fitting:
            return None
        names = [name for name, each in fitting.items() if each.stored_shape == dump.shape] or list(fitting)
        best, more = fitting[names[0]], len(names) - _MOST_NAMES
        formats = " or ".join(names[:_MOST_NAMES]) + f" (and {more} more with the same bytes)" * (more > 0)
        order = f" --order {best.order}" * (best.order != "nchw" or is_guess)
        command = f"'clops unpack {self._name.upper()} --format {names[0]} --shape {show_shape(plain.shape)}{order}'"
        found, remedy = f"{self._name} is {self._plain_name} packed as {formats}", f"Run {command}."
        if dump.size < (count := prod(best.stored_shape)):
            found += f", cut to {dump.size:,} of its {count:,} values"
            remedy = f"Dump them all, and run {command}."
        elif is_image(dump) and dump.shape != best.stored_shape:
            remedy = f"Save it flat, and run {command}."  # `unpack` would take it for an image of the wrong size.
        if self._name == "expected" and dump.shape == plain.shape:
            return f"a plain buffer was unpacked as if it were {formats}. Or else {found}. {remedy}"
        return f"{found}. {remedy}"

    def as_padded_tensor(self, candidates: dict[str, TensorType], is_guess: bool) -> str | None:
        """The message, if the dump is the plain tensor with its unused lanes as further channels."""
        for candidate in candidates.values():
            channels, lanes = candidate.extents["c"], 4 * candidate.extents["s"]
            is_padded = lanes > channels and self._dump.size * channels == self._plain.size * lanes
            if is_padded and self._fits(partial(_padded_offsets, candidate), False):
                order = f" under {candidate.order}" * is_guess
                found = f"{self._name} is {self._plain_name} with its channels{order} padded to whole texels"
                return f"{found}, from {channels} to {lanes}. Drop the unused lanes."
        return None

    def _fits(self, offsets: Callable[[Indexes], Indexes], may_be_in_order: bool) -> bool:
        """Whether each plain element is in the dump where `offsets` says, and not by luck."""
        evidence, dump, plain = self._evidence, self._dump, self._plain

        def in_the_dump(indexes: Indexes) -> tuple[Indexes, Indexes]:
            there = offsets(indexes)
            return indexes[there < dump.size], there[there < dump.size]

        def sides(here: Indexes, there: Indexes) -> tuple[Array, Array]:
            pair = values_at(dump, there), values_at(plain, here)
            return pair if self._name == "actual" else pair[::-1]

        if evidence.differ(*sides(*in_the_dump(evidence.probe))).any():
            return False
        here, _ = in_the_dump(evidence.small_sample)
        if dump.size == plain.size and not may_be_in_order:  # Elements that match as they lie show nothing.
            here = here[evidence.differ(*sides(here, here))]
        luck = evidence.log_luck(values_at(plain, here), values_at(plain, evidence.small_sample))
        return luck < log(CHANCE) and evidence.confirms(lambda indexes: sides(*in_the_dump(indexes)))


def _is_image_of(dump: Array, plain: Array, tensor: TensorType) -> bool:
    return dump.shape == tensor.stored_shape and dump.squeeze().shape != plain.squeeze().shape


def _padded_offsets(tensor: TensorType, indexes: Indexes) -> Indexes:
    """Where those elements lie once the channels are rounded up to a multiple of 4."""
    at, sizes = coordinates(indexes, tensor.axes, tensor), tensor.extents | {"c": 4 * tensor.extents["s"]}
    return np.asarray(np.ravel_multi_index(list(at.values()), [sizes[axis] for axis in at]))
