"""--cohort, --roster and --hold mean what they do on one daemon, at whichever replica a call arrives."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.algorithms.test_cohorts import NAMES, counts
from tests.algorithms.test_cohorts import order as drawn
from tests.harness import Refused, eventually, pb, pb_grpc, push_messages, refusal_of, run_cli
from tests.harness.cluster import patiently
from tests.operate.test_control import admin_of, order

from .admin import reason_of
from .support import (
    ZERO,
    assert_everywhere,
    assert_verified,
    await_resend,
    discards,
    outcome,
    w,
)


@pytest.fixture
def roster(tmp_path):
    path = tmp_path / "roster.txt"
    path.write_text("\n".join(NAMES))
    return path


def ask(replica, name, **fields):
    return replica.wait(name, comes_back=True, **fields).WhichOneof("answer")


def assert_counts(replicas, *expected):
    """Selected, accepted, refused, abandoned and still out, on every replica that runs."""
    for replica in replicas.running():
        eventually(lambda replica=replica: counts(replica.status()) == expected)


def release(replica, **terms):
    with admin_of(replica) as admin:
        turn = next(admin.rounds())
        turn.release(**terms)
    return turn


def restart_all(replicas):
    for replica in replicas.running():
        replica.kill()
    for replica in replicas:
        replica.start()
    replicas.settle()


def cohort_keys(etcd, replicas):
    return etcd.keys(f"{replicas.prefix}live/cohort/")


@pytest.mark.threads
def test_a_crowd_at_every_replica_gets_exactly_the_rounds_places(cluster, shared_etcd):
    replicas = cluster(ZERO, cohort=True, clients_per_round=4, over_select=1.5, rounds=1)
    names = [f"site/{number}" for number in range(30)]
    with ThreadPoolExecutor(len(names)) as pool:
        answers = list(pool.map(lambda k: ask(replicas[k % 3], names[k]), range(len(names))))
        placed = [name for name, answer in zip(names, answers, strict=True) if answer == "task"]
        assert (len(placed), answers.count("later")) == (6, 24)
        assert_counts(replicas, 6, 0, 0, 0, 6)
        others = [name for name in names if name not in placed]
        refusals = pool.map(lambda k: outcome(replicas[k % 3], others[k], w(1000)), range(len(others)))
        assert set(refusals) == {"not_selected"}
    assert len(cohort_keys(shared_etcd, replicas)) <= 6 + 2 + 2 * len(replicas)

    for k, name in enumerate(placed[:4]):
        replicas[k % 3].push(name, w(k))
    assert_everywhere(replicas, 1, w(1.5))
    for replica in replicas:
        assert counts(replica.history().round[0]) == (6, 4, 0, 2, 0)
    assert cohort_keys(shared_etcd, replicas) == []


def test_clients_take_turns_in_one_queue(cluster):
    a, b, c = replicas = cluster(ZERO, cohort=True, over_select=1)
    assert [ask(*each) for each in ((a, "x"), (b, "y"), (c, "z"))] == ["task", "later", "later"]
    for number, (first, second, third) in enumerate(["xyz", "yzx", "zxy"], 1):
        a.push(first, w(number))
        assert_everywhere(replicas, number, w(number))
        assert [ask(*each) for each in ((c, first), (a, third), (b, second))] == ["later", "later", "task"]


def test_a_rosters_lost_places_pass_down_its_order_through_any_failure(cluster, roster):
    replicas = cluster(ZERO, roster=roster, seed=7, clients_per_round=2, over_select=1)
    leader, b, c = replicas.by_role()
    first, second, third, fourth, fifth = drawn(NAMES, 7, 1)[:5]
    assert {name for name in [*NAMES, "stranger"] if ask(b, name) == "task"} == {first, second}
    assert outcome(c, "stranger", w(1000)) == "not_selected"
    c.push(first, w(1))
    waiting = b.client.start_wait(third)  # as a client that does not know `later`
    assert next(waiting).HasField("heartbeat")
    assert outcome(c, second, w(float("nan"))) == "non_finite"
    assert list(waiting)[-1].task.round == 1
    assert_counts(replicas, 3, 1, 1, 0, 1)

    leader.stop()
    assert [ask(c, name) for name in (second, third, fourth)] == ["later", "task", "later"]
    order(b, "block", third)
    assert_counts(replicas, 4, 1, 2, 0, 1)
    restart_all(replicas)
    assert_counts(replicas, 4, 1, 2, 0, 1)
    assert [ask(leader, name) for name in (fifth, fourth)] == ["later", "task"]

    order(b, "adjust", "--clients-per-round=3")
    assert ask(c, fifth) == "task"
    b.push(fourth, w(5))
    leader.push(fifth, w(6))
    assert_everywhere(replicas, 1, w(4))
    assert counts(b.history().round[0]) == (5, 3, 2, 0, 0)
    eventually(
        lambda: sorted(b.status().awaited) == sorted([n for n in drawn(NAMES, 7, 2) if n != third][:3])
    )
    for replica in replicas:
        assert_verified(replica)


def test_an_abandoned_place_is_taken_back_by_the_next_leader(cluster):
    replicas = cluster(ZERO, cohort=True, over_select=1, abandon_after="1s")
    leader, b, c = replicas.by_role()
    assert ask(b, "gone") == "task"
    leader.stop()
    assert c.wait("patient").task.round == 1
    c.push("patient", w(2))
    assert_everywhere([b, c], 1, w(2))
    assert b.history().round[0].abandoned >= 1
    assert b.contributors(1) == ["patient"]


def test_an_upload_that_loses_its_place_at_another_replica_does_not_count(cluster):
    replicas = cluster(ZERO, 2, cohort=True, over_select=1, clients_per_round=2)
    leader, other = replicas.by_role()
    header, *rest = push_messages("slow", w(1000))
    with other.client.upload(header) as upload:
        upload.admission()
        assert ask(leader, "next") == "task"
        order(leader, "adjust", "--clients-per-round=1")  # so that the place is not free to take again
        assert outcome(leader, "slow", w(float("nan"))) == "non_finite"
        assert_counts(replicas, 2, 0, 1, 0, 1)
        assert refusal_of(upload.finish, *rest).reason == "not_selected"
    other.push("next", w(3))
    assert_everywhere(replicas, 1, w(3))


def test_a_client_whose_update_is_discarded_keeps_its_place(cluster):
    replicas = cluster(ZERO, cohort=True, over_select=1, clients_per_round=2, away_limit="100ms")
    a, b, c = replicas.by_role()
    c.push("x", w(1))
    assert ask(b, "y") == "task"
    c.stop()
    await_resend(a, "x", 1)
    assert_counts(replicas, 2, 0, 0, 0, 2)
    assert outcome(b, "z", w(1000)) == "not_selected"
    b.push("x", w(1))
    a.push("y", w(3))
    assert_everywhere([a, b], 1, w(2))
    assert discards(a, 1) == [(c.address, 1, "away")]


def test_a_release_opens_the_round_everywhere_and_outlasts_every_replica(cluster, shared_etcd):
    replicas = cluster(ZERO, hold=True, clients_per_round=3, min_clients=2, rounds=2, set=["lr=1", "k=2"])
    leader, b, c = replicas.by_role()
    assert refusal_of(b.client.push, "x", w(1)).reason == "paused"
    waiting = c.client.start_wait("x")
    assert next(waiting).HasField("heartbeat")
    terms = {"cohort": ["x", "y"], "config": {"lr": 5}, "client_config": {"y": {"k": 9}}}
    release(b, **terms)
    assert list(waiting)[-1].task.config["lr"].integer == 5

    leader.stop()
    assert ask(b, "z") == "later"
    result = run_cli(*replicas.prepare(min_clients=3).arguments())
    assert (result.returncode, "its cohort has 2 names" in result.stderr) == (1, True), result.stderr
    restart_all(replicas)
    for replica in replicas:
        assert {key: value.integer for key, value in replica.wait("y").task.config.items()} == {
            "lr": 5,
            "k": 9,
        }
        assert outcome(replica, "z", w(1000)) == "not_selected"
    leader.push("x", w(1))
    c.push("y", w(3))
    assert_everywhere(replicas, 1, w(2))
    assert [replica.status().state for replica in replicas] == ["held"] * 3
    assert cohort_keys(shared_etcd, replicas) == []


def test_of_rival_releases_one_wins(cluster):
    replicas = cluster(ZERO, hold=True)

    def attempt(number):
        config = pb.Config(values={"by": pb.Setting(integer=number)})
        stub = pb_grpc.AdminStub(replicas[number].client.channel)
        try:
            return patiently(stub.Release, pb.ReleaseRequest(round=1, config=config), timeout=60).repeated
        except grpc.RpcError as error:
            return reason_of(error)

    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(attempt, range(3)))
    winner = answers.index(False)
    assert answers.count("stale_round") == 2
    assert attempt(winner) is True
    assert [replica.wait("x").task.config["by"].integer for replica in replicas] == [winner] * 3


def test_a_release_of_a_mebibyte_reaches_every_replica(cluster):
    a, b = cluster(ZERO, 2, hold=True)
    names = [f"{number:0100}" for number in range(2**20 // 102 - 1)]
    release(a, cohort=names)
    assert ask(b, names[-1]) == "task"
    eventually(lambda: b.status().selected == len(names))
    b.push(names[0], w(1))
    assert_everywhere([a, b], 1, w(1))


def test_one_restart_changes_the_options_for_all_and_raises_the_format(cluster, shared_etcd, roster):
    def format_of_keys():
        """It is the first field of the run's key. A replica that reads only format 1 stops at any other."""
        value = shared_etcd.get(f"{replicas.prefix}live/run")
        assert value[0] == 8
        return value[1]

    a, b = replicas = cluster(ZERO, 2, clients_per_round=2)
    a.push("x", w(1))
    assert format_of_keys() == 1
    b.restart(hold=True, roster=roster, over_select=1)
    eventually(lambda: a.status().selected and b.status().selected)
    assert_counts(replicas, 2, 1, 0, 0, 1)  # a round in progress stays open
    assert format_of_keys() == 2
    a.push(drawn(NAMES, 0, 1)[0], w(3))
    assert_everywhere(replicas, 1, w(2))
    assert release(a, cohort=["p", "q"]).round == 2

    b.restart(hold=None, reset="hold")
    eventually(lambda: a.status().settings.get("hold") != "true")
    assert [ask(a, name) for name in ("p", drawn(NAMES, 0, 2)[0])] == ["task", "later"]
    b.restart(reset=None, rounds=1)
    eventually(lambda: a.wait("p").finished.version == 1)
    b.restart(rounds=3)
    eventually(lambda: ask(a, "q") == "task")
    assert_counts(replicas, 2, 0, 0, 0, 2)


def test_a_new_replica_with_other_names_is_refused_and_changes_nothing(cluster, roster, tmp_path):
    replicas = cluster(ZERO, 1, roster=roster, over_select=1)
    (tmp_path / "other").write_text("\n".join(NAMES[1:]))
    result = run_cli(*replicas.prepare(roster=tmp_path / "other").arguments())
    assert result.returncode == 1
    assert "does not have the cluster's names (it has 11, and the cluster has 12)" in result.stderr

    (tmp_path / "same").write_text("# in another order\n" + "\n".join(reversed(NAMES)))
    replicas.add(roster=tmp_path / "same").push(drawn(NAMES, 0, 1)[0], w(1))
    assert_everywhere(replicas, 1, w(1))


def test_after_a_change_of_names_a_replica_serves_only_once_it_has_them(cluster, roster):
    roster.write_text("x\ny\n")
    a, b = replicas = cluster(ZERO, 2, roster=roster, over_select=1, clients_per_round=2)
    b.pause()  # so that it never sees the new file, as if it had a disk of its own
    roster.write_text("x\ny\nz\n")
    a.restart(clients_per_round=3)
    eventually(lambda: a.status().clients_per_round == 3)
    roster.write_text("x\ny\n")
    b.resume()
    eventually(lambda: "give every replica a copy of the same roster" in b.log)
    with pytest.raises((grpc.RpcError, Refused), match="same roster"):
        b.client.push("x", w(1))

    roster.write_text("z\ny\nx\n")
    for name, value in zip("xyz", (1, 2, 6), strict=True):
        b.push(name, w(value))
    assert_everywhere(replicas, 1, w(3))


@pytest.mark.slow
def test_etcd_keeps_only_so_many_lost_places(cluster, shared_etcd, tmp_path):
    (tmp_path / "many").write_text("\n".join(f"device-{number}" for number in range(70_000)))
    options = {"clients_per_round": 1000, "min_clients": 1, "over_select": 1, "round_timeout": "1ms"}
    replicas = cluster(ZERO, 2, roster=tmp_path / "many", abandon_after="1ms", cluster_lease="10s", **options)
    assert_counts(replicas, 70_000, 0, 0, 70_000, 0)
    assert len(cohort_keys(shared_etcd, replicas)) == 65_536 + 2


def test_an_option_may_rely_on_one_that_only_the_cluster_has(cluster, roster):
    replicas = cluster(ZERO, 1, aggregator="scaffold", population=20)
    other = replicas.add(population=None, cohort=True)
    eventually(lambda: replicas[0].status().settings.get("cohort") == "true")
    replicas[0].restart(roster=roster)
    eventually(lambda: other.status().selected == 2)
    other.restart(seed=7, over_select=3)
    eventually(lambda: replicas[0].status().selected == 3)

    replicas[0].restart(roster=None, reset="roster")
    other.restart()  # its --seed has lost its effect, but is no mistake of this command's
    replicas.settle()


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"seed": 7}, "--seed has no effect without --roster"),
        ({"population": None, "reset": "population"}, "needs --population or --roster"),
    ],
)
@pytest.mark.parametrize("founders", [0, 1])
def test_an_option_that_lacks_another_in_the_cluster_is_refused(cluster, founders, changes, complaint):
    replicas = cluster(ZERO, founders, aggregator="scaffold", cohort=True, population=20)
    result = run_cli(*replicas.prepare(model=None, cohort=None if founders else True, **changes).arguments())
    assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr
    assert [replica.status().settings["population"] for replica in replicas] == ["20"] * founders


def test_a_roster_need_only_fill_the_clusters_rounds(cluster, roster):
    roster.write_text("x\ny\n")
    refused = run_cli(*cluster(ZERO, 0, roster=roster, clients_per_round=3).prepare().arguments())
    assert (refused.returncode, "--roster has only 2 names" in refused.stderr) == (1, True), refused.stderr

    roster.write_text("x\ny\nz\n")
    a, b = replicas = cluster(ZERO, 2, roster=roster, clients_per_round=3)
    roster.write_text("x\ny\n")
    a.restart(clients_per_round=2)
    eventually(lambda: b.status().clients_per_round == 2)
    b.restart()  # with the 3 that it was given before
    a.push("x", w(1))
    b.push("y", w(3))
    assert_everywhere(replicas, 1, w(2))
