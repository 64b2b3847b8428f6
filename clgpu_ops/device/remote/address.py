"""Reads the value of `remote`."""

import re
from dataclasses import dataclass

from clgpu_ops.device.remote.link import Link
from clgpu_ops.errors import InputError, keyword

# ssh may paste a host or user into a ProxyCommand, so those hold no sign that a shell or an option parser knows.
_SSH = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@+-]*)@)?(?:(?P<host>\w[\w.+-]*)|\[(?P<ipv6>[0-9A-Fa-f:.]+(?:%\w+)?)\])"
    r"(?::(?P<port>[0-9]{1,5}))?/?"
)


@dataclass(frozen=True)
class SshAddress:
    name: str  # As the user wrote it.
    user: str | None
    host: str
    port: str | None

    def open_shell(self) -> Link:
        from clgpu_ops.device.remote.ssh import SshLink

        return SshLink(self.name, self.user, self.host, self.port)


@dataclass(frozen=True)
class AdbAddress:
    name: str
    serial: str | None

    def open_shell(self) -> Link:
        from clgpu_ops.device.remote.adb import AdbLink

        return AdbLink(self.serial)


Address = SshAddress | AdbAddress


def parse_address(text: str) -> Address:
    if text == "adb" or (text.startswith("adb:") and text.isprintable() and 4 < len(text) < 256 and text[4] != "/"):
        return AdbAddress(text, text[4:] or None)
    if (parts := _SSH.fullmatch(text)) and 0 < int(parts["port"] or 22) < 1 << 16:
        return SshAddress(text, parts["user"], parts["host"] or parts["ipv6"], parts["port"])
    raise InputError(f"{keyword('remote')} takes adb, adb:SERIAL or ssh://[USER@]HOST[:PORT], not {text!r}.")
