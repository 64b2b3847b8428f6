"""The packets between us and an agent's supervisor, which docs/internals.md defines.

They carry the streams of one worker after another. Each has a checksum, and both sides send one at least once a
second, so that neither takes noise for data nor waits long on a dead link.
"""

import queue
import struct
import threading
import zlib
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum
from typing import Any

from clgpu_ops.device.remote.link import Link
from clgpu_ops.device.served import MOST_OUTPUT
from clgpu_ops.errors import LinkFailure

SILENT_SECONDS = 10  # After so long with no packet, the link is taken to be cut.
_HEARTBEAT_SECONDS = 1
_MOST_PAYLOAD = 1 << 16
_MOST_HELD = 1 << 19  # Bytes in one write to the link. adb waits for an answer to each.
_MOST_UNSENT = 4  # Such writes.
_FIELDS, _CRC = struct.Struct("<II"), struct.Struct("<I")  # A packet's kind and length, and its checksum.
# The supervisor's own exit statuses.
_AGENT_EXITS: dict[int | None, str] = {
    3: "the agent got a garbled packet",
    4: "the agent could not start a process",
    142: "the agent heard nothing for too long, as when clops is suspended",
}


class _Kind(IntEnum):
    DATA, PRINTED, START, STOP, ENDED, ALIVE = range(1, 7)


class Worker:
    """The agent's process that holds the driver, as a stream of bytes each way."""

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self.arrived = queue.SimpleQueue[bytes]()  # An empty item is the end.
        self.printed = bytearray()
        self.status: int | None = None  # Once it has ended: its exit status, or minus its signal.
        self._unread, self._unsent = memoryview(b""), bytearray()

    def write(self, data: Any) -> None:
        """Small writes are held until a reply is awaited, since each might otherwise cost a round trip."""
        rest = memoryview(data).cast("B")
        while len(rest) >= (room := _MOST_HELD - len(self._unsent)):
            self._connection.send(_Kind.DATA, b"".join([self._unsent, rest[:room]]))
            rest, self._unsent = rest[room:], bytearray()
        self._unsent += rest

    def writelines(self, blobs: Iterable[Any]) -> None:
        for blob in blobs:
            self.write(blob)

    def readinto(self, target: Any) -> int:
        """Fills `target`, unless the worker ends first."""
        if self._unsent:
            self._connection.send(_Kind.DATA, bytes(self._unsent))
            self._unsent.clear()
        room, filled = memoryview(target), 0
        while filled < len(room) and (data := self._unread or memoryview(self._connection.wait_for(self.arrived))):
            count = min(len(data), len(room) - filled)
            room[filled : filled + count], self._unread = data[:count], data[count:]
            filled += count
        return filled

    def take_printed(self) -> str:
        text = self.printed[:]
        del self.printed[: len(text)]
        return text.decode(errors="replace")


class Connection:
    """A link on which an agent has started. One thread of its own reads it and one writes, so neither side blocks."""

    def __init__(self, link: Link) -> None:
        self._link, self.name = link, link.name
        self.first_worker = Worker(self)
        self._workers = deque([self.first_worker])  # Those that have not ended. The packets are the first one's.
        self._unsent = queue.Queue[tuple[_Kind, bytes]](_MOST_UNSENT)
        self._failure: str | None = None
        self._has_heard, self._silent_beats = False, 0
        for work in (self._read_packets, self._write_packets):
            threading.Thread(target=work, daemon=True).start()

    def start_worker(self) -> Worker:
        self._workers.append(worker := Worker(self))
        self.send(_Kind.START)
        return worker

    def stop_worker(self) -> None:
        with suppress(LinkFailure):  # Then it has stopped anyway.
            self.send(_Kind.STOP)

    def close(self) -> None:
        """The agent ends when its input does."""
        self._fail(f"the link to {self.name} is closed.")
        self._link.close()

    def garbled(self) -> str:
        return (
            f"{self.name} sent a garbled reply. Check the link, and that nothing in its login files prints from the "
            "background."
        )

    def send(self, kind: _Kind, data: bytes = b"") -> None:
        while self._failure is None:
            with suppress(queue.Full):
                return self._unsent.put((kind, data), timeout=_HEARTBEAT_SECONDS)
            self._count_silence()
        raise LinkFailure(self._failure)

    def wait_for(self, arrived: "queue.SimpleQueue[bytes]") -> bytes:
        """A worker's next bytes, or none if it has ended."""
        while self._failure is None:
            try:
                data = arrived.get(timeout=_HEARTBEAT_SECONDS)
            except queue.Empty:
                self._count_silence()
                continue
            if self._failure is None:
                return data
        raise LinkFailure(self._failure)

    def _count_silence(self) -> None:
        """It counts waits and not the clock's seconds, so that a pause of this process is no silence of the other."""
        self._silent_beats, self._has_heard = 0 if self._has_heard else self._silent_beats + 1, False
        if self._silent_beats * _HEARTBEAT_SECONDS >= SILENT_SECONDS:
            self._fail_as_cut(f"it was silent for {SILENT_SECONDS} s")

    def _fail_as_cut(self, cause: str) -> None:
        self._fail(f"the link to {self.name} was cut ({cause}). Check the cable or the network, and run it again.")

    def _fail(self, message: str) -> None:
        self._failure = self._failure or message
        for worker in list(self._workers):
            worker.arrived.put(b"")

    def _write_packets(self) -> None:
        crc = 0
        with suppress(OSError):  # The reader learns why.
            while self._failure is None:
                try:
                    kind, data = self._unsent.get(timeout=_HEARTBEAT_SECONDS)
                except queue.Empty:
                    kind, data = _Kind.ALIVE, b""
                parts: list[bytes | memoryview] = []
                for start in range(0, len(data) or 1, _MOST_PAYLOAD):
                    payload = memoryview(data)[start : start + _MOST_PAYLOAD]
                    crc = zlib.crc32(payload, zlib.crc32(fields := _FIELDS.pack(kind, len(payload)), crc))
                    parts += fields, _CRC.pack(crc), payload
                self._link.write(b"".join(parts))

    def _read_packets(self) -> None:
        crc, size = 0, _FIELDS.size + _CRC.size
        while len(header := self._link.read(size)) == size:
            (kind, length), (stated,) = _FIELDS.unpack_from(header), _CRC.unpack_from(header, _FIELDS.size)
            if length > _MOST_PAYLOAD:
                return self._fail(self.garbled())
            if len(payload := self._link.read(length)) < length:
                break
            crc = zlib.crc32(payload, zlib.crc32(header[: _FIELDS.size], crc))
            if crc != stated or not self._deliver(kind, payload):
                return self._fail(self.garbled())
            self._has_heard = True
        if self._failure is None:
            status, said = self._link.ending()
            self._fail_as_cut(_AGENT_EXITS.get(status) or said or "the other side closed it")
        return None

    def _deliver(self, kind: int, payload: bytes) -> bool:
        """False for a packet that no agent would send now."""
        if kind == _Kind.ALIVE or not (self._workers and payload):
            return kind == _Kind.ALIVE
        worker = self._workers[0]
        if kind == _Kind.DATA:
            worker.arrived.put(payload)
        elif kind == _Kind.PRINTED:
            worker.printed += payload[: MOST_OUTPUT - len(worker.printed)]
        elif kind == _Kind.ENDED:
            self._workers.popleft().status = int.from_bytes(payload, "little", signed=True)
            worker.arrived.put(b"")
        return kind in (_Kind.DATA, _Kind.PRINTED, _Kind.ENDED)
