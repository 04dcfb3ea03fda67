"""The loop of rounds."""

import concurrent.futures
import csv
import io
import json

import fedagg
import numpy as np
import pytest

from tests.harness import assert_same, f32

from .relay import DOWN, UP


def test_two_sites_train_to_the_end(serve, connect):
    server = serve(
        {"w": f32(0)}, rounds=3, clients_per_round=2, config={"lr": 0.5, "n": 2, "on": True, "s": "x"}
    )

    def take_part(name, step, weight):
        client, seen = connect(server, name), []
        for task in client.rounds():
            seen.append((task.round, task.version, task.rounds, task.name, task.model["w"].item()))
            assert repr(task.config) == "{'lr': 0.5, 'n': 2, 'on': True, 's': 'x'}"
            assert task.push({"w": task.model["w"] + step}, weight=weight).accepted
        return seen, client.final_model()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        watched = pool.submit(connect(server).final_model)
        (seen, final), _ = pool.map(take_part, "ab", [1, 5], [1, 3])
    assert seen == [(1, 0, 3, "a", 0), (2, 1, 3, "a", 4), (3, 2, 3, "a", 8)]
    assert (final.version, final["w"].tolist()) == (3, [12])
    assert_same(watched.result(), final)


@pytest.mark.parametrize("pushes", [True, False])
def test_a_round_that_was_completed_or_skipped_does_not_come_again(serve, connect, pushes):
    server = serve({"w": f32(0)}, clients_per_round=2)
    client = connect(server, "a")
    tasks = client.rounds()
    task = next(tasks)
    if pushes:
        task.push({"w": f32(1)}, weight=1)
        tasks = connect(server, "a").rounds()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        following = pool.submit(next, tasks)
        assert not concurrent.futures.wait([following], timeout=0.2).done
        for name in "b" if pushes else "bc":
            connect(server, name).push({"w": f32(1)}, weight=1)
        assert following.result().round == 2


def test_a_late_update_warns_and_the_loop_goes_on(serve, connect):
    server = serve({"w": f32(0)}, rounds=2)
    receipts = []
    for task in connect(server, "slow").rounds():
        connect(server, "quick").push({"w": f32(task.round)}, weight=1)
        with pytest.warns(fedagg.UpdateWarning, match="'slow' did not count"):
            receipts.append(task.push({"w": f32(9)}, weight=1))
    assert [(each.accepted, each.reason, each.round) for each in receipts] == [
        (False, "stale_round", 1),
        (False, "run_finished", 2),
    ]


def test_a_plain_push_for_a_closed_round_raises(serve, connect):
    server = serve({"w": f32(0)})
    client = connect(server, "a")
    old = client.pull()
    connect(server, "b").push({"w": f32(1)}, weight=1)
    for push in lambda: client.push({"w": f32(1)}, weight=1, round=1), lambda: client.push(old, weight=1):
        with pytest.raises(fedagg.Refused) as refused:
            push()
        assert (refused.value.reason, refused.value.open_round) == ("stale_round", 2)


@pytest.mark.parametrize(
    ("update", "reason", "words"),
    [
        ({"net.fc.weight": np.ones((2, 3))}, "unknown_tensor", "prefix"),
        ({"fc.weight": np.ones((3, 2))}, "shape_mismatch", r"expected shape \[2, ?3\], got \[3, ?2\]"),
        ({"fc.weight": np.ones(3)}, "shape_mismatch", r"got \[3\]"),
        ({"fc.weight": np.full((2, 3), np.nan)}, "non_finite", "fc.weight"),
    ],
)
@pytest.mark.parametrize("compression", [None, "int8", fedagg.TopK(0.2)], ids=str)
def test_a_bad_update_is_refused_by_name_and_can_be_mended(
    serve, connect, update, reason, words, compression
):
    task = next(connect(serve({"fc.weight": np.zeros((2, 3))}), "a", compression=compression).rounds())
    with pytest.raises(fedagg.Refused, match=words) as refused:
        task.push(update, weight=1)
    assert (refused.value.reason, refused.value.tensor) == (reason, *update)
    assert task.push({"fc.weight": np.ones((2, 3))}, weight=1).accepted


def test_adapters_travel_alone(serve, connect, relay):
    base = np.random.default_rng(2).random(100_000)
    link = relay(serve({"base": base, "a": f32(0), "b": f32(0)}, clients_per_round=2))
    tasks = connect(link, names=["x", "y"]).rounds()
    first = next(tasks)
    first.model["base"][:] = 0  # which is the caller's own copy
    first.push({"a": f32(2), "b": f32(6)}, weight=1)
    next(tasks).push({"a": f32(4)}, weight=1)
    assert_same(next(tasks).model, {"base": base, "a": f32(3), "b": f32(6)})
    assert base.nbytes < link.bytes[DOWN] < 1.1 * base.nbytes


def test_a_pull_since_a_model_is_right_even_if_that_was_changed(serve, connect, relay):
    base = np.ones(100_000)
    link = relay(serve({"base": base, "w": f32(0)}))
    client = connect(link, "a")
    old = client.pull()
    client.push({"w": f32(1)}, weight=1)
    new = client.pull(1, since=old)
    assert link.bytes[DOWN] < 1.1 * base.nbytes
    old["base"][-1] = 5
    for model in new, client.pull(1, since=old), client.pull(1, since=client.pull(0, tensors=["w"])):
        assert_same(model, {"base": base, "w": f32(1)})


def test_frozen_tensors_and_masks_stay_at_home(serve, connect, relay):
    model = {"mask": f32(0, -np.inf), "encoder.w": np.ones(100_000), "w": f32(0)}
    link = relay(serve(model, freeze=["encoder.*"]))
    client = connect(link, "a")
    task = next(client.rounds())
    assert task.model.frozen == {"mask", "encoder.w"}
    assert task.push(model | {"w": f32(1)}, weight=1).payload_bytes == 4
    assert link.bytes[UP] < 10_000
    client.push(model | {"w": f32(2)}, weight=1)  # unchanged, they may be sent
    client.push(model | {"w": f32(3)}, weight=1, compression="f16")
    assert_same(client.pull(3), model | {"w": f32(3)})


def test_local_tensors_are_neither_sent_nor_overwritten(serve, connect):
    net = {"bn.scale": f32(7), "w": f32(7)}
    for task in connect(serve({"bn.scale": f32(1), "w": f32(0)}, local=["bn.*"], rounds=2), "a").rounds():
        task.load_into(net)
        assert (task.model.local, net["w"], net["bn.scale"]) == ({"bn.scale"}, task.version, 7 + task.version)
        net["w"] += 1
        net["bn.scale"] += 1
        assert task.push(net, weight=1).payload_bytes == 4


def test_names_that_share_a_module_each_have_their_own_local_tensors(serve, connect):
    net = {"bn": f32(1), "w": f32(0)}
    seen = []
    for task in connect(serve(net, local=["bn"], rounds=2, clients_per_round=2), names=["2", "3"]).rounds():
        task.load_into(net)
        seen.append((task.round, task.name, net["bn"].item()))
        net["bn"] *= int(task.name)
        task.push(net, weight=1)
    assert sorted(seen) == [(1, "2", 1), (1, "3", 1), (2, "2", 2), (2, "3", 3)]


def test_many_names_share_a_connection_and_each_download(serve, connect, relay):
    names, size = [str(i) for i in range(60)], 100_000
    link = relay(serve({"w": np.zeros(size)}, rounds=2, clients_per_round=len(names), durability="round"))
    client = connect(link, names=names)
    seen = []
    for task in client.rounds():
        seen.append((task.round, task.name))
        task.push({"w": fedagg.Sparse([0], [float(task.name)], [size])}, weight=1)
    assert sorted(seen) == sorted((round, name) for round in (1, 2) for name in names)
    assert link.bytes[DOWN] < 2.5 * 8 * size
    assert link.connections <= 3  # a stall of the machine may cost a new one
    assert client.final_model()["w"][0] == 59


def test_the_first_client_supplies_the_model_and_later_ones_are_checked(serve, connect):
    server = serve()
    assert connect(server).status().state == "empty"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        early = pool.submit(next, connect(server, "early").rounds())
        assert connect(server, "a").init({"w": f32(1, 2)}, {"made by": "a"})
        assert_same(early.result().model, {"w": f32(1, 2)})
    assert not connect(server).init({"w": f32(3, 4)})
    with pytest.raises(fedagg.Refused, match="'w'") as refused:
        connect(server, "b").init({"w": f32(1)})
    assert refused.value.reason == "shape_mismatch"
    assert connect(server).pull().metadata == {"made by": "a"}


def test_the_base_is_checked_on_joining(serve, connect):
    server, base = serve(), {"a": f32(1, 2), "b": np.int64([[1, 2], [3, 4]])}
    connect(server, "first", base=base).init({"adapter": f32(0)})
    same = {"b": np.asfortranarray(base["b"]), "a": base["a"].astype(">f4")}
    assert next(connect(server, "same", base=same).rounds()).round == 1
    for change in {"a": f32(1, 3)}, {"a": f32(1, 2).reshape(2, 1)}, {"a": f32(1, 2).view(np.int32)}:
        with pytest.raises(fedagg.BaseMismatch, match=fedagg.fingerprint(base)):
            next(connect(server, "other", base=base | change).rounds())
    with pytest.warns(UserWarning, match="cannot be checked"):
        connect(serve({"adapter": f32(0)}), base=base).pull()


def test_metrics_and_evaluations_reach_the_history(serve, connect):
    server = serve({"w": f32(0)}, rounds=3, clients_per_round=2, evaluate_every=2, keep_best="error:min")
    client = connect(server, names=["a", "b"])
    with pytest.raises(fedagg.Error, match="--keep-best"):
        client.best_model()

    def evaluate(task):
        return {"a": 1, "b": 3}[task.name], {"error": abs(task.model["w"][0] - 2) + 4 * (task.name == "a")}

    for task in client.rounds(evaluate=evaluate):
        weight, accuracy = {"a": (10, 0.5), "b": (30, 0.9)}[task.name]
        task.push({"w": f32(task.round)}, weight=weight, metrics={"accuracy": accuracy})

    history = client.history(per_client=True)
    assert [each.metrics for each in history.rounds] == [{"accuracy": pytest.approx(0.8)}] * 3
    assert {each.version: each.metrics["error"] for each in history.evaluations} == {0: 3, 2: 1, 3: 2}
    assert fedagg.ClientRecord("trained", 1, "b", 30, {"accuracy": 0.9}, 4) in history.clients
    assert fedagg.ClientRecord("evaluated", 2, "a", 1, {"error": 4}, 0) in history.clients
    assert client.history().clients == []
    assert client.best_model()["w"].tolist() == [2]
    assert json.loads(history.to_json())["evaluations"][1]["metrics"] == {"error": 1}
    rows = list(csv.DictReader(io.StringIO(history.to_csv())))
    assert len(rows) == 3 + 3 + 12
    assert [row["metrics.error"] for row in rows if row["kind"] == "evaluation"] == ["3.0", "1.0", "2.0"]


def test_a_name_stays_text_in_a_spreadsheet(serve, connect):
    client = connect(serve({"w": f32(0)}, rounds=1), '=1+1,"x"')
    for task in client.rounds():
        task.push({"w": f32(1)}, weight=1)
    rows = csv.DictReader(io.StringIO(client.history(per_client=True).to_csv()))
    assert [(row["client"], row["timed_out"]) for row in rows] == [("", "false"), ('\'=1+1,"x"', "")]


def test_an_evaluation_must_return_a_weight_and_metrics(serve, connect):
    with pytest.raises(TypeError, match=r"return \(weight, metrics\)"):
        list(connect(serve({"w": f32(0)}), "a").rounds(evaluate=lambda task: {"accuracy": 1}))
