"""The other machine, played by this one: vendors' libraries, and servers that listen on loopback only."""

import getpass
import os
import queue
import re
import shlex
import shutil
import socket
import struct
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from clgpu_ops.device import discovery, unknown_cpu

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


def real_library():
    """The ICD loader that pyopencl has loaded."""
    return re.search(r"/\S*/libOpenCL\S*", Path("/proc/self/maps").read_text())[0]


def driver_environment(folder):
    """That of a machine with its home and libraries in `folder`, where that loader finds the same drivers as here."""
    libraries = [str(folder), os.path.dirname(real_library()), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    names = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "PYOPENCL_HOME")
    own = {"HOME": str(folder), "LD_LIBRARY_PATH": ":".join(libraries)}
    return own | {name: os.environ[name] for name in names if name in os.environ}


def vendor_library(path, *macros):
    """Builds vendor.c with these macros."""
    cpu = discovery.driver_device(discovery.select("pocl", "cpu"))
    name, width, real = cpu.version.rpartition("-")[2], cpu.native_vector_width_float, real_library()
    if "PoCL 3.0" in cpu.platform.version and (name == "generic" or (name.startswith("znver") and width == 16)):
        macros += f'WRONG_CPU="{name}"', f'CPU="{unknown_cpu._TARGETS[width][0][:-1].decode()}"'
    defines = [f"-D{each}" for each in (f'REAL="{real}"', *macros)]
    linking = "-Wl,--no-as-needed,-Bsymbolic", real, f"-Wl,-rpath,{Path(real).parent}", "-ldl"
    source = Path(__file__).with_name("vendor.c")
    subprocess.run(["cc", "-shared", "-fPIC", *defines, source, *linking, "-o", path], check=True)
    return path


def in_background(work, *arguments):
    def quietly():
        with suppress(OSError, struct.error):
            work(*arguments)

    threading.Thread(target=quietly, daemon=True).start()


class Listener:
    """Calls `serve` in a thread for each connection."""

    def __init__(self):
        self._socket, self.clients = socket.create_server(("127.0.0.1", 0)), []
        self.port = self._socket.getsockname()[1]
        in_background(self._accept)

    def _accept(self):
        while True:
            self.clients.append(client := self._socket.accept()[0])
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            in_background(self.serve, client)

    def cut(self):
        for client in self.clients:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._socket.shutdown(socket.SHUT_RDWR)
        self.cut()


class SlowLink(Listener):
    """Forwards to another port on loopback, with a round trip of `seconds`."""

    def __init__(self, port, seconds):
        self._target, self.seconds = port, seconds
        super().__init__()

    def serve(self, client):
        server = socket.create_connection(("127.0.0.1", self._target))
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for source, target in ((client, server), (server, client)):
            in_background(self._take, source, on_the_way := queue.SimpleQueue())
            in_background(self._deliver, on_the_way, target)

    def _take(self, source, on_the_way):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                on_the_way.put((time.monotonic() + self.seconds / 2, data))
        on_the_way.put((0, b""))

    def _deliver(self, on_the_way, target):
        while (item := on_the_way.get())[1]:
            time.sleep(max(0, item[0] - time.monotonic()))
            target.sendall(item[1])
        target.shutdown(socket.SHUT_RDWR)


class Sshd:
    """OpenSSH's server with throw-away keys, and an `ssh` for the path that has a configuration of its own."""

    def __init__(self, folder, environment):
        for name in ("host", "user", "stranger"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        variables = " ".join(f'"{name}={value}"' for name, value in environment.items())
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"MaxStartups 100\nSetEnv {variables}\n"
        )
        (folder / "known_hosts").write_text(f"board {(folder / 'host.pub').read_text()}")
        (folder / "ssh_config").write_text(
            f"Host stranger\n IdentityFile {folder}/stranger\nHost !stranger *\n IdentityFile {folder}/user\n"
            "Host impostor\n HostKeyAlias impostor\n"
            f"Host *\n HostName 127.0.0.1\n Port {self.port}\n User {getpass.getuser()}\n HostKeyAlias board\n"
            f" IdentitiesOnly yes\n IdentityAgent none\n BatchMode yes\n UserKnownHostsFile {folder}/known_hosts\n"
        )
        (folder / "bin").mkdir()
        ssh = shlex.join([shutil.which("ssh"), "-F", f"{folder}/ssh_config"])
        (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {ssh} "$@"\n')
        (folder / "bin/ssh").chmod(0o755)
        self.variables, self.log = {"PATH": f"{folder}/bin:{os.environ['PATH']}"}, folder / "log"
        self.log.touch()
        self._process = subprocess.Popen([SSHD, "-D", "-E", self.log, "-f", folder / "sshd_config"])
        while "Server listening" not in self.log.read_text():
            assert self._process.poll() is None, f"sshd does not start: {self.log.read_text()}"
            time.sleep(0.02)

    @property
    def logins(self):
        return self.log.read_text().count("Accepted publickey")

    def close(self):
        self._process.terminate()
        self._process.wait()


class AdbServer(Listener):
    """As much of adb's server as clops uses. Its devices are all this machine."""

    def __init__(self, environment):
        super().__init__()
        self.variables = {"ADB_SERVER_SOCKET": f"tcp:127.0.0.1:{self.port}", "ANDROID_SERIAL": ""}
        self.devices, self.environment = {"PHONE1": "device"}, {"PATH": os.environ["PATH"], **environment}
        self.shells, self.received = [], 0
        self.prelude = ""  # Shell commands that run at login.
        self.filter = lambda data: data  # Changes what a shell prints.
        self.is_deaf = False  # Whether a shell's input is lost, its end too.

    @property
    def logins(self):
        return len(self.shells)

    def serve(self, client):
        with client.makefile("rb") as stream:
            service = self._service(stream)
            if service == "host:devices":
                listing = "".join(f"{serial}\t{state}\n" for serial, state in self.devices.items()).encode()
                return client.sendall(b"OKAY%04x%s" % (len(listing), listing))
            assert self.devices[service.removeprefix("host:transport:")] == "device"
            client.sendall(b"OKAY")
            kind, _, command = self._service(stream).partition(":")
            assert kind == "shell,v2,raw"
            client.sendall(b"OKAY")
            return self._shell(client, stream, command)

    def _service(self, stream):
        return stream.read(int(stream.read(4), 16)).decode()

    def _shell(self, client, stream, command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        shell = subprocess.Popen(["/bin/sh", "-c", self.prelude + command], env=self.environment, **pipes)
        self.shells.append(shell)
        lock = threading.Lock()

        def send(kind, data):
            with lock:
                client.sendall(struct.pack("<BI", kind, len(data)) + data)

        def output():
            with shell.stdout:
                while data := shell.stdout.read1(1 << 20):
                    send(1, self.filter(data))
            send(2, shell.stderr.read())
            send(3, bytes([shell.wait() % 256]))

        in_background(output)
        with suppress(OSError, struct.error):
            while True:
                _, length = struct.unpack("<BI", stream.read(5))
                data, self.received = stream.read(length), self.received + length
                if not self.is_deaf:
                    shell.stdin.write(data)
                    shell.stdin.flush()
        if not self.is_deaf:
            shell.stdin.close()
