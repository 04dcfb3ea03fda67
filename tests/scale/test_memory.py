"""The daemon's peak memory, by the kernel's count, stays within what `fedagg plan` prints."""

import contextlib

import pytest

from tests.harness import eventually, pb, push_messages, read_download
from tests.transport.peer import PULL, PUSH, Peer, framed, prefix

from . import gauges
from .models import assert_published, crowd_for, patterned
from .sizes import MIB, size

pytestmark = pytest.mark.release

CALL_BYTES = 64 << 10  # what docs/reference/limits.md allows for each open call


@pytest.mark.parametrize("durability", size(["update"], ["update", "round"]))
def test_sixteen_clients_with_102_megabytes(daemon, durability):
    values, tensors = 25_500_000, 160
    server = daemon(patterned(values, 0, tensors), clients_per_round=16, durability=durability)
    crowd_for(server, values, tensors).run(16)
    assert_published(server, values, tensors)
    gauges.assert_within_plan(server)


@pytest.mark.parametrize(
    ("values", "clients"),
    [(size(12_000_000, 25_500_000), 4), (16, size(2000, 100_000))],
    ids=["a large model", "a crowd"],
)
def test_replicas_keep_to_their_plan(cluster, values, clients):
    options = {"memory_budget": "4MiB", "max_connections": 400, "cluster_lease": "30s"}
    leader, follower = cluster(patterned(values, 0), 2, clients_per_round=clients, **options).by_role()
    crowd_for(follower, values).run(clients, min(clients, 200))
    for replica in leader, follower:
        assert_published(replica, values)
        gauges.assert_within_plan(replica)


@pytest.mark.parametrize("durability", size(["round"], ["update", "round"]))
def test_five_hundred_uploading_at_once_spill_to_disk(daemon, durability):
    values, budget = size((250_000, 16 * MIB), (2_500_000, 512 * MIB))
    server = daemon(patterned(values, 0), clients_per_round=500, durability=durability, memory_budget=budget)

    def check_staging():
        assert gauges.gauge(server, "staging_disk_bytes") >= 500 * 4 * values - budget
        assert gauges.gauge(server, "staging_memory_bytes") <= budget + MIB  # and the headers

    crowd_for(server, values).run_together(500, check_staging)
    assert_published(server, values)
    gauges.assert_within_plan(server)
    eventually(lambda: gauges.gauge(server, "staging_disk_bytes") == 0)


@pytest.mark.parametrize("durability", ["update", "round"])
def test_updates_larger_than_the_budget(daemon, durability):
    values = size(4_000_000, 64_000_000)
    server = daemon(patterned(values, 0), clients_per_round=8, durability=durability, memory_budget="1MiB")
    crowd_for(server, values).run(8)
    assert_published(server, values)
    gauges.assert_within_plan(server)


def test_a_model_of_very_many_tensors(daemon):
    tensors = size(20_000, 200_000)
    server = daemon(patterned(4 * tensors, 0, tensors), clients_per_round=8, memory_budget="32MiB")
    crowd_for(server, 4 * tensors, tensors, per_header=500).run(8)
    assert_published(server, 4 * tensors, tensors)
    old_downloads = [server.client.start_pull(0, header_only=True, timeout=600) for _ in range(8)]
    assert [len(read_download(download)[0].tensors) for download in old_downloads] == [tensors] * 8
    gauges.assert_within_plan(server)
    server.restart()
    gauges.assert_within_plan(server)


def test_slow_downloads_of_old_versions_hold_no_model(daemon):
    values, rounds = 4_000_000, 8
    server = daemon(
        patterned(values, 0), rounds=rounds, keep_versions=1, durability="round", memory_budget="1MiB"
    )
    with contextlib.ExitStack() as peers:
        downloads = []
        for version in range(rounds):
            peer = peers.enter_context(Peer(server.address, takes=False))
            stream = peer.open(PULL)
            peer.send(stream, framed(pb.PullRequest(version=version)), end=True)
            peer.until(lambda peer=peer, stream=stream: len(peer.answers[stream].body) > 60_000)
            downloads.append((peer, stream))
            server.client.push("a", patterned(values, version + 1))
            list(server.client.start_pull(version + 1, header_only=True))
        gauges.assert_within_plan(server)

        peer, stream = downloads[1]
        peer.h2.increment_flow_control_window(1 << 30, stream)
        peer.flush()
        payload = b"".join(response.chunk for response in peer.answer(stream).messages(pb.PullResponse))
        assert payload == patterned(values, 1)["layers.0.weight"].tobytes()


def test_uploads_that_broke_off_are_kept_within_the_budget(daemon):
    model = patterned(MIB // 4, 1)
    server = daemon(model, memory_budget="1MiB", disk_budget="8GiB", durability="round")
    header, chunk, *_ = push_messages("", model, chunk=32 << 10, upload_id=b"id")
    for batch in range(size(24, 50)):
        with Peer(server.address) as peer:
            for number in range(100):
                header.header.client = f"{batch}-{number}"
                peer.send(peer.open(PUSH), framed(header, chunk))
            peer.sync()
    eventually(lambda: gauges.descriptors(server) < 64)
    gauges.assert_within_plan(server, beyond=100 * CALL_BYTES)


def test_peers_that_fill_every_quota(daemon):
    tensors = 4000
    model = patterned(16 * MIB // 4, 0, tensors)
    server = daemon(model, clients_per_round=2, memory_budget="32MiB", durability="round")
    first, *_ = push_messages("talker", model, per_header=tensors - 1)
    half_sent = prefix(MIB) + b"\n" + bytes(MIB - 100)
    with contextlib.ExitStack() as peers:
        for opening, calls in (framed(first), 128), (framed(first), 128), (half_sent, 48):
            peer = peers.enter_context(Peer(server.address))
            for _ in range(calls):
                peer.send(peer.open(PUSH), opening)
            peer.sync()
        gauges.assert_within_plan(server, beyond=gauges.planned_memory(server)["quotas"] + 304 * CALL_BYTES)
