"""Remembers what an agent has in its stash: a file that outlives its workers, and ends with the connection."""

from clgpu_ops.device.protocol import Frame

LEAST_BYTES = 1 << 10  # Less is as quickly sent again.
_MOST_BYTES = 2 << 30


class Stash:
    def __init__(self) -> None:
        self.places: dict[bytes, int] = {}  # By the data's hash. Only those that the agent has confirmed.
        self._end = 0

    def reserve(self, nbytes: int) -> int | None:
        """A place for so many bytes, or None if the stash is full."""
        if self._end + nbytes > _MOST_BYTES:
            return None
        self._end += nbytes
        return self._end - nbytes

    def confirm(self, digest: bytes, place: int, reply: Frame) -> None:
        if reply.numbers[0]:
            self.places[digest] = place
        else:
            self._end = _MOST_BYTES  # The target's disk is full.
