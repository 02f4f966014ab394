"""A real sshd on loopback, behind a relay that can drop the connection."""

import getpass
import os
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")

needs_sshd = pytest.mark.skipif(
    SSHD is None and not os.environ.get("EDGEPATCH_REQUIRE_SHARED"), reason="needs OpenSSH's server"
)


class Relay:
    """Gives each connection to an sshd of its own, as inetd would."""

    def __init__(self, listener, command):
        self.received = 0
        self.drop_after = None
        """A count of received bytes, at which the connection is cut once."""
        self._listener, self._command, self._open = listener, command, []
        threading.Thread(target=self._accept, daemon=True).start()

    def drop(self):
        for connection, server in self._open:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            server.kill()

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                server = subprocess.Popen(
                    self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
                )
                self._open.append((connection, server))
                for direction in (self._forward, self._backward):
                    threading.Thread(target=direction, args=(connection, server), daemon=True).start()

    def _backward(self, connection, server):
        with suppress(OSError, ValueError):
            while block := server.stdout.read(2**16):
                connection.sendall(block)
            connection.shutdown(socket.SHUT_RDWR)

    def _forward(self, connection, server):
        with suppress(OSError), connection, server:
            while block := connection.recv(2**16):
                self.received += len(block)
                if self.drop_after is not None and self.received > self.drop_after:
                    self.drop_after = None
                    self.drop()
                server.stdin.write(block)


@contextmanager
def serving_ssh(folder, variables):
    """Gives the relay, and the arguments of edge-run that reach it. Sessions get `variables`."""
    folder.mkdir()
    for key in ("host", "client"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    variables = {"EDGEPATCH_PROC_STAT": os.devnull, **variables}
    quoted = (f"{name}={value}".replace('"', '\\"') for name, value in variables.items())
    (folder / "sshd_config").write_text(
        f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/client.pub\nStrictModes no\nUsePAM no\n"
        "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        "SetEnv " + " ".join(f'"{entry}"' for entry in quoted) + "\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        options = [
            f"Port={port}",
            f"IdentityFile={folder}/client",
            f"UserKnownHostsFile={folder}/known_hosts",
        ]
        options += ["IdentitiesOnly=yes", "BatchMode=yes"]
        relay = Relay(listener, [SSHD, "-i", "-f", folder / "sshd_config", "-E", folder / "log"])
        try:
            yield relay, ["--ssh", f"{getpass.getuser()}@127.0.0.1", *(f"--ssh-option={o}" for o in options)]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            relay.drop()
