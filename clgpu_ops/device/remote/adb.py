"""A link through the user's adb server.

It speaks the server's protocol itself. `adb shell` damages binary data on Windows, and the Python libraries cannot
stream to a command's standard input.
"""

import os
import socket
import struct
import subprocess
from contextlib import suppress

from clgpu_ops.device.remote.link import Ending, Link, last_words
from clgpu_ops.errors import LinkFailure, keyword

_ANSWER_SECONDS, _START_SECONDS, _EXIT_SECONDS = 10, 30, 2
_PACKET = struct.Struct("<BI")  # Of the shell protocol: the stream, and the length.
_STDIN, _STDOUT, _STDERR, _EXIT = range(4)
_MOST_PACKET = 1 << 20
_REMEDIES = {
    "unauthorized": "Unlock it, and allow USB debugging at its prompt.",
    "offline": "Plug it in again, or run 'adb reconnect offline'.",
    "no permissions": "Give your user its USB port, with a udev rule and the plugdev group.",
}


class _Refused(Exception):
    """The server has answered FAIL, with this reason."""


def _server() -> tuple[str, int]:
    """Where adb's own client would look."""
    host, port = os.environ.get("ANDROID_ADB_SERVER_ADDRESS"), os.environ.get("ANDROID_ADB_SERVER_PORT") or "5037"
    if given := os.environ.get("ADB_SERVER_SOCKET"):
        host, _, port = given.removeprefix("tcp:").rpartition(":")
        if not given.startswith("tcp:"):
            raise LinkFailure(f"ADB_SERVER_SOCKET is {given!r}, and clops knows only tcp:[HOST:]PORT. Use that form.")
    if not (port.isascii() and port.isdecimal() and len(port) < 6 and 0 < int(port) < 1 << 16):
        raise LinkFailure(f"the adb server's port is {port!r}. Check ADB_SERVER_SOCKET and ANDROID_ADB_SERVER_PORT.")
    return (host or "127.0.0.1").strip("[]"), int(port)


def _connect() -> socket.socket:
    """Starts the server if it is not running, as adb's own client does."""
    host, port = _server()
    with suppress(OSError):
        return socket.create_connection((host, port), _ANSWER_SECONDS)
    try:
        started = subprocess.run(
            ["adb", "start-server"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_START_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = "'adb start-server' hangs" if isinstance(error, subprocess.TimeoutExpired) else "adb is not on PATH"
        raise LinkFailure(
            f"no adb server answers at {host}:{port}, and {cause}. Install Android's platform tools."
        ) from error
    try:
        return socket.create_connection((host, port), _ANSWER_SECONDS)
    except OSError as error:
        cause = last_words(started.stderr) or error.strerror or str(error)
        raise LinkFailure(f"no adb server answers at {host}:{port} ({cause}). Check 'adb devices'.") from error


def _receive(server: socket.socket, count: int) -> bytes:
    """So many bytes, or fewer if the connection ends."""
    parts = []
    while count and (part := server.recv(count)):
        parts.append(part)
        count -= len(part)
    return b"".join(parts)


def _receive_text(server: socket.socket) -> str:
    return _receive(server, int(_receive(server, 4), 16)).decode(errors="replace")


def _ask(server: socket.socket, service: str) -> None:
    request = service.encode()
    server.sendall(b"%04x%s" % (len(request), request))
    if (status := _receive(server, 4)) == b"FAIL":
        raise _Refused(last_words(_receive_text(server).encode()))
    if status != b"OKAY":
        raise ValueError(f"it answered {status!r}")


def _ready_serial(wanted: str | None) -> str:
    """That of the device that is meant, if it is ready."""
    with _connect() as server:
        _ask(server, "host:devices")
        states = dict(line.split("\t", 1) for line in _receive_text(server).splitlines())
    if wanted and wanted not in states:
        listed = f"it has {', '.join(states)}" if states else "it has none"
        raise LinkFailure(f"adb has no device {wanted!r}; {listed}. See 'adb devices'.")
    if not states:
        raise LinkFailure("adb has no device. Plug one in, with USB debugging on, until 'adb devices' lists it.")
    if not wanted and len(states) > 1:
        example = keyword(remote=f"adb:{next(iter(states))}")
        raise LinkFailure(f"adb has several devices: {', '.join(states)}. Name one, as in {example}.")
    serial = wanted or next(iter(states))
    if (state := states[serial].partition(" (")[0].partition(";")[0]) != "device":
        remedy = _REMEDIES.get(state, "Wait until 'adb devices' shows it as a device.")
        raise LinkFailure(f"adb lists {serial} as '{state}'. {remedy}")
    return serial


class AdbLink(Link):
    def __init__(self, serial: str | None) -> None:
        self._unread, self._errors = b"", b""
        self._status: int | None = None
        try:
            serial = _ready_serial(serial or os.environ.get("ANDROID_SERIAL"))
            self.name, self._socket = f"adb:{serial}", _connect()
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _ask(self._socket, f"host:transport:{serial}")
            _ask(self._socket, "shell,v2,raw:exec sh")
        except _Refused as error:
            raise LinkFailure(
                f"adb gives no shell on {serial or 'a device'} ({error}). Check 'adb shell'; Android 7 is the least."
            ) from None
        except (OSError, ValueError) as error:
            raise LinkFailure(f"the adb server does not answer as one ({error}). Run 'adb kill-server'.") from error
        self._socket.settimeout(None)

    def read(self, count: int) -> bytes:
        parts = []
        while count and (data := self._unread or self._next_output()):
            parts.append(data[:count])
            self._unread, count = data[count:], count - len(parts[-1])
        return b"".join(parts)

    def _next_output(self) -> bytes:
        """The next packet of standard output, or nothing at the end."""
        with suppress(OSError, struct.error):
            while self._status is None:
                stream, length = _PACKET.unpack(_receive(self._socket, _PACKET.size))
                if length > _MOST_PACKET:
                    break
                data = _receive(self._socket, length)
                if stream == _STDOUT and data:
                    return data
                if stream == _STDERR:
                    self._errors = (self._errors + data)[-4096:]
                elif stream == _EXIT:
                    self._status = int.from_bytes(data[:1])
        return b""

    def write(self, data: bytes) -> None:
        self._socket.sendall(_PACKET.pack(_STDIN, len(data)) + data)

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # Unlike closing it, this wakes the threads that use it.

    def ending(self) -> Ending:
        self._socket.settimeout(_EXIT_SECONDS)
        self.read(_MOST_PACKET)  # The last words and the status follow the output.
        return Ending(self._status, last_words(self._errors))

    def why_not_started(self) -> str:
        return f"the agent does not start on {self.name} ({self.ending()}). Check that 'adb shell' works."
