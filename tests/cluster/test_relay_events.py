"""A relay under each thing that its parent's admin can do, in rounds where its site sends nothing too."""

import fedagg
import pytest

from tests.harness import eventually, f32, run_cli
from tests.harness.cluster import patiently
from tests.operate.test_control import order

from .relays import MODEL, contributors, outcomes, reaches, relay, send, value_of
from .support import assert_verified, train_until

__all__ = ["relay"]


def test_a_round_with_no_update_at_the_site_is_recorded_as_absent(daemon, relay):
    root = daemon(MODEL)
    site = relay(root)
    send(site, "a", 1)
    assert value_of(site, 1) == 1
    for version in 2, 3:
        reaches(site, "collecting")
        send(root, "direct", version)
        assert value_of(site, version) == version
    send(site, "a", 4)
    assert value_of(site, 4) == 4
    site.restart()
    absent = [(2, "absent", 0, 0), (3, "absent", 0, 0)]
    assert outcomes(site) == [(1, "counted", 1, 0), *absent, (4, "counted", 1, 0)]
    assert contributors(site) == [(1, "a"), (4, "a")]
    site.stop()
    assert run_cli("verify", site.state_dir).returncode == 0


@pytest.fixture(params=["daemon", "cluster", "relay"])
def tree(request, daemon, relay):
    """Gives `tree(**options)`: the root, and a site whose parent is the root or a relay below it."""

    def start(**options):
        if request.param == "cluster":
            root = request.getfixturevalue("cluster")(MODEL, 2, **options)[1]
        else:
            root = daemon(MODEL, **options)
        return root, relay(relay(root, "middle") if request.param == "relay" else root)

    return start


def opens(site, name, number):
    eventually(lambda: patiently(site.client.wait, name, no_wait=True).task.round == number)


def play(site, number):
    """The site's only client sends the round's number, which becomes that version."""
    opens(site, "a", number)
    patiently(send, site, "a", number)
    assert patiently(value_of, site, number) == number


def finishes(site, version):
    eventually(lambda: patiently(site.client.wait, "a", no_wait=True).finished.version == version)


def both(value):
    return {"w": f32(value, value)}


def test_a_site_follows_each_order_whether_or_not_it_has_an_update(tree):
    root, site = tree(rounds=4)
    play(site, 1)
    order(root, "rollback", "--to=0")
    assert value_of(site, 2) == 0

    reaches(site, "collecting")
    order(root, "pause")
    send(site, "a", 3)
    order(root, "resume")
    assert value_of(site, 3) == 3

    order(root, "adjust", "--clients-per-round=2")
    send(root, "direct", 4)
    order(root, "close")
    finishes(site, 4)
    order(root, "rollback", "--to=1")
    finishes(site, 5)
    assert value_of(site, 5) == 1

    order(root, "adjust", "--clients-per-round=1")
    order(root, "extend", "--by=1")
    play(site, 6)
    finishes(site, 6)
    site.restart()
    assert [row[1] for row in outcomes(site)] == [
        "counted",
        "absent",
        "counted",
        "absent",
        "absent",
        "counted",
    ]
    assert_verified(site)


def test_a_stock_loop_at_a_site_goes_on_when_the_finished_run_is_extended(tree):
    root, site = tree(rounds=1)
    with fedagg.Client(site.address, "a") as client:
        loop = train_until(client, version=3, model=both)
        reaches(site, "finished")
        order(root, "extend", "--by=2")
        eventually(lambda: not loop.is_alive())
    assert patiently(value_of, site, 3) == 3


def test_a_task_that_changes_in_an_open_round_reaches_the_site(tree):
    root, site = tree(rounds=2, set="lr=1")
    order(root, "adjust", "--set=lr=0.5")
    order(root, "extend", "--rounds=7")

    def terms():
        task = site.client.wait("a").task
        return task.round, task.rounds, task.config["lr"].number

    eventually(lambda: terms() == (1, 7, 0.5), timeout=20)


@pytest.mark.parametrize("site_round", ["half full", "sealed"])
def test_a_site_goes_on_when_an_early_stop_in_its_round_is_undone(daemon, relay, site_round):
    root = daemon(MODEL, keep_best="score:max", stop_after_stalled=1)
    site = relay(root, clients_per_round=2)
    assert root.client.wait("judge", evaluates=True, after_round=9).evaluate.base_version == 0
    root.client.report("judge", 0, score=1)
    send(root, "direct", 1)
    opens(site, "b", 2)
    order(root, "pause")
    with fedagg.Client(site.address, "a") as client:
        loop = train_until(client, version=2, model=both)
        eventually(lambda: site.client.status().accepted == 1)
        if site_round == "sealed":
            send(site, "b", 100)
            reaches(site, "sending")
        root.client.report("judge", 1, score=0)
        finishes(site, 1)
        order(root, "extend", "--by=1")
        order(root, "resume")
        opens(site, "b", 2)
        send(site, "b", 4)
        eventually(lambda: not loop.is_alive())
    assert patiently(value_of, site, 2) == 3
    assert outcomes(site) == [(1, "absent", 0, 0), (2, "counted", 2, 0)]
    assert_verified(site)


@pytest.mark.parametrize("rounds", [1, 3])
def test_a_site_follows_a_parent_that_restarts_with_another_length(daemon, relay, rounds):
    root = daemon(MODEL, rounds=2)
    site = relay(root)
    play(site, 1)
    root.restart(rounds=rounds)
    for number in range(2, rounds + 1):
        play(site, number)
    finishes(site, rounds)
    root.restart(rounds=rounds + 1)
    play(site, rounds + 1)
    assert_verified(site)


@pytest.mark.parametrize("state", ["paused", "cohort", "evaluating", "restarted", "weightless"])
def test_an_empty_round_is_passed_over_whatever_the_site_is_doing(daemon, relay, state):
    root = daemon(MODEL)
    site = relay(root, cohort=state == "cohort", keep_best="score:max", keep_versions=1, clients_per_round=2)
    if state == "paused":
        order(site, "pause")
    elif state == "restarted":
        site.kill()
        site.restart()
    elif state == "weightless":
        send(site, "a", 9, weight=0)
    else:
        site.client.wait("a", evaluates=state == "evaluating")
    for version in 1, 2:
        send(root, "direct", version)
        assert value_of(site, version) == version
    order(site, "resume")
    send(site, "a", 2)
    send(site, "b", 4)
    assert value_of(site, 3) == 3
    assert_verified(site)


@pytest.mark.parametrize(
    "options",
    [
        {"freeze": "ice", "local": "own", "statistics": "w", "accumulate": "f32", "set": "lr=1"},
        {"reproducible": True, "optimizer": "momentum"},
    ],
)
def test_the_parents_options_do_not_hinder_a_sites_own_orders_or_its_restart(daemon, relay, options):
    root = daemon(MODEL | {"ice": f32(1), "own": f32(2)}, **options)
    site = relay(root)
    order(site, "adjust", "--clients-per-round=3")
    send(site, "a", 2)
    site.restart(clients_per_round=None)
    assert site.client.status().clients_per_round == 3
    send(site, "b", 4)
    order(site, "close")
    assert value_of(site, 1) == 3
