"""Replicas behave as one daemon, wherever each client turns up."""

import contextlib
import re
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import fedagg
import numpy as np
import pytest

from tests.algorithms.test_reproducible import CLIENTS, MODEL, make_update
from tests.harness import Update, assert_mean, assert_same, eventually, f32, failure_of
from tests.harness.cluster import patiently
from tests.python.relay import Relay

from .support import ZERO, assert_everywhere, assert_not_published, assert_verified, outcome, w


def at_once(call, *columns):
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(call, *columns))


@pytest.mark.threads
def test_every_kind_of_update_goes_into_the_mean_from_any_replica(cluster):
    replicas = cluster(MODEL, clients_per_round=CLIENTS, rounds=3).by_role()
    model = MODEL
    # Spread over all; with nothing at the leader; with nothing elsewhere.
    for number, takers in enumerate([replicas, replicas[1:], replicas[:1]], 1):
        updates = [make_update(number, client) for client in range(CLIENTS)]
        updates[0] = Update({}, 0)
        updates[6] = Update({name: updates[6].tensors[name] for name in ("half", "counts")}, 2.5)
        for client, (tensors, weight, delta) in enumerate(updates):
            taker = takers[client % len(takers)]
            taker.pull(number - 1)
            receipt = taker.push(f"site-{client}", tensors, weight, delta=delta, round=number)
            assert (receipt.round, receipt.position, receipt.durable) == (number, client + 1, False)
        base, model = model, replicas[-1].pull(number)
        assert_mean(model, base, updates)
        assert_everywhere(replicas, number, model)

    history = replicas[0].history(per_client=True)
    assert [(each.accepted, each.abstained) for each in history.round] == [(CLIENTS, 1)] * 3
    for replica in replicas:
        assert replica.history(per_client=True) == history
        assert replica.wait("site-1").finished.version == 3
        assert outcome(replica, "late", MODEL) == "run_finished"
    for replica in replicas:
        assert_verified(replica)


@pytest.mark.threads
def test_a_race_on_all_replicas_fills_a_round_exactly(cluster):
    replicas = cluster({"w": np.zeros(24)}, clients_per_round=8)
    for number in (1, 2, 3):

        def push(client, number=number):
            update = {"w": 8 * np.eye(24)[client]}
            return outcome(replicas[client % 3], str(client), update, round=number)

        outcomes = at_once(push, range(24))
        receipts = sorted(
            (each for each in outcomes if each != "stale_round"), key=lambda each: each.position
        )
        assert [receipt.position for receipt in receipts] == list(range(1, 9))
        assert_everywhere(
            replicas, number, {"w": np.array([float(each != "stale_round") for each in outcomes])}
        )
        assert replicas[1].contributors(number) == [receipt.client for receipt in receipts]


def test_a_client_that_tries_another_replica_counts_once(cluster):
    a, b, c = replicas = cluster(ZERO, clients_per_round=4)
    first = a.push("x", w(4), round=1)
    again = b.push("x", w(4), round=1)
    assert (first.repeated, again.repeated) == (False, True)
    assert (again.position, again.digest) == (first.position, first.digest)
    assert outcome(c, "x", w(400), round=1) == "already_counted"

    receipts = at_once(lambda replica: replica.push("y", w(8), round=1), replicas)
    assert {receipt.position for receipt in receipts} == {2}
    assert sum(not receipt.repeated for receipt in receipts) <= 1

    values = [16, 32, 64]
    outcomes = at_once(lambda replica, value: outcome(replica, "z", w(value), round=1), replicas, values)
    (counted,) = (value for value, each in zip(values, outcomes, strict=True) if each != "already_counted")

    c.push("last", w(0), round=1)
    assert_everywhere(replicas, 1, w((4 + 8 + counted) / 4))
    for replica in replicas:
        assert replica.push("x", w(4), round=1).repeated
        assert replica.contributors(1) == ["x", "y", "z", "last"]
        assert replica.status().accepted == 0


def test_a_timeout_closes_a_round_only_with_a_quorum_from_all_replicas_together(cluster):
    leader, b, c = replicas = cluster(
        ZERO, clients_per_round=5, min_clients=2, round_timeout="200ms"
    ).by_role()
    b.push("x", w(1))
    eventually(lambda: leader.status().round_seconds > 0.6)
    assert [(each.status().version, each.status().accepted) for each in replicas] == [(0, 1)] * 3
    c.push("y", w(3))
    assert_everywhere(replicas, 1, w(2))
    summary = b.history().round[0]
    assert (summary.accepted, summary.timed_out) == (2, True)


def test_a_timeout_runs_out_with_no_further_update(cluster):
    _, follower = cluster(ZERO, 2, clients_per_round=5, min_clients=1, round_timeout="300ms").by_role()
    follower.push("x", w(1))
    assert_same(follower.pull(1), w(1))
    assert follower.history().round[0].seconds >= 0.3


@pytest.mark.threads
def test_one_of_the_models_that_race_to_be_first_wins_everywhere(cluster):
    replicas = cluster(None)
    assert {replica.status().state for replica in replicas} == {"empty"}
    models = [w(1), w(2), w(3)]
    results = at_once(lambda replica, model: patiently(replica.client.init, "x", model), replicas, models)
    (winner,) = (model for model, result in zip(models, results, strict=True) if result.supplied)
    assert len({result.run_id for result in results}) == 1
    assert_everywhere(replicas, 0, winner)
    for replica in replicas:
        assert failure_of(patiently, replica.client.init, "y", {"w": f32(1, 2)})[1] == "shape_mismatch"
    replicas[2].push("x", w(9))
    assert_everywhere(replicas, 1, w(9))


def test_one_replica_publishes_nothing_until_a_second_holds_the_version(cluster, shared_etcd):
    replicas = cluster(ZERO, 1)
    (alone,) = replicas
    alone.push("x", w(5))
    eventually(lambda: alone.status().cluster.trouble)
    before = shared_etcd.keys(replicas.prefix + "versions/")
    assert_not_published(alone, 1, patience=1.5)
    assert shared_etcd.keys(replicas.prefix + "versions/") == before

    replicas.add()
    assert_everywhere(replicas, 1, w(5))
    assert len(shared_etcd.keys(replicas.prefix + "versions/")) == len(before) + 1


def test_a_replica_joins_in_the_middle_of_a_round(cluster):
    replicas = cluster(ZERO, 2, clients_per_round=2)
    a, b = replicas
    for number in (1, 2):
        a.push("x", w(number), round=number)
        b.push("y", w(3 * number), round=number)
        assert_everywhere(replicas, number, w(2 * number))
    a.push("x", w(10), round=3)

    new = replicas.add(model=None)
    eventually(lambda: new.get("/readyz").status == 200)
    assert_same(new.pull(), w(4))
    assert new.push("x", w(10), round=3).repeated
    assert new.push("y", w(6), round=2).repeated
    assert new.push("y", w(30), round=3).position == 2
    assert_everywhere(replicas, 3, w(20))
    assert new.history(per_client=True) == a.history(per_client=True)
    assert_verified(new)


def test_tensors_stay_out_of_etcd(cluster, shared_etcd):
    def received():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{shared_etcd.members[0].url}/metrics") as response:
            text = response.read().decode()
        return float(re.search(r"^etcd_network_client_grpc_received_bytes_total (\S+)", text, re.M)[1])

    before = received()
    first, x, y = np.random.default_rng(1).normal(size=(3, 200_000))
    a, b = cluster({"w": first}, 2, clients_per_round=2, optimizer="momentum")
    a.push("a-name-in-the-log", {"w": x})
    b.push("y", {"w": y})
    result = a.pull(1)["w"]

    assert 0 < received() - before < first.nbytes / 20
    log = b"".join(path.read_bytes() for path in shared_etcd.folder.rglob("*.wal"))
    assert b"a-name-in-the-log" in log
    assert not any(values[:2].tobytes() in log for values in (first, x, y, x + y, result))


@pytest.mark.parametrize("clients", [3, 45])
def test_a_round_costs_each_follower_one_sum_and_one_model_however_many_clients(cluster, clients):
    size = 100_000
    with contextlib.ExitStack() as stack:
        replicas = cluster(
            {"w": np.zeros(size, np.float32)}, 0, clients_per_round=clients, cluster_lease="10s"
        )
        relays = [stack.enter_context(Relay("127.0.0.1:0")) for _ in range(3)]
        for relay in relays:
            relay.aim_at(replicas.add(advertise=relay.address).address)
        replicas.settle()

        def traffic():
            return sum(sum(relay.bytes.values()) for relay in relays)

        before = traffic()
        for client in range(clients):
            replicas[client % 3].push(str(client), {"w": np.full(size, client, np.float32)})
        assert_everywhere(replicas, 1, {"w": np.full(size, (clients - 1) / 2, np.float32)})
        assert traffic() - before == pytest.approx(2 * (8 + 4) * size, rel=0.01)


def test_the_python_client_trains_on_although_a_replica_loses_its_disk(cluster):
    replicas = cluster(ZERO, clients_per_round=3, rounds=4, away_limit="200ms")
    doomed, losses = replicas[0], []

    def take_part(replica, name, step):
        seen = []
        with fedagg.Client(replica.address, name, patience=60) as client:
            for task in client.rounds():
                seen.append((task.round, task.model["w"].item()))
                if (name, task.round) == ("c", 2):
                    eventually(lambda: replica.status().accepted == 2)
                    doomed.wipe()
                    doomed.start()
                    losses.append(doomed.address)
                assert task.push({"w": task.model["w"] + step}, weight=1).accepted
            return seen, client.final_model()["w"].item()

    results = at_once(take_part, replicas, "abc", [1, 2, 6])
    assert results == [([(1, 0), (2, 3), (3, 6), (4, 9)], 12)] * 3
    assert [each.replica for row in replicas[1].history().round for each in row.discarded_sums] == losses
