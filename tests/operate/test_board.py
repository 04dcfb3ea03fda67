"""/board: the norms, outliers, costs and refusals behind the page."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.harness import blocks, eventually, f32, refusal_of, run_cli, sparse


def board(server, query=""):
    return json.loads(server.get(f"/board?{query}").text)


def rows(server, query=""):
    return {row["name"]: row for row in board(server, query)["clients"]["rows"]}


def norms(server):
    """A fold is noted before its round is published."""
    server.client.pull(server.client.status().open_round - 1)
    return {name: row["norm"] for name, row in rows(server).items()}


def play(server, lengths):
    for name, length in lengths.items():
        receipt = server.client.push(name, {"w": f32(0, length)}, delta=True)
    server.client.pull(receipt.round)


def outliers(server):
    return [row["name"] for row in board(server)["outliers"]["rows"]]


@pytest.mark.parametrize(
    ("options", "error"), [({}, 0.03), ({"norms": "exact"}, 1e-6), ({"norms": "off", "clip_norm": 1}, 1e-6)]
)
def test_norms_are_numpys(daemon, options, error):
    random = np.random.default_rng(0)
    model = {"large": random.normal(size=700_001).astype("f4"), "small": f32(1, 2, 3)}
    change = (random.normal(size=700_001) * np.linspace(0, 2, 700_001)).astype("f4")
    whole = {"large": model["large"] + change, "small": f32(1, 2, 403)}
    codes = random.integers(-127, 127, 700_001).astype("i1")
    scales = random.uniform(1, 1.1, 171).astype("f4")
    server = daemon(model, clients_per_round=5, **options)
    server.client.push("whole", whole)
    server.client.push("delta", {"large": 3 * change}, delta=True)
    server.client.push("sparse", {"large": sparse(np.arange(9000) * 7, change[:9000], (700_001,))})
    server.client.push("blocks", {"large": blocks(scales, codes, 4096)})
    server.client.push("abstains", whole, weight=0)
    expected = {
        "whole": np.hypot(np.linalg.norm(whole["large"].astype("f8") - model["large"]), 400),
        "delta": 3 * np.linalg.norm(change.astype("f8")),
        "sparse": np.linalg.norm(change[:9000].astype("f8")),
        "blocks": np.linalg.norm(codes * np.repeat(scales.astype("f8"), 4096)[:700_001]),
    }
    measured = norms(server)
    assert measured.pop("abstains") is None
    assert measured == pytest.approx(expected, rel=error)
    assert board(server)["rule"]["norms"] == ("exact" if options else "sampled")


def test_a_sample_reaches_all_over_a_tensor(daemon):
    change = np.outer(np.sin(np.linspace(0, np.pi, 784)), np.ones(200)).astype("f4")
    server = daemon({"w": np.zeros_like(change)})
    server.client.push("a", {"w": change})
    assert norms(server) == {"a": pytest.approx(np.linalg.norm(change), rel=0.05)}


def test_norms_can_be_turned_off(daemon):
    server = daemon({"w": f32(0, 0)}, norms="off")
    play(server, {"a": 1})
    assert (norms(server), board(server)["norms"]) == ({"a": None}, [])


def test_outliers_are_judged_within_their_round(daemon):
    server = daemon({"w": f32(0, 0)}, clients_per_round=7)
    usual = {"a": 90, "b": 100, "c": 110, "d": 120, "e": 150}
    play(server, usual | {"huge": 1e30, "still": 0})
    assert outliers(server) == ["still", "huge"]
    assert rows(server)["e"]["standing"] == {"round": 1, "ratio": pytest.approx(150 / 110), "outlier": False}

    server.client.push("huge", {"w": f32(0, 1)}, delta=True)
    assert "huge" in outliers(server)  # until its new update has peers
    play(server, {name: length / 100 for name, length in usual.items()} | {"still": 100})
    assert outliers(server) == ["still"]


def test_a_wide_spread_is_not_a_crowd_of_outliers(daemon):
    lengths = {f"site-{power}": 2.0**power for power in range(8)} | {"far": 2.0**20}
    server = daemon({"w": f32(0, 0)}, clients_per_round=9)
    play(server, lengths)
    logs = np.log(list(lengths.values()))
    reach = 3.5 * 1.4826 * np.median(abs(logs - np.median(logs)))
    (spread,) = board(server)["norms"]
    assert [spread["low"], spread["high"]] == pytest.approx(
        np.exp(np.median(logs) + np.array([-reach, reach]))
    )
    assert outliers(server) == ["far"]


def test_norms_at_the_ends_of_the_range_are_still_json(daemon):
    server = daemon({"w": np.zeros(2)}, clients_per_round=3)
    for name, length in {"a": 0.0, "b": 0.0, "c": 1e200}.items():
        server.client.push(name, {"w": np.array([0, length])}, delta=True)
    assert norms(server) == {"a": 0, "b": 0, "c": 1e200}
    assert outliers(server) == ["c"]


def test_costs_are_the_receipts_and_a_repeat_is_not_counted(daemon):
    update = {"w": np.ones(100_000, "f4")}
    server = daemon(update, clients_per_round=2)
    cost = server.client.push("a", update, weight=7, round=1).cost
    assert server.client.push("a", update, weight=7, round=1).repeated
    row = rows(server)["a"]
    assert (row["round"], row["weight"]) == (1, 7)
    assert (row["received_bytes"], row["written_bytes"]) == (cost.bytes["in"], cost.bytes["disk_written"])
    for phase in "Admit", "Queue", "Receive", "Check":
        assert row["seconds"][phase] == pytest.approx(cost.seconds[f"Push::{phase}"])
    assert 0 < row["seconds"]["Commit"] <= cost.seconds["Push::Commit"]
    bars = board(server)["traffic"]["bars"]
    assert [sum(bar[key] for bar in bars) for key in ("updates", "bytes")] == [1, 400_000]


def test_refusals_are_bounded_and_a_repeated_one_takes_one_line(daemon):
    server = daemon({"w": f32(0, 0)})
    for number in range(60):
        refusal_of(server.client.push, f"wrong-{number}", {"w": f32(1)})
    for _ in range(3):
        message = refusal_of(server.client.push, "nan", {"w": f32(1, np.nan)}).message
    refusal_of(server.client.push, "x" + "é" * 100, {"w": f32(1, 1)})
    refusals = board(server)["refusals"]
    totals = {total["reason"]: total["count"] for total in refusals["totals"]}
    assert totals == {"shape_mismatch": 60, "non_finite": 3, "bad_name": 1}
    cut, repeated, *rest = refusals["recent"]
    assert cut["name"] == "x" + "é" * 63 + "?"
    assert (repeated["name"], repeated["count"], repeated["message"]) == ("nan", 3, message)
    assert [line["name"] for line in rest] == [f"wrong-{number}" for number in range(59, 11, -1)]


def test_search_order_and_pages(daemon):
    server = daemon({"w": f32(0, 0)}, clients_per_round=30)
    play(server, {f"Site {number}": 100 - number for number in range(30)})
    assert list(rows(server)) == [f"Site {number}" for number in range(25)]
    assert list(rows(server, "sort=norm&page=2")) == [f"Site {number}" for number in (4, 3, 2, 1, 0)]
    assert list(rows(server, "search=te+2&sort=-time"))[-2:] == ["Site 20", "Site 2"]
    assert len(rows(server, "search=SITE%201")) == 11
    assert [board(server, f"page={page}")["clients"]["page"] for page in ("0", "x", "9" * 30)] == [1, 1, 2]
    for query in "sort=colour", "sort=", "only=some", "page":
        assert server.get(f"/board?{query}").status == 400


def test_each_run_has_its_own(daemon):
    server = daemon({"w": f32(0, 0)}, rounds=1)
    play(server, {"a": 1})
    started = server.cli("run", "start", "next", "--model", server.options["model"], "--aggregator", "median")
    assert started.returncode == 0, started.stderr
    play(server, {"b": 2})
    assert {name: row["norm"] for name, row in rows(server).items()} == {"b": 2}
    assert board(server)["rule"]["aggregator"] == "median"


@pytest.mark.threads
def test_it_is_read_while_clients_push(daemon):
    server = daemon({"w": f32(0, 0)}, clients_per_round=60)
    with ThreadPoolExecutor(4) as pool:
        pushes = [pool.submit(server.client.push, f"site-{number}", {"w": f32(3, 4)}) for number in range(60)]
        eventually(lambda: board(server)["clients"]["count"] == 60)
    assert {push.result().round for push in pushes} == {1}
    assert set(norms(server).values()) == {5}


def test_the_plan_counts_it(daemon):
    server = daemon({"w": f32(0, 0)})

    def planned(http):
        result = run_cli("plan", "--json", "--model", server.options["model"], "--http", http)
        return json.loads(result.stdout)["memory"]["total"]

    assert 10 << 20 < planned("127.0.0.1:0") - planned("off") <= 14 << 20
