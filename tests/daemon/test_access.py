"""Who is an admin."""

import stat
import subprocess
import sys

import fedagg
import pytest
from grpc import StatusCode

from tests.harness import BINARY, f32, failure_of, pb, run_cli

PRIVATE = {"dp_noise": 1, "clip_norm": 1, "dp_epsilon": 100}

BEYOND_LOOPBACK = """
import sys, fedagg
options = {"aggregator": "external", "rounds": 1, "listen": "0.0.0.0:7070", "insecure": True}
with fedagg.Server({"w": [0.0]}, binary=sys.argv[1], **options) as server:
    with fedagg.Client("127.0.0.1:7070", "a") as client, fedagg.Admin("127.0.0.1:7070") as stranger:
        client.push({"w": [2.0]}, weight=1)
        try:
            next(stranger.closed_rounds())
        except fedagg.Refused as refused:
            print(refused.reason)
        with fedagg.Admin("127.0.0.1:7070", token_file=server.state_dir / "admin.token") as admin:
            for closed in admin.closed_rounds():
                closed.publish(closed.updates()[0].weights)
        print(client.pull(1)["w"][0])
"""


def is_let_in(server, token):
    """A private run has no closed rounds to give, but says so only to an admin."""
    with fedagg.Admin(server.address, token=token) as admin, pytest.raises(fedagg.Refused) as raised:
        next(admin.closed_rounds())
    return {"invalid": True, "unauthenticated": False}[raised.value.reason]


def test_on_loopback_everyone_is_an_admin(daemon):
    server = daemon({"w": f32(0)})
    assert is_let_in(server, None)
    assert not (server.state_dir / "admin.token").exists()


def test_beyond_loopback_an_admin_needs_the_token_and_a_client_does_not():
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*isolated, "true"], check=False).returncode != 0:
        pytest.skip("needs a network namespace, and `ip`")
    command = [*isolated, sys.executable, "-c", BEYOND_LOOPBACK, BINARY]
    assert subprocess.check_output(command, text=True, timeout=60) == "unauthenticated\n2.0\n"


def test_a_private_run_keeps_every_admin_call_behind_a_token_that_it_never_shows(daemon, tmp_path):
    server = daemon({"w": f32(0)}, log_level="debug", trace=tmp_path / "trace", **PRIVATE)
    file = server.state_dir / "admin.token"
    token = file.read_text()
    assert (len(token), stat.S_IMODE(file.stat().st_mode)) == (64, 0o600)
    for method in pb.DESCRIPTOR.services_by_name["Admin"].methods:
        call = server.client.channel.stream_stream(f"/fedagg.v1.Admin/{method.name}")
        assert failure_of(list, call(iter([b""]), timeout=60)) == (
            StatusCode.UNAUTHENTICATED,
            "unauthenticated",
        )
    for wrong in None, token[:-1], token + "0", token[:-1] + "x", token * 3:
        assert not is_let_in(server, wrong)
    assert is_let_in(server, token)
    shown = "".join(server.get(path).text for path in ("/", "/status", "/metrics"))
    server.restart()
    assert is_let_in(server, token)
    assert token[:16] not in shown + server.log + (tmp_path / "trace").read_text()


def test_the_token_can_be_replaced_but_not_by_a_weak_one(daemon):
    server = daemon({"w": f32(0)}, **PRIVATE)
    file = server.state_dir / "admin.token"
    first, own = file.read_text(), "k" * 40
    file.write_text(own + "\n")
    server.restart()
    assert (is_let_in(server, own), is_let_in(server, first)) == (True, False)
    server.stop()
    for weak in "", "k" * 31, "k" * 65, f"{own} k":
        file.write_text(weak)
        result = run_cli(*server.arguments())
        assert result.returncode != 0
        assert "admin.token" in result.stderr
        assert "kkkk" not in result.stderr
    file.unlink()
    server.start()
    assert file.read_text() != first
    assert is_let_in(server, file.read_text())
