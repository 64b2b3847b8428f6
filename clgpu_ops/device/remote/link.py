"""`Link`: the standard input and output of a command on another machine."""

from abc import ABC, abstractmethod
from typing import NamedTuple


class Ending(NamedTuple):
    """How a link's command ended."""

    status: int | None  # None if that never came through.
    said: str  # The last of its standard error.

    def __str__(self) -> str:
        return self.said or ("it said nothing" if self.status is None else f"exit status {self.status}")


class Link(ABC):
    """One thread may read while another writes, and a third may close it."""

    name: str  # An address that leads to this very machine.

    @abstractmethod
    def read(self, count: int) -> bytes:
        """So many bytes, or fewer if the link ends."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Raises `OSError` if the link has ended."""

    @abstractmethod
    def close(self) -> None:
        """Cuts the link, without waiting for the other side."""

    @abstractmethod
    def ending(self) -> Ending:
        """For a link that has ended."""

    @abstractmethod
    def why_not_started(self) -> str:
        """The cause and remedy for a link that ended before the agent had started."""


def last_words(standard_error: bytes) -> str:
    """Its last two lines, as one with no control characters."""
    lines = filter(None, map(str.strip, standard_error.decode(errors="replace").splitlines()))
    return "".join(each if each.isprintable() else " " for each in " ".join(list(lines)[-2:]))[-400:].rstrip(".")
