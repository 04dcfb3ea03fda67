"""Median, trimmed mean, Krum, Multi-Krum and Bulyan, against their definitions in f64 NumPy."""

import json

import numpy as np
import pytest

from tests.harness import BF16, Daemon, blocks, eventually, f32, refusal_of, run_cli, sparse
from tests.scale.gauges import peak_memory

RULES = ["median", "trimmed-mean", "krum", "multi-krum", "bulyan"]


def krum_order(rows, byzantine):
    distances = np.sort([np.square(rows - row).sum(axis=1) for row in rows], axis=1)
    return np.argsort(distances[:, 1 : 1 + max(1, len(rows) - byzantine - 2)].sum(axis=1), kind="stable")


def reference(rule, rows, byzantine=1):
    """The result, and the rows that are left out. The rows are in order of name."""
    rows, count = np.asarray(rows, np.float64), len(rows)
    if rule == "median":
        return np.median(rows, axis=0), set()
    if rule == "trimmed-mean":
        cut = max(count // 5, 1) if count >= 3 else 0
        return np.sort(rows, axis=0)[cut : count - cut].mean(axis=0), set()
    if rule == "bulyan":
        left = list(range(count))
        chosen = [left.pop(krum_order(rows[left], byzantine)[0]) for _ in range(count - 2 * byzantine)]
        values = np.sort(rows[chosen], axis=0)
        nearest = np.argsort(abs(values - np.median(values, axis=0)), axis=0, kind="stable")
        return np.take_along_axis(values, nearest[: count - 4 * byzantine], axis=0).mean(axis=0), set(left)
    kept, left = np.split(krum_order(rows, byzantine), [1 if rule == "krum" else count - byzantine])
    return np.mean(rows[kept], axis=0), set(left)


def name(client):
    return f"site-{client:03}"


def push_rows(server, rows, order=None):
    for client in range(len(rows)) if order is None else order:
        server.client.push(name(client), {"w": rows[client]})


def flat(tensors, names):
    return np.concatenate([np.ravel(tensors[key]).astype(np.float64) for key in names])


def encode(rng, client, base):
    """One tensor in the way that this client sends it, and the full values that it stands for."""
    change = rng.normal(size=base.shape) * (50 if client == 2 else 0.1 + client / 50)
    if client % 3 == 2:
        block = 16 if client == 2 else 4096
        dtype, largest = ("I4", 7) if client % 2 else ("I8", 127)
        scales = np.float32(rng.uniform(0.5, 1, -(-base.size // block)) * abs(change).max() / largest)
        steps = rng.integers(-largest, largest + 1, base.shape)
        spread = np.repeat(scales, block)[: base.size].astype(float)
        return blocks(scales, steps, block, dtype), base + steps * spread
    dtype = [np.float32, np.float64, np.float16, BF16][client % 4]
    sent = (change if client % 2 else base + change).astype(dtype)
    return sent, sent.astype(float) + (base if client % 2 else 0)


@pytest.mark.parametrize("rule", [pytest.param(RULES[-1], marks=pytest.mark.threads), *RULES[:-1]])
def test_rounds_of_every_encoding_agree_with_the_definition(daemon, rule):
    rng = np.random.default_rng(1)
    model = {"a": rng.normal(size=20_011), "b": rng.normal(size=37), "none": np.zeros(0)}
    server = daemon(
        model | {"fixed": f32(7)}, aggregator=rule, clients_per_round=9, threads=3, freeze="fixed"
    )
    for version in (1, 2):
        weights, rows = rng.integers(1, 100, 9), np.empty((9, 20_048))
        for client in rng.permutation(9):
            pairs = {key: encode(rng, client, model[key]) for key in "ab"}
            sent = {key: pairs[key][0] for key in "ba"} | {"none": model["none"]}
            server.client.push(name(client), sent, weights[client], delta=bool(client % 2))
            rows[client] = flat({key: pairs[key][1] for key in "ab"}, "ab")
        expected, left_out = reference(rule, rows)
        model = server.client.pull(version)
        np.testing.assert_allclose(flat(model, "ab"), expected, rtol=0, atol=1e-13)
        assert model["fixed"] == 7
        summary = server.client.history().round[-1]
        assert (set(summary.left_out), summary.left_out_count) == (set(map(name, left_out)), len(left_out))
    if "krum" in rule:
        eventually(lambda: f"; left out {name(2)}" in server.log)
        assert f"(left out {name(2)}" in server.cli("history").stdout


@pytest.mark.parametrize("rule", RULES[:-1])
def test_one_bad_site(daemon, rule):
    server = daemon({"w": f32(0)}, aggregator=rule, clients_per_round=5)
    for client, value in enumerate([1, 1, 1000, 1, 1]):
        server.client.push(name(client), {"w": f32(value)}, 1e6 if value > 1 else 1)
    assert server.client.pull(1)["w"].tolist() == [1]


@pytest.mark.parametrize("rule", ["median", "krum", "bulyan"])
def test_integers_and_booleans_withstand_an_update_whose_floats_look_best(daemon, rule):
    good = {
        "big": np.int64([2**63 - 1, -(2**63), 2**53 + 1]),
        "unsigned": np.uint64([2**64 - 1, 3]),
        "small": np.int8([-128, 5]),
        "flag": np.array([True, False]),
    }
    model = {key: np.zeros_like(array) for key, array in good.items()} | {
        "w": f32(0),
        "count": np.array(0, np.int32),
    }
    server = daemon(model, aggregator=rule, clients_per_round=8)
    for client, count in enumerate([10, 11, 12, 2**31 - 1, 13, 14, 15, 9]):
        integers = {key: ~array if client == 3 else array for key, array in good.items()}
        floats = {"w": f32([-9, -2, -1, 0, 1, 2, 9, 20][client]), "count": np.array(count, np.int32)}
        server.client.push(name(client), integers | floats)
    result = server.client.pull(1)
    for key, array in (good | {"count": np.array(12, np.int32)}).items():
        assert (result[key].dtype, result[key].tolist()) == (array.dtype, array.tolist())


@pytest.mark.parametrize("rule", ["median", "trimmed-mean"])
def test_the_bits_do_not_depend_on_order_threads_or_kernels(daemon, rule):
    rng = np.random.default_rng(2)
    rows = np.float32(rng.normal(size=(19, 9001)) * 10.0 ** rng.integers(-20, 20, (19, 9001)))
    rows[:, :100] = rng.choice([0.0, -0.0], (19, 100))
    results = []
    for options in [{"threads": 1}, {"threads": 3, "kernel_backend": "reference"}]:
        server = daemon(
            {"w": np.zeros(9001)}, aggregator=rule, clients_per_round=19, reproducible=True, **options
        )
        push_rows(server, rows, rng.permutation(19))
        results.append(server.client.pull(1)["w"])
    assert results[0].tobytes() == results[1].tobytes()
    np.testing.assert_allclose(results[0], reference(rule, rows)[0], rtol=1e-9)


@pytest.mark.parametrize(("dtype", "accumulate"), [(np.float16, "f64"), (np.float32, "f32")])
def test_a_round_of_deltas_in_narrow_types(daemon, dtype, accumulate):
    rng = np.random.default_rng(3)
    base, rows = rng.uniform(4, 8, 101).astype(dtype), rng.normal(size=(5, 101)).astype(dtype)
    server = daemon({"w": base}, aggregator="trimmed-mean", clients_per_round=5, accumulate=accumulate)
    for client, row in enumerate(rows):
        server.client.push(name(client), {"w": row}, delta=True)
    expected = base + reference("trimmed-mean", rows)[0]
    np.testing.assert_allclose(server.client.pull(1)["w"], expected, rtol=np.finfo(dtype).eps)


@pytest.mark.parametrize("rule", ["median", "multi-krum"])
def test_an_optimiser_steps_towards_the_result(daemon, rule):
    rng = np.random.default_rng(8)
    model, moment = np.ones(20), 0
    server = daemon({"w": model}, aggregator=rule, clients_per_round=6, optimizer="momentum", server_lr=0.5)
    for version in (1, 2):
        rows = model + rng.normal(size=(6, 20))
        push_rows(server, rows)
        moment = 0.9 * moment + reference(rule, rows)[0] - model
        model = model + 0.5 * moment
        np.testing.assert_allclose(server.client.pull(version)["w"], model, rtol=0, atol=1e-6)


@pytest.mark.parametrize("rule", RULES)
def test_the_rule_sees_updates_as_clipped(daemon, rule):
    rng = np.random.default_rng(9)
    base = np.float32(rng.normal(size=40))
    server = daemon({"w": base}, aggregator=rule, clients_per_round=7, clip_norm=3)
    changes = []
    for client, size in enumerate([0.1, 5, 0.3, 0.2, 100, 0.4, 1]):
        origin = base * (client % 2)
        sent = np.float32(origin + size * rng.normal(size=40))
        server.client.push(name(client), {"w": sent}, delta=client % 2 == 0)
        change = sent.astype(float) - origin
        changes.append(change * min(1, 3 / np.linalg.norm(change)))
    np.testing.assert_allclose(server.client.pull(1)["w"], base + reference(rule, changes)[0], atol=1e-6)


def test_huge_updates_do_not_win(daemon):
    server = daemon({"w": np.zeros(3)}, aggregator="krum", clients_per_round=7, byzantine=2)
    rows = np.array([[1e300, -1e300, 1e300]] * 2 + [[value] * 3 for value in (0.1, 0.2, 0.3, 0.41, 0.9)])
    push_rows(server, rows)
    assert server.client.pull(1)["w"].tolist() == [0.3] * 3
    assert set(server.client.history().round[0].left_out[:2]) == {name(0), name(1)}


def test_krum_tells_close_updates_apart_far_from_zero(daemon):
    rows = 1e9 + np.random.default_rng(4).normal(size=(7, 50)) * 1e-4
    server = daemon({"w": np.full(50, 1e9)}, aggregator="krum", clients_per_round=7)
    push_rows(server, rows)
    assert server.client.pull(1)["w"].tolist() == reference("krum", rows)[0].tolist()


def test_krum_breaks_ties_by_name(daemon):
    server = daemon({"w": f32(0, 0)}, aggregator="krum", clients_per_round=4, byzantine=0)
    for version, order in enumerate([[3, 2, 1, 0], [2, 0, 3, 1]], start=1):
        push_rows(server, np.float32([[1, 1], [1, -1], [-1, -1], [-1, 1]]), order)
        assert server.client.pull(version)["w"].tolist() == [1, 1]


def test_multi_krum_keeps_as_many_as_it_is_told(daemon):
    server = daemon({"w": f32(0)}, aggregator="multi-krum", clients_per_round=5, krum_keep=2)
    push_rows(server, np.float32([[0], [10], [11], [13], [40]]))
    assert server.client.pull(1)["w"].tolist() == [10.5]


def test_abstentions_leave_a_median_or_an_unchanged_model(daemon):
    server = daemon({"w": f32(0)}, aggregator="krum", clients_per_round=5)
    for version, values in enumerate([[1, 2, 1000], [5, 1000], []], start=1):
        push_rows(server, np.float32(values)[:, None])
        for client in range(len(values), 5):
            server.client.push(name(client), {}, 0)
        assert server.client.pull(version)["w"].tolist() == [2]
    assert [summary.left_out_count for summary in server.client.history().round] == [0, 2, 0]
    assert "abstentions have left 3, so this round takes their median" in server.log
    assert "abstentions have left 2, so the model is unchanged" in server.log


def test_an_update_must_be_whole(daemon):
    server = daemon({"a": f32(0, 0), "b": f32(0)}, aggregator="median")
    missing = refusal_of(server.client.push, "x", {"a": f32(1, 1)})
    thin = refusal_of(server.client.push, "x", {"a": sparse([0], f32(1), (2,)), "b": f32(1)})
    assert [(no.reason, no.tensor) for no in (missing, thin)] == [("incomplete", "b"), ("incomplete", "a")]


@pytest.mark.parametrize(("rule", "durability"), [("median", "update"), ("multi-krum", "round")])
def test_a_round_beyond_the_memory_budget_survives_a_kill(daemon, rule, durability):
    rows = np.float32(np.random.default_rng(5).normal(size=(5, 300_001)))
    options = {"aggregator": rule, "durability": durability, "memory_budget": "1MiB"}
    server = daemon({"w": np.zeros_like(rows[0])}, clients_per_round=5, **options)
    push_rows(server, rows, range(3))
    server.kill()
    assert run_cli("verify", server.state_dir).returncode == 0
    server.restart()
    push_rows(server, rows, range(3 if durability == "update" else 0, 5))
    np.testing.assert_allclose(server.client.pull(1)["w"], reference(rule, rows)[0], rtol=1e-7)
    eventually(lambda: not list(server.state_dir.rglob("*.payload")))


def test_more_small_updates_than_descriptors_survive_a_restart(daemon):
    rows = np.float32(np.random.default_rng(6).normal(size=(101, 33)))
    server = daemon(
        {"w": np.zeros_like(rows[0])}, aggregator="bulyan", clients_per_round=101, byzantine=12, threads=1
    )
    push_rows(server, rows, range(90))
    server.stop()
    server.start(wrapper=["prlimit", "--nofile=80"])
    push_rows(server, rows, range(90, 101))
    np.testing.assert_allclose(
        server.client.pull(1)["w"], reference("bulyan", rows, byzantine=12)[0], rtol=1e-7
    )
    summary = server.client.history().round[0]
    assert (len(summary.left_out), summary.left_out_count) == (20, 24)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"aggregator": "krum", "min_clients": 4}, "needs 5 updates to withstand --byzantine 1"),
        ({"aggregator": "bulyan", "byzantine": 2}, "needs 11 updates to withstand --byzantine 2"),
        ({"aggregator": "multi-krum", "krum_keep": 10}, "could keep a bad update"),
        ({"aggregator": "krum", "clients_per_round": 1025}, "can be at most 1024"),
        ({"aggregator": "median", "clients_per_round": 16385}, "can be at most 16384"),
        ({"aggregator": "trimmed-mean", "trim_fraction": 0.5}, "must be below 0.5"),
        ({"aggregator": "krum", "reproducible": True}, "--reproducible cannot be combined"),
        ({"aggregator": "median", "disk_budget": "2MiB"}, "keeps a round's 10 updates on disk"),
    ],
)
def test_what_cannot_work_is_refused_at_start(tmp_path, options, reason):
    server = Daemon(tmp_path, {"w": np.zeros(100_000, np.float32)}, clients_per_round=10)
    result = run_cli(*server.arguments(**options))
    assert result.returncode != 0
    assert reason in result.stderr


@pytest.mark.release
@pytest.mark.parametrize("rule", ["median", "bulyan"])
def test_memory_stays_within_the_plan_when_the_round_does_not(daemon, rule):
    values = np.float32(np.random.default_rng(7).normal(size=1 << 20))
    options = {"aggregator": rule, "clients_per_round": 40, "memory_budget": "8MiB", "threads": 2}
    server = daemon({"w": values}, durability="round", **options)
    for client in range(40):
        server.client.push(name(client), {"w": values})
    assert np.array_equal(server.client.pull(1)["w"], values)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    plan = json.loads(run_cli("plan", "--json", "--model", server.options["model"], *flags).stdout)
    assert peak_memory(server) <= plan["memory"]["total"] < 40 * values.nbytes
