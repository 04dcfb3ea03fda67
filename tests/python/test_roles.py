"""Tied tensors, running statistics and local tensors, as the Python client gives and takes them."""

import contextlib

import fedagg
import numpy as np
import pytest
from fedagg._encoding import Encoder, Payload
from fedagg._store import Store
from fedagg._wire import pb

from tests.harness import assert_same, f32, load_model

from .relay import UP

pytestmark = pytest.mark.filterwarnings("error")

SECRET = np.frombuffer(b"a secret" * 4, np.float32)
COMPRESSIONS = [None, "f16", "bf16", "int8", "int4", fedagg.TopK(0.125)]


def tied(embedding, bias=0):
    return {"wte": embedding, "bias": f32(bias), "lm_head": embedding[:]}


@pytest.fixture
def watched(relay):
    """Gives a link to a server, and fails the test if SECRET goes up it."""
    leaks = []

    def watch(server):
        link = relay(server)
        link.cut_at(UP, SECRET.tobytes()[:16], lambda: leaks.append(server))
        return link

    yield watch
    assert not leaks


# ---- Tied tensors


@pytest.mark.parametrize("way", ["init", "Server", "start_run", "saved", "Model"])
def test_tied_names_are_one_tensor(serve, connect, closing, tmp_path, way):
    first = tied(f32(0, 0))
    if way in ("saved", "Model"):
        first = connect(serve(first)).pull()
        first.save(tmp_path / "saved")
    server = serve({"Server": first, "Model": first, "saved": tmp_path / "saved"}.get(way), clip_norm=5)
    if way == "start_run":
        admin = closing.enter_context(server.admin())
        admin.start_run("second", first)
    client = connect(server, "a")
    assert client.init(tied(f32(0, 0))) == (way == "init")
    before = client.pull()
    assert before.tied == {"lm_head": "wte"}
    assert client.push(tied(f32(6, 8)), weight=1).payload_bytes == 12
    for model in client.pull(1), client.pull(1, since=before):
        assert_same(model, tied(f32(3, 4)))  # the norm is 10, and would be 14.1 with the tensor twice
    assert_same(client.pull(1, tensors=["lm_head"]), {"lm_head": f32(3, 4)})


def test_only_the_same_memory_shape_and_strides_tie(serve, connect):
    grid, nothing = np.eye(2), f32()
    client = connect(serve())
    client.init(
        {"a": grid, "t": grid.T, "flat": grid.ravel(), "copy": grid.copy(), "e": nothing, "f": nothing}
    )
    assert client.pull().tied == {}


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_tied_tensor_is_pushed_once_under_either_name(serve, connect, compression):
    client = connect(serve(tied(f32(0)), rounds=3), "a", compression=compression)
    for task in client.rounds():
        for array in task.model.values():
            array += 127
        left_out = [None, "wte", "lm_head"][task.version]
        task.push({name: array for name, array in task.model.items() if name != left_out}, weight=1)
    final = client.final_model()
    assert final["wte"] == final["lm_head"] == final["bias"] == pytest.approx(381, abs=1)


def test_tied_names_with_different_values_are_explained(serve, connect):
    client = connect(serve(tied(f32(0))), "a")
    with pytest.raises(fedagg.ModelMismatch, match=r"'wte' and 'lm_head' are one tensor.*its own copy"):
        client.push({"wte": f32(1), "lm_head": f32(2)}, weight=1)


@pytest.mark.parametrize("name", ["wte", "lm_head"])
def test_freezing_one_name_freezes_the_tensor(serve, connect, name):
    client, net = connect(serve(rounds=1, freeze=name), "a"), tied(f32(1))
    client.init(net)
    next(client.rounds()).push(tied(f32(2), bias=3), weight=1)
    client.final_model().load_into(net)
    assert_same(net, tied(f32(1), bias=3))


def test_an_external_rule_sees_a_tied_tensor_once(serve, connect, closing):
    server = serve(tied(f32(0)), rounds=1, aggregator="external")
    connect(server, "a").push(tied(f32(2), bias=3), weight=1)
    closed = next(closing.enter_context(server.admin()).closed_rounds())
    (update,) = closed.updates()
    assert sorted(update.delta) == ["bias", "wte"]
    closed.publish({name: update.weights[name] * 2 for name in closed.model})
    assert_same(connect(server).pull(1), tied(f32(4), bias=6))


# ---- Statistics


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize(
    ("name", "options"), [("bn/moving_variance:0", {}), ("spread", {"statistics": "spr*"})]
)
def test_whatever_the_daemon_calls_a_statistic_is_sent_exactly(serve, connect, compression, name, options):
    variance = f32(0.05, 0.1, *[1] * 6)
    client = connect(serve({name: np.ones(8, np.float32)}, **options), "a", compression=compression)
    for _ in range(2):
        client.push({name: variance}, weight=1)
    model = client.pull(2)
    assert model.statistics == {name}
    assert_same(model, {name: variance})


def test_numbered_tensors_are_not_compressed_until_the_statistics_are_known(serve, connect):
    first, update = {"0": f32(0)}, {"0": f32(127)}
    with pytest.raises(fedagg.Refused, match="--statistics"):
        connect(serve(first), "a").push(update, weight=1, compression="int8")
    assert connect(serve(first, statistics="none"), "a").push(update, weight=1, compression="int8").accepted


# ---- Local tensors


@pytest.mark.parametrize("name", ["wte", "lm_head"])
def test_a_local_tensor_leaves_by_no_path(serve, connect, watched, tmp_path, name):
    link = watched(serve(rounds=3, local=name))
    client, net = connect(link, "a", state_dir=tmp_path / "a"), tied(SECRET.copy(), bias=1)
    assert client.init(net)
    assert client.push(net, weight=1).payload_bytes == 4
    assert client.push(net, weight=1, delta=True, compression=fedagg.TopK(1)).payload_bytes == 8
    with pytest.raises(fedagg.Refused, match="extra prefix"):
        client.push({f"net.{name}": array for name, array in net.items()}, weight=1)
    task = next(client.rounds())
    task.load_into(net)
    assert_same(net, tied(SECRET, bias=2))
    assert task.push(net | {"bias": f32(3)}, weight=1).payload_bytes == 4


def test_a_stored_update_is_sent_again_without_its_local_tensors(serve, connect, watched, tmp_path):
    """An earlier release kept whatever `client.push` was given."""
    first = {"rows": np.zeros((3, 2), np.float32), "head": np.zeros_like(SECRET), "w": f32(0)}
    update = {"rows": fedagg.Sparse([2], f32(1, 2).reshape(1, 2), (3, 2)), "head": SECRET, "w": f32(3)}
    server = serve(first, rounds=1, local="head")
    payload = Payload([Encoder().encode(name, value) for name, value in update.items()])
    header = pb.PushHeader(client="a", round=1, weight=1, tensors=payload.descriptions, upload_id=b"1" * 16)
    with contextlib.closing(Store(tmp_path / "a")) as store:
        store.add_update(header, payload.pieces())
    client = connect(watched(server), "a", state_dir=tmp_path / "a")
    assert list(client.rounds()) == []
    assert_same(client.final_model(), first | {"rows": f32(0, 0, 0, 0, 1, 2).reshape(3, 2), "w": f32(3)})


def test_a_site_has_its_own_local_values_after_a_restart_of_the_daemon(serve, connect, tmp_path):
    with serve(state_dir=tmp_path / "run", local="head") as server:
        connect(server).init({"body": f32(1), "head": f32(2)})
    client = connect(serve(state_dir=tmp_path / "run"))
    client.init({"body": f32(0), "head": f32(3, 4)})
    assert_same(client.pull(), {"body": f32(1), "head": f32(3, 4)})


def test_a_name_that_only_the_site_ties_to_a_local_tensor_stays_there(serve, connect, watched):
    apart = {name: array.copy() for name, array in tied(np.zeros_like(SECRET)).items()}
    client, net = connect(watched(serve(apart, local="wte")), "a"), tied(SECRET.copy())
    client.init(net)
    task = next(client.rounds())
    with pytest.warns(UserWarning, match="'lm_head' shares its memory with a local tensor"):
        task.load_into(net)
    with pytest.warns(UserWarning, match="'lm_head' shares its memory with a local tensor"):
        assert task.push(net | {"bias": f32(1)}, weight=1).payload_bytes == 4
    assert_same(net, tied(SECRET))


VIEWS = {
    "transposed": lambda head: head.T,
    "sliced": lambda head: head[1:],
    "reversed": lambda head: head.ravel()[::-2],
    "bytes": lambda head: head.view(np.uint8),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_of_a_local_tensor_stays_at_the_site(serve, connect, watched, view):
    head = SECRET.reshape(4, 2).copy()
    net = {"head": head, "view": VIEWS[view](head), "bias": f32(1)}
    client = connect(watched(serve(local="head")), "a")
    with pytest.raises(fedagg.ModelMismatch, match=r"would publish 'view'.*--local for both"):
        client.init(net)
    assert client.init({name: np.zeros_like(array) for name, array in net.items()})
    task = next(client.rounds())
    with pytest.warns(UserWarning, match="'view' shares its memory with a local tensor"):
        task.load_into(net)
    assert_same(net | {"view": f32()}, {"head": SECRET.reshape(4, 2), "view": f32(), "bias": f32(0)})
    with pytest.warns(UserWarning, match="'view' shares its memory with a local tensor"):
        assert task.push(net | {"bias": f32(1)}, weight=1).payload_bytes == 4


def test_separate_parts_of_one_buffer_have_roles_of_their_own(serve, connect):
    grid = np.arange(12, dtype=np.float32).reshape(3, 4)
    net = {"left": grid[:2, :2], "right": grid[:2, 2:], "below": grid[2]}
    client = connect(serve(local="left"), "a")
    assert client.init(net)
    assert client.push(net, weight=1).payload_bytes == 32


def test_a_name_that_only_the_site_ties_to_a_frozen_tensor_does_not_move_it(serve, connect):
    client = connect(serve({"wte": f32(1), "bias": f32(0), "lm_head": f32(5)}, freeze="wte"), "a")
    task, net = next(client.rounds()), tied(f32(0))
    with pytest.warns(UserWarning, match="both get the values of 'wte'"):
        task.load_into(net)
    assert net["wte"] == 1
    with pytest.warns(UserWarning, match="'lm_head' shares its memory with a frozen tensor"):
        assert task.push(tied(f32(2), bias=1), weight=1).payload_bytes == 4


@pytest.mark.parametrize("rule", ["fedavg", "scaffold"])
def test_each_site_has_a_local_head_of_its_own_size(serve, connect, rule):
    options = {"aggregator": rule, "population": 2} if rule == "scaffold" else {}
    server = serve(rounds=1, clients_per_round=2, local="head", **options)
    for classes in 2, 7:
        client, head = connect(server, str(classes)), np.full(classes, classes, np.float32)
        net = {"body": f32(0), "head": head.copy()}
        client.init(net)
        task = next(client.rounds())
        task.load_into(net)
        assert_same(task.model, {"body": f32(0), "head": head})
        assert_same(net, task.model)
        net["body"] += classes
        if rule == "scaffold":
            task = fedagg.Scaffold(task)
            task.correct({"body": f32(1), "head": head})
        assert task.push(net, weight=1).payload_bytes == (8 if rule == "scaffold" else 4)
    assert client.final_model()["body"] == 4.5


def test_a_withheld_tensor_is_absent_and_never_zeros(serve, connect, tmp_path):
    server = serve(local="head")
    connect(server).init({"body": f32(1), "head": f32(2)})
    model, net = connect(server).pull(), {"body": f32(0), "head": f32(5)}
    assert (list(model), model.local) == (["body"], {"head"})
    with pytest.raises(KeyError, match="'head' is local"):
        model["head"]
    model.load_into(net)
    assert_same(net, {"body": f32(1), "head": f32(5)})
    with pytest.warns(UserWarning, match="lacks 'head'"):
        model.save(tmp_path / "saved")
    assert_same(load_model(tmp_path / "saved"), {"body": f32(1)})


@pytest.mark.parametrize("calls_init", [True, False])
def test_every_name_starts_from_the_sites_own_local_values(serve, connect, calls_init):
    server = serve(local="wte", rounds=2, clients_per_round=2)
    connect(server).init(tied(f32(100)))
    client, net, seen = connect(server, names=["2", "3"]), tied(f32(5)), []
    if calls_init:
        client.init(net)
    for task in client.rounds():
        task.load_into(net)
        seen.append((task.round, task.name, net["lm_head"].item()))
        net["wte"] *= int(task.name)
        net["bias"] += 1
        task.push(net, weight=1)
    assert sorted(seen) == [(1, "2", 5), (1, "3", 5), (2, "2", 10), (2, "3", 15)]
