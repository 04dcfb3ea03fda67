"""The loop goes on through bad metrics, interruptions and extensions, and warns of likely mistakes."""

import concurrent.futures
import warnings

import fedagg
import numpy as np
import pytest

from tests.harness import BF16, eventually, f32

MODEL = {"w": f32(0)}


@pytest.fixture
def background(closing):
    """Gives `submit`. Closing a test's clients ends whatever still runs."""
    pool = concurrent.futures.ThreadPoolExecutor()
    closing.callback(pool.shutdown, wait=False)
    return pool.submit


def add_one(task):
    return task.push({"w": task.model["w"] + 1}, weight=1)


# ---- Metrics

UNUSABLE = {
    "nan": np.nan,
    "infinite": -np.inf,
    "huge": 10**400,
    "list": [0.1, 0.2],
    "array": f32(1, 2),
    "empty": f32(),
    "dict": {"age": 1},
    "text": "0.5",
    "none": None,
    "complex": 1j,
    "line\nbreak": 1,
    "n" * 129: 1,
    "": 1,
}


def test_an_unusable_metric_costs_only_itself(serve, connect):
    metrics = UNUSABLE | {"loss": np.float32(0.5), "done": True, 7: f32(2)}
    client = connect(serve(MODEL, rounds=1), "a")
    with pytest.warns(fedagg.UpdateWarning) as caught:
        receipts = [
            task.push({"w": f32(1)}, weight=1, metrics=metrics)
            for task in client.rounds(evaluate=lambda task: (1, metrics))
        ]
    assert [receipt.accepted for receipt in receipts] == [True]
    assert len(caught) == 3  # one push and two evaluations
    for warning in caught:
        assert warning.filename == __file__
        assert all(repr(name) in str(warning.message) for name in UNUSABLE)
    history = client.history()
    for summary in history.rounds + history.evaluations:
        assert summary.metrics == {"loss": 0.5, "done": 1, "7": 2}


def test_a_mean_is_over_the_sites_that_have_the_metric(serve, connect):
    client = connect(serve(MODEL, rounds=1, clients_per_round=2), names=["a", "b"])
    client.push({"w": f32(1)}, weight=1, metrics={"auc": 0.75}, name="a")
    with pytest.warns(fedagg.UpdateWarning, match="'auc' is nan"):
        client.push({"w": f32(3)}, weight=1, metrics={"auc": np.nan}, name="b")
    assert client.final_model()["w"].tolist() == [2]
    assert client.history().rounds[0].metrics == {"auc": 0.75}


def test_too_many_metrics_never_cost_the_one_that_fednova_needs(serve, connect):
    client = connect(serve(MODEL, rounds=1, aggregator="fednova"), "a")
    metrics = {f"class {i}": i for i in range(70)} | {"local_steps": 3}
    with pytest.warns(fedagg.UpdateWarning, match="'class 63' is beyond the limit of 64"):
        client.push({"w": f32(1)}, weight=1, metrics=metrics)
    assert client.final_model()["w"].tolist() == [1]


def test_a_name_must_be_text():
    with pytest.raises(TypeError, match="expected a name to be a str"):
        fedagg.Client("127.0.0.1:0", names=range(3))


# ---- Interruptions


@pytest.mark.parametrize("names", ["a", "abc"])
@pytest.mark.parametrize("has_pushed", [False, True])
def test_a_loop_that_is_run_again_takes_up_the_unfinished_task(serve, connect, names, has_pushed):
    client = connect(serve(MODEL, rounds=2, clients_per_round=len(names)), names=list(names))
    pushed = []

    def interrupted_cell():
        for task in client.rounds():
            if has_pushed:
                pushed.append(add_one(task))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted_cell()
    pushed += map(add_one, client.rounds())
    assert sorted((each.round, each.client) for each in pushed) == [(r, n) for r in (1, 2) for n in names]
    assert client.final_model()["w"].tolist() == [2]


def test_a_loop_over_runs_that_is_run_again_still_has_its_residual(serve, connect):
    client = connect(serve({"w": f32(0, 0)}, rounds=2), "a", compression=fedagg.TopK(0.5))
    for delta in f32(4, 3), f32(1, 0):
        next(next(client.runs()).rounds()).push({"w": delta}, weight=1, delta=True)
    assert client.final_model()["w"].tolist() == [4, 3]


def test_a_task_comes_again_if_its_update_is_lost_and_there_is_no_copy(daemon, connect):
    server = daemon(MODEL, clients_per_round=2, durability="round")
    client = connect(server, "a")
    tasks = client.rounds()
    client.push({"w": f32(1)}, weight=1, round=next(tasks).round)
    server.kill()
    server.start()
    assert next(tasks).round == 1


def test_scaffold_passes_over_a_step_that_overflowed(serve, connect):
    tasks = connect(serve(MODEL, aggregator="scaffold", clients_per_round=1, population=2), "a").rounds()
    scaffold = fedagg.Scaffold(next(tasks))
    for gradient in np.inf, 2, np.nan, 4:
        scaffold.correct({"w": f32(gradient)})
    scaffold.push({"w": f32(1)}, weight=1)
    gradients = {"w": f32(0)}
    fedagg.Scaffold(next(tasks)).correct(gradients)
    assert gradients["w"].tolist() == [3 / 2 - 3]


# ---- The round of a plain push


def test_a_pull_after_the_push_that_closed_a_round_gets_that_rounds_version(serve, connect):
    client = connect(serve({"w": np.zeros(1_000_000, np.float32)}), "a")
    for _ in range(5):
        client.push({"w": client.pull()["w"] + 1}, weight=1)
    assert client.pull()["w"][0] == 5


def test_compressed_weights_from_a_version_that_has_gone_are_stale(serve, connect):
    server = serve(MODEL, keep_versions=1)
    slow, quick = connect(server, "slow", compression="int8"), connect(server, "quick")
    slow.pull()
    for _ in range(3):
        quick.push({"w": f32(5)}, weight=1)
    with pytest.raises(fedagg.Refused) as refused:
        slow.push({"w": f32(1)}, weight=1)
    assert refused.value.reason == "stale_round"


def test_full_weights_are_for_the_round_after_the_last_pull(serve, connect):
    server = serve(MODEL)
    slow, quick = connect(server, "slow"), connect(server, "quick")
    slow.pull()
    for round in 1, 2:
        assert quick.push({"w": f32(5 * round)}, weight=1).round == round  # it has never pulled
    with pytest.raises(fedagg.Refused, match="last pulled version 0") as refused:
        slow.push({"w": f32(1)}, weight=1)
    assert refused.value.reason == "stale_round"

    assert slow.push({"w": f32(1)}, weight=1, delta=True).round == 3
    assert slow.push({"w": fedagg.Sparse([0], f32(1), [1])}, weight=1).round == 4
    assert slow.push({"w": f32(1)}, weight=0).round == 5
    assert slow.pull(5)["w"].tolist() == [12]
    assert slow.push({"w": f32(1)}, weight=1).round == 6


def test_a_task_counts_as_a_pull(serve, connect):
    server = serve(MODEL)
    slow = connect(server, "slow")
    next(slow.rounds())
    connect(server, "quick").push({"w": f32(5)}, weight=1)
    with pytest.raises(fedagg.Refused, match="last pulled version 0"):
        slow.push({"w": f32(1)}, weight=1)


def test_old_weights_are_discounted_in_an_asynchronous_run(serve, connect):
    server = serve(MODEL, mode="async", staleness_exponent=1)
    slow = connect(server, "slow")
    slow.pull()
    connect(server, "quick").push({"w": f32(5)}, weight=1)
    assert slow.push({"w": f32(1)}, weight=1).staleness == 1
    assert slow.pull(2)["w"].tolist() == [5 + 1 / 2]


# ---- Likely mistakes


def test_a_name_that_another_site_has_used_is_warned_of(serve, connect, background, caplog):
    server = serve(MODEL, clients_per_round=2)
    first, late = connect(server, "site-a").rounds(), connect(server, "site-a").rounds()
    slow = next(connect(server, "site-a").rounds())
    add_one(next(first))
    with pytest.warns(fedagg.UpdateWarning, match="another site has the same name"):
        slow.push({"w": f32(2)}, weight=1)
    waiting = [background(next, first), background(next, late)]
    eventually(lambda: caplog.messages)
    connect(server, "b").push({"w": f32(1)}, weight=1)
    assert [task.result().round for task in waiting] == [2, 2]
    (message,) = caplog.messages
    assert "'site-a' has already been counted in round 1" in message


def test_a_restart_with_a_state_directory_is_not_taken_for_another_site(serve, connect, caplog, tmp_path):
    server = serve(MODEL, clients_per_round=2)
    with connect(server, "a", state_dir=tmp_path / "a") as client:
        add_one(next(client.rounds()))
    assert next(connect(server, names=["a", "b"], state_dir=tmp_path / "a").rounds()).name == "b"
    assert caplog.messages == []


def test_a_model_that_is_pushed_unchanged_is_warned_of(serve, connect):
    model = {"w": np.arange(50_000, dtype=np.float32), "half": np.ones(2, BF16), "steps": np.array(3)}
    server = serve(model)
    tasks = connect(server, "a").rounds()
    with pytest.warns(fedagg.UpdateWarning, match="'a' pushed the model unchanged"):
        (task := next(tasks)).push(task.model, weight=1)
    assert "'a' sent the model back unchanged" in server.log
    with pytest.warns(fedagg.UpdateWarning, match="unchanged"):
        next(tasks).push({"w": 0 * model["w"], "steps": np.array(3)}, weight=1, delta=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        next(tasks).push(model, weight=0)
        next(tasks).push(model | {"half": f32(1, 1.0001)}, weight=1)
        model["w"][-1] = 0
        next(tasks).push(model, weight=1)


# ---- Extensions


@pytest.mark.parametrize("names", ["a", "abc"])
def test_an_extended_run_comes_again_with_what_the_site_kept(serve, connect, names):
    server = serve({"w": f32(0, 0), "own": f32(0)}, rounds=1, clients_per_round=len(names), local="own")
    runs = connect(server, names=list(names), compression=fedagg.TopK(0.5)).runs()
    run = next(runs)
    for task in run.rounds():
        task.push({"w": f32(4, 3), "own": f32(7)}, weight=1)
    with server.admin() as admin:
        admin.extend(1)
    assert run.final_model()["w"].tolist() == [4, 0]

    run = next(runs)
    for task in run.rounds():
        net = {"w": f32(0, 0), "own": f32(0)}
        task.load_into(net)
        assert net["own"].tolist() == [7]
        task.push(net | {"w": net["w"] + f32(1, 0)}, weight=1)
    assert run.final_model()["w"].tolist() == [4, 3]


def test_names_that_have_heard_of_the_end_go_on_after_an_extension(serve, connect):
    server = serve(MODEL, rounds=1, clients_per_round=3)
    reports = []

    def evaluate(task):
        reports.append(task.version)
        if reports.count(1) == 3 and task.version == 1:
            with server.admin() as admin:
                admin.extend(1)
        return 1, {}

    client = connect(server, names=list("abc"))
    assert [add_one(task).round for task in client.rounds(evaluate)] == [1, 1, 1, 2, 2, 2]


def test_a_task_that_the_end_overtook_comes_again_after_an_extension(serve, connect):
    server = serve(MODEL, rounds=2, keep_best="score:max", stop_after_stalled=1)
    tasks = connect(server, "a").rounds()
    judge = connect(server, "judge").rounds(evaluate=lambda task: (1, {"score": -task.version}))
    next(judge)
    add_one(next(tasks))
    task = next(tasks)
    assert list(judge) == []  # its report on version 1 stops the run
    with pytest.warns(fedagg.UpdateWarning, match="finished"):
        add_one(task)
    with server.admin() as admin:
        admin.extend(1)
    assert [add_one(task).round for task in tasks] == [2]


# ---- Many names


@pytest.mark.parametrize("selection", ["cohort", "roster"])
@pytest.mark.parametrize("evaluate", [None, lambda task: (1, {})], ids=["training", "evaluating"])
def test_many_names_fill_each_cohort_without_a_timeout(serve, connect, tmp_path, selection, evaluate):
    names = [f"device {i}" for i in range(30)]
    (tmp_path / "roster").write_text("\n".join(names))
    options = {"cohort": True} if selection == "cohort" else {"roster": tmp_path / "roster"}
    client = connect(serve(MODEL, rounds=6, clients_per_round=4, over_select=1, **options), names=names)
    assert all(add_one(task).accepted for task in client.rounds(evaluate))
    assert [(each.accepted, each.abandoned) for each in client.history().rounds] == [(4, 0)] * 6


def test_a_name_gets_its_task_although_another_is_the_one_that_waits(serve, connect, background):
    """`counted` has had no task from this client, so it does the waiting, but the round needs only `idle`."""
    server = serve(MODEL, rounds=1, clients_per_round=3)
    client = connect(server, names=["first", "counted", "idle"])
    client.push({"w": f32(1)}, weight=1, name="counted")
    tasks = client.rounds()
    add_one(next(tasks))
    with server.admin() as admin:
        admin.pause()
        following = background(next, tasks)
        assert not concurrent.futures.wait([following], timeout=0.3).done
        admin.resume()
    assert following.result(30).name == "idle"
