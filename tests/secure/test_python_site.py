"""The Python client in a secure run, against the real daemon. NumPy's f64 mean is the reference."""

import itertools
import signal

import fedagg
import numpy as np
import pytest

from tests.harness import BF16, eventually, f32, opaque, save_model
from tests.harness.secure import SecureSite, play

from .loops import ZERO, add, results, value
from .sites import counted

pytestmark = pytest.mark.filterwarnings("error")


def test_python_and_c_sites_average_every_type_together(secure, connect, together, tmp_path):
    chance = np.random.default_rng(1)
    floats = {
        "f32": np.float32,
        "f64": np.float64,
        "f16": np.float16,
        "bf16": BF16,
        "running_var": np.float32,
    }

    def tensors():
        made = {name: chance.uniform(1, 3, (5, 3)).astype(dtype) for name, dtype in floats.items()}
        made |= {
            t: chance.integers(0, 100, 4).astype(t) for t in ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")
        }
        made |= {
            "flags": chance.random(9) < 0.5,
            "é": np.array(chance.random()),
            "empty": np.zeros((0, 2), "f4"),
        }
        return made | {"long": chance.normal(size=70_001).astype("f4"), "own": f32(1, 2), "fixed": f32(3)}

    server = secure(
        4, tensors(), rounds=1, local="own", freeze="fixed", set=["lr=0.5", "n=-3", "on=true", "é=x"]
    )
    updates, weights = {name: tensors() for name in "abcd"}, {"a": 1, "b": 2.5, "c": 7.25, "d": 0.31}
    save_model(tmp_path / "d.safetensors", updates["d"])

    def take_part(name):
        if name == "d":
            return server.cli("push", tmp_path / "d.safetensors", "--name=d", f"--weight={weights[name]}")
        client = connect(server, name)
        if name == "c":
            return client.push(updates[name], weight=weights[name])
        (receipt,) = (task.push(updates[name], weight=weights[name]) for task in client.rounds())
        return receipt

    *receipts, command = results(together(take_part, "abcd"))
    assert command.returncode == 0, command.stderr
    assert [(receipt.accepted, receipt.weight) for receipt in receipts] == [(True, weights[n]) for n in "abc"]
    for name, got in connect(server).final_model().items():
        mean = (
            np.average([updates[n][name].astype("f8") for n in weights], 0, list(weights.values()))
            if got.size
            else got
        )
        slack = {"f16": 2e-3, "bf16": 2e-2, "f64": 1e-14}.get(name, 1e-6 if got.dtype.kind == "f" else 0.5)
        np.testing.assert_allclose(got.astype("f8"), mean, rtol=0, atol=slack, err_msg=name)


def test_python_and_c_sites_agree_on_a_model_with_opaque_types(secure, connect, together, tmp_path):
    first = opaque.write(tmp_path / "first.safetensors", opaque.with_weight(0))
    server = secure(3, first, rounds=1, freeze="base.*")

    def take_part(name):
        if name == "c":
            return opaque.push(server, tmp_path / "update", name, opaque.with_weight(1)).returncode == 0
        return add(connect(server, name), 1)[0].accepted

    assert all(results(together(take_part, "abc")))
    model = connect(server).final_model()
    assert model["w"] == pytest.approx(1, abs=1e-5)
    model.save(tmp_path / "final")
    assert opaque.carried().items() <= opaque.read(tmp_path / "final").items()


def test_a_run_from_init_with_tied_and_withheld_tensors(secure, connect):
    server, shared = secure(3, None, rounds=1, local="own"), f32(1, 2)
    client = connect(server, names=list("abc"))
    client.init({"w": shared, "head": shared, "own": f32(5), "rest": f32(4)})
    for step, task in enumerate(client.rounds(), 1):
        net = {}
        task.load_into(net)
        net["w"] += step  # neither this nor the next line may reach the hashed model
        task.model["rest"][:] = 100
        task.push({"head": net["w"], "own": f32(6)}, weight=1)
    final = client.final_model()
    assert [*final["head"], *final["rest"]] == pytest.approx([3, 4, 4])


def test_a_client_that_supplies_the_model_knows_that_the_run_is_secure(secure, connect):
    client = connect(secure(3, None, rounds=1), names=list("abc"))
    assert client.status().secure_aggregation
    client.init(ZERO)
    for name in "abc":
        client.push({"w": f32(1, 1)}, weight=1, name=name)
    assert value(client) == 1


def test_deltas_sparse_tensors_and_other_types_are_masked_as_dense_deltas(secure, connect):
    start = np.ones((3, 400_000), np.float32)  # more than is read at once
    client = connect(secure(4, {"w": start}, rounds=1), names=list("abcd"), compression=fedagg.TopK(0.001))
    offers = {
        "a": {"tensors": {"w": np.full(start.shape[::-1], 2.0).T}},
        "b": {"tensors": {"w": np.full(start.shape, 2, np.float16)}, "delta": True},
        "c": {"tensors": {"w": fedagg.Sparse([1_199_999, 0], f32(4, 8), start.shape)}},
        "d": {"tensors": {"w": fedagg.Sparse([2], np.full((1, 400_000), -4.0), start.shape)}},
    }
    for name, offer in offers.items():
        assert client.push(**offer, weight=1, name=name).reason == "pending"
    expected = start + 0.75
    expected[0, 0] += 2
    expected[2] -= 1
    expected[2, -1] += 1
    np.testing.assert_allclose(client.pull(1)["w"], expected, atol=1e-6)


def test_many_names_may_reuse_one_array_and_take_turns(secure, connect):
    server, net = secure(3, ZERO, rounds=4), {"w": f32(0, 0)}
    client = connect(server, names=list("abcdef"))
    for task in client.rounds(evaluate=lambda task: (1, {"size": task.model["w"][0]})):
        task.load_into(net)
        net["w"] += 1 + "abcdef".index(task.name)
        receipt = task.push(net, weight=1, metrics={"loss": 2})
        assert (receipt.accepted, receipt.reason) == (False, "pending")
    rounds = [counted(server, version) for version in (1, 2, 3, 4)]
    assert [len(names) for names in rounds] == [3] * 4
    assert value(client) == sum(1 + "abcdef".index(name) for names in rounds for name in names) / 3
    # Whichever name is asking when a round opens gets its first task. The idlest names get the others.
    assert all(len({*earlier} & {*later}) <= 1 for earlier, later in itertools.pairwise(rounds))
    history = client.history()
    assert (history.rounds[0].metrics, history.evaluations[-1].clients) == ({"loss": 2}, 6)


@pytest.mark.slow
def test_the_names_of_one_client_may_fill_several_groups(secure, connect):
    server = secure(200, ZERO, rounds=1)
    client = connect(server, names=[f"site-{number}" for number in range(200)])
    for number, task in enumerate(client.rounds(), 1):
        task.push({"w": f32(number / 100, 0)}, weight=number)
    assert value(client) == np.average(np.arange(1, 201) / 100, weights=np.arange(1, 201))
    first, second = client.history().rounds[0].groups
    assert (first.answered, second.answered) == (100, 100)


def test_the_names_in_a_cohort_train_and_the_rest_wait(secure, connect):
    client = connect(secure(3, ZERO, rounds=3, cohort=True, over_select=1), names=list("abcdefg"))
    assert len(add(client, 1)) == 9
    assert value(client) == 3


def test_a_client_follows_the_daemon_from_a_plain_run_into_a_secure_one(daemon, connect):
    server = daemon(ZERO, clients_per_round=3, rounds=1)
    runs = connect(server, names=list("abc")).runs()
    assert [receipt.accepted for receipt in add(next(runs), 1)] == [True] * 3
    with fedagg.Admin(server.address) as admin:
        admin.start_run("masked", ZERO, secure_aggregation=True)
    run = next(runs)
    assert [receipt.reason for receipt in add(run, 2)] == ["pending"] * 3
    assert value(run) == 2


def test_names_that_sit_out_do_not_hold_up_the_others(secure, connect):
    client = connect(secure(5, ZERO, rounds=1, min_clients=4, round_timeout="100ms"), names=list("abcde"))
    for task in client.rounds():
        if task.name != "e":
            task.push({"w": f32(3, 3)}, weight=task.name != "a")
    assert value(client) == 3


def test_a_large_model_is_downloaded_once_and_hashed_as_it_came(secure, connect, tap, together, monkeypatch):
    monkeypatch.setattr("fedagg._session._SMALL_MODEL", 1000)
    server = secure(3, {"w": np.zeros(500_000, np.float32)}, rounds=1)
    link = tap(server)

    def take_part(name):
        for task in connect(link if name == "a" else server, name).rounds():
            net = {"w": np.empty(500_000, np.float32)}
            if name == "a":
                task.load_into(net)
            elif name == "b":
                net = task.model
            net["w"][:] = 1 + "abc".index(name)
            assert task.push(net, weight=1).accepted

    results(together(take_part, "abc"))
    assert value(connect(server)) == 2
    assert link.bytes["down"] < 2_100_000
    assert 2_000_000 < link.bytes["up"] < 2_020_000


def test_each_site_clips_its_delta_and_caps_its_weight(secure, connect):
    model = ZERO | {"steps": np.array(0)}
    client = connect(secure(3, model, rounds=1, clip_norm=5, max_weight=2), names=list("abc"))
    offers = {"a": (f32(300, 400), 100), "b": (f32(1, 0), 1), "c": (f32(0, -2), 1)}
    for task in client.rounds():
        task.push({"w": offers[task.name][0], "steps": np.array(40)}, weight=offers[task.name][1])
    final = client.final_model()
    assert [*final["w"], final["steps"]] == pytest.approx([7 / 4, 6 / 4, 40])


def test_a_private_run_has_equal_weights_and_a_range_that_holds_the_clip_norm(secure, connect):
    privacy = {"clip_norm": 30, "dp_noise": 0.001, "dp_epsilon": 1e9, "dp_delta": 1e-5}
    client = connect(secure(3, ZERO, rounds=1, **privacy), names=list("abc"))
    for task in client.rounds():
        task.push({"w": f32(77, 0) if task.name == "a" else f32(0, 3)}, weight=1 + 50 * (task.name == "a"))
    assert client.final_model()["w"].tolist() == pytest.approx([10, 2], abs=0.1)


@pytest.mark.parametrize(
    ("tensors", "weight", "reason", "text"),
    [
        ({"w": f32(0, 8.5)}, 1, "out_of_range", "'w' has changed by 8.5, and --secure-range 8"),
        ({"w": f32(0, np.nan)}, 1, "non_finite", "'w'"),
        ({"w": f32(1)}, 1, "shape_mismatch", "'w'"),
        ({"w": np.array([1, 2])}, 1, "type_mismatch", "'w'"),
        ({"net.w": f32(1, 2)}, 1, "unknown_tensor", "net"),
        ({"w": fedagg.Sparse([1, 1], f32(1, 2), [2])}, 1, "bad_index", "'w'"),
        ({"w": f32(1, 2)}, -1, "bad_weight", "-1"),
    ],
)
def test_a_bad_update_stops_before_ready_and_can_be_corrected(secure, connect, tensors, weight, reason, text):
    client = connect(secure(3, ZERO, rounds=1), names=list("abc"))
    for task in client.rounds():
        with pytest.raises(fedagg.Refused, match=text) as refused:
            task.push(tensors, weight=weight)
        assert (refused.value.reason, client.status().ready_sites) == (reason, 0)
        task.push({"w": f32(8, 8)}, weight=1)
    assert value(client) == 8


@pytest.mark.parametrize("last", ["ready", "advert", "share", "uploaded"])
def test_the_others_go_on_when_a_site_drops_out(secure, connect, together, last):
    server = secure(4, ZERO, rounds=1)
    client = connect(server, names=list("abc"))
    loop = together(lambda step: add(client, step), [1])
    leaver = SecureSite(server, "d", 5)
    play([leaver], last=last)
    leaver.call(no_wait=True, leave="bored")
    results(loop)
    assert value(client) == (2 if last == "uploaded" else 1)


def test_a_failed_group_is_a_warning_and_the_loop_goes_on(secure, connect, together, recwarn):
    server = secure(3, ZERO, rounds=1)
    clients = [connect(server, name) for name in "ab"]
    loops = together(lambda client: add(client, 1), clients)
    leaver = SecureSite(server, "c")
    play([leaver], last="share")
    leaver.leave()
    receipts = results(loops)
    assert sum("left out of the sum of round 1" in str(each.message) for each in recwarn) == 2
    assert [(receipt.accepted, receipt.reason) for (receipt,) in receipts] == [(False, "left_out")] * 2
    assert value(clients[0]) == 0


def test_a_broken_upload_is_resumed_with_the_same_bytes(secure, connect, tap):
    link = tap(secure(3, {"w": np.zeros(1_500_000, np.float32)}, rounds=1))
    link.cut_after("up", 4_000_000)
    client = connect(link, names=list("abc"))
    add(client, 2)
    assert not link.has_cues_left
    np.testing.assert_allclose(client.final_model()["w"], 2, atol=1e-6)


def test_a_tensor_that_changes_during_a_push_is_not_sent(secure, connect, together):
    server, trained = secure(3, ZERO, rounds=1), {"w": f32(1, 1)}
    (push,) = together(lambda name: connect(server, name).push(trained, weight=1), "a")
    eventually(lambda: server.client.status().secure.ready == 1)
    trained["w"][0] = 2
    with pytest.warns(fedagg.UpdateWarning, match="left out"):
        add(connect(server, names=["b", "c"]), 1)
    with pytest.raises(fedagg.Unsafe, match="'w' was changed while"):
        push.result(60)


@pytest.mark.parametrize("last", ["ready", "advert", "share"])
def test_the_phases_go_on_after_the_daemon_is_killed(secure, connect, together, last):
    server = secure(4, ZERO, rounds=1)
    clients = [connect(server, "a"), connect(server, names=["b", "c"])]
    loops = together(lambda client: add(client, 1), clients)
    slow = SecureSite(server, "d", 5)
    play([slow], last=last)
    server.kill()
    server.restart()
    phases = ["ready", "advert", "share", "uploaded"]
    play([slow], first=phases[phases.index(last) + 1])
    results(loops)
    assert value(clients[0]) == 2


def test_sites_whose_uploads_the_daemon_lost_abstain(secure, connect, together, recwarn):
    server = secure(4, ZERO, rounds=1, durability="round")
    client = connect(server, names=list("abc"))
    loop = together(lambda step: add(client, step), [1])
    play([SecureSite(server, "d")], last="share")
    eventually(lambda: server.client.status().secure.groups[0].answered == 3)
    server.kill()
    server.restart()
    eventually(lambda: server.client.status().accepted == 3)
    connect(server, "d").push({}, weight=0)
    assert len(results(loop)[0]) == 3
    assert sum("left out of the sum of round 1" in str(each.message) for each in recwarn) == 3
    assert value(client) == 0


def test_a_push_without_a_task_gets_the_usual_refusals(secure, connect):
    server = secure(3, ZERO, rounds=2)
    client, late = connect(server, names=list("abc")), connect(server, "d")
    for name in "abc":
        client.push({"w": f32(1, 1)}, weight=1, name=name)
    client.pull(1)
    late.push({}, weight=0)
    for round, reason in {1: "stale_round", 2: "already_counted", 3: "future_round"}.items():
        with pytest.raises(fedagg.Refused) as refused:
            late.push({"w": f32(1, 1)}, weight=1, round=round)
        assert refused.value.reason == reason


def test_a_site_that_insists_sends_nothing_plain(daemon, connect, tmp_path):
    server = daemon(ZERO, clients_per_round=2)
    with fedagg.Client(server.address, "a", state_dir=tmp_path / "a", patience=0) as earlier:
        task = next(earlier.rounds())
        server.stop(signal.SIGTERM)
        with pytest.raises(fedagg.Unavailable):
            task.push({"w": f32(1, 1)}, weight=1)
    server.restart()
    client = connect(server, "a", state_dir=tmp_path / "a", secure_aggregation=True)
    with pytest.warns(fedagg.UpdateWarning, match="was erased"), pytest.raises(fedagg.Unsafe, match="plain"):
        next(client.rounds())
    with pytest.raises(fedagg.Unsafe, match="plain"):
        client.push({"w": f32(1, 1)}, weight=1)
    assert client.status().accepted == 0


def test_a_group_below_the_sites_minimum_is_an_error(secure, connect):
    client = connect(secure(3, ZERO), names=list("abc"), min_group=4)
    with pytest.raises(fedagg.Unsafe, match="min_group is 4"):
        add(client, 1)
