"""The HTTP port: its answers and its limits."""

import contextlib
import json
import os
import resource
import select
import socket
import time
from pathlib import Path

import pytest

from tests.harness import ROOT, eventually, f32

MAX_CONNECTIONS = 32
CONTENT_TYPES = {
    "/": "text/html; charset=utf-8",
    "/main.js": "text/javascript; charset=utf-8",
    "/page.css": "text/css; charset=utf-8",
    "/icon.svg": "image/svg+xml",
    "/healthz": "text/plain; charset=utf-8",
    "/readyz": "text/plain; charset=utf-8",
    "/metrics": "text/plain; version=0.0.4; charset=utf-8",
    "/status": "application/json",
}


@pytest.fixture
def server(daemon):
    return daemon({"w": f32(0, 0)}, clients_per_round=2)


def connect(server):
    host, port = server.http_address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout=60)


def read_all(peer):
    received = b""
    with contextlib.suppress(ConnectionError):  # closing with input unread resets the connection
        while piece := peer.recv(65536):
            received += piece
    return received


def exchange(server, request):
    with connect(server) as peer:
        with contextlib.suppress(ConnectionError):
            peer.sendall(request)
        return read_all(peer)


def descriptors(server):
    return [int(name) for name in os.listdir(f"/proc/{server.process.pid}/fd")]


def cpu_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_each_path_answers_get_and_head(server):
    for path, content_type in CONTENT_TYPES.items():
        response = server.get(f"{path}?ignored=1")
        assert (response.status, response.headers["Content-Type"]) == (200, content_type)
        assert response.headers["X-Content-Type-Options"] == "nosniff"
        assert response.headers["Cache-Control"] == "no-store"

        head, body = exchange(server, f"HEAD {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()).split(
            b"\r\n\r\n"
        )
        assert f"Content-Length: {len(response.text.encode())}\r\n".encode() in head
        assert body == b""


def test_status_follows_the_run(server):
    server.client.push("a", {"w": f32(1, 1)}, weight=10, metrics={"accuracy": 0.5})
    assert json.loads(server.get("/status").text)["accepted"] == 1
    server.client.push("b", {"w": f32(1, 1)}, weight=30, metrics={"accuracy": 0.9})
    server.client.pull(1)
    status = json.loads(server.get("/status").text)
    assert (status["run_id"], status["version"]) == (server.client.status().run_id, 1)
    assert status["history"][0]["metrics"] == {"accuracy": pytest.approx(0.8)}


def test_the_page_loads_nothing_and_cannot_be_given_markup(server):
    policy = server.get("/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "require-trusted-types-for 'script'" in policy
    assert "unsafe" not in policy
    for source in (ROOT / "server/api/http/page").iterdir():
        text = server.get(f"/{source.name}").text
        assert text == source.read_text()
        text = text.replace("http://www.w3.org/2000/svg", "")  # a name, which nothing fetches
        assert [word for word in ("://", "innerHTML") if word in text] == []


def test_bad_requests_get_their_status(server):
    for request, status in [
        (b"GET /../state/models/latest.safetensors HTTP/1.1\r\n\r\n", 404),
        (b"GET /status/ HTTP/1.1\r\n\r\n", 404),
        (b"POST /status HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}", 405),
        (b"DELETE / HTTP/1.1\r\n\r\n", 405),
        (b"POST / HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n", 413),
        (b"GET / HTTP/1.1\r\nX: " + b"x" * 9000 + b"\r\n\r\n", 400),
        (b"GET /" + b"x" * 9000, 400),
        (b"\x16\x03\x01\x00\xff\r\n\r\n", 400),
    ]:
        assert exchange(server, request).split(b" ")[1:2] == [b"%d" % status], request[:40]
    assert server.get("/healthz").status == 200


def test_peers_that_misbehave_leave_no_descriptor_behind(server):
    before = len(descriptors(server))
    for request in [
        b"",
        b"GET /met",
        b"GET / HTTP/1.1\r\n\r\n",
        b"CONNECT x:1 HTTP/1.1\r\n\r\n",
    ] * MAX_CONNECTIONS:
        with connect(server) as peer:
            peer.sendall(request)
    assert exchange(server, b"GET /healthz HTTP/1.1\r\n\r\n" * 50).count(b"200 OK") == 1
    eventually(lambda: len(descriptors(server)) == before)


def test_a_line_with_no_end_is_not_buffered(server):
    with connect(server) as peer:
        peer.sendall(b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
        used = cpu_seconds(server)
        with pytest.raises(ConnectionError):
            peer.sendall(b"1" * (64 << 20))
    assert cpu_seconds(server) - used < 0.25
    assert server.get("/healthz").status == 200


def test_a_request_that_trickles_is_cut_off(server):
    with connect(server) as peer, contextlib.suppress(ConnectionError):
        peer.sendall(b"GET / HTTP/1.1\r\nX: ")
        for _ in range(120):
            if select.select([peer], [], [], 0.5)[0]:
                break
            peer.sendall(b"x")
        assert peer.recv(1, socket.MSG_DONTWAIT) == b""


@pytest.mark.threads
def test_idle_peers_take_few_descriptors_and_do_not_shut_out_a_health_check(server):
    before = len(descriptors(server))
    with contextlib.ExitStack() as peers:
        for _ in range(3 * MAX_CONNECTIONS):
            peers.enter_context(connect(server))
        probe = peers.enter_context(connect(server))
        probe.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        most = 0
        while not select.select([probe], [], [], 0.01)[0]:
            most = max(most, len(descriptors(server)) - before)
        assert most <= MAX_CONNECTIONS
        assert read_all(probe).endswith(b"\r\n\r\nok\n")
        peers.enter_context(connect(server))
        server.stop()


def test_with_no_descriptor_left_it_warns_rests_and_recovers(server):
    pid = server.process.pid
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, usual[1]))
    with connect(server) as peer:
        peer.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        eventually(lambda: "the HTTP port cannot accept a connection" in server.log)
        used = cpu_seconds(server)
        time.sleep(1)
        used = cpu_seconds(server) - used
        resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
        assert read_all(peer).endswith(b"ok\n")
    assert used < 0.25
