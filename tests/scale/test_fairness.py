"""Beyond the budgets clients are told when to come back. Those who stall or trickle keep nobody out."""

import concurrent.futures
import contextlib
import io
import threading
import time

import grpc
import pytest

from tests.harness import Client, Refused, assert_same, eventually, push_messages, refusal_of
from tests.transport.peer import PUSH, Peer, framed, prefix

from . import gauges
from .models import assert_published, crowd_for, patterned
from .sizes import MIB, size

VALUES = MIB // 2
MODEL, UPDATE = patterned(VALUES, 0), patterned(VALUES, 1)


@contextlib.contextmanager
def trickling(server, streams, first_bytes):
    """Starts a push for each stream of bytes, sends its first bytes, and then one more every 50 ms."""
    stop, calls = threading.Event(), []

    def trickle():
        while not stop.wait(0.05):
            for peer, stream, rest in list(calls):
                with contextlib.suppress(ConnectionError):
                    peer.send(stream, rest.read(1))

    with contextlib.ExitStack() as peers, concurrent.futures.ThreadPoolExecutor(1) as pool:
        trickled = pool.submit(trickle)
        try:
            for data in map(io.BytesIO, streams):
                peer = peers.enter_context(Peer(server.address))
                stream = peer.open(PUSH)
                peer.send(stream, data.read(first_bytes), frame=MIB)
                peer.sync()
                if not peer.answers[stream].over:
                    calls.append((peer, stream, data))
            yield
        finally:
            stop.set()
        trickled.result()


def push_patiently(server, update):
    """Tries again for as long as the server says that it is busy, but for less time than a trickler lasts."""

    def attempt():
        try:
            with Client(server.address) as client:
                return client.send(messages, timeout=30)
        except Refused as refused:
            reason = refused.refusal.reason
        except grpc.RpcError as failure:
            reason = dict(failure.trailing_metadata()).get("fedagg-reason")
        assert reason == "busy"
        time.sleep(0.2)

    messages = push_messages("patient", update)
    eventually(attempt, timeout=30)
    assert_same(server.client.pull(1), update)


@pytest.mark.parametrize("durability", ["update", "round"])
def test_a_crowd_takes_turns_in_the_disk_budget(daemon, durability):
    clients = size(8, 64)
    options = {"memory_budget": "1MiB", "disk_budget": "8MiB", "durability": durability}
    server = daemon(MODEL, clients_per_round=clients, **options)
    crowd = crowd_for(server, VALUES)

    def check_staging():
        assert gauges.gauge(server, "staging_disk_bytes") == 8 * MIB

    crowd.run_together(clients, check_staging)
    assert set(crowd.setbacks) == {"busy"}
    assert_published(server, VALUES)


@pytest.mark.parametrize("excess", [0, 1])
def test_an_update_may_be_as_large_as_the_disk_budget(daemon, excess):
    client = daemon(MODEL, disk_budget=4 * VALUES - excess).client
    if excess:
        refusal = refusal_of(client.push, "a", UPDATE)
        assert (refusal.reason, refusal.retry_after_ms) == ("limit_exceeded", 0)
        assert "--disk-budget" in refusal.message
    else:
        assert client.push("a", UPDATE).position == 1


def test_an_update_that_fits_only_in_memory_is_told_to_come_back(daemon):
    server = daemon(MODEL, memory_budget="3MiB", disk_budget="1MiB", durability="round")
    with server.client.upload(push_messages("first", MODEL)[0]) as first:
        first.admission()
        refusal = refusal_of(server.client.push, "second", UPDATE)
        assert (refusal.reason, refusal.retry_after_ms > 0) == ("busy", True)
    push_patiently(server, UPDATE)


def test_tricklers_that_hold_the_memory_delay_nobody(daemon):
    server = daemon(MODEL, memory_budget="5MiB", durability="round")
    with trickling(server, [framed(*push_messages(name, MODEL)) for name in "abc"], 1000):
        assert gauges.gauge(server, "staging_memory_bytes") > 4 * MIB
        server.client.push("patient", UPDATE)
        assert_same(server.client.pull(1), UPDATE)


@pytest.mark.parametrize("first_bytes", [1000, 2_000_000], ids=["from the start", "near the end"])
def test_a_trickler_gives_up_the_disk_budget(daemon, first_bytes):
    server = daemon(MODEL, disk_budget="3MiB", idle_timeout="1s")
    with trickling(server, [framed(*push_messages("trickler", MODEL))], first_bytes):
        eventually(lambda: gauges.gauge(server, "staging_disk_bytes") == 2 * MIB)
        push_patiently(server, UPDATE)


@pytest.mark.parametrize("cancels", [False, True], ids=["frozen", "broken off"])
def test_a_stalled_upload_gives_up_the_disk_budget(daemon, cancels):
    server = daemon(MODEL, disk_budget="3MiB", idle_timeout="1s")
    with Peer(server.address) as peer:
        stream = peer.open(PUSH)
        peer.send(stream, framed(*push_messages("stalled", MODEL, upload_id=b"id")[:2]))
        if cancels:
            peer.h2.reset_stream(stream)
        peer.sync()
        push_patiently(server, UPDATE)


def test_headers_that_trickle_give_up_their_memory(daemon):
    tensors = 20_000
    model = patterned(tensors, 1, tensors)
    server = daemon(model, memory_budget="1MiB", idle_timeout="2s")
    first, *_ = push_messages("trickler", model, per_header=tensors - 1)
    more = type(first)(header={"more": True})
    with trickling(server, [framed(first, *[more] * 1000)] * 20, len(framed(first))):
        push_patiently(server, patterned(tensors, 2, tensors))


def test_large_messages_that_trickle_give_up_the_transports_quota(daemon):
    tensors = 30_000  # one header message of most of a mebibyte
    server = daemon(patterned(tensors, 1, tensors), idle_timeout="2s")
    with trickling(server, [prefix(MIB) + b"\n" + bytes(MIB - 1)] * 80, MIB // 2):
        push_patiently(server, patterned(tensors, 2, tensors))


def test_tricklers_give_up_the_last_connections(daemon):
    server = daemon(MODEL, max_connections=2, idle_timeout="1s")
    with trickling(server, [framed(*push_messages(name, MODEL)) for name in "ab"], 1000):
        push_patiently(server, UPDATE)


def test_stalled_uploads_hold_no_descriptors(daemon):
    server = daemon(MODEL, memory_budget="1MiB")
    server.restart(wrapper=["prlimit", "--nofile=100"])
    with Peer(server.address) as peer:
        for number in range(128):
            peer.send(peer.open(PUSH), framed(*push_messages(f"{number}", MODEL, chunk=100_000)[:2]))
        peer.sync()
        assert not any(answer.over for answer in peer.answers.values())
        server.client.push("patient", UPDATE)
        assert_same(server.client.pull(1), UPDATE)


def test_a_slow_link_outlasts_the_idle_limit_even_in_a_crowd(daemon):
    seconds = size(5, 10)
    server = daemon(MODEL, clients_per_round=2, idle_timeout="2s", disk_budget="5MiB")
    frozen_header, *frozen_chunks = push_messages("frozen", patterned(VALUES, 9))
    header, *chunks = push_messages("slow", UPDATE, chunk=4 * VALUES // (10 * seconds))
    client = server.client
    with client.upload(frozen_header, frozen_chunks[0]) as frozen, client.upload(header) as slow:
        frozen.admission()
        slow.admission()
        for chunk in chunks:
            slow.send(chunk)
            with client.upload(push_messages("knocker", MODEL)[0]) as knocker, contextlib.suppress(Refused):
                knocker.admission()
            time.sleep(0.1)
        assert slow.finish().position == 1
    client.push("frozen", patterned(VALUES, 3))
    assert_published(server, VALUES)
