"""--aggregator external: a Python admin reads each closed round, and publishes the next version."""

import contextlib
import re
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import fedagg
import numpy as np
import pytest

from tests.harness import (
    BF16,
    BINARY,
    ROOT,
    Upload,
    assert_same,
    blocks,
    eventually,
    f32,
    failure_of,
    pb,
    pb_grpc,
    push_messages,
    refusal_of,
    rows,
    run_cli,
    sparse,
)
from tests.python.relay import DOWN, UP, Relay
from tests.scale.gauges import assert_within_plan, peak_memory


@pytest.fixture
def external(daemon):
    """Gives `external(model, **options)`: a daemon under the rule, and its admin."""
    with contextlib.ExitStack() as admins:

        def start(model, **options):
            server = daemon(model, aggregator="external", **options)
            return server, admins.enter_context(fedagg.Admin(server.address, patience=60))

        yield start


def close_round(server, admin, *updates):
    for number, tensors in enumerate(updates):
        server.client.push(f"c{number}", tensors)
    return next(admin.closed_rounds())


def reason_of(call, *args, **kwargs):
    with pytest.raises(fedagg.Refused) as raised:
        call(*args, **kwargs)
    return raised.value.reason


def mean(updates):
    total = sum(update.weight for update in updates)
    return {"w": sum(update.weight * update.weights["w"] for update in updates) / total}


def payload_files(server):
    return list((server.state_dir / "journal").glob("*.payload"))


@pytest.mark.threads
def test_a_rule_runs_a_whole_run(external):
    rng = np.random.default_rng(1)
    deltas = rng.normal(size=(3, 3, 1000)).astype(np.float32)
    server, admin = external({"w": np.zeros(1000, np.float32)}, rounds=3, clients_per_round=3)

    def train():
        for number, round_deltas in enumerate(deltas):
            server.client.pull(number)
            for client, delta in enumerate(round_deltas):
                server.client.push(f"c{client}", {"w": delta}, delta=True)

    with ThreadPoolExecutor() as pool:
        training = pool.submit(train)
        receipts = [
            closed.publish(
                {"w": np.max([update.delta["w"] for update in closed.updates()], axis=0)}, delta=True
            )
            for closed in admin.closed_rounds()
        ]
        training.result()
    assert [(receipt.round, receipt.accepted, receipt.durable) for receipt in receipts] == [
        (number, True, True) for number in (1, 2, 3)
    ]
    expected = np.zeros(1000, np.float32)
    for number, round_deltas in enumerate(deltas, 1):
        expected = (expected.astype(np.float64) + round_deltas.max(axis=0)).astype(np.float32)
        assert_same(server.client.pull(number), {"w": expected})
    eventually(lambda: not payload_files(server))
    assert not re.search("error|warning", server.log, re.IGNORECASE)


def test_every_form_of_update_reads_as_weights_and_as_a_delta(external):
    base = np.arange(40, dtype=np.float32).reshape(10, 4)
    model = {"w": base, "n": np.array(5), "b": np.ones(3, BF16), "fixed": f32(1), "own": f32(1)}
    quantised = np.arange(-20, 20).reshape(10, 4)
    expected = {
        name: np.zeros((10, 4)) for name in ("full", "half", "sparse", "rows", "i4", "blocks", "empty")
    }
    expected["full"] += 0.5
    expected["half"] -= 2
    expected["sparse"].flat[[39, 2]] = 7, 8
    expected["rows"][3] = 1, 2, 3, 4
    expected["blocks"] += quantised * np.repeat([0.5, 2, 4], 16)[:40].reshape(10, 4)
    expected["i4"] += (quantised % 16 - 8) * np.repeat([0.5, 2], 32)[:40].reshape(10, 4)
    server, admin = external(model, clients_per_round=8, freeze="fixed", local="own")
    push = server.client.push
    rest = {
        "b": np.full(3, 3, BF16),
        "own": f32(9),
        "fixed": f32(1),
        "w": base + 0.5,
        "n": np.array(2**60 + 1),
    }
    push("full", rest, 3, metrics={"loss": 0.25})
    push("half", {"w": np.full((10, 4), -2, np.float16)}, delta=True)
    push("abstains", {}, 0)
    push("sparse", {"w": sparse([39, 2], f32(7, 8), (10, 4), np.int64)})
    push("rows", {"w": rows([3], f32(1, 2, 3, 4).reshape(1, 4), (10, 4))})
    push("i4", {"w": blocks([0.5, 2], quantised % 16 - 8, 32, "I4")})
    push("blocks", {"w": blocks([0.5, 2, 4], quantised, 16)})
    push("empty", {"w": sparse([], f32(), (10, 4))})

    closed = next(admin.closed_rounds())
    closed.model["w"][:] = -1  # the caller's own
    updates = closed.updates()
    assert [update.client for update in updates] == list(expected)
    for update in updates:
        assert_same({"w": update.delta["w"]}, {"w": expected[update.client]})
        assert_same({"w": update.weights["w"]}, {"w": expected[update.client] + base})
    first = updates[0]
    assert (first.weight, first.metrics) == (3, {"loss": 0.25})
    assert (set(first.weights), set(first.delta)) == ({"w", "n", "b"}, {"w", "b"})
    assert first.weights["n"].item() == 2**60 + 1
    assert first.delta["b"].tolist() == [2, 2, 2]
    assert [update.client for update in updates[-2:]] == ["blocks", "empty"]


def test_updates_come_clipped_and_capped_but_the_result_is_not(external):
    server, admin = external(
        {"w": f32(1, 1), "n": np.array(0)}, clients_per_round=3, clip_norm=5, max_weight=10
    )
    server.client.push("full", {"w": f32(7, 9), "n": np.array(100)}, 1000)
    server.client.push("sparse", {"w": sparse([1], f32(-20), (2,))}, 2)
    server.client.push("small", {"w": f32(1, 2)}, delta=True)
    before = next(admin.closed_rounds())
    server.kill()
    server.start()
    updates = list(before.updates())
    assert [update.weight for update in updates] == [10, 2, 1]
    assert [update.delta["w"].tolist() for update in updates] == [[3, 4], [0, -5], [1, 2]]
    assert [update.weights["w"].tolist() for update in updates] == [[4, 5], [1, -4], [2, 3]]
    assert updates[0].weights["n"] == 100
    before.publish({"w": f32(100, 100)})
    assert server.client.pull(1)["w"].tolist() == [100, 100]


def test_a_header_of_many_tensors_spans_messages(external):
    model = {f"{'layer.' * 20}{number}": f32(number) for number in range(700)}
    server, admin = external(model)
    server.client.push("a", {name: value + 1 for name, value in reversed(model.items())}, per_header=100)
    closed = next(admin.closed_rounds())
    closed.publish(closed.updates()[0].weights)
    assert_same(server.client.pull(1), {name: value + 1 for name, value in model.items()})


def test_a_waiting_round_says_so_serves_pulls_and_stops_cleanly(external):
    server, admin = external({"w": f32(1)})
    close_round(server, admin, {"w": f32(2)})
    assert "awaiting_admin" in server.cli("status").stdout
    assert server.get("/readyz").status == 200
    assert_same(server.client.pull(), {"w": f32(1)})
    server.stop()
    assert server.kept_versions() == [0]
    assert not re.search("error|warning", server.log, re.IGNORECASE)
    assert run_cli("verify", server.state_dir).returncode == 0
    server.start()
    assert next(admin.closed_rounds()).updates()[0].weights["w"].tolist() == [2]


def test_a_wrong_result_is_refused_whole_and_a_right_one_may_be_partial(external):
    model = {"w": f32(1, 1), "v": f32(5), "n": np.array([1, 1]), "fixed": f32(1)}
    server, admin = external(model, freeze="fixed")
    server.client.push("a", {"w": f32(2, 2), "v": f32(6)}, metrics={"loss": 9, "accuracy": 0.5})
    closed = next(admin.closed_rounds())
    for reason, wrong in [
        ("unknown_tensor", {"x": f32(1)}),
        ("shape_mismatch", {"w": f32(1)}),
        ("non_finite", {"w": f32(1, np.nan)}),
        ("out_of_range", {"w": np.array([1, 1e300])}),
        ("frozen_tensor", {"fixed": f32(2)}),
    ]:
        assert reason_of(closed.publish, {"v": f32(99)} | wrong) == reason
    assert reason_of(closed.publish, {"v": f32(99)}, metrics={"loss": np.inf}) == "bad_metric"
    with pytest.raises(ValueError, match="cannot hold"):
        closed.publish({"n": np.array([1, np.nan])})
    assert server.client.status().state == "awaiting_admin"

    result = {"w": fedagg.Sparse([1], f32(3), [2]), "n": np.array([2.5, 3.5])}
    closed.publish(result, metrics={"loss": 1, "kept": 7})
    assert_same(server.client.pull(1), model | {"w": f32(1, 4), "n": np.array([2, 4])})
    assert server.client.history().round[0].metrics == {"loss": 1, "kept": 7, "accuracy": 0.5}


def test_an_optimiser_steps_towards_the_result(external):
    server, admin = external({"w": f32(0)}, optimizer="momentum", server_lr=0.5, beta1=0.5)
    close_round(server, admin, {"w": f32(99)}).publish({"w": f32(4)})
    assert_same(server.client.pull(1), {"w": f32(0.5 * 4)})
    server.client.push("a", {"w": f32(99)})
    server.kill()
    server.start()
    next(admin.closed_rounds()).publish({"w": f32(8)}, delta=True)
    assert_same(server.client.pull(2), {"w": f32(2 + 0.5 * (0.5 * 4 + 8))})


def test_an_empty_result_or_an_empty_round_repeats_the_model(external):
    server, admin = external({"w": f32(1)}, rounds=2)
    close_round(server, admin, {"w": f32(2)}).publish({}, metrics={"kept": 0})
    server.client.push("a", {}, 0)
    assert list(admin.closed_rounds()) == []
    assert_same(server.client.pull(2), {"w": f32(1)})
    assert [summary.metrics for summary in server.client.history().round] == [{"kept": 0}, {}]


def test_publishing_again_is_harmless_even_after_a_kill(external):
    server, admin = external({"w": f32(1)})
    closed = close_round(server, admin, {"w": f32(2)})
    assert not closed.publish({"w": f32(1)}, delta=True).repeated
    assert closed.publish({"w": f32(1)}, delta=True).repeated
    server.kill()
    server.start()
    assert closed.publish({"w": f32(1)}, delta=True).repeated
    with pytest.warns(fedagg.UpdateWarning, match="published already"):
        assert not closed.publish({"w": f32(5)}, delta=True).accepted
    assert reason_of(list, closed.updates()) == "stale_round"
    assert server.client.status().version == 1
    assert_same(server.client.pull(), {"w": f32(2)})


@pytest.mark.threads
@pytest.mark.filterwarnings("ignore::fedagg.UpdateWarning")
def test_of_several_admins_one_wins(external):
    size = 300_000
    server, admin = external({"w": np.zeros(size, np.float32)})
    with ThreadPoolExecutor(4) as pool:
        for number in range(1, 4):
            closed = close_round(server, admin, {"w": np.ones(size, np.float32)})
            results = [{"w": np.full(size, value, np.float32)} for value in range(4)]
            accepted = [receipt.accepted for receipt in pool.map(closed.publish, results)]
            assert accepted.count(True) == 1
            assert_same(server.client.pull(number), results[accepted.index(True)])
    eventually(lambda: not payload_files(server))


def test_reading_and_publishing_outlast_kills_and_broken_links(external):
    values = np.random.default_rng(2).normal(size=(3, 1_500_000)).astype(np.float32)
    server, _ = external({"w": np.zeros_like(values[0])}, clients_per_round=3, rounds=1)

    def crash():
        server.kill()
        server.start()

    server.client.push("a", {"w": values[0]}, 1)
    crash()
    server.client.push("b", {"w": values[1]}, 1)
    server.client.push("c", {"w": values[2]}, 2)
    with Relay(server.address) as relay, fedagg.Admin(relay.address, patience=60) as admin:
        for closed in admin.closed_rounds():
            relay.cut_after(DOWN, 10_000_000, crash)
            result = mean(list(closed.updates()))
            assert relay.bytes[DOWN] < 4.5 * values[0].nbytes  # the model, and each update about once
            relay.cut_after(UP, 5_000_000, crash)
            relay.cut_at(DOWN, b"Publish::Commit", crash)  # in the receipt
            assert closed.publish(result).repeated
        assert not relay.has_cues_left
    expected = np.average(values.astype(np.float64), axis=0, weights=[1, 1, 2])
    assert_same(server.client.pull(1), {"w": expected.astype(np.float32)})
    assert not payload_files(server)


def test_a_result_is_not_taken_for_a_round_that_closed_again_with_other_updates(external):
    server, admin = external({"w": f32(0)}, durability="round")
    old = close_round(server, admin, {"w": f32(2)})
    server.kill()
    server.start()
    new = close_round(server, admin, {"w": f32(4)})
    assert reason_of(list, old.updates()) == "stale_round"
    with pytest.warns(fedagg.UpdateWarning, match="other updates"):
        assert not old.publish({"w": f32(2)}).accepted
    new.publish(mean(new.updates()))
    assert_same(server.client.pull(1), {"w": f32(4)})


@pytest.mark.threads
def test_a_result_that_meets_a_full_disk_is_published_once_there_is_room(external):
    server, admin = external({"w": np.zeros(500_000, np.float32)})
    closed = close_round(server, admin, {"w": sparse([0], f32(1), (500_000,))})
    result = {"w": fedagg.Sparse([1], f32(3), [500_000])}
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    with fedagg.Admin(server.address, patience=0.5) as hasty:
        assert reason_of(next(hasty.closed_rounds()).publish, result) == "storage_failed"
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
    server.client.pull(1)
    assert closed.publish(result).repeated
    assert server.client.pull()["w"][:3].tolist() == [0, 3, 0]


def test_a_damaged_update_is_noticed(external):
    server, admin = external({"w": f32(0)})
    closed = close_round(server, admin, {"w": f32(2)})
    (file,) = payload_files(server)
    file.write_bytes(f32(3).tobytes())
    with pytest.raises(fedagg.Error, match="does not match its digest"):
        closed.updates()[0]


def test_stock_stubs_are_told_what_is_wrong(external):
    server, _ = external({"w": f32(0)})
    stub = pb_grpc.AdminStub(server.client.channel)
    server.client.push("a", {"w": f32(2)})
    seal = list(stub.AwaitClose(pb.CloseRequest()))[-1].closed.seal
    for reason, wrong in [
        ("malformed", {"seal": 0}),
        ("stale_round", {"seal": seal ^ 2}),
        ("future_round", {"round": 2}),
        ("wrong_run", {"run_id": "another"}),
    ]:
        fields = {"round": 1, "seal": seal} | wrong
        assert failure_of(list, stub.ReadUpdate(pb.UpdateRequest(**fields)))[1] == reason
        with Upload(stub.Publish, 60) as upload:
            assert refusal_of(upload.finish, *push_messages("", {"w": f32(1)}, **fields)).reason == reason
    for beyond in {"index": 1}, {"offset": 5}:
        assert (
            failure_of(list, stub.ReadUpdate(pb.UpdateRequest(round=1, seal=seal, **beyond)))[1] == "invalid"
        )


def test_other_rules_and_options_are_refused(daemon):
    server = daemon({"w": np.zeros(200_000, np.float32)})
    with fedagg.Admin(server.address) as admin, pytest.raises(fedagg.Refused, match="--aggregator external"):
        next(admin.closed_rounds())
    with Upload(pb_grpc.AdminStub(server.client.channel).Publish, 60) as upload:
        assert refusal_of(upload.finish, *push_messages("", {}, round=1, seal=1)).reason == "invalid"
    server.stop()
    for words, options in [
        ("cannot be combined", {"mode": "async"}),
        ("cannot be combined", {"reproducible": True}),
        ("--disk-budget", {"disk_budget": "2MiB"}),  # room for the update, but not for the result too
    ]:
        result = run_cli(
            *server.arguments(aggregator="external", state_dir=server.folder / "other", **options)
        )
        assert result.returncode != 0
        assert words in result.stderr


@pytest.mark.release
def test_the_daemons_memory_is_flat(external):
    update = {"w": np.ones(4_000_000, np.float32)}
    server, admin = external(update, clients_per_round=12, memory_budget="8MiB", threads=1)
    closed = close_round(server, admin, *[update] * 12)
    before = peak_memory(server)
    result = mean(closed.updates())
    assert peak_memory(server) - before < 4 << 20
    closed.publish(result)
    assert_within_plan(server)


def example_with(words):
    examples = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/guides/external-rules.md").read_text(), re.DOTALL
    )
    (example,) = (block for block in examples if words in block)
    return example


@pytest.mark.threads
def test_the_manuals_loop_holds_and_combines_from_any_point_of_a_run(external):
    server, admin = external({"w": f32(0)}, hold=True, rounds=3)
    example = {}
    exec(example_with("def steer"), example)
    next(admin.rounds()).release()
    server.client.push("a", {"w": f32(1)}, delta=True)
    server.kill()
    server.start()

    def train():
        for weight in 0, 1:  # the round of the abstention is never offered
            task = server.client.wait("a").task
            server.client.push("a", {"w": f32(10)}, weight, delta=True, round=task.round)

    with ThreadPoolExecutor() as pool:
        training = pool.submit(train)
        example["steer"](admin, lambda _, updates: mean(updates))
        training.result()
    assert [server.client.pull(version)["w"][0] for version in (1, 2, 3)] == [1, 1, 11]


def test_the_manuals_rule_takes_a_model_with_tied_names():
    example = {}
    exec(example_with("fedagg.Server").partition("def train")[0], example)
    options = {"aggregator": "external", "rounds": 1, "binary": BINARY}
    with (
        fedagg.Server(dict.fromkeys(["wte", "head"], f32(0)), **options) as server,
        fedagg.Client(server.address, name="a") as client,
        server.admin() as admin,
    ):
        client.push({"wte": f32(3)}, weight=1)
        closed = next(admin.closed_rounds())
        closed.publish(example["geometric_median"](closed.model, closed.updates()))
        assert_same(client.pull(1), {"wte": f32(3), "head": f32(3)})


def test_the_manuals_example_prints_what_it_says():
    example = example_with("fedagg.Server")
    output = subprocess.check_output([sys.executable, "-c", example], text=True, timeout=60)
    assert output == example.rpartition("# ")[2]
