"""Debian's Squid and nginx, on loopback, to stand between a site and the daemon."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

from tests.harness import ROOT, eventually

PASSWORD = "p@ss:w/r#d?"

# It finds fedagg.test in a hosts file of its own, so that name works only through it.
SQUID = """
http_port {open} name=open
http_port {forbidding} name=forbidding
http_port {guarded} name=guarded
auth_param basic program /usr/lib/squid/basic_ncsa_auth {folder}/passwords
auth_param basic children 1
acl ours dstdomain -n fedagg.test
acl open myportname open
acl guarded myportname guarded
acl known proxy_auth REQUIRED
http_access allow ours open
http_access allow ours guarded known
http_access deny all
hosts_file {folder}/hosts
dns_nameservers 127.0.0.1
visible_hostname localhost
pinger_enable off
cache_mem 0
access_log none
cache_log /dev/null
netdb_filename none
pid_filename none
shutdown_lifetime 0 seconds
"""

NGINX = """
daemon off;
master_process off;
pid {folder}/pid;
events {{}}
http {{
    access_log off;
    {temporary}
    {server}
}}
"""


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{port.getsockname()[1]}" for port in ports]


def _is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.rpartition(":")[2]))) == 0


@contextlib.contextmanager
def running(address, program, *arguments, cwd=None):
    found = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"{program} is missing; scripts/test installs it"
    with subprocess.Popen([found, *arguments], stdin=subprocess.DEVNULL, cwd=cwd) as process:
        try:
            eventually(lambda: process.poll() is not None or _is_listening(address))
            assert process.poll() is None, f"{program} did not start"
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def squid():
    """Gives three addresses: `open`, `forbidding`, and `guarded` for the user "site" with PASSWORD."""
    ports = dict(zip(("open", "forbidding", "guarded"), free_addresses(3), strict=True))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        digest = subprocess.check_output(["openssl", "passwd", "-apr1", PASSWORD], text=True)
        (folder / "passwords").write_text(f"site:{digest}")
        (folder / "hosts").write_text("127.0.0.1 fedagg.test\n")
        (folder / "conf").write_text(SQUID.format(folder=folder, **ports))
        for path in folder, *folder.iterdir():
            path.chmod(0o755)  # started by root, it becomes another user
        with running(ports["guarded"], "squid", "-N", "-n", f"fedagg{os.getpid()}", "-f", folder / "conf"):
            yield SimpleNamespace(**ports)


@contextlib.contextmanager
def nginx(upstream, certificate, key):
    """The manual's configuration, with only its addresses and files changed. Gives its address."""
    [address] = free_addresses(1)
    [server] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/guides/connecting.md").read_text(), re.DOTALL)
    changes = {
        "127.0.0.1:7070": upstream,
        "listen 443": f"listen {address}",
        "/etc/nginx/fedagg.crt": certificate,
        "/etc/nginx/fedagg.key": key,
    }
    for old, new in changes.items():
        assert old in server
        server = server.replace(old, str(new))
    with tempfile.TemporaryDirectory() as folder:
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        temporary = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
        Path(folder, "conf").write_text(NGINX.format(folder=folder, temporary=temporary, server=server))
        with running(address, "nginx", "-e", "stderr", "-c", f"{folder}/conf"):
            yield address
