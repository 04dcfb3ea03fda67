"""Requests that are odd but legal work. Those that are not get a clear answer, and harm nothing else."""

import random

import pytest
from grpc import StatusCode
from h2.errors import ErrorCodes

from tests.harness import pb, push_messages

from .peer import PUSH, STATUS, Peer, connect, framed, prefix, read_to_end

MALFORMED = (StatusCode.INVALID_ARGUMENT, "malformed")
TOO_LARGE = (StatusCode.RESOURCE_EXHAUSTED, "limit_exceeded")
UNSUPPORTED = (StatusCode.UNIMPLEMENTED, "unsupported")
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
UNKNOWN_FIELD = b"\x78\x01"


def assert_published(server, update):
    assert server.client.pull(1).payload == update["w"].tobytes()


@pytest.mark.parametrize("options", [{"frame": 997}, {"frame": 1 << 20}, {"frame": 5000, "padding": 255}])
def test_frames_are_unrelated_to_messages(server, peer, update, options):
    messages = push_messages("a", update, chunk=[1, 70_001, 3, 1 << 20])
    assert peer.call(PUSH, framed(*messages), **options).receipt.client == "a"
    assert_published(server, update)


def test_one_byte_a_frame(daemon, update):
    small = {"w": update["w"][:50]}
    server = daemon({"w": small["w"] * 0})
    with Peer(server.address) as peer:
        assert peer.call(PUSH, framed(*push_messages("a", small)), frame=1).receipt.position == 1
    assert_published(server, small)


@pytest.mark.parametrize(
    "spell",
    [
        lambda chunk: UNKNOWN_FIELD + chunk,
        lambda chunk: chunk + UNKNOWN_FIELD,
        lambda chunk: pb.PushRequest(chunk=b"replaced").SerializeToString() + chunk,
    ],
    ids=["field before", "field after", "chunk twice"],
)
def test_any_encoding_of_a_chunk_works(server, peer, update, spell):
    header, *chunks = push_messages("a", update)
    odd = [spell(chunk.SerializeToString()) for chunk in chunks]
    assert peer.call(PUSH, framed(header, pb.PushRequest(chunk=b""), *odd)).receipt.client == "a"
    assert_published(server, update)


def test_a_client_may_fill_the_default_window_before_it_sees_settings(server, update):
    with Peer(server.address, greet=False) as peer:
        stream = peer.open(PUSH)
        data = framed(*push_messages("a", update))
        rest = peer.send_some(stream, data)
        assert len(data) - len(rest) == 65535
        peer.send(stream, rest, end=True)
        assert peer.answer(stream).receipt.client == "a"
    assert_published(server, update)


@pytest.mark.parametrize(
    ("tail", "status", "says"),
    [
        (b"\0\0", MALFORMED, "middle of a message"),
        (framed(pb.PushRequest(chunk=bytes(100)))[:-1], MALFORMED, "middle of a message"),
        (framed(b"\xff\xff\xff"), MALFORMED, "PushRequest"),
        (prefix(0, flag=7), MALFORMED, "flag"),
        (prefix(0, flag=1), UNSUPPORTED, "compressed"),
        (prefix(0xFFFFFFFF), TOO_LARGE, "1 MiB"),
        (framed(pb.PushRequest(chunk=bytes((1 << 20) + 1)))[:20], TOO_LARGE, "1 MiB"),
    ],
    ids=["half a prefix", "half a chunk", "garbage", "flag", "compressed", "4 GiB", "large chunk"],
)
def test_a_broken_stream_leaves_no_trace(server, peer, update, tail, status, says):
    header, first, *_ = push_messages("a", {"w": update["w"] + 7})
    answer = peer.call(PUSH, framed(header, first) + tail)
    assert answer.status == status
    assert says in answer.message
    assert peer.call(PUSH, framed(*push_messages("a", update))).receipt.position == 1
    assert_published(server, update)


@pytest.mark.parametrize("name", [b"a\0b", b"\xff\xfe\xfd", b"\xed\xa0\x80"])
def test_strings_must_be_text(peer, name):
    answer = peer.call(PUSH, framed(b"\x0a\x05\x0a\x03" + name))
    assert answer.status == MALFORMED
    assert "PushHeader.client" in answer.message


@pytest.mark.parametrize("count", [0, 2])
def test_a_method_that_takes_one_request_insists(peer, count):
    assert peer.call(STATUS, framed(b"") * count).status == MALFORMED


@pytest.mark.parametrize(
    ("changes", "http_status", "status"),
    [
        ({":method": "GET"}, "405", MALFORMED),
        ({"content-type": "application/json"}, "415", MALFORMED),
        ({"content-type": "application/grpc-web"}, "415", MALFORMED),
        ({"content-type": None}, "415", MALFORMED),
        ({":path": "/fedagg.v1.Aggregator/Nothing"}, "200", UNSUPPORTED),
        ({"grpc-encoding": "gzip"}, "200", UNSUPPORTED),
        ({"grpc-timeout": "soon"}, "200", MALFORMED),
        ({"padding": "x" * 20_000}, "200", TOO_LARGE),
        ({f"x-{i}": "y" for i in range(1000)}, "200", TOO_LARGE),
    ],
)
def test_bad_headers_are_answered_before_any_body(peer, changes, http_status, status):
    stream = peer.open(STATUS, changes)
    answer = peer.answer(stream)
    assert (answer.headers[":status"], answer.status) == (http_status, status)
    assert answer.headers["grpc-accept-encoding"] == "identity"
    peer.until(lambda: answer.reset is not None)
    assert answer.reset == ErrorCodes.NO_ERROR
    assert peer.is_served()


def test_harmless_headers_are_accepted(peer):
    changes = {
        "content-type": "application/grpc+proto",
        "grpc-encoding": "identity",
        "grpc-timeout": "99999999H",
    }
    assert peer.call(STATUS, framed(b""), changes).status == (StatusCode.OK, None)


def test_http_1_is_told_which_port_this_is(server):
    with connect(server.address) as connection:
        connection.sendall(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n")
        answer = read_to_end(connection)
    assert answer.startswith(b"HTTP/1.1 505 ")
    assert b"gRPC port" in answer


def test_a_protocol_error_gets_goaway(peer):
    data_on_stream_0 = b"\0\0\1\0\0\0\0\0\0x"
    peer.socket.sendall(data_on_stream_0)
    peer.until(lambda: peer.closed)
    assert peer.goaways == [ErrorCodes.PROTOCOL_ERROR]


def test_damaged_conversations_harm_nobody(daemon, update):
    small = {"w": update["w"][:50]}
    server = daemon({"w": small["w"] * 0}, clients_per_round=1000)
    with Peer(server.address, greet=False) as recorder:
        recorded = []
        recorder.flush = lambda: recorded.append(recorder.h2.data_to_send())
        recorder.send(recorder.open(PUSH), framed(*push_messages("a", small, chunk=64)), end=True, frame=90)
    empty_settings = b"\0\0\0\4\0\0\0\0\0"
    chance = random.Random(1)
    for _ in range(300):
        damaged = bytearray(empty_settings + b"".join(recorded))
        for _ in range(chance.randint(1, 4)):
            damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        with connect(server.address) as connection:
            connection.sendall(PREFACE + damaged)
    assert server.client.push("sound", small).client == "sound"
