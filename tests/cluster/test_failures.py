"""Disks that fail or fill, an etcd that takes no writes, and replicas that are not who they seem."""

import contextlib
import json
import socket
import time

import pytest

from tests.durability.support import filled
from tests.durability.test_full_disk import crowded, disk  # noqa: F401
from tests.harness import assert_same, eventually, load_model, push_messages, refusal_of
from tests.harness.cluster import Cluster
from tests.harness.etcd import Etcd

from .support import (
    ZERO,
    assert_everywhere,
    assert_unavailable,
    assert_verified,
    await_resend,
    discards,
    outcome,
    w,
)


def test_a_sum_comes_only_from_the_replica_that_made_its_claims(cluster):
    """A replica with a new disk has the address of one that is still a member, and as many updates."""
    leader, other = cluster(ZERO, 2, clients_per_round=2, cluster_lease="1m", away_limit="200ms").by_role()
    other.push("x", w(1))
    other.wipe()
    other.start()
    other.push("y", w(3))
    eventually(lambda: leader.status().version > 0 or "goes on without" in leader.log)
    leader.push("x", w(1), round=1)
    assert_everywhere([leader, other], 1, w(2))
    assert discards(leader, 1) == [(other.address, 1, "unreachable")]


def test_a_replica_that_the_leader_cannot_reach_sends_its_clients_elsewhere(cluster):
    replicas = cluster(ZERO, 2, clients_per_round=2, cluster_lease="1m", away_limit="200ms")
    leader, other = replicas.by_role()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hidden = replicas.add(advertise=f"127.0.0.1:{closed.getsockname()[1]}")
        hidden.push("x", w(1000))
        other.push("y", w(3))
        await_resend(other, "x", 1)
        eventually(lambda: "cannot reach" in hidden.status().cluster.trouble)
        assert hidden.get("/readyz").status == 503
        assert_unavailable(hidden, "x", w(1000), round=1)
        leader.push("x", w(1), round=1)
        assert_everywhere(replicas, 1, w(2))


@pytest.mark.slow
def test_a_silent_member_holds_up_a_newcomer_once_and_not_for_each_file(cluster):
    replicas = cluster(ZERO, 1)
    with socket.create_server(("127.0.0.1", 0), backlog=64) as silent:
        member = replicas.prepare(advertise=f"127.0.0.1:{silent.getsockname()[1]}")
        member.state_dir.mkdir()  # with the id that is tried first
        (member.state_dir / "replica.json").write_text(json.dumps({"id": "f" * 32, "joined": False}))
        member.start()
        for number in range(1, 6):
            replicas[0].push("x", w(number), round=number)
            member.pull(number)
        assert_same(replicas.add().pull(5), w(5))
        silent.setblocking(False)
        calls = 0
        with contextlib.suppress(BlockingIOError):
            while True:
                silent.accept()[0].close()
                calls += 1
        assert calls <= 2  # the second if a lease has lapsed


@pytest.mark.slow
def test_each_replica_exits_when_done_with_the_final_version(cluster):
    replicas = cluster(ZERO, clients_per_round=2, rounds=1, exit_when_done=True, cluster_lease="1m")
    leader, other, late = replicas.by_role()
    late.pause()
    leader.push("x", w(1))
    other.push("y", w(3))
    eventually(leader.model_path(1).exists)
    time.sleep(5)  # longer than a finished daemon waits for its clients
    late.resume()
    for replica in replicas:
        replica.wait_for_exit()
        assert_same(load_model(replica.model_path(1)), w(2))
        assert_verified(replica)


def test_a_repeat_whose_original_is_discarded_on_its_way_is_asked_for_again(cluster):
    """The payload of a repeat is only hashed, so it cannot take the place of the original."""
    leader, victim, other = cluster(ZERO, clients_per_round=2, away_limit="200ms").by_role()
    victim.push("x", w(1))
    eventually(lambda: other.status().accepted == 1)
    header, *rest = push_messages("x", w(1), round=1)
    with other.client.upload(header) as repeat:
        repeat.admission()
        victim.stop()
        await_resend(other, "x", 1)
        refusal = refusal_of(repeat.finish, *rest)
    assert (refusal.reason, refusal.retry_after_ms > 0) == ("unavailable", True)
    assert not other.push("x", w(1), round=1).repeated
    leader.push("y", w(3), round=1)
    assert_everywhere([leader, other], 1, w(2))


def test_a_version_survives_when_all_its_holders_die_while_they_install_it(cluster):
    replicas = cluster(ZERO, 2, clients_per_round=2)
    a, b = replicas
    a.push("x", w(1))
    for replica in replicas:  # so that the last step fails
        (replica.state_dir / "models").rename(replica.folder / "aside")
    b.push("y", w(3))
    for replica in replicas:
        eventually(lambda replica=replica: "cannot install version 1" in replica.log)
    with socket.socket() as no_etcd:
        no_etcd.bind(("127.0.0.1", 0))
        for replica in replicas:
            replica.kill()
            (replica.folder / "aside").rename(replica.state_dir / "models")
            replica.start(cluster=f"127.0.0.1:{no_etcd.getsockname()[1]}")
            assert_same(replica.pull(), ZERO)  # it has opened round 1 again
    for replica in replicas:
        replica.restart(cluster=replicas.options["cluster"])
    assert_everywhere(replicas, 1, w(2))
    for replica in replicas:
        assert replica.contributors(1) == ["x", "y"]
        assert not any((replica.state_dir / "offer").iterdir())
    assert_verified(a)


def test_a_start_removes_a_file_that_was_half_fetched(cluster):
    (replica,) = cluster(ZERO, 1)
    replica.kill()
    draft = replica.state_dir / "offer" / "000001.safetensors.77.draft"
    draft.write_bytes(b"half")
    replica.start()
    assert not draft.exists()


@pytest.mark.slow
@pytest.mark.parametrize("role", ["leader", "follower"])
def test_rounds_go_on_past_a_replica_whose_disk_is_full(cluster, disk, role):  # noqa: F811
    size = 50_000
    replicas = cluster(filled(0, size), 0 if role == "leader" else 1, clients_per_round=2, cluster_lease="1s")
    full = replicas.add(state_dir=disk / "run")
    replicas.settle()
    replicas.grow(3 - len(replicas))
    a, b = (replica for replica in replicas if replica is not full)
    full.push("x", filled(1, size))
    with crowded(disk):
        assert outcome(full, "y", filled(1000, size)) == "storage_failed"
        a.push("y", filled(3, size), round=1)
        assert_everywhere([a, b], 1, filled(2, size))
        eventually(lambda: full.get("/readyz").status == 503)
        assert_unavailable(full, "x", filled(1000, size))
        assert_same(full.client.pull(), filled(0, size))
    full.push("x", filled(5, size), round=2)
    b.push("y", filled(7, size), round=2)
    assert_everywhere(replicas, 2, filled(6, size))
    assert discards(full, 1) == []
    assert_verified(full)


@pytest.mark.slow
def test_while_etcd_is_full_pushes_are_refused_for_now_and_nothing_is_lost(tmp_path):
    with (
        Etcd(tmp_path / "etcd", flags=["--quota-backend-bytes=1000000"]) as etcd,
        Cluster(tmp_path, etcd.endpoints, ZERO, clients_per_round=2, cluster_lease="10s") as replicas,
    ):
        a, b = replicas.grow(2)
        a.push("x", w(1))
        eventually(lambda: etcd.ctl("put", "ballast", stdin=bytes(400_000), check=False).returncode)
        for replica in replicas:
            assert_unavailable(replica, "y", w(1000))
            eventually(lambda replica=replica: "compact" in replica.status().cluster.trouble)
            assert_same(replica.client.pull(), ZERO)

        etcd.ctl("del", "ballast")
        etcd.ctl("compact", "--physical", etcd.revision())
        etcd.ctl("defrag")
        etcd.ctl("alarm", "disarm")
        b.push("y", w(3), round=1)
        assert_everywhere(replicas, 1, w(2))
        assert discards(a, 1) == []


def test_a_claim_that_etcd_will_never_take_is_refused_with_the_reason(tmp_path):
    with (
        Etcd(tmp_path / "etcd", flags=["--max-txn-ops=3"]) as etcd,
        Cluster(tmp_path, etcd.endpoints, ZERO) as replicas,
    ):
        (replica,) = replicas.grow(1)
        eventually(lambda: "--max-txn-ops" in refusal_of(replica.client.push, "x", w(1)).message)
        assert replica.status().accepted == 0
