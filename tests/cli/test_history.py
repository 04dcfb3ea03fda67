"""history, and what status and pull make of evaluations."""

import csv
import io
import itertools

import fedagg
import pytest

from tests.harness import assert_same, eventually, f32, load_model, pb

from .results import json_of, output_of

ACCURACIES = [0.5, 0.9, 0.1 + 0.2]  # of versions 0, 1 and 2


def evaluate(server, version):
    for name in "ab":
        assert server.client.wait(name, evaluates=True, after_round=99).evaluate.base_version == version
        report = pb.ReportRequest(
            client=name, version=version, weight=1, metrics={"accuracy": ACCURACIES[version]}
        )
        assert server.client.stub.Report(report, timeout=60).counted


@pytest.fixture
def server(daemon):
    """Two rounds of two clients. The second makes the model worse, which ends the run."""
    started = daemon({"w": f32(0)}, clients_per_round=2, keep_best="accuracy:max", stop_after_stalled=1)
    evaluate(started, 0)
    for version in (1, 2):
        started.client.push("a", {"w": f32(version)}, 10, metrics={"loss": 0.5})
        started.client.push("b", {"w": f32(version)}, 30, metrics={"loss": 1.0, "weight": 3})
        evaluate(started, version)
    assert started.client.wait("a", after_round=99).HasField("finished")
    eventually(lambda: len(list(started.client.stub.GetHistory(pb.HistoryRequest(), timeout=60))) == 5)
    return started


def test_the_tables_and_the_best_version(server, tmp_path):
    lines = [" ".join(line.split()) for line in output_of(server.cli("history", "--per-client")).splitlines()]
    assert lines[0] == "2 rounds published, and 3 versions evaluated"
    assert sum(line.startswith("2 2 40 ") and "loss=0.875" in line for line in lines) == 1
    assert {
        "1 2 2 accuracy=0.9 (best so far)",
        "2 2 2 accuracy=0.3",
        "2 a trained 10 4 B loss=0.5",
        "0 b evaluated 1 accuracy=0.5",
    } <= set(lines)
    assert "trained" not in output_of(server.cli("history"))

    status = output_of(server.cli("status"))
    for part in ("Best      version 1\n", "Stopped   early, with round 2 the last", "accuracy=0.9"):
        assert part in status
    assert "Saved version 1" in output_of(server.cli("pull", tmp_path / "best", "--best"))
    assert_same(load_model(tmp_path / "best"), {"w": f32(1)})


def test_json_and_csv(server):
    history = json_of(server.cli("history", "--per-client", "--json"))
    assert [(row["round"], row["metrics"]["loss"]) for row in history["rounds"]] == [(1, 0.875), (2, 0.875)]
    assert [row["metrics"]["accuracy"] for row in history["evaluations"]] == pytest.approx(ACCURACIES)
    assert sorted((row["kind"], row["version"], row["client"]) for row in history["clients"]) == [
        *(("evaluated", version, name) for version in (0, 1, 2) for name in "ab"),
        *(("trained", version, name) for version in (1, 2) for name in "ab"),
    ]

    table = output_of(server.cli("history", "--per-client", "--csv"))
    rows = list(csv.DictReader(io.StringIO(table), strict=True))
    assert len(rows) == 15
    assert all(None not in row and None not in row.values() for row in rows)  # no cell too many or too few
    cells = {
        (row["kind"], row["version"], row["client"]): {k: v for k, v in row.items() if v} for row in rows
    }
    assert cells["round", "1", ""].items() >= {("clients", "2"), ("weight", "40"), ("metrics.weight", "3")}
    assert cells["evaluation", "1", ""].items() >= {("best", "true"), ("timed_out", "false")}
    assert float(cells["evaluated", "2", "a"]["metrics.accuracy"]) == ACCURACIES[2]
    assert cells["trained", "2", "a"] == {
        "kind": "trained",
        "version": "2",
        "client": "a",
        "weight": "10",
        "payload_bytes": "4",
        "metrics.loss": "0.5",
    }


def test_names_in_csv_are_neither_split_nor_formulas(daemon):
    formulas, others = ["=1+1", "+1", "-1", "@SUM(A1)"], ['a,"b"', "é-1", "site-a"]
    server = daemon({"w": f32(0)}, clients_per_round=7)
    for name in formulas + others:
        server.client.push(name, {"w": f32(1)}, metrics={'=a,"b"': -1})
    server.client.pull(1)
    _, *rows = csv.DictReader(io.StringIO(output_of(server.cli("history", "--per-client", "--csv"))))
    assert sorted(row["client"] for row in rows) == sorted([f"'{name}" for name in formulas] + others)
    assert {row['metrics.=a,"b"'] for row in rows} == {"-1"}


def test_a_daemon_with_no_model(daemon, push, tmp_path):
    server = daemon(None)
    assert "Model     none yet" in output_of(server.cli("status"))
    assert json_of(server.cli("history", "--json")) == {"rounds": [], "evaluations": [], "clients": []}
    assert "no best version" in server.cli("pull", tmp_path / "best", "--best").stderr
    result = push(server, "a", {"w": f32(1)}, "--sparse", "--json", "--patience", "500ms")
    assert json_of(result, 3)["reason"] == "no_model"


def test_no_separator_makes_a_formula_of_a_name_in_either_export(daemon):
    names = ["a;=1+1;", 'b;"=1+1";', "c |@x", "d: -1", "e,+1", " =1"]
    server = daemon({"w": f32(0)}, clients_per_round=len(names))
    for name in names:
        server.client.push(name, {"w": f32(1)}, metrics={name: 1})
    server.client.pull(1)
    with fedagg.Client(server.address, "reader") as client:
        tables = [client.history(per_client=True).to_csv()]
    tables.append(output_of(server.cli("history", "--per-client", "--csv")))
    for table, separator in itertools.product(tables, ",;|: \t"):
        cells = [cell for row in csv.reader(io.StringIO(table), delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip(' "').startswith(("=", "+", "-", "@"))]
    for table in tables:
        assert "a;'=1+1;" in [row["client"] for row in csv.DictReader(io.StringIO(table))]
