"""Slow, silent, greedy and numerous peers."""

import contextlib
import socket
import time
from pathlib import Path

import numpy as np
import pytest
from grpc import StatusCode
from grpc_reflection.v1alpha import reflection_pb2
from h2.errors import ErrorCodes

from tests.harness import eventually, pb, push_messages

from .peer import PULL, PUSH, REFLECT, STATUS, WAIT, Peer, connect, framed, prefix, read_to_end

TIMED_OUT = (StatusCode.DEADLINE_EXCEEDED, "timeout")
WAIT_FOR_ROUND_2 = framed(pb.WaitRequest(client="a", after_round=1))
LARGE = {"w": np.ones(8 << 20, np.float32)}


def count_sockets(server):
    def is_socket(path):
        with contextlib.suppress(FileNotFoundError):
            return str(path.readlink()).startswith("socket:")

    return sum(bool(is_socket(path)) for path in Path(f"/proc/{server.process.pid}/fd").iterdir())


def test_settings_announce_the_limits(peer):
    settings = peer.h2.remote_settings
    assert settings.max_concurrent_streams == 128
    assert settings.initial_window_size == 32 << 10
    assert settings.max_header_list_size == 16 << 10
    assert settings.max_frame_size > 1 << 20


def test_streams_beyond_the_limit_are_refused(server):
    with Peer(server.address, greet=False) as peer:
        streams = [peer.open(STATUS) for _ in range(130)]
        assert [peer.answer(stream).reset for stream in streams[128:]] == [ErrorCodes.REFUSED_STREAM] * 2
        peer.send(streams[127], framed(b""), end=True)
        assert peer.answer(streams[127]).status == (StatusCode.OK, None)


def test_the_server_keeps_a_deadline_by_itself(peer):
    answer = peer.call(WAIT, WAIT_FOR_ROUND_2, {"grpc-timeout": "100m"})
    assert answer.status == TIMED_OUT
    assert "deadline" in answer.message


def test_a_trickling_upload_lives_and_a_frozen_one_can_be_retried(daemon, model, update):
    server = daemon(model, idle_timeout="1s", clients_per_round=2)
    with Peer(server.address) as peer:
        frozen, slow = peer.open(PUSH), peer.open(PUSH)
        peer.send(frozen, framed(*push_messages("frozen", update))[:100_000])
        data = framed(*push_messages("slow", update))
        for at in range(50):
            peer.send(slow, data[at : at + 1])
            time.sleep(0.05)
        peer.send(slow, data[50:], end=True)
        assert peer.answer(slow).receipt.position == 1
        assert peer.answer(frozen).status == TIMED_OUT
    assert server.client.push("frozen", update).position == 2


def test_a_download_whose_window_stays_shut_times_out(daemon, model):
    server = daemon(model, idle_timeout="1s")
    with Peer(server.address, takes=False) as peer:
        answer = peer.call(PULL, framed(b""))
        assert answer.status == TIMED_OUT
        assert len(answer.body) == 65535
        assert peer.is_served()


def test_a_slow_download_lives_and_an_unread_one_is_dropped(daemon):
    server = daemon(LARGE, idle_timeout="1s")
    with Peer(server.address, window=1 << 30) as slow, Peer(server.address, window=1 << 30) as unread:
        sockets = count_sockets(server)
        unread.send(unread.open(PULL), framed(b""), end=True)
        stream = slow.open(PULL)
        slow.send(stream, framed(b""), end=True)
        early = bytearray()
        for _ in range(50):
            early += slow.socket.recv(64 << 10)
            time.sleep(0.05)
        slow.feed(bytes(early))
        answer = slow.answer(stream)
        assert answer.status == (StatusCode.OK, None)
        assert b"".join(part.chunk for part in answer.messages(pb.PullResponse)) == LARGE["w"].tobytes()
        eventually(lambda: count_sockets(server) < sockets)
        assert len(read_to_end(unread.socket)) < LARGE["w"].nbytes


@pytest.mark.parametrize("said", [b"", b"PRI * HTTP/2.0\r\n"])
def test_an_unfinished_handshake_is_dropped(daemon, model, said):
    with connect(daemon(model, idle_timeout="1s").address) as connection:
        connection.sendall(said)
        assert read_to_end(connection) == b""


def test_pings_are_answered_at_any_rate(peer):
    for _ in range(500):
        peer.sync()
    assert peer.is_served()


def test_a_flood_of_pings_that_is_never_read_is_cut_off(server, peer):
    ping = b"\0\0\x08\x06\0\0\0\0\0" + bytes(8)
    peer.socket.settimeout(2)
    with pytest.raises((ConnectionError, socket.timeout)):
        peer.socket.sendall(ping * 3_000_000)
    assert server.client.status().version == 0


def test_headers_that_never_end_are_cut_off(peer):
    headers, continuation = b"\0\0\0\1\0\0\0\0\1", b"\0\0\0\x09\0\0\0\0\1"
    peer.socket.sendall(headers + continuation * 9)
    peer.until(lambda: peer.closed)
    assert not peer.answers


def test_questions_wait_while_their_answers_are_not_read(server):
    question = framed(reflection_pb2.ServerReflectionRequest(file_containing_symbol="fedagg.v1.Aggregator"))
    with Peer(server.address, window=0) as peer:
        stream = peer.open(REFLECT)
        rest = question * 2000
        for _ in range(5):
            rest = peer.send_some(stream, rest)
            peer.sync()
        assert rest
        peer.h2.increment_flow_control_window(1 << 30, stream)
        peer.flush()
        peer.send(stream, rest, end=True)
        assert len(peer.answer(stream).messages(reflection_pb2.ServerReflectionResponse)) == 2000


def test_half_sent_large_messages_share_a_quota(server, peer, update):
    streams = [peer.open(PUSH) for _ in range(48)]
    for stream in streams:
        peer.send(stream, prefix(1 << 20) + bytes((1 << 20) - 1), frame=1 << 20)
    peer.sync()
    refused = [peer.answers[stream] for stream in streams if peer.answers[stream].over]
    assert len(refused) >= 48 - 33
    assert {answer.status for answer in refused} == {(StatusCode.UNAVAILABLE, "busy")}
    assert server.client.push("a", update).position == 1


def test_rapid_resets_leave_nothing_behind(server, peer, update):
    header = framed(push_messages("a", update)[0])
    for _ in range(900):
        stream = peer.open(PUSH)
        peer.h2.send_data(stream, header)
        peer.h2.reset_stream(stream, ErrorCodes.CANCEL)
    assert peer.is_served()
    assert server.client.push("b", update).position == 1


def test_an_idle_connection_makes_way_with_goaway(daemon, model):
    server = daemon(model, max_connections=1)
    with Peer(server.address) as first:
        assert first.is_served()
        assert server.client.status().version == 0
        first.until(lambda: first.closed)
        assert first.goaways == [ErrorCodes.NO_ERROR]
    assert "connection limit" in server.log


def test_a_crowd_gets_through_few_descriptors(daemon, update):
    small = {"w": update["w"][:4]}
    server = daemon(small, clients_per_round=600, durability="round")
    server.stop()
    server.start(wrapper=["prlimit", "--nofile=256"])
    with contextlib.ExitStack() as crowd:
        pushes = []
        for number in range(600):
            peer = crowd.enter_context(Peer(server.address, greet=False))
            stream = peer.open(PUSH)
            peer.send(stream, framed(*push_messages(f"site-{number}", small)), end=True)
            pushes.append((peer, stream))
        positions = [peer.answer(stream).receipt.position for peer, stream in pushes]
    assert sorted(positions) == list(range(1, 601))
    assert 1 <= server.log.count("out of file descriptors") <= 6
