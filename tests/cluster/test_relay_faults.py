"""A relay whose parent is away, forgetful, impatient or another daemon altogether."""

import shutil
import signal

import fedagg
import numpy as np
import pytest

from tests.harness import assert_same, eventually, f32, refusal_of, run_cli
from tests.operate.sites import Federation, command
from tests.python.relay import DOWN, UP
from tests.python.relay import Relay as Link

from .relays import MODEL, contributors, outcomes, reaches, relay, send, trouble_of, value_of
from .support import discards

__all__ = ["relay"]


@pytest.mark.threads
def test_a_site_goes_on_while_its_parent_is_down(daemon, relay):
    root = daemon(MODEL, set="lr=0.5")
    site = relay(root, clients_per_round=2)
    send(site, "a", 1)
    root.kill()
    site.kill()
    site.start()
    assert site.client.wait("b").task.config["lr"].number == 0.5
    send(site, "b", 3)
    assert trouble_of(site) in site.cli("status").stdout
    assert "the relay keeps trying" in site.log
    assert (value_of(site, 0), site.get("/readyz").status) == (0, 200)
    root.start()
    assert value_of(site, 1) == 2
    eventually(lambda: not site.client.status().upstream.trouble)


def test_a_sum_that_the_parent_has_lost_is_sent_again(daemon, relay):
    root = daemon(MODEL, clients_per_round=2, durability="round")
    site = relay(root)
    send(site, "a", 1)
    reaches(site, "awaiting_version")
    root.kill()
    root.start()
    send(root, "direct", 3)
    assert value_of(site, 1) == 2
    assert outcomes(site) == [(1, "counted", 1, 0)]


@pytest.mark.threads
def test_a_sum_that_a_cluster_has_discarded_is_sent_again(cluster, relay):
    leader, victim, other = cluster(MODEL, clients_per_round=2, away_limit="200ms").by_role()
    with Link(victim.address) as balancer:
        site = relay(balancer, clients_per_round=2)
        send(site, "a", 1)
        send(site, "b", 4, weight=2)
        reaches(site, "awaiting_version")
        balancer.aim_at(other.address)
        victim.kill()
        leader.push("direct", {"w": f32(7, 7)})
        assert value_of(site, 1) == (1 + 2 * 4 + 7) / 4
        assert outcomes(site) == [(1, "counted", 2, 0)]
        assert [each[:2] for each in discards(other, 1)] == [(victim.address, 1)]
        assert sorted(other.contributors(1)) == ["direct", "site"]
        site.stop()


def test_a_sum_and_a_version_go_on_from_where_the_link_broke(daemon, relay):
    values = np.arange(1 << 21, dtype=np.float32)
    with Link(daemon({"w": np.zeros_like(values)}).address) as link:
        site = relay(link)
        link.cut_after(UP, 1.75 * values.nbytes)
        link.cut_after(DOWN, 0.75 * values.nbytes)
        site.client.push("a", {"w": values}, weight=3)
        assert_same(site.client.pull(1), {"w": values})
        assert not link.has_cues_left
        assert link.bytes[UP] < 3 * values.nbytes  # a sum is twice an update
        assert link.bytes[DOWN] < 2.5 * values.nbytes  # with version 0
        site.stop()


def test_a_site_that_was_long_away_does_not_guess_whether_it_counted(daemon, relay):
    root = daemon(MODEL, clients_per_round=2)
    site = relay(root)
    send(site, "a", 1)
    reaches(site, "awaiting_version")
    site.stop()
    send(root, "x", 3)
    for number in range(1, 7):
        root.client.pull(number)
        for name in "xy":
            send(root, name, number)
    root.client.pull(7)
    site.start()
    assert value_of(site, 7) == 6
    assert outcomes(site)[0] == (1, "unconfirmed", 1, 0)


def test_a_sum_that_the_parent_has_lost_for_good_is_not_recorded_as_counted(daemon, relay):
    root = daemon(MODEL, clients_per_round=2, durability="round")
    site = relay(root)
    send(site, "a", 1)
    reaches(site, "awaiting_version")
    site.stop()
    root.kill()
    root.start(clients_per_round=1)
    send(root, "direct", 3)
    site.start()
    assert value_of(site, 1) == 3
    assert (outcomes(site), contributors(site)) == ([(1, "late", 0, 1)], [])


@pytest.mark.parametrize("is_published", [False, True])
def test_a_sum_counts_once_when_a_restart_folds_it_to_other_bytes(daemon, relay, is_published):
    random = np.random.default_rng(3)
    root = daemon({"w": np.zeros(1000)}, clients_per_round=2)
    site = relay(root, clients_per_round=9, min_clients=9)
    updates = {f"c{index}": random.normal(size=1000) for index in range(8)}
    for name, values in updates.items():
        site.client.push(name, {"w": values}, weight=0.3)
    assert site.cli("adjust", "--min-clients", 8, "--round-timeout", "1ms").returncode == 0
    reaches(site, "awaiting_version")
    site.kill()

    def finish():
        root.client.push("direct", {"w": np.ones(1000)}, weight=0.6)
        return root.client.pull(1)["w"]

    mean = finish() if is_published else None
    site.start(clients_per_round=20, min_clients=20, round_timeout="1h", kernel_backend="reference")
    assert refusal_of(site.client.push, "tardy", {"w": np.ones(1000)}, round=1).reason == "stale_round"
    if not is_published:
        reaches(site, "awaiting_version")
        mean = finish()
    np.testing.assert_allclose(mean, (0.3 * sum(updates.values()) + 0.6) / 3, rtol=0, atol=1e-14)
    site.client.pull(1)
    assert "already_counted" in root.log  # or the bytes were the same, and this test shows nothing
    assert outcomes(site) == [(1, "counted", 8, 0)]
    assert contributors(root) == [(1, "site"), (1, "direct")]


def test_a_late_site_drops_its_round_and_moves_on(daemon, relay):
    root = daemon(MODEL, keep_versions=1)
    site = relay(root, clients_per_round=2)
    send(site, "a", 100)
    send(root, "direct", 1)
    assert site.client.wait("a", after_round=1, pushed_round=1).task.round == 2
    assert refusal_of(site.client.push, "b", MODEL, round=1).reason == "stale_round"

    send(site, "a", 100)
    site.kill()
    for value in 2, 3, 4:
        send(root, "direct", value)
    root.client.pull(4)
    site.start()
    assert value_of(site, 4) == 4
    send(site, "a", 5)
    send(site, "b", 7)
    assert value_of(site, 5) == 6
    site.restart()
    late = [(1, "late", 0, 1), (2, "late", 0, 1), (3, "absent", 0, 0), (4, "absent", 0, 0)]
    assert outcomes(site) == [*late, (5, "counted", 2, 0)]
    assert contributors(site) == [(5, "a"), (5, "b")]
    assert "(late at the parent: 1 dropped)" in site.cli("status").stdout
    site.stop()
    assert run_cli("verify", site.state_dir).returncode == 0


def test_a_crash_while_catching_up_leaves_the_round_as_it_was(daemon, relay):
    root = daemon(MODEL, rounds=0)
    site = relay(root, clients_per_round=2)
    send(site, "a", 100)
    site.process.send_signal(signal.SIGSTOP)
    for value in range(1, 111):
        send(root, "direct", value)
    root.client.pull(110)
    obstacle = site.model_path(110)
    obstacle.mkdir()
    site.process.send_signal(signal.SIGCONT)
    eventually(lambda: "cannot publish version 110" in site.get("/readyz").text)
    site.kill()
    obstacle.rmdir()
    assert "open round      1 updates" in run_cli("verify", site.state_dir).stdout
    site.start()
    assert value_of(site, 110) == 110
    assert outcomes(site) == [(1, "late", 0, 1)] + [(number, "absent", 0, 0) for number in range(11, 111)]


def test_a_rollback_reaches_every_level(daemon, relay):
    root = daemon(MODEL, clients_per_round=2)
    middle = relay(root, "middle")
    site = relay(middle)
    send(site, "a", 2)
    send(root, "direct", 4)
    assert value_of(site, 1) == 3
    send(site, "a", 100)
    reaches(middle, "awaiting_version")
    assert root.cli("rollback", "--to", 0).returncode == 0
    assert value_of(site, 2) == 0
    assert outcomes(site) == outcomes(middle) == [(1, "counted", 1, 0), (2, "discarded", 0, 1)]
    assert site.client.wait("a", after_round=2).task.round == 3


def test_a_site_with_no_place_in_the_cohort_holds_its_clients(daemon, relay):
    root = daemon(MODEL, cohort=True, over_select=1)
    assert root.client.wait("direct").task.round == 1
    site = relay(root, joins=False)
    reaches(site, "awaiting_task")
    assert site.client.status().state == "held"
    assert refusal_of(site.client.push, "a", MODEL).reason == "paused"
    send(root, "direct", 1)
    assert send(site, "a", 2).round == 2
    assert value_of(site, 2) == 2


def test_a_site_that_has_lost_its_place_sends_its_sum_when_it_gets_another(daemon, relay):
    root = daemon(MODEL)
    site = relay(root)
    assert root.cli("block", "site").returncode == 0
    send(site, "a", 2)
    trouble_of(site, "blocked")
    assert root.cli("unblock", "site").returncode == 0
    assert value_of(site, 1) == 2


def test_a_site_follows_a_parent_that_holds_its_rounds(daemon, relay):
    root = daemon(MODEL, hold=True)
    site = relay(root, joins=False)
    with fedagg.Admin(root.address) as admin:
        next(admin.rounds()).release(config={"lr": 0.5})
    assert site.client.wait("a").task.config["lr"].number == 0.5
    send(site, "a", 2)
    assert value_of(site, 1) == 2
    assert site.client.status().state == "held"


@pytest.mark.threads
def test_a_site_finishes_when_its_parents_run_is_stopped_or_gives_way(daemon, relay):
    root = daemon(MODEL)
    awake, asleep = relay(root, "awake", clients_per_round=2), relay(root, "asleep")
    asleep.stop()
    send(root, "direct", 1)
    awake.client.pull(1)
    send(awake, "a", 100)
    assert root.cli("run", "stop").returncode == 0
    reaches(awake, "finished")
    assert awake.client.wait("a").finished.version == 1
    assert root.cli("run", "start", "next").returncode == 0
    asleep.start()
    assert (value_of(asleep, 1), asleep.client.wait("a").finished.version) == (1, 1)


def test_a_start_erases_the_updates_that_a_crash_left_in_a_finished_run(daemon, relay):
    root = daemon(MODEL)
    site = relay(root, clients_per_round=2)
    send(site, "a", 100)
    site.stop()
    crashed = shutil.copytree(site.state_dir, site.folder / "crashed", symlinks=True)
    assert root.cli("run", "stop").returncode == 0
    site.start()
    reaches(site, "finished")
    site.stop()
    # The relay had stored the run's end, but had not yet erased its round.
    shutil.copy(site.state_dir / "run.standing", crashed)
    before = sum(path.stat().st_size for path in (crashed / "journal").iterdir())
    site.start(state_dir=crashed)
    status = site.client.status()
    assert (status.state, status.accepted) == ("finished", 0)
    assert sum(path.stat().st_size for path in (crashed / "journal").iterdir()) < before


def test_a_parent_with_another_run_gets_nothing_and_costs_nothing(daemon, relay):
    root, stranger = daemon(MODEL), daemon(MODEL)
    site = relay(root)
    site.restart(upstream=stranger.address)
    send(site, "a", 2)
    trouble_of(site, f"does not serve run {root.client.status().run_id}")
    assert stranger.client.status().accepted == 0
    site.restart(upstream=root.address)
    assert value_of(site, 1) == 2


def test_a_parent_with_another_past_gets_no_sum_until_they_agree(daemon, relay):
    root = daemon(MODEL)
    backup = shutil.copytree(root.state_dir, root.folder / "backup", symlinks=True)
    site = relay(root)
    send(site, "a", 1)
    site.client.pull(1)
    reaches(site, "collecting")
    root.restart(state_dir=backup)
    trouble_of(site, "behind this relay")
    send(site, "a", 100)
    send(root, "direct", 2)
    trouble_of(site, "not the one that it gave")
    send(root, "direct", 3)
    assert value_of(site, 2) == 3


def test_two_relays_with_one_name_are_told(daemon, relay):
    root = daemon(MODEL, clients_per_round=2)
    first, second = relay(root), relay(root)
    send(first, "a", 1)
    reaches(first, "awaiting_version")
    send(second, "b", 100)
    trouble_of(second, "has this relay's name")
    send(root, "direct", 3)
    assert value_of(second, 1) == 2
    assert outcomes(second) == [(1, "late", 0, 1)]


def test_credentials_give_the_way_and_can_be_revoked_and_replaced(tmp_path, relay):
    with Federation(tmp_path / "root", MODEL) as root:
        site = relay(None, None, upstream_credentials=root.enroll("clinic", "--relay"))
        send(site, "a", 1)
        assert (value_of(site, 1), root.last_counted()) == (1, "clinic")
        reaches(site, "collecting")
        command("revoke", "clinic", "--dir", root.keys)
        trouble_of(site, "revoked")
        send(site, "a", 2)
        (root.folder / "clinic.credentials").unlink()
        root.enroll("clinic", "--relay")
        assert value_of(site, 2) == 2


@pytest.mark.parametrize("moment", ["joining", "sending"])
def test_sigterm_ends_a_call_to_a_parent_that_says_nothing(daemon, relay, moment):
    root = daemon({"w": f32(0, 0)})
    site = relay(root) if moment == "sending" else None
    root.process.send_signal(signal.SIGSTOP)
    try:
        if site:
            send(site, "a", 1)
            reaches(site, "sending")
        else:
            site = relay(root, joins=False)
        site.stop()
        assert "keeps trying" not in site.log  # so it did not wait for the call to time out
    finally:
        root.process.send_signal(signal.SIGCONT)
    site.start()
    if moment == "joining":
        send(site, "a", 1)
    assert value_of(site, 1) == 1
