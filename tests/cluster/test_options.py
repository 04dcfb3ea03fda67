"""The options that shape the run are the cluster's, whichever replica leads."""

import fedagg
import pytest

from tests.harness import eventually, f32, run_cli
from tests.operate.test_control import admin_of, order

from .support import ZERO, assert_everywhere, w

PLAIN_STEP = {"optimizer": "momentum", "beta1": 0}  # so a version moves by --server-lr times the delta


def step_of(replicas):
    """How far a delta of 1 moves the model."""
    first = replicas.running()[0]
    number = first.wait("x").task.round
    before = first.pull(number - 1)["w"][0]
    first.push("x", w(1), delta=True, round=number)
    after = first.pull(number)
    assert_everywhere(replicas.running(), number, after)
    return after["w"][0] - before


def terms(replica):
    task = replica.wait("x").task
    return task.rounds, {key: value.integer for key, value in task.config.items()}


def agree(replicas, rounds, **config):
    eventually(lambda: all(terms(replica) == (rounds, config) for replica in replicas.running()))


@pytest.mark.threads
def test_the_newest_learning_rate_holds_whoever_leads_or_restarts(cluster):
    replicas = cluster(ZERO, 2, server_lr=1, **PLAIN_STEP)
    replicas.add(server_lr=0.5)
    replicas.settle()
    assert step_of(replicas) == 0.5
    eventually(lambda: "--server-lr 1 is not in force" in replicas[0].log)
    for replica in replicas:
        replica.stop()
        replicas.settle()
        assert step_of(replicas) == 0.5
        replica.start()
    replicas[0].restart(server_lr=0.25)
    replicas.settle()
    assert step_of(replicas) == 0.25

    for replica in replicas:
        replica.stop()
    for replica in replicas:
        replica.start(server_lr=None, beta1=None)
    replicas.settle()
    assert step_of(replicas) == 0.25
    replicas[2].restart(reset="server-lr")
    replicas.settle()
    assert step_of(replicas) == 1


def test_scaffold_is_scaled_by_the_clusters_population(cluster):
    replicas = cluster(ZERO, 1, aggregator="scaffold", population=2)
    replicas.add(population=4)
    leader, other = replicas.by_role()
    eventually(lambda: leader.status().settings["population"] == "4")
    (control,) = set(other.pull(0)) - {"w"}
    other.push("x", {"w": f32(1), control: f32(8)}, delta=True)
    assert leader.pull(1)[control].tolist() == [2]


def test_settings_and_the_length_are_changed_remembered_and_reset(cluster):
    a, b = replicas = cluster(ZERO, 2, set=["lr=1", "epochs=2"], rounds=5, clients_per_round=2)
    a.push("y", w(1))
    b.restart(set=["lr=3", "epochs=2", "decay=4"], rounds=None)
    agree(replicas, 5, lr=3, epochs=2, decay=4)
    order(b, "extend", "--rounds=9")
    order(b, "adjust", "--set=epochs=7")
    a.restart()
    agree(replicas, 9, lr=3, epochs=7, decay=4)

    b.restart(set=None, rounds=6, reset="set.epochs")
    agree(replicas, 6, lr=3, decay=4)
    b.restart(rounds=5, reset=None)  # the admin's 9 replaced a 5, and must not come back with it
    agree(replicas, 5, lr=3, decay=4)
    b.push("x", w(3))
    assert_everywhere(replicas, 1, w(2))


def test_one_replica_reopens_a_finished_run_and_one_that_omits_the_length_does_not(cluster):
    a, b = replicas = cluster(ZERO, 2, rounds=1)
    a.push("x", w(1))
    assert_everywhere(replicas, 1, w(1))
    late = replicas.add(rounds=None)
    assert late.wait("x").finished.version == 1
    b.restart(rounds=2)
    assert b.wait("x").task.round == 2
    a.push("x", w(2), round=2)
    assert_everywhere(replicas, 2, w(2))


def test_every_replica_keeps_the_version_that_the_cluster_finds_best(cluster):
    replicas = cluster(ZERO, 1, keep_versions=1)
    a, b = replicas[0], replicas.add(keep_best="score:min")
    replicas.settle()
    for version, score in enumerate([5, 1, 3]):
        assert b.wait("x", evaluates=True).evaluate.base_version == version
        assert b.client.report("x", version, score=score)
        b.push("x", w(version + 1))
        assert_everywhere(replicas, version + 1, w(version + 1))
    eventually(lambda: a.status().best_version == 1 and a.kept_versions() == [1, 3])


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"clients_per_round": 2, "min_clients": None}, "--min-clients (3) cannot be more"),
        ({"clip_norm": 1, "rounds": 77}, "--clip-norm"),
    ],
)
def test_a_replica_that_is_refused_changes_nothing(cluster, changes, complaint):
    replicas = cluster(ZERO, 1, clients_per_round=4, min_clients=3)
    result = run_cli(*replicas.prepare(**changes).arguments())
    assert result.returncode != 0
    assert complaint in result.stderr
    status = replicas[0].status()
    assert (status.rounds, status.clients_per_round) == (10, 4)


def test_a_round_that_has_closed_is_published_with_the_options_that_it_had(cluster):
    replicas = cluster(ZERO, 1, server_lr=1, **PLAIN_STEP)
    replicas[0].push("x", w(1), delta=True)
    eventually(lambda: "second replica" in replicas[0].status().cluster.trouble)
    replicas.add(server_lr=0.5)
    assert_everywhere(replicas, 1, w(1))
    eventually(lambda: all(replica.status().settings["server-lr"] == "0.5" for replica in replicas))
    assert step_of(replicas) == 0.5


@pytest.mark.threads
def test_an_admins_learning_rate_spares_a_closed_round_and_holds_whoever_leads(cluster, shared_etcd):
    replicas = cluster(ZERO, 1, server_lr=1, **PLAIN_STEP)
    first = replicas[0]
    first.push("x", w(1), delta=True)
    eventually(lambda: "second replica" in first.status().cluster.trouble)
    with (
        fedagg.Admin(first.address, patience=0.2) as admin,
        pytest.raises(fedagg.Unavailable, match="closed"),
    ):
        admin.adjust(server_lr=0.25)
    second = replicas.add()
    with admin_of(second) as admin:
        assert admin.adjust(server_lr=0.25) == 2
    assert_everywhere(replicas, 1, w(1))
    assert step_of(replicas) == 0.25
    assert shared_etcd.get(f"{replicas.prefix}live/run")[:2] == bytes([8, 2])  # format 2 stops older replicas

    first.restart()
    assert step_of(replicas) == 0.25
    assert first.status().settings["server-lr"] == "0.25"
    second.restart(server_lr=0.5)
    eventually(lambda: all(replica.status().settings["server-lr"] == "0.5" for replica in replicas))
    assert step_of(replicas) == 0.5
