"""Enrollment, roles, revocation and renewal, seen through stock grpcio and Python's own HTTPS client."""

import base64
import contextlib
import hashlib
import http.client
import json
import shutil
import socket
import ssl
import stat
import subprocess
import sys

import grpc
import pytest

from tests.harness import (
    BINARY,
    Client,
    eventually,
    f32,
    failure_of,
    pb,
    pb_grpc,
    push_messages,
    refusal_of,
    run_cli,
)

MODEL = {"w": f32(0)}
REFUSED = grpc.StatusCode.UNAUTHENTICATED, "unauthenticated"
METHODS = {
    name: [f"/{service.full_name}/{method.name}" for method in service.methods]
    for name, service in pb.DESCRIPTOR.services_by_name.items()
}
REFLECTION = [f"/grpc.reflection.{v}.ServerReflection/ServerReflectionInfo" for v in ("v1", "v1alpha")]


def succeed(*arguments, **options):
    result = run_cli(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def complaint(*arguments, **options):
    result = run_cli(*arguments, **options)
    assert result.returncode != 0
    return result.stderr


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Holder(Client):
    """A connection of its own, with what a credentials file holds."""

    def __init__(self, address, ca, token=None, certificate="", key="", **_):
        secrets = grpc.ssl_channel_credentials(
            ca.encode(), key.encode() or None, certificate.encode() or None
        )
        if token:
            secrets = grpc.composite_channel_credentials(secrets, grpc.access_token_call_credentials(token))
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        self.channel = grpc.secure_channel(address, secrets, options)
        self.stub = pb_grpc.AggregatorStub(self.channel)

    def is_let_in(self):
        with contextlib.suppress(grpc.RpcError):
            return bool(self.status())
        return False

    def outcome(self, path):
        return failure_of(list, self.channel.stream_stream(path)(iter([b""]), timeout=60))


class Federation:
    def __init__(self, folder, daemon, cleanup):
        succeed("init", folder, "--host", "localhost")
        self.folder, self.daemon, self.cleanup = folder, daemon, cleanup
        self.ca = (folder / "ca.pem").read_text()
        self.admin = json.loads((folder / "admin.credentials").read_text())
        self.metrics_token = (folder / "metrics.token").read_text()

    def enroll(self, name, *options):
        succeed("enroll", name, *options, cwd=self.folder)
        return json.loads((self.folder / f"{name}.credentials").read_text())

    def serve(self, **options):
        self.server = self.daemon(MODEL, **{"config": self.folder / "fedagg.yaml"} | options)
        return self.server

    def connect(self, credentials=None, **secrets):
        held = (credentials or {}) | secrets | {"ca": self.ca}
        return self.cleanup.enter_context(Holder(self.server.address, **held))

    def get(self, path, token=None, password=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        if password:
            headers["Authorization"] = "Basic " + base64.b64encode(f"me:{password}".encode()).decode()
        context = ssl.create_default_context(cadata=self.ca)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        connection = http.client.HTTPSConnection(self.server.http_address, context=context, timeout=60)
        with contextlib.closing(connection):
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            response.text = response.read().decode()
            return response

    @contextlib.contextmanager
    def handshake(self, address, only=None):
        host, port = address.split(":")
        context = ssl.create_default_context(cadata=self.ca)
        if only:
            context.minimum_version = context.maximum_version = only
            context.set_ciphers("ALL:@SECLEVEL=0")
        context.set_alpn_protocols(["h2", "http/1.1"])
        with (
            socket.create_connection((host, port)) as raw,
            context.wrap_socket(raw, server_hostname=host) as tls,
        ):
            yield tls

    def served_certificate(self, address):
        with self.handshake(address) as tls:
            return tls.getpeercert()


@pytest.fixture
def fed(tmp_path, daemon):
    with contextlib.ExitStack() as cleanup:
        yield Federation(tmp_path / "fed", daemon, cleanup)


AS_WRITTEN = """
import json, ssl, subprocess, sys, urllib.request
fedagg = sys.argv[1]
subprocess.run([fedagg, "init", "fed", "--host", "fl.example.org"], check=True, capture_output=True)
subprocess.run([fedagg, "enroll", "site-a", "--dir", "fed"], check=True, capture_output=True)
with subprocess.Popen([fedagg, "serve", "--config", "fed/fedagg.yaml"], stdout=subprocess.PIPE) as daemon:
    try:
        daemon.stdout.readline()
        site = json.load(open("site-a.credentials"))
        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=site["ca"]))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), https)
        print(site["server"], *(opener.open(f"https://{host}:7071/healthz").status for host in sys.argv[2:]))
    finally:
        daemon.terminate()
"""


def test_the_three_commands_work_as_they_are(tmp_path):
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    probe = subprocess.run([*isolated, "ip", "address"], check=False, capture_output=True, text=True)
    if probe.returncode != 0:
        pytest.skip("needs a network namespace, and `ip`")
    hosts = ["127.0.0.1", *(["[::1]"] if "inet6" in probe.stdout else [])]
    command = [*isolated, sys.executable, "-c", AS_WRITTEN, BINARY, *hosts]
    printed = subprocess.check_output(command, text=True, timeout=60, cwd=tmp_path)
    assert printed.split() == ["fl.example.org:7070"] + ["200"] * len(hosts)


def test_init_keeps_secrets_private_and_overwrites_nothing(fed, tmp_path):
    fed.enroll("a")
    before = contents(fed.folder)
    secrets = {"ca.key", "server.key", "metrics.token", "admin.credentials", "a.credentials"}
    assert {path.name for path in before if stat.S_IMODE(path.stat().st_mode) == 0o600} == secrets
    stored = json.loads((fed.folder / "identities/admin.json").read_text())
    assert stored["token_sha256"] == hashlib.sha256(fed.admin["token"].encode()).hexdigest()
    assert [path.name for path, data in before.items() if fed.admin["token"].encode() in data] == [
        "admin.credentials"
    ]
    assert "overwrites nothing" in complaint("init", fed.folder, "--host", "other")
    assert "enrolled already" in complaint(
        "enroll", "a", "--config", fed.folder / "fedagg.yaml", cwd=tmp_path
    )
    assert "exists" in complaint("enroll", "b", "--out", "ca.key", cwd=fed.folder)
    assert "no key" in complaint("enroll", "b", "--ca", "ca.key", cwd=fed.folder)
    assert contents(tmp_path) == before
    for host in "a:7070", "[::1]", "a,DNS:b", "1.2.3", "https://a":
        assert "expected a host name" in complaint("init", tmp_path / "new", "--host", host)
    assert "--dir" in complaint("enroll", "b", cwd=tmp_path)


def test_a_name_is_text_and_never_a_path(fed, tmp_path):
    names = ["../../up", "a/b", "a_b", "..", "Zürich <b>" + "x" * 117]
    (out := tmp_path / "out").mkdir()
    for name in names:
        succeed("enroll", name, "--dir", fed.folder, cwd=out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fed", "out"]
    listed = json.loads(succeed("identities", "--json", cwd=fed.folder))
    assert [row["name"] for row in listed] == sorted([*names, "admin"])
    fed.serve(clients_per_round=9)
    held = [json.loads(path.read_text()) for path in out.iterdir()]
    assert sorted(fed.connect(each).push("", MODEL).client for each in held) == sorted(names)
    succeed("revoke", "a/b", cwd=fed.folder)
    assert "not enrolled" in complaint("revoke", "a/b", cwd=fed.folder)
    assert "a_b" in succeed("identities", cwd=fed.folder)
    assert "control characters" in complaint("enroll", "a\nb", cwd=fed.folder)


def test_the_commands_follow_the_configuration(fed):
    config = fed.folder / "fedagg.yaml"
    text = config.read_text().replace("identities: identities", "identities: who")
    config.write_text("set: {identities: 1}\nfreeze: [identities, x]\n" + text)
    fed.enroll("a")
    assert [path.name for path in (fed.folder / "who").iterdir()] == ["a.json"]


def test_a_client_that_reconnects_counts_once_and_a_wrong_token_gets_no_model(fed):
    a, b = fed.enroll("a"), fed.enroll("b", "--token")
    fed.serve(clients_per_round=2)
    for _ in range(2):
        fed.connect(a).push("a", {"w": f32(1)})
    assert fed.connect(a).status().accepted == 1
    assert failure_of(fed.connect(token=b["token"][::-1]).pull) == REFUSED
    fed.connect(b).push("b", {"w": f32(3)})
    assert fed.connect(b).pull(1)["w"].tolist() == [2]


def test_a_client_acts_only_under_its_own_name(fed):
    sites = fed.enroll("a"), fed.enroll("b", "--token")
    fed.serve(clients_per_round=3)
    for site in sites:
        client = fed.connect(site)
        assert refusal_of(client.push, "other", MODEL).reason == "bad_name"
        assert failure_of(client.wait, "other")[1] == "bad_name"
        assert failure_of(client.report, "other", 0, loss=1)[1] == "bad_name"
        assert failure_of(client.init, "other", MODEL)[1] == "bad_name"
        assert client.wait("").HasField("task")
        assert client.push("", MODEL).client == site["name"]
    assert fed.connect(fed.admin).push("other", MODEL).client == "other"


def test_each_role_gets_its_own_and_no_secret_is_logged(fed):
    site, by_token, boss = fed.enroll("a"), fed.enroll("b", "--token"), fed.enroll("boss", "--admin")
    server = fed.serve(log_level="debug")
    local = (server.state_dir / "admin.token").read_text()
    for stranger in fed.connect(), fed.connect(token=fed.metrics_token), fed.connect(site, token="wrong"):
        for path in *METHODS["Aggregator"], *METHODS["Admin"], *REFLECTION:
            assert stranger.outcome(path) == REFUSED, path
        assert stranger.channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60) == b"\x08\x01"
    for client in fed.connect(site), fed.connect(by_token):
        assert {client.outcome(path) for path in METHODS["Admin"]} == {REFUSED}
    for admin in fed.connect(boss), fed.connect(fed.admin), fed.connect(token=local):
        assert admin.outcome("/fedagg.v1.Admin/AwaitTurn")[1] == "unsupported"

    paths = "/healthz", "/readyz", "/status", "/metrics", "/"
    for token, expected in [
        (None, [200, 200, 401, 401, 401]),
        ("wrong", [200, 200, 401, 401, 401]),
        (by_token["token"], [200, 200, 200, 401, 401]),
        (fed.metrics_token, [200, 200, 401, 200, 401]),
        (fed.admin["token"], [200] * 5),
        (local, [200] * 5),
    ]:
        assert [fed.get(path, token).status for path in paths] == expected
        assert [fed.get(path, password=token).status for path in paths] == expected
    assert fed.get("/").headers["WWW-Authenticate"].startswith("Basic ")
    for secret in local, fed.metrics_token, fed.admin["token"], by_token["token"], "PRIVATE KEY":
        assert secret[:11] not in server.log


def test_an_admin_with_a_certificate_gives_orders_and_manages_runs(fed):
    assert "token" not in fed.enroll("boss", "--admin")
    fed.enroll("a")
    server = fed.serve()
    boss, site = (
        (f"--credentials={fed.folder}/{name}.credentials", f"--server={server.address}")
        for name in ("boss", "a")
    )
    for order in [
        ("pause",),
        ("resume",),
        ("extend", "--by=1"),
        ("block", "b"),
        ("run", "stop"),
        ("run", "start", "second", "--model", server.options["model"]),
        ("run", "delete", "first"),
    ]:
        assert "admin" in complaint(*order, *site)
        succeed(*order, *boss)
    assert "second" in succeed("run", "list", *boss)
    assert "admin" in complaint("audit", *site)
    assert succeed("audit", *boss).count("boss") == 7


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1_1 is deprecated")
def test_tls_1_2_is_the_oldest_on_either_port(fed):
    site = fed.enroll("a")
    server = fed.serve()
    for address, protocol in (server.address, "h2"), (server.http_address, "http/1.1"):
        with fed.handshake(address, only=ssl.TLSVersion.TLSv1_2) as tls:
            assert (tls.version(), tls.selected_alpn_protocol()) == ("TLSv1.2", protocol)
        with (
            pytest.raises(ssl.SSLError, match="ALERT_PROTOCOL_VERSION"),
            fed.handshake(address, only=ssl.TLSVersion.TLSv1_1),
        ):
            pass

    (fed.folder / "a.pem").write_text(site["certificate"] + site["key"])
    curl = ["curl", "--silent", "--noproxy", "*", "--tls-max", "1.2", "--cacert", "ca.pem", "--cert", "a.pem"]
    curl += ["--header", "content-type: application/grpc", "--data-binary", "@-"]
    curl += [f"https://{server.address}/fedagg.v1.Aggregator/GetStatus"]
    answer = subprocess.check_output(curl, input=bytes(5), cwd=fed.folder, timeout=60)
    assert pb.Status.FromString(answer[5:]).open_round == 1


def test_a_private_run_shows_an_enrolled_client_only_what_is_public(fed):
    held = [fed.enroll("a"), fed.enroll("b", "--token"), fed.enroll("boss", "--admin"), fed.admin]
    fed.serve(dp_noise=1, clip_norm=1, dp_epsilon=100)
    assert [fed.connect(each).status().redacted for each in held] == [True, True, False, False]
    assert json.loads(fed.get("/status", held[1]["token"]).text)["redacted"]
    assert "fedagg_connections" in fed.get("/metrics", fed.metrics_token).text


@pytest.mark.threads
def test_revocation_ends_open_calls_and_spares_the_others(fed):
    a, b, c, old = fed.enroll("a"), fed.enroll("b", "--token"), fed.enroll("c"), fed.enroll("d")
    fed.serve()
    pushing, waiting, spared, replaced = map(fed.connect, (a, b, c, old))
    header, _ = push_messages("a", MODEL)
    with pushing.upload(header) as upload:
        pulls = [client.start_pull(1) for client in (waiting, spared)]
        assert all(client.is_let_in() for client in (pushing, waiting, spared, replaced))
        shutil.copy(fed.folder / "identities/a.json", fed.folder / "identities/backup.json")
        for name in "ab":
            succeed("revoke", name, cwd=fed.folder)
        new = fed.connect(fed.enroll("d", "--replace"))
        assert failure_of(list, upload.call) == failure_of(list, pulls[0]) == REFUSED
    eventually(new.is_let_in)
    assert [failure_of(client.status) for client in (pushing, waiting, replaced)] == [REFUSED] * 3
    assert fed.get("/status", b["token"]).status == 401
    new.push("d", MODEL)
    assert list(pulls[1])


def test_broken_files_open_nothing_and_stop_nothing(fed):
    sites = fed.enroll("a"), fed.enroll("b", "--token")
    server = fed.serve()
    served = fed.served_certificate(server.address)
    whole = {name: (fed.folder / name).read_text() for name in ("identities/a.json", "server.pem")}
    for name, text in whole.items():
        (fed.folder / name).write_text(text[: len(text) // 2])
    (fed.folder / "metrics.token").write_text("")
    a, b = map(fed.connect, sites)
    eventually(lambda: not a.is_let_in() and fed.get("/metrics", fed.metrics_token).status == 401)
    assert (b.is_let_in(), fed.get("/metrics").status) == (True, 401)
    assert fed.served_certificate(server.address) == served
    assert "the old certificates stay in use" in server.log

    (fed.folder / "identities").rename(fed.folder / "away")
    eventually(lambda: not b.is_let_in())
    assert not fed.connect().is_let_in()
    (fed.folder / "away").rename(fed.folder / "identities")
    (fed.folder / "identities/a.json").write_text(whole["identities/a.json"])
    eventually(lambda: a.is_let_in() and b.is_let_in())


def test_renewal_needs_no_restart(fed):
    site = fed.enroll("a")
    server = fed.serve()
    client = fed.connect(site)
    assert client.is_let_in()
    old = fed.served_certificate(server.address)
    (fed.folder / "server.key").chmod(0o644)
    succeed("renew", "--days", 10, cwd=fed.folder)
    eventually(lambda: fed.served_certificate(server.address) != old)
    new = fed.served_certificate(server.http_address)
    assert new["subjectAltName"] == old["subjectAltName"]
    expiry = ssl.cert_time_to_seconds(new["notAfter"])
    assert expiry < ssl.cert_time_to_seconds(old["notAfter"])
    metrics = fed.get("/metrics", fed.metrics_token).text
    assert f"\nfedagg_certificate_expiry_timestamp_seconds {expiry}\n" in metrics
    assert "expires within" in server.log
    assert "chmod 600" in server.log

    (fed.folder / "server.key").unlink()
    succeed("renew", "--host", "new.example.org", cwd=fed.folder)
    eventually(lambda: ("DNS", "new.example.org") in fed.served_certificate(server.address)["subjectAltName"])
    assert client.is_let_in()
    assert fed.connect(site).is_let_in()


def test_an_operators_own_authority_vouches_for_clients(fed, tmp_path):
    def certify(name, *options):
        files = {"certificate": tmp_path / f"{name}.pem", "key": tmp_path / f"{name}.key"}
        command = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-384",
            "-nodes",
        ]
        command += ["-subj", f"/CN={name}", "-out", files["certificate"], "-keyout", files["key"], *options]
        subprocess.run(command, check=True, capture_output=True)
        return {part: path.read_text() for part, path in files.items()}

    fed.ca = certify("ca")["certificate"]
    signed = "-CA", tmp_path / "ca.pem", "-CAkey", tmp_path / "ca.key"
    certify("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    a, b, foreign = certify("a", *signed), certify("b", *signed), fed.enroll("a")
    files = {"tls_cert": "server.pem", "tls_key": "server.key", "client_ca": "ca.pem"}
    server = fed.serve(config=None, **{option: tmp_path / name for option, name in files.items()})
    assert fed.connect(a).push("", MODEL).client == "a"
    assert refusal_of(fed.connect(b).push, "a", MODEL).reason == "bad_name"
    assert (fed.connect(foreign).is_let_in(), fed.connect().is_let_in()) == (False, False)

    enroll = "enroll", "--identities", tmp_path / "who", "--certificate", tmp_path / "a.pem"
    succeed(*enroll, "site-a")
    assert "enrolled as 'site-a'" in complaint(*enroll, "twin")
    server.restart(identities=tmp_path / "who")
    assert fed.connect(a).push("", MODEL).client == "site-a"
    assert failure_of(fed.connect(b).status) == REFUSED


def test_tokens_work_where_an_ingress_ends_tls(daemon, tmp_path):
    succeed("enroll", "a", "--token", "--identities", "who", "--server", "fl.example.org:443", cwd=tmp_path)
    held = json.loads((tmp_path / "a.credentials").read_text())
    token = held.pop("token")
    assert held == {"format": 1, "name": "a", "role": "client", "tls": True, "server": "fl.example.org:443"}
    server = daemon(MODEL, identities=tmp_path / "who")
    assert failure_of(server.client.status) == REFUSED
    assert server.client.stub.GetStatus(pb.StatusRequest(), metadata=[("authorization", f"Bearer {token}")])
    assert server.get("/status").status == 401


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--listen :0 --identities x", "--behind-ingress"),
        ("--http :0 --tls-cert x --tls-key x", "with no authentication"),
        ("--behind-ingress", "needs --identities"),
        ("--tls-cert x", "go together"),
        ("--client-ca x", "needs --tls-cert"),
        ("--identities x", "--identities: "),
        ("--metrics-token-file x", "--metrics-token-file: "),
        ("--tls-cert x --tls-key x", "--tls-cert: "),
    ],
)
def test_half_a_setup_does_not_start(tmp_path, options, advice):
    least = "serve --state-dir s --clients-per-round 1 --listen 127.0.0.1:0 --http off"
    assert advice in complaint(*least.split(), *options.split(), cwd=tmp_path)


def test_an_open_port_answers_only_to_this_machines_names(daemon):
    def status(path, host):
        with contextlib.closing(http.client.HTTPConnection(server.http_address, timeout=60)) as connection:
            connection.request("GET", path, headers={"Host": host})
            return connection.getresponse().status

    server = daemon(MODEL)
    hosts = "localhost:9", "127.0.0.1", "[::1]:9", "rebound.example:7071", "127.0.0.1.example"
    assert [status("/status", host) for host in hosts] == [200, 200, 200, 421, 421]
    assert status("/healthz", "rebound.example") == 200
    server.restart(insecure=True)
    assert status("/status", "rebound.example") == 200
