"""A real etcd, of one member or several, as child processes.

    with Etcd(tmp_path / "etcd", members=3) as etcd:
        server = daemon(model, cluster=etcd.endpoints)
        etcd.leader().kill()
        assert "/fedagg/run/live/leader" in etcd.keys("/fedagg/")

Its elections are quick, so a lease can be as short as a second.
"""

import base64
import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

from .process import PATIENCE, eventually, reserve_port

_TIMING = ("--heartbeat-interval=30", "--election-timeout=300", "--pre-vote")


class Tls(NamedTuple):
    """PEM files that etcd and its clients share."""

    ca: Path
    certificate: Path
    key: Path


class Item(NamedTuple):
    value: bytes
    created: int
    modified: int
    version: int
    lease: int


def make_tls(folder, hosts=("127.0.0.1",)):
    """Makes a CA, and a certificate from it that is good for a client and for a server at those addresses."""
    folder.mkdir(parents=True, exist_ok=True)
    tls = Tls(folder / "ca.pem", folder / "certificate.pem", folder / "key.pem")
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    authority = ["-subj", "/CN=etcd-ca", "-out", tls.ca, "-keyout", folder / "ca.key"]
    signed = [
        *("-subj", "/CN=fedagg", "-out", tls.certificate, "-keyout", tls.key),
        *("-CA", tls.ca, "-CAkey", folder / "ca.key", "-addext", "basicConstraints=CA:FALSE"),
        *("-addext", "subjectAltName=" + ",".join(f"IP:{host}" for host in hosts)),
    ]
    for arguments in (authority, signed):
        subprocess.run([*new, *arguments], check=True, capture_output=True)
    return tls


class Member:
    """One process. `address` is its HOST:PORT for clients, and `url` is that with its scheme."""

    def __init__(self, cluster, name, host, prefix, ports):
        self.cluster, self.name, self.prefix = cluster, name, list(prefix)
        self.folder = cluster.folder / name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.address = f"{host}:{ports[0]}"
        self.url = f"{'https' if cluster.tls else 'http'}://{self.address}"
        self.peer_url = f"http://{host}:{ports[1]}"
        self.process = None
        self.paused = False

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def start(self):
        """Starts it with the ports and data that it had, and does not wait: see Etcd.wait_until_ready."""
        assert self.process is None
        peers = ",".join(f"{member.name}={member.peer_url}" for member in self.cluster.members)
        command = [
            *self.prefix,
            *("etcd", f"--name={self.name}", f"--data-dir={self.folder / 'data'}", *_TIMING),
            *(f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"),
            *(f"--listen-peer-urls={self.peer_url}", f"--initial-advertise-peer-urls={self.peer_url}"),
            f"--initial-cluster={peers}",
            *self.cluster.flags,
        ]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=_environment()
            )

    def stop(self, how=signal.SIGTERM):
        process, self.process, self.paused = self.process, None, False
        process.send_signal(how)
        process.send_signal(signal.SIGCONT)
        try:
            process.wait(PATIENCE)
        finally:
            process.kill()
            process.wait()

    def kill(self):
        self.stop(signal.SIGKILL)

    def pause(self):
        """Its connections stay open, and say nothing."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
        self.paused = True

    def resume(self):
        self.process.send_signal(signal.SIGCONT)
        self.paused = False

    def ctl(self, *arguments, check=True, stdin=b""):
        """Runs etcdctl against this member, and gives a CompletedProcess with bytes."""
        command = [*self.prefix, "etcdctl", f"--endpoints={self.url}"]
        if tls := self.cluster.tls:
            command += [f"--cacert={tls.ca}", f"--cert={tls.certificate}", f"--key={tls.key}"]
        command += map(str, arguments)
        result = subprocess.run(
            command, input=stdin, capture_output=True, timeout=PATIENCE, env=_environment(), check=False
        )
        assert result.returncode == 0 or not check, result.stderr.decode()
        return result

    def is_ready(self):
        assert self.process.poll() is None, self.log
        # etcdctl would wait a whole second before it tried a closed port again.
        if self.log.count("ready to serve client requests") == 0:
            return False
        return self.ctl("get", "/", "--command-timeout=300ms", check=False).returncode == 0

    def is_leader(self):
        status = json.loads(self.ctl("endpoint", "status", "--write-out=json").stdout)[0]["Status"]
        return status.get("leader") == status["header"]["member_id"]


def _environment():
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ETCD") and not name.lower().endswith("_proxy")
    }
    return kept | {"ETCDCTL_API": "3"}


class Etcd(contextlib.AbstractContextManager):
    """Starts on entry, and is killed on exit. `endpoints` is what a client is given.

    With `tls`, it demands clients' certificates, and the attribute `tls` has the files. `flags` go to etcd.
    For a network namespace, `host` is the address to listen on, and `prefix` goes before each command,
    which it must exec. Either may be a list with an entry for each member.
    """

    def __init__(self, folder, members=1, *, tls=False, host="127.0.0.1", prefix=(), flags=()):
        hosts = [host] * members if isinstance(host, str) else host
        prefixes = prefix if prefix and isinstance(prefix[0], list | tuple) else [prefix] * members
        self.folder, self.flags = folder, list(flags)
        self.tls = make_tls(folder / "tls", hosts) if tls else None
        if self.tls:
            self.flags += [f"--cert-file={self.tls.certificate}", f"--key-file={self.tls.key}"]
            self.flags += [f"--trusted-ca-file={self.tls.ca}", "--client-cert-auth"]
        self._ports = contextlib.ExitStack()
        self.members = [
            Member(self, f"etcd{i}", hosts[i], prefixes[i], [reserve_port(self._ports) for _ in range(2)])
            for i in range(members)
        ]
        self.endpoints = ",".join(member.url if tls else member.address for member in self.members)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        self._ports.close()

    def _running(self):
        return [member for member in self.members if member.process]

    def _awake(self):
        return [member for member in self._running() if not member.paused]

    def start(self):
        """Starts each member that is not running, and waits until all answer."""
        for member in self.members:
            if not member.process:
                member.start()
        self.wait_until_ready()

    def wait_until_ready(self):
        for member in self._awake():
            eventually(member.is_ready)

    def stop(self):
        for member in self._running():
            member.stop()

    def kill(self):
        for member in self._running():
            member.kill()

    def pause(self):
        for member in self._awake():
            member.pause()

    def resume(self):
        for member in self._running():
            member.resume()

    def leader(self):
        return eventually(lambda: next((member for member in self._awake() if member.is_leader()), None))

    def ctl(self, *arguments, **options):
        """Member.ctl, on the first member that is neither stopped nor paused."""
        return self._awake()[0].ctl(*arguments, **options)

    def _read(self, *arguments):
        """A read fails while there is no leader, so this tries again."""

        def answer():
            return self.ctl("get", *arguments, "--write-out=json", "--command-timeout=1s", check=False).stdout

        return json.loads(eventually(answer))

    def items(self, start=""):
        """Maps each key that starts so to its Item."""
        numbers = ("create_revision", "mod_revision", "version", "lease")
        return {
            base64.b64decode(item["key"]).decode(): Item(
                base64.b64decode(item.get("value", "")), *(item.get(name, 0) for name in numbers)
            )
            for item in self._read(start, "--prefix").get("kvs", [])
        }

    def keys(self, start=""):
        return list(self.items(start))

    def get(self, key):
        """Its value, or None."""
        item = self.items(key).get(key)
        return item and item.value

    def put(self, key, value):
        self.ctl("put", key, *([] if value else [""]), stdin=value)

    def revision(self):
        return self._read("/")["header"]["revision"]
