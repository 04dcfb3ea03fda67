"""A large model is fetched when it is asked for, and goes straight into the user's tensors or to a file.

The limit is lowered, so that a model of a few MB counts as large.
"""

import errno
import warnings

import fedagg
import numpy as np
import pytest

from tests.harness import BF16, assert_same, f32

from .damaging import Damaging
from .relay import DOWN

MB = 1_000_000

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def every_model_is_large(monkeypatch):
    monkeypatch.setattr("fedagg._session._SMALL_MODEL", 0)


def model(seed):
    """Its 4 MB are in two tensors."""
    random = np.random.default_rng(seed)
    return {"a": random.random(MB // 4), "b": random.random(MB // 2, np.float32), "steps": np.array(seed)}


def blank(like):
    return {name: np.zeros_like(array) for name, array in like.items()}


def megabytes(link):
    return round(link.bytes[DOWN] / MB)


# ---- What is downloaded


def test_nothing_is_downloaded_until_it_is_asked_for(serve, connect, relay):
    link = relay(serve(model(0)))
    tasks, net = connect(link, "a").rounds(), blank(model(0))
    assert next(tasks).push(model(1), weight=1).accepted
    task = next(tasks)
    assert (task.version, megabytes(link)) == (1, 0)
    task.load_into(net)
    assert megabytes(link) == 4
    assert_same(net, model(1))


def test_load_into_uses_the_tasks_model_only_while_that_is_intact(serve, connect, relay):
    link = relay(serve(model(0)))
    task = next(connect(link, "a").rounds())
    assert_same(task.model, model(0))
    for expected in 4, 8:
        task.load_into(net := {})
        assert_same(net, model(0))
        assert megabytes(link) == expected
        task.model["b"][-1] += 1


def test_a_loop_that_asks_twice_downloads_twice_only_in_its_first_round(serve, connect, relay):
    link, net, totals = relay(serve(model(0), rounds=3)), blank(model(0)), []
    for task in connect(link, "a").rounds():
        task.load_into(net)
        assert_same(task.model, net)
        totals.append(megabytes(link))
        task.push(model(task.round), weight=1)
    assert totals == [8, 12, 16]


@pytest.mark.parametrize("need", ["names", "evaluation", "feedback"])
def test_a_version_that_is_needed_again_is_downloaded_once(serve, connect, relay, need):
    names = ["a", "b"] if need == "names" else ["a"]
    link, net = relay(serve(model(0), rounds=1, clients_per_round=len(names))), blank(model(0))
    client = connect(link, names=names, compression=fedagg.TopK(1) if need == "feedback" else None)

    def evaluate(task):
        task.load_into(net)
        return 1, {"first": net["a"][0]}

    for task in client.rounds(evaluate if need == "evaluation" else None):
        task.model["b"][:] = -1
        task.load_into(net)
        assert_same(net, model(0))
        task.push({name: 2 * array for name, array in net.items()}, weight=1)
    client.final_model().load_into(net)
    assert_same(net, {name: 2 * array for name, array in model(0).items()})
    assert megabytes(link) == 8


def test_a_push_fetches_the_base_that_its_own_compression_needs(serve, connect):
    client = connect(serve({"w": f32(10, 20)}, rounds=2), "a")
    for task in client.rounds():
        task.load_into(net := {})
        net["w"] += f32(4, 3) if task.round == 1 else f32(1, 0)
        task.push(net, weight=1, compression=fedagg.TopK(0.5))
    assert client.final_model()["w"].tolist() == [14, 23]


@pytest.mark.parametrize(("options", "expected"), [({"freeze": "a"}, [4, 6, 8, 10]), ({}, [4, 8, 12, 14])])
def test_tensors_that_do_not_change_stop_being_downloaded(serve, connect, relay, options, expected):
    link, net, totals = relay(serve(model(0), rounds=4, **options)), blank(model(0)), []
    for task in connect(link, "a").rounds():
        net["a"][:] = -1
        task.load_into(net)
        assert_same(net, model(0) | {"b": model(task.version)["b"]})
        totals.append(megabytes(link))
        task.push({"b": model(task.round)["b"]}, weight=1)
    assert totals == expected


def test_the_final_model_outlives_its_client(serve, connect, tmp_path):
    with connect(serve(model(0), rounds=1), "a", state_dir=tmp_path / "a") as client:
        client.push(model(1), weight=1)
        final = client.final_model()
    final["b"][0] = 7
    final.save(tmp_path / "saved")
    expected = model(1)
    expected["b"][0] = 7
    assert_same(connect(serve(tmp_path / "saved")).pull(), expected)


def test_a_version_stays_in_memory_if_the_disk_is_full(serve, connect, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.posix_fallocate", full)
    assert_same(next(connect(serve(model(0)), names=["a", "b"]).rounds()).model, model(0))
    assert "keeping the model in memory" in caplog.text


# ---- Targets and roles


def test_arrays_of_any_type_and_strides_are_written_in_place(serve, connect):
    wide = np.random.default_rng(0).random((2, 1_100_000), np.float32)
    given = {
        "wide": wide,
        "tall": wide.T.copy(),
        "odd": np.int8([1, 2, 3]),
        "scalar": np.array(1.5),
        "none": f32(),
    }
    net = {
        "wide": np.zeros(wide.shape, BF16),
        "tall": np.zeros(wide.shape, ">f8").T,
        "odd": np.zeros(6, np.int64)[::-2],
        "scalar": np.array(0, np.float16),
        "none": np.zeros(0),
    }
    slots = dict(net)
    next(connect(serve(given), "a").rounds()).load_into(net)
    for name, slot in slots.items():
        assert np.array_equal(slot, given[name].astype(slot.dtype)), name


def test_a_target_that_does_not_fit_is_not_touched(serve, connect):
    net = blank(model(0)) | {"steps": np.zeros(2)}
    with pytest.raises(fedagg.ModelMismatch, match="'steps' has the shape"):
        next(connect(serve(model(0)), "a").rounds()).load_into(net)
    assert not any(array.any() for array in net.values())


def test_tied_and_local_tensors(serve, connect):
    shared, both = f32(1), f32(0)
    given = {"a": shared, "b": shared, "c": f32(2), "d": f32(3), "own": f32(4)}
    net = {"a": f32(0), "b": f32(0), "c": both, "d": both, "own": f32(9)}
    with pytest.warns(UserWarning, match="both get the values of 'd'"):
        next(connect(serve(given, local="own"), "a").rounds()).load_into(net)
    assert [array[0] for array in net.values()] == [1, 1, 3, 3, 9]


def test_scaffold_has_its_control_variates(serve, connect):
    client = connect(serve({"w": f32(0)}, aggregator="scaffold", population=2, rounds=2), "a")
    for task in client.rounds():
        task.load_into(net := {})
        scaffold, gradients = fedagg.Scaffold(task), {"w": f32(4)}
        scaffold.correct(gradients)
        scaffold.push({"w": net["w"] - gradients["w"]}, weight=1)
    assert client.final_model()["w"].tolist() == [-4 - (4 + 4 / 2 - 4)]


def test_a_model_that_is_pushed_unchanged_is_warned_of(serve, connect):
    task = next(connect(serve(model(0)), "a").rounds())
    task.load_into(net := {})
    with pytest.warns(fedagg.UpdateWarning, match="unchanged"):
        task.push(net, weight=1)


# ---- Faults


@pytest.mark.parametrize("names", ["a", "ab"], ids=["straight", "through a file"])
def test_a_damaged_download_is_fetched_again_and_at_last_raises(serve, connect, closing, names):
    link, net = closing.enter_context(Damaging(serve(model(0)).address, to_damage=5)), blank(model(0))
    task = next(connect(link, names=list(names)).rounds())
    with pytest.raises(fedagg.Error, match="does not match its digest") as raised:
        task.load_into(net)
    assert ("partly overwritten" in str(raised.value)) == net["a"].any() == (names == "a")
    task.load_into(net)
    assert link.downloads == 6
    assert_same(net, model(0))


def test_a_load_goes_on_across_a_restart_of_the_daemon(daemon, connect, relay):
    server = daemon(model(0))
    link, net = relay(server), {name: np.zeros(array.shape) for name, array in model(0).items()}
    task = next(connect(link, "a").rounds())
    server.restart()
    link.cut_after(DOWN, 3 * MB, server.restart)
    task.load_into(net)
    assert not link.has_cues_left
    assert all(np.array_equal(net[name], array) for name, array in model(0).items())


def overtake(client, rounds):
    for seed in range(1, rounds + 1):
        client.push(model(seed), weight=1, round=seed)
        client.pull(seed, tensors=["steps"])


@pytest.mark.parametrize("way", ["load_into", "model", "in the middle"])
def test_a_task_whose_version_has_gone_takes_the_newest_and_does_not_count(serve, connect, relay, way):
    server = serve(model(0), keep_versions=1)
    link, quick, net = relay(server), connect(server, "quick"), blank(model(0))
    tasks = connect(link, "slow").rounds()
    task = next(tasks)
    if way == "in the middle":
        link.cut_after(DOWN, 3 * MB, lambda: overtake(quick, 3))
    else:
        overtake(quick, 3)
    with pytest.warns(fedagg.UpdateWarning, match="no longer keeps version 0.*has version 3"):
        (task.model if way == "model" else task).load_into(net)
    assert task.version == 3
    assert_same(net, model(3))
    with pytest.warns(fedagg.UpdateWarning, match="did not count"):
        assert task.push(model(9), weight=1).reason == "stale_round"
    assert next(tasks).push(model(9), weight=1).round == 4


def test_a_lossy_push_whose_base_has_gone_is_late(serve, connect):
    server = serve(model(0), keep_versions=1)
    task = next(connect(server, "slow").rounds())
    overtake(connect(server, "quick"), 3)
    with pytest.warns(fedagg.UpdateWarning, match="did not count"):
        assert task.push(model(9), weight=1, compression="int8").reason == "stale_round"


# ---- The copy under --durability round


def test_each_names_copy_is_sent_again_as_it_was_pushed(daemon, connect, relay):
    """The second round's copies take the first's room, and are written during uploads that break."""
    server = daemon(model(0), rounds=2, clients_per_round=3, durability="round")
    link = relay(server)
    tasks = connect(link, names=["a", "b"]).rounds()
    for round in 1, 2:
        for seed in 10 * round, 10 * round + 2:
            link.cut_after("up", 2 * MB)
            next(tasks).push(update := model(seed), weight=1)
            update["a"][:] = -1
        if round == 2:
            server.kill()
            server.start()
        server.client.push("other", {}, weight=0, round=round)
    assert list(tasks) == []
    assert np.array_equal(server.client.pull(2)["a"], (model(20)["a"] + model(22)["a"]) / 2)


def test_an_update_counts_although_its_copy_cannot_be_written(serve, connect, monkeypatch):
    monkeypatch.setattr("fedagg._scratch.create", lambda: open("/dev/full", "r+b"))  # noqa: SIM115
    client = connect(serve(model(0), rounds=2, durability="round"), "a")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert all(task.push(model(task.round), weight=1).accepted for task in client.rounds())
    assert ["cannot be sent again" in str(each.message) for each in caught] == [True, True]
    assert_same(client.pull(2), model(2))
