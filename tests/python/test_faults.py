"""Broken links, and restarts at either end."""

import concurrent.futures
import contextlib
import ctypes
import signal
import sqlite3

import fedagg
import numpy as np
import pytest

from tests.examples.scripted import Scripted
from tests.harness import assert_same, eventually, f32

from .relay import DOWN, UP

MB = 1_000_000


def large(seed):
    random = np.random.default_rng(seed)
    return {"a": random.random(MB // 2), "b": random.random(MB, np.float32), "c": f32(seed)}


def test_a_lost_receipt_counts_once(daemon, connect, relay):
    link = relay(daemon({"w": f32(0)}))
    client = connect(link, "site-a")
    link.cut_at(DOWN, b"site-a")  # only the receipt has the name
    receipt = client.push({"w": f32(1)}, weight=1)
    assert (receipt.accepted, receipt.repeated, receipt.round) == (True, True, 1)
    assert client.pull(1)["w"].tolist() == [1]
    assert (client.status().open_round, client.status().accepted) == (2, 0)


@pytest.mark.parametrize("kept", [False, True])
def test_a_broken_push_goes_on_from_its_offset(daemon, connect, relay, tmp_path, kept):
    server = daemon(large(0))
    link = relay(server)
    for limit in 3 * MB, 6 * MB:
        link.cut_after(UP, limit)
    assert connect(link, "a", state_dir=tmp_path / "a" if kept else None).push(large(1), weight=1).accepted
    assert not link.has_cues_left
    assert link.bytes[UP] < 11 * MB  # starting again would make it 14
    assert_same(server.client.pull(1), large(1))


def test_a_broken_pull_goes_on_from_its_offset_in_the_same_version(daemon, connect, relay):
    server = daemon(large(0))
    link = relay(server)

    def publish_another():
        server.client.push("b", large(1))
        server.client.pull(1)

    link.cut_after(DOWN, 5 * MB, publish_another)
    model = connect(link).pull()
    assert (model.version, link.connections) == (0, 2)
    assert link.bytes[DOWN] < 11 * MB
    assert_same(model, large(0))


def test_a_broken_pull_of_changes_starts_again_if_more_has_changed(daemon, connect, relay):
    server = daemon(large(0))
    link = relay(server)
    client = connect(link)
    old = client.pull()
    server.client.push("b", {"b": large(1)["b"]})

    def change_another():
        server.client.push("b", {"a": large(2)["a"]})
        server.client.pull(2)

    link.cut_after(DOWN, 3 * MB, change_another)
    assert_same(client.pull(1, since=old), large(0) | {"b": large(1)["b"]})
    assert not link.has_cues_left


def test_long_training_needs_no_care(daemon, connect, relay):
    """The daemon gives up on a connection that ignores its pings for 0.8 s."""
    link = relay(daemon({"w": f32(0)}, rounds=2, idle_timeout="100ms"))
    client = connect(link, "a")
    for task in client.rounds():
        if task.round == 1:
            link.cut()
        else:
            link.swallow()
            ctypes.PyDLL(None).usleep(2_100_000)  # holds the GIL
        assert task.push({"w": task.model["w"] + 1}, weight=1).accepted
    assert client.final_model()["w"].tolist() == [2]


def test_a_full_daemon_is_waited_for(daemon, connect):
    model = {"w": np.zeros(200_000, np.float32)}
    server = daemon(model, memory_budget="1MiB", disk_budget="1MiB", clients_per_round=4)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        clients = [connect(server, str(i)) for i in range(4)]
        receipts = pool.map(lambda client: client.push(model, weight=1, round=1), clients)
        assert sorted(receipt.position for receipt in receipts) == [1, 2, 3, 4]


@pytest.mark.parametrize("durability", ["update", "round"])
@pytest.mark.parametrize("names", [["1"], ["1", "2", "3"]], ids=len)
def test_clients_go_on_alone_after_the_daemon_is_killed(daemon, connect, durability, names):
    server = daemon({"w": f32(0)}, rounds=2, clients_per_round=len(names) + 1, durability=durability)
    client, trained = connect(server, names=names), []

    def take_part():
        for task in client.rounds():
            update = {"w": task.model["w"] + 4 * int(task.name)}
            task.push(update, weight=1)
            update["w"][:] = -1000  # what is sent again must be what was pushed
            trained.append((task.round, task.name))

    with concurrent.futures.ThreadPoolExecutor() as pool, client:
        running = pool.submit(take_part)
        eventually(lambda: len(trained) == len(names) or running.done())
        server.kill()
        server.start()
        for round in 1, 2:
            server.client.pull(round - 1)
            server.client.push("other", {}, weight=0, round=round)
        running.result(60)
    assert sorted(trained) == [(round, name) for round in (1, 2) for name in names]
    assert server.client.pull(2)["w"].tolist() == [8 * np.mean(list(map(int, names)))]


def test_a_copy_written_during_the_upload_is_kept_only_if_it_counted(daemon, connect):
    server = daemon({"w": f32(0)}, rounds=2, clients_per_round=2, durability="round")
    tasks = connect(server, "a").rounds()
    next(tasks).push({"w": f32(1)}, weight=1)  # its receipt shows that copies are needed
    server.client.push("b", {"w": f32(1)})
    task, update = next(tasks), {"w": f32(2)}
    with pytest.raises(fedagg.Refused, match="NaN"):
        task.push({"w": f32(np.nan)}, weight=1)
    task.push(update, weight=1)
    update["w"][:] = -1000
    server.kill()
    server.start()
    server.client.push("b", {"w": f32(4)})
    assert list(tasks) == []
    assert server.client.pull(2)["w"].tolist() == [3]


def test_another_run_at_the_same_address_is_an_error(daemon, connect, tmp_path):
    server = daemon({"w": f32(0)})
    client = connect(server, "a", state_dir=tmp_path / "a")
    task = next(client.rounds())
    server.restart(state_dir=tmp_path / "another run")
    with pytest.raises(fedagg.WrongRun, match="make a new Client"):
        task.push({"w": f32(1)}, weight=1)
    with pytest.raises(fedagg.WrongRun):
        client.pull()
    client.close()
    with pytest.raises(fedagg.WrongRun, match="state_dir"):
        next(connect(server, "a", state_dir=tmp_path / "a").rounds())
    assert connect(server).status().version == 0


def test_nothing_is_sent_to_a_daemon_that_gives_no_roles(connect, closing):
    old = closing.enter_context(Scripted())  # its status has no settings, as in the first release
    client, net = connect(old, "a"), {"w": f32(0)}
    for attempt in (
        lambda: client.init(net),
        lambda: client.push(net, weight=1),
        lambda: next(client.rounds()),
    ):
        with pytest.raises(fedagg.Error, match=r"older than this package.*upgrade the daemon"):
            attempt()
    assert old.calls == 0


def test_a_daemon_that_stays_away_is_given_up_on(daemon, connect):
    server = daemon({"w": f32(0)})
    server.stop()
    with pytest.raises(fedagg.Unavailable, match=f"gave up on {server.address} after 0.2 s.*--listen"):
        connect(server, patience=0.2).status()


ONE_ROUND = """
    import sys, fedagg, numpy as np
    client = fedagg.Client(sys.argv[1], "site-a", state_dir=sys.argv[2], compression=fedagg.TopK(0.5))
    task = next(client.rounds())
    task.push({"w": np.float32([4, 3]), "own": np.float32([7])}, weight=1, metrics={"marker": 1})
    print("counted")
    sys.stdin.read()
"""


@pytest.mark.parametrize("moment", ["before sending", "before the receipt", "after the receipt"])
def test_a_killed_client_counts_once_and_keeps_its_state(daemon, connect, relay, python, tmp_path, moment):
    server = daemon({"w": f32(0, 0), "own": f32(0)}, local="own", rounds=2)
    link = relay(server)
    if moment != "after the receipt":
        cue = (UP, b"marker") if moment == "before sending" else (DOWN, b"\x1a\x06site-a")  # Receipt.client
        link.cut_at(*cue, lambda: child.kill())
    child = python(ONE_ROUND, link.address, tmp_path / "a", stdin=-1)
    assert child.stdout.readline() == ("counted\n" if moment == "after the receipt" else "")
    child.kill()
    assert child.wait() == -signal.SIGKILL

    client = connect(server, "site-a", state_dir=tmp_path / "a", compression=fedagg.TopK(0.5))
    task, net = next(client.rounds()), {"w": f32(0, 0), "own": f32(0)}
    task.load_into(net)
    assert (task.round, net["w"].tolist(), net["own"].tolist()) == (2, [4, 0], [7])
    task.push(net, weight=1)
    assert client.final_model()["w"].tolist() == [4, 3]


def test_an_update_outlives_a_restart_of_both_ends(daemon, connect, tmp_path):
    server = daemon({"w": f32(0)}, rounds=1, clients_per_round=2, durability="round")
    with connect(server, "a", state_dir=tmp_path / "a") as client:
        next(client.rounds()).push({"w": f32(2)}, weight=1)
    server.kill()
    server.start()
    server.client.push("b", {"w": f32(4)})
    assert list(connect(server, "a", state_dir=tmp_path / "a").rounds()) == []
    assert server.client.pull(1)["w"].tolist() == [3]


def test_a_state_directory_that_cannot_be_used_says_why(tmp_path):
    def start():
        return fedagg.Client("127.0.0.1:0", "a", state_dir=tmp_path)

    start().close()
    with start(), pytest.raises(fedagg.StateError, match="is in use"):
        start()
    with contextlib.closing(sqlite3.connect(tmp_path / "client.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(fedagg.StateError, match="has format 99"):
        start()
    (tmp_path / "client.sqlite").write_text("something else" * 100)
    with pytest.raises(fedagg.StateError, match="not a database"):
        start()
