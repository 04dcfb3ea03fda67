"""What a site keeps between rounds: it follows the updates that count, is private, and is erased in time."""

import shutil
import stat
from pathlib import Path

import fedagg
import numpy as np
import pytest

from tests.cluster.relays import reaches
from tests.harness import f32

HALF = fedagg.TopK(0.5)
SECRET = np.full(100_000, 1.2345, np.float32)


def step(task, *delta):
    return task.push({"w": f32(*delta)}, weight=1, delta=True)


def abstain(server, *names, round):
    for name in names:
        server.client.push(name, {}, weight=0, round=round)


def lose_open_round(server):
    server.kill()
    server.start()


def holds_secret(folder):
    return any(SECRET[:8].tobytes() in file.read_bytes() for file in folder.rglob("*") if file.is_file())


# ---- Residuals and control variates


@pytest.mark.parametrize("rounds_away", [1, 6], ids=["back at once", "forgotten by the daemon"])
@pytest.mark.parametrize("is_lost", [False, True])
def test_a_control_variate_changes_only_if_its_update_counted(daemon, connect, rounds_away, is_lost):
    server = daemon(
        {"w": f32(0)}, aggregator="scaffold", durability="round", clients_per_round=2, population=3
    )
    loops = {name: connect(server, name).rounds() for name in "abc"}

    def train(name, gradient):
        """Gives c - c_i."""
        task = next(loops[name])
        scaffold, corrected = fedagg.Scaffold(task), {"w": f32(gradient)}
        scaffold.correct(corrected)
        scaffold.push({"w": task.model["w"] - corrected["w"]}, weight=1)
        return corrected["w"][0] - gradient

    train("a", 30)
    if is_lost:
        lose_open_round(server)
        train("c", 6)
    train("b", 3)
    for round in range(2, rounds_away + 1):
        abstain(server, "x", "y", round=round)
    server.client.pull(rounds_away)
    assert train("a", 0) == pytest.approx((6 + 3) / 3 - 0 if is_lost else (30 + 3) / 3 - 30)


@pytest.mark.parametrize("delta", [False, True])
@pytest.mark.parametrize("counted", ["a", "ab"], ids=["in the open round", "in a published round"])
def test_a_name_that_has_lost_its_control_variate_is_not_counted_twice(daemon, connect, counted, delta):
    server = daemon({"w": f32(0)}, aggregator="scaffold", clients_per_round=2, rounds=4)
    gradients, corrections = {"a": 30, "b": 4}, {}

    def train(task):
        scaffold, corrected = fedagg.Scaffold(task), {"w": f32(gradients[task.name])}
        scaffold.correct(corrected)
        corrections[task.name] = corrected["w"][0] - gradients[task.name]
        scaffold.push({"w": f32(task.round)}, weight=1, delta=delta)

    abstain(server, "a", "b", round=1)
    for name in counted:
        train(next(connect(server, name).rounds()))
    with pytest.warns(UserWarning, match="its control variate is gone") as caught:
        list(map(train, connect(server, names=["b", "a"]).rounds()))
    assert len(caught) == len(counted)
    assert corrections == {"a": (30 + 4) / 2 - 30, "b": (30 + 4) / 2 - 4}


@pytest.mark.parametrize("fate", ["lost", "rolled back"])
def test_an_update_that_is_dropped_after_its_receipt_leaves_the_residual_as_it_was(daemon, connect, fate):
    server = daemon({"w": f32(0, 0)}, clients_per_round=2, durability="round" if fate == "lost" else "update")
    tasks = connect(server, "a", compression=HALF).rounds()
    step(next(tasks), 4, 3)
    abstain(server, "b", round=1)
    assert step(next(tasks), 50, 60).accepted
    if fate == "lost":
        lose_open_round(server)
        abstain(server, "b", "c", round=2)
    else:
        assert server.cli("rollback", "--to", 1).returncode == 0
    step(next(tasks), 0, 0)
    abstain(server, "b", round=3)
    assert server.client.pull(3)["w"].tolist() == [4, 3]


def test_a_residual_does_not_bring_back_what_a_rollback_has_undone(daemon, connect):
    server = daemon({"w": f32(0, 0)})
    tasks = connect(server, "a", compression=HALF).rounds()
    step(next(tasks), 50, 60)
    server.client.pull(1)
    assert server.cli("rollback", "--to", 0).returncode == 0
    for delta in (2, 1), (0.5, 0):
        step(next(tasks), *delta)
    assert server.client.pull(4)["w"].tolist() == [2, 1]


def test_a_relay_that_was_late_leaves_its_clients_residuals_as_they_were(daemon, connect):
    root = daemon({"w": f32(0, 0)})
    site = daemon(None, rounds=None, upstream=root.address, upstream_name="site", clients_per_round=2)
    reaches(site, "collecting")
    tasks = connect(site, "a", compression=HALF).rounds()
    assert step(next(tasks), 50, 60).durable
    abstain(root, "other", round=1)
    step(next(tasks), 2, 1)
    abstain(site, "b", round=2)
    assert root.client.pull(2)["w"].tolist() == [2, 0]


# ---- Privacy


def test_an_update_is_erased_with_its_durable_receipt(daemon, connect, tmp_path):
    client = connect(daemon({"w": 0 * SECRET}, clients_per_round=2), "a", state_dir=tmp_path / "a")
    assert client.push({"w": SECRET}, weight=1).durable
    assert not holds_secret(tmp_path / "a")


@pytest.mark.parametrize("ending", ["published", "finished", "stopped", "replaced"])
def test_an_update_is_erased_once_it_cannot_be_asked_for(daemon, connect, tmp_path, ending):
    rounds = 1 if ending == "finished" else 2
    server = daemon({"w": 0 * SECRET}, rounds=rounds, clients_per_round=2, durability="round")
    client = connect(server, "a", state_dir=tmp_path / "a")
    tasks = next(client.runs()).rounds()
    next(tasks).push({"w": SECRET}, weight=1)
    assert holds_secret(tmp_path / "a")
    if ending in ("published", "finished"):
        abstain(server, "b", round=1)
    else:
        assert server.cli("run", "stop").returncode == 0
    if ending == "replaced":  # while the site was down
        client.close()
        assert server.cli("run", "start", "next").returncode == 0
        next(connect(server, "a", state_dir=tmp_path / "a").runs())
    else:
        next(tasks, None)
    assert not holds_secret(tmp_path / "a")


def test_a_site_that_only_pushes_and_pulls_erases_its_updates_too(daemon, connect, tmp_path):
    client = connect(daemon({"w": 0 * SECRET}, durability="round"), "a", state_dir=tmp_path / "a")
    client.push({"w": SECRET}, weight=1)
    client.pull(1)
    assert not holds_secret(tmp_path / "a")


def test_residuals_are_erased_when_the_next_run_begins(daemon, connect, tmp_path):
    server = daemon({"w": 0 * SECRET}, rounds=1)
    runs = connect(server, "a", state_dir=tmp_path / "a", compression=fedagg.TopK(0.01)).runs()
    for task in next(runs).rounds():
        task.push({"w": SECRET}, weight=1)
    assert holds_secret(tmp_path / "a")  # for an extension
    assert server.cli("run", "start", "next").returncode == 0
    next(runs)
    assert not holds_secret(tmp_path / "a")


def test_the_database_is_for_its_owner_alone(daemon, connect, tmp_path):
    folder = tmp_path / "a"
    folder.mkdir(mode=0o755)
    client = connect(daemon({"w": f32(0)}), "a", state_dir=folder)
    next(next(client.runs()).rounds()).push({"w": f32(1)}, weight=1)
    modes = {(path.name, stat.S_IMODE(path.stat().st_mode)) for path in folder.rglob("*")}
    assert {("client.sqlite", 0o600), ("runs", 0o700)} <= modes
    assert not any(mode & 0o077 for _, mode in modes)


def test_a_database_of_format_1_is_made_private_and_its_run_finishes(daemon, connect, tmp_path):
    """The site pushed SECRET in round 1, and half of the deltas (4, 3) and (1, 0) in rounds 2 and 3. The
    daemon was then stopped, and lost the last of these."""
    shutil.unpack_archive(Path(__file__).with_name("client-format-1.tar.xz"), tmp_path)
    database = tmp_path / "a/client.sqlite"
    database.chmod(0o644)
    assert holds_secret(tmp_path / "a")
    server = daemon(None, state_dir=tmp_path / "state", rounds=4, clients_per_round=2, durability="round")
    client = connect(server, "a", state_dir=tmp_path / "a", compression=HALF)
    assert not holds_secret(tmp_path / "a")
    assert stat.S_IMODE(database.stat().st_mode) == 0o600

    abstain(server, "b", round=3)
    for task in client.rounds():
        assert (task.round, task.model["w"].tolist()) == (4, [4, 3])
        step(task, 0, 0.5)
        abstain(server, "b", round=4)
    assert client.final_model()["w"].tolist() == [5, 3]
