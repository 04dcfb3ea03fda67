"""What receipts, refusals and /metrics say that a request cost."""

import subprocess

import numpy as np
import pytest

from tests.harness import Daemon, f32, push_messages, refusal_of, run_cli, sparse

from .metrics import Metrics, metrics_when

MODEL = {"w": f32(0, 0)}
UPDATE = {"w": f32(1, 2)}
PUSH_PHASES = {f"Push::{phase}" for phase in ("Admit", "Receive", "Check", "Commit")}


def wire_size(messages):
    """gRPC puts five bytes before each message."""
    return sum(5 + message.ByteSize() for message in messages)


def assert_phases_fit_in_the_call(cost):
    phases = [seconds for path, seconds in cost.seconds.items() if path.count("::") == 1]
    assert min(phases) >= 0
    assert 0 < sum(phases) <= cost.seconds["Push"]


def test_a_receipt_shows_its_phases_and_bytes(daemon):
    server = daemon(MODEL)
    messages = push_messages("a", UPDATE)
    responses = list(server.client.stub.Push(iter(messages), timeout=60))
    cost = responses[-1].receipt.cost
    assert set(cost.seconds) >= PUSH_PHASES
    assert_phases_fit_in_the_call(cost)
    assert cost.bytes["in"] == wire_size(messages)
    assert cost.bytes["out"] == wire_size(responses[:-1])

    metrics = metrics_when(server, "requests_total", 1, call="Push", outcome="ok")
    assert metrics.total("request_bytes_sum", call="Push", kind="in") == wire_size(messages)
    assert metrics.total("request_bytes_sum", call="Push", kind="out") == wire_size(responses)


@pytest.mark.parametrize(
    ("update", "reason", "reached"),
    [
        ({"w": f32(1, 2, 3)}, "shape_mismatch", "Push::Admit"),
        ({"w": f32(1, np.nan)}, "non_finite", "Push::Receive"),
    ],
)
def test_a_refusal_is_measured_as_far_as_it_got(daemon, update, reason, reached):
    server = daemon(MODEL)
    cost = refusal_of(server.client.push, "a", update).cost
    assert reached in cost.seconds
    assert "Push::Commit" not in cost.seconds
    assert_phases_fit_in_the_call(cost)
    assert cost.bytes["in"] > 0

    metrics = metrics_when(server, "requests_total", 1, call="Push", outcome=reason)
    assert metrics.total("phase_wall_seconds_count", phase=reached, ok="false") == 1
    assert metrics.total("request_bytes_sum", call="Push", kind="in", ok="false") >= cost.bytes["in"]
    assert metrics.samples("phase_wall_seconds_count", ok="true") == []
    whole = metrics.total("phase_wall_seconds_sum", phase="Push")
    assert metrics.total("phase_self_seconds_total") == pytest.approx(whole, rel=1e-12)


def test_predicted_bytes_are_the_bytes_that_come(daemon):
    model = {"dense": np.zeros((300, 1000), np.float32), "table": np.zeros(5000, np.float32)}
    update = {"dense": np.ones((300, 1000), np.float16), "table": sparse([7, 4000], f32(1, 2), (5000,))}
    header, *chunks = push_messages("a", update)
    server = daemon(model)
    with server.client.upload(header) as upload:
        predicted = upload.admission().payload_bytes
        receipt = upload.finish(*chunks)
    assert predicted == receipt.payload_bytes == sum(len(message.chunk) for message in chunks)
    assert receipt.cost.bytes["in"] == wire_size([header, *chunks])


def test_an_update_that_goes_to_disk_is_charged_for_it(daemon):
    values = np.ones(1 << 20, np.float32)
    server = daemon({"w": values}, memory_budget="1MiB", durability="round")
    assert server.client.push("a", {"w": values}).cost.bytes["disk_written"] >= values.nbytes


def test_a_download_is_charged_what_it_sent(daemon):
    server = daemon({"w": np.zeros(700_000, np.float32)})
    responses = list(server.client.start_pull())
    metrics = metrics_when(server, "requests_total", 1, call="Pull", outcome="ok")
    assert metrics.total("request_bytes_sum", call="Pull", kind="out") == wire_size(responses)
    assert metrics.total("phase_wall_seconds_count", phase="Pull::Send") == 1


def test_bytes_show_while_an_upload_runs_and_after_it_is_cancelled(daemon):
    values = np.ones(1 << 19, np.float32)
    server = daemon({"w": values})
    sent = push_messages("a", {"w": values})[:2]
    with server.client.upload(*sent):
        assert metrics_when(server, "bytes_total", wire_size(sent), kind="in").total("requests_total") == 0
    metrics = metrics_when(server, "requests_total", 1, call="Push", outcome="cancelled")
    assert metrics.total("request_bytes_sum", call="Push", kind="in", ok="false") == wire_size(sent)


@pytest.mark.threads
def test_the_shares_of_folds_add_up_to_what_was_measured(daemon):
    model = {"a": np.zeros(50_001, np.float32), "b": np.zeros(777, np.float32)}
    server = daemon(model, clients_per_round=11, cost_measurements="wall,cpu,queue")
    for site in range(11):
        server.client.push(f"site-{site}", model if site % 2 else {"b": model["b"]})
    metrics = metrics_when(server, "phase_wall_seconds_count", 11, phase="Push::Fold::FedAvg")
    for measurement in ("wall", "cpu"):
        whole = metrics.total("shared_seconds_total", phase="Push::Fold", measurement=measurement)
        shares = metrics.total(f"phase_{measurement}_seconds_sum", phase="Push::Fold::FedAvg")
        assert round(shares * 1e9) == round(whole * 1e9) > 0
    assert metrics.total("phase_queue_seconds_count", phase="Push::Fold") == 11
    assert metrics.total("phase_cpu_seconds_sum", phase="Push::Receive") > 0


@pytest.fixture
def used_server(daemon):
    server = daemon(MODEL, cost_measurements="wall,cpu,queue")
    refusal_of(server.client.push, "site-x", {'odd"name': f32(1)})
    server.client.wait("site-x")
    server.client.push("site-x", UPDATE)
    server.client.pull(1)
    server.client.status()
    metrics_when(server, "requests_total", 5)
    return server


def test_histograms_are_cumulative_and_labels_hold_nothing_from_clients(used_server):
    metrics = Metrics(used_server)
    histograms = [
        family.name.removeprefix("fedagg_") for family in metrics.families if family.type == "histogram"
    ]
    assert len(histograms) == 4
    for name in histograms:
        for count in metrics.samples(f"{name}_count"):
            buckets = [
                (float(s.labels["le"]), s.value) for s in metrics.samples(f"{name}_bucket", **count.labels)
            ]
            assert buckets == sorted(buckets) == sorted(buckets, key=lambda bucket: bucket[1])
            assert buckets[-1] == (np.inf, count.value)
    assert {s.labels["call"] for s in metrics.samples("requests_total")} == {"Push", "Pull", "Wait", "Status"}
    text = used_server.get("/metrics").text
    assert "site-x" not in text
    assert "odd" not in text


def test_promtool_finds_no_fault(used_server):
    subprocess.run(
        ["promtool", "check", "metrics"], input=used_server.get("/metrics").text, text=True, check=True
    )


def test_a_receipt_shows_only_what_was_chosen(daemon):
    server = daemon(MODEL, cost_accessors="none", cost_measurements="queue")
    assert server.client.push("a", UPDATE).cost.ByteSize() == 0
    assert server.client.pull(1)["w"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("option", "known"),
    [("cost_accessors", "request, process, none"), ("cost_measurements", "wall, cpu, queue")],
)
def test_an_unknown_name_stops_the_start(tmp_path, option, known):
    server = Daemon(tmp_path, MODEL)
    result = run_cli(*server.arguments(**{option: "sundial"}))
    assert result.returncode != 0
    assert f"'sundial'; choose from: {known}" in result.stderr
    assert not server.model_path(0).exists()
