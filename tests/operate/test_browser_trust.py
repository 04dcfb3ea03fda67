"""browser.pem makes a browser trust the page, and no other site that the authority's key might sign for."""

import contextlib
import shutil
import subprocess

import pytest

from .browser import Browser
from .sites import Federation, command, python


def run(*arguments):
    return subprocess.run(arguments, capture_output=True, text=True, timeout=60, check=False)


def signed_for(keys, host):
    """Gives a certificate for the server's key and that host, as whoever holds ca.key could make it."""
    path = keys.parent / "other.pem"
    kind = "IP" if ":" in host or host[0].isdigit() else "DNS"
    made = run(
        *("openssl", "req", "-new", "-key", keys / "server.key", "-subj", "/CN=other site", "-out", path),
        *("-CA", keys / "ca.pem", "-CAkey", keys / "ca.key", "-addext", f"subjectAltName={kind}:{host}"),
        *("-addext", "basicConstraints=CA:FALSE", "-addext", "extendedKeyUsage=serverAuth"),
    )
    assert made.returncode == 0, made.stderr
    return path


def vouches(root, certificate, purpose="sslserver"):
    only = ["-no-CApath", "-no-CAstore", "-CAfile", root]
    return run("openssl", "verify", "-x509_strict", "-purpose", purpose, *only, certificate).returncode == 0


@pytest.mark.parametrize("host", ["bank.test", "mail.fl.test", "xfl.test", "192.0.2.8", "2001:db8::8"])
def test_the_browsers_root_vouches_for_the_servers_hosts_alone(tmp_path, host):
    keys = tmp_path / "keys"
    hosts = ["fl.test", "192.0.2.7", "2001:db8::7", "site.test", "www.site.test"]
    command("init", keys, *(f"--host={each}" for each in hosts))
    other = signed_for(keys, host)
    assert vouches(keys / "browser.pem", keys / "server.pem")
    assert vouches(keys / "ca.pem", other)
    assert not vouches(keys / "browser.pem", other)


def test_renewal_gives_an_older_folder_the_file_and_follows_the_hosts(tmp_path):
    with Federation(tmp_path / "daemon") as server:
        credentials, root = server.enroll("a"), server.keys / "browser.pem"
        imported = shutil.move(root, tmp_path)
        command("renew", "--dir", server.keys)
        assert vouches(root, server.certificate)
        assert vouches(imported, server.certificate)

        command("renew", "--dir", server.keys, "--host", "new.test")
        assert vouches(root, server.certificate)
        assert not vouches(root, signed_for(server.keys, "fedagg.test"))
        server.restart()
        python(tmp_path, credentials=credentials)


@contextlib.contextmanager
def browser_that_imported(root, folder):
    """Every name under .test leads to this machine."""
    database = folder / ".pki/nssdb"
    database.mkdir(parents=True)
    for action in ["-N", "--empty-password"], ["-A", "-n", "fedagg", "-t", "C,,", "-i", root]:
        assert run("certutil", "-d", f"sql:{database}", *action).returncode == 0
    with Browser(folder, "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND") as browser:
        yield browser


def test_chromium_trusts_the_page_and_no_other_site(tmp_path):
    with (
        Federation(tmp_path / "daemon") as server,
        browser_that_imported(server.keys / "browser.pem", tmp_path) as browser,
    ):

        def failure_at(host):
            port = server.http_address.rpartition(":")[2]
            return browser.call("Page.navigate", url=f"https://{host}:{port}/healthz").get("errorText")

        assert failure_at("fedagg.test") is None
        for host in "bank.test", "mail.fedagg.test":
            shutil.copy(signed_for(server.keys, host), server.certificate)
            server.restart()
            assert failure_at(host) in (
                "net::ERR_CERT_INVALID",
                "net::ERR_CERT_AUTHORITY_INVALID",
                "net::ERR_CERT_NAME_CONSTRAINT_VIOLATION",
            )
