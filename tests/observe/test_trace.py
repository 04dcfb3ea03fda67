"""--trace FILE"""

import collections
import concurrent.futures
import contextlib
import itertools
import json

import numpy as np
import pytest

from tests.harness import Daemon, eventually, f32, refusal_of, run_cli

MODEL = {"w": f32(0, 0)}


def tracks_in(path):
    """Each track's slices, outer ones before those within them."""
    tracks = collections.defaultdict(list)
    for event in json.loads(path.read_text()):
        if event["ph"] == "X":
            tracks[event["tid"]].append(event | {"end": event["ts"] + event["dur"]})
    return [
        sorted(track, key=lambda e: (e["name"].count("::"), e["ts"], e["end"])) for track in tracks.values()
    ]


def assert_nested(track):
    call, *rest = track
    spans = [event for event in rest if "::Fold" not in event["name"]]
    assert all(call["ts"] <= span["ts"] <= span["end"] <= call["end"] for span in spans)
    assert all(earlier["end"] <= later["ts"] for earlier, later in itertools.pairwise(spans))
    assert all(event["ts"] >= call["end"] for event in rest if event not in spans)
    selves = {event["name"]: event["args"]["self_ns"] for event in [call, *spans]}
    assert sum(selves.values()) == call["args"]["wall_ns"] == pytest.approx(call["dur"] * 1000, abs=125)


@pytest.mark.threads
def test_each_request_has_a_track_of_nested_slices(daemon, tmp_path):
    path = tmp_path / "trace.json"
    server = daemon(MODEL, clients_per_round=20, trace=path)
    refusal_of(server.client.push, "bad", {"w": f32(1, np.inf)})
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda site: server.client.push(f"site-{site}", MODEL), range(20)))
    server.client.pull(1)
    server.stop()

    tracks = tracks_in(path)
    for track in tracks:
        assert_nested(track)
    calls = collections.Counter((track[0]["name"], track[0]["args"]["outcome"]) for track in tracks)
    assert calls == {("Push", "ok"): 20, ("Push", "non_finite"): 1, ("Pull", "ok"): 1}
    assert sum(track[-1]["name"] == "Push::Fold::FedAvg" for track in tracks) == 20


def test_the_trace_outlives_a_kill(daemon, tmp_path):
    def is_folded():
        with contextlib.suppress(json.JSONDecodeError):  # a write is under way
            return any(track[-1]["name"] == "Push::Fold::FedAvg" for track in tracks_in(path))

    path = tmp_path / "trace.json"
    server = daemon(MODEL, trace=path)
    assert tracks_in(path) == []
    server.client.push("a", MODEL)
    eventually(is_folded)
    server.kill()
    [track] = tracks_in(path)
    assert_nested(track)


def test_a_trace_that_cannot_be_written_stops_the_start(tmp_path):
    path = tmp_path / "missing/trace.json"
    result = run_cli(*Daemon(tmp_path, MODEL).arguments(trace=path))
    assert result.returncode == 1
    assert str(path) in result.stderr
