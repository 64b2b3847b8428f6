"""The agent itself: it builds for every target, runs on arm64, and survives any request."""

import random
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from clgpu_ops.device import protocol
from clgpu_ops.device.protocol import Frame, Request
from clgpu_ops.device.remote import toolchain
from clgpu_ops.device.remote.connection import Connection
from clgpu_ops.device.remote.listing import read_greeting
from clgpu_ops.device.remote.ssh import ProcessLink
from clgpu_ops.errors import LinkFailure

PAPER_DRIVER = ["-shared", "-fPIC", f"-I{toolchain.SOURCES}", Path(__file__).with_name("paper_driver.c")]
ARM64_ROOT = Path("/usr/aarch64-linux-gnu")
HELLO = Frame(Request.HELLO, [protocol.VERSION, 0, 0, 1, 8, 0])
MALFORMED = 7


def start(command, folder):
    """A connection to an agent with the paper driver in `folder`."""
    link = ProcessLink("paper", [*map(str, command), "hi", "30", str(folder), str(folder / "paper.so")])
    assert link.read(4) == b"\nhi\n"
    return Connection(link), link


def ask(worker, *frame):
    protocol.write(worker, Frame(*frame))
    return protocol.receive(worker)


def assert_serves(worker):
    """Reads a worker's greeting, opens its device, and has it keep some bytes."""
    (platform,) = read_greeting(protocol.receive(worker), "paper").platforms
    assert [(each.name, each.is_mobile) for each in platform.devices] == [("QUALCOMM Adreno(TM) 640", True)]
    data = random.Random(0).randbytes(200_003)
    assert ask(worker, *HELLO).code == ask(worker, Request.ALLOCATE, [1, len(data), *[0] * 7]).code == 0
    assert ask(worker, Request.WRITE, [1, 0], [data]).code == 0
    assert ask(worker, Request.READ, [1, len(data) - 1, 1]).blobs == [data[1:]]
    assert ask(worker, Request.CHECKSUM, [1, len(data), 0]).numbers == (zlib.crc32(data),)


@pytest.mark.full
@pytest.mark.parametrize("target", toolchain.TARGETS, ids=lambda target: target.name)
def test_it_builds_with_no_warning_and_runs_on_arm64(target, folder):
    agent = toolchain.build_agent(target, "-Werror", "-Wpedantic")
    is_position_independent, machine = agent[16] == 3, {"aarch64": 183, "x86_64": 62}[target.cpu]
    assert (agent[:4], agent[18], target.loader.encode() in agent) == (b"\x7fELF", machine, True)
    if target.system == "android":
        assert is_position_independent
        assert [name in agent for name in (b"\0__libc_init\0", b"\0__errno\0", b"__errno_location")] == [1, 1, 0]
    if target.name == "linux-aarch64":
        if not (shutil.which("qemu-aarch64") and ARM64_ROOT.exists()):
            pytest.skip("needs qemu-user and libc6-arm64-cross")
        (folder / "agent").write_bytes(agent)
        (folder / "agent").chmod(0o700)
        zig = sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-musl", "-O1", "-fno-sanitize=all"
        subprocess.run([*zig, *PAPER_DRIVER[1:], "-c", "-o", "paper.o"], check=True)
        subprocess.run([*zig[:3], "ld.lld", "-shared", "paper.o", "-o", "paper.so"], check=True)
        connection, _ = start(["qemu-aarch64", "-L", ARM64_ROOT, folder / "agent"], folder)
        assert_serves(connection.first_worker)
        assert_serves(connection.start_worker())
        connection.close()


@pytest.fixture(scope="module")
def sanitized_folder(tmp_path_factory):
    folder, sanitizers = tmp_path_factory.mktemp("asan"), ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    sources = sorted(toolchain.SOURCES.glob("*.c"))
    subprocess.run(
        ["cc", *toolchain.C_OPTIONS, "-Werror", *sanitizers, *sources, "-ldl", "-o", folder / "agent"], check=True
    )
    subprocess.run(["cc", *sanitizers, *PAPER_DRIVER, "-o", folder / "paper.so"], check=True)
    return folder


@pytest.fixture
def sanitized(sanitized_folder, monkeypatch):
    monkeypatch.setenv("ASAN_OPTIONS", "allocator_may_return_null=1:max_allocation_size_mb=64:exitcode=99")
    connection, link = start([sanitized_folder / "agent"], sanitized_folder)
    yield connection, link
    connection.close()


VALID = [
    Frame(Request.BUILD, [1, 0], [b"source", b"-DA", b"-DB"]),
    Frame(Request.ALLOCATE, [2, 64, 16, 0, 0, 0, 0, 0, 0]),
    Frame(Request.ALLOCATE, [3, 64, 0, 2, 2, 0x10DE, 0x10B5, 0x10F1, 0]),
    Frame(Request.ALLOCATE, [4, 64, 0, 4, 0, 0x10DE, 0x10B5, 0x10F6, 0]),
    Frame(Request.WRITE, [2, -16, 0], [bytes(96)]),
    Frame(Request.WRITE, [3, 0], [bytes(64)]),
    Frame(Request.WRITE_STASHED, [2, 96, -16, 0, zlib.crc32(bytes(96))]),
    Frame(Request.BIND, [5, 1, 1, 4, 2, 0, 0, 1, 2, 3], [b"k", b"word", *[struct.pack("<q", 2)] * 2, bytes(24)]),
    Frame(Request.LAUNCH, [0, 0, 5, 0, 0, 1, 2, 8, 7, 2, 4, 2, 0] + [0, 5, 0, 0] * 20),
    Frame(Request.READ, [3, 64, 0]),
    Frame(Request.READ_IF_CHANGED, [2, 64, 0, 0]),
    Frame(Request.CHECKSUM, [4, 64, 0]),
    Frame(Request.FREE, [2, 1]),
]
AWKWARD = [*range(-2, 10), 15, 16, 17, 63, 64, 65, 96, 97, 2**31, 2**32 + 1, 2**40, 2**62, 2**63 - 1, -(2**63)]


def damaged(frame, chance):
    code, numbers, blobs = frame.code, list(frame.numbers), list(frame.blobs)
    for _ in range(chance.choice([0, 1, 1, 2])):
        kind = chance.randrange(8)
        if kind == 0:
            code = chance.choice([*range(15), 2**32 - 1])
        elif kind == 1:
            numbers = numbers[: chance.randrange(len(numbers) + 1)] + [1] * chance.randrange(3)
        elif kind == 2:
            blobs[(place := chance.randrange(len(blobs) + 1)) : place + 1] = chance.choice([[], [chance.randbytes(9)]])
        elif numbers:
            numbers[chance.randrange(len(numbers))] = chance.choice(AWKWARD)
    return Frame(code, numbers, blobs)


@pytest.mark.full
def test_malformed_requests_get_errors_and_harm_nothing(sanitized):
    worker, chance = sanitized[0].first_worker, random.Random(0)
    protocol.receive(worker)
    assert [ask(worker, *each).code for each in VALID] == [MALFORMED] * len(VALID)
    assert ask(worker, Request.HELLO, [protocol.VERSION + 1, *HELLO.numbers[1:]]).code == MALFORMED
    assert [ask(worker, *each).code for each in (HELLO, *VALID)] == [0] * (1 + len(VALID))
    codes = []
    try:
        for _ in range(1500):
            for each in VALID:
                protocol.write(worker, damaged(each, chance))
            codes += [protocol.receive(worker).code for _ in VALID]
    except EOFError:
        pytest.fail(f"status {worker.status}: {worker.take_printed()}")
    assert min(codes.count(0), codes.count(MALFORMED)) > 3000
    assert_serves(sanitized[0].start_worker())


@pytest.mark.full
@pytest.mark.parametrize(
    ("data", "status"),
    [
        (struct.pack("<III", 1, 2**32 - 1, 1), MALFORMED),
        (struct.pack("<III", 1, 0, 2**32 - 1), MALFORMED),
        (struct.pack("<IIIQ", 5, 0, 1, 2**64 - 1), MALFORMED),
        (struct.pack("<IIIQ", 5, 0, 1, 2**39), 6),
    ],
)
def test_a_frame_too_large_to_skip_ends_only_the_worker(sanitized, data, status):
    protocol.receive(worker := sanitized[0].first_worker)
    worker.write(data)
    with pytest.raises(EOFError):
        protocol.receive(worker)
    assert worker.status == status
    assert_serves(sanitized[0].start_worker())


def packet(kind, payload, length=None):
    fields = struct.pack("<II", kind, len(payload) if length is None else length)
    return fields + struct.pack("<I", zlib.crc32(fields + payload)) + payload


@pytest.mark.full
@pytest.mark.parametrize(
    ("data", "status"),
    [
        (packet(6, b""), 0),
        (packet(1, b"abc")[:-1], 0),
        (packet(1, b"abc")[:-1] + b"d", 3),
        (packet(9, b""), 3),
        (packet(1, bytes(70_000)), 3),
        (packet(1, b"", 2**32 - 1), 3),
    ],
    ids=["whole", "short", "garbled", "unknown", "oversized", "endless"],
)
def test_a_bad_packet_ends_the_agent(sanitized_folder, data, status):
    command = [sanitized_folder / "agent", "hi", "30", sanitized_folder, sanitized_folder / "paper.so"]
    done = subprocess.run(command, input=data, capture_output=True)
    assert (done.returncode, done.stderr) == (status, b"")


def test_another_version_is_refused():
    with pytest.raises(LinkFailure, match="has version 99, not"):
        read_greeting(Frame(0, [99]), "adb:X")
