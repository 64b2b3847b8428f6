"""`RemoteDevice`: a device on another machine, served by the agent."""

import hashlib
import os
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from clgpu_ops.device import cache, protocol
from clgpu_ops.device.base import IMAGE_TYPES, Built, DeviceInfo, KernelInfo, Pending, Program
from clgpu_ops.device.cache_key import remote_cache_key
from clgpu_ops.device.description import access_flags, format_names
from clgpu_ops.device.leftovers import may_have_variables, uses_local_memory
from clgpu_ops.device.processes import AFTER_FORK
from clgpu_ops.device.protocol import Frame, Request
from clgpu_ops.device.remote import stash
from clgpu_ops.device.remote.address import parse_address
from clgpu_ops.device.remote.connection import Connection
from clgpu_ops.device.remote.exchange import Exchange, Sent
from clgpu_ops.device.remote.listing import Listing, read_greeting, text_in
from clgpu_ops.device.remote.replies import NUMBERS_PER_KERNEL
from clgpu_ops.device.remote.startup import start_agent
from clgpu_ops.device.selection import Platform, choose
from clgpu_ops.device.served import Numbered, ServedDevice
from clgpu_ops.errors import BuildError, ClopsError, DeviceError
from clgpu_ops.tensors.arrays import Array, np


class _StartedBuild(NamedTuple):
    handle: Numbered
    reply: Pending[Frame]
    is_from_cache: bool


class RemoteDevice(ServedDevice):
    """It connects at its first use. A fault costs only a new worker, on the same link.

    A link that fails raises `LinkFailure`, and the next use connects again.
    """

    def __init__(self, address: str, platform: str, device: str) -> None:
        super().__init__()
        self._address, self._choice = parse_address(address), (platform, device)
        self._connection: Connection | None = None
        self._exchange: Exchange | None = None

    @cached_property
    def listing(self) -> Listing:
        """The machine's platforms. It opens no device."""
        self._connect()
        return self.listing

    @cached_property
    def info(self) -> DeviceInfo:
        self._open()
        return self.info

    # ---- Connecting and restarting

    def _connect(self) -> None:
        link = self._address.open_shell()
        try:
            start_agent(link)
        except BaseException:
            link.close()
            raise
        self._address, self._owner, self._stash = parse_address(link.name), os.getpid(), stash.Stash()
        self._connection = connection = Connection(link)
        self._close = weakref.finalize(self, _close_own, connection, self._owner)
        self._exchange, self._is_open = Exchange(connection, connection.first_worker), False
        try:
            self.listing = read_greeting(self._wait(self._exchange, self._exchange.greeting), link.name)
        except BaseException:
            self.disconnect()
            raise

    def _open(self) -> Exchange:
        """The exchange with a worker that has the device open. There is a wait only to learn what that is."""
        if self._connection is None:
            self._connect()
        assert self._connection is not None
        if os.getpid() != self._owner:
            raise DeviceError(AFTER_FORK)
        if self._exchange is None:
            with self._using_link():
                self._exchange = Exchange(self._connection, self._connection.start_worker())
            self._is_open = False
        exchange = self._exchange
        if not self._is_open:
            info = choose(self.listing.platforms, *self._choice)
            access = access_flags(info, IMAGE_TYPES["image3d_t"])
            numbers = protocol.VERSION, info.platform_index, info.index, access, info.most_queued, info.is_pocl
            hello, self._is_open = exchange.send(Frame(Request.HELLO, numbers), is_suspect=False), True
            if vars(self).get("info") != info:
                self.info = _with_formats(info, self._wait(exchange, hello))
        return exchange

    def restart(self) -> None:
        if self._connection and self._exchange:
            self._connection.stop_worker()
            self._drop_worker()

    def disconnect(self) -> None:
        if self._connection:
            self._close()
            self._connection = None
            self._drop_worker()

    def _drop_worker(self) -> None:
        if self._exchange:
            self._exchange.abandon()
            self._exchange = None
            self._forget_server()
            self.generation += 1

    def _forget_server(self) -> None:
        super()._forget_server()
        self._started_builds: dict[Program, _StartedBuild] = {}

    def _killer(self) -> Callable[[], None]:
        self._open()
        assert self._connection is not None
        return self._connection.stop_worker

    # ---- Requests

    @contextmanager
    def _using_link(self) -> Iterator[None]:
        try:
            yield
        except ClopsError as error:
            if not isinstance(error, BuildError):
                self._started_builds.clear()  # They may hold this error.
            if self._exchange and self._exchange.is_broken:
                self.restart()
            raise
        except BaseException:  # The link has failed, or Ctrl-C has come in mid-frame.
            self.disconnect()
            raise

    def _send(self, request: Frame, on_reply: Callable[[Frame], None] | None = None) -> Pending[Frame]:
        exchange = self._open()
        with self._using_link():
            return partial(self._wait, exchange, exchange.send(request, self._suspect, on_reply))

    def _wait(self, exchange: Exchange, sent: Sent) -> Frame:
        with self._using_link():
            return exchange.wait(sent)

    def start_builds(self, programs: Iterable[Program]) -> None:
        for program in programs:
            if program.kind == "source" and program not in self._built and program not in self._started_builds:
                self._started_builds[program] = self._start_build(program, from_cache=True)

    def _start_build(self, program: Program, from_cache: bool) -> _StartedBuild:
        """Binaries are cached on this machine, so that a phone compiles each built-in kernel only once."""
        key = remote_cache_key(self.info, self.listing.environment, program) if program.kind == "source" else None
        if key and from_cache and (binary := cache.load(key)):
            return _StartedBuild(*self._request_build(program._replace(kind="binary", code=binary)), True)
        handle, reply = self._request_build(program)
        if key:
            self._send(Frame(Request.BINARY, [handle.number]), lambda got: cache.store(key, bytes(got.blobs[0])))
        return _StartedBuild(handle, reply, False)

    def _build(self, program: Program) -> Built:
        started = self._started_builds.pop(program, None) or self._start_build(program, from_cache=True)
        try:
            reply = started.reply()
        except BuildError:
            if not started.is_from_cache:
                raise
            started = self._start_build(program, from_cache=False)
            reply = started.reply()
        return Built(started.handle, _kernels_in(reply, self.info, program))

    def start_reread(self, memory: Numbered, known: Array, offset: int = 0) -> Pending[Array]:
        reply = self._request(Request.READ_IF_CHANGED, [memory.number, known.nbytes, offset, zlib.crc32(known.data)])
        return lambda: np.frombuffer(blobs[0], known.dtype) if (blobs := reply().blobs) else known

    def write_constant(self, memory: Numbered, data: Array, offset: int = 0) -> None:
        if data.nbytes < stash.LEAST_BYTES:
            return self.write(memory, data, offset)
        raw = data.reshape(-1).view(np.uint8).data
        if (place := self._stash.places.get(digest := hashlib.sha256(raw).digest())) is not None:
            self._request(Request.WRITE_STASHED, [memory.number, raw.nbytes, offset, place, zlib.crc32(raw)])
        elif (place := self._stash.reserve(raw.nbytes)) is not None:
            request = Frame(Request.WRITE, [memory.number, offset, place], [raw])
            self._send(request, partial(self._stash.confirm, digest, place))
        else:
            self.write(memory, data, offset)
        return None

    def take_output(self) -> str:
        if (exchange := self._exchange) is None:
            return ""
        if launch := exchange.last_launch():
            self._wait(exchange, launch)
        return exchange.worker.take_printed()


def list_platforms(address: str) -> tuple[Platform, ...]:
    device = RemoteDevice(address, "", "")
    try:
        return device.listing.platforms
    finally:
        device.disconnect()


def _close_own(connection: Connection, owner: int) -> None:
    if os.getpid() == owner:  # A forked copy of clops leaves it alone.
        connection.close()


def _with_formats(info: DeviceInfo, hello: Frame) -> DeviceInfo:
    listed = list(zip(*[iter(hello.numbers)] * 3, strict=True))
    formats = {
        type: format_names({(order, dtype) for code, order, dtype in listed if code == IMAGE_TYPES[type]})
        for type in info.max_image_sizes
    }
    return replace(info, image_formats=formats)


def _kernels_in(reply: Frame, device: DeviceInfo, program: Program) -> dict[str, KernelInfo]:
    variable_bytes, *numbers = reply.numbers
    has_variables = may_have_variables(device, program, " ".join(program.options), variable_bytes)
    facts = zip(*[iter(numbers)] * NUMBERS_PER_KERNEL, strict=True)
    return {
        text_in(name): KernelInfo(
            uses_local_memory(device, program, local), has_variables, largest, required, count, local
        )
        for name, (local, count, largest, *required) in zip(reply.blobs, facts, strict=True)
    }
