"""Cuts a long launch into pieces, since a mobile driver stops one after a few seconds: Mali's after five."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from clgpu_ops.device.base import DeviceInfo, Handle
from clgpu_ops.plan.launch import Launch, first_of
from clgpu_ops.plan.sizing import SizedLaunch
from clgpu_ops.tensors.shapes import Shape, ceil_div

# The operations and bytes of one piece, for each compute unit. That is a second at 1 GFLOP/s or 1 GB/s.
_WORK_PER_UNIT = 10**9
# A piece has a global offset, which OpenCL adds to the global id but not to the group's.
_WHOLE_GROUP_ID = b"#define get_group_id(axis) (get_group_id(axis) + get_global_offset(axis) / get_local_size(axis))\n"


class Pieces(NamedTuple):
    """A command that is one launch, as the bound kernels of its pieces."""

    kernels: list[Handle]


def in_pieces(launch: Launch, operations: int, device: DeviceInfo) -> Launch:
    """A built-in kernel's launch, marked to be cut if it may be long on this mobile device.

    No such kernel may ask for the global size or the number of groups, which are then those of a piece.
    """
    work = operations + sum(tensor.nbytes for tensor in launch.tensors)
    if (count := ceil_div(work, _WORK_PER_UNIT * max(device.compute_units, 1))) <= 1:
        return launch
    return first_of(
        *(
            replace(
                each, program=each.program._replace(code=_WHOLE_GROUP_ID + each.program.code), pieces=count, others={}
            )
            for each in launch.variants()
        )
    )


def cut(sized: SizedLaunch) -> list[tuple[Shape, Shape]]:
    """Each piece's global size and offset. They hold whole work-groups, and are cut first along the outer axes."""
    launch, total, local = sized
    pieces: list[tuple[Shape, Shape]] = [((), ())]
    for size, group in zip(total[::-1], (local or total)[::-1], strict=True):
        groups = size // group
        count = min(groups, ceil_div(launch.pieces, len(pieces)))
        ends = [groups * index // count * group for index in range(count + 1)]
        pieces = [((end - start, *sizes), (start, *at)) for sizes, at in pieces for start, end in pairwise(ends)]
    return pieces


def flattened(commands: Sequence[Any]) -> list[Any]:
    """The commands as a device takes them."""
    return [each for command in commands for each in (command.kernels if isinstance(command, Pieces) else [command])]


def piece_counts(commands: Sequence[Any]) -> list[int]:
    return [len(each.kernels) if isinstance(each, Pieces) else 1 for each in commands]


def summed(counts: Sequence[int], times: list[float]) -> list[float]:
    """Each command's time, from those of the `flattened` ones."""
    return [sum(times[start:end]) for start, end in pairwise(accumulate(counts, initial=0))]
