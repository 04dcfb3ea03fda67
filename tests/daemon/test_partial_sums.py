"""A parent's side of a relay: partial sums, pushed by a stock client."""

import struct

import numpy as np
import pytest

from tests.algorithms.test_reproducible import MODEL, make_rounds
from tests.harness import (
    Update,
    assert_mean,
    assert_same,
    eventually,
    f32,
    pb,
    refusal_of,
    run_cli,
    sparse,
)
from tests.harness.sums import TOUCHED, binned, exact, partial_sum, sum_of
from tests.operate.test_board import norms

SITES = {"north": [0, 3, 6], "south": [4, 5], "alone": [2]}  # and client 1 comes by itself


def push_one(server, name, update):
    return server.client.push(name, update.tensors, update.weight, delta=update.delta)


def push_site(server, name, updates, **options):
    return server.client.push(name, **partial_sum(MODEL, [updates[i] for i in SITES[name]], **options))


def push_tree(server, updates, **options):
    push_site(server, "south", updates, **options)
    push_one(server, "direct", updates[1])
    push_site(server, "north", updates, **options)
    push_site(server, "alone", updates, **options)


@pytest.mark.threads
@pytest.mark.parametrize(
    ("options", "room"), [({}, None), ({}, "1MiB"), ({"accumulate": "f32"}, None)], ids=["f64", "disk", "f32"]
)
def test_a_tree_gives_the_flat_mean(daemon, options, room):
    server = daemon(MODEL, clients_per_round=4, threads=3, memory_budget=room, **options)
    base = MODEL
    for version, updates in enumerate(make_rounds(2), 1):
        push_tree(server, updates, **options)
        model = server.client.pull(version)
        assert_mean(model, base, updates, **options)
        base = model


@pytest.mark.parametrize("optimizer", [None, "adam"])
def test_a_reproducible_tree_gives_the_bytes_of_one_daemon(daemon, optimizer):
    flat = daemon(MODEL, clients_per_round=7, reproducible=True, optimizer=optimizer)
    tree = daemon(MODEL, clients_per_round=4, reproducible=True, optimizer=optimizer)
    for version, updates in enumerate(make_rounds(2), 1):
        for number, update in enumerate(updates):
            push_one(flat, f"client-{number}", update)
        push_tree(tree, updates, reproducible=True)
        assert_same(tree.client.pull(version), flat.client.pull(version))


def relay(server, model, updates, name="relay", options=None, **fields):
    return server.client.push(name, **partial_sum(model, updates, **options or {}) | fields)


def extremes(dtype):
    if dtype is bool:
        return np.array([False, True])
    info = np.finfo(dtype) if np.dtype(dtype).kind == "f" else np.iinfo(dtype)
    return np.array([info.min, info.max], dtype)


@pytest.mark.parametrize("reproducible", [False, True])
def test_the_ends_of_each_range_come_back_at_any_weight(daemon, reproducible):
    types = [np.int64, np.uint64, np.int32, np.uint32, np.int8, bool, np.float32, np.float16]
    ends = {np.dtype(dtype).name: extremes(dtype) for dtype in types}
    model = {name: np.zeros_like(array) for name, array in ends.items()}
    server = daemon(model, clients_per_round=2, reproducible=reproducible)
    for version, weights in enumerate([[2.0**53] * 3, [2.0**-32], [0.1, 0.7, 1e9 / 3]], 1):
        for name in ("one", "two"):
            updates = [Update(ends, weight) for weight in weights]
            receipt = relay(server, model, updates, name, {"reproducible": reproducible}, chunk=[7, 29, 3])
            assert receipt.weight == sum(weights)
        assert_same(server.client.pull(version), ends)


def test_empty_deltas_abstentions_and_local_tensors(daemon):
    model = {"w": f32(1, 2), "unsent": f32(5), "own": f32(7), "none": np.zeros((0, 3), np.float32)}
    server = daemon(model, clients_per_round=3, local="own")
    nothing = {"w": sparse([], f32(), (2,)), "own": f32(9), "none": model["none"]}
    assert relay(server, model, [Update(nothing, 3)], "still").payload_bytes == 3 * 104 + 8
    relay(server, model, [Update({}, 0)] * 2, "idle")
    server.client.push("direct", {"w": f32(5, 6)})
    assert_same(server.client.pull(1), model | {"w": f32(2, 3)})


def test_metrics_average_as_they_would_flat_and_clients_are_counted(daemon):
    model = {"w": f32(0)}
    server = daemon(model, clients_per_round=2)
    about = pb.PartialSum(clients=3, metric_weights={"rare": 1})
    updates = [Update({"w": f32(1)}, weight) for weight in (1, 2, 3)]
    relay(server, model, updates, metrics={"loss": 2, "rare": 8}, partial_sum=about)
    server.kill()
    server.restart()
    server.client.push("direct", {"w": f32(3)}, 2, metrics={"loss": 6, "rare": 2})
    server.client.pull(1)
    history = server.client.history(per_client=True)
    (summary,) = history.round
    assert (summary.accepted, summary.relays, summary.relayed, summary.weight) == (2, 1, 3, 8)
    assert summary.metrics == {"loss": 3, "rare": 4}
    assert [(row.client, row.relayed) for row in history.trained] == [("relay", 3), ("direct", 0)]


def test_the_page_has_no_norm_for_a_partial_sum(daemon):
    model = {"w": f32(0, 0)}
    server = daemon(model, clients_per_round=2, reproducible=True)
    relay(server, model, [Update({"w": f32(1, 1)})], options={"reproducible": True})
    server.client.push("direct", {"w": f32(3, 4)})
    assert norms(server) == {"relay": None, "direct": 5}


def test_the_same_sum_again_is_a_repeat_and_any_other_is_not(daemon):
    model = {"w": f32(0)}
    server = daemon(model, clients_per_round=2)
    updates, fields = [Update({"w": f32(1)}, 2)], {"round": 1, "metrics": {"loss": 1}}
    assert not relay(server, model, updates, **fields).repeated
    assert relay(server, model, updates, **fields).repeated
    for about in pb.PartialSum(clients=2), pb.PartialSum(clients=1, metric_weights={"loss": 1}):
        refusal = refusal_of(relay, server, model, updates, partial_sum=about, **fields)
        assert refusal.reason == "already_counted"


@pytest.mark.parametrize("disk_budget", [None, "4MiB"], ids=["journal", "checkpoint"])
def test_a_kill_loses_no_partial_sum(daemon, disk_budget):
    (updates,) = make_rounds(1)
    calm = daemon(MODEL, clients_per_round=4, reproducible=True)
    push_tree(calm, updates, reproducible=True)
    server = daemon(MODEL, clients_per_round=4, reproducible=True, disk_budget=disk_budget)
    for name in "north", "south":
        push_site(server, name, updates, reproducible=True)
    if disk_budget:
        eventually((server.state_dir / "journal" / "000001.checkpoint").exists)
    server.kill()
    assert run_cli("verify", server.state_dir).returncode == 0
    server.restart(disk_budget=None)
    assert push_site(server, "north", updates, reproducible=True).repeated
    push_site(server, "alone", updates, reproducible=True)
    push_one(server, "direct", updates[1])
    assert_same(server.client.pull(1), calm.client.pull(1))
    assert_mean(server.client.pull(1), MODEL, updates)


# ---- Refusals

SMALL = {
    "half": np.array([60000, 0], np.float16),
    "double": np.zeros(2),
    "byte": np.zeros(2, np.uint8),
    "int": np.zeros(2, np.int32),
    "long": np.zeros(2, np.int64),
    "unsigned": np.zeros(2, np.uint64),
    "flag": np.zeros(2, bool),
    "mask": f32(np.inf, 0),
}
ONES = [Update({name: np.ones_like(array) for name, array in SMALL.items() if name != "mask"}, 2)] * 2


def faults(reproducible):
    """Each is a tensor's name, a Sum of two clients and a weight of 4, a reason, and part of the message."""

    def good(name):
        return sum_of(name, SMALL[name], ONES, reproducible)

    def having(name, value, deltas=0.0):
        terms = [[0, value / 2]] * 2
        changed = good(name).but(sums=binned(terms) if reproducible else np.sum(terms, axis=0).tobytes())
        weights = binned([4]) + binned([deltas]) if reproducible else bytes(48)
        return changed.but(delta_weight=deltas, binned_weights=weights)

    half = good("half")
    for changes, words in [
        ({"count": 0}, "a count from 1"),
        ({"count": 3}, "a count from 1"),
        ({"weight": np.nan}, "for each client"),
        ({"weight": 0, "exact_weight": exact(0)}, "for each client"),
        ({"weight": 5, "exact_weight": exact(5)}, "at most the update's"),
        ({"delta_weight": 4.5}, "a delta weight from 0"),
        ({"delta_weight": -1}, "a delta weight from 0"),
        ({"delta_weight": np.nan}, "a delta weight from 0"),
        ({"exact_weight": exact(0)}, "an exact weight"),
        ({"exact_weight": exact(4 - 2**171)}, "an exact weight"),
        ({"sums": b""}, "sums, unless"),
    ]:
        yield "half", half.but(**changes), "bad_weight", words
    yield "int", having("int", 4, deltas=1.0), "bad_weight", "no delta weight"
    yield "half", half.but(dtype="F32"), "type_mismatch", "--reproducible and --accumulate"
    yield "half", half.but(shape=(1, 2)), "shape_mismatch", "expected shape"
    yield "mask", half, "frozen_tensor", "got a sum"
    for name, mean in ("half", 65505), ("byte", 256), ("byte", -1), ("int", 2**31), ("flag", 1.01):
        yield name, having(name, 4.0 * mean), "out_of_range", "index 1"
    yield "double", having("double", 2.0**1001), "out_of_range", "index 1"
    yield "half", having("half", 4.0 * 66000, deltas=4.0), "out_of_range", "a mean of 66000 at index 1"
    for name, mean in ("long", 2**63), ("long", -(2**63) - 1), ("unsigned", 2**64), ("unsigned", -1):
        yield name, good(name).but(sums=exact(0) + exact(4 * mean)), "out_of_range", "index 1"
    if not reproducible:
        for value in np.nan, np.inf, -np.inf:
            yield "double", having("double", value), "non_finite", "index 1"
        return
    for weights in bytes(48), binned([4]) + binned([1]), binned([4, 2.0**70, -(2.0**70)]) + binned([0]):
        yield "half", half.but(binned_weights=weights), "bad_weight", "binned weights"
    over = 2**32 + 1
    for name, bins in [
        ("double", (1, 0, 0)),  # counts in a sum that says it is empty
        ("double", (over, 0, TOUCHED)),
        ("double", (0, 2**64 - over, TOUCHED)),
        ("double", (0, 0, TOUCHED | over)),
        ("double", (0, 0, TOUCHED | 63 << 57)),
        ("byte", (0, 0, TOUCHED | 40 << 57)),  # a level that would push everyone else's terms out
    ]:
        yield name, good(name).but(sums=bytes(24) + struct.pack("<3Q", *bins)), "out_of_range", "the bins"


@pytest.mark.parametrize("reproducible", [False, True])
def test_a_damaged_sum_is_refused_and_leaves_no_trace(daemon, reproducible):
    server = daemon(SMALL, clients_per_round=1, reproducible=reproducible)
    sound = partial_sum(SMALL, ONES, reproducible=reproducible)
    for name, wrong, reason, words in faults(reproducible):
        tensors = sound["tensors"] | {name: wrong.packed()}
        refusal = refusal_of(server.client.push, "relay", **sound | {"tensors": tensors})
        assert (refusal.reason, refusal.tensor) == (reason, name), refusal.message
        assert words in refusal.message
    server.client.push("relay", **sound)
    assert_mean(server.client.pull(1), SMALL, ONES)


def test_a_large_delta_counts_if_its_own_element_has_room(daemon):
    server = daemon(SMALL, clients_per_round=1)
    updates = [Update({"half": f32(-125504, 65504)}, 0.3, delta=True)] * 3
    relay(server, SMALL, updates)
    assert server.client.pull(1)["half"].tolist() == [-65504, 65504]


def test_a_wrong_header_is_refused(daemon):
    server = daemon(SMALL, clients_per_round=4)
    sound = partial_sum(SMALL, ONES) | {"metrics": {"loss": 1}}
    for changes, reason in [
        ({"partial_sum": None}, "malformed"),
        ({"partial_sum": pb.PartialSum()}, "malformed"),
        ({"tensors": {"double": np.ones(2)}}, "malformed"),
        ({"tensors": {"double": sound["tensors"]["double"].claiming(entries=1)}}, "malformed"),
        ({"weight": 2.0**54 + 4}, "bad_weight"),
        ({"partial_sum": pb.PartialSum(clients=2**64 - 1)}, "limit_exceeded"),
        ({"partial_sum": pb.PartialSum(clients=2**22 + 1)}, "limit_exceeded"),
        ({"partial_sum": pb.PartialSum(clients=2, metric_weights={"loss": 5})}, "bad_metric"),
        ({"partial_sum": pb.PartialSum(clients=2, metric_weights={"loss": np.nan})}, "bad_metric"),
        ({"partial_sum": pb.PartialSum(clients=2, metric_weights={"other": 1})}, "bad_metric"),
    ]:
        assert refusal_of(server.client.push, "relay", **sound | changes).reason == reason, changes
    assert server.client.push("relay", **sound | {"partial_sum": pb.PartialSum(clients=2**22)}).position == 1


@pytest.mark.parametrize(
    "options",
    [
        {"aggregator": "median"},
        {"aggregator": "scaffold"},
        {"aggregator": "fednova"},
        {"aggregator": "external"},
        {"clip_norm": 1},
        {"max_weight": 9},
        {"mode": "async"},
        {"dp_noise": 1, "clip_norm": 1, "dp_epsilon": 100, "dp_delta": 1e-5},
    ],
    ids=lambda options: "-".join(map(str, next(iter(options.items())))),
)
def test_what_cannot_honour_a_sum_says_so(daemon, options):
    model = {"w": f32(0)}
    server = daemon(model, clients_per_round=3, **options)
    why = server.client.status().sum_terms.refusal
    assert "--" + next(iter(options)).replace("_", "-") in why
    refusal = refusal_of(relay, server, model, [Update({"w": f32(1)})])
    assert refusal.reason == "incomplete"
    assert why in refusal.message


def test_the_status_gives_a_relay_its_terms(daemon):
    for options, terms in [
        ({"reproducible": True}, pb.SumTerms(reproducible=True, accumulate=pb.F64)),
        ({"accumulate": "f32"}, pb.SumTerms(accumulate=pb.F32)),
    ]:
        assert daemon({"w": f32(0)}, clients_per_round=1, **options).client.status().sum_terms == terms


def test_a_sum_whose_clients_sent_only_frozen_tensors_takes_its_place(daemon):
    server = daemon(SMALL, clients_per_round=2)
    server.client.push("idle", {}, weight=5, partial_sum=pb.PartialSum(clients=2))
    server.restart()
    server.client.push("relay", **partial_sum(SMALL, ONES))
    assert_mean(server.client.pull(1), SMALL, ONES)
