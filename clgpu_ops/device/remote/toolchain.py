"""Builds the agent for a target with Zig's C compiler, which needs no NDK, and keeps it in the cache."""

import hashlib
import os
import subprocess
import sys
import tempfile
from functools import cache as remembered
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from clgpu_ops.device import cache
from clgpu_ops.device.remote.link import last_words
from clgpu_ops.errors import LinkFailure
from clgpu_ops.tensors.extras import needing_extra

SOURCES = Path(__file__).with_name("agent")
C_OPTIONS = ("-std=gnu11", "-O2", "-Wall", "-Wextra", "-Wconversion", "-Wshadow")
_ANDROID_LOADER = "/system/bin/linker64"


class Target(NamedTuple):
    system: str
    cpu: str  # As `uname -m` and Zig both name it.
    loader: str  # The dynamic loader, by which a machine is known to be this target.

    @property
    def name(self) -> str:
        return f"{self.system}-{self.cpu}"


TARGETS = (
    Target("android", "aarch64", _ANDROID_LOADER),
    Target("android", "x86_64", _ANDROID_LOADER),
    Target("linux", "aarch64", "/lib/ld-linux-aarch64.so.1"),
    Target("linux", "x86_64", "/lib64/ld-linux-x86-64.so.2"),
)


@remembered
def _recipe() -> bytes:
    """All that decides what an agent does: its source, and this file."""
    files = [*sorted(SOURCES.glob("*.[ch]")), Path(__file__)]
    return hashlib.sha256(b"".join(each.read_bytes() for each in files)).digest()


def cache_key(target: Target) -> bytes:
    return f"agent for {target.name} ".encode() + _recipe()


def cached_agent(target: Target) -> bytes | None:
    return cache.load(cache_key(target))


def copy_agents(other_cache: Path) -> None:
    for target in TARGETS:
        cache.copy_entry(cache_key(target), other_cache)


def agent_for(target: Target) -> bytes:
    if (agent := cached_agent(target)) is None:
        cache.store(cache_key(target), agent := build_agent(target))
    return agent


def build_agent(target: Target, *more_options: str) -> bytes:
    with needing_extra("remote", f"building the agent for {target.name}"):
        import_module("ziglang")
    sources, options = sorted(map(str, SOURCES.glob("*.c"))), (*C_OPTIONS, *more_options)
    with tempfile.TemporaryDirectory(dir=cache.scratch_folder()) as folder:
        if target.system == "linux":
            _zig(folder, "cc", "-target", f"{target.cpu}-linux-gnu.2.17", *options, "-s", *sources, "-ldl", "-oagent")
        else:
            _build_for_android(folder, target, sources, options)
        return Path(folder, "agent").read_bytes()


def _build_for_android(folder: str, target: Target, sources: list[str], options: tuple[str, ...]) -> None:
    """Zig lacks bionic. For all that the agent uses, musl's headers say the same, bar the name of one function."""
    compiler = "cc", "-target", f"{target.cpu}-linux-musl", "-fPIC", "-fno-stack-protector", "-fno-sanitize=all", "-c"
    reserved = ["-ffixed-x18"] * (target.cpu == "aarch64")  # Android keeps this register for itself.
    objects = [f"{Path(source).stem}.o" for source in sources]
    for source, made in zip(sources, objects, strict=True):
        _zig(folder, *compiler, *options, *reserved, "-DFOR_ANDROID", "-D__errno_location=__errno", source, "-o", made)
    # Empty libraries lend their names, and the phone's loader finds the functions in the real ones.
    Path(folder, "empty.c").touch()
    _zig(folder, *compiler, "empty.c", "-o", "empty.o")
    for name in (libraries := ("libc.so", "libdl.so")):
        _zig(folder, "ld.lld", "-shared", "-soname", name, "empty.o", "-o", name)
    linker = "ld.lld", "-pie", "-s", "-znow", "-zundefs", "-zmax-page-size=16384", "--hash-style=both"
    _zig(folder, *linker, "--dynamic-linker", target.loader, *objects, *libraries, "-o", "agent")


def _zig(folder: str, *arguments: str) -> None:
    environment = {**os.environ, "ZIG_GLOBAL_CACHE_DIR": folder, "ZIG_LOCAL_CACHE_DIR": folder}
    command = [sys.executable, "-m", "ziglang", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise LinkFailure(f"Zig cannot build the agent ({last_words(done.stderr)}). Reinstall the ziglang package.")
