"""The C client under secure aggregation, through `push` and the library, against the real daemon."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.harness import BF16, BUILD, assert_same, f32, run_cli, save_model
from tests.harness.roles import SECRET, init_with_roles, statistic, tied
from tests.operate.sites import Federation

from .results import json_of, output_of
from .test_resume import MIB, Relay

NAMES = ["a", "b", "c"]
SECURE = {"secure_aggregation": True, "clients_per_round": 3}


def together(action, *columns):
    with ThreadPoolExecutor(len(columns[0])) as pool:
        return list(pool.map(action, *columns))


@pytest.fixture
def push(tmp_path):
    """As in conftest.py, but sites may push at the same time."""

    def run(server, name, tensors, *options, weight=1):
        save_model(tmp_path / name, tensors)
        return server.cli("push", tmp_path / name, "--name", name, "--weight", weight, "--json", *options)

    return run


@pytest.fixture
def base(tmp_path):
    def pull(server, *options):
        output_of(server.cli("pull", tmp_path / "base", *options))
        return ["--base", tmp_path / "base"]

    return pull


def wide(array):
    return np.asarray(array).astype(np.float64)


def test_every_way_to_give_an_update_adds_up_to_the_weighted_mean(daemon, push, base):
    random = np.random.default_rng(0)
    model = {
        "empty": np.zeros((0, 3), np.float32),
        "long": random.normal(size=150_001).astype(np.float32),  # it spans three windows of the payload
        "odd": f32(1, -2, 3),
        "precise": random.normal(size=(5, 7)),
        "brain": np.array([0.5, -1], BF16),
        "steps": np.array(2**30, np.int64),
        "seen": np.array([True, False, False]),
    }
    floats = ["long", "odd", "precise"]
    a, b, c = ({name: model[name] + random.normal(size=model[name].shape) for name in floats} for _ in NAMES)
    a |= {"brain": f32(1.5, -1), "steps": model["steps"] + 8, "seen": np.array([False, True, True])}
    b |= {"empty": model["empty"], "steps": model["steps"] + 16, "seen": np.array([False, True, False])}
    del c["odd"]
    b_as_delta = b | {name: b[name] - model[name] for name in floats}
    server = daemon(model, **SECURE)
    weights = [1, 4, 3]
    receipts = together(
        lambda name, tensors, options, weight: json_of(push(server, name, tensors, *options, weight=weight)),
        NAMES,
        [a, b_as_delta, c],
        [[*base(server), "--top-k", 0.01], ["--delta"], ["--secure-aggregation", "--wait"]],
        weights,
    )
    assert {receipt["payload_bytes"] for receipt in receipts} == {4 * (150_001 + 3 + 2) + 8 * (35 + 1 + 3)}
    mean = server.client.pull(1)
    for name in floats:
        expected = np.average([wide((model | site)[name]) for site in (a, b, c)], axis=0, weights=weights)
        bound = 3 * 8 * np.abs(model[name]).max() / 2**31 + np.abs(expected) * 2**-24
        assert np.all(np.abs(mean[name] - expected) <= (1e-14 if name == "precise" else bound))
    assert mean["brain"].tolist() == [0.625, -1]
    assert mean["steps"] == 2**30 + 9
    assert mean["seen"].tolist() == [False, True, False]


def test_roles_decide_what_is_masked(daemon, push, base):
    server = daemon(None, freeze="mask", local="head", **SECURE)
    model = {"w": f32(1, 2), "mask": f32(0, -np.inf), "head": SECRET, "scale": f32(1)}
    init_with_roles(server.client, model | {"scale": statistic(f32(1)), "again": tied("w", model["w"])})
    options = base(server)
    updates = [
        model | {"w": f32(4, 2), "again": f32(4, 2), "scale": f32(3001)},
        {"again": f32(1, 5), "head": f32(7)},
        model,
    ]
    receipts = together(lambda name, update: json_of(push(server, name, update, *options)), NAMES, updates)
    assert {receipt["payload_bytes"] for receipt in receipts} == {2 * 4 + 8}
    mean = server.client.pull(1, tensors=["w", "scale"])
    assert (mean["w"].tolist(), mean["scale"].tolist()) == ([2, 3], [1001])


def test_each_site_clips_its_delta_and_caps_its_weight(daemon, push):
    server = daemon(
        {"x": np.zeros(1), "y": np.zeros(1), "n": np.int32(0)}, clip_norm=5, max_weight=2, **SECURE
    )
    updates = [
        {"x": wide([x]), "y": wide([y]), "n": np.int32(100)} for x, y in [(3e200, 4e200), (-60, 80), (1, 0)]
    ]
    together(lambda *site: output_of(push(server, *site[:2], weight=site[2])), NAMES, updates, [1000, 1, 1])
    mean = server.client.pull(1)
    assert [mean["x"][0], mean["y"][0], mean["n"]] == pytest.approx([1, 3, 100], abs=1e-12)


@pytest.mark.parametrize(
    ("update", "options", "reason", "words"),
    [
        ({"w": f32(1, 18.5)}, [], "out_of_range", "'w' changes by 16.5 at index 1, beyond its range of 16"),
        ({"w": f32(1, np.nan)}, [], "non_finite", "'w': the change at index 1"),
        ({"w": f32(1)}, [], "shape_mismatch", "'w'"),
        ({"w": np.array([1, 2])}, [], "type_mismatch", "'w'"),
        ({"v": f32(1, 2)}, [], "unknown_tensor", "'v'"),
        ({"fixed": f32(1)}, [], "frozen_tensor", "'fixed'"),
        ({"w": f32(1, 2)}, ["--weight", "nan"], "bad_weight", "nan"),
        ({"w": f32(1, 2)}, ["--round", 3], "future_round", "round 3"),
        ({"w": f32(1, 2)}, ["--base", "other"], "wrong_base", "another model"),
        ({"w": f32(1, 2)}, ["--base", "partial"], "wrong_base", "'fixed'"),
    ],
)
def test_a_bad_update_joins_no_group(daemon, push, tmp_path, monkeypatch, update, options, reason, words):
    monkeypatch.chdir(tmp_path)
    save_model("other", {"w": f32(1, 3), "fixed": f32(0)})
    save_model("partial", {"w": f32(1, 2)})
    server = daemon({"w": f32(1, 2), "fixed": f32(0)}, freeze="fixed", **SECURE)
    refusal = json_of(push(server, "a", update, *options), 3)
    assert refusal["reason"] == reason
    assert words in refusal["message"]
    assert server.client.status().secure.ready == 0


def test_a_site_that_requires_masking_sends_nothing_to_a_plain_run(daemon, push):
    server = daemon({"w": f32(0, 0)})
    result = push(server, "a", {"w": SECRET}, "--secure-aggregation")
    assert result.returncode == 1
    assert "asks for an unmasked update" in result.stderr
    assert server.client.status().version == server.client.status().accepted == 0


def test_a_masked_upload_goes_on_from_each_cut(daemon, push, base):
    values = {"w": np.linspace(-1, 1, 3 * MIB // 4, dtype=np.float32)}
    server = daemon(values, **SECURE)
    options = base(server)
    with Relay(server, 1_100_000) as relay:
        routes = [relay, server, server]
        together(
            lambda route, name: output_of(push(route, name, {"w": -values["w"]}, *options)), routes, NAMES
        )
    assert relay.cuts >= 2
    assert np.abs(server.client.pull(1)["w"] + values["w"]).max() < 1e-7


def test_a_site_stops_rather_than_mask_other_values_when_it_resends(daemon, push, base, tmp_path):
    server = daemon({"w": np.zeros(MIB // 4, np.float32)}, **SECURE)
    options = base(server)

    def overwrite_the_update():
        with (tmp_path / "a").open("r+b") as file:
            file.seek(-MIB, os.SEEK_END)
            file.write(bytes(MIB))

    with Relay(server, 600_000) as relay:
        relay.on_cut = overwrite_the_update
        update = {"w": np.ones(MIB // 4, np.float32)}
        results = together(
            lambda route, name: push(route, name, update, *options), [relay, server, server], NAMES
        )
    assert [result.returncode for result in results] == [1, 3, 3]
    assert "changed during the upload" in results[0].stderr


def test_sites_start_again_when_one_leaves_before_the_upload(daemon, push):
    server = daemon({"w": f32(0)}, **SECURE)
    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(push, server, name, {"w": f32(1)}) for name in ["a", "b"]]
        leaver = push(server, "c", {"w": f32(7)}, "--min-group", 4)
        assert (leaver.returncode, "the group is too small" in leaver.stderr) == (1, True)
        output_of(push(server, "d", {"w": f32(4)}))
    assert all("starting again with fresh keys" in site.result().stderr for site in waiting)
    assert server.client.pull(1)["w"].tolist() == [2]


def test_the_sites_of_a_failed_group_are_left_out(daemon, push, base):
    values = {"w": np.zeros(MIB // 4, np.float32)}
    server = daemon(values, **SECURE)
    options = base(server)

    def block_the_uploader():
        relay.on_cut = lambda: None
        output_of(server.cli("block", "a"))

    with Relay(server, MIB // 2) as relay:
        relay.on_cut = block_the_uploader
        routes = [relay, server, server]
        results = together(
            lambda route, name: push(route, name, {"w": values["w"] + 1}, *options), routes, NAMES
        )
    assert [json_of(result, 3)["reason"] for result in results[1:]] == ["left_out"] * 2
    assert results[0].returncode == 3
    assert_same(server.client.pull(1), values)


def test_an_unchanged_training_loop_follows_the_daemon(daemon):
    model = {"w": f32(1, 2), "n": np.int64(7)}
    server = daemon(model, rounds=2, set=["lr=0.1", "note=a", "steps=-3", "fast=true"], **SECURE)

    def train(name):
        command = [BUILD / "library-site", f"server={server.address}", f"name={name}", "rounds=2"]
        output_of(subprocess.run(command, capture_output=True, text=True, timeout=60, check=False))

    together(train, NAMES)
    assert_same(server.client.pull(2), model)
    assert [group.phase for row in server.client.status().history for group in row.groups] == ["summed"] * 2


class Pinned(Federation):
    def __enter__(self):
        super().__enter__()
        self.credentials = {name: self.enroll(name) for name in NAMES}
        self.peers = self.folder / "peers.json"
        self.peers.write_text(output_of(run_cli("peers", "--dir", self.keys)))
        self.restart()  # which is quicker than waiting for it to notice the new sites
        return self

    def pull(self, version):
        output_of(
            run_cli(
                "pull", self.folder / "base", "--version", version, "--credentials", self.credentials["a"]
            )
        )

    def push(self, name, values, *options):
        save_model(self.folder / name, {"w": values})
        site = [
            "--credentials",
            self.credentials[name],
            "--peers",
            self.peers,
            "--base",
            self.folder / "base",
        ]
        return run_cli("push", self.folder / name, "--weight", 1, "--json", *site, *options)


def test_a_pinned_site_keeps_its_metrics_and_never_masks_an_update_twice(tmp_path):
    with Pinned(tmp_path, **SECURE) as run:
        run.pull(0)
        options = [["--metric", "kept=1"], ["--metric", "shared=2", "--share-metrics"], []]
        together(lambda name, more: output_of(run.push(name, f32(3, 4), *more)), NAMES, options)
        run.pull(1)
        with run.admin() as admin:
            assert dict(admin.history().rounds[0].metrics) == {"shared": 2}
        again = run.push("a", f32(3, 4))
        assert again.returncode == 1
        assert "masked an identical update before" in again.stderr
        assert len(list((tmp_path / "a.credentials.record").iterdir())) == 3


def test_a_pinned_site_abstains_from_a_round_that_has_lost_its_upload(tmp_path):
    with Pinned(tmp_path, **SECURE) as run:
        run.stop()
        shutil.copytree(run.state_dir, tmp_path / "before")
        run.start()
        run.pull(0)
        together(lambda name: output_of(run.push(name, f32(3, 4))), NAMES)
        run.restart(state_dir=tmp_path / "before")
        refusal = json_of(run.push("a", f32(5, 6)), 3)
        assert refusal["reason"] == "left_out"
        assert "abstains" in refusal["message"]
        with run.admin() as admin:
            assert admin.status().accepted == 1


def test_a_pinned_site_checks_its_limits_before_it_joins(tmp_path):
    with Pinned(tmp_path, secure_range=16, **SECURE) as run:
        run.pull(0)
        for options, status, words in [
            ([], 1, "--secure-range makes the range 16"),
            (["--record-dir", run.peers / "record"], 1, "--record-dir"),
            (["--max-weight-share", 2], 2, "--max-weight-share"),
        ]:
            result = run.push("a", f32(3, 4), *options)
            assert (result.returncode, words in result.stderr) == (status, True), result.stderr
