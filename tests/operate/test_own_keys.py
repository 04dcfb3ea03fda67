"""Keys that are made at the site, and the list of peers. The openssl program is the reference."""

import functools
import hashlib
import json
import ssl
import stat
import subprocess

import fedagg
import pytest
from fedagg._peers import read_peers

from tests.harness import Daemon, run_cli

from . import sites
from .sites import Failed, Federation, member

LONG_NAME = "Hôpital/" + "é" * 59 + "x"  # 128 bytes
P256 = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")


def openssl(*arguments):
    return subprocess.run(["openssl", *map(str, arguments)], capture_output=True, check=True).stdout


def public_key(key_file):
    """The uncompressed point, which ends the DER form."""
    return openssl("pkey", "-in", key_file, "-pubout", "-outform", "DER")[-65:]


def fingerprint(keys):
    def fields(*items):
        return b"".join(len(item).to_bytes(4, "big") + item for item in items)

    entries = [fields(*entry) for entry in sorted((name.encode(), key) for name, key in keys.items())]
    return hashlib.sha256(fields(b"fedagg secure 1", b"peers", *entries)).hexdigest()


def succeed(*arguments, **options):
    result = run_cli(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def complaint(*arguments, status=1):
    result = run_cli(*arguments)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    return result.stderr


def keygen(folder, name):
    """Gives the key and the request."""
    printed = succeed("keygen", name, cwd=folder).stdout
    return [folder / line.split()[0] for line in printed.splitlines()]


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The current folder, which `fedagg init` has set up."""
    monkeypatch.chdir(tmp_path)
    succeed("init", ".", "--host", "localhost")
    return tmp_path


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("own-keys")) as server:
        server.own = {}
        for name, options in {"site-a": [], LONG_NAME: [], "clinic": ["--relay"]}.items():
            key, request = keygen(server.folder, name)
            credentials = request.with_suffix(".credentials")
            where = ["--dir", server.keys, "--server", server.address]
            succeed("enroll", "--request", request, *where, *options, cwd=server.folder)
            server.own[name] = {"credentials": credentials, "key_file": key}
        server.issued = server.enroll("site-b")
        server.by_token = server.enroll("site-c", "--token")
        server.restart()  # rather than wait for it to notice them
        yield server


@pytest.fixture(params=[sites.command_line, sites.c_library, sites.python], ids=lambda site: site.__name__)
def site(request, tmp_path):
    return functools.partial(request.param, tmp_path)


# ---- keygen and enroll --request


def test_keygen_makes_a_private_key_and_a_standard_request(here):
    key, request = keygen(here, "site-a")
    assert (key.name, request.name) == ("site-a.key", "site-a.request")
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    shown = openssl("req", "-in", request, "-verify", "-noout", "-subject", "-nameopt", "compat", "-pubkey")
    assert b"/CN=site-a\n" in shown
    assert openssl("pkey", "-in", key, "-pubout") in shown

    before = key.read_bytes()
    request.unlink()
    assert "site-a.key exists" in complaint("keygen", "site-a")
    assert (key.read_bytes(), request.exists()) == (before, False)


def test_the_operator_never_has_the_key(server):
    files = [*server.keys.glob("identities/*"), *server.folder.glob("*.request")]
    files += [own["credentials"] for own in server.own.values()]
    assert len(files) == 12
    assert not any("PRIVATE KEY" in file.read_text() for file in files)


def test_plain_enroll_tells_the_operator_to_delete_the_key(here):
    assert "holds a private key, so delete your copy" in succeed("enroll", "site-a").stdout
    assert "private key" not in succeed("enroll", "site-b", "--token").stdout


@pytest.mark.parametrize("name", ["site-a", LONG_NAME], ids=["plain", "long"])
def test_a_site_trains_with_its_own_key(site, server, name):
    site(**server.own[name])
    assert server.last_counted() == name


def test_a_missing_or_wrong_key_is_named(site, server):
    own = server.own["site-a"]
    for options, fault in [
        ({"credentials": own["credentials"]}, "site-a.credentials holds no key"),
        (
            own | {"key_file": server.own["clinic"]["key_file"]},
            "clinic.key.* does not belong to the certificate",
        ),
        (own | {"key_file": server.folder / "site-a.request"}, r"site-a.request.* not a (private )?key"),
        (own | {"key_file": server.folder / "absent.key"}, "cannot read .*absent.key"),
        (own | {"credentials": server.issued}, "has a key or a token of its own"),
        (own | {"credentials": server.by_token}, "has a key or a token of its own"),
    ]:
        with pytest.raises(Failed, match=fault):
            site(**options)


def test_a_relay_joins_with_its_own_key(server, tmp_path):
    own = server.own["clinic"]
    with Daemon(tmp_path, None, rounds=None, upstream_credentials=own["credentials"]) as relay:
        assert "as --upstream-key" in complaint(*relay.arguments())
        relay.start(upstream_key=own["key_file"])
        with fedagg.Client(relay.address, "ward") as client:
            task = next(iter(client.rounds()))
            task.push({"w": task.model["w"] + 1}, weight=1)
            client.pull(task.round)
    assert server.last_counted() == "clinic"


def test_a_request_gives_only_its_name_and_key(here):
    wishes = ["-addext", "basicConstraints=CA:TRUE", "-addext", "subjectAltName=DNS:localhost"]
    subject = ["-subj", "/O=Hospital/CN=north"]
    openssl("req", "-new", *P256, "-noenc", *subject, *wishes, "-keyout", "north.key", "-out", "north.csr")
    succeed("enroll", "--request", "north.csr")

    (here / "north.pem").write_text(member("north.credentials", "certificate"))
    shown = openssl("x509", "-in", "north.pem", "-noout", "-text", "-pubkey")
    assert openssl("pkey", "-in", "north.key", "-pubout") in shown
    assert b"CA:FALSE" in shown
    assert not any(word in shown for word in (b"Hospital", b"DNS:", b"Server Authentication"))


def test_a_bad_request_enrolls_nobody(here):
    def request(name, *options):
        openssl("req", "-new", "-noenc", *options, "-keyout", f"{name}.key", "-out", name)
        return name

    key, good = keygen(here, "site-a")
    text = good.read_text()
    der = openssl("req", "-in", good, "-outform", "DER").replace(b"site-a", b"site-z")
    (here / "renamed").write_text(ssl.DER_cert_to_PEM_cert(der).replace("CERTIFICATE", "CERTIFICATE REQUEST"))
    (here / "cut").write_text(text[: len(text) // 2])
    for file, fault in [
        (key, "holds a private key"),
        ("renamed", "not signed by its own key"),
        ("cut", "expected a certificate request"),
        ("ca.pem", "expected a certificate request"),
        ("absent", "absent"),
        (request("edwards", "-newkey", "ed25519", "-subj", "/CN=x"), "expected a P-256 key"),
        (request("nameless", *P256, "-subj", "/O=x"), "expected one common name"),
        (request("two", *P256, "-subj", "/CN=x/CN=y"), "expected one common name"),
        (request("control", *P256, "-subj", "/CN=x\ty"), "control"),
    ]:
        assert fault in complaint("enroll", "--request", file)
    assert "takes no --token" in complaint("enroll", "--request", good, "--token", status=2)
    assert "missing NAME" in complaint("enroll", status=2)
    assert [path.name for path in here.glob("identities/*")] == ["admin.json"]


def test_a_request_cannot_take_the_place_or_the_key_of_another_site(here):
    key, request = keygen(here, "site-a")
    succeed("enroll", "--request", request)
    assert "is enrolled already" in complaint("enroll", "--request", request)
    assert "give NAME too" in complaint("enroll", "--request", request, "--replace", status=2)
    assert "is for 'site-a', not 'site-b'" in complaint("enroll", "site-b", "--request", request, "--replace")
    openssl("req", "-new", "-key", key, "-subj", "/CN=twin", "-out", "twin.request")
    assert "that key is enrolled as 'site-a'" in complaint("enroll", "--request", "twin.request")


def test_a_new_certificate_for_the_same_request_keeps_the_list_of_peers(here):
    _, request = keygen(here, "site-a")
    succeed("enroll", "--request", request)
    certificate, peers = member("site-a.credentials", "certificate"), succeed("peers").stdout
    succeed("enroll", "site-a", "--request", request, "--replace")
    assert member("site-a.credentials", "certificate") != certificate
    assert succeed("peers").stdout == peers


# ---- peers


@pytest.fixture
def listed(server):
    return json.loads(succeed("peers", "--dir", server.keys).stdout)


def test_peers_lists_every_sites_key(server, tmp_path):
    (tmp_path / "issued.key").write_text(member(server.issued, "key"))
    keys = {name: public_key(own["key_file"]) for name, own in server.own.items()}
    keys["site-b"] = public_key(tmp_path / "issued.key")

    result = succeed("peers", "--dir", server.keys)
    assert json.loads(result.stdout) == {
        "format": 1,
        "fingerprint": fingerprint(keys),
        "sites": {name: key.hex() for name, key in keys.items()},
    }
    issued, by_token = sorted(result.stderr.splitlines())
    assert "'site-b' has a key that was made here" in issued
    assert "'site-c' is left out, because it has a token" in by_token


def test_peers_leaves_out_revoked_sites_and_those_with_no_recorded_key(here):
    assert "no site with a key is enrolled" in complaint("peers")
    for name in "abc":
        succeed("enroll", "--request", keygen(here, name)[1])
    succeed("revoke", "a")
    identity = here / "identities/b.json"
    members = json.loads(identity.read_text())
    del members["public_key"], members["key_was_issued"]  # as version 0.1.0 wrote it
    identity.write_text(json.dumps(members))

    result = succeed("peers")
    assert list(json.loads(result.stdout)["sites"]) == ["c"]
    assert "'b' is left out, because no P-256 key is recorded" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_site_checks_the_list(server, listed, tmp_path, encoding):
    file = tmp_path / "peers.json"
    file.write_text(json.dumps(listed, indent=2), encoding=encoding, newline="\r\n")
    printed = succeed("peers", "--check", file, "--key-file", server.own["site-a"]["key_file"]).stdout
    assert printed.splitlines()[:-1] == [
        f"Fingerprint  {listed['fingerprint']}",
        "This site    site-a",
        "Sites        4",
        *(f"  {name}" for name in (LONG_NAME, "clinic", "site-a", "site-b")),
    ]
    stranger, _ = keygen(tmp_path, "site-a")
    assert "does not have the key in" in complaint("peers", "--check", file, "--key-file", stranger)


def test_both_clients_refuse_a_list_that_has_been_changed(server, listed, tmp_path):
    own, keys, text = server.own["site-a"], listed["sites"], json.dumps(listed)
    file = tmp_path / "peers.json"
    for changed, fault in [
        (listed | {"sites": keys | {"site-b": keys["clinic"]}}, "its fingerprint is not that of its list"),
        (listed | {"sites": keys | {"invented": keys["clinic"]}}, "its fingerprint is not that of its list"),
        (listed | {"fingerprint": None}, "its fingerprint is not that of its list"),
        (listed | {"sites": keys | {"site-b": "04"}}, "is not a site's name with a public key"),
        (listed | {"sites": keys | {"x\x1b[1A": keys["clinic"]}}, "is not a site's name with a public key"),
        (listed | {"sites": []}, 'it lists no "sites"'),
        (listed | {"format": 2}, "its format is newer"),
        ([listed], 'it has no "format" number'),
        (text.replace('"site-b"', '"site-a"'), "it has a name twice"),
        (text[:-9], "it is not valid JSON at line 1"),
    ]:
        file.write_text(changed if isinstance(changed, str) else json.dumps(changed))
        assert fault in complaint("peers", "--check", file, "--key-file", own["key_file"])
        with pytest.raises(fedagg.CredentialsError, match=fault):
            read_peers(file)
    file.write_text(text)
    assert read_peers(file) == {name: bytes.fromhex(key) for name, key in keys.items()}
