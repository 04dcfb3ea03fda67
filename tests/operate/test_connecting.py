"""The command line, the C library and Python reach a daemon in the same ways, and fail in the same words."""

import concurrent.futures
import functools
import subprocess
import urllib.parse

import fedagg
import numpy as np
import pytest

from tests.harness import eventually, f32, run_cli

from . import hops, sites
from .sites import Failed, Federation, altered, command, member


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "FEDAGG_CREDENTIALS":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=[sites.command_line, sites.c_library, sites.python], ids=lambda site: site.__name__)
def site(request, tmp_path):
    return functools.partial(request.param, tmp_path)


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("secure")) as server:
        server.by_certificate = server.enroll("site-a")
        server.by_token = server.enroll("site-b", "--token")
        server.restart()  # rather than wait for it to notice them
        yield server


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """As behind an ingress. Its model is well over nginx's usual limit and buffers."""
    model = {"w": np.arange(2 << 20, dtype=np.float32)}
    with Federation(tmp_path_factory.mktemp("plain"), model, tls=False) as server:
        server.by_token = server.enroll("site-c", "--token")
        server.restart()
        yield server


@pytest.fixture(scope="module")
def squid():
    with hops.squid() as ports:
        yield ports


def failure(site, **options):
    with pytest.raises(Failed) as raised:
        site(**options)
    return str(raised.value)


def beyond_loopback(server):
    """To a client this is not loopback, but Linux takes it there."""
    return f"0.0.0.0:{server.port}"


# ---- The file


def test_the_file_is_all_that_a_site_needs(site, secure):
    site(credentials=secure.by_certificate)
    assert secure.last_counted() == "site-a"
    site(credentials=secure.by_token)
    assert secure.last_counted() == "site-b"


def test_the_environment_can_name_the_file(secure, monkeypatch):
    monkeypatch.setenv("FEDAGG_CREDENTIALS", str(secure.by_certificate))
    assert run_cli("status").returncode == 0
    with fedagg.Client() as client:
        assert (client.names, client.status().state) == (("site-a",), "open")


def test_an_admin_connects_with_its_file(secure):
    with fedagg.Admin(secure.address, credentials=secure.keys / "admin.credentials") as admin:
        assert admin.pull()["w"].tolist() == [1, 2]


def test_an_enrolled_client_supplies_the_first_model_and_gets_the_last(tmp_path):
    server = Federation(tmp_path, rounds=1)
    server.options["model"] = None
    file = server.enroll("site-a", server="localhost:1")
    with server, fedagg.Client(server.address, credentials=file) as client:
        assert client.init({"w": f32(0)})
        client.push({"w": f32(5)}, weight=1)
        assert client.final_model()["w"].tolist() == [5]


def test_another_name_is_an_error(site, secure):
    message = failure(site, credentials=secure.by_certificate, name="site-b")
    assert "are for 'site-a', and a client can act only under its own name" in message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_the_file_survives_windows(site, secure, tmp_path, encoding):
    copy = tmp_path / "site a (1).credentials"
    copy.write_text(secure.by_certificate.read_text() + "\n\n", encoding=encoding, newline="\r\n")
    site(credentials=copy)


def test_a_damaged_file_is_explained_and_never_quoted(site, secure, tmp_path):
    text, token = secure.by_token.read_text(), member(secure.by_token, "token")
    copy = tmp_path / "copy.credentials"
    for damaged, fault in [
        ("\r\n", "it is empty"),
        (text[: text.index(token) + 40], "it is cut short at line"),
        (text.replace(token, f"{token[:20]}\n{token[20:]}"), "it is not valid JSON at line"),
        (token, "is not a credentials file"),
    ]:
        copy.write_text(damaged)
        message = failure(site, credentials=copy)
        assert fault in message
        assert str(copy) in message
        assert token[:12] not in message
    assert token[:12] not in failure(site, credentials=text)


def test_a_wrong_member_is_named(site, secure, tmp_path):
    key = member(secure.by_certificate, "key")
    for changes, fault in [
        ({"format": 3, "name": None}, "has format 3, and this fedagg reads up to format 2"),
        ({"format": 2}, 'it needs "certificate", and no "key"'),
        ({"server": None}, 'it has no "server"'),
        ({"name": 7}, '"name" is not text'),
        ({"tls": "yes"}, '"tls" is not true or false'),
        ({"key": None}, 'either "certificate" and "key", or "token"'),
        ({"key": key[:70] + key[90:]}, "key"),
        ({"key": secure.key.read_text()}, "certificate"),
        ({"ca": "none"}, "PEM"),
    ]:
        message = failure(site, credentials=altered(secure.by_certificate, tmp_path, **changes))
        assert fault in message
        assert "altered.credentials" in message
        assert key[100:112] not in message


def test_the_library_refuses_options_that_it_does_not_know(tmp_path):
    message = failure(functools.partial(sites.c_library, tmp_path), from_a_newer_header=True)
    assert message.startswith("unsupported: an option is newer than this library")


# ---- Without the file


def test_a_certificate_and_key_in_files_of_their_own(site, secure, tmp_path):
    files = {"cert_file": tmp_path / "site.crt", "key_file": tmp_path / "site.key"}
    files["cert_file"].write_text(member(secure.by_certificate, "certificate"), newline="\r\n")
    files["key_file"].write_text(member(secure.by_certificate, "key"), newline="\r\n")
    site(server=secure.address, name="site-a", ca_file=secure.ca, **files)


def test_extra_authorities_are_added_to_the_others(site, secure, plain, tmp_path, monkeypatch):
    site(credentials=secure.by_token, ca_file=plain.ca)
    site(credentials=altered(secure.by_token, tmp_path, ca=plain.ca.read_text()), ca_file=secure.ca)
    monkeypatch.setenv("SSL_CERT_FILE", str(secure.ca))
    options = {"server": secure.address, "name": "site-b", "token": member(secure.by_token, "token")}
    site(tls=True, **options)
    site(ca_file=plain.ca, **options)


def test_authorities_in_a_folder_are_trusted(site, secure, tmp_path, monkeypatch):
    folder = tmp_path / "authorities"
    folder.mkdir()
    (folder / "ca.pem").write_text(secure.ca.read_text())
    monkeypatch.setenv("SSL_CERT_DIR", f"{tmp_path / 'missing'}:{folder}")
    options = {"server": secure.address, "name": "site-b", "token": member(secure.by_token, "token")}
    assert "certificate" in failure(site, tls=True, **options)  # OpenSSL finds a CA only by its hashed name
    subprocess.run(["openssl", "rehash", folder], check=True)
    site(tls=True, **options)


def test_an_enrolled_token_leaves_this_machine_in_plain_text_only_if_allowed(site, plain, tmp_path):
    file = altered(plain.by_token, tmp_path, tls=False)
    for options in {"credentials": file}, {"name": "site-c", "token": member(file, "token")}:
        assert "the token would travel to" in failure(site, server=beyond_loopback(plain), **options)
    site(credentials=file, server=beyond_loopback(plain), insecure=True)


def test_the_state_directorys_token_needs_no_switch(daemon):
    server = daemon({"w": f32(0)}, dp_noise=1, clip_norm=1, dp_epsilon=100)
    address = server.address.replace("127.0.0.1", "0.0.0.0")
    file = server.state_dir / "admin.token"
    assert run_cli("history", "--csv", "--server", address).returncode != 0
    assert run_cli("history", "--csv", "--server", address, "--token-file", file).returncode == 0
    with fedagg.Admin(address, token_file=file) as admin:
        assert not admin.history(per_client=True).clients


# ---- Confusion


def test_each_confusion_has_its_own_message_at_once(site, secure, plain, tmp_path):
    wrong_ca = altered(secure.by_token, tmp_path, ca=plain.ca.read_text())
    assert "is not signed by a trusted CA" in failure(site, credentials=wrong_ca)
    assert "is not for the" in failure(site, credentials=secure.by_token, server=beyond_loopback(secure))
    assert "client spoke plain text" in failure(site, server=secure.address, name="site-a")
    assert "does not speak TLS" in failure(site, credentials=secure.by_token, server=plain.address)


def test_ipv6(site, tmp_path):
    server = Federation(tmp_path, listen="[::1]:0")
    file = server.enroll("site-a", server="localhost:1")
    with server:
        assert server.address.startswith("[::1]:")
        site(credentials=file, server=server.address)


# ---- Identity


def test_a_stranger_gets_no_model(site, secure, plain, tmp_path):
    for options in [
        {"credentials": altered(secure.by_token, tmp_path, token="0" * 64)},
        {"credentials": plain.enroll(tmp_path.name), "server": secure.address, "ca_file": secure.ca},
        {"name": "site-a", "server": secure.address, "ca_file": secure.ca},
    ]:
        assert "0" * 12 not in failure(site, **options)
        assert not (tmp_path / "model").exists()


def test_a_site_counts_once_from_any_port(tmp_path):
    server = Federation(tmp_path, clients_per_round=2)
    file = server.enroll("site-a", server="localhost:1")
    with server, server.admin() as admin:
        for _ in range(2):
            sites.command_line(tmp_path, credentials=file, server=server.address)
        with fedagg.Client(server.address, credentials=file) as client:
            assert client.push({"w": f32(1, 2)}, weight=1).repeated
        assert admin.status().accepted == 1


def test_a_site_outlasts_a_renewal_and_a_restart_but_not_its_revocation(site, tmp_path):
    server = Federation(tmp_path)
    file = server.enroll("site-a", server="localhost:1")
    with server, server.admin() as admin, concurrent.futures.ThreadPoolExecutor() as pool:
        working = pool.submit(failure, site, credentials=file, server=server.address, rounds=10**6)
        try:
            eventually(lambda: admin.status().version > 0 or working.done())
            old = server.certificate.read_text()
            command("renew", "--dir", server.keys)
            assert server.certificate.read_text() != old
            server.restart()
            resumed = admin.status().version
            eventually(lambda: admin.status().version > resumed + 1 or working.done())
            assert not working.done(), working.result()
        finally:
            command("revoke", "site-a", "--dir", server.keys)
        assert "revoked" in working.result()


# ---- Proxies


@pytest.fixture
def proxied(site, secure):
    return functools.partial(site, credentials=secure.by_certificate, server=f"fedagg.test:{secure.port}")


def test_through_a_proxy(proxied, squid, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://{squid.open}")
    monkeypatch.setenv("NO_PROXY", "agg.test, other.test")
    proxied()
    password = urllib.parse.quote(hops.PASSWORD, safe="")
    monkeypatch.setenv("https_proxy", f"http://site:{password}@{squid.guarded}/")
    proxied()


def test_python_uses_the_proxy_though_the_password_is_not_encoded(secure, squid, monkeypatch, tmp_path):
    monkeypatch.setenv("HTTPS_PROXY", f"http://site:{hops.PASSWORD}@{squid.guarded}")
    sites.python(tmp_path, credentials=secure.by_certificate, server=f"fedagg.test:{secure.port}", patience=5)


def test_a_proxys_refusal_names_it_at_once(proxied, squid, monkeypatch):
    for login, proxy, status in ("", squid.forbidding, 403), ("site:hunter2@", squid.guarded, 407):
        monkeypatch.setenv("HTTPS_PROXY", f"http://{login}{proxy}")
        message = failure(proxied)
        assert f"proxy {proxy}" in message
        assert f"status {status}" in message
        assert "hunter2" not in message


def test_a_missing_proxy_is_told_from_a_missing_server(proxied, squid, monkeypatch):
    [nowhere] = hops.free_addresses(1)
    monkeypatch.setenv("HTTPS_PROXY", nowhere)
    assert f"proxy {nowhere}" in failure(proxied, patience=0.05)
    monkeypatch.setenv("HTTPS_PROXY", squid.open)
    message = failure(proxied, patience=0.05, server=nowhere.replace("127.0.0.1", "fedagg.test"))
    assert f"proxy {squid.open}" in message
    assert "status 503" in message


def test_loopback_and_what_no_proxy_lists_go_direct(site, daemon, squid, monkeypatch):
    server = daemon({"w": f32(0)})
    address = server.address.replace("127.0.0.1", "0.0.0.0")
    monkeypatch.setenv("HTTPS_PROXY", squid.forbidding)
    site(server=server.address, name="a")
    assert "status 403" in failure(site, server=address, name="a")
    for exempt in "*", "example.test, 0.0.0.0", "0.0.0.0/8":
        monkeypatch.setenv("NO_PROXY", exempt)
        site(server=address, name="a")


# ---- An ingress


def test_a_token_and_a_large_update_get_through_an_ingress(site, plain):
    with hops.nginx(plain.address, plain.certificate, plain.key) as ingress:
        site(credentials=plain.by_token, server=ingress)
    assert plain.last_counted() == "site-c"


def test_an_ingress_that_fails_is_named(site, plain):
    with hops.nginx(*hops.free_addresses(1), plain.certificate, plain.key) as ingress:
        message = failure(site, credentials=plain.by_token, server=ingress, patience=0.05)
    assert f"ingress at {ingress}" in message
    assert "status 502" in message
